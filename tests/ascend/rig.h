/* SPDX-License-Identifier: BSD-2-Clause OR GPL-2.0-only */
/*
 * Two processes that use the provider as an Ascend application does, on the
 * emulator. Both run the same function, and rank r has device r.
 */
#ifndef NPU_TEST_ASCEND_RIG_H
#define NPU_TEST_ASCEND_RIG_H

#include "device/emulator.h"

struct transfer;

struct rig {
	enum profile profile;
	/* On two servers, which share nothing but TCP and the emulator. */
	bool apart;
	/* As an MPI does it: both open the first domain, and take no device. */
	bool late;
	uint64_t caps; /* besides ALL_CAPS */
	bool keeps_pages; /* the domain has FI_MR_ALLOCATED */
	/* Words of the form NAME=value: for both ranks, and then for each. */
	const char *env;
	const char *env_of[2];
	/*
	 * For the matrix: the engine for device memory, and the bytes of a
	 * transfer that it must move. NULL if all goes through the host.
	 */
	const char *engine;
	size_t (*share)(const struct rig *rig, const struct transfer *transfer);
};

/* The profile, and then any other members by name. */
#define RIG(...) (&(const struct rig){.profile = __VA_ARGS__})

/* Members for two servers that use their NPUs' own ports. */
#define PORTS .apart = true, .env = "FI_NPU_ENABLE=hccp,udma"

/* This process's half of the rig. */
extern struct side {
	const struct rig *rig;
	int rank;
	struct channel *other;
	void *context; /* the application's */
	struct node home; /* only a fabric and a domain */
	struct node *node;
	uint64_t violations; /* that the test expects */
} side;

/*
 * Runs body in both ranks, and closes what it leaves open. No rule of the
 * emulator may have been broken, nothing may leak, and the application's
 * context must still be current. Returns how many failures were injected.
 */
uint64_t rig_run(const struct rig *rig, void (*body)(void));

/* Whether a port can reach host memory that is not from aclrtMallocHost. */
bool rig_maps_any_page(const struct rig *rig);

/* A test whose body runs in both ranks, with side.node connected. */
#define RIG_TEST(suite, name, ...)                                \
	static void suite##_##name(void);                         \
	static void suite##_##name##_rank(void)                   \
	{                                                         \
		check_ok(side_open_domain());                     \
		side_connect(OPTS(0));                            \
		suite##_##name();                                 \
	}                                                         \
	Test(suite, name)                                         \
	{                                                         \
		rig_run(RIG(__VA_ARGS__), suite##_##name##_rank); \
	}                                                         \
	static void suite##_##name(void)

/* Makes a device the thread's own, as the application. */
void side_set_device(int index);
int side_open_domain(void);
/* The same with the caller's hints, which it frees. It needs no rig. */
int side_open_home(struct fi_info *hints);
void side_close_home(void);
/* Both ranks call these. Each connection has new endpoints. */
void side_connect(const struct node_opts *opts);
/* Returns what the two endpoints carried together. */
struct stats side_disconnect(void);
/* The endpoint, the buffers and the domain. */
void side_close(void);

/* As it is once the other rank has been contacted. */
uint64_t side_reach(void);

/* A figure of the provider's costs operation; 0 if it gives none. */
uint64_t side_cost(const char *name);

static inline void side_barrier(void)
{
	channel_barrier(side.other);
}

/* The application's memory. That of the device comes from aclrtMalloc. */
struct buffer {
	enum memory memory;
	char *addr;
	size_t len;
	struct fid_mr *mr;
	void *desc;
	uint64_t key;
	struct buffer *next;
};

/* On the thread's device, if it is device memory. */
struct buffer *buffer_new(enum memory memory, size_t len);
/* Both ranks may use one key. */
int buffer_register(struct buffer *buffer, uint64_t key);
void buffer_deregister(struct buffer *buffer);
void buffer_free(struct buffer *buffer);
/* Registered under key, in both ranks by the time that it returns. */
struct buffer *buffer_share(enum memory memory, size_t len, uint64_t key);

/* A put to the same offset in the other rank. Its context is the buffer. */
ssize_t buffer_put(struct buffer *buffer, size_t offset, size_t len,
		   uint64_t key);
/* The same from offset 0, to its end. Returns a positive FI_E*, or 0. */
int buffer_put_now(struct buffer *buffer, size_t len, uint64_t key);

/* These make no call that the emulator counts. */
void buffer_store(struct buffer *buffer, size_t offset, const void *bytes,
		  size_t len);
void buffer_load(const struct buffer *buffer, size_t offset, void *bytes,
		 size_t len);
void buffer_fill(struct buffer *buffer, size_t offset, size_t len, uint64_t id);
void buffer_check(const struct buffer *buffer, size_t offset, size_t len,
		  uint64_t id);

/* For rig.c. */
void buffers_free(void);

#endif /* NPU_TEST_ASCEND_RIG_H */

/* SPDX-License-Identifier: BSD-2-Clause OR GPL-2.0-only */
/*
 * Drives the provider through libfabric's public interface.
 *
 * The environment chooses how the same tests run:
 *   NPU_TEST_PATH      ring (the default), socket or verbs
 *   NPU_TEST_IFACES    two interfaces, as "a,b", that domains take in turn
 *   NPU_TEST_PATIENCE  the seconds after which a wait counts as a hang
 *   NPU_TEST_SLOWDOWN  a factor for every time-out; it divides long repetitions
 *   NPU_TEST_SEED      another seed for the random tests
 */
#ifndef NPU_TEST_HARNESS_H
#define NPU_TEST_HARNESS_H

#include "support/check.h"
#include <rdma/fi_atomic.h>
#include <rdma/fi_cm.h>
#include <rdma/fi_errno.h>
#include <rdma/fi_ext_npu.h>
#include <rdma/fi_rma.h>
#include <rdma/fi_tagged.h>
#include <rdma/fi_trigger.h>

#define API_VERSION FI_VERSION(1, 17)
#define ALL_CAPS                                                      \
	(FI_MSG | FI_TAGGED | FI_RMA | FI_ATOMIC | FI_DIRECTED_RECV | \
	 FI_MULTI_RECV | FI_SOURCE | FI_FENCE | FI_RMA_EVENT)
#define ATOMIC_ORDERS                                                      \
	(FI_ORDER_ATOMIC_RAR | FI_ORDER_ATOMIC_RAW | FI_ORDER_ATOMIC_WAR | \
	 FI_ORDER_ATOMIC_WAW)
#define REMOTE_ACCESS (FI_REMOTE_READ | FI_REMOTE_WRITE)

#define IOV_LIMIT 16

/* The largest injected and the largest eager message. */
#define INJECT_SIZE (4 * KIB)
#define EAGER_SIZE  (16 * KIB)

#define SUITE(name) TestSuite(name, .init = harness_init, .fini = harness_exit)

void harness_init(void);
/* Waits for the children and closes the nodes that are left. */
void harness_fini(void);
/* The same, and then a search for leaks. */
void harness_exit(void);

/* "ring", "socket" or "verbs". */
const char *path_name(void);
bool path_is(const char *name);
/* Adds a comma list to the path's FI_NPU_DISABLE, for domains opened later. */
void path_also_disable(const char *list);

/* Nodes: an endpoint with everything that it needs. */

enum counter {
	CNTR_SEND,
	CNTR_RECV,
	CNTR_READ,
	CNTR_WRITE,
	CNTR_REMOTE_READ,
	CNTR_REMOTE_WRITE,
	CNTR_COUNT
};

struct node_opts {
	uint64_t caps; /* 0: ALL_CAPS */
	uint64_t tx_flags; /* the endpoint's op_flags */
	uint64_t rx_flags;
	enum fi_threading threading;
	enum fi_progress progress;
	enum fi_av_type av_type;
	enum fi_wait_obj wait; /* of the CQs and counters */
	enum fi_cq_format format; /* 0: tagged */
	size_t cq_size;
	bool selective;
	bool one_cq; /* for both directions */
	bool counters;
	bool disabled; /* the test calls fi_enable */
	bool any_path; /* do not check at close which link carried the bytes */
	/* Open on this node's domain; it must be closed later than this one. */
	struct node *domain_of;
	bool share_av;
	bool share_cqs;
};

struct node {
	struct node_opts opts;
	struct fi_info *info;
	struct fid_fabric *fabric;
	struct fid_domain *domain;
	struct fi_npu_ops_domain *npu;
	struct fid_av *av;
	struct fid_cq *tx_cq;
	struct fid_cq *rx_cq;
	struct fid_cntr *cntr[CNTR_COUNT];
	struct fid_ep *ep;
	fi_addr_t peer; /* set by node_pair and node_connect */
	struct region *regions;
	char forbidden[128]; /* links and engines that must carry nothing */
};

struct address {
	char bytes[64];
	size_t len;
};

/* The numbers of an npu-stats line. */
struct stats {
	uint64_t ring, socket, verbs, mte, cma, sdma, roce, hccp, udma;
	uint64_t link; /* whichever of the first three the path uses */
	uint64_t total;
};

#define OPTS(...) (&(struct node_opts){__VA_ARGS__})

/* Hints that name the provider and ask for caps. The caller frees them. */
struct fi_info *hints_for(uint64_t caps);
struct node *node_open(const struct node_opts *opts);
/* Takes over an info from the caller's own fi_getinfo. */
struct node *node_open_info(struct fi_info *info, const struct node_opts *opts);
/* Two nodes, each the other's peer. */
void node_pair(struct node **a, struct node **b, const struct node_opts *opts);
struct address address_of(struct fid_ep *ep);
fi_addr_t av_insert(struct fid_av *av, struct address address);
struct address node_address(const struct node *node);
fi_addr_t node_insert(struct node *node, const struct node *other);
/* Checks that no other path carried its bytes. */
struct stats node_close_endpoint(struct node *node);
/* The endpoint if it is still open, then its regions and all the rest. */
struct stats node_close(struct node *node);

/* Memory. */

enum memory {
	MEMORY_HEAP,
	MEMORY_MAPPED, /* from mem_alloc */
	MEMORY_DEVICE,
};

struct region {
	struct fid_mr *mr; /* NULL after region_deregister */
	void *buf;
	uint64_t key;
	enum memory memory;
	struct region *next;
};

/* Zeroed and registered, with a key of its own. */
struct region *region_open(struct node *node, enum memory memory, size_t len,
			   uint64_t access);
/* Closes the registration and keeps the memory. */
void region_deregister(struct region *region);

/* Runs body for each kind of host memory, and closes everything in between. */
void for_each_memory(void (*body)(enum memory memory));

/* A test whose body sees "memory". */
#define MEMORY_TEST(suite, name)                        \
	static void suite##_##name(enum memory memory); \
	Test(suite, name)                               \
	{                                               \
		for_each_memory(suite##_##name);        \
	}                                               \
	static void suite##_##name(enum memory memory)

/* Waiting. Every wait makes progress on the nodes that its thread drives. */

/* A thread drives the nodes that it opened, until it says otherwise. */
void node_drive(struct node *node, bool drive);
void drive_nothing(void);
void progress(void);
void progress_for(unsigned int ms);

struct waiter {
	const char *file;
	int line;
	const char *what;
	uint64_t deadline;
	unsigned int steps;
};

/* Makes progress, yields, and fails the test once patience has run out. */
void wait_step(struct waiter *waiter);

/*
 * The same with no time limit, for a wait on another process, which may have
 * any amount of work to do first. Its own waits and the watchdog catch a hang.
 */
void wait_step_unlimited(struct waiter *waiter);

#define WAITER(what)                           \
	{                                      \
		__FILE__, __LINE__, what, 0, 0 \
	}
#define wait_until(condition)                                           \
	for (struct waiter waiter_ = WAITER(#condition); !(condition);) \
	wait_step(&waiter_)

/* The first result of call that is not -FI_EAGAIN. */
#define retry(call)                                   \
	({                                            \
		struct waiter retry_ = WAITER(#call); \
		ssize_t ret_;                         \
		while ((ret_ = (call)) == -FI_EAGAIN) \
			wait_step(&retry_);           \
		ret_;                                 \
	})
#define post(call) check_eq_at(__FILE__, __LINE__, #call, retry(call), 0)

/* The next entry, good or bad, if there is one. source may be NULL. */
bool poll_entry(struct fid_cq *cq, struct fi_cq_err_entry *entry,
		fi_addr_t *source);
struct fi_cq_err_entry expect_at(const char *file, int line, struct fid_cq *cq,
				 const void *context, int err);
void expect_quiet_at(const char *file, int line, struct fid_cq *cq);

/* Each waits for the next entry, checks it and returns it. */
#define expect_done(cq, context) expect_at(__FILE__, __LINE__, cq, context, 0)
#define expect_error(cq, context, err) \
	expect_at(__FILE__, __LINE__, cq, context, err)
/* Nothing arrives during a short while of progress. */
#define expect_quiet(cq) expect_quiet_at(__FILE__, __LINE__, cq)
#define expect_count(cntr, value)                                     \
	do {                                                          \
		wait_until(fi_cntr_read(cntr) >= (uint64_t) (value)); \
		check_eq(fi_cntr_read(cntr), value);                  \
	} while (0)

/* A context that stands for a number. */
#define CTX(number) ((void *) (uintptr_t) (number))

/* Sends a message from one node to its peer, and checks what arrives. */
void check_delivery(struct node *from, struct node *to, size_t len);
/* The provider waits a second at most for its service thread to read a notice
 * of a close. This returns once that thread has caught up. */
void node_hear_callers(struct node *node);

/* The *msg calls, with one buffer and the node's peer. */
ssize_t send_with(struct node *node, void *buf, size_t len, void *context,
		  uint64_t flags);
ssize_t recv_with(struct node *node, void *buf, size_t len, void *context,
		  uint64_t flags);
ssize_t write_with(struct node *node, void *buf, size_t len, uint64_t addr,
		   uint64_t key, void *context, uint64_t flags);
ssize_t read_with(struct node *node, void *buf, size_t len, uint64_t addr,
		  uint64_t key, void *context, uint64_t flags);
/* The CQ data of those calls. */
#define CQ_DATA 0xfedcba9876543210ULL

/* The context of an operation with FI_TRIGGER. */
struct fi_triggered_context *trigger_at(struct fid_cntr *cntr,
					size_t threshold);

/* Cuts a buffer at random places into count pieces, which may be empty. */
void split(void *buf, size_t len, struct iovec *iov, size_t count);
/* Mostly small, sometimes near a protocol's limit, and at most max. */
size_t random_len(size_t max);

/* Children: forked processes, each with a channel to its parent. */

struct channel {
	int fd;
	pid_t pid; /* of the other end */
};

/* It is slow to start and takes memory, and children can inherit it. */
void start_libfabric(void);
/* fork(2), for a child that allocates while the parent has other threads. */
pid_t fork_safely(void);
/* The child drives none of its parent's nodes, and ends when run returns. */
struct channel *child_start(void (*run)(struct channel *parent, void *arg),
			    void *arg);
/* Waits for the child, which must have passed all its checks. */
void child_finish(struct channel *child);
void child_kill(struct channel *child);
bool child_has_ended(const struct channel *child);

void channel_send(struct channel *channel, const void *buf, size_t len);
void channel_recv(struct channel *channel, void *buf, size_t len);
void channel_barrier(struct channel *channel);
/* Gives a number and returns the other end's. */
uint64_t channel_swap(struct channel *channel, uint64_t value);
/* Both ends call it; sets and returns node->peer. */
fi_addr_t node_connect(struct node *node, struct channel *channel);
/* A child that connects a node, and ends after two barriers. */
void connect_and_idle(struct channel *parent, void *arg);

/* For the harness's own files. */
void path_select(void);
void path_next_iface(void);
void path_enter_child(void);
void path_forbidden(char *list, size_t size);
struct stats stats_parse(const char *text, const char *forbidden);
void nodes_forget(void);
void nodes_close(void);
void children_finish(void);

#endif /* NPU_TEST_HARNESS_H */

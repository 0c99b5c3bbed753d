/* SPDX-License-Identifier: BSD-2-Clause OR GPL-2.0-only */
/*
 * The state of one emulated process. One lock guards it, and every function of
 * the core expects that lock held unless it says otherwise.
 */
#ifndef SIM_H
#define SIM_H

#include "core/config.h"
#include "npu_sim.h"
#include <pthread.h>
#include <sys/queue.h>

#define SIM_PAGE	 ((size_t) 4096)
#define SIM_HUGE_PAGE	 ((size_t) 2 << 20)
#define SIM_MESSAGE_SIZE 256

enum sim_object {
	SIM_OBJ_CONTEXT,
	SIM_OBJ_STREAM,
	SIM_OBJ_EVENT,
	SIM_OBJ_DEVICE_MEMORY,
	SIM_OBJ_PINNED_MEMORY,
	SIM_OBJ_REGISTRATION,
	SIM_OBJ_EXPORT,
	SIM_OBJ_IMPORT,
	SIM_OBJ_RESERVATION,
	SIM_OBJ_PHYSICAL,
	SIM_OBJ_MAPPING,
	SIM_OBJ_BINARY,
	SIM_OBJ_FUNCTION,
	SIM_OBJ_SERVICE,
	SIM_OBJ_SESSION,
	SIM_OBJ_PORT,
	SIM_OBJ_QP,
	SIM_OBJ_SOCKET,
	SIM_OBJ_LISTENER,
	SIM_OBJ_LINK,
	SIM_OBJ_NET_MEMORY,
	SIM_OBJ_UB_CONTEXT,
	SIM_OBJ_TOKEN,
	SIM_OBJ_CHANNEL,
	SIM_OBJ_CQ,
	SIM_OBJ_JETTY,
	SIM_OBJ_REMOTE_JETTY,
	SIM_OBJ_REMOTE_MEMORY,
	SIM_OBJECTS,
};

struct sim_device {
	int user, phy;
	/* A descriptor, while the device has contexts. */
	int seat;
	uint32_t vmm_exports;
	struct sim_context *default_context;
	unsigned int default_refs, contexts, streams, events;
	uint64_t allocated;
};

struct sim_process {
	struct sim_config config;
	/* After fork(): the parent's state, unused but not a leak. */
	struct sim_process *parent;
	bool forked_while_active;
	uint64_t init_count;
	bool finalized;
	/* The configuration of the first aclInit, and the device it names. */
	char *init_text;
	struct sim_device *default_device;
	struct sim_device devices[SIM_MAX_DEVICES];

	uint64_t violations, injected;
	uint64_t calls[SIM_CALLS], bytes[NPU_SIM_TRAFFIC_KINDS];
	uint64_t live[SIM_OBJECTS];

	struct sim_slot *slots;
	size_t slot_count, free_slot;

	/* Signalled whenever a task ends or a waiter leaves a stream. */
	pthread_cond_t progress;
	LIST_HEAD(, sim_context) contexts;

	TAILQ_HEAD(, sim_heap) heaps;
	struct sim_region **regions;
	size_t region_count, region_room;
	uint64_t region_serial;
	LIST_HEAD(, sim_registration) registrations;
	LIST_HEAD(, sim_reservation) reservations;
	LIST_HEAD(, sim_physical) physicals, freed_physicals;
	LIST_HEAD(, sim_export) exports;
	TAILQ_HEAD(, sim_import) imports;
	struct sim_store *store;
	struct sim_network *network;
	bool network_held;
};

extern struct sim_process *sim __attribute__((visibility("hidden")));

/* process.c */
void sim_lock(void);
void sim_unlock(void);
/* False once @deadline, in sim_now() time, has passed. 0 is never. */
bool sim_wait(pthread_cond_t *cond, uint64_t deadline);
uint64_t sim_now(void);
/* Trades the lock for one that only keeps mapped bytes in place, and back. */
void sim_begin_transfer(void);
void sim_end_transfer(void);
void sim_await_transfers(void);
int sim_start_thread(pthread_t *thread, void *(*run)(void *), void *arg);
/* Zeroed; aborts if the host has no memory left. */
void *sim_new(size_t size) __attribute__((returns_nonnull));
void *sim_grow(void *array, size_t size) __attribute__((returns_nonnull));

/* call.c. An error can befall a correct program; a violation cannot. */
void sim_report(bool violation, const char *format, ...)
	__attribute__((format(printf, 2, 3)));
#define sim_error(code, ...)	 (sim_report(false, __VA_ARGS__), (code))
#define sim_violation(code, ...) (sim_report(true, __VA_ARGS__), (code))
#define sim_bad_param(...) \
	sim_violation(ACL_ERROR_RT_PARAM_INVALID, __VA_ARGS__)
#define sim_refused(...) sim_error(ACL_ERROR_RT_DRV_INTERNAL_ERROR, __VA_ARGS__)
#define sim_unsupported(...) \
	sim_error(ACL_ERROR_RT_FEATURE_NOT_SUPPORT, __VA_ARGS__)
#define sim_no_memory(...) \
	sim_error(ACL_ERROR_RT_MEMORY_ALLOCATION, __VA_ARGS__)
#define sim_null_argument() sim_bad_param("a pointer argument is NULL")
#define sim_bad_handle(what) \
	sim_violation(ACL_ERROR_RT_INVALID_HANDLE, "no such " what)

/* Names the call on whose behalf this thread reports. */
const char *sim_caller(void);
void sim_set_caller(const char *name);
bool sim_old_driver(void);

/* control.c. In the plural. */
const char *sim_object_name(enum sim_object type);

/* handle.c. A freed handle is never given out again, and finds nothing. */
void *sim_handle_new(enum sim_object type, void *object);
void *sim_handle_find(enum sim_object type, const void *handle);
void sim_handle_free(const void *handle);

static inline size_t sim_align_up(size_t value, size_t align)
{
	return (value + align - 1) & ~(align - 1);
}

static inline bool sim_is_aligned(const void *ptr, size_t align)
{
	return !((uintptr_t) ptr & (align - 1));
}

static inline size_t sim_min(size_t a, size_t b)
{
	return a < b ? a : b;
}

#endif

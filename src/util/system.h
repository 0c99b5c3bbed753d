/* SPDX-License-Identifier: BSD-2-Clause OR GPL-2.0-only */
/* Time, randomness and threads. */
#ifndef NPU_UTIL_SYSTEM_H
#define NPU_UTIL_SYSTEM_H

#include "util/base.h"
#include <linux/membarrier.h>
#include <sys/syscall.h>

/* Linux 5.3's, which older headers lack and older kernels refuse. */
#ifndef SYS_pidfd_open
#define SYS_pidfd_open 434
#endif

#define NPU_US 1000ULL
#define NPU_MS 1000000ULL

/*
 * Returns -errno, and logs which call it came from: a sandbox may refuse any.
 * Each place in the code logs an error once, however often it is retried.
 */
#define NPU_SYSCALL_ERROR(call)                    \
	({                                         \
		static atomic_int logged_;         \
		npu_syscall_error(call, &logged_); \
	})

/* The same for a call whose other failures are routine. */
#define NPU_SYSCALL_REFUSAL(call)                               \
	(errno == EPERM || errno == EACCES || errno == ENOSYS ? \
		 NPU_SYSCALL_ERROR(call) :                      \
		 npu_errno())

NPU_COLD void npu_log_syscall_error(const char *call, int err);

static inline int npu_syscall_error(const char *call, atomic_int *logged)
{
	int err = npu_errno();

	if (*logged != err && atomic_exchange(logged, err) != err)
		npu_log_syscall_error(call, -err);
	return err;
}

uint64_t npu_now_ns(void);

/* A timeout in milliseconds as a time of npu_now_ns; negative means never. */
uint64_t npu_deadline(int timeout_ms);
/* What is left of a deadline, rounded up, as poll(2) takes it. */
int npu_ms_until(uint64_t deadline);

/* One step of a wait: spins at first, then yields, then sleeps. Start at 0. */
void npu_backoff(unsigned int *tries);

int npu_random(void *buf, size_t len);
size_t npu_page_size(void);
/* membarrier(2), which glibc does not wrap. */
long npu_membarrier(int command);

struct npu_span {
	uint64_t offset;
	uint64_t len;
};

/* The part of [addr, addr + len) that fills pages, counted from addr. */
struct npu_span npu_whole_pages(uint64_t addr, uint64_t len);
/* Maps the whole pages of a range now, from Linux 5.14 on. */
void npu_populate(char *addr, size_t len);

/* The new thread takes none of the application's signals. */
int npu_thread_start(pthread_t *thread, const char *name, void *(*run)(void *),
		     void *arg);

#endif /* NPU_UTIL_SYSTEM_H */

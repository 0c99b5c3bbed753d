/* SPDX-License-Identifier: BSD-2-Clause OR GPL-2.0-only */
#include "util/system.h"
#include "util/log.h"
#include <limits.h>
#include <sched.h>
#include <signal.h>
#include <sys/mman.h>
#include <sys/random.h>
#include <time.h>
#include <unistd.h>

/* Before glibc 2.35. */
#ifndef MADV_POPULATE_WRITE
#define MADV_POPULATE_WRITE 23
#endif

#define SPINS  64
#define YIELDS 1024

/* The usual ulimit -s. Ours must neither overflow under a small one, nor use up
 * ulimit -v under a large one. */
#define STACK_SIZE (8 * NPU_MIB)

void npu_log_syscall_error(const char *call, int err)
{
	NPU_WARN(FI_LOG_CORE, "%s failed: %s\n", call, fi_strerror(err));
}

uint64_t npu_now_ns(void)
{
	struct timespec now;

	clock_gettime(CLOCK_MONOTONIC, &now);
	return (uint64_t) now.tv_sec * 1000 * NPU_MS + (uint64_t) now.tv_nsec;
}

uint64_t npu_deadline(int timeout_ms)
{
	return timeout_ms < 0 ? UINT64_MAX :
				npu_now_ns() + (uint64_t) timeout_ms * NPU_MS;
}

int npu_ms_until(uint64_t deadline)
{
	uint64_t now;

	if (deadline == UINT64_MAX)
		return -1;
	now = npu_now_ns();
	if (now >= deadline)
		return 0;
	return (int) npu_min((deadline - now + NPU_MS - 1) / NPU_MS, INT_MAX);
}

void npu_backoff(unsigned int *tries)
{
	static const struct timespec nap = {.tv_nsec = 50 * NPU_US};

	if (*tries >= SPINS + YIELDS)
		nanosleep(&nap, NULL);
	else if ((*tries)++ >= SPINS)
		sched_yield();
	else
		npu_cpu_relax();
}

int npu_random(void *buf, size_t len)
{
	ssize_t got;

	do {
		got = getrandom(buf, len, 0);
	} while (got < 0 && errno == EINTR);
	return got == (ssize_t) len ? 0 : NPU_SYSCALL_ERROR("getrandom");
}

long npu_membarrier(int command)
{
	return syscall(SYS_membarrier, command, 0, 0);
}

size_t npu_page_size(void)
{
	return (size_t) getpagesize();
}

struct npu_span npu_whole_pages(uint64_t addr, uint64_t len)
{
	uint64_t mask = npu_page_size() - 1, lead = npu_min(len, -addr & mask);

	return (struct npu_span){lead, (len - lead) & ~mask};
}

void npu_populate(char *addr, size_t len)
{
	struct npu_span pages = npu_whole_pages((uintptr_t) addr, len);

	madvise(addr + pages.offset, pages.len, MADV_POPULATE_WRITE);
}

static int create_thread(pthread_t *thread, void *(*run)(void *), void *arg)
{
	pthread_attr_t attr;
	int ret;

	pthread_attr_init(&attr);
	pthread_attr_setstacksize(&attr, STACK_SIZE);
	ret = pthread_create(thread, &attr, run, arg);
	pthread_attr_destroy(&attr);
	/* The program's thread-local data comes out of the stack, and only the
	 * default size is sure to hold it. */
	return ret == EINVAL ? pthread_create(thread, NULL, run, arg) : ret;
}

int npu_thread_start(pthread_t *thread, const char *name, void *(*run)(void *),
		     void *arg)
{
	sigset_t all, saved;
	int ret;

	sigfillset(&all);
	pthread_sigmask(SIG_SETMASK, &all, &saved);
	ret = create_thread(thread, run, arg);
	pthread_sigmask(SIG_SETMASK, &saved, NULL);
	if (ret) {
		npu_log_syscall_error("pthread_create (clone)", ret);
		return ret == EAGAIN ? -FI_ENOMEM : -ret;
	}
	pthread_setname_np(*thread, name);
	return 0;
}

/* SPDX-License-Identifier: BSD-2-Clause OR GPL-2.0-only */
/*
 * Pinned memory, and what a fork does to it.
 *
 * Older kernels share pinned pages with a forked child. The parent's next store
 * then moves it to a copy, and the NIC stays on the old page. The cure that
 * libibverbs has is to withhold such pages from the child. That suits the NIC's
 * queues, but the application's buffers share pages with its heap and stack. So
 * those go to the child, and their pins are outdated instead.
 */
#include "device/rdma/library.h"
#include "util/log.h"
#include "util/system.h"
#include <sys/mman.h>
#include <sys/resource.h>

#define REMOTE_ACCESS                                       \
	(IBV_ACCESS_REMOTE_READ | IBV_ACCESS_REMOTE_WRITE | \
	 IBV_ACCESS_REMOTE_ATOMIC)
/* IBV_FORK_UNNEEDED, which older headers lack. */
#define KERNEL_COPIES_ON_FORK 2
/* A limit this high leaves room for all queues and slots. */
#define AMPLE_LIMIT (8 * NPU_MIB)

/* Set once, before the first pin. */
static bool fork_outdates;
static int prepare_result;

/* Held across a fork, so that each pin is made wholly before or after it. */
static pthread_mutex_t lock = PTHREAD_MUTEX_INITIALIZER;
static struct npu_list pins = {&pins, &pins};
static atomic_uint forks;

static void deregister(struct npu_pin *pin)
{
	if (pin->mr)
		npu_verbs.dereg_mr(pin->mr);
	pin->mr = NULL;
}

static void before_fork(void)
{
	struct npu_pin *pin;

	pthread_mutex_lock(&lock);
	forks++;
	npu_list_foreach (pin, &pins, entry) {
		if (pin->access & REMOTE_ACCESS)
			deregister(pin);
		else
			npu_verbs.dofork_range(pin->mr->addr, pin->mr->length);
	}
}

/* libibverbs counts the pins on each page, and deregistering counts down. */
static void after_fork_in_parent(void)
{
	struct npu_pin *pin;

	npu_list_foreach (pin, &pins, entry) {
		if (pin->mr)
			npu_verbs.dontfork_range(pin->mr->addr,
						 pin->mr->length);
	}
	pthread_mutex_unlock(&lock);
}

/* The registrations remain the parent's. */
static void after_fork_in_child(void)
{
	struct npu_pin *pin;

	while ((pin = npu_list_pop(&pins, struct npu_pin, entry)))
		pin->mr = NULL;
	pthread_mutex_unlock(&lock);
}

static void prepare(void)
{
	if (npu_verbs.is_fork_initialized &&
	    npu_verbs.is_fork_initialized() == KERNEL_COPIES_ON_FORK)
		return;
	fork_outdates = true;
	prepare_result = -npu_verbs.fork_init();
	if (!prepare_result)
		prepare_result = -pthread_atfork(
			before_fork, after_fork_in_parent, after_fork_in_child);
	if (prepare_result)
		NPU_FALLBACK(
			no_rdma, FI_LOG_DOMAIN,
			"RDMA is not used, as a fork would break it on this "
			"kernel (ibv_fork_init: %s); set RDMAV_FORK_SAFE=1\n",
			fi_strerror(-prepare_result));
}

int npu_pins_prepare(void)
{
	static pthread_once_t once = PTHREAD_ONCE_INIT;

	pthread_once(&once, prepare);
	return prepare_result;
}

unsigned int npu_pin_forks(void)
{
	return forks;
}

/* CAP_IPC_LOCK lifts the limit, but not in a user namespace, so this tries. */
size_t npu_pins_limit(struct ibv_pd *pd)
{
	struct rlimit limit;
	struct ibv_mr *mr;
	void *bytes;
	size_t len;

	if (getrlimit(RLIMIT_MEMLOCK, &limit) || limit.rlim_cur >= AMPLE_LIMIT)
		return SIZE_MAX;
	len = limit.rlim_cur + npu_page_size();
	bytes = mmap(NULL, len, PROT_READ | PROT_WRITE,
		     MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
	if (bytes == MAP_FAILED)
		return limit.rlim_cur;
	mr = npu_verbs.reg_mr_iova2(pd, bytes, len, (uintptr_t) bytes, 0);
	if (mr)
		npu_verbs.dereg_mr(mr);
	munmap(bytes, len);
	return mr ? SIZE_MAX : limit.rlim_cur;
}

int npu_pin_private(struct npu_rdma *rdma, struct ibv_pd *pd, void *addr,
		    size_t len, int access, struct npu_pin *pin)
{
	int ret = -FI_E2BIG;

	*pin = (struct npu_pin){.access = access, .forks = forks};
	if (len <= rdma->limits.max_mr_size) {
		/* Only this call drops the flags that a kernel does not know.
		 */
		pin->mr = npu_verbs.reg_mr_iova2(
			pd, addr, len, (uintptr_t) addr, (unsigned int) access);
		if (pin->mr) {
			pin->lkey = pin->mr->lkey;
			pin->rkey = pin->mr->rkey;
			return 0;
		}
		ret = npu_verbs_failure();
	}
	if (ret != -FI_ENOMEM)
		NPU_FALLBACK(no_pinning, FI_LOG_MR,
			     "%zu bytes at %p are copied, as the NIC cannot "
			     "pin them: %s\n",
			     len, addr, fi_strerror(-ret));
	return ret;
}

int npu_pin(struct npu_rdma *rdma, struct ibv_pd *pd, void *addr, size_t len,
	    int access, struct npu_pin *pin)
{
	int ret;

	if (!fork_outdates)
		return npu_pin_private(rdma, pd, addr, len, access, pin);
	npu_guard(&lock);
	ret = npu_pin_private(rdma, pd, addr, len, access, pin);
	if (!ret)
		npu_list_append(&pins, &pin->entry);
	return ret;
}

void npu_unpin(struct npu_pin *pin)
{
	if (!fork_outdates) {
		deregister(pin);
		return;
	}
	npu_guard(&lock);
	if (pin->entry.next)
		npu_list_detach(&pin->entry);
	deregister(pin);
}

int npu_pd_open(struct npu_rdma *rdma, struct ibv_pd **pd)
{
	*pd = npu_verbs.alloc_pd(rdma->context);
	return *pd ? 0 : npu_errno();
}

void npu_pd_close(struct ibv_pd *pd)
{
	if (pd)
		npu_verbs.dealloc_pd(pd);
}

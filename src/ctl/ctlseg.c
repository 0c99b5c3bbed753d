/* SPDX-License-Identifier: BSD-2-Clause OR GPL-2.0-only */
#include "ctl/ctlseg.h"
#include "util/log.h"
#include "util/memfd.h"
#include <sys/mman.h>

#define LEAST_EPS_MAPPED 16

struct mapped_ctlseg {
	struct npu_ctlseg *ctlseg;
	size_t eps;
	bool is_longest; /* of its domain's, and so in by_domain */
	unsigned int users;
	struct npu_hash_node by_domain;
	struct npu_hash_node by_address;
};

static size_t size_with(size_t eps)
{
	return offsetof(struct npu_ctlseg, eps) +
	       eps * sizeof(struct npu_ctlseg_ep);
}

static size_t eps_within(size_t size)
{
	size = npu_min(size, sizeof(struct npu_ctlseg));
	return (size - npu_min(size, size_with(0))) /
	       sizeof(struct npu_ctlseg_ep);
}

int npu_ctlseg_create(struct npu_ctlseg **ctlseg)
{
	pthread_mutexattr_t attr;
	void *addr;
	int fd = npu_memfd_alloc("fi_npu-ctlseg", sizeof(**ctlseg), &addr);

	if (fd < 0)
		return fd;
	*ctlseg = addr;
	(*ctlseg)->version = NPU_WIRE_VERSION;
	(*ctlseg)->shared_eps = (uint32_t) eps_within(npu_memfd_max_size());
	if ((*ctlseg)->shared_eps < NPU_CTLSEG_EPS)
		NPU_FALLBACK(no_shared_memory, FI_LOG_DOMAIN,
			     "ulimit -f lets %u endpoints of a domain use "
			     "shared memory; others use sockets\n",
			     (*ctlseg)->shared_eps);
	pthread_mutexattr_init(&attr);
	pthread_mutexattr_setpshared(&attr, PTHREAD_PROCESS_SHARED);
	pthread_mutexattr_setrobust(&attr, PTHREAD_MUTEX_ROBUST);
	pthread_mutex_init(&(*ctlseg)->pulse, &attr);
	pthread_mutexattr_destroy(&attr);
	return fd;
}

void npu_ctlseg_destroy(struct npu_ctlseg *ctlseg)
{
	if (ctlseg)
		munmap(ctlseg, sizeof(*ctlseg));
}

void npu_ctlsegs_destroy(struct npu_ctlsegs *ctlsegs)
{
	npu_hash_destroy(&ctlsegs->by_domain);
	npu_hash_destroy(&ctlsegs->by_address);
	pthread_mutex_destroy(&ctlsegs->lock);
}

static void retire(struct npu_ctlsegs *ctlsegs, struct mapped_ctlseg *mapped)
{
	if (mapped->is_longest)
		npu_hash_remove(&ctlsegs->by_domain, &mapped->by_domain);
	mapped->is_longest = false;
}

/*
 * Replaces *longest, which may be NULL. Those who use that one keep it.
 * Doubling keeps the mappings of one control segment few.
 */
static int map(struct npu_ctlsegs *ctlsegs, uint64_t domain, int fd, size_t ep,
	       struct mapped_ctlseg **longest)
{
	ssize_t file_size = npu_memfd_size(fd);
	size_t eps = LEAST_EPS_MAPPED;
	struct mapped_ctlseg *mapped;
	void *addr;
	int ret;

	if (file_size < 0)
		return (int) file_size;
	while (eps <= ep)
		eps *= 2;
	eps = npu_min(eps, eps_within((size_t) file_size));
	ret = eps > ep ? npu_memfd_map(fd, 0, size_with(eps), true, &addr) :
			 -EFBIG;
	if (ret)
		return ret;
	if (((struct npu_ctlseg *) addr)->version != NPU_WIRE_VERSION)
		ret = -EPROTONOSUPPORT;
	mapped = ret ? NULL : malloc(sizeof(*mapped));
	if (!mapped) {
		munmap(addr, size_with(eps));
		return ret ? ret : -FI_ENOMEM;
	}
	if (*longest)
		retire(ctlsegs, *longest);
	*mapped = (struct mapped_ctlseg){
		.ctlseg = addr, .eps = eps, .is_longest = true};
	npu_hash_insert(&ctlsegs->by_domain, &mapped->by_domain, domain);
	npu_hash_insert(&ctlsegs->by_address, &mapped->by_address,
			(uintptr_t) addr);
	*longest = mapped;
	return 0;
}

int npu_ctlseg_get(struct npu_ctlsegs *ctlsegs, uint64_t domain, int fd,
		   size_t ep, struct npu_ctlseg **ctlseg)
{
	struct mapped_ctlseg *mapped;
	int ret = 0;

	npu_guard(&ctlsegs->lock);
	mapped = npu_hash_get(&ctlsegs->by_domain, domain, struct mapped_ctlseg,
			      by_domain);
	if (!mapped || mapped->eps <= ep)
		ret = map(ctlsegs, domain, fd, ep, &mapped);
	if (!ret) {
		mapped->users++;
		*ctlseg = mapped->ctlseg;
	}
	return ret;
}

void npu_ctlseg_put(struct npu_ctlsegs *ctlsegs, struct npu_ctlseg *ctlseg)
{
	struct mapped_ctlseg *mapped;

	npu_guard(&ctlsegs->lock);
	mapped = npu_hash_get(&ctlsegs->by_address, (uintptr_t) ctlseg,
			      struct mapped_ctlseg, by_address);
	if (mapped && !--mapped->users) {
		retire(ctlsegs, mapped);
		npu_hash_remove(&ctlsegs->by_address, &mapped->by_address);
		munmap(ctlseg, size_with(mapped->eps));
		free(mapped);
	}
}

/* SPDX-License-Identifier: BSD-2-Clause OR GPL-2.0-only */
#include "device/rdma/library.h"
#include "device/loader.h"
#include "util/log.h"
#include <sys/resource.h>

#define SYMBOL(symbol, member) \
	{#symbol, NULL, offsetof(struct npu_verbs, member), NPU_REQUIRED},

struct npu_verbs npu_verbs;

static const struct npu_symbol symbols[] = {
	{"ibv_is_fork_initialized", NULL,
	 offsetof(struct npu_verbs, is_fork_initialized), NPU_OPTIONAL},
	NPU_VERBS_CALLS(SYMBOL)};
static struct npu_library library = {NPU_SONAMES("libibverbs.so.1"),
				     NPU_GIVES(symbols, npu_verbs)};

int npu_verbs_load(void)
{
	return npu_library_load(&library, NPU_LOAD_SEARCH);
}

int npu_verbs_failure(void)
{
	int err = npu_errno();
	struct rlimit limit;

	/* With a limit of 0 the kernel does not even try. */
	if (err != -FI_ENOMEM && err != -EPERM)
		return err == -FI_EAGAIN ? -FI_EBUSY : err;
	if (getrlimit(RLIMIT_MEMLOCK, &limit) ||
	    limit.rlim_cur == RLIM_INFINITY)
		NPU_FALLBACK(no_pinning, FI_LOG_MR,
			     "RDMA takes a slower path, as no more "
			     "memory can be pinned\n");
	else
		NPU_FALLBACK(no_pinning, FI_LOG_MR,
			     "RDMA takes a slower path, as locked memory is "
			     "limited to %llu KiB (see ulimit -l)\n",
			     (unsigned long long) limit.rlim_cur / NPU_KIB);
	return -FI_ENOMEM;
}

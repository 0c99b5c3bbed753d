/* SPDX-License-Identifier: BSD-2-Clause OR GPL-2.0-only */
/* Only a domain with FI_MR_ALLOCATED keeps ordinary memory pinned, so the
 * linker sends this program's calls of fi_getinfo here. */
#include <rdma/fabric.h>

__typeof__(fi_getinfo) __real_fi_getinfo, __wrap_fi_getinfo;

int __wrap_fi_getinfo(uint32_t version, const char *node, const char *service,
		      uint64_t flags, const struct fi_info *hints,
		      struct fi_info **info)
{
	hints->domain_attr->mr_mode |= FI_MR_ALLOCATED;
	return __real_fi_getinfo(version, node, service, flags, hints, info);
}

/* SPDX-License-Identifier: BSD-2-Clause OR GPL-2.0-only */
/*
 * Addresses as the application holds them. With FI_FORMAT_UNSPEC a name is the
 * whole address. With FI_SOCKADDR or FI_SOCKADDR_IN it is an IPv4 address and a
 * port, and so stands for a well-known address.
 */
#ifndef NPU_API_NAME_H
#define NPU_API_NAME_H

#include "api/objects.h"

static inline bool npu_format_is_sockaddr(uint32_t format)
{
	return format == FI_SOCKADDR || format == FI_SOCKADDR_IN;
}

size_t npu_name_size(uint32_t format);
/* -FI_EINVAL, with the reason logged, unless it is a name in that format. */
int npu_name_read(uint32_t format, const void *name, size_t len,
		  struct npu_addr *addr);
/* -FI_EINVAL, with the reason logged, unless the format can hold it. */
int npu_name_check(uint32_t format, const struct npu_addr *addr);
/* Writes what fits of it, and returns its whole size. name may be NULL. */
size_t npu_name_write(uint32_t format, const struct npu_addr *addr, void *name,
		      size_t room);

#endif /* NPU_API_NAME_H */

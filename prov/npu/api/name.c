/* SPDX-License-Identifier: BSD-2-Clause OR GPL-2.0-only */
#include "api/name.h"

size_t npu_name_size(uint32_t format)
{
	return npu_format_is_sockaddr(format) ? sizeof(struct sockaddr_in) :
						sizeof(struct npu_addr);
}

int npu_name_read(uint32_t format, const void *name, size_t len,
		  struct npu_addr *addr)
{
	struct sockaddr_in sin;

	if (!name || len != npu_name_size(format))
		return NPU_REFUSE(-FI_EINVAL, FI_LOG_AV,
				  "an address in this format has %zu bytes\n",
				  npu_name_size(format));
	if (!npu_format_is_sockaddr(format)) {
		memcpy(addr, name, len);
		return npu_addr_check(addr);
	}
	memcpy(&sin, name, len);
	if (sin.sin_family != AF_INET)
		return NPU_REFUSE(-FI_EINVAL, FI_LOG_AV,
				  "the address has family %u, not AF_INET\n",
				  sin.sin_family);
	return npu_addr_from_sockaddr(addr, (struct sockaddr *) &sin);
}

int npu_name_check(uint32_t format, const struct npu_addr *addr)
{
	if (!npu_format_is_sockaddr(format) || addr->family == 4)
		return 0;
	return NPU_REFUSE(-FI_EINVAL, FI_LOG_AV,
			  "%s needs the addr_format FI_FORMAT_UNSPEC, as it is "
			  "not IPv4\n",
			  npu_addr_text(addr).str);
}

size_t npu_name_write(uint32_t format, const struct npu_addr *addr, void *name,
		      size_t room)
{
	size_t size = npu_name_size(format);
	struct sockaddr_storage sa;
	const void *bytes = addr;

	if (npu_format_is_sockaddr(format)) {
		npu_addr_to_sockaddr(addr, &sa);
		bytes = &sa;
	}
	if (name)
		memcpy(name, bytes, npu_min(room, size));
	return size;
}

/* SPDX-License-Identifier: BSD-2-Clause OR GPL-2.0-only */
/* Addresses, options and exported descriptors. */
#include "api/name.h"
#include "fuzz.h"
#include "util/memfd.h"
#include <stdio.h>

#define FILE_LEN (16 * NPU_KIB)

/* What is accepted can be printed, and reads back the same. */
void fuzz_address(struct input input)
{
	uint32_t format =
		input_byte(&input) % 2 ? FI_SOCKADDR_IN : FI_FORMAT_UNSPEC;
	struct npu_addr addr, again;
	char name[sizeof(addr)];
	size_t len;

	if (npu_name_read(format, input.bytes, input.len, &addr))
		return;
	require(strlen(npu_addr_text(&addr).str) < NPU_ADDR_STRLEN - 1);
	len = npu_name_write(format, &addr, name, sizeof(name));
	require(!npu_name_read(format, name, len, &again));
	require(npu_addr_key(&addr) == npu_addr_key(&again));
}

void fuzz_options(struct input input)
{
	static const char *const names[] = {
		"BACKEND",	    "IFACE",	      "DISABLE",
		"ENABLE",	    "ATOMICS",	      "STATS",
		"UNEXPECTED_LIMIT", "SOCKET_DIR",     "IPC_PID_CHECK",
		"RDMA_PORT",	    "RDMA_GID_INDEX", "RDMA_TRAFFIC_CLASS",
		"UDMA_EID"};
	const char *name = names[input_byte(&input) % count_of(names)];
	size_t len;
	char variable[512] = "", key[64];
	struct npu_options options;

	/* Unlike setenv, putenv keeps no copy. */
	len = (size_t) snprintf(variable, sizeof(variable), "FI_NPU_%s=", name);
	input_take(&input, variable + len, sizeof(variable) - len - 1);
	putenv(variable);
	if (!npu_options_read(&options))
		require(options.backend <= NPU_BACKEND_ASCEND &&
			options.disabled >> NPU_PATH_COUNT == 0 &&
			options.rdma_traffic_class <= UINT8_MAX &&
			memchr(options.iface, 0, sizeof(options.iface)) &&
			memchr(options.socket_dir, 0,
			       sizeof(options.socket_dir)) &&
			memchr(options.rdma_port, 0,
			       sizeof(options.rdma_port)));
	snprintf(key, sizeof(key), "FI_NPU_%s", name);
	unsetenv(key);
}

/* Whatever opens lies within the file, so touching it cannot fault. */
void fuzz_descriptor(struct input input)
{
	struct npu_ipc *ipc =
		npu_domain_of(victim_domain())->core.hybm->host_ipc;
	static int fd = -1;
	struct npu_ipc_name name;
	void *ptr;

	if (fd < 0)
		fd = npu_memfd_create("fuzz", FILE_LEN);
	input_take(&input, &name, sizeof(name));
	if (npu_ipc_open(ipc, &name, fd, 0, &ptr))
		return;
	require(name.len && name.len <= FILE_LEN);
	memset(ptr, 1, name.len);
	require(!npu_ipc_close_name(ipc, &name));
}

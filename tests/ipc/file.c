/* SPDX-License-Identifier: BSD-2-Clause OR GPL-2.0-only */
/* The generic layer, on host memory. */
#include "ipc/ipc.h"
#include "support/harness.h"
#include "util/memfd.h"
#include <sys/mman.h>
#include <unistd.h>

#define FILE_SIZE (64 * KIB)
/* Neither end is on a page boundary. */
#define OFFSET 5000
#define LEN    20000

static struct npu_device *device;
static struct npu_ipc *ipc;
static struct npu_ipc_range range;
static struct npu_ipc_name name;

static void start(void)
{
	const struct npu_options options = {.backend = NPU_BACKEND_HOST};
	void *file;
	int fd = npu_memfd_alloc("test", FILE_SIZE, &file);

	check(fd >= 0);
	range = (struct npu_ipc_range){
		(char *) file + OFFSET, LEN, NPU_MEM_HOST, fd, OFFSET, NULL};
	fill(range.addr, LEN, 1);
	check_ok(npu_device_open(&options, NULL, &device));
	check_ok(npu_ipc_init(device, &ipc));
	check_ok(npu_ipc_export(ipc, &range, 0, &name));
}

static void finish(void)
{
	npu_ipc_fini(ipc);
	device->ops->close(device);
}

TestSuite(file, .init = start, .fini = finish);

static bool is_mapped(void *ptr)
{
	char *page = (char *) ptr - (uintptr_t) ptr % (size_t) getpagesize();

	return !msync(page, 1, MS_ASYNC);
}

static void open_and_answer(struct channel *parent, void *arg)
{
	struct npu_ipc *own;
	void *ptr;

	check_ok(npu_ipc_init(device, &own));
	/* The parent's name is not the child's own, so the file is needed. */
	check_eq(npu_ipc_open(own, &name, -1, 0, &ptr), -FI_EINVAL);
	check_ok(npu_ipc_open(own, &name, range.fd, 0, &ptr));
	check_pattern(ptr, LEN, 1);
	fill(ptr, LEN, 2);
	npu_ipc_fini(own);
	check(!is_mapped(ptr));
}

Test(file, another_process_shares_the_bytes)
{
	child_finish(child_start(open_and_answer, NULL));
	check_pattern(range.addr, LEN, 2);
}

Test(file, only_trusted_peers_get_the_descriptor)
{
	const struct npu_ipc_peer friend = {.pid = 100},
				  stranger = {.pid = 101};
	const struct npu_ipc_peer namesake = {.pid = 100, .other_server = true};
	int fd = -1;

	check_eq(npu_ipc_grant(ipc, &name, &friend, &fd), -FI_EACCES);
	check_ok(npu_ipc_trust(ipc, &name, &friend, 1));
	check_eq(npu_ipc_grant(ipc, &name, &stranger, &fd), -FI_EACCES);
	check_eq(npu_ipc_grant(ipc, &name, &namesake, &fd), -FI_EACCES);
	check_eq(fd, -1);
	check_ok(npu_ipc_grant(ipc, &name, &friend, &fd));
	check_eq(fd, range.fd);

	check_ok(npu_ipc_export(ipc, &range, NPU_IPC_NO_PID_CHECK, &name));
	check_ok(npu_ipc_grant(ipc, &name, &stranger, &fd));
	check_eq(npu_ipc_grant(ipc, &name, &namesake, &fd), -FI_EACCES);
}

Test(file, opens_are_counted_by_domain)
{
	void *first, *again, *other;
	struct npu_ipc *second;

	check_ok(npu_ipc_init(device, &second));
	check_ok(npu_ipc_open(ipc, &name, range.fd, 0, &first));
	check_ok(npu_ipc_open(ipc, &name, range.fd, 0, &again));
	check_ok(npu_ipc_open(second, &name, range.fd, 0, &other));
	check(first == again && first == other);

	check_ok(npu_ipc_close_name(ipc, &name));
	check_ok(npu_ipc_close_name(ipc, &name));
	check_eq(npu_ipc_close_name(ipc, &name), -FI_ENOENT);
	check_pattern(other, LEN, 1);
	check_ok(npu_ipc_close_name(second, &name));
	check(!is_mapped(other));
	npu_ipc_fini(second);
}

Test(file, a_name_is_its_owners_until_destroyed_and_never_comes_back)
{
	const struct npu_ipc_peer peer = {.pid = 100};
	struct npu_ipc_name later;
	struct npu_ipc *second;
	void *ptr;
	int fd;

	check_ok(npu_ipc_init(device, &second));
	check_eq(npu_ipc_trust(second, &name, &peer, 1), -FI_ENOENT);
	check_eq(npu_ipc_destroy(second, &name), -FI_ENOENT);
	check_eq(npu_ipc_fallback(ipc, &name, &later), -FI_EOPNOTSUPP);
	check_ok(npu_ipc_destroy(ipc, &name));
	check_ok(npu_ipc_export(ipc, &range, 0, &later));
	check_eq(npu_ipc_destroy(ipc, &name), -FI_ENOENT);
	check_eq(npu_ipc_grant(ipc, &name, &peer, &fd), -FI_ENOENT);
	check_eq(npu_ipc_open(second, &name, -1, 0, &ptr), -FI_ENOENT);
	npu_ipc_fini(second);
}

Test(file, null_zero_and_unknown_arguments_are_refused)
{
	const struct npu_ipc_peer peer = {.pid = 100};
	struct npu_ipc_range bad[] = {range, range, range};
	struct npu_ipc_name unused;
	void *ptr;

	bad[0].addr = NULL;
	bad[1].len = 0;
	bad[2].fd = -1;
	for (size_t i = 0; i < LENGTH(bad); i++)
		check_eq(npu_ipc_export(ipc, &bad[i], 0, &unused), -FI_EINVAL);
	check_eq(npu_ipc_export(ipc, NULL, 0, &unused), -FI_EINVAL);
	check_eq(npu_ipc_export(ipc, &range, 0, NULL), -FI_EINVAL);
	check_eq(npu_ipc_export(ipc, &range, 2, &unused), -FI_EINVAL);
	check_eq(npu_ipc_trust(ipc, &name, NULL, 1), -FI_EINVAL);
	check_eq(npu_ipc_trust(ipc, &name, &peer, 0), -FI_EINVAL);
	check_eq(npu_ipc_open(ipc, NULL, range.fd, 0, &ptr), -FI_EINVAL);
	check_eq(npu_ipc_open(ipc, &name, range.fd, 0, NULL), -FI_EINVAL);
	check_eq(npu_ipc_open(ipc, &name, range.fd, 2, &ptr), -FI_EINVAL);
	check_eq(npu_ipc_close_name(ipc, NULL), -FI_EINVAL);
	check_eq(npu_ipc_destroy(ipc, NULL), -FI_EINVAL);
	check_eq(npu_ipc_extent(ipc, &ptr, 1, &bad[0]), -FI_EOPNOTSUPP);
}

Test(file, damaged_names_are_refused)
{
	struct npu_ipc_name bad[] = {name, name, name, name, name, name, name};
	void *ptr;

	bad[0].version++;
	bad[1].method = 200;
	bad[2].memory = NPU_MEM_DEVICE;
	bad[3].len = 0;
	bad[4].len = FILE_SIZE;
	bad[5].len = UINT64_MAX;
	bad[6].file_offset = UINT64_MAX - 10;
	for (size_t i = 0; i < LENGTH(bad); i++) {
		note("case %zu", i);
		check_eq(npu_ipc_open(ipc, &bad[i], range.fd, 0, &ptr),
			 -FI_EINVAL);
	}
}

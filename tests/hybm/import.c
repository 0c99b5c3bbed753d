/* SPDX-License-Identifier: BSD-2-Clause OR GPL-2.0-only */
/* What an initiator keeps of its peers' memory, and whom it can copy from. */
#include "hybm/fixture.h"
#include <fcntl.h>
#include <pthread.h>
#include <sys/resource.h>
#include <sys/syscall.h>

SUITE(import);

static struct fid_mr *import_file(const char *name)
{
	int fd = memfd_create(name, MFD_CLOEXEC);
	struct fid_mr *mr;
	char *buf;

	check_ok(ftruncate(fd, (off_t) PAGE));
	buf = map_at(NULL, PAGE, fd, 0);
	mr = expose(buf, PAGE);
	check_direct_access(mr, buf, 0, 8);
	check_ok(munmap(buf, PAGE));
	check_ok(close(fd));
	return mr;
}

Test(import, closed_regions_are_unmapped_without_a_call_of_ours)
{
	struct fid_mr *kept[3], *passing[50];

	open_both();
	for (size_t i = 0; i < LENGTH(kept); i++)
		kept[i] = import_file("kept");
	for (size_t i = 0; i < LENGTH(passing); i++)
		passing[i] = import_file("passing");
	check_eq(mappings_named("memfd:passing"), LENGTH(passing));
	drive_nothing();
	for (size_t i = 0; i < LENGTH(passing); i++)
		conceal(passing[i]);
	wait_until(!mappings_named("memfd:passing"));
	check_eq(mappings_named("memfd:kept"), LENGTH(kept));
	for (size_t i = 0; i < LENGTH(kept); i++)
		conceal(kept[i]);
}

Test(import, closed_regions_take_no_memory_for_long)
{
	struct region *region;
	int64_t before = 0;
	struct fid_mr *mr;

	start_libfabric();
	hooks_install();
	open_both();
	for (int i = 0; i < 4; i++) {
		region = region_open(owner, MEMORY_MAPPED, 8, REMOTE_ACCESS);
		check_direct_access(region->mr, region->buf, 0, 8);
	}
	for (int i = 0; i < 1000; i++) {
		mr = expose(region->buf, 8);
		check(mapped(mr));
		conceal(mr);
		if (i == 20)
			before = provider_heap();
	}
	check(provider_heap() - before < (int64_t) (16 * KIB));
}

static struct channel parent_of_worker;

static bool main_thread_has_ended(void)
{
	char byte = 0;
	struct iovec iov = {&byte, 1};

	return process_vm_readv(getpid(), &iov, 1, &iov, 1, 0) < 0;
}

static void *work_on(void *arg)
{
	struct channel *parent = &parent_of_worker;
	char *buf = patterned(MIB, 1);
	struct fid_mr *mr = expose(buf, MIB);

	wait_until(main_thread_has_ended());
	node_drive(owner, true);
	node_connect(owner, parent);
	post(fi_send(owner->ep, buf, MIB, NULL, owner->peer, NULL));
	expect_done(owner->tx_cq, NULL);
	node_drive(owner, false);
	channel_swap(parent, fi_mr_key(mr));
	channel_barrier(parent);
	check_pattern(buf, MIB, 2);
	_exit(EXIT_SUCCESS);
}

static void leave_a_worker(struct channel *parent, void *arg)
{
	pthread_t thread;

	owner = node_open(OPTS(0));
	node_drive(owner, false);
	parent_of_worker = *parent;
	check_ok(pthread_create(&thread, NULL, work_on, NULL));
	/* What pthread_exit does, without unwinding into the test runner. */
	syscall(SYS_exit, 0);
}

Test(import, a_process_whose_main_thread_has_ended_is_alive)
{
	struct channel *child = child_start(leave_a_worker, NULL);
	char *buf = scratch(MIB);
	uint64_t key;

	initiator = node_open(OPTS(0));
	node_connect(initiator, child);
	post(fi_recv(initiator->ep, buf, MIB, NULL, FI_ADDR_UNSPEC, NULL));
	expect_done(initiator->rx_cq, NULL);
	check_pattern(buf, MIB, 1);
	key = channel_swap(child, 0);
	note("the target does not call the library");
	post(fi_write(initiator->ep, fill(buf, MIB, 2), MIB, NULL,
		      initiator->peer, 0, key, NULL));
	expect_done(initiator->tx_cq, NULL);
	channel_barrier(child);
}

/* More than an eighth of the kernel's usual limit on mappings. */
#define MANY_FILES 8400

static void expose_many_files(struct channel *parent, void *arg)
{
	char name[32];
	int fd;

	snprintf(name, sizeof(name), "/fi_npu many %d", getpid());
	fd = shm_open(name, O_RDWR | O_CREAT | O_EXCL, 0600);
	check_ok(ftruncate(fd, (off_t) PAGE));
	owner = open_in_mode(FI_MR_ALLOCATED);
	for (size_t i = 0; i < MANY_FILES; i++)
		expose(map_at(NULL, PAGE, fd, 0), PAGE);
	check_ok(shm_unlink(name));
	node_connect(owner, parent);
	channel_await(parent);
	_exit(EXIT_SUCCESS);
}

Test(import, open_regions_take_a_bounded_number_of_mappings)
{
	struct rlimit limit = {MANY_FILES + 100, MANY_FILES + 100};
	struct channel *child;
	uint64_t word = 0;

	if (setrlimit(RLIMIT_NOFILE, &limit) || access("/dev/shm", W_OK))
		cr_skip_test("too few descriptors, or no POSIX shared memory");
	child = child_start(expose_many_files, NULL);
	initiator = node_open(OPTS(0));
	node_connect(initiator, child);
	/* The last are those that were pushed out. */
	for (size_t i = 0; i < MANY_FILES + 10; i++) {
		post(fi_fetch_atomic(initiator->ep, &(uint64_t){1}, 1, NULL,
				     &word, NULL, initiator->peer, 0,
				     1 + i % MANY_FILES, FI_UINT64, FI_SUM,
				     NULL));
		expect_done(initiator->tx_cq, NULL);
		check_eq(word, i);
	}
	check(mappings_named("fi_npu many") <= 65530 / 8);
	channel_send(child, "", 1);
}

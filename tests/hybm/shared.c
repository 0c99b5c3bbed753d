/* SPDX-License-Identifier: BSD-2-Clause OR GPL-2.0-only */
/* fi_mr_reg on the application's own shared mappings, without privileges. */
#include "hybm/fixture.h"
#include <fcntl.h>
#include <limits.h>
#include <mntent.h>
#include <stdio.h>
#include <sys/shm.h>

#define LEN (256 * KIB)

static void set_up(void)
{
	harness_init();
	drop_privileges();
}

TestSuite(shared, .init = set_up, .fini = harness_exit);

static void check_mappable(char *buf, size_t len)
{
	struct fid_mr *mr = expose(buf, len);
	char *theirs = mapped(mr);

	check(theirs && theirs != buf);
	fill(theirs, len, 7);
	check_pattern(buf, len, 7);
	check_direct_access(mr, buf, 0, len);
	conceal(mr);
}

static void check_works_unmapped(char *buf, size_t len)
{
	struct fid_mr *mr = expose(buf, len);

	check(!mapped(mr));
	check_access(mr, buf, 0, len);
	conceal(mr);
}

static void idle_owner(struct channel *parent, void *arg)
{
	int fd = sized_memfd(LEN);
	char *buf = map_at(NULL, LEN, fd, 0);
	struct fid_mr *mr;

	owner = open_in_mode(FI_MR_ALLOCATED);
	mr = expose(buf, LEN);
	check_ok(close(fd));
	node_drive(owner, false);
	node_connect(owner, parent);
	channel_swap(parent, fi_mr_key(mr));
	channel_barrier(parent);
	check_pattern(buf, LEN, 1);
	conceal(mr);
}

Test(shared, another_process_stores_into_a_memfd_that_was_closed_since)
{
	struct channel *child = child_start(idle_owner, NULL);
	struct stats stats;

	initiator = node_open(OPTS(.tx_flags = FI_DELIVERY_COMPLETE));
	node_connect(initiator, child);
	post(fi_write(initiator->ep, patterned(LEN, 1), LEN, NULL,
		      initiator->peer, 0, channel_swap(child, 0), NULL));
	expect_done(initiator->tx_cq, NULL);
	channel_barrier(child);
	stats = node_close(initiator);
	check_eq(stats.mte, LEN);
	check_eq(stats.total, LEN);
}

Test(shared, posix_memory_needs_its_path_or_its_descriptor)
{
	char name[64], *buf;
	int fd;

	open_both();
	snprintf(name, sizeof(name), "/fi_npu test %d", getpid());
	fd = shm_open(name, O_RDWR | O_CREAT | O_EXCL, 0600);
	if (fd < 0)
		cr_skip_test("no POSIX shared memory");
	check_ok(ftruncate(fd, LEN));
	buf = map_at(NULL, LEN, fd, 0);
	check_ok(close(fd));
	check_mappable(buf, LEN);
	fd = shm_open(name, O_RDWR, 0);
	check_ok(shm_unlink(name));
	check_mappable(buf, LEN);
	check_ok(close(fd));
	check_works_unmapped(buf, LEN);
	check_works_unmapped(buf, LEN);
	check_eq(log_count("no writable descriptor or path"), 1);

	note("another file has taken the name that the kernel shows");
	snprintf(name, sizeof(name), "/fi_npu test %d (deleted)", getpid());
	fd = shm_open(name, O_RDWR | O_CREAT | O_EXCL, 0600);
	check_ok(ftruncate(fd, LEN));
	check_works_unmapped(buf, LEN);
	check_ok(shm_unlink(name));
}

/* NULL unless there is a file, and a huge page of 2 MiB is free. */
static char *map_huge(int fd)
{
	char *buf = MAP_FAILED;

	if (fd >= 0 && !ftruncate(fd, 4 * MIB))
		buf = mmap(NULL, 2 * MIB, RW, MAP_SHARED, fd, 2 * MIB);
	return buf == MAP_FAILED ? NULL : buf;
}

Test(shared, a_memfd_of_huge_pages)
{
	char *buf = map_huge(memfd_create("huge", MFD_HUGETLB));

	if (!buf)
		cr_skip_test("no huge page of 2 MiB is free (vm.nr_hugepages)");
	open_both();
	check_mappable(buf + 5000, LEN);
}

static int create_in_hugetlbfs(char *path)
{
	FILE *mounts = setmntent("/proc/self/mounts", "re");
	struct mntent *mount;
	int fd = -1;

	while (fd < 0 && (mount = getmntent(mounts))) {
		snprintf(path, PATH_MAX, "%s/fi_npu-XXXXXX", mount->mnt_dir);
		if (!strcmp(mount->mnt_type, "hugetlbfs"))
			fd = mkstemp(path);
	}
	endmntent(mounts);
	return fd;
}

Test(shared, a_hugetlbfs_file_by_its_path)
{
	char path[PATH_MAX];
	int fd = create_in_hugetlbfs(path);
	char *buf = map_huge(fd);

	if (!buf) {
		check(fd < 0 || !unlink(path));
		cr_skip_test("no hugetlbfs gives this user a page of 2 MiB");
	}
	check_ok(close(fd));
	open_both();
	check_mappable(buf + 5000, LEN);
	check_ok(unlink(path));
}

Test(shared, any_part_of_any_mapping_of_a_file)
{
	int fd = sized_memfd(64 * PAGE);
	size_t descriptors;

	open_both();
	descriptors = descriptor_count();
	for (int round = 0; round < 100; round++) {
		size_t first = random_below(32),
		       size = (1 + random_below(32)) * PAGE,
		       offset = random_below(size / 8) * 8,
		       len = (1 + random_below((size - offset) / 8)) * 8;
		char *buf = map_at(NULL, size, fd, first * PAGE);

		note("round %d", round);
		/* This cuts the mapping in up to three. */
		check_ok(madvise(buf + random_below(size / PAGE) * PAGE, PAGE,
				 MADV_DONTDUMP));
		check_mappable(buf + offset, len);
		check_ok(munmap(buf, size));
	}
	wait_until(descriptor_count() == descriptors);
}

Test(shared, regions_of_one_mapping_share_a_descriptor_and_an_import)
{
	char *buf = map_at(NULL, LEN, sized_memfd(LEN), 0);
	struct fid_mr *mrs[64];
	size_t descriptors;

	open_both();
	descriptors = descriptor_count();
	for (size_t i = 0; i < LENGTH(mrs); i++) {
		mrs[i] = expose(buf + i * 1000, 1000);
		check(mapped(mrs[i]) == mapped(mrs[0]) + i * 1000);
	}
	wait_until(descriptor_count() == descriptors + 1);
	for (size_t i = 0; i < LENGTH(mrs); i++) {
		check_direct_access(mrs[i], buf + i * 1000, 0, 1000);
		conceal(mrs[i]);
	}
	wait_until(descriptor_count() == descriptors);
}

Test(shared, an_address_that_is_mapped_anew_is_not_mistaken_for_the_old)
{
	int fd = sized_memfd(2 * LEN);
	char *buf = map_at(NULL, LEN, -1, 0);
	struct fid_mr *stale;

	open_both();
	check_works_unmapped(buf, LEN);
	check_mappable(map_at(buf, LEN, fd, 0), LEN);
	stale = expose(buf, LEN);
	check(mapped(stale));
	check_mappable(map_at(buf, LEN, fd, LEN), LEN);
	check_mappable(map_at(buf, LEN, sized_memfd(LEN), 0), LEN);
	check_works_unmapped(map_at(buf, LEN, -1, 0), LEN);
	conceal(stale);
}

Test(shared, other_mappings_work_without_being_mapped)
{
	int fd = sized_memfd(LEN), segment = shmget(IPC_PRIVATE, LEN, 0600);
	char *buf = map_at(NULL, 2 * LEN, -1, 0);

	open_both();
	note("a private mapping of a memfd");
	check_works_unmapped(mmap(NULL, LEN, RW, MAP_PRIVATE, fd, 0), LEN);
	note("anonymous");
	check_works_unmapped(
		mmap(NULL, LEN, RW, MAP_SHARED | MAP_ANONYMOUS, -1, 0), LEN);
	note("half private");
	check_works_unmapped(map_at(buf, LEN, fd, 0), 2 * LEN);
	note("two files");
	map_at(buf + LEN, LEN, sized_memfd(2 * LEN), LEN);
	check_works_unmapped(buf, 2 * LEN);
	note("System V");
	if (segment >= 0) {
		buf = shmat(segment, NULL, 0);
		check_ok(shmctl(segment, IPC_RMID, NULL));
		check_works_unmapped(buf, LEN);
	}
}

Test(shared, a_peer_gets_no_more_than_the_mapping_allows)
{
	char *buf = map_at(NULL, 2 * LEN, sized_memfd(LEN), 0);
	struct fid_mr *mr;

	open_both();
	note("beyond the end of the file");
	mr = expose(buf, LEN + 1);
	check(!mapped(mr));
	conceal(mr);
	check_mappable(buf, LEN);
	note("read-only");
	check_ok(mprotect(fill(buf, LEN, 3), LEN, PROT_READ));
	mr = expose(buf, LEN);
	check(!mapped(mr));
	conceal(mr);
	mr = register_with(owner, buf, LEN, FI_REMOTE_READ);
	check_pattern(mapped(mr), LEN, 3);
	post(fi_write(initiator->ep, scratch(8), 8, NULL, initiator->peer, 0,
		      fi_mr_key(mr), NULL));
	expect_error(initiator->tx_cq, NULL, FI_EACCES);
	conceal(mr);
}

/* A registration cache may close a region long after its memory has gone. */
Test(shared, messages_ignore_a_region_whose_mapping_was_replaced)
{
	int fd = sized_memfd(LEN);
	char *buf = map_at(NULL, LEN, fd, 0), *other = scratch(LEN);
	fi_addr_t to_initiator;
	struct fid_mr *mr;

	open_both();
	to_initiator = node_insert(owner, initiator);
	mr = expose(buf, LEN);
	check(map_at(buf, LEN, -1, 0) == buf);
	/* Enough rounds for the receiver to try each way of copying. */
	for (uint64_t id = 1; id < 40; id += 2) {
		post(fi_recv(initiator->ep, other, LEN, NULL, FI_ADDR_UNSPEC,
			     NULL));
		post(fi_send(owner->ep, fill(buf, LEN, id), LEN, NULL,
			     to_initiator, NULL));
		expect_done(initiator->rx_cq, NULL);
		expect_done(owner->tx_cq, NULL);
		check_pattern(other, LEN, id);

		post(fi_recv(owner->ep, buf, LEN, NULL, FI_ADDR_UNSPEC, NULL));
		post(fi_send(initiator->ep, fill(other, LEN, id + 1), LEN, NULL,
			     initiator->peer, NULL));
		expect_done(owner->rx_cq, NULL);
		expect_done(initiator->tx_cq, NULL);
		check_pattern(buf, LEN, id + 1);
	}
	conceal(mr);
	check_ok(close(fd));
}

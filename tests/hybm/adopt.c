/* SPDX-License-Identifier: BSD-2-Clause OR GPL-2.0-only */
/* FI_NPU_ENABLE=adopt. */
#include "hybm/fixture.h"
#include <pthread.h>
#include <signal.h>
#include <sys/resource.h>

#define LEN (2 * MIB)

static void set_up(void)
{
	harness_init();
	check_ok(setenv("FI_NPU_ENABLE", "adopt", 1));
}

TestSuite(adopt, .init = set_up, .fini = harness_exit);

static char *filled(size_t len)
{
	return fill(map_at(NULL, len, -1, 0), len, 1);
}

static void check_left_alone(char *buf, size_t len)
{
	struct fid_mr *mr = expose(buf, len);

	check(!is_shared(buf + len / 2) && !mapped(mr));
	check_access(mr, buf, 0, len);
	conceal(mr);
}

static void check_adopted_and_returned(char *buf, size_t len)
{
	struct fid_mr *mr = expose(fill(buf, len, 1), len);

	check(is_shared(buf + len / 2));
	check_pattern(buf, len, 1);
	check_direct_access(mr, buf, len / 2, 64);
	fill(buf, len, 2);
	conceal(mr);
	check(!is_shared(buf + len / 2));
	check_pattern(buf, len, 2);
}

Test(adopt, is_off_unless_asked_for_and_of_use)
{
	check_ok(unsetenv("FI_NPU_ENABLE"));
	open_both_in_mode(0);
	check_left_alone(filled(LEN), LEN);
	check_ok(setenv("FI_NPU_ENABLE", "adopt", 1));
	path_also_disable("mte");
	open_both_in_mode(0);
	check_left_alone(filled(LEN), LEN);
}

Test(adopt, works_without_privileges_for_mmap_and_malloc)
{
	char *block = malloc(LEN);

	drop_privileges();
	open_both_in_mode(0);
	check_adopted_and_returned(map_at(NULL, LEN, -1, 0), LEN);
	check_adopted_and_returned(block, LEN);
	block = realloc(block, 8 * LEN);
	check_pattern(block, LEN, 2);
	free(block);
}

Test(adopt, takes_the_heap_of_brk_and_static_data)
{
	static _Alignas(8) char data[3 * LEN];
	char *heap = sbrk(LEN);

	open_both_in_mode(0);
	check_adopted_and_returned(data + LEN, LEN);
	check((intptr_t) heap != -1);
	check_adopted_and_returned(heap, LEN);
}

/* Several steps of the move long. */
Test(adopt, untouched_pages_stay_uncommitted_both_ways)
{
	const size_t len = 300 * MIB, stride = 10 * MIB;
	char *buf = map_at(NULL, len, -1, 0), *theirs;
	struct fid_mr *mr;

	open_both_in_mode(0);
	madvise(buf, len, MADV_NOHUGEPAGE);
	for (size_t at = 0; at < len; at += stride)
		fill(buf + at + PAGE - 8, 16, at + 1);
	check_zero(buf + 5 * MIB, MIB);
	mr = expose(buf, len);
	check_eq(resident_pages(buf, len), 2 * len / stride);
	theirs = mapped(mr);
	fill(theirs + len - 8, 8, 9);
	/* A second mapping stands for a peer that is slow to unmap it. */
	theirs = mremap(theirs, 0, len, MREMAP_MAYMOVE);
	conceal(mr);
	/* Huge pages that the kernel chooses to give make it more. */
	check(resident_pages(buf, len) <= (len / stride + 1) * 2 * MIB / PAGE);
	check_eq(resident_pages(theirs, len), 0);
	for (size_t at = 0; at < len; at += stride)
		check_pattern(buf + at + PAGE - 8, 16, at + 1);
	check_pattern(buf + len - 8, 8, 9);
}

Test(adopt, partial_pages_stay_private_and_still_work)
{
	char *base = filled(LEN + 2 * PAGE), *buf = base + PAGE - 64;
	size_t len = LEN + 128;
	struct fid_mr *mr;

	open_both_in_mode(0);
	mr = expose(buf, len);
	check(!is_shared(buf) && !is_shared(buf + len - 1));
	check(is_shared(buf + 64) && is_shared(buf + len - 65));
	check_pattern(base, LEN + 2 * PAGE, 1);
	check(!mapped(mr));
	for (int round = 0; round < 200; round++) {
		size_t edge = round % 2 ? 64 : len - 64;

		note("round %d", round);
		check_direct_access(mr, buf, round % 2 ? 64 : len - 128, 64);
		check_access(mr, buf, edge - random_below(9) * 8,
			     8 + random_below(8) * 8);
	}
	check_access(mr, buf, 0, len);
	conceal(mr);
	check_pattern(base, PAGE - 64, 1);
}

Test(adopt, a_message_may_include_the_partial_pages)
{
	char *buf = filled(LEN + PAGE) + 16, *in = scratch(LEN);
	struct fid_mr *mr;

	open_both_in_mode(0);
	mr = expose(buf, LEN);
	for (size_t skip = 0; skip <= PAGE; skip += PAGE) {
		size_t len = LEN - 2 * skip;

		post(fi_recv(initiator->ep, in, len, NULL, FI_ADDR_UNSPEC,
			     NULL));
		post(fi_send(owner->ep, fill(buf + skip, len, skip + 2), len,
			     fi_mr_desc(mr), owner->peer, NULL));
		/* Or it might write a share while the import is under way. */
		node_drive(owner, !skip);
		expect_done(initiator->rx_cq, NULL);
		node_drive(owner, true);
		expect_done(owner->tx_cq, NULL);
		check_pattern(in, len, skip + 2);
	}
	conceal(mr);
	check_eq(node_close(initiator).mte + node_close(owner).mte,
		 LEN - 2 * PAGE);
}

Test(adopt, leaves_unsuitable_memory_alone)
{
	char *buf = filled(LEN);
	struct fid_mr *mr;

	open_both_in_mode(0);
	note("small");
	check_left_alone(buf, MIB - 8);
	note("no remote access");
	mr = register_with(owner, buf, LEN, FI_SEND | FI_RECV);
	check(!is_shared(buf));
	note("an engine may have pinned it for that region");
	check_left_alone(buf, LEN);
	conceal(mr);
	note("a private mapping of a file");
	check_left_alone(mmap(NULL, LEN, RW, MAP_PRIVATE, sized_memfd(LEN), 0),
			 LEN);
	note("read-only in part");
	check_ok(mprotect(buf + LEN - PAGE, PAGE, PROT_READ));
	mr = expose(buf, LEN);
	check(!is_shared(buf));
	conceal(mr);
	note("a hole");
	check_ok(munmap(buf + LEN - PAGE, PAGE));
	mr = expose(buf, LEN);
	check(!is_shared(buf));
	conceal(mr);
	check_eq(log_count("another open region overlaps it"), 1);
}

static pthread_barrier_t lending;
static char *lent;

static void *lend_stack(void *arg)
{
	lent = __builtin_alloca(LEN);
	pthread_barrier_wait(&lending);
	pthread_barrier_wait(&lending);
	lent = NULL;
	return NULL;
}

Test(adopt, leaves_stacks_alone)
{
	char *memory = map_at(NULL, 4 * LEN, -1, 0);
	pthread_attr_t attr;
	pthread_t thread;

	open_both_in_mode(0);
	check_left_alone(__builtin_alloca(LEN), LEN);
	note("another thread's, with no guard page to tell it by");
	check_ok(pthread_barrier_init(&lending, NULL, 2));
	check_ok(pthread_attr_init(&attr));
	check_ok(pthread_attr_setstack(&attr, memory, 2 * LEN));
	check_ok(pthread_create(&thread, &attr, lend_stack, NULL));
	pthread_barrier_wait(&lending);
	check_left_alone(lent, LEN);
	note("what lies above it in the same mapping");
	check_adopted_and_returned(memory + 2 * LEN, LEN);
	pthread_barrier_wait(&lending);
	check_ok(pthread_join(thread, NULL));
	pthread_attr_destroy(&attr);
}

Test(adopt, pages_stay_until_the_last_region_of_any_domain_closes)
{
	char *buf = filled(2 * LEN);
	struct fid_mr *first, *inner, *straddling;

	open_both_in_mode(0);
	first = register_with(initiator, buf, LEN, REMOTE_ACCESS);
	inner = expose(buf + 1000, 800);
	straddling = expose(buf + MIB, LEN);
	conceal(first);
	check_direct_access(inner, buf + 1000, 0, 800);
	check_access(straddling, buf + MIB, 0, LEN);
	conceal(inner);
	check(is_shared(buf) && !is_shared(buf + LEN));
	conceal(straddling);
	check(!is_shared(buf));
}

Test(adopt, a_domain_without_it_does_not_count_on_adopted_pages)
{
	struct node *adopter = node_open(OPTS(0));
	char *buf = filled(LEN);
	struct fid_mr *first, *second;

	check_ok(unsetenv("FI_NPU_ENABLE"));
	open_both_in_mode(0);
	first = register_with(adopter, buf, LEN, REMOTE_ACCESS);
	second = expose(buf, LEN);
	check_access(second, buf, 0, 64);
	conceal(first);
	check_access(second, buf, 0, 64);
	conceal(second);
}

Test(adopt, a_refused_registration_moves_the_pages_back)
{
	char *buf = filled(LEN);
	struct fid_mr *first, *second;

	open_both_in_mode(0);
	first = expose(scratch(8), 8);
	check_eq(fi_mr_reg(owner->domain, buf, LEN, REMOTE_ACCESS, 0,
			   fi_mr_key(first), 0, &second, NULL),
		 -FI_ENOKEY);
	check(!is_shared(buf));
	check_pattern(buf, LEN, 1);
	conceal(first);
}

Test(adopt, a_limit_on_files_means_no_adoption)
{
	struct rlimit before;

	open_both_in_mode(0);
	check_left_alone(scratch(64), 64);
	check_ok(getrlimit(RLIMIT_FSIZE, &before));
	check_ok(setrlimit(RLIMIT_FSIZE,
			   &(struct rlimit){4 * LEN - 1, before.rlim_max}));
	check_left_alone(filled(4 * LEN), 4 * LEN);
	check_ok(setrlimit(RLIMIT_FSIZE, &before));
	check_eq(log_count("is not adopted: File too large"), 1);
}

Test(adopt, closing_respects_what_was_done_to_the_range_meanwhile)
{
	char *buf = filled(4 * MIB);
	struct fid_mr *mr;

	open_both_in_mode(0);
	mr = expose(buf, 4 * MIB);
	fill(map_at(buf + MIB, MIB, sized_memfd(MIB), 0), MIB, 2);
	check_ok(mprotect(fill(buf + 2 * MIB, MIB, 3), MIB, PROT_READ));
	check_ok(munmap(buf + 3 * MIB, MIB));
	conceal(mr);
	check(!is_shared(buf) && is_shared(buf + MIB) &&
	      !is_shared(buf + 2 * MIB));
	check_pattern(buf, MIB, 1);
	check_pattern(buf + MIB, MIB, 2);
	check_pattern(buf + 2 * MIB, MIB, 3);
	/* The kernel cannot write there either. */
	check_eq(getentropy(buf + 2 * MIB, 1), -1);
	check_eq(msync(buf + 3 * MIB, MIB, MS_ASYNC), -1);
}

static void use_the_copy(struct channel *parent, void *buf)
{
	channel_barrier(parent);
	check(!is_shared(buf));
	check_pattern(buf, LEN, 1);
	open_both_in_mode(0);
	check_adopted_and_returned(buf, LEN);
}

Test(adopt, a_forked_child_gets_a_copy_of_its_own)
{
	char *buf = filled(LEN);
	struct channel *child;
	struct fid_mr *mr;

	open_both_in_mode(0);
	mr = expose(buf, LEN);
	child = child_start(use_the_copy, buf);
	fill(buf, LEN, 5);
	channel_barrier(child);
	child_finish(child);
	check_pattern(buf, LEN, 5);
	check_direct_access(mr, buf, 0, 64);
	conceal(mr);
}

static _Atomic bool stopping;

static void *keep_reading(void *buf)
{
	while (!stopping)
		check_pattern(buf, LEN, 1);
	return NULL;
}

Test(adopt, a_reading_thread_sees_no_change_and_nothing_piles_up)
{
	char *buf = filled(LEN);
	size_t descriptors, mappings;
	pthread_t reader;

	open_both_in_mode(0);
	check_ok(pthread_create(&reader, NULL, keep_reading, buf));
	descriptors = descriptor_count();
	mappings = mapping_count();
	for (int round = 0; round < 60; round++) {
		struct fid_mr *mr = expose(buf, LEN);

		check_pattern(mapped(mr), 64, 1);
		conceal(mr);
	}
	stopping = true;
	check_ok(pthread_join(reader, NULL));
	wait_until(descriptor_count() == descriptors);
	check(mapping_count() < mappings + 30);
}

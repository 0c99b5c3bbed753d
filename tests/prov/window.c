/* SPDX-License-Identifier: BSD-2-Clause OR GPL-2.0-only */
/* Host windows. Over a network link every other rank is a hole. */
#include "support/process.h"
#include "support/ranks.h"
#include <signal.h>
#include <sys/mman.h>

#define GIB   (1024 * MIB)
#define RANKS 3

#define WINDOW_TEST_OF(count, victim, name)            \
	static void name(void);                        \
	static void name##_rank(void)                  \
	{                                              \
		ranks_connect(node_open(OPTS(0)));     \
		name();                                \
	}                                              \
	Test(window, name)                             \
	{                                              \
		ranks_run(count, victim, name##_rank); \
	}                                              \
	static void name(void)
#define WINDOW_TEST(name) WINDOW_TEST_OF(RANKS, NO_VICTIM, name)

#define check_says(text) check(strstr(me.npu->window_error(), text))

SUITE(window);

static bool maps(uint32_t rank)
{
	return path_is("ring") || rank == me.rank;
}

static uint64_t reach_of(struct fi_npu_window *window, uint32_t rank)
{
	uint64_t engines;

	check_ok(me.npu->window_reach(window, rank, &engines));
	return engines;
}

WINDOW_TEST(parts_lie_a_stride_apart_and_start_uncommitted)
{
	struct fi_npu_window *window = ranks_window(GIB + 1, 0);
	char *base = window->base;
	uint64_t *part;

	check_eq(window->rank, me.rank);
	check_eq(window->stride, 2 * GIB);
	check_eq(resident_pages(window->bases[me.rank], GIB), 0);
	ranks_sync();
	/* RDMA would pin it all. */
	if (!path_is("verbs"))
		ranks_check_window(window);
	for (uint32_t rank = 0; rank < RANKS; rank++) {
		part = fi_npu_window_ptr(window, rank, 0);
		check(part ==
		      (maps(rank) ? (void *) (base + rank * 2 * GIB) : NULL));
		check_eq(!!(reach_of(window, rank) & FI_NPU_REACH_MTE),
			 maps(rank));
		check(!part || path_is("verbs") || part[rank] == rank + 1);
	}
	ranks_close_window(window);
}

WINDOW_TEST(the_callers_own_memory_can_be_its_part)
{
	struct fi_npu_window_attr attr = ranks_window_attr(MIB, 0);
	struct fi_npu_window *window;

	attr.buf = scratch(MIB);
	if (me.rank == 1)
		check_ok(me.npu->mem_alloc(me.node->domain, MIB, 0, &attr.buf));
	check_ok(ranks_try_window(attr, patience_ms(), &window));
	ranks_check_window(window);
	check_eq(((uint64_t *) attr.buf)[2], 3);
	check_eq(window->stride, 0);
	check_eq(!!window->bases[1], maps(1));
	check_eq(!!window->bases[2], me.rank == 2);
	ranks_close_window(window);
}

/* In each state, every step but the next and the one back is refused. */
WINDOW_TEST(steps_out_of_order_are_errors)
{
	static const struct {
		enum fi_npu_window_step next;
		int also;
	} life[] = {
		{FI_NPU_WINDOW_RESERVE, FI_NPU_WINDOW_DESTROY},
		{FI_NPU_WINDOW_ALLOCATE, FI_NPU_WINDOW_UNRESERVE},
		{FI_NPU_WINDOW_EXPORT, FI_NPU_WINDOW_FREE},
		{FI_NPU_WINDOW_IMPORT, FI_NPU_WINDOW_FREE},
		{FI_NPU_WINDOW_MAP, FI_NPU_WINDOW_UNMAP},
		{FI_NPU_WINDOW_UNMAP, -1},
		{FI_NPU_WINDOW_FREE, FI_NPU_WINDOW_IMPORT},
		{FI_NPU_WINDOW_UNRESERVE, FI_NPU_WINDOW_ALLOCATE},
		{FI_NPU_WINDOW_DESTROY, FI_NPU_WINDOW_RESERVE},
	};
	struct fi_npu_window_attr attr = ranks_window_attr(MIB, 0);
	struct fi_npu_window *window;
	uint64_t offset;

	check_ok(me.npu->window_create(me.node->ep, &attr, patience_ms(),
				       &window));
	for (size_t i = 0; i < LENGTH(life); i++) {
		for (int step = 0; step <= FI_NPU_WINDOW_DESTROY; step++) {
			if (step != (int) life[i].next && step != life[i].also)
				check_eq(me.npu->window_step(window, step, 0),
					 -FI_EOPBADSTATE);
		}
		if (life[i].next == FI_NPU_WINDOW_UNMAP)
			ranks_check_window(window);
		else
			check_eq(me.npu->window_alloc(window, 8, 0, 0, &offset),
				 -FI_EOPBADSTATE);
		check_eq(me.npu->window_step(window, 99, 0), -FI_EINVAL);
		check_eq(fi_close(&me.node->ep->fid), -FI_EBUSY);
		ranks_sync();
		check_ok(me.npu->window_step(window, life[i].next,
					     patience_ms()));
	}
}

WINDOW_TEST(a_removed_rank_becomes_a_hole)
{
	struct fi_npu_window *window = ranks_window(MIB, 0);
	uint32_t next = (me.rank + 1) % RANKS;

	check_ok(me.npu->window_remove(window, next));
	check(!fi_npu_window_ptr(window, next, 0));
	check_eq(reach_of(window, next), 0);
	check_eq(me.npu->window_remove(window, next), -FI_ENOENT);
	check_eq(me.npu->window_remove(window, me.rank), -FI_ENOENT);
	check_eq(me.npu->window_remove(window, RANKS), -FI_EINVAL);
	ranks_check_window(window);
	ranks_close_window(window);
}

WINDOW_TEST(allocations_agree_and_never_overlap)
{
	struct fi_npu_window *window = ranks_window(MIB, 0);
	struct {
		uint64_t offset, len;
	} blocks[16] = {0}, *block;
	size_t align;

	random_stream(0);
	for (int round = 0; round < 100; round++) {
		block = &blocks[random_below(LENGTH(blocks))];
		if (block->len)
			check_ok(me.npu->window_free(window, block->offset,
						     patience_ms()));
		block->len = 1 + random_below(16 * KIB);
		align = (size_t) 1 << random_below(13);
		check_ok(me.npu->window_alloc(window, block->len, align,
					      patience_ms(), &block->offset));
		check(block->offset % align == 0 &&
		      block->offset + block->len <= MIB);
		for (size_t i = 0; i < LENGTH(blocks); i++)
			check(&blocks[i] == block ||
			      blocks[i].offset >= block->offset + block->len ||
			      block->offset >=
				      blocks[i].offset + blocks[i].len);
	}
	/* This fails unless all ranks name one offset. */
	check_ok(me.npu->window_free(window, block->offset, patience_ms()));
	check_eq(me.npu->window_free(window, block->offset, patience_ms()),
		 -FI_EINVAL);
	check_eq(me.npu->window_alloc(window, MIB, 0, patience_ms(),
				      &block->offset),
		 -FI_ENOSPC);
	ranks_close_window(window);
}

WINDOW_TEST(different_sizes_are_named_on_every_rank)
{
	size_t len = me.rank == 1 ? 5000 : 4096;
	struct fi_npu_window *window;
	uint64_t offset;

	check_eq(ranks_try_window(ranks_window_attr(len, 0), patience_ms(),
				  &window),
		 -FI_EINVAL);
	check_says("4096 on rank 0, 5000 on rank 1");
	window = ranks_window(MIB, 0);
	check_eq(me.npu->window_alloc(window, len, 0, patience_ms(), &offset),
		 -FI_EINVAL);
	check_says("4096 on rank 0, 5000 on rank 1");
	check_ok(me.npu->window_alloc(window, MIB, 0, patience_ms(), &offset));
	ranks_close_window(window);
}

/* Each rank in turn is the odd one, with a value above or below the others'. */
WINDOW_TEST_OF(5, NO_VICTIM, any_one_rank_that_differs_is_named)
{
	struct fi_npu_window *window = ranks_window(MIB, 0);
	int ms = patience_ms();
	uint64_t offset;
	char text[64];

	for (uint32_t odd = 1; odd < me.count; odd++) {
		check_eq(me.npu->window_alloc(window, 8,
					      me.rank == odd ? 8 : 16, ms,
					      &offset),
			 -FI_EINVAL);
		snprintf(text, sizeof(text),
			 "alignments: 16 on rank 0, 8 on rank %u", odd);
		check_says(text);
		check_eq(me.npu->window_free(window, me.rank == odd, ms),
			 -FI_EINVAL);
		snprintf(text, sizeof(text),
			 "offsets: 0 on rank 0, 1 on rank %u", odd);
		check_says(text);
		check_eq(me.rank == odd ? me.npu->window_free(window, 8, ms) :
					  me.npu->window_alloc(window, 8, 0, ms,
							       &offset),
			 -FI_EINVAL);
		snprintf(text, sizeof(text), "rank %u made another call", odd);
		check_says(text);
	}
	ranks_close_window(window);
}

static uint64_t bytes_sent(void)
{
	struct fi_npu_stat stats[16];
	size_t count = LENGTH(stats);
	uint64_t total = 0;

	check_ok(me.npu->stats(me.node->ep, stats, &count));
	while (count--)
		total += stats[count].value;
	return total;
}

static void count_votes(void)
{
	/* An allocation is two votes, even if it fails, and a free is one. */
	enum {
		VOTES = 5,
		ROUND_MAX = 128
	};
	uint64_t offset, before, sent, rounds = 0;
	struct fi_npu_window *window;

	ranks_connect(node_open(OPTS(0)));
	window = ranks_window(MIB, 0);
	before = bytes_sent();
	check_ok(me.npu->window_alloc(window, MIB, 0, patience_ms(), &offset));
	check_eq(me.npu->window_alloc(window, MIB, 0, patience_ms(), &sent),
		 -FI_ENOSPC);
	check_ok(me.npu->window_free(window, offset, patience_ms()));
	sent = bytes_sent() - before;
	while (1U << rounds < me.count)
		rounds++;
	check(sent && sent <= rounds * VOTES * ROUND_MAX);
	ranks_close_window(window);
}

Test(window, the_bytes_of_a_vote_grow_as_the_log_of_the_ranks)
{
	static const uint32_t job_sizes[] = {2, 5, 24};

	for (size_t i = 0; i < LENGTH(job_sizes); i++)
		ranks_run(job_sizes[i], NO_VICTIM, count_votes);
}

WINDOW_TEST(bad_arguments_are_refused_alone)
{
	struct fi_npu_window_attr attr = ranks_window_attr(MIB, 0);
	fi_addr_t group[] = {me.addrs[me.rank], me.addrs[me.rank]};
	struct fi_npu_window *window;

	attr.group = group;
	attr.count = 2;
	check_eq(ranks_try_window(attr, 0, &window), -FI_EINVAL);
	check_says("one endpoint");
	group[1] = 1000;
	check_eq(ranks_try_window(attr, 0, &window), -FI_EINVAL);
	check_says("not in the AV");
	attr.count = 1;
	attr.flags = FI_NPU_MEM_DEVICE;
	check_eq(ranks_try_window(attr, 0, &window), -FI_ENODEV);
	group[0] = me.addrs[!me.rank];
	check_eq(ranks_try_window(attr, 0, &window), -FI_EINVAL);
	check_says("own address");
	attr.size = 8;
	check_eq(ranks_try_window(attr, 0, &window), -FI_EINVAL);
}

static void check_no_window_is_mapped(void)
{
	check_eq(mappings_named("fi_npu-window"), 0);
}

WINDOW_TEST(one_ranks_failure_is_everyones)
{
	struct fi_npu_window_attr attr = ranks_window_attr(MIB, 0);
	struct fi_npu_window *window;

	if (me.rank == 2)
		attr.buf = (void *) -KIB;
	check_eq(ranks_try_window(attr, patience_ms(), &window),
		 me.rank == 2 ? -FI_EINVAL : -FI_EREMOTEIO);
	check_says(me.rank == 2 ? "wraps" : "rank 2 has failed");
	check_no_window_is_mapped();
}

/* Rank 0 has heard that the others gave up, however slow their links are. */
static void flush_to_root(void)
{
	struct node *node = me.node;

	if (me.rank) {
		post(fi_send(node->ep, NULL, 0, NULL, me.addrs[0], NULL));
		expect_done(node->tx_cq, NULL);
	}
	for (uint32_t rank = 1; !me.rank && rank < me.count; rank++) {
		post(fi_recv(node->ep, NULL, 0, NULL, me.addrs[rank], NULL));
		expect_done(node->rx_cq, NULL);
	}
	ranks_sync();
}

WINDOW_TEST(an_absent_rank_costs_the_time_out_and_no_more)
{
	struct fi_npu_window *window;

	for (uint32_t absent = 0; absent < 2; absent++) {
		if (me.rank != absent)
			check_eq(ranks_try_window(ranks_window_attr(MIB, 0),
						  200, &window),
				 -FI_ETIMEDOUT);
		check_no_window_is_mapped();
		ranks_sync();
		flush_to_root();
		window = ranks_window(MIB, 0);
		check(mappings_named("fi_npu-window"));
		ranks_close_window(window);
	}
}

/* Rank 0 writes it, and the others read it after ranks_sync. */
static bool *blamed_rightly;

/* Rank 1 gives up first. If it is slow as well, it earns the blame itself. */
static void wait_for_rank_2(void)
{
	struct fi_npu_window_attr attr;
	struct fi_npu_window *window;

	ranks_connect(node_open(OPTS(0)));
	attr = ranks_window_attr(MIB, 0);
	for (int ms = 100; !*blamed_rightly; ms *= 2) {
		check(10 * ms < patience_ms());
		attr.tag = (uint64_t) ms;
		ranks_sync();
		if (me.rank < 2)
			check_eq(ranks_try_window(attr, me.rank ? ms : 10 * ms,
						  &window),
				 -FI_ETIMEDOUT);
		if (!me.rank)
			*blamed_rightly = strstr(me.npu->window_error(),
						 "rank 2 did not come");
		ranks_sync();
	}
}

Test(window, the_rank_that_never_came_is_blamed)
{
	blamed_rightly = mmap(NULL, 1, PROT_READ | PROT_WRITE,
			      MAP_SHARED | MAP_ANONYMOUS, -1, 0);
	check(blamed_rightly != MAP_FAILED);
	ranks_run(RANKS, NO_VICTIM, wait_for_rank_2);
}

/* Only rank 0 has a limit, and rank 1 is the first that it waits for. */
WINDOW_TEST(a_rank_that_is_late_for_a_vote_is_blamed)
{
	struct fi_npu_window *window = ranks_window(MIB, 0);

	ranks_sync();
	if (me.rank != 1) {
		check_eq(me.npu->window_free(window, 0, me.rank ? -1 : 50),
			 -FI_ETIMEDOUT);
		check_says("rank 1 did not come");
	}
	ranks_sync();
	check_eq(me.npu->window_close(window, patience_ms()), -FI_ETIMEDOUT);
}

WINDOW_TEST_OF(2, 1, a_death_before_first_contact_ends_an_endless_wait)
{
	struct fi_npu_window *window;

	if (me.rank)
		raise(SIGKILL);
	check(ranks_try_window(ranks_window_attr(MIB, 0), -1, &window) < 0);
	check_says("rank 1 has died");
}

WINDOW_TEST(a_close_does_not_pass_for_a_barrier)
{
	struct fi_npu_window *window = ranks_window(MIB, 0);

	if (me.rank != 1)
		check_eq(me.npu->window_barrier(window, patience_ms()),
			 -FI_EINVAL);
	check_eq(me.npu->window_close(window, patience_ms()), -FI_EINVAL);
	check_says("made another call");
}

WINDOW_TEST(a_region_on_the_part_keeps_the_window_open)
{
	struct fi_npu_window *window = ranks_window(MIB, 0);
	struct fid_mr *mr;

	for (int remote = 0; remote < 2; remote++) {
		check_ok(fi_mr_reg(me.node->domain, window->bases[me.rank], KIB,
				   remote ? REMOTE_ACCESS : FI_SEND, 0, 1, 0,
				   &mr, NULL));
		check_eq(me.npu->window_close(window, 0), -FI_EBUSY);
		check_ok(fi_close(&mr->fid));
	}
	ranks_close_window(window);
}

static void give_an_adopted_buffer(void)
{
	struct fi_npu_window_attr attr;
	struct fi_npu_window *window;

	check_ok(setenv("FI_NPU_ENABLE", "adopt", 1));
	ranks_connect(node_open(OPTS(0)));
	attr = ranks_window_attr(2 * MIB, 0);
	attr.buf = (char *) scratch(3 * MIB) + 8;
	check_ok(ranks_try_window(attr, patience_ms(), &window));
	ranks_check_window(window);
	ranks_close_window(window);
}

Test(window, a_part_that_is_only_partly_adopted_is_a_hole)
{
	ranks_run(2, NO_VICTIM, give_an_adopted_buffer);
}

static void survive(uint32_t victim)
{
	struct fi_npu_window *window = ranks_window(MIB, 0);
	int ret;

	ranks_sync();
	if (me.rank == victim)
		raise(SIGKILL);
	ret = me.npu->window_barrier(window, -1);
	check(ret < 0);
	check_says(victim ? "rank 2 has died" : "rank 0 has died");
	check_eq(me.npu->window_close(window, -1), ret);
	check(ranks_try_window(ranks_window_attr(MIB, 0), 1000, &window) < 0);
	check_no_window_is_mapped();
}

WINDOW_TEST_OF(RANKS, 0, the_first_rank_may_die)
{
	survive(0);
}

WINDOW_TEST_OF(RANKS, 2, another_rank_may_die)
{
	survive(2);
}

WINDOW_TEST_OF(2, NO_VICTIM, hundreds_live_at_once_and_close_in_any_order)
{
	enum {
		COUNT = 511
	};
	struct fi_npu_window *windows[COUNT];
	size_t pick;

	for (size_t i = 0; i < COUNT; i++)
		windows[i] = ranks_window(4 * KIB, 0);
	random_stream(0);
	for (size_t left = COUNT; left; windows[pick] = windows[--left]) {
		pick = random_below(left);
		if (left % 16 == 1)
			ranks_check_window(windows[pick]);
		ranks_close_window(windows[pick]);
	}
}

WINDOW_TEST_OF(2, NO_VICTIM, opening_and_closing_leaves_nothing)
{
	struct usage usage = ranks_usage_when_warm(0);
	struct fi_npu_window *window;

	for (size_t round = 0; round < repeats(50); round++) {
		window = ranks_window(MIB, 0);
		ranks_check_window(window);
		ranks_close_window(window);
	}
	expect_usage_within(usage);
}

WINDOW_TEST_OF(1, NO_VICTIM, stats_count_what_it_carried)
{
	struct fi_npu_window *window = ranks_window(MIB, 0);
	struct fi_npu_stat stats[16];
	uint64_t total = 0;
	size_t count = 0;

	ranks_check_window(window);
	ranks_close_window(window);
	check_eq(me.npu->stats(me.node->ep, NULL, &count), -FI_ETOOSMALL);
	check_ok(me.npu->stats(me.node->ep, stats, &count));
	check(!strcmp(stats[0].name, "ring"));
	while (count--)
		total += stats[count].value;
	check(total >= 32);
	check_eq(node_close(me.node).total, total);
}

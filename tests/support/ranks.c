/* SPDX-License-Identifier: BSD-2-Clause OR GPL-2.0-only */
#include "support/ranks.h"
#include <stdatomic.h>
#include <sys/mman.h>
#include <sys/wait.h>

struct rank me;

/* Each rank writes its address, and then raises arrivals. */
static struct {
	atomic_uint arrivals;
	atomic_uint sleepers;
	struct address addresses[RANKS_MAX];
} * shared;

void ranks_sync(void)
{
	unsigned int round = shared->arrivals++ / me.count;

	wait_until(shared->arrivals / me.count != round);
}

void ranks_connect(struct node *node)
{
	me.node = node;
	me.npu = node->npu;
	shared->addresses[me.rank] = node_address(node);
	ranks_sync();
	for (uint32_t rank = 0; rank < me.count; rank++)
		me.addrs[rank] = av_insert(node->av, shared->addresses[rank]);
	ranks_sync();
}

static void run_rank(struct channel *parent, void *arg)
{
	void (**body)(void) = arg;

	for (uint32_t turn = 0; turn <= me.rank; turn++)
		path_next_iface();
	(*body)();
	ranks_sync();
}

void ranks_run(uint32_t count, uint32_t victim, void (*body)(void))
{
	struct channel *children[RANKS_MAX];
	siginfo_t info;

	shared = mmap(NULL, sizeof(*shared), PROT_READ | PROT_WRITE,
		      MAP_SHARED | MAP_ANONYMOUS, -1, 0);
	check(shared != MAP_FAILED);
	start_libfabric();
	me.count = count;
	for (me.rank = 0; me.rank < count; me.rank++)
		children[me.rank] = child_start(run_rank, &body);
	if (victim < count) {
		check_ok(waitid(P_PID, (id_t) children[victim]->pid, &info,
				WEXITED | WNOWAIT));
		child_kill(children[victim]);
		/* For the last ranks_sync. */
		shared->arrivals++;
	}
	children_finish();
	munmap(shared, sizeof(*shared));
}

struct fi_npu_window_attr ranks_window_attr(size_t len, uint64_t flags)
{
	return (struct fi_npu_window_attr){
		.size = sizeof(struct fi_npu_window_attr),
		.group = me.addrs,
		.count = me.count,
		.len = len,
		.flags = flags};
}

int ranks_try_window(struct fi_npu_window_attr attr, int timeout_ms,
		     struct fi_npu_window **window)
{
	return me.npu->window_open(me.node->ep, &attr, timeout_ms, window);
}

struct fi_npu_window *ranks_window(size_t len, uint64_t flags)
{
	struct fi_npu_window *window;

	if (ranks_try_window(ranks_window_attr(len, flags), patience_ms(),
			     &window))
		fail("%s", me.npu->window_error());
	return window;
}

/* A rank's first sleep makes descriptors, among them a timer. */
static void sleep_in_turn(struct fi_npu_window *window, int64_t timers_before)
{
	bool has_slept = false, all_have = false;

	for (uint32_t turn = 0; !all_have; turn++) {
		check(turn * 20 < (uint32_t) patience_ms());
		sleep_ms(me.rank == turn % me.count ? 20 : 0);
		check_ok(me.npu->window_barrier(window, patience_ms()));
		if (!has_slept && timer_descriptors() > timers_before) {
			has_slept = true;
			shared->sleepers++;
		}
		ranks_sync();
		all_have = shared->sleepers == me.count;
		ranks_sync();
	}
}

struct usage ranks_usage_when_warm(uint64_t flags)
{
	int64_t timers = timer_descriptors();
	struct fi_npu_window *window = ranks_window(MIB, flags);

	ranks_check_window(window);
	sleep_in_turn(window, timers);
	ranks_close_window(window);
	return usage_at_rest();
}

void ranks_check_window(struct fi_npu_window *window)
{
	const uint64_t counter = me.count * sizeof(uint64_t), one = 1;
	uint64_t word = me.rank + 1, words[RANKS_MAX + 1], before;
	struct node *node = me.node;

	for (uint32_t rank = 0; rank < me.count; rank++) {
		post(fi_write(node->ep, &word, sizeof(word), NULL,
			      me.addrs[rank], me.rank * sizeof(word),
			      window->key, NULL));
		expect_done(node->tx_cq, NULL);
		post(fi_fetch_atomic(node->ep, &one, 1, NULL, &before, NULL,
				     me.addrs[rank], counter, window->key,
				     FI_UINT64, FI_SUM, NULL));
		expect_done(node->tx_cq, NULL);
	}
	check_ok(me.npu->window_barrier(window, patience_ms()));
	post(fi_read(node->ep, words, counter + sizeof(word), NULL,
		     me.addrs[(me.rank + 1) % me.count], 0, window->key, NULL));
	expect_done(node->tx_cq, NULL);
	for (uint32_t rank = 0; rank < me.count; rank++)
		check_eq(words[rank], rank + 1);
	check_eq(words[me.count], me.count);
	check_ok(me.npu->window_barrier(window, patience_ms()));
}

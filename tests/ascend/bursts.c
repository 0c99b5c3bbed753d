/* SPDX-License-Identifier: BSD-2-Clause OR GPL-2.0-only */
/* What many transfers of device memory through the host cost together. */
#include "ascend/transfer.h"
#include <poll.h>
#include <pthread.h>

#define KEY   3
#define COUNT 64
#define BLOCK (144 * KIB)
#define GAP   (4 * KIB)

SUITE(bursts);

/* Blocks of rank 0's, each for the same offset in rank 1. */
struct burst {
	enum verb verb;
	struct buffer *buffer;
	size_t count;
	size_t len;
	size_t stride;
	uint64_t id;
};

static struct burst burst_new(enum verb verb, size_t count, size_t len,
			      size_t gap)
{
	return (struct burst){
		verb,	   buffer_new(MEMORY_DEVICE, count * (len + gap)),
		count,	   len,
		len + gap, 0};
}

static bool is_source(const struct burst *burst)
{
	return side.rank == (burst->verb == VERB_GET);
}

static ssize_t post_block(const struct burst *burst, size_t index)
{
	struct buffer *buffer = burst->buffer;
	size_t at = index * burst->stride, len = burst->len;
	char *addr = buffer->addr + at;
	struct fid_ep *ep = side.node->ep;
	fi_addr_t peer = side.node->peer;
	void *desc = buffer->desc;

	if (side.rank)
		return fi_recv(ep, addr, len, desc, FI_ADDR_UNSPEC, NULL);
	if (burst->verb == VERB_SEND)
		return fi_send(ep, addr, len, desc, peer, NULL);
	if (burst->verb == VERB_PUT)
		return fi_write(ep, addr, len, desc, peer, at, KEY, NULL);
	return fi_read(ep, addr, len, desc, peer, at, KEY, NULL);
}

static bool has_calls(const struct burst *burst)
{
	return !side.rank || burst->verb == VERB_SEND;
}

/* Makes no progress, so the peer hears nothing. */
static void hold_still(void)
{
	struct pollfd other = {side.other->fd, POLLIN, 0};

	while (poll(&other, 1, -1) != 1)
		;
	side_barrier();
}

/* Rank 1 makes no progress from here until it next waits. */
static void let_rank_0_begin(void)
{
	if (side.rank)
		channel_send(side.other, "", 1);
	else
		channel_recv(side.other, &(char){0}, 1);
}

static void prepare(struct burst *burst)
{
	burst->id += burst->count;
	for (size_t i = 0; is_source(burst) && i < burst->count; i++)
		buffer_fill(burst->buffer, i * burst->stride, burst->len,
			    burst->id + i);
	side_barrier();
	SIM(npu_sim_reset_counts)();
	for (size_t i = 0; side.rank && has_calls(burst) && i < burst->count;
	     i++)
		post(post_block(burst, i));
	let_rank_0_begin();
}

static void post_all(const struct burst *burst)
{
	for (size_t i = 0; !side.rank && i < burst->count; i++)
		post(post_block(burst, i));
}

static void await_all(const struct burst *burst)
{
	for (size_t i = 0; has_calls(burst) && i < burst->count; i++)
		expect_done(side.rank ? side.node->rx_cq : side.node->tx_cq,
			    NULL);
}

static void check_blocks(const struct burst *burst)
{
	side_barrier();
	for (size_t i = 0; i < burst->count; i++)
		buffer_check(burst->buffer, i * burst->stride, burst->len,
			     burst->id + i);
}

static void run(struct burst *burst)
{
	prepare(burst);
	post_all(burst);
	await_all(burst);
	check_blocks(burst);
}

static uint64_t bytes_staged(void)
{
	return SIM(npu_sim_bytes)(NPU_SIM_DEVICE_TO_HOST) +
	       SIM(npu_sim_bytes)(NPU_SIM_HOST_TO_DEVICE);
}

/* Each is a blocking copy, or a batch with its event. */
static uint64_t waits(void)
{
	return CALLS("aclrtMemcpy") + CALLS("aclrtRecordEvent");
}

/* After so many calls the endpoint's lock is biased, which is another path. */
static void warm_up(struct burst *burst)
{
	run(burst);
	for (int calls = 0; calls < 100; calls++)
		progress();
}

RIG_TEST(bursts, a_lone_short_send_takes_one_query_and_one_copy, PROFILE_A3)
{
	struct burst burst = burst_new(VERB_SEND, 1, 256, 0);

	warm_up(&burst);
	for (int registered = 0; registered < 2; registered++) {
		if (registered)
			check_ok(buffer_register(burst.buffer, KEY));
		run(&burst);
		check_eq(CALLS("aclrtPointerGetAttributes"), !registered);
		check_eq(CALLS("aclrtMemcpy"), 1);
		check(CALLS(NULL) <= 6U - 2 * registered);
	}
	check_eq(side_cost("fallback.through_host"), 0);
}

RIG_TEST(bursts, and_leaves_within_its_call, PROFILE_A3)
{
	struct burst burst = burst_new(VERB_SEND, 1, 256, 0);

	run(&burst);
	prepare(&burst);
	post_all(&burst);
	if (side.rank) {
		await_all(&burst);
		side_barrier();
	} else {
		hold_still();
		await_all(&burst);
	}
	check_blocks(&burst);
}

/* The receiver looks only once all have come, so no race decides the counts. */
static void send_short_burst(struct burst *burst)
{
	warm_up(burst);
	prepare(burst);
	if (side.rank) {
		hold_still();
		await_all(burst);
	} else {
		post_all(burst);
		await_all(burst);
		side_barrier();
	}
	check_blocks(burst);
	check(CALLS("aclrtPointerGetAttributes") <= COUNT);
	check(waits() <= 4);
	check(CALLS("aclrtSetCurrentContext") <= 2 * waits());
	check_eq(bytes_staged(), COUNT * burst->len);
}

RIG_TEST(bursts, short_sends_share_their_waits, PROFILE_A3)
{
	struct burst burst = burst_new(VERB_SEND, COUNT, 32, GAP);

	send_short_burst(&burst);
}

RIG_TEST(bursts, and_their_copies_if_they_are_neighbours, PROFILE_A3)
{
	struct burst burst = burst_new(VERB_SEND, COUNT, 32, 0);

	check_ok(buffer_register(burst.buffer, KEY));
	send_short_burst(&burst);
	check(CALLS("aclrtMemcpyAsync") <= 4);
}

/* Neither of these may be acknowledged before the data is in device memory. */
RIG_TEST(bursts, delivery_and_fences_wait_for_the_device, PROFILE_A3)
{
	struct burst burst = burst_new(VERB_SEND, 2, 32, GAP);
	struct node *node = side.node;
	char bytes[32] = {0};

	run(&burst);
	for (int fenced = 0; fenced < 2; fenced++) {
		prepare(&burst);
		if (side.rank) {
			post(fi_recv(node->ep, bytes, 1, NULL, FI_ADDR_UNSPEC,
				     bytes));
			SIM(npu_sim_hold_streams)(true);
			hold_still();
			side_barrier();
			SIM(npu_sim_hold_streams)(false);
			for (int i = 0; i < 3; i++)
				wait_until(
					fi_cq_read(
						node->rx_cq,
						&(struct fi_cq_tagged_entry){0},
						1) == 1);
		} else {
			for (int i = 0; i < 2; i++)
				post(send_with(node, bytes, sizeof(bytes), NULL,
					       0));
			await_all(&burst);
			post(send_with(node, bytes, 1, bytes,
				       fenced ? FI_FENCE :
						FI_DELIVERY_COMPLETE));
			side_barrier();
			expect_quiet(node->tx_cq);
			side_barrier();
			expect_done(node->tx_cq, bytes);
		}
	}
}

RIG_TEST(bursts, short_sends_outlive_the_senders_close, PROFILE_A3)
{
	struct burst burst = burst_new(VERB_SEND, COUNT, 32, GAP);

	run(&burst);
	prepare(&burst);
	post_all(&burst);
	if (side.rank) {
		await_all(&burst);
	} else {
		node_close(side.node);
		side.node = NULL;
	}
	check_blocks(&burst);
}

static void carry_blocks(size_t count, size_t len, uint64_t blocking)
{
	struct burst burst = burst_new(VERB_SEND, count, len, GAP);

	check_ok(buffer_register(burst.buffer, KEY));
	for (; burst.verb <= VERB_GET; burst.verb++) {
		if (burst.verb == VERB_TAGGED)
			continue;
		note("verb %d", burst.verb);
		run(&burst);
		check(CALLS("aclrtMemcpy") <= blocking);
		check(CALLS("aclrtMemcpyAsync") <= count);
		check_eq(CALLS("aclrtSynchronizeStreamWithTimeout"), 0);
		check_eq(bytes_staged(), count * len);
	}
}

RIG_TEST(bursts, no_block_between_servers_blocks, PROFILE_A2, .apart = true)
{
	carry_blocks(COUNT, BLOCK, 0);
	check_eq(side_cost("fallback.through_host"), 3 * COUNT);
	check_eq(log_count("fallback.through_host"), 1);
}

/* More than a target lets a peer have under way, while its device is slow. */
RIG_TEST(bursts, nor_do_many_small_ones, PROFILE_A2, .apart = true,
	 .env_of = {NULL, "NPU_SIM_DELAY_US=1000"})
{
	carry_blocks(4 * COUNT, 18 * KIB, 0);
}

/* One that arrives alone may block, so that count is up to the timing. */
RIG_TEST(bursts, short_accesses_are_batched_at_their_source, PROFILE_A2,
	 .apart = true)
{
	struct burst burst = burst_new(VERB_PUT, COUNT, 256, GAP);

	check_ok(buffer_register(burst.buffer, KEY));
	for (; burst.verb <= VERB_GET; burst.verb++) {
		run(&burst);
		prepare(&burst);
		post_all(&burst);
		if (side.rank)
			hold_still();
		else
			side_barrier();
		await_all(&burst);
		check_blocks(&burst);
		check(!is_source(&burst) || waits() <= COUNT / 4);
	}
}

/* The blocks are more than the sockets hold. */
RIG_TEST(bursts, an_idle_peer_has_each_byte_read_once, PROFILE_A2,
	 .apart = true)
{
	struct burst burst = burst_new(VERB_SEND, 2 * COUNT, BLOCK, GAP);
	size_t total = burst.count * burst.len;

	check_ok(buffer_register(burst.buffer, KEY));
	run(&(struct burst){VERB_PUT, burst.buffer, 1, 8, 8, 0});
	for (; burst.verb <= VERB_GET; burst.verb++) {
		if (burst.verb == VERB_TAGGED)
			continue;
		note("verb %d", burst.verb);
		prepare(&burst);
		post_all(&burst);
		/* The sink takes part until the data has begun to flow. */
		if (is_source(&burst)) {
			wait_until(bytes_staged());
			channel_send(side.other, "", 1);
			progress_for(100);
			check(bytes_staged() <= total);
			side_barrier();
		} else {
			channel_recv(side.other, &(char){0}, 1);
			hold_still();
		}
		await_all(&burst);
		check_blocks(&burst);
		check_eq(CALLS("aclrtMemcpy"), 0);
		check_eq(bytes_staged(), total);
	}
}

static void inject_until_refused(void)
{
	struct burst burst = burst_new(VERB_SEND, 1, INJECT_SIZE, 0);
	struct node *node = side.node;
	uint64_t taken = 0;
	ssize_t ret;

	run(&burst);
	SIM(npu_sim_reset_counts)();
	let_rank_0_begin();
	if (side.rank)
		hold_still();
	for (int refusals = 0; !side.rank && refusals < 1000; progress()) {
		ret = fi_inject(node->ep, burst.buffer->addr, burst.len,
				node->peer);
		check(!ret || ret == -FI_EAGAIN);
		taken += !ret;
		refusals += !!ret;
	}
	if (!side.rank) {
		/* A link may find only now and then that it has to refuse. */
		check(CALLS("aclrtMemcpy") <= taken + 10);
		side_barrier();
	}
	taken += channel_swap(side.other, taken);
	for (; side.rank && taken; taken--) {
		post(post_block(&burst, 0));
		await_all(&burst);
	}
	check_blocks(&burst);
}

RIG_TEST(bursts, a_refused_inject_is_not_read, PROFILE_A3)
{
	inject_until_refused();
}

RIG_TEST(bursts, nor_between_servers, PROFILE_A2, .apart = true)
{
	inject_until_refused();
}

/* Rank 0 adds 1 to count words, step apart, and fetches their old values. */
static void add_burst(size_t step, uint64_t *fetched)
{
	static const uint64_t one = 1;
	struct node *node = side.node;

	side_barrier();
	SIM(npu_sim_reset_counts)();
	let_rank_0_begin();
	if (side.rank) {
		hold_still();
		side_barrier();
		return;
	}
	for (size_t i = 0; i < COUNT; i++)
		post(fi_fetch_atomic(node->ep, &one, 1, NULL, &fetched[i], NULL,
				     node->peer, i * step, KEY, FI_UINT64,
				     FI_SUM, NULL));
	side_barrier();
	for (size_t i = 0; i < COUNT; i++)
		expect_done(node->tx_cq, NULL);
	side_barrier();
}

RIG_TEST(bursts, neighbouring_atomics_share_their_copies, PROFILE_A3)
{
	struct buffer *buffer = buffer_share(MEMORY_DEVICE, 16 * COUNT, KEY);
	uint64_t words[2 * COUNT] = {0}, model[2 * COUNT] = {0};
	uint64_t fetched[COUNT] = {0};

	/* First contact needs the target. */
	if (!side.rank) {
		post(fi_atomic(side.node->ep, words, 1, NULL, side.node->peer,
			       0, KEY, FI_UINT64, FI_SUM, NULL));
		expect_done(side.node->tx_cq, NULL);
	}
	side_barrier();
	buffer_store(buffer, 0, words, sizeof(words));
	for (size_t step = 0; step <= 2; step++) {
		add_burst(step * 8, fetched);
		for (size_t i = 0; i < COUNT; model[i++ * step]++)
			check(side.rank || fetched[i] == model[i * step]);
		if (!side.rank)
			continue;
		buffer_load(buffer, 0, words, sizeof(words));
		check_ok(memcmp(words, model, sizeof(words)));
		/* The words between them are not written back. */
		check(CALLS("aclrtMemcpy") <= (step < 2 ? 8 : COUNT + 4));
		check(SIM(npu_sim_bytes)(NPU_SIM_HOST_TO_DEVICE) <= COUNT * 8);
	}
}

RIG_TEST(bursts, atomics_share_the_waits_for_their_operands, PROFILE_A3)
{
	uint64_t words[3][COUNT] = {0};
	struct buffer *buffer = buffer_share(MEMORY_DEVICE, sizeof(words), KEY);
	uint64_t(*on_device)[COUNT] = (void *) buffer->addr;
	struct node *node = side.node;

	/* Each swaps in what the next expects. */
	for (size_t i = 0; i < COUNT; i++) {
		words[0][i] = side.rank ? 0 : i + 1;
		words[1][i] = i;
	}
	buffer_store(buffer, 0, words, sizeof(words));
	side_barrier();
	if (side.rank)
		return;
	buffer_deregister(buffer);
	for (int calls = 0; calls < 100; calls++)
		progress();
	SIM(npu_sim_reset_counts)();
	for (size_t i = 0; i < COUNT; i++)
		post(fi_compare_atomic(node->ep, &on_device[0][i], 1, NULL,
				       &on_device[1][i], NULL, words[2] + i,
				       NULL, node->peer, 0, KEY, FI_UINT64,
				       FI_CSWAP, NULL));
	for (size_t i = 0; i < COUNT; i++)
		expect_done(node->tx_cq, NULL);
	check_ok(memcmp(words[2], words[1], sizeof(words[1])));
	check_eq(CALLS("aclrtPointerGetAttributes"), 2 * COUNT);
	check(waits() <= 4);
}

/* Another way for an atomic must not overtake those that wait for company. */
RIG_TEST(bursts, atomics_keep_their_order_whatever_their_shape, PROFILE_A3)
{
	struct buffer *buffer = buffer_share(MEMORY_DEVICE, 256 * KIB, KEY);
	uint64_t values[COUNT][2], fetched[COUNT][2], model[8] = {0};
	struct fi_rma_ioc words[COUNT][2];
	struct node *node = side.node;

	buffer_store(buffer, 0, scratch(buffer->len), buffer->len);
	side_barrier();
	for (size_t i = 0; !side.rank && i < COUNT; i++) {
		size_t count = 1 + !random_below(4);

		for (size_t k = 0; k < 2; k++) {
			size_t word = random_below(LENGTH(model));

			words[i][k] = (struct fi_rma_ioc){word / 4 * 128 * KIB +
								  word % 4 * 8,
							  k < count, KEY};
			values[i][k] = 1 + 2 * i + k;
		}
		post(fi_fetch_atomicmsg(
			node->ep,
			&(struct fi_msg_atomic){
				&(struct fi_ioc){values[i], count}, NULL, 1,
				node->peer, words[i], count, FI_UINT64,
				FI_ATOMIC_WRITE, NULL, 0},
			&(struct fi_ioc){fetched[i], count}, NULL, 1,
			FI_COMPLETION));
	}
	for (size_t i = 0; !side.rank && i < COUNT; i++)
		expect_done(node->tx_cq, NULL);
	for (size_t i = 0; !side.rank && i < COUNT; i++) {
		for (size_t k = 0; k < 2 && words[i][k].count; k++) {
			uint64_t addr = words[i][k].addr;
			size_t word = addr / (128 * KIB) * 4 + addr % KIB / 8;

			check_eq(fetched[i][k], model[word]);
			model[word] = values[i][k];
		}
	}
}

#define THREADS 3
#define ADDS	200

static void *add_to_own_device(void *arg)
{
	static const uint64_t one = 1;
	struct node *node = arg;

	node_drive(node, true);
	for (size_t i = 0; i < ADDS; i++) {
		post(fi_atomic(node->ep, &one, 1, NULL, node->peer, i % 2 * 8,
			       KEY, FI_UINT64, FI_SUM, NULL));
		for (size_t k = 0; i % 4 == 3 && k < 4; k++)
			expect_done(node->tx_cq, NULL);
	}
	drive_nothing();
	return NULL;
}

/* Each thread's endpoint is its own target. */
RIG_TEST(bursts, endpoints_on_several_threads_lose_no_atomic, PROFILE_A3)
{
	struct buffer *buffer = buffer_share(MEMORY_DEVICE, KIB, KEY);
	uint64_t words[2] = {0};
	pthread_t threads[THREADS];
	struct node *node;

	if (side.rank)
		return;
	buffer_store(buffer, 0, words, sizeof(words));
	for (size_t i = 0; i < THREADS; i++) {
		node = node_open_info(fi_dupinfo(side.home.info),
				      OPTS(.domain_of = &side.home));
		node->peer = node_insert(node, node);
		node_drive(node, false);
		check_ok(pthread_create(&threads[i], NULL, add_to_own_device,
					node));
	}
	for (size_t i = 0; i < THREADS; i++)
		check_ok(pthread_join(threads[i], NULL));
	buffer_load(buffer, 0, words, sizeof(words));
	check_eq(words[0], THREADS * ADDS / 2);
	check_eq(words[1], THREADS * ADDS / 2);
}

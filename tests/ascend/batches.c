/* SPDX-License-Identifier: BSD-2-Clause OR GPL-2.0-only */
/* Many blocks of device memory, and the runtime calls that they cost. */
#include "ascend/rig.h"
#include <rdma/fi_trigger.h>

#define BLOCK  (2 * KIB)
#define LAYER  ((size_t) 128)
#define LAYERS 12
#define BLOCKS (LAYERS * LAYER)
#define SLOTS  (3 * BLOCKS)
#define LEN    (SLOTS * BLOCK)
/* Too few to leave for their number. */
#define PART (LAYER - 1)
#define KEY  7

SUITE(batches);

/* Where a block lies, at the initiator and at the target. */
static struct place {
	size_t here, there;
} places[BLOCKS];

static struct buffer *buffer;
static struct fi_triggered_context *trigger;

/* Our side goes downwards, so no blocks can be merged. */
static void scatter(void)
{
	for (size_t i = 0; i < BLOCKS; i++)
		places[i] = (struct place){(SLOTS - 1 - 3 * i) * BLOCK,
					   (i * 7919 % BLOCKS) * 3 * BLOCK};
}

static void stride(size_t here, size_t there)
{
	for (size_t i = 0; i < BLOCKS; i++)
		places[i] = (struct place){i * here * BLOCK, i * there * BLOCK};
}

/* Connects, and then counts from zero. The target makes no progress. */
static void start(void)
{
	buffer = buffer_share(MEMORY_DEVICE, LEN, KEY);
	if (side.rank)
		drive_nothing();
	else
		check_ok(buffer_put_now(buffer, BLOCK, KEY));
	side_barrier();
	SIM(npu_sim_reset_counts)();
}

static size_t our_offset(size_t block)
{
	return side.rank ? places[block].there : places[block].here;
}

static void fill_blocks(size_t count, int source)
{
	for (size_t i = 0; side.rank == source && i < count; i++)
		buffer_fill(buffer, our_offset(i), BLOCK, i + 1);
	side_barrier();
}

static void check_blocks(size_t count)
{
	side_barrier();
	for (size_t i = 0; i < count; i++)
		buffer_check(buffer, our_offset(i), BLOCK, i + 1);
}

/* One call, for count blocks from the first on. */
static ssize_t move(bool reads, size_t first, size_t count, uint64_t flags)
{
	struct fi_rma_iov remote[IOV_LIMIT];
	struct iovec iov[IOV_LIMIT];
	void *desc[IOV_LIMIT];
	const struct fi_msg_rma msg = {iov,
				       desc,
				       count,
				       side.node->peer,
				       remote,
				       count,
				       flags & FI_TRIGGER ? (void *) trigger :
							    buffer,
				       0};

	for (size_t i = 0; i < count; i++) {
		iov[i] = (struct iovec){buffer->addr + places[first + i].here,
					BLOCK};
		remote[i] = (struct fi_rma_iov){places[first + i].there, BLOCK,
						KEY};
		desc[i] = buffer->desc;
	}
	return (reads ? fi_readmsg : fi_writemsg)(side.node->ep, &msg,
						  flags | FI_COMPLETION);
}

static void expect_calls(size_t count)
{
	while (count--)
		expect_done(side.node->tx_cq, buffer);
}

/* With one block to a call, all but the last of a layer have FI_MORE. */
static void move_all(bool reads, size_t per_call)
{
	fill_blocks(BLOCKS, reads);
	for (size_t i = 0; !side.rank && i < BLOCKS; i += per_call)
		post(move(reads, i, per_call,
			  per_call == 1 && (i + 1) % LAYER ? FI_MORE : 0));
	expect_calls(side.rank ? 0 : BLOCKS / per_call);
	check_blocks(BLOCKS);
}

static uint64_t switches(void)
{
	return CALLS("aclrtSetCurrentContext") / 2;
}

static void check_scattered(bool reads, size_t per_call, size_t batches)
{
	scatter();
	start();
	move_all(reads, per_call);
	if (side.rank)
		return;
	check_eq(CALLS("aclrtMemcpyAsync"), BLOCKS);
	check_eq(CALLS("aclrtMemcpy2dAsync"), 0);
	check(CALLS("aclrtRecordEvent") <= batches);
	check_eq(switches(), CALLS("aclrtRecordEvent"));
	check_eq(CALLS("aclrtPointerGetAttributes"), 0);
}

RIG_TEST(batches, scattered_puts_share_an_event_a_layer, PROFILE_A2)
{
	check_scattered(false, 1, LAYERS);
}

RIG_TEST(batches, scattered_gets_share_an_event_a_layer, PROFILE_950)
{
	check_scattered(true, 1, LAYERS);
}

RIG_TEST(batches, the_pieces_of_a_call_share_an_event, PROFILE_A3)
{
	check_scattered(false, IOV_LIMIT, BLOCKS / IOV_LIMIT);
}

/* The first layer starts at a change of the counter, and the second, whose
 * threshold has been reached by then, as it is posted. */
RIG_TEST(batches, triggered_puts_share_an_event_a_layer, PROFILE_A2,
	 .caps = FI_TRIGGER)
{
	struct fid_cntr *cntr;

	check_ok(fi_cntr_open(side.home.domain, &(struct fi_cntr_attr){0},
			      &cntr, NULL));
	trigger = &(struct fi_triggered_context){FI_TRIGGER_THRESHOLD,
						 {.threshold = {cntr, 1}}};
	scatter();
	start();
	fill_blocks(2 * PART, 0);
	for (size_t layer = 0; !side.rank && layer < 2; layer++) {
		for (size_t i = 1; i <= PART; i++)
			check_ok(move(false, layer * PART + i - 1, 1,
				      FI_TRIGGER | (i < PART ? FI_MORE : 0)));
		if (!layer)
			check_ok(fi_cntr_add(cntr, 1));
		check_eq(CALLS("aclrtRecordEvent"), layer + 1);
		check_eq(switches(), layer + 1);
	}
	for (size_t i = 0; !side.rank && i < 2 * PART; i++)
		expect_done(side.node->tx_cq, trigger);
	check_blocks(2 * PART);
	check_ok(fi_close(&cntr->fid));
}

RIG_TEST(batches, adjacent_blocks_are_one_copy_a_run, PROFILE_A2)
{
	stride(1, 1);
	start();
	move_all(false, 1);
	check_eq(CALLS("aclrtMemcpyAsync"), side.rank ? 0 : LAYERS);
	check_eq(CALLS("aclrtRecordEvent"), side.rank ? 0 : LAYERS);
}

static void check_strided(uint64_t copies, uint64_t copies_2d)
{
	stride(1, 3);
	start();
	move_all(false, 1);
	if (side.rank)
		return;
	check_eq(CALLS("aclrtMemcpyAsync"), copies);
	check_eq(CALLS("aclrtMemcpy2dAsync"), copies_2d);
}

RIG_TEST(batches, strided_blocks_are_one_2d_copy_a_run, PROFILE_A2)
{
	check_strided(0, LAYERS);
}

RIG_TEST(batches, a_950_copies_strided_blocks_singly, PROFILE_950)
{
	check_strided(BLOCKS, 0);
}

RIG_TEST(batches, an_unknown_link_matters_only_to_strided_blocks, PROFILE_A2,
	 .env = "NPU_SIM_UNSUPPORTED=rtGetPairPhyDevicesInfo")
{
	stride(1, 3);
	start();
	check_eq(side_cost("fallback.no_2d_copy"), 0);
	move_all(false, 1);
	check_eq(CALLS("aclrtMemcpy2dAsync"), 0);
	check_eq(side_cost("fallback.no_2d_copy") > 0, !side.rank);
}

RIG_TEST(batches, a_refused_2d_copy_is_tried_once, PROFILE_OLD_DRIVER)
{
	check_strided(BLOCKS, 1);
	check_eq(side_cost("fallback.no_2d_copy"), !side.rank);
}

/* Runs that are adjacent, strided or neither, cut into calls at random. Both
 * ranks must lay them out alike. */
static void move_any_layout(void)
{
	uint64_t seed = random_below(1U << 30),
		 theirs = channel_swap(side.other, seed);
	unsigned int state = (unsigned int) (side.rank ? theirs : seed);
	struct place at = {0}, step = {1, 1};
	size_t calls = 0, count;

	for (size_t i = 0; i < BLOCKS; i++) {
		if (rand_r(&state) % 4 == 0)
			step = (struct place){1 + rand_r(&state) % 5 / 2,
					      1 + rand_r(&state) % 5 / 2};
		places[i] = at;
		at.here += step.here * BLOCK;
		at.there += step.there * BLOCK;
	}
	start();
	buffer_fill(buffer, 0, LEN, 0);
	fill_blocks(BLOCKS, 0);
	for (size_t i = 0; !side.rank && i < BLOCKS; i += count, calls++) {
		count = 1 + random_below(IOV_LIMIT);
		count = count < BLOCKS - i ? count : BLOCKS - i;
		post(move(false, i, count, random_below(4) ? FI_MORE : 0));
	}
	expect_calls(calls);
	check_blocks(BLOCKS);
	for (size_t i = 1; side.rank && i < BLOCKS; i++) {
		if (places[i].there - places[i - 1].there > BLOCK)
			buffer_check(buffer, places[i].there - BLOCK, BLOCK, 0);
	}
}

RIG_TEST(batches, any_layout_arrives_by_sdma, PROFILE_A3)
{
	move_any_layout();
}

RIG_TEST(batches, any_layout_arrives_by_a_port, PROFILE_950, PORTS)
{
	move_any_layout();
}

/* The count is of batches that have left. */
static void hold_a_batch(uint64_t count)
{
	for (size_t i = 0; i < 4; i++)
		check_ok(move(false, i, 1, FI_MORE));
	check_eq(CALLS("aclrtRecordEvent"), count);
}

/* The fastest paths serve only a thread that has made many calls. */
RIG_TEST(batches, leave_at_the_next_call_or_progress, PROFILE_A2)
{
	struct buffer *host = buffer_share(MEMORY_MAPPED, 64, KEY + 1);
	struct node *node = side.node;
	uint64_t word = 1, count = 0;

	scatter();
	post(fi_inject(node->ep, &word, 8, node->peer));
	post(fi_recv(node->ep, host->addr, 8, NULL, FI_ADDR_UNSPEC, NULL));
	expect_done(node->rx_cq, NULL);
	start();
	for (int way = 0; !side.rank && way < 6; way++) {
		note("way %d", way);
		for (int i = 0; i < 100; i++)
			post(fi_inject_write(node->ep, &word, 8, node->peer, 0,
					     KEY + 1));
		hold_a_batch(count);
		if (way == 0)
			check_ok(fi_inject(node->ep, &word, 8, node->peer));
		else if (way == 1)
			check_ok(fi_write(node->ep, &word, 8, NULL, node->peer,
					  0, KEY + 1, buffer));
		else if (way == 2)
			check_ok(fi_inject_atomic(node->ep, &word, 1,
						  node->peer, 0, KEY + 1,
						  FI_UINT64, FI_SUM));
		else if (way == 3)
			check_eq(move(false, 0, 1, FI_MORE | FI_MULTI_RECV),
				 -FI_EBADFLAGS);
		else if (way == 4)
			check_ok(move(false, 4, 1, 0));
		else
			fi_cq_read(node->tx_cq, NULL, 0);
		check_eq(CALLS("aclrtRecordEvent"), ++count);
		expect_calls(4 + (way == 1 || way == 4));
	}
	side_barrier();
}

RIG_TEST(batches, leave_once_they_are_long, PROFILE_A2)
{
	struct iovec iov;
	struct fi_msg_rma msg = {&iov,
				 NULL,
				 1,
				 side.node->peer,
				 &(struct fi_rma_iov){0, 8 * MIB, KEY},
				 1,
				 NULL,
				 0};

	msg.context = buffer = buffer_share(MEMORY_DEVICE, 8 * MIB, KEY);
	iov = (struct iovec){buffer->addr, buffer->len};
	if (side.rank)
		return;
	check_ok(buffer_put_now(buffer, BLOCK, KEY));
	SIM(npu_sim_reset_counts)();
	for (int i = 1; i <= 4; i++) {
		check_ok(fi_writemsg(side.node->ep, &msg,
				     FI_MORE | FI_COMPLETION));
		check_eq(CALLS("aclrtRecordEvent"), i / 4);
	}
	expect_calls(4);
}

RIG_TEST(batches, the_owners_close_lands_what_is_held, PROFILE_A2)
{
	scatter();
	start();
	fill_blocks(4, 0);
	if (!side.rank) {
		drive_nothing();
		hold_a_batch(0);
	}
	side_barrier();
	if (side.rank)
		buffer_deregister(buffer);
	check_blocks(4);
	node_drive(side.node, true);
	expect_calls(side.rank ? 0 : 4);
}

RIG_TEST(batches, leave_a_port_at_the_next_progress, PROFILE_950, PORTS)
{
	scatter();
	start();
	fill_blocks(4, 0);
	if (!side.rank) {
		drive_nothing();
		hold_a_batch(0);
		fi_cq_read(side.node->tx_cq, NULL, 0);
		check_eq(CALLS("rtUbDbSend"), 1);
		expect_calls(4);
	}
	check_blocks(4);
}

/* The rig checks that nothing leaks, and that no copy outlives its memory. */
static void close_with_a_batch(void)
{
	stride(1, 1);
	start();
	if (side.rank)
		return;
	drive_nothing();
	hold_a_batch(0);
	node_close(side.node);
	buffer_free(buffer);
}

RIG_TEST(batches, an_endpoint_may_close_on_one, PROFILE_A2)
{
	close_with_a_batch();
}

RIG_TEST(batches, an_endpoint_may_close_on_a_ports, PROFILE_A2, PORTS)
{
	close_with_a_batch();
}

/* The receiver fetches the messages that one poll brings it together. */
RIG_TEST(batches, long_messages_share_an_event, PROFILE_A2)
{
	const size_t len = 18 * KIB, count = 32;
	struct node *node = side.node;

	buffer = buffer_share(MEMORY_DEVICE, 2 * len * count, KEY);
	drive_nothing();
	for (int round = 0; round < 2; round++) {
		SIM(npu_sim_reset_counts)();
		for (size_t i = 0; i < count; i++) {
			size_t at = 2 * len * (side.rank ? i : count - 1 - i);

			buffer_fill(buffer, at, len, side.rank ? 0 : i + 1);
			post(side.rank ?
				     fi_recv(node->ep, buffer->addr + at, len,
					     buffer->desc, FI_ADDR_UNSPEC,
					     NULL) :
				     fi_send(node->ep, buffer->addr + at, len,
					     buffer->desc, node->peer, NULL));
		}
		side_barrier();
		for (size_t i = 0; i < count; i++)
			expect_done(side.rank ? node->rx_cq : node->tx_cq,
				    NULL);
	}
	for (size_t i = 0; side.rank && i < count; i++)
		buffer_check(buffer, 2 * len * i, len, i + 1);
	check_eq(CALLS("aclrtMemcpyAsync"), side.rank ? count : 0);
	check(CALLS("aclrtRecordEvent") <= count / 10);
}

RIG_TEST(batches, a_failed_call_fails_its_batch_and_no_later_one, PROFILE_A2)
{
	scatter();
	start();
	if (!side.rank) {
		hold_a_batch(0);
		SIM(npu_sim_fail_call)("aclrtMemcpyAsync", 3, 0);
		check_ok(move(false, 4, 1, 0));
		for (int i = 0; i < 5; i++)
			expect_error(side.node->tx_cq, buffer, FI_EIO);
	}
	move_all(false, IOV_LIMIT);
}

/* Rank 1 has three endpoints, which are three peers. */
RIG_TEST(batches, peers_have_a_stream_each_and_a_poll_is_one_call, PROFILE_A2)
{
	struct node *node = side.node;
	fi_addr_t peers[3] = {node->peer};
	uint64_t streams = 0;

	buffer = buffer_share(MEMORY_DEVICE, BLOCK, KEY);
	for (size_t i = 1; i < LENGTH(peers); i++) {
		node_connect(
			side.rank ?
				node_open_info(fi_dupinfo(side.home.info),
					       OPTS(.domain_of = &side.home)) :
				node,
			side.other);
		peers[i] = node->peer;
	}
	for (int round = 0; !side.rank && round < 2; round++) {
		streams = CALLS("aclrtCreateStream");
		SIM(npu_sim_hold_streams)(round);
		for (size_t i = 0; i < LENGTH(peers); i++) {
			post(fi_write(node->ep, buffer->addr, BLOCK,
				      buffer->desc, peers[i], 0, KEY, buffer));
			expect_calls(!round);
		}
	}
	if (!side.rank) {
		check_eq(CALLS("aclrtCreateStream") - streams,
			 LENGTH(peers) - 1);
		SIM(npu_sim_reset_counts)();
		for (int i = 0; i < 10; i++)
			fi_cq_read(node->tx_cq, NULL, 0);
		check_eq(CALLS(NULL), 10);
		SIM(npu_sim_hold_streams)(false);
		expect_calls(LENGTH(peers));
	}
	side_barrier();
}

/* The port's own queue takes the blocks, and the stream a task and an event for
 * each doorbell. */
static void check_doorbells(const char *ring)
{
	scatter();
	start();
	move_all(false, 1);
	check(CALLS(ring) <= BLOCKS / 10);
	check_eq(CALLS("aclrtRecordEvent"), CALLS(ring));
	check_eq(CALLS("aclrtMemcpyAsync"), 0);
}

RIG_TEST(batches, share_doorbells_on_hccp, PROFILE_A2, PORTS)
{
	check_doorbells("rtRDMADBSend");
}

RIG_TEST(batches, share_doorbells_on_udma, PROFILE_950, PORTS)
{
	check_doorbells("rtUbDbSend");
}

RIG_TEST(batches, adjacent_blocks_are_one_work_request, PROFILE_A2, PORTS)
{
	stride(1, 1);
	start();
	move_all(true, 1);
	check_eq(CALLS("RaSendWrV2"), side.rank ? 0 : LAYERS);
}

/* Each piece lies in a region of its own. */
RIG_TEST(batches, a_port_uses_every_descriptor, PROFILE_A2, PORTS)
{
	struct buffer *other = buffer_share(MEMORY_DEVICE, BLOCK, KEY + 1);

	start();
	for (int round = 0; !side.rank && round < 2; round++) {
		SIM(npu_sim_reset_counts)();
		post(fi_writev(side.node->ep,
			       (struct iovec[]){{buffer->addr, BLOCK},
						{other->addr, BLOCK}},
			       (void *[]){buffer->desc, other->desc}, 2,
			       side.node->peer, 0, KEY, buffer));
		expect_calls(1);
	}
	check_eq(CALLS("RaRegisterMr"), 0);
	side_barrier();
}

RIG_TEST(batches, a_receive_uses_every_descriptor, PROFILE_A2, PORTS)
{
	struct buffer *first = buffer_share(MEMORY_DEVICE, 32 * KIB, KEY),
		      *second = buffer_share(MEMORY_DEVICE, 32 * KIB, KEY + 1);
	struct node *node = side.node;

	for (int round = 0; round < 2; round++) {
		SIM(npu_sim_reset_counts)();
		post(side.rank ? fi_recvv(node->ep,
					  (struct iovec[]){
						  {first->addr, 16 * KIB},
						  {second->addr, 16 * KIB}},
					  (void *[]){first->desc, second->desc},
					  2, FI_ADDR_UNSPEC, NULL) :
				 fi_send(node->ep, first->addr, first->len,
					 first->desc, node->peer, NULL));
		expect_done(side.rank ? node->rx_cq : node->tx_cq, NULL);
		side_barrier();
	}
	check(!side.rank || !CALLS("RaRegisterMr"));
	check_eq(side_disconnect().hccp, 2 * first->len);
}

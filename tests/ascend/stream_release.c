/* SPDX-License-Identifier: BSD-2-Clause OR GPL-2.0-only */
/* Failures, deaths and closes, which must leave no stream waiting. */
#include "ascend/stream_rig.h"

SUITE(stream_release);

static void a_failed_put_releases(void)
{
	struct buffer *buffer = buffer_new(MEMORY_DEVICE, KIB);
	struct fid_cntr *written;
	void *when;

	stream_connect(FI_PROGRESS_AUTO);
	written = side.node->cntr[CNTR_WRITE];
	when = trigger_at(counter(0), 1);
	check_ok(write_with(side.node, buffer->addr, KIB, 0, KEY, when,
			    FI_TRIGGER));
	stream_hold(written, 1);
	check_ok(fi_cntr_add(counter(0), 1));
	expect_passed(stream);
	check_eq(fi_cntr_readerr(written), 1);
	expect_error(side.node->tx_cq, when, FI_ENOKEY);
	side_barrier();
	check_eq(fi_cntr_readerr(side.node->cntr[CNTR_REMOTE_WRITE]), 0);
	stream_end();
}

/* Of two puts the second fails, in a call to the runtime of the given rank. */
static void fail_second_put(int culprit, size_t len, bool of_region)
{
	struct buffer *buffer = buffer_new(MEMORY_DEVICE, len);
	struct fid_cntr *arrived;
	struct node *node;

	stream_connect(FI_PROGRESS_AUTO);
	node = side.node;
	arrived = of_region ? counter(0) : node->cntr[CNTR_REMOTE_WRITE];
	check_ok(buffer_register(buffer, KEY));
	if (of_region)
		check_ok(
			fi_mr_bind(buffer->mr, &arrived->fid, FI_REMOTE_WRITE));
	if (side.rank)
		stream_hold(arrived, 2);
	side_barrier();
	if (!side.rank)
		check_ok(buffer_put_now(buffer, len, KEY));
	else
		check_ok(fi_cntr_wait(arrived, 1, patience_ms()));
	side_barrier();
	if (side.rank == culprit && len > KIB)
		SIM(npu_sim_fail_copy)(1, 0);
	else if (side.rank == culprit)
		SIM(npu_sim_fail_call)("aclrtMemcpy", 1, 0);
	side_barrier();
	if (!side.rank)
		check_eq(buffer_put_now(buffer, len, KEY), FI_EIO);
	expect_passed(stream);
	check_eq(fi_cntr_readerr(arrived), side.rank);
	check_eq(fi_cntr_read(arrived), side.rank);
	side_barrier();
	buffer_deregister(buffer);
	stream_end();
}

static void a_put_that_fails_at_its_source_releases_its_target(void)
{
	fail_second_put(0, 100 * KIB, false);
}

static void so_does_one_to_a_counted_region(void)
{
	fail_second_put(0, 100 * KIB, true);
}

static void so_does_a_short_one(void)
{
	fail_second_put(0, KIB, true);
}

static void so_does_one_that_fails_at_its_target(void)
{
	fail_second_put(1, 100 * KIB, false);
}

#define ON(...) RANKS_CASE(stream_release, __VA_ARGS__)

ON(a_failed_put_releases, a2, PROFILE_A2)
ON(a_failed_put_releases, a3, PROFILE_A3)
ON(a_failed_put_releases, 950, PROFILE_950)
ON(a_put_that_fails_at_its_source_releases_its_target, a2, PROFILE_A2)
ON(a_put_that_fails_at_its_source_releases_its_target, two_servers, PROFILE_A2,
   .apart = true)
ON(so_does_one_to_a_counted_region, 950, PROFILE_950)
ON(so_does_one_to_a_counted_region, a_pod, PROFILE_A3, .apart = true,
   .env = "NPU_SIM_POD=1")
ON(so_does_a_short_one, two_servers, PROFILE_A2, .apart = true)
ON(so_does_one_that_fails_at_its_target, two_servers, PROFILE_A2, .apart = true)

static void live_until_killed(struct channel *parent, void *by_socket)
{
	char never;

	if (by_socket)
		check_ok(
			setenv("FI_NPU_DISABLE", "ring,mte,cma,verbs,roce", 1));
	node_connect(node_open(OPTS(.any_path = true)), parent);
	channel_recv(parent, &never, 1);
}

/* The two have exchanged nothing but their addresses. */
static void lose_peer(enum counter kind, bool of_region, bool by_socket)
{
	struct channel *peer = child_start(live_until_killed, CTX(by_socket));
	struct fid_cntr *cntr;
	struct node *node;

	stream_begin_alone(FI_PROGRESS_AUTO);
	node = stream_open_node(true);
	node_connect(node, peer);
	cntr = of_region ? counter(0) : node->cntr[kind];
	if (of_region)
		check_ok(fi_mr_bind(
			region_open(node, MEMORY_HEAP, KIB, REMOTE_ACCESS)->mr,
			&cntr->fid, FI_REMOTE_WRITE));
	stream_hold(cntr, 1);
	child_kill(peer);
	expect_passed(stream);
	check_eq(fi_cntr_readerr(cntr), 1);

	check_ok(npu->cntr_wait_on_stream(cntr, 1, stream));
	expect_passed(stream);
	check_eq(fi_cntr_readerr(cntr), 2);

	check_ok(fi_av_remove(node->av, &node->peer, 1, 0));
	stream_hold(cntr, 1);
	check_ok(fi_cntr_add(cntr, 1));
	expect_passed(stream);
	check_eq(fi_cntr_readerr(cntr), 2);
	nodes_close();
	stream_end_alone();
}

EACH_SOC_TEST(stream_release, a_dead_peer_releases)
{
	lose_peer(CNTR_REMOTE_WRITE, false, profile == PROFILE_A3);
}

TEST_ON(A2, stream_release, a_dead_peer_releases_a_wait_for_any_message)
{
	lose_peer(CNTR_RECV, false, false);
}

TEST_ON(A2, stream_release, a_dead_peer_releases_a_wait_for_a_region)
{
	lose_peer(CNTR_REMOTE_WRITE, true, false);
}

TEST_ON(A2, stream_release, a_dead_peer_releases_though_it_was_inserted_later)
{
	struct channel *peer = child_start(live_until_killed, NULL);
	struct fid_cntr *cntr;
	struct node *node;

	stream_begin_alone(FI_PROGRESS_AUTO);
	node = stream_open_node(true);
	cntr = node->cntr[CNTR_REMOTE_WRITE];
	stream_hold(cntr, 1);
	node_connect(node, peer);
	expect_held(stream);
	child_kill(peer);
	expect_passed(stream);
	check_eq(fi_cntr_readerr(cntr), 1);
	stream_end_alone();
}

static void join_and_live_until_killed(struct channel *parent, void *arg)
{
	char never;

	stream_open_domain(FI_PROGRESS_AUTO);
	join_two(parent, 1);
	channel_recv(parent, &never, 1);
}

/* The put comes after the all-reduce on the stream, and so after the death. */
TEST_ON(A3, stream_release, a_dead_peer_releases_a_chain_of_waits)
{
	struct channel *peer = child_start(join_and_live_until_killed, NULL);
	struct group *group;
	struct node *node;
	int32_t *values;

	stream_begin_alone(FI_PROGRESS_AUTO);
	group = join_two(peer, 0);
	node = me.node;
	check_ok(SIM(aclrtMalloc)((void **) &values, 128 * KIB, 0));
	check_ok(fi_allreduce(node->ep, values, 16 * KIB, NULL,
			      values + 16 * KIB, NULL, fi_mc_addr(group->mc),
			      FI_INT32, FI_SUM, 0, NULL));
	stream_hold(node->cntr[CNTR_SEND], 1);
	check_ok(npu->cntr_add_on_stream(counter(0), 1, stream));
	check_ok(write_with(node, values, KIB, 0, KEY,
			    trigger_at(counter(0), 1), FI_TRIGGER));
	stream_hold(node->cntr[CNTR_WRITE], 1);
	child_kill(peer);
	expect_passed(stream);
	check_eq(fi_cntr_readerr(node->cntr[CNTR_SEND]), 1);
	check_eq(fi_cntr_readerr(node->cntr[CNTR_WRITE]), 1);
	leave_two(group);
	check_ok(SIM(aclrtFree)(values));
	stream_end_alone();
}

static void outlive_a_close(bool waits_before)
{
	struct node *node = stream_open_node(true),
		    *peer = stream_open_node(true);
	struct fid_cntr *cntr = node->cntr[CNTR_REMOTE_WRITE];

	node_insert(node, peer);
	node_insert(peer, node);
	if (waits_before)
		stream_hold(cntr, 1);
	node_close(peer);
	node_hear_callers(node);
	stream_hold(cntr, 1);
	check_ok(fi_cntr_add(cntr, 1));
	expect_passed(stream);
	check_eq(fi_cntr_readerr(cntr), 0);
}

ALONE_TEST(A2, AUTO, stream_release, a_peer_that_closes_is_no_error)
{
	outlive_a_close(true);
}

/* As a prefill process does that has finished before the others. */
ALONE_TEST(A2, AUTO, stream_release, nor_is_one_that_closed_before_any_contact)
{
	outlive_a_close(false);
}

EACH_SOC_TEST(stream_release, closing_releases)
{
	struct fi_op_rma put = {.msg = {.iov_count = 1, .rma_iov_count = 1}};
	struct fi_deferred_work deferred = {
		.threshold = 1, .op_type = FI_OP_WRITE, .op.rma = &put};
	struct region *regions[2];
	struct node *node;

	stream_begin_alone(FI_PROGRESS_MANUAL);
	stream_hold(counter(0), 1);
	check_ok(npu->cntr_add_on_stream(counter(0), 1, stream));
	close_counter(0);
	expect_passed(stream);

	node = stream_open_node(true);
	for (size_t i = 0; i < LENGTH(regions); i++) {
		regions[i] = region_open(node, MEMORY_HEAP, KIB, REMOTE_ACCESS);
		check_ok(fi_mr_bind(regions[i]->mr, &counter(0)->fid,
				    FI_REMOTE_WRITE));
	}
	stream_hold(counter(0), 1);
	region_deregister(regions[0]);
	expect_held(stream);
	region_deregister(regions[1]);
	expect_passed(stream);
	check_eq(fi_cntr_readerr(counter(0)), 1);

	put.ep = node->ep;
	put.msg.msg_iov = &(struct iovec){&put, 1};
	put.msg.rma_iov = &(struct fi_rma_iov){.len = 1};
	deferred.triggering_cntr = counter(1);
	deferred.completion_cntr = counter(2);
	check_ok(fi_control(&node->domain->fid, FI_QUEUE_WORK, &deferred));
	stream_hold(counter(2), 1);
	stream_hold(node->cntr[CNTR_SEND], 1);
	node_close_endpoint(node);
	expect_passed(stream);
	check_eq(fi_cntr_readerr(counter(2)), 1);
	check_eq(fi_cntr_readerr(node->cntr[CNTR_SEND]), 1);
	stream_end_alone();
}

/* To free the word at once would be a violation when the stream came to it. */
Test(stream_release, a_domain_outlasts_a_stream_that_is_behind)
{
	emulator_select(PROFILE_A2);
	stream_begin_alone(FI_PROGRESS_MANUAL);
	SIM(npu_sim_set_delay)(100000);
	check_ok(npu->cntr_wait_on_stream(counter(0), 1, stream));
	close_counter(0);
	side_close_home();
	expect_passed(stream);
	stream_end();
	check_eq(SIM(npu_sim_violations)(), 0);
	/* On a very slow machine the close gives up waiting. */
	check_eq(SIM(npu_sim_leaks)(), log_count("leaving them a page"));
}

ALONE_TEST(A2, MANUAL, stream_release, only_an_error_that_is_news_releases)
{
	check_ok(fi_cntr_adderr(counter(0), 2));
	check_ok(npu->cntr_wait_on_stream(counter(0), 1, stream));
	expect_passed(stream);

	check_eq(fi_cntr_readerr(counter(0)), 2);
	stream_hold(counter(0), 1);
	check_ok(fi_cntr_seterr(counter(0), 0));
	expect_held(stream);
	check_ok(fi_cntr_adderr(counter(0), 1));
	expect_passed(stream);
	check_ok(npu->cntr_wait_on_stream(counter(0), 1, stream));
	expect_passed(stream);
}

EACH_SOC_TEST(stream_release, a_stream_that_stops_gives_an_error_for_its_add)
{
	char *memory;

	stream_begin_alone(FI_PROGRESS_AUTO);
	check_ok(SIM(aclrtMalloc)((void **) &memory, 4 * KIB, 0));
	check_ok(SIM(aclrtSetStreamFailureMode)(stream, ACL_STOP_ON_FAILURE));
	SIM(npu_sim_hold_streams)(true);
	SIM(npu_sim_fail_copy)(1, 0);
	check_ok(SIM(aclrtMemcpyAsync)(memory, KIB, memory + KIB, KIB,
				       ACL_MEMCPY_DEVICE_TO_DEVICE, stream));
	check_ok(npu->cntr_add_on_stream(counter(0), 1, stream));
	SIM(npu_sim_hold_streams)(false);
	check_eq(fi_cntr_wait(counter(0), 1, patience_ms()), -FI_EAVAIL);
	check_eq(fi_cntr_read(counter(0)), 0);
	check_ok(SIM(aclrtFree)(memory));
	stream_end_alone();
}

ALONE_TEST(A2, MANUAL, stream_release, a_failed_call_leaves_no_stream_waiting)
{
	static const char *const of_add[] = {"aclmdlRICaptureGetInfo",
					     "aclrtCreateEventExWithFlag",
					     "aclrtRecordEvent"};
	static const char *const of_wait[] = {"aclmdlRICaptureGetInfo",
					      "aclrtMalloc", "aclrtValueWait"};

	for (size_t i = 0; i < LENGTH(of_add); i++) {
		SIM(npu_sim_fail_call)(of_add[i], 1, 0);
		check_eq(npu->cntr_add_on_stream(counter(0), 1, stream),
			 -FI_EIO);
		SIM(npu_sim_fail_call)(of_wait[i], 1, 0);
		check_eq(npu->cntr_wait_on_stream(counter(0), 1, stream),
			 -FI_EIO);
		expect_passed(stream);
	}
	SIM(npu_sim_fail_call)("aclrtValueWrite", 1, 0);
	check_eq(npu->cntr_wait_on_stream(counter(0), 1, stream), -FI_EIO);
	expect_passed(stream);

	stream_hold(counter(0), 1);
	SIM(npu_sim_fail_call)("aclrtMemcpy", 1, 0);
	check_ok(fi_cntr_add(counter(0), 1));
	expect_passed(stream);
	check_eq(fi_cntr_read(counter(0)), 1);
}

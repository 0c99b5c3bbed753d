/* SPDX-License-Identifier: BSD-2-Clause OR GPL-2.0-only */
/* Counters and the application's streams. Unless a test has manual progress,
 * its waits are the runtime's, and make no call of libfabric. */
#include "ascend/rig.h"
#include "support/collective.h"
#include <pthread.h>

SUITE(streams);

#define KEY	  7
#define KERNELS	  BUILDDIR "/tests/ascend/.libs/kernels.so"
#define TIMED_OUT ACL_ERROR_RT_STREAM_SYNC_TIMEOUT

static struct fi_npu_ops_domain *npu;
static aclrtStream stream;
static struct fid_cntr *counters[4];

static void open_domain(enum fi_progress progress)
{
	struct fi_info *hints = hints_for(COLLECTIVE_CAPS & ~FI_DIRECTED_RECV);
	struct node *home = &side.home;

	hints->domain_attr->data_progress = progress;
	check_ok(fi_getinfo(API_VERSION, NULL, NULL, 0, hints, &home->info));
	fi_freeinfo(hints);
	check_ok(fi_fabric(home->info->fabric_attr, &home->fabric, NULL));
	check_ok(fi_domain(home->fabric, home->info, &home->domain, NULL));
	check_ok(fi_open_ops(&home->domain->fid, FI_NPU_DOMAIN_OPS, 0,
			     (void **) &npu, NULL));
	check(FI_CHECK_OP(npu, struct fi_npu_ops_domain, cntr_wait_on_stream));
	home->npu = npu;
}

static struct node *open_node(bool enabled)
{
	struct node *node =
		node_open_info(fi_dupinfo(side.home.info),
			       OPTS(.domain_of = &side.home, .counters = true,
				    .any_path = true, .disabled = !enabled,
				    .wait = FI_WAIT_UNSPEC));

	drive_nothing();
	return node;
}

/* One that is bound to nothing. end() closes it. */
static struct fid_cntr *counter(size_t index)
{
	struct fi_cntr_attr attr = {.wait_obj = FI_WAIT_UNSPEC};

	if (!counters[index])
		check_ok(fi_cntr_open(side.home.domain, &attr, &counters[index],
				      NULL));
	return counters[index];
}

static void close_counter(size_t index)
{
	if (counters[index])
		check_ok(fi_close(&counters[index]->fid));
	counters[index] = NULL;
}

static aclrtStream new_stream(void)
{
	aclrtStream made;

	check_ok(SIM(aclrtCreateStream)(&made));
	return made;
}

static void begin(enum fi_progress progress)
{
	open_domain(progress);
	stream = new_stream();
}

static void end(void)
{
	for (size_t i = 0; i < LENGTH(counters); i++)
		close_counter(i);
	check_ok(SIM(aclrtDestroyStream)(stream));
}

static void expect_passed(aclrtStream which)
{
	check_ok(SIM(aclrtSynchronizeStreamWithTimeout)(which, patience_ms()));
}

static void expect_held(aclrtStream which)
{
	check_eq(SIM(aclrtSynchronizeStreamWithTimeout)(which, 5), TIMED_OUT);
}

static void hold(struct fid_cntr *cntr, uint64_t threshold)
{
	check_ok(npu->cntr_wait_on_stream(cntr, threshold, stream));
	expect_held(stream);
}

static struct fi_triggered_context *at(struct fid_cntr *cntr, size_t threshold)
{
	struct fi_triggered_context *when = scratch(sizeof(*when));

	when->event_type = FI_TRIGGER_THRESHOLD;
	when->trigger.threshold =
		(struct fi_trigger_threshold){cntr, threshold};
	return when;
}

/* Two ranks, with kernels. */

#define STEPS ((size_t) 4)

static struct {
	aclrtBinHandle binary;
	aclrtFuncHandle function;
	struct buffer *args, *in, *out;
	size_t count;
} work;

/* The kernel gives out = in + 1, and in starts as 0, 1, 2 and so on. */
static void prepare_work(size_t count)
{
	size_t len = count * sizeof(int32_t);
	int32_t *values = scratch(len);
	uint64_t args[3];

	work.count = count;
	work.in = buffer_share(MEMORY_DEVICE, len, KEY);
	work.out = buffer_share(MEMORY_DEVICE, len, KEY + 1);
	work.args = buffer_new(MEMORY_DEVICE, sizeof(args));
	args[0] = (uintptr_t) work.out->addr;
	args[1] = (uintptr_t) work.in->addr;
	args[2] = count;
	buffer_store(work.args, 0, args, sizeof(args));
	for (size_t i = 0; i < count; i++)
		values[i] = (int32_t) i;
	buffer_store(work.in, 0, values, len);
	check_ok(SIM(aclrtBinaryLoadFromFile)(KERNELS, NULL, &work.binary));
	check_ok(SIM(aclrtBinaryGetFunction)(work.binary, "add_one",
					     &work.function));
	side_barrier();
}

static void launch(void)
{
	check_ok(SIM(aclrtLaunchKernel)(work.function, 1, work.args->addr,
					work.args->len, stream));
}

static void finish_work(int32_t factor, int32_t addend)
{
	int32_t *values = scratch(work.out->len);

	buffer_load(work.out, 0, values, work.out->len);
	for (size_t i = 0; i < work.count; i++)
		check_eq(values[i], factor * (int32_t) i + addend);
	check_ok(SIM(aclrtBinaryUnLoad)(work.binary));
	side_barrier();
}

static void connect_ranks(enum fi_progress progress)
{
	begin(progress);
	side.node = open_node(true);
	node_connect(side.node, side.other);
}

/* The ranks take turns, and each queues all of its own before any runs. */
static void queue_rally(bool by_message)
{
	struct node *node = side.node;
	struct fid_cntr *arrived =
		node->cntr[by_message ? CNTR_RECV : CNTR_REMOTE_WRITE];
	size_t len = work.in->len;

	SIM(npu_sim_hold_streams)(true);
	for (size_t step = 0; step < STEPS; step++) {
		if (by_message)
			post(recv_with(node, work.in->addr, len, NULL, 0));
		check_ok(npu->cntr_wait_on_stream(arrived, step + side.rank,
						  stream));
		launch();
		check_ok(npu->cntr_add_on_stream(counter(0), 1, stream));
		check_ok(by_message ? send_with(node, work.out->addr, len,
						at(counter(0), step + 1),
						FI_TRIGGER) :
				      write_with(node, work.out->addr, len, 0,
						 KEY, at(counter(0), step + 1),
						 FI_TRIGGER));
	}
	check_ok(npu->cntr_wait_on_stream(arrived, STEPS, stream));
	check_ok(npu->cntr_wait_on_stream(
		node->cntr[by_message ? CNTR_SEND : CNTR_WRITE], STEPS,
		stream));
	side_barrier();
	SIM(npu_sim_hold_streams)(false);
}

static void rally(bool by_message, size_t count)
{
	connect_ranks(FI_PROGRESS_AUTO);
	prepare_work(count);
	queue_rally(by_message);
	expect_passed(stream);
	finish_work(1, (int32_t) (2 * STEPS) - 1 + side.rank);
	end();
}

static void puts_between_kernels(void)
{
	rally(false, 50000);
}

static void messages_between_kernels(void)
{
	rally(true, 50000);
}

static void short_messages_between_kernels(void)
{
	rally(true, 100);
}

/* Each sleeps in one call, which has to drive the whole chain. */
static void manual_progress(void)
{
	struct fi_cq_tagged_entry entry;

	connect_ranks(FI_PROGRESS_MANUAL);
	prepare_work(1000);
	queue_rally(false);
	for (size_t i = 0; i < STEPS && side.rank; i++)
		check_eq(fi_cq_sread(side.node->tx_cq, &entry, 1, NULL,
				     patience_ms()),
			 1);
	check_ok(fi_cntr_wait(side.node->cntr[CNTR_REMOTE_WRITE], STEPS,
			      patience_ms()));
	check_ok(fi_cntr_wait(side.node->cntr[CNTR_WRITE], STEPS,
			      patience_ms()));
	expect_passed(stream);
	finish_work(1, (int32_t) (2 * STEPS) - 1 + side.rank);
	end();
}

/* Opens me.node, and joins the process at the channel's other end. */
static struct group *join_two(struct channel *other, uint32_t rank)
{
	struct fi_eq_attr attr = {.wait_obj = FI_WAIT_UNSPEC};
	struct node *node = me.node = open_node(false);
	struct address address;

	check_ok(fi_eq_open(node->fabric, &attr, &collective_eq, NULL));
	check_ok(fi_ep_bind(node->ep, &collective_eq->fid, 0));
	check_ok(fi_enable(node->ep));
	me.rank = rank;
	me.addrs[!rank] = node_connect(node, other);
	address = node_address(node);
	check_eq(fi_av_insert(node->av, address.bytes, 1, &me.addrs[rank], 0,
			      NULL),
		 1);
	return group_join(NULL, 2);
}

static void leave(struct group *group)
{
	check_ok(fi_close(&group->mc->fid));
	node_close_endpoint(me.node);
	check_ok(fi_close(&collective_eq->fid));
}

static void allreduce_between_kernels(void)
{
	struct group *group;
	struct node *node;

	begin(FI_PROGRESS_AUTO);
	group = join_two(side.other, (uint32_t) side.rank);
	node = side.node = me.node;
	prepare_work(50000);

	for (size_t step = 1; step <= 2; step++) {
		launch();
		check_ok(npu->cntr_add_on_stream(counter(0), 1, stream));
		check_ok(fi_allreduce(node->ep, work.out->addr, work.count,
				      NULL, work.in->addr, NULL,
				      fi_mc_addr(group->mc), FI_INT32, FI_SUM,
				      FI_TRIGGER, at(counter(0), step)));
		check_ok(npu->cntr_wait_on_stream(node->cntr[CNTR_SEND], step,
						  stream));
	}
	launch();
	expect_passed(stream);
	finish_work(4, 7);
	leave(group);
	end();
}

static void a_failed_put_releases(void)
{
	struct buffer *buffer = buffer_new(MEMORY_DEVICE, KIB);
	struct fid_cntr *written;
	void *when;

	connect_ranks(FI_PROGRESS_AUTO);
	written = side.node->cntr[CNTR_WRITE];
	when = at(counter(0), 1);
	check_ok(write_with(side.node, buffer->addr, KIB, 0, KEY, when,
			    FI_TRIGGER));
	hold(written, 1);
	check_ok(fi_cntr_add(counter(0), 1));
	expect_passed(stream);
	check_eq(fi_cntr_readerr(written), 1);
	expect_error(side.node->tx_cq, when, FI_ENOKEY);
	side_barrier();
	check_eq(fi_cntr_readerr(side.node->cntr[CNTR_REMOTE_WRITE]), 0);
	end();
}

/* Of two puts the second fails, in a call to the runtime of the given rank. */
static void fail_second_put(int culprit, size_t len, bool of_region)
{
	struct buffer *buffer = buffer_new(MEMORY_DEVICE, len);
	struct fid_cntr *arrived;
	struct node *node;

	connect_ranks(FI_PROGRESS_AUTO);
	node = side.node;
	arrived = of_region ? counter(0) : node->cntr[CNTR_REMOTE_WRITE];
	check_ok(buffer_register(buffer, KEY));
	if (of_region)
		check_ok(
			fi_mr_bind(buffer->mr, &arrived->fid, FI_REMOTE_WRITE));
	if (side.rank)
		hold(arrived, 2);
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
	end();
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

#define ON(body, label, ...)                     \
	Test(streams, body##_on_##label)         \
	{                                        \
		rig_run(RIG(__VA_ARGS__), body); \
	}
#define ON_EACH_SOC(body)        \
	ON(body, a2, PROFILE_A2) \
	ON(body, a3, PROFILE_A3) \
	ON(body, 950, PROFILE_950)
#define PORTS .apart = true, .env = "FI_NPU_ENABLE=hccp,udma"

ON_EACH_SOC(puts_between_kernels)
ON(puts_between_kernels, two_servers, PROFILE_A2, .apart = true)
ON(puts_between_kernels, hccp, PROFILE_A2, PORTS)
ON(puts_between_kernels, udma, PROFILE_950, PORTS)
ON(messages_between_kernels, a3, PROFILE_A3)
ON(messages_between_kernels, two_servers, PROFILE_A2, .apart = true)
ON(short_messages_between_kernels, 950, PROFILE_950)
ON_EACH_SOC(allreduce_between_kernels)
ON(allreduce_between_kernels, two_servers, PROFILE_A2, .apart = true)
ON(manual_progress, a2, PROFILE_A2)
ON_EACH_SOC(a_failed_put_releases)
ON(a_put_that_fails_at_its_source_releases_its_target, a2, PROFILE_A2)
ON(a_put_that_fails_at_its_source_releases_its_target, two_servers, PROFILE_A2,
   .apart = true)
ON(so_does_one_to_a_counted_region, 950, PROFILE_950)
ON(so_does_one_to_a_counted_region, a_pod, PROFILE_A3, .apart = true,
   .env = "NPU_SIM_POD=1")
ON(so_does_a_short_one, two_servers, PROFILE_A2, .apart = true)
ON(so_does_one_that_fails_at_its_target, two_servers, PROFILE_A2, .apart = true)

/* One process. */

static void start_alone(enum fi_progress progress)
{
	side_set_device(0);
	begin(progress);
}

static void close_domain(void)
{
	nodes_close();
	check_ok(fi_close(&side.home.domain->fid));
	check_ok(fi_close(&side.home.fabric->fid));
	fi_freeinfo(side.home.info);
}

static void end_alone(void)
{
	end();
	close_domain();
}

#define EACH_SOC_TEST(name)                               \
	static void streams_##name(enum profile profile); \
	PROFILE_CASE(streams, name, a2, PROFILE_A2)       \
	PROFILE_CASE(streams, name, a3, PROFILE_A3)       \
	PROFILE_CASE(streams, name, 950, PROFILE_950)     \
	static void streams_##name(enum profile profile)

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

	start_alone(FI_PROGRESS_AUTO);
	node = open_node(true);
	node_connect(node, peer);
	cntr = of_region ? counter(0) : node->cntr[kind];
	if (of_region)
		check_ok(fi_mr_bind(
			region_open(node, MEMORY_HEAP, KIB, REMOTE_ACCESS)->mr,
			&cntr->fid, FI_REMOTE_WRITE));
	hold(cntr, 1);
	child_kill(peer);
	expect_passed(stream);
	check_eq(fi_cntr_readerr(cntr), 1);

	check_ok(npu->cntr_wait_on_stream(cntr, 1, stream));
	expect_passed(stream);
	check_eq(fi_cntr_readerr(cntr), 2);

	check_ok(fi_av_remove(node->av, &node->peer, 1, 0));
	hold(cntr, 1);
	check_ok(fi_cntr_add(cntr, 1));
	expect_passed(stream);
	check_eq(fi_cntr_readerr(cntr), 2);
	nodes_close();
	end_alone();
}

EACH_SOC_TEST(a_dead_peer_releases)
{
	lose_peer(CNTR_REMOTE_WRITE, false, profile == PROFILE_A3);
}

TEST_ON(A2, streams, a_dead_peer_releases_a_wait_for_any_message)
{
	lose_peer(CNTR_RECV, false, false);
}

TEST_ON(A2, streams, a_dead_peer_releases_a_wait_for_a_region)
{
	lose_peer(CNTR_REMOTE_WRITE, true, false);
}

TEST_ON(A2, streams, a_dead_peer_releases_though_it_was_inserted_later)
{
	struct channel *peer = child_start(live_until_killed, NULL);
	struct fid_cntr *cntr;
	struct node *node;

	start_alone(FI_PROGRESS_AUTO);
	node = open_node(true);
	cntr = node->cntr[CNTR_REMOTE_WRITE];
	hold(cntr, 1);
	node_connect(node, peer);
	expect_held(stream);
	child_kill(peer);
	expect_passed(stream);
	check_eq(fi_cntr_readerr(cntr), 1);
	end_alone();
}

static void join_and_live_until_killed(struct channel *parent, void *arg)
{
	char never;

	open_domain(FI_PROGRESS_AUTO);
	join_two(parent, 1);
	channel_recv(parent, &never, 1);
}

/* The put comes after the all-reduce on the stream, and so after the death. */
TEST_ON(A3, streams, a_dead_peer_releases_a_chain_of_waits)
{
	struct channel *peer = child_start(join_and_live_until_killed, NULL);
	struct group *group;
	struct node *node;
	int32_t *values;

	start_alone(FI_PROGRESS_AUTO);
	group = join_two(peer, 0);
	node = me.node;
	check_ok(SIM(aclrtMalloc)((void **) &values, 128 * KIB, 0));
	check_ok(fi_allreduce(node->ep, values, 16 * KIB, NULL,
			      values + 16 * KIB, NULL, fi_mc_addr(group->mc),
			      FI_INT32, FI_SUM, 0, NULL));
	hold(node->cntr[CNTR_SEND], 1);
	check_ok(npu->cntr_add_on_stream(counter(0), 1, stream));
	check_ok(write_with(node, values, KIB, 0, KEY, at(counter(0), 1),
			    FI_TRIGGER));
	hold(node->cntr[CNTR_WRITE], 1);
	child_kill(peer);
	expect_passed(stream);
	check_eq(fi_cntr_readerr(node->cntr[CNTR_SEND]), 1);
	check_eq(fi_cntr_readerr(node->cntr[CNTR_WRITE]), 1);
	leave(group);
	check_ok(SIM(aclrtFree)(values));
	end_alone();
}

TEST_ON(A2, streams, a_peer_that_closes_is_no_error)
{
	struct node *node, *peer;
	struct fid_cntr *cntr;

	start_alone(FI_PROGRESS_AUTO);
	node = open_node(true);
	peer = open_node(true);
	node_insert(node, peer);
	node_insert(peer, node);
	cntr = node->cntr[CNTR_REMOTE_WRITE];
	hold(cntr, 1);
	node_close(peer);
	hold(cntr, 1);
	check_ok(fi_cntr_add(cntr, 1));
	expect_passed(stream);
	check_eq(fi_cntr_readerr(cntr), 0);
	end_alone();
}

/* As a prefill process does that has finished before the others. */
TEST_ON(A2, streams, nor_is_one_that_closed_before_any_contact)
{
	struct node *node, *peer;
	struct fid_cntr *cntr;

	start_alone(FI_PROGRESS_AUTO);
	node = open_node(true);
	peer = open_node(true);
	node_insert(node, peer);
	node_insert(peer, node);
	node_close(peer);
	cntr = node->cntr[CNTR_REMOTE_WRITE];
	hold(cntr, 1);
	check_ok(fi_cntr_add(cntr, 1));
	expect_passed(stream);
	check_eq(fi_cntr_readerr(cntr), 0);
	end_alone();
}

EACH_SOC_TEST(closing_releases)
{
	struct fi_op_rma put = {.msg = {.iov_count = 1, .rma_iov_count = 1}};
	struct fi_deferred_work deferred = {
		.threshold = 1, .op_type = FI_OP_WRITE, .op.rma = &put};
	struct region *regions[2];
	struct node *node;

	start_alone(FI_PROGRESS_MANUAL);
	hold(counter(0), 1);
	check_ok(npu->cntr_add_on_stream(counter(0), 1, stream));
	close_counter(0);
	expect_passed(stream);

	node = open_node(true);
	for (size_t i = 0; i < LENGTH(regions); i++) {
		regions[i] = region_open(node, MEMORY_HEAP, KIB, REMOTE_ACCESS);
		check_ok(fi_mr_bind(regions[i]->mr, &counter(0)->fid,
				    FI_REMOTE_WRITE));
	}
	hold(counter(0), 1);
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
	hold(counter(2), 1);
	hold(node->cntr[CNTR_SEND], 1);
	node_close_endpoint(node);
	expect_passed(stream);
	check_eq(fi_cntr_readerr(counter(2)), 1);
	check_eq(fi_cntr_readerr(node->cntr[CNTR_SEND]), 1);
	end_alone();
}

/* To free the word at once would be a violation when the stream came to it. */
Test(streams, a_domain_outlasts_a_stream_that_is_behind)
{
	emulator_select(PROFILE_A2);
	start_alone(FI_PROGRESS_MANUAL);
	SIM(npu_sim_set_delay)(100000);
	check_ok(npu->cntr_wait_on_stream(counter(0), 1, stream));
	close_counter(0);
	close_domain();
	expect_passed(stream);
	end();
	check_eq(SIM(npu_sim_violations)(), 0);
	/* On a very slow machine the close gives up waiting. */
	check_eq(SIM(npu_sim_leaks)(), log_count("leaving them a page"));
}

TEST_ON(A2, streams, only_an_error_that_is_news_releases)
{
	start_alone(FI_PROGRESS_MANUAL);
	check_ok(fi_cntr_adderr(counter(0), 2));
	check_ok(npu->cntr_wait_on_stream(counter(0), 1, stream));
	expect_passed(stream);

	check_eq(fi_cntr_readerr(counter(0)), 2);
	hold(counter(0), 1);
	check_ok(fi_cntr_seterr(counter(0), 0));
	expect_held(stream);
	check_ok(fi_cntr_adderr(counter(0), 1));
	expect_passed(stream);
	check_ok(npu->cntr_wait_on_stream(counter(0), 1, stream));
	expect_passed(stream);
	end_alone();
}

EACH_SOC_TEST(a_stream_that_stops_gives_an_error_for_its_add)
{
	char *memory;

	start_alone(FI_PROGRESS_AUTO);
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
	end_alone();
}

/* A token goes round the streams by way of counters that have no endpoint. Each
 * turn copies a word one place on, and there are more than a page of gates. */
TEST_ON(950, streams, random_turns_of_streams_run_in_order)
{
	enum {
		TURNS = 700
	};
	aclrtStream streams[] = {NULL, NULL, NULL, NULL}, which;
	uint64_t totals[LENGTH(counters)] = {0}, *words, value;
	size_t latest = 0;

	start_alone(FI_PROGRESS_AUTO);
	SIM(npu_sim_set_delay)(0);
	for (size_t i = 1; i < LENGTH(streams); i++)
		streams[i] = new_stream();
	check_ok(SIM(aclrtMalloc)((void **) &words, (TURNS + 1) * 8UL, 0));
	totals[0] = 1;
	for (size_t turn = 0; turn < TURNS; turn++) {
		which = streams[random_below(LENGTH(streams))];
		check_ok(npu->cntr_wait_on_stream(counter(latest),
						  totals[latest], which));
		check_ok(SIM(aclrtMemcpyAsync)(
			&words[turn + 1], 8, &words[turn], 8,
			ACL_MEMCPY_DEVICE_TO_DEVICE, which));
		latest = 1 + random_below(LENGTH(counters) - 1);
		value = 1 + random_below(1000);
		totals[latest] += value;
		check_ok(
			npu->cntr_add_on_stream(counter(latest), value, which));
	}
	check_ok(SIM(npu_sim_poke)(words, &(uint64_t){1729}, 8));
	check_ok(fi_cntr_add(counter(0), 1));
	check_ok(fi_cntr_wait(counter(latest), totals[latest], -1));
	check_ok(SIM(npu_sim_peek)(&value, &words[TURNS], 8));
	check_eq(value, 1729);
	for (size_t i = 0; i < LENGTH(counters); i++)
		check_eq(fi_cntr_read(counter(i)), totals[i]);
	for (size_t i = 1; i < LENGTH(streams); i++)
		check_ok(SIM(aclrtDestroyStream)(streams[i]));
	check_ok(SIM(aclrtFree)(words));
	end_alone();
}

static void *raise_once_full(void *count)
{
	wait_until(SIM(npu_sim_calls)("aclrtValueWait") >= 2048 / 5);
	check_ok(fi_cntr_add(counter(0), (uintptr_t) count));
	return NULL;
}

TEST_ON(A2, streams, a_full_stream_keeps_no_lock)
{
	pthread_t thread;

	start_alone(FI_PROGRESS_MANUAL);
	counter(0);
	check_ok(pthread_create(&thread, NULL, raise_once_full, CTX(600)));
	for (uint64_t i = 1; i <= 600; i++)
		check_ok(npu->cntr_wait_on_stream(counter(0), i, stream));
	check_ok(pthread_join(thread, NULL));
	expect_passed(stream);
	end_alone();
}

TEST_ON(A2, streams, costs_few_calls_and_reuses_its_words)
{
	uint64_t bytes;

	start_alone(FI_PROGRESS_MANUAL);
	SIM(npu_sim_set_delay)(0);
	hold(counter(0), 1);
	for (int i = 0; i < 61; i++)
		check_ok(npu->cntr_add_on_stream(counter(1), 1, stream));
	SIM(npu_sim_reset_counts)();
	check_eq(fi_cntr_read(counter(1)), 0);
	check_eq(SIM(npu_sim_calls)(NULL), 1);

	bytes = SIM(npu_sim_device_bytes)();
	for (uint64_t i = 2; i < 1200; i++) {
		check_ok(npu->cntr_wait_on_stream(counter(0), i, stream));
		check_ok(fi_cntr_set(counter(0), i));
		if (i % 100 == 0)
			expect_passed(stream);
	}
	check_eq(SIM(npu_sim_device_bytes)(), bytes);
	check_eq(fi_cntr_read(counter(1)), 61);

	SIM(npu_sim_reset_counts)();
	check_ok(npu->cntr_wait_on_stream(counter(0), 1, stream));
	check_eq(SIM(npu_sim_calls)("aclrtValueWait"), 0);
	end_alone();
}

static void expect_refusals(struct fid_cntr *cntr, void *which, int err)
{
	check_eq(npu->cntr_add_on_stream(cntr, 1, which), err);
	check_eq(npu->cntr_wait_on_stream(cntr, 1, which), err);
}

static void *call_without_a_context(void *arg)
{
	expect_refusals(counter(0), NULL, -FI_ENODEV);
	return NULL;
}

TEST_ON(A2, streams, refuses_what_cannot_work)
{
	pthread_t thread;

	start_alone(FI_PROGRESS_MANUAL);
	expect_refusals(NULL, stream, -FI_EINVAL);
	expect_refusals((struct fid_cntr *) side.home.domain, stream,
			-FI_EINVAL);
	SIM(npu_sim_set_captured)(stream, true);
	expect_refusals(counter(0), stream, -FI_EOPNOTSUPP);
	check_ok(pthread_create(&thread, NULL, call_without_a_context, NULL));
	check_ok(pthread_join(thread, NULL));
	check_eq(fi_cntr_read(counter(0)) + fi_cntr_readerr(counter(0)), 0);
	end_alone();
}

static void use_a_foreign_stream(void)
{
	begin(FI_PROGRESS_MANUAL);
	check_ok(SIM(aclrtSetDevice)(2));
	expect_refusals(counter(0), stream, -FI_EINVAL);
	side.violations = 2;
	side_set_device(side.rank);
	end();
}

ON(use_a_foreign_stream, a2, PROFILE_A2)

static void add_but_never_wait(void)
{
	start_alone(FI_PROGRESS_AUTO);
	check_ok(npu->cntr_add_on_stream(counter(0), 5, stream));
	check_ok(fi_cntr_wait(counter(0), 5, patience_ms()));
	check_eq(npu->cntr_wait_on_stream(counter(0), 6, stream),
		 -FI_EOPNOTSUPP);
	expect_passed(stream);
	end_alone();
}

TEST_ON(OLD_RELEASE, streams, an_old_release_cannot_wait)
{
	add_but_never_wait();
}

TEST_ON(OLD_DRIVER, streams, an_old_driver_cannot_wait)
{
	add_but_never_wait();
}

TEST_ON(A2, streams, the_first_910_cannot_wait)
{
	check_ok(setenv("NPU_SIM_SOC_NAME", "Ascend910B", 1));
	add_but_never_wait();
}

TEST_ON(A2, streams, a_failed_call_leaves_no_stream_waiting)
{
	static const char *const of_add[] = {"aclmdlRICaptureGetInfo",
					     "aclrtCreateEventExWithFlag",
					     "aclrtRecordEvent"};
	static const char *const of_wait[] = {"aclmdlRICaptureGetInfo",
					      "aclrtMalloc", "aclrtValueWait"};

	start_alone(FI_PROGRESS_MANUAL);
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

	hold(counter(0), 1);
	SIM(npu_sim_fail_call)("aclrtMemcpy", 1, 0);
	check_ok(fi_cntr_add(counter(0), 1));
	expect_passed(stream);
	check_eq(fi_cntr_read(counter(0)), 1);
	end_alone();
}

/* SPDX-License-Identifier: BSD-2-Clause OR GPL-2.0-only */
/* Two ranks whose transfers run between their kernels, with no host wait. */
#include "ascend/stream_rig.h"

#define KERNELS BUILDDIR "/tests/ascend/.libs/kernels.so"
#define STEPS	((size_t) 4)

SUITE(streams);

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
		check_ok(by_message ?
				 send_with(node, work.out->addr, len,
					   trigger_at(counter(0), step + 1),
					   FI_TRIGGER) :
				 write_with(node, work.out->addr, len, 0, KEY,
					    trigger_at(counter(0), step + 1),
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
	stream_connect(FI_PROGRESS_AUTO);
	prepare_work(count);
	queue_rally(by_message);
	expect_passed(stream);
	finish_work(1, (int32_t) (2 * STEPS) - 1 + side.rank);
	stream_end();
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

	stream_connect(FI_PROGRESS_MANUAL);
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
	stream_end();
}

static void allreduce_between_kernels(void)
{
	struct group *group;
	struct node *node;

	stream_begin(FI_PROGRESS_AUTO);
	group = join_two(side.other, (uint32_t) side.rank);
	node = side.node = me.node;
	prepare_work(50000);

	for (size_t step = 1; step <= 2; step++) {
		launch();
		check_ok(npu->cntr_add_on_stream(counter(0), 1, stream));
		check_ok(fi_allreduce(
			node->ep, work.out->addr, work.count, NULL,
			work.in->addr, NULL, fi_mc_addr(group->mc), FI_INT32,
			FI_SUM, FI_TRIGGER, trigger_at(counter(0), step)));
		check_ok(npu->cntr_wait_on_stream(node->cntr[CNTR_SEND], step,
						  stream));
	}
	launch();
	expect_passed(stream);
	finish_work(4, 7);
	leave_two(group);
	stream_end();
}

#define ON(...) RANKS_CASE(streams, __VA_ARGS__)
#define ON_EACH_SOC(body)        \
	ON(body, a2, PROFILE_A2) \
	ON(body, a3, PROFILE_A3) \
	ON(body, 950, PROFILE_950)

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

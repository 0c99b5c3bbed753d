/* SPDX-License-Identifier: BSD-2-Clause OR GPL-2.0-only */
#include "sim/network.h"

#define LEN	(MIB + 3)
#define DEPTH	8
#define TOKEN	0xc0ffee
#define INVALID 128103

SIM_SUITE(udma);

struct name {
	struct ub_jetty_key jetty;
	struct ub_memory_key memory;
	char *buf;
};

static struct ra_config config = {0, RA_NIC_ON_DEVICE, RA_SERVICE_V2, true};
static struct name own, other;
static int32_t service;
static void *context, *token, *channel, *cq, *jetty, *memory;
static void *remote_jetty, *remote_memory;

static void open_context(void)
{
	struct tsd_parameter type = {"--hdcType=18", sizeof("--hdcType=18")};
	struct tsd_process process = {
		.parameters = &type, .parameter_count = 1, .pid = &service};
	struct ub_device device = {RA_NIC_ON_DEVICE, 0};
	struct ub_context_attr attr = {0};
	struct ub_eid_info eids[4];
	uint32_t count;

	configure("SOC=950");
	check_ok(aclrtSetDevice(0));
	check_fails(RaInit(&config), RA_DENIED);
	check_ok(TsdProcessOpen(0, &process));
	check_ok(RaInit(&config));
	check_ok(RaGetDevEidInfoNum(device, &count));
	check_ok(RaGetDevEidInfoList(device, eids, &count));
	attr.eid = eids[0].eid;
	attr.eid_index = eids[0].index;
	check_ok(RaCtxInit(&device.position, &attr, &context));
	check_ok(RaCtxTokenIdAlloc(context, &count, &token));
}

static void make_jetty(uint32_t transport)
{
	struct ub_cq cq_info = {.depth = DEPTH, .mode = UB_USER_CONTROLLED};
	struct ub_jetty_attr attr = {.sq_depth = DEPTH,
				     .transport = transport,
				     .mode = UB_USER_CONTROLLED,
				     .send_flags = UB_SUSPEND_ON_ERROR,
				     .token_id_handle = token,
				     .token = TOKEN};
	struct ub_jetty_info info;

	check_ok(RaCtxChanCreate(context, &(struct ub_channel){0}, &channel));
	cq_info.channel = channel;
	check_ok(RaCtxCqCreate(context, &cq_info, &cq));
	attr.send_cq = attr.receive_cq = cq;
	check_ok(RaCtxQpCreate(context, &attr, &info, &jetty));
	own.jetty = info.key;
}

static void make_memory(uint64_t pattern)
{
	struct ub_registration info = {
		.size = LEN,
		.flags = 1 | UB_NOT_PINNED | UB_TOKEN_ID_VALID |
			 (UB_MAY_READ | UB_MAY_WRITE) << UB_ACCESS_SHIFT,
		.token = TOKEN,
		.token_id_handle = token};

	own.buf = device_buffer(LEN, pattern);
	info.addr = (uintptr_t) own.buf;
	check_ok(RaCtxLmemRegister(context, &info, &memory));
	own.memory = info.key;
}

static void import_memory(uint32_t value)
{
	struct ub_memory_import info = {.key = other.memory, .token = value};

	check_ok(RaCtxRmemImport(context, &info, &remote_memory));
}

static void meet(struct channel *peer, uint32_t transport, uint64_t pattern)
{
	struct ub_jetty_import info = {.token = TOKEN};

	open_context();
	make_jetty(transport);
	make_memory(pattern);
	swap_bytes(peer, &own, &other, sizeof(own));
	info.key = other.jetty;
	check_ok(RaCtxQpImport(context, &info, &remote_jetty));
	import_memory(TOKEN);
}

static void be_target(struct channel *parent)
{
	meet(parent, UB_RELIABLE_MESSAGE, 2);
	check_device(own.buf, LEN, channel_swap(parent, 0));
}

static struct channel *start(uint32_t transport)
{
	struct channel *peer = peer_start("SERVER=1", -1, be_target);

	meet(peer, transport, 1);
	return peer;
}

static void finish(struct channel *peer, uint64_t pattern)
{
	channel_swap(peer, pattern);
	child_finish(peer);
}

static struct ub_posted posted;

static struct ub_wr *request(uint32_t opcode, uint32_t len, uint32_t flags)
{
	static struct ub_sge sge;
	static struct ub_wr wr;

	sge = (struct ub_sge){(uintptr_t) own.buf, len, memory};
	wr = (struct ub_wr){.sges = &sge,
			    .sge_count = 1,
			    .remote_addr = (uintptr_t) other.buf,
			    .remote_memory = remote_memory,
			    .opcode = opcode,
			    .flags = flags,
			    .remote_jetty = remote_jetty};
	return &wr;
}

static uint32_t enqueue(struct ub_wr *wr)
{
	uint32_t done;

	check_ok(RaBatchSendWr(jetty, wr, &posted, 1, &done));
	return done;
}

static void ring(void)
{
	struct ub_doorbells doorbells = {
		1, 0, {{posted.place, posted.jetty, posted.index}}};

	check_ok(rtUbDbSend(&doorbells, NULL));
	check_ok(aclrtSynchronizeStream(NULL));
}

static void ring_for(uint64_t bytes)
{
	npu_sim_reset_counts();
	ring();
	wait_until(npu_sim_bytes(NPU_SIM_NETWORK) == bytes);
}

static bool is_suspended(void)
{
	struct ub_jetty_state state;

	check_ok(RaCtxQpQueryBatch(&jetty, &state, &(uint32_t){1}));
	return state.state == UB_JETTY_SUSPENDED;
}

Test(udma, writes_to_another_server_and_closes_in_reverse)
{
	struct channel *peer = start(UB_RELIABLE_CONNECTION);

	check_violates(RaBatchSendWr(jetty, request(UB_WRITE, LEN, 0), &posted,
				     1, &(uint32_t){0}),
		       INVALID);
	check_ok(RaCtxQpBind(jetty, remote_jetty));
	check(enqueue(request(UB_WRITE, LEN, 0)));
	sleep_ms(20);
	check_ok(npu_sim_bytes(NPU_SIM_NETWORK));
	ring_for(LEN);
	finish(peer, 1);

	check_violates(RaCtxQpDestroy(jetty), INVALID);
	check_violates(RaCtxCqDestroy(context, cq), INVALID);
	check_violates(RaCtxTokenIdFree(context, token), INVALID);
	check_violates(RaCtxDeinit(context), INVALID);
	check_violates(TsdProcessClose(0, service), TSD_FAILED);
	check_ok(RaCtxRmemUnimport(context, remote_memory));
	check_ok(RaCtxLmemUnregister(context, memory));
	check_ok(RaCtxQpUnbind(jetty));
	check_ok(RaCtxQpUnimport(context, remote_jetty));
	check_ok(RaCtxQpDestroy(jetty));
	check_ok(RaCtxCqDestroy(context, cq));
	check_ok(RaCtxChanDestroy(context, channel));
	check_ok(RaCtxTokenIdFree(context, token));
	check_ok(RaCtxDeinit(context));
	check_ok(RaDeinit(&config));
	check_ok(TsdProcessClose(0, service));
	check_ok(aclrtFree(own.buf));
	check_ok(npu_sim_leaks());
}

static void write_then_read(uint32_t flags, uint64_t pattern)
{
	struct channel *peer = start(UB_RELIABLE_MESSAGE);

	check_violates(RaCtxQpBind(jetty, remote_jetty), 528101);
	check(enqueue(request(UB_WRITE, LEN, 0)));
	check(enqueue(request(UB_READ, LEN, flags)));
	ring_for(2 * LEN);
	check_device(own.buf, LEN, pattern);
	finish(peer, pattern);
}

Test(udma, trap_31_a_plain_read_overtakes_a_write)
{
	write_then_read(0, 2);
}

Test(udma, trap_31_a_fenced_read_does_not)
{
	write_then_read(UB_FENCE, 1);
}

Test(udma, trap_32_only_the_consumer_index_makes_room)
{
	struct channel *peer = start(UB_RELIABLE_MESSAGE);

	for (int i = 0; i < DEPTH; i++)
		check(enqueue(request(UB_READ, 8, 0)));
	check_violates(RaCtxUpdateCi(jetty, posted.index), INVALID);
	ring_for(8 * DEPTH);
	check(!enqueue(request(UB_READ, 8, 0)));
	check_ok(RaCtxUpdateCi(jetty, posted.index));
	check(enqueue(request(UB_READ, 8, 0)));
	finish(peer, 2);
}

Test(udma, trap_32_completions_that_nobody_takes_overflow)
{
	struct channel *peer = start(UB_RELIABLE_MESSAGE);

	for (int i = 0; i <= DEPTH; i++) {
		check(!is_suspended());
		check(enqueue(request(UB_READ, 8, UB_COMPLETE)));
		ring_for(8);
		check_ok(RaCtxUpdateCi(jetty, posted.index));
	}
	check(is_suspended());
	check_violations(1);
	finish(peer, 2);
}

Test(udma, a_wrong_token_suspends_the_jetty)
{
	struct channel *peer = start(UB_RELIABLE_MESSAGE);

	import_memory(TOKEN + 1);
	check(enqueue(request(UB_WRITE, LEN, 0)));
	ring();
	wait_until(is_suspended());
	finish(peer, 2);
}

Test(udma, writes_inline_data_and_a_notification)
{
	struct channel *peer = start(UB_RELIABLE_MESSAGE);
	struct ub_wr *wr = request(UB_WRITE_NOTIFY, 0, UB_INLINE);
	uint8_t *bytes = patterned(16, 3);

	wr->inline_data = bytes;
	wr->inline_size = 8;
	wr->notify_memory = remote_memory;
	wr->notify_addr = (uintptr_t) other.buf + 8;
	memcpy(&wr->notify_data, bytes + 8, 8);
	check(enqueue(wr));
	check_eq(posted.index, 2);
	check(enqueue(request(UB_READ, 16, UB_STRONG_ORDER)));
	ring_for(32);
	check_device(own.buf, 16, 3);
	child_kill(peer);
}

Test(udma, only_the_950_has_its_doorbell)
{
	check_ok(aclrtSetDevice(0));
	check_fails(rtUbDbSend(&(struct ub_doorbells){0}, NULL), UNSUPPORTED);
}

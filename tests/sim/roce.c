/* SPDX-License-Identifier: BSD-2-Clause OR GPL-2.0-only */
#include "sim/network.h"
#include <dlfcn.h>
#include <errno.h>

#define LEN	 (MIB + 3)
#define INVALID	 128103
#define FULL	 328100
#define TCP_PORT 16666

SIM_SUITE(roce);

struct name {
	struct ra_qp_name qp;
	struct ra_mr mr;
	struct ra_port where;
};

static struct ra_config config = {0, RA_NIC_ON_DEVICE, RA_SERVICE, false};
static struct name own, other;
static void *port, *qp, *mr;

static void find_address(void)
{
	struct ra_interface_query query = {0, RA_NIC_ON_DEVICE, true};
	struct ra_interface list[8];
	uint32_t count;

	check_ok(RaGetIfnum(&query, &count));
	check_ok(RaGetIfaddrs(&query, list, &count));
	check_eq(list[count - 1].family, AF_INET);
	own.where = (struct ra_port){0, AF_INET, list[count - 1].ip};
}

static void open_port(bool lite_thread)
{
	struct ra_port_options options = {RA_NIC_ON_DEVICE, RA_NOTIFY, false,
					  !lite_thread, true};

	check_ok(aclrtSetDevice(0));
	check_eq(RaRdevGetHandle(0, &port), -ENODEV);
	check_ok(TsdOpen(0, 2));
	check_ok(RaInit(&config));
	find_address();
	check_ok(RaRdevInitV2(options, own.where, &port));
}

static void prepare(uint64_t pattern)
{
	own.mr = (struct ra_mr){device_buffer(LEN, pattern), LEN, 7, 0, 0};
	check_ok(RaRegisterMr(port, &own.mr, &mr));
	check_ok(RaTypicalQpCreate(port, 0, RA_QP_OP_EXT, &own.qp, &qp));
}

static void meet(struct channel *channel, uint64_t pattern)
{
	prepare(pattern);
	swap_bytes(channel, &own, &other, sizeof(own));
	check_ok(RaTypicalQpModify(qp, &own.qp, &other.qp));
	channel_barrier(channel);
}

/* Pattern 2 until told which to expect. */
static void be_target(struct channel *parent)
{
	open_port(false);
	meet(parent, 2);
	check_device(own.mr.addr, LEN, channel_swap(parent, 0));
}

static struct channel *start(bool lite_thread)
{
	struct channel *peer = peer_start("SERVER=1 HCCL=0", -1, be_target);

	open_port(lite_thread);
	meet(peer, 1);
	return peer;
}

static void finish(struct channel *peer, uint64_t pattern)
{
	channel_swap(peer, pattern);
	child_finish(peer);
}

static struct ra_sge sge;
static struct ra_doorbell doorbell;

static struct ra_wr *request(uint32_t opcode, uint32_t len)
{
	static struct ra_wr wr;

	sge = (struct ra_sge){(uintptr_t) own.mr.addr, len, own.mr.lkey};
	wr = (struct ra_wr){.id = 77,
			    .sges = &sge,
			    .sge_count = 1,
			    .remote_addr = (uintptr_t) other.mr.addr,
			    .rkey = other.mr.rkey,
			    .opcode = opcode,
			    .flags = RA_SIGNALED};
	return &wr;
}

static void ring(void)
{
	check_ok(rtRDMADBSend(doorbell.index, doorbell.info, NULL));
	check_ok(aclrtSynchronizeStream(NULL));
}

static uint32_t next_status(void)
{
	struct ra_wc wc;

	wait_until(RaPollCq(qp, true, 1, &wc) == 1);
	check_eq(wc.id, 77);
	return wc.status;
}

static uint32_t status_of(struct ra_wr *wr)
{
	check_ok(RaSendWrV2(qp, wr, &doorbell));
	ring();
	return next_status();
}

Test(roce, reads_another_server_and_closes_in_order)
{
	struct channel *peer = start(false);

	check_ok(status_of(request(RA_READ, LEN)));
	check_device(own.mr.addr, LEN, 2);
	check_eq(npu_sim_bytes(NPU_SIM_NETWORK), LEN);
	finish(peer, 2);

	check_eq(npu_sim_leaks(), 5);
	check_violates(RaRdevDeinit(port, RA_NOTIFY), RA_INVALID);
	check_ok(RaQpDestroy(qp));
	check_violates(RaQpDestroy(qp), INVALID);
	check_ok(RaDeregisterMr(port, mr));
	check_violates(RaDeinit(&config), RA_INVALID);
	check_ok(RaRdevDeinit(port, RA_NOTIFY));
	check_ok(RaDeinit(&config));
	check_ok(aclrtFree(own.mr.addr));
	check_ok(npu_sim_leaks());
}

Test(roce, trap_27_a_request_waits_for_its_doorbell_and_outlasts_it)
{
	struct channel *peer = start(false);
	struct ra_wc wc;

	npu_sim_hold_streams(true);
	check_ok(RaSendWrV2(qp, request(RA_WRITE, LEN), &doorbell));
	check_ok(rtRDMADBSend(doorbell.index, doorbell.info, NULL));
	sleep_ms(20);
	check_ok(npu_sim_bytes(NPU_SIM_NETWORK));

	npu_sim_hold_network(true);
	check_ok(aclrtSynchronizeStream(NULL));
	sleep_ms(20);
	check_ok(RaPollCq(qp, true, 1, &wc));
	check_ok(npu_sim_poke(own.mr.addr, patterned(LEN, 3), LEN));
	npu_sim_hold_network(false);
	check_ok(next_status());
	finish(peer, 3);
}

Test(roce, trap_28_the_library_thread_takes_completions)
{
	struct channel *peer = start(true);
	struct ra_qp_error error;
	struct ra_wc wc;
	uint32_t count;

	check_ok(RaSendWrV2(qp, request(RA_WRITE, LEN), &doorbell));
	ring();
	wait_until(npu_sim_bytes(NPU_SIM_NETWORK) == LEN);
	check_ok(RaPollCq(qp, true, 1, &wc));

	other.mr.rkey++;
	check_ok(RaSendWrV2(qp, request(RA_WRITE, 1), &doorbell));
	ring();
	wait_until((count = 1,
		    !RaRdevGetCqeErrInfoList(port, &error, &count) && count));
	check_eq(error.status, RA_WC_REMOTE_ACCESS);
	check_fails(RaSendWrV2(qp, request(RA_WRITE, 1), &doorbell), INVALID);
	finish(peer, 1);
}

Test(roce, trap_28_an_unpolled_queue_fills)
{
	struct channel *peer = start(false);

	for (int i = 0; i < 32765; i++)
		check_ok(RaSendWrV2(qp, request(RA_WRITE, 0), &doorbell));
	ring();
	check_fails(RaSendWrV2(qp, request(RA_WRITE, 0), &doorbell), FULL);
	check_ok(next_status());
	check_ok(RaSendWrV2(qp, request(RA_WRITE, 0), &doorbell));
	finish(peer, 2);
}

Test(roce, trap_29_refuses_atomics_and_a_second_element)
{
	struct channel *peer = start(false);
	struct ra_wr *wr;

	check_violates(RaSendWrV2(qp, request(5, 8), &doorbell), INVALID);
	check_violates(RaSendWrV2(qp, request(6, 8), &doorbell), INVALID);
	wr = request(RA_WRITE, 8);
	wr->sge_count = 2;
	check_violates(RaSendWrV2(qp, wr, &doorbell), INVALID);
	finish(peer, 2);
}

static void loop_back(void)
{
	prepare(1);
	other = own;
	check_ok(RaTypicalQpModify(qp, &own.qp, &own.qp));
}

Test(roce, trap_29_a_bad_key_fails_at_completion)
{
	open_port(false);
	loop_back();
	other.mr.rkey++;
	check_eq(status_of(request(RA_WRITE, 8)), RA_WC_REMOTE_ACCESS);
	other.mr.rkey--;
	check_eq(status_of(request(RA_WRITE, 8)), RA_WC_FLUSHED);

	loop_back();
	own.mr.lkey++;
	check_eq(status_of(request(RA_READ, 8)), RA_WC_LOCAL_PROTECTION);
	loop_back();
	other.mr.addr = (char *) other.mr.addr + 1;
	check_eq(status_of(request(RA_READ, LEN)), RA_WC_REMOTE_ACCESS);
	loop_back();
	check_ok(aclrtFree(own.mr.addr));
	check_eq(status_of(request(RA_READ, 8)), RA_WC_LOCAL_PROTECTION);
	check_ok(npu_sim_bytes(NPU_SIM_NETWORK));
}

Test(roce, fails_for_a_dead_peer_or_when_arranged)
{
	child_kill(start(false));
	check_eq(status_of(request(RA_WRITE, 8)), RA_WC_RETRIES_EXCEEDED);

	loop_back();
	npu_sim_fail_call("RaSendWrV2", 1, FULL);
	check_fails(RaSendWrV2(qp, request(RA_WRITE, 8), &doorbell), FULL);
	npu_sim_fail_copy(2, 0);
	check_ok(status_of(request(RA_WRITE, 8)));
	check_eq(status_of(request(RA_WRITE, 8)), RA_WC_RETRIES_EXCEEDED);
	check_eq(npu_sim_injected(), 2);
}

Test(roce, registers_host_memory_only_by_its_alias)
{
	void *host, *handle;

	open_port(false);
	loop_back();
	host = pinned_buffer(PAGE, 0);
	other.mr = (struct ra_mr){host, PAGE, 7, 0, 0};
	check_fails(RaRegisterMr(port, &other.mr, &handle), FULL);
	check_ok(aclrtHostRegister(host, PAGE, ACL_HOST_REGISTER_MAPPED,
				   &other.mr.addr));
	check_ok(RaRegisterMr(port, &other.mr, &handle));
	check_ok(status_of(request(RA_WRITE, PAGE)));
	check_pattern(host, PAGE, 1);
}

Test(roce, lends_the_port_that_hccl_has_opened)
{
	configure("HCCL=1");
	check_ok(aclrtSetDevice(0));
	check_ok(RaRdevGetHandle(0, &port));
	check_fails(RaInit(&config), RA_EXISTS);
	check_violates(RaRdevDeinit(port, RA_NOTIFY), RA_INVALID);
	check_violates(RaDeinit(&config), RA_INVALID);
	check_ok(npu_sim_leaks());

	loop_back();
	check_ok(RaSendWrV2(qp, request(RA_READ, 8), &doorbell));
	ring();
	wait_until(npu_sim_bytes(NPU_SIM_NETWORK) == 8);
	check_ok(RaPollCq(qp, true, 1, &(struct ra_wc){0}));
}

Test(roce, an_error_of_the_poll_is_positive)
{
	configure("LITE=0");
	open_port(false);
	loop_back();
	check_fails(RaPollCq(qp, true, 1, &(struct ra_wc){0}), 528102);
}

Test(roce, trap_30_one_rank_starts_no_service)
{
	configure("PHYSICAL_IDS=5,3");
	config.phy = 3;
	check_ok(TsdOpen(1, 1));
	check_fails(RaInit(&config), RA_DENIED);
	check_ok(TsdOpen(0, 2));
	check_fails(RaInit(&config), RA_DENIED);
	check_ok(TsdOpen(1, 2));
	check_ok(RaInit(&config));
}

static struct ra_connection open_socket(struct channel *channel,
					uint64_t pattern)
{
	struct ra_connection connection = {.tag = "tag"};

	open_port(false);
	prepare(pattern);
	swap_bytes(channel, &own, &other, sizeof(own));
	check_ok(RaSocketInit(RA_NIC_ON_DEVICE, own.where, &connection.socket));
	connection.ip = other.where.ip;
	return connection;
}

/* How many polls it took, or 0 if ten were not enough. */
static int polls_for_socket(uint32_t role, struct ra_connection *connection)
{
	uint32_t up;

	for (int polls = 1; polls <= 10; polls++) {
		check_ok(RaGetSockets(role, connection, 1, &up));
		if (up)
			return polls;
	}
	return 0;
}

static int polls_for_qp(void)
{
	int status;

	for (int polls = 1; polls <= 10; polls++) {
		check_ok(RaGetQpStatus(qp, &status));
		if (status == RA_STATUS_UP)
			return polls;
		check_eq(status, RA_STATUS_PENDING);
	}
	return 0;
}

static void be_server(struct channel *parent)
{
	struct ra_connection link = open_socket(parent, 2);
	struct ra_listen listen = {link.socket, TCP_PORT, 0, 0};
	struct ra_allow allow = {other.where.ip, 1, "tag"};

	check_ok(RaSocketListenStart(&listen, 1));
	check_fails(RaSocketListenStart(&listen, 1), 128205);
	channel_barrier(parent);
	channel_barrier(parent);
	check_ok(RaSocketWhiteListAdd(link.socket, &allow, 1));
	check_eq(polls_for_socket(RA_SERVER, &link), 4);
	channel_barrier(parent);
	channel_barrier(parent);
	check_ok(RaQpConnectAsync(qp, link.link));
	channel_barrier(parent);
	check_device(own.mr.addr, LEN, channel_swap(parent, 0));

	check_violates(RaSocketDeinit(link.socket), RA_INVALID);
	check_ok(RaSocketBatchClose(
		&(struct ra_close){link.socket, link.link, 0}, 1));
	check_ok(RaSocketListenStop(&listen, 1));
	check_ok(RaSocketDeinit(link.socket));
}

Test(roce, trap_30_set_up_takes_several_polls_and_both_sides)
{
	struct channel *peer = peer_start("SERVER=1", -1, be_server);
	struct ra_connection link = open_socket(peer, 1);
	struct ra_connect call = {link.socket, link.ip, TCP_PORT, "tag"};

	check_ok(RaSocketBatchConnect(&call, 1));
	channel_barrier(peer);
	check_eq(polls_for_socket(RA_CLIENT, &link), 0);
	channel_barrier(peer);
	channel_barrier(peer);
	check_eq(polls_for_socket(RA_CLIENT, &link), 4);

	check_ok(RaQpConnectAsync(qp, link.link));
	check_eq(polls_for_qp(), 0);
	check_violates(RaSendWrV2(qp, request(RA_WRITE, 8), &doorbell),
		       INVALID);
	channel_barrier(peer);
	channel_barrier(peer);
	check_eq(polls_for_qp(), 4);
	check_ok(status_of(request(RA_WRITE, LEN)));
	finish(peer, 1);
}

Test(roce, each_release_has_one_spelling)
{
	void *new = dlopen(built("sim/home/lib64/libhccl_v2.so"), RTLD_NOW);
	void *old = dlopen(built("sim/home-old/lib64/libhccl.so"), RTLD_NOW);
	int (*init)(struct ra_config *);

	check(new &&dlsym(new, "RaCtxInit") && !dlsym(new, "ra_ctx_init"));
	check(old && dlsym(old, "ra_rdev_init_v2") && !dlsym(old, "RaInit"));
	init = dlsym(old, "ra_init");
	check_ok(TsdOpen(0, 2));
	check_ok(init(&config));
	check_eq(npu_sim_calls("RaInit"), 1);
}

/* SPDX-License-Identifier: BSD-2-Clause OR GPL-2.0-only */
/* What the hccp and udma engines assume of the NPU's own ports. */
#include "check/check.h"
#include "device/loader.h"
#include "engine/rdma/hccp.h"
#include "engine/rdma/udma.h"
#include <rdma/fi_rma.h>
#include <stdlib.h>

#define KEY 1

static void need_port(const char *engine)
{
	if ((card->desc.id.soc == NPU_SOC_950) != !strcmp(engine, "udma"))
		job_skip("this chip has no such port");
}

/* Without SDMA, neighbours too must use their ports. */
static struct block connect_by(const char *engine)
{
	struct block block = block_new(NPU_MEM_DEVICE);

	need_port(engine);
	setenv("FI_NPU_ENABLE", engine, 1);
	setenv("FI_NPU_DISABLE", "sdma", 1);
	endpoint_open(card->desc.name);
	endpoint_join();
	block_register(&block, KEY);
	return block;
}

static void put(const struct block *block, size_t offset, size_t len)
{
	START(fi_write, endpoint.ep, block->addr + offset, len,
	      fi_mr_desc(block->mr), 1, offset, KEY, NULL);
}

/* Puts count pieces, at_once at a time. The target looks as soon as it may. */
static void put_pieces(const char *engine, const struct block *block,
		       size_t count, size_t at_once)
{
	static unsigned int seed;
	uint64_t before = endpoint_bytes(engine);
	size_t piece = BLOCK_LEN / count;

	seed++;
	block_fill(block, 0, BLOCK_LEN, job_rank ? 0 : seed);
	job_barrier();
	for (size_t i = 0; !job_rank && i < count; i += at_once) {
		for (size_t k = 0; k < at_once; k++)
			put(block, (i + k) * piece, piece);
		for (size_t k = 0; k < at_once; k++)
			endpoint_finish("put");
	}
	if (!job_rank && endpoint_bytes(engine) - before < BLOCK_LEN)
		job_fail("the data went through the host; FI_LOG_LEVEL=warn "
			 "says why");
	job_barrier();
	if (!block_holds(block, 0, BLOCK_LEN, seed))
		job_fail("a put completed before its data had arrived");
}

static void put_by(const char *engine, size_t count, size_t at_once,
		   unsigned int rounds)
{
	struct block block = connect_by(engine);

	while (rounds--)
		put_pieces(engine, &block, count, at_once);
}

static void matrix_by(const char *engine)
{
	struct block block = connect_by(engine);

	put_pieces(engine, &block, 1, 1);
	MUST(fi_close, &block.mr->fid);
	matrix_run();
}

static void hccp_matrix(void)
{
	matrix_by("hccp");
}

static void hccp_service_id(void)
{
	int32_t logical = card->desc.index;

	put_by("hccp", 1, 1, 1);
	CANN(NULL, aclrtGetLogicDevIdByUserDevId, card->desc.index, &logical);
	if (logical == card->desc.index)
		job_say("but here it equals the logical id; try with "
			"ASCEND_RT_VISIBLE_DEVICES");
}

static void hccp_fresh_key(void)
{
	struct block block = connect_by("hccp");

	put_pieces("hccp", &block, 1, 1);
	if (job_rank) {
		MUST(fi_close, &block.mr->fid);
		block_register(&block, KEY + 1);
	}
	job_barrier();
	if (!job_rank) {
		START(fi_write, endpoint.ep, block.addr, BLOCK_LEN,
		      fi_mr_desc(block.mr), 1, 0, KEY + 1, NULL);
		endpoint_finish("put");
		put(&block, 0, BLOCK_LEN);
		if (!endpoint_wait())
			job_fail("a put to a closed key succeeded");
	}
	job_barrier();
}

/* Opens the port before the provider does. */
static struct npu_hccp_port *open_port(void)
{
	struct rdma_port *port;
	struct npu_fault fault;

	need_port("hccp");
	if (npu_hccp_port_open(
		    &(struct npu_engine_env){.options = &machine.options,
					     .device = card},
		    &port, &fault))
		job_fail("%s", fault.text);
	return container_of(port, struct npu_hccp_port, base);
}

static void hccp_fence(void)
{
	open_port();
	put_by("hccp", 1, 1, 8);
}

static void hccp_shared_card(void)
{
	put_by("hccp", 1, 1, 1);
}

static void hccp_typical_qp(void)
{
	static struct npu_hccp_typical calls;
#define SYMBOL(result, name, other, ...) \
	{#name, #other, offsetof(struct npu_hccp_typical, name), NPU_REQUIRED},
	static const struct npu_symbol symbols[] = {
		NPU_HCCP_TYPICAL_CALLS(SYMBOL)};
	struct npu_library library = {
		.sonames = (const char *const[]){"libra.so", NULL},
		.symbols = symbols,
		.symbol_count = count_of(symbols),
		.table = &calls};
	struct npu_hccp_port *port = open_port();
	struct npu_TypicalQp mine = {0}, both[2];
	struct npu_fault fault;
	void *qp;

	if (npu_library_load(&library, 0))
		job_fail("%s", library.status);
	if (NPU_RA_CALL(calls, &fault, RaTypicalQpCreate, port->rdev, 0,
			NPU_HCCP_RDMA_OP_MODE_EXT, &mine, &qp))
		job_fail("%s", fault.text);
	mine.retryCnt = 7;
	mine.retryTime = 14;
	job_allgather(&mine, sizeof(mine), both);
	if (NPU_RA_CALL(calls, &fault, RaTypicalQpModify, qp, &mine,
			&both[!job_rank]))
		job_fail("%s", fault.text);
}

static void udma_matrix(void)
{
	matrix_by("udma");
}

static void udma_route(void)
{
	put_by("udma", 1, 1, 1);
}

static void udma_doorbell(void)
{
	put_by("udma", 64, 64, 1);
}

static void udma_fence(void)
{
	put_by("udma", 1, 1, 8);
}

static void udma_index(void)
{
	put_by("udma", 4 * NPU_UDMA_QUEUE_DEPTH, 1, 1);
}

static void udma_error(void)
{
	struct block block = connect_by("udma");

	put_pieces("udma", &block, 1, 1);
	if (job_rank)
		MUST(fi_close, &block.mr->fid);
	job_barrier();
	if (!job_rank) {
		put(&block, 0, BLOCK_LEN);
		if (!endpoint_wait())
			job_fail("a put to a closed region succeeded");
	}
	job_barrier();
	if (job_rank)
		block_register(&block, KEY);
	put_pieces("udma", &block, 1, 1);
}

const struct probe port_probes[] = {
	{"hccp-matrix", "the matrix passes over the RoCE ports", hccp_matrix},
	{"hccp-service-id", "the network service takes the user id",
	 hccp_service_id},
	{"hccp-fresh-key", "a closed region's key is not handed out again",
	 hccp_fresh_key},
	{"hccp-fence", "a fenced read completes puts on a borrowed port",
	 hccp_fence},
	{"hccp-typical-qp", "queue pairs connect without the device's sockets",
	 hccp_typical_qp},
	{"udma-matrix", "the matrix passes over the UB ports", udma_matrix},
	{"udma-route", "the chosen EID reaches the peer's", udma_route},
	{"udma-doorbell", "one doorbell starts a batch", udma_doorbell},
	{"udma-fence", "a fenced read lands after earlier data", udma_fence},
	{"udma-index", "RaCtxUpdateCi frees unpolled entries", udma_index},
	{"udma-error", "a refused request fails, and a new queue pair works",
	 udma_error},
	{0},
};

const struct probe shared_card_probes[] = {
	{"hccp-shared-card", "two processes can use one card's port",
	 hccp_shared_card},
	{0},
};

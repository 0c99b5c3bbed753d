/* SPDX-License-Identifier: BSD-2-Clause OR GPL-2.0-only */
/* Memory, queue pairs and requests on a UB port of the 950. */
#include "engine/rdma/udma.h"
#include "device/ascend/ascend.h"
#include "engine/rdma/rdma.h"
#include <limits.h>
#include <rdma/fi_ext_npu.h>

#define SEGMENT_ALIGN (4 * NPU_KIB)
/* As HCCL sets them: the most retries, and 8 seconds. */
#define RNR_RETRIES   7
#define ERROR_TIMEOUT 16
/* How many queue pairs an owner makes in search of a suitable id. */
#define CANDIDATES 256

struct key {
	struct npu_MemKey key;
	uint32_t token;
	uint32_t access;
};

/*
 * The service finds a request's target by its id alone, which other devices
 * use as well. So the initiator says which ids it has imported already.
 */
struct address {
	struct npu_QpKey key;
	uint32_t token;
	uint32_t id;
	struct npu_udma_ids imported;
};

struct qp {
	struct rdma_qp base;
	void *handle;
	bool is_target;
	void *peer;
	uint32_t peer_id;
};

static struct npu_udma_port *port_of(struct rdma_port *port)
{
	return container_of(port, struct npu_udma_port, base);
}

static struct qp *qp_of(struct rdma_qp *qp)
{
	return container_of(qp, struct qp, base);
}

static bool has_id(const struct npu_udma_ids *ids, uint32_t id)
{
	return ids->bits[id / CHAR_BIT % sizeof(ids->bits)] >> id % CHAR_BIT &
	       1;
}

static void flip_id(struct npu_udma_ids *ids, uint32_t id)
{
	ids->bits[id / CHAR_BIT % sizeof(ids->bits)] ^= 1U << id % CHAR_BIT;
}

static int draw_token(uint32_t *token, struct npu_fault *fault)
{
	int ret = npu_random(token, sizeof(*token));

	return ret ? npu_fail(fault, ret, "no random numbers") : 0;
}

/* The port has no write access without read access. */
static uint32_t access_of(const struct npu_local *local)
{
	if (local->access & FI_REMOTE_WRITE)
		return NPU_MEM_SEG_ACCESS_READ | NPU_MEM_SEG_ACCESS_WRITE;
	return local->access & FI_REMOTE_READ ? NPU_MEM_SEG_ACCESS_READ :
						NPU_MEM_SEG_ACCESS_LOCAL_ONLY;
}

/*
 * A segment starts on a page. Small allocations share pages, and a segment must
 * not open its neighbours to peers. The pages are all that an old driver tells.
 */
static int check_first_page(struct npu_udma_port *port,
			    const struct npu_local *local,
			    struct npu_fault *fault)
{
	void *addr = local->addr, *base;
	size_t skew = (uintptr_t) addr % SEGMENT_ALIGN, size;
	int ret;

	if (!skew)
		return 0;
	if (local->is_alias)
		return npu_fail(fault, -FI_EOPNOTSUPP,
				"it does not start on a page");
	ret = CANN_IN(npu_context_of(port->device), fault,
		      aclrtMemGetAddressRange, addr, &base, &size);
	if (ret)
		return ret == -FI_EOPNOTSUPP ? 0 : ret;
	if ((uintptr_t) addr - (uintptr_t) base >= skew)
		return 0;
	return npu_fail(fault, -FI_EOPNOTSUPP,
			"its first page begins outside the allocation");
}

/* Each has a token of its own, so an old key opens no later region. */
static int udma_register(struct rdma_port *port, const struct npu_local *local,
			 struct rdma_mr *mr, struct npu_fault *fault)
{
	void *context = port_of(port)->context;
	struct npu_HccpTokenId token_id = {0};
	size_t skew = (uintptr_t) local->addr % SEGMENT_ALIGN;
	struct npu_MrRegInfoT info;
	struct key key;
	int ret;

	memset(&key, 0, sizeof(key));
	key.access = access_of(local);
	ret = check_first_page(port_of(port), local, fault);
	if (!ret)
		ret = draw_token(&key.token, fault);
	if (!ret)
		ret = RA(fault, RaCtxTokenIdAlloc, context, &token_id,
			 &mr->token_id);
	if (ret)
		return ret;
	/* As the vendor's libraries do, this leaves it to the driver to keep
	 * pages. */
	info = (struct npu_MrRegInfoT){
		.in.mem = {(uintptr_t) local->addr - skew, local->len + skew},
		.in.ub = {.flags = NPU_UB_SEG_PLAIN_TOKEN |
				   NPU_UB_SEG_NOT_PINNED |
				   NPU_UB_SEG_HAS_TOKEN_ID |
				   key.access * NPU_UB_SEG_ACCESS_UNIT,
			  .tokenValue = key.token,
			  .tokenIdHandle = mr->token_id},
	};
	ret = RA(fault, RaCtxLmemRegister, context, &info, &mr->segment.handle);
	if (ret)
		RA(NULL, RaCtxTokenIdFree, context, mr->token_id);
	key.key = info.out.key;
	rdma_pack(&mr->key, &key);
	return ret;
}

static void udma_deregister(struct rdma_port *port, struct rdma_mr *mr,
			    bool is_stale)
{
	void *context = port_of(port)->context;

	RA(NULL, RaCtxLmemUnregister, context, mr->segment.handle);
	RA(NULL, RaCtxTokenIdFree, context, mr->token_id);
}

static int udma_import(struct rdma_port *port, const struct rdma_key *packed,
		       struct rdma_segment *segment, struct npu_fault *fault)
{
	struct npu_MrImportInfoT info = {0};
	struct key key;

	rdma_unpack(packed, &key);
	if (key.key.size > sizeof(key.key.value))
		return npu_fail(fault, -EPROTO, "the key is malformed");
	info.in.key = key.key;
	info.in.ub.flags = (key.access & (NPU_MEM_SEG_ACCESS_READ |
					  NPU_MEM_SEG_ACCESS_WRITE)) *
			   NPU_UB_IMPORT_ACCESS_UNIT;
	info.in.ub.tokenValue = key.token;
	return RA(fault, RaCtxRmemImport, port_of(port)->context, &info,
		  &segment->handle);
}

static void udma_unimport(struct rdma_port *port, struct rdma_segment *segment)
{
	RA(NULL, RaCtxRmemUnimport, port_of(port)->context, segment->handle);
}

static int create(struct npu_udma_port *port, struct address *address,
		  void **handle, struct npu_fault *fault)
{
	struct npu_QpCreateAttr attr = {
		.scqHandle = port->cq,
		.rcqHandle = port->cq,
		.srqHandle = port->cq,
		.sqDepth = NPU_UDMA_QUEUE_DEPTH,
		.rqDepth = NPU_UDMA_QUEUE_DEPTH,
		.transportMode = NPU_CONN_RM,
		.ub = {.mode = NPU_JETTY_MODE_USER_CTL_NORMAL,
		       .flag = NPU_UB_JETTY_SHARES_JFR,
		       .jfsFlag = NPU_UB_JFS_ERROR_SUSPENDS,
		       .tokenIdHandle = port->token_id,
		       .tokenValue = address->token,
		       .rnrRetry = RNR_RETRIES,
		       .errTimeout = ERROR_TIMEOUT,
		       .extMode.sqebbNum = NPU_UDMA_QUEUE_DEPTH},
	};
	struct npu_QpCreateInfo info = {0};
	int ret = RA(fault, RaCtxQpCreate, port->context, &attr, &info, handle);

	address->key = info.key;
	address->id = info.ub.id;
	return ret;
}

/* The rejected ones are held meanwhile, or their ids would come up again. */
static int create_unlike(struct npu_udma_port *port,
			 const struct npu_udma_ids *taken,
			 struct address *address, void **handle,
			 struct npu_fault *fault)
{
	void *rejected[CANDIDATES];
	size_t count = 0;
	int ret = create(port, address, handle, fault);

	while (!ret && has_id(taken, address->id)) {
		rejected[count++] = *handle;
		ret = count < CANDIDATES ?
			      create(port, address, handle, fault) :
			      npu_fail(fault, -FI_ENOSPC,
				       "found no queue pair whose id is "
				       "new to the initiator");
	}
	while (count)
		RA(NULL, RaCtxQpDestroy, rejected[--count]);
	return ret;
}

static int udma_qp_open(struct rdma_port *base, const struct rdma_qp_attr *attr,
			struct rdma_qp_address *ours, struct rdma_qp **opened,
			struct npu_fault *fault)
{
	struct npu_udma_port *port = port_of(base);
	struct qp *qp = calloc(1, sizeof(*qp));
	struct address address, peer = {0};
	int ret;

	if (!qp)
		return npu_fail(fault, -FI_ENOMEM, "out of memory");
	memset(&address, 0, sizeof(address));
	if (attr->initiator) {
		rdma_unpack(attr->initiator, &peer);
	} else {
		npu_guard(&port->lock);
		address.imported = port->imported;
	}
	ret = draw_token(&address.token, fault);
	if (!ret)
		ret = create_unlike(port, &peer.imported, &address, &qp->handle,
				    fault);
	if (ret) {
		free(qp);
		return ret;
	}
	qp->base = (struct rdma_qp){.port = base, .depth = RDMA_DEVICE_DEPTH};
	qp->is_target = attr->initiator;
	rdma_pack(ours, &address);
	*opened = &qp->base;
	return 0;
}

static int udma_qp_connect(struct rdma_qp *base,
			   const struct rdma_qp_address *theirs,
			   struct npu_fault *fault)
{
	struct npu_udma_port *port = port_of(base->port);
	struct npu_QpImportInfoT info = {
		.in.ub = {.type = NPU_TARGET_TYPE_JETTY,
			  .flag = NPU_UB_JETTY_PLAIN_TOKEN,
			  .tpType = NPU_UB_TP_TYPE_CTP}};
	struct qp *qp = qp_of(base);
	struct address peer;
	int ret;

	if (qp->is_target)
		return 0;
	/* Each request names its target, so there is nothing to bind. */
	rdma_unpack(theirs, &peer);
	if (peer.key.size > sizeof(peer.key.value))
		return npu_fail(fault, -EPROTO, "the key is malformed");
	info.in.key = peer.key;
	info.in.ub.tokenValue = peer.token;
	npu_guard(&port->lock);
	if (has_id(&port->imported, peer.id))
		return npu_fail(fault, -FI_EADDRINUSE,
				"another peer's queue pair has the id %u",
				peer.id);
	ret = RA(fault, RaCtxQpImport, port->context, &info, &qp->peer);
	if (ret)
		return ret;
	qp->peer_id = peer.id;
	flip_id(&port->imported, peer.id);
	return 0;
}

static void udma_qp_close(struct rdma_qp *base)
{
	struct npu_udma_port *port = port_of(base->port);
	struct qp *qp = qp_of(base);

	if (qp->peer) {
		RA(NULL, RaCtxQpUnimport, port->context, qp->peer);
		npu_guard(&port->lock);
		flip_id(&port->imported, qp->peer_id);
	}
	RA(NULL, RaCtxQpDestroy, qp->handle);
	free(qp);
}

static void describe(const struct qp *qp, const struct rdma_wr *request,
		     struct npu_SendWrData *wr, struct npu_WrSgeList *buffer)
{
	*buffer = (struct npu_WrSgeList){(uintptr_t) request->addr,
					 request->len, request->local.handle};
	*wr = (struct npu_SendWrData){
		.sges = buffer,
		.numSge = 1,
		.remoteAddr = request->remote_addr,
		.rmemHandle = request->remote.handle,
		.ub = {.opcode = request->opcode == RDMA_READ ?
					 NPU_RA_UB_OPC_READ :
					 NPU_RA_UB_OPC_WRITE,
		       .flags = request->is_fence ?
					NPU_UDMA_FENCE_FLAGS :
					NPU_UB_WR_COMPLETES_IN_ORDER,
		       .remQpHandle = qp->peer},
	};
}

static int udma_post(struct rdma_qp *qp, struct rdma_wr *const *requests,
		     size_t count, struct npu_fault *fault)
{
	struct npu_SendWrResp responses[RDMA_DEVICE_BATCH], *last;
	struct npu_WrSgeList buffers[RDMA_DEVICE_BATCH];
	struct npu_SendWrData wrs[RDMA_DEVICE_BATCH];
	struct rdma_doorbell *doorbell = &requests[count - 1]->doorbell;
	unsigned int taken = 0;
	int ret;

	for (size_t i = 0; i < count; i++)
		describe(qp_of(qp), requests[i], &wrs[i], &buffers[i]);
	ret = RA(fault, RaBatchSendWr, qp_of(qp)->handle, wrs, responses,
		 (unsigned int) count, &taken);
	if (ret)
		return ret;
	/* The library returns 0 after a failure on the device. */
	if (!taken || taken != count)
		return npu_fail(fault, -FI_EIO,
				"RaBatchSendWr took %u of %zu requests", taken,
				count);
	last = &responses[taken - 1];
	doorbell->queue = (last->doorbellInfo.unit & NPU_UB_UNIT_MASK) << 16 |
			  last->doorbellInfo.jettyId;
	doorbell->position = last->doorbellInfo.piVal;
	return 0;
}

static int udma_ring(const void *arg, void *stream, struct npu_fault *fault)
{
	const struct rdma_doorbell *doorbell = arg;
	struct npu_rtUbDbInfo_t info = {
		.dbNum = 1,
		.info = {{.unit = (uint16_t) (doorbell->queue >> 16),
			  .jettyId = (uint16_t) doorbell->queue,
			  .piValue = (uint16_t) doorbell->position}},
	};

	return npu_cann_check("rtUbDbSend",
			      NPU_RA_RAW(npu_ra, rtUbDbSend, &info, stream),
			      fault);
}

static int udma_retire(struct rdma_qp *qp, const struct rdma_doorbell *doorbell,
		       struct npu_fault *fault)
{
	return RA(fault, RaCtxUpdateCi, qp_of(qp)->handle,
		  (uint16_t) doorbell->position);
}

static int udma_check(struct rdma_qp *qp, struct npu_fault *fault)
{
	struct npu_JettyAttr attr = {0};
	unsigned int count = 1;

	/* A query that fails says nothing about the requests. */
	if (RA(NULL, RaCtxQpQueryBatch, &qp_of(qp)->handle, &attr, &count) ||
	    (attr.state != NPU_JETTY_STATE_SUSPENDED &&
	     attr.state != NPU_JETTY_STATE_ERROR))
		return 0;
	npu_fault_set(fault, -FI_EIO,
		      "a request has failed, and stopped its queue pair "
		      "(state %u)",
		      attr.state);
	fault->code = (int) attr.state;
	return -FI_EIO;
}

static const struct rdma_driver driver = {
	.feature = NPU_FEATURE_UDMA,
	.socs = 1U << NPU_SOC_950,
	.open = npu_udma_port_open,
	.close = npu_udma_port_close,
	.reg = udma_register,
	.dereg = udma_deregister,
	.import = udma_import,
	.unimport = udma_unimport,
	.qp_open = udma_qp_open,
	.qp_connect = udma_qp_connect,
	.qp_close = udma_qp_close,
	.post = udma_post,
	.ring = udma_ring,
	.retire = udma_retire,
	.check = udma_check,
};

static int udma_open(const struct npu_engine_env *env,
		     struct npu_engine **engine)
{
	return npu_rdma_open(env, &npu_udma_engine, &driver, engine);
}

const struct npu_engine_ops npu_udma_engine = {
	.path = NPU_PATH_UDMA,
	.reach = FI_NPU_REACH_UDMA,
	.open = udma_open,
	RDMA_NPU_PORT_OPS,
};

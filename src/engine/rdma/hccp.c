/* SPDX-License-Identifier: BSD-2-Clause OR GPL-2.0-only */
/* Memory, queue pairs and requests on the RoCE port of an A2 or an A3. */
#include "engine/rdma/hccp.h"
#include "device/ascend/runtime.h"
#include "engine/rdma/rdma.h"
#include <inttypes.h>
#include <rdma/fi_ext_npu.h>
#include <stdio.h>

struct address {
	struct in_addr ip;
	uint32_t tcp_port;
};

/* The library connects it over a socket, which the two ends know by a tag. */
struct qp {
	struct rdma_qp base;
	void *handle;
	unsigned int role;
	/* Both name the peer and the tag. The first is a server's. */
	struct npu_SocketWlistInfoT invitation;
	struct npu_SocketConnectInfoT dial;
	bool is_expected; /* a server's: the peer is on the white list */
	bool has_dialled; /* a client's */
	void *socket;
};

static struct npu_hccp_port *port_of(struct rdma_port *port)
{
	return container_of(port, struct npu_hccp_port, base);
}

static struct qp *qp_of(struct rdma_qp *qp)
{
	return container_of(qp, struct qp, base);
}

static int hccp_register(struct rdma_port *port, const struct npu_local *local,
			 struct rdma_mr *mr, struct npu_fault *fault)
{
	struct npu_MrInfoT info = {.addr = local->addr,
				   .size = local->len,
				   .access = NPU_RA_ACCESS_LOCAL_WRITE};
	int ret;

	if (local->access & FI_REMOTE_READ)
		info.access |= NPU_RA_ACCESS_REMOTE_READ;
	if (local->access & FI_REMOTE_WRITE)
		info.access |= NPU_RA_ACCESS_REMOTE_WRITE;
	ret = RA(fault, RaRegisterMr, port_of(port)->rdev, &info,
		 &mr->segment.handle);
	mr->segment.key = info.lkey;
	rdma_pack(&mr->key, &info.rkey);
	return ret;
}

static void hccp_deregister(struct rdma_port *port, struct rdma_mr *mr,
			    bool is_stale)
{
	RA(NULL, RaDeregisterMr, port_of(port)->rdev, mr->segment.handle);
}

/*
 * Old firmware answers a registration inside another with that other one, and
 * counts no users, so to end either would end both, or one of HCCL's.
 */
static int hccp_vet(struct rdma_port *port, const struct npu_local *spare,
		    struct npu_fault *fault)
{
	struct rdma_mr first, second;
	int ret = hccp_register(port, spare, &first, fault);

	if (ret)
		return ret;
	ret = hccp_register(port, spare, &second, fault);
	if (!ret && second.segment.key == first.segment.key)
		ret = npu_fail(
			fault, -FI_ENODEV,
			"the firmware merges registrations that overlap");
	else if (!ret)
		hccp_deregister(port, &second, false);
	hccp_deregister(port, &first, false);
	return ret;
}

static int judge(int status, const char *what, struct npu_fault *fault)
{
	if (status == NPU_RA_CONNECTED)
		return 0;
	if (status == NPU_RA_UNCONNECTED || status == NPU_RA_CONNECTING)
		return -FI_EAGAIN;
	return npu_fail(fault, -FI_ETIMEDOUT,
			"the %s did not connect (status %d)", what, status);
}

static int fetch_socket(struct qp *qp, struct npu_fault *fault)
{
	struct npu_SocketInfoT info = {.socketHandle = qp->dial.socketHandle,
				       .remoteIp = qp->dial.remoteIp};
	unsigned int count = 0;
	int ret;

	memcpy(info.tag, qp->dial.tag, sizeof(info.tag));
	ret = RA(fault, RaGetSockets, qp->role, &info, 1, &count);
	if (ret)
		return fault->code == NPU_SOCK_EAGAIN ? -FI_EAGAIN : ret;
	ret = judge(info.status, "port's socket", fault);
	if (!ret)
		qp->socket = info.fdHandle;
	return ret;
}

static void hccp_qp_close(struct rdma_qp *base)
{
	struct qp *qp = qp_of(base);
	/* Lingering for a lost peer would hold up every call, HCCL's too, for 5
	 * s. */
	struct npu_SocketCloseInfoT socket = {
		.socketHandle = qp->dial.socketHandle, .disuseLinger = true};
	struct npu_fault fault;

	RA(NULL, RaQpDestroy, qp->handle);
	if (qp->is_expected)
		RA(NULL, RaSocketWhiteListDel, qp->dial.socketHandle,
		   &qp->invitation, 1);
	/* The device may have taken the peer's call, which needs closing. */
	if (qp->is_expected && !qp->socket)
		fetch_socket(qp, &fault);
	socket.fdHandle = qp->socket;
	if (qp->socket)
		RA(NULL, RaSocketBatchClose, &socket, 1);
	else if (qp->has_dialled)
		RA(NULL, RaSocketBatchAbort, &qp->dial, 1);
	free(qp);
}

static int hccp_qp_open(struct rdma_port *base, const struct rdma_qp_attr *attr,
			struct rdma_qp_address *ours, struct rdma_qp **opened,
			struct npu_fault *fault)
{
	struct npu_hccp_port *port = port_of(base);
	const struct address address = {port->place.localIp.addr,
					port->tcp_port};
	struct qp *qp = calloc(1, sizeof(*qp));
	int ret;

	if (!qp)
		return npu_fail(fault, -FI_ENOMEM, "out of memory");
	ret = RA(fault, RaQpCreate, port->rdev, 0, NPU_HCCP_RDMA_OP_MODE_EXT,
		 &qp->handle);
	if (ret) {
		free(qp);
		return ret;
	}
	qp->base = (struct rdma_qp){.port = base, .depth = RDMA_DEVICE_DEPTH};
	qp->dial.socketHandle = port->sockets;
	snprintf(qp->dial.tag, sizeof(qp->dial.tag), "fi_npu-%016" PRIx64,
		 attr->id);
	memcpy(qp->invitation.tag, qp->dial.tag, sizeof(qp->dial.tag));
	qp->invitation.connLimit = 1;
	qp->role = attr->initiator ? NPU_RA_SERVER : NPU_RA_CLIENT;
	rdma_pack(ours, &address);
	*opened = &qp->base;
	return 0;
}

/* The server does this before it answers, and so before the client does. */
static int approach(struct qp *qp, const struct rdma_qp_address *theirs,
		    struct npu_fault *fault)
{
	struct address peer;
	int ret;

	rdma_unpack(theirs, &peer);
	qp->invitation.remoteIp.addr = qp->dial.remoteIp.addr = peer.ip;
	qp->dial.port = peer.tcp_port;
	if (qp->role == NPU_RA_SERVER) {
		ret = RA(fault, RaSocketWhiteListAdd, qp->dial.socketHandle,
			 &qp->invitation, 1);
		qp->is_expected = !ret;
	} else {
		ret = RA(fault, RaSocketBatchConnect, &qp->dial, 1);
		qp->has_dialled = !ret;
	}
	return ret;
}

static int hccp_qp_connect(struct rdma_qp *base,
			   const struct rdma_qp_address *theirs,
			   struct npu_fault *fault)
{
	struct qp *qp = qp_of(base);
	int status = NPU_RA_UNCONNECTED, ret = 0;

	if (!qp->is_expected && !qp->has_dialled)
		ret = approach(qp, theirs, fault);
	if (!ret && !qp->socket)
		ret = fetch_socket(qp, fault) ?:
			      RA(fault, RaQpConnectAsync, qp->handle,
				 qp->socket);
	if (!ret)
		ret = RA(fault, RaGetQpStatus, qp->handle, &status);
	return ret ? ret : judge(status, "queue pair", fault);
}

/* Only a signalled request frees queue entries, whoever polls for it. */
static int post_one(struct qp *qp, struct rdma_wr *wr, struct npu_fault *fault)
{
	struct npu_SgList buffer = {(uintptr_t) wr->addr, wr->len,
				    wr->local.key};
	struct npu_SendWrV2 send = {
		.bufList = &buffer,
		.bufNum = 1,
		.dstAddr = wr->remote_addr,
		.rkey = wr->remote.key,
		.op = wr->opcode == RDMA_READ ? NPU_RA_WR_RDMA_READ :
						NPU_RA_WR_RDMA_WRITE,
	};
	struct npu_SendWrRsp response = {0};
	int ret;

	if (wr->is_fence)
		send.sendFlag |= NPU_RA_SEND_FENCE;
	if (wr->is_fence || qp->base.port->is_polled)
		send.sendFlag |= NPU_RA_SEND_SIGNALED;
	ret = RA(fault, RaSendWrV2, qp->handle, &send, &response);
	wr->doorbell =
		(struct rdma_doorbell){response.db.dbIndex, response.db.dbInfo};
	return ret;
}

static int hccp_post(struct rdma_qp *qp, struct rdma_wr *const *wrs,
		     size_t count, struct npu_fault *fault)
{
	int ret = 0;

	for (size_t i = 0; i < count && !ret; i++)
		ret = post_one(qp_of(qp), wrs[i], fault);
	return ret;
}

static int hccp_ring(const void *arg, void *stream, struct npu_fault *fault)
{
	const struct rdma_doorbell *doorbell = arg;

	return npu_cann_check("rtRDMADBSend",
			      NPU_RA_RAW(npu_ra, rtRDMADBSend, doorbell->queue,
					 doorbell->position, stream),
			      fault);
}

static int explain(unsigned int status, struct npu_fault *fault)
{
	static const char *const texts[] = {
		[NPU_RDMA_LITE_WC_LOC_PROT_ERR] = "local protection error",
		[NPU_RDMA_LITE_WC_WR_FLUSH_ERR] = "flushed",
		[NPU_RDMA_LITE_WC_REM_ACCESS_ERR] = "remote access error",
		[NPU_RDMA_LITE_WC_RETRY_EXC_ERR] = "the peer does not answer",
	};

	npu_fault_set(
		fault,
		status == NPU_RDMA_LITE_WC_REM_ACCESS_ERR ? -ESTALE : -FI_EIO,
		"RoCE completion: %s (%u)",
		status < count_of(texts) && texts[status] ? texts[status] :
							    "failed",
		status);
	fault->code = (int) status;
	return fault->err;
}

static int hccp_poll(struct rdma_qp *qp, unsigned int *count,
		     struct npu_fault *fault)
{
	struct npu_rdma_lite_wc_v2 entries[RDMA_DEVICE_BATCH];
	int got = npu_ra_is_inherited() ?
			  -EPERM :
			  NPU_RA_RAW(npu_ra, RaPollCq, qp_of(qp)->handle, true,
				     RDMA_DEVICE_BATCH, entries);

	/* Most of its error codes are positive. */
	if (got < 0 || got > RDMA_DEVICE_BATCH)
		return npu_ra_check("RaPollCq", got, fault);
	for (int i = 0; i < got; i++, ++*count) {
		if (entries[i].wc.status)
			return explain(entries[i].wc.status, fault);
	}
	return 0;
}

static const struct rdma_driver driver = {
	.feature = NPU_FEATURE_HCCP,
	.socs = 1U << NPU_SOC_A2 | 1U << NPU_SOC_A3,
	.open = npu_hccp_port_open,
	.close = npu_hccp_port_close,
	.vet = hccp_vet,
	.reg = hccp_register,
	.dereg = hccp_deregister,
	.qp_open = hccp_qp_open,
	.qp_connect = hccp_qp_connect,
	.qp_close = hccp_qp_close,
	.post = hccp_post,
	.ring = hccp_ring,
	.poll = hccp_poll,
};

static int hccp_open(const struct npu_engine_env *env,
		     struct npu_engine **engine)
{
	return npu_rdma_open(env, &npu_hccp_engine, &driver, engine);
}

const struct npu_engine_ops npu_hccp_engine = {
	.path = NPU_PATH_HCCP,
	.reach = FI_NPU_REACH_ROCE,
	.open = hccp_open,
	RDMA_NPU_PORT_OPS,
};

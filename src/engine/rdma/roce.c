/* SPDX-License-Identifier: BSD-2-Clause OR GPL-2.0-only */
/* Queue pairs and work requests on the host's RoCE NIC. */
#include "engine/rdma/roce.h"
#include "engine/rdma/rdma.h"
#include "util/log.h"
#include <rdma/fi_ext_npu.h>

#define COMPLETIONS_AT_ONCE 16
#define BOUNCE_SIZE	    (16 * NPU_KIB)
#define BOUNCE_SLOTS	    128
#define BOUNCE_SHARE	    8
/* Less locked memory than this is better spent on the verbs link. */
#define PIN_LIMIT_LEAST (256 * NPU_KIB)

struct qp {
	struct rdma_qp base;
	struct npu_qp verbs;
	struct npu_rdma_cq cq; /* an initiator's */
	/* A responder's. */
	struct roce_pd *pd;
	uint32_t first_psn; /* that it expected */
	bool is_stopped, has_refused;
};

static struct qp *qp_of(struct rdma_qp *qp)
{
	return container_of(qp, struct qp, base);
}

static void roce_qp_close(struct rdma_qp *base)
{
	struct qp *qp = qp_of(base);

	npu_qp_close(&qp->verbs);
	npu_rdma_cq_close(&qp->cq);
	npu_roce_pd_put(qp->pd);
	free(qp);
}

/*
 * With a CQ of its own, a queue pair that fails leaves no completions behind.
 * An atomic cannot be repeated, so the NIC must see it through an outage.
 */
static int open_initiator(struct roce_port *port, struct qp *qp)
{
	struct npu_qp_attr attr = {.pd = port->base.nic->pd,
				   .cq = &qp->cq,
				   .is_patient = port->base.has_atomics};
	int ret = npu_rdma_cq_open(port->base.nic, RDMA_DEPTH, false, &qp->cq);

	if (ret)
		return ret;
	attr.depth =
		(unsigned int) npu_min(RDMA_DEPTH, (size_t) qp->cq.verbs->cqe);
	return npu_qp_open(port->base.nic, &attr, &qp->verbs);
}

static int open_responder(struct roce_port *port, struct qp *qp, uint64_t pd)
{
	struct npu_qp_attr attr = {
		.cq = &port->cq,
		.depth = 1,
		.access = IBV_ACCESS_REMOTE_READ | IBV_ACCESS_REMOTE_WRITE |
			  (port->base.has_atomics ? IBV_ACCESS_REMOTE_ATOMIC :
						    0)};

	qp->pd = npu_roce_pd_get(port, pd);
	if (!qp->pd)
		return -ESTALE;
	attr.pd = qp->pd->verbs;
	return npu_qp_open(port->base.nic, &attr, &qp->verbs);
}

static int roce_qp_open(struct rdma_port *port, const struct rdma_qp_attr *attr,
			struct rdma_qp_address *address,
			struct rdma_qp **opened, struct npu_fault *fault)
{
	struct qp *qp = calloc(1, sizeof(*qp));
	int ret;

	if (!qp)
		return npu_fail(fault, -FI_ENOMEM, "out of memory");
	ret = attr->initiator ?
		      open_responder(roce_port_of(port), qp, attr->pd) :
		      open_initiator(roce_port_of(port), qp);
	if (ret) {
		roce_qp_close(&qp->base);
		return npu_fail(fault, ret, "%s", fi_strerror(-ret));
	}
	qp->base = (struct rdma_qp){.port = port,
				    .depth = qp->verbs.depth,
				    .inline_size = qp->verbs.inline_size};
	rdma_pack(address, &qp->verbs.name);
	*opened = &qp->base;
	return 0;
}

static int roce_qp_connect(struct rdma_qp *qp,
			   const struct rdma_qp_address *other,
			   struct npu_fault *fault)
{
	struct npu_qp_name name;
	int ret;

	rdma_unpack(other, &name);
	qp_of(qp)->first_psn = name.psn;
	ret = npu_qp_connect(qp->port->nic, &qp_of(qp)->verbs, &name);
	return ret ? npu_fail(fault, ret, "%s", fi_strerror(-ret)) : 0;
}

static bool roce_is_obsolete(struct rdma_qp *qp)
{
	return qp_of(qp)->pd->is_obsolete;
}

/*
 * Only a refused access stops a queue pair that sends nothing. A driver that
 * does not ask its NIC for the next packet's number gives 0 or the first.
 */
static bool roce_stop(struct rdma_qp *base, int32_t *packets)
{
	struct qp *qp = qp_of(base);
	int psn;

	if (!qp->is_stopped)
		qp->has_refused = npu_qp_has_stopped(&qp->verbs);
	qp->is_stopped = true;
	npu_qp_stop(&qp->verbs);
	psn = npu_qp_expected_psn(&qp->verbs);
	if (psn > 0 && (uint32_t) psn != qp->first_psn)
		*packets = (int32_t) (((uint32_t) psn - qp->first_psn) &
				      NPU_PSN_MASK);
	return qp->has_refused;
}

static int post_one(struct qp *qp, struct rdma_wr *wr)
{
	static const enum ibv_wr_opcode opcodes[] = {
		[RDMA_WRITE] = IBV_WR_RDMA_WRITE,
		[RDMA_READ] = IBV_WR_RDMA_READ,
		[RDMA_FETCH_ADD] = IBV_WR_ATOMIC_FETCH_AND_ADD,
		[RDMA_COMPARE_SWAP] = IBV_WR_ATOMIC_CMP_AND_SWP,
	};
	struct ibv_sge sge = {(uintptr_t) wr->addr, wr->len, wr->local.key};
	struct ibv_send_wr *bad,
		send = {.sg_list = &sge,
			.num_sge = 1,
			.opcode = opcodes[wr->opcode],
			.send_flags = IBV_SEND_SIGNALED |
				      (wr->is_inline ? IBV_SEND_INLINE : 0),
			.wr.rdma = {wr->remote_addr, wr->remote.key}};
	bool swaps = wr->opcode == RDMA_COMPARE_SWAP;

	if (swaps || wr->opcode == RDMA_FETCH_ADD) {
		send.wr.atomic.compare_add = swaps ? wr->compare : wr->operand;
		send.wr.atomic.swap = swaps ? wr->operand : 0;
		send.wr.atomic.rkey = wr->remote.key;
	}
	wr->packets = (wr->len - 1) / npu_mtu_bytes(qp->verbs.mtu) + 1;
	return ibv_post_send(qp->verbs.verbs, &send, &bad);
}

static int explain(enum ibv_wc_status status, struct npu_fault *fault)
{
	*fault = npu_rdma_fault(status);
	if (status == IBV_WC_REM_ACCESS_ERR)
		return -ESTALE;
	return npu_rdma_may_be_outage(status) ? -ENOLINK : fault->err;
}

static int roce_poll(struct rdma_qp *qp, unsigned int *count,
		     struct npu_fault *fault)
{
	struct ibv_wc wcs[COMPLETIONS_AT_ONCE];
	int got;

	do {
		got = ibv_poll_cq(qp_of(qp)->cq.verbs, COMPLETIONS_AT_ONCE,
				  wcs);
		for (int i = 0; i < got; i++, ++*count) {
			if (wcs[i].status)
				return explain(wcs[i].status, fault);
		}
	} while (got == COMPLETIONS_AT_ONCE);
	return got < 0 ? explain(IBV_WC_FATAL_ERR, fault) : 0;
}

static int roce_post(struct rdma_qp *qp, struct rdma_wr *const *wrs,
		     size_t count, struct npu_fault *fault)
{
	for (size_t i = 0; i < count; i++) {
		if (post_one(qp_of(qp), wrs[i]))
			return explain(IBV_WC_FATAL_ERR, fault);
	}
	return 0;
}

static int roce_open_bounce(struct rdma_port *port, struct npu_slots *slots)
{
	struct npu_rdma *rdma = port->nic;

	return npu_slots_open(rdma, BOUNCE_SIZE,
			      npu_rdma_afford(rdma, BOUNCE_SHARE, BOUNCE_SIZE,
					      1, BOUNCE_SLOTS),
			      1, NPU_PIN_LOCAL, slots);
}

static void roce_port_close(struct rdma_port *base)
{
	struct roce_port *port = roce_port_of(base);

	npu_roce_close_pds(port);
	npu_rdma_cq_close(&port->cq);
	npu_rdma_put(port->base.nic);
	pthread_mutex_destroy(&port->lock);
	free(port);
}

static int start(struct roce_port *port, const struct npu_engine_env *env)
{
	int ret = npu_rdma_get(env->options, env->device, &port->base.nic);
	struct npu_rdma *rdma = port->base.nic;

	if (ret == -FI_ENODEV)
		NPU_INFO(FI_LOG_DOMAIN,
			 "no RoCE engine: there is no active RoCE v2 port\n");
	if (ret)
		return ret;
	if (rdma->pin_limit < PIN_LIMIT_LEAST) {
		NPU_FALLBACK(no_engine, FI_LOG_DOMAIN,
			     "no RoCE engine, as locked memory is limited to "
			     "%zu KiB (see ulimit -l)\n",
			     rdma->pin_limit / NPU_KIB);
		return -FI_ENODEV;
	}
	port->base = (struct rdma_port){
		.nic = rdma,
		.is_polled = true,
		.has_atomics = env->options->atomics == NPU_ATOMICS_ENGINE &&
			       rdma->limits.atomic_cap != IBV_ATOMIC_NONE,
		.write_max = rdma->write_max,
		.read_max = rdma->port.max_msg_sz};
	ret = npu_rdma_cq_open(rdma, RDMA_DEPTH, false, &port->cq);
	if (ret)
		NPU_FALLBACK(no_engine, FI_LOG_DOMAIN,
			     "no RoCE engine, as it has no completion queue: "
			     "%s\n",
			     fi_strerror(-ret));
	return ret ? -FI_ENODEV : 0;
}

/* It logs a failure itself, and leaves fault alone. */
static int roce_port_open(const struct npu_engine_env *env,
			  struct rdma_port **opened, struct npu_fault *fault)
{
	struct roce_port *port = calloc(1, sizeof(*port));
	int ret;

	if (!port)
		return -FI_ENOMEM;
	pthread_mutex_init(&port->lock, NULL);
	npu_list_init(&port->pds);
	ret = start(port, env);
	if (ret)
		roce_port_close(&port->base);
	else
		*opened = &port->base;
	return ret;
}

static const struct rdma_driver driver = {
	.open = roce_port_open,
	.close = roce_port_close,
	.reg = npu_roce_reg,
	.dereg = npu_roce_dereg,
	.qp_open = roce_qp_open,
	.qp_connect = roce_qp_connect,
	.qp_close = roce_qp_close,
	.post = roce_post,
	.poll = roce_poll,
	.open_bounce = roce_open_bounce,
	.is_outdated = npu_roce_is_outdated,
	.is_obsolete = roce_is_obsolete,
	.stop = roce_stop,
};

static int roce_open(const struct npu_engine_env *env,
		     struct npu_engine **engine)
{
	return npu_rdma_open(env, &npu_roce_engine, &driver, engine);
}

static bool has_atomics(struct npu_engine *engine)
{
	return npu_rdma_context(engine, NULL)->port->has_atomics;
}

/* Rings serve this host better, unless they are switched off. */
static bool copies_for(struct npu_engine *engine, bool same_host)
{
	return !same_host ||
	       !npu_path_allowed(rdma_engine_of(engine)->env.options,
				 NPU_PATH_RING);
}

static bool roce_reaches(struct npu_engine *engine, const struct npu_addr *peer,
			 bool same_host)
{
	return copies_for(engine, same_host) || has_atomics(engine);
}

static bool roce_takes(struct npu_engine *engine,
		       const struct npu_remote *remote,
		       const struct npu_move *move)
{
	if (remote->memory != NPU_MEM_HOST || move->memory != NPU_MEM_HOST ||
	    !remote->peer)
		return false;
	return move->kind == NPU_MOVE_ATOMIC ||
	       copies_for(engine, remote->peer->same_host);
}

/* One element, so that an atomic with a stale key has not half happened. */
static size_t roce_atomic_count(struct npu_engine *engine, enum fi_op op,
				enum fi_datatype datatype, bool fetching)
{
	return has_atomics(engine) &&
	       (datatype == FI_UINT64 || datatype == FI_INT64) &&
	       (op == FI_SUM || op == FI_CSWAP || op == FI_ATOMIC_READ);
}

const struct npu_engine_ops npu_roce_engine = {
	.path = NPU_PATH_ROCE,
	.memory = NPU_MEM_HOST,
	.reach = FI_NPU_REACH_ROCE,
	.open = roce_open,
	.reaches = roce_reaches,
	.takes = roce_takes,
	.atomic_count = roce_atomic_count,
	RDMA_ENGINE_OPS,
};

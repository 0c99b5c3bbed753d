/* SPDX-License-Identifier: BSD-2-Clause OR GPL-2.0-only */
/* The RoCE port of A2 and A3. */
#include "core/device.h"
#include "core/stream.h"
#include "net/queue.h"
#include <arpa/inet.h>
#include <errno.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#define INVALID	       (RA_INVALID + RA_IN_RDMA)
#define MAX_INTERFACES 8
#define MAX_QP_MODE    4
#define MAX_LEN	       (1U << 31)
#define SLOTS	       32768
#define MAX_UNPOLLED   (32767 - 2)
#define QPN_LIMIT      (1U << 24)
#define INDEX_SHIFT    32
#define DOORBELL_BASE  64

struct qp {
	struct sim_queue queue;
	int mode;
	struct sim_target target;
	/* While it connects over a socket. */
	const void *link;
	unsigned int polls;

	struct sim_requests completions;
	uint32_t signaled, polled;
	/* The library's thread has seen an error, which it tells once. */
	bool refuses;
	uint32_t untold_error;
};

static struct sim_port *find_port(const void *handle)
{
	return sim_node_find(SIM_OBJ_PORT, handle, NULL);
}

static struct qp *find_qp(const void *handle)
{
	return sim_node_find(SIM_OBJ_QP, handle, NULL);
}

void npu_sim_set_board(enum npu_sim_board board)
{
	sim_lock();
	sim_set_caller(__func__);
	if (!sim_network_start())
		sim->network->board = board;
	sim_unlock();
}

/* A program may ask this just to learn whether it has a session. */
aclError sim_RaGetIfnum(struct ra_interface_query *query, uint32_t *count)
{
	struct sim_nic *nic;

	if (!query || !count)
		return sim_null_in(RA_IN_OTHER);
	nic = sim_nic_at(query->phy, query->position);
	if (!nic)
		return RA_INVALID + RA_IN_OTHER;
	if (!nic->session)
		return sim_error(RA_INVALID + RA_IN_OTHER, "no session");
	if (query->all && sim_old_driver())
		return sim_error(RA_UNSUPPORTED + RA_IN_OTHER,
				 "old firmware lists only the device's port");
	*count = sim->config.soc == SIM_950 ? 0 : 2 + query->all;
	return 0;
}

static struct ra_interface interface_of(uint32_t phy, uint32_t address)
{
	enum npu_sim_board board = sim->network->board;
	struct ra_interface entry = {.family = AF_INET,
				     .ip.v4.s_addr = htonl(address),
				     .mask.s_addr = htonl(0xf8000000)};

	/* The oldest firmware gives no names. */
	if (!sim_old_driver())
		snprintf(entry.name, sizeof(entry.name), "%s%u",
			 board == NPU_SIM_BONDED_DIES ? "bond" : "eth",
			 board == NPU_SIM_PCIE_CARD ? 0 : phy);
	return entry;
}

/*
 * The port's IPv4 address comes last. Before it stand its IPv6 address and,
 * among all interfaces, the other die's port, so that taking the first fails.
 */
aclError sim_RaGetIfaddrs(struct ra_interface_query *query,
			  struct ra_interface *list, uint32_t *count)
{
	uint32_t present, address;
	aclError ret = sim_RaGetIfnum(query, &present);

	if (ret)
		return ret;
	if (!list || !count || !*count || *count < present ||
	    *count > MAX_INTERFACES)
		return sim_invalid(RA_IN_OTHER, "NULL list, or a bad count");
	*count = present;
	if (!present)
		return 0;
	address = sim_port_address(sim_nic_of(query->phy)->session->device);
	if (query->all)
		*list++ = interface_of(query->phy ^ 1, address ^ 1);
	list[0] = list[1] = interface_of(query->phy, address);
	list[0].family = AF_INET6;
	inet_pton(AF_INET6, "fe80::1", &list[0].ip.v6);
	return 0;
}

aclError sim_find_port_nic(struct ra_port where, int position,
			   struct sim_nic **nic)
{
	*nic = sim_find_nic(where.phy, position);
	if (!*nic)
		return RA_INVALID;
	if (sim->config.soc == SIM_950 || where.family != AF_INET ||
	    ntohl(where.ip.v4.s_addr) !=
		    sim_port_address((*nic)->session->device))
		return sim_error(RA_WRONG_ADDRESS,
				 "the device has no such RoCE address");
	return sim_check_device((*nic)->session->device);
}

void sim_open_port(struct sim_nic *nic, bool lite_thread)
{
	nic->port =
		sim_node_new(sizeof(*nic->port), SIM_OBJ_PORT, nic->session);
	nic->port->lite_thread = lite_thread;
}

/* Unlike the other calls, this one returns a plain errno. */
aclError sim_RaRdevGetHandle(uint32_t phy, void **handle)
{
	struct sim_nic *nic = sim_nic_of(phy);

	if (!handle)
		return sim_violation(-EINVAL, "a pointer argument is NULL");
	if (!nic || !nic->port)
		return -ENODEV;
	*handle = nic->port->node.handle;
	return 0;
}

aclError sim_RaRdevInitV2(struct ra_port_options options, struct ra_port where,
			  void **handle)
{
	struct sim_nic *nic;
	aclError ret = sim_find_port_nic(where, options.position, &nic);

	if (ret)
		return ret;
	if (!handle || options.notify != RA_NOTIFY)
		return sim_invalid(RA_IN_INIT, "NULL result, or no notify");
	if (nic->port)
		return sim_violation(RA_EXISTS, "the port is open already");
	sim_open_port(nic, !options.no_lite_thread);
	*handle = nic->port->node.handle;
	return 0;
}

aclError sim_RaRdevDeinit(void *handle, uint32_t notify)
{
	struct sim_node *port =
		sim_node_find_unused(SIM_OBJ_PORT, handle, NULL);

	if (!port)
		return RA_INVALID;
	if (notify != RA_NOTIFY)
		return sim_invalid(RA_IN_INIT, "not the port's notify type");
	sim->network->nics[port->device->user].port = NULL;
	sim_node_free(port);
	return 0;
}

aclError sim_RaRdevGetSupportLite(void *handle, int *lite)
{
	if (!lite)
		return sim_null_in(RA_IN_RDMA);
	*lite = sim->config.lite;
	return find_port(handle) ? 0 : INVALID;
}

aclError sim_RaRdevGetPortStatus(void *handle, int *active)
{
	struct sim_port *port = find_port(handle);

	if (!port)
		return INVALID;
	if (!active)
		return sim_null_in(RA_IN_RDMA);
	*active = !sim_check_device(port->node.device);
	return 0;
}

aclError sim_RaRdevGetCqeErrInfoList(void *handle, struct ra_qp_error *list,
				     uint32_t *count)
{
	struct sim_port *port = find_port(handle);
	struct sim_queue *queue;
	uint32_t found = 0;
	struct qp *qp;

	if (!port)
		return INVALID;
	if (!list || !count || !*count || *count > 128)
		return sim_invalid(RA_IN_RDMA, "NULL list, or a bad count");
	LIST_FOREACH (queue, &sim->network->queues, entry) {
		qp = (struct qp *) queue;
		if (queue->node.parent != &port->node || !qp->untold_error ||
		    found == *count)
			continue;
		list[found++] = (struct ra_qp_error){
			.status = qp->untold_error,
			.qpn = queue->receiver->number,
		};
		qp->untold_error = 0;
	}
	*count = found;
	return 0;
}

static struct sim_memory *find_around(const struct sim_port *port,
				      uintptr_t addr)
{
	struct sim_memory *memory;

	LIST_FOREACH (memory, &sim->network->memories, entry) {
		if (memory->node.parent == &port->node &&
		    addr - memory->window->addr < memory->window->size)
			return memory;
	}
	return NULL;
}

aclError sim_RaRegisterMr(const void *port_handle, struct ra_mr *info,
			  void **handle)
{
	struct sim_port *port = find_port(port_handle);
	struct sim_window window = {0};
	struct sim_memory *memory;
	aclError ret;

	if (!port)
		return INVALID;
	if (!info || !handle)
		return sim_null_in(RA_IN_RDMA);
	if (info->access & RA_REMOTE_WRITE && !(info->access & RA_LOCAL_WRITE))
		return sim_invalid(RA_IN_RDMA,
				   "remote write needs local write");
	window.addr = (uintptr_t) info->addr;
	window.size = info->size;
	window.access = info->access | SIM_LOCAL_READ;
	memory = sim->config.merges_memory ? find_around(port, window.addr) :
					     NULL;
	ret = memory ? 0 : sim_memory_new(&port->node, &window, &memory);
	if (ret)
		return ret;
	info->lkey = info->rkey = memory->window->number;
	*handle = memory->node.handle;
	return 0;
}

aclError sim_RaDeregisterMr(const void *port_handle, void *handle)
{
	struct sim_port *port = find_port(port_handle);
	struct sim_memory *memory =
		port ? sim_node_find(SIM_OBJ_NET_MEMORY, handle, &port->node) :
		       NULL;

	if (!memory)
		return INVALID;
	sim_memory_free(memory);
	return 0;
}

/* The library looks only while it is owed a signaled completion. */
static bool poll_one(struct qp *qp, struct ra_wc *wc)
{
	struct sim_request *request = TAILQ_FIRST(&qp->completions);

	if (!request || qp->polled == qp->signaled)
		return false;
	TAILQ_REMOVE(&qp->completions, request, entry);
	*wc = (struct ra_wc){
		.id = request->id,
		.status = request->status,
		.opcode = request->reading ? RA_WC_READ : RA_WC_WRITE,
		.len = request->reading ? request->len : 0,
		.qpn = qp->queue.receiver->number,
	};
	qp->queue.retired = request->position;
	free(request);
	return true;
}

static void run_lite_thread(struct qp *qp)
{
	struct ra_wc wc;

	for (; poll_one(qp, &wc); qp->polled++) {
		if (wc.status && wc.status != RA_WC_FLUSHED) {
			qp->refuses = true;
			qp->untold_error = wc.status;
		}
	}
}

static void complete(struct sim_queue *queue, struct sim_request *request)
{
	const struct sim_port *port = (struct sim_port *) queue->node.parent;
	struct qp *qp = (struct qp *) queue;

	if (request->signaled || request->status)
		TAILQ_INSERT_TAIL(&qp->completions, request, entry);
	else
		free(request);
	if (port->lite_thread)
		run_lite_thread(qp);
}

aclError sim_RaQpCreate(void *port_handle, int type, int mode, void **handle)
{
	struct sim_port *port = find_port(port_handle);
	struct qp *qp;

	if (!port)
		return INVALID;
	if (!handle || type || mode < 0 || mode > MAX_QP_MODE)
		return sim_invalid(RA_IN_RDMA, "bad result, type or mode");
	qp = sim_queue_new(sizeof(*qp), SIM_OBJ_QP, &port->node, QPN_LIMIT);
	if (!qp)
		return RA_FULL + RA_IN_RDMA;
	qp->queue.complete = complete;
	qp->mode = mode;
	TAILQ_INIT(&qp->completions);
	*handle = qp->queue.node.handle;
	return 0;
}

/* The IPv4-mapped form. */
static void make_gid(uint32_t address, uint8_t gid[16])
{
	const uint32_t words[4] = {0, 0, htonl(0xffff), htonl(address)};

	memcpy(gid, words, sizeof(words));
}

static uint32_t address_in(const uint8_t gid[16])
{
	uint8_t expected[16];
	uint32_t word;

	memcpy(&word, gid + 12, sizeof(word));
	make_gid(ntohl(word), expected);
	return memcmp(gid, expected, sizeof(expected)) ? 0 : ntohl(word);
}

static uint32_t first_psn(uint32_t qpn)
{
	return qpn * 2654435761U >> 8;
}

aclError sim_RaTypicalQpCreate(void *port, int type, int mode,
			       struct ra_qp_name *name, void **handle)
{
	const struct sim_receiver *receiver;
	aclError ret = name ? sim_RaQpCreate(port, type, mode, handle) :
			      sim_null_in(RA_IN_RDMA);

	if (ret)
		return ret;
	receiver = find_qp(*handle)->queue.receiver;
	name->qpn = receiver->number;
	name->psn = first_psn(name->qpn);
	name->gid_index = 3;
	make_gid(receiver->address, name->gid);
	return 0;
}

static void listen_to(struct qp *qp, uint32_t address, uint32_t number)
{
	qp->target.address = address;
	qp->target.peer = sim_peer_get(address);
	qp->queue.receiver->peer_address = address;
	qp->queue.receiver->peer_number = number;
}

/* Nothing is sent, so a wrong remote name shows only in the first request. */
aclError sim_RaTypicalQpModify(void *handle, struct ra_qp_name *local,
			       struct ra_qp_name *remote)
{
	struct qp *qp = find_qp(handle);

	if (!qp)
		return INVALID;
	if (!local || !remote || local->qpn != qp->queue.receiver->number ||
	    qp->link)
		return sim_invalid(RA_IN_RDMA, "not this queue pair's name");
	if (local->retry_count > 7 || local->retry_time > 31 ||
	    local->service_level > 7 || local->traffic_class > 255)
		return sim_invalid(RA_IN_RDMA, "an attribute is out of range");
	if (qp->target.number)
		return 0;
	listen_to(qp, address_in(remote->gid), remote->qpn);
	qp->target.number = remote->psn == first_psn(remote->qpn) ?
				    remote->qpn :
				    SIM_ANY_QUEUE;
	return 0;
}

aclError sim_RaQpConnectAsync(void *handle, const void *link)
{
	struct qp *qp = find_qp(handle);
	uint32_t address;

	if (!qp)
		return INVALID;
	if (qp->link || qp->target.number)
		return sim_violation(RA_EXISTS + RA_IN_RDMA, "connected twice");
	if (sim_link_offer(link, qp->queue.node.device,
			   qp->queue.receiver->number, &address))
		return INVALID;
	qp->link = link;
	listen_to(qp, address, SIM_ANY_QUEUE);
	return 0;
}

aclError sim_RaGetQpStatus(void *handle, int *status)
{
	struct qp *qp = find_qp(handle);
	uint32_t offered;

	if (!qp)
		return INVALID;
	if (!status)
		return sim_null_in(RA_IN_RDMA);
	if (qp->link && !qp->target.number) {
		offered = sim_link_offered(qp->link);
		if (offered && qp->polls++ >= SIM_PENDING_POLLS)
			qp->target.number = offered;
	}
	if (qp->target.number)
		*status = RA_STATUS_UP;
	else
		*status = qp->link ? RA_STATUS_PENDING : RA_STATUS_NONE;
	return 0;
}

aclError sim_RaQpDestroy(void *handle)
{
	struct qp *qp = find_qp(handle);
	struct sim_request *request, *next;

	if (!qp)
		return INVALID;
	for (request = TAILQ_FIRST(&qp->completions); request; request = next) {
		next = TAILQ_NEXT(request, entry);
		free(request);
	}
	sim_peer_put(qp->target.peer);
	sim_queue_free(&qp->queue);
	return 0;
}

static aclError check_host_access(const struct qp *qp)
{
	if (!qp)
		return INVALID;
	if (sim->config.lite &&
	    (qp->mode == RA_QP_OP || qp->mode == RA_QP_OP_EXT))
		return 0;
	return sim_error(RA_UNSUPPORTED + RA_IN_RDMA,
			 "the host reaches only lite queues of mode 2 or 4");
}

static aclError check_wr(const struct qp *qp, const struct ra_wr *wr)
{
	if (wr->sges->len > MAX_LEN || wr->sge_count > 1)
		return sim_invalid(RA_IN_RDMA, "one element of at most 2 GiB");
	if (wr->opcode != RA_WRITE && wr->opcode != RA_READ)
		return sim_invalid(RA_IN_RDMA, "opcode %#x is not served",
				   wr->opcode);
	if (wr->flags & ~(RA_FENCE | RA_SIGNALED))
		return sim_invalid(RA_IN_RDMA, "flags %#x are not emulated",
				   wr->flags);
	if (!qp->target.number)
		return sim_invalid(RA_IN_RDMA, "the queue pair is not up");
	if (qp->refuses)
		return sim_error(INVALID, "an earlier request has failed");
	if (qp->signaled - qp->polled >= MAX_UNPOLLED ||
	    qp->queue.posted - qp->queue.retired >= SLOTS)
		return sim_error(RA_FULL + RA_IN_RDMA, "the queue is full");
	return 0;
}

aclError sim_RaSendWrV2(void *handle, struct ra_wr *wr,
			struct ra_doorbell *doorbell)
{
	struct qp *qp = find_qp(handle);
	struct sim_request request;
	aclError ret;

	if (!wr || !wr->sges || !doorbell)
		return sim_null_in(RA_IN_RDMA);
	ret = check_host_access(qp) ?: check_wr(qp, wr);
	if (ret)
		return ret;
	request = (struct sim_request){
		.target = qp->target,
		.id = wr->id,
		.local_addr = wr->sges->addr,
		.local_key = wr->sges->lkey,
		.len = wr->sge_count ? wr->sges->len : 0,
		.remote_addr = wr->remote_addr,
		.remote_key = wr->rkey,
		.reading = wr->opcode == RA_READ,
		.signaled = wr->flags & RA_SIGNALED,
	};
	qp->signaled += request.signaled;
	qp->queue.posted++;
	sim_queue_post(&qp->queue, &request, NULL);
	doorbell->index = DOORBELL_BASE + qp->queue.node.device->phy;
	doorbell->info = (qp->queue.posted & UINT16_MAX) << INDEX_SHIFT |
			 qp->queue.receiver->number;
	return 0;
}

/* An error is positive too, so only its size tells it from a count. */
aclError sim_RaPollCq(void *handle, bool send, uint32_t count,
		      struct ra_wc *list)
{
	struct qp *qp = find_qp(handle);
	aclError ret = list ? check_host_access(qp) : sim_null_in(RA_IN_RDMA);
	uint32_t found = 0;

	if (ret || !send)
		return ret;
	while (found < count && poll_one(qp, &list[found]))
		found++;
	qp->polled += found;
	return found;
}

aclError sim_rtRDMADBSend(uint32_t index, uint64_t info, aclrtStream stream)
{
	if (sim->config.soc == SIM_950)
		return sim_unsupported("this chip has no RoCE doorbell");
	if (index != (uint32_t) (DOORBELL_BASE + sim_current_device()->phy))
		return sim_bad_param("not a doorbell of the current device");
	return sim_queue_ring(SIM_OBJ_QP, info % QPN_LIMIT, info >> INDEX_SHIFT,
			      stream);
}

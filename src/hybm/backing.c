/* SPDX-License-Identifier: BSD-2-Clause OR GPL-2.0-only */
#include "hybm/backing.h"
#include "ctl/call.h"
#include "util/fd.h"
#include "util/log.h"
#include "util/system.h"
#include <stdlib.h>

#define REVOKE_TIMEOUT_MS 2000

struct importer {
	struct npu_list entry;
	struct npu_addr addr;
	struct npu_port
		via; /* a copy: our endpoint may close before the region does */
	bool has_table;
	struct npu_call *call;
};

static struct npu_ranges *set_of(struct npu_hybm *hybm,
				 const struct npu_backing *backing)
{
	return backing->fd < 0 ? &hybm->backings : &hybm->shared_backings;
}

static int export(struct npu_hybm *hybm, const struct npu_ipc_range *range,
		  int own_fd, struct npu_backing **exported)
{
	struct npu_backing *backing = calloc(1, sizeof(*backing));
	int ret;

	if (!backing)
		return -FI_ENOMEM;
	ret = npu_ipc_export(
		hybm->ipc, range,
		hybm->options->ipc_pid_check ? 0 : NPU_IPC_NO_PID_CHECK,
		&backing->name);
	if (ret) {
		free(backing);
		return ret;
	}
	backing->users = 1;
	backing->fd = own_fd;
	npu_list_init(&backing->importers);
	npu_ranges_insert(set_of(hybm, backing), &backing->range, range->addr,
			  range->len);
	*exported = backing;
	return 0;
}

int npu_backing_export(struct npu_hybm *hybm, const struct npu_ipc_range *range,
		       struct npu_backing **backing)
{
	return export(hybm, range, -1, backing);
}

int npu_backing_export_shared(struct npu_hybm *hybm,
			      const struct npu_ipc_range *range,
			      struct npu_backing **backing)
{
	return export(hybm, range, range->fd, backing);
}

struct npu_backing *npu_backing_find(struct npu_hybm *hybm, const void *addr,
				     size_t len)
{
	struct npu_range *range =
		npu_ranges_covering(&hybm->backings, addr, len);

	return range ? container_of(range, struct npu_backing, range) : NULL;
}

struct npu_backing *npu_backing_get(struct npu_hybm *hybm,
				    const struct npu_local *local)
{
	struct npu_backing *backing =
		npu_backing_find(hybm, local->addr, local->len);
	struct npu_ipc_range range;
	int ret;

	if (backing) {
		backing->users++;
		return backing;
	}
	if (local->memory == NPU_MEM_HOST)
		return NULL;
	ret = npu_ipc_extent(hybm->ipc, local->addr, local->len, &range);
	if (!ret)
		ret = npu_backing_export(hybm, &range, &backing);
	if (ret)
		NPU_WARN_ONCE(FI_LOG_MR,
			      "device memory that cannot be exported is staged "
			      "through the host: %s\n",
			      fi_strerror(-ret));
	return backing;
}

static int note_importer(struct npu_backing *backing,
			 const struct npu_request *request, bool has_table)
{
	const struct npu_addr *addr = &request->in->wire.from;
	struct importer *importer;

	npu_list_foreach (importer, &backing->importers, entry) {
		if (!memcmp(&importer->addr, addr, sizeof(*addr))) {
			importer->has_table &= has_table;
			return 0;
		}
	}
	importer = malloc(sizeof(*importer));
	if (!importer)
		return -FI_ENOMEM;
	*importer = (struct importer){
		.addr = *addr, .via = *request->port, .has_table = has_table};
	npu_list_append(&backing->importers, &importer->entry);
	return 0;
}

int npu_backing_grant(struct npu_hybm *hybm, struct npu_backing *backing,
		      struct npu_ipc_peer *peer, bool has_table,
		      struct npu_request *request)
{
	const struct npu_addr *ours = &request->port->addr,
			      *theirs = &request->in->wire.from;
	struct npu_ipc_name name;
	int fd, ret;

	if (backing->name.memory == NPU_MEM_DEVICE) {
		peer->other_server = !npu_device_same_server(
			&ours->device, &theirs->device,
			npu_addr_may_share_host(ours, theirs));
		ret = note_importer(backing, request, has_table);
	} else {
		ret = request->local ? 0 : -FI_EOPNOTSUPP;
	}
	if (!ret)
		ret = npu_ipc_offer(hybm->ipc, &backing->name, peer, &name);
	while (!ret && name.method < peer->first_method)
		ret = npu_ipc_fallback(hybm->ipc, &name, &name);
	if (!ret)
		ret = npu_ipc_grant(hybm->ipc, &name, peer, &fd);
	/* Or it would grow with every process that ever came. */
	npu_ipc_distrust(hybm->ipc, &backing->name);
	if (ret)
		return ret;
	if (fd >= 0)
		npu_message_add_fd(&request->out, fd);
	npu_message_put(&request->out, &name);
	return 0;
}

/* All the calls are under way together, so the limit holds for any number of
 * them. */
static void revoke(struct npu_list *importers,
		   const struct npu_revoke_body *body)
{
	uint64_t deadline = npu_deadline(REVOKE_TIMEOUT_MS);
	struct importer *importer;

	npu_list_foreach (importer, importers, entry) {
		importer->call =
			npu_call_new(&importer->via, &importer->addr,
				     NPU_SERVICE_REVOKE, NPU_ROUTE_ANY);
		if (!importer->call)
			continue;
		npu_message_put(&importer->call->request, body);
		if (npu_call_poll(importer->call, 0) != -FI_EAGAIN) {
			npu_call_free(importer->call);
			importer->call = NULL;
		}
	}
	npu_list_foreach_safe (importer, importers, entry) {
		if (importer->call &&
		    npu_call_poll(importer->call, npu_ms_until(deadline)) ==
			    -FI_EAGAIN)
			NPU_WARN(FI_LOG_MR,
				 "%s did not give up its import of a closed "
				 "region in time\n",
				 npu_addr_text(&importer->addr).str);
		npu_call_free(importer->call);
		free(importer);
	}
}

/* Those with our table see for themselves that a slice has gone. The others
 * stay listed, as they keep the mapping. */
static void copy_importers_without_table(struct npu_backing *backing,
					 struct npu_list *copies)
{
	struct importer *importer, *copy;

	npu_list_foreach (importer, &backing->importers, entry) {
		copy = importer->has_table ? NULL : malloc(sizeof(*copy));
		if (copy) {
			*copy = *importer;
			npu_list_append(copies, &copy->entry);
		}
	}
}

void npu_backing_put(struct npu_hybm *hybm, struct npu_backing *backing)
{
	struct npu_revoke_body body = {backing->name.id, false};
	struct npu_list importers;

	npu_list_init(&importers);
	pthread_mutex_lock(&hybm->lock);
	body.unmap = !--backing->users;
	if (body.unmap) {
		npu_ranges_remove(set_of(hybm, backing), &backing->range);
		npu_list_splice(&importers, &backing->importers);
	} else {
		copy_importers_without_table(backing, &importers);
	}
	pthread_mutex_unlock(&hybm->lock);

	if (!npu_list_empty(&importers))
		revoke(&importers, &body);
	if (body.unmap) {
		npu_ipc_destroy(hybm->ipc, &backing->name);
		npu_fd_close(&backing->fd);
		free(backing);
	}
}

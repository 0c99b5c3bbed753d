/* SPDX-License-Identifier: BSD-2-Clause OR GPL-2.0-only */
#include "hybm/backing.h"
#include "ctl/call.h"
#include "hybm/owner.h"
#include "util/fd.h"
#include "util/log.h"
#include "util/system.h"

#define REVOKE_TIMEOUT_MS 2000

struct importer {
	struct npu_list entry;
	struct npu_addr addr;
	struct npu_ctl_ep via; /* a copy, as our endpoint may close first */
	bool has_table;
	struct npu_call *call;
};

static struct npu_ranges *set_of(struct npu_hybm *hybm,
				 const struct npu_backing *backing)
{
	return backing->fd < 0 ? &hybm->backings : &hybm->shared_backings;
}

static struct npu_backing *backing_new(struct npu_hybm *hybm,
				       struct npu_device *device,
				       const struct npu_ipc_range *range,
				       int own_fd)
{
	struct npu_backing *backing = calloc(1, sizeof(*backing));

	if (!backing)
		return NULL;
	backing->id = ++hybm->last_backing;
	backing->device = device;
	backing->users = 1;
	backing->fd = own_fd;
	npu_list_init(&backing->importers);
	npu_list_init(&backing->off_host);
	npu_ranges_insert(set_of(hybm, backing), &backing->range, range->addr,
			  range->len);
	return backing;
}

/* Drops a reference to a backing that no peer has been told of. */
static void discard(struct npu_hybm *hybm, struct npu_backing *backing)
{
	if (--backing->users)
		return;
	npu_ranges_remove(set_of(hybm, backing), &backing->range);
	free(backing);
}

static int give_name(struct npu_hybm *hybm, struct npu_backing *backing,
		     const struct npu_ipc_range *range)
{
	struct npu_ipc *ipc = npu_hybm_ipc(hybm, backing->device);

	if (!ipc)
		return -FI_ENOMEM;
	return npu_ipc_export(
		ipc, range,
		hybm->options->ipc_pid_check ? 0 : NPU_IPC_NO_PID_CHECK,
		&backing->name);
}

int npu_backing_export(struct npu_hybm *hybm, struct npu_device *device,
		       const struct npu_ipc_range *range, int own_fd,
		       struct npu_backing **exported)
{
	struct npu_backing *backing = backing_new(hybm, device, range, own_fd);
	int ret;

	if (!backing)
		return -FI_ENOMEM;
	ret = give_name(hybm, backing, range);
	if (ret)
		discard(hybm, backing);
	else
		*exported = backing;
	return ret;
}

struct npu_backing *npu_backing_find(struct npu_hybm *hybm, const void *addr,
				     size_t len)
{
	struct npu_range *range =
		npu_ranges_covering(&hybm->backings, addr, len);

	return range ? container_of(range, struct npu_backing, range) : NULL;
}

static int cannot_export(int err)
{
	NPU_FALLBACK(no_export, FI_LOG_MR,
		     "device memory that cannot be exported takes a slower "
		     "path: %s\n",
		     fi_strerror(-err));
	return -FI_EOPNOTSUPP;
}

static struct npu_backing *hold(struct npu_hybm *hybm, const void *addr,
				size_t len)
{
	struct npu_backing *backing = npu_backing_find(hybm, addr, len);

	if (backing)
		backing->users++;
	return backing;
}

/* Makes room for one more. The array doubles at each power of two. */
static int make_room(struct npu_backings *many)
{
	struct npu_backing **all;

	if (many->count & (many->count - 1))
		return 0;
	all = reallocarray(many->all, 2 * many->count + 1, sizeof(*all));
	if (!all)
		return -FI_ENOMEM;
	many->all = all;
	return 0;
}

/* Appends the backing in which a range starts. */
static int add_block(struct npu_hybm *hybm, struct npu_device *device,
		     const void *addr, size_t len, struct npu_backings *many)
{
	struct npu_ipc *ipc = npu_hybm_ipc(hybm, device);
	struct npu_backing *backing;
	struct npu_ipc_range range;
	int ret = ipc ? npu_ipc_extent(ipc, addr, len, &range) : -FI_ENOMEM;

	if (ret)
		return ret;
	if (make_room(many))
		return -FI_ENOMEM;
	backing = hold(hybm, range.addr, range.len);
	if (!backing) {
		backing = backing_new(hybm, device, &range, -1);
		if (!backing)
			return -FI_ENOMEM;
		backing->first_byte = addr;
	}
	many->all[many->count++] = backing;
	return 0;
}

struct npu_backing *npu_backing_get(struct npu_hybm *hybm,
				    const struct npu_local *local,
				    struct npu_backings *many)
{
	struct npu_backing *backing = hold(hybm, local->addr, local->len);
	uintptr_t at = (uintptr_t) local->addr, end = at + local->len;
	int ret = 0;

	if (backing || !local->device)
		return backing;
	while (at < end && !(ret = add_block(hybm, local->device, (void *) at,
					     end - at, many)))
		at = many->all[many->count - 1]->range.end;
	if (!ret && many->count > 1)
		return NULL;
	if (ret) {
		cannot_export(ret);
		while (many->count)
			discard(hybm, many->all[--many->count]);
	}
	backing = many->count ? many->all[0] : NULL;
	free(many->all);
	*many = (struct npu_backings){0};
	return backing;
}

static int compare_to_backing(const void *addr, const void *element)
{
	const struct npu_range *range =
		&(*(struct npu_backing *const *) element)->range;

	return (*(const uint64_t *) addr >= range->end) -
	       (*(const uint64_t *) addr < range->start);
}

struct npu_backing *npu_backings_at(const struct npu_backings *many,
				    uint64_t addr)
{
	struct npu_backing **found =
		many->count ? bsearch(&addr, many->all, many->count,
				      sizeof(*many->all), compare_to_backing) :
			      NULL;

	return found ? *found : NULL;
}

static struct importer *find_importer(struct npu_list *importers,
				      const struct npu_addr *addr)
{
	struct importer *importer;

	npu_list_foreach (importer, importers, entry) {
		if (!memcmp(&importer->addr, addr, sizeof(*addr)))
			return importer;
	}
	return NULL;
}

static int note_importer(struct npu_backing *backing,
			 const struct npu_ctl_request *request, bool has_table)
{
	const struct npu_addr *addr = &request->in->wire.from;
	struct importer *importer = find_importer(&backing->importers, addr);

	if (importer) {
		importer->has_table &= has_table;
		return 0;
	}
	importer = malloc(sizeof(*importer));
	if (!importer)
		return -FI_ENOMEM;
	*importer = (struct importer){
		.addr = *addr, .via = *request->ep, .has_table = has_table};
	npu_list_append(&backing->importers, &importer->entry);
	return 0;
}

/* The application may have mapped other blocks there since it registered. */
static int export_late(struct npu_hybm *hybm, struct npu_backing *backing)
{
	struct npu_ipc *ipc = npu_hybm_ipc(hybm, backing->device);
	struct npu_ipc_range range;
	int ret = npu_ipc_extent(
		ipc, backing->first_byte,
		backing->range.end - (uintptr_t) backing->first_byte, &range);

	if (ret)
		return ret;
	if ((uintptr_t) range.addr != backing->range.start ||
	    (uintptr_t) range.addr + range.len != backing->range.end)
		return -ESTALE;
	return give_name(hybm, backing, &range);
}

/* Only now is it known which two devices are concerned. */
static int admit_device(struct npu_hybm *hybm, struct npu_backing *backing,
			struct npu_import_request *body,
			const struct npu_ctl_request *request)
{
	const struct npu_device_id *ours = &backing->device->desc.id;
	bool same_host = npu_addr_may_share_host(&request->ep->addr,
						 &request->in->wire.from);
	int ret;

	if (!npu_device_can_map(ours, &body->device, same_host))
		return -FI_EHOSTUNREACH;
	ret = backing->name.id ? 0 : export_late(hybm, backing);
	if (ret)
		return cannot_export(ret);
	body->importer.other_server =
		!npu_device_same_server(ours, &body->device, same_host);
	if (!body->has_table && npu_list_empty(&backing->off_host))
		npu_list_append(&hybm->off_host, &backing->off_host);
	return note_importer(backing, request, body->has_table);
}

int npu_backing_grant(struct npu_hybm *hybm, struct npu_backing *backing,
		      struct npu_import_request *body,
		      struct npu_ctl_request *request)
{
	struct npu_ipc *ipc = npu_hybm_ipc(hybm, backing->device);
	struct npu_import_reply reply = {.backing = backing->id};
	struct npu_ipc_peer *peer = &body->importer;
	int fd, ret;

	if (!backing->device && !request->local)
		return -FI_EOPNOTSUPP;
	/* A mapping of the caller's may be freed once it closes, but not while
	 * a peer has it mapped too. The heap gives its pages back by itself. */
	if (backing->device)
		ret = admit_device(hybm, backing, body, request);
	else
		ret = backing->fd < 0 ? 0 :
					note_importer(backing, request, true);
	if (ret)
		return ret;
	ret = npu_ipc_offer(ipc, &backing->name, peer, &reply.name);
	while (!ret && reply.name.method < peer->first_method)
		ret = npu_ipc_fallback(ipc, &reply.name, &reply.name);
	if (!ret)
		ret = npu_ipc_grant(ipc, &reply.name, peer, &fd);
	/* Otherwise the trust list would grow with every process that asked. */
	npu_ipc_distrust(ipc, &backing->name);
	if (ret)
		return ret;
	backing->was_granted = true;
	if (fd >= 0)
		npu_message_add_fd(&request->out, fd);
	npu_message_put(&request->out, &reply);
	return 0;
}

static void on_overdue(const struct importer *importer)
{
	if (importer->has_table) {
		NPU_WARN(FI_LOG_MR,
			 "%s did not give up its import of a closed region in "
			 "time\n",
			 npu_addr_text(&importer->addr).str);
		return;
	}
	NPU_WARN(FI_LOG_MR,
		 "waiting for %s to finish its copies to or from our device "
		 "memory; it may be stopped\n",
		 npu_addr_text(&importer->addr).str);
	npu_call_poll(importer->call, -1);
}

/* All the calls are under way together, so the limit holds for any number of
 * them. */
static void revoke(struct npu_list *importers,
		   const struct npu_revoke_body *body, uint64_t deadline,
		   bool is_needed)
{
	struct importer *importer;

	npu_list_foreach (importer, importers, entry) {
		importer->call =
			npu_call_new(&importer->via, &importer->addr,
				     NPU_SERVICE_REVOKE, NPU_ROUTE_ANY);
		if (!importer->call)
			continue;
		npu_message_put(&importer->call->request, body);
		if (npu_call_poll(importer->call, 0) != -FI_EAGAIN)
			npu_call_end(&importer->call);
	}
	npu_list_foreach_safe (importer, importers, entry) {
		if (importer->call &&
		    npu_call_poll(importer->call, npu_ms_until(deadline)) ==
			    -FI_EAGAIN &&
		    is_needed)
			on_overdue(importer);
		npu_call_free(importer->call);
		free(importer);
	}
}

/* Takes over an importer that is in no list. */
static void add_once(struct npu_list *importers, struct importer *importer)
{
	if (find_importer(importers, &importer->addr))
		free(importer);
	else
		npu_list_append(importers, &importer->entry);
}

/*
 * Drops a reference, and lists whom to tell. Returns whether it was the last.
 * Those with our table see for themselves that a slice has gone. The others
 * stay listed, as they keep the mapping.
 */
static bool drop_ref(struct npu_hybm *hybm, struct npu_backing *backing,
		     struct npu_list *to_tell)
{
	struct importer *importer, *copy;

	if (!--backing->users) {
		npu_ranges_remove(set_of(hybm, backing), &backing->range);
		npu_list_remove(&backing->off_host);
		while ((importer = npu_list_pop(&backing->importers,
						struct importer, entry)))
			add_once(to_tell, importer);
		return true;
	}
	npu_list_foreach (importer, &backing->importers, entry) {
		copy = importer->has_table ? NULL : malloc(sizeof(*copy));
		if (copy) {
			*copy = *importer;
			add_once(to_tell, copy);
		}
	}
	return false;
}

static void destroy(struct npu_hybm *hybm, struct npu_backing *backing)
{
	if (backing->name.id)
		npu_ipc_destroy(npu_hybm_ipc(hybm, backing->device),
				&backing->name);
	npu_fd_close(&backing->fd);
	free(backing);
}

static void put_some(struct npu_hybm *hybm, struct npu_backing **some,
		     size_t count, uint64_t deadline)
{
	bool on_device = some[0]->device;
	struct npu_revoke_body body = {0};
	struct npu_list importers;

	npu_list_init(&importers);
	pthread_mutex_lock(&hybm->lock);
	for (size_t i = 0; i < count; i++) {
		body.backings[i] = some[i]->id;
		body.unmap |= (uint64_t) drop_ref(hybm, some[i], &importers)
			      << i;
	}
	pthread_mutex_unlock(&hybm->lock);

	revoke(&importers, &body, deadline, on_device);
	for (size_t i = 0; i < count; i++) {
		if (body.unmap >> i & 1)
			destroy(hybm, some[i]);
	}
}

void npu_backing_put(struct npu_hybm *hybm, struct npu_backing *backing)
{
	/* No harm comes of host memory that a peer unmaps late. */
	put_some(hybm, &backing, 1,
		 npu_deadline(backing->device ? REVOKE_TIMEOUT_MS :
						NPU_CALL_PATIENCE_MS));
}

/* Each call has its own time limit, until one of them has been missed. */
void npu_backings_put(struct npu_hybm *hybm, struct npu_backings *many)
{
	uint64_t deadline = 0;

	for (size_t i = 0; i < many->count; i += NPU_REVOKE_MAX) {
		if (!i || npu_ms_until(deadline))
			deadline = npu_deadline(REVOKE_TIMEOUT_MS);
		put_some(hybm, many->all + i,
			 npu_min(many->count - i, NPU_REVOKE_MAX), deadline);
	}
	free(many->all);
}

void npu_backings_recall(struct npu_hybm *hybm)
{
	struct npu_backings many = {0};
	struct npu_backing *backing;

	pthread_mutex_lock(&hybm->lock);
	npu_list_foreach (backing, &hybm->off_host, off_host) {
		if (make_room(&many))
			break;
		backing->users++;
		many.all[many.count++] = backing;
	}
	pthread_mutex_unlock(&hybm->lock);
	npu_backings_put(hybm, &many);
}

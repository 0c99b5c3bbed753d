/* SPDX-License-Identifier: BSD-2-Clause OR GPL-2.0-only */
#include "core/share.h"
#include "core/device.h"
#include <sys/mman.h>
#include <unistd.h>

#define RECORD_MASK ((1U << SIM_RECORD_BITS) - 1)

_Static_assert(sizeof(struct sim_record) <= SIM_RECORD_SIZE, "record too big");

static struct sim_record *map_record(int fd, uint32_t index)
{
	return sim_store_map(fd, sim_record_offset(index & RECORD_MASK),
			     SIM_RECORD_SIZE);
}

static struct sim_record *claim_record(uint32_t *index)
{
	struct sim_record *record;

	for (;;) {
		*index = sim->store->header->next_record++ & RECORD_MASK;
		record = map_record(sim->store->id.fd, *index);
		if (!record || record->state == SIM_SHARE_GONE)
			return record;
		sim_store_unmap(record, SIM_RECORD_SIZE, false);
	}
}

aclError sim_share_new(const struct sim_device *device, size_t page_size,
		       enum sim_share_kind kind, bool trust_all,
		       struct sim_share *share)
{
	struct sim_record *record;

	share->name = (struct sim_share_name){.store = sim->store->id};
	record = claim_record(&share->name.record);
	if (!record)
		return sim_no_memory("mmap: %m");
	record->kind = kind;
	record->phy = device->phy;
	record->page_size = page_size;
	record->part_count = 0;
	record->size = 0;
	record->trust_all = trust_all;
	record->holders = 1;
	share->record = record;
	return 0;
}

void sim_share_add(struct sim_share *share, uint64_t offset, size_t size)
{
	struct sim_record *record = share->record;

	record->parts[record->part_count].offset = offset;
	record->parts[record->part_count++].size = size;
	record->size += size;
}

void sim_share_publish(struct sim_share *share)
{
	share->record->state = SIM_SHARE_OPEN;
}

static bool is_listed(const struct sim_record *record, uint32_t sdid,
		      int32_t pid)
{
	for (uint32_t i = record->trusted_count; i--;) {
		if (record->trusted[i].pid == pid &&
		    record->trusted[i].sdid == sdid)
			return true;
	}
	return false;
}

aclError sim_share_trust(struct sim_share *share, uint32_t sdid,
			 const int32_t *pids, size_t count)
{
	struct sim_record *record = share->record;
	uint32_t used;

	for (size_t i = 0; i < count; i++) {
		if (is_listed(record, sdid, pids[i]))
			continue;
		used = record->trusted_count;
		if (used == SIM_MAX_TRUSTED)
			return sim_refused("the trust list is full");
		record->trusted[used].sdid = sdid;
		record->trusted[used].pid = pids[i];
		record->trusted_count = used + 1;
	}
	return 0;
}

bool sim_share_has_live_viewer(const struct sim_share *share)
{
	const struct sim_record *record = share->record;
	struct sim_store_id id;

	for (uint32_t i = 0; i < record->viewer_count; i++) {
		id.nonce = record->viewers[i].nonce;
		id.pid = record->viewers[i].pid;
		id.fd = record->viewers[i].fd;
		if (id.nonce && sim_store_exists(&id))
			return true;
	}
	return false;
}

void sim_share_revoke(struct sim_share *share)
{
	share->record->state = SIM_SHARE_GONE;
	sim_store_unmap(share->record, SIM_RECORD_SIZE, true);
	share->record = NULL;
}

bool sim_share_release(struct sim_share *share)
{
	bool last;

	share->record->state = SIM_SHARE_WITHDRAWN;
	last = atomic_fetch_sub(&share->record->holders, 1) == 1;
	sim_store_unmap(share->record, SIM_RECORD_SIZE, last);
	share->record = NULL;
	return last;
}

bool sim_share_is_ours(const struct sim_share_name *name)
{
	const struct sim_store_id *own = &sim->store->id;

	if (name->store.nonce)
		return name->store.nonce == own->nonce;
	return name->store.pid == own->pid && name->store.fd == own->fd;
}

static bool hold_record(struct sim_record *record)
{
	uint32_t holders = record->holders;

	while (holders) {
		if (atomic_compare_exchange_weak(&record->holders, &holders,
						 holders + 1))
			return true;
	}
	return false;
}

/* -1 if the table is full; the owner then cannot tell that we are here. */
static int sign_in(struct sim_record *record)
{
	const struct sim_store_id *own = &sim->store->id;
	uint64_t vacant;
	uint32_t count;

	for (uint32_t i = 0; i < SIM_MAX_VIEWERS; i++) {
		vacant = 0;
		if (!atomic_compare_exchange_strong(&record->viewers[i].nonce,
						    &vacant, own->nonce))
			continue;
		record->viewers[i].pid = own->pid;
		record->viewers[i].fd = own->fd;
		count = record->viewer_count;
		while (count <= i &&
		       !atomic_compare_exchange_weak(&record->viewer_count,
						     &count, i + 1))
			;
		return i;
	}
	return -1;
}

static void unmap_view(struct sim_view *view, bool discard)
{
	sim_store_unmap(view->bytes, view->size, discard);
	sim_store_unmap(view->record, SIM_RECORD_SIZE, discard);
	sim_store_unmap(view->owner, sizeof(*view->owner), false);
}

/* The first mapping takes the addresses; the later parts replace its tail. */
static aclError map_parts(int fd, struct sim_view *view)
{
	const struct sim_record *record = view->record;
	size_t done = record->parts[0].size, size;

	view->bytes = sim_store_map(fd, record->parts[0].offset, view->size);
	if (!view->bytes)
		return sim_no_memory("mmap: %m");
	for (uint32_t i = 1; i < record->part_count; i++, done += size) {
		size = record->parts[i].size;
		if (mmap(view->bytes + done, size, PROT_READ | PROT_WRITE,
			 MAP_SHARED | MAP_FIXED, fd,
			 record->parts[i].offset) == MAP_FAILED)
			return sim_no_memory("mmap: %m");
	}
	return 0;
}

static aclError map_view(int fd, struct sim_view *view)
{
	struct sim_record *record = map_record(fd, view->name.record);
	aclError ret;

	view->record = record;
	if (!record)
		return sim_no_memory("mmap: %m");
	if (record->state != SIM_SHARE_OPEN || record->kind != view->kind)
		return sim_refused("the owner does not share this memory");
	view->size = record->size;
	view->page_size = record->page_size;
	view->phy = record->phy;
	ret = map_parts(fd, view);
	if (ret)
		return ret;
	if (!hold_record(record))
		return sim_refused("the owner has freed this memory");
	view->viewer = sign_in(record);
	return 0;
}

aclError sim_view_open(const struct sim_share_name *name,
		       enum sim_share_kind kind, struct sim_view *view)
{
	aclError ret;
	int fd;

	*view = (struct sim_view){.name = *name, .kind = kind};
	fd = sim_store_open(&name->store, &view->owner);
	if (fd < 0)
		return sim_refused("the owner has gone, or is another user's");
	view->name.store.nonce = view->owner->nonce;
	ret = map_view(fd, view);
	close(fd);
	if (ret)
		unmap_view(view, false);
	return ret;
}

void sim_view_close(struct sim_view *view)
{
	struct sim_record *record = view->record;
	bool last = false;

	if (record->state != SIM_SHARE_GONE) {
		if (view->viewer >= 0)
			record->viewers[view->viewer].nonce = 0;
		last = atomic_fetch_sub(&record->holders, 1) == 1;
	}
	unmap_view(view, last);
}

bool sim_view_is_remote(const struct sim_view *view)
{
	return view->owner->server != sim->config.server;
}

static aclError check_reach(const struct sim_view *view,
			    const struct sim_device *device)
{
	const struct sim_config *config = &sim->config;

	if (view->owner->soc != config->soc)
		return sim_refused("the owner has another kind of chip");
	if (!sim_view_is_remote(view))
		return sim_check_linked(device->phy, view->phy);
	if (config->soc != SIM_A3 || config->pod == SIM_NO_POD ||
	    config->pod != view->owner->pod)
		return sim_refused("server %u is not in this super-pod",
				   view->owner->server);
	if (view->kind == SIM_SHARE_VMM)
		return sim_refused("only a fabric handle crosses servers");
	return 0;
}

static bool is_trusted(const struct sim_view *view,
		       const struct sim_device *device)
{
	const struct sim_record *record = view->record;
	int32_t pid = sim_bare_tgid();

	if (view->kind == SIM_SHARE_FABRIC)
		return record->trust_all ||
		       is_listed(record, SIM_WHOLE_POD, pid);
	if (is_listed(record, sim_sdid(device), pid))
		return true;
	return !sim_view_is_remote(view) &&
	       (record->trust_all || is_listed(record, SIM_THIS_SERVER, pid));
}

aclError sim_view_admit(const struct sim_view *view,
			const struct sim_device *device)
{
	aclError ret = check_reach(view, device);

	if (!ret && !is_trusted(view, device))
		return sim_refused("bare tgid %d is not on the trust list",
				   sim_bare_tgid());
	return ret;
}

aclError sim_view_check(const struct sim_view *view)
{
	bool outlives_owner =
		view->kind == SIM_SHARE_VMM || view->kind == SIM_SHARE_FABRIC;

	if (view->owner->lost & 1U << view->phy)
		return sim_error(ACL_ERROR_RT_LINK_ERROR,
				 "the owner's device is lost");
	if (view->record->state == SIM_SHARE_GONE ||
	    (!outlives_owner && !sim_store_is_alive(view->owner)))
		return sim_error(ACL_ERROR_RT_SYS_DMA,
				 "the owner has freed this memory, or ended");
	return 0;
}

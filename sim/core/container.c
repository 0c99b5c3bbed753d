/* SPDX-License-Identifier: BSD-2-Clause OR GPL-2.0-only */
/*
 * On A2 and A3 a VMM handle names a card by the exporter's logical id, and an
 * export by its number on that card. The importer reads the id as one of its
 * own container, where it may be another card.
 */
#include "core/device.h"
#include "core/seat.h"
#include "core/share.h"
#include <unistd.h>

struct search {
	const struct sim_device *importer;
	enum sim_share_kind kind;
	int phy;
	uint32_t number;
};

static bool open_if_wanted(const struct search *search,
			   const struct sim_share_name *name,
			   struct sim_view *view)
{
	if (sim_view_open(name, search->kind, view))
		return false;
	if (view->phy == search->phy &&
	    view->record->number == search->number &&
	    !sim_view_admit(view, search->importer))
		return true;
	sim_view_close(view);
	return false;
}

static bool search_process(const struct search *search, uint32_t pid,
			   struct sim_view *view)
{
	struct sim_share_name name = {0};
	struct sim_header *header;
	uint32_t count;
	int fd = sim_store_open_of(pid, &name.store, &header);

	if (fd < 0)
		return false;
	close(fd);
	name.record = header->first_record;
	count = header->next_record - name.record;
	sim_store_unmap(header, sizeof(*header), false);

	for (; count; count--, name.record++) {
		name.record %= 1U << SIM_RECORD_BITS;
		if (open_if_wanted(search, &name, view))
			return true;
	}
	return false;
}

static aclError search_card(const struct search *search, struct sim_view *view)
{
	uint32_t pid;

	for (unsigned int seat = 0; seat < sim->config.max_processes; seat++) {
		pid = sim_seat_holder(search->phy, seat);
		if (pid && pid != sim->store->id.pid &&
		    search_process(search, pid, view))
			return 0;
	}
	return sim_refused("the handle means physical device %d here, which "
			   "has no export %u for this process",
			   search->phy, search->number);
}

/* Closes @view, and opens what its handle means in this container. */
static aclError reopen_by_logical_id(const struct sim_device *device,
				     struct sim_view *view)
{
	struct search search = {device, view->kind, 0, view->record->number};
	int logical = view->record->logical;

	sim_view_close(view);
	if (logical >= sim->config.logical_count)
		return sim_refused("this container has no logical device %d",
				   logical);
	search.phy = sim->config.phy_of_logical[logical];
	return search_card(&search, view);
}

static bool means_another_card(const struct sim_view *view)
{
	int logical = view->record->logical;

	return sim->config.soc != SIM_950 && !sim_view_is_remote(view) &&
	       (logical >= sim->config.logical_count ||
		sim->config.phy_of_logical[logical] != view->phy);
}

aclError sim_view_open_handle(const struct sim_share_name *name,
			      enum sim_share_kind kind,
			      const struct sim_device *device,
			      struct sim_view *view)
{
	aclError ret = sim_view_open(name, kind, view);

	if (!ret && means_another_card(view))
		ret = reopen_by_logical_id(device, view);
	return ret;
}

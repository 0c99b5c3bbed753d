/* SPDX-License-Identifier: BSD-2-Clause OR GPL-2.0-only */
/* The owner's side of regions: one in each kind of memory, new in each round.
 */
#include "workload/actor.h"

uint32_t region_count(void)
{
	return ledger->settings.devices ? MEMORY_DEVICE + 1 : MEMORY_MAPPED + 1;
}

uint64_t region_key(uint32_t owner, uint32_t region)
{
	return (ledger->round.key_base * ACTORS_MAX + owner) * REGIONS_MAX +
	       region;
}

size_t slice_offset(uint32_t initiator)
{
	return COUNTER_LEN + initiator * ledger->round.slice_len;
}

size_t region_len(void)
{
	return slice_offset(ledger->actors);
}

static void region_open_one(uint32_t region, enum memory memory)
{
	struct region_record *record = &self->account->regions[region];
	struct buffer *buffer = &self->regions[region].buffer;

	memset(record, 0, offsetof(struct region_record, model) + COUNTER_LEN);
	record->memory = memory;
	fill(record->model + COUNTER_LEN, region_len() - COUNTER_LEN,
	     random_u64() | 1);
	*buffer = buffer_alloc(self->node, memory, region_len());
	buffer_store(buffer, record->model, buffer->len);
	check_ok(fi_mr_reg(self->node->domain, buffer->addr, buffer->len,
			   REMOTE_ACCESS, 0, region_key(self->index, region), 0,
			   &self->regions[region].mr, NULL));
}

/* A key that is used again may then name another kind of memory. */
void regions_open(void)
{
	size_t first = random_below(region_count());

	for (uint32_t region = 0; region < region_count(); region++)
		region_open_one(region, (first + region) % region_count());
}

void region_close(uint32_t region)
{
	struct region_record *record = &self->account->regions[region];

	if (!self->regions[region].mr)
		return;
	record->closing_at = tick();
	check_ok(fi_close(&self->regions[region].mr->fid));
	record->closed_at = tick();
	self->regions[region].mr = NULL;
	buffer_poison(&self->regions[region].buffer);
}

/* Each value below the count was fetched, unless its initiator left first. */
static void verify_counter(struct region_record *record, const char *bytes)
{
	bool all_stay = true;
	uint64_t count;

	for (uint32_t actor = 0; actor < ledger->actors; actor++)
		all_stay &= !leaves(actor);
	memcpy(&count, bytes, sizeof(count));
	check(all_stay ? count == record->adds : count <= record->adds);
	for (size_t value = 0; value < LENGTH(record->fetched); value++) {
		if (value >= count || all_stay)
			check_eq(record->fetched[value], value < count);
	}
	check_zero(bytes + sizeof(count), COUNTER_LEN - sizeof(count));
}

static void verify_region(uint32_t region)
{
	struct region_record *record = &self->account->regions[region];
	const char *bytes = buffer_load(&self->regions[region].buffer);

	if (record->closed_at) {
		if (!is_poison(bytes, region_len()))
			fail("region %u, in %s memory, changed after its close",
			     region, memory_name(record->memory));
		return;
	}
	verify_counter(record, bytes);
	for (uint32_t actor = 0; actor < ledger->actors; actor++) {
		if (!leaves(actor) &&
		    memcmp(bytes + slice_offset(actor),
			   record->model + slice_offset(actor),
			   ledger->round.slice_len) != 0)
			fail("region %u lacks what actor %u did to it", region,
			     actor);
	}
}

void regions_verify(void)
{
	for (uint32_t region = 0; region < region_count(); region++)
		verify_region(region);
}

void regions_free(void)
{
	for (uint32_t region = 0; region < region_count(); region++) {
		region_close(region);
		buffer_free(self->node, &self->regions[region].buffer);
	}
}

/* SPDX-License-Identifier: BSD-2-Clause OR GPL-2.0-only */
#include "hybm/table.h"
#include "util/hash.h"

#define READ_TRIES 64

static size_t bucket_of(uint64_t key)
{
	return npu_hash_mix(key) % NPU_TABLE_BUCKETS;
}

static struct npu_record *begin_change(struct npu_table *table, uint64_t id)
{
	struct npu_record *record = &table->records[id % NPU_TABLE_RECORDS];

	atomic_fetch_add(&table->sequence, 1);
	atomic_fetch_add(&record->generation, 1);
	npu_fence(memory_order_release);
	return record;
}

static void end_change(struct npu_table *table)
{
	atomic_fetch_add(&table->sequence, 1);
}

void npu_table_add(struct npu_table *table, const struct npu_slice_info *info)
{
	struct npu_record *record = begin_change(table, info->id);
	_Atomic uint32_t *bucket = &table->buckets[bucket_of(info->key)];

	record->info = *info;
	if (info->has_key) {
		record->next = *bucket;
		*bucket = (uint32_t) (record - table->records) + 1;
	}
	end_change(table);
}

void npu_table_set_counter(struct npu_table *table, uint64_t id,
			   uint32_t counter)
{
	begin_change(table, id)->info.counter = counter;
	end_change(table);
}

void npu_table_remove(struct npu_table *table, uint64_t id)
{
	struct npu_record *record = begin_change(table, id);
	_Atomic uint32_t *link = &table->buckets[bucket_of(record->info.key)];

	if (record->info.has_key) {
		while (&table->records[*link - 1] != record)
			link = &table->records[*link - 1].next;
		*link = record->next;
	}
	record->info = (struct npu_slice_info){0};
	end_change(table);
}

/* A change under way can send this astray, or round in circles. */
static const struct npu_record *
walk(const struct npu_table *table, struct npu_slice_ref ref, uint32_t sequence)
{
	const struct npu_record *record;

	if (ref.is_id) {
		record = npu_table_record(table, ref.value);
		return ref.value && record->info.id == ref.value ? record :
								   NULL;
	}
	for (uint32_t link = table->buckets[bucket_of(ref.value)];
	     link && table->sequence == sequence; link = record->next) {
		record = npu_table_record(table, link - 1);
		if (record->info.key == ref.value)
			return record;
	}
	return NULL;
}

int npu_table_find(const struct npu_table *table, struct npu_slice_ref ref,
		   struct npu_slice_info *info, uint32_t *generation)
{
	const struct npu_record *record;
	uint32_t sequence;

	for (int tries = 0; tries < READ_TRIES; tries++) {
		sequence = table->sequence;
		record = walk(table, ref, sequence);
		if (record) {
			*info = record->info;
			*generation = record->generation;
		}
		npu_fence(memory_order_acquire);
		if (!(sequence & 1) && table->sequence == sequence)
			return record ? 0 : -FI_ENOKEY;
		npu_cpu_relax();
	}
	return -FI_EAGAIN;
}

/* SPDX-License-Identifier: BSD-2-Clause OR GPL-2.0-only */
#include "hybm/table.h"
#include "support/check.h"
#include "util/hash.h"

#define ITEMS 200

static struct npu_table *table;
static uint64_t keys[ITEMS];

/* The keys fall into two buckets, so that chains are long. */
static void set_up(void)
{
	uint64_t key = 0;

	check_ok(npu_table_create(&table));
	for (size_t i = 0; i < ITEMS; keys[i++] = key++) {
		while (i % 4 && npu_hash_mix(key) % NPU_TABLE_FIRST_RECORDS > 1)
			key++;
	}
}

TestSuite(table, .init = set_up, .fini = check_no_leaks);

/* Every field follows from the id, so that a torn copy shows. */
static struct npu_slice_info info_for(uint64_t id)
{
	size_t item = (uint32_t) id;

	return (struct npu_slice_info){.id = id,
				       .key = keys[item],
				       .origin = id * 3,
				       .addr = id * 5,
				       .len = id * 7,
				       .backing = id * 11,
				       .has_key = item % 7 != 1};
}

static bool is_whole(const struct npu_slice_info *info)
{
	struct npu_slice_info want = info_for(info->id);

	return !memcmp(info, &want, offsetof(struct npu_slice_info, counter));
}

static void check_item(size_t item, uint64_t id, uint32_t counter)
{
	struct npu_slice_info info;
	uint32_t generation;
	int ret = npu_table_find(table, (struct npu_slice_ref){keys[item], 0},
				 &info, &generation);

	check_eq(ret, id && info_for(id).has_key ? 0 : -FI_ENOKEY);
	check(ret || (info.id == id && is_whole(&info)));
	ret = npu_table_find(table, (struct npu_slice_ref){id, true}, &info,
			     &generation);
	check_eq(ret, id ? 0 : -FI_ENOKEY);
	check(ret || (is_whole(&info) && info.counter == counter &&
		      generation == npu_table_record(table, id)->generation));
}

static void add(uint64_t id)
{
	struct npu_slice_info info = info_for(id);

	npu_table_add(table, &info);
}

Test(table, agrees_with_an_array)
{
	uint32_t counters[ITEMS] = {0}, generation;
	uint64_t ids[ITEMS] = {0};
	struct npu_slice_info info;

	for (uint64_t step = 1; step < 30000; step++) {
		size_t i = random_below(ITEMS), other = random_below(ITEMS);
		uint32_t before = npu_table_record(table, i)->generation;

		note("step %llu", (unsigned long long) step);
		if (!ids[i]) {
			add(ids[i] = step << 32 | i);
		} else if (random_below(3)) {
			npu_table_remove(table, ids[i]);
			check_eq(npu_table_find(
					 table,
					 (struct npu_slice_ref){ids[i], true},
					 &info, &generation),
				 -FI_ENOKEY);
			ids[i] = counters[i] = 0;
		} else {
			counters[i] = (uint32_t) step;
			npu_table_set_counter(table, ids[i], counters[i]);
		}
		check(npu_table_record(table, i)->generation != before);
		check_item(i, ids[i], counters[i]);
		check_item(other, ids[other], counters[other]);
	}
}

static atomic_bool stopping;

/* Leaves the even items alone. */
static void *churn(void *arg)
{
	uint64_t ids[ITEMS] = {0};

	random_stream(1);
	for (uint64_t step = 1; !stopping; step++) {
		size_t i = random_below(ITEMS) | 1;

		if (ids[i])
			npu_table_remove(table, ids[i]);
		ids[i] = ids[i] ? 0 : step << 32 | i;
		if (ids[i])
			add(ids[i]);
		for (size_t pause = random_below(40); pause; pause--)
			npu_cpu_relax();
	}
	return NULL;
}

Test(table, a_reader_sees_whole_records_during_changes)
{
	struct npu_slice_info info;
	uint32_t generation;
	pthread_t writer;

	for (size_t i = 0; i < ITEMS; i += 2)
		add(1ULL << 32 | i);
	check_ok(pthread_create(&writer, NULL, churn, NULL));
	for (size_t answers = 0; answers < 200000;) {
		size_t i = random_below(ITEMS);
		int ret = npu_table_find(table,
					 (struct npu_slice_ref){keys[i], 0},
					 &info, &generation);

		if (ret == -FI_EAGAIN)
			continue;
		check(ret ? i % 2 || !info_for(i).has_key :
			    info.key == keys[i] && is_whole(&info));
		answers++;
	}
	stopping = true;
	check_ok(pthread_join(writer, NULL));
}

static int find_key(struct npu_table *view, uint64_t key, uint64_t *id)
{
	struct npu_slice_info info = {0};
	uint32_t generation;
	int ret = npu_table_find_in_view(view, (struct npu_slice_ref){key, 0},
					 &info, &generation);

	*id = info.id;
	return ret;
}

static void add_keys(uint64_t from, uint64_t to)
{
	for (uint64_t i = from; i < to; i++) {
		check_ok(npu_table_make_room(table, i));
		npu_table_add(table,
			      &(struct npu_slice_info){.id = 1ULL << 32 | i,
						       .key = i * 7,
						       .has_key = true});
	}
}

Test(table, a_peer_follows_its_growth_and_no_record_moves)
{
	const uint64_t count = 40ULL * NPU_TABLE_FIRST_RECORDS;
	const struct npu_record *first;
	struct npu_table *view;
	uint64_t id;

	add_keys(0, 1);
	check_ok(npu_table_open(table->fd, &view));
	first = npu_table_record(view, 0);
	add_keys(1, count);
	check_eq(npu_table_record(view, count - 1)->info.id, 0);
	for (uint64_t i = 0; i < count; i++) {
		check_ok(find_key(view, i * 7, &id));
		check_eq(id, 1ULL << 32 | i);
		npu_table_remove(table, id);
		check_eq(find_key(view, i * 7, &id), -FI_ENOKEY);
	}
	check(first == npu_table_record(view, 0));
	check_eq(first->generation, 2);
	npu_table_close(view);
}

Test(table, bounds_and_rights_do_not_wrap)
{
	struct npu_slice_info info = {
		.origin = 1000, .len = 100, .access = FI_REMOTE_READ};

	check(npu_slice_allows(&info, 1000, 100, FI_REMOTE_READ));
	check(npu_slice_allows(&info, 1100, 0, FI_REMOTE_READ));
	check(!npu_slice_allows(&info, 999, 1, FI_REMOTE_READ));
	check(!npu_slice_allows(&info, 1001, 100, FI_REMOTE_READ));
	check(!npu_slice_allows(&info, 1050, UINT64_MAX, FI_REMOTE_READ));
	check(!npu_slice_allows(&info, 1000, 1,
				FI_REMOTE_READ | FI_REMOTE_WRITE));
}

Test(table, a_trimmed_slice_maps_only_whole_pages)
{
	size_t page = npu_page_size();
	struct npu_slice_info info = {
		.addr = 8 * page - 16, .len = 2 * page + 20, .backing = 1};

	check(npu_slice_maps(&info, 0, info.len));
	info.trimmed = true;
	check(npu_slice_maps(&info, 16, 2 * page));
	check(!npu_slice_maps(&info, 15, 2));
	check(!npu_slice_maps(&info, 16, 2 * page + 1));
	info.backing = 0;
	check(!npu_slice_maps(&info, 16, 8));
}

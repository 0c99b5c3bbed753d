/* SPDX-License-Identifier: BSD-2-Clause OR GPL-2.0-only */
#include "hybm/table.h"
#include "util/fd.h"
#include "util/hash.h"
#include "util/log.h"
#include "util/memfd.h"
#include <sys/mman.h>

#define READ_TRIES 64
#define LOAD(word) __atomic_load_n(&(word), __ATOMIC_RELAXED)

/* How many records there are up to the end of a piece. */
static uint32_t end_of(unsigned int piece)
{
	return NPU_TABLE_FIRST_RECORDS << piece;
}

static uint32_t start_of(unsigned int piece)
{
	return piece ? end_of(piece - 1) : 0;
}

static size_t size_of(unsigned int piece)
{
	return npu_align_up(sizeof(struct npu_table_piece) +
				    (end_of(piece) - start_of(piece)) *
					    sizeof(struct npu_record) +
				    end_of(piece) * sizeof(uint32_t),
			    npu_page_size());
}

/* NULL if the view does not reach that far. */
NPU_INLINE struct npu_record *record_at(const struct npu_table *table,
					uint64_t id)
{
	uint32_t index = id % NPU_TABLE_RECORDS;
	struct npu_table_piece *piece;
	unsigned int number;

	if (npu_likely(index < NPU_TABLE_FIRST_RECORDS))
		return &table->header->records[index];
	number = 32 -
		 (unsigned int) __builtin_clz(index / NPU_TABLE_FIRST_RECORDS);
	piece = table->pieces[number];
	return piece ? &piece->records[index - start_of(number)] : NULL;
}

const struct npu_record *npu_table_record(const struct npu_table *table,
					  uint64_t id)
{
	static const struct npu_record empty;

	return record_at(table, id) ?: &empty;
}

/* Records are read while they change, so they are copied by atomic words. The
 * id is the first word, and is stored last. */
NPU_INLINE void copy_info(struct npu_slice_info *to,
			  const struct npu_slice_info *from)
{
	typedef uint64_t __attribute__((may_alias)) word;

#pragma GCC unroll 8
	for (size_t i = sizeof(*to) / sizeof(word) - 1; i; i--)
		__atomic_store_n((word *) to + i,
				 LOAD(((const word *) from)[i]),
				 __ATOMIC_RELAXED);
	__atomic_store_n(&to->id, LOAD(from->id), __ATOMIC_RELEASE);
}

/* A record has its id only while the rest is valid, and ids do not recur. */
bool npu_table_read(const struct npu_table *table, uint64_t id,
		    struct npu_slice_info *info)
{
	const struct npu_slice_info *shared =
		&npu_table_record(table, id)->info;

	if (!id || __atomic_load_n(&shared->id, __ATOMIC_ACQUIRE) != id)
		return false;
	copy_info(info, shared);
	npu_fence(memory_order_acquire);
	return LOAD(shared->id) == id;
}

static _Atomic uint32_t *bucket_of(const struct npu_table *table, uint64_t key)
{
	uint32_t mask = table->bucket_mask;

	return &table->buckets[npu_hash_mix(key) & mask];
}

static void use_last_buckets(struct npu_table *table)
{
	unsigned int last = table->mapped - 1;

	table->buckets = (void *) &table->pieces[last]
				 ->records[end_of(last) - start_of(last)];
	table->bucket_mask = end_of(last) - 1;
}

static void append(struct npu_table *table, void *piece)
{
	if (!table->header)
		table->header = piece;
	table->pieces[table->mapped] = piece;
	table->mapped++;
}

static struct npu_table *table_new(void)
{
	struct npu_table *table = npu_alloc_apart(sizeof(*table));

	if (table)
		table->fd = -1;
	return table;
}

void npu_table_close(struct npu_table *table)
{
	if (!table)
		return;
	for (unsigned int i = 0; i < table->mapped; i++)
		munmap(table->pieces[i], size_of(i));
	if (table->stub)
		munmap(table->stub, npu_page_size());
	npu_fd_close(&table->fd);
	free(table);
}

/* Once one piece is private, all after it are. */
static int add_piece(struct npu_table *table)
{
	unsigned int number = table->mapped;
	size_t offset = 0, size = size_of(number);
	bool is_shared =
		!table->header || table->header->shared_count == number;
	void *piece;
	int ret;

	for (unsigned int i = 0; i < number; i++)
		offset += size_of(i);
	is_shared = is_shared && offset + size <= npu_memfd_max_size();
	if (is_shared) {
		ret = npu_memfd_grow(table->fd, offset + size);
		if (!ret)
			ret = npu_memfd_map(table->fd, offset, size, true,
					    &piece);
	} else {
		NPU_FALLBACK(no_key_table, FI_LOG_MR,
			     "peers' accesses go as frames, as ulimit -f lets "
			     "them see only %u regions\n",
			     start_of(number));
		ret = npu_map_private(size, &piece);
	}
	if (ret)
		return ret;
	append(table, piece);
	table->header->shared_count += is_shared;
	return 0;
}

int npu_table_create(struct npu_table **created)
{
	struct npu_table *table = table_new();
	int ret;

	if (!table)
		return -FI_ENOMEM;
	table->fd = npu_memfd_create("fi_npu-keys", 0);
	ret = table->fd < 0 ? table->fd : add_piece(table);
	if (ret) {
		npu_table_close(table);
		return ret;
	}
	table->header->piece_count = 1;
	use_last_buckets(table);
	*created = table;
	return 0;
}

int npu_table_open(int fd, struct npu_table **opened)
{
	struct npu_table *table = table_new();
	char *piece;
	int ret;

	if (!table)
		return -FI_ENOMEM;
	ret = npu_memfd_map_first(fd, size_of(0), false, &piece, &table->stub);
	if (ret) {
		npu_table_close(table);
		return ret == -FI_EINVAL ? -EFBIG : ret;
	}
	append(table, piece);
	use_last_buckets(table);
	*opened = table;
	return 0;
}

/* Has a peer's view catch up with the owner's. */
static int follow(struct npu_table *table)
{
	const struct npu_table_piece *header = table->header;
	char *piece;
	int ret;

	while (table->mapped < npu_min(header->piece_count, NPU_TABLE_PIECES)) {
		if (table->mapped >= header->shared_count)
			return -EFBIG;
		ret = npu_memfd_map_next(size_of(table->mapped), &piece,
					 &table->stub);
		if (ret)
			return ret;
		append(table, piece);
		use_last_buckets(table);
	}
	return 0;
}

static void begin_change(struct npu_table *table)
{
	npu_assert(!(table->header->sequence & 1));
	atomic_fetch_add(&table->header->sequence, 1);
	npu_fence(memory_order_release);
}

static struct npu_record *begin_change_of(struct npu_table *table, uint64_t id)
{
	struct npu_record *record = record_at(table, id);

	begin_change(table);
	atomic_fetch_add(&record->generation, 1);
	npu_fence(memory_order_release);
	return record;
}

static void end_change(struct npu_table *table)
{
	atomic_fetch_add(&table->header->sequence, 1);
}

static void link_key(struct npu_table *table, struct npu_record *record)
{
	_Atomic uint32_t *bucket;

	if (!record->info.has_key)
		return;
	bucket = bucket_of(table, record->info.key);
	record->next = *bucket;
	*bucket = record->info.id % NPU_TABLE_RECORDS + 1;
}

int npu_table_make_room(struct npu_table *table, uint64_t id)
{
	int ret;

	while (!record_at(table, id)) {
		ret = add_piece(table);
		if (ret)
			return ret;
		begin_change(table);
		table->header->piece_count = table->mapped;
		use_last_buckets(table);
		for (uint32_t i = 0; i < start_of(table->mapped - 1); i++)
			link_key(table, record_at(table, i));
		end_change(table);
	}
	return 0;
}

void npu_table_add(struct npu_table *table, const struct npu_slice_info *info)
{
	struct npu_record *record = begin_change_of(table, info->id);

	copy_info(&record->info, info);
	link_key(table, record);
	end_change(table);
}

void npu_table_set_counter(struct npu_table *table, uint64_t id,
			   uint32_t counter)
{
	struct npu_record *record = begin_change_of(table, id);

	__atomic_store_n(&record->info.counter, counter, __ATOMIC_RELAXED);
	end_change(table);
}

void npu_table_remove(struct npu_table *table, uint64_t id)
{
	struct npu_record *record = begin_change_of(table, id);
	_Atomic uint32_t *link = bucket_of(table, record->info.key);

	if (record->info.has_key) {
		while (record_at(table, *link - 1) != record)
			link = &record_at(table, *link - 1)->next;
		*link = record->next;
	}
	__atomic_store_n(&record->info.id, 0, __ATOMIC_RELAXED);
	npu_fence(memory_order_release);
	copy_info(&record->info, &(struct npu_slice_info){0});
	end_change(table);
}

/* A change under way can send this astray, or round in circles. */
static const struct npu_record *
walk(const struct npu_table *table, struct npu_slice_ref ref, uint32_t sequence)
{
	const struct npu_record *record;

	if (ref.is_id) {
		record = npu_table_record(table, ref.value);
		return ref.value && LOAD(record->info.id) == ref.value ?
			       record :
			       NULL;
	}
	for (uint32_t link = *bucket_of(table, ref.value); link;
	     link = record->next) {
		record = record_at(table, link - 1);
		if (!record || LOAD(record->info.key) == ref.value)
			return record;
		if (table->header->sequence != sequence)
			break;
	}
	return NULL;
}

int npu_table_find(const struct npu_table *table, struct npu_slice_ref ref,
		   struct npu_slice_info *info, uint32_t *generation)
{
	uint32_t sequence = table->header->sequence;
	const struct npu_record *record = walk(table, ref, sequence);

	if (record) {
		copy_info(info, &record->info);
		*generation = record->generation;
	}
	npu_fence(memory_order_acquire);
	if (sequence & 1 || table->header->sequence != sequence)
		return -FI_EAGAIN;
	return record ? 0 : -FI_ENOKEY;
}

int npu_table_find_in_view(struct npu_table *table, struct npu_slice_ref ref,
			   struct npu_slice_info *info, uint32_t *generation)
{
	int ret;

	for (int tries = 0; tries < READ_TRIES; tries++) {
		ret = follow(table);
		if (ret)
			return ret;
		ret = npu_table_find(table, ref, info, generation);
		/* The buckets of a table that has since grown are stale. */
		if (ret != -FI_EAGAIN &&
		    table->header->piece_count == table->mapped)
			return ret;
		npu_cpu_relax();
	}
	return -FI_EAGAIN;
}

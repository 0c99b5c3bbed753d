/* SPDX-License-Identifier: BSD-2-Clause OR GPL-2.0-only */
#include "record.h"
#include <stdlib.h>

#define BUCKET_BITS 12

atomic_size_t shelved[SHELVES];

static pthread_mutex_t lock = PTHREAD_MUTEX_INITIALIZER;
static struct record *buckets[1 << BUCKET_BITS];

struct record *record_new(const char *name)
{
	struct record *record = malloc(sizeof(*record));

	if (record)
		*record = (struct record){.name = name,
					  .lock = PTHREAD_MUTEX_INITIALIZER};
	return record;
}

void record_free(struct record *record)
{
	if (!record)
		return;
	if (record->release)
		record->release(record->data);
	for (struct stage *stage = record->stages, *next; stage; stage = next) {
		next = stage->next;
		stage_free(stage);
	}
	free(record->collectives);
	free(record->has_arrived);
	free(record);
}

static struct record **bucket_of(enum shelf shelf, uintptr_t key)
{
	return &buckets[hash_handle(key + shelf, BUCKET_BITS)];
}

bool record_may_exist(enum shelf shelf, uintptr_t key)
{
	return __atomic_load_n(bucket_of(shelf, key), __ATOMIC_RELAXED);
}

void record_file(struct record *record, enum shelf shelf, uintptr_t key)
{
	record->shelf = shelf;
	record->key = key;
	pthread_mutex_lock(&lock);
	record->next = *bucket_of(shelf, key);
	*bucket_of(shelf, key) = record;
	shelved[shelf]++;
	pthread_mutex_unlock(&lock);
}

/* The link to the next such record, or the one that ends the bucket. */
static struct record **seek(struct record **link, enum shelf shelf,
			    uintptr_t key)
{
	while (*link && ((*link)->shelf != shelf || (*link)->key != key))
		link = &(*link)->next;
	return link;
}

static struct record *unlink_at(struct record **link)
{
	struct record *record = *link;

	*link = record->next;
	shelved[record->shelf]--;
	return record;
}

enum taking {
	TAKE_NONE,
	TAKE_UNLESS_PERSISTENT,
	TAKE_ANY
};

static struct record *search(enum shelf shelf, uintptr_t key,
			     enum taking taking)
{
	struct record **link, *record;

	if (shelf_is_empty(shelf) || !record_may_exist(shelf, key))
		return NULL;
	pthread_mutex_lock(&lock);
	link = seek(bucket_of(shelf, key), shelf, key);
	record = *link;
	if (record && taking != TAKE_NONE &&
	    (taking == TAKE_ANY || !record->is_persistent))
		unlink_at(link);
	pthread_mutex_unlock(&lock);
	return record;
}

struct record *record_find(enum shelf shelf, uintptr_t key)
{
	return search(shelf, key, TAKE_NONE);
}

struct record *record_borrow(enum shelf shelf, uintptr_t key)
{
	return search(shelf, key, TAKE_UNLESS_PERSISTENT);
}

struct record *record_take(enum shelf shelf, uintptr_t key)
{
	return search(shelf, key, TAKE_ANY);
}

struct record *record_take_all(enum shelf shelf, uintptr_t key)
{
	struct record **link = bucket_of(shelf, key), *all = NULL, *record;

	if (shelf_is_empty(shelf))
		return NULL;
	pthread_mutex_lock(&lock);
	for (link = seek(link, shelf, key); *link;
	     link = seek(link, shelf, key)) {
		record = unlink_at(link);
		record->next = all;
		all = record;
	}
	pthread_mutex_unlock(&lock);
	return all;
}

void records_clear(enum shelf shelf)
{
	pthread_mutex_lock(&lock);
	for (size_t i = 0; i < count_of(buckets); i++) {
		for (struct record **link = &buckets[i]; *link;) {
			if ((*link)->shelf == shelf)
				record_free(unlink_at(link));
			else
				link = &(*link)->next;
		}
	}
	pthread_mutex_unlock(&lock);
}

void record_unfile(struct record *record)
{
	struct record **link = bucket_of(record->shelf, record->key);

	pthread_mutex_lock(&lock);
	while (*link != record)
		link = &(*link)->next;
	unlink_at(link);
	pthread_mutex_unlock(&lock);
}

void record_redirect(const struct record *record, bool is_on)
{
	struct stage *stage = record ? record->stages : NULL;

	if (!stage || !stage->bypass.to)
		return;
	if (is_on)
		stage->bypass.is_taken = 0;
	fabric.npu->recv_redirect(is_on ? &stage->bypass : NULL);
}

int record_copy_in(const struct record *record)
{
	int ret = 0;

	for (struct stage *stage = record->stages; stage && !ret;
	     stage = stage->next) {
		if (stage->flags & STAGE_IN)
			ret = stage_copy(stage, STAGE_IN, 0, SIZE_MAX);
	}
	return ret;
}

static size_t received_len(const MPI_Status *status)
{
	MPI_Count len = 0;
	int is_cancelled = 0;

	REAL(Test_cancelled, status, &is_cancelled);
	if (!is_cancelled)
		REAL(Get_elements_x, status, MPI_BYTE, &len);
	return len > 0 ? (size_t) len : 0;
}

int record_copy_partition_out(const struct record *record, size_t index)
{
	size_t len = record->partition_len;

	if (record->has_arrived[index])
		return 0;
	record->has_arrived[index] = true;
	return stage_copy(record->stages, STAGE_OUT, index * len,
			  (index + 1) * len);
}

static int copy_partitions_out(const struct record *record)
{
	size_t count = record->stages->layout.len / record->partition_len;
	int ret = 0;

	for (size_t i = 0; i < count; i++) {
		ret = ret ?: record_copy_partition_out(record, i);
		record->has_arrived[i] = false;
	}
	return ret;
}

/* A receive that was cut short has what fitted. */
static int copy_stage_out(struct stage *stage, const MPI_Status *status,
			  int err)
{
	bool is_bypassed = stage->bypass.is_taken && status &&
			   status->MPI_SOURCE != stage->own_rank;

	if (stage->bypass.to)
		stage->origin = (uintptr_t) (is_bypassed ? stage->bypass.to :
							   stage->memory);
	return stage_copy(stage, STAGE_OUT, 0,
			  stage->flags & STAGE_BY_STATUS && status && !err ?
				  received_len(status) :
				  SIZE_MAX);
}

/* The MPI has seen only an empty message. */
static void amend_status(const struct record *record, MPI_Status *status)
{
	if (record->delivered && status)
		REAL(Status_set_elements_x, status, MPI_BYTE,
		     (MPI_Count) record->delivered);
}

int record_copy_out(const struct record *record, MPI_Status *status, int err)
{
	int ret = record->batch.err, class = MPI_SUCCESS;

	if (err)
		REAL(Error_class, err, &class);
	if (err && class != MPI_ERR_TRUNCATE)
		return 0;
	if (record->has_arrived)
		return copy_partitions_out(record);
	for (struct stage *stage = record->stages; stage && !ret;
	     stage = stage->next) {
		if (stage->flags & STAGE_OUT)
			ret = copy_stage_out(stage, status, err);
	}
	amend_status(record, status);
	return ret;
}

int record_finish(struct record *record, MPI_Status *status, int err)
{
	int ret = 0;

	pthread_mutex_lock(&record->lock);
	if (record->is_active)
		ret = record_copy_out(record, status, err);
	else
		amend_status(record, status);
	record->is_active = false;
	pthread_mutex_unlock(&record->lock);
	return ret;
}

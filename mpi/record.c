/* SPDX-License-Identifier: BSD-2-Clause OR GPL-2.0-only */
#include "record.h"
#include <pthread.h>
#include <stdio.h>
#include <stdlib.h>

#define BUCKET_BITS 12

atomic_size_t shelved[SHELVES];

static pthread_mutex_t lock = PTHREAD_MUTEX_INITIALIZER;
static struct record *buckets[1 << BUCKET_BITS];

struct record *record_new(const char *name)
{
	struct record *record = calloc(1, sizeof(*record));

	if (record)
		record->name = name;
	return record;
}

void record_free(struct record *record)
{
	if (!record)
		return;
	for (struct stage *stage = record->stages, *next; stage; stage = next) {
		next = stage->next;
		stage_free(stage);
	}
	if (record->release)
		record->release(record->data);
	free(record->has_arrived);
	free(record);
}

static struct record **bucket_of(enum shelf shelf, uintptr_t key)
{
	return &buckets[(key + shelf) * 0x9e3779b97f4a7c15ULL >>
			(64 - BUCKET_BITS)];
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

/* Up to most of them, which it unlinks unless most is 0. */
static struct record *search(enum shelf shelf, uintptr_t key, size_t most)
{
	struct record **link = bucket_of(shelf, key), *found = NULL, *record;

	if (shelf_is_empty(shelf))
		return NULL;
	pthread_mutex_lock(&lock);
	while ((record = *link) && (!found || most)) {
		if (record->shelf != shelf || record->key != key) {
			link = &record->next;
			continue;
		}
		if (most) {
			most--;
			*link = record->next;
			record->next = found;
			shelved[shelf]--;
		}
		found = record;
	}
	pthread_mutex_unlock(&lock);
	return found;
}

struct record *record_find(enum shelf shelf, uintptr_t key)
{
	return search(shelf, key, 0);
}

struct record *record_take(enum shelf shelf, uintptr_t key)
{
	return search(shelf, key, 1);
}

struct record *record_take_all(enum shelf shelf, uintptr_t key)
{
	return search(shelf, key, SIZE_MAX);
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

	REAL(Test_cancelled)(status, &is_cancelled);
	if (!is_cancelled)
		REAL(Get_elements_x)(status, MPI_BYTE, &len);
	return len > 0 ? (size_t) len : 0;
}

static int copy_partitions_out(const struct record *record)
{
	size_t len = record->partition_len;
	int ret = 0;

	for (size_t i = 0; i * len < record->stages->layout.len && !ret; i++) {
		if (!record->has_arrived[i])
			ret = stage_copy(record->stages, STAGE_OUT, i * len,
					 (i + 1) * len);
		record->has_arrived[i] = false;
	}
	return ret;
}

/* A receive that was cut short has what fitted. */
int record_copy_out(const struct record *record, const MPI_Status *status,
		    int err)
{
	int ret = record->batch.err, class = MPI_SUCCESS;

	if (err)
		REAL(Error_class)(err, &class);
	if (err && class != MPI_ERR_TRUNCATE)
		return 0;
	if (record->has_arrived)
		return copy_partitions_out(record);
	for (struct stage *stage = record->stages; stage && !ret;
	     stage = stage->next) {
		if (stage->flags & STAGE_OUT)
			ret = stage_copy(stage, STAGE_OUT, 0,
					 stage->flags & STAGE_BY_STATUS &&
							 status && !err ?
						 received_len(status) :
						 SIZE_MAX);
	}
	return ret;
}

int make_error(const char *name, int class, const char *cause)
{
	char text[MPI_MAX_ERROR_STRING];
	int code;

	snprintf(text, sizeof(text), "fi_npu: MPI_%s: %s", name, cause);
	fprintf(stderr, "%s\n", text);
	return REAL(Add_error_code)(class, &code) ||
			       REAL(Add_error_string)(code, text) ?
		       class :
		       code;
}

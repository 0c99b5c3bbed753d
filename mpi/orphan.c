/* SPDX-License-Identifier: BSD-2-Clause OR GPL-2.0-only */
#include "orphan.h"
#include "request.h"
#include "self.h"
#include <stdlib.h>

/* Copying this much costs more than testing one request. */
#define BYTES_PER_TEST 4096

/* Orphans, which one call to the MPI tests. */
struct pile {
	struct record **records;
	MPI_Request *requests;
	MPI_Status *statuses;
	int *indices;
	int count, room;
};

HOT atomic_uint owed_orphans;

/* Other threads wait here for the copies. An error handler may come again. */
static pthread_mutex_t lock = PTHREAD_RECURSIVE_MUTEX_INITIALIZER_NP;
static struct pile owed, idle;
/* The work to go by before the idle are tested, or 0 if there are none. It is
 * as much as their last test took, so all tests together take linear time. */
static atomic_size_t respite;

/* The program has been told that its request is freed, so this cannot fail. */
static void *grow(void *array, int count, size_t size)
{
	array = reallocarray(array, (size_t) count, size);
	if (!array)
		abort();
	return array;
}

static void add(struct pile *pile, struct record *record)
{
	int room = 2 * pile->room + 8;

	if (pile->count == pile->room) {
		pile->records = grow(pile->records, room, sizeof(void *));
		pile->requests =
			grow(pile->requests, room, sizeof(MPI_Request));
		pile->statuses = grow(pile->statuses, room, sizeof(MPI_Status));
		pile->indices = grow(pile->indices, room, sizeof(int));
		pile->room = room;
	}
	pile->records[pile->count] = record;
	pile->requests[pile->count++] = record->request;
}

static void pile_free(struct pile *pile)
{
	free(pile->records);
	free(pile->requests);
	free(pile->statuses);
	free(pile->indices);
	*pile = (struct pile){0};
}

/* Tests that many from there on, and leaves NULL for each that has ended. */
static void end_some(struct pile *pile, int first, int count)
{
	int ended = 0, index;
	int ret = REAL(Testsome, count, pile->requests + first, &ended,
		       pile->indices, pile->statuses);

	for (int i = 0; i < ended; i++) {
		index = first + pile->indices[i];
		request_finish(pile->records[index], &pile->statuses[i],
			       is_in_status(ret) ? pile->statuses[i].MPI_ERROR :
						   ret);
		if (pile->requests[index] != MPI_REQUEST_NULL)
			REAL(Request_free, &pile->requests[index]);
		record_free(pile->records[index]);
		pile->records[index] = NULL;
	}
}

/* Returns how many have ended. No call may mix the requests of sessions. */
static int end_completed(struct pile *pile)
{
	int count = pile->count, kept = 0;
	int step = has_several_sessions() ? 1 : count;

	for (int i = 0; i < count; i++)
		request_waits_for_provider(pile->records[i]);
	for (int i = 0; i < count; i += step)
		end_some(pile, i, step);
	for (int i = 0; i < count; i++) {
		pile->records[kept] = pile->records[i];
		pile->requests[kept] = pile->requests[i];
		kept += pile->records[i] != NULL;
	}
	pile->count = kept;
	return count - kept;
}

/* It works apart from the pile, to which a callback may add. */
static size_t test(struct pile *pile)
{
	struct pile tested = *pile, added;
	int ended;

	if (!pile->count)
		return 0;
	*pile = (struct pile){0};
	ended = end_completed(&tested);
	added = *pile;
	*pile = tested;
	for (int i = 0; i < added.count; i++)
		add(pile, added.records[i]);
	pile_free(&added);
	return (size_t) ended;
}

void orphans_test_owed(void)
{
	pthread_mutex_lock(&lock);
	owed_orphans -= test(&owed);
	pthread_mutex_unlock(&lock);
}

static void count_work(size_t work)
{
	pthread_mutex_lock(&lock);
	if (work < respite) {
		respite -= work;
	} else {
		test(&idle);
		respite = (size_t) idle.count;
	}
	pthread_mutex_unlock(&lock);
}

void orphan_adopt(struct record *record)
{
	bool is_owed = record->is_general || record->release;
	size_t len = 0;

	for (struct stage *stage = record->stages; stage; stage = stage->next) {
		is_owed |= stage->flags & STAGE_OUT;
		len += stage->layout.len;
	}
	pthread_mutex_lock(&lock);
	add(is_owed ? &owed : &idle, record);
	owed_orphans += is_owed;
	if (!is_owed)
		count_work(1 + len / BYTES_PER_TEST);
	pthread_mutex_unlock(&lock);
}

void orphans_visit(void)
{
	orphans_reap();
	if (respite)
		count_work(1);
}

static bool has_one_of(const struct pile *pile, MPI_Comm comm)
{
	for (int i = 0; i < pile->count; i++) {
		if (pile->records[i]->owner.comm == comm)
			return true;
	}
	return false;
}

void orphans_release(MPI_Comm comm, bool awaits)
{
	do {
		pthread_mutex_lock(&lock);
		orphans_reap();
		count_work(SIZE_MAX);
		awaits = awaits &&
			 (has_one_of(&owed, comm) || has_one_of(&idle, comm));
		pthread_mutex_unlock(&lock);
	} while (awaits);
}

/* Their stages stay, since the MPI may use them until its very end. */
static size_t abandon(struct pile *pile)
{
	int count = pile->count;

	for (int i = 0; i < count; i++) {
		batch_wait(&pile->records[i]->batch);
		request_waits_for_provider(pile->records[i]);
		REAL(Request_free, &pile->requests[i]);
	}
	pile_free(pile);
	return (size_t) count;
}

void orphans_abandon(bool is_the_end)
{
	pthread_mutex_lock(&lock);
	orphans_release(MPI_COMM_NULL, false);
	abandon(&idle);
	if (is_the_end)
		owed_orphans -= abandon(&owed);
	pthread_mutex_unlock(&lock);
}

/* SPDX-License-Identifier: BSD-2-Clause OR GPL-2.0-only */
/* Operations that overlap in time or in memory, and what must not show. */
#include "cases.h"
#include <npu_sim.h>
#include <pthread.h>
#include <stdlib.h>
#include <unistd.h>

#define ROUNDS 100

/* Each rank's result lands on the block that rank 0 has yet to fetch. */
CASE(overlap, scattered_sums_in_place, ONCE)
{
	int *sums = ints(ranks * block);

	for (int late = 0; late < ranks; late++) {
		refill(sums);
		if (rank == late)
			usleep(20000);
		CALL(Reduce_scatter_block, MPI_IN_PLACE, sums, block, MPI_INT,
		     MPI_SUM, WORLD);
		note_ints(sums, block);
	}
	/* What is left in the other blocks is undefined. */
	refill(sums);
}

/* Rank 0 must drive the MPI from its broadcast, with a message unreceived. */
CASE(overlap, progress_behind_a_message, ONCE)
{
	int *data = ints(block);
	MPI_Request request;
	MPI_Comm comm, copy;

	MPI_Comm_dup(WORLD, &comm);
	MPI_Send(NULL, 0, MPI_INT, right, 0, WORLD);
	MPI_Probe(left, 0, WORLD, MPI_STATUS_IGNORE);
	if (rank)
		usleep(20000);
	MPI_Comm_idup(comm, &copy, &request);
	if (rank)
		MPI_Wait(&request, MPI_STATUS_IGNORE);
	CALL(Bcast, data, block, MPI_INT, 1, WORLD);
	MPI_Wait(&request, MPI_STATUS_IGNORE);
	MPI_Recv(NULL, 0, MPI_INT, left, 0, WORLD, MPI_STATUS_IGNORE);
	MPI_Comm_free(&copy);
	MPI_Comm_free(&comm);
}

/* More than the provider's usual queue, while the other ranks start none. */
CASE(overlap, thousands_of_collectives, UNRECORDED)
{
	static MPI_Request requests[4200];
	const int count = sizeof(requests) / sizeof(*requests);
	char(*data)[32 << 10] = calloc(count, sizeof(*data));
	MPI_Comm comm;

	MPI_Comm_dup(WORLD, &comm);
	expect(data);
	for (int i = 0; i < count && !rank; i++)
		data[i][sizeof(*data) - 1] = (char) (i % 100 + 1);
	if (rank)
		MPI_Barrier(WORLD);
	for (int i = 0; i < count; i++)
		CALL(Ibcast, data[i], sizeof(*data), MPI_BYTE, 0, comm,
		     &requests[i]);
	if (!rank)
		MPI_Barrier(WORLD);
	MPI_Waitall(count, requests, MPI_STATUSES_IGNORE);
	MPI_Comm_free(&comm);
	for (int i = 0; i < count; i++)
		expect(data[i][sizeof(*data) - 1] == i % 100 + 1);
	free(data);
}

static int count_copy(MPI_Comm comm, int key, void *copies, void *value,
		      void *copy, int *flag)
{
	++*(int *) copies;
	*flag = 0;
	return MPI_SUCCESS;
}

CASE(overlap, no_attribute_is_copied_for_a_window, ONCE)
{
	int copies = 0, key;
	MPI_Win win;

	MPI_Comm_create_keyval(count_copy, MPI_COMM_NULL_DELETE_FN, &key,
			       &copies);
	MPI_Comm_set_attr(WORLD, key, NULL);
	MPI_Win_create(ints(block), block, 1, MPI_INFO_NULL, WORLD, &win);
	note(copies);
	MPI_Win_free(&win);
	MPI_Comm_delete_attr(WORLD, key);
	MPI_Comm_free_keyval(&key);
}

CASE(overlap, no_loads_from_a_device_window, UNRECORDED)
{
	MPI_Aint size = -1;
	MPI_Win win;
	void *base;
	displ_t unit;

	MPI_Win_create(ints(block), block, 1, MPI_INFO_NULL, WORLD, &win);
	CALL(Win_shared_query, win, rank, &size, &unit, &base);
	expect(!size);
	MPI_Win_free(&win);
}

#if HAS_MPI_4
static void *wait_for(void *request)
{
	MPI_Wait(request, MPI_STATUS_IGNORE);
	return NULL;
}

CASE(threads, partitions_made_ready_during_a_wait, ONCE)
{
	int *out = ints(2 * block), *in = ints(2 * block);
	MPI_Request requests[2], send;
	pthread_t waiters[2];

	MPI_Psend_init(out, 2, block, MPI_INT, right, 0, WORLD, MPI_INFO_NULL,
		       &requests[0]);
	MPI_Precv_init(in, 2, block, MPI_INT, left, 0, WORLD, MPI_INFO_NULL,
		       &requests[1]);
	send = requests[0];
	MPI_Startall(2, requests);
	for (int i = 0; i < 2 && !is_recording; i++)
		expect(!pthread_create(&waiters[i], NULL, wait_for,
				       &requests[i]));
	usleep(20000);
	MPI_Pready_range(0, 1, send);
	if (is_recording)
		MPI_Waitall(2, requests, MPI_STATUSES_IGNORE);
	for (int i = 0; i < 2; i++) {
		if (!is_recording)
			pthread_join(waiters[i], NULL);
		MPI_Request_free(&requests[i]);
	}
}
#endif

struct getter {
	MPI_Win win;
	int *results;
};

static void *get_and_flush(void *arg)
{
	const struct getter *getter = arg;

	for (int i = 0, got; i < ROUNDS; i++) {
		MPI_Get(getter->results, 1, MPI_INT, right, i, 1, MPI_INT,
			getter->win);
		MPI_Win_flush(right, getter->win);
		expect(!npu_sim_peek(&got, getter->results, sizeof(got)));
		expect(got == i);
	}
	return NULL;
}

/* Either thread's flush may complete the other's get. */
CASE(threads, flushes_of_one_window, UNRECORDED)
{
	struct getter getters[2];
	int numbers[ROUNDS];
	pthread_t other;
	MPI_Win win;

	for (int i = 0; i < ROUNDS; i++)
		numbers[i] = i;
	MPI_Win_create(numbers, sizeof(numbers), sizeof(int), MPI_INFO_NULL,
		       WORLD, &win);
	MPI_Win_lock_all(0, win);
	for (int i = 0; i < 2; i++)
		getters[i] = (struct getter){win, ints(1)};
	expect(!pthread_create(&other, NULL, get_and_flush, &getters[0]));
	get_and_flush(&getters[1]);
	pthread_join(other, NULL);
	MPI_Win_unlock_all(win);
	MPI_Win_free(&win);
}

static int check_base(MPI_Win win, int key, void *value, void *calls)
{
	void *base = NULL;
	int found;

	MPI_Win_get_attr(win, MPI_WIN_BASE, &base, &found);
	expect(base == value);
	++*(int *) calls;
	return MPI_SUCCESS;
}

CASE(overlap, attributes_of_a_dying_window, ONCE)
{
	int *base = ints(4), calls = 0, key;
	MPI_Win win;

	MPI_Win_create_keyval(MPI_WIN_NULL_COPY_FN, check_base, &key, &calls);
	MPI_Win_create(base, 4 * sizeof(int), 1, MPI_INFO_NULL, WORLD, &win);
	MPI_Win_set_attr(win, key, base);
	MPI_Win_free(&win);
	MPI_Win_free_keyval(&key);
	expect(calls == 1);
}

/* The second message shows that the first has come. */
CASE(overlap, a_freed_receive_and_a_probe, ONCE)
{
	MPI_Datatype type = strided(12);
	MPI_Request request;
	int *data = ints(24);

	if (rank == 0) {
		CALL(Ssend, data, 12, MPI_INT, 1, 0, WORLD);
		CALL(Send, NULL, 0, MPI_INT, 1, 1, WORLD);
	} else if (rank == 1) {
		CALL(Irecv, data, 1, type, 0, 0, WORLD, &request);
		MPI_Request_free(&request);
		MPI_Probe(0, 1, WORLD, MPI_STATUS_IGNORE);
		note_all();
		CALL(Recv, NULL, 0, MPI_INT, 0, 1, WORLD, MPI_STATUS_IGNORE);
	}
	MPI_Type_free(&type);
}

static bool counts_polls;
static long polls;

/* Only MPICH shows when it polls. */
#if MPICH_NUMVERSION >= 50000000
static int count_poll(MPIX_Async_thing thing)
{
	polls++;
	return counts_polls ? MPIX_ASYNC_NOPROGRESS : MPIX_ASYNC_DONE;
}

#define watch_polls() MPIX_Async_start(count_poll, NULL, MPIX_STREAM_NULL)
#else
#define watch_polls() ((void) 0)
#endif

/* None can end, and no call waits, so the polls do not depend on other ranks.
 */
CASE(overlap, many_freed_requests, ONCE)
{
	const int count = 100;
	int *out = ints(24), *in = ints(2 * 24 * count), flag;
	MPI_Datatype type = strided(12);
	MPI_Request request;
	MPI_Comm comm;

	MPI_Comm_dup(WORLD, &comm);
	polls = 0;
	counts_polls = true;
	watch_polls();
	for (int i = 0; i < count; i++) {
		CALL(Irecv, in + 24 * i, 1, type, rank, 0, comm, &request);
		MPI_Request_free(&request);
		CALL(Issend, out, 1, type, rank, 1, comm, &request);
		MPI_Request_free(&request);
		MPI_Iprobe(rank, 2, comm, &flag, MPI_STATUS_IGNORE);
	}
	counts_polls = false;
	expect(polls < 10 * count);
	for (int i = 0; i < count; i++) {
		CALL(Ssend, out, 1, type, rank, 0, comm);
		CALL(Recv, in + 24 * (count + i), 1, type, rank, 1, comm,
		     MPI_STATUS_IGNORE);
	}
	MPI_Barrier(WORLD);
	MPI_Type_free(&type);
	MPI_Comm_free(&comm);
}

#if HAS_MPI_4
/* No call may have requests of two sessions, and Open MPI checks that. */
CASE(overlap, freed_receives_of_two_sessions, ONCE)
{
	MPI_Datatype type = strided(12);
	MPI_Comm comms[2] = {WORLD};
	MPI_Session session;
	MPI_Request request;
	MPI_Group group;

	MPI_Session_init(MPI_INFO_NULL, MPI_ERRORS_ARE_FATAL, &session);
	MPI_Group_from_session_pset(session, "mpi://WORLD", &group);
	MPI_Comm_create_from_group(group, "second", MPI_INFO_NULL,
				   MPI_ERRORS_ARE_FATAL, &comms[1]);
	MPI_Group_free(&group);
	for (int i = 0; i < 2; i++) {
		CALL(Irecv, ints(24), 1, type, rank, 0, comms[i], &request);
		MPI_Request_free(&request);
	}
	for (int i = 1; i >= 0; i--)
		CALL(Ssend, ints(12), 12, MPI_INT, rank, 0, comms[i]);
	MPI_Comm_free(&comms[1]);
	MPI_Session_finalize(&session);
	MPI_Type_free(&type);
}
#endif

/* It waits for the freed send, which must not stay the layer's meanwhile. */
CASE(overlap, a_freed_send_and_a_disconnect, ONCE)
{
	MPI_Datatype type = strided(block);
	MPI_Request request;
	MPI_Comm comm;

	MPI_Comm_dup(WORLD, &comm);
	if (rank == 0) {
		CALL(Issend, ints(2 * block), 1, type, 1, 0, comm, &request);
		MPI_Request_free(&request);
	}
	MPI_Barrier(WORLD);
	if (rank == 1)
		CALL(Recv, ints(block), block, MPI_INT, 0, 0, comm,
		     MPI_STATUS_IGNORE);
	MPI_Comm_disconnect(&comm);
	MPI_Type_free(&type);
}

/* Whichever ends a get first brings its data, and the other writes nothing. */
CASE(overlap, a_request_and_a_flush_of_a_host_window, ONCE)
{
	int base[4] = {rank, 1, 2, 3}, *in = ints(4);
	MPI_Request request;
	MPI_Win win;

	MPI_Win_create(base, sizeof(base), 1, MPI_INFO_NULL, WORLD, &win);
	MPI_Win_lock_all(0, win);
	for (int step = 0; step < 4; step++) {
		if (step % 2 == 0)
			CALL(Rget, in, 4, MPI_INT, right, 0, 4, MPI_INT, win,
			     &request);
		if (step == 0 || step == 3)
			MPI_Win_flush(right, win);
		else
			MPI_Wait(&request, MPI_STATUS_IGNORE);
		note_all();
		refill(in);
	}
	MPI_Win_unlock_all(win);
	MPI_Win_free(&win);
}

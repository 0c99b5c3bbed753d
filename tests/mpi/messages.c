/* SPDX-License-Identifier: BSD-2-Clause OR GPL-2.0-only */
/* Point to point. Each rank sends to its right. */
#include "cases.h"
#include <pthread.h>

#define TAG 7

typedef int blocking_send(const void *, count_t, MPI_Datatype, int, int,
			  MPI_Comm);
typedef int request_send(const void *, count_t, MPI_Datatype, int, int,
			 MPI_Comm, MPI_Request *);

static int *attach(void)
{
	int count = 4 * (block + MPI_BSEND_OVERHEAD), *room = ints(count);

	CALL(Buffer_attach, room, count * sizeof(int));
	return room;
}

static void detach(int *room)
{
	count_t size;
	void *detached;

	CALL(Buffer_detach, &detached, &size);
	expect(detached == room);
	note(size);
	refill(room);
}

/* With room to spare, and in time for a ready send. */
static int *post_receive(MPI_Request *request)
{
	int *in = ints(block + 5);

	CALL(Irecv, in, block + 5, MPI_INT, left, TAG, WORLD, request);
	MPI_Barrier(WORLD);
	return in;
}

static void end_receive(MPI_Request *request, const int *in)
{
	MPI_Status status;

	MPI_Wait(request, &status);
	note_status(&status, MPI_INT);
	note_ints(in, block + 5);
}

/* A send's buffer is the program's again as soon as the send has completed. */
CASE(messages, send_modes, EVERYWHERE)
{
	blocking_send *sends[] = {COUNTING(Send), COUNTING(Ssend),
				  COUNTING(Rsend), COUNTING(Bsend)};
	request_send *isends[] = {COUNTING(Isend), COUNTING(Issend),
				  COUNTING(Irsend), COUNTING(Ibsend)};
	int *room = attach(), *out = ints(block), *in;
	MPI_Request receive, send;

	for (int mode = 0; mode < 8; mode++) {
		in = post_receive(&receive);
		if (mode < 4) {
			sends[mode](out, block, MPI_INT, right, TAG, WORLD);
		} else {
			isends[mode - 4](out, block, MPI_INT, right, TAG, WORLD,
					 &send);
			MPI_Wait(&send, MPI_STATUS_IGNORE);
		}
		refill(out);
		end_receive(&receive, in);
	}
	detach(room);
}

CASE(messages, persistent, EVERYWHERE)
{
	request_send *inits[] = {COUNTING(Send_init), COUNTING(Ssend_init),
				 COUNTING(Rsend_init), COUNTING(Bsend_init)};
	int *room = attach(), *out = ints(block), *in = ints(2 * block);
	MPI_Datatype type = strided(block);
	MPI_Request receive, send;
	MPI_Status status;

	CALL(Recv_init, in, 1, type, left, TAG, WORLD, &receive);
	MPI_Type_free(&type);
	for (int mode = 0; mode < 4; mode++) {
		inits[mode](out, block, MPI_INT, right, TAG, WORLD, &send);
		for (int round = 0; round < 2; round++) {
			refill(out);
			MPI_Startall(1, &receive);
			MPI_Barrier(WORLD);
			MPI_Start(&send);
			MPI_Wait(&receive, &status);
			note_status(&status, MPI_INT);
			note_ints(in, 2 * block);
			MPI_Wait(&send, MPI_STATUS_IGNORE);
		}
		MPI_Request_free(&send);
	}
	/* A request that is not active has nothing to deliver. */
	refill(in);
	MPI_Wait(&receive, &status);
	MPI_Request_free(&receive);
	detach(room);
}

#if HAS_MPI_4
CASE(messages, partitioned, EVERYWHERE)
{
	int *out = ints(4 * block), *in = ints(4 * block), last[] = {3};
	MPI_Request requests[2];

	MPI_Precv_init(in, 4, block, MPI_INT, left, TAG, WORLD, MPI_INFO_NULL,
		       &requests[0]);
	MPI_Psend_init(out, 4, block, MPI_INT, right, TAG, WORLD, MPI_INFO_NULL,
		       &requests[1]);
	for (int round = 0; round < 2; round++) {
		MPI_Startall(2, requests);
		/* What counts is what a partition holds when it is ready. */
		refill(out);
		MPI_Pready(2, requests[1]);
		MPI_Pready_range(0, 1, requests[1]);
		MPI_Pready_list(1, last, requests[1]);
		for (int has_arrived = 0; !has_arrived;)
			MPI_Parrived(requests[0], 1, &has_arrived);
		note_ints(in + block, block);
		MPI_Waitall(2, requests, MPI_STATUSES_IGNORE);
		note_all();
	}
	MPI_Request_free(&requests[0]);
	MPI_Request_free(&requests[1]);
}
#endif

static void probe_and_receive(int way, int source, int *in)
{
	MPI_Message message;
	MPI_Request request;
	MPI_Status status;
	int found = 0;

	if (way == 0)
		MPI_Probe(source, MPI_ANY_TAG, WORLD, &status);
	while (way == 1 && !found)
		MPI_Iprobe(source, way, WORLD, &found, &status);
	if (way == 2)
		MPI_Mprobe(MPI_ANY_SOURCE, way, WORLD, &message, &status);
	while (way == 3 && !found)
		MPI_Improbe(source, way, WORLD, &found, &message, &status);
	note_status(&status, MPI_INT);
	if (way < 2) {
		CALL(Recv, in, block, MPI_INT, source, way, WORLD, &status);
	} else if (way == 2) {
		CALL(Mrecv, in, block, MPI_INT, &message, &status);
	} else {
		CALL(Imrecv, in, block, MPI_INT, &message, &request);
		MPI_Wait(&request, &status);
	}
	note_status(&status, MPI_INT);
	note_ints(in, block);
}

static void probe_each_way(int source, int destination)
{
	int *out = ints(block), *in = ints(block);
	MPI_Request send;

	for (int way = 0; way < 4; way++) {
		refill(out);
		CALL(Isend, out, block - way, MPI_INT, destination, way, WORLD,
		     &send);
		probe_and_receive(way, source, in);
		MPI_Wait(&send, MPI_STATUS_IGNORE);
	}
}

CASE(messages, probes, EVERYWHERE)
{
	probe_each_way(left, right);
}

CASE(messages, probes_of_self, EVERYWHERE)
{
	probe_each_way(rank, rank);
}

static void exchange(int destination, int source, MPI_Comm comm)
{
	int *out = ints(block), *in = ints(block + 1);
	MPI_Status status;

	CALL(Sendrecv, out, block, MPI_INT, destination, TAG, in, block + 1,
	     MPI_INT, source, TAG, comm, &status);
	note_status(&status, MPI_INT);
	note_all();
	CALL(Sendrecv_replace, out, block, MPI_INT, destination, TAG, source,
	     TAG, comm, &status);
	note_status(&status, MPI_INT);
	settle();
	MPI_Barrier(WORLD);
}

CASE(messages, self_any_and_null, EVERYWHERE)
{
	exchange(right, left, WORLD);
	exchange(right, MPI_ANY_SOURCE, WORLD);
	exchange(rank, rank, WORLD);
	exchange(rank, MPI_ANY_SOURCE, WORLD);
	exchange(0, 0, MPI_COMM_SELF);
	exchange(MPI_PROC_NULL, MPI_PROC_NULL, WORLD);
}

#if HAS_MPI_4
CASE(messages, isendrecv, EVERYWHERE)
{
	int *out = ints(block), *in = ints(block + 1), *both = ints(block);
	MPI_Request requests[2];

	CALL(Isendrecv, out, block, MPI_INT, right, 0, in, block + 1, MPI_INT,
	     left, 0, WORLD, &requests[0]);
	CALL(Isendrecv_replace, both, block, MPI_INT, right, 1, left, 1, WORLD,
	     &requests[1]);
	MPI_Waitall(2, requests, MPI_STATUSES_IGNORE);
}
#endif

#ifdef MPIX_STREAM_NULL
CASE(messages, between_streams, EVERYWHERE)
{
	int *out = ints(2 * block), *in = ints(2 * block);
	MPI_Datatype type = strided(block);
	MPIX_Stream stream = MPIX_STREAM_NULL;
	MPI_Request request;
	MPI_Status status;
	static MPI_Comm comm = MPI_COMM_NULL;

	/* It stays, as MPICH 5.0 can crash in freeing such a one. */
	if (comm == MPI_COMM_NULL)
		MPIX_Stream_comm_create_multiplex(WORLD, 1, &stream, &comm);
	EXTENSION(Stream_irecv, in, 1, type, left, TAG, comm, 0, 0, &request);
	EXTENSION(Stream_send, out, block, MPI_INT, right, TAG, comm, 0, 0);
	MPI_Wait(&request, &status);
	note_status(&status, type);
	note_all();
	MPI_Status_set_elements(&status, MPI_INT, 1);
	EXTENSION(Stream_isend, out, 1, type, rank, TAG, comm, 0, 0, &request);
	EXTENSION(Stream_recv, in, block, MPI_INT, rank, TAG, comm, 0, 0,
		  &status);
	MPI_Wait(&request, MPI_STATUS_IGNORE);
	MPI_Type_free(&type);
}
#endif

/* Odd ranks' messages come before their receives, and the others' need not. */
CASE(messages, lengths, ONCE)
{
	MPI_Request send;
	MPI_Status status;

	for (int count = 0; count <= 1 << 20; count = 4 * count + 1) {
		CALL(Isend, ints(count), count, MPI_INT, right, 0, WORLD,
		     &send);
		if (rank % 2)
			MPI_Probe(left, 0, WORLD, &status);
		CALL(Recv, ints(count), count, MPI_INT, left, 0, WORLD,
		     &status);
		note_status(&status, MPI_INT);
		MPI_Wait(&send, MPI_STATUS_IGNORE);
		settle();
	}
}

/* Returns the index of a request that it has completed, or -1. */
static int complete_one(int way, MPI_Request *request, MPI_Status *status)
{
	MPI_Request set[] = {MPI_REQUEST_NULL, *request};
	int done = 1, index = 1;
	MPI_Status statuses[2];

	if (way == 0)
		MPI_Test(&set[1], &done, statuses);
	else if (way == 1)
		MPI_Waitany(2, set, &index, statuses);
	else if (way == 2)
		MPI_Testany(2, set, &index, &done, statuses);
	else if (way == 3)
		MPI_Waitsome(2, set, &done, &index, statuses);
	else if (way == 4)
		MPI_Testsome(2, set, &done, &index, statuses);
	else if (way == 5)
		MPI_Waitall(1, &set[1], statuses);
	else if (way == 6)
		MPI_Testall(1, &set[1], &done, statuses);
	else
		MPI_Request_get_status(set[1], &done, statuses);
	*request = set[1];
	*status = statuses[0];
	return done ? index : -1;
}

/* The data is there when any call first says so. */
CASE(requests, completion_calls, EVERYWHERE)
{
	int *out = ints(block), *in = ints(2 * block), *sum = ints(block),
	    index;
	MPI_Datatype type = strided(block);
	MPI_Request request, send;
	MPI_Status status;

	for (int way = 0; way < 8; way++) {
		refill(out);
		CALL(Irecv, in, 1, type, left, way, WORLD, &request);
		CALL(Isend, out, block - 1, MPI_INT, right, way, WORLD, &send);
		while ((index = complete_one(way, &request, &status)) < 0)
			;
		note_ints(in, 2 * block);
		note_status(&status, type);
		note(index);
		note(request == MPI_REQUEST_NULL);
		MPI_Wait(&request, MPI_STATUS_IGNORE);
		MPI_Wait(&send, MPI_STATUS_IGNORE);

		CALL(Iallreduce, out, sum, block, MPI_INT, MPI_SUM, WORLD,
		     &request);
		while (complete_one(way, &request, &status) < 0)
			;
		note_ints(sum, block);
		MPI_Wait(&request, MPI_STATUS_IGNORE);
	}
	MPI_Type_free(&type);
}

CASE(requests, cancel, EVERYWHERE)
{
	MPI_Datatype type = strided(block);
	MPI_Request requests[2];
	MPI_Status statuses[2];
	int is_cancelled;

	CALL(Irecv, ints(block), block, MPI_INT, left, 0, WORLD, &requests[0]);
	CALL(Irecv, ints(2 * block), 1, type, left, 0, WORLD, &requests[1]);
	MPI_Cancel(&requests[0]);
	MPI_Cancel(&requests[1]);
	MPI_Waitall(2, requests, statuses);
	for (int i = 0; i < 2; i++) {
		MPI_Test_cancelled(&statuses[i], &is_cancelled);
		expect(is_cancelled);
	}
	MPI_Type_free(&type);
}

/* The receiver's answer shows that the freed send has completed. */
CASE(requests, freed_send, EVERYWHERE)
{
	MPI_Datatype type = strided(block);
	int *in = ints(block);
	MPI_Request send;

	CALL(Isend, ints(2 * block), 1, type, right, 0, WORLD, &send);
	MPI_Request_free(&send);
	expect(send == MPI_REQUEST_NULL);
	MPI_Type_free(&type);
	CALL(Recv, in, block, MPI_INT, left, 0, WORLD, MPI_STATUS_IGNORE);
	MPI_Barrier(WORLD);
}

/* The message is short, so it is whole once the synchronous send has ended. */
CASE(requests, freed_receive, EVERYWHERE)
{
	int *out = ints(12), *in = ints(24);
	MPI_Datatype type = strided(12);
	MPI_Request receive;

	CALL(Irecv, in, 1, type, left, 0, WORLD, &receive);
	MPI_Request_free(&receive);
	MPI_Type_free(&type);
	CALL(Ssend, out, 12, MPI_INT, right, 0, WORLD);
	MPI_Barrier(WORLD);
}

/* Rank 0 blocks in a host call, which ends only once rank 1 has completed. */
static void complete_behind(int way, MPI_Request *request)
{
	int word = 0;

	if (rank)
		MPI_Wait(request, MPI_STATUS_IGNORE);
	if (way == 0)
		MPI_Barrier(WORLD);
	else if (rank == 1)
		MPI_Send(&word, 1, MPI_INT, 0, TAG, WORLD);
	if (way == 2 && !rank)
		MPI_Probe(1, TAG, WORLD, MPI_STATUS_IGNORE);
	if (way && !rank)
		MPI_Recv(&word, 1, MPI_INT, 1, TAG, WORLD, MPI_STATUS_IGNORE);
	MPI_Wait(request, MPI_STATUS_IGNORE);
	note_all();
}

CASE(requests, advance_in_other_calls, EVERYWHERE)
{
	int *out = ints(2 * block), *in = ints(2 * block * ranks);
	MPI_Request request = MPI_REQUEST_NULL;
	MPI_Datatype type = strided(block);

	for (int way = 0; way < 3; way++) {
		refill_all();
		for (int sender = 0; sender < 2; sender++) {
			if (rank == sender)
				CALL(Issend, out, 1, type, !rank, 0, WORLD,
				     &request);
			if (rank == !sender)
				CALL(Irecv, in, 1, type, !rank, 0, WORLD,
				     &request);
			complete_behind(way, &request);
		}
		CALL(Iallreduce, out, in, block, MPI_INT, MPI_SUM, WORLD,
		     &request);
		complete_behind(way, &request);
		CALL(Iallgather, out, 1, type, in, 1, type, WORLD, &request);
		complete_behind(way, &request);
	}
	MPI_Type_free(&type);
}

#define THREADS 3

struct lane {
	pthread_t thread;
	MPI_Comm comm;
	MPI_Datatype type;
	int tag, *wide, *narrow;
};

/* Each round feeds the next, so the last buffers show a fault in any. */
static void *run_lane(void *arg)
{
	const struct lane *lane = arg;
	MPI_Request requests[2];

	for (int round = 0; round < 4; round++) {
		CALL(Irecv, lane->narrow, block, MPI_INT, left, lane->tag,
		     WORLD, &requests[0]);
		CALL(Isend, lane->wide, 1, lane->type, right, lane->tag, WORLD,
		     &requests[1]);
		MPI_Waitall(2, requests, MPI_STATUSES_IGNORE);
		CALL(Iallreduce, lane->narrow, lane->wide, block, MPI_INT,
		     MPI_SUM, lane->comm, requests);
		MPI_Wait(requests, MPI_STATUS_IGNORE);
	}
	return NULL;
}

/* The threads have no device context. The record is of one lane at a time. */
CASE(threads, side_by_side, EVERYWHERE)
{
	struct lane lanes[THREADS];
	int level;

	MPI_Query_thread(&level);
	expect(is_recording || level == MPI_THREAD_MULTIPLE);
	for (int i = 0; i < THREADS; i++) {
		lanes[i] = (struct lane){.type = strided(block), .tag = i};
		lanes[i].wide = ints(2 * block);
		lanes[i].narrow = ints(block);
		MPI_Comm_dup(WORLD, &lanes[i].comm);
	}
	for (struct lane *lane = lanes; lane < lanes + THREADS; lane++) {
		if (is_recording)
			run_lane(lane);
		else
			expect(!pthread_create(&lane->thread, NULL, run_lane,
					       lane));
	}
	for (int i = 0; i < THREADS && !is_recording; i++)
		expect(!pthread_join(lanes[i].thread, NULL));
	for (int i = 0; i < THREADS; i++) {
		MPI_Comm_free(&lanes[i].comm);
		MPI_Type_free(&lanes[i].type);
	}
}

/* SPDX-License-Identifier: BSD-2-Clause OR GPL-2.0-only */
/*
 * Wildcards and messages to self, where the layer has a part in the matching.
 * Each use has a new communicator, so that no earlier call decides the route.
 */
#include "cases.h"
#include <npu_sim.h>
#include <pthread.h>

static MPI_Comm new_comm(bool is_alone)
{
	MPI_Comm comm;

	MPI_Comm_split(WORLD, is_alone ? rank : 0, 0, &comm);
	return comm;
}

static void wait_and_note(MPI_Request *request)
{
	MPI_Status status;
	int flag = 0;

	/* A second look must give the same. */
	while (!flag)
		MPI_Request_get_status(*request, &flag, &status);
	note_status(&status, MPI_INT);
	MPI_Wait(request, &status);
	note_status(&status, MPI_INT);
}

/* One request takes another rank's messages and its own in turn. */
CASE(matching, a_wildcard_for_either_source, EVERYWHERE)
{
	int *out = ints(block), *in = ints(2 * block);
	MPI_Datatype type = strided(block);
	MPI_Request request;
	MPI_Status status;
	int is_cancelled;

	for (int has_gaps = 0; has_gaps < 2; has_gaps++) {
		CALL(Recv_init, in, has_gaps ? 1 : block,
		     has_gaps ? type : MPI_INT, MPI_ANY_SOURCE, 0, WORLD,
		     &request);
		for (int round = 0; round < 3; round++) {
			refill_all();
			MPI_Start(&request);
			CALL(Send, out, block - round, MPI_INT,
			     round % 2 ? rank : right, 0, WORLD);
			wait_and_note(&request);
			note_all();
			MPI_Barrier(WORLD);
		}
		MPI_Request_free(&request);
	}
	CALL(Irecv, in, block, MPI_INT, MPI_ANY_SOURCE, 0, WORLD, &request);
	MPI_Cancel(&request);
	MPI_Wait(&request, &status);
	MPI_Test_cancelled(&status, &is_cancelled);
	expect(is_cancelled);
	MPI_Type_free(&type);
}

/* That many receives come before the sends. Lengths tell the messages apart. */
static void send_in_order(MPI_Comm comm, int self, int early)
{
	static const int sent[] = {1, 2, 1, 3};
	const int wanted[] = {2, MPI_ANY_TAG, 3, 1};
	MPI_Datatype type = strided(block);
	MPI_Request sends[4], receives[4];

	for (int i = 0; i < early; i++)
		CALL(Irecv, ints(2 * block), 1, type, self, wanted[i], comm,
		     &receives[i]);
	for (int i = 0; i < 4; i++)
		CALL(Isend, ints(block), block - i, MPI_INT, self, sent[i],
		     comm, &sends[i]);
	for (int i = early; i < 4; i++)
		CALL(Irecv, ints(block), block, MPI_INT, self, wanted[i], comm,
		     &receives[i]);
	for (int i = 0; i < 4; i++)
		wait_and_note(&receives[i]);
	MPI_Waitall(4, sends, MPI_STATUSES_IGNORE);
	MPI_Type_free(&type);
}

CASE(matching, order_to_self, EVERYWHERE)
{
	for (int way = 0; way < 6; way++) {
		MPI_Comm comm = new_comm(way % 2);

		send_in_order(comm, way % 2 ? 0 : rank, way / 2 * 2);
		MPI_Comm_free(&comm);
		settle();
	}
}

/* Each way must get the first of the messages that are waiting. */
static void intrude(int way, MPI_Comm comm)
{
	MPI_Message message;
	MPI_Request request;
	MPI_Status status;

	if (way == 0) {
		MPI_Probe(rank, MPI_ANY_TAG, comm, &status);
		note_status(&status, MPI_INT);
		CALL(Recv, ints(block), block, MPI_INT, rank, 0, comm, &status);
	} else if (way == 1) {
		MPI_Mprobe(MPI_ANY_SOURCE, 0, comm, &message, &status);
		CALL(Mrecv, ints(block), block, MPI_INT, &message, &status);
	} else if (way == 2) {
		CALL(Recv, ints(block), block, MPI_INT, MPI_ANY_SOURCE, 0, comm,
		     &status);
	} else if (way == 3) {
		CALL(Recv_init, ints(block), block, MPI_INT, rank, 0, comm,
		     &request);
		MPI_Start(&request);
		MPI_Wait(&request, &status);
		MPI_Request_free(&request);
	} else {
		int host[block];

		CALL(Recv, host, block, MPI_INT, rank, 0, comm, &status);
		note(host[0]);
	}
	note_status(&status, MPI_INT);
}

/* Two messages and a receive are waiting when a call of another kind comes. */
CASE(matching, other_calls_among_messages_to_self, ONCE)
{
	MPI_Request requests[3];
	MPI_Status status;

	for (int way = 0; way < 5; way++) {
		MPI_Comm comm = new_comm(false);

		CALL(Irecv, ints(block), block, MPI_INT, rank, 1, comm,
		     &requests[2]);
		for (int i = 0; i < 2; i++)
			CALL(Isend, ints(block), i ? 5 : block, MPI_INT, rank,
			     0, comm, &requests[i]);
		intrude(way, comm);
		CALL(Sendrecv, ints(block), block, MPI_INT, rank, 1,
		     ints(block), block, MPI_INT, rank, 0, comm, &status);
		note_status(&status, MPI_INT);
		wait_and_note(&requests[2]);
		MPI_Waitall(2, requests, MPI_STATUSES_IGNORE);
		MPI_Comm_free(&comm);
		settle();
	}
}

/* A receive or a send on the host, or a wildcard, keeps its turn if it is
 * first.
 */
CASE(matching, other_calls_before_messages_to_self, ONCE)
{
	MPI_Request requests[2];
	int host[4] = {1, 2, 3, 4};

	for (int way = 0; way < 4; way++) {
		MPI_Comm comm = new_comm(false);

		if (way < 3)
			CALL(Irecv, way < 2 ? host : ints(4), 4, MPI_INT,
			     way ? MPI_ANY_SOURCE : rank, 0, comm, requests);
		else
			CALL(Isend, host, 3, MPI_INT, rank, 0, comm, requests);
		CALL(Irecv, ints(4), 4, MPI_INT, rank, 0, comm, &requests[1]);
		if (way < 3)
			CALL(Send, ints(4), 4, MPI_INT, rank, 0, comm);
		MPI_Wait(requests, MPI_STATUS_IGNORE);
		CALL(Isend, ints(2), 2, MPI_INT, rank, 0, comm, requests);
		if (way == 3)
			CALL(Recv, ints(4), 4, MPI_INT, rank, 0, comm,
			     MPI_STATUS_IGNORE);
		wait_and_note(&requests[1]);
		MPI_Wait(requests, MPI_STATUS_IGNORE);
		note(host[0]);
		MPI_Comm_free(&comm);
	}
}

/* Half of each exchange is with another rank, or all with one buffer. */
CASE(matching, exchanges_with_self, EVERYWHERE)
{
	MPI_Comm comm = new_comm(false);
	MPI_Request requests[2];
	MPI_Status status;

	CALL(Isend, ints(block), block - 1, MPI_INT, rank, 0, comm, requests);
	CALL(Irecv, ints(block), block, MPI_INT, rank, 1, comm, &requests[1]);
	CALL(Sendrecv_replace, ints(block), block, MPI_INT, rank, 2, rank, 2,
	     comm, &status);
	note_status(&status, MPI_INT);
	for (int step = 0; step < 2; step++) {
		if ((step + rank) % 2 == 0)
			CALL(Sendrecv, ints(block), block, MPI_INT,
			     rank < 2 ? !rank : MPI_PROC_NULL, 3, ints(block),
			     block, MPI_INT, rank, 0, comm, &status);
		else
			CALL(Sendrecv_replace, ints(block), block, MPI_INT,
			     rank, 1, rank < 2 ? !rank : MPI_PROC_NULL, 3, comm,
			     &status);
		note_status(&status, MPI_INT);
	}
	wait_and_note(&requests[1]);
	MPI_Wait(requests, MPI_STATUS_IGNORE);
	MPI_Comm_free(&comm);
}

/* The first receive is cancelled, and the second too late. */
CASE(matching, cancels_of_receives_from_self, EVERYWHERE)
{
	MPI_Comm comm = new_comm(false);
	MPI_Request requests[2];
	MPI_Status statuses[2];
	int is_cancelled;

	for (int i = 0; i < 2; i++)
		CALL(Irecv, ints(block), block, MPI_INT, rank, 0, comm,
		     &requests[i]);
	MPI_Cancel(&requests[0]);
	CALL(Ssend, ints(block), block, MPI_INT, rank, 0, comm);
	MPI_Cancel(&requests[1]);
	MPI_Waitall(2, requests, statuses);
	for (int i = 0; i < 2; i++) {
		MPI_Test_cancelled(&statuses[i], &is_cancelled);
		expect(is_cancelled == !i);
	}
	note_status(&statuses[1], MPI_INT);
	MPI_Comm_free(&comm);
}

CASE(matching, a_synchronous_send_to_self, EVERYWHERE)
{
	MPI_Comm comm = new_comm(false);
	MPI_Request request;
	int flag;

	CALL(Issend, ints(block), block, MPI_INT, rank, 0, comm, &request);
	MPI_Test(&request, &flag, MPI_STATUS_IGNORE);
	expect(!flag);
	CALL(Recv, ints(block), block, MPI_INT, rank, 0, comm,
	     MPI_STATUS_IGNORE);
	MPI_Wait(&request, MPI_STATUS_IGNORE);
	MPI_Comm_free(&comm);
}

static int receive_at_free(MPI_Comm comm, int key, void *in, void *state)
{
	MPI_Status status;

	CALL(Recv, in, 4, MPI_INT, rank, 0, comm, &status);
	note_status(&status, MPI_INT);
	return MPI_SUCCESS;
}

/* The message is from either memory. The next round may get the same handle. */
CASE(matching, a_receive_while_its_communicator_is_freed, ONCE)
{
	int key, host[3] = {1, 2, 3};

	MPI_Comm_create_keyval(MPI_COMM_NULL_COPY_FN, receive_at_free, &key,
			       NULL);
	for (int round = 0; round < 3; round++) {
		MPI_Comm comm = new_comm(false);

		MPI_Comm_set_attr(comm, key, ints(4));
		CALL(Send, round == 1 ? host : ints(3), 3, MPI_INT, rank, 0,
		     comm);
		MPI_Comm_free(&comm);
	}
	MPI_Comm_free_keyval(&key);
}

#define MESSAGES 20

struct stream {
	MPI_Comm comm;
	int *data;
};

static void *send_all(void *arg)
{
	const struct stream *stream = arg;

	for (int i = 0; i < MESSAGES; i++)
		CALL(Send, stream->data + i * block, block - i, MPI_INT, rank,
		     0, stream->comm);
	return NULL;
}

/* Half way, a probe changes the route under the sender. */
CASE(threads, messages_to_self, UNRECORDED)
{
	struct stream stream = {new_comm(false), ints(MESSAGES * block)};
	int *in = ints(block), count, words[2];
	MPI_Status status;
	pthread_t sender;

	expect(!pthread_create(&sender, NULL, send_all, &stream));
	for (int i = 0; i < MESSAGES; i++) {
		if (i == MESSAGES / 2)
			MPI_Probe(rank, 0, stream.comm, &status);
		CALL(Recv, in, block, MPI_INT, rank, 0, stream.comm, &status);
		MPI_Get_count(&status, MPI_INT, &count);
		expect(count == block - i);
		expect(!npu_sim_peek(words, in + count - 1, sizeof(int)));
		expect(!npu_sim_peek(words + 1,
				     stream.data + i * block + count - 1,
				     sizeof(int)));
		expect(words[0] == words[1]);
	}
	pthread_join(sender, NULL);
	MPI_Comm_free(&stream.comm);
}

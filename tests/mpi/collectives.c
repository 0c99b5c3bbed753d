/* SPDX-License-Identifier: BSD-2-Clause OR GPL-2.0-only */
/* Every collective, in its blocking, non-blocking and persistent forms. */
#include "cases.h"
#include <string.h>

#define PERSISTENT(name, ...)                             \
	INIT(name, __VA_ARGS__, MPI_INFO_NULL, &request); \
	for (int round = 0; round < 2; round++) {         \
		refill_all();                             \
		MPI_Start(&request);                      \
		MPI_Wait(&request, MPI_STATUS_IGNORE);    \
		note_all();                               \
	}                                                 \
	MPI_Request_free(&request)

#define EACH_FORM(name, iname, ...)                    \
	do {                                           \
		MPI_Request request;                   \
                                                       \
		refill_all();                          \
		CALL(name, __VA_ARGS__);               \
		note_all();                            \
		refill_all();                          \
		CALL(iname, __VA_ARGS__, &request);    \
		MPI_Wait(&request, MPI_STATUS_IGNORE); \
		note_all();                            \
		PERSISTENT(name, __VA_ARGS__);         \
	} while (0)

/* The arguments of one case. Its blocks are in reverse order, with gaps. */
static struct {
	int *out, *in;
	MPI_Datatype type;
	count_t uneven[RANKS_MAX], even[RANKS_MAX], ones[RANKS_MAX];
	displ_t displs[RANKS_MAX], bytes[RANKS_MAX];
	MPI_Aint wide_bytes[RANKS_MAX];
	MPI_Datatype plain[RANKS_MAX], types[RANKS_MAX];
} a;

static void start(int blocks)
{
	a.out = ints(2 * block * blocks);
	a.in = ints(2 * block * blocks);
	a.type = strided(block);
	for (int i = 0; i < blocks; i++) {
		a.uneven[i] = block - i;
		a.even[i] = block;
		a.ones[i] = 1;
		a.displs[i] = (blocks - 1 - i) * 2 * block;
		a.wide_bytes[i] = a.bytes[i] = a.displs[i] * sizeof(int);
		a.plain[i] = MPI_INT;
		a.types[i] = a.type;
	}
}

static void end(void)
{
	MPI_Type_free(&a.type);
}

/* "own" is this rank's place among those that the root exchanges with. */
static void rooted(MPI_Comm comm, int root, int own)
{
	EACH_FORM(Bcast, Ibcast, a.in, block, MPI_INT, root, comm);
	EACH_FORM(Gather, Igather, a.out, block, MPI_INT, a.in, 1, a.type, root,
		  comm);
	EACH_FORM(Gatherv, Igatherv, a.out, a.uneven[own], MPI_INT, a.in,
		  a.uneven, a.displs, MPI_INT, root, comm);
	EACH_FORM(Scatter, Iscatter, a.out, 1, a.type, a.in, block, MPI_INT,
		  root, comm);
	EACH_FORM(Scatterv, Iscatterv, a.out, a.uneven, a.displs, MPI_INT, a.in,
		  a.uneven[own], MPI_INT, root, comm);
	EACH_FORM(Reduce, Ireduce, a.out, a.in, block, MPI_INT, MPI_SUM, root,
		  comm);
}

static void among_all(MPI_Comm comm, const void *out, int own)
{
	EACH_FORM(Allgather, Iallgather, out, block, MPI_INT, a.in, 1, a.type,
		  comm);
	EACH_FORM(Allgatherv, Iallgatherv, out, a.uneven[own], MPI_INT, a.in,
		  a.uneven, a.displs, MPI_INT, comm);
	EACH_FORM(Alltoall, Ialltoall, out, 1, a.type, a.in, block, MPI_INT,
		  comm);
	EACH_FORM(Alltoallv, Ialltoallv, out, a.even, a.displs, MPI_INT, a.in,
		  a.even, a.displs, MPI_INT, comm);
	EACH_FORM(Alltoallw, Ialltoallw, out, a.even, a.bytes, a.plain, a.in,
		  a.ones, a.bytes, a.types, comm);
	EACH_FORM(Allreduce, Iallreduce, out, a.in, block, MPI_INT, MPI_SUM,
		  comm);
}

CASE(collectives, rooted, EVERYWHERE)
{
	start(ranks);
	rooted(WORLD, ranks - 1, rank);
	end();
}

CASE(collectives, among_all, EVERYWHERE)
{
	start(ranks);
	among_all(WORLD, a.out, rank);
	end();
}

CASE(collectives, in_place, EVERYWHERE)
{
	void *out, *in;

	start(ranks);
	out = rank ? a.out : MPI_IN_PLACE;
	in = rank ? a.in : MPI_IN_PLACE;
	among_all(WORLD, MPI_IN_PLACE, rank);
	EACH_FORM(Gather, Igather, out, block, MPI_INT, a.in, block, MPI_INT, 0,
		  WORLD);
	EACH_FORM(Scatter, Iscatter, a.out, block, MPI_INT, in, block, MPI_INT,
		  0, WORLD);
	EACH_FORM(Reduce, Ireduce, out, a.in, block, MPI_INT, MPI_MAX, 0,
		  WORLD);
	EACH_FORM(Scan, Iscan, MPI_IN_PLACE, a.in, block, MPI_INT, MPI_SUM,
		  WORLD);
	end();
}

/* Only the start of the buffer is defined afterwards. */
CASE(collectives, reduce_scatter_in_place, EVERYWHERE)
{
	start(ranks);
	CALL(Reduce_scatter, MPI_IN_PLACE, a.in, a.uneven, MPI_INT, MPI_SUM,
	     WORLD);
	note_ints(a.in, a.uneven[rank]);
	CALL(Reduce_scatter_block, MPI_IN_PLACE, a.out, block, MPI_INT, MPI_SUM,
	     WORLD);
	note_ints(a.out, block);
	refill_all();
	end();
}

CASE(collectives, scans_and_scatters, EVERYWHERE)
{
	static int undefined[1 << 16];

	start(ranks);
	EACH_FORM(Scan, Iscan, a.out, a.in, block, MPI_INT, MPI_SUM, WORLD);
	EACH_FORM(Exscan, Iexscan, a.out, rank ? a.in : undefined, block,
		  MPI_INT, MPI_SUM, WORLD);
	EACH_FORM(Reduce_scatter, Ireduce_scatter, a.out, a.in, a.uneven,
		  MPI_INT, MPI_SUM, WORLD);
	EACH_FORM(Reduce_scatter_block, Ireduce_scatter_block, a.out, a.in,
		  block, MPI_INT, MPI_MIN, WORLD);
	end();
}

/* Some that the runtime reduces, some that the provider does, and the rest. */
CASE(collectives, operations, EVERYWHERE)
{
	const struct {
		MPI_Datatype type;
		MPI_Op op;
	} rows[] = {{MPI_INT, MPI_MAX},	    {MPI_UNSIGNED, MPI_PROD},
		    {MPI_INT, MPI_BXOR},    {MPI_INT, MPI_LAND},
		    {MPI_INT64_T, MPI_SUM}, {MPI_INT16_T, MPI_MIN},
		    {MPI_UINT8_T, MPI_MAX}, {MPI_2INT, MPI_MINLOC}};
	int *out = ints(2 * block), *in = ints(2 * block);
	float *reals = floats(block), *sums = floats(block);

	for (size_t i = 0; i < sizeof(rows) / sizeof(*rows); i++) {
		CALL(Allreduce, out, in, block, rows[i].type, rows[i].op,
		     WORLD);
		note_ints(in, 2 * block);
	}
	CALL(Allreduce, reals, sums, block, MPI_FLOAT, MPI_SUM, WORLD);
	CALL(Reduce_local, out, in, block, MPI_INT, MPI_SUM);
}

/* Composes the maps x -> ax + b, so the order matters. It runs on the CPU. */
static void compose(void *first, void *second, int *count, MPI_Datatype *type)
{
	unsigned int(*f)[2] = first, (*g)[2] = second;

	for (int i = 0; i < *count; i++) {
		g[i][1] += g[i][0] * f[i][1];
		g[i][0] *= f[i][0];
	}
}

CASE(collectives, user_operation, EVERYWHERE)
{
	MPI_Op op;

	start(ranks);
	MPI_Op_create(compose, 0, &op);
	EACH_FORM(Allreduce, Iallreduce, a.out, a.in, block, MPI_2INT, op,
		  WORLD);
	EACH_FORM(Reduce, Ireduce, a.out, a.in, block, MPI_2INT, op, 1, WORLD);
	CALL(Reduce_local, a.out, a.in, block, MPI_2INT, op);
	MPI_Op_free(&op);
	end();
}

/* Several are under way at once, where the ranks are in another order. */
CASE(collectives, overlapping, EVERYWHERE)
{
	int *out = ints(block * ranks);
	MPI_Request requests[3];
	MPI_Comm reversed, copy;

	MPI_Comm_split(WORLD, 0, -rank, &reversed);
	MPI_Comm_dup(reversed, &copy);
	CALL(Iallgather, out, block, MPI_INT, ints(block * ranks), block,
	     MPI_INT, reversed, &requests[0]);
	CALL(Ialltoall, out, block, MPI_INT, ints(block * ranks), block,
	     MPI_INT, copy, &requests[1]);
	CALL(Ibcast, ints(block), block, MPI_INT, 0, reversed, &requests[2]);
	CALL(Allreduce, out, ints(block), block, MPI_INT, MPI_SUM, WORLD);
	MPI_Waitall(3, requests, MPI_STATUSES_IGNORE);
	MPI_Comm_free(&copy);
	MPI_Comm_free(&reversed);
}

/* Each rank starts them in an order of its own, among other requests. */
CASE(collectives, persistent_in_any_order, EVERYWHERE)
{
	int *out = ints(block), done = 0, indices[3];
	MPI_Request requests[3], made[3];
	MPI_Comm comm;

	MPI_Comm_dup(WORLD, &comm);
	INIT(Allreduce, out, ints(block), block, MPI_INT, MPI_SUM, comm,
	     MPI_INFO_NULL, &made[rank % 2]);
	INIT(Bcast, ints(block), block, MPI_INT, 1, comm, MPI_INFO_NULL,
	     &made[!(rank % 2)]);
	/* This one is freed without a start. */
	INIT(Bcast, out, block, MPI_INT, 0, comm, MPI_INFO_NULL, &made[2]);
	memcpy(requests, made, sizeof(made));
	for (int round = 0; round < 3; round++) {
		refill_all();
		MPI_Startall(2, requests);
		for (done = 0; round == 0 && done != MPI_UNDEFINED;)
			MPI_Waitsome(2, requests, &done, indices,
				     MPI_STATUSES_IGNORE);
		while (round == 1 && !done)
			MPI_Request_get_status(requests[0], &done,
					       MPI_STATUS_IGNORE);
		MPI_Waitall(2, requests, MPI_STATUSES_IGNORE);
		note_all();
		expect(!memcmp(requests, made, sizeof(made)));
	}
	for (int i = 0; i < 3; i++)
		MPI_Request_free(&requests[i]);
	MPI_Comm_free(&comm);
}

/* Only rank 0 has known the second type's handle as that of a short one. */
CASE(collectives, a_handle_used_again, ONCE)
{
	int *data = ints(block);
	MPI_Datatype type;

	for (int is_long = 0; is_long < 2; is_long++) {
		MPI_Type_contiguous(is_long ? block : 1, MPI_INT, &type);
		MPI_Type_commit(&type);
		if (rank)
			CALL(Bcast, data, is_long ? block : 1, MPI_INT, 1,
			     WORLD);
		else
			CALL(Bcast, is_long ? (int[1 << 15]){0} : &(int){0}, 1,
			     type, 1, WORLD);
		MPI_Type_free(&type);
	}
}

/* Even ranks face odd ones, so with three the groups differ in size. */
CASE(collectives, intercommunicator, EVERYWHERE)
{
	int root = rank ? MPI_PROC_NULL : MPI_ROOT;
	MPI_Comm half, inter;

	start(ranks);
	MPI_Comm_split(WORLD, rank % 2, rank, &half);
	MPI_Intercomm_create(half, 0, WORLD, !(rank % 2), 0, &inter);
	rooted(inter, rank % 2 ? 0 : root, rank / 2);
	among_all(inter, a.out, rank / 2);
	MPI_Comm_free(&inter);
	MPI_Comm_free(&half);
	end();
}

static void with_neighbours(MPI_Comm comm)
{
	EACH_FORM(Neighbor_allgather, Ineighbor_allgather, a.out, block,
		  MPI_INT, a.in, 1, a.type, comm);
	EACH_FORM(Neighbor_allgatherv, Ineighbor_allgatherv, a.out, block,
		  MPI_INT, a.in, a.even, a.displs, MPI_INT, comm);
	EACH_FORM(Neighbor_alltoall, Ineighbor_alltoall, a.out, 1, a.type, a.in,
		  block, MPI_INT, comm);
	EACH_FORM(Neighbor_alltoallv, Ineighbor_alltoallv, a.out, a.even,
		  a.displs, MPI_INT, a.in, a.even, a.displs, MPI_INT, comm);
	EACH_FORM(Neighbor_alltoallw, Ineighbor_alltoallw, a.out, a.even,
		  a.wide_bytes, a.plain, a.in, a.ones, a.wide_bytes, a.types,
		  comm);
	MPI_Comm_free(&comm);
}

/* The ends of a line lack a neighbour, whose block stays as it was. */
CASE(collectives, neighbours_in_a_line, EVERYWHERE)
{
	int is_periodic = 0;
	MPI_Comm line;

	start(2);
	MPI_Cart_create(WORLD, 1, &ranks, &is_periodic, 0, &line);
	with_neighbours(line);
	end();
}

/* Rank 0 sends to all the others, and hears from none. */
CASE(collectives, neighbours_in_a_star, ONCE)
{
	int others[] = {1, 2, 3}, weights[] = {1, 1, 1}, hub = 0;
	MPI_Comm star;

	start(ranks);
	MPI_Dist_graph_create_adjacent(WORLD, !!rank, &hub, weights,
				       rank ? 0 : ranks - 1, others, weights,
				       MPI_INFO_NULL, 0, &star);
	with_neighbours(star);
	end();
}

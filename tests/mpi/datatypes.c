/* SPDX-License-Identifier: BSD-2-Clause OR GPL-2.0-only */
/* Derived datatypes and packing. */
#include "cases.h"

#define SHAPES 9

/* Each has "block" ints, within twice as many either side of its address. */
static MPI_Datatype make_shape(int shape)
{
	int third = block / 3, lengths[] = {third + 1, third - 1, third};
	int displs[] = {block, -block, 1}, sizes[] = {4, block / 2};
	int part[] = {3, third}, starts[] = {1, 1}, grid[] = {2, 1};
	int ways[] = {MPI_DISTRIBUTE_CYCLIC, MPI_DISTRIBUTE_NONE};
	int args[] = {1, MPI_DISTRIBUTE_DFLT_DARG};
	MPI_Aint bytes[] = {8, -4L * block, 4L * block};
	MPI_Datatype type, types[] = {MPI_INT, MPI_INT, MPI_INT};

	if (shape == 0)
		CALL(Type_contiguous, block, MPI_INT, &type);
	else if (shape == 1)
		CALL(Type_vector, 12, block / 12, block / 6, MPI_INT, &type);
	else if (shape == 2)
		CALL(Type_create_hvector, 3, third, -8L * third, MPI_INT,
		     &type);
	else if (shape == 3)
		MPI_Type_indexed(3, lengths, displs, MPI_INT, &type);
	else if (shape == 4)
		MPI_Type_create_hindexed_block(3, third, bytes, MPI_INT, &type);
	else if (shape == 5)
		MPI_Type_create_struct(3, lengths, bytes, types, &type);
	else if (shape == 6)
		MPI_Type_create_subarray(2, sizes, part, starts, MPI_ORDER_C,
					 MPI_INT, &type);
	else if (shape == 7)
		MPI_Type_create_darray(2, 1, 2, sizes, ways, args, grid,
				       MPI_ORDER_C, MPI_INT, &type);
	else
		return strided(block);
	MPI_Type_commit(&type);
	return type;
}

static int *shaped(void)
{
	return ints(4 * block) + 2 * block;
}

/* The two ends of a message have different shapes. */
CASE(datatypes, shapes, EVERYWHERE)
{
	int *out = shaped(), *in = shaped();
	MPI_Datatype ours, theirs;
	MPI_Status status;

	for (int shape = 0; shape < SHAPES; shape++) {
		ours = make_shape(shape);
		theirs = make_shape((shape + 1) % SHAPES);
		CALL(Sendrecv, out, 1, ours, right, 0, in, 1, theirs, left, 0,
		     WORLD, &status);
		note_status(&status, theirs);
		note_all();
		CALL(Bcast, in, 1, ours, shape % ranks, WORLD);
		note_all();
		MPI_Type_free(&ours);
		MPI_Type_free(&theirs);
	}
}

/* Each rank's part of a grid of 2 by 3, with short and missing last blocks. */
CASE(datatypes, darrays, ONCE)
{
	const int cyclic = MPI_DISTRIBUTE_CYCLIC,
		  blocked = MPI_DISTRIBUTE_BLOCK;
	const int none = MPI_DISTRIBUTE_NONE, any = MPI_DISTRIBUTE_DFLT_DARG;
	const int ways[][3] = {{cyclic, none, cyclic},
			       {blocked, none, blocked},
			       {cyclic, none, blocked}};
	const int args[][3] = {{2, any, any}, {any, any, any}, {3, any, 6}};
	const count_t sizes[] = {7, 2, 11};
	int grid[] = {2, 1, 3}, *array = ints(7 * 2 * 11),
	    *packed = ints(7 * 2 * 11);
	MPI_Datatype type;

	for (int i = 0; i < 3 * 2 * 6; i++) {
		CALL(Type_create_darray, 6, i % 6, 3, sizes, ways[i / 12],
		     args[i / 12], grid,
		     i / 6 % 2 ? MPI_ORDER_C : MPI_ORDER_FORTRAN, MPI_INT,
		     &type);
		MPI_Type_commit(&type);
		refill_all();
		CALL(Sendrecv, array, 1, type, rank, 0, packed, 7 * 2 * 11,
		     MPI_INT, rank, 0, WORLD, MPI_STATUS_IGNORE);
		note_all();
		MPI_Type_free(&type);
	}
}

/* The type has gone by the time that the data is unpacked. */
CASE(datatypes, freed_in_flight, EVERYWHERE)
{
	MPI_Datatype type = strided(block);
	MPI_Request request;

	CALL(Ibcast, ints(4 * block), 2, type, 0, WORLD, &request);
	MPI_Type_free(&type);
	MPI_Wait(&request, MPI_STATUS_IGNORE);
}

/* A predefined type with a gap in it. */
CASE(datatypes, pairs, ONCE)
{
	int *out = ints(400), *in = ints(400);

	CALL(Sendrecv, out, 100, MPI_SHORT_INT, right, 0, in, 100,
	     MPI_SHORT_INT, left, 0, WORLD, MPI_STATUS_IGNORE);
	CALL(Sendrecv, out, 50, MPI_DOUBLE_INT, right, 0, in + 200, 50,
	     MPI_DOUBLE_INT, left, 0, WORLD, MPI_STATUS_IGNORE);
}

/* Over two buffers, which need not be in the same kind of memory. */
static MPI_Datatype absolute(void)
{
	MPI_Aint addrs[2];
	MPI_Datatype type;

	MPI_Get_address(ints(block), &addrs[0]);
	MPI_Get_address(ints(block), &addrs[1]);
	MPI_Type_create_hindexed_block(2, block - 1, addrs, MPI_INT, &type);
	MPI_Type_commit(&type);
	return type;
}

CASE(datatypes, bottom, EVERYWHERE)
{
	MPI_Datatype out = absolute(), in = absolute();
	MPI_Status status;

	CALL(Sendrecv, MPI_BOTTOM, 1, out, right, 0, MPI_BOTTOM, 1, in, left, 0,
	     WORLD, &status);
	note_status(&status, in);
	note_all();
	CALL(Bcast, MPI_BOTTOM, 1, out, 1, WORLD);
	MPI_Type_free(&out);
	MPI_Type_free(&in);
}

/* No process has addresses enough for all that lies between the two. */
CASE(datatypes, device_and_stack_on_a_window, ONCE)
{
	MPI_Datatype kinds[] = {MPI_INT, MPI_INT}, type;
	int lengths[] = {4, 4}, *device = ints(4), *all = ints(8 * ranks);
	int stack[4] = {rank, 5, 6, 7}, *base;
	MPI_Aint addrs[2];
	MPI_Win win;

	MPI_Get_address(device, &addrs[0]);
	MPI_Get_address(stack, &addrs[1]);
	MPI_Type_create_struct(2, lengths, addrs, kinds, &type);
	MPI_Type_commit(&type);
	CALL(Allgather, MPI_BOTTOM, 1, type, all, 8, MPI_INT, WORLD);
	CALL(Win_allocate, 8 * sizeof(int), 1, MPI_INFO_NULL, WORLD, &base,
	     &win);
	MPI_Win_fence(0, win);
	CALL(Put, MPI_BOTTOM, 1, type, right, 0, 8, MPI_INT, win);
	MPI_Win_fence(0, win);
	note(base[3]);
	note(base[4]);
	MPI_Win_free(&win);
	MPI_Type_free(&type);

	kinds[1] = MPI_FLOAT;
	MPI_Type_create_struct(2, lengths, addrs, kinds, &type);
	MPI_Type_commit(&type);
	CALL(Bcast, MPI_BOTTOM, 1, type, 1, WORLD);
	expect(stack[0] == 1);
	MPI_Type_free(&type);
}

CASE(datatypes, pack, EVERYWHERE)
{
	int *out = ints(2 * block), *packed = ints(3 * block);
	int *arrived = ints(3 * block), *in = ints(4 * block);
	count_t size = 3 * sizeof(int) * block, position = 0;
	MPI_Datatype type = strided(block);

	CALL(Pack, out, 1, type, packed, size, &position, WORLD);
	CALL(Pack, out, block, MPI_INT, packed, size, &position, WORLD);
	note(position);
	note_all();
	CALL(Sendrecv, packed, position, MPI_PACKED, right, 0, arrived, size,
	     MPI_PACKED, left, 0, WORLD, MPI_STATUS_IGNORE);
	position = 0;
	CALL(Unpack, arrived, size, &position, in, block, MPI_INT, WORLD);
	CALL(Unpack, arrived, size, &position, in + block, 1, type, WORLD);
	note(position);
	MPI_Type_free(&type);
}

CASE(datatypes, pack_external, EVERYWHERE)
{
	int *out = ints(2 * block), *packed = ints(2 * block),
	    *in = ints(block);
	external_t size = 2 * sizeof(int) * block, position = 8;
	MPI_Datatype type = strided(block);

	CALL(Pack_external, "external32", out, 1, type, packed, size,
	     &position);
	note(position);
	position = 8;
	CALL(Unpack_external, "external32", packed, size, &position, in, block,
	     MPI_INT);
	note(position);
	MPI_Type_free(&type);
}

/* SPDX-License-Identifier: BSD-2-Clause OR GPL-2.0-only */
/* One-sided calls. Each rank accesses its right, but for one shared counter. */
#include "cases.h"
#include <npu_sim.h>

/* In blocks: where a window is written, read, summed into, and swapped. */
enum {
	PUT = 0,
	GET = 2,
	SUM = 3,
	SWAP = 4,
	WORDS = 6,
	BLOCKS = 7
};

static int *out, *in;
static MPI_Datatype type;

static MPI_Win open_window(void)
{
	MPI_Aint size = sizeof(int) * BLOCKS * block, *its_size;
	int *base = ints(BLOCKS * block), *its_base, *its_unit, found;
	MPI_Win win;

	out = ints(2 * block);
	in = ints(4 * block);
	type = strided(block);
	CALL(Win_create, base, size, sizeof(int), MPI_INFO_NULL, WORLD, &win);
	MPI_Win_get_attr(win, MPI_WIN_BASE, &its_base, &found);
	MPI_Win_get_attr(win, MPI_WIN_SIZE, &its_size, &found);
	MPI_Win_get_attr(win, MPI_WIN_DISP_UNIT, &its_unit, &found);
	expect(its_base == base && *its_size == size &&
	       *its_unit == sizeof(int));
	return win;
}

static void close_window(MPI_Win win)
{
	MPI_Win_free(&win);
	MPI_Type_free(&type);
}

static void access_each_way(MPI_Win win)
{
	int *words = in + 3 * block;

	CALL(Put, out, block, MPI_INT, right, PUT * block, 1, type, win);
	CALL(Get, in, 1, type, right, GET * block, block, MPI_INT, win);
	CALL(Accumulate, out, 1, type, right, SUM * block, block, MPI_INT,
	     MPI_SUM, win);
	CALL(Get_accumulate, out, block, MPI_INT, in + 2 * block, block,
	     MPI_INT, right, SWAP * block, block, MPI_INT, MPI_REPLACE, win);
	MPI_Fetch_and_op(out, words, MPI_INT, right, WORDS * block, MPI_MAX,
			 win);
	MPI_Fetch_and_op(NULL, words + 1, MPI_INT, right, WORDS * block + 1,
			 MPI_NO_OP, win);
	CALL(Put, out, block, MPI_INT, MPI_PROC_NULL, 0, block, MPI_INT, win);
}

CASE(windows, fence, EVERYWHERE)
{
	MPI_Win win = open_window();

	for (int round = 0; round < 2; round++) {
		refill_all();
		MPI_Win_fence(MPI_MODE_NOPRECEDE, win);
		access_each_way(win);
		MPI_Win_fence(MPI_MODE_NOSUCCEED, win);
		note_all();
	}
	close_window(win);
}

static MPI_Group group_of(int member)
{
	MPI_Group world, group;

	MPI_Comm_group(WORLD, &world);
	MPI_Group_incl(world, 1, &member, &group);
	MPI_Group_free(&world);
	return group;
}

CASE(windows, post_and_start, EVERYWHERE)
{
	MPI_Group origin = group_of(left), target = group_of(right);
	MPI_Win win = open_window();

	for (int round = 0; round < 2; round++) {
		refill_all();
		MPI_Win_post(origin, 0, win);
		MPI_Win_start(target, 0, win);
		access_each_way(win);
		MPI_Win_complete(win);
		for (int is_over = 0; round && !is_over;)
			MPI_Win_test(win, &is_over);
		if (!round)
			MPI_Win_wait(win);
		note_all();
	}
	MPI_Group_free(&origin);
	MPI_Group_free(&target);
	close_window(win);
}

CASE(windows, lock, EVERYWHERE)
{
	MPI_Win win = open_window();

	MPI_Win_lock(MPI_LOCK_EXCLUSIVE, right, 0, win);
	access_each_way(win);
	MPI_Win_unlock(right, win);
	note_ints(in, 4 * block);

	/* Every rank adds to one place, its owner included. */
	MPI_Barrier(WORLD);
	MPI_Win_lock(MPI_LOCK_SHARED, 1, 0, win);
	CALL(Accumulate, out, block, MPI_INT, 1, 0, block, MPI_INT, MPI_SUM,
	     win);
	MPI_Win_unlock(1, win);
	close_window(win);
}

CASE(windows, lock_all, EVERYWHERE)
{
	MPI_Win win = open_window();
	MPI_Aint word = WORDS * block + 1;
	int *words = in + 3 * block;

	MPI_Win_lock_all(0, win);
	access_each_way(win);
	MPI_Win_flush(right, win);
	note_ints(in, 4 * block);

	/* The first finds what was just fetched there, and the second does not.
	 */
	for (int i = 0; i < 2; i++) {
		MPI_Compare_and_swap(out + i, words + 1, words + 2 + i, MPI_INT,
				     right, word, win);
		MPI_Win_flush_all(win);
		note_ints(words, 4);
	}
	CALL(Get, in, block, MPI_INT, right, 0, block, MPI_INT, win);
	MPI_Win_flush_local(right, win);
	note_ints(in, block);
	CALL(Get, in, block, MPI_INT, right, block, block, MPI_INT, win);
	MPI_Win_flush_local_all(win);
	note_ints(in, block);
	MPI_Win_unlock_all(win);
	close_window(win);
}

CASE(windows, requests, EVERYWHERE)
{
	MPI_Win win = open_window();
	MPI_Request requests[4];

	MPI_Win_lock_all(0, win);
	CALL(Rput, out, block, MPI_INT, right, PUT * block, 1, type, win,
	     &requests[0]);
	CALL(Rget, in, 1, type, right, GET * block, block, MPI_INT, win,
	     &requests[1]);
	CALL(Raccumulate, out, block, MPI_INT, right, SUM * block, block,
	     MPI_INT, MPI_MIN, win, &requests[2]);
	CALL(Rget_accumulate, out, block, MPI_INT, in + 2 * block, block,
	     MPI_INT, right, SWAP * block, block, MPI_INT, MPI_SUM, win,
	     &requests[3]);
	MPI_Waitall(4, requests, MPI_STATUSES_IGNORE);
	note_ints(in, 4 * block);
	MPI_Win_unlock_all(win);
	close_window(win);
}

/* An increment is lost unless the lock keeps the other ranks out. */
CASE(windows, exclusion, ONCE)
{
	MPI_Win win = open_window();
	int counter;

	for (int round = 0; round < 10; round++) {
		MPI_Win_lock(MPI_LOCK_EXCLUSIVE, 0, 0, win);
		CALL(Get, &counter, 1, MPI_INT, 0, 0, 1, MPI_INT, win);
		MPI_Win_flush(0, win);
		counter++;
		CALL(Put, &counter, 1, MPI_INT, 0, 0, 1, MPI_INT, win);
		MPI_Win_unlock(0, win);
	}
	close_window(win);
}

/* The window is the MPI's own host memory, and only the origin's is not. */
CASE(windows, allocated, EVERYWHERE)
{
	int *base;
	MPI_Win win;

	out = ints(2 * block);
	in = ints(4 * block);
	type = strided(block);
	CALL(Win_allocate, sizeof(int) * BLOCKS * block, sizeof(int),
	     MPI_INFO_NULL, WORLD, &base, &win);
	for (int i = 0; i < BLOCKS * block; i++)
		base[i] = i + rank;
	MPI_Win_fence(0, win);
	for (int round = 0; round < 2; round++) {
		access_each_way(win);
		MPI_Win_fence(0, win);
		note_all();
	}
	note(base[PUT * block]);
	note(base[SUM * block]);
	close_window(win);
}

/* More than an origin reads of a target's table at once. */
#define REGIONS 18

static void access_attached(MPI_Win win, const MPI_Aint *theirs)
{
	CALL(Put, out, block, MPI_INT, right, theirs[0], 1, type, win);
	CALL(Get, in, 1, type, right, theirs[1] + 4 * sizeof(int), block,
	     MPI_INT, win);
	CALL(Accumulate, out, block, MPI_INT, right, theirs[REGIONS - 1], block,
	     MPI_INT, MPI_SUM, win);
	MPI_Fetch_and_op(out, in + 2 * block, MPI_INT, right,
			 theirs[REGIONS - 2], MPI_MAX, win);
}

/* Each round attaches the same memory in another order. */
CASE(windows, dynamic, EVERYWHERE)
{
	MPI_Group origin = group_of(left), target = group_of(right);
	MPI_Aint ours[REGIONS], theirs[REGIONS];
	int *regions[REGIONS], counts[REGIONS];
	MPI_Win win;

	out = ints(block);
	in = ints(2 * block + 1);
	type = strided(block);
	for (int i = 0; i < REGIONS; i++) {
		counts[i] = i < 2 || i == REGIONS - 1 ? 2 * block : 1;
		regions[i] = ints(counts[i]);
		MPI_Get_address(regions[i], &ours[i]);
	}
	MPI_Win_create_dynamic(MPI_INFO_NULL, WORLD, &win);
	for (int round = 0; round < 3; round++) {
		refill(out);
		for (int i = round; i < round + REGIONS; i++)
			MPI_Win_attach(win, regions[i % REGIONS],
				       counts[i % REGIONS] * sizeof(int));
		MPI_Sendrecv(ours, REGIONS, MPI_AINT, left, 0, theirs, REGIONS,
			     MPI_AINT, right, 0, WORLD, MPI_STATUS_IGNORE);
		if (round == 0) {
			MPI_Win_fence(0, win);
			access_attached(win, theirs);
			MPI_Win_fence(MPI_MODE_NOSUCCEED, win);
		} else if (round == 1) {
			MPI_Win_post(origin, 0, win);
			MPI_Win_start(target, 0, win);
			access_attached(win, theirs);
			MPI_Win_complete(win);
			MPI_Win_wait(win);
		} else {
			MPI_Win_lock(MPI_LOCK_EXCLUSIVE, right, 0, win);
			access_attached(win, theirs);
			MPI_Win_unlock(right, win);
		}
		MPI_Barrier(WORLD);
		note_all();
		for (int i = 0; i < REGIONS; i++)
			MPI_Win_detach(win, regions[i]);
	}
	MPI_Group_free(&origin);
	MPI_Group_free(&target);
	close_window(win);
}

/* The provider has no atomics for pairs. All ranks work on rank 0's at once. */
CASE(windows, pairs, EVERYWHERE)
{
	MPI_Win win = open_window();

	MPI_Win_fence(0, win);
	CALL(Accumulate, out, block / 2, MPI_2INT, 0, 0, block / 2, MPI_2INT,
	     MPI_MINLOC, win);
	CALL(Get_accumulate, out, block / 2, MPI_2INT, in, block / 2, MPI_2INT,
	     right, SUM * block, block / 2, MPI_2INT, MPI_MAXLOC, win);
	MPI_Fetch_and_op(out, in + block, MPI_2INT, right, WORDS * block,
			 MPI_REPLACE, win);
	MPI_Fetch_and_op(NULL, in + block + 2, MPI_2INT, right,
			 WORDS * block + 2, MPI_NO_OP, win);
	MPI_Win_fence(0, win);
	close_window(win);
}

/* The bytes between a short and its int are nobody's to write. */
CASE(windows, pairs_with_gaps, UNRECORDED)
{
	struct {
		short value, gap;
		int index;
	} pairs[2] = {{5, -1, 9}, {5, -1, 9}},
	  ours[2] = {{7, 0, rank}, {rank, 0, 1}};
	int *base = ints(4);
	MPI_Win win;

	expect(!npu_sim_poke(base, pairs, sizeof(pairs)));
	MPI_Win_create(base, sizeof(pairs), 1, MPI_INFO_NULL, WORLD, &win);
	MPI_Win_fence(0, win);
	for (int target = 0; target < ranks; target++)
		CALL(Accumulate, ours, 2, MPI_SHORT_INT, target, 0, 2,
		     MPI_SHORT_INT, MPI_MAXLOC, win);
	MPI_Win_fence(0, win);
	MPI_Win_free(&win);
	expect(!npu_sim_peek(pairs, base, sizeof(pairs)));
	expect(pairs[0].value == 7 && pairs[0].gap == -1 && !pairs[0].index);
	expect(pairs[1].value == 5 && pairs[1].gap == -1 &&
	       pairs[1].index == 9);
}

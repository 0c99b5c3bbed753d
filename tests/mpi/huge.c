/* SPDX-License-Identifier: BSD-2-Clause OR GPL-2.0-only */
/*
 * Counts that no int can hold. Each rank needs up to 6 GiB, so they run only if
 * NPU_TEST_HUGE is set. Marks stand for the data.
 */
#include "cases.h"
#include <npu_sim.h>
#include <npu_sim_acl.h>

#define COUNT (((MPI_Count) 1 << 31) + 4099)

static const MPI_Count places[] = {0, 1 << 30, INT32_MAX, COUNT - 4099,
				   COUNT - 1};
#define PLACES ((int) (sizeof(places) / sizeof(*places)))

/* The byte after the buffer is a guard. */
static char *marked(void)
{
	void *bytes;

	expect(!aclrtMalloc(&bytes, COUNT + 1, ACL_MEM_MALLOC_HUGE_FIRST));
	for (int i = 0; i < PLACES; i++)
		expect(!npu_sim_poke((char *) bytes + places[i],
				     &(char){(char) ((i + 1) * (rank + 1))},
				     1));
	expect(!npu_sim_poke((char *) bytes + COUNT, &(char){(char) rank}, 1));
	return bytes;
}

/* Then it frees them. Rank 0's marks have the factor 1. */
static void expect_marks(char *bytes, int factor)
{
	char mark;

	for (int i = 0; i < PLACES; i++) {
		expect(!npu_sim_peek(&mark, bytes + places[i], 1));
		expect(mark == (i + 1) * factor);
	}
	expect(!npu_sim_peek(&mark, bytes + COUNT, 1) && mark == rank);
	expect(!aclrtFree(bytes));
}

/* Directly, from a copy on the device, and through a stage. */
CASE(huge, messages, UNRECORDED)
{
	char *bytes = marked();
	MPI_Request request;
	MPI_Status status;
	MPI_Count count;

	if (rank == 0) {
		MPI_Send_c(bytes, COUNT, MPI_CHAR, 1, 0, WORLD);
	} else if (rank == 1) {
		MPI_Recv_c(bytes, COUNT, MPI_CHAR, 0, 0, WORLD, &status);
		MPI_Get_count_c(&status, MPI_CHAR, &count);
		expect(count == COUNT);
	}
	expect_marks(bytes, rank < 2 ? 1 : rank + 1);

	bytes = marked();
	MPI_Isendrecv_replace_c(bytes, COUNT, MPI_CHAR, right, 0, left, 0,
				WORLD, &request);
	MPI_Wait(&request, MPI_STATUS_IGNORE);
	expect_marks(bytes, left + 1);

	bytes = marked();
	MPI_Irecv_c(bytes, COUNT, MPI_CHAR,
		    rank ? MPI_PROC_NULL : MPI_ANY_SOURCE, 1, WORLD, &request);
	MPI_Barrier(WORLD);
	if (rank == 1)
		MPI_Send_c(bytes, COUNT, MPI_CHAR, 0, 1, WORLD);
	MPI_Wait(&request, MPI_STATUS_IGNORE);
	expect_marks(bytes, rank ? rank + 1 : 2);
}

CASE(huge, collectives, UNRECORDED)
{
	char *bytes = marked();

	MPI_Bcast_c(bytes, COUNT, MPI_CHAR, 1, WORLD);
	expect_marks(bytes, 2);

	bytes = marked();
	MPI_Allreduce_c(MPI_IN_PLACE, bytes, COUNT, MPI_INT8_T, MPI_SUM, WORLD);
	expect_marks(bytes, ranks * (ranks + 1) / 2);
}

CASE(huge, window, UNRECORDED)
{
	char *bytes = marked();
	MPI_Win win;

	MPI_Win_create_c(bytes, COUNT, 1, MPI_INFO_NULL, WORLD, &win);
	MPI_Win_fence(0, win);
	if (rank == 0)
		MPI_Get_c(bytes, COUNT, MPI_CHAR, 1, 0, COUNT, MPI_CHAR, win);
	MPI_Win_fence(0, win);
	MPI_Win_free(&win);
	expect_marks(bytes, rank ? rank + 1 : 2);
}

/* SPDX-License-Identifier: BSD-2-Clause OR GPL-2.0-only */
/*
 * An ordinary MPI program on NPU memory. Each rank holds some rows of a grid
 * that wraps round. At each step it swaps edge rows with its neighbours, and
 * every cell takes in the four beside it. An all-reduce then sums the columns.
 * Every buffer that MPI is given comes from aclrtMalloc. With CANN:
 *
 *	mpicc -o mpi_halo mpi_halo.c -I$ASCEND_HOME_PATH/include \
 *		-L$ASCEND_HOME_PATH/lib64 -lascendcl
 *	fi_npu exec -- mpirun -n 2 ./mpi_halo
 *
 * mpi_halo.sh does the same, and on the emulator too.
 */
#include <acl/acl.h>
#include <mpi.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#define ROWS	8 /* of one rank */
#define COLUMNS 16384
#define STEPS	10

#define EXPECT(condition) expect(condition, #condition)
#define CHECK(call)	  expect((call) == 0, #call)

typedef int row[COLUMNS];

static int rank, ranks;

static void expect(int holds, const char *what)
{
	if (holds)
		return;
	fprintf(stderr, "rank %d: %s has failed\n", rank, what);
	MPI_Abort(MPI_COMM_WORLD, EXIT_FAILURE);
	abort();
}

/* In these three, a grid has its rows at 1 to count, between two halo rows. */

static void fill(row *grid, int count, int first)
{
	for (int y = 0; y < count; y++) {
		for (int x = 0; x < COLUMNS; x++)
			grid[y + 1][x] = (first + y + 1) * (x % 997) % 1009;
	}
}

static void advance(row *grid, int count)
{
	static row above, old;

	memcpy(above, grid[0], sizeof(row));
	for (int y = 1; y <= count; y++) {
		memcpy(old, grid[y], sizeof(row));
		for (int x = 0; x < COLUMNS; x++)
			grid[y][x] = (old[x] + above[x] + grid[y + 1][x] +
				      old[(x + COLUMNS - 1) % COLUMNS] +
				      old[(x + 1) % COLUMNS]) %
				     1009;
		memcpy(above, old, sizeof(row));
	}
}

static void sum_columns(row *grid, int count, row sums)
{
	memset(sums, 0, sizeof(row));
	for (int y = 1; y <= count; y++) {
		for (int x = 0; x < COLUMNS; x++)
			sums[x] += grid[y][x];
	}
}

static void upload(void *to, const void *from, size_t len)
{
	CHECK(aclrtMemcpy(to, len, from, len, ACL_MEMCPY_HOST_TO_DEVICE));
}

static void download(void *to, const void *from, size_t len)
{
	CHECK(aclrtMemcpy(to, len, from, len, ACL_MEMCPY_DEVICE_TO_HOST));
}

/*
 * The CPU stands in for a kernel, which would need the vendor's compiler. After
 * launching one, call aclrtSynchronizeStream before MPI is given its buffers.
 */
static void compute(row *grid, row *sums)
{
	static row copy[ROWS + 2], copy_sums;

	download(copy, grid, sizeof(copy));
	advance(copy, ROWS);
	sum_columns(copy, ROWS, copy_sums);
	upload(grid[1], copy[1], ROWS * sizeof(row));
	upload(sums, copy_sums, sizeof(row));
}

static void exchange_halos(row *grid)
{
	int up = (rank + ranks - 1) % ranks, down = (rank + 1) % ranks;

	MPI_Sendrecv(grid[1], COLUMNS, MPI_INT, up, 0, grid[ROWS + 1], COLUMNS,
		     MPI_INT, down, 0, MPI_COMM_WORLD, MPI_STATUS_IGNORE);
	MPI_Sendrecv(grid[ROWS], COLUMNS, MPI_INT, down, 1, grid[0], COLUMNS,
		     MPI_INT, up, 1, MPI_COMM_WORLD, MPI_STATUS_IGNORE);
}

/* The same steps on the whole grid, in one process and on the host. */
static void check(row *grid, row *sums)
{
	static row got[ROWS], expected_sums;
	int count = ranks * ROWS;
	row *whole = calloc((size_t) count + 2, sizeof(row));

	EXPECT(whole != NULL);
	fill(whole, count, 0);
	for (int step = 0; step < STEPS; step++) {
		memcpy(whole[0], whole[count], sizeof(row));
		memcpy(whole[count + 1], whole[1], sizeof(row));
		advance(whole, count);
	}
	sum_columns(whole, count, expected_sums);
	download(got, grid[1], sizeof(got));
	EXPECT(!memcmp(got, whole[1 + rank * ROWS], sizeof(got)));
	download(got, sums, sizeof(row));
	EXPECT(!memcmp(got, expected_sums, sizeof(row)));
	free(whole);
}

int main(int argc, char **argv)
{
	static row start[ROWS + 2];
	row *grid, *sums;
	uint32_t devices;
	int device;

	MPI_Init(&argc, &argv);
	MPI_Comm_rank(MPI_COMM_WORLD, &rank);
	MPI_Comm_size(MPI_COMM_WORLD, &ranks);
	CHECK(aclInit(NULL));
	CHECK(aclrtGetDeviceCount(&devices));
	EXPECT(devices > 0);
	device = rank % (int) devices;
	CHECK(aclrtSetDevice(device));
	CHECK(aclrtMalloc((void **) &grid, sizeof(start),
			  ACL_MEM_MALLOC_HUGE_FIRST));
	CHECK(aclrtMalloc((void **) &sums, sizeof(row),
			  ACL_MEM_MALLOC_HUGE_FIRST));
	fill(start, ROWS, rank * ROWS);
	upload(grid, start, sizeof(start));

	for (int step = 0; step < STEPS; step++) {
		exchange_halos(grid);
		compute(grid, sums);
		MPI_Allreduce(MPI_IN_PLACE, sums, COLUMNS, MPI_INT, MPI_SUM,
			      MPI_COMM_WORLD);
	}

	check(grid, sums);
	printf("rank %d on NPU %d: %d halo exchanges and all-reduces: "
	       "correct\n",
	       rank, device, STEPS);
	CHECK(aclrtFree(sums));
	CHECK(aclrtFree(grid));
	MPI_Finalize();
	CHECK(aclrtResetDevice(device));
	CHECK(aclFinalize());
	return 0;
}

/* SPDX-License-Identifier: BSD-2-Clause OR GPL-2.0-only */
/*
 * The two ranks of mpi-bench. For each size it prints the bytes, and then in
 * nanoseconds half a round trip, one message in a stream, MPI_Sendrecv,
 * MPI_Alltoall with blocks of that size, and MPI_Allreduce of floats. After
 * each comes the time that a cache line took between the ranks, which they
 * measure in the file that is their argument.
 */
#include <fcntl.h>
#include <mpi.h>
#include <sched.h>
#include <stdatomic.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>

#define LONGEST (4 << 20)
#define WINDOW	64
#define BOUNCES 500

static _Alignas(4096) char out[2 * LONGEST], in[2 * LONGEST];
static int rank;
/* It counts passes. Each rank stores once it has loaded the other's count. */
static atomic_uint *line;

static void pass_line(void)
{
	static unsigned int turns;
	unsigned int mine = 2 * turns++ + (unsigned int) rank;

	for (unsigned int polls = 1; *line != mine; polls++) {
		if (!(polls % 65536))
			sched_yield();
	}
	atomic_store_explicit(line, mine + 1, memory_order_release);
}

static double time_line(void)
{
	double start;

	MPI_Barrier(MPI_COMM_WORLD);
	pass_line();
	pass_line();
	start = MPI_Wtime();
	for (int i = 0; i < BOUNCES; i++)
		pass_line();
	return (MPI_Wtime() - start) * 1e9 / (2 * BOUNCES);
}

static int ping_pong(int len)
{
	if (!rank)
		MPI_Send(out, len, MPI_BYTE, 1, 0, MPI_COMM_WORLD);
	MPI_Recv(in, len, MPI_BYTE, !rank, 0, MPI_COMM_WORLD,
		 MPI_STATUS_IGNORE);
	if (rank)
		MPI_Send(out, len, MPI_BYTE, 0, 0, MPI_COMM_WORLD);
	return 2;
}

static int stream(int len)
{
	MPI_Request requests[WINDOW];
	MPI_Status statuses[WINDOW];

	for (int i = 0; i < WINDOW; i++) {
		if (rank)
			MPI_Irecv(in, len, MPI_BYTE, 0, 0, MPI_COMM_WORLD,
				  &requests[i]);
		else
			MPI_Isend(out, len, MPI_BYTE, 1, 0, MPI_COMM_WORLD,
				  &requests[i]);
	}
	MPI_Waitall(WINDOW, requests, statuses);
	if (rank)
		MPI_Send(NULL, 0, MPI_BYTE, 0, 1, MPI_COMM_WORLD);
	else
		MPI_Recv(NULL, 0, MPI_BYTE, 1, 1, MPI_COMM_WORLD,
			 MPI_STATUS_IGNORE);
	return WINDOW;
}

static int sendrecv(int len)
{
	MPI_Sendrecv(out, len, MPI_BYTE, !rank, 0, in, len, MPI_BYTE, !rank, 0,
		     MPI_COMM_WORLD, MPI_STATUS_IGNORE);
	return 1;
}

static int alltoall(int len)
{
	MPI_Alltoall(out, len, MPI_BYTE, in, len, MPI_BYTE, MPI_COMM_WORLD);
	return 1;
}

static int allreduce(int len)
{
	MPI_Allreduce(out, in, len / (int) sizeof(float), MPI_FLOAT, MPI_SUM,
		      MPI_COMM_WORLD);
	return 1;
}

/* step returns how many operations it has made. Rank 0 gives zeros to a sum,
 * so that rank 1 always gets the bytes that it has itself. */
static double time_steps(int (*step)(int len), int len)
{
	static int fills;
	int wanted = 64 + (32 << 20) / (len + 8192), done;
	double start, elapsed;

	fills = fills % 100 + 1;
	memset(out, step == allreduce && !rank ? 0 : fills, 2 * (size_t) len);
	for (done = 0; done < wanted / 2;)
		done += step(len);
	memset(in, 0, len);
	MPI_Barrier(MPI_COMM_WORLD);
	start = MPI_Wtime();
	for (done = 0; done < wanted;)
		done += step(len);
	elapsed = MPI_Wtime() - start;
	if (rank && memcmp(in, out, len) != 0) {
		fprintf(stderr, "wrong data at %d bytes\n", len);
		MPI_Abort(MPI_COMM_WORLD, EXIT_FAILURE);
	}
	return elapsed * 1e9 / done;
}

int main(int argc, char **argv)
{
	static int (*const steps[])(int) = {ping_pong, stream, sendrecv,
					    alltoall, allreduce};
	double ns, before, after;

	line = mmap(NULL, sizeof(*line), PROT_READ | PROT_WRITE, MAP_SHARED,
		    argc == 2 ? open(argv[1], O_RDWR) : -1, 0);
	if (line == MAP_FAILED) {
		perror("cannot map the file");
		return EXIT_FAILURE;
	}
	MPI_Init(&argc, &argv);
	MPI_Comm_rank(MPI_COMM_WORLD, &rank);
	for (int len = 8; len <= LONGEST; len *= 2) {
		if (!rank)
			printf("%d", len);
		for (size_t i = 0; i < sizeof(steps) / sizeof(*steps); i++) {
			before = time_line();
			ns = time_steps(steps[i], len);
			after = time_line();
			if (!rank)
				printf(" %.1f %.1f", ns, (before + after) / 2);
		}
		if (!rank)
			printf("\n");
	}
	return MPI_Finalize();
}

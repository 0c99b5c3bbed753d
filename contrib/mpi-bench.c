/* SPDX-License-Identifier: BSD-2-Clause OR GPL-2.0-only */
/*
 * The two ranks of mpi-bench. For each size, prints the bytes, half a round
 * trip, and the time of one message in a stream, both in nanoseconds.
 */
#include <mpi.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#define LONGEST (4 << 20)
#define WINDOW	64

static char out[LONGEST], in[LONGEST];
static int rank;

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

/* step returns how many messages it has sent. */
static double time_messages(int (*step)(int len), int len)
{
	static unsigned char fills;
	int wanted = 128 + (64 << 20) / (len + 4096), done;
	double start, elapsed;

	memset(out, ++fills, len);
	for (done = 0; done < wanted / 4;)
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
	MPI_Init(&argc, &argv);
	MPI_Comm_rank(MPI_COMM_WORLD, &rank);
	for (int len = 8; len <= LONGEST; len *= 2) {
		double latency = time_messages(ping_pong, len);
		double each = time_messages(stream, len);

		if (!rank)
			printf("%d %.1f %.1f\n", len, latency, each);
	}
	return MPI_Finalize();
}

/* SPDX-License-Identifier: BSD-2-Clause OR GPL-2.0-only */
/* Messages, a collective and one-sided operations between two ranks of an MPI.
 */
#include <mpi.h>
#include <stdio.h>

#define WORDS (1 << 19)

static long out[WORDS], in[WORDS];
static int rank;

static void expect(int holds, const char *what)
{
	if (holds)
		return;
	fprintf(stderr, "rank %d: %s is wrong\n", rank, what);
	MPI_Abort(MPI_COMM_WORLD, 1);
}

static void expect_words(int count, long factor, long addend, const char *what)
{
	for (long i = 0; i < count; i++)
		expect(in[i] == factor * i + addend, what);
}

static void exchange(int count)
{
	MPI_Request request;
	MPI_Message message;

	MPI_Isend(out, count, MPI_LONG, !rank, count, MPI_COMM_WORLD, &request);
	MPI_Mprobe(!rank, count, MPI_COMM_WORLD, &message, MPI_STATUS_IGNORE);
	MPI_Mrecv(in, count, MPI_LONG, &message, MPI_STATUS_IGNORE);
	MPI_Wait(&request, MPI_STATUS_IGNORE);
	expect_words(count, 1, !rank, "a message");
}

static void access_window(void)
{
	const long five = 5;
	MPI_Win window;
	long old;

	MPI_Win_create(in, sizeof(in), sizeof(long), MPI_INFO_NULL,
		       MPI_COMM_WORLD, &window);
	MPI_Win_fence(0, window);
	MPI_Put(out, WORDS, MPI_LONG, !rank, 0, WORDS, MPI_LONG, window);
	MPI_Win_fence(0, window);
	expect_words(WORDS, 1, !rank, "a put");
	MPI_Win_fence(0, window);
	MPI_Fetch_and_op(&five, &old, MPI_LONG, !rank, 7, MPI_SUM, window);
	MPI_Win_fence(0, window);
	expect(old == 7 + rank && in[7] == 12 + !rank, "an atomic");
	MPI_Win_free(&window);
}

int main(int argc, char **argv)
{
	MPI_Init(&argc, &argv);
	MPI_Comm_rank(MPI_COMM_WORLD, &rank);
	for (long i = 0; i < WORDS; i++)
		out[i] = i + rank;
	for (int count = 1; count <= WORDS; count *= 2)
		exchange(count);
	MPI_Allreduce(out, in, WORDS, MPI_LONG, MPI_SUM, MPI_COMM_WORLD);
	expect_words(WORDS, 2, 1, "a sum");
	access_window();
	if (!rank)
		puts("all correct");
	return MPI_Finalize();
}

/* SPDX-License-Identifier: BSD-2-Clause OR GPL-2.0-only */
/* Threads of two ranks that communicate at once, each on its own communicator.
 */
#include <mpi.h>
#include <pthread.h>
#include <stdio.h>

#define THREADS 3
#define WORDS	(1 << 17)

static struct lane {
	pthread_t thread;
	MPI_Comm comm;
	MPI_Win window;
	long out[WORDS], in[WORDS];
} lanes[THREADS];
static int rank;

static void expect(int holds, const char *what)
{
	if (holds)
		return;
	fprintf(stderr, "rank %d: %s is wrong\n", rank, what);
	MPI_Abort(MPI_COMM_WORLD, 1);
}

/* No two lanes, ranks or rounds have a word in common. */
static long word(const struct lane *lane, int owner, int round, long i)
{
	return ((round * THREADS + (lane - lanes)) * 2 + owner) * WORDS + i;
}

static void fill(struct lane *lane, int round, int count)
{
	for (long i = 0; i < count; i++)
		lane->out[i] = word(lane, rank, round, i);
}

static void expect_words(const struct lane *lane, int round, int count,
			 const char *what)
{
	for (long i = 0; i < count; i++)
		expect(lane->in[i] == word(lane, !rank, round, i), what);
}

static void *communicate(void *arg)
{
	struct lane *lane = arg;
	int round = 0;

	for (int count = 2; count <= WORDS; count *= 4, round++) {
		fill(lane, round, count);
		MPI_Sendrecv(lane->out, count, MPI_LONG, !rank, 0, lane->in,
			     count, MPI_LONG, MPI_ANY_SOURCE, MPI_ANY_TAG,
			     lane->comm, MPI_STATUS_IGNORE);
		expect_words(lane, round, count, "a message");
	}
	fill(lane, round, WORDS);
	MPI_Win_fence(0, lane->window);
	MPI_Put(lane->out, WORDS, MPI_LONG, !rank, 0, WORDS, MPI_LONG,
		lane->window);
	MPI_Win_fence(0, lane->window);
	expect_words(lane, round, WORDS, "a put");
	return NULL;
}

int main(int argc, char **argv)
{
	struct lane *lane;
	int level;

	MPI_Init_thread(&argc, &argv, MPI_THREAD_MULTIPLE, &level);
	MPI_Comm_rank(MPI_COMM_WORLD, &rank);
	expect(level == MPI_THREAD_MULTIPLE, "the thread level");
	for (lane = lanes; lane < lanes + THREADS; lane++) {
		MPI_Comm_dup(MPI_COMM_WORLD, &lane->comm);
		MPI_Win_create(lane->in, sizeof(lane->in), sizeof(long),
			       MPI_INFO_NULL, lane->comm, &lane->window);
	}
	for (lane = lanes; lane < lanes + THREADS; lane++)
		expect(!pthread_create(&lane->thread, NULL, communicate, lane),
		       "a thread's start");
	for (lane = lanes; lane < lanes + THREADS; lane++)
		pthread_join(lane->thread, NULL);
	for (lane = lanes; lane < lanes + THREADS; lane++) {
		MPI_Win_free(&lane->window);
		MPI_Comm_free(&lane->comm);
	}
	if (!rank)
		puts("all correct");
	return MPI_Finalize();
}

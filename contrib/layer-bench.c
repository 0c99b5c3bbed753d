/* SPDX-License-Identifier: BSD-2-Clause OR GPL-2.0-only */
/*
 * The ranks of layer-bench. For each row it prints an index, the median time
 * with the MPI's own functions, the median of what the layer adds to one call,
 * and a name. Times are in nanoseconds.
 */
#include <dlfcn.h>
#include <mpi.h>
#include <npu_sim_acl.h>
#include <stdio.h>
#include <stdlib.h>

#define TURNS	101
#define TURN_NS 5e5

#define CHECK(call) check((call) == 0, #call)

/* clang-format off */
#define CALLS(X) \
	X(Send) X(Recv) X(Irecv) X(Wait) X(Barrier) X(Bcast) X(Allreduce) \
	X(Allgather) X(Reduce_scatter)
/* clang-format on */
#define MEMBER(name) __typeof__ (&MPI_##name)(name);

struct mpi {
	CALLS(MEMBER)
};

static struct mpi own, wrapped;
static double input = 1, result;
static int rank;

static void check(int holds, const char *what)
{
	if (holds)
		return;
	fprintf(stderr, "layer-bench: %s has failed\n", what);
	MPI_Abort(MPI_COMM_WORLD, 1);
	abort();
}

/* The layer takes the PMPI names too, so the MPI's library is asked by handle.
 */
static void find_functions(void)
{
	void *library;
	Dl_info info;

	check(dladdr(dlsym(RTLD_DEFAULT, "MPI_Get_library_version"), &info),
	      "the search for the MPI");
	library = dlopen(info.dli_fname, RTLD_LAZY | RTLD_NOLOAD);
	check(library != NULL, "opening the MPI");
#define FIND(name)                                        \
	own.name = dlsym(library, "MPI_" #name);          \
	wrapped.name = dlsym(RTLD_DEFAULT, "MPI_" #name); \
	check(own.name &&own.name != wrapped.name,        \
	      "the search for the layer's MPI_" #name);
	CALLS(FIND)
}

/* Only a layer that is at work can reduce device memory. */
static void use_device(void)
{
	uint32_t devices;
	void *sum;

	CHECK(aclInit(NULL));
	CHECK(aclrtGetDeviceCount(&devices));
	CHECK(aclrtSetDevice(rank % (int) devices));
	CHECK(aclrtMalloc(&sum, sizeof(input), ACL_MEM_MALLOC_HUGE_FIRST));
	CHECK(aclrtMemcpy(sum, sizeof(input), &input, sizeof(input),
			  ACL_MEMCPY_HOST_TO_DEVICE));
	MPI_Allreduce(sum, &result, 1, MPI_DOUBLE, MPI_SUM, MPI_COMM_WORLD);
	check(result == 2 * input, "a sum of device memory on two ranks");
}

static void send_to_none(const struct mpi *mpi)
{
	mpi->Send(&input, 1, MPI_DOUBLE, MPI_PROC_NULL, 0, MPI_COMM_WORLD);
}

static void receive_from_none(const struct mpi *mpi)
{
	MPI_Request request;

	mpi->Irecv(&result, 1, MPI_DOUBLE, MPI_PROC_NULL, 0, MPI_COMM_WORLD,
		   &request);
	mpi->Wait(&request, MPI_STATUS_IGNORE);
}

static void barrier_alone(const struct mpi *mpi)
{
	mpi->Barrier(MPI_COMM_SELF);
}

static void broadcast_alone(const struct mpi *mpi)
{
	mpi->Bcast(&result, 1, MPI_DOUBLE, 0, MPI_COMM_SELF);
}

static void sum_alone(const struct mpi *mpi)
{
	mpi->Allreduce(&input, &result, 1, MPI_DOUBLE, MPI_SUM, MPI_COMM_SELF);
}

static void gather_alone(const struct mpi *mpi)
{
	mpi->Allgather(&input, 1, MPI_DOUBLE, &result, 1, MPI_DOUBLE,
		       MPI_COMM_SELF);
}

static void scatter_sum_alone(const struct mpi *mpi)
{
	mpi->Reduce_scatter(&input, &result, &(int){1}, MPI_DOUBLE, MPI_SUM,
			    MPI_COMM_SELF);
}

static void sum_together(const struct mpi *mpi)
{
	mpi->Allreduce(&input, &result, 1, MPI_DOUBLE, MPI_SUM, MPI_COMM_WORLD);
}

static void round_trip(const struct mpi *mpi)
{
	if (!rank)
		mpi->Send(&input, 1, MPI_DOUBLE, 1, 0, MPI_COMM_WORLD);
	mpi->Recv(&result, 1, MPI_DOUBLE, !rank, 0, MPI_COMM_WORLD,
		  MPI_STATUS_IGNORE);
	if (rank)
		mpi->Send(&input, 1, MPI_DOUBLE, 0, 0, MPI_COMM_WORLD);
}

/* Those with no peer show the layer's cost with the least noise. */
static const struct row {
	const char *name;
	void (*run)(const struct mpi *mpi);
	int calls; /* of one rank */
} rows[] = {
	{"Send to MPI_PROC_NULL", send_to_none, 1},
	{"Irecv from MPI_PROC_NULL, Wait", receive_from_none, 2},
	{"Barrier on MPI_COMM_SELF", barrier_alone, 1},
	{"Bcast on MPI_COMM_SELF", broadcast_alone, 1},
	{"Allreduce on MPI_COMM_SELF", sum_alone, 1},
	{"Allgather on MPI_COMM_SELF", gather_alone, 1},
	{"Reduce_scatter on MPI_COMM_SELF", scatter_sum_alone, 1},
	{"Allreduce on two ranks", sum_together, 1},
	{"Send, Recv: a round trip", round_trip, 2},
};

/* Returns the time of one run on the slower rank. */
static double take_turn(const struct row *row, const struct mpi *mpi,
			int repeats)
{
	double ns;

	own.Barrier(MPI_COMM_WORLD);
	ns = MPI_Wtime();
	for (int i = 0; i < repeats; i++)
		row->run(mpi);
	ns = (MPI_Wtime() - ns) * 1e9 / repeats;
	own.Allreduce(MPI_IN_PLACE, &ns, 1, MPI_DOUBLE, MPI_MAX,
		      MPI_COMM_WORLD);
	return ns;
}

static int compare(const void *a, const void *b)
{
	return (*(const double *) a > *(const double *) b) -
	       (*(const double *) a < *(const double *) b);
}

static void measure(const struct row *row)
{
	double times[TURNS], extras[TURNS], with;
	int repeats;

	take_turn(row, &wrapped, 100);
	repeats = 1 + (int) (TURN_NS / take_turn(row, &own, 100));
	for (int turn = 0; turn < TURNS; turn++) {
		/* Each goes first in every other turn. */
		with = turn % 2 ? take_turn(row, &wrapped, repeats) : 0;
		times[turn] = take_turn(row, &own, repeats);
		with = turn % 2 ? with : take_turn(row, &wrapped, repeats);
		extras[turn] = (with - times[turn]) / row->calls;
	}
	qsort(times, TURNS, sizeof(*times), compare);
	qsort(extras, TURNS, sizeof(*extras), compare);
	if (!rank)
		printf("%td\t%.1f\t%.1f\t%s\n", row - rows, times[TURNS / 2],
		       extras[TURNS / 2], row->name);
}

int main(int argc, char **argv)
{
	MPI_Init(&argc, &argv);
	MPI_Comm_rank(MPI_COMM_WORLD, &rank);
	find_functions();
	use_device();
	for (size_t i = 0; i < sizeof(rows) / sizeof(*rows); i++)
		measure(&rows[i]);
	return MPI_Finalize();
}

/* SPDX-License-Identifier: BSD-2-Clause OR GPL-2.0-only */
/*
 * The ranks of layer-bench. For each row it prints an index, the median time
 * with the MPI's own functions, the median of what the layer adds to one call,
 * the same for a control that adds nothing, and a name. Times are in
 * nanoseconds.
 */
#include <dlfcn.h>
#include <mpi.h>
#include <npu_sim_acl.h>
#include <stdio.h>
#include <stdlib.h>

/* Many short turns, so that what disturbs one seldom differs between them. */
#define TURNS	1200
#define TURN_NS 5e4

#define CHECK(call) check((call) == 0, #call)

/* clang-format off */
#define CALLS(X) \
	X(Send) X(Recv) X(Irecv) X(Wait) X(Barrier) X(Bcast) X(Allreduce) \
	X(Allgather) X(Reduce_scatter) X(Reduce)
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

static void send_nothing(const struct mpi *mpi)
{
	mpi->Send(NULL, 0, MPI_DOUBLE, MPI_PROC_NULL, 0, MPI_COMM_WORLD);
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

/* Rank 1 has no result, and so gives NULL, which is MPI_BOTTOM too. */
static void sum_nothing_at_root(const struct mpi *mpi)
{
	mpi->Reduce(&input, rank ? NULL : &result, 0, MPI_DOUBLE, MPI_SUM, 0,
		    MPI_COMM_WORLD);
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
	{"Send of no buffer to MPI_PROC_NULL", send_nothing, 1},
	{"Irecv from MPI_PROC_NULL, Wait", receive_from_none, 2},
	{"Barrier on MPI_COMM_SELF", barrier_alone, 1},
	{"Bcast on MPI_COMM_SELF", broadcast_alone, 1},
	{"Allreduce on MPI_COMM_SELF", sum_alone, 1},
	{"Allgather on MPI_COMM_SELF", gather_alone, 1},
	{"Reduce_scatter on MPI_COMM_SELF", scatter_sum_alone, 1},
	{"Reduce of no element on two ranks", sum_nothing_at_root, 1},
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

static double median(double *values)
{
	qsort(values, TURNS, sizeof(*values), compare);
	return (values[TURNS / 2 - 1] + values[TURNS / 2]) / 2;
}

/* The control is the MPI's own again. The three come in each order in turn. */
static void measure(const struct row *row)
{
	const struct mpi *const arms[] = {&own, &wrapped, &own};
	double times[TURNS], extras[TURNS], controls[TURNS], ns[3];
	int repeats, arm;

	take_turn(row, &wrapped, 100);
	repeats = 1 + (int) (TURN_NS / take_turn(row, &own, 100));
	for (int turn = 0; turn < TURNS; turn++) {
		for (int i = 0; i < 3; i++) {
			arm = (turn + (turn % 2 ? 2 * i : i)) % 3;
			ns[arm] = take_turn(row, arms[arm], repeats);
		}
		times[turn] = ns[0];
		extras[turn] = (ns[1] - ns[0]) / row->calls;
		controls[turn] = (ns[2] - ns[0]) / row->calls;
	}
	if (!rank)
		printf("%td\t%.2f\t%.2f\t%.2f\t%s\n", row - rows, median(times),
		       median(extras), median(controls), row->name);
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

/* SPDX-License-Identifier: BSD-2-Clause OR GPL-2.0-only */
/*
 * The ranks of coll-bench. The provider and the MPI take turns at each size.
 * For each it prints the bytes, and then for all-reduce and for broadcast the
 * provider's median time in nanoseconds, and the median of the MPI's over that.
 */
#include <mpi.h>
#include <rdma/fi_cm.h>
#include <rdma/fi_collective.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#define LONGEST	  (16 << 20)
#define RANKS_MAX 64
#define TURNS	  15
#define TURN_NS	  2e6

#define CHECK(call) check((call) >= 0, #call)

static float input[LONGEST / sizeof(float)], result[LONGEST / sizeof(float)];
static int rank, ranks;
static struct fid_ep *ep;
static struct fid_cq *cq;
static fi_addr_t group;

static void check(int holds, const char *what)
{
	if (holds)
		return;
	fprintf(stderr, "coll-bench: %s has failed\n", what);
	MPI_Abort(MPI_COMM_WORLD, 1);
	abort();
}

static void join(struct fid_av *av, struct fid_eq *eq)
{
	static char names[RANKS_MAX][FI_NAME_MAX];
	struct fi_av_set_attr attr = {.flags = FI_UNIVERSE};
	size_t len = FI_NAME_MAX;
	struct fi_eq_entry entry;
	struct fid_av_set *set;
	struct fid_mc *mc;
	uint32_t event;

	check(ranks <= RANKS_MAX, "the count of ranks");
	CHECK(fi_getname(&ep->fid, names[rank], &len));
	MPI_Allgather(MPI_IN_PLACE, 0, MPI_BYTE, names, FI_NAME_MAX, MPI_BYTE,
		      MPI_COMM_WORLD);
	for (int i = 0; i < ranks; i++)
		CHECK(fi_av_insert(av, names[i], 1, NULL, 0, NULL) - 1);
	CHECK(fi_av_set(av, &attr, &set, NULL));
	CHECK(fi_join_collective(ep, FI_ADDR_NOTAVAIL, set, 0, &mc, NULL));
	CHECK(fi_eq_sread(eq, &event, &entry, sizeof(entry), -1, 0));
	group = fi_mc_addr(mc);
}

static void open_provider(void)
{
	struct fi_eq_attr eq_attr = {.wait_obj = FI_WAIT_UNSPEC};
	struct fi_info *hints = fi_allocinfo(), *info;
	struct fid_fabric *fabric;
	struct fid_domain *domain;
	struct fid_av *av;
	struct fid_eq *eq;

	hints->caps = FI_COLLECTIVE;
	hints->fabric_attr->prov_name = strdup("npu");
	CHECK(fi_getinfo(FI_VERSION(1, 17), NULL, NULL, 0, hints, &info));
	CHECK(fi_fabric(info->fabric_attr, &fabric, NULL));
	CHECK(fi_eq_open(fabric, &eq_attr, &eq, NULL));
	CHECK(fi_domain(fabric, info, &domain, NULL));
	CHECK(fi_av_open(domain, &(struct fi_av_attr){0}, &av, NULL));
	CHECK(fi_cq_open(domain, &(struct fi_cq_attr){0}, &cq, NULL));
	CHECK(fi_endpoint(domain, info, &ep, NULL));
	CHECK(fi_ep_bind(ep, &av->fid, 0));
	CHECK(fi_ep_bind(ep, &eq->fid, 0));
	CHECK(fi_ep_bind(ep, &cq->fid, FI_TRANSMIT | FI_RECV));
	CHECK(fi_enable(ep));
	join(av, eq);
}

static void complete(ssize_t ret)
{
	struct fi_cq_entry entry;

	CHECK(ret);
	while ((ret = fi_cq_read(cq, &entry, 1)) == -FI_EAGAIN)
		;
	CHECK(ret);
}

static void allreduce(int by_mpi, int count, int root)
{
	if (by_mpi)
		MPI_Allreduce(input, result, count, MPI_FLOAT, MPI_SUM,
			      MPI_COMM_WORLD);
	else
		complete(fi_allreduce(ep, input, (size_t) count, NULL, result,
				      NULL, group, FI_FLOAT, FI_SUM, 0, NULL));
}

static void broadcast(int by_mpi, int count, int root)
{
	float *buf = rank == root ? input : result;

	if (by_mpi)
		MPI_Bcast(buf, count, MPI_FLOAT, root, MPI_COMM_WORLD);
	else
		complete(fi_broadcast(ep, buf, (size_t) count, NULL, group,
				      (fi_addr_t) root, FI_FLOAT, 0, NULL));
}

/* The root moves on each time, so that no rank runs ahead. Returns the time of
 * one call on the slowest rank. */
static double take_turn(void (*call)(int, int, int), int by_mpi, int count,
			int repeats)
{
	float factor = call == allreduce ? (float) ranks : 1;
	double ns;

	result[0] = result[count - 1] = -1;
	MPI_Barrier(MPI_COMM_WORLD);
	ns = MPI_Wtime();
	for (int i = 0; i < repeats; i++)
		call(by_mpi, count, i % ranks);
	ns = (MPI_Wtime() - ns) * 1e9 / repeats;
	check(result[0] == factor * input[0] &&
		      result[count - 1] == factor * input[count - 1],
	      "the check of the result");
	MPI_Allreduce(MPI_IN_PLACE, &ns, 1, MPI_DOUBLE, MPI_MAX,
		      MPI_COMM_WORLD);
	return ns;
}

static int compare(const void *a, const void *b)
{
	return (*(const double *) a > *(const double *) b) -
	       (*(const double *) a < *(const double *) b);
}

static void measure(void (*call)(int, int, int), int count)
{
	double times[TURNS], ratios[TURNS];
	int repeats;

	take_turn(call, 1, count, 4 * ranks);
	take_turn(call, 0, count, 4 * ranks);
	repeats = ranks * (1 + (int) (TURN_NS / ranks /
				      take_turn(call, 0, count, 4 * ranks)));
	for (int turn = 0; turn < TURNS; turn++) {
		times[turn] = take_turn(call, 0, count, repeats);
		ratios[turn] = take_turn(call, 1, count, repeats) / times[turn];
	}
	qsort(times, TURNS, sizeof(*times), compare);
	qsort(ratios, TURNS, sizeof(*ratios), compare);
	if (!rank)
		printf("\t%.0f\t%.2f", times[TURNS / 2], ratios[TURNS / 2]);
}

int main(int argc, char **argv)
{
	MPI_Init(&argc, &argv);
	MPI_Comm_rank(MPI_COMM_WORLD, &rank);
	MPI_Comm_size(MPI_COMM_WORLD, &ranks);
	open_provider();
	for (size_t i = 0; i < LONGEST / sizeof(float); i++)
		input[i] = (float) (i % 1000 + 1);
	for (int len = 8; len <= LONGEST; len *= 2) {
		if (!rank)
			printf("%d", len);
		measure(allreduce, len / (int) sizeof(float));
		measure(broadcast, len / (int) sizeof(float));
		if (!rank)
			printf("\n");
	}
	return MPI_Finalize();
}

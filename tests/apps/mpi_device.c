/* SPDX-License-Identifier: BSD-2-Clause OR GPL-2.0-only */
/*
 * mpi_device FIRST: two ranks, on NPUs FIRST and FIRST + 1 of the emulator,
 * exchange device buffers. The program opens and ends as Ascend programs do:
 * the runtime starts after MPI_Init, and ends before MPI_Finalize.
 */
#include <mpi.h>
#include <npu_sim.h>
#include <npu_sim_acl.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#define LARGEST	  ((size_t) 16 << 20)
#define GUARD	  ((size_t) 64)
#define UNTOUCHED 0xee

#define expect(condition) expect_at(__LINE__, #condition, condition)
#define must(call)	  expect((call) == 0)

static int rank = -1;
static uint64_t host[(LARGEST + GUARD) / sizeof(uint64_t)];

static void expect_at(int line, const char *what, int holds)
{
	if (holds)
		return;
	fprintf(stderr, "rank %d, line %d: not true: %s\n", rank, line, what);
	exit(EXIT_FAILURE);
}

static uint64_t word_of(int sender, size_t len, size_t index)
{
	return (len << 32 | index << 1 | (size_t) sender) * 0x9e3779b97f4a7c15;
}

static void prepare(void *out, void *in, size_t len)
{
	memset(host, UNTOUCHED, len + GUARD);
	must(aclrtMemcpy(in, len + GUARD, host, len + GUARD,
			 ACL_MEMCPY_HOST_TO_DEVICE));
	for (size_t i = 0; i < len / sizeof(*host); i++)
		host[i] = word_of(rank, len, i);
	must(aclrtMemcpy(out, len, host, len, ACL_MEMCPY_HOST_TO_DEVICE));
}

static void check_arrival(const void *in, size_t len, MPI_Status *status)
{
	int count;

	must(MPI_Get_count(status, MPI_BYTE, &count));
	expect((size_t) count == len && status->MPI_SOURCE == !rank);
	must(aclrtMemcpy(host, len + GUARD, in, len + GUARD,
			 ACL_MEMCPY_DEVICE_TO_HOST));
	for (size_t i = 0; i < len / sizeof(*host); i++)
		expect(host[i] == word_of(!rank, len, i));
	for (size_t i = len; i < len + GUARD; i++)
		expect(((uint8_t *) host)[i] == UNTOUCHED);
}

/* Rank 1's message finds its receive posted, and rank 0's comes before it. */
static void exchange(void *out, void *in, size_t len)
{
	MPI_Request request;
	MPI_Status status;

	prepare(out, in, len);
	if (rank == 0) {
		must(MPI_Irecv(in, (int) len, MPI_BYTE, 1, 0, MPI_COMM_WORLD,
			       &request));
		must(MPI_Send(out, (int) len, MPI_BYTE, 1, 0, MPI_COMM_WORLD));
		must(MPI_Wait(&request, &status));
	} else {
		must(MPI_Probe(0, 0, MPI_COMM_WORLD, MPI_STATUS_IGNORE));
		must(MPI_Recv(in, (int) len, MPI_BYTE, 0, 0, MPI_COMM_WORLD,
			      &status));
		must(MPI_Send(out, (int) len, MPI_BYTE, 0, 0, MPI_COMM_WORLD));
	}
	check_arrival(in, len, &status);
}

static void use_npu(int npu)
{
	void *out, *in;

	must(aclrtSetDevice(npu));
	must(aclrtMalloc(&out, LARGEST, ACL_MEM_MALLOC_HUGE_FIRST));
	must(aclrtMalloc(&in, LARGEST + GUARD, ACL_MEM_MALLOC_HUGE_FIRST));
	for (size_t len = 8; len <= LARGEST; len *= 2) {
		exchange(out, in, len);
		expect(npu_sim_open_devices() == 1U << npu);
	}
	must(aclrtFree(in));
	must(aclrtFree(out));
	must(aclrtResetDevice(npu));
}

int main(int argc, char **argv)
{
	int npu;

	must(MPI_Init(&argc, &argv));
	must(MPI_Comm_rank(MPI_COMM_WORLD, &rank));
	expect(argc == 2);
	npu = atoi(argv[1]) + rank;
	expect(!npu_sim_init_called() && !npu_sim_open_devices());

	must(aclInit(NULL));
	use_npu(npu);
	must(aclFinalize());
	must(MPI_Finalize());

	expect(!npu_sim_open_devices());
	expect(npu_sim_violations() == 0);
	printf("NPU %d: all correct\n", npu);
	return EXIT_SUCCESS;
}

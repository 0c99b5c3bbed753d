/* SPDX-License-Identifier: BSD-2-Clause OR GPL-2.0-only */
/*
 * A ring all-reduce of floats on a device window. It needs NPUs, or the
 * emulator:
 *
 *	ASCEND_HOME_PATH=sim/home fi_npu exec examples/allreduce
 */
#include "job.h"
#include <stdio.h>

#define RANKS	   4
#define CHUNK	   4096 /* floats */
#define CHUNK_SIZE (CHUNK * sizeof(float))

static float values[RANKS * CHUNK];

static float input(unsigned int rank, size_t index)
{
	return (float) ((rank + 1) * (index % 1000));
}

/* Adds a chunk to the next rank's, or replaces that, device to device. */
static void pass_on(struct job *job, struct fi_npu_window *window,
		    unsigned int chunk, int adds)
{
	fi_addr_t next = job->addrs[(job->rank + 1) % RANKS];
	uint64_t offset = chunk % RANKS * CHUNK_SIZE;
	void *mine = fi_npu_window_ptr(window, job->rank, offset);

	if (adds)
		COMPLETE(job, fi_atomic(job->ep, mine, CHUNK, window->desc,
					next, offset, window->key, FI_FLOAT,
					FI_SUM, NULL));
	else
		COMPLETE(job, fi_write(job->ep, mine, CHUNK_SIZE, window->desc,
				       next, offset, window->key, NULL));
	CHECK(job->npu->window_barrier(window, JOB_TIMEOUT_MS));
}

static void run(struct job *job)
{
	struct fi_npu_window *window =
		job_window(job, sizeof(values), FI_NPU_MEM_DEVICE);
	fi_addr_t self = job->addrs[job->rank];
	float sum;

	/* The CPU cannot touch device memory, but a put to itself can. */
	for (size_t i = 0; i < RANKS * CHUNK; i++)
		values[i] = input(job->rank, i);
	COMPLETE(job, fi_write(job->ep, values, sizeof(values), NULL, self, 0,
			       window->key, NULL));
	CHECK(job->npu->window_barrier(window, JOB_TIMEOUT_MS));

	/* Each chunk goes once round to be summed, and once to be shared. */
	for (unsigned int step = 0; step < 2 * (RANKS - 1); step++)
		pass_on(job, window, job->rank + 2 * RANKS - step,
			step < RANKS - 1);

	COMPLETE(job, fi_read(job->ep, values, sizeof(values), NULL, self, 0,
			      window->key, NULL));
	for (size_t i = 0; i < RANKS * CHUNK; i++) {
		sum = 0;
		for (unsigned int rank = 0; rank < RANKS; rank++)
			sum += input(rank, i);
		EXPECT(values[i] == sum);
	}
	printf("rank %u on %s: %d sums: correct\n", job->rank,
	       job->info->domain_attr->name, RANKS * CHUNK);
	CHECK(job->npu->window_close(window, JOB_TIMEOUT_MS));
}

int main(void)
{
	return job_run(RANKS, run);
}

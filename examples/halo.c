/* SPDX-License-Identifier: BSD-2-Clause OR GPL-2.0-only */
/*
 * A halo exchange on a host window. Four ranks each hold a stretch of a ring of
 * cells, and at each step every cell becomes the sum of itself and its two
 * neighbours.
 *
 *	fi_npu exec examples/halo
 */
#include "job.h"
#include <stddef.h>
#include <stdio.h>
#include <string.h>

#define RANKS 4
#define CELLS 16
#define STEPS 40

struct stretch {
	uint64_t left; /* the neighbours write these two */
	uint64_t cells[CELLS];
	uint64_t right;
};

static void advance(uint64_t *cells, size_t count, uint64_t left,
		    uint64_t right)
{
	uint64_t old;

	for (size_t i = 0; i < count; i++, left = old) {
		old = cells[i];
		cells[i] += left + (i + 1 < count ? cells[i + 1] : right);
	}
}

/* A store where the rank's part is mapped; a put where it is on another host.
 */
static void give(struct job *job, struct fi_npu_window *window, uint32_t rank,
		 uint64_t offset, const uint64_t *cell)
{
	uint64_t *theirs = fi_npu_window_ptr(window, rank, offset);

	if (theirs)
		*theirs = *cell;
	else
		COMPLETE(job,
			 fi_write(job->ep, cell, sizeof(*cell), NULL,
				  job->addrs[rank], offset, window->key, NULL));
}

/* The same steps on the whole ring, in one process. */
static void check(const uint64_t *cells, unsigned int rank)
{
	uint64_t ring[RANKS * CELLS] = {1};

	for (int step = 0; step < STEPS; step++)
		advance(ring, RANKS * CELLS, ring[RANKS * CELLS - 1], ring[0]);
	EXPECT(!memcmp(cells, &ring[rank * CELLS], CELLS * sizeof(*cells)));
}

static void run(struct job *job)
{
	struct fi_npu_window *window = job_window(job, 1 << 20, 0);
	uint32_t left = (job->rank + RANKS - 1) % RANKS,
		 right = (job->rank + 1) % RANKS;
	struct stretch *mine;
	uint64_t at;

	CHECK(job->npu->window_alloc(window, sizeof(*mine), 0, JOB_TIMEOUT_MS,
				     &at));
	mine = fi_npu_window_ptr(window, job->rank, at);
	mine->cells[0] = job->rank == 0;

	for (int step = 0; step < STEPS; step++) {
		give(job, window, left, at + offsetof(struct stretch, right),
		     &mine->cells[0]);
		give(job, window, right, at + offsetof(struct stretch, left),
		     &mine->cells[CELLS - 1]);
		CHECK(job->npu->window_barrier(window, JOB_TIMEOUT_MS));
		advance(mine->cells, CELLS, mine->left, mine->right);
		CHECK(job->npu->window_barrier(window, JOB_TIMEOUT_MS));
	}

	check(mine->cells, job->rank);
	printf("rank %u: %d cells after %d steps: correct\n", job->rank, CELLS,
	       STEPS);
	CHECK(job->npu->window_close(window, JOB_TIMEOUT_MS));
}

int main(void)
{
	return job_run(RANKS, run);
}

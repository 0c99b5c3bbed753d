/* SPDX-License-Identifier: BSD-2-Clause OR GPL-2.0-only */
/* Two processes put, get and add in each other's memory, and check the result.
 *
 *	fi_npu exec examples/put_get_add
 */
#include "job.h"
#include <inttypes.h>
#include <rdma/fi_atomic.h>
#include <rdma/fi_rma.h>
#include <stddef.h>
#include <stdio.h>
#include <string.h>

#define KEY  1
#define ADDS 1000

/* Each process has one. A remote address is an offset into it. */
struct board {
	char inbox[32];
	uint64_t number;
	uint64_t counter;
};

static const char *const greetings[] = {"hello from 0", "hello from 1"};
static const uint64_t numbers[] = {1729, 8128};

static void put(struct job *job, const char *text)
{
	COMPLETE(job, fi_write(job->ep, text, strlen(text) + 1, NULL,
			       job->addrs[!job->rank],
			       offsetof(struct board, inbox), KEY, NULL));
}

static uint64_t get(struct job *job)
{
	uint64_t number = 0;

	COMPLETE(job, fi_read(job->ep, &number, sizeof(number), NULL,
			      job->addrs[!job->rank],
			      offsetof(struct board, number), KEY, NULL));
	return number;
}

static uint64_t fetch_add(struct job *job, uint64_t addend)
{
	uint64_t before = UINT64_MAX;

	COMPLETE(job, fi_fetch_atomic(job->ep, &addend, 1, NULL, &before, NULL,
				      job->addrs[!job->rank],
				      offsetof(struct board, counter), KEY,
				      FI_UINT64, FI_SUM, NULL));
	return before;
}

static void play(struct job *job)
{
	int me = (int) job->rank, other = !me;
	struct board *board;
	struct fid_mr *mr;
	uint64_t number;

	/* The peer maps this memory, so its operations are loads and stores. */
	CHECK(job->npu->mem_alloc(job->domain, sizeof(*board), 0,
				  (void **) &board));
	CHECK(fi_mr_reg(job->domain, board, sizeof(*board),
			FI_REMOTE_READ | FI_REMOTE_WRITE, 0, KEY, 0, &mr,
			NULL));
	board->number = numbers[me];
	job_barrier(job);

	put(job, greetings[me]);
	number = get(job);
	for (uint64_t i = 0; i < ADDS; i++)
		EXPECT(fetch_add(job, 1) == i);
	job_barrier(job);

	EXPECT(strcmp(board->inbox, greetings[other]) == 0);
	EXPECT(number == numbers[other]);
	EXPECT(board->counter == ADDS);
	printf("process %d: was put \"%s\", got %" PRIu64 ", counted %" PRIu64
	       " adds: correct\n",
	       me, board->inbox, number, board->counter);

	CHECK(fi_close(&mr->fid));
	CHECK(job->npu->mem_free(job->domain, board));
}

int main(void)
{
	return job_run(2, play);
}

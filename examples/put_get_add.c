/* SPDX-License-Identifier: BSD-2-Clause OR GPL-2.0-only */
/* Two processes put, get and add in each other's memory, and check the result.
 *
 *	fi_npu exec examples/put_get_add
 */
#include "pair.h"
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

static void put(struct pair *pair, const char *text)
{
	COMPLETE(pair,
		 fi_write(pair->ep, text, strlen(text) + 1, NULL, pair->peer,
			  offsetof(struct board, inbox), KEY, NULL));
}

static uint64_t get(struct pair *pair)
{
	uint64_t number = 0;

	COMPLETE(pair,
		 fi_read(pair->ep, &number, sizeof(number), NULL, pair->peer,
			 offsetof(struct board, number), KEY, NULL));
	return number;
}

static uint64_t fetch_add(struct pair *pair, uint64_t addend)
{
	uint64_t before = UINT64_MAX;

	COMPLETE(pair,
		 fi_fetch_atomic(pair->ep, &addend, 1, NULL, &before, NULL,
				 pair->peer, offsetof(struct board, counter),
				 KEY, FI_UINT64, FI_SUM, NULL));
	return before;
}

static void play(struct pair *pair)
{
	int me = pair->rank, other = !me;
	struct board *board;
	struct fid_mr *mr;
	uint64_t number;

	/* The peer maps this memory, so its operations are loads and stores. */
	CHECK(pair->npu->mem_alloc(pair->domain, sizeof(*board), 0,
				   (void **) &board));
	CHECK(fi_mr_reg(pair->domain, board, sizeof(*board),
			FI_REMOTE_READ | FI_REMOTE_WRITE, 0, KEY, 0, &mr,
			NULL));
	board->number = numbers[me];
	pair_barrier(pair);

	put(pair, greetings[me]);
	number = get(pair);
	for (uint64_t i = 0; i < ADDS; i++)
		EXPECT(fetch_add(pair, 1) == i);
	pair_barrier(pair);

	EXPECT(strcmp(board->inbox, greetings[other]) == 0);
	EXPECT(number == numbers[other]);
	EXPECT(board->counter == ADDS);
	printf("process %d: was put \"%s\", got %" PRIu64 ", counted %" PRIu64
	       " adds: correct\n",
	       me, board->inbox, number, board->counter);

	CHECK(fi_close(&mr->fid));
	CHECK(pair->npu->mem_free(pair->domain, board));
}

int main(void)
{
	return pair_run(FI_RMA | FI_ATOMIC, play);
}

/* SPDX-License-Identifier: BSD-2-Clause OR GPL-2.0-only */
/* Rank 0 operates on rank 1 in every way, and the data is checked. */
#include "check/check.h"
#include <inttypes.h>
#include <rdma/fi_atomic.h>
#include <rdma/fi_rma.h>
#include <rdma/fi_tagged.h>
#include <stdio.h>

#define GUARD	   64
#define ATOMIC_MAX (64 * NPU_KIB)

enum verb {
	SEND,
	TAGGED,
	PUT,
	GET,
	ATOMIC,
	VERB_COUNT
};

struct cell {
	enum verb verb;
	const struct block *block; /* this rank's */
	uint64_t key; /* rank 1's, which is its kind of memory */
	size_t len;
	size_t offsets[2];
};

/* Around an inject, a frame, an atomic, and a piece of staging. */
static const size_t lengths[] = {1,	4096,	    4097,	16384,
				 16385, ATOMIC_MAX, NPU_MIB + 1};
static const size_t offsets[][2] = {{GUARD, GUARD}, {GUARD + 1, GUARD + 3}};

static void initiate(const struct cell *cell)
{
	char *buf = cell->block->addr + cell->offsets[0];
	size_t len = cell->len, at = cell->offsets[1];

	if (cell->verb == SEND)
		START(fi_send, endpoint.ep, buf, len, NULL, 1, NULL);
	else if (cell->verb == TAGGED)
		START(fi_tsend, endpoint.ep, buf, len, NULL, 1, len, NULL);
	else if (cell->verb == PUT)
		START(fi_write, endpoint.ep, buf, len, NULL, 1, at, cell->key,
		      NULL);
	else if (cell->verb == GET)
		START(fi_read, endpoint.ep, buf, len, NULL, 1, at, cell->key,
		      NULL);
	else
		START(fi_atomic, endpoint.ep, buf, len, NULL, 1, at, cell->key,
		      FI_UINT8, FI_BXOR, NULL);
}

static void receive(const struct cell *cell)
{
	char *buf = cell->block->addr + cell->offsets[1];

	if (cell->verb == SEND)
		START(fi_recv, endpoint.ep, buf, cell->len, NULL,
		      FI_ADDR_UNSPEC, NULL);
	else
		START(fi_trecv, endpoint.ep, buf, cell->len, NULL,
		      FI_ADDR_UNSPEC, cell->len, 0, NULL);
}

static void run_cell(const struct cell *cell, const char *kinds,
		     unsigned int seed)
{
	static const char *const verbs[] = {"send", "tagged send", "put", "get",
					    "atomic"};
	size_t at = cell->offsets[job_rank];
	const struct block *block = cell->block;
	char what[96];

	snprintf(what, sizeof(what),
		 "%s of %zu bytes, %s, at offsets %zu and %zu",
		 verbs[cell->verb], cell->len, kinds, cell->offsets[0],
		 cell->offsets[1]);
	block_fill(block, at - GUARD, cell->len + 2 * GUARD, 0);
	if (job_rank == (cell->verb == GET))
		block_fill(block, at, cell->len, seed);
	job_barrier();
	if (!job_rank || cell->verb <= TAGGED) {
		(job_rank ? receive : initiate)(cell);
		endpoint_finish(what);
	}
	job_barrier();
	if (!block_holds(block, at, cell->len, seed) ||
	    !block_holds(block, at - GUARD, GUARD, 0) ||
	    !block_holds(block, at + cell->len, GUARD, 0))
		job_fail("%s: wrong data on %s", what,
			 card ? card->desc.name : "the host");
}

static void run_cells(struct cell cell, const char *kinds, unsigned int *count)
{
	for (size_t i = 0;
	     i < VERB_COUNT * count_of(lengths) * count_of(offsets); i++) {
		cell.verb = i % VERB_COUNT;
		cell.len = lengths[i / VERB_COUNT % count_of(lengths)];
		memcpy(cell.offsets,
		       offsets[i / VERB_COUNT / count_of(lengths)],
		       sizeof(cell.offsets));
		if (cell.verb != ATOMIC || cell.len <= ATOMIC_MAX)
			run_cell(&cell, kinds, ++*count);
	}
}

static void report_paths(void)
{
	uint64_t mine, both[2];

	for (size_t path = 0; path < NPU_PATH_COUNT; path++) {
		mine = endpoint_bytes(npu_path_names[path]);
		job_allgather(&mine, sizeof(mine), both);
		if (both[0] || both[1])
			job_say(" %s=%" PRIu64, npu_path_names[path],
				both[0] + both[1]);
	}
}

void matrix_run(void)
{
	static const char *const kinds[] = {"host to host", "device to host",
					    "host to device",
					    "device to device"};
	struct block blocks[] = {block_new(NPU_MEM_HOST),
				 block_new(NPU_MEM_DEVICE)};
	unsigned int count = 0;

	/* The second time round, rank 0's buffers are not registered. */
	for (size_t key = 0; key < count_of(blocks); key++)
		block_register(&blocks[key], key);
	for (size_t i = 0; i < 2 * count_of(kinds); i++) {
		if (!job_rank && i >= count_of(kinds) && i % 4 < 2)
			MUST(fi_close, &blocks[i % 2].mr->fid);
		run_cells((struct cell){.block = &blocks[i >> job_rank & 1],
					.key = i >> 1 & 1},
			  kinds[i % 4], &count);
	}
	job_say("%u transfers;", count);
	report_paths();
}

void matrix_run_on(struct block *block)
{
	unsigned int count = 0;

	block_register(block, 0);
	run_cells((struct cell){.block = block}, "host to host", &count);
	job_say("%u transfers;", count);
	report_paths();
}

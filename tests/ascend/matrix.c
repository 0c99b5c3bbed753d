/* SPDX-License-Identifier: BSD-2-Clause OR GPL-2.0-only */
/* Every verb, kind of memory and size, with the engine that must carry it. */
#include "ascend/transfer.h"

#define LONGEST (4 * MIB + 65)

/*
 * Around the limits of a cache line, an inject, a frame, an atomic, a pinned
 * chunk, a piece of staging and all the staging.
 */
static const size_t lengths[] = {
	1,	     63,
	INJECT_SIZE, INJECT_SIZE + 1,
	EAGER_SIZE,  EAGER_SIZE + 1,
	ATOMIC_SIZE, 512 * KIB + 1,
	MIB + 1,     LONGEST,
};

static const size_t skews[][2] = {{0, 0}, {1, 3}, {5, 0}, {0, 63}};

static const enum memory pairs[][2] = {
	{MEMORY_DEVICE, MEMORY_DEVICE}, {MEMORY_DEVICE, MEMORY_HEAP},
	{MEMORY_HEAP, MEMORY_DEVICE},	{MEMORY_DEVICE, MEMORY_MAPPED},
	{MEMORY_MAPPED, MEMORY_DEVICE}, {MEMORY_HEAP, MEMORY_HEAP},
};

static void check_engines(const struct stats *stats, uint64_t expected,
			  uint64_t total)
{
	const struct {
		const char *name;
		uint64_t bytes;
	} engines[] = {
		{"sdma", stats->sdma},
		{"roce", stats->roce},
		{"hccp", stats->hccp},
		{"udma", stats->udma},
	};
	const char *chosen = side.rig->engine ? side.rig->engine : "";
	uint64_t due;

	for (size_t i = 0; i < LENGTH(engines); i++) {
		due = strcmp(engines[i].name, chosen) ? 0 : expected;
		if (engines[i].bytes != due)
			fail("%s moved %llu bytes, not %llu", engines[i].name,
			     (unsigned long long) engines[i].bytes,
			     (unsigned long long) due);
	}
	check(stats->total >= total);
}

static uint64_t host_traffic(void)
{
	return SIM(npu_sim_bytes)(NPU_SIM_HOST_TO_DEVICE) +
	       SIM(npu_sim_bytes)(NPU_SIM_DEVICE_TO_HOST);
}

/* Returns the engine's share. */
static size_t run_cell(const struct transfer *transfer, struct buffer *buffer)
{
	const struct rig *rig = side.rig;
	size_t share = rig->share ? rig->share(rig, transfer) : 0;
	uint64_t before = host_traffic();

	check_ok(transfer_run(transfer, buffer));
	if (share == transfer->len && transfer->memory[0] == MEMORY_DEVICE &&
	    transfer->memory[1] == MEMORY_DEVICE &&
	    !strcmp(rig->engine, "sdma"))
		check_eq(host_traffic(), before);
	return share;
}

/* The long transfers take the skews in turn; the rest take all of them. */
static void run_row(struct transfer *transfer, struct buffer *buffer)
{
	static size_t turn;
	uint64_t expected = 0, total = 0;
	struct stats stats;

	transfer_prepare(transfer, buffer);
	side_connect(OPTS(0));
	turn++;
	for (size_t i = 0; i < LENGTH(lengths) * LENGTH(skews); i++) {
		transfer->len = lengths[i / LENGTH(skews)];
		if (transfer->len > ATOMIC_SIZE &&
		    (transfer->verb == VERB_ATOMIC ||
		     (i + i / LENGTH(skews) + turn) % LENGTH(skews)))
			continue;
		memcpy(transfer->skew, skews[i % LENGTH(skews)],
		       sizeof(transfer->skew));
		expected += run_cell(transfer, buffer);
		total += transfer->len;
	}
	stats = side_disconnect();
	check_engines(&stats, expected, total);
}

static void run_pair(const enum memory *pair, struct buffer *buffer)
{
	struct transfer transfer = {.memory = {pair[0], pair[1]}};

	for (; transfer.verb < VERB_COUNT; transfer.verb++) {
		transfer.registered = true;
		run_row(&transfer, buffer);
		transfer.registered = false;
		if (pair[0] == MEMORY_DEVICE && pair[1] != MEMORY_MAPPED)
			run_row(&transfer, buffer);
	}
	buffer_deregister(buffer);
}

static void run_rank(void)
{
	struct buffer *buffers[MEMORY_DEVICE + 1];

	check_ok(side_open_domain());
	for (enum memory memory = 0; memory <= MEMORY_DEVICE; memory++)
		buffers[memory] = buffer_new(memory, LONGEST + TRANSFER_SLACK);
	for (size_t i = 0; i < LENGTH(pairs); i++)
		run_pair(pairs[i], buffers[pairs[i][side.rank]]);
}

void matrix_run(const struct rig *rig)
{
	rig_run(rig, run_rank);
}

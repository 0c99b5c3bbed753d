/* SPDX-License-Identifier: BSD-2-Clause OR GPL-2.0-only */
/*
 * A seeded random workload, checked against a model. Each test runs a fixed
 * number of rounds: twenty times as many with NPU_TEST_LONG=1. NPU_TEST_SEED
 * draws other operations.
 *
 *   supervisor.c  draws the rounds, and stops, kills and restarts processes
 *   actor.c       a process's endpoints, each driven by a thread
 *   work.c        the order of an endpoint's steps in a round
 *   send.c, receive.c, access.c, region.c
 *                 the operations, and the checks of their bytes
 *   ledger.h      the shared record of every operation and its outcome
 *   model.c       the rules of matching and failure, applied to that record
 */
#include "device/emulator.h"
#include "workload/ledger.h"
#include "workload/supervisor.h"

#define LONG_FACTOR 20

SUITE(workload);

/* The run met each thing that it is there to check. */
static void check_coverage(const struct settings *settings)
{
	check(ledger->tally.delivered && ledger->tally.truncated);
	check(ledger->tally.cancelled && ledger->tally.probed);
	check(ledger->tally.accesses && ledger->tally.refused);
	check_eq(!!ledger->tally.stops, settings->stops);
	check_eq(!!ledger->tally.closes, settings->closes);
	check_eq(!!ledger->tally.kills, settings->kills);
	check_eq(!!ledger->tally.ring_bytes, path_is("ring"));
	check_eq(!!ledger->tally.socket_bytes, path_is("socket"));
	check_eq(!!ledger->tally.sdma_bytes, settings->devices);
}

static void run(struct settings settings)
{
	const char *is_long = getenv("NPU_TEST_LONG");

	if (is_long && *is_long)
		settings.rounds *= LONG_FACTOR;
	fprintf(stderr, "workload: %s over %s, %u rounds, NPU_TEST_SEED=%llu\n",
		criterion_current_test->name, path_name(), settings.rounds,
		(unsigned long long) random_seed());
	/* The actors ask for the numbers instead. */
	check_ok(unsetenv("FI_NPU_STATS"));
	if (settings.limited)
		check_ok(setenv("FI_NPU_UNEXPECTED_LIMIT", "32k", 1));
	if (settings.devices)
		emulator_select(PROFILE_A2);
	ledger_open(&settings);
	supervise();
	ledger_print_tally();
	check_coverage(&settings);
	ledger_close();
}

#define RUN(...)   run((struct settings){__VA_ARGS__})
#define ALL_FAULTS .stops = true, .closes = true, .kills = true

Test(workload, polling)
{
	RUN(.processes = 3, .threads = 1, .rounds = 20);
}

Test(workload, stopped_peers_and_blocking_reads)
{
	RUN(.processes = 3, .threads = 1, .rounds = 20, .waiting = WAIT_SREAD,
	    .stops = true);
}

Test(workload, closing_peers)
{
	RUN(.processes = 4, .threads = 1, .rounds = 20, .closes = true);
}

Test(workload, killed_peers_and_wait_descriptors)
{
	RUN(.processes = 4, .threads = 1, .rounds = 20,
	    .waiting = WAIT_DESCRIPTOR, .stops = true, .kills = true);
}

Test(workload, a_low_unexpected_limit)
{
	RUN(.processes = 4, .threads = 1, .rounds = 10, .waiting = WAIT_SREAD,
	    .limited = true, .stops = true);
}

Test(workload, peers_that_go_at_a_low_unexpected_limit)
{
	RUN(.processes = 4, .threads = 1, .rounds = 20, .waiting = WAIT_SREAD,
	    .limited = true, ALL_FAULTS);
}

Test(workload, threads_on_one_domain)
{
	RUN(.processes = 2, .threads = 3, .rounds = 10, ALL_FAULTS);
}

Test(workload, automatic_progress)
{
	RUN(.processes = 2, .threads = 2, .rounds = 10, .waiting = WAIT_SREAD,
	    .progress = FI_PROGRESS_AUTO, ALL_FAULTS);
}

/* Large transfers in ordinary memory then go through the rings. */
Test(workload, without_cma)
{
	if (!path_is("ring"))
		cr_skip_test("only peers on a ring use it");
	path_also_disable("cma");
	RUN(.processes = 3, .threads = 1, .rounds = 10, ALL_FAULTS);
}

Test(workload, device_memory)
{
	RUN(.processes = 3, .threads = 1, .rounds = 10, .devices = true,
	    ALL_FAULTS);
}

/* SPDX-License-Identifier: BSD-2-Clause OR GPL-2.0-only */
#include "workload/supervisor.h"
#include "workload/actor.h"
#include "workload/model.h"
#include <signal.h>
#include <sys/wait.h>

#define STOP_MS_MAX 20
#define NEVER	    UINT32_MAX

/* Faults come when the process's first actor has taken so many steps. */
static struct process {
	/* NULL once it has ended. */
	struct channel *child;
	uint32_t kill_step;
	uint32_t stop_step;
	uint32_t stop_ms;
	/* 0 unless it is stopped. */
	uint64_t continue_at;
} processes[ACTORS_MAX];

#define for_each_process(process)                    \
	for (struct process * (process) = processes; \
	     (process) < processes + ledger->settings.processes; (process)++)

static uint32_t first_actor(const struct process *process)
{
	return (uint32_t) (process - processes) * ledger->settings.threads;
}

/* Every fourth round is sure to have each fault, so that short runs do too. */
static enum fate draw_fate(bool is_chosen)
{
	const struct settings *settings = &ledger->settings;
	uint32_t turn = ledger->round.number % 4;

	if (settings->kills && turn == 3 && (is_chosen || one_in(8)))
		return FATE_KILLED;
	if (settings->closes && turn % 2 &&
	    ((is_chosen && turn == 1) || one_in(6)))
		return one_in(2) ? FATE_CLOSES : FATE_EXITS;
	return FATE_STAYS;
}

static void draw_faults(void)
{
	const struct process *chosen =
		&processes[random_below(ledger->settings.processes)];
	struct round *round = &ledger->round;
	enum fate fate;

	for_each_process (process) {
		fate = draw_fate(process == chosen);
		for (uint32_t i = 0; i < ledger->settings.threads; i++)
			round->fates[first_actor(process) + i] = fate;
		ledger->tally.closes +=
			fate == FATE_CLOSES || fate == FATE_EXITS;
		process->kill_step = process->stop_step = NEVER;
		if (fate == FATE_KILLED)
			process->kill_step = random_below(round->steps + 1);
		if (ledger->settings.stops && (process == chosen || one_in(4)))
			process->stop_step = random_below(round->steps + 1);
		process->stop_ms = 1 + random_below(STOP_MS_MAX);
	}
}

static void draw_round(uint32_t number)
{
	static const struct {
		uint32_t steps;
		size_t max_len;
	} shapes[] = {{STEPS_MAX, 80},
		      {STEPS_MAX, 5 * KIB},
		      {120, 3 * EAGER_SIZE},
		      {40, 300 * KIB},
		      {12, 2500 * KIB}};
	size_t shape = (number + random_seed()) % LENGTH(shapes);
	struct round *round = &ledger->round;
	bool fresh_keys = false;

	random_stream(UINT64_MAX - number);
	/* An access of one that left must not find the next round's region. */
	for (uint32_t actor = 0; actor < ledger->actors; actor++)
		fresh_keys |= leaves(actor);
	round->key_base += one_in(4) || fresh_keys;
	round->number = number;
	round->steps = shapes[shape].steps;
	round->max_len = shapes[shape].max_len;
	round->slice_len =
		round->max_len < SLICE_MAX ? round->max_len : SLICE_MAX;
	round->favourite = one_in(2) ? ANY_ACTOR : random_below(ledger->actors);
	draw_faults();
}

static void clear_accounts(void)
{
	struct account *account;

	for (uint32_t actor = 0; actor < ledger->actors; actor++) {
		account = &ledger->accounts[actor];
		account->message_count = account->receive_count = 0;
		account->incoming[0] = account->incoming[1] = 0;
		account->steps = 0;
		account->leaving_at = 0;
	}
}

static void kill_process(struct process *process)
{
	for (uint32_t i = 0; i < ledger->settings.threads; i++)
		ledger->accounts[first_actor(process) + i].leaving_at = tick();
	child_kill(process->child);
	process->child = NULL;
	ledger->tally.kills++;
}

static void apply_faults(struct process *process)
{
	uint32_t steps = ledger->accounts[first_actor(process)].steps;

	if (steps >= process->kill_step) {
		kill_process(process);
		process->continue_at = 0;
	} else if (steps >= process->stop_step) {
		check_ok(kill(process->child->pid, SIGSTOP));
		process->stop_step = NEVER;
		process->continue_at = now_ms() + process->stop_ms;
		ledger->tally.stops++;
	} else if (process->continue_at && now_ms() >= process->continue_at) {
		child_continue(process->child);
		process->continue_at = 0;
	}
}

static void reap_if_ended(struct process *process)
{
	siginfo_t info = {0};

	check_ok(waitid(P_PID, (id_t) process->child->pid, &info,
			WEXITED | WNOHANG | WNOWAIT));
	if (!info.si_pid)
		return;
	if (info.si_status) {
		ledger_print_round();
		fail("the process of actor %u ended with %s %d",
		     first_actor(process),
		     info.si_code == CLD_EXITED ? "status" : "signal",
		     info.si_status);
	}
	child_finish(process->child);
	process->child = NULL;
	process->continue_at = 0;
}

static bool has_finished(struct process *process, enum phase phase)
{
	if (process->child)
		reap_if_ended(process);
	if (process->child && phase == PHASE_WORK)
		apply_faults(process);
	if (!process->child)
		return true;
	if (process->continue_at ||
	    (phase == PHASE_WORK && process->kill_step != NEVER))
		return false;
	for (uint32_t i = 0; i < ledger->settings.threads; i++) {
		if (ledger->accounts[first_actor(process) + i].phase !=
		    phase_of_round(phase))
			return false;
	}
	return true;
}

static void start_missing_processes(void)
{
	for_each_process (process) {
		if (!process->child)
			process->child = child_start(process_main,
						     CTX(process - processes));
	}
}

/* An actor that is stuck in a call cannot report it, so the limit is here too.
 */
static void run_phase(enum phase phase)
{
	uint64_t deadline = now_ms() + 2 * (uint64_t) patience_ms();
	struct waiter waiter = WAITER("the actors");
	bool finished;

	ledger->go = phase_of_round(phase);
	if (phase == PHASE_PREPARE)
		start_missing_processes();
	do {
		wait_step_unlimited(&waiter);
		finished = true;
		for_each_process (process)
			finished &= has_finished(process, phase);
	} while (!finished && now_ms() < deadline);
	if (!finished) {
		ledger_print_round();
		fail("phase %d hangs", phase);
	}
}

void supervise(void)
{
	start_libfabric();
	for (uint32_t number = 0; number < ledger->settings.rounds; number++) {
		note("round %u", number);
		watchdog_restart();
		draw_round(number);
		clear_accounts();
		for (enum phase phase = PHASE_PREPARE; phase <= PHASES; phase++)
			run_phase(phase);
		model_judge_round();
	}
}

/* SPDX-License-Identifier: BSD-2-Clause OR GPL-2.0-only */
/* The order of an actor's steps in one round. */
#include "workload/actor.h"

enum side {
	SIDE_TRANSMIT,
	SIDE_RECEIVE,
	SIDE_MIX,
};

struct script {
	/* Random transmits. The last messages follow them. */
	uint32_t transmits;
	uint32_t receives, receives_done;
	/* The receive step that closes a region too, if the script gets there.
	 */
	uint32_t closing_step;
	/* Of 8 steps, how many transmit while both sides have some left. */
	uint32_t transmit_share;
	uint32_t poll_interval;
	/* The transmit that has been drawn and not yet accepted. */
	struct op *next;
};

enum step {
	STEP_TAKEN,
	/* The provider has no room, and will not say when it has. */
	STEP_REFUSED,
	STEP_NEEDS_ENTRY,
};

/* Each step has its own stream, so that timing does not change what it is. */
static void seed_step(enum side side, uint64_t step)
{
	random_stream(((uint64_t) ledger->round.number << 40) +
		      ((uint64_t) self->index << 36) + ((uint64_t) side << 32) +
		      step);
}

static bool all_is_sent(const struct script *script)
{
	return self->account->steps == script->transmits + ledger->actors;
}

static struct op *draw_transmit(const struct script *script)
{
	uint32_t step = self->account->steps;

	seed_step(SIDE_TRANSMIT, step);
	if (step >= script->transmits)
		return send_last(step - script->transmits);
	return one_in(3) ? access_random() : send_random();
}

static enum step transmit_step(struct script *script)
{
	if (all_is_sent(script))
		return STEP_NEEDS_ENTRY;
	if (!script->next)
		script->next = draw_transmit(script);
	if (script->next->must_wait && script->next->must_wait(script->next))
		return STEP_NEEDS_ENTRY;
	if (!op_post(script->next)) {
		ledger->tally.held_back++;
		return STEP_REFUSED;
	}
	script->next = NULL;
	self->account->steps++;
	return STEP_TAKEN;
}

static bool receive_step(struct script *script)
{
	if (script->receives_done == script->receives)
		return receives_sweep();
	seed_step(SIDE_RECEIVE, script->receives_done);
	if (script->receives_done++ == script->closing_step)
		region_close((uint32_t) random_below(region_count()));
	receive_random();
	return true;
}

/* Takes a step on one side or, if that has none to take, on the other. */
static enum step take_step(struct script *script, bool transmit_first)
{
	enum step step;

	if (!transmit_first && receive_step(script))
		return STEP_TAKEN;
	step = transmit_step(script);
	if (step != STEP_TAKEN && transmit_first && receive_step(script))
		return STEP_TAKEN;
	return step;
}

static bool closes_early(void)
{
	return fate_of(self->index) == FATE_CLOSES ||
	       fate_of(self->index) == FATE_EXITS;
}

static struct script draw_script(void)
{
	uint32_t steps = ledger->round.steps;
	struct script script = {.transmits = steps};

	seed_step(SIDE_MIX, 0);
	if (closes_early())
		script.transmits = (uint32_t) random_below(steps + 1);
	script.receives = (uint32_t) random_below(steps + 1);
	script.closing_step = (uint32_t) random_below(2 * (size_t) steps);
	script.transmit_share = (uint32_t) random_below(9);
	script.poll_interval = 1U << random_below(8);
	return script;
}

/* For when no step could be taken. Returns whether an entry came. */
static bool await_change(enum step step)
{
	if (ledger->settings.limited) {
		if (ops_wait_briefly())
			return true;
		receives_unblock();
		return false;
	}
	if (step == STEP_REFUSED)
		return ops_poll();
	ops_wait();
	return true;
}

void work(void)
{
	struct script script = draw_script();
	struct waiter waiter = WAITER("an entry, or room for a transmit");
	uint32_t turn = 0;
	enum step step;
	bool polls;

	receives_begin();
	while (!closes_early() || !all_is_sent(&script)) {
		seed_step(SIDE_MIX, ++turn);
		polls = one_in(script.poll_interval);
		step = take_step(&script,
				 random_below(8) < script.transmit_share);
		if (step == STEP_NEEDS_ENTRY && !self->open_ops)
			return;
		if (step == STEP_TAKEN && polls)
			ops_poll();
		if (step == STEP_TAKEN || await_change(step))
			waiter.steps = waiter.deadline = 0;
		else
			wait_step(&waiter);
	}
}

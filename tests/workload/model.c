/* SPDX-License-Identifier: BSD-2-Clause OR GPL-2.0-only */
/*
 * Which sender a wildcard meets first is up to the scheduler. Given that, the
 * outcome is fixed: taken in posting order, each receive gets the earliest
 * message of that sender that it matches and that no earlier receive has taken.
 * So the model replays each actor's receives, and then asks of every operation
 * whether it was allowed to end as it did.
 */
#include "workload/model.h"
#include "workload/ledger.h"

static uint32_t receiver;
/* The receive that took each message of each sender. */
static const struct receive *takers[ACTORS_MAX][TRANSMITS_MAX];

struct cursor {
	uint32_t sender;
	const struct message *message;
};

/* Moves to the next message for the receiver: by sender, in sending order. */
static bool next_message(struct cursor *at)
{
	const struct account *account;

	for (; at->sender < ledger->actors; at->sender++, at->message = NULL) {
		account = &ledger->accounts[at->sender];
		at->message = at->message ? at->message + 1 : account->messages;
		for (; at->message < account->messages + account->message_count;
		     at->message++) {
			if (at->message->target == receiver)
				return true;
		}
	}
	return false;
}

#define for_each_message(at) for (struct cursor at = {0}; next_message(&(at));)

static const struct receive **taker_of(struct cursor at)
{
	return &takers[at.sender]
		      [at.message - ledger->accounts[at.sender].messages];
}

static _Noreturn void object(const char *rule, const struct receive *receive,
			     const struct cursor *at)
{
	ledger_print_round();
	fprintf(stderr, "%s:\n", rule);
	if (receive)
		receive_print(receiver, receive);
	if (at)
		message_print(at->sender, at->message);
	fail("round %u: %s", ledger->round.number, rule);
}

static bool succeeded(const struct outcome *outcome)
{
	return outcome->ended_at && !outcome->err;
}

static bool got_a_message(const struct receive *receive)
{
	return succeeded(&receive->outcome) ||
	       (receive->outcome.ended_at && receive->outcome.err == FI_ETRUNC);
}

static bool had_left(uint32_t actor, uint64_t time)
{
	uint64_t leaving_at = ledger->accounts[actor].leaving_at;

	return leaves(actor) && leaving_at && leaving_at < time;
}

/*
 * A completed send outlives its sender. An inject outlives an orderly close,
 * but need not outlive a kill. A receiver that leaves may have had any message
 * half-received.
 */
static bool must_arrive(struct cursor at)
{
	const struct message *message = at.message;

	if (leaves(receiver))
		return false;
	if (!leaves(at.sender))
		return true;
	if (fate_of(at.sender) == FATE_KILLED &&
	    (message->injected || message->flags & FI_INJECT_COMPLETE))
		return false;
	return succeeded(&message->outcome);
}

static bool matches(const struct receive *receive, struct cursor at)
{
	return receive->tagged == at.message->tagged &&
	       (receive->source == ANY_ACTOR || receive->source == at.sender) &&
	       !((receive->tag ^ at.message->tag) & ~receive->ignore);
}

/* Whether all that the receive reported is true of the message. */
static bool describes(const struct receive *receive, struct cursor at)
{
	const struct message *message = at.message;
	size_t known = receive->room ? sizeof(message->id) : 0;

	known = message->len < known ? message->len : known;
	return (receive->got.source == ANY_ACTOR ||
		receive->got.source == at.sender) &&
	       receive->got.tag == message->tag &&
	       receive->got.len == message->len &&
	       receive->got.data == message->data &&
	       receive->got.has_data ==
		       !!(message->flags & FI_REMOTE_CQ_DATA) &&
	       !memcmp(&receive->got.id, &message->id, known) &&
	       message->outcome.started_at < receive->outcome.ended_at;
}

static void replay(const struct receive *receive)
{
	struct cursor passed = {0};

	for_each_message (at) {
		if (*taker_of(at) || !matches(receive, at))
			continue;
		if (describes(receive, at)) {
			if (passed.message && passed.sender == at.sender)
				object("a receive passed over an earlier "
				       "message",
				       receive, &passed);
			if (receive->kind != RECEIVE_PEEK)
				*taker_of(at) = receive;
			return;
		}
		if (must_arrive(at) &&
		    (!passed.message || passed.sender != at.sender))
			passed = at;
	}
	object("a receive got what was not sent, or what another had got",
	       receive, NULL);
}

/* The time by which the message is known to have been at the receiver. */
static uint64_t arrived_by(struct cursor at)
{
	const struct outcome *sent = &at.message->outcome;
	uint64_t time = (*taker_of(at))->outcome.ended_at;

	if (at.message->flags & (FI_DELIVERY_COMPLETE | FI_MATCH_COMPLETE) &&
	    succeeded(sent) && sent->ended_at < time)
		return sent->ended_at;
	return time;
}

/* The receive still had no message at that time, so none can have waited. */
static void judge_empty(const struct receive *receive, uint64_t time)
{
	for_each_message (at) {
		if (*taker_of(at) && *taker_of(at) > receive &&
		    matches(receive, at) && arrived_by(at) < time)
			object("a message went past a receive that it matches",
			       receive, &at);
	}
}

/* A death fails directed receives. A close fails only what it cuts short. */
static void judge_failure(const struct receive *receive)
{
	uint64_t time = receive->outcome.ended_at;

	if (receive->source != ANY_ACTOR && had_left(receive->source, time) &&
	    fate_of(receive->source) == FATE_KILLED)
		return;
	for_each_message (at) {
		if (had_left(at.sender, time) && matches(receive, at) &&
		    !*taker_of(at) && !must_arrive(at))
			return;
	}
	object("a receive failed without cause", receive, NULL);
}

static void judge_receive(const struct receive *receive)
{
	int err = receive->outcome.err;

	if (got_a_message(receive)) {
		ledger->tally.truncated += err == FI_ETRUNC;
		ledger->tally.probed += receive->kind != RECEIVE_POSTED;
	} else if (err == FI_ECANCELED && receive->cancelled_at) {
		ledger->tally.cancelled++;
		judge_empty(receive, receive->cancelled_at);
	} else if (err == FI_ENOMSG && receive->kind != RECEIVE_POSTED) {
		judge_empty(receive, receive->outcome.started_at);
	} else {
		judge_failure(receive);
	}
}

static void judge_message(struct cursor at)
{
	const struct outcome *sent = &at.message->outcome;
	const struct receive *taker = *taker_of(at);

	ledger->tally.delivered += taker != NULL;
	if (!taker && must_arrive(at))
		object("a message was lost", NULL, &at);
	if (!sent->ended_at)
		return;
	if (sent->err && !had_left(receiver, sent->ended_at))
		object("a send failed without cause", NULL, &at);
	/* With its bytes to show, the taker is beyond doubt. */
	if (sent->err && taker && fate_of(receiver) != FATE_KILLED &&
	    taker->room && at.message->len >= sizeof(at.message->id))
		object("a send failed although it was received", taker, &at);
	if (!sent->err && at.message->flags & FI_MATCH_COMPLETE && taker &&
	    sent->ended_at < taker->outcome.started_at)
		object("a send completed before its match", taker, &at);
}

static void judge_receiver(void)
{
	const struct account *account = &ledger->accounts[receiver];
	const struct receive *end = account->receives + account->receive_count;

	memset(takers, 0, sizeof(takers));
	for (const struct receive *r = account->receives; r < end; r++) {
		if (got_a_message(r))
			replay(r);
	}
	for (const struct receive *r = account->receives; r < end; r++) {
		if (r->outcome.ended_at)
			judge_receive(r);
	}
	for_each_message (at)
		judge_message(at);
}

void model_judge_round(void)
{
	for (receiver = 0; receiver < ledger->actors; receiver++)
		judge_receiver();
}

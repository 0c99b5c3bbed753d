/* SPDX-License-Identifier: BSD-2-Clause OR GPL-2.0-only */
#include "workload/ledger.h"
#include <inttypes.h>
#include <sys/mman.h>

#define PRINTED_MAX 8

struct ledger *ledger;

void ledger_open(const struct settings *settings)
{
	ledger = mmap(NULL, sizeof(*ledger), PROT_READ | PROT_WRITE,
		      MAP_SHARED | MAP_ANONYMOUS, -1, 0);
	check(ledger != MAP_FAILED);
	ledger->settings = *settings;
	ledger->actors = settings->processes * settings->threads;
	check(ledger->actors <= ACTORS_MAX);
}

void ledger_close(void)
{
	check_ok(munmap(ledger, sizeof(*ledger)));
}

void ledger_print_tally(void)
{
#define PRINT(name) fprintf(stderr, " %s=%" PRIu64, #name, ledger->tally.name);
	fputs("workload:", stderr);
	TALLIES(PRINT)
	fputc('\n', stderr);
}

const char *memory_name(enum memory memory)
{
	static const char *const names[] = {[MEMORY_HEAP] = "heap",
					    [MEMORY_MAPPED] = "mapped",
					    [MEMORY_DEVICE] = "device"};

	return names[memory];
}

static void outcome_print(const struct outcome *outcome)
{
	fprintf(stderr, "; from %" PRIu64 " to %" PRIu64 ": %s\n",
		outcome->started_at, outcome->ended_at,
		outcome->ended_at ? fi_strerror(outcome->err) : "unfinished");
}

void message_print(uint32_t sender, const struct message *message)
{
	fprintf(stderr,
		"  %s %td of actor %u to %u: %s %#" PRIx64 ", %zu bytes, "
		"id %#" PRIx64 ", flags %#" PRIx64,
		message->injected ? "inject" : "send",
		message - ledger->accounts[sender].messages, sender,
		message->target, message->tagged ? "tag" : "untagged",
		message->tag, message->len, message->id, message->flags);
	outcome_print(&message->outcome);
}

void receive_print(uint32_t receiver, const struct receive *receive)
{
	static const char *const kinds[] = {"receive", "peek", "claim",
					    "discard"};

	fprintf(stderr,
		"  %s %td of actor %u from %d: %s %#" PRIx64
		", ignoring %#" PRIx64 ", room %zu; got tag %#" PRIx64
		", %zu bytes, id %#" PRIx64 " from %d",
		kinds[receive->kind],
		receive - ledger->accounts[receiver].receives, receiver,
		(int) receive->source, receive->tagged ? "tag" : "untagged",
		receive->tag, receive->ignore, receive->room, receive->got.tag,
		receive->got.len, receive->got.id, (int) receive->got.source);
	outcome_print(&receive->outcome);
}

static void print_unfinished(uint32_t actor)
{
	const struct account *account = &ledger->accounts[actor];

	for (uint32_t i = 0, printed = 0; i < account->message_count; i++) {
		if (!account->messages[i].outcome.ended_at &&
		    printed++ < PRINTED_MAX)
			message_print(actor, &account->messages[i]);
	}
	for (uint32_t i = 0, printed = 0; i < account->receive_count; i++) {
		if (!account->receives[i].outcome.ended_at &&
		    printed++ < PRINTED_MAX)
			receive_print(actor, &account->receives[i]);
	}
}

void ledger_print_round(void)
{
	static const char *const fates[] = {"stays", "closes", "exits",
					    "is killed"};
	const struct round *round = &ledger->round;
	const struct account *account;

	fprintf(stderr, "round %u: %u steps of up to %zu bytes\n",
		round->number, round->steps, round->max_len);
	for (uint32_t actor = 0; actor < ledger->actors; actor++) {
		account = &ledger->accounts[actor];
		fprintf(stderr,
			"actor %u %s; after step %u and phase %d; "
			"left at %" PRIu64 "\n",
			actor, fates[fate_of(actor)], account->steps,
			(int) (account->phase - phase_of_round(0)),
			account->leaving_at);
		print_unfinished(actor);
	}
}

/* SPDX-License-Identifier: BSD-2-Clause OR GPL-2.0-only */
/*
 * The ledger: memory that all processes of the workload share outside the
 * provider. The supervisor writes each round's terms there, the actors write
 * what they did and what came of it, and the model judges that record.
 *
 * An actor is one endpoint and the thread that drives it. It writes only its
 * own account, except where a field says otherwise. Plain fields are published
 * by the actor's next store to "phase", or the supervisor's next to "go".
 */
#ifndef NPU_TEST_WORKLOAD_LEDGER_H
#define NPU_TEST_WORKLOAD_LEDGER_H

#include "support/process.h"
#include <stdatomic.h>

#define ACTORS_MAX 6
#define STEPS_MAX  300
/* Each actor's steps, and then its last message to every actor. */
#define TRANSMITS_MAX (STEPS_MAX + ACTORS_MAX)
/* Its own steps, and two for each message that could be sent to it. */
#define RECEIVES_MAX ((2 * ACTORS_MAX + 1) * TRANSMITS_MAX + 4)
#define SLICE_MAX    (192 * KIB)
#define REGIONS_MAX  3

/* A source that a receive leaves open, or that an entry does not give. */
#define ANY_ACTOR UINT32_MAX

enum waiting {
	WAIT_POLLING,
	WAIT_SREAD,
	WAIT_DESCRIPTOR,
};

/* What one test asks for. */
struct settings {
	uint32_t processes;
	uint32_t threads; /* actors on each process's domain */
	uint32_t rounds;
	enum waiting waiting;
	enum fi_progress progress;
	/* FI_NPU_UNEXPECTED_LIMIT is low. This needs WAIT_SREAD. */
	bool limited;
	bool devices;
	bool stops;
	bool closes;
	bool kills;
};

/* What becomes of a process in a round. After all but the first, a new process
 * takes its place. */
enum fate {
	FATE_STAYS,
	/* It closes its endpoints with operations in flight, and lives on. */
	FATE_CLOSES,
	/* The same, and then it closes all else and exits at once. */
	FATE_EXITS,
	FATE_KILLED,
};

struct round {
	uint32_t number;
	uint32_t steps;
	size_t max_len;
	size_t slice_len;
	/* Most messages go here, unless it is ANY_ACTOR. */
	uint32_t favourite;
	/* Often that of the last round, so that keys name new memory. */
	uint64_t key_base;
	enum fate fates[ACTORS_MAX]; /* of each actor */
};

/*
 * A time is a tick of one counter that all processes share, so it orders events
 * of different actors exactly. 0 is "never".
 */
struct outcome {
	uint64_t started_at; /* before the call */
	uint64_t ended_at; /* after its completion was read */
	int err; /* positive */
};

struct message {
	struct outcome outcome;
	uint32_t target;
	bool tagged;
	/* It has no completion, and ends when the call accepts it. */
	bool injected;
	uint64_t flags;
	uint64_t tag;
	uint64_t data;
	size_t len;
	uint64_t id; /* its first 8 bytes, from which the rest follow */
};

enum receive_kind {
	RECEIVE_POSTED,
	RECEIVE_PEEK,
	RECEIVE_CLAIM,
	RECEIVE_DISCARD,
};

struct receive {
	struct outcome outcome;
	enum receive_kind kind;
	bool tagged;
	uint32_t source;
	uint64_t tag;
	uint64_t ignore;
	size_t room;
	uint64_t cancelled_at; /* before the first fi_cancel */
	/* What it reported. len includes what was truncated. */
	struct {
		uint32_t source;
		bool has_data;
		uint64_t tag;
		uint64_t data;
		size_t len;
		uint64_t id; /* as much of it as len holds */
	} got;
};

/* A region is a counter that all actors raise, and then a slice for each. */
#define COUNTER_LEN ((size_t) 64)
#define REGION_MAX  (COUNTER_LEN + ACTORS_MAX * SLICE_MAX)

struct region_record {
	enum memory memory;
	/* Around the owner's fi_close, if that comes in mid-round. */
	_Atomic uint64_t closing_at, closed_at;
	/* Initiators write these: the adds that they began, and which values
	 * those fetched. */
	atomic_uint adds;
	atomic_bool fetched[ACTORS_MAX * STEPS_MAX];
	/* What the region must hold. Each initiator writes its own slice. */
	_Alignas(64) char model[REGION_MAX];
};

/* Each round has these. Actors begin one together, at the supervisor's word. */
enum phase {
	PHASE_PREPARE = 1,
	PHASE_WORK,
	PHASE_VERIFY,
	PHASES = PHASE_VERIFY
};

struct account {
	/* The last phase that the actor has finished, counted over rounds. */
	atomic_uint phase;
	/* Its transmit steps in this round, by which faults are timed. */
	atomic_uint steps;
	struct address address;
	/* Before it closed its endpoint, or the supervisor killed it. */
	_Atomic uint64_t leaving_at;
	/* Senders count here its untagged and its tagged messages. */
	atomic_uint incoming[2];
	uint32_t message_count;
	uint32_t receive_count;
	struct message messages[TRANSMITS_MAX];
	struct receive receives[RECEIVES_MAX];
	struct region_record regions[REGIONS_MAX];
};

/* What happened in the whole run, to show that it was not vacuous. */
#define TALLIES(X)      \
	X(delivered)    \
	X(truncated)    \
	X(cancelled)    \
	X(probed)       \
	X(held_back)    \
	X(accesses)     \
	X(refused)      \
	X(stops)        \
	X(closes)       \
	X(kills)        \
	X(ring_bytes)   \
	X(socket_bytes) \
	X(sdma_bytes)

#define TALLY_FIELD(name) _Atomic uint64_t name;

extern struct ledger {
	struct settings settings;
	uint32_t actors;
	struct round round;
	/* The phase that the supervisor has begun, counted over rounds. */
	atomic_uint go;
	_Atomic uint64_t clock;
	struct {
		TALLIES(TALLY_FIELD)
	} tally;
	struct account accounts[ACTORS_MAX];
} * ledger;

void ledger_open(const struct settings *settings);
void ledger_close(void);
void ledger_print_tally(void);
/* The round's terms and its unfinished operations, for a failure's report. */
void ledger_print_round(void);
const char *memory_name(enum memory memory);
void message_print(uint32_t sender, const struct message *message);
void receive_print(uint32_t receiver, const struct receive *receive);

static inline uint64_t tick(void)
{
	return ++ledger->clock;
}

static inline unsigned int phase_of_round(enum phase phase)
{
	return ledger->round.number * PHASES + phase;
}

static inline enum fate fate_of(uint32_t actor)
{
	return ledger->round.fates[actor];
}

static inline bool leaves(uint32_t actor)
{
	return fate_of(actor) != FATE_STAYS;
}

static inline bool one_in(size_t count)
{
	return !random_below(count);
}

#endif /* NPU_TEST_WORKLOAD_LEDGER_H */

/* SPDX-License-Identifier: BSD-2-Clause OR GPL-2.0-only */
/*
 * The ring's and the wake-up's barriers, against a model of a CPU as weak as an
 * Armv8. The real inline functions run once with their atomics recorded. The
 * model then tries every order in which those accesses may take effect.
 */
#include "support/check.h"
#include <stdatomic.h>

#define STEPS_MAX 16

enum kind {
	LOAD = 1,
	STORE = 2,
	UPDATE = LOAD | STORE
};

static struct step {
	int thread;
	enum kind kind;
	const volatile void *addr;
	int order;
} steps[STEPS_MAX];
static int step_count, thread;

static void record(enum kind kind, const volatile void *addr, int order)
{
	check(step_count < STEPS_MAX);
	steps[step_count++] = (struct step){thread, kind, addr, order};
}

#undef atomic_load
#undef atomic_load_explicit
#undef atomic_store_explicit
#undef atomic_exchange
#undef atomic_fetch_add
#undef atomic_fetch_or
#define __atomic_load_n(at, order) (record(LOAD, at, order), *(at))
#define __atomic_store_n(at, value, order) \
	(record(STORE, at, order), *(at) = (value))
#define atomic_load_explicit  __atomic_load_n
#define atomic_store_explicit __atomic_store_n
#define atomic_load(at)	      __atomic_load_n(at, memory_order_seq_cst)
#define atomic_exchange(at, value)                        \
	({                                                \
		record(UPDATE, at, memory_order_seq_cst); \
		(uint64_t)(value);                        \
	})
/* Where the old value goes unused, Armv8 need not order the load. */
#define atomic_fetch_or(at, value) record(STORE, at, memory_order_seq_cst)
#define atomic_fetch_add	   atomic_fetch_or

#include "link/ring.h"

/* Bits of the steps that come after the other thread's store to their place. */
typedef bool outcome_test(unsigned int saw);

static bool acquires(const struct step *step)
{
	return step->kind & LOAD && step->order != memory_order_relaxed &&
	       step->order != memory_order_release;
}

static bool releases(const struct step *step)
{
	return step->kind & STORE && step->order != memory_order_relaxed &&
	       step->order != memory_order_acquire;
}

static bool must_precede(const struct step *first, const struct step *second)
{
	return first->thread == second->thread &&
	       (first->addr == second->addr || acquires(first) ||
		releases(second) ||
		(first->order == memory_order_seq_cst &&
		 second->order == memory_order_seq_cst));
}

static bool may_run(int next, unsigned int done)
{
	for (int i = 0; i < next; i++) {
		if (!(done >> i & 1) && must_precede(&steps[i], &steps[next]))
			return false;
	}
	return !(done >> next & 1);
}

/* Whether the other thread's last store to that place has taken effect. */
static bool sees(int next, unsigned int done)
{
	for (int i = step_count; i--;) {
		if (steps[i].thread != steps[next].thread &&
		    steps[i].kind & STORE && steps[i].addr == steps[next].addr)
			return done >> i & 1;
	}
	return false;
}

static bool can_happen(outcome_test *is_wrong, unsigned int done,
		       unsigned int saw)
{
	if (done == (1U << step_count) - 1)
		return is_wrong(saw);
	for (int i = 0; i < step_count; i++) {
		if (may_run(i, done) &&
		    can_happen(is_wrong, done | 1U << i,
			       saw | (unsigned int) sees(i, done) << i))
			return true;
	}
	return false;
}

static unsigned int last_step(void)
{
	return 1U << (step_count - 1);
}

/* It holds as written, and fails with any one of these steps relaxed. */
static void verify(outcome_test *is_wrong, unsigned int barriers)
{
	int order;

	check(!can_happen(is_wrong, 0, 0));
	for (int i = 0; i < step_count; i++) {
		if (!(barriers >> i & 1))
			continue;
		note("step %d relaxed", i);
		order = steps[i].order;
		steps[i].order = memory_order_relaxed;
		check(can_happen(is_wrong, 0, 0));
		steps[i].order = order;
	}
}

static struct npu_ring writer, reader;
static char payload;
/* The load that tells the second thread to go on, and the access to the data.
 */
static unsigned int signal_step, data_step;

static void open_ring(void)
{
	char *memory = scratch(npu_ring_head_size(4) + 256);

	npu_ring_init(&writer, memory, 4, memory + npu_ring_head_size(4), 256,
		      0);
	reader = writer;
}

TestSuite(ordering, .init = open_ring);

static bool reads_too_soon(unsigned int saw)
{
	return saw & signal_step && !(saw & data_step);
}

Test(ordering, a_frame_is_whole_when_it_is_seen)
{
	unsigned int publish;

	record(STORE, &payload, memory_order_relaxed);
	npu_ring_publish(&writer, 0, 0, 0);
	publish = last_step();
	thread = 1;
	check(npu_ring_peek(&reader));
	signal_step = last_step();
	record(LOAD, &payload, memory_order_relaxed);
	data_step = last_step();
	verify(reads_too_soon, publish | signal_step);
}

static bool reads_the_next_lap(unsigned int saw)
{
	return saw & signal_step && saw & data_step;
}

Test(ordering, a_slot_is_read_before_it_is_reused)
{
	unsigned int credit;

	record(LOAD, &payload, memory_order_relaxed);
	data_step = last_step();
	check(npu_ring_consume(&reader, 0, 0));
	credit = last_step();
	thread = 1;
	writer.position = 2;
	check(npu_ring_reserve(&writer, 8));
	signal_step = last_step();
	record(STORE, &payload, memory_order_relaxed);
	verify(reads_the_next_lap, credit | signal_step);
}

void npu_sleepers_signal(struct npu_ctl *ctl, struct npu_sleepers *sleepers)
{
	fail("nobody sleeps yet");
}

static bool both_miss(unsigned int saw)
{
	return !(saw & signal_step) && (saw & data_step) != data_step;
}

Test(ordering, a_sleeper_sees_the_frame_or_its_sender_sees_the_sleeper)
{
	struct npu_ctlseg_ep *ep = aligned_alloc(NPU_WRITER_GAP, sizeof(*ep));
	unsigned int barriers;

	check(ep);
	memset(ep, 0, sizeof(*ep));
	npu_ring_publish(&writer, 0, 0, 0);
	npu_doorbell_set(ep, 0);
	barriers = last_step();
	npu_sleepers_wake(NULL, &ep->sleepers);
	signal_step = last_step();

	thread = 1;
	npu_sleepers_join(&ep->sleepers, 0, &(struct npu_wakeup){0});
	barriers |= signal_step | last_step();
	npu_doorbell_is_set(ep);
	data_step = last_step();
	barriers |= data_step;
	npu_doorbell_take(&ep->summary);
	data_step |= last_step();
	npu_doorbell_take(&ep->doorbell[0]);
	data_step |= last_step();
	npu_ring_peek(&reader);
	data_step |= last_step();
	verify(both_miss, barriers);
	free(ep);
}

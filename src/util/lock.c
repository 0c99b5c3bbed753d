/* SPDX-License-Identifier: BSD-2-Clause OR GPL-2.0-only */
#include "util/lock.h"
#include "util/log.h"
#include "util/system.h"
#include <stdlib.h>

/* The streak that earns the bias doubles with each revocation, so that threads
 * which take turns do not keep paying for membarrier(2). */
#define LEAST_STREAK  64U
#define MAX_DOUBLINGS 12
/* Each change of owner costs memory until the lock is destroyed. */
#define MAX_PREDECESSORS 16

static bool can_revoke;

static void find_membarrier(void)
{
	long commands = npu_membarrier(MEMBARRIER_CMD_QUERY);

	can_revoke =
		commands > 0 && commands & MEMBARRIER_CMD_PRIVATE_EXPEDITED;
	if (!can_revoke)
		NPU_FALLBACK(no_membarrier, FI_LOG_DOMAIN,
			     "every call takes a mutex, as "
			     "membarrier(2) is not available\n");
}

static struct npu_lock_state *state_new(uint64_t birth)
{
	struct npu_lock_state *state =
		aligned_alloc(NPU_WRITER_GAP, sizeof(*state));

	if (!state)
		return NULL;
	*state = (struct npu_lock_state){.birth = birth};
	pthread_mutex_init(&state->mutex, NULL);
	return state;
}

int npu_lock_init(struct npu_lock *lock)
{
	static pthread_once_t once = PTHREAD_ONCE_INIT;
	static _Atomic uint64_t births;

	pthread_once(&once, find_membarrier);
	lock->state = lock->first = state_new(++births);
	if (!lock->first)
		return -FI_ENOMEM;
	lock->first->users = 1;
	return 0;
}

void npu_lock_init_joined(struct npu_lock *lock, struct npu_lock *other)
{
	lock->state = lock->first = other->first;
	lock->first->users++;
}

void npu_lock_destroy(struct npu_lock *lock)
{
	struct npu_lock_state *state = lock->first, *next;

	for (; state && !--state->users; state = next) {
		next = state->successor;
		pthread_mutex_destroy(&state->mutex);
		free(state);
	}
}

bool npu_lock_is_held(const struct npu_lock *lock)
{
	const struct npu_lock_state *state = lock->state;

	while (state->successor)
		state = state->successor;
	return state->holder == npu_this_thread() ||
	       (state->held && state->owner == npu_this_thread());
}

/* After the barrier, either the favourite sees that it is one no longer, or we
 * see that it holds the lock. Its plain store cannot wake us, so we poll. */
static void revoke_bias(struct npu_lock_state *state)
{
	unsigned int tries = 0;

	state->favourite = NULL;
	state->revocations += state->revocations < MAX_DOUBLINGS;
	/* Only the first takes time, and most programs never come here. */
	npu_membarrier(MEMBARRIER_CMD_REGISTER_PRIVATE_EXPEDITED);
	npu_membarrier(MEMBARRIER_CMD_PRIVATE_EXPEDITED);
	while (atomic_load_explicit(&state->held, memory_order_acquire))
		npu_backoff(&tries);
}

void npu_lock_mutex(struct npu_lock *lock)
{
	struct npu_lock_state *state = npu_lock_state(lock), *next;
	void *self = npu_this_thread();

	pthread_mutex_lock(&state->mutex);
	for (; (next = state->successor); state = next) {
		pthread_mutex_unlock(&state->mutex);
		pthread_mutex_lock(&next->mutex);
	}
	if (state->favourite && state->favourite != self)
		revoke_bias(state);
	state->by_mutex = true;
	state->streak = state->last == self ? state->streak + 1 : 1;
	state->last = self;
	atomic_store_explicit(&state->holder, self, memory_order_relaxed);
	atomic_store_explicit(&lock->state, state, memory_order_release);
}

/* Whoever comes for the state from now on goes on to its successor. */
static void retire(struct npu_lock_state *state,
		   struct npu_lock_state *successor)
{
	successor->users++;
	state->favourite = NULL;
	state->successor = successor;
}

static void grant_bias(struct npu_lock_state *state)
{
	struct npu_lock_state *next;

	if (!state->owner)
		state->owner = state->last;
	if (state->owner == state->last) {
		state->favourite = state->owner;
		return;
	}
	next = state->predecessors < MAX_PREDECESSORS ?
		       state_new(state->birth) :
		       NULL;
	if (!next)
		return;
	next->favourite = next->owner = state->last;
	next->revocations = state->revocations;
	next->predecessors = state->predecessors + 1;
	retire(state, next);
}

void npu_unlock_mutex(struct npu_lock *lock)
{
	struct npu_lock_state *state = npu_lock_state(lock);
	void *self = npu_this_thread();

	/* It may have been taken through a lock that is joined to this one. */
	while (state->holder != self && state->successor)
		state = state->successor;
	if (state->holder != self) {
		npu_unlock_biased(state);
		return;
	}
	atomic_store_explicit(&state->holder, NULL, memory_order_relaxed);
	if (state->streak >= LEAST_STREAK << state->revocations && can_revoke &&
	    !state->successor)
		grant_bias(state);
	if (!state->successor)
		state->by_mutex = false;
	pthread_mutex_unlock(&state->mutex);
}

/* The older one goes on, so that a long-lived lock gathers no chain. */
void npu_lock_join(struct npu_lock *a, struct npu_lock *b)
{
	struct npu_lock_state *of_a, *of_b;

	npu_lock_mutex(a);
	if (!npu_lock_is_held(b)) {
		npu_lock_mutex(b);
		of_a = npu_lock_state(a);
		of_b = npu_lock_state(b);
		if (of_a->birth < of_b->birth)
			retire(of_b, of_a);
		else
			retire(of_a, of_b);
		npu_unlock_mutex(b);
	}
	npu_unlock_mutex(a);
}

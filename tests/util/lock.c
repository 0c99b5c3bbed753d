/* SPDX-License-Identifier: BSD-2-Clause OR GPL-2.0-only */
#include "util/lock.h"
#include "support/check.h"
#include <sched.h>

#define LOCKS	4
#define THREADS 3
/* Longer than the streak that earns the first bias. */
#define STREAK 200

static struct npu_lock locks[LOCKS];

static void open_locks(void)
{
	for (size_t i = 0; i < LOCKS; i++)
		check_ok(npu_lock_init(&locks[i]));
}

static void close_locks(void)
{
	for (size_t i = 0; i < LOCKS; i++)
		npu_lock_destroy(&locks[i]);
	memset(locks, 0, sizeof(locks));
	check_no_leaks();
}

TestSuite(lock, .init = open_locks, .fini = close_locks);

static void *take_once(void *lock)
{
	check(!npu_lock_is_held(lock));
	npu_lock(lock);
	npu_unlock(lock);
	return NULL;
}

static void take_in_another_thread(struct npu_lock *lock)
{
	pthread_t thread;

	check_ok(pthread_create(&thread, NULL, take_once, lock));
	check_ok(pthread_join(thread, NULL));
}

Test(lock, joining_is_transitive_and_leaves_the_others_apart)
{
	npu_lock_join(&locks[0], &locks[1]);
	npu_lock_join(&locks[2], &locks[1]);
	npu_lock_join(&locks[0], &locks[2]);
	for (size_t held = 0; held < LOCKS; held++) {
		npu_lock(&locks[held]);
		for (size_t i = 0; i < LOCKS; i++)
			check_eq(npu_lock_is_held(&locks[i]),
				 (held == 3) == (i == 3));
		take_in_another_thread(&locks[held == 3 ? 0 : 3]);
		npu_unlock(&locks[held]);
	}
}

/* First by the mutex, and then by the bias. Locks that are only unlocked
 * through never catch up with the state that has replaced theirs. */
Test(lock, it_unlocks_through_a_joined_lock)
{
	for (size_t i = 1; i < LOCKS; i++)
		npu_lock_join(&locks[i], &locks[i - 1]);
	for (size_t taken = 0; taken < LOCKS; taken++) {
		for (size_t i = 0; i < (size_t) STREAK << taken; i++) {
			note("lock %zu, turn %zu", taken, i);
			npu_lock(&locks[taken]);
			npu_unlock(&locks[i % LOCKS]);
			check(!npu_lock_is_held(&locks[taken]));
		}
		take_in_another_thread(&locks[taken]);
	}
}

Test(lock, it_outlives_those_that_it_was_joined_to)
{
	struct npu_lock follower;

	npu_lock_join(&locks[0], &locks[1]);
	npu_lock_init_joined(&follower, &locks[1]);
	for (size_t i = 0; i < 2; i++) {
		npu_lock_destroy(&locks[i]);
		memset(&locks[i], 0, sizeof(locks[i]));
	}
	npu_lock_join(&follower, &locks[2]);
	npu_lock(&locks[2]);
	check(npu_lock_is_held(&follower));
	npu_unlock(&follower);
	npu_lock_destroy(&follower);
	take_in_another_thread(&locks[2]);
}

static volatile size_t counts[LOCKS];
static _Atomic size_t expected[LOCKS];
static atomic_bool is_joined;

/* In streaks, so that the bias comes and goes. */
static void *count_under_locks(void *arg)
{
	random_stream((uintptr_t) arg + 1);
	for (size_t round = 0; round < repeats(200); round++) {
		size_t taken = random_below(LOCKS), before;
		size_t streak = 1 + random_below(10 * STREAK);
		/* Once they are one, any of them guards any count. */
		size_t which = is_joined ? 0 : taken;

		for (size_t i = 0; i < streak; i++) {
			npu_lock(&locks[taken]);
			before = counts[which];
			if (i == streak - 1)
				sched_yield();
			counts[which] = before + 1;
			npu_unlock(&locks[which]);
		}
		expected[which] += streak;
	}
	return NULL;
}

Test(lock, it_excludes_threads_while_it_is_biased_and_joined)
{
	pthread_t threads[THREADS];

	for (uintptr_t i = 0; i < THREADS; i++)
		check_ok(pthread_create(&threads[i], NULL, count_under_locks,
					(void *) i));
	while (!expected[0] && !expected[1])
		sched_yield();
	for (size_t i = 1; i < LOCKS; i++)
		npu_lock_join(&locks[i], &locks[i - 1]);
	is_joined = true;
	for (size_t i = 0; i < THREADS; i++)
		check_ok(pthread_join(threads[i], NULL));
	for (size_t i = 0; i < LOCKS; i++)
		check_eq(counts[i], expected[i]);
}

/* SPDX-License-Identifier: BSD-2-Clause OR GPL-2.0-only */
/* What a process holds, and what can be done to it. */
#ifndef NPU_TEST_PROCESS_H
#define NPU_TEST_PROCESS_H

#include "support/harness.h"

/* Hooks between the provider and libc. The rest of the process has none. */

enum sabotage {
	FAIL_ONCE,
	FAIL_FROM_THEN_ON,
	DIE,
};

/* Forked children inherit them. */
void hooks_install(void);
/* Strikes at the nth call from now, on any thread; of one function if named. */
void sabotage_start(enum sabotage how, unsigned int nth, const char *function);
/* The function that was struck first, or NULL. */
const char *sabotage_victim(void);
void sabotage_stop(void);
/* Bytes that the provider has allocated less those that it has freed. */
int64_t provider_heap(void);
uint64_t provider_calls(const char *function);

/* What the process holds. */

struct usage {
	int64_t descriptors;
	int64_t shared_mappings;
	int64_t threads;
	int64_t heap; /* the provider's, once the hooks are in */
};

struct usage usage_now(void);
/* Once the calls that were under way have ended. */
struct usage usage_at_rest(void);
/* Waits, as service threads let go a little after they have answered. */
void expect_usage(struct usage expected);
/* For a measure that was taken with endpoints open. It may include what their
 * service thread had yet to drop, such as the loser of two crossing calls. */
void expect_usage_within(struct usage most);
int64_t timer_descriptors(void);
size_t mappings_named(const char *text);
size_t resident_pages(void *addr, size_t len);
int64_t resident_bytes(void);
void limit_descriptors(unsigned int count);
/* If this is root, becomes nobody. */
void drop_privileges(void);

/*
 * A TCP port that the kernel hands to nobody else while this process lives.
 * Any other may go to another test as soon as its endpoint has closed.
 */
const char *reserve_port(void);
/* For the domains that this process opens later. */
void listen_only_on(const char *port);

/* For one that is not a child. Returns once all its threads have stopped. */
void process_stop(pid_t pid);

/* Waits for one byte, without making progress or using the CPU. */
void channel_await(struct channel *channel);
void child_stop(struct channel *child);
void child_continue(struct channel *child);
/* For a child that ends by SIGKILL without its parent's help. */
void child_await_death(struct channel *child);

#endif /* NPU_TEST_PROCESS_H */

/* SPDX-License-Identifier: BSD-2-Clause OR GPL-2.0-only */
/* What the tests of collectives, groups and AV sets share. */
#ifndef NPU_TEST_PROV_COLLECTIVE_H
#define NPU_TEST_PROV_COLLECTIVE_H

#include "support/collective.h"

/* A test whose body runs in each rank, with me.node connected. */
#define JOB_TEST(suite, ranks, victim, name)           \
	static void name(void);                        \
	static void name##_rank(void)                  \
	{                                              \
		random_stream(0);                      \
		collective_connect(OPTS(0));           \
		name();                                \
		collective_disconnect();               \
	}                                              \
	Test(suite, name)                              \
	{                                              \
		ranks_run(ranks, victim, name##_rank); \
	}                                              \
	static void name(void)

static inline void leave(struct group *group)
{
	check_ok(fi_close(&group->mc->fid));
}

static inline struct trial trial_of(const struct group *group,
				    enum fi_collective_op kind, size_t count)
{
	return (struct trial){.group = group,
			      .kind = kind,
			      .datatype = FI_INT32,
			      .op = FI_SUM,
			      .count = count,
			      .root = group->count - 1,
			      .id = count};
}

static inline int error_of(struct trial trial)
{
	struct fi_cq_err_entry entry;

	trial_prepare(&trial);
	trial_post(&trial);
	wait_until(poll_entry(me.node->tx_cq, &entry, NULL));
	check(entry.op_context == &trial);
	trial_release(&trial);
	return entry.err;
}

static inline void post_barrier(const struct group *group)
{
	post(fi_barrier(me.node->ep, fi_mc_addr(group->mc), CTX(1)));
}

static inline void meet_in(const struct group *group)
{
	post_barrier(group);
	expect_done(me.node->tx_cq, CTX(1));
}

#endif /* NPU_TEST_PROV_COLLECTIVE_H */

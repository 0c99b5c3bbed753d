/* SPDX-License-Identifier: BSD-2-Clause OR GPL-2.0-only */
/*
 * For the tests of counters and the application's streams. Unless a test has
 * manual progress, its waits are the runtime's, and make no call of libfabric.
 */
#ifndef NPU_TEST_ASCEND_STREAM_RIG_H
#define NPU_TEST_ASCEND_STREAM_RIG_H

#include "ascend/rig.h"
#include "support/collective.h"

#define KEY	 7
#define COUNTERS 4

extern struct fi_npu_ops_domain *npu;
extern aclrtStream stream;

void stream_open_domain(enum fi_progress progress);
/* The domain and the stream, in a rank of a rig. */
void stream_begin(enum fi_progress progress);
/* The same, and side.node with the other rank for its peer. */
void stream_connect(enum fi_progress progress);
/* Closes the counters and the stream. */
void stream_end(void);

/* For a process without a rig. Children must have been started before. */
void stream_begin_alone(enum fi_progress progress);
void stream_end_alone(void);

/* A test that runs body in both ranks of a rig. */
#define RANKS_CASE(suite, body, label, ...)      \
	Test(suite, body##_on_##label)           \
	{                                        \
		rig_run(RIG(__VA_ARGS__), body); \
	}

/* A test whose body runs between those two. progress lacks its prefix. */
#define ALONE_TEST(profile, progress, suite, name)          \
	static void name(void);                             \
	TEST_ON(profile, suite, name)                       \
	{                                                   \
		stream_begin_alone(FI_PROGRESS_##progress); \
		name();                                     \
		stream_end_alone();                         \
	}                                                   \
	static void name(void)

#define EACH_SOC_TEST(suite, name)                        \
	static void suite##_##name(enum profile profile); \
	PROFILE_CASE(suite, name, a2, PROFILE_A2)         \
	PROFILE_CASE(suite, name, a3, PROFILE_A3)         \
	PROFILE_CASE(suite, name, 950, PROFILE_950)       \
	static void suite##_##name(enum profile profile)

/* It has counters, and the harness does not drive it. */
struct node *stream_open_node(bool enabled);
/* Opens me.node, and joins the process at the channel's other end. */
struct group *join_two(struct channel *other, uint32_t rank);
void leave_two(struct group *group);

/* One that is bound to nothing, and opened at its first use. */
struct fid_cntr *counter(size_t index);
void close_counter(size_t index);

aclrtStream new_stream(void);
void expect_passed(aclrtStream which);
void expect_held(aclrtStream which);
/* Makes the stream wait for the counter, and sees that it does. */
void stream_hold(struct fid_cntr *cntr, uint64_t threshold);

#endif /* NPU_TEST_ASCEND_STREAM_RIG_H */

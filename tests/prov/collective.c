/* SPDX-License-Identifier: BSD-2-Clause OR GPL-2.0-only */
/* fi_collective(3) and fi_av_set(3), on host memory. */
#include "support/collective.h"
#include <fenv.h>
#include <float.h>
#include <math.h>
#include <pthread.h>
#include <signal.h>
#include <sys/resource.h>

#define JOB_TEST(ranks, victim, name)                  \
	static void name(void);                        \
	static void name##_rank(void)                  \
	{                                              \
		random_stream(0);                      \
		collective_connect(OPTS(0));           \
		name();                                \
		collective_disconnect();               \
	}                                              \
	Test(collective, name)                         \
	{                                              \
		ranks_run(ranks, victim, name##_rank); \
	}                                              \
	static void name(void)

SUITE(collective);

static void leave(struct group *group)
{
	check_ok(fi_close(&group->mc->fid));
}

static struct trial trial_of(const struct group *group,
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

/* Groups of the first 1 to 5 ranks, at the lengths where the ways change. */
JOB_TEST(5, NO_VICTIM, every_kind_is_right_for_any_count_of_ranks)
{
	static const size_t counts[] = {0,   1,		  65,
					257, 4 * KIB + 1, MIB / 4 + 3};
	struct group *group;
	struct trial trial;

	for (uint32_t ranks = me.rank + 1; ranks <= me.count; ranks++) {
		group = group_join(NULL, ranks);
		for (size_t i = 0; i < KIND_COUNT * LENGTH(counts); i++) {
			trial = trial_of(group, i % KIND_COUNT,
					 counts[i / KIND_COUNT]);
			trial.is_in_place = (i + ranks) % 2;
			if (trial.count < MIB / 4 || ranks <= 3)
				trial_run(trial);
		}
		leave(group);
	}
}

static _Alignas(64) char kept[3][4 * KIB];
static size_t next_kept;

static void *take_kept(size_t len)
{
	check(len <= sizeof(*kept));
	return kept[next_kept++ % LENGTH(kept)];
}

static void keep(void *buf)
{
}

static void copy(void *to, const void *from, size_t len)
{
	memcpy(to, from, len);
}

/* A plan is used again for the same call, and for no other. */
JOB_TEST(3, NO_VICTIM, calls_that_differ_in_one_term_are_told_apart)
{
	const struct memory_kind memory = {take_kept, keep, copy, copy};
	struct group *group = group_join(NULL, me.count);
	struct trial trial = trial_of(group, FI_ALLREDUCE, 8);
	size_t first_kept = 0;

	trial.input_memory = trial.result_memory = &memory;
	for (size_t step = 0; step < repeats(1500); step++) {
		switch (step % 5 ? SIZE_MAX : random_below(7)) {
		case 0:
			trial.kind = 1 + random_below(KIND_COUNT - 1);
			break;
		case 1:
			trial.datatype = random_below(2) ? FI_INT32 : FI_FLOAT;
			break;
		case 2:
			trial.op = random_below(2) ? FI_SUM : FI_MAX;
			break;
		case 3:
			trial.count = 1 + random_below(40);
			break;
		case 4:
			trial.root = (uint32_t) random_below(me.count);
			break;
		case 5:
			trial.is_in_place = !trial.is_in_place;
			break;
		case 6:
			first_kept++;
			break;
		default:
			break;
		}
		next_kept = first_kept;
		trial.id = step + 1;
		trial_run(trial);
	}
	leave(group);
}

JOB_TEST(4, NO_VICTIM, many_are_in_flight_on_several_groups)
{
	const uint32_t reversed[] = {3, 2, 1, 0};
	struct group *groups[] = {group_join(NULL, 4), group_join(reversed, 4),
				  group_join(NULL, 4)};
	struct trial trials[18], *ended;
	struct fi_cq_err_entry entry;

	/* No collective's message may match these. */
	post(fi_recv(me.node->ep, scratch(8), 8, NULL, FI_ADDR_UNSPEC, NULL));
	post(fi_trecv(me.node->ep, scratch(8), 8, NULL, FI_ADDR_UNSPEC, 0,
		      ~0ULL, NULL));
	for (size_t round = 0; round < repeats(6); round++) {
		for (size_t i = 0; i < LENGTH(trials); i++) {
			trials[i] = trial_random(groups[i % 3], 2 * MIB);
			trial_prepare(&trials[i]);
		}
		/* Each rank takes the groups in another order. */
		for (size_t turn = 0; turn < 3; turn++) {
			for (size_t i = (turn + me.rank) % 3;
			     i < LENGTH(trials); i += 3)
				trial_post(&trials[i]);
		}
		for (size_t i = 0; i < LENGTH(trials); i++) {
			wait_until(poll_entry(me.node->tx_cq, &entry, NULL));
			check_ok(entry.err);
			ended = entry.op_context;
			trial_check(ended);
			trial_release(ended);
		}
	}
	expect_quiet(me.node->rx_cq);
	for (size_t i = 0; i < LENGTH(groups); i++)
		leave(groups[i]);
}

JOB_TEST(3, NO_VICTIM, a_barrier_waits_for_the_last_rank)
{
	struct group *group = group_join(NULL, 3);

	if (me.rank != 1) {
		post(fi_barrier(me.node->ep, fi_mc_addr(group->mc), CTX(1)));
		expect_quiet(me.node->tx_cq);
	}
	ranks_sync();
	if (me.rank == 1)
		post(fi_barrier(me.node->ep, fi_mc_addr(group->mc), CTX(1)));
	expect_done(me.node->tx_cq, CTX(1));
	leave(group);
}

/* Sums that depend on their order, and signed zeros and NaNs for a minimum. */
JOB_TEST(5, NO_VICTIM, every_rank_gets_the_same_bits)
{
	const size_t counts[] = {100, 20 * KIB};
	struct group *group = group_join(NULL, 5);
	fi_addr_t addr = fi_mc_addr(group->mc);

	random_stream(me.rank + 1);
	for (size_t i = 0; i < 2 * LENGTH(counts); i++) {
		size_t count = counts[i / 2], len = count * sizeof(float);
		float *values = scratch(len), *first = scratch(len);

		for (size_t k = 0; k < count; k++)
			values[k] =
				k % 3 ? 1e4F / (float) (random_below(MIB) + 1) :
					(float[]){0.0F, -0.0F, 0.0F,
						  NAN}[random_below(4)];
		post(fi_allreduce(me.node->ep, values, count, NULL, values,
				  NULL, addr, FI_FLOAT, i % 2 ? FI_MIN : FI_SUM,
				  0, NULL));
		expect_done(me.node->tx_cq, NULL);
		post(fi_broadcast(me.node->ep, memcpy(first, values, len),
				  count, NULL, addr, me.addrs[0], FI_FLOAT, 0,
				  NULL));
		expect_done(me.node->tx_cq, NULL);
		check(!memcmp((char *) first, (char *) values, len));
	}
	leave(group);
}

JOB_TEST(2, NO_VICTIM, a_ranks_rounding_mode_changes_no_sum)
{
	int mode = me.rank ? FE_UPWARD : FE_TONEAREST;
	long double wide = me.rank ? 1 : LDBL_MIN;
	float narrow = me.rank ? 1 : FLT_MIN;
	struct group *group = group_join(NULL, 2);

	check_ok(fesetround(mode));
	post(fi_allreduce(me.node->ep, &narrow, 1, NULL, &narrow, NULL,
			  fi_mc_addr(group->mc), FI_FLOAT, FI_SUM, 0, NULL));
	post(fi_allreduce(me.node->ep, &wide, 1, NULL, &wide, NULL,
			  fi_mc_addr(group->mc), FI_LONG_DOUBLE, FI_SUM, 0,
			  NULL));
	expect_done(me.node->tx_cq, NULL);
	expect_done(me.node->tx_cq, NULL);
	check(narrow == 1 && wide == 1);
	check_eq(fegetround(), mode);
	check_eq(*(volatile float *) &narrow + FLT_MIN > 1, me.rank);
	leave(group);
}

/* These store past the caches. A late rank fills the link, so that only some of
 * a sum is relayed, and a second call behind the first competes for the room.
 */
JOB_TEST(3, NO_VICTIM, the_longest_all_reduces_are_right)
{
	struct trial trials[2];
	struct group *group;

	for (uint32_t ranks = me.rank < 2 ? 2 : 3; ranks <= 3; ranks++) {
		group = group_join(NULL, ranks);
		for (size_t i = 0; i < LENGTH(trials); i++) {
			trials[i] = trial_of(group, FI_ALLREDUCE,
					     2 * MIB + 1 + i * 20001);
			trials[i].skew = me.rank + 3 * i;
			trials[i].is_in_place = i && me.rank;
			trial_prepare(&trials[i]);
		}
		sleep_ms(me.rank ? 20 : 0);
		for (size_t i = 0; i < LENGTH(trials); i++)
			trial_post(&trials[i]);
		for (size_t i = 0; i < LENGTH(trials); i++) {
			expect_done(me.node->tx_cq, &trials[i]);
			trial_check(&trials[i]);
			trial_release(&trials[i]);
		}
		leave(group);
	}
}

JOB_TEST(3, NO_VICTIM, the_16_bit_floats_are_summed)
{
	const struct {
		enum fi_datatype datatype;
		uint16_t half, one_and_a_half;
	} types[] = {{FI_NPU_FLOAT16, 0x3800, 0x3e00},
		     {FI_NPU_BFLOAT16, 0x3f00, 0x3fc0}};
	struct group *group = group_join(NULL, 3);
	const size_t count = 20 * KIB + 1;
	uint16_t *values = scratch(2 * count);

	for (size_t i = 0; i < LENGTH(types); i++) {
		for (size_t k = 0; k < count; k++)
			values[k] = types[i].half;
		post(fi_allreduce(me.node->ep, values, count, NULL, values,
				  NULL, fi_mc_addr(group->mc),
				  types[i].datatype, FI_SUM, 0, NULL));
		expect_done(me.node->tx_cq, NULL);
		for (size_t k = 0; k < count; k++)
			check_eq(values[k], types[i].one_and_a_half);
	}
	leave(group);
}

static int error_of(struct trial trial)
{
	struct fi_cq_err_entry entry;

	trial_prepare(&trial);
	trial_post(&trial);
	wait_until(poll_entry(me.node->tx_cq, &entry, NULL));
	check(entry.op_context == &trial);
	trial_release(&trial);
	return entry.err;
}

JOB_TEST(4, NO_VICTIM, ranks_that_disagree_get_an_error)
{
	const size_t counts[][2] = {{1, 2}, {0, 1}, {10, MIB}, {MIB, MIB + 1}};
	const enum fi_collective_op kinds[] = {FI_ALLREDUCE, FI_ALLGATHER,
					       FI_ALLTOALL, FI_REDUCE_SCATTER};
	struct group *group;

	for (size_t i = 0; i < LENGTH(counts) * 2; i++) {
		group = group_join(NULL, 4);
		check(error_of(trial_of(
			      group, kinds[(i + i / 4) % LENGTH(kinds)],
			      counts[i % 4][me.rank == i % 3])) == FI_EINVAL);
		check_eq(error_of(trial_of(group, FI_BARRIER, 0)), FI_EINVAL);
		leave(group);
	}
}

/* The root of a broadcast can go on, and must not leave the others waiting. */
JOB_TEST(3, NO_VICTIM, a_longer_broadcast_stays_out_of_a_shorter_buffer)
{
	struct group *group = group_join(NULL, 3);
	int err = error_of(
		trial_of(group, FI_BROADCAST, me.rank == 2 ? 100 : 10));

	check(err == FI_EINVAL || (!err && me.rank == 2));
	ranks_sync();
	leave(group);
}

static void outlive(enum fi_collective_op kind, size_t count)
{
	struct group *group = group_join(NULL, me.count);

	ranks_sync();
	if (me.rank == 3)
		raise(SIGKILL);
	check(error_of(trial_of(group, kind, count)));
	leave(group);
}

JOB_TEST(6, 3, a_death_fails_a_short_allreduce_on_every_rank)
{
	outlive(FI_ALLREDUCE, 1);
}

JOB_TEST(5, 3, a_death_fails_a_long_allgather_on_every_rank)
{
	outlive(FI_ALLGATHER, MIB / 2);
}

JOB_TEST(4, 3, a_dead_root_fails_a_broadcast_on_every_rank)
{
	outlive(FI_BROADCAST, MIB);
}

JOB_TEST(4, 2, a_death_fails_the_join)
{
	struct group group;

	if (me.rank == 2)
		raise(SIGKILL);
	group_begin_join(&group, NULL, me.count);
	check(group_finish_join(&group));
	leave(&group);
}

JOB_TEST(3, NO_VICTIM, leaving_cancels_what_the_others_wait_for)
{
	struct group *group = group_join(NULL, 3);
	struct trial trial = trial_of(group, FI_ALLREDUCE, MIB);

	trial_prepare(&trial);
	if (me.rank)
		trial_post(&trial);
	ranks_sync();
	if (me.rank != 2)
		leave(group);
	if (me.rank)
		expect_error(me.node->tx_cq, &trial, FI_ECANCELED);
	if (me.rank == 2)
		leave(group);
	ranks_sync();
	trial_release(&trial);
}

/* The root finishes them all, and closes its endpoint, before the others begin.
 */
static void run_ahead(void)
{
	struct group *group;

	collective_connect(OPTS(0));
	group = group_join(NULL, 3);
	if (me.rank != 2)
		ranks_sync();
	for (size_t i = 0; i < 300; i++)
		trial_run(trial_of(group, FI_BROADCAST, i));
	leave(group);
	collective_disconnect();
	if (me.rank == 2)
		ranks_sync();
}

Test(collective, a_rank_that_has_done_its_part_may_go)
{
	ranks_run(3, NO_VICTIM, run_ahead);
}

static void post_barrier(const struct group *group)
{
	post(fi_barrier(me.node->ep, fi_mc_addr(group->mc), CTX(1)));
}

static void meet_in(const struct group *group)
{
	post_barrier(group);
	expect_done(me.node->tx_cq, CTX(1));
}

/* Ranks that are 3 apart in a group of 8 are no neighbours. All the others have
 * done their parts, and left. */
static void leave_last(bool root_is_late)
{
	struct group *group = group_join(NULL, 8), *other = group_join(NULL, 8);
	struct trial trial = trial_of(group, FI_GATHER, KIB);
	bool is_root = me.rank == trial.root,
	     is_idle = me.rank == trial.root - 3;

	trial_prepare(&trial);
	if (is_root && !root_is_late)
		trial_post(&trial);
	if (!is_root && !is_idle) {
		trial_run(trial_of(group, FI_GATHER, KIB));
		leave(group);
	}
	meet_in(other);
	expect_quiet(me.node->tx_cq);
	ranks_sync();
	if (is_idle)
		leave(group);
	ranks_sync();
	if (is_root) {
		if (root_is_late)
			trial_post(&trial);
		expect_error(me.node->tx_cq, &trial, FI_ECANCELED);
		leave(group);
	}
	meet_in(other);
	leave(other);
	trial_release(&trial);
}

JOB_TEST(8, NO_VICTIM, the_root_hears_of_a_rank_that_leaves_last)
{
	leave_last(false);
	leave_last(true);
}

JOB_TEST(2, NO_VICTIM, leaving_reports_a_collective_with_any_context)
{
	struct group *group = group_join(NULL, 2);
	void *context = group->mc;

	if (me.rank) {
		post(fi_barrier(me.node->ep, fi_mc_addr(group->mc), context));
		leave(group);
		expect_error(me.node->tx_cq, context, FI_ECANCELED);
	}
	ranks_sync();
	if (!me.rank)
		leave(group);
}

JOB_TEST(2, NO_VICTIM, a_cancelled_join_spares_the_one_before)
{
	struct group *other = group_join(NULL, 2), kept, cancelled;

	if (me.rank) {
		group_begin_join(&kept, NULL, 2);
		group_begin_join(&cancelled, NULL, 2);
		leave(&cancelled);
	}
	meet_in(other);
	if (!me.rank)
		group_begin_join(&kept, NULL, 2);
	check_ok(group_finish_join(&kept));
	if (!me.rank) {
		group_begin_join(&cancelled, NULL, 2);
		check_eq(group_finish_join(&cancelled), FI_ECANCELED);
		leave(&cancelled);
	}
	meet_in(&kept);
	leave(&kept);
	leave(other);
}

/* Its peer never posts, so the sends are still under way. */
static void close_in_flight(void)
{
	struct trial trials[3];
	struct group *group;

	collective_connect(OPTS(0));
	group = group_join(NULL, 2);
	for (size_t i = 0; i < LENGTH(trials); i++) {
		trials[i] = trial_of(group, FI_ALLREDUCE, MIB);
		trial_prepare(&trials[i]);
	}
	if (me.rank) {
		for (size_t i = 0; i < LENGTH(trials); i++)
			trial_post(&trials[i]);
	} else {
		ranks_sync();
	}
	leave(group);
	if (me.rank)
		ranks_sync();
	collective_disconnect();
	for (size_t i = 0; i < LENGTH(trials); i++)
		trial_release(&trials[i]);
}

Test(collective, an_endpoint_closes_with_some_in_flight)
{
	ranks_run(2, NO_VICTIM, close_in_flight);
}

JOB_TEST(2, NO_VICTIM, a_failed_send_to_oneself_ends_none)
{
	struct group *group = group_join(NULL, 2);
	struct rlimit limit;

	if (me.rank) {
		post_barrier(group);
		expect_quiet(me.node->tx_cq);
		check_ok(getrlimit(RLIMIT_NOFILE, &limit));
		check_ok(setrlimit(RLIMIT_NOFILE,
				   &(struct rlimit){0, limit.rlim_max}));
		check_eq(fi_inject(me.node->ep, "", 1, me.addrs[me.rank]),
			 -FI_EMFILE);
		check_ok(setrlimit(RLIMIT_NOFILE, &limit));
		expect_quiet(me.node->tx_cq);
	}
	ranks_sync();
	if (!me.rank)
		post_barrier(group);
	expect_done(me.node->tx_cq, CTX(1));
	leave(group);
}

/* Each rank in turn is ahead of the others, which must refuse its messages. */
static void run_at_the_limit(void)
{
	struct trial trials[12];
	struct group *group;

	check_ok(setenv("FI_NPU_UNEXPECTED_LIMIT", "1k", 1));
	random_stream(0);
	collective_connect(OPTS(0));
	group = group_join(NULL, 3);
	for (size_t round = 0; round < repeats(6); round++) {
		bool is_ahead = round % 3 == me.rank;

		for (size_t i = 0; i < LENGTH(trials); i++) {
			trials[i] = trial_random(group, MIB);
			trials[i].kind = i % 6 ? FI_BROADCAST : trials[i].kind;
			trials[i].root = round % 3;
			trial_prepare(&trials[i]);
		}
		for (size_t i = 0; is_ahead && i < LENGTH(trials); i++)
			trial_post(&trials[i]);
		for (size_t i = 0; i < LENGTH(trials); i++) {
			if (!is_ahead)
				trial_post(&trials[i]);
			expect_done(me.node->tx_cq, &trials[i]);
			trial_check(&trials[i]);
			trial_release(&trials[i]);
		}
	}
	leave(group);
	collective_disconnect();
}

Test(collective, the_unexpected_limit_only_slows_them)
{
	ranks_run(3, NO_VICTIM, run_at_the_limit);
}

static void *finish_join(void *group)
{
	struct fi_eq_entry entry;
	uint32_t event;

	check_eq(fi_eq_sread(collective_eq, &event, &entry, sizeof(entry), -1,
			     0),
		 sizeof(entry));
	check(entry.context == group);
	return NULL;
}

JOB_TEST(2, NO_VICTIM, a_thread_that_sleeps_on_the_eq_drives_a_later_join)
{
	struct group group;
	pthread_t thread;

	check_ok(pthread_create(&thread, NULL, finish_join, &group));
	sleep_ms(50);
	group_begin_join(&group, NULL, 2);
	check_ok(pthread_join(thread, NULL));
	leave(&group);
}

JOB_TEST(1, NO_VICTIM, a_group_outlives_the_alias_that_joined)
{
	struct fid_ep *ep = me.node->ep, *alias;
	struct group *group;

	check_ok(fi_ep_alias(ep, &alias, FI_TRANSMIT));
	me.node->ep = alias;
	group = group_join(NULL, 1);
	me.node->ep = ep;
	check_ok(fi_close(&alias->fid));
	check_eq(fi_close(&ep->fid), -FI_EBUSY);
	meet_in(group);
	leave(group);
}

JOB_TEST(2, NO_VICTIM, a_counter_starts_one)
{
	struct group *group = group_join(NULL, 2);
	struct trial trial = trial_of(group, FI_ALLREDUCE, 10);
	struct fid_cntr *cntr;

	check_ok(fi_cntr_open(me.node->domain, &(struct fi_cntr_attr){0}, &cntr,
			      NULL));
	trial.flags = FI_TRIGGER;
	trial.context.event_type = FI_TRIGGER_THRESHOLD;
	trial.context.trigger.threshold =
		(struct fi_trigger_threshold){cntr, 2};
	trial_prepare(&trial);
	trial_post(&trial);
	check_ok(fi_cntr_add(cntr, 1));
	expect_quiet(me.node->tx_cq);
	check_ok(fi_cntr_add(cntr, 1));
	expect_done(me.node->tx_cq, &trial);
	trial_check(&trial);

	trial.context.trigger.threshold.threshold = 3;
	trial_post(&trial);
	leave(group);
	check_ok(fi_cntr_add(cntr, 1));
	expect_error(me.node->tx_cq, &trial, FI_ECANCELED);
	trial_release(&trial);
	check_ok(fi_close(&cntr->fid));
}

static struct fid_av_set *set_of(fi_addr_t first, fi_addr_t last,
				 uint64_t stride, uint64_t flags)
{
	struct fi_av_set_attr attr = {.start_addr = first,
				      .end_addr = last,
				      .stride = stride,
				      .flags = flags};
	struct fid_av_set *set;

	check_ok(fi_av_set(me.node->av, &attr, &set, NULL));
	return set;
}

/* All the job's ranks join, as those of a parent group. The order of a set
 * shows in an all-gather. */
static void check_members(struct fid_av_set *set, struct fid_av_set *parent,
			  const char *want)
{
	char mine = (char) ('0' + me.rank), got[RANKS_MAX] = "";
	struct group group;
	fi_addr_t addr;

	check_ok(fi_av_set_addr(parent, &addr));
	check_ok(fi_join_collective(me.node->ep, addr, set, 0, &group.mc,
				    &group));
	check_ok(group_finish_join(&group));
	if (strchr(want, mine)) {
		post(fi_allgather(me.node->ep, &mine, 1, NULL, got, NULL,
				  fi_mc_addr(group.mc), FI_UINT8, 0, NULL));
		expect_done(me.node->tx_cq, NULL);
		check(!strcmp(got, want));
	}
	leave(&group);
}

JOB_TEST(5, NO_VICTIM, sets_keep_their_order)
{
	struct fid_av_set *all = set_of(FI_ADDR_NOTAVAIL, FI_ADDR_NOTAVAIL, 0,
					FI_UNIVERSE),
			  *odd = set_of(1, 100, 2, 0),
			  *low = set_of(0, 2, 1, 0);

	check_members(all, all, "01234");
	check_members(odd, all, "13");
	check_ok(fi_av_set_union(odd, low));
	check_members(odd, all, "1302");
	check_ok(fi_av_set_remove(odd, 0));
	check_eq(fi_av_set_remove(odd, 0), -FI_EINVAL);
	check_eq(fi_av_set_insert(odd, 1), -FI_EINVAL);
	check_eq(fi_av_set_insert(odd, 5), -FI_EINVAL);
	check_ok(fi_av_set_insert(odd, 4));
	check_ok(fi_av_set_intersect(low, odd));
	check_members(low, all, "12");
	check_ok(fi_av_set_diff(odd, low));
	check_members(odd, all, "34");
	check_ok(fi_close(&all->fid));
	check_ok(fi_close(&odd->fid));
	check_ok(fi_close(&low->fid));
}

static int query(enum fi_collective_op kind, enum fi_datatype datatype,
		 enum fi_op op)
{
	struct fi_collective_attr attr = {.op = op, .datatype = datatype};
	int ret = fi_query_collective(me.node->domain, kind, &attr, 0);

	check(ret || attr.max_members == 65536);
	return ret ?: (int) attr.datatype_attr.size;
}

JOB_TEST(1, NO_VICTIM, bad_calls_are_refused)
{
	struct group *group = group_join(NULL, 1);
	fi_addr_t addr = fi_mc_addr(group->mc);
	struct fid_ep *ep = me.node->ep;
	float x;

	check_eq(query(FI_BARRIER, FI_VOID, FI_NOOP), 0);
	check_eq(query(FI_GATHER, FI_DOUBLE_COMPLEX, FI_NOOP), 16);
	check_eq(query(FI_REDUCE, FI_INT16, FI_BOR), 2);
	check_eq(query(FI_ALLREDUCE, FI_FLOAT, FI_BOR), -FI_EOPNOTSUPP);
	check_eq(query(FI_ALLREDUCE, FI_INT32, FI_CSWAP), -FI_EOPNOTSUPP);
	check_eq(query(FI_BROADCAST, FI_VOID, FI_NOOP), -FI_EOPNOTSUPP);

	check_eq(fi_barrier(ep, addr + 1, NULL), -FI_EINVAL);
	check_eq(fi_barrier2(ep, addr, FI_INJECT, NULL), -FI_EBADFLAGS);
	check_eq(fi_broadcast(ep, &x, 1, NULL, addr, 1, FI_FLOAT, 0, NULL),
		 -FI_EINVAL);
	check_eq(fi_broadcast(ep, NULL, 1, NULL, addr, 0, FI_FLOAT, 0, NULL),
		 -FI_EINVAL);
	check_eq(fi_broadcast(ep, &x, SIZE_MAX, NULL, addr, 0, FI_FLOAT, 0,
			      NULL),
		 -FI_EMSGSIZE);
	check_eq(fi_allreduce(ep, &x, 1, NULL, &x, NULL, addr, FI_FLOAT, FI_BOR,
			      0, NULL),
		 -FI_EOPNOTSUPP);
	check_eq(fi_close(&ep->fid), -FI_EBUSY);
	trial_run(trial_of(group, FI_ALLREDUCE, 1));
	leave(group);
	check_eq(fi_barrier(ep, addr, NULL), -FI_EINVAL);
}

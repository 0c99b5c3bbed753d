/* SPDX-License-Identifier: BSD-2-Clause OR GPL-2.0-only */
/* Joining a group and leaving it, and members that fail. */
#include "prov/collective.h"
#include <pthread.h>
#include <signal.h>
#include <sys/resource.h>

SUITE(group);

static void outlive(enum fi_collective_op kind, size_t count)
{
	struct group *group = group_join(NULL, me.count);

	ranks_sync();
	if (me.rank == 3)
		raise(SIGKILL);
	check(error_of(trial_of(group, kind, count)));
	leave(group);
}

JOB_TEST(group, 6, 3, a_death_fails_a_short_allreduce_on_every_rank)
{
	outlive(FI_ALLREDUCE, 1);
}

JOB_TEST(group, 5, 3, a_death_fails_a_long_allgather_on_every_rank)
{
	outlive(FI_ALLGATHER, MIB / 2);
}

JOB_TEST(group, 4, 3, a_dead_root_fails_a_broadcast_on_every_rank)
{
	outlive(FI_BROADCAST, MIB);
}

JOB_TEST(group, 4, 2, a_death_fails_the_join)
{
	struct group group;

	if (me.rank == 2)
		raise(SIGKILL);
	group_begin_join(&group, NULL, me.count);
	check(group_finish_join(&group));
	leave(&group);
}

static int error_of_join(struct group *group)
{
	group_begin_join(group, NULL, me.count);
	return group_finish_join(group);
}

static void join_without_descriptors(struct group *group)
{
	struct rlimit limit;

	check_ok(getrlimit(RLIMIT_NOFILE, &limit));
	limit_descriptors(0);
	check_eq(error_of_join(group), FI_EMFILE);
	check_ok(setrlimit(RLIMIT_NOFILE, &limit));
}

/* The ranks must still count their groups alike. */
static void join_again(void)
{
	struct group *group = group_join(NULL, me.count);

	meet_in(group);
	leave(group);
}

JOB_TEST(group, 2, NO_VICTIM, a_rank_that_could_not_tell_of_its_failure_answers)
{
	struct group *group = scratch(sizeof(*group));

	if (!me.rank)
		join_without_descriptors(group);
	ranks_sync();
	if (me.rank)
		check_eq(error_of_join(group), FI_EMFILE);
	ranks_sync();
	leave(group);
	join_again();
}

/* Rank 0 hears of rank 2's failure while rank 1 has yet to answer its dial. */
JOB_TEST(group, 3, NO_VICTIM, so_does_one_whose_news_was_lost_with_a_dial)
{
	struct group *group = scratch(sizeof(*group));

	hooks_install();
	if (me.rank == 1)
		sabotage_start(FAIL_FROM_THEN_ON, 1, "accept4");
	if (me.rank == 2) {
		join_without_descriptors(group);
		leave(group);
	}
	ranks_sync();
	if (!me.rank) {
		check_eq(error_of_join(group), FI_ECANCELED);
		sabotage_start(FAIL_FROM_THEN_ON, 1, "recvmsg");
		wait_until(log_count("cannot reach"));
		expect_quiet(me.node->tx_cq);
		sabotage_stop();
	}
	ranks_sync();
	if (me.rank == 1) {
		sabotage_stop();
		check_eq(error_of_join(group), FI_ECANCELED);
	}
	ranks_sync();
	if (me.rank != 2)
		leave(group);
	join_again();
}

JOB_TEST(group, 3, NO_VICTIM, a_late_rank_does_not_pass_over_a_failed_join)
{
	struct group *group = scratch(sizeof(*group));

	for (uint32_t turn = 0; turn < me.count; turn++) {
		if (me.rank == turn) {
			if (turn)
				check_eq(error_of_join(group), FI_ECANCELED);
			else
				join_without_descriptors(group);
			leave(group);
		}
		ranks_sync();
		progress_for(20);
	}
	join_again();
}

JOB_TEST(group, 3, NO_VICTIM, leaving_cancels_what_the_others_wait_for)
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

Test(group, a_rank_that_has_done_its_part_may_go)
{
	ranks_run(3, NO_VICTIM, run_ahead);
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

JOB_TEST(group, 8, NO_VICTIM, the_root_hears_of_a_rank_that_leaves_last)
{
	leave_last(false);
	leave_last(true);
}

JOB_TEST(group, 2, NO_VICTIM, leaving_reports_a_collective_with_any_context)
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

JOB_TEST(group, 2, NO_VICTIM, a_cancelled_join_spares_the_one_before)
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

Test(group, an_endpoint_closes_with_some_in_flight)
{
	ranks_run(2, NO_VICTIM, close_in_flight);
}

JOB_TEST(group, 2, NO_VICTIM, a_failed_send_to_oneself_ends_none)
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

JOB_TEST(group, 2, NO_VICTIM,
	 a_thread_that_sleeps_on_the_eq_drives_a_later_join)
{
	struct group group;
	pthread_t thread;

	check_ok(pthread_create(&thread, NULL, finish_join, &group));
	sleep_ms(50);
	group_begin_join(&group, NULL, 2);
	check_ok(pthread_join(thread, NULL));
	leave(&group);
}

JOB_TEST(group, 1, NO_VICTIM, a_group_outlives_the_alias_that_joined)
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

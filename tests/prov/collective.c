/* SPDX-License-Identifier: BSD-2-Clause OR GPL-2.0-only */
/* The calls of fi_collective(3), on host memory. */
#include "prov/collective.h"
#include <fenv.h>
#include <float.h>
#include <math.h>

SUITE(collective);

/* Groups of the first 1 to 5 ranks, at the lengths where the ways change. */
JOB_TEST(collective, 5, NO_VICTIM, every_kind_is_right_for_any_count_of_ranks)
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
JOB_TEST(collective, 3, NO_VICTIM, calls_that_differ_in_one_term_are_told_apart)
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

JOB_TEST(collective, 4, NO_VICTIM, many_are_in_flight_on_several_groups)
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

JOB_TEST(collective, 3, NO_VICTIM, a_barrier_waits_for_the_last_rank)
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
JOB_TEST(collective, 5, NO_VICTIM, every_rank_gets_the_same_bits)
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

JOB_TEST(collective, 2, NO_VICTIM, a_ranks_rounding_mode_changes_no_sum)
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

JOB_TEST(collective, 2, NO_VICTIM, a_sum_that_overflows_sets_off_no_trap)
{
	struct group *group = group_join(NULL, 2);
	long double sum = LDBL_MAX;

	feclearexcept(FE_ALL_EXCEPT);
	if (feenableexcept(FE_OVERFLOW) < 0)
		fesetround(FE_UPWARD); /* the CPU has no traps */
	post(fi_allreduce(me.node->ep, &sum, 1, NULL, &sum, NULL,
			  fi_mc_addr(group->mc), FI_LONG_DOUBLE, FI_SUM, 0,
			  NULL));
	expect_done(me.node->tx_cq, NULL);
	check(sum > LDBL_MAX && !fetestexcept(FE_OVERFLOW));
	leave(group);
}

/* A late rank fills the link, so that only some of a sum cuts through, and a
 * second call behind the first competes for the room. */
static void run_two_long_ones(struct group *group)
{
	struct trial trials[2];

	for (size_t i = 0; i < LENGTH(trials); i++) {
		trials[i] = trial_of(group, FI_ALLREDUCE, MIB + 1 + i * 20001);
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
}

/* A group's first five store past the caches. Ranks whose calls are not in
 * place change to the other way with one in flight. */
JOB_TEST(collective, 3, NO_VICTIM, the_longest_all_reduces_are_right)
{
	struct group *group;

	for (uint32_t ranks = me.rank < 2 ? 2 : 3; ranks <= 3; ranks++) {
		group = group_join(NULL, ranks);
		for (int pair = 0; pair < 3; pair++)
			run_two_long_ones(group);
		leave(group);
	}
}

JOB_TEST(collective, 3, NO_VICTIM, the_16_bit_floats_are_summed)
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

JOB_TEST(collective, 4, NO_VICTIM, ranks_that_disagree_get_an_error)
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

/* A rank that only sends may succeed, and learn of it in its next call. */
static void disagree(struct trial ours, struct trial theirs, bool only_sends)
{
	struct trial trial = me.rank ? theirs : ours;
	struct group *group = group_join(NULL, 2);
	int err;

	trial.group = group;
	err = error_of(trial);
	check(err == FI_EINVAL || (!err && only_sends));
	check_eq(error_of(trial_of(group, FI_BARRIER, 0)), FI_EINVAL);
	leave(group);
}

JOB_TEST(collective, 2, NO_VICTIM, any_term_can_be_a_disagreement)
{
	struct trial ours, theirs;

	for (size_t count = 1; count <= 64 * KIB; count *= 64 * KIB) {
		theirs = ours = (struct trial){.kind = FI_ALLREDUCE,
					       .datatype = FI_INT32,
					       .op = FI_SUM,
					       .count = count};
		theirs.kind = FI_REDUCE_SCATTER;
		disagree(ours, theirs, false);
		theirs = ours;
		theirs.datatype = FI_FLOAT;
		disagree(ours, theirs, false);
		theirs = ours;
		theirs.op = FI_MAX;
		disagree(ours, theirs, false);
		ours.kind = FI_BROADCAST;
		theirs = ours;
		theirs.root = 1;
		disagree(ours, theirs, true);
	}
}

/* The root of a broadcast can go on, and must not leave the others waiting. */
JOB_TEST(collective, 3, NO_VICTIM,
	 a_longer_broadcast_stays_out_of_a_shorter_buffer)
{
	struct group *group = group_join(NULL, 3);
	int err = error_of(
		trial_of(group, FI_BROADCAST, me.rank == 2 ? 100 : 10));

	check(err == FI_EINVAL || (!err && me.rank == 2));
	ranks_sync();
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

JOB_TEST(collective, 2, NO_VICTIM, a_counter_starts_one)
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
	trial_release(&trial);
	leave(group);
	check_ok(fi_close(&cntr->fid));
}

JOB_TEST(collective, 1, NO_VICTIM, leaving_cancels_the_groups_triggered_ones)
{
	struct group *groups[] = {group_join(NULL, 1), group_join(NULL, 1)};
	struct fi_triggered_context *when[4];
	struct fid_cntr *cntr;

	check_ok(fi_cntr_open(me.node->domain, &(struct fi_cntr_attr){0}, &cntr,
			      NULL));
	for (size_t i = 0; i < LENGTH(when); i++) {
		when[i] = trigger_at(cntr, 1);
		post(fi_barrier2(me.node->ep, fi_mc_addr(groups[i % 2]->mc),
				 FI_TRIGGER, when[i]));
	}
	for (size_t i = 0; i < LENGTH(groups); i++) {
		check_eq(fi_close(&cntr->fid), -FI_EBUSY);
		leave(groups[i]);
		expect_error(me.node->tx_cq, when[i], FI_ECANCELED);
		expect_error(me.node->tx_cq, when[i + 2], FI_ECANCELED);
		expect_quiet(me.node->tx_cq);
	}
	check_ok(fi_close(&cntr->fid));
}

static void sum_with(const struct group *group, uint64_t flags, void *context)
{
	static int32_t value;

	post(fi_allreduce(me.node->ep, &value, 1, NULL, &value, NULL,
			  fi_mc_addr(group->mc), FI_INT32, FI_SUM, flags,
			  context));
}

static void override_defaults(void)
{
	struct fid_ep *ep, *alias;
	struct group *group;
	void *when;

	collective_connect(OPTS(.selective = true, .tx_flags = FI_COMPLETION,
				.counters = true));
	group = group_join(NULL, 1);
	sum_with(group, 0, CTX(2));
	sum_with(group, FI_COMPLETION, CTX(3));
	expect_done(me.node->tx_cq, CTX(3));
	meet_in(group);

	ep = me.node->ep;
	check_ok(fi_ep_alias(ep, &alias,
			     FI_TRANSMIT | FI_TRIGGER | FI_COMPLETION));
	me.node->ep = alias;
	when = trigger_at(me.node->cntr[CNTR_SEND], 4);
	post(fi_barrier(alias, fi_mc_addr(group->mc), when));
	expect_quiet(me.node->tx_cq);
	sum_with(group, 0, NULL);
	expect_done(me.node->tx_cq, when);
	me.node->ep = ep;
	check_ok(fi_close(&alias->fid));
	leave(group);
	collective_disconnect();
}

Test(collective, only_a_call_without_flags_takes_the_defaults)
{
	ranks_run(1, NO_VICTIM, override_defaults);
}

JOB_TEST(collective, 2, NO_VICTIM, a_root_may_be_removed_and_inserted_again)
{
	struct address address = {.len = sizeof(address.bytes)};
	struct group *group = group_join(NULL, 2);
	fi_addr_t *root = &group->addrs[1];

	check_ok(fi_av_lookup(me.node->av, *root, address.bytes, &address.len));
	check_ok(fi_av_remove(me.node->av, root, 1, 0));
	check_eq(fi_broadcast(me.node->ep, NULL, 0, NULL, fi_mc_addr(group->mc),
			      *root, FI_INT32, 0, NULL),
		 -FI_EINVAL);
	*root = av_insert(me.node->av, address);
	trial_run(trial_of(group, FI_BROADCAST, 10));
	leave(group);
}

static int query(enum fi_collective_op kind, enum fi_datatype datatype,
		 enum fi_op op)
{
	struct fi_collective_attr attr = {.op = op, .datatype = datatype};
	int ret = fi_query_collective(me.node->domain, kind, &attr, 0);

	check(ret || attr.max_members == 65536);
	return ret ?: (int) attr.datatype_attr.size;
}

JOB_TEST(collective, 1, NO_VICTIM, bad_calls_are_refused)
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

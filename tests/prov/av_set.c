/* SPDX-License-Identifier: BSD-2-Clause OR GPL-2.0-only */
/* fi_av_set(3). */
#include "prov/collective.h"
#include "prov/sep.h"

SUITE(av_set);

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

JOB_TEST(av_set, 5, NO_VICTIM, sets_keep_their_order)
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

static void begin_join_with_key(struct group *group, char last_byte)
{
	uint8_t key[] = {[39] = (uint8_t) last_byte};
	struct fi_av_set_attr attr = {.comm_key = key,
				      .comm_key_size = sizeof(key),
				      .flags = FI_UNIVERSE};
	struct fid_av_set *set;

	check_ok(fi_av_set(me.node->av, &attr, &set, NULL));
	memset(key, (int) me.rank, sizeof(key));
	*group = (struct group){.count = me.count, .rank = me.rank};
	check_ok(fi_join_collective(me.node->ep, FI_ADDR_NOTAVAIL, set, 0,
				    &group->mc, group));
	check_ok(fi_close(&set->fid));
}

/* Groups that met by the order of their joins would disagree on the count. */
JOB_TEST(av_set, 2, NO_VICTIM, keys_let_ranks_join_in_any_order)
{
	struct fi_av_set_attr keyless = {.comm_key_size = 1,
					 .flags = FI_UNIVERSE};
	struct fi_eq_entry entry;
	struct fid_av_set *set;
	struct group groups[2];
	uint32_t event;

	begin_join_with_key(&groups[me.rank], me.rank ? 'b' : 'a');
	begin_join_with_key(&groups[!me.rank], me.rank ? 'a' : 'b');
	for (size_t i = 0; i < LENGTH(groups); i++)
		check_eq(retry(fi_eq_read(collective_eq, &event, &entry,
					  sizeof(entry), 0)),
			 sizeof(entry));
	for (size_t i = 0; i < LENGTH(groups); i++) {
		trial_run(trial_of(&groups[i], FI_ALLREDUCE, i + 1));
		leave(&groups[i]);
	}
	check_eq(fi_av_set(me.node->av, &keyless, &set, NULL), -FI_EINVAL);
}

static struct sep *open_with_eq(struct fid_eq **eq)
{
	struct sep *sep = sep_prepare(2, 2, OPTS(0));

	check_ok(fi_eq_open(sep->host->fabric, &(struct fi_eq_attr){0}, eq,
			    NULL));
	check_ok(fi_scalable_ep(sep->host->domain, sep->info, &sep->ep, NULL));
	check_ok(fi_scalable_ep_bind(sep->ep, &sep->av->fid, 0));
	check_ok(fi_scalable_ep_bind(sep->ep, &(*eq)->fid, 0));
	check_ok(fi_enable(sep->ep));
	for (size_t i = 0; i < 2; i++) {
		sep_open_tx(sep, i);
		sep_open_rx(sep, i);
	}
	return sep;
}

static int open_range(struct sep *sep, int first_context, int last_context,
		      struct fid_av_set **set)
{
	struct fi_av_set_attr attr = {
		.start_addr = fi_rx_addr(0, first_context, CTX_BITS),
		.end_addr = fi_rx_addr(1, last_context, CTX_BITS),
		.stride = 1};

	return fi_av_set(sep->av, &attr, set, NULL);
}

/* Both have the same AV, and sum in their contexts 1. */
Test(av_set, scalable_endpoints_join_a_range_of_contexts)
{
	struct fi_eq_entry entry;
	struct fid_av_set *set;
	struct fid_mc *mcs[2];
	struct fid_eq *eqs[2];
	struct sep *seps[2];
	int32_t values[] = {1, 2};
	uint32_t event;

	for (size_t i = 0; i < 2; i++)
		seps[i] = open_with_eq(&eqs[i]);
	for (size_t i = 0; i < 2; i++) {
		av_insert(seps[i]->av, address_of(seps[0]->ep));
		av_insert(seps[i]->av, address_of(seps[1]->ep));
		check_ok(open_range(seps[i], 1, 1, &set));
		check_eq(fi_join_collective(seps[i]->tx[0].ep, FI_ADDR_NOTAVAIL,
					    set, 0, &mcs[i], NULL),
			 -FI_EINVAL);
		check_ok(fi_join_collective(seps[i]->tx[1].ep, FI_ADDR_NOTAVAIL,
					    set, 0, &mcs[i], NULL));
		check_ok(fi_close(&set->fid));
		check_eq(open_range(seps[i], 0, 1, &set), -FI_EINVAL);
		post(fi_reduce(seps[i]->tx[1].ep, &values[i], 1, NULL,
			       &values[i], NULL, fi_mc_addr(mcs[i]),
			       fi_rx_addr(1, 1, CTX_BITS), FI_INT32, FI_SUM, 0,
			       NULL));
	}
	for (size_t i = 0; i < 2; i++) {
		check_eq(retry(fi_eq_read(eqs[i], &event, &entry, sizeof(entry),
					  0)),
			 sizeof(entry));
		check_eq(event, FI_JOIN_COMPLETE);
		expect_done(seps[i]->tx[1].tx_cq, NULL);
	}
	check(values[0] == 1 && values[1] == 3);
	for (size_t i = 0; i < 2; i++)
		check_ok(fi_close(&mcs[i]->fid));
	sep_close_pair(seps[0], seps[1]);
	for (size_t i = 0; i < 2; i++)
		check_ok(fi_close(&eqs[i]->fid));
}

/* SPDX-License-Identifier: BSD-2-Clause OR GPL-2.0-only */
/* fi_av_set(3). */
#include "prov/collective.h"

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

/* SPDX-License-Identifier: BSD-2-Clause OR GPL-2.0-only */
/* From a group's addresses to its connections. */
#include "coll/group_state.h"
#include "core/conn_av.h"
#include <stdlib.h>

void npu_members_free(struct npu_conn **members, uint32_t count)
{
	while (count--)
		npu_conn_put(members[count]);
	free(members);
}

static int compare_conns(const void *a, const void *b, void *members)
{
	struct npu_conn **conns = members;
	uintptr_t left = (uintptr_t) conns[*(const uint32_t *) a],
		  right = (uintptr_t) conns[*(const uint32_t *) b];

	return left < right ? -1 : left > right;
}

/* -FI_EALREADY if two addresses are one endpoint. */
static int check_distinct(struct npu_conn **members, uint32_t count,
			  uint32_t *culprit)
{
	uint32_t *ranks = malloc(count * sizeof(*ranks));
	int ret = ranks ? 0 : -FI_ENOMEM;

	for (uint32_t rank = 0; rank < count && !ret; rank++)
		ranks[rank] = rank;
	if (!ret)
		qsort_r(ranks, count, sizeof(*ranks), compare_conns, members);
	for (uint32_t i = 1; i < count && !ret; i++) {
		if (members[ranks[i]] != members[ranks[i - 1]])
			continue;
		*culprit = (uint32_t) npu_max(ranks[i], ranks[i - 1]);
		ret = -FI_EALREADY;
	}
	free(ranks);
	return ret;
}

int npu_members_resolve(struct npu_worker *worker, const fi_addr_t *addrs,
			uint32_t count, uint64_t deadline,
			struct npu_conn ***found, uint32_t *culprit)
{
	struct npu_conn **members = calloc(count, sizeof(*members));
	int ret = members ? 0 : -FI_ENOMEM;
	uint32_t held = 0;

	while (!ret && held < count &&
	       !(ret = npu_conn_await(worker, addrs[held], deadline,
				      &members[held])))
		npu_conn_hold(members[held++]);
	*culprit = held;
	if (!ret)
		ret = check_distinct(members, count, culprit);
	if (ret)
		npu_members_free(members, held);
	else
		*found = members;
	return ret;
}

uint32_t npu_members_rank(struct npu_conn *const *members, uint32_t count)
{
	for (uint32_t rank = 0; rank < count; rank++) {
		if (npu_conn_addr(members[rank])->id ==
		    members[rank]->worker->links.ep.addr.id)
			return rank;
	}
	return NPU_NO_MEMBER;
}

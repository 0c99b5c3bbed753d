/* SPDX-License-Identifier: BSD-2-Clause OR GPL-2.0-only */
#include "ascend/stream_rig.h"

struct fi_npu_ops_domain *npu;
aclrtStream stream;
static struct fid_cntr *counters[COUNTERS];

void stream_open_domain(enum fi_progress progress)
{
	struct fi_info *hints = hints_for(COLLECTIVE_CAPS & ~FI_DIRECTED_RECV);

	hints->domain_attr->data_progress = progress;
	check_ok(side_open_home(hints));
	npu = side.home.npu;
	check(FI_CHECK_OP(npu, struct fi_npu_ops_domain, cntr_wait_on_stream));
}

struct node *stream_open_node(bool enabled)
{
	struct node *node =
		node_open_info(fi_dupinfo(side.home.info),
			       OPTS(.domain_of = &side.home, .counters = true,
				    .any_path = true, .disabled = !enabled,
				    .wait = FI_WAIT_UNSPEC));

	drive_nothing();
	return node;
}

struct fid_cntr *counter(size_t index)
{
	struct fi_cntr_attr attr = {.wait_obj = FI_WAIT_UNSPEC};

	if (!counters[index])
		check_ok(fi_cntr_open(side.home.domain, &attr, &counters[index],
				      NULL));
	return counters[index];
}

void close_counter(size_t index)
{
	if (counters[index])
		check_ok(fi_close(&counters[index]->fid));
	counters[index] = NULL;
}

aclrtStream new_stream(void)
{
	aclrtStream made;

	check_ok(SIM(aclrtCreateStream)(&made));
	return made;
}

void stream_begin(enum fi_progress progress)
{
	stream_open_domain(progress);
	stream = new_stream();
}

void stream_end(void)
{
	for (size_t i = 0; i < COUNTERS; i++)
		close_counter(i);
	check_ok(SIM(aclrtDestroyStream)(stream));
}

void stream_connect(enum fi_progress progress)
{
	stream_begin(progress);
	side.node = stream_open_node(true);
	node_connect(side.node, side.other);
}

void stream_begin_alone(enum fi_progress progress)
{
	side_set_device(0);
	stream_begin(progress);
}

void stream_end_alone(void)
{
	stream_end();
	nodes_close();
	side_close_home();
}

void expect_passed(aclrtStream which)
{
	check_ok(SIM(aclrtSynchronizeStreamWithTimeout)(which, patience_ms()));
}

void expect_held(aclrtStream which)
{
	check_eq(SIM(aclrtSynchronizeStreamWithTimeout)(which, 5),
		 ACL_ERROR_RT_STREAM_SYNC_TIMEOUT);
}

void stream_hold(struct fid_cntr *cntr, uint64_t threshold)
{
	check_ok(npu->cntr_wait_on_stream(cntr, threshold, stream));
	expect_held(stream);
}

struct group *join_two(struct channel *other, uint32_t rank)
{
	struct fi_eq_attr attr = {.wait_obj = FI_WAIT_UNSPEC};
	struct node *node = me.node = stream_open_node(false);

	check_ok(fi_eq_open(node->fabric, &attr, &collective_eq, NULL));
	check_ok(fi_ep_bind(node->ep, &collective_eq->fid, 0));
	check_ok(fi_enable(node->ep));
	me.rank = rank;
	me.addrs[!rank] = node_connect(node, other);
	me.addrs[rank] = node_insert(node, node);
	return group_join(NULL, 2);
}

void leave_two(struct group *group)
{
	check_ok(fi_close(&group->mc->fid));
	node_close_endpoint(me.node);
	check_ok(fi_close(&collective_eq->fid));
}

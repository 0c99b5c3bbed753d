/* SPDX-License-Identifier: BSD-2-Clause OR GPL-2.0-only */
/* Loss and outages on the guest's wire. These must run one at a time. */
#include "faults/faults.h"

#define OUTAGE_NOTICE_MS 5000

static void run(const char *command)
{
	check_ok(system(command));
}

static void mend_the_wire(void)
{
	run("for end in veth0 veth1; do ip link set $end up; "
	    "tc qdisc del dev $end root 2>/dev/null; done; true");
}

/* A test that fails may not get to mend it. */
static void start(void)
{
	harness_init();
	mend_the_wire();
}

static void finish(void)
{
	mend_the_wire();
	harness_exit();
}

TestSuite(network, .init = start, .fini = finish);

static void talk_thrice(struct channel *other, void *arg)
{
	struct party party = party_join(other);

	for (int round = 0; round < 3; round++)
		party_talk(&party);
}

Test(network, five_percent_loss_changes_no_result)
{
	run("for end in veth0 veth1; do tc qdisc add dev $end root netem loss "
	    "5% || exit; done");
	talk_thrice(child_start(talk_thrice, NULL), NULL);
	run("tc -s qdisc show dev veth0 | grep -q 'dropped [1-9]'");
}

static void talk_and_wait(struct channel *parent, void *arg)
{
	struct party party = party_join(parent);

	party_talk(&party);
	channel_barrier(parent);
}

static void cut_off(const char *command)
{
	struct party party = party_join(child_start(talk_and_wait, NULL));
	struct node *node = party.node, *near;
	uint64_t cut_at;

	party_talk(&party);
	post(fi_recv(node->ep, party.in, 8, NULL, node->peer, NULL));
	run(command);
	cut_at = now_ms();
	post(write_with(node, party.out, PARTY_LEN, 0, party.keys[0], NULL, 0));
	post(send_with(node, party.out, 8, NULL, FI_DELIVERY_COMPLETE));
	for (int i = 0; i < 3; i++)
		check(sleep_for_entry(i ? node->tx_cq : node->rx_cq,
				      OUTAGE_NOTICE_MS)
			      .err);
	check(now_ms() - cut_at < OUTAGE_NOTICE_MS);
	channel_barrier(party.other);

	/* A peer on this side of the cut is not concerned. */
	near = node_open(OPTS(.domain_of = node));
	node->peer = node_insert(node, near);
	check_delivery(node, near, 100 * KIB);
}

Test(network, a_downed_link_fails_operations_in_time)
{
	cut_off("ip link set veth1 down");
}

Test(network, so_do_exhausted_retries)
{
	cut_off("tc qdisc add dev veth1 root netem loss 100%");
}

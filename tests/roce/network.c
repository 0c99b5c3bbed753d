/* SPDX-License-Identifier: BSD-2-Clause OR GPL-2.0-only */
/* Loss and outages on the guest's wire. These must run one at a time. */
#include "faults/faults.h"

/* Longer than a queue pair's retries last. */
#define OUTAGE_MS 4000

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

TestSuite(guest_network, .init = start, .fini = finish);

static void talk_thrice(struct channel *other, void *arg)
{
	struct party party = party_join(other);

	for (int round = 0; round < 3; round++)
		party_talk(&party);
}

Test(guest_network, five_percent_loss_changes_no_result)
{
	run("for end in veth0 veth1; do tc qdisc add dev $end root netem loss "
	    "5% || exit; done");
	talk_thrice(child_start(talk_thrice, NULL), NULL);
	run("tc -s qdisc show dev veth0 | grep -q 'dropped [1-9]'");
}

static void talk_twice(struct channel *parent, void *arg)
{
	struct party party = party_join(parent);

	party_talk(&party);
	post(fi_recv(party.node->ep, party.in, 8, NULL, party.node->peer,
		     NULL));
	expect_done(party.node->rx_cq, NULL);
	channel_barrier(parent);
	check_pattern(party.regions[0]->buf, PARTY_LEN, 1);
	party_talk(&party);
}

static void start_during(const char *command, struct party *party)
{
	run(command);
	fill(party->out, PARTY_LEN, 1);
	post(write_with(party->node, party->out, PARTY_LEN, 0, party->keys[0],
			NULL, 0));
	post(send_with(party->node, party->out, 8, NULL, FI_DELIVERY_COMPLETE));
}

static void interrupt(const char *command)
{
	struct party party = party_join(child_start(talk_twice, NULL));

	party_talk(&party);
	start_during(command, &party);
	progress_for(OUTAGE_MS);
	mend_the_wire();
	expect_done(party.node->tx_cq, NULL);
	expect_done(party.node->tx_cq, NULL);
	channel_barrier(party.other);
	party_talk(&party);
}

Test(guest_network, a_link_that_is_down_for_a_while_loses_nothing)
{
	interrupt("ip link set veth1 down");
}

Test(guest_network, nor_do_exhausted_retries)
{
	interrupt("tc qdisc add dev veth1 root netem loss 100%");
}

static void talk_and_wait(struct channel *parent, void *arg)
{
	struct party party = party_join(parent);

	party_talk(&party);
	channel_barrier(parent);
}

Test(guest_network, a_link_that_stays_down_fails_operations)
{
	struct node *node, *near;
	struct party party;

	check_ok(setenv("FI_NPU_TIMEOUT", "2", 1));
	party = party_join(child_start(talk_and_wait, NULL));
	node = party.node;
	party_talk(&party);
	post(fi_recv(node->ep, party.in, 8, NULL, node->peer, NULL));
	start_during("ip link set veth1 down", &party);
	for (int i = 0; i < 3; i++)
		check(sleep_for_entry(i ? node->tx_cq : node->rx_cq,
				      patience_ms())
			      .err);
	channel_barrier(party.other);

	/* A peer on this side of the cut is not concerned. */
	near = node_open(OPTS(.domain_of = node));
	node->peer = node_insert(node, near);
	check_delivery(node, near, 100 * KIB);
}

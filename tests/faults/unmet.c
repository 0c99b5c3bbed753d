/* SPDX-License-Identifier: BSD-2-Clause OR GPL-2.0-only */
/* Receives directed at a peer that had gone before we ever addressed it. */
#include "faults/faults.h"
#include <signal.h>

SUITE(unmet);

static void expect_to_stay_posted(struct node *node)
{
	for (uintptr_t context = 1; context <= 2; context++) {
		post(fi_recv(node->ep, NULL, 0, NULL, node->peer,
			     CTX(context)));
		expect_quiet(node->rx_cq);
		check_ok(fi_cancel(&node->ep->fid, CTX(context)));
		expect_error(node->rx_cq, CTX(context), FI_ECANCELED);
	}
}

Test(unmet, one_that_closed_without_contact_has_not_failed)
{
	struct node *node, *closer;

	node_pair(&node, &closer, OPTS());
	node_close(closer);
	node_hear_callers(node);
	expect_to_stay_posted(node);
}

static void read_notice_late(bool transmits)
{
	struct node *node, *closer;
	uint64_t posted;

	hooks_install();
	node_pair(&node, &closer, OPTS());
	sabotage_start(FAIL_FROM_THEN_ON, 1, "accept4");
	node_close(closer);
	posted = now_ms();
	post(fi_recv(node->ep, NULL, 0, NULL, node->peer, CTX(1)));
	progress_for(10);
	if (transmits)
		check(fi_inject(node->ep, "", 1, node->peer));
	sabotage_stop();
	node_hear_callers(node_open(OPTS(.domain_of = node)));
	progress();
	if (now_ms() - posted > 900)
		skip("the machine took longer than the provider waits");
	expect_quiet(node->rx_cq);
	if (transmits)
		check_eq(retry(fi_inject(node->ep, "", 1, node->peer)),
			 -FI_ECONNREFUSED);
}

Test(unmet, a_notice_that_is_read_late_still_counts)
{
	read_notice_late(false);
}

Test(unmet, a_transmit_does_not_end_the_wait_for_a_notice)
{
	read_notice_late(true);
}

Test(unmet, one_that_only_sent_and_closed_has_not_failed)
{
	struct node *node, *closer;
	char byte;

	node_pair(&node, &closer, OPTS());
	post(fi_recv(node->ep, &byte, 1, NULL, FI_ADDR_UNSPEC, NULL));
	post(fi_inject(closer->ep, "", 1, closer->peer));
	expect_done(node->rx_cq, NULL);
	node_close(closer);
	expect_quiet(node->rx_cq);
	expect_to_stay_posted(node);
}

static void die_unmet(struct channel *parent, void *arg)
{
	node_connect(node_open(OPTS()), parent);
	raise(SIGKILL);
}

Test(unmet, one_that_died_without_contact_has_failed)
{
	struct channel *child = child_start(die_unmet, NULL);
	struct node *node = node_open(OPTS());

	node_connect(node, child);
	child_await_death(child);
	post(fi_recv(node->ep, NULL, 0, NULL, node->peer, CTX(1)));
	expect_error(node->rx_cq, CTX(1), FI_ECONNREFUSED);
}

/* SPDX-License-Identifier: BSD-2-Clause OR GPL-2.0-only */
#include "support/process.h"

static struct node *a, *b;

SUITE(ep);

Test(ep, must_be_bound_and_enabled)
{
	struct fid_ep *ep;

	a = node_open(OPTS(.disabled = true));
	check_eq(fi_inject(a->ep, "x", 1, 0), -FI_EOPBADSTATE);
	check_ok(fi_enable(a->ep));
	check(fi_ep_bind(a->ep, &a->tx_cq->fid, FI_TRANSMIT) < 0);

	check_ok(fi_endpoint(a->domain, a->info, &ep, NULL));
	check_ok(fi_ep_bind(ep, &a->tx_cq->fid, FI_TRANSMIT | FI_RECV));
	check_eq(fi_enable(ep), -FI_ENOAV);
	check_ok(fi_close(&ep->fid));
}

Test(ep, objects_in_use_do_not_close)
{
	node_pair(&a, &b, OPTS(.counters = true));
	check_eq(fi_close(&a->av->fid), -FI_EBUSY);
	check_eq(fi_close(&a->tx_cq->fid), -FI_EBUSY);
	check_eq(fi_close(&a->cntr[CNTR_SEND]->fid), -FI_EBUSY);
	check_eq(fi_close(&a->domain->fid), -FI_EBUSY);
	check_eq(fi_close(&a->fabric->fid), -FI_EBUSY);
	check_delivery(a, b, 8);
}

Test(ep, options_and_default_flags)
{
	size_t value = 16384, len = sizeof(value);
	uint64_t flags = FI_TRANSMIT | FI_COMPLETION;

	node_pair(&a, &b, OPTS(.selective = true));
	check_ok(fi_setopt(&a->ep->fid, FI_OPT_ENDPOINT, FI_OPT_MIN_MULTI_RECV,
			   &value, len));
	value = 0;
	check_ok(fi_getopt(&a->ep->fid, FI_OPT_ENDPOINT, FI_OPT_MIN_MULTI_RECV,
			   &value, &len));
	check_eq(value, 16384);
	check_eq(fi_getopt(&a->ep->fid, FI_OPT_ENDPOINT, 9999, &value, &len),
		 -FI_ENOPROTOOPT);
	check_eq(fi_setopt(&a->ep->fid, FI_OPT_ENDPOINT, 9999, &value, len),
		 -FI_ENOPROTOOPT);

	check_ok(fi_control(&a->ep->fid, FI_SETOPSFLAG, &flags));
	flags = FI_TRANSMIT;
	check_ok(fi_control(&a->ep->fid, FI_GETOPSFLAG, &flags));
	check(flags & FI_COMPLETION);
	post(fi_send(a->ep, "x", 1, NULL, a->peer, CTX(1)));
	expect_done(a->tx_cq, CTX(1));
}

Test(ep, what_is_not_offered_says_so)
{
	struct fid_wait *wait;
	struct fid_poll *poll;
	struct fid_pep *pep;
	struct fid_cq *cq;
	struct fid_ep *ep;

	a = node_open(OPTS(0));
	check_eq(fi_passive_ep(a->fabric, a->info, &pep, NULL), -FI_ENOSYS);
	check_eq(fi_wait_open(a->fabric, &(struct fi_wait_attr){0}, &wait),
		 -FI_ENOSYS);
	check_eq(fi_poll_open(a->domain, &(struct fi_poll_attr){0}, &poll),
		 -FI_ENOSYS);
	check_eq(fi_ep_alias(a->ep, &ep, FI_TRANSMIT), -FI_ENOSYS);
	check_eq(fi_connect(a->ep, node_address(a).bytes, NULL, 0), -FI_ENOSYS);
	check_eq(fi_shutdown(a->ep, 0), -FI_ENOSYS);
	check_eq(
		fi_cq_open(a->domain,
			   &(struct fi_cq_attr){.wait_obj = FI_WAIT_MUTEX_COND},
			   &cq, NULL),
		-FI_ENOSYS);
}

Test(ep, malformed_calls_fail_and_leave_no_trace)
{
	char *buf = scratch(2 * INJECT_SIZE);
	struct iovec iov[IOV_LIMIT + 1];

	node_pair(&a, &b, OPTS(0));
	split(buf, 100, iov, LENGTH(iov));
	check_eq(fi_sendv(a->ep, iov, NULL, LENGTH(iov), a->peer, NULL),
		 -FI_EINVAL);
	check_eq(fi_recvv(b->ep, iov, NULL, LENGTH(iov), FI_ADDR_UNSPEC, NULL),
		 -FI_EINVAL);
	check_eq(fi_tsendv(a->ep, iov, NULL, LENGTH(iov), a->peer, 0, NULL),
		 -FI_EINVAL);
	check_eq(fi_writev(a->ep, iov, NULL, LENGTH(iov), a->peer, 0, 0, NULL),
		 -FI_EINVAL);
	check_eq(fi_send(a->ep, buf, 1, NULL, FI_ADDR_UNSPEC, NULL),
		 -FI_EINVAL);
	check_eq(fi_read(a->ep, buf, 1, NULL, a->peer + 1000, 0, 0, NULL),
		 -FI_EINVAL);
	check_eq(fi_inject(a->ep, buf, INJECT_SIZE + 1, a->peer), -FI_EMSGSIZE);
	check_eq(send_with(a, buf, INJECT_SIZE + 1, NULL, FI_INJECT),
		 -FI_EMSGSIZE);
	check_eq(fi_inject_write(a->ep, buf, INJECT_SIZE + 1, a->peer, 0, 0),
		 -FI_EMSGSIZE);
	check_eq(fi_atomic(a->ep, buf, 1, NULL, a->peer, 0, 0, 200, FI_SUM,
			   NULL),
		 -FI_EOPNOTSUPP);
	check_delivery(a, b, 8);
}

static void check_siblings(bool share_av, bool share_cqs)
{
	struct node *owner = node_open(OPTS(0)), *outsider = node_open(OPTS(0));
	struct node *nodes[] = {
		owner,
		outsider,
		node_open(OPTS(.domain_of = owner, .share_av = share_av,
			       .share_cqs = share_cqs)),
		node_open(OPTS(.domain_of = owner, .share_av = share_av,
			       .share_cqs = share_cqs)),
	};

	for (size_t count = LENGTH(nodes); count > 1;
	     node_close(nodes[--count])) {
		for (size_t i = 0; i < count * count; i++) {
			a = nodes[i / count];
			b = nodes[i % count];
			note("AV %d, CQs %d, %zu to %zu", share_av, share_cqs,
			     i / count, i % count);
			a->peer = node_insert(a, b);
			check_delivery(a, b, 8);
			check_delivery(a, b, 100 * KIB);
		}
	}
	node_close(owner);
}

Test(ep, several_share_a_domain_an_av_or_cqs)
{
	for (int i = 0; i < 4; i++)
		check_siblings(i & 1, i & 2);
}

static void close_in_mid_flight(void)
{
	char *buf = scratch(MIB);
	uint64_t key;

	node_pair(&a, &b, OPTS(.wait = FI_WAIT_FD));
	key = region_open(b, MEMORY_MAPPED, MIB, REMOTE_ACCESS)->key;
	check_delivery(a, b, 8);
	post(fi_trecv(a->ep, scratch(8), 8, NULL, FI_ADDR_UNSPEC, 1, 0, NULL));
	post(fi_tsend(a->ep, buf, MIB, NULL, a->peer, 2, NULL));
	post(fi_tsend(a->ep, buf, 8, NULL, a->peer, 3, NULL));
	post(fi_write(a->ep, buf, MIB, NULL, a->peer, 0, key, NULL));
	progress();
	node_close(random_below(2) ? a : b);
	progress();
	harness_fini();
}

Test(ep, closing_with_work_pending_leaks_nothing)
{
	struct usage before;

	close_in_mid_flight();
	before = usage_now();
	for (int round = 0; round < 10; round++)
		close_in_mid_flight();
	expect_usage_within(before);
}

Test(ep, a_message_outlives_its_sender)
{
	char *in = scratch(100);

	node_pair(&a, &b, OPTS(0));
	post(fi_send(a->ep, patterned(100, 1), 100, NULL, a->peer, NULL));
	expect_done(a->tx_cq, NULL);
	node_close(a);
	progress_for(20);
	post(fi_recv(b->ep, in, 100, NULL, FI_ADDR_UNSPEC, in));
	expect_done(b->rx_cq, in);
	check_pattern(in, 100, 1);
}

Test(ep, without_a_transmit_cq_refuses_every_send)
{
	const size_t lens[] = {8, EAGER_SIZE, MIB};
	struct node *c = node_open(OPTS(.caps = FI_MSG | FI_RECV));
	struct address name = {.len = sizeof(name.bytes)};
	struct node only_receives;
	char *buf = scratch(MIB);

	a = node_open(OPTS(0));
	only_receives = (struct node){.peer = node_insert(c, a)};
	check_ok(fi_endpoint(c->domain, c->info, &only_receives.ep, NULL));
	check_ok(fi_ep_bind(only_receives.ep, &c->av->fid, 0));
	check_ok(fi_ep_bind(only_receives.ep, &c->rx_cq->fid, FI_RECV));
	check_ok(fi_enable(only_receives.ep));
	check_ok(fi_getname(&only_receives.ep->fid, name.bytes, &name.len));
	check_eq(fi_av_insert(a->av, name.bytes, 1, &a->peer, 0, NULL), 1);

	/* This gives it a link to the peer. */
	post(fi_recv(only_receives.ep, buf, 8, NULL, FI_ADDR_UNSPEC, NULL));
	post(fi_inject(a->ep, buf, 8, a->peer));
	expect_done(c->rx_cq, NULL);
	for (size_t i = 0; i < LENGTH(lens); i++)
		check_eq(send_with(&only_receives, buf, lens[i], NULL,
				   FI_COMPLETION),
			 -FI_ENOCQ);
	check_ok(fi_close(&only_receives.ep->fid));
}

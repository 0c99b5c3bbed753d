/* SPDX-License-Identifier: BSD-2-Clause OR GPL-2.0-only */
#include "support/harness.h"
#include <pthread.h>
#include <signal.h>
#include <sys/wait.h>
#include <unistd.h>

#define CAPS .caps = (ALL_CAPS | FI_TRIGGER)

static struct node *a, *b;

SUITE(trigger);

static struct fid_cntr *counter(struct node *node)
{
	struct fid_cntr *cntr;

	check_ok(
		fi_cntr_open(node->domain,
			     &(struct fi_cntr_attr){.wait_obj = FI_WAIT_UNSPEC},
			     &cntr, NULL));
	return cntr;
}

static void *send_at(struct node *node, struct fid_cntr *cntr, size_t threshold,
		     uint64_t value)
{
	void *when = trigger_at(cntr, threshold);

	check_ok(send_with(node, &value, 8, when, FI_TRIGGER | FI_INJECT));
	return when;
}

static uint64_t receive(struct node *node)
{
	uint64_t value = 0;

	post(recv_with(node, &value, 8, &value, 0));
	expect_done(node->rx_cq, &value);
	return value;
}

static struct fid_ep *alias(struct fid_ep *ep, uint64_t flags)
{
	struct fid_ep *opened;

	check_ok(fi_ep_alias(ep, &opened, flags));
	return opened;
}

/* The small CQ turns most of them away at first. */
Test(trigger, starts_by_threshold_and_then_by_posting)
{
	enum {
		COUNT = 200,
		TOP = 40
	};
	size_t thresholds[COUNT], value = 0, former;
	struct fid_cntr *cntr;
	void *contexts[COUNT];

	node_pair(&a, &b, OPTS(CAPS, .cq_size = 4));
	cntr = counter(a);
	for (size_t i = 0; i < COUNT; i++) {
		thresholds[i] = 1 + random_below(TOP);
		contexts[i] = send_at(a, cntr, thresholds[i], i);
	}
	while (value < TOP) {
		expect_quiet(a->tx_cq);
		former = value;
		value += 1 + random_below(12);
		check_ok(fi_cntr_set(cntr, value));
		/* What has become due stays so. */
		check_ok(fi_cntr_set(cntr, 0));
		while (++former <= value) {
			for (size_t i = 0; i < COUNT; i++) {
				if (thresholds[i] != former)
					continue;
				expect_done(a->tx_cq, contexts[i]);
				check_eq(receive(b), i);
			}
		}
	}
	check_ok(fi_close(&cntr->fid));
}

Test(trigger, a_threshold_that_is_met_starts_at_once_and_errors_do_not_count)
{
	struct fid_cntr *cntr;
	void *later;

	node_pair(&a, &b, OPTS(CAPS, .counters = true));
	cntr = a->cntr[CNTR_SEND];
	later = send_at(a, cntr, 2, 22);
	check_ok(fi_cntr_adderr(cntr, 5));
	expect_done(a->tx_cq, send_at(a, cntr, 0, 20));
	expect_quiet(a->tx_cq);
	expect_done(a->tx_cq, send_at(a, cntr, 1, 21));
	expect_done(a->tx_cq, later);
	for (uint64_t value = 20; value < 23; value++)
		check_eq(receive(b), value);
}

/* Each waits for the one before, and reads its buffer only then. */
MEMORY_TEST(trigger, an_alias_triggers_every_kind_of_access)
{
	uint64_t *words, key, in[4] = {0, 5, 12, 40}, out[3] = {0};
	struct fid_cntr *start, *writes, *reads;
	struct region *region;
	struct fid_ep *ep;
	void *when[6];

	node_pair(&a, &b, OPTS(CAPS, .counters = true));
	region = region_open(b, memory, 16, REMOTE_ACCESS);
	words = region->buf;
	key = region->key;
	start = counter(a);
	writes = a->cntr[CNTR_WRITE];
	reads = a->cntr[CNTR_READ];
	ep = alias(a->ep, FI_TRANSMIT | FI_TRIGGER);
	check_ok(fi_writedata(ep, &out[2], 8, NULL, CQ_DATA, a->peer, 8, key,
			      when[5] = trigger_at(reads, 3)));
	check_ok(fi_read(ep, &out[2], 8, NULL, a->peer, 0, key,
			 when[4] = trigger_at(reads, 2)));
	check_ok(fi_compare_atomic(ep, &in[3], 1, NULL, &in[2], NULL, &out[1],
				   NULL, a->peer, 0, key, FI_UINT64, FI_CSWAP,
				   when[3] = trigger_at(reads, 1)));
	check_ok(fi_fetch_atomic(ep, &in[1], 1, NULL, &out[0], NULL, a->peer, 0,
				 key, FI_UINT64, FI_SUM,
				 when[2] = trigger_at(writes, 2)));
	check_ok(fi_atomic(ep, &in[1], 1, NULL, a->peer, 0, key, FI_UINT64,
			   FI_SUM, when[1] = trigger_at(writes, 1)));
	check_ok(fi_write(ep, &in[0], 8, NULL, a->peer, 0, key,
			  when[0] = trigger_at(start, 1)));
	expect_quiet(a->tx_cq);
	in[0] = 2;
	check_ok(fi_cntr_add(start, 1));
	for (size_t i = 0; i < 6; i++)
		expect_done(a->tx_cq, when[i]);
	check_eq(expect_done(b->rx_cq, NULL).data, CQ_DATA);
	check_eq(out[0], 7);
	check_eq(out[1], 12);
	check_eq(words[1], 40);
	check_eq(fi_close(&a->ep->fid), -FI_EBUSY);
	check_ok(fi_close(&ep->fid));
	check_ok(fi_close(&start->fid));
}

Test(trigger, an_alias_triggers_sends_and_receives)
{
	char *out = scratch(MIB), *in = scratch(4 * MIB);
	struct fid_cntr *sends, *recvs;
	struct fi_cq_err_entry entry;
	struct fid_ep *tx, *rx;

	node_pair(&a, &b, OPTS(CAPS, .counters = true));
	sends = a->cntr[CNTR_SEND];
	recvs = b->cntr[CNTR_RECV];
	tx = alias(a->ep, FI_TRANSMIT | FI_TRIGGER);
	rx = alias(b->ep, FI_RECV | FI_TRIGGER);
	memset(out, 7, MIB);
	check_ok(fi_tsenddata(tx, out, 4, NULL, 44, a->peer, 9,
			      trigger_at(sends, 4)));
	check_ok(
		fi_tsend(tx, out, MIB, NULL, a->peer, 9, trigger_at(sends, 3)));
	check_ok(fi_senddata(tx, out, 2, NULL, 22, a->peer,
			     trigger_at(sends, 2)));
	check_ok(fi_send(tx, out, 1, NULL, a->peer, trigger_at(sends, 1)));
	for (size_t i = 4; i > 2; i--)
		check_ok(fi_trecv(rx, in + (i - 1) * MIB, MIB, NULL,
				  FI_ADDR_UNSPEC, 9, 0, trigger_at(recvs, i)));
	for (size_t i = 2; i > 0; i--)
		check_ok(fi_recv(rx, in + (i - 1) * MIB, MIB, NULL,
				 FI_ADDR_UNSPEC, trigger_at(recvs, i)));
	check_ok(fi_cntr_add(sends, 1));
	expect_quiet(b->rx_cq);
	check_ok(fi_cntr_add(recvs, 1));
	for (size_t i = 1; i <= 4; i++) {
		wait_until(poll_entry(b->rx_cq, &entry, NULL));
		check_eq(entry.err, 0);
		check_eq(entry.len, i == 3 ? MIB : i);
		check_eq(entry.data, i % 2 ? 0 : 11 * i);
		check_eq(in[(i - 1) * MIB + entry.len - 1], 7);
	}
	expect_count(sends, 5);
	/* The endpoint keeps its own flags, and an alias can lose this one. */
	post(fi_send(a->ep, out, 8, NULL, a->peer, NULL));
	check_ok(fi_control(&tx->fid, FI_SETOPSFLAG, &(uint64_t){FI_TRANSMIT}));
	post(fi_send(tx, out, 8, NULL, a->peer, NULL));
	expect_count(sends, 7);
	check_ok(fi_close(&tx->fid));
	check_ok(fi_close(&rx->fid));
}

static void *sleep_for_entry(void *node)
{
	struct fi_cq_tagged_entry entry = {0};

	fi_cq_sread(((struct node *) node)->tx_cq, &entry, 1, NULL, 60000);
	return entry.op_context;
}

static void *sleep_for_count(void *node)
{
	return CTX(!fi_cntr_wait(((struct node *) node)->cntr[CNTR_SEND], 2,
				 60000));
}

enum raiser {
	BY_STORE,
	BY_REGION,
	BY_SIBLING,
	BY_CALL,
	RAISERS
};

/* b's own thread is all that drives it, or else its progress thread. */
static void check_waking(enum raiser raiser, void *(*sleeper)(void *node))
{
	struct node_opts opts = {CAPS, .counters = true, .wait = FI_WAIT_UNSPEC,
				 .progress = sleeper ? FI_PROGRESS_MANUAL :
						       FI_PROGRESS_AUTO};
	struct node *sibling = NULL;
	struct fid_cntr *own, *cntr;
	struct region *region;
	uint64_t word = 1;
	void *when, *result;
	pthread_t thread;

	note("raiser %d", raiser);
	a = node_open(OPTS(CAPS));
	b = node_open(&opts);
	a->peer = node_insert(a, b);
	b->peer = node_insert(b, a);
	region = region_open(b, MEMORY_MAPPED, 8, REMOTE_ACCESS);
	own = counter(b);
	cntr = raiser == BY_STORE ? b->cntr[CNTR_REMOTE_WRITE] : own;
	if (raiser == BY_REGION)
		check_ok(fi_mr_bind(region->mr, &own->fid, FI_REMOTE_WRITE));
	check_delivery(b, a, 8);
	if (raiser == BY_SIBLING) {
		opts.domain_of = b;
		sibling = node_open(&opts);
		a->peer = node_insert(a, sibling);
		cntr = sibling->cntr[CNTR_RECV];
		post(recv_with(sibling, scratch(8), 8, NULL, 0));
		node_drive(sibling, false);
	}
	node_drive(b, false);
	when = send_at(b, cntr, 1, 77);
	if (sleeper)
		check_ok(pthread_create(&thread, NULL, sleeper, b));
	usleep(20000);
	if (raiser == BY_CALL)
		check_ok(fi_cntr_add(cntr, 1));
	else if (sibling)
		post(send_with(a, &word, 8, NULL, 0));
	else
		post(write_with(a, &word, 8, 0, region->key, NULL, 0));
	check_eq(receive(a), 77);
	if (sleeper) {
		check_ok(pthread_join(thread, &result));
		check(result == (sleeper == sleep_for_entry ? when : CTX(1)));
	}
	region_deregister(region);
	check_ok(fi_close(&own->fid));
	if (sibling)
		node_close(sibling);
	node_close(b);
	node_close(a);
}

Test(trigger, wakes_a_thread_that_sleeps_on_the_cq)
{
	for (enum raiser raiser = 0; raiser < RAISERS; raiser++)
		check_waking(raiser, sleep_for_entry);
}

Test(trigger, wakes_a_thread_that_sleeps_on_another_counter)
{
	for (enum raiser raiser = 0; raiser < RAISERS; raiser++)
		check_waking(raiser, sleep_for_count);
}

Test(trigger, wakes_the_progress_thread)
{
	for (enum raiser raiser = 0; raiser < RAISERS; raiser++)
		check_waking(raiser, NULL);
}

Test(trigger, a_send_that_completes_in_its_call_wakes_the_progress_thread)
{
	uint64_t first = 1;

	node_pair(&a, &b,
		  OPTS(CAPS, .counters = true, .progress = FI_PROGRESS_AUTO));
	check_delivery(a, b, 8);
	node_drive(a, false);
	send_at(a, a->cntr[CNTR_SEND], 2, 2);
	usleep(20000);
	post(fi_inject(a->ep, &first, 8, a->peer));
	check_eq(receive(b), 1);
	check_eq(receive(b), 2);
}

Test(trigger, cancel_and_close_free_the_counter)
{
	struct fid_cntr *cntr;
	void *send, *recv;

	node_pair(&a, &b, OPTS(CAPS));
	cntr = counter(a);
	send = send_at(a, cntr, 1, 1);
	send_at(a, cntr, 1, 2);
	send_at(a, cntr, 2, 3);
	check_ok(recv_with(a, scratch(8), 8, recv = trigger_at(cntr, 1),
			   FI_TRIGGER));
	check_ok(recv_with(a, scratch(8), 8, trigger_at(cntr, 2), FI_TRIGGER));
	check_ok(fi_cancel(&a->ep->fid, send));
	check_eq(expect_error(a->tx_cq, send, FI_ECANCELED).flags,
		 FI_MSG | FI_SEND);
	check_ok(fi_cancel(&a->ep->fid, recv));
	expect_error(a->rx_cq, recv, FI_ECANCELED);
	check_ok(fi_cntr_add(cntr, 1));
	check_eq(receive(b), 2);
	check_eq(fi_close(&cntr->fid), -FI_EBUSY);
	node_close_endpoint(a);
	check_ok(fi_cntr_add(cntr, 1));
	check_ok(fi_close(&cntr->fid));
}

Test(trigger, a_shared_receive_context_takes_them_too)
{
	struct fid_cntr *cntr;
	uint64_t value = 5, got = 0;
	struct fi_msg msg = {&(struct iovec){&got, 8}, NULL, 1,
			     FI_ADDR_UNSPEC,	       NULL, 0};
	struct fid_ep *srx;

	a = node_open(OPTS(CAPS));
	b = node_open(OPTS(CAPS, .disabled = true));
	check_ok(fi_srx_context(b->domain, NULL, &srx, NULL));
	check_ok(fi_ep_bind(b->ep, &srx->fid, 0));
	check_ok(fi_enable(b->ep));
	a->peer = node_insert(a, b);
	cntr = counter(b);
	msg.context = trigger_at(cntr, 2);
	check_ok(fi_recvmsg(srx, &msg, FI_TRIGGER));
	msg.context = trigger_at(cntr, 1);
	check_ok(fi_recvmsg(srx, &msg, FI_TRIGGER));
	post(send_with(a, &value, 8, NULL, 0));
	expect_quiet(b->rx_cq);
	check_ok(fi_cntr_add(cntr, 1));
	expect_done(b->rx_cq, msg.context);
	check_eq(got, 5);
	node_close_endpoint(b);
	check_ok(fi_close(&srx->fid));
	check_ok(fi_close(&cntr->fid));
}

Test(trigger, a_failure_to_start_goes_to_the_cq_and_holds_up_nothing)
{
	struct fid_cntr *cntr;
	void *bad, *good;

	node_pair(&a, &b, OPTS(CAPS, .counters = true));
	cntr = a->cntr[CNTR_READ];
	a->peer += 100;
	bad = send_at(a, cntr, 1, 1);
	a->peer -= 100;
	good = send_at(a, cntr, 1, 2);
	check_ok(fi_cntr_add(cntr, 1));
	expect_error(a->tx_cq, bad, FI_EINVAL);
	expect_done(a->tx_cq, good);
	check_eq(fi_cntr_readerr(a->cntr[CNTR_SEND]), 1);
	check_eq(receive(b), 2);
}

Test(trigger, an_inject_fails_with_the_dial_that_it_waited_for)
{
	struct channel *child = child_start(connect_and_idle, NULL);
	struct fi_cq_err_entry entry;
	void *when;

	a = node_open(OPTS(CAPS, .counters = true));
	node_connect(a, child);
	channel_barrier(child);
	check_ok(kill(child->pid, SIGSTOP));
	check_eq(waitpid(child->pid, NULL, WUNTRACED), child->pid);
	when = send_at(a, a->cntr[CNTR_READ], 0, 1);
	expect_quiet(a->tx_cq);
	child_kill(child);
	wait_until(poll_entry(a->tx_cq, &entry, NULL));
	check(entry.op_context == when && entry.err);
}

static void *raise_often(void *cntr)
{
	for (int i = 0; i < 500; i++)
		fi_cntr_add(cntr, 1);
	return NULL;
}

/* The first post joins the counter's lock while the other thread uses it. */
Test(trigger, another_thread_may_raise_the_counter_meanwhile)
{
	struct fid_cntr *cntr;
	pthread_t thread;

	node_pair(&a, &b, OPTS(CAPS, .progress = FI_PROGRESS_AUTO));
	cntr = counter(a);
	check_ok(pthread_create(&thread, NULL, raise_often, cntr));
	for (uint64_t i = 1; i <= 500; i++)
		send_at(a, cntr, i, i);
	for (uint64_t i = 1; i <= 500; i++)
		check_eq(receive(b), i);
	check_ok(pthread_join(thread, NULL));
	check_ok(fi_close(&cntr->fid));
}

Test(trigger, bad_calls_are_refused_at_once)
{
	struct node *plain = node_open(OPTS(.counters = true));
	struct node *disabled =
		node_open(OPTS(CAPS, .counters = true, .disabled = true));
	struct fi_triggered_context *when;
	char *buf = scratch(MIB);
	struct fid_ep *ep;

	node_pair(&a, &b, OPTS(CAPS, .counters = true));
	when = trigger_at(a->cntr[CNTR_SEND], 1);
	check_eq(send_with(a, buf, 8, NULL, FI_TRIGGER), -FI_EINVAL);
	check_eq(send_with(a, buf, 8, trigger_at(NULL, 1), FI_TRIGGER),
		 -FI_EINVAL);
	check_eq(send_with(b, buf, 8, when, FI_TRIGGER), -FI_EINVAL);
	check_eq(send_with(a, buf, MIB, when, FI_TRIGGER | FI_INJECT),
		 -FI_EMSGSIZE);
	check_eq(send_with(plain, buf, 8, trigger_at(plain->cntr[0], 1),
			   FI_TRIGGER),
		 -FI_EBADFLAGS);
	check_eq(send_with(disabled, buf, 8, trigger_at(disabled->cntr[0], 1),
			   FI_TRIGGER),
		 -FI_EOPBADSTATE);
	when->event_type = FI_TRIGGER_XPU;
	check_eq(send_with(a, buf, 8, when, FI_TRIGGER), -FI_ENOSYS);
	check_eq(fi_ep_alias(plain->ep, &ep, FI_TRANSMIT | FI_TRIGGER),
		 -FI_ENOSYS);
	check_eq(fi_ep_alias(a->ep, &ep, FI_TRIGGER), -FI_EINVAL);
	check_eq(fi_ep_alias(disabled->ep, &ep, FI_RECV), -FI_EOPBADSTATE);
}

static struct fi_deferred_work *work(enum fi_op_type type, void *op,
				     struct fid_cntr *cntr, uint64_t threshold,
				     struct fid_cntr *completion)
{
	struct fi_deferred_work *made = scratch(sizeof(*made));

	*made = (struct fi_deferred_work){.threshold = threshold,
					  .triggering_cntr = cntr,
					  .completion_cntr = completion,
					  .op_type = (int) type,
					  .op.msg = op};
	return made;
}

static int control(struct node *node, int command, void *arg)
{
	return fi_control(&node->domain->fid, command, arg);
}

#define QUEUE(node, ...) \
	check_ok(control(node, FI_QUEUE_WORK, work(__VA_ARGS__)))

MEMORY_TEST(trigger, deferred_work_runs_as_a_chain)
{
	uint64_t in[3] = {3, 9, 50}, out[3] = {0}, got = 0;
	struct fi_rma_iov remote = {0, 8, 0};
	struct fi_rma_ioc word = {0, 1, 0};
	struct fi_msg_atomic sum = {&(struct fi_ioc){in, 1},
				    NULL,
				    1,
				    0,
				    &word,
				    1,
				    FI_UINT64,
				    FI_SUM,
				    NULL,
				    0};
	struct fi_op_rma put = {.msg = {&(struct iovec){in, 8}, NULL, 1, 0,
					&remote, 1, NULL, 0}};
	struct fi_op_rma get = {.msg = {&(struct iovec){&out[2], 8}, NULL, 1, 0,
					&remote, 1, NULL, 0}};
	struct fi_op_atomic add = {.msg = sum};
	struct fi_op_fetch_atomic fetch = {
		.msg = sum, .fetch = {&(struct fi_ioc){&out[0], 1}, NULL, 1}};
	struct fi_op_compare_atomic swap = {
		.msg = sum,
		.fetch = {&(struct fi_ioc){&out[1], 1}, NULL, 1},
		.compare = {&(struct fi_ioc){&in[1], 1}, NULL, 1}};
	struct fi_op_tagged send = {.msg = {&(struct iovec){&out[2], 8}, NULL,
					    1, 0, 4, 0, CTX(1), 0},
				    .flags = FI_COMPLETION};
	struct fi_op_tagged recv = {.msg = {&(struct iovec){&got, 8}, NULL, 1,
					    FI_ADDR_UNSPEC, 4, 0, CTX(2), 0},
				    .flags = FI_COMPLETION};
	struct fid_cntr *steps, *end;

	node_pair(&a, &b, OPTS(CAPS, .counters = true));
	remote.key = word.key = region_open(b, memory, 8, REMOTE_ACCESS)->key;
	put.ep = get.ep = add.ep = fetch.ep = swap.ep = send.ep = a->ep;
	recv.ep = b->ep;
	swap.msg.op = FI_CSWAP;
	swap.msg.msg_iov = &(struct fi_ioc){&in[2], 1};
	steps = counter(a);
	end = counter(a);
	QUEUE(a, FI_OP_CNTR_ADD, &(struct fi_op_cntr){end, 1}, steps, 7, NULL);
	QUEUE(a, FI_OP_CNTR_SET, &(struct fi_op_cntr){end, 10}, steps, 6, NULL);
	QUEUE(a, FI_OP_TSEND, &send, end, 10, steps);
	QUEUE(a, FI_OP_READ, &get, steps, 5, steps);
	QUEUE(a, FI_OP_COMPARE_ATOMIC, &swap, steps, 4, steps);
	QUEUE(a, FI_OP_FETCH_ATOMIC, &fetch, steps, 3, steps);
	QUEUE(a, FI_OP_ATOMIC, &add, steps, 2, steps);
	QUEUE(a, FI_OP_WRITE, &put, steps, 1, steps);
	QUEUE(b, FI_OP_TRECV, &recv, b->cntr[CNTR_REMOTE_READ], 1,
	      b->cntr[CNTR_RECV]);
	/* Here an error counts, and reading the last counter drives it all. */
	node_drive(a, false);
	check_ok(fi_cntr_adderr(steps, 1));
	expect_count(end, 11);
	expect_done(b->rx_cq, CTX(2));
	check_eq(out[0], 6);
	check_eq(out[1], 9);
	check_eq(got, 50);
	expect_done(a->tx_cq, CTX(1));
	expect_quiet(a->tx_cq);
	for (int i = 0; i < CNTR_COUNT; i++)
		check_eq(fi_cntr_read(a->cntr[i]), 0);
	check_ok(fi_close(&steps->fid));
	check_ok(fi_close(&end->fid));
}

Test(trigger, deferred_work_is_cancelled_flushed_and_closed)
{
	struct fi_op_msg send = {.msg = {&(struct iovec){scratch(MIB), MIB},
					 NULL, 1, 0, CTX(1), 0}};
	struct fid_cntr *one, *two, *done;
	struct fi_deferred_work *queued[3];

	node_pair(&a, &b, OPTS(CAPS));
	send.ep = a->ep;
	one = counter(a);
	two = counter(a);
	done = counter(a);
	for (size_t i = 0; i < 3; i++) {
		queued[i] = work(FI_OP_SEND, &send, i < 2 ? one : two, 1, done);
		check_ok(control(a, FI_QUEUE_WORK, queued[i]));
	}
	check_ok(control(a, FI_CANCEL_WORK, queued[0]));
	check_eq(control(a, FI_CANCEL_WORK, queued[0]), -FI_ENOENT);
	check_eq(fi_close(&one->fid), -FI_EBUSY);
	check_ok(control(a, FI_FLUSH_WORK, queued[0]));
	check_ok(fi_close(&one->fid));
	check_eq(fi_close(&two->fid), -FI_EBUSY);
	check_ok(control(a, FI_FLUSH_WORK, NULL));
	check_eq(control(a, FI_CANCEL_WORK, queued[2]), -FI_ENOENT);

	check_eq(control(a, FI_QUEUE_WORK, NULL), -FI_EINVAL);
	check_eq(control(b, FI_QUEUE_WORK, queued[2]), -FI_EINVAL);
	check_eq(control(a, FI_QUEUE_WORK,
			 work(FI_OP_RECV, &send, two, 1, done)),
		 -FI_ENOSYS);
	send.msg.addr = 100;
	QUEUE(a, FI_OP_SEND, &send, two, 0, done);
	expect_error(a->tx_cq, CTX(1), FI_EINVAL);
	check_eq(fi_cntr_readerr(done), 1);

	/* This one starts, and never meets a receive. */
	send.msg.addr = a->peer;
	QUEUE(a, FI_OP_SEND, &send, two, 0, done);
	expect_quiet(a->tx_cq);
	check_ok(fi_close(&two->fid));
	check_eq(fi_close(&done->fid), -FI_EBUSY);
	node_close_endpoint(a);
	check_ok(fi_close(&done->fid));
}

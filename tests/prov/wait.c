/* SPDX-License-Identifier: BSD-2-Clause OR GPL-2.0-only */
/* Blocking calls, wait descriptors and automatic progress. */
#include "support/harness.h"
#include <poll.h>
#include <pthread.h>
#include <signal.h>

/* A wait that spins would use all of this time; a quarter is allowed. */
#define BLOCKED_MS 300

static const enum fi_wait_obj objects[] = {FI_WAIT_UNSPEC, FI_WAIT_FD,
					   FI_WAIT_YIELD};

static struct node *a, *b;

SUITE(wait);

Test(wait, a_time_out_takes_its_time)
{
	struct fi_cq_tagged_entry entry;
	uint64_t start;

	for (size_t i = 0; i < LENGTH(objects); i++) {
		a = node_open(OPTS(.wait = objects[i], .counters = true));
		check_eq(fi_cq_sread(a->rx_cq, &entry, 1, NULL, 0), -FI_EAGAIN);
		start = now_ms();
		check_eq(fi_cq_sread(a->rx_cq, &entry, 1, NULL, 20),
			 -FI_EAGAIN);
		check(now_ms() - start >= 19);
		check_eq(fi_cntr_wait(a->cntr[CNTR_RECV], 1, 20),
			 -FI_ETIMEDOUT);
		check(now_ms() - start >= 39);
	}
}

static void *disturb(void *arg)
{
	sleep_ms(20);
	check_ok(fi_cq_signal(a->rx_cq));
	sleep_ms(20);
	check_ok(fi_cntr_add(a->cntr[CNTR_SEND], 2));
	return NULL;
}

static void *raise_errors(void *stop)
{
	while (!*(_Atomic bool *) stop) {
		sleep_ms(10);
		check_ok(fi_cntr_adderr(a->cntr[CNTR_SEND], 1));
	}
	return NULL;
}

Test(wait, another_thread_can_end_it)
{
	struct fi_cq_tagged_entry entry;
	pthread_t thread;
	_Atomic bool stop;
	ssize_t ret;

	for (size_t i = 0; i < LENGTH(objects); i++) {
		a = node_open(OPTS(.wait = objects[i], .counters = true));
		check_ok(pthread_create(&thread, NULL, disturb, NULL));
		ret = fi_cq_sread(a->rx_cq, &entry, 1, NULL, -1);
		check(ret == -FI_EAGAIN || ret == -FI_ECANCELED);
		check_ok(fi_cntr_wait(a->cntr[CNTR_SEND], 2, -1));
		check_ok(pthread_join(thread, NULL));

		stop = false;
		check_ok(pthread_create(&thread, NULL, raise_errors, &stop));
		check_eq(fi_cntr_wait(a->cntr[CNTR_SEND], 3, -1), -FI_EAVAIL);
		stop = true;
		check_ok(pthread_join(thread, NULL));
	}
}

/* Reads one entry, sleeping in poll as fi_poll(3) prescribes. */
static void read_by_descriptor(struct node *node, struct fid_cq *cq)
{
	struct pollfd waiting = {.events = POLLIN};
	struct fi_cq_err_entry entry;
	struct fid *fid = &cq->fid;

	check_ok(fi_control(fid, FI_GETWAIT, &waiting.fd));
	while (!poll_entry(cq, &entry, NULL)) {
		if (!fi_trywait(node->fabric, &fid, 1))
			check_eq(poll(&waiting, 1, patience_ms()), 1);
	}
	check_ok(entry.err);
}

static void read_blocking(struct node *node, struct fid_cq *cq)
{
	struct fi_cq_tagged_entry entry;

	if (node->opts.wait == FI_WAIT_FD && random_below(2))
		read_by_descriptor(node, cq);
	else
		check_eq(fi_cq_sread(cq, &entry, 1, NULL, patience_ms()), 1);
}

/* Makes first contact late, then sends and writes once more, each late too. */
static void latecomer(struct channel *parent, void *arg)
{
	uint64_t key;

	a = node_open(OPTS(.selective = true, .counters = true));
	node_connect(a, parent);
	key = channel_swap(parent, 0);
	for (int i = 0; i < 2; i++) {
		sleep_ms(BLOCKED_MS / 3);
		post(fi_inject(a->ep, "x", 1, a->peer));
		expect_count(a->cntr[CNTR_SEND], i + 1);
		channel_barrier(parent);
	}
	sleep_ms(BLOCKED_MS / 3);
	post(fi_inject_write(a->ep, "y", 1, a->peer, 0, key));
	channel_barrier(parent);
}

static bool sleeps(enum fi_wait_obj wait, enum fi_progress mode,
		   enum memory memory)
{
	struct channel *child = child_start(latecomer, NULL);
	struct fi_cq_tagged_entry entry;
	struct region *region;
	uint64_t cpu, start;
	bool was_idle;
	char in;

	note("wait object %d, progress %d", wait, mode);
	b = node_open(OPTS(.wait = wait, .progress = mode, .counters = true));
	region = region_open(b, memory, 8, REMOTE_ACCESS);
	node_connect(b, child);
	channel_swap(child, region->key);
	cpu = cpu_ms();
	start = now_ms();
	for (int i = 0; i < 2; i++) {
		post(fi_recv(b->ep, &in, 1, NULL, FI_ADDR_UNSPEC, NULL));
		if (wait == FI_WAIT_FD)
			read_by_descriptor(b, b->rx_cq);
		else
			check_eq(fi_cq_sread(b->rx_cq, &entry, 1, NULL,
					     patience_ms()),
				 1);
		channel_barrier(child);
	}
	check_ok(fi_cntr_wait(b->cntr[CNTR_REMOTE_WRITE], 1, patience_ms()));
	check_eq(*(char *) region->buf, 'y');
	check(now_ms() - start < (uint64_t) patience_ms());
	was_idle = cpu_ms() - cpu < (now_ms() - start) / 4;
	channel_barrier(child);
	harness_fini();
	return was_idle;
}

/* A virtual machine may count time that its host took away as the process's.
 * A wait that spins fails every try. */
static void check_sleeps(enum fi_wait_obj wait, enum fi_progress mode,
			 enum memory memory)
{
	for (int tries = 1; !sleeps(wait, mode, memory); tries++)
		check(tries < 10);
}

Test(wait, sleepers_use_no_cpu_and_a_peer_wakes_them)
{
	check_sleeps(FI_WAIT_UNSPEC, FI_PROGRESS_MANUAL, MEMORY_MAPPED);
	check_sleeps(FI_WAIT_FD, FI_PROGRESS_MANUAL, MEMORY_HEAP);
	check_sleeps(FI_WAIT_UNSPEC, FI_PROGRESS_AUTO, MEMORY_HEAP);
	check_sleeps(FI_WAIT_FD, FI_PROGRESS_AUTO, MEMORY_MAPPED);
}

MEMORY_TEST(wait, the_descriptor_of_a_counter_shows_a_remote_write)
{
	struct pollfd waiting = {.events = POLLIN};
	struct fid_cntr *cntr;
	struct fid *fid;
	uint64_t key;

	node_pair(&a, &b, OPTS(.wait = FI_WAIT_FD, .counters = true));
	key = region_open(b, memory, 8, REMOTE_ACCESS)->key;
	cntr = b->cntr[CNTR_REMOTE_WRITE];
	fid = &cntr->fid;
	check_ok(fi_control(fid, FI_GETWAIT, &waiting.fd));
	node_drive(b, false);
	for (uint64_t i = 0; i < 5; i++) {
		wait_until(fi_cntr_read(cntr) == i &&
			   !fi_trywait(b->fabric, &fid, 1));
		post(fi_inject_write(a->ep, "x", 1, a->peer, 0, key));
		wait_until(poll(&waiting, 1, 0) == 1);
	}
}

Test(wait, trywait_refuses_while_there_are_entries)
{
	struct fid *fids[2];

	node_pair(&a, &b, OPTS(.wait = FI_WAIT_FD, .counters = true));
	fids[0] = &b->tx_cq->fid;
	fids[1] = &b->rx_cq->fid;
	post(fi_recv(b->ep, NULL, 0, NULL, FI_ADDR_UNSPEC, NULL));
	post(fi_inject(a->ep, NULL, 0, a->peer));
	expect_count(b->cntr[CNTR_RECV], 1);
	check_eq(fi_trywait(b->fabric, fids, 2), -FI_EAGAIN);
	expect_done(b->rx_cq, NULL);
	check_ok(retry(fi_trywait(b->fabric, fids, 2)));
}

/* Both ends sleep for every completion: one lost wake-up stalls them. */
static void rally(struct channel *channel, const struct node_opts *opts,
		  bool serves)
{
	enum {
		MAX = 300 * KIB
	};
	struct node *node = node_open(opts);
	char *out = scratch(MAX), *in = scratch(MAX);
	uint64_t start;

	node_connect(node, channel);
	for (int turn = serves; turn < 400 + serves; turn++) {
		start = now_ms();
		if (!random_below(4))
			sleep_ms(1);
		if (turn % 2)
			post(send_with(node, out, random_len(MAX), NULL,
				       random_below(2) ? FI_DELIVERY_COMPLETE :
							 0));
		else
			post(recv_with(node, in, MAX, NULL, 0));
		read_blocking(node, turn % 2 ? node->tx_cq : node->rx_cq);
		check(now_ms() - start < (uint64_t) patience_ms());
	}
	channel_barrier(channel);
}

static void return_rally(struct channel *parent, void *opts)
{
	rally(parent, opts, false);
}

Test(wait, no_wake_up_is_lost)
{
	for (size_t i = 0; i < 4; i++) {
		struct node_opts opts = {
			.wait = objects[i % 2],
			.progress =
				i < 2 ? FI_PROGRESS_MANUAL : FI_PROGRESS_AUTO,
			.threading = i % 3 ? FI_THREAD_SAFE : FI_THREAD_DOMAIN,
		};

		note("round %zu", i);
		rally(child_start(return_rally, &opts), &opts, true);
		harness_fini();
	}
}

Test(wait, automatic_progress_serves_a_target_that_makes_no_call)
{
	__uint128_t one = 1, old = 1;
	char *in = scratch(MIB);
	struct region *region;

	a = node_open(OPTS(0));
	b = node_open(OPTS(.progress = FI_PROGRESS_AUTO,
			   .threading = FI_THREAD_DOMAIN));
	a->peer = node_insert(a, b);
	region = region_open(b, MEMORY_HEAP, MIB, REMOTE_ACCESS);
	post(fi_recv(b->ep, region->buf, MIB, NULL, FI_ADDR_UNSPEC, NULL));
	node_drive(b, false);

	post(fi_fetch_atomic(a->ep, &one, 1, NULL, &old, NULL, a->peer, 0,
			     region->key, FI_UINT128, FI_SUM, NULL));
	expect_done(a->tx_cq, NULL);
	check(old == 0);
	post(send_with(a, patterned(MIB, 1), MIB, NULL, FI_DELIVERY_COMPLETE));
	expect_done(a->tx_cq, NULL);
	sleep_ms(50);
	post(read_with(a, in, MIB, 0, region->key, NULL, 0));
	expect_done(a->tx_cq, NULL);
	check_pattern(in, MIB, 1);
}

Test(wait, automatic_progress_serves_a_sender_that_makes_no_call)
{
	char *in = scratch(8 * MIB);

	path_also_disable("mte,cma");
	node_pair(&a, &b, OPTS(.progress = FI_PROGRESS_AUTO));
	drive_nothing();
	post(fi_send(a->ep, patterned(8 * MIB, 1), 8 * MIB, NULL, a->peer,
		     NULL));
	post(fi_recv(b->ep, in, 8 * MIB, NULL, FI_ADDR_UNSPEC, NULL));
	expect_done(b->rx_cq, NULL);
	check_pattern(in, 8 * MIB, 1);
}

Test(wait, a_threshold_is_the_value_of_cond)
{
	struct fi_cq_attr attr = {.format = FI_CQ_FORMAT_CONTEXT,
				  .wait_obj = FI_WAIT_UNSPEC,
				  .wait_cond = FI_CQ_COND_THRESHOLD};
	struct node *node = node_open(OPTS(0));
	struct fi_cq_entry entries[4];
	struct fid_cq *cq;
	struct fid_ep *ep;
	uint64_t start;
	fi_addr_t peer;

	check_ok(fi_cq_open(node->domain, &attr, &cq, NULL));
	check_ok(fi_endpoint(node->domain, node->info, &ep, NULL));
	check_ok(fi_ep_bind(ep, &node->av->fid, 0));
	check_ok(fi_ep_bind(ep, &cq->fid, FI_TRANSMIT | FI_RECV));
	check_ok(fi_enable(ep));
	/* After a first contact, a send completes in its call. */
	peer = node_insert(node, node);
	post(fi_send(ep, NULL, 0, NULL, peer, NULL));
	wait_until(fi_cq_read(cq, entries, 1) == 1);
	post(fi_send(ep, NULL, 0, NULL, peer, NULL));
	start = now_ms();
	check_eq(fi_cq_sread(cq, entries, 4, CTX(2), 300), 1);
	check(now_ms() - start >= 299);
	check_ok(fi_close(&ep->fid));
	check_ok(fi_close(&cq->fid));
}

static void send_burst(struct node *sender, int count)
{
	for (int i = 0; i < count; i++) {
		post(fi_recv(b->ep, NULL, 0, NULL, FI_ADDR_UNSPEC, NULL));
		post(fi_inject(sender->ep, NULL, 0, sender->peer));
		expect_done(b->rx_cq, NULL);
	}
}

/* A receiver polls the rings of a few busy senders, who then do not wake it. */
Test(wait, a_sender_that_others_crowded_out_still_wakes_it)
{
	struct pollfd wait = {.events = POLLIN};
	struct node *senders[18];
	struct fid *cq;

	if (!path_is("ring"))
		cr_skip_test("this is about rings");
	b = node_open(OPTS(.wait = FI_WAIT_FD));
	cq = &b->rx_cq->fid;
	check_ok(fi_control(cq, FI_GETWAIT, &wait.fd));
	for (size_t i = 0; i < LENGTH(senders); i++) {
		senders[i] = node_open(OPTS(0));
		senders[i]->peer = node_insert(senders[i], b);
		node_drive(senders[i], false);
		send_burst(senders[i], 1);
	}
	send_burst(senders[0], 20);
	send_burst(senders[1], 20);
	for (int i = 0; i < 50000; i++)
		progress();
	for (size_t i = LENGTH(senders); i-- > 0;)
		send_burst(senders[i], 20);

	post(fi_recv(b->ep, NULL, 0, NULL, FI_ADDR_UNSPEC, NULL));
	do {
		while (fi_trywait(b->fabric, &cq, 1))
			progress();
	} while (poll(&wait, 1, 50));
	check_ok(fi_inject(senders[0]->ep, NULL, 0, senders[0]->peer));
	check_eq(poll(&wait, 1, patience_ms()), 1);
	expect_done(b->rx_cq, NULL);
}

static void on_signal(int number)
{
}

struct reader {
	pthread_t thread;
	struct fid_eq *eq; /* NULL: it reads the CQ */
	_Atomic bool returned;
};

static void *read_for_ever(void *arg)
{
	struct fi_cq_tagged_entry entry;
	struct reader *reader = arg;
	sigset_t mask;
	uint32_t type;

	check_eq(reader->eq ? fi_eq_sread(reader->eq, &type, &entry,
					  sizeof(entry), -1, 0) :
			      fi_cq_sread(a->rx_cq, &entry, 1, NULL, -1),
		 -FI_EAGAIN);
	check_ok(pthread_sigmask(SIG_BLOCK, NULL, &mask));
	check(!sigismember(&mask, SIGUSR1));
	reader->returned = true;
	return NULL;
}

/* A signal may come before the call, so it is repeated. */
static void interrupt(struct reader *reader)
{
	struct sigaction action = {.sa_handler = on_signal,
				   .sa_flags = SA_RESTART};

	check_ok(sigaction(SIGUSR1, &action, NULL));
	drive_nothing();
	for (int ms = 0; !reader->returned; ms += 10) {
		check(ms < patience_ms());
		pthread_kill(reader->thread, SIGUSR1);
		sleep_ms(10);
	}
	check_ok(pthread_join(reader->thread, NULL));
}

/* The first thread sleeps on the descriptor, and the second behind it. */
Test(wait, a_signal_ends_the_read_of_a_cq_in_that_thread_alone)
{
	for (size_t i = 0; i < LENGTH(objects); i++) {
		struct reader readers[2] = {0};

		a = node_open(
			OPTS(.wait = objects[i], .threading = FI_THREAD_SAFE));
		for (size_t k = 0; k < LENGTH(readers); k++) {
			check_ok(pthread_create(&readers[k].thread, NULL,
						read_for_ever, &readers[k]));
			sleep_ms(10);
		}
		interrupt(&readers[1]);
		check(!readers[0].returned);
		interrupt(&readers[0]);
	}
}

Test(wait, a_signal_ends_the_read_of_an_eq)
{
	struct fi_eq_attr attr = {.wait_obj = FI_WAIT_UNSPEC};
	struct reader reader = {0};

	a = node_open(OPTS(0));
	check_ok(fi_eq_open(a->fabric, &attr, &reader.eq, NULL));
	check_ok(pthread_create(&reader.thread, NULL, read_for_ever, &reader));
	interrupt(&reader);
	check_ok(fi_close(&reader.eq->fid));
}

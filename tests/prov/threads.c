/* SPDX-License-Identifier: BSD-2-Clause OR GPL-2.0-only */
#include "support/harness.h"
#include <pthread.h>
#include <rdma/fi_collective.h>
#include <stdatomic.h>

#define THREADS 4
#define ROUNDS	repeats(200)
#define MAX_LEN (40 * KIB)

struct worker {
	pthread_t thread;
	uint64_t number;
	struct node *from, *to;
	struct region *total;
};

static struct worker workers[THREADS];
static struct node *a, *b;

SUITE(threads);

/* Any thread may reap any entry; its context is a flag for the owner. */
static void reap(struct fid_cq *cq)
{
	struct fi_cq_err_entry entry;

	while (poll_entry(cq, &entry, NULL)) {
		check_ok(entry.err);
		check(!atomic_exchange((atomic_bool *) entry.op_context, true));
	}
}

static void await(const struct worker *worker, atomic_bool *done)
{
	wait_until((reap(worker->from->tx_cq), reap(worker->to->rx_cq), *done));
	*done = false;
}

static void *work(void *arg)
{
	const struct worker *worker = arg;
	struct node *from = worker->from, *to = worker->to;
	char *out = scratch(MAX_LEN), *in = scratch(MAX_LEN);
	atomic_bool sent = false, received = false;
	uint64_t one = 1, old;

	random_stream(worker->number + 1);
	node_drive(from, true);
	node_drive(to, true);
	for (size_t round = 0; round < ROUNDS; round++) {
		uint64_t id = random_u64() | 1;
		size_t len = random_len(MAX_LEN);

		post(fi_tsend(from->ep, fill(out, len, id), len, NULL,
			      from->peer, worker->number, &sent));
		post(fi_trecv(to->ep, in, len, NULL, FI_ADDR_UNSPEC,
			      worker->number, 0, &received));
		await(worker, &received);
		await(worker, &sent);
		check_pattern(in, len, id);
		post(fi_fetch_atomic(from->ep, &one, 1, NULL, &old, NULL,
				     from->peer, 0, worker->total->key,
				     FI_UINT64, FI_SUM, &sent));
		await(worker, &sent);
	}
	return NULL;
}

static void start_workers(void)
{
	drive_nothing();
	for (size_t i = 0; i < THREADS; i++) {
		workers[i].number = i;
		check_ok(pthread_create(&workers[i].thread, NULL, work,
					&workers[i]));
	}
}

static void join_workers(uint64_t adds_to_each_total)
{
	for (size_t i = 0; i < THREADS; i++)
		check_ok(pthread_join(workers[i].thread, NULL));
	for (size_t i = 0; i < THREADS; i++)
		check_eq(*(uint64_t *) workers[i].total->buf,
			 adds_to_each_total);
	harness_fini();
}

/* Objects come and go on the same domain while the data flows. */
static void churn(void)
{
	for (size_t round = 0; round < repeats(20); round++) {
		struct node *extra =
			node_open(OPTS(.domain_of = b, .share_av = true));
		fi_addr_t addr = node_insert(a, extra);

		region_open(extra, round % 2 ? MEMORY_HEAP : MEMORY_MAPPED, MIB,
			    REMOTE_ACCESS);
		check_ok(fi_av_remove(a->av, &addr, 1, 0));
		node_close(extra);
	}
}

MEMORY_TEST(threads, safe_lets_them_share_everything)
{
	for (int automatic = 0; automatic < 2; automatic++) {
		struct region *total;

		node_pair(&a, &b,
			  OPTS(.threading = FI_THREAD_SAFE,
			       .progress = automatic ? FI_PROGRESS_AUTO :
						       FI_PROGRESS_MANUAL));
		total = region_open(b, memory, 8, REMOTE_ACCESS);
		for (size_t i = 0; i < THREADS; i++)
			workers[i] = (struct worker){
				.from = a, .to = b, .total = total};
		start_workers();
		churn();
		join_workers(THREADS * ROUNDS);
	}
}

MEMORY_TEST(threads, weaker_levels_let_them_share_a_domain)
{
	static const enum fi_threading levels[] = {
		FI_THREAD_FID, FI_THREAD_ENDPOINT, FI_THREAD_COMPLETION};

	for (size_t level = 0; level < LENGTH(levels); level++) {
		struct node_opts opts = {.threading = levels[level],
					 .share_av = true};
		struct region *total;

		node_pair(&a, &b, OPTS(.threading = levels[level]));
		check_eq(a->info->domain_attr->threading, levels[level]);
		total = region_open(b, memory, 8, REMOTE_ACCESS);
		for (struct worker *each = workers; each < workers + THREADS;
		     each++) {
			opts.domain_of = a;
			each->from = node_open(&opts);
			opts.domain_of = b;
			each->to = node_open(&opts);
			each->from->peer = node_insert(each->from, each->to);
			each->total = total;
		}
		start_workers();
		join_workers(THREADS * ROUNDS);
	}
}

MEMORY_TEST(threads, domain_lets_each_have_its_own)
{
	for (struct worker *each = workers; each < workers + THREADS; each++) {
		node_pair(&each->from, &each->to,
			  OPTS(.threading = FI_THREAD_DOMAIN));
		each->total = region_open(each->to, memory, 8, REMOTE_ACCESS);
	}
	start_workers();
	join_workers(ROUNDS);
}

static void *come_and_go(void *arg)
{
	struct node_opts opts = {
		.domain_of = a, .share_av = true, .threading = FI_THREAD_SAFE};
	struct worker *worker = arg;
	struct node *nodes[2];

	for (int round = 0; round < 5; round++) {
		for (int i = 0; i < 2; i++)
			nodes[i] = node_open(&opts);
		nodes[0]->peer = node_insert(nodes[0], nodes[1]);
		worker->total = region_open(
			nodes[1], round % 2 ? MEMORY_HEAP : MEMORY_MAPPED, 8,
			REMOTE_ACCESS);
		check_delivery(nodes[0], nodes[1], round % 2 ? 8 : 100 * KIB);
		post(write_with(nodes[0], patterned(8, 1), 8, 0,
				worker->total->key, NULL, 0));
		expect_done(nodes[0]->tx_cq, NULL);
		check_pattern(worker->total->buf, 8, 1);
		check_ok(fi_av_remove(a->av, &nodes[0]->peer, 1, 0));
		for (int i = 0; i < 2; i++)
			node_close(nodes[i]);
	}
	return NULL;
}

Test(threads, each_opens_uses_and_closes_its_own_on_one_domain)
{
	a = node_open(OPTS(.threading = FI_THREAD_SAFE));
	for (size_t i = 0; i < THREADS; i++)
		check_ok(pthread_create(&workers[i].thread, NULL, come_and_go,
					&workers[i]));
	for (size_t i = 0; i < THREADS; i++)
		check_ok(pthread_join(workers[i].thread, NULL));
}

static void *sleep_for_entry(void *cq)
{
	struct fi_cq_tagged_entry entry;

	check_eq(fi_cq_sread(cq, &entry, 1, NULL, -1), 1);
	return NULL;
}

Test(threads, sleepers_block_no_other_thread_and_all_wake)
{
	pthread_t sleepers[THREADS];

	node_pair(&a, &b, OPTS(.wait = FI_WAIT_UNSPEC));
	for (size_t i = 0; i < THREADS; i++)
		check_ok(pthread_create(&sleepers[i], NULL, sleep_for_entry,
					b->rx_cq));
	sleep_ms(30);
	check_delivery(b, a, MIB);
	for (size_t i = 0; i < THREADS; i++)
		post(fi_inject(a->ep, NULL, 0, a->peer));
	progress_for(30);
	for (size_t i = 0; i < THREADS; i++)
		post(fi_recv(b->ep, NULL, 0, NULL, FI_ADDR_UNSPEC, NULL));
	for (size_t i = 0; i < THREADS; i++)
		wait_until(!pthread_tryjoin_np(sleepers[i], NULL));
}

static atomic_uint controllers_left;

/* Everything that the data calls depend on comes, grows and goes. */
static void *control(void *arg)
{
	const struct worker *worker = arg;
	struct address address = node_address(worker->to);
	struct fid_domain *domain = a->domain;
	uint64_t key = (worker->number + 1) << 32;
	struct fid_cntr *cntr;
	struct fid_mr *mr;
	struct fid_ep *ep;
	fi_addr_t index;
	void *buf;

	for (size_t round = 0; round < ROUNDS; round++) {
		check_ok(a->npu->mem_alloc(domain, KIB, 0, &buf));
		check_ok(fi_mr_reg(domain, buf, KIB, REMOTE_ACCESS, 0, key, 0,
				   &mr, NULL));
		check_ok(fi_cntr_open(domain, &(struct fi_cntr_attr){0}, &cntr,
				      NULL));
		check_ok(fi_mr_bind(mr, &cntr->fid, FI_REMOTE_WRITE));
		check_ok(fi_endpoint(domain, a->info, &ep, NULL));
		check_ok(fi_ep_bind(ep, &a->av->fid, 0));
		check_ok(fi_ep_bind(ep, &a->tx_cq->fid, FI_TRANSMIT | FI_RECV));
		check_ok(fi_enable(ep));
		check_ok(fi_getname(&ep->fid, address.bytes, &address.len));
		check_eq(fi_av_insert(a->av, address.bytes, 1, &index, 0, NULL),
			 1);
		/* The lowest that is free, and the first is the peer's. */
		check(index > 0 && index <= THREADS);
		check_ok(fi_av_remove(a->av, &index, 1, 0));
		check_ok(fi_close(&ep->fid));
		check_ok(fi_close(&mr->fid));
		check_ok(fi_close(&cntr->fid));
		check_ok(a->npu->mem_free(domain, buf));
	}
	controllers_left--;
	return NULL;
}

Test(threads, control_calls_need_no_serialising)
{
	uint64_t one = 1, old, sum = 0;
	struct region *total;

	node_pair(&a, &b, OPTS(.threading = FI_THREAD_DOMAIN));
	total = region_open(b, MEMORY_MAPPED, sizeof(sum), REMOTE_ACCESS);
	controllers_left = THREADS;
	for (size_t i = 0; i < THREADS; i++) {
		workers[i] = (struct worker){.number = i, .to = b};
		check_ok(pthread_create(&workers[i].thread, NULL, control,
					&workers[i]));
	}
	while (controllers_left) {
		check_delivery(a, b, random_len(MAX_LEN));
		check_delivery(b, a, 8);
		post(fi_fetch_atomic(a->ep, &one, 1, NULL, &old, NULL, a->peer,
				     0, total->key, FI_UINT64, FI_SUM, &old));
		expect_done(a->tx_cq, &old);
		check_eq(old, sum++);
	}
	for (size_t i = 0; i < THREADS; i++)
		check_ok(pthread_join(workers[i].thread, NULL));
}

#define SET_SIZE 16

static struct fid_av_set *sets[2];

/* Each thread has addresses of its own in the first set. */
static void *change_set(void *arg)
{
	const struct worker *worker = arg;

	for (size_t round = 0; round < 50 * ROUNDS; round++) {
		for (fi_addr_t addr = worker->number; addr < SET_SIZE;
		     addr += THREADS)
			check_ok(fi_av_set_insert(sets[0], addr));
		check_ok(fi_av_set_union(sets[1], sets[0]));
		check_ok(fi_av_set_intersect(sets[0], sets[0]));
		for (fi_addr_t addr = worker->number; addr < SET_SIZE;
		     addr += THREADS)
			check_ok(fi_av_set_remove(sets[0], addr));
		check_ok(fi_av_set_diff(sets[1], sets[0]));
	}
	return NULL;
}

Test(threads, safe_lets_them_share_av_sets)
{
	struct fi_av_set_attr attr = {.start_addr = FI_ADDR_NOTAVAIL,
				      .end_addr = FI_ADDR_NOTAVAIL};

	a = node_open(OPTS(.threading = FI_THREAD_SAFE));
	for (size_t i = 0; i < SET_SIZE; i++)
		node_insert(a, node_open(OPTS(.domain_of = a)));
	for (size_t i = 0; i < LENGTH(sets); i++)
		check_ok(fi_av_set(a->av, &attr, &sets[i], NULL));
	for (size_t i = 0; i < THREADS; i++) {
		workers[i].number = i;
		check_ok(pthread_create(&workers[i].thread, NULL, change_set,
					&workers[i]));
	}
	for (size_t i = 0; i < THREADS; i++)
		check_ok(pthread_join(workers[i].thread, NULL));
	for (fi_addr_t addr = 0; addr < SET_SIZE; addr++)
		check(fi_av_set_remove(sets[0], addr) < 0);
	for (size_t i = 0; i < LENGTH(sets); i++)
		check_ok(fi_close(&sets[i]->fid));
}

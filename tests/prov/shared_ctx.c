/* SPDX-License-Identifier: BSD-2-Clause OR GPL-2.0-only */
/* Transmit and receive contexts that several endpoints share. */
#include "support/harness.h"
#include <pthread.h>

#define MEMBERS 3
#define TAG	0x5aa4ed
#define LARGE	(16 * EAGER_SIZE)

static const size_t sizes[] = {0, 8, INJECT_SIZE + 1, LARGE};

/* The members share the contexts, and the domain and AV of host. */
static struct node *host, *members[MEMBERS];
static struct fid_stx *stx;
static struct fid_ep *srx;
/* An endpoint elsewhere. It knows member i as address i. */
static struct node *remote;
static fi_addr_t remote_addr;

SUITE(shared_ctx);

/* shared has FI_TRANSMIT, FI_RECV or both. */
static struct fi_info *info_sharing(uint64_t shared)
{
	struct fi_info *hints = hints_for(ALL_CAPS), *info;

	if (shared & FI_TRANSMIT)
		hints->ep_attr->tx_ctx_cnt = FI_SHARED_CONTEXT;
	if (shared & FI_RECV)
		hints->ep_attr->rx_ctx_cnt = FI_SHARED_CONTEXT;
	hints->domain_attr->threading = host->opts.threading;
	hints->domain_attr->mr_mode = FI_MR_ALLOCATED;
	hints->tx_attr->msg_order = hints->rx_attr->msg_order = FI_ORDER_SAS;
	check_ok(fi_getinfo(API_VERSION, NULL, NULL, 0, hints, &info));
	fi_freeinfo(hints);
	return info;
}

static struct node *open_disabled(uint64_t shared)
{
	return node_open_info(info_sharing(shared),
			      OPTS(.domain_of = host, .share_av = true,
				   .counters = host->opts.counters,
				   .disabled = true));
}

static struct node *open_member(uint64_t shared)
{
	struct node *member = open_disabled(shared);

	if (shared & FI_TRANSMIT)
		check_ok(fi_ep_bind(member->ep, &stx->fid, 0));
	if (shared & FI_RECV)
		check_ok(fi_ep_bind(member->ep, &srx->fid, 0));
	check_ok(fi_enable(member->ep));
	member->peer = remote_addr;
	return member;
}

static void open_all(uint64_t shared, struct node_opts *opts)
{
	struct fi_info *info;

	opts->av_type = FI_AV_TABLE;
	host = node_open(opts);
	remote = node_open(opts);
	/* So that the remote's index is not 0. */
	node_insert(host, host);
	remote_addr = node_insert(host, remote);
	info = info_sharing(FI_TRANSMIT | FI_RECV);
	check_ok(fi_stx_context(host->domain, info->tx_attr, &stx, NULL));
	check_ok(fi_srx_context(host->domain, info->rx_attr, &srx, NULL));
	fi_freeinfo(info);
	for (size_t i = 0; i < MEMBERS; i++) {
		members[i] = open_member(shared);
		check_eq(node_insert(remote, members[i]), i);
	}
}

static void close_member(size_t index)
{
	if (members[index])
		node_close(members[index]);
	members[index] = NULL;
}

static void close_all(void)
{
	for (size_t i = 0; i < MEMBERS; i++)
		close_member(i);
	check_ok(fi_close(&stx->fid));
	check_ok(fi_close(&srx->fid));
	harness_fini();
}

/* From the remote to a member, through the shared receive context. */
static void check_shared_delivery(size_t index, size_t len)
{
	struct node receiver = {.ep = srx, .rx_cq = members[index]->rx_cq};

	note("%zu bytes to member %zu", len, index);
	remote->peer = index;
	check_delivery(remote, &receiver, len);
}

static void send_tagged(size_t index, size_t len, uint64_t tag, uint64_t id)
{
	post(fi_tsend(remote->ep, patterned(len, id), len, NULL, index, tag,
		      NULL));
}

/* Takes what send_tagged sent. */
static void expect_tagged(size_t index, size_t len, uint64_t tag, uint64_t id)
{
	char *in = scratch(len);

	post(fi_trecv(srx, in, len, NULL, FI_ADDR_UNSPEC, tag, 0, in));
	check_eq(expect_done(members[index]->rx_cq, in).len, len);
	check_pattern(in, len, id);
	expect_done(remote->tx_cq, NULL);
}

/* The member whose receive CQ gave an entry, or MEMBERS. */
static size_t poll_members(struct fi_cq_err_entry *entry)
{
	size_t i = 0;

	while (i < MEMBERS &&
	       !(members[i] && poll_entry(members[i]->rx_cq, entry, NULL)))
		i++;
	return i;
}

static void expect_all_quiet(void)
{
	struct fi_cq_err_entry entry;

	progress_for(10);
	check_eq(poll_members(&entry), MEMBERS);
}

/* An entry that no message caused has no endpoint, so any member may get it. */
static void expect_error_anywhere(void *context, int err)
{
	struct fi_cq_err_entry entry;

	wait_until(poll_members(&entry) < MEMBERS);
	check(entry.op_context == context);
	check_eq(entry.err, err);
}

static void post_tagged(void *buf, size_t len, uint64_t tag, void *context,
			uint64_t flags)
{
	struct fi_msg_tagged msg = {.msg_iov = &(struct iovec){buf, len},
				    .iov_count = !!buf,
				    .addr = FI_ADDR_UNSPEC,
				    .tag = tag,
				    .context = context};

	post(fi_trecvmsg(srx, &msg, flags | FI_COMPLETION));
}

/* Peeks until the message has come. Returns the member that reported it. */
static size_t peek(uint64_t tag, size_t len, void *context, uint64_t flags)
{
	struct waiter waiter = WAITER("a message to peek at");
	struct fi_cq_err_entry entry;
	size_t index;

	do {
		wait_step(&waiter);
		post_tagged(NULL, 0, tag, context, FI_PEEK | flags);
		wait_until((index = poll_members(&entry)) < MEMBERS);
		check(entry.op_context == context);
	} while (entry.err == FI_ENOMSG);
	check_ok(entry.err);
	check(entry.tag == tag && entry.len == len);
	return index;
}

Test(shared_ctx, getinfo_offers_them)
{
	struct fi_info *info;

	host = node_open(OPTS(0));
	info = info_sharing(FI_TRANSMIT | FI_RECV);
	check_eq(info->ep_attr->tx_ctx_cnt, FI_SHARED_CONTEXT);
	check_eq(info->ep_attr->rx_ctx_cnt, FI_SHARED_CONTEXT);
	check(info->domain_attr->max_ep_stx_ctx >= MEMBERS);
	check(info->domain_attr->max_ep_srx_ctx >= MEMBERS);
	fi_freeinfo(info);
}

static void check_both_ways(uint64_t shared)
{
	open_all(shared, OPTS(0));
	for (size_t i = 0; i < MEMBERS * LENGTH(sizes); i++) {
		size_t index = i % MEMBERS, len = sizes[i / MEMBERS];

		remote->peer = index;
		if (shared & FI_RECV)
			check_shared_delivery(index, len);
		else
			check_delivery(remote, members[index], len);
		check_delivery(members[index], remote, len);
	}
	expect_all_quiet();
	close_all();
}

Test(shared_ctx, a_completion_goes_to_the_cq_of_its_endpoint)
{
	check_both_ways(FI_TRANSMIT | FI_RECV);
	check_both_ways(FI_TRANSMIT);
	check_both_ways(FI_RECV);
}

Test(shared_ctx, each_endpoint_sends_under_its_own_name)
{
	struct fi_cq_err_entry entry;
	fi_addr_t source;
	char in[MEMBERS];

	open_all(FI_TRANSMIT | FI_RECV, OPTS(0));
	for (size_t i = 0; i < MEMBERS; i++)
		post(fi_inject(members[i]->ep, &"abc"[i], 1, remote_addr));
	for (size_t i = MEMBERS; i--;) {
		post(fi_recv(remote->ep, &in[i], 1, NULL, i, NULL));
		wait_until(poll_entry(remote->rx_cq, &entry, &source));
		check(!entry.err && source == i && in[i] == "abc"[i]);
	}
	close_all();
}

Test(shared_ctx, endpoints_of_one_context_reach_each_other)
{
	struct node receiver;

	open_all(FI_TRANSMIT | FI_RECV, OPTS(0));
	for (size_t to = 0; to < 2; to++) {
		receiver =
			(struct node){.ep = srx, .rx_cq = members[to]->rx_cq};
		members[0]->peer = node_insert(host, members[to]);
		for (size_t i = 0; i < LENGTH(sizes); i++)
			check_delivery(members[0], &receiver, sizes[i]);
	}
	close_all();
}

MEMORY_TEST(shared_ctx, rma_and_atomics_complete_at_their_endpoint)
{
	uint64_t one = 1, old;
	struct region *region;

	open_all(FI_TRANSMIT, OPTS(0));
	region = region_open(remote, memory, 8 + LARGE, REMOTE_ACCESS);
	for (size_t i = 0; i < MEMBERS; i++) {
		struct node *member = members[i];
		char *in = scratch(LARGE);

		post(write_with(member, patterned(LARGE, i + 1), LARGE, 8,
				region->key, CTX(1),
				FI_COMPLETION | FI_DELIVERY_COMPLETE));
		expect_done(member->tx_cq, CTX(1));
		post(read_with(member, in, LARGE, 8, region->key, CTX(2),
			       FI_COMPLETION));
		expect_done(member->tx_cq, CTX(2));
		check_pattern(in, LARGE, i + 1);
		post(fi_fetch_atomic(member->ep, &one, 1, NULL, &old, NULL,
				     remote_addr, 0, region->key, FI_UINT64,
				     FI_SUM, CTX(3)));
		expect_done(member->tx_cq, CTX(3));
		check_eq(old, i);
	}
	close_all();
}

Test(shared_ctx, each_endpoint_counts_its_own_operations)
{
	open_all(FI_TRANSMIT | FI_RECV, OPTS(.counters = true));
	for (size_t i = 0; i < MEMBERS; i++) {
		for (size_t round = 0; round < i; round++) {
			check_shared_delivery(i, sizes[round + 2]);
			check_delivery(members[MEMBERS - 1 - i], remote, 8);
		}
	}
	for (size_t i = 0; i < MEMBERS; i++) {
		expect_count(members[i]->cntr[CNTR_RECV], i);
		expect_count(members[i]->cntr[CNTR_SEND], MEMBERS - 1 - i);
	}
	close_all();
}

Test(shared_ctx, receives_are_taken_in_order_by_any_endpoint)
{
	char *in = scratch(2 * MEMBERS);

	open_all(FI_RECV, OPTS(0));
	for (size_t i = 0; i < 2 * MEMBERS; i++)
		post(fi_recv(srx, &in[i], 1, NULL, FI_ADDR_UNSPEC, &in[i]));
	for (size_t i = 0; i < 2 * MEMBERS; i++) {
		size_t index = (2 * i + 1) % MEMBERS;

		post(fi_inject(remote->ep, &"abcdef"[i], 1, index));
		expect_done(members[index]->rx_cq, &in[i]);
		check_eq(in[i], "abcdef"[i]);
	}
	close_all();
}

Test(shared_ctx, an_unexpected_message_remembers_its_endpoint)
{
	const size_t count = MEMBERS * LENGTH(sizes);

	open_all(FI_RECV, OPTS(0));
	for (size_t i = 0; i < count; i++)
		send_tagged(i % MEMBERS, sizes[i / MEMBERS], i, i + 1);
	expect_all_quiet();
	for (size_t i = count; i--;)
		expect_tagged(i % MEMBERS, sizes[i / MEMBERS], i, i + 1);
	close_all();
}

Test(shared_ctx, truncation_is_reported_at_the_endpoint)
{
	char *in = scratch(8);

	open_all(FI_RECV, OPTS(0));
	post_tagged(in, 8, TAG, in, 0);
	send_tagged(2, 20, TAG, 1);
	check_eq(expect_error(members[2]->rx_cq, in, FI_ETRUNC).olen, 12);
	check_pattern(in, 8, 1);
	close_all();
}

Test(shared_ctx, one_multi_receive_buffer_serves_all_endpoints)
{
	const size_t len = 64, count = 2 * MEMBERS;
	char *buffer = scratch(count * len);
	struct fi_cq_err_entry entry;

	open_all(FI_RECV, OPTS(0));
	check_ok(fi_setopt(&srx->fid, FI_OPT_ENDPOINT, FI_OPT_MIN_MULTI_RECV,
			   &len, sizeof(len)));
	for (size_t i = 0; i < count; i++) {
		post(fi_inject(remote->ep, patterned(len, i + 1), len,
			       (i + 1) % MEMBERS));
		/* The first message is unexpected. */
		if (!i) {
			expect_all_quiet();
			post(recv_with(&(struct node){.ep = srx}, buffer,
				       count * len, buffer,
				       FI_MULTI_RECV | FI_COMPLETION));
		}
		entry = expect_done(members[(i + 1) % MEMBERS]->rx_cq, buffer);
		check(entry.buf == buffer + i * len && entry.len == len);
		check_pattern(entry.buf, len, i + 1);
		check(i == count - 1 || !(entry.flags & FI_MULTI_RECV));
	}
	if (!(entry.flags & FI_MULTI_RECV))
		wait_until(poll_members(&entry) < MEMBERS);
	check(entry.flags & FI_MULTI_RECV && entry.op_context == buffer);
	check_shared_delivery(1, 8);
	close_all();
}

Test(shared_ctx, peek_and_claim_are_reported_at_the_endpoint)
{
	struct fi_context context;

	open_all(FI_RECV, OPTS(0));
	for (size_t i = 0; i < LENGTH(sizes); i++) {
		size_t index = (i + 1) % MEMBERS, len = sizes[i];
		char *in = scratch(len);

		send_tagged(index, len, TAG, i + 1);
		check_eq(peek(TAG, len, &context, 0), index);
		check_eq(peek(TAG, len, &context, FI_CLAIM), index);
		post_tagged(NULL, 0, TAG, CTX(1), FI_PEEK);
		expect_error_anywhere(CTX(1), FI_ENOMSG);
		post_tagged(in, len, TAG, &context, FI_CLAIM);
		check_eq(expect_done(members[index]->rx_cq, &context).len, len);
		check_pattern(in, len, i + 1);
		expect_done(remote->tx_cq, NULL);
	}
	expect_all_quiet();
	close_all();
}

Test(shared_ctx, a_cancelled_receive_is_reported_once)
{
	char *in = scratch(8);

	open_all(FI_RECV, OPTS(0));
	for (size_t i = 0; i < MEMBERS; i++) {
		post_tagged(in, 8, TAG, in, 0);
		check_ok(fi_cancel(&srx->fid, in));
		expect_error_anywhere(in, FI_ECANCELED);
		send_tagged(i, 8, TAG, 1);
		expect_all_quiet();
		expect_tagged(i, 8, TAG, 1);
		/* The next report must find a CQ that is still open. */
		close_member(i);
	}
	check_zero(in, 8);
	close_all();
}

Test(shared_ctx, a_directed_receive_takes_its_peer_at_any_endpoint)
{
	struct fi_cq_err_entry entry;
	fi_addr_t other_addr, source;
	struct node *other;
	char in;

	open_all(FI_RECV, OPTS(0));
	other = node_open(OPTS(0));
	other_addr = node_insert(host, other);
	post(fi_tinject(other->ep, "o", 1, node_insert(other, members[1]),
			TAG));
	for (size_t i = 0; i < MEMBERS; i++) {
		in = 0;
		post(fi_trecv(srx, &in, 1, NULL, remote_addr, TAG, 0, &in));
		expect_all_quiet();
		post(fi_tinject(remote->ep, "r", 1, i, TAG));
		wait_until(poll_entry(members[i]->rx_cq, &entry, &source));
		check(!entry.err && source == remote_addr && in == 'r');
	}
	post(fi_trecv(srx, &in, 1, NULL, other_addr, TAG, 0, &in));
	wait_until(poll_entry(members[1]->rx_cq, &entry, &source));
	check(!entry.err && source == other_addr && in == 'o');
	close_all();
}

/* Only the member that closes has had a channel to the peer. */
Test(shared_ctx, a_directed_receive_fails_with_its_peer_after_a_member_closes)
{
	struct channel *child = child_start(connect_and_idle, NULL);
	struct fi_cq_err_entry entry;

	open_all(FI_RECV, OPTS(0));
	post(fi_trecv(srx, scratch(8), 8, NULL, node_connect(host, child), TAG,
		      0, CTX(1)));
	channel_barrier(child);
	expect_all_quiet();
	close_member(0);
	expect_all_quiet();
	child_kill(child);
	wait_until(poll_members(&entry) < MEMBERS);
	check(entry.op_context == CTX(1));
	/* It may have died before the next member's call was answered. */
	check(entry.err == FI_ECONNRESET || entry.err == FI_ECONNREFUSED);
	expect_all_quiet();
	close_all();
}

Test(shared_ctx, the_contexts_outlive_an_endpoint)
{
	char *in = scratch(8);

	open_all(FI_TRANSMIT | FI_RECV, OPTS(0));
	for (size_t i = 0; i < MEMBERS; i++)
		check_shared_delivery(i, 8);
	post_tagged(in, 8, TAG, in, 0);
	send_tagged(2, LARGE, 2, 2);
	post(send_with(members[1], patterned(LARGE, 3), LARGE, CTX(3),
		       FI_COMPLETION));
	progress_for(5);
	close_member(0);

	/* The receive, the unexpected message and the send are all still there.
	 */
	expect_tagged(2, LARGE, 2, 2);
	send_tagged(1, 8, TAG, 1);
	expect_done(members[1]->rx_cq, in);
	expect_done(remote->tx_cq, NULL);
	check_pattern(in, 8, 1);
	in = scratch(LARGE);
	post(recv_with(remote, in, LARGE, in, FI_COMPLETION));
	expect_done(remote->rx_cq, in);
	expect_done(members[1]->tx_cq, CTX(3));
	check_pattern(in, LARGE, 3);
	close_all();
}

/* No CQ is left for such a message, so it must not use up a receive. */
Test(shared_ctx, unexpected_messages_go_with_their_endpoint)
{
	struct fi_context context;

	open_all(FI_RECV, OPTS(0));
	post(fi_tinject(remote->ep, "x", 1, 0, TAG));
	send_tagged(0, LARGE, TAG + 1, 1);
	check_eq(peek(TAG + 1, LARGE, &context, 0), 0);
	close_member(0);
	expect_error(remote->tx_cq, NULL, FI_ECONNRESET);
	for (uint64_t tag = TAG; tag <= TAG + 1; tag++) {
		send_tagged(1, 8, tag, 2);
		expect_tagged(1, 8, tag, 2);
	}
	close_all();
}

Test(shared_ctx, a_receive_waits_for_an_endpoint_that_joins_later)
{
	char *in = scratch(8);

	open_all(FI_TRANSMIT | FI_RECV, OPTS(0));
	post_tagged(in, 8, TAG, in, 0);
	for (size_t i = 0; i < MEMBERS; i++)
		close_member(i);
	members[0] = open_member(FI_TRANSMIT | FI_RECV);
	send_tagged(node_insert(remote, members[0]), 8, TAG, 1);
	expect_done(members[0]->rx_cq, in);
	check_pattern(in, 8, 1);
	check_delivery(members[0], remote, 8);
	close_all();
}

Test(shared_ctx, a_context_in_use_does_not_close)
{
	open_all(FI_TRANSMIT | FI_RECV, OPTS(0));
	for (size_t i = 0; i < MEMBERS; i++) {
		check_eq(fi_close(&stx->fid), -FI_EBUSY);
		check_eq(fi_close(&srx->fid), -FI_EBUSY);
		check_shared_delivery(i, 8);
		close_member(i);
	}
	/* Closing the context discards what is posted. */
	members[0] = open_member(FI_RECV);
	post_tagged(scratch(8), 8, TAG, NULL, 0);
	close_all();
}

Test(shared_ctx, an_endpoint_needs_its_context_before_it_is_enabled)
{
	struct node *unbound;

	open_all(FI_TRANSMIT | FI_RECV, OPTS(0));
	unbound = open_disabled(FI_RECV);
	check(fi_enable(unbound->ep) < 0);
	node_close(unbound);
	check(fi_ep_bind(host->ep, &srx->fid, 0) < 0);
	check(fi_ep_bind(host->ep, &stx->fid, 0) < 0);
	close_all();
}

#define ROUNDS repeats(100)

/* A member sends to itself, so each thread has its CQs to itself. */
static void *use_member(void *arg)
{
	size_t index = (uintptr_t) arg;
	struct node *member = members[index];
	char *out = scratch(LARGE), *in = scratch(LARGE);

	random_stream(index + 1);
	node_drive(member, true);
	for (size_t round = 0; round < ROUNDS; round++) {
		uint64_t id = random_u64() | 1;
		size_t len = random_len(4 * EAGER_SIZE);

		post(fi_tsend(member->ep, fill(out, len, id), len, NULL,
			      member->peer, index, out));
		post_tagged(in, len, index, in, 0);
		expect_done(member->rx_cq, in);
		expect_done(member->tx_cq, out);
		check_pattern(in, len, id);
	}
	return NULL;
}

Test(shared_ctx, threads_share_the_contexts)
{
	pthread_t threads[MEMBERS];

	open_all(FI_TRANSMIT | FI_RECV, OPTS(.threading = FI_THREAD_SAFE));
	for (size_t i = 0; i < MEMBERS; i++)
		members[i]->peer = node_insert(host, members[i]);
	drive_nothing();
	for (size_t i = 0; i < MEMBERS; i++)
		check_ok(pthread_create(&threads[i], NULL, use_member, CTX(i)));
	for (size_t i = 0; i < MEMBERS; i++)
		check_ok(pthread_join(threads[i], NULL));
	close_all();
}

/* SPDX-License-Identifier: BSD-2-Clause OR GPL-2.0-only */
/* A wire that loses packets for a while, or for good. TCP works throughout. */
#include "roce/roce.h"

/* Longer than a queue pair's retries last. */
#define OUTAGE_MS 2300
#define MESSAGES  20
#define LEN	  (256 * KIB)

static struct node *a, *b;

SUITE(model_outages);

static void set_loss(enum model_loss loss)
{
	MODEL(model_set_loss)(loss);
}

static size_t length_of(uint64_t id)
{
	static const size_t lengths[] = {4, 3000, 60, EAGER_SIZE, LEN};

	return lengths[id % LENGTH(lengths)];
}

static void start_messages(struct node *from, struct node *to, char *in)
{
	for (uint64_t id = 1; id <= MESSAGES; id++) {
		post(fi_recv(to->ep, in + (id - 1) * LEN, LEN, NULL, to->peer,
			     CTX(id)));
		post(fi_send(from->ep, patterned(length_of(id), id),
			     length_of(id), NULL, from->peer, NULL));
	}
}

static void finish_messages(struct node *from, struct node *to, const char *in)
{
	struct fi_cq_err_entry entry;

	for (uint64_t id = 1; id <= MESSAGES; id++) {
		expect_done(from->tx_cq, NULL);
		wait_until(poll_entry(to->rx_cq, &entry, NULL));
		check_ok(entry.err);
		check_eq(entry.len, length_of((uintptr_t) entry.op_context));
	}
	for (uint64_t id = 1; id <= MESSAGES; id++)
		check_pattern(in + (id - 1) * LEN, length_of(id), id);
}

static void send_through(enum model_loss loss)
{
	char *at_a = scratch(MESSAGES * LEN), *at_b = scratch(MESSAGES * LEN);

	node_pair(&a, &b, OPTS(0));
	check_delivery(a, b, LEN);
	check_delivery(b, a, LEN);
	set_loss(loss);
	start_messages(a, b, at_b);
	start_messages(b, a, at_a);
	wait_until(log_count("connecting again"));
	progress_for(500);
	set_loss(MODEL_LOSES_NOTHING);
	finish_messages(a, b, at_b);
	finish_messages(b, a, at_a);
	/* A frame that came twice would be taken for one of these. */
	for (size_t i = 0; i < 100; i++) {
		check_delivery(a, b, 100 + i);
		check_delivery(b, a, 100 + i);
	}
}

Test(model_outages, lost_messages_are_sent_again)
{
	send_through(MODEL_LOSES_ALL);
}

Test(model_outages, messages_whose_answers_were_lost_arrive_once)
{
	send_through(MODEL_LOSES_ANSWERS);
}

Test(model_outages, connecting_again_outlasts_a_missing_route)
{
	send_through(MODEL_HAS_NO_ROUTE);
}

Test(model_outages, rma_resumes_without_the_targets_progress)
{
	struct party party = party_join(child_start(party_idler, NULL));

	a = party.node;
	post(write_with(a, party.out, 8, 0, party.keys[0], NULL, 0));
	expect_done(a->tx_cq, NULL);
	set_loss(MODEL_HAS_NO_ROUTE);
	fill(party.out, PARTY_LEN, 1);
	post(write_with(a, party.out, 16, 0, party.keys[0], NULL, 0));
	post(write_with(a, party.out + 16, PARTY_LEN - 16, 16, party.keys[0],
			NULL, 0));
	progress_for(OUTAGE_MS);
	set_loss(MODEL_LOSES_NOTHING);
	expect_done(a->tx_cq, NULL);
	expect_done(a->tx_cq, NULL);
	post(read_with(a, party.in, PARTY_LEN, 0, party.keys[0], NULL, 0));
	expect_done(a->tx_cq, NULL);
	check_pattern(party.in, PARTY_LEN, 1);
	channel_send(party.other, "", 1);
}

static uint64_t *open_word(struct region **region)
{
	node_pair(&a, &b, OPTS(0));
	*region = region_open(b, MEMORY_HEAP, 8, REMOTE_ACCESS);
	put_and_get(a, (*region)->buf, (*region)->key, scratch(8), 8, 0);
	return (*region)->buf;
}

Test(model_outages, a_write_that_had_arrived_is_not_repeated)
{
	struct region *region;
	uint64_t *word, one = 1;

	if (!MODEL(model_profile)()->reports_psn)
		skip("this driver does not tell what has arrived");
	word = open_word(&region);
	set_loss(MODEL_LOSES_ANSWERS);
	post(write_with(a, &one, 8, 0, region->key, NULL, 0));
	wait_until(*word == 1);
	*word = 2;
	expect_done(a->tx_cq, NULL);
	set_loss(MODEL_LOSES_NOTHING);
	check_eq(*word, 2);
}

Test(model_outages, an_atomic_of_the_nic_happens_once)
{
	struct region *region;
	uint64_t *word, one = 1, old = 9;

	need_atomics();
	word = open_word(&region);
	set_loss(MODEL_LOSES_ANSWERS);
	post(fi_fetch_atomic(a->ep, &one, 1, NULL, &old, NULL, a->peer, 0,
			     region->key, FI_UINT64, FI_SUM, NULL));
	progress_for(OUTAGE_MS);
	set_loss(MODEL_LOSES_NOTHING);
	expect_done(a->tx_cq, NULL);
	check(old == 0 && *word == 1);
}

Test(model_outages, a_refusal_that_is_lost_still_counts)
{
	struct region *region;
	uint64_t *word = open_word(&region), one = 1;

	region_deregister(region);
	set_loss(MODEL_LOSES_ANSWERS);
	post(write_with(a, &one, 8, 0, region->key, NULL, 0));
	expect_error(a->tx_cq, NULL, FI_ENOKEY);
	set_loss(MODEL_LOSES_NOTHING);
	check_eq(*word, 0);
}

Test(model_outages, one_that_outlasts_the_timeout_is_an_error)
{
	struct fi_cq_err_entry entry;
	struct region *region;
	uint64_t one = 1;

	check_ok(setenv("FI_NPU_TIMEOUT", "1", 1));
	open_word(&region);
	check_delivery(a, b, 8);
	set_loss(MODEL_LOSES_ALL);
	post(write_with(a, &one, 8, 0, region->key, NULL, 0));
	post(send_with(a, &one, 8, NULL, 0));
	for (int i = 0; i < 2; i++) {
		wait_until(poll_entry(a->tx_cq, &entry, NULL));
		check(entry.err);
	}
	check(log_count("FI_NPU_TIMEOUT"));
}

static void talk_and_idle(struct channel *parent, void *arg)
{
	party_guest(parent, NULL);
	channel_await(parent);
}

Test(model_outages, a_death_during_one_is_noticed_before_the_timeout)
{
	struct fi_cq_err_entry entry;
	struct party party;

	check_ok(setenv("FI_NPU_TIMEOUT", "86400", 1));
	party = party_join(child_start(talk_and_idle, NULL));
	party_talk(&party);
	a = party.node;
	set_loss(MODEL_LOSES_ALL);
	post(write_with(a, party.out, 8, 0, party.keys[0], NULL, 0));
	post(send_with(a, party.out, 8, NULL, 0));
	wait_until(log_count("connecting again"));
	child_kill(party.other);
	for (int i = 0; i < 2; i++) {
		wait_until(poll_entry(a->tx_cq, &entry, NULL));
		check_eq(entry.err, FI_ECONNRESET);
	}
}

static void inject_and_close(struct channel *parent, void *arg)
{
	struct node *node = node_open(OPTS(0));
	uint64_t count = 0;

	node_connect(node, parent);
	post(fi_inject(node->ep, &count, sizeof(count), node->peer));
	channel_barrier(parent);
	set_loss(MODEL_LOSES_ALL);
	do
		count++;
	while (!fi_inject(node->ep, &count, sizeof(count), node->peer));
	channel_send(parent, &count, sizeof(count));
	wait_until(log_count("connecting again"));
	set_loss(MODEL_LOSES_NOTHING);
	channel_send(parent, "", 1);
	node_close(node);
}

Test(model_outages, a_close_delivers_what_was_accepted_to_a_busy_receiver)
{
	struct channel *child = child_start(inject_and_close, NULL);
	uint64_t count, got;

	a = node_open(OPTS(0));
	node_connect(a, child);
	channel_barrier(child);
	drive_nothing();
	channel_recv(child, &count, sizeof(count));
	channel_await(child);
	sleep_ms(500);
	node_drive(a, true);
	for (uint64_t i = 0; i < count; i++) {
		post(fi_recv(a->ep, &got, sizeof(got), NULL, FI_ADDR_UNSPEC,
			     NULL));
		expect_done(a->rx_cq, NULL);
		check_eq(got, i);
	}
}

static void fall_back(enum model_loss loss, bool rma_first)
{
	struct region *region;

	check_ok(setenv("FI_NPU_DISABLE", "ring,mte,cma", 1));
	set_loss(loss);
	node_pair(&a, &b, OPTS(.any_path = true));
	region = region_open(b, MEMORY_HEAP, LEN, REMOTE_ACCESS);
	if (!rma_first)
		check_delivery(a, b, 8);
	put_and_get(a, region->buf, region->key, scratch(LEN), LEN, 1);
	check_delivery(a, b, LEN);
	check_eq(log_count("using the socket link"), 1);
	check_eq(log_count("as frames"), 0);
	check_eq(node_close(a).verbs, 0);
}

Test(model_outages, sockets_serve_where_roce_never_answers)
{
	fall_back(MODEL_LOSES_ALL, false);
}

Test(model_outages, sockets_serve_rma_there_too)
{
	fall_back(MODEL_LOSES_ALL, true);
}

Test(model_outages, sockets_serve_where_only_short_packets_pass)
{
	fall_back(MODEL_LOSES_LONG_PACKETS, false);
}

Test(model_outages, sockets_serve_where_roce_has_no_route)
{
	fall_back(MODEL_HAS_NO_ROUTE, true);
}

Test(model_outages, frames_serve_rma_where_only_short_packets_pass)
{
	struct region *region;

	check_ok(setenv("FI_NPU_TIMEOUT", "1", 1));
	check_ok(setenv("FI_NPU_DISABLE", "ring,mte,cma", 1));
	set_loss(MODEL_LOSES_LONG_PACKETS);
	node_pair(&a, &b, OPTS(.any_path = true));
	region = region_open(b, MEMORY_HEAP, LEN, REMOTE_ACCESS);
	put_and_get(a, region->buf, region->key, scratch(8), 8, 0);
	put_and_get(a, region->buf, region->key, scratch(LEN), LEN, 1);
	check(node_close(a).socket >= LEN);
}

/* The try that fails began within the timeout, but is seen only after it. */
Test(model_outages, time_without_progress_is_no_outage)
{
	struct region *region;
	uint64_t one = 1, *word, began;

	check_ok(setenv("FI_NPU_TIMEOUT", "3", 1));
	word = open_word(&region);
	check_delivery(a, b, 8);
	set_loss(MODEL_LOSES_ALL);
	began = now_ms();
	post(fi_recv(b->ep, NULL, 0, NULL, b->peer, NULL));
	post(fi_send(a->ep, NULL, 0, NULL, a->peer, NULL));
	post(write_with(a, &one, 8, 0, region->key, NULL, 0));
	wait_until(log_count("connecting again"));
	progress_for(200);
	if (now_ms() - began >= 3000)
		skip("the machine is so slow that the outage has timed out");
	sleep_ms(3500);
	set_loss(MODEL_LOSES_NOTHING);
	expect_done(a->tx_cq, NULL);
	expect_done(a->tx_cq, NULL);
	expect_done(b->rx_cq, NULL);
	check_eq(*word, 1);
}

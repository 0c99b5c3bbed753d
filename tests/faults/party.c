/* SPDX-License-Identifier: BSD-2-Clause OR GPL-2.0-only */
/* A little of every kind of traffic, between two processes. */
#include "faults/faults.h"

static const size_t lengths[] = {8, 3000, PARTY_LEN};

struct party party_join(struct channel *other)
{
	struct party party = {
		.node = node_open(OPTS(.wait = FI_WAIT_UNSPEC)),
		.out = scratch(PARTY_LEN),
		.in = scratch(PARTY_LEN),
	};

	for (enum memory memory = 0; memory < LENGTH(party.regions); memory++)
		party.regions[memory] = region_open(party.node, memory,
						    PARTY_LEN, REMOTE_ACCESS);
	if (other)
		party_meet(&party, other);
	return party;
}

void party_meet(struct party *party, struct channel *other)
{
	party->other = other;
	node_connect(party->node, other);
	for (size_t i = 0; i < LENGTH(party->keys); i++)
		party->keys[i] = channel_swap(other, party->regions[i]->key);
}

static void swap_messages(struct party *party, char *out, size_t len)
{
	struct node *node = party->node;

	memset(party->in, 0, len);
	post(fi_recv(node->ep, party->in, len, NULL, node->peer, party->in));
	post(fi_send(node->ep, fill(out, len, len), len, NULL, node->peer,
		     out));
	check_eq(expect_done(node->rx_cq, party->in).len, len);
	expect_done(node->tx_cq, out);
	check_pattern(party->in, len, len);
}

static void write_and_read(struct party *party, uint64_t key, size_t len)
{
	struct node *node = party->node;
	uint64_t id = random_u64() | 1;

	post(write_with(node, fill(party->out, len, id), len, 0, key, CTX(1),
			FI_COMPLETION | FI_DELIVERY_COMPLETE));
	expect_done(node->tx_cq, CTX(1));
	post(read_with(node, party->in, len, 0, key, CTX(2), FI_COMPLETION));
	expect_done(node->tx_cq, CTX(2));
	check_pattern(party->in, len, id);
}

static uint64_t fetch_add(struct node *node, uint64_t key, uint64_t addend)
{
	uint64_t before;

	post(fi_fetch_atomic(node->ep, &addend, 1, NULL, &before, NULL,
			     node->peer, 0, key, FI_UINT64, FI_SUM, CTX(3)));
	expect_done(node->tx_cq, CTX(3));
	return before;
}

void party_talk(struct party *party)
{
	uint64_t before;

	for (size_t i = 0; i < LENGTH(lengths); i++)
		swap_messages(party, party->out, lengths[i]);
	swap_messages(party, party->regions[MEMORY_MAPPED]->buf, PARTY_LEN);
	channel_barrier(party->other);
	for (size_t k = 0; k < LENGTH(party->keys); k++) {
		for (size_t i = 0; i < LENGTH(lengths); i++)
			write_and_read(party, party->keys[k], lengths[i]);
		before = fetch_add(party->node, party->keys[k], 5);
		check_eq(fetch_add(party->node, party->keys[k], 0), before + 5);
	}
	channel_barrier(party->other);
}

void party_guest(struct channel *parent, void *arg)
{
	struct party party = party_join(parent);

	party_talk(&party);
}

void party_idler(struct channel *parent, void *arg)
{
	party_join(parent);
	channel_await(parent);
}

struct fi_cq_err_entry sleep_for_entry(struct fid_cq *cq, int limit_ms)
{
	struct fi_cq_err_entry entry = {0};
	uint64_t start = now_ms();
	ssize_t ret = fi_cq_sread(cq, &entry, 1, NULL, limit_ms);

	if (ret == -FI_EAVAIL)
		ret = fi_cq_readerr(cq, &entry, 0);
	check_eq(ret, 1);
	check(now_ms() - start < (uint64_t) limit_ms);
	return entry;
}

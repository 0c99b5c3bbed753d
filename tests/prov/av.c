/* SPDX-License-Identifier: BSD-2-Clause OR GPL-2.0-only */
#include "support/harness.h"

#define PEERS 5

static struct node *a, *b;

SUITE(av);

Test(av, names_are_short_and_of_one_length)
{
	struct address address;
	char text[256], other[256];
	size_t len = 0;

	node_pair(&a, &b, OPTS(0));
	address = node_address(a);
	check_eq(fi_getname(&a->ep->fid, NULL, &len), -FI_ETOOSMALL);
	check_eq(len, address.len);
	check(len <= 56);
	check_eq(node_address(b).len, len);

	len = sizeof(text);
	check(fi_av_straddr(a->av, address.bytes, text, &len) == text);
	check_eq(len, strlen(text) + 1);
	address = node_address(b);
	len = sizeof(other);
	check(strcmp(fi_av_straddr(a->av, address.bytes, other, &len), text) !=
	      0);
	len = 4;
	check_eq(strlen(fi_av_straddr(a->av, address.bytes, text, &len)), 3);
	check_eq(len, strlen(other) + 1);
}

static char *open_peers(struct node **peers, size_t *len)
{
	char *packed = scratch(PEERS * sizeof(struct address));
	struct address address;

	for (size_t i = 0; i < PEERS; i++) {
		peers[i] = node_open(OPTS(0));
		address = node_address(peers[i]);
		memcpy(packed + i * address.len, address.bytes, address.len);
		*len = address.len;
	}
	return packed;
}

Test(av, packed_arrays_reach_each_peer)
{
	struct node *peers[PEERS];
	fi_addr_t addrs[PEERS];
	size_t len;
	char *packed = open_peers(peers, &len);

	a = node_open(OPTS(.av_type = FI_AV_MAP));
	check_eq(fi_av_insert(a->av, packed, PEERS, addrs, 0, NULL), PEERS);
	b = node_open(OPTS(.av_type = FI_AV_TABLE));
	check_eq(fi_av_insert(b->av, packed, 2, NULL, 0, NULL), 2);
	check_eq(
		fi_av_insert(b->av, packed + 2 * len, PEERS - 2, NULL, 0, NULL),
		PEERS - 2);
	for (size_t i = 0; i < PEERS; i++) {
		a->peer = addrs[i];
		check_delivery(a, peers[i], 8);
		b->peer = i;
		check_delivery(b, peers[i], 8);
	}
}

Test(av, lookup_returns_what_was_inserted)
{
	struct address found = {.len = sizeof(found.bytes)}, address;

	node_pair(&a, &b, OPTS(0));
	address = node_address(b);
	check_eq(node_insert(a, b), a->peer);
	check_ok(fi_av_lookup(a->av, a->peer, found.bytes, &found.len));
	check_eq(found.len, address.len);
	check_ok(memcmp(found.bytes, address.bytes, address.len));

	found = (struct address){.len = 4};
	fi_av_lookup(a->av, a->peer, found.bytes, &found.len);
	check_eq(found.len, address.len);
	check_zero(found.bytes + 4, sizeof(found.bytes) - 4);
	check(fi_av_lookup(a->av, a->peer + 1000, found.bytes, &found.len) < 0);
}

Test(av, a_removed_peer_is_refused_and_can_return)
{
	node_pair(&a, &b, OPTS(0));
	for (int round = 0; round < 3; round++) {
		check_delivery(a, b, 8);
		check_delivery(b, a, MIB);
		check_ok(fi_av_remove(a->av, &a->peer, 1, 0));
		check_eq(fi_inject(a->ep, "x", 1, a->peer), -FI_EINVAL);
		check(fi_av_remove(a->av, &a->peer, 1, 0) < 0);
		a->peer = node_insert(a, b);
	}
}

Test(av, a_bad_address_spoils_only_its_own_slot)
{
	struct node *peers[PEERS];
	fi_addr_t addrs[PEERS];
	int errors[PEERS];
	size_t len;
	char *packed = open_peers(peers, &len);

	a = node_open(OPTS(0));
	memset(packed + len, 0, len);
	memset(packed + 3 * len, 0xff, len);
	check_eq(fi_av_insert(a->av, packed, PEERS, addrs, FI_SYNC_ERR, errors),
		 PEERS - 2);
	for (size_t i = 0; i < PEERS; i++) {
		check_eq(addrs[i] == FI_ADDR_NOTAVAIL, i % 2);
		check_eq(errors[i] != 0, i % 2);
	}
	a->peer = addrs[4];
	check_delivery(a, peers[4], 8);
}

Test(av, asynchronous_ones_are_refused)
{
	struct fid_av *av;

	a = node_open(OPTS(0));
	check_eq(fi_av_open(a->domain, &(struct fi_av_attr){.flags = FI_EVENT},
			    &av, NULL),
		 -FI_ENOSYS);
}

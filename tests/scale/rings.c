/* SPDX-License-Identifier: BSD-2-Clause OR GPL-2.0-only */
/* The memory of rings, when one endpoint sends much to many. */
#include "support/harness.h"
#include <stdio.h>
#include <unistd.h>

#define PEERS 48

static struct node *hub, *peers[PEERS];
static fi_addr_t addrs[PEERS];

SUITE(rings);

/* Both ends are in this process, and each has its share of a page. */
static size_t ring_memory(void)
{
	FILE *maps = fopen("/proc/self/smaps", "re");
	bool is_ring = false;
	size_t total = 0;
	char line[512];

	check(maps);
	while (fgets(line, sizeof(line), maps)) {
		is_ring |= strstr(line, "fi_npu-ring") != NULL;
		if (strncmp(line, "Pss:", 4) != 0)
			continue;
		total += is_ring ? strtoul(line + 4, NULL, 10) * KIB : 0;
		is_ring = false;
	}
	fclose(maps);
	return total;
}

static void open_all(void)
{
	if (!path_is("ring") || sysconf(_SC_PAGESIZE) != 4 * KIB)
		skip("the bound is for rings on pages of 4 KiB");
	hub = node_open(OPTS(0));
	for (size_t i = 0; i < PEERS; i++) {
		peers[i] = node_open(OPTS(.domain_of = hub));
		addrs[i] = node_insert(hub, peers[i]);
		node_drive(peers[i], false);
	}
}

static size_t len_of(uint64_t id)
{
	return id * 0x9e3779b97f4a7c15ULL >> (50 + id % 3 * 3);
}

static void take(struct node *peer, char *buf, uint64_t id)
{
	node_drive(peer, true);
	post(fi_recv(peer->ep, buf, EAGER_SIZE, NULL, FI_ADDR_UNSPEC, NULL));
	check_eq(expect_done(peer->rx_cq, NULL).len, len_of(id));
	check_pattern(buf, len_of(id), id);
	node_drive(peer, false);
}

/* Peers fall behind by turns, so rings grow, rewind and lose their pages. */
Test(rings, stay_under_4_mib_and_keep_every_byte)
{
	enum {
		BURST = 200
	};
	char *out = scratch(BURST * EAGER_SIZE), *in = scratch(EAGER_SIZE);
	size_t count, to[BURST];
	uint64_t id = 1;

	open_all();
	for (size_t round = 0; round < repeats(150); round++, id += count) {
		size_t first = random_below(PEERS),
		       spread = round % 3 ? 1 + random_below(PEERS) : 1;

		count = 1 + random_below(BURST);
		for (size_t i = 0; i < count; i++) {
			to[i] = (first + random_below(spread)) % PEERS;
			post(fi_send(hub->ep,
				     fill(out + i * EAGER_SIZE, len_of(id + i),
					  id + i),
				     len_of(id + i), NULL, addrs[to[i]], NULL));
		}
		for (size_t i = 0; i < count; i++)
			take(peers[to[i]], in, id + i);
		for (size_t i = 0; i < count; i++)
			expect_done(hub->tx_cq, NULL);
		note("round %zu", round);
		check(round % 10 || ring_memory() < 4 * MIB);
	}
	check(ring_memory() > 2 * MIB || repeats(150) < 150);
}

Test(rings, peers_that_do_not_read_hold_up_no_other)
{
	char *out = scratch(EAGER_SIZE);

	open_all();
	for (size_t i = 0; i < PEERS; i++) {
		for (int n = 0; n < 16 && i < PEERS - 1; n++)
			post(fi_send(hub->ep, out, EAGER_SIZE, NULL, addrs[i],
				     NULL));
	}
	node_drive(peers[PEERS - 1], true);
	for (int n = 0; n < 40; n++) {
		post(fi_recv(peers[PEERS - 1]->ep, out, EAGER_SIZE, NULL,
			     FI_ADDR_UNSPEC, NULL));
		post(fi_inject(hub->ep, out, INJECT_SIZE, addrs[PEERS - 1]));
		expect_done(peers[PEERS - 1]->rx_cq, NULL);
	}
	check(ring_memory() < 4 * MIB);
}

/* SPDX-License-Identifier: BSD-2-Clause OR GPL-2.0-only */
/* The memory of rings, when one endpoint sends much to many. */
#include "support/harness.h"
#include <poll.h>
#include <stdio.h>
#include <unistd.h>

#define PEERS	   48
#define MANY_PEERS 200

static struct node *hub, *peers[MANY_PEERS];
static fi_addr_t addrs[MANY_PEERS];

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

static void open_all(size_t count)
{
	if (!path_is("ring") || sysconf(_SC_PAGESIZE) != 4 * KIB)
		skip("the bound is for rings on pages of 4 KiB");
	hub = node_open(OPTS(.wait = FI_WAIT_FD));
	for (size_t i = 0; i < count; i++) {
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

	open_all(PEERS);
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

	open_all(PEERS);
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

static void greet(size_t peer)
{
	hub->peer = addrs[peer];
	node_drive(peers[peer], true);
	check_delivery(hub, peers[peer], 8);
	node_drive(peers[peer], false);
}

Test(rings, pages_beyond_the_budget_go_once_they_are_read)
{
	char *buf = scratch(EAGER_SIZE);
	size_t idle;

	open_all(MANY_PEERS);
	for (size_t i = 0; i < MANY_PEERS; i++)
		greet(i);
	idle = ring_memory();
	for (size_t i = 0; i < MANY_PEERS; i++) {
		post(fi_send(hub->ep, buf, EAGER_SIZE, NULL, addrs[i], NULL));
		expect_done(hub->tx_cq, NULL);
	}
	check(ring_memory() > idle + 2 * MIB);
	for (size_t i = 0; i < MANY_PEERS; i++) {
		post(fi_recv(peers[i]->ep, buf, EAGER_SIZE, NULL,
			     FI_ADDR_UNSPEC, NULL));
		expect_done(peers[i]->rx_cq, NULL);
	}
	for (int i = 0; i < 100000; i++)
		progress();
	check(ring_memory() <= idle + MIB + 64 * KIB);
}

/* Peer 0 then has a payload unread, and its ring can get no more pages. */
static void use_up_the_budget(void)
{
	char *buf = scratch(INJECT_SIZE);

	open_all(8);
	for (size_t i = 8; i--;) {
		greet(i);
		while (!fi_inject(hub->ep, buf, INJECT_SIZE, addrs[i]))
			;
	}
}

Test(rings, a_reader_wakes_a_sender_that_waits_for_pages)
{
	struct pollfd wait = {.events = POLLIN};
	struct fid *cq;

	use_up_the_budget();
	cq = &hub->tx_cq->fid;
	check_ok(fi_control(cq, FI_GETWAIT, &wait.fd));
	post(fi_send(hub->ep, scratch(EAGER_SIZE), EAGER_SIZE, NULL, addrs[0],
		     NULL));
	/* Until its naps are long. */
	do {
		while (fi_trywait(hub->fabric, &cq, 1))
			progress();
	} while (poll(&wait, 1, 50));
	fi_cq_read(peers[0]->rx_cq, NULL, 0);
	check_eq(poll(&wait, 1, 0), 1);
	expect_done(hub->tx_cq, NULL);
	for (size_t i = 0; i < 8; i++)
		node_drive(peers[i], true);
}

Test(rings, an_inject_whose_notice_lacks_pages_is_refused)
{
	struct fi_rma_iov remote[2] = {{0, 8, 0}, {64, 8, 0}};
	struct fi_msg_rma msg = {.msg_iov = &(struct iovec){scratch(16), 16},
				 .iov_count = 1,
				 .rma_iov = remote,
				 .rma_iov_count = 2};

	use_up_the_budget();
	msg.addr = addrs[0];
	remote[0].key = remote[1].key =
		region_open(peers[0], MEMORY_MAPPED, KIB, REMOTE_ACCESS)->key;
	check_eq(fi_writemsg(hub->ep, &msg, FI_INJECT | FI_REMOTE_CQ_DATA),
		 -FI_EAGAIN);
}

/* SPDX-License-Identifier: BSD-2-Clause OR GPL-2.0-only */
/* Peers that die, stop, leave and come back. */
#include "faults/faults.h"
#include <signal.h>
#include <sys/select.h>
#include <sys/socket.h>
#include <unistd.h>

SUITE(peers);

static void talk_and_stay(struct channel *parent, void *arg)
{
	party_guest(parent, arg);
	wait_until(false);
}

/* A receive and a send that only the peer's death can end. */
static void post_doomed(struct party *party)
{
	struct node *node = party->node;

	post(fi_trecv(node->ep, party->in, 8, NULL, node->peer, 1, 0, CTX(1)));
	post(fi_tsend(node->ep, party->out, PARTY_LEN, NULL, node->peer, 1,
		      CTX(2)));
}

static void expect_doom(struct node *node)
{
	check_eq(sleep_for_entry(node->rx_cq, DEATH_NOTICE_MS).err,
		 FI_ECONNRESET);
	check_eq(sleep_for_entry(node->tx_cq, DEATH_NOTICE_MS).err,
		 FI_ECONNRESET);
}

Test(peers, calls_refuse_a_peer_that_is_known_to_be_dead)
{
	struct party party = party_join(child_start(talk_and_stay, NULL));
	struct node *node = party.node;

	party_talk(&party);
	post_doomed(&party);
	child_kill(party.other);
	expect_doom(node);
	check_eq(fi_inject(node->ep, "", 1, node->peer), -FI_ECONNRESET);
	check_eq(send_with(node, party.out, PARTY_LEN, NULL, 0),
		 -FI_ECONNRESET);
	for (size_t i = 0; i < LENGTH(party.keys); i++) {
		check_eq(write_with(node, party.out, 8, 0, party.keys[i], NULL,
				    0),
			 -FI_ECONNRESET);
		check_eq(fi_atomic(node->ep, party.out, 1, NULL, node->peer, 0,
				   party.keys[i], FI_UINT64, FI_SUM, NULL),
			 -FI_ECONNRESET);
	}
}

static void answer_late(struct channel *parent, void *arg)
{
	struct party party = party_join(parent);
	struct node *node = party.node;

	if (arg)
		party_talk(&party);
	post(fi_trecv(node->ep, party.in, PARTY_LEN, NULL, FI_ADDR_UNSPEC, 1, 0,
		      CTX(1)));
	channel_barrier(parent);
	expect_done(node->rx_cq, CTX(1));
	post(fi_tinject(node->ep, "", 1, node->peer, 1));
	channel_barrier(parent);
	party_talk(&party);
}

/* Longer than any time-out of the provider's. */
#define STOPPED_MS 11000

Test(peers, a_stopped_peer_is_not_dead)
{
	struct party parties[2];

	/* The first is stopped before first contact, the second after it. */
	for (size_t i = 0; i < LENGTH(parties); i++) {
		parties[i] = party_join(child_start(answer_late, CTX(i)));
		if (i)
			party_talk(&parties[i]);
		channel_barrier(parties[i].other);
		child_stop(parties[i].other);
		post_doomed(&parties[i]);
	}
	for (uint64_t end = now_ms() + STOPPED_MS; now_ms() < end; sleep_ms(50))
		progress();
	for (size_t i = 0; i < LENGTH(parties); i++) {
		expect_quiet(parties[i].node->tx_cq);
		expect_quiet(parties[i].node->rx_cq);
		child_continue(parties[i].other);
		expect_done(parties[i].node->rx_cq, CTX(1));
		expect_done(parties[i].node->tx_cq, CTX(2));
		channel_barrier(parties[i].other);
		party_talk(&parties[i]);
	}
}

static void leave_a_child(struct channel *parent, void *arg)
{
	struct party party = party_join(parent);
	pid_t pid;
	char byte;

	if (arg)
		party_talk(&party);
	pid = fork();
	check(pid >= 0);
	/* It lingers until the test closes its end. */
	if (!pid)
		_exit((int) read(parent->fd, &byte, 1));
	channel_send(parent, "", 1);
	wait_until(false);
}

static void outlive_a_parent(bool after_contact)
{
	struct party party =
		party_join(child_start(leave_a_child, CTX(after_contact)));
	int keeps_it_lingering = dup(party.other->fd);
	struct node *node = party.node;
	char byte;

	if (after_contact)
		party_talk(&party);
	channel_recv(party.other, &byte, 1);
	child_stop(party.other);
	post_doomed(&party);
	child_kill(party.other);
	check(sleep_for_entry(node->rx_cq, DEATH_NOTICE_MS).err);
	check(sleep_for_entry(node->tx_cq, DEATH_NOTICE_MS).err);
	check_eq(write(keeps_it_lingering, "", 1), 1);
	close(keeps_it_lingering);
}

Test(peers, a_lingering_child_does_not_hide_a_death)
{
	outlive_a_parent(true);
	outlive_a_parent(false);
}

static void call_and_stay(struct channel *parent, void *arg)
{
	struct party party = party_join(parent);

	channel_barrier(parent);
	check_eq(fi_inject(party.node->ep, "", 1, party.node->peer),
		 -FI_EAGAIN);
	channel_barrier(parent);
	channel_await(parent);
}

/* The service thread gets to the peer's call only after its death is known. */
Test(peers, a_call_from_before_a_death_does_not_undo_it)
{
	struct party party;
	struct node *node;
	uint64_t replies;

	hooks_install();
	party = party_join(child_start(call_and_stay, NULL));
	node = party.node;
	sabotage_start(FAIL_FROM_THEN_ON, 1, "accept4");
	channel_barrier(party.other);
	channel_barrier(party.other);
	post(fi_inject(node->ep, "", 1, node->peer));
	post_doomed(&party);
	child_kill(party.other);
	expect_doom(node);

	node_drive(node, false);
	check_ok(fi_trecv(node->ep, party.in, 8, NULL, node->peer, 1, 0, NULL));
	replies = provider_calls("sendmsg");
	sabotage_stop();
	wait_until(provider_calls("sendmsg") > replies);
	check_eq(sleep_for_entry(node->rx_cq, DEATH_NOTICE_MS).err,
		 FI_ECONNRESET);
	check_eq(fi_inject(node->ep, "", 1, node->peer), -FI_ECONNRESET);
}

static void cut_connections(void)
{
	struct sockaddr_storage name = {0};
	socklen_t len;

	for (int fd = 0; fd < FD_SETSIZE; fd++) {
		len = sizeof(name);
		if (!getpeername(fd, (struct sockaddr *) &name, &len) &&
		    name.ss_family == AF_INET)
			shutdown(fd, SHUT_RDWR);
	}
}

static void lose_the_network(struct channel *parent, void *arg)
{
	struct party party = party_join(parent);
	struct node *node = party.node;

	party_talk(&party);
	channel_barrier(parent);
	cut_connections();
	progress_for(20);
	channel_barrier(parent);
	check_ok(fi_av_remove(node->av, &node->peer, 1, 0));
	node_connect(node, parent);
	post(fi_inject(node->ep, "", 1, node->peer));
	party_talk(&party);
}

Test(peers, a_peer_that_was_cut_off_may_call_again)
{
	struct party party;
	struct node *node;
	fi_addr_t peer;

	if (!path_is("socket"))
		cr_skip_test("only a network can fail between the living");
	party = party_join(child_start(lose_the_network, NULL));
	node = party.node;
	peer = node->peer;
	party_talk(&party);
	post_doomed(&party);
	channel_barrier(party.other);
	expect_doom(node);
	channel_barrier(party.other);
	check_eq(fi_inject(node->ep, "", 1, peer), -FI_ECONNRESET);
	post(fi_recv(node->ep, party.in, 1, NULL, FI_ADDR_UNSPEC, NULL));
	node_connect(node, party.other);
	node->peer = peer;
	expect_done(node->rx_cq, NULL);
	party_talk(&party);
}

#define FEW 8

/* After a few, only until the receiver, which is at its limit, takes no more.
 */
static void flood(struct channel *parent, void *arg)
{
	struct party party = party_join(parent);
	struct node *node = party.node;
	unsigned int refusals = 0;
	uint64_t sent = 0;
	ssize_t ret;

	party_talk(&party);
	channel_barrier(parent);
	progress_for(20);
	while (sent < (uintptr_t) arg && (sent < FEW || refusals < 50)) {
		ret = fi_inject(node->ep, party.out, INJECT_SIZE, node->peer);
		sent += !ret;
		refusals = ret ? refusals + 1 : 0;
		if (ret)
			sleep_ms(1);
	}
	channel_barrier(parent);
	wait_until(false);
}

Test(peers, a_death_shows_through_messages_that_wait_for_room)
{
	static const size_t floods[] = {FEW, SIZE_MAX};
	struct party party;

	check_ok(setenv("FI_NPU_UNEXPECTED_LIMIT", "8k", 1));
	for (size_t i = 0; i < LENGTH(floods); i++) {
		note("%zu messages", floods[i]);
		party = party_join(child_start(flood, CTX(floods[i])));
		party_talk(&party);
		post_doomed(&party);
		channel_barrier(party.other);
		channel_barrier(party.other);
		progress_for(10);
		child_kill(party.other);
		expect_doom(party.node);
		for (size_t n = 0; n < FEW; n++) {
			post(recv_with(party.node, party.in, INJECT_SIZE, NULL,
				       0));
			expect_done(party.node->rx_cq, NULL);
		}
	}
}

/* It reads all that it gets, so that its kernel has no cause for a reset. */
static void flood_unasked(struct channel *parent, void *arg)
{
	struct node *node = node_open(OPTS());
	char *out = scratch(INJECT_SIZE);

	node_connect(node, parent);
	post(fi_inject(node->ep, "", 1, node->peer));
	channel_barrier(parent);
	for (int refusals = 0; refusals < 50; refusals++) {
		while (!fi_inject(node->ep, out, INJECT_SIZE, node->peer))
			refusals = 0;
		sleep_ms(1);
	}
	channel_barrier(parent);
	wait_until(false);
}

Test(peers, a_death_at_the_limit_ends_a_receive_that_waits_alone)
{
	struct channel *child;
	struct node *node;
	char byte;

	check_ok(setenv("FI_NPU_UNEXPECTED_LIMIT", "8k", 1));
	child = child_start(flood_unasked, NULL);
	node = node_open(OPTS(.wait = FI_WAIT_UNSPEC));
	node_connect(node, child);
	post(fi_recv(node->ep, &byte, 1, NULL, FI_ADDR_UNSPEC, NULL));
	expect_done(node->rx_cq, NULL);
	post(fi_trecv(node->ep, &byte, 1, NULL, node->peer, 1, 0, NULL));
	channel_barrier(child);
	channel_barrier(child);
	child_kill(child);
	check_eq(sleep_for_entry(node->rx_cq, DEATH_NOTICE_MS).err,
		 FI_ECONNRESET);
}

static void announce_and_stay(struct channel *parent, void *arg)
{
	struct party party = party_join(parent);
	struct node *node = party.node;

	for (int i = 0; i < 2; i++)
		post(fi_send(node->ep, party.out, PARTY_LEN, NULL, node->peer,
			     NULL));
	post(fi_tinject(node->ep, "", 1, node->peer, 2));
	wait_until(false);
}

Test(peers, what_a_dead_peer_announced_fails_even_after_its_removal)
{
	struct party party = party_join(child_start(announce_and_stay, NULL));
	struct address address = {.len = sizeof(address.bytes)};
	struct node *node = party.node;

	post(fi_trecv(node->ep, party.in, 1, NULL, node->peer, 2, 0, NULL));
	expect_done(node->rx_cq, NULL);
	post_doomed(&party);
	child_kill(party.other);
	expect_doom(node);
	check_ok(fi_av_lookup(node->av, node->peer, address.bytes,
			      &address.len));
	check_ok(fi_av_remove(node->av, &node->peer, 1, 0));
	/* While it is out of the AV, and once it is back in. */
	for (int i = 0; i < 2; i++) {
		post(fi_recv(node->ep, party.in, PARTY_LEN, NULL,
			     FI_ADDR_UNSPEC, NULL));
		expect_error(node->rx_cq, NULL, FI_ECONNRESET);
		check_eq(fi_av_insert(node->av, address.bytes, 1, &node->peer,
				      0, NULL),
			 1);
	}
}

/* Over a ring it dies just as it is about to wake the sleeper. */
static void die_waking(struct channel *parent, void *arg)
{
	struct party party = party_join(parent);

	party_talk(&party);
	channel_barrier(parent);
	sleep_ms(100);
	sabotage_start(DIE, 1, "sendto");
	post(fi_inject(party.node->ep, "", 1, party.node->peer));
	kill(getpid(), SIGKILL);
}

Test(peers, a_waker_that_dies_leaves_nobody_asleep)
{
	struct party party;

	hooks_install();
	party = party_join(child_start(die_waking, NULL));
	party_talk(&party);
	post_doomed(&party);
	channel_barrier(party.other);
	expect_doom(party.node);
	child_await_death(party.other);
}

struct farewell {
	size_t len;
	size_t count;
	bool closes;
};

static void send_and_leave(struct channel *parent, void *arg)
{
	const struct farewell *farewell = arg;
	struct node *node = node_open(OPTS());
	char *out = scratch(farewell->len);

	node_connect(node, parent);
	for (size_t i = 0; i < farewell->count; i++) {
		post(fi_send(node->ep, fill(out, farewell->len, i + 1),
			     farewell->len, NULL, node->peer, NULL));
		expect_done(node->tx_cq, NULL);
	}
	if (!farewell->closes)
		_exit(EXIT_SUCCESS);
}

static void see_off(struct node *node, struct farewell farewell)
{
	struct channel *child = child_start(send_and_leave, &farewell);
	char *in = scratch(farewell.len);

	note("%zu of %zu bytes", farewell.count, farewell.len);
	/* One short message needs nothing of us, not even progress. */
	node_drive(node, farewell.count > 1);
	node_connect(node, child);
	if (farewell.len <= EAGER_SIZE)
		child_finish(child);
	node_drive(node, true);
	for (size_t i = 0; i < farewell.count; i++) {
		/* Input that the sender never reads makes TCP reset. */
		fi_inject(node->ep, "", 1, node->peer);
		post(fi_recv(node->ep, in, farewell.len, NULL, node->peer, in));
		check_eq(expect_done(node->rx_cq, in).len, farewell.len);
		check_pattern(in, farewell.len, i + 1);
	}
	children_finish();
	check_ok(fi_av_remove(node->av, &node->peer, 1, 0));
}

Test(peers, a_sender_may_exit_once_its_sends_complete)
{
	static const size_t lengths[] = {1, 2000, EAGER_SIZE, 100 * KIB};
	struct node *node = node_open(OPTS());

	for (size_t i = 0; i < LENGTH(lengths); i++) {
		for (int closes = 0; closes < 2; closes++) {
			see_off(node, (struct farewell){lengths[i], 1, closes});
			see_off(node,
				(struct farewell){lengths[i], 200, closes});
		}
	}
}

/* Takes the IP address and port of arg, if there is one. */
static void incarnation(struct channel *parent, void *arg)
{
	struct node *node = node_open(OPTS(.disabled = true));
	struct address *former = arg;
	struct region *region;
	char byte = 0;

	if (former)
		check_ok(
			fi_setname(&node->ep->fid, former->bytes, former->len));
	check_ok(fi_enable(node->ep));
	region = region_open(node, MEMORY_MAPPED, 8, REMOTE_ACCESS);
	node_connect(node, parent);
	channel_swap(parent, region->key);
	if (!former)
		wait_until(false);
	post(fi_recv(node->ep, &byte, 1, NULL, FI_ADDR_UNSPEC, NULL));
	expect_done(node->rx_cq, NULL);
	check_eq(byte, 'n');
	check_zero(region->buf, 8);
	channel_barrier(parent);
}

static void first_incarnation(struct channel *parent, void *port)
{
	listen_only_on(port);
	incarnation(parent, NULL);
}

static void expect_failure(struct node *node, ssize_t posted)
{
	if (!posted)
		check(sleep_for_entry(node->tx_cq, DEATH_NOTICE_MS).err);
}

static void restart(bool after_contact)
{
	struct node *node = node_open(OPTS(.wait = FI_WAIT_UNSPEC));
	struct channel *child =
		child_start(first_incarnation, (void *) reserve_port());
	fi_addr_t old = node_connect(node, child), new;
	uint64_t key = channel_swap(child, 0);
	struct address address = {.len = sizeof(address.bytes)};

	check_ok(fi_av_lookup(node->av, old, address.bytes, &address.len));
	if (after_contact)
		post(fi_inject(node->ep, "o", 1, old));
	child_stop(child);
	post(send_with(node, "o", 1, NULL, FI_DELIVERY_COMPLETE));
	child_kill(child);

	child = child_start(incarnation, &address);
	node_drive(node, false);
	new = node_connect(node, child);
	node_drive(node, true);
	check(new != old);
	check_eq(channel_swap(child, 0), key);
	expect_failure(node, 0);
	expect_failure(node, retry(fi_send(node->ep, "o", 1, NULL, old, NULL)));
	expect_failure(node, retry(fi_write(node->ep, "o", 1, NULL, old, 0, key,
					    NULL)));
	post(fi_inject(node->ep, "n", 1, new));
	channel_barrier(child);
	child_finish(child);
}

Test(peers, a_successor_on_the_same_port_gets_no_old_traffic)
{
	restart(false);
	restart(true);
}

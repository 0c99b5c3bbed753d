/* SPDX-License-Identifier: BSD-2-Clause OR GPL-2.0-only */
/* Many processes, at once or in turn, talk to one. */
#include "faults/faults.h"
#include <sys/mman.h>
#include <sys/socket.h>
#include <unistd.h>

#define CLIENTS	    300
#define DESCRIPTORS 256

/* Shared by all the processes, as the server can afford no channels. */
static struct {
	struct address server;
	struct address clients[CLIENTS];
} * directory;

SUITE(crowd);

/* Sends its number, and tells the parent whether that came back. */
static void client(struct channel *parent, void *arg)
{
	uint64_t number = (uintptr_t) arg, answer = CLIENTS;
	struct node *node;
	ssize_t ret;

	drop_privileges();
	node = node_open(OPTS(.wait = FI_WAIT_UNSPEC, .one_cq = true));
	node_drive(node, false);
	directory->clients[number] = node_address(node);
	region_open(node, MEMORY_MAPPED, 8, REMOTE_ACCESS);
	channel_send(parent, "", 1);
	channel_await(parent);

	node->peer = av_insert(node->av, directory->server);
	post(recv_with(node, &answer, sizeof(answer), NULL, 0));
	ret = send_with(node, &number, sizeof(number), NULL, 0);
	if (!ret)
		ret = -sleep_for_entry(node->tx_cq, patience_ms()).err;
	if (!ret) {
		check_ok(sleep_for_entry(node->rx_cq, patience_ms()).err);
		check_eq(answer, number);
	}
	channel_send(parent, &ret, sizeof(ret));
	channel_await(parent);
}

static bool has_news(struct channel *channel)
{
	char byte;

	return recv(channel->fd, &byte, 1, MSG_DONTWAIT) == 1;
}

static void post_for(struct node *node, uint64_t *word, fi_addr_t source)
{
	post(fi_recv(node->ep, word, sizeof(*word), NULL, source, word));
}

static void answer_until_told(struct node *node, struct channel *parent)
{
	struct fi_cq_err_entry entry;
	fi_addr_t source;
	uint64_t *word;

	wait_until(({
		while (poll_entry(node->rx_cq, &entry, &source)) {
			check_ok(entry.err);
			word = entry.op_context;
			check_eq(*word, source);
			post(fi_inject(node->ep, word, sizeof(*word), source));
		}
		has_news(parent);
	}));
}

static void server(struct channel *parent, void *directed)
{
	uint64_t words[CLIENTS];
	struct node *node;

	drop_privileges();
	limit_descriptors(DESCRIPTORS);
	node = node_open(OPTS());
	directory->server = node_address(node);
	for (size_t i = 0; i < CLIENTS; i++)
		check_eq(av_insert(node->av, directory->clients[i]), i);
	for (size_t i = 0; i < CLIENTS; i++)
		post_for(node, &words[i], directed ? i : FI_ADDR_UNSPEC);
	node_drive(node, false);
	channel_send(parent, "", 1);
	channel_await(parent);
	node_drive(node, true);
	answer_until_told(node, parent);
	limit_descriptors(2 * DESCRIPTORS);
	channel_send(parent, "", 1);
}

static void start_clients(struct channel **clients)
{
	directory = mmap(NULL, sizeof(*directory), PROT_READ | PROT_WRITE,
			 MAP_SHARED | MAP_ANONYMOUS, -1, 0);
	check(directory != MAP_FAILED);
	start_libfabric();
	for (size_t i = 0; i < CLIENTS; i++)
		clients[i] = child_start(client, CTX(i));
	for (size_t i = 0; i < CLIENTS; i++)
		channel_await(clients[i]);
}

/* Returns how many clients were refused. */
static size_t rush(bool directed)
{
	struct channel *clients[CLIENTS], *host;
	size_t refused = 0;
	ssize_t ret;

	start_clients(clients);
	host = child_start(server, CTX(directed));
	channel_await(host);
	/* So that every call is under way at once. */
	child_stop(host);
	for (size_t i = 0; i < CLIENTS; i++)
		channel_send(clients[i], "", 1);
	sleep_ms(500);
	child_continue(host);
	/* Its service thread uses up the descriptors before it first polls. */
	sleep_ms(1500);
	channel_send(host, "", 1);
	for (size_t i = 0; i < CLIENTS; i++) {
		channel_recv(clients[i], &ret, sizeof(ret));
		check(!ret || ret == -FI_EMFILE);
		refused += ret != 0;
	}
	channel_send(host, "", 1);
	channel_await(host);
	for (size_t i = 0; i < CLIENTS; i++)
		channel_send(clients[i], "", 1);
	return refused;
}

/* A connection over a network keeps a descriptor, so there some must fail. */
Test(crowd, three_hundred_call_one_that_has_256_descriptors)
{
	size_t refused = rush(false);

	note("%zu refused", refused);
	check(path_is("ring") ? !refused :
				refused < CLIENTS - DESCRIPTORS + 32);
}

Test(crowd, one_that_has_256_descriptors_calls_three_hundred)
{
	if (!path_is("ring"))
		cr_skip_test("only rings keep no descriptor");
	check_eq(rush(true), 0);
}

static void visit(struct channel *parent, void *abruptly)
{
	party_guest(parent, NULL);
	if (abruptly)
		_exit(EXIT_SUCCESS);
}

static void receive_visits(struct party *party, size_t count)
{
	for (size_t round = 0; round < count; round++) {
		note("round %zu", round);
		party_meet(party, child_start(visit, CTX(round % 2)));
		party_talk(party);
		child_finish(party->other);
		check_ok(fi_av_remove(party->node->av, &party->node->peer, 1,
				      0));
	}
	progress_for(1000);
}

Test(crowd, a_thousand_visits_leave_nothing_behind)
{
	struct usage before, after;
	struct party party;
	int64_t resident;

	hooks_install();
	party = party_join(NULL);
	receive_visits(&party, 20);
	before = usage_at_rest();
	resident = resident_bytes();
	receive_visits(&party, 1000);
	/* Tables may have grown to their working size: a few bytes a round. */
	after = usage_at_rest();
	note("%lld bytes more", (long long) (after.heap - before.heap));
	check(after.heap - before.heap < 8 * 1000);
	before.heap = after.heap;
	expect_usage_within(before);
	check(resident_bytes() - resident < (int64_t) MIB);
}

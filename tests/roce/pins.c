/* SPDX-License-Identifier: BSD-2-Clause OR GPL-2.0-only */
/* What is pinned and how, under a low limit, and across a fork. */
#include "roce/roce.h"
#include <sys/resource.h>
#include <sys/wait.h>
#include <unistd.h>

#define LEN (256 * KIB)

static struct node *a, *b;

SUITE(model_pins);

static void send_between(struct region *from, struct region *to, size_t offset,
			 uint64_t id)
{
	char *out = (char *) from->buf + offset;

	post(fi_recv(b->ep, to->buf, LEN, fi_mr_desc(to->mr), b->peer, NULL));
	post(fi_send(a->ep, fill(out, LEN / 2, id), LEN / 2,
		     fi_mr_desc(from->mr), a->peer, NULL));
	expect_done(b->rx_cq, NULL);
	expect_done(a->tx_cq, NULL);
	check_pattern(to->buf, LEN / 2, id);
}

Test(model_pins, a_message_between_registered_buffers_registers_nothing)
{
	static const uint64_t rights[] = {FI_SEND, FI_REMOTE_WRITE,
					  REMOTE_ACCESS};
	struct region *from, *to;
	unsigned long before;

	node_pair(&a, &b, OPTS(0));
	to = region_open(b, MEMORY_HEAP, LEN, FI_RECV);
	for (size_t i = 0; i < LENGTH(rights); i++) {
		from = region_open(a, MEMORY_HEAP, LEN, rights[i]);
		send_between(from, to, 0, 1);
		before = MODEL(model_registrations)();
		for (uint64_t id = 2; id <= 4; id++)
			send_between(from, to, id * 1001, id);
		check_eq(MODEL(model_registrations)(), before);
	}
	check_eq(node_close(b).roce, LENGTH(rights) * 4 * LEN / 2);
}

Test(model_pins, ordering_is_relaxed_except_where_peers_write)
{
	struct region *from, *to, *written;

	node_pair(&a, &b, OPTS(0));
	from = region_open(a, MEMORY_HEAP, LEN, FI_SEND);
	to = region_open(b, MEMORY_HEAP, LEN, FI_RECV);
	written = region_open(b, MEMORY_HEAP, LEN, REMOTE_ACCESS);
	send_between(from, to, 0, 1);
	put_and_get(a, written->buf, written->key, scratch(8), 8, 1);
	check(MODEL(model_access_at)(from->buf) & IBV_ACCESS_RELAXED_ORDERING);
	check(MODEL(model_access_at)(to->buf) & IBV_ACCESS_RELAXED_ORDERING);
	check_eq(MODEL(model_access_at)(written->buf),
		 IBV_ACCESS_LOCAL_WRITE | IBV_ACCESS_REMOTE_WRITE |
			 IBV_ACCESS_REMOTE_READ);
}

static void talk_within_64_kib(struct channel *other, void *arg)
{
	struct party party;

	check_ok(setrlimit(RLIMIT_MEMLOCK,
			   &(struct rlimit){64 * KIB, 64 * KIB}));
	check_ok(setenv("FI_NPU_DISABLE", "ring,mte,cma", 1));
	party = party_join(other);
	party.node->opts.any_path = true;
	party_talk(&party);
	check(log_count("ulimit -l"));
	/* Two that call each other at once need two queue pairs each. That is
	 * too much on 64 KiB pages, or if each has receives of its own. */
	if (MODEL(model_profile)()->page_size < 64 * KIB &&
	    MODEL(model_profile)()->has_srq)
		check(node_close(party.node).verbs);
	else
		check(node_close(party.node).total >= PARTY_LEN);
}

Test(model_pins, 64_kib_of_locked_memory_will_do)
{
	talk_within_64_kib(child_start(talk_within_64_kib, NULL), NULL);
}

/* The child must have the pinned pages too, as its heap lies on them. */
static void fork_and_read(const void *buf, size_t len)
{
	pid_t pid = fork();
	int status;

	check(pid >= 0);
	if (!pid) {
		for (size_t i = 0; i < len; i++)
			(void) ((const volatile char *) buf)[i];
		_exit(EXIT_SUCCESS);
	}
	check_eq(waitpid(pid, &status, 0), pid);
	check_ok(status);
}

Test(model_pins, after_a_fork_the_nic_is_on_the_parents_pages)
{
	struct region *from, *to;

	node_pair(&a, &b, OPTS(0));
	from = region_open(a, MEMORY_HEAP, LEN, FI_SEND);
	to = region_open(b, MEMORY_HEAP, LEN, REMOTE_ACCESS);
	for (uint64_t id = 1; id < 10; id += 3) {
		send_between(from, to, 0, id);
		put_and_get(a, to->buf, to->key, scratch(LEN), LEN, id + 1);
		post(fi_write(a->ep, fill(from->buf, LEN, id + 2), LEN,
			      fi_mr_desc(from->mr), a->peer, 0, to->key, NULL));
		expect_done(a->tx_cq, NULL);
		check_pattern(to->buf, LEN, id + 2);
		fork_and_read(from->buf, LEN);
		fork_and_read(to->buf, LEN);
	}
	check(node_close(a).verbs < 4 * KIB);
}

static void lend_a_region(struct channel *parent, void *arg)
{
	struct party party = party_join(parent);

	fill(party.regions[MEMORY_HEAP]->buf, PARTY_LEN, 7);
	channel_barrier(parent);
	channel_barrier(parent);
}

Test(model_pins, a_read_that_spans_a_fork_arrives)
{
	struct party party = party_join(child_start(lend_a_region, NULL));

	a = party.node;
	channel_barrier(party.other);
	post(read_with(a, party.in, 8, 0, party.keys[0], NULL, 0));
	expect_done(a->tx_cq, NULL);
	MODEL(model_set_loss)(MODEL_LOSES_ALL);
	post(read_with(a, party.in, PARTY_LEN, 0, party.keys[0], NULL, 0));
	fork_and_read(party.in, PARTY_LEN);
	MODEL(model_set_loss)(MODEL_LOSES_NOTHING);
	expect_done(a->tx_cq, NULL);
	check_pattern(party.in, PARTY_LEN, 7);
	channel_barrier(party.other);
}

Test(model_pins, rdma_is_left_alone_if_it_is_too_late_to_make_fork_safe)
{
	int (*pin_first)(void *, size_t) = dlsym(
		dlopen("libibverbs.so.1", RTLD_NOW), "ibv_dontfork_range");
	bool is_safe = MODEL(model_profile)()->copies_on_fork;

	check_ok(pin_first(scratch(8), 8));
	check_ok(setenv("FI_NPU_DISABLE", "ring,mte,cma", 1));
	node_pair(&a, &b, OPTS(.any_path = true));
	check_delivery(a, b, 100);
	check_eq(log_count("RDMAV_FORK_SAFE"), !is_safe);
	check_eq(node_close(a).verbs > 0, is_safe);
}

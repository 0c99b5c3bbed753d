/* SPDX-License-Identifier: BSD-2-Clause OR GPL-2.0-only */
/* Peers that are killed at random moments, while another goes on. */
#include "faults/faults.h"
#include <signal.h>
#include <sys/mman.h>
#include <time.h>
#include <unistd.h>

/* A round is mostly a wait for the news, so several run side by side. */
#define SURVIVORS   8
#define ROUNDS_EACH 25
#define LONGEST	    MIB
#define TAG_NEVER   99
#define OPS_MAX	    64

static const size_t lengths[] = {8, 900, EAGER_SIZE, 100 * KIB, LONGEST};

enum death {
	BY_TIMER,
	IN_A_LIBC_CALL,
	IN_THE_MIDDLE_OF_A_COPY,
	DEATH_COUNT
};

struct fate {
	enum death death;
	uint64_t seed;
	uint64_t keys[2]; /* the survivor's */
};

struct op {
	bool pending;
	bool doomed; /* nothing will match it */
	size_t arriving; /* the length of a message for buf */
	char *buf;
};

struct survivor {
	struct node *node;
	struct node *bystander;
	fi_addr_t bystander_addr;
	struct op ops[OPS_MAX];
	size_t op_count;
	size_t pending;
	char *out;
};

SUITE(killed);

static void die_after(long ns)
{
	struct sigevent event = {.sigev_notify = SIGEV_SIGNAL,
				 .sigev_signo = SIGKILL};
	struct itimerspec when = {.it_value.tv_nsec = ns};
	timer_t timer;

	check_ok(timer_create(CLOCK_MONOTONIC, &event, &timer));
	check_ok(timer_settime(timer, 0, &when, NULL));
}

static void die_now(int signal)
{
	kill(getpid(), SIGKILL);
}

/* The second half of the message cannot be read. */
static void die_sending(struct node *node, size_t len, uint64_t tag)
{
	char *memory = mmap(NULL, 2 * LONGEST, PROT_READ | PROT_WRITE,
			    MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
	char *buf = memory + LONGEST - len / 2;

	check(memory != MAP_FAILED);
	fill(buf, len, len);
	check_ok(mprotect(memory + LONGEST, LONGEST, PROT_NONE));
	signal(SIGSEGV, die_now);
	retry(fi_tsend(node->ep, buf, len, NULL, node->peer, tag, NULL));
	progress_for(5);
	die_now(0);
}

static void victim_step(struct node *node, const struct fate *fate, size_t i,
			void *out, void *in)
{
	size_t len = lengths[i];

	post(fi_trecv(node->ep, in, len, NULL, FI_ADDR_UNSPEC, i, 0, NULL));
	post(fi_tsend(node->ep, out, len, NULL, node->peer, i, NULL));
	post(write_with(node, out, len, 0, fate->keys[i % 2], NULL, 0));
	post(read_with(node, in, len, 0, fate->keys[i % 2], NULL, 0));
	progress();
}

static void victim(struct channel *parent, void *arg)
{
	const struct fate *fate = arg;
	struct node *node = node_open(OPTS());
	void *outs[LENGTH(lengths)], *in = scratch(LONGEST);
	size_t torn = LENGTH(lengths);

	random_stream(fate->seed);
	for (size_t i = 0; i < LENGTH(lengths); i++)
		outs[i] = patterned(lengths[i], lengths[i]);
	for (enum memory memory = 0; memory < LENGTH(fate->keys); memory++)
		channel_swap(
			parent,
			region_open(node, memory, LONGEST, REMOTE_ACCESS)->key);
	node_connect(node, parent);

	if (fate->death == IN_THE_MIDDLE_OF_A_COPY)
		torn = random_below(LENGTH(lengths));
	else if (fate->death == IN_A_LIBC_CALL)
		sabotage_start(DIE, 1 + (unsigned int) random_below(100), NULL);
	die_after(fate->death == BY_TIMER ?
			  1 + (long) random_below(50000 << random_below(9)) :
			  100000000);
	for (size_t i = 0; i < LENGTH(lengths); i++) {
		if (i == torn)
			die_sending(node, lengths[i], i);
		victim_step(node, fate, i, outs[i], in);
	}
	wait_until(false);
}

static struct op *next_op(struct survivor *self)
{
	struct op *op = &self->ops[self->op_count];

	check(self->op_count < OPS_MAX);
	*op = (struct op){.buf = op->buf ? op->buf : scratch(LONGEST)};
	return op;
}

/* A call may refuse the operation, as the victim can be dead already. */
static void track(struct survivor *self, ssize_t ret)
{
	self->ops[self->op_count++].pending = !ret;
	self->pending += !ret;
}

static void post_messages(struct survivor *self, size_t len, uint64_t tag)
{
	struct node *node = self->node;
	struct op *op = next_op(self);

	op->doomed = tag == TAG_NEVER;
	op->arriving = len;
	memset(op->buf, 0, len);
	track(self, retry(fi_trecv(node->ep, op->buf, len, NULL, node->peer,
				   tag, 0, op)));
	op = next_op(self);
	op->doomed = tag == TAG_NEVER;
	track(self, retry(fi_tsend(node->ep, self->out, len, NULL, node->peer,
				   tag, op)));
}

static void post_accesses(struct survivor *self, size_t len, uint64_t key)
{
	struct node *node = self->node;
	struct op *op = next_op(self);

	track(self, retry(write_with(
			    node, self->out, len, 0, key, op,
			    FI_COMPLETION | (random_below(4) ? 0 : FI_FENCE))));
	op = next_op(self);
	track(self,
	      retry(read_with(node, op->buf, len, 0, key, op, FI_COMPLETION)));
	op = next_op(self);
	track(self, retry(fi_fetch_atomic(node->ep, self->out, 1, NULL, op->buf,
					  NULL, node->peer, 0, key, FI_UINT64,
					  FI_SUM, op)));
}

static void settle(struct survivor *self, const struct fi_cq_err_entry *entry)
{
	struct op *op = entry->op_context;

	check(op >= self->ops && op < self->ops + self->op_count);
	check(op->pending);
	check(entry->err || !op->doomed);
	if (!entry->err && op->arriving) {
		check_eq(entry->len, op->arriving);
		check_pattern(op->buf, op->arriving, op->arriving);
	}
	op->pending = false;
	self->pending--;
}

static void settle_all(struct survivor *self, bool asleep)
{
	uint64_t start = now_ms();
	struct fi_cq_err_entry entry;

	while (self->pending) {
		if (asleep)
			entry = sleep_for_entry(self->node->tx_cq,
						DEATH_NOTICE_MS);
		if (asleep || poll_entry(self->node->tx_cq, &entry, NULL))
			settle(self, &entry);
		else
			sleep_ms(1);
		check(now_ms() - start < (uint64_t) DEATH_NOTICE_MS);
	}
}

static void greet_bystander(struct survivor *self)
{
	struct node *node = self->node, *bystander = self->bystander;
	uint64_t word = random_u64(), got = 0;

	post(fi_recv(bystander->ep, &got, sizeof(got), NULL, FI_ADDR_UNSPEC,
		     &got));
	post(fi_inject(node->ep, &word, sizeof(word), self->bystander_addr));
	expect_done(bystander->rx_cq, &got);
	check_eq(got, word);
}

static void outlive(struct survivor *self, struct fate *fate)
{
	struct channel *child = child_start(victim, fate);
	struct node *node = self->node;
	uint64_t keys[2];

	for (size_t i = 0; i < LENGTH(keys); i++)
		keys[i] = channel_swap(child, 0);
	node_connect(node, child);
	self->op_count = 0;
	if (random_below(2))
		usleep((useconds_t) random_below(2000));
	post_messages(self, LONGEST, TAG_NEVER);
	for (size_t i = 0; i < LENGTH(lengths); i++) {
		post_messages(self, lengths[i], i);
		post_accesses(self, lengths[i], keys[random_below(2)]);
	}
	greet_bystander(self);
	settle_all(self, random_below(2));
	child_await_death(child);

	self->op_count = 0;
	post_messages(self, 8, TAG_NEVER);
	post_accesses(self, 8, keys[random_below(2)]);
	for (size_t i = 0; i < self->op_count; i++)
		self->ops[i].doomed = true;
	settle_all(self, false);
	greet_bystander(self);
	check_ok(fi_av_remove(node->av, &node->peer, 1, 0));
	check_eq(fi_cq_read(node->tx_cq, NULL, 0), -FI_EAGAIN);
}

static void survive(struct channel *parent, void *arg)
{
	struct survivor self = {
		.node = node_open(OPTS(.one_cq = true, .wait = FI_WAIT_UNSPEC)),
		.bystander = node_open(OPTS()),
		.out = scratch(LONGEST),
	};
	struct fate fate;

	self.bystander_addr = node_insert(self.node, self.bystander);
	/* A ring that fails with its peer is followed by a try over TCP. */
	self.node->opts.any_path = true;
	for (enum memory memory = 0; memory < LENGTH(fate.keys); memory++)
		fate.keys[memory] =
			region_open(self.node, memory, LONGEST, REMOTE_ACCESS)
				->key;
	for (size_t i = 0; i < ROUNDS_EACH; i++) {
		fate.seed = (uintptr_t) arg * ROUNDS_EACH + i;
		fate.death = fate.seed % DEATH_COUNT;
		random_stream(~fate.seed);
		note("round %llu", (unsigned long long) fate.seed);
		outlive(&self, &fate);
	}
	expect_quiet(self.node->tx_cq);
}

Test(killed, every_operation_ends_once_and_in_time)
{
	hooks_install();
	for (size_t i = 0; i < SURVIVORS; i++)
		child_start(survive, CTX(i));
	children_finish();
}

/* SPDX-License-Identifier: BSD-2-Clause OR GPL-2.0-only */
/* Closing memory while another process is copying to or from it. */
#include "hybm/fixture.h"
#include <pthread.h>
#include <signal.h>
#include <stdatomic.h>
#include <sys/wait.h>

/* Several of the provider's pieces. */
#define LONG_LEN (40 * MIB)

SUITE(hazard);

/* What the child does. It stops itself in the middle of that. */
static struct {
	enum {
		WRITE,
		READ,
		ADD,
		SEND,
		RECEIVE
	} kind;
	size_t len;
	size_t trap_at; /* in its own buffer */
} plan;

static char *trap;

static void stop_at_trap(int signal)
{
	raise(SIGSTOP);
	mprotect(trap, PAGE, RW);
}

static void set_trap(char *page)
{
	trap = page;
	check_ok(sigaction(SIGSEGV,
			   &(struct sigaction){.sa_handler = stop_at_trap},
			   NULL));
	check_ok(mprotect(trap, PAGE, PROT_NONE));
}

static ssize_t start(struct node *node, char *buf, size_t len, uint64_t key)
{
	switch (plan.kind) {
	case WRITE:
		return fi_write(node->ep, buf, len, NULL, node->peer, 0, key,
				NULL);
	case READ:
		return fi_read(node->ep, buf, len, NULL, node->peer, 0, key,
			       NULL);
	case ADD:
		return fi_fetch_atomic(node->ep, buf, len / 8, NULL,
				       scratch(len), NULL, node->peer, 0, key,
				       FI_UINT64, FI_SUM, NULL);
	case SEND:
		return fi_send(node->ep, buf, len, NULL, node->peer, NULL);
	default:
		return fi_recv(node->ep, buf, len, NULL, FI_ADDR_UNSPEC, NULL);
	}
}

static int outcome(struct node *node)
{
	struct fi_cq_err_entry entry;

	wait_until(poll_entry(node->tx_cq, &entry, NULL));
	return entry.err;
}

static void run_plan(struct channel *parent, void *arg)
{
	struct node *node =
		node_open(OPTS(.one_cq = true, .threading = FI_THREAD_DOMAIN));
	char *buf = map_at(NULL, plan.len, -1, 0);
	uint64_t key;
	int err;

	node_connect(node, parent);
	key = channel_swap(parent, 0);
	/* The first has the memory mapped, and the second finds it again. */
	for (int i = 0; i < 2 && key; i++) {
		post(fi_read(node->ep, buf, 8, NULL, node->peer, 0, key, NULL));
		check_ok(outcome(node));
	}
	if (plan.kind != READ && plan.kind != RECEIVE)
		fill(buf, plan.len, 1);
	set_trap(buf + plan.trap_at);
	post(start(node, buf, plan.len, key));
	err = outcome(node);
	if (!err)
		check_pattern(buf, plan.len, 1);
	channel_swap(parent, (uint64_t) err);
}

static struct channel *open_with_child(void (*run)(struct channel *, void *))
{
	struct channel *child = child_start(run, NULL);

	owner = node_open(OPTS(0));
	node_connect(owner, child);
	return child;
}

static bool has_stopped(struct channel *child)
{
	int status;

	return waitpid(child->pid, &status, WUNTRACED | WNOHANG) > 0 &&
	       WIFSTOPPED(status);
}

static atomic_bool has_closed;

static void *close_fid(void *fid)
{
	check_ok(fi_close(fid));
	has_closed = true;
	return NULL;
}

static pthread_t start_closing(struct fid *fid)
{
	pthread_t thread;

	node_drive(owner, false);
	if (fid == &owner->ep->fid)
		owner->ep = NULL;
	has_closed = false;
	log_clear();
	check_ok(pthread_create(&thread, NULL, close_fid, fid));
	return thread;
}

/* The close must not return while the child is stopped. */
static void close_until(struct fid *fid, struct channel *child, int signal)
{
	pthread_t thread = start_closing(fid);

	/* A long access would end unharmed if the close had yet to begin. */
	if (plan.len == LONG_LEN)
		wait_until(log_count("it may be stopped") || has_closed);
	else
		sleep_ms(100);
	check(!has_closed);
	check_ok(kill(child->pid, signal));
	check_ok(pthread_join(thread, NULL));
}

/* Returns the child's error, after seeing that it left the memory alone. */
static uint64_t reuse(char *buf, struct channel *child)
{
	uint64_t err;

	memset(buf, 0, plan.len);
	node_drive(owner, owner->ep);
	err = channel_swap(child, 0);
	child_finish(child);
	check_zero(buf, plan.len);
	return err;
}

static uint64_t close_during_access(bool closes_endpoint)
{
	struct channel *child = open_with_child(run_plan);
	struct region *region =
		region_open(owner, MEMORY_MAPPED, plan.len, REMOTE_ACCESS);
	struct fid *fid = closes_endpoint ? &owner->ep->fid : &region->mr->fid;
	uint64_t err;

	if (plan.kind == READ)
		fill(region->buf, plan.len, 1);
	channel_swap(child, region->key);
	wait_until(has_stopped(child));
	close_until(fid, child, SIGCONT);
	if (!closes_endpoint)
		region->mr = NULL;
	err = reuse(region->buf, child);
	node_close(owner);
	return err;
}

Test(hazard, close_waits_for_a_short_access)
{
	/* The path for one word, the one for any length, and the long way. */
	static const size_t lens[] = {8, 24, 40 * KIB};

	for (size_t i = 0; i < LENGTH(lens); i++) {
		for (int kind = WRITE; kind <= ADD; kind++) {
			note("kind %d, %zu bytes", kind, lens[i]);
			plan.kind = kind;
			plan.len = lens[i];
			/* That one copies its operands before it begins. */
			if (kind != ADD || lens[i] < KIB)
				check_ok(close_during_access((i + kind) % 2));
		}
	}
}

Test(hazard, a_long_access_is_cut_short_and_fails)
{
	plan.len = LONG_LEN;
	plan.trap_at = MIB;
	plan.kind = WRITE;
	check_eq(close_during_access(false), FI_ENOKEY);
	check_eq(close_during_access(true), FI_ECONNRESET);
	plan.kind = READ;
	check_eq(close_during_access(false), FI_ENOKEY);
}

Test(hazard, close_names_a_stopped_peer_and_outlasts_its_death)
{
	struct channel *child;
	struct region *region, *other;
	pthread_t thread;

	plan.len = 8;
	child = open_with_child(run_plan);
	region = region_open(owner, MEMORY_MAPPED, 8, REMOTE_ACCESS);
	other = region_open(owner, MEMORY_MAPPED, 8, REMOTE_ACCESS);
	channel_swap(child, region->key);
	wait_until(has_stopped(child));
	note("a region that it is not at");
	region_deregister(other);

	thread = start_closing(&region->mr->fid);
	wait_until(log_count("it may be stopped") || has_closed);
	note("the domain's other calls go on");
	check_eq(fi_cq_read(owner->rx_cq, NULL, 0), -FI_EAGAIN);
	check(!has_closed);
	child_kill(child);
	check_ok(pthread_join(thread, NULL));
	region->mr = NULL;
}

/* The kernel's copy cannot be trapped, so the child is stopped on sight. */
static void write_until_refused(struct channel *parent, void *arg)
{
	struct node *node = node_open(OPTS(0));
	char *buf = memset(map_at(NULL, plan.len, -1, 0), 1, plan.len);
	uint64_t key;
	int err;

	node_connect(node, parent);
	key = channel_swap(parent, 0);
	do {
		post(start(node, buf, plan.len, key));
	} while (!(err = outcome(node)));
	channel_swap(parent, (uint64_t) err);
}

Test(hazard, the_kernel_copies_nothing_after_close)
{
	struct channel *child;
	struct fid_mr *mr;
	char *buf;

	plan.len = LONG_LEN;
	child = open_with_child(write_until_refused);
	buf = map_at(NULL, plan.len, -1, 0);
	mr = expose(buf, plan.len);
	channel_swap(child, fi_mr_key(mr));
	wait_until(*(volatile char *) buf);
	conceal(mr);
	buf[plan.len - 1] = 0;
	check_eq(reuse(buf, child), FI_ENOKEY);
}

Test(hazard, a_message_survives_the_close_of_an_adopted_region)
{
	struct channel *child;
	struct fid_mr *mr;
	char *buf;

	check_ok(setenv("FI_NPU_ENABLE", "adopt", 1));
	plan.kind = RECEIVE;
	plan.len = LONG_LEN;
	plan.trap_at = MIB;
	child = open_with_child(run_plan);
	buf = fill(map_at(NULL, plan.len, -1, 0), plan.len, 1);
	mr = expose(buf, plan.len);
	channel_swap(child, 0);
	post(fi_send(owner->ep, buf, plan.len, NULL, owner->peer, NULL));
	wait_until(has_stopped(child));
	close_until(&mr->fid, child, SIGCONT);
	check(!is_shared(buf));
	node_drive(owner, true);
	expect_done(owner->tx_cq, NULL);
	check_ok(reuse(buf, child));
}

/* The sender's share is the front half. The receiver may copy its own and go on
 * to that before the sender takes it. After a slow first contact it offers
 * none, and the sender stops while it fills frames, which no close need wait
 * for. */
static bool close_during_share(void)
{
	struct channel *child = open_with_child(run_plan);
	struct region *region =
		region_open(owner, MEMORY_MAPPED, plan.len, REMOTE_ACCESS);
	char *buf = region->buf;
	struct fi_cq_err_entry entry;
	bool stopped, waited;
	pthread_t thread;

	channel_swap(child, region->key);
	post(fi_recv(owner->ep, buf, plan.len, NULL, FI_ADDR_UNSPEC, NULL));
	wait_until((stopped = has_stopped(child)) ||
		   poll_entry(owner->rx_cq, &entry, NULL));
	if (!stopped || bytes_of(owner, "cma") > plan.len / 2 + MIB / 2) {
		child_kill(child);
		node_close(owner);
		return false;
	}
	thread = start_closing(&owner->ep->fid);
	wait_until(log_count("it may be stopped") || has_closed);
	waited = !has_closed;
	if (!waited)
		memset(buf, 0, plan.len);
	child_continue(child);
	check_ok(pthread_join(thread, NULL));
	if (!waited) {
		check(channel_swap(child, 0));
		child_finish(child);
		check_zero(buf, plan.len);
		node_close(owner);
		return false;
	}
	note("the sender has left out its later pieces");
	check_zero(buf + plan.len / 2 - MIB, MIB / 2);
	check(reuse(buf, child));
	return true;
}

Test(hazard, close_waits_for_a_senders_share_of_a_message)
{
	plan.kind = SEND;
	plan.len = LONG_LEN;
	plan.trap_at = MIB;
	wait_until(close_during_share());
}

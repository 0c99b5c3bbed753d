/* SPDX-License-Identifier: BSD-2-Clause OR GPL-2.0-only */
/* The provider leaves its process alone, and bears what the process does. */
#include "faults/faults.h"
#include <fcntl.h>
#include <pthread.h>
#include <signal.h>
#include <stdatomic.h>
#include <sys/wait.h>
#include <time.h>
#include <unistd.h>

#define DESCRIPTORS 1024

SUITE(manners);

struct dispositions {
	void (*handlers[NSIG])(int);
	int flags[NSIG];
	int blocked[NSIG];
};

static void read_dispositions(struct dispositions *all)
{
	struct sigaction action;
	sigset_t mask;

	check_ok(pthread_sigmask(SIG_SETMASK, NULL, &mask));
	for (int signal = 1; signal < NSIG; signal++) {
		if (sigaction(signal, NULL, &action))
			continue;
		all->handlers[signal] = action.sa_handler;
		all->flags[signal] = action.sa_flags;
		all->blocked[signal] = sigismember(&mask, signal);
	}
}

/* In a suite of its own, as the harness's start loads the provider. */
Test(signals, dispositions_are_untouched, .fini = harness_exit)
{
	struct dispositions *before = scratch(sizeof(*before));
	struct dispositions *after = scratch(sizeof(*after));
	struct party party;

	signal(SIGPIPE, SIG_DFL);
	read_dispositions(before);
	harness_init();
	node_open(OPTS(.progress = FI_PROGRESS_AUTO));
	party = party_join(child_start(party_guest, NULL));
	party_talk(&party);
	child_finish(party.other);
	/* Writing to a peer that has gone must raise no SIGPIPE. */
	wait_until(fi_inject(party.node->ep, "", 1, party.node->peer) ==
		   -FI_ECONNRESET);
	read_dispositions(after);
	check_ok(memcmp(before, after, sizeof(*before)));
}

static void take_a_blocked_signal(struct channel *parent, void *arg)
{
	sigset_t set;

	node_open(OPTS(.progress = FI_PROGRESS_AUTO));
	sigemptyset(&set);
	sigaddset(&set, SIGUSR2);
	check_ok(pthread_sigmask(SIG_BLOCK, &set, NULL));
	check_ok(kill(getpid(), SIGUSR2));
	sleep_ms(20);
	check_eq(sigwaitinfo(&set, NULL), SIGUSR2);
}

Test(manners, the_providers_threads_take_no_signal)
{
	child_finish(child_start(take_a_blocked_signal, NULL));
}

static volatile sig_atomic_t ticks;

static void count_tick(int signal)
{
	ticks++;
}

static void talk_under_ticks(struct channel *other, void *arg)
{
	struct sigaction without_restart = {.sa_handler = count_tick};
	struct sigevent event = {.sigev_notify = SIGEV_SIGNAL,
				 .sigev_signo = SIGUSR1};
	struct itimerspec each_ms = {{0, 1000000}, {0, 1000000}};
	struct fi_cntr_attr attr = {.wait_obj = FI_WAIT_UNSPEC};
	struct fi_cq_tagged_entry entry;
	struct fid_cntr *cntr;
	struct party party;
	uint64_t start;
	timer_t timer;

	check_ok(sigaction(SIGUSR1, &without_restart, NULL));
	check_ok(timer_create(CLOCK_MONOTONIC, &event, &timer));
	check_ok(timer_settime(timer, 0, &each_ms, NULL));
	for (size_t round = 0; round < repeats(30); round++) {
		party = party_join(other);
		party_talk(&party);
		/* A signal ends the read of a CQ, but no other wait. */
		check_eq(fi_cq_sread(party.node->rx_cq, &entry, 1, NULL, -1),
			 -FI_EAGAIN);
		check_ok(fi_cntr_open(party.node->domain, &attr, &cntr, NULL));
		start = now_ms();
		check_eq(fi_cntr_wait(cntr, 1, 10), -FI_ETIMEDOUT);
		check(now_ms() - start >= 10);
		check_ok(fi_close(&cntr->fid));
		node_close(party.node);
	}
	check_ok(timer_delete(timer));
	check((size_t) ticks >= repeats(30));
}

Test(manners, a_1_khz_timer_breaks_nothing)
{
	talk_under_ticks(child_start(talk_under_ticks, NULL), NULL);
}

#define LOADED_ROUNDS 40

static void talk_at_length(struct channel *parent, void *arg)
{
	struct party party = party_join(parent);

	for (int round = 0; round < LOADED_ROUNDS; round++)
		party_talk(&party);
}

struct forker {
	struct party *party;
	atomic_bool done;
	atomic_uint forks;
};

/* What a library's exit handler might do with the objects that it finds. */
static _Noreturn void misbehave(struct party *party)
{
	struct node *node = party->node;

	memset(party->out, 0xff, PARTY_LEN);
	memset(party->in, 0xff, PARTY_LEN);
	memset(party->regions[MEMORY_HEAP]->buf, 0xff, PARTY_LEN);
	fi_close(&node->ep->fid);
	for (size_t i = 0; i < LENGTH(party->regions); i++)
		fi_close(&party->regions[i]->mr->fid);
	node->npu->mem_free(node->domain, party->regions[MEMORY_MAPPED]->buf);
	fi_close(&node->tx_cq->fid);
	fi_close(&node->rx_cq->fid);
	fi_close(&node->av->fid);
	fi_close(&node->domain->fid);
	_exit(EXIT_SUCCESS);
}

static void *keep_forking(void *arg)
{
	struct forker *forker = arg;
	int status;
	pid_t pid;

	while (!forker->done) {
		pid = fork();
		check(pid >= 0);
		if (!pid)
			misbehave(forker->party);
		check_eq(waitpid(pid, &status, 0), pid);
		check_ok(status);
		forker->forks++;
	}
	return NULL;
}

Test(manners, fork_under_load_is_safe_for_the_parent)
{
	struct party party = party_join(child_start(talk_at_length, NULL));
	struct forker forker = {.party = &party};
	pthread_t thread;

	check_ok(pthread_create(&thread, NULL, keep_forking, &forker));
	for (unsigned int round = 0; round < LOADED_ROUNDS; round++) {
		wait_until(forker.forks >= round);
		party_talk(&party);
	}
	forker.done = true;
	check_ok(pthread_join(thread, NULL));
}

static void idle(struct channel *parent, void *arg)
{
	party_join(parent);
	wait_until(false);
}

static bool survives_exec(int fd)
{
	return fcntl(fd, F_GETFD) == 0;
}

Test(manners, no_descriptor_survives_exec)
{
	bool before[DESCRIPTORS];
	struct party party;

	for (int fd = 0; fd < DESCRIPTORS; fd++)
		before[fd] = survives_exec(fd);
	node_open(OPTS(.progress = FI_PROGRESS_AUTO, .wait = FI_WAIT_FD,
		       .counters = true));
	party = party_join(child_start(party_guest, NULL));
	party_talk(&party);
	/* These leave calls under way. */
	party_meet(&party, child_start(idle, NULL));
	child_stop(party.other);
	post(send_with(party.node, party.out, 8, NULL, 0));
	post(write_with(party.node, party.out, 8, 0, party.keys[0], NULL, 0));
	for (int fd = 0; fd < DESCRIPTORS; fd++) {
		note("descriptor %d", fd);
		check_eq(survives_exec(fd), before[fd]);
	}
	child_kill(party.other);
}

static void talk_and_exec(struct channel *parent, void *arg)
{
	party_guest(parent, NULL);
	channel_barrier(parent);
	check_ok(execlp("sleep", "sleep", "600", NULL));
}

Test(manners, exec_is_a_death_to_peers)
{
	struct party party = party_join(child_start(talk_and_exec, NULL));
	struct node *node = party.node;

	party_talk(&party);
	post(fi_recv(node->ep, party.in, 1, NULL, node->peer, NULL));
	channel_barrier(party.other);
	check_eq(sleep_for_entry(node->rx_cq, DEATH_NOTICE_MS).err,
		 FI_ECONNRESET);
	child_kill(party.other);
}

/* libfabric unloads the provider while its threads still serve the parent. */
static void exit_while_serving(struct channel *parent, void *arg)
{
	struct node *node = node_open(OPTS(.progress = FI_PROGRESS_AUTO));
	struct region *region =
		region_open(node, MEMORY_HEAP, PARTY_LEN, REMOTE_ACCESS);
	static char memory[PARTY_LEN];

	/* The harness frees its own memory at exit. */
	region_deregister(region);
	check_ok(fi_mr_reg(node->domain, memory, PARTY_LEN, REMOTE_ACCESS, 0, 1,
			   0, &region->mr, NULL));
	node_connect(node, parent);
	usleep((useconds_t) random_below(5000));
	allow_leaks();
	exit(EXIT_SUCCESS);
}

static bool write_fails(struct node *node, void *buf, size_t len)
{
	return retry(write_with(node, buf, len, 0, 1, NULL, 0)) ||
	       sleep_for_entry(node->tx_cq, patience_ms()).err;
}

Test(manners, exit_with_open_endpoints_is_clean)
{
	struct node *node = node_open(OPTS(.wait = FI_WAIT_UNSPEC));
	void *out = scratch(PARTY_LEN);
	struct channel *child;

	node->opts.any_path = true;
	for (int round = 0; round < 5; round++) {
		child = child_start(exit_while_serving, NULL);
		node_connect(node, child);
		wait_until(write_fails(node, out, random_len(PARTY_LEN)));
		child_finish(child);
	}
}

/* SPDX-License-Identifier: BSD-2-Clause OR GPL-2.0-only */
/* Forked peers, and the channel that reaches them outside the provider. */
#include "support/harness.h"
#include <errno.h>
#include <signal.h>
#include <sys/prctl.h>
#include <sys/socket.h>
#include <sys/wait.h>
#include <unistd.h>

#define MAX_CHILDREN 512

static struct channel children[MAX_CHILDREN];
static size_t child_count;
static size_t children_started;

static _Noreturn void run_child(void (*run)(struct channel *, void *),
				void *arg, struct channel *parent)
{
	check_ok(prctl(PR_SET_PDEATHSIG, SIGKILL));
	check_eq(getppid(), parent->pid);
	random_stream(children_started);
	for (size_t i = 0; i < child_count; i++) {
		if (children[i].pid)
			close(children[i].fd);
	}
	child_count = 0;
	nodes_forget();
	path_enter_child();
	run(parent, arg);
	harness_fini();
	_exit(EXIT_SUCCESS);
}

struct channel *child_start(void (*run)(struct channel *parent, void *arg),
			    void *arg)
{
	pid_t parent = getpid(), pid;
	int fds[2];

	while (child_count && !children[child_count - 1].pid)
		child_count--;
	check(child_count < MAX_CHILDREN);
	children_started++;
	check_ok(socketpair(AF_UNIX, SOCK_STREAM | SOCK_CLOEXEC, 0, fds));
	pid = fork_safely();
	check(pid >= 0);
	close(fds[pid ? 1 : 0]);
	if (!pid)
		run_child(run, arg, &(struct channel){fds[1], parent});
	children[child_count] = (struct channel){fds[0], pid};
	return &children[child_count++];
}

void start_libfabric(void)
{
	struct fi_param *params;
	int count;

	check_ok(fi_getparams(&params, &count));
	fi_freeparams(params);
}

static int reap(struct channel *child)
{
	struct waiter waiter = WAITER("a child");
	int status = -1;

	while (!waitpid(child->pid, &status, WNOHANG))
		wait_step_unlimited(&waiter);
	close(child->fd);
	child->pid = 0;
	return status;
}

void child_finish(struct channel *child)
{
	int child_status = reap(child);

	check_ok(child_status);
}

void child_kill(struct channel *child)
{
	int status;

	check_ok(kill(child->pid, SIGKILL));
	status = reap(child);
	check(WIFSIGNALED(status) && WTERMSIG(status) == SIGKILL);
}

bool child_has_ended(const struct channel *child)
{
	siginfo_t info = {0};

	check_ok(waitid(P_PID, (id_t) child->pid, &info,
			WEXITED | WNOHANG | WNOWAIT));
	return info.si_pid;
}

/* Returns how many are still running. */
static size_t finish_ended_children(void)
{
	size_t running = 0;

	for (size_t i = 0; i < child_count; i++) {
		if (children[i].pid && child_has_ended(&children[i]))
			child_finish(&children[i]);
		running += children[i].pid != 0;
	}
	return running;
}

/* In any order, since the others may be waiting for one that has failed. */
void children_finish(void)
{
	struct waiter waiter = WAITER("the children");

	while (finish_ended_children())
		wait_step_unlimited(&waiter);
	child_count = 0;
}

void channel_send(struct channel *channel, const void *buf, size_t len)
{
	check_eq(send(channel->fd, buf, len, MSG_NOSIGNAL), len);
}

void channel_recv(struct channel *channel, void *buf, size_t len)
{
	struct waiter waiter = WAITER("the other process");
	ssize_t got;

	for (size_t at = 0; at < len;) {
		got = recv(channel->fd, (char *) buf + at, len - at,
			   MSG_DONTWAIT);
		if (got > 0)
			at += (size_t) got;
		else if (got < 0 && errno == EAGAIN)
			wait_step_unlimited(&waiter);
		else
			fail("the other process has ended");
	}
}

uint64_t channel_swap(struct channel *channel, uint64_t value)
{
	channel_send(channel, &value, sizeof(value));
	channel_recv(channel, &value, sizeof(value));
	return value;
}

void channel_barrier(struct channel *channel)
{
	channel_swap(channel, 0);
}

fi_addr_t node_connect(struct node *node, struct channel *channel)
{
	struct address address = node_address(node);

	channel_send(channel, &address, sizeof(address));
	channel_recv(channel, &address, sizeof(address));
	node->peer = av_insert(node->av, address);
	channel_barrier(channel);
	return node->peer;
}

void connect_and_idle(struct channel *parent, void *arg)
{
	node_connect(node_open(OPTS(0)), parent);
	channel_barrier(parent);
	channel_barrier(parent);
}

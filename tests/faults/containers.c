/* SPDX-License-Identifier: BSD-2-Clause OR GPL-2.0-only */
/* Two ranks, each in a container that lacks something. */
#include "faults/faults.h"
#include <dirent.h>
#include <errno.h>
#include <fcntl.h>
#include <linux/filter.h>
#include <linux/seccomp.h>
#include <sched.h>
#include <signal.h>
#include <sys/mount.h>
#include <sys/prctl.h>
#include <sys/socket.h>
#include <sys/stat.h>
#include <sys/syscall.h>
#include <sys/wait.h>
#include <unistd.h>

struct rank {
	int number;
	struct channel other;
	void (*run)(struct rank *rank);
};

static char directory[] = "/tmp/fi_npu-test.XXXXXX";

SUITE(containers);

static void start_rank(struct channel *parent, void *arg)
{
	struct rank *rank = arg;

	if (rank->number)
		path_next_iface();
	rank->run(rank);
}

static void run_ranks(void (*run)(struct rank *rank))
{
	int fds[2];

	check_ok(socketpair(AF_UNIX, SOCK_STREAM | SOCK_CLOEXEC, 0, fds));
	for (int i = 0; i < 2; i++) {
		child_start(start_rank, &(struct rank){i, {fds[i], 0}, run});
		close(fds[i]);
	}
	children_finish();
}

/* Each in turn sleeps until the other's message wakes it. */
static void wake_each_other(struct rank *rank, struct party *party)
{
	struct node *node = party->node;

	for (int sleeper = 0; sleeper < 2; sleeper++) {
		if (rank->number != sleeper) {
			sleep_ms(30);
			post(fi_inject(node->ep, "", 1, node->peer));
			continue;
		}
		post(recv_with(node, party->in, 1, NULL, 0));
		check_ok(sleep_for_entry(node->rx_cq, patience_ms()).err);
	}
	channel_barrier(party->other);
}

/* Closing the node checks that the path's own link carried the frames. */
static struct stats work(struct rank *rank)
{
	struct party party = party_join(&rank->other);
	struct stats stats;

	party_talk(&party);
	wake_each_other(rank, &party);
	stats = node_close(party.node);
	check(stats.link);
	check(stats.mte || !path_is("ring"));
	return stats;
}

static bool write_file(const char *path, const char *text)
{
	int fd = open(path, O_WRONLY | O_CLOEXEC);
	bool written = fd >= 0 && write(fd, text, strlen(text)) > 0;

	if (fd >= 0)
		close(fd);
	return written;
}

/* Anyone but root needs a user namespace first. */
static bool enter(int namespaces)
{
	char uids[32], gids[32];

	if (!unshare(namespaces))
		return true;
	snprintf(uids, sizeof(uids), "%u %u 1", geteuid(), geteuid());
	snprintf(gids, sizeof(gids), "%u %u 1", getegid(), getegid());
	return !unshare(CLONE_NEWUSER | namespaces) &&
	       write_file("/proc/self/uid_map", uids) &&
	       write_file("/proc/self/setgroups", "deny") &&
	       write_file("/proc/self/gid_map", gids);
}

static int wait_for(pid_t pid)
{
	int status;

	check(pid > 0);
	check_eq(waitpid(pid, &status, 0), pid);
	return status;
}

static void need_namespaces(int namespaces)
{
	pid_t pid = fork();

	if (!pid)
		_exit(!enter(namespaces));
	if (wait_for(pid))
		skip("this user may not make namespaces");
}

/* Puts an empty, read-only directory in its place, for this process alone. */
static void hide(const char *path)
{
	check(enter(CLONE_NEWNS));
	check_ok(mount(NULL, "/", NULL, MS_REC | MS_PRIVATE, NULL));
	check_ok(mount("none", path, "tmpfs", MS_RDONLY, NULL));
}

static void without_dev_shm(struct rank *rank)
{
	/* RDMA needs its device files. */
	hide(path_is("verbs") ? "/dev/shm" : "/dev");
	check(access("/dev/shm", W_OK));
	work(rank);
}

Test(containers, no_dev_shm)
{
	need_namespaces(CLONE_NEWNS);
	run_ranks(without_dev_shm);
}

static void without_proc(struct rank *rank)
{
	hide("/proc");
	check(access("/proc/self", F_OK));
	work(rank);
}

static void one_without_proc(struct rank *rank)
{
	if (rank->number)
		hide("/proc");
	work(rank);
}

Test(containers, no_proc)
{
	need_namespaces(CLONE_NEWNS);
	run_ranks(without_proc);
	run_ranks(one_without_proc);
}

/* Returns in the first process of a new pid namespace. */
static void become_init(void)
{
	pid_t pid;

	check(enter(CLONE_NEWPID));
	pid = fork();
	if (pid)
		_exit(wait_for(pid) != 0);
	check_ok(prctl(PR_SET_PDEATHSIG, SIGKILL));
	check_eq(getpid(), 1);
}

static void as_init(struct rank *rank)
{
	become_init();
	check_eq(work(rank).cma, 0);
}

/* The outer rank has a pid for the inner one, but not the other way round. */
static void one_as_init(struct rank *rank)
{
	if (rank->number)
		become_init();
	work(rank);
}

/* Both service threads have the same id, which must not confuse either. */
static void as_init_that_dies(struct rank *rank)
{
	struct party party;
	struct node *node;

	become_init();
	party = party_join(&rank->other);
	node = party.node;
	party_talk(&party);
	post(fi_recv(node->ep, party.in, 1, NULL, node->peer, NULL));
	channel_barrier(party.other);
	if (rank->number)
		_exit(EXIT_SUCCESS);
	check_eq(sleep_for_entry(node->rx_cq, DEATH_NOTICE_MS).err,
		 FI_ECONNRESET);
}

Test(containers, each_rank_is_pid_1)
{
	need_namespaces(CLONE_NEWPID);
	run_ranks(as_init);
	run_ranks(one_as_init);
	run_ranks(as_init_that_dies);
}

static void use_socket_directory(void)
{
	check(mkdtemp(directory));
	check_ok(setenv("FI_NPU_SOCKET_DIR", directory, 1));
}

static void in_own_network(struct rank *rank)
{
	check(enter(CLONE_NEWNET));
	work(rank);
}

static void in_own_everything(struct rank *rank)
{
	check(enter(CLONE_NEWNET | CLONE_NEWIPC | CLONE_NEWUTS));
	become_init();
	hide("/proc");
	work(rank);
}

Test(containers, network_namespaces_that_share_a_directory_use_rings)
{
	if (!path_is("ring"))
		cr_skip_test("only rings need no network");
	need_namespaces(CLONE_NEWNET | CLONE_NEWPID | CLONE_NEWNS);
	use_socket_directory();
	run_ranks(in_own_network);
	run_ranks(in_own_everything);
	check_ok(rmdir(directory));
}

static void cut_off(struct rank *rank)
{
	struct party party;

	check(enter(CLONE_NEWNET));
	check_ok(setenv("FI_NPU_TIMEOUT", "1", 1));
	party = party_join(&rank->other);
	check(retry(fi_inject(party.node->ep, "", 1, party.node->peer)));
	check(log_count("cannot reach"));
	channel_barrier(party.other);
}

Test(containers, network_namespaces_that_share_nothing_get_an_error)
{
	if (!path_is("ring"))
		cr_skip_test("only rings need no network");
	need_namespaces(CLONE_NEWNET);
	run_ranks(cut_off);
}

static void deny_cross_memory_attach(void)
{
	struct sock_filter code[] = {
		BPF_STMT(BPF_LD | BPF_W | BPF_ABS,
			 offsetof(struct seccomp_data, nr)),
		BPF_JUMP(BPF_JMP | BPF_JEQ, SYS_process_vm_readv, 2, 0),
		BPF_JUMP(BPF_JMP | BPF_JEQ, SYS_process_vm_writev, 1, 0),
		BPF_STMT(BPF_RET, SECCOMP_RET_ALLOW),
		BPF_STMT(BPF_RET, SECCOMP_RET_ERRNO | EPERM),
	};
	struct sock_fprog program = {LENGTH(code), code};

	check_ok(prctl(PR_SET_NO_NEW_PRIVS, 1, 0, 0, 0));
	check_ok(prctl(PR_SET_SECCOMP, SECCOMP_MODE_FILTER, &program));
}

static void check_fallback_was_logged(void)
{
	check_eq(log_count("process_vm_readv cannot be used"), path_is("ring"));
}

static void denied_from_the_start(struct rank *rank)
{
	deny_cross_memory_attach();
	check_eq(work(rank).cma, 0);
	check_fallback_was_logged();
}

static void denied_on_one_side(struct rank *rank)
{
	if (rank->number)
		denied_from_the_start(rank);
	else
		work(rank);
}

static void denied_later(struct rank *rank)
{
	struct party party = party_join(&rank->other);

	party_talk(&party);
	deny_cross_memory_attach();
	party_talk(&party);
	check_fallback_was_logged();
}

Test(containers, process_vm_readv_is_denied)
{
	run_ranks(denied_from_the_start);
	run_ranks(denied_on_one_side);
	run_ranks(denied_later);
}

static void unprivileged(struct rank *rank)
{
	drop_privileges();
	work(rank);
}

/* As after a set-user-ID exec: not even its own user may look inside. */
static void unprivileged_and_opaque(struct rank *rank)
{
	drop_privileges();
	check_ok(prctl(PR_SET_DUMPABLE, 0));
	check_eq(work(rank).cma, 0);
}

Test(containers, an_unprivileged_user)
{
	run_ranks(unprivileged);
	run_ranks(unprivileged_and_opaque);
}

/* Returns how many files there are, and makes them a minute old. */
static size_t age_files(const char *path)
{
	struct timespec then = {.tv_sec = time(NULL) - 60};
	DIR *dir = opendir(path);
	struct dirent *entry;
	size_t count = 0;

	check(dir);
	while ((entry = readdir(dir))) {
		if (entry->d_name[0] == '.')
			continue;
		check_ok(utimensat(dirfd(dir), entry->d_name,
				   (struct timespec[]){then, then}, 0));
		count++;
	}
	closedir(dir);
	return count;
}

/* Listens at the IP address and port of arg, and sleeps until it is killed. */
static void squat(struct channel *parent, void *arg)
{
	struct node *node =
		node_open(OPTS(.disabled = true, .wait = FI_WAIT_FD));
	struct address *place = arg;

	check_ok(fi_setname(&node->ep->fid, place->bytes, place->len));
	check_ok(fi_enable(node->ep));
	node_connect(node, parent);
	post(fi_inject(node->ep, "", 1, node->peer));
	wait_until(false);
}

static void tell_a_free_place(struct channel *parent, void *port)
{
	struct address place;

	listen_only_on(port);
	place = node_address(node_open(OPTS()));
	channel_send(parent, &place, sizeof(place));
}

static void kill_runs_at_one_place(struct channel *parent, void *arg)
{
	struct node *node = node_open(OPTS());
	struct channel *child =
		child_start(tell_a_free_place, (void *) reserve_port());
	struct address place;
	char byte;

	channel_recv(child, &place, sizeof(place));
	child_finish(child);
	for (int run = 0; run < 3; run++) {
		child = child_start(squat, &place);
		node_connect(node, child);
		post(fi_recv(node->ep, &byte, 1, NULL, node->peer, NULL));
		expect_done(node->rx_cq, NULL);
		child_kill(child);
	}
}

Test(containers, a_killed_run_leaves_nothing_in_the_way)
{
	child_finish(child_start(kill_runs_at_one_place, NULL));
	use_socket_directory();
	child_finish(child_start(kill_runs_at_one_place, NULL));
	check(age_files(directory));
	run_ranks(denied_on_one_side);
	check_ok(rmdir(directory));
}

static void open_and_close(struct channel *parent, void *arg)
{
	node_open(OPTS());
}

static void wait_and_talk(struct channel *parent, void *arg)
{
	struct party party = party_join(NULL);

	node_open(OPTS(.wait = FI_WAIT_FD));
	channel_barrier(parent);
	party_meet(&party, parent);
	party_talk(&party);
}

Test(containers, clearing_the_directory_spares_the_living_and_other_files)
{
	struct channel *child;
	struct party party;
	char other[64];
	size_t count;

	use_socket_directory();
	snprintf(other, sizeof(other), "%s/fi_npu.d0000000000000000",
		 directory);
	check_ok(mknod(other, S_IFREG | 0600, 0));
	child = child_start(wait_and_talk, NULL);
	channel_barrier(child);
	count = age_files(directory);
	child_finish(child_start(open_and_close, NULL));
	check_eq(age_files(directory), count);
	party = party_join(child);
	party_talk(&party);
	harness_fini();
	check_ok(unlink(other));
	check_ok(rmdir(directory));
}

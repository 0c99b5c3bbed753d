/* SPDX-License-Identifier: BSD-2-Clause OR GPL-2.0-only */
/* Outages between two hosts. The test's own has the switch, a bridge. */
#include "ctl/network.h"
#include "support/collective.h"
#include <errno.h>
#include <linux/filter.h>
#include <linux/seccomp.h>
#include <sched.h>
#include <sys/prctl.h>
#include <sys/syscall.h>

#define LOSE_PACKETS	"link set wire nomaster"
#define DELIVER_PACKETS "link set wire master switch"

#define OPTION_RTO_MAX_MS 44

static struct channel *far;

static void finish(void)
{
	if (far && far->pid)
		child_kill(far);
	harness_exit();
}

TestSuite(silence, .init = harness_init, .fini = finish);

/* Returns each message to the node that its tag numbers, until it is killed. */
static void echo(struct channel *parent, void *arg)
{
	struct fi_cq_err_entry entry;
	struct node *node;
	uint64_t word;

	check_ok(unshare(CLONE_NEWNET));
	channel_barrier(parent);
	channel_barrier(parent);
	ip("address add 192.0.2.2/24 dev wire\nlink set wire up");
	network_await("wire");
	check_ok(setenv("FI_NPU_IFACE", "wire", 1));
	check_ok(system("echo 1 >/proc/sys/net/core/somaxconn"));
	node = node_open(OPTS(.wait = FI_WAIT_UNSPEC));
	for (uint64_t count = channel_swap(parent, 0); count; count--)
		node_connect(node, parent);
	for (;;) {
		post(fi_trecv(node->ep, &word, sizeof(word), NULL,
			      FI_ADDR_UNSPEC, 0, UINT64_MAX, NULL));
		check_eq(fi_cq_sread(node->rx_cq, &entry, 1, NULL, -1), 1);
		post(fi_tinject(node->ep, &word, sizeof(word), entry.tag, 0));
	}
}

static struct caller {
	struct node *node;
	uint64_t out, in;
	ssize_t posted; /* the result of the send call */
} callers[6];
static size_t caller_count;

static void start_hosts(const char *timeout, size_t count)
{
	network_enter();
	use_sockets();
	check_ok(setenv("FI_NPU_TIMEOUT", timeout, 1));
	check_ok(setenv("FI_NPU_IFACE", "switch", 1));
	start_libfabric();
	far = child_start(echo, NULL);
	channel_barrier(far);
	network_add_bridge("switch", "192.0.2.1/24");
	/* Or it would change with the ports, and make ARP ask again. */
	ip("link set switch address 02:00:00:00:00:01");
	ip("link add wire up master switch type veth peer name wire netns %d",
	   far->pid);
	channel_barrier(far);
	network_await("wire");
	channel_swap(far, count);
	for (; caller_count < count; caller_count++) {
		callers[caller_count].node = node_open(OPTS(0));
		node_connect(callers[caller_count].node, far);
	}
}

/* A send that must wait for its connection may be refused for now. */
static ssize_t try_send(struct caller *caller)
{
	struct node *node = caller->node;

	if (caller->posted == -FI_EAGAIN)
		caller->posted =
			fi_tsend(node->ep, &caller->out, sizeof(caller->out),
				 NULL, node->peer, caller - callers, NULL);
	return caller->posted;
}

static void await_echo(struct caller *caller)
{
	post(fi_trecv(caller->node->ep, &caller->in, sizeof(caller->in), NULL,
		      caller->node->peer, 0, 0, NULL));
}

static void send_word(struct caller *caller)
{
	caller->out = random_u64();
	caller->posted = -FI_EAGAIN;
	try_send(caller);
}

static void expect_echo(struct caller *caller)
{
	post(try_send(caller));
	expect_done(caller->node->tx_cq, NULL);
	expect_done(caller->node->rx_cq, NULL);
	check_eq(caller->in, caller->out);
}

static void talk(struct caller *caller)
{
	await_echo(caller);
	send_word(caller);
	expect_echo(caller);
}

static void keep_trying_for(unsigned int ms)
{
	for (uint64_t end = now_ms() + ms; now_ms() < end; sleep_ms(10)) {
		for (size_t i = 0; i < caller_count; i++)
			try_send(&callers[i]);
		progress();
	}
}

static struct caller *const idle = &callers[0], *const busy = &callers[1],
			    *const stranger = &callers[2];

static uint64_t outage_began, timeout_ms;

static void begin_outage(const char *timeout, const char *cut)
{
	start_hosts(timeout, 3);
	talk(idle);
	talk(busy);
	timeout_ms = 1000 * strtoul(timeout, NULL, 10);
	outage_began = now_ms();
	ip("%s", cut);
	/* Not sooner, as a directed receive connects too. */
	for (size_t i = 0; i < caller_count; i++)
		await_echo(&callers[i]);
	send_word(busy);
	send_word(stranger);
}

static void end_outage(const char *mend)
{
	ip("%s", mend);
	if (now_ms() - outage_began >= timeout_ms)
		skip("the machine is so slow that the outage has timed out");
	expect_echo(stranger);
	expect_echo(busy);
	send_word(idle);
	expect_echo(idle);
}

/* ARP fails too, which the kernel reports as an unreachable host. */
Test(silence, lost_packets_lose_nothing_within_the_timeout)
{
	begin_outage("8", LOSE_PACKETS "\nneighbour flush dev switch");
	keep_trying_for(6000);
	end_outage(DELIVER_PACKETS);
}

Test(silence, nor_does_an_interface_that_is_down)
{
	begin_outage("8", "link set switch down");
	keep_trying_for(2500);
	end_outage("link set switch up");
}

static void hide_option_that_bounds_pauses(void)
{
	struct sock_filter code[] = {
		BPF_STMT(BPF_LD | BPF_W | BPF_ABS,
			 offsetof(struct seccomp_data, nr)),
		BPF_JUMP(BPF_JMP | BPF_JEQ, SYS_setsockopt, 0, 3),
		BPF_STMT(BPF_LD | BPF_W | BPF_ABS,
			 offsetof(struct seccomp_data, args[2])),
		BPF_JUMP(BPF_JMP | BPF_JEQ, OPTION_RTO_MAX_MS, 0, 1),
		BPF_STMT(BPF_RET, SECCOMP_RET_ERRNO | ENOPROTOOPT),
		BPF_STMT(BPF_RET, SECCOMP_RET_ALLOW),
	};
	struct sock_fprog program = {LENGTH(code), code};

	check_ok(prctl(PR_SET_NO_NEW_PRIVS, 1, 0, 0, 0));
	check_ok(prctl(PR_SET_SECCOMP, SECCOMP_MODE_FILTER, &program));
}

/* Before Linux 6.15, data is sent again after about 3 s, and next after 6 s. */
Test(silence, a_retransmission_that_is_due_after_the_timeout_is_awaited)
{
	hide_option_that_bounds_pauses();
	begin_outage("5", LOSE_PACKETS);
	keep_trying_for(4200);
	end_outage(DELIVER_PACKETS);
}

Test(silence, a_longer_outage_ends_in_errors)
{
	struct fi_cq_err_entry entry = {0};

	begin_outage("1", LOSE_PACKETS);
	wait_until((try_send(stranger) && stranger->posted != -FI_EAGAIN) ||
		   poll_entry(stranger->node->tx_cq, &entry, NULL));
	check(stranger->posted || entry.err);
	expect_error(busy->node->tx_cq, NULL, FI_ECONNRESET);
	expect_error(busy->node->rx_cq, NULL, FI_ECONNRESET);
	wait_until(poll_entry(idle->node->rx_cq, &entry, NULL));
	check(entry.err);
	check(now_ms() - outage_began >= timeout_ms);
	check(log_count("FI_NPU_TIMEOUT") >= 2);
}

Test(silence, a_lost_peer_can_be_inserted_again)
{
	struct node *a, *b;

	network_enter();
	use_sockets();
	check_ok(setenv("FI_NPU_TIMEOUT", "1", 1));
	node_pair(&a, &b, OPTS(0));
	check_delivery(a, b, 8);
	post(fi_recv(a->ep, NULL, 0, NULL, a->peer, NULL));
	post(fi_recv(b->ep, NULL, 0, NULL, b->peer, NULL));
	ip("link set lo down");
	wait_until(poll_entry(a->rx_cq, &(struct fi_cq_err_entry){0}, NULL));
	wait_until(poll_entry(b->rx_cq, &(struct fi_cq_err_entry){0}, NULL));
	ip("link set lo up");
	check_ok(fi_av_remove(a->av, &a->peer, 1, 0));
	a->peer = node_insert(a, b);
	check_delivery(a, b, 8);
}

Test(silence, a_death_is_noticed_whatever_the_timeout)
{
	char path[64];
	FILE *host;

	start_hosts("24h", 1);
	/* The host must outlive its process. */
	snprintf(path, sizeof(path), "/proc/%d/ns/net", far->pid);
	host = fopen(path, "r");
	check(host);
	talk(idle);
	await_echo(idle);
	child_kill(far);
	expect_error(idle->node->rx_cq, NULL, FI_ECONNRESET);
	fclose(host);
}

Test(silence, a_stopped_peer_with_a_full_listen_queue_is_not_lost)
{
	start_hosts("1", LENGTH(callers));
	child_stop(far);
	for (size_t i = 0; i < caller_count; i++) {
		await_echo(&callers[i]);
		send_word(&callers[i]);
	}
	keep_trying_for(5000);
	child_continue(far);
	for (size_t i = 0; i < caller_count; i++)
		expect_echo(&callers[i]);
	check(log_count("whose host answers"));
}

/* FI_ETIMEDOUT would have late ranks pass over the group. ARP stays out of it,
 * as its failure is another error. */
Test(silence, a_join_does_not_take_a_lost_host_for_a_time_out)
{
	struct address address = {.len = sizeof(address.bytes)};
	struct group group;

	start_hosts("1", 1);
	check_ok(fi_av_lookup(idle->node->av, idle->node->peer, address.bytes,
			      &address.len));
	ip(LOSE_PACKETS "\nneighbour replace 192.0.2.2 dev switch lladdr "
			"02:00:00:00:00:02 nud permanent");
	me.node = collective_open(OPTS(0));
	me.addrs[0] = node_insert(me.node, me.node);
	me.addrs[1] = av_insert(me.node->av, address);
	group_begin_join(&group, NULL, 2);
	check_eq(group_finish_join(&group), FI_EHOSTUNREACH);
	check_ok(fi_close(&group.mc->fid));
	collective_disconnect();
}

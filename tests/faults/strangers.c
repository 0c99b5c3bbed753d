/* SPDX-License-Identifier: BSD-2-Clause OR GPL-2.0-only */
/* Callers that are not peers: on the listening port, and of another user. */
#include "ctl/ctl.h"
#include "faults/faults.h"
#include <poll.h>
#include <unistd.h>

#define IDLERS 1000

SUITE(strangers);

static struct npu_addr addr_of(const struct node *node)
{
	struct npu_addr addr;

	memcpy(&addr, node_address(node).bytes, sizeof(addr));
	return addr;
}

static int call(const struct npu_addr *addr)
{
	struct sockaddr_in sin = {.sin_family = AF_INET,
				  .sin_port = htons(addr->port)};
	int sock = socket(AF_INET, SOCK_STREAM, 0);

	memcpy(&sin.sin_addr, addr->ip, sizeof(sin.sin_addr));
	check(sock >= 0);
	check_ok(connect(sock, (struct sockaddr *) &sin, sizeof(sin)));
	return sock;
}

/* Every way to ask fails, and neither side's memory changes. */
static void check_shut_out(struct node *from, struct node *to, const void *name)
{
	struct region *region =
		region_open(to, MEMORY_MAPPED, 8, REMOTE_ACCESS);
	struct fi_cq_err_entry entry;
	uint64_t word = 1;
	ssize_t ret;

	fill(region->buf, 8, 5);
	post(fi_recv(to->ep, region->buf, 8, NULL, FI_ADDR_UNSPEC, NULL));
	check_eq(fi_av_insert(from->av, name, 1, &from->peer, 0, NULL), 1);
	for (int way = 0; way < 3; way++) {
		ret = retry(!way ? send_with(from, &word, 8, NULL, 0) :
				   (way == 1 ? write_with : read_with)(
					   from, &word, 8, 0, region->key, NULL,
					   0));
		if (!ret) {
			wait_until(poll_entry(from->tx_cq, &entry, NULL));
			ret = -entry.err;
		}
		check_eq(ret, -FI_EACCES);
	}
	expect_quiet(to->rx_cq);
	check_pattern(region->buf, 8, 5);
	check_eq(word, 1);
}

Test(strangers, without_the_cookie_read_and_write_nothing)
{
	struct node *to = node_open(OPTS(0));
	struct npu_addr guess = addr_of(to);

	guess.cookie[3] ^= 1;
	check_shut_out(node_open(OPTS(0)), to, &guess);
}

static struct node *open_with_key(const char *key)
{
	struct fi_info *hints = hints_for(ALL_CAPS), *info;

	path_next_iface();
	check_ok(fi_getinfo(API_VERSION, NULL, NULL, 0, hints, &info));
	fi_freeinfo(hints);
	info->domain_attr->auth_key = (uint8_t *) strdup(key);
	info->domain_attr->auth_key_size = strlen(key);
	return node_open_info(info, OPTS(0));
}

Test(strangers, nor_do_they_without_the_auth_key)
{
	struct node *to = open_with_key("right"),
		    *peer = open_with_key("right");

	peer->peer = node_insert(peer, to);
	check_delivery(peer, to, 8);
	check_shut_out(open_with_key("wrong"), to, node_address(to).bytes);
}

static struct npu_message_wire ask(const struct npu_addr *to,
				   struct npu_message_wire wire)
{
	int sock = call(to);

	wire.magic = NPU_MESSAGE_MAGIC;
	check_eq(send(sock, &wire, sizeof(wire), 0), sizeof(wire));
	check_eq(recv(sock, &wire, sizeof(wire), MSG_WAITALL), sizeof(wire));
	close(sock);
	return wire;
}

Test(strangers, a_port_number_does_not_yield_the_cookie)
{
	struct npu_addr addr = addr_of(node_open(OPTS(0)));
	struct npu_message_wire wire = {.version = NPU_WIRE_VERSION,
					.service = NPU_SERVICE_IDENTIFY,
					.to = addr};

	wire.to.id = 0;
	memset(wire.to.cookie, 0, sizeof(wire.to.cookie));
	wire = ask(&addr, wire);
	check(wire.status < 0);
	check(!memmem(&wire, sizeof(wire), addr.cookie, sizeof(addr.cookie)));
}

static void check_named_with_ours(int version)
{
	char text[64];

	snprintf(text, sizeof(text),
		 "version %d, but this provider has version %d", version,
		 NPU_WIRE_VERSION);
	check_eq(log_count(text), 1);
}

Test(strangers, another_format_version_is_named_with_ours)
{
	struct node *node = node_open(OPTS(0));
	struct npu_addr addr = addr_of(node);
	struct npu_message_wire wire =
		ask(&addr, (struct npu_message_wire){.version = 77});

	check_eq(wire.status, -EPROTONOSUPPORT);
	check_eq(wire.version, NPU_WIRE_VERSION);
	check_named_with_ours(77);
	addr.version = 78;
	check_eq(fi_av_insert(node->av, &addr, 1, NULL, 0, NULL), 0);
	check_named_with_ours(78);
}

static void loiter(struct channel *parent, void *arg)
{
	char garbage[2 * KIB];
	int sock;

	limit_descriptors(IDLERS + 64);
	for (size_t i = 0; i < IDLERS; i++) {
		sock = call(arg);
		/* Nonsense, the start of a request, or nothing. */
		if (i % 3 == 0)
			send(sock, fill(garbage, sizeof(garbage), i + 1),
			     sizeof(garbage), MSG_NOSIGNAL);
		if (i % 3 == 1)
			send(sock, "fnpu", 4, MSG_NOSIGNAL);
	}
	channel_barrier(parent);
	channel_barrier(parent);
}

Test(strangers, garbage_silence_and_crowds_stall_nobody)
{
	struct party party = party_join(NULL);
	struct npu_addr addr = addr_of(party.node);
	struct channel *idler = child_start(loiter, &addr);
	int64_t before = usage_now().descriptors;

	for (int guest = 0; guest < 2; guest++) {
		party_meet(&party, child_start(party_guest, NULL));
		party_talk(&party);
		child_finish(party.other);
		check(usage_now().descriptors < before + 64);
		channel_barrier(idler);
	}
}

static void be_another_user(struct channel *parent, void *arg)
{
	struct party party;

	drop_privileges();
	party = party_join(NULL);
	party.node->opts.any_path = true;
	party_meet(&party, parent);
	party_talk(&party);
	check_eq(mappings_named("fi_npu-heap"), 1);
	check_eq(mappings_named("fi_npu-ctlseg"), 1);
	check_eq(mappings_named("fi_npu-ring"), 0);
}

/* With the address it is a peer, as it would be from another host. */
Test(strangers, another_user_gets_no_shared_memory)
{
	struct channel *other;
	struct party party;
	struct stats stats;

	if (geteuid() || !path_is("ring"))
		cr_skip_test("this needs root, and rings");
	other = child_start(be_another_user, NULL);
	party = party_join(NULL);
	party.node->opts.any_path = true;
	party_meet(&party, other);
	party_talk(&party);
	child_finish(other);
	stats = node_close(party.node);
	check_eq(stats.socket, stats.total);
}

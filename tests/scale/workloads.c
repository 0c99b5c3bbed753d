/* SPDX-License-Identifier: BSD-2-Clause OR GPL-2.0-only */
#include "scale/workloads.h"
#include "ctl/addr.h"
#include <sys/resource.h>
#include <time.h>

#define PROCESSES 32
#define SMALL_LEN 256
#define EXCHANGES 80 /* more than a lap of a pair's first rings */
#define IGNORED	  (0xfULL << 60) /* as MPI libraries have such bits */

static struct cost cost_now(void)
{
	struct cost cost = {.resident = resident_bytes(),
			    .descriptors = usage_now().descriptors};
	struct timespec now;

	clock_gettime(CLOCK_MONOTONIC, &now);
	cost.seconds = (double) now.tv_sec + (double) now.tv_nsec / 1e9;
	return cost;
}

static struct cost cost_since(struct cost start)
{
	struct cost cost = cost_now();

	cost.seconds -= start.seconds;
	cost.resident -= start.resident;
	cost.descriptors -= start.descriptors;
	return cost;
}

static void need_descriptors(size_t count)
{
	struct rlimit limit;

	check_ok(getrlimit(RLIMIT_NOFILE, &limit));
	if (limit.rlim_max < count + 256)
		skip("the hard limit on descriptors is too low");
	limit_descriptors((unsigned int) count + 256);
}

struct cost insert_addresses(size_t count)
{
	struct node *node = node_open(OPTS());
	struct npu_addr *addrs = scratch(count * sizeof(*addrs)), found;
	fi_addr_t *indices = scratch(count * sizeof(*indices));
	struct address own = node_address(node);
	size_t len = sizeof(found);
	struct cost cost;

	for (size_t i = 0; i < count; i++) {
		memcpy(&addrs[i], own.bytes, sizeof(*addrs));
		addrs[i].id += (i + 1) << 24;
	}
	cost = cost_now();
	for (size_t i = 0; i < count; i++)
		check_eq(fi_av_insert(node->av, &addrs[i], 1, &indices[i], 0,
				      NULL),
			 1);
	cost = cost_since(cost);
	progress();
	for (size_t i = 0; i < count; i++) {
		check_ok(fi_av_lookup(node->av, indices[i], &found, &len));
		check_ok(memcmp(&found, &addrs[i], sizeof(found)));
	}
	return cost;
}

static struct cost open_nodes(size_t count, bool share_domain)
{
	struct node_opts opts = {0};
	struct cost cost = cost_now();
	struct node *node;

	for (size_t i = 0; i < count; i++) {
		node = node_open(&opts);
		if (!i && share_domain)
			opts.domain_of = node;
	}
	progress();
	return cost_since(cost);
}

struct cost open_endpoints(size_t count)
{
	return open_nodes(count, true);
}

struct cost open_domains(size_t count)
{
	need_descriptors(16 * count);
	start_libfabric();
	return open_nodes(count, false);
}

struct crowd {
	size_t each; /* endpoints in a process */
	struct address hub;
};

/* Each endpoint sends, and expects the same bytes back. */
static void be_peers(struct channel *parent, void *arg)
{
	const struct crowd *crowd = arg;
	struct node **nodes = scratch(crowd->each * sizeof(*nodes));
	char out[SMALL_LEN], in[SMALL_LEN];
	struct address address;
	struct node *node;

	for (size_t i = 0; i < crowd->each; i++) {
		node = nodes[i] = node_open(OPTS(.domain_of = nodes[0]));
		node_drive(node, false);
		check_eq(fi_av_insert(node->av, crowd->hub.bytes, 1,
				      &node->peer, 0, NULL),
			 1);
		address = node_address(node);
		channel_send(parent, &address, sizeof(address));
	}
	channel_await(parent);
	for (size_t i = 0; i < crowd->each; i++) {
		node = nodes[i];
		node_drive(node, true);
		for (size_t n = 0; n < EXCHANGES; n++) {
			post(fi_inject(node->ep, fill(out, SMALL_LEN, n + 1),
				       SMALL_LEN, node->peer));
			post(recv_with(node, in, SMALL_LEN, NULL, 0));
			expect_done(node->rx_cq, NULL);
			check_pattern(in, SMALL_LEN, n + 1);
		}
		node_drive(node, false);
	}
	channel_await(parent);
}

static void echo(struct node *hub, size_t count)
{
	struct fi_cq_err_entry entry;
	char buf[SMALL_LEN];
	fi_addr_t source;

	while (count--) {
		post(recv_with(hub, buf, SMALL_LEN, NULL, 0));
		wait_until(poll_entry(hub->rx_cq, &entry, &source));
		check_ok(entry.err);
		post(fi_inject(hub->ep, buf, entry.len, source));
	}
}

static void insert_peers(struct node *hub, struct channel *child, size_t count)
{
	struct address address;

	while (count--) {
		channel_recv(child, &address, sizeof(address));
		check_eq(fi_av_insert(hub->av, address.bytes, 1, NULL, 0, NULL),
			 1);
	}
}

static struct cost be_hub(size_t count, bool calls_too)
{
	struct node *hub = node_open(OPTS());
	struct crowd crowd = {count / PROCESSES, node_address(hub)};
	struct channel *children[PROCESSES];
	struct cost cost;

	check_eq(count % PROCESSES, 0);
	need_descriptors(2 * count);
	for (size_t i = 0; i < PROCESSES; i++) {
		children[i] = child_start(be_peers, &crowd);
		insert_peers(hub, children[i], crowd.each);
	}
	cost = cost_now();
	/* A directed receive connects, in order to learn of a death. */
	for (fi_addr_t peer = 0; calls_too && peer < count; peer++)
		post(fi_trecv(hub->ep, NULL, 0, NULL, peer, 0, 0, NULL));
	for (size_t i = 0; i < PROCESSES; i++) {
		channel_send(children[i], "", 1);
		echo(hub, crowd.each * EXCHANGES);
	}
	cost = cost_since(cost);
	for (size_t i = 0; i < PROCESSES; i++)
		channel_send(children[i], "", 1);
	return cost;
}

struct cost serve_peers(size_t count)
{
	return be_hub(count, false);
}

struct cost cross_calls_with_peers(size_t count)
{
	return be_hub(count, true);
}

static void send_tag(struct node *from, uint64_t tag)
{
	post(fi_tinject(from->ep, &tag, sizeof(tag), from->peer, tag));
}

static void post_tag(struct node *to, uint64_t *words, uint64_t tag)
{
	post(fi_trecv(to->ep, &words[tag], sizeof(*words), NULL, to->peer, tag,
		      IGNORED, &words[tag]));
}

static void expect_tag(struct node *to, uint64_t *words, uint64_t tag)
{
	check_eq(expect_done(to->rx_cq, &words[tag]).tag, tag);
	check_eq(words[tag], tag);
}

static struct cost match(size_t count, bool unexpected)
{
	uint64_t *words = memset(scratch(count * 8), 0xff, count * 8);
	struct node *from, *to;
	struct cost cost;

	node_pair(&from, &to, OPTS());
	check_delivery(from, to, 8);
	cost = cost_now();
	for (uint64_t tag = 0; tag < count; tag++) {
		if (unexpected)
			send_tag(from, tag);
		else
			post_tag(to, words, tag);
	}
	/* Messages keep their order, so all have arrived once this one has. */
	check_delivery(from, to, 8);
	for (uint64_t tag = count; tag--;) {
		if (unexpected)
			post_tag(to, words, tag);
		else
			send_tag(from, tag);
	}
	for (uint64_t tag = count; tag--;)
		expect_tag(to, words, tag);
	cost = cost_since(cost);
	expect_quiet(to->rx_cq);
	return cost;
}

struct cost match_unexpected(size_t count)
{
	return match(count, true);
}

struct cost match_posted(size_t count)
{
	return match(count, false);
}

static void write_each(struct node *from, size_t count)
{
	size_t posted = 0;

	for (size_t done = 0; done < count; done++) {
		for (; posted < count && posted < done + 256; posted++)
			post(write_with(from, &posted, sizeof(posted), 0,
					posted, NULL,
					FI_INJECT | FI_COMPLETION));
		expect_done(from->tx_cq, NULL);
	}
}

/* Every other region is in memory that the peer can map. */
struct cost use_regions(size_t count)
{
	struct fid_mr **mrs = scratch(count * sizeof(*mrs));
	uint64_t *words[2] = {scratch(count * 8)};
	struct node *from, *to;
	struct cost cost;

	node_pair(&from, &to, OPTS());
	check_ok(to->npu->mem_alloc(to->domain, count * 8, 0,
				    (void **) &words[1]));
	memset(words[1], 0, count * 8);
	cost = cost_now();
	for (size_t key = 0; key < count; key++)
		check_ok(fi_mr_reg(to->domain, &words[key % 2][key], 8,
				   REMOTE_ACCESS, 0, key, 0, &mrs[key], NULL));
	write_each(from, count);
	cost = cost_since(cost);
	for (size_t key = 0; key < count; key++) {
		check_eq(words[key % 2][key], key);
		check_ok(fi_close(&mrs[key]->fid));
	}
	post(write_with(from, words, 8, 0, count / 2 + 1, NULL, 0));
	expect_error(from->tx_cq, NULL, FI_ENOKEY);
	check_ok(to->npu->mem_free(to->domain, words[1]));
	return cost;
}

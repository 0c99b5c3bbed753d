/* SPDX-License-Identifier: BSD-2-Clause OR GPL-2.0-only */
/* Many addresses, endpoints, messages and regions. */
#include "scale/workloads.h"

#define MANY 100000

SUITE(counts);

Test(counts, inserting_addresses_makes_no_connection)
{
	struct cost cost;

	hooks_install();
	cost = insert_addresses(MANY);
	check_eq(provider_calls("connect"), 0);
	check_eq(cost.descriptors, 0);
	check(cost.resident < MANY * 256L);
}

Test(counts, an_idle_endpoint_and_its_domain_take_under_1_mib)
{
	check(open_domains(1).resident < (int64_t) MIB);
}

Test(counts, a_domain_holds_1024_endpoints_in_few_descriptors)
{
	struct cost cost = open_endpoints(1024);

	check(cost.resident < 1024 * (int64_t) (64 * KIB));
	check(cost.descriptors < 16 || path_is("verbs"));
}

Test(counts, each_of_1024_peers_takes_under_32_kib)
{
	struct cost cost = serve_peers(1024);

	note("%lld bytes each", (long long) cost.resident / 1024);
	check(cost.resident < 1024 * (int64_t) (32 * KIB));
	check(cost.descriptors <= (path_is("ring") ? 0 : 1024 + 8));
}

Test(counts, calls_that_cross_take_under_32_kib_too)
{
	struct cost cost = cross_calls_with_peers(320);

	note("%lld bytes each", (long long) cost.resident / 320);
	check(cost.resident < 320 * (int64_t) (32 * KIB));
}

Test(counts, unexpected_messages_match_in_reverse)
{
	check(match_unexpected(MANY).resident < MANY * 512L);
}

Test(counts, posted_receives_match_in_reverse)
{
	check(match_posted(MANY).resident < MANY * 512L);
}

Test(counts, regions_stay_usable)
{
	struct cost cost = use_regions(MANY);

	check(cost.resident < MANY * 1024L);
	check(cost.descriptors < 16);
}

Test(counts, a_full_domain_refuses_one_more_endpoint)
{
	struct fid_ep *eps[4095], *surplus;
	struct node *node;

	check_ok(unsetenv("FI_NPU_STATS"));
	node = node_open(OPTS(.disabled = true));
	for (size_t i = 0; i < LENGTH(eps); i++)
		check_ok(fi_endpoint(node->domain, node->info, &eps[i], NULL));
	check_eq(fi_endpoint(node->domain, node->info, &surplus, NULL),
		 -FI_ENOSPC);
	check(log_count("room for 4096 endpoints"));
	check_ok(fi_close(&eps[7]->fid));
	check_ok(fi_endpoint(node->domain, node->info, &eps[7], NULL));
	for (size_t i = 0; i < LENGTH(eps); i++)
		check_ok(fi_close(&eps[i]->fid));
}

/* Sends until the receiver takes no more. Returns how many went. */
static uint64_t fill_up(struct node *from, size_t len, char *buf)
{
	uint64_t sent = 0;
	ssize_t ret;

	for (int refusals = 0; refusals < 10;) {
		ret = fi_tinject(from->ep, fill(buf, len, sent + 1), len,
				 from->peer, sent);
		if (!ret) {
			sent++;
			refusals = 0;
			continue;
		}
		check_eq(ret, -FI_EAGAIN);
		if (refusals++)
			progress_for(10);
		else
			progress();
	}
	return sent;
}

static void check_unexpected_limit(size_t limit, size_t len)
{
	char *buf = scratch(len);
	struct node *from, *to;
	int64_t before, grown;
	uint64_t sent;

	hooks_install();
	node_pair(&from, &to, OPTS());
	check_delivery(from, to, 8);
	before = provider_heap();
	sent = fill_up(from, len, buf);
	grown = provider_heap() - before;
	note("%lld bytes", (long long) grown);
	check(grown > (int64_t) (limit - limit / 8));
	check(grown < (int64_t) (limit + limit / 8));
	check_eq(log_count("FI_NPU_UNEXPECTED_LIMIT"), 1);
	for (uint64_t tag = 0; tag < sent; tag++) {
		post(fi_trecv(to->ep, buf, len, NULL, FI_ADDR_UNSPEC, 0, ~0ULL,
			      NULL));
		check_eq(expect_done(to->rx_cq, NULL).tag, tag);
		check_pattern(buf, len, tag + 1);
	}
	check_delivery(from, to, 8);
	check(provider_heap() - before < (int64_t) (limit / 8));
}

Test(counts, unexpected_data_stops_at_1_gib)
{
	check_unexpected_limit(1024 * MIB, INJECT_SIZE);
}

Test(counts, the_limit_on_unexpected_data_is_adjustable)
{
	check_ok(setenv("FI_NPU_UNEXPECTED_LIMIT", "4m", 1));
	check_unexpected_limit(4 * MIB, 200);
}

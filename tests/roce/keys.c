/* SPDX-License-Identifier: BSD-2-Clause OR GPL-2.0-only */
/* What a peer's rkey can reach once its region or endpoint has closed. */
#include "roce/roce.h"

#define LEN (128 * KIB)

static struct node *a, *b;

SUITE(keys);

static struct fid_mr *reg(void *buf, uint64_t key)
{
	struct fid_mr *mr;

	check_ok(fi_mr_reg(b->domain, buf, LEN, REMOTE_ACCESS, 0, key, 0, &mr,
			   NULL));
	return mr;
}

Test(keys, a_closed_one_does_not_reach_the_next_region_at_its_address)
{
	char *target = scratch(LEN), *buf = scratch(LEN);
	struct fid_mr *mr;

	node_pair(&a, &b, OPTS(0));
	for (uint64_t key = 1; key <= 4; key++) {
		mr = reg(target, key);
		put_and_get(a, target, key, buf, 64, key);
		if (key > 1) {
			post(write_with(a, fill(buf, 64, 99), 64, 0, key - 1,
					NULL, 0));
			expect_error(a->tx_cq, NULL, FI_ENOKEY);
			check_pattern(target, 64, key);
			put_and_get(a, target, key, buf, 64, key);
		}
		check_ok(fi_close(&mr->fid));
	}
}

Test(keys, registering_an_address_over_and_over_keeps_nothing)
{
	char *target = scratch(LEN), *buf = scratch(LEN);
	struct region *lasting;
	struct fid_mr *mr;
	int64_t at_first;

	node_pair(&a, &b, OPTS(0));
	lasting = region_open(b, MEMORY_HEAP, LEN, REMOTE_ACCESS);
	put_and_get(a, lasting->buf, lasting->key, buf, 8, 1);
	at_first = usage_now().descriptors;
	for (uint64_t key = 1000; key < 1040; key++) {
		mr = reg(target, key);
		put_and_get(a, target, key, buf, 8, key);
		check_ok(fi_close(&mr->fid));
	}
	wait_until(usage_now().descriptors < at_first + 8);
	put_and_get(a, lasting->buf, lasting->key, buf, 8, 2);
	check_eq(node_close(a).roce, 42 * 16);
}

Test(keys, nothing_is_written_once_the_endpoint_has_closed)
{
	char *buf = scratch(LEN);
	struct fi_cq_err_entry entry;
	struct region *region;

	node_pair(&a, &b, OPTS(0));
	region = region_open(b, MEMORY_HEAP, LEN, REMOTE_ACCESS);
	put_and_get(a, region->buf, region->key, buf, LEN, 1);
	node_close_endpoint(b);
	if (!retry(write_with(a, fill(buf, LEN, 2), LEN, 0, region->key, NULL,
			      0))) {
		wait_until(poll_entry(a->tx_cq, &entry, NULL));
		check(entry.err);
	}
	check_pattern(region->buf, LEN, 1);
}

Test(keys, a_message_outlives_the_region_that_it_is_sent_from)
{
	char *in = scratch(LEN);
	struct region *region;

	node_pair(&a, &b, OPTS(0));
	region = region_open(a, MEMORY_HEAP, LEN, FI_SEND);
	check_delivery(a, b, 8);
	post(fi_send(a->ep, fill(region->buf, LEN, 1), LEN,
		     fi_mr_desc(region->mr), a->peer, NULL));
	region_deregister(region);
	post(fi_recv(b->ep, in, LEN, NULL, b->peer, NULL));
	expect_done(b->rx_cq, NULL);
	expect_done(a->tx_cq, NULL);
	check_pattern(in, LEN, 1);
	check_eq(node_close(b).roce % LEN, 0);
	check(node_close(a).verbs >= LEN);
}

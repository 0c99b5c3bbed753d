/* SPDX-License-Identifier: BSD-2-Clause OR GPL-2.0-only */
/* What RDMA does that frames do not. */
#include "device/emulator.h"
#include "roce/roce.h"
#include <pthread.h>
#include <sys/mman.h>
#include <sys/resource.h>

static struct node *a, *b;

SUITE(engine);

Test(engine, a_stopped_target_is_written_and_read)
{
	struct party party = party_join(child_start(party_idler, NULL));

	a = party.node;
	for (uint64_t id = 1; id <= 2; id++) {
		post(write_with(a, fill(party.out, PARTY_LEN, id), PARTY_LEN, 0,
				party.keys[0], NULL, 0));
		expect_done(a->tx_cq, NULL);
		post(read_with(a, party.in, PARTY_LEN, 0, party.keys[0], NULL,
			       0));
		expect_done(a->tx_cq, NULL);
		check_pattern(party.in, PARTY_LEN, id);
		(id == 1 ? child_stop : child_continue)(party.other);
	}
	channel_send(party.other, "", 1);
	check_eq(node_close(a).roce, 4 * PARTY_LEN);
}

/* Soft-RoCE takes 8 MiB in one request. Its writes are split much sooner. */
Test(engine, a_registered_transfer_splits_at_the_message_limit)
{
	const size_t len = 8 * MIB + 4 * KIB + 1;
	struct region *from, *to;

	node_pair(&a, &b, OPTS(0));
	from = region_open(b, MEMORY_HEAP, len, REMOTE_ACCESS);
	to = region_open(a, MEMORY_HEAP, len, FI_READ);
	fill(from->buf, len, 1);
	post(fi_read(a->ep, to->buf, len, fi_mr_desc(to->mr), a->peer, 0,
		     from->key, NULL));
	expect_done(a->tx_cq, NULL);
	check_pattern(to->buf, len, 1);
	check_eq(node_close(a).roce, len);
}

#define PIECE  (4 * KIB)
#define HALF   (32 * PIECE)
#define ROUNDS 4

struct half {
	pthread_t thread;
	struct node *node;
	struct region *ours, *theirs;
	size_t start;
};

static void move_in_pieces(const struct half *half, bool writes)
{
	void *desc = fi_mr_desc(half->ours->mr);
	struct node *node = half->node;
	uint64_t key = half->theirs->key;
	char *buf = half->ours->buf;

	for (size_t at = half->start; at < half->start + HALF; at += PIECE)
		post(writes ? fi_write(node->ep, buf + at, PIECE, desc,
				       node->peer, at, key, NULL) :
			      fi_read(node->ep, buf + at, PIECE, desc,
				      node->peer, at, key, NULL));
	for (size_t at = 0; at < HALF; at += PIECE)
		expect_done(node->tx_cq, NULL);
}

static void *write_and_read(void *arg)
{
	const struct half *half = arg;
	char *buf = (char *) half->ours->buf + half->start;

	node_drive(half->node, true);
	for (uint64_t id = half->start + 1; id <= half->start + ROUNDS; id++) {
		fill(buf, HALF, id);
		move_in_pieces(half, true);
		memset(buf, 0, HALF);
		move_in_pieces(half, false);
		check_pattern(buf, HALF, id);
	}
	return NULL;
}

Test(engine, threads_on_two_endpoints_share_a_region)
{
	struct region *ours, *theirs;
	struct half halves[2];
	struct node *second;

	node_pair(&a, &b, OPTS(.threading = FI_THREAD_SAFE));
	second = node_open(OPTS(.threading = FI_THREAD_SAFE, .domain_of = a));
	second->peer = node_insert(second, b);
	ours = region_open(a, MEMORY_HEAP, 2 * HALF, FI_READ | FI_WRITE);
	theirs = region_open(b, MEMORY_HEAP, 2 * HALF, REMOTE_ACCESS);
	drive_nothing();
	for (size_t i = 0; i < 2; i++) {
		halves[i] = (struct half){.node = i ? second : a,
					  .ours = ours,
					  .theirs = theirs,
					  .start = i * HALF};
		check_ok(pthread_create(&halves[i].thread, NULL, write_and_read,
					&halves[i]));
	}
	for (size_t i = 0; i < 2; i++)
		check_ok(pthread_join(halves[i].thread, NULL));
	check_eq(node_close(second).roce, 2 * ROUNDS * HALF);
	check_eq(node_close(a).roce, 2 * ROUNDS * HALF);
}

Test(engine, a_large_message_is_read_from_the_senders_buffer)
{
	node_pair(&a, &b, OPTS(0));
	check_delivery(a, b, MIB);
	check(node_close(a).verbs < KIB);
	check_eq(node_close(b).roce, MIB);
}

Test(engine, nothing_goes_stale_after_munmap)
{
	struct region *region;
	char *buf = NULL;

	node_pair(&a, &b, OPTS(0));
	region = region_open(b, MEMORY_HEAP, 128 * KIB, REMOTE_ACCESS);
	for (uint64_t id = 1; id <= 3; id++) {
		buf = mmap(buf, 128 * KIB, PROT_READ | PROT_WRITE,
			   MAP_PRIVATE | MAP_ANONYMOUS | (buf ? MAP_FIXED : 0),
			   -1, 0);
		check(buf != MAP_FAILED);
		put_and_get(a, region->buf, region->key, buf, 128 * KIB, id);
	}
}

static void work_within_a_low_limit(struct channel *parent, void *arg)
{
	struct region *region;

	check_ok(setrlimit(RLIMIT_MEMLOCK, &(struct rlimit){2 * MIB, 2 * MIB}));
	drop_privileges();
	log_clear();
	node_pair(&a, &b, OPTS(0));
	region = region_open(b, MEMORY_HEAP, 3 * MIB, REMOTE_ACCESS);
	put_and_get(a, region->buf, region->key, scratch(3 * MIB), 3 * MIB, 1);
	check_delivery(a, b, 3 * MIB);
	check_eq(log_count("limited to 2048 KiB (see ulimit -l)"), 1);
}

Test(engine, little_locked_memory_means_a_slower_path)
{
	child_start(work_within_a_low_limit, NULL);
}

Test(engine, the_nic_adds_and_swaps_if_asked_to)
{
	uint64_t *word, operand = 5, compare = 12, old;
	struct region *region;
	size_t count;

	need_atomics();
	node_pair(&a, &b, OPTS(0));
	region = region_open(b, MEMORY_MAPPED, 8, REMOTE_ACCESS);
	word = region->buf;
	*word = 7;
	node_drive(b, false);
	post(fi_fetch_atomic(a->ep, &operand, 1, NULL, &old, NULL, a->peer, 0,
			     region->key, FI_UINT64, FI_SUM, NULL));
	expect_done(a->tx_cq, NULL);
	check(old == 7 && *word == 12);
	post(fi_compare_atomic(a->ep, &operand, 1, NULL, &compare, NULL, &old,
			       NULL, a->peer, 0, region->key, FI_UINT64,
			       FI_CSWAP, NULL));
	expect_done(a->tx_cq, NULL);
	check(old == 12 && *word == 5);
	check_eq(fi_atomicvalid(a->ep, FI_UINT64, FI_BXOR, &count),
		 -FI_EOPNOTSUPP);
	check_ok(fi_atomicvalid(a->ep, FI_UINT32, FI_BXOR, &count));
	check_eq(node_close(a).roce, 16);
}

Test(engine, a_peer_on_the_same_host_then_uses_the_nic_too)
{
	uint64_t one = 1;
	struct region *region;

	need_atomics();
	check_ok(setenv("FI_NPU_DISABLE", "", 1));
	node_pair(&a, &b, OPTS(0));
	region = region_open(b, MEMORY_MAPPED, 8, REMOTE_ACCESS);
	post(fi_atomic(a->ep, &one, 1, NULL, a->peer, 0, region->key, FI_UINT64,
		       FI_SUM, NULL));
	expect_done(a->tx_cq, NULL);
	check_eq(*(uint64_t *) region->buf, 1);
	check_eq(node_close(a).roce, 8);
}

Test(engine, device_memory_crosses_through_pinned_buffers)
{
	const size_t len = MIB + 1;
	struct region *from, *to;

	emulator_select(PROFILE_A2);
	path_also_disable("sdma");
	node_pair(&a, &b, OPTS(0));
	from = region_open(a, MEMORY_DEVICE, len, REMOTE_ACCESS);
	to = region_open(b, MEMORY_DEVICE, len, REMOTE_ACCESS);
	check_ok(SIM(npu_sim_poke)(from->buf, patterned(len, 1), len));
	SIM(npu_sim_reset_counts)();
	post(write_with(a, from->buf, len, 0, to->key, NULL, 0));
	expect_done(a->tx_cq, NULL);
	check_device_pattern(to->buf, len, 1);
	check_ok(SIM(npu_sim_poke)(to->buf, patterned(len, 2), len));
	post(read_with(a, from->buf, len, 0, to->key, NULL, 0));
	expect_done(a->tx_cq, NULL);
	check_device_pattern(from->buf, len, 2);
	check_eq(SIM(npu_sim_calls)("aclrtMemcpy"), 0);
	check_eq(SIM(npu_sim_bytes)(NPU_SIM_DEVICE_TO_HOST), 2 * len);
	check_eq(SIM(npu_sim_bytes)(NPU_SIM_HOST_TO_DEVICE), 2 * len);
	check(node_close(a).verbs >= len);
	node_close(b);
	emulator_check_clean();
}

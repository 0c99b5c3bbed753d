/* SPDX-License-Identifier: BSD-2-Clause OR GPL-2.0-only */
/* The personalised collectives, in which each block is for one rank. */
#include "coll/segment.h"

/* Up to these lengths, blocks go through other ranks, as fewer messages save
 * more than the extra bytes cost. */
#define FORWARDED_GATHER_MAX   NPU_KIB
#define FORWARDED_EXCHANGE_MAX 256
#define PEERS_AT_ONCE	       16

static bool is_forwarded(const struct segment *segment, size_t most)
{
	return segment->all.count > 3 && segment->stride <= most &&
	       segment->stride * segment->all.count <= NPU_SCRATCH_SIZE / 3;
}

/* Between the caller's blocks and a row that starts with that of rank first. */
static void rotate(struct segment *segment, struct npu_loc row,
		   struct npu_loc blocks, uint32_t first, bool into_row)
{
	size_t head = first * segment->len,
	       rest = segment->all.count * segment->len - head;
	struct npu_loc pairs[2][2] = {{row, npu_loc_at(blocks, head)},
				      {npu_loc_at(row, rest), blocks}};

	add_copy(segment->plan, pairs[0][!into_row], pairs[0][into_row], rest);
	add_copy(segment->plan, pairs[1][!into_row], pairs[1][into_row], head);
}

/* In a binomial tree, each rank holds a row of the blocks of its subtree. */
static void add_subtrees(struct segment *segment, enum npu_task_kind kind,
			 struct npu_loc row)
{
	uint32_t me = my_offset(&segment->all), count = segment->all.count;

	for (uint32_t bit = NPU_GROUP_MAX; bit; bit /= 2) {
		if (me % (2 * bit) || me + bit >= count)
			continue;
		add(segment->plan, kind,
		    rank_from_root(&segment->all, me + bit),
		    npu_loc_at(row, bit * segment->len),
		    npu_loc_at(row, bit * segment->len),
		    npu_min(bit, count - me - bit) * segment->len);
	}
	end_round(segment->plan);
}

static void add_parent(struct segment *segment, enum npu_task_kind kind,
		       struct npu_loc row)
{
	uint32_t me = my_offset(&segment->all), bit = me & -me;

	add(segment->plan, kind, rank_from_root(&segment->all, me - bit), row,
	    row, npu_min(bit, segment->all.count - me) * segment->len);
	end_round(segment->plan);
}

/* The root's messages with every other rank. */
static void add_star(struct segment *segment, enum npu_task_kind kind,
		     struct npu_loc blocks)
{
	struct npu_loc block;
	uint32_t rank;

	for (uint32_t i = 1; i < segment->all.count; i++) {
		rank = rank_from_root(&segment->all, i);
		block = block_of(segment, blocks, rank);
		add(segment->plan, kind, rank, block, block, segment->len);
		if (!(i % PEERS_AT_ONCE))
			end_round(segment->plan);
	}
	end_round(segment->plan);
}

void npu_plan_gather(struct segment *segment)
{
	uint32_t root = segment->all.root;
	bool is_root = segment->all.me == root;
	struct npu_plan *plan = segment->plan;
	struct npu_loc row;

	if (is_forwarded(segment, FORWARDED_GATHER_MAX)) {
		row = plan->scratch(plan, NULL);
		add_copy(plan, row, segment->input, segment->len);
		add_subtrees(segment, NPU_TASK_RECV, row);
		if (is_root)
			rotate(segment, row, segment->result, root, false);
		else
			add_parent(segment, NPU_TASK_SEND, row);
	} else if (is_root) {
		copy_now(plan, block_of(segment, segment->result, root),
			 segment->input, segment->len);
		add_star(segment, NPU_TASK_RECV, segment->result);
	} else {
		add_send(plan, root, segment->input, segment->len);
	}
}

void npu_plan_scatter(struct segment *segment)
{
	uint32_t root = segment->all.root;
	bool is_root = segment->all.me == root;
	struct npu_plan *plan = segment->plan;
	struct npu_loc row;

	if (is_forwarded(segment, FORWARDED_GATHER_MAX)) {
		row = plan->scratch(plan, NULL);
		if (is_root)
			rotate(segment, row, segment->input, root, true);
		else
			add_parent(segment, NPU_TASK_RECV, row);
		add_subtrees(segment, NPU_TASK_SEND, row);
		add_copy(plan, segment->result, row, segment->len);
	} else if (is_root) {
		add_star(segment, NPU_TASK_SEND, segment->input);
		add_copy(plan, segment->result,
			 block_of(segment, segment->input, root), segment->len);
	} else {
		add_recv(plan, root, segment->result, segment->len);
	}
}

/* Copies those blocks of a row whose index has the bit to a parcel, or back.
 * Returns its length. */
static size_t pack(struct segment *segment, struct npu_loc row,
		   struct npu_loc parcel, uint32_t bit, bool unpacks)
{
	size_t packed = 0, len;
	struct npu_loc pair[2];

	for (uint32_t i = bit; i < segment->all.count;
	     i += 2 * bit, packed += len) {
		len = npu_min(bit, segment->all.count - i) * segment->len;
		pair[0] = npu_loc_at(parcel, packed);
		pair[1] = npu_loc_at(row, i * segment->len);
		add_copy(segment->plan, pair[unpacks], pair[!unpacks], len);
	}
	return packed;
}

/* Bruck's algorithm: a block goes as far as each bit of its distance says. */
static void forward_all(struct segment *segment)
{
	const struct party *all = &segment->all;
	struct npu_plan *plan = segment->plan;
	size_t len = segment->len, whole = all->count * len, packed;
	struct npu_loc row = plan->scratch(plan, NULL),
		       out = npu_loc_at(row, whole),
		       in = npu_loc_at(out, whole);

	rotate(segment, row, segment->input, all->me, true);
	for (uint32_t bit = 1; bit < all->count; bit *= 2) {
		packed = pack(segment, row, out, bit, false);
		add_send(plan, rank_at(all, all->me + bit), out, packed);
		add_recv(plan, rank_at(all, all->me + all->count - bit), in,
			 packed);
		end_round(plan);
		pack(segment, row, in, bit, true);
	}
	for (uint32_t i = 0; i < all->count; i++)
		add_copy(
			plan,
			npu_loc_at(out, rank_at(all, all->me + all->count - i) *
						len),
			npu_loc_at(row, i * len), len);
	add_copy(plan, segment->result, out, whole);
}

/* In each turn the ranks meet in pairs, whose numbers add up to the turn. */
void npu_plan_alltoall(struct segment *segment)
{
	bool is_in_place = segment->input.addr == segment->result.addr;
	const struct party *all = &segment->all;
	struct npu_plan *plan = segment->plan;
	struct npu_loc to, from, spare = {0};
	uint32_t peer;

	if (is_forwarded(segment, FORWARDED_EXCHANGE_MAX)) {
		forward_all(segment);
		return;
	}
	if (is_in_place)
		spare = plan->scratch(plan, plan->device);
	for (uint32_t turn = 0; turn < all->count; turn++) {
		peer = rank_at(all, turn + all->count - all->me);
		to = block_of(segment, segment->result, peer);
		from = block_of(segment, segment->input, peer);
		if (peer == all->me) {
			add_copy(plan, to, from, segment->len);
		} else {
			if (is_in_place)
				copy_now(plan, spare, from, segment->len);
			add_send(plan, peer, is_in_place ? spare : from,
				 segment->len);
			add_recv(plan, peer, to, segment->len);
		}
		if (!((turn + 1) % PEERS_AT_ONCE))
			end_round(plan);
	}
}

/* SPDX-License-Identifier: BSD-2-Clause OR GPL-2.0-only */
/*
 * Reduce-scatter and all-gather halve and double the distance between partners.
 * For any number of ranks they take ceil(log2 n) rounds, and each rank sends
 * n - 1 blocks (J. L. Traeff, "Optimal, Non-pipelined Reduce-scatter and
 * Allreduce Algorithms", 2024). Broadcast and reduce use a binary tree, which
 * the segments fill as a pipeline.
 */
#include "coll/plan.h"
#include "device/queue.h"
#include <stdlib.h>

/* Up to these lengths, blocks go through other ranks, as fewer messages save
 * more than the extra bytes cost. */
#define FORWARDED_GATHER_MAX   NPU_KIB
#define FORWARDED_EXCHANGE_MAX 256
#define PEERS_AT_ONCE	       16

/* The ranks that take part in one phase. */
struct party {
	uint32_t count;
	uint32_t me;
	const uint32_t *ranks; /* NULL if each index is a rank */
	const uint32_t *starts; /* where in ranks each is, unless in a row */
	/* The call's root stands in for the leader of its host. */
	uint32_t root;
	uint32_t root_rank;
};

/* A buffer as one block for each of a party. */
struct blocks {
	struct npu_loc base;
	size_t unit;
	size_t units; /* which are shared out evenly */
	const uint32_t *starts; /* unless this says where each block starts */
	/* Unless it is 0, blocks are one unit, this far apart, and each is a
	 * message. */
	size_t stride;
};

struct segment {
	struct npu_plan *plan;
	const struct npu_layout *layout;
	const struct npu_collective *call;
	struct party all;
	struct npu_loc input;
	struct npu_loc result;
	size_t len;
	size_t stride; /* of the caller's blocks */
};

static NPU_NOINLINE bool grow(struct npu_plan *plan)
{
	size_t capacity = npu_max(2 * plan->capacity, 8);
	struct npu_task *tasks =
		realloc(plan->tasks, capacity * sizeof(*tasks));

	plan->lacks_memory |= !tasks;
	if (tasks) {
		plan->tasks = tasks;
		plan->capacity = capacity;
	}
	return tasks;
}

NPU_INLINE void add(struct npu_plan *plan, enum npu_task_kind kind,
		    uint32_t peer, struct npu_loc to, struct npu_loc from,
		    size_t len)
{
	struct npu_task *task;

	if (plan->count == plan->capacity && !grow(plan))
		return;
	task = &plan->tasks[plan->count++];
	task->kind = (uint8_t) kind;
	task->ends_round = task->peer_is_left = false;
	task->prefers_push = plan->prefers_push;
	task->peer = peer;
	task->len = len;
	task->to = to;
	task->from = from;
}

static void end_round(struct npu_plan *plan)
{
	if (plan->count)
		plan->tasks[plan->count - 1].ends_round = true;
}

NPU_INLINE void add_send(struct npu_plan *plan, uint32_t peer,
			 struct npu_loc from, size_t len)
{
	add(plan, NPU_TASK_SEND, peer, from, from, len);
}

NPU_INLINE void add_recv(struct npu_plan *plan, uint32_t peer,
			 struct npu_loc to, size_t len)
{
	add(plan, NPU_TASK_RECV, peer, to, to, len);
}

NPU_INLINE void add_copy(struct npu_plan *plan, struct npu_loc to,
			 struct npu_loc from, size_t len)
{
	if (len && to.addr != from.addr)
		add(plan, NPU_TASK_COPY, 0, to, from, len);
}

/* As a round of its own. */
static void copy_now(struct npu_plan *plan, struct npu_loc to,
		     struct npu_loc from, size_t len)
{
	end_round(plan);
	add_copy(plan, to, from, len);
	end_round(plan);
}

/* The index is less than twice the count. */
static uint32_t wrap(const struct party *party, uint32_t index)
{
	return index < party->count ? index : index - party->count;
}

NPU_INLINE uint32_t rank_at(const struct party *party, uint32_t index)
{
	index = wrap(party, index);
	if (!party->ranks)
		return index;
	if (!party->starts)
		return party->ranks[index];
	return index == party->root ? party->root_rank :
				      party->ranks[party->starts[index]];
}

/* Trees count from the root. */
static uint32_t my_offset(const struct party *party)
{
	return wrap(party, party->me + party->count - party->root);
}

NPU_INLINE uint32_t rank_from_root(const struct party *party, uint32_t offset)
{
	return rank_at(party, party->root + offset);
}

/* The ranks of this host, whose root is their leader. */
static struct party host_party(const struct segment *segment)
{
	const struct npu_layout *layout = segment->layout;
	uint32_t host = layout->host[layout->rank], root = segment->call->root;
	uint32_t start = layout->starts[host];

	return (struct party){.count = layout->starts[host + 1] - start,
			      .me = layout->position[layout->rank] - start,
			      .ranks = layout->by_host + start,
			      .root = layout->host[root] == host ?
					      layout->position[root] - start :
					      0};
}

static struct party leader_party(const struct segment *segment)
{
	const struct npu_layout *layout = segment->layout;

	return (struct party){.count = layout->host_count,
			      .me = layout->host[layout->rank],
			      .ranks = layout->by_host,
			      .starts = layout->starts,
			      .root = layout->host[segment->call->root],
			      .root_rank = segment->call->root};
}

NPU_INLINE void broadcast_down(struct npu_plan *plan, const struct party *party,
			       struct npu_loc buf, size_t len)
{
	uint32_t me = my_offset(party);

	if (me) {
		add_recv(plan, rank_from_root(party, (me - 1) / 2), buf, len);
		end_round(plan);
	}
	for (uint32_t child = 2 * me + 1;
	     child <= 2 * me + 2 && child < party->count; child++)
		add_send(plan, rank_from_root(party, child), buf, len);
	end_round(plan);
}

/* Returns where the root has the outcome: in sum, unless it is alone. */
static struct npu_loc reduce_up(struct npu_plan *plan,
				const struct party *party, struct npu_loc sum,
				struct npu_loc input, size_t len)
{
	uint32_t me = my_offset(party);

	/* The second child's subtree may be the shallower. */
	for (uint32_t child = 2 * me + 2; child > 2 * me; child--) {
		if (child >= party->count)
			continue;
		add(plan, NPU_TASK_REDUCE, rank_from_root(party, child), sum,
		    input, len);
		end_round(plan);
		input = sum;
	}
	plan->prefers_push = true;
	if (me)
		add_send(plan, rank_from_root(party, (me - 1) / 2), input, len);
	plan->prefers_push = false;
	end_round(plan);
	return input;
}

static size_t block_offset(const struct party *party,
			   const struct blocks *blocks, uint32_t index)
{
	if (blocks->stride)
		return index * blocks->stride;
	return blocks->unit * (blocks->starts ?
				       blocks->starts[index] :
				       blocks->units * index / party->count);
}

/* Tasks for count blocks from first on, which may wrap around. */
static void add_blocks(struct npu_plan *plan, const struct party *party,
		       enum npu_task_kind kind, uint32_t peer,
		       const struct blocks *to, const struct blocks *from,
		       uint32_t first, uint32_t count)
{
	struct npu_loc target, source;
	size_t offset, len;

	for (uint32_t row; count; first += row, count -= row) {
		first = wrap(party, first);
		row = to->stride ?
			      1 :
			      (uint32_t) npu_min(count, party->count - first);
		offset = block_offset(party, to, first);
		len = to->stride ?
			      to->unit :
			      block_offset(party, to, first + row) - offset;
		target = npu_loc_at(to->base, offset);
		source = npu_loc_at(from->base,
				    block_offset(party, from, first));
		if (kind == NPU_TASK_COPY)
			add_copy(plan, target, source, len);
		else
			add(plan, kind, rank_at(party, peer), target, source,
			    len);
	}
}

/* Leaves each with its own block of sums. The party is two or more. */
static void halve(struct npu_plan *plan, const struct party *party,
		  const struct blocks *sums, const struct blocks *input)
{
	uint32_t me = party->me, count = party->count;

	plan->prefers_push = true;
	/* The first round passes over this one. */
	if (count % 2)
		add_blocks(plan, party, NPU_TASK_COPY, 0, sums, input,
			   me + count / 2, 1);
	for (uint32_t held = count, far; held > 1; held = far, input = sums) {
		far = npu_next_distance(held);
		add_blocks(plan, party, NPU_TASK_SEND, me + far, input, input,
			   me + far, held - far);
		add_blocks(plan, party, NPU_TASK_REDUCE, me + count - far, sums,
			   input, me, held - far);
		end_round(plan);
	}
	plan->prefers_push = false;
}

/* The reverse: from its own block to all. Without blocks it is a barrier. */
static void redouble(struct npu_plan *plan, const struct party *party,
		     const struct blocks *blocks)
{
	uint32_t me = party->me, count = party->count, held[32], rounds = 0,
		 far;

	for (held[0] = count; held[rounds] > 1; rounds++)
		held[rounds + 1] = npu_next_distance(held[rounds]);
	for (; rounds; rounds--) {
		far = held[rounds];
		if (blocks) {
			add_blocks(plan, party, NPU_TASK_SEND, me + count - far,
				   blocks, blocks, me, held[rounds - 1] - far);
			add_blocks(plan, party, NPU_TASK_RECV, me + far, blocks,
				   blocks, me + far, held[rounds - 1] - far);
		} else {
			add_send(plan, rank_at(party, me + count - far),
				 (struct npu_loc){0}, 0);
			add_recv(plan, rank_at(party, me + far),
				 (struct npu_loc){0}, 0);
		}
		end_round(plan);
	}
}

/*
 * Recursive doubling. Partners put their operands in the same order, and so get
 * the same bits. Its sends are short, and end without their receives. Ranks
 * beyond a power of two leave the work to a partner.
 */
static void exchange_sums(struct npu_plan *plan, const struct party *party,
			  struct npu_loc sum, struct npu_loc input, size_t len)
{
	uint32_t me = party->me,
		 power = 1U << (31 - __builtin_clz(party->count));
	bool has_guest = me + power < party->count;

	if (me >= power) {
		add_send(plan, rank_at(party, me - power), input, len);
		end_round(plan);
		add_recv(plan, rank_at(party, me - power), sum, len);
		end_round(plan);
		return;
	}
	if (has_guest) {
		add(plan, NPU_TASK_REDUCE, rank_at(party, me + power), sum,
		    input, len);
		end_round(plan);
		input = sum;
	}
	for (uint32_t bit = 1; bit < power; bit *= 2, input = sum) {
		add_send(plan, rank_at(party, me ^ bit), input, len);
		end_round(plan);
		add(plan, NPU_TASK_REDUCE, rank_at(party, me ^ bit), sum, input,
		    len);
		end_round(plan);
		if (plan->count)
			plan->tasks[plan->count - 1].peer_is_left = me & bit;
	}
	if (has_guest)
		add_send(plan, rank_at(party, me + power), sum, len);
	end_round(plan);
}

static void allreduce_among(struct segment *segment, const struct party *party,
			    struct npu_loc sum, struct npu_loc input)
{
	size_t size = segment->call->size, len = segment->len;
	struct blocks sums, inputs;

	if (len <= NPU_EAGER_SIZE) {
		exchange_sums(segment->plan, party, sum, input, len);
		return;
	}
	sums = (struct blocks){.base = sum, .unit = size, .units = len / size};
	inputs = sums;
	inputs.base = input;
	halve(segment->plan, party, &sums, &inputs);
	segment->plan->prefers_push = true;
	redouble(segment->plan, party, &sums);
	segment->plan->prefers_push = false;
}

static void plan_allreduce(struct segment *segment)
{
	struct npu_loc sum = segment->result, input = segment->input;
	struct npu_plan *plan = segment->plan;
	size_t len = segment->len;
	struct party host, leaders;

	/* A short one crosses to the host once, and back once. */
	if (len <= NPU_EAGER_SIZE && (sum.device || input.device)) {
		sum = plan->scratch(plan, NULL);
		copy_now(plan, sum, input, len);
		input = sum;
	}
	if (!segment->layout->by_host) {
		allreduce_among(segment, &segment->all, sum, input);
	} else {
		host = host_party(segment);
		leaders = leader_party(segment);
		input = reduce_up(plan, &host, sum, input, len);
		if (host.me == host.root)
			allreduce_among(segment, &leaders, sum, input);
		broadcast_down(plan, &host, sum, len);
	}
	add_copy(plan, segment->result, sum, len);
}

static void plan_broadcast(struct segment *segment)
{
	struct party host = segment->all, leaders;

	if (segment->layout->by_host) {
		host = host_party(segment);
		leaders = leader_party(segment);
		if (host.me == host.root)
			broadcast_down(segment->plan, &leaders, segment->result,
				       segment->len);
	}
	broadcast_down(segment->plan, &host, segment->result, segment->len);
}

static void plan_reduce(struct segment *segment)
{
	struct npu_plan *plan = segment->plan;
	struct npu_loc sum = my_offset(&segment->all) ?
				     plan->scratch(plan, plan->device) :
				     segment->result;
	struct party host =
		segment->layout->by_host ? host_party(segment) : segment->all;
	struct npu_loc input =
		reduce_up(plan, &host, sum, segment->input, segment->len);
	struct party leaders;

	if (!segment->layout->by_host || host.me != host.root)
		return;
	leaders = leader_party(segment);
	reduce_up(plan, &leaders, sum, input, segment->len);
}

/* The caller's blocks go in one message where they lie in a row, and are short
 * enough. */
static struct blocks callers_blocks(const struct segment *segment,
				    struct npu_loc base)
{
	bool is_row = segment->stride == segment->len &&
		      segment->len * segment->all.count <= NPU_SEGMENT_SIZE;

	return (struct blocks){.base = base,
			       .unit = segment->len,
			       .units = segment->all.count,
			       .stride = is_row ? 0 : segment->stride};
}

static struct npu_loc block_of(const struct segment *segment,
			       struct npu_loc base, uint32_t rank)
{
	return npu_loc_at(base, rank * segment->stride);
}

static void plan_allgather(struct segment *segment)
{
	struct blocks blocks = callers_blocks(segment, segment->result);

	copy_now(segment->plan,
		 block_of(segment, segment->result, segment->all.me),
		 segment->input, segment->len);
	redouble(segment->plan, &segment->all, &blocks);
}

/* With the blocks in the order of the hosts, each leader's are in a row. */
static void reduce_scatter_by_host(struct segment *segment, struct npu_loc sum)
{
	struct party host = host_party(segment),
		     leaders = leader_party(segment);
	const struct npu_layout *layout = segment->layout;
	struct npu_plan *plan = segment->plan;
	size_t len = segment->len;
	struct blocks sums = {
		.base = sum, .unit = len, .starts = layout->starts};

	for (uint32_t i = 0; i < layout->count; i++)
		add_copy(plan, npu_loc_at(sum, i * len),
			 block_of(segment, segment->input, layout->by_host[i]),
			 len);
	end_round(plan);
	reduce_up(plan, &host, sum, sum, layout->count * len);
	if (host.me != host.root) {
		add_recv(plan, rank_at(&host, host.root), segment->result, len);
		return;
	}
	halve(plan, &leaders, &sums, &sums);
	sum = npu_loc_at(sum, layout->starts[leaders.me] * len);
	for (uint32_t i = 0; i < host.count; i++) {
		if (i == host.me)
			add_copy(plan, segment->result,
				 npu_loc_at(sum, i * len), len);
		else
			add_send(plan, rank_at(&host, i),
				 npu_loc_at(sum, i * len), len);
	}
}

static void plan_reduce_scatter(struct segment *segment)
{
	struct blocks input = callers_blocks(segment, segment->input),
		      sums = input;
	struct npu_plan *plan = segment->plan;

	sums.base = plan->scratch(plan, plan->device);
	if (segment->layout->by_host) {
		reduce_scatter_by_host(segment, sums.base);
		return;
	}
	sums.stride = input.stride ? segment->len : 0;
	halve(plan, &segment->all, &sums, &input);
	add_copy(plan, segment->result,
		 npu_loc_at(sums.base, segment->all.me * segment->len),
		 segment->len);
}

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

static void plan_gather(struct segment *segment)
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

static void plan_scatter(struct segment *segment)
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
static void plan_alltoall(struct segment *segment)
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

static void plan_barrier(struct segment *segment)
{
	redouble(segment->plan, &segment->all, NULL);
}

static struct npu_device *choose_device(const struct segment *segment)
{
	const struct npu_collective *call = segment->call;
	struct npu_device *device =
		segment->result.device ?: segment->input.device;
	size_t blocks =
		npu_collective_has_blocks(call->kind) ? segment->all.count : 1;

	if (!device || !device->has_memory ||
	    blocks * segment->len <= NPU_EAGER_SIZE)
		return NULL;
	return call->op == FI_NOOP ||
			       npu_queue_can_reduce(&device->desc.id, call->op,
						    call->datatype) ?
		       device :
		       NULL;
}

void npu_plan_make(struct npu_plan *plan, const struct npu_layout *layout,
		   const struct npu_collective *call, size_t first,
		   size_t count)
{
	static void (*const planners[])(struct segment * segment) = {
		[FI_BARRIER] = plan_barrier,
		[FI_BROADCAST] = plan_broadcast,
		[FI_ALLTOALL] = plan_alltoall,
		[FI_ALLREDUCE] = plan_allreduce,
		[FI_ALLGATHER] = plan_allgather,
		[FI_REDUCE_SCATTER] = plan_reduce_scatter,
		[FI_REDUCE] = plan_reduce,
		[FI_SCATTER] = plan_scatter,
		[FI_GATHER] = plan_gather,
	};
	struct segment segment = {
		.plan = plan,
		.layout = layout,
		.call = call,
		.all = {.count = layout->count,
			.me = layout->rank,
			.root = call->root},
		.input = npu_loc_at(call->input, first * call->size),
		.result = npu_loc_at(call->result, first * call->size),
		.len = count * call->size,
		.stride = call->count * call->size,
	};

	plan->count = 0;
	plan->lacks_memory = false;
	plan->device = choose_device(&segment);
	if (layout->count == 1)
		add_copy(plan, segment.result, segment.input, segment.len);
	else
		planners[call->kind](&segment);
	end_round(plan);
}

/* SPDX-License-Identifier: BSD-2-Clause OR GPL-2.0-only */
/*
 * Reduce-scatter and all-gather halve and double the distance between partners.
 * For any number of ranks they take ceil(log2 n) rounds, and each rank sends
 * n - 1 blocks (J. L. Traeff, "Optimal, Non-pipelined Reduce-scatter and
 * Allreduce Algorithms", 2024). Broadcast and reduce use a binary tree, which
 * the segments fill as a pipeline.
 */
#include "coll/segment.h"
#include "device/queue.h"
#include <stdlib.h>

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

NPU_NOINLINE bool npu_plan_grow(struct npu_plan *plan)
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
		if (input.addr == sum.addr)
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

/* The last round stores what no task reads again. The next segment starts by
 * sending the same blocks of its input. */
static void skip_caches(const struct segment *segment, struct npu_task *sum)
{
	struct npu_task *task = &segment->plan->tasks[segment->plan->count - 1];
	struct npu_loc next = npu_loc_at(segment->input,
					 segment->has_next ? segment->len : 0);

	do {
		task->skips_caches = task->kind == NPU_TASK_RECV;
		if (task->skips_caches)
			task->from = npu_loc_at(
				next, (size_t) (task->to.addr -
						segment->result.addr));
	} while (!(--task)->ends_round);
	sum->skips_caches = task == sum;
}

/* Within a host, the CPUs' copies set the pace of a long all-reduce. sum makes
 * the rank's own block. */
static void spare_memory(const struct segment *segment, struct npu_task *sum)
{
	sum->cuts_through = true;
	segment->plan->runs_alone =
		segment->all.count == 2 && segment->len < segment->stride;
	if (segment->plan->skips_caches)
		skip_caches(segment, sum);
}

static void allreduce_among(struct segment *segment, const struct party *party,
			    struct npu_loc sum, struct npu_loc input)
{
	size_t size = segment->call->size, len = segment->len, halved;
	struct npu_plan *plan = segment->plan;
	struct blocks sums, inputs;

	if (len <= NPU_EAGER_SIZE) {
		exchange_sums(plan, party, sum, input, len);
		return;
	}
	sums = (struct blocks){.base = sum, .unit = size, .units = len / size};
	inputs = sums;
	inputs.base = input;
	halve(plan, party, &sums, &inputs);
	halved = plan->count;
	plan->prefers_push = true;
	redouble(plan, party, &sums);
	plan->prefers_push = false;
	if (segment->layout->host_count == 1 && !sum.device && !input.device &&
	    !plan->lacks_memory)
		spare_memory(segment, &plan->tasks[halved - 1]);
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

/* Between the caller's blocks and a row of them in the order of the hosts,
 * where each leader's lie together. As a round of its own. */
static void sort_by_host(struct segment *segment, struct npu_loc row,
			 struct npu_loc blocks, bool into_row)
{
	const uint32_t *ranks = segment->layout->by_host;
	uint32_t count = segment->all.count, end;
	size_t len = segment->len;
	struct npu_loc pair[2];

	for (uint32_t i = 0; i < count; i = end) {
		for (end = i + 1; end < count && segment->stride == len &&
				  ranks[end] == ranks[end - 1] + 1;)
			end++;
		pair[0] = npu_loc_at(row, i * len);
		pair[1] = block_of(segment, blocks, ranks[i]);
		add_copy(segment->plan, pair[!into_row], pair[into_row],
			 (end - i) * len);
	}
	end_round(segment->plan);
}

static void allgather_by_host(struct segment *segment, struct npu_loc row)
{
	struct party host = host_party(segment),
		     leaders = leader_party(segment);
	const struct npu_layout *layout = segment->layout;
	uint32_t start = layout->starts[leaders.me], end = start + host.count;
	struct npu_plan *plan = segment->plan;
	size_t len = segment->len;
	struct blocks ours = {.base = npu_loc_at(row, start * len),
			      .unit = len,
			      .units = host.count};
	struct blocks all = {
		.base = row, .unit = len, .starts = layout->starts};

	copy_now(plan, npu_loc_at(ours.base, host.me * len), segment->input,
		 len);
	redouble(plan, &host, &ours);
	if (host.me == host.root)
		redouble(plan, &leaders, &all);
	if (start)
		broadcast_down(plan, &host, row, start * len);
	if (end < layout->count)
		broadcast_down(plan, &host, npu_loc_at(row, end * len),
			       (layout->count - end) * len);
	sort_by_host(segment, row, segment->result, false);
}

static void plan_allgather(struct segment *segment)
{
	struct blocks blocks = callers_blocks(segment, segment->result);
	struct npu_plan *plan = segment->plan;

	if (segment->layout->by_host) {
		allgather_by_host(segment, plan->scratch(plan, plan->device));
		return;
	}
	copy_now(plan, block_of(segment, segment->result, segment->all.me),
		 segment->input, segment->len);
	redouble(plan, &segment->all, &blocks);
}

static void reduce_scatter_by_host(struct segment *segment, struct npu_loc sum)
{
	struct party host = host_party(segment),
		     leaders = leader_party(segment);
	const struct npu_layout *layout = segment->layout;
	struct npu_plan *plan = segment->plan;
	size_t len = segment->len;
	struct blocks sums = {
		.base = sum, .unit = len, .starts = layout->starts};

	sort_by_host(segment, sum, segment->input, true);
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
		[FI_ALLTOALL] = npu_plan_alltoall,
		[FI_ALLREDUCE] = plan_allreduce,
		[FI_ALLGATHER] = plan_allgather,
		[FI_REDUCE_SCATTER] = plan_reduce_scatter,
		[FI_REDUCE] = plan_reduce,
		[FI_SCATTER] = npu_plan_scatter,
		[FI_GATHER] = npu_plan_gather,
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
		.has_next = first + 2 * count <= call->count,
	};

	plan->count = 0;
	plan->lacks_memory = plan->runs_alone = false;
	plan->device = choose_device(&segment);
	if (layout->count == 1)
		add_copy(plan, segment.result, segment.input, segment.len);
	else
		planners[call->kind](&segment);
	end_round(plan);
}

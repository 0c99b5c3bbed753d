/* SPDX-License-Identifier: BSD-2-Clause OR GPL-2.0-only */
/* Carries out the plans of all ranks in one process, and counts what they send.
 */
#include "coll/plan.h"
#include "support/check.h"

#define RANKS_MAX 64

struct message {
	struct message *next;
	size_t steps; /* the longest chain of messages that ends with it */
	size_t len;
	uint32_t data[];
};

static struct rank {
	struct npu_layout layout;
	struct npu_collective call;
	struct npu_plan plan;
	size_t next; /* task */
	bool has_sent; /* for the round in hand */
	size_t steps;
	size_t sent;
	uint32_t *spare;
	struct message *from[RANKS_MAX];
} ranks[RANKS_MAX];

static uint32_t rank_count;
static uint64_t hosts[RANKS_MAX];

struct cost {
	size_t steps;
	size_t most_sent; /* by one rank */
	size_t sent;
	size_t sent_between_hosts;
};

TestSuite(plan, .fini = check_no_leaks);

static struct npu_loc give_scratch(struct npu_plan *plan,
				   struct npu_device *device)
{
	struct rank *rank = container_of(plan, struct rank, plan);

	rank->spare = rank->spare ?: malloc(NPU_SCRATCH_SIZE);
	return (struct npu_loc){.addr = (char *) rank->spare};
}

static void send_to(uint32_t from, const struct npu_task *task,
		    struct cost *cost)
{
	struct message *message = malloc(sizeof(*message) + task->len),
		       **last = &ranks[task->peer].from[from];

	check(message && task->peer < rank_count && task->peer != from);
	check(task->len <= NPU_SEGMENT_SIZE);
	*message = (struct message){.steps = ranks[from].steps + 1,
				    .len = task->len};
	if (task->len)
		memcpy(message->data, task->from.addr, task->len);
	while (*last)
		last = &(*last)->next;
	*last = message;
	ranks[from].sent += task->len;
	cost->sent += task->len;
	cost->sent_between_hosts +=
		hosts[from] == hosts[task->peer] ? 0 : task->len;
}

static bool receive(struct rank *rank, const struct npu_task *task)
{
	struct message *message = rank->from[task->peer];
	uint32_t *to = (uint32_t *) task->to.addr,
		 *ours = (uint32_t *) task->from.addr;

	if (!message)
		return false;
	check_eq(message->len, task->len);
	for (size_t i = 0; i < task->len / 4; i++)
		to[i] = message->data[i] +
			(task->kind == NPU_TASK_REDUCE ? ours[i] : 0);
	rank->steps = npu_max(rank->steps, message->steps);
	rank->from[task->peer] = message->next;
	free(message);
	return true;
}

static void check_send_follows(const struct npu_task *sum)
{
	check(sum->kind == NPU_TASK_REDUCE && sum->ends_round);
	check(sum[1].kind == NPU_TASK_SEND && sum[1].len == sum->len &&
	      sum[1].from.addr == sum->to.addr);
}

/* Returns whether it got anywhere. */
static bool take_round(uint32_t index, struct cost *cost)
{
	struct rank *rank = &ranks[index];
	const struct npu_task *task = rank->plan.tasks + rank->next;
	bool has_moved = !rank->has_sent;

	for (; !rank->has_sent; rank->has_sent = task++->ends_round) {
		if (task->cuts_through)
			check_send_follows(task);
		if (task->kind == NPU_TASK_COPY)
			memcpy(task->to.addr, task->from.addr, task->len);
		else if (task->kind == NPU_TASK_SEND)
			send_to(index, task, cost);
	}
	for (; rank->has_sent; rank->next++, has_moved = true) {
		task = &rank->plan.tasks[rank->next];
		if (task->kind != NPU_TASK_COPY &&
		    task->kind != NPU_TASK_SEND && !receive(rank, task))
			break;
		rank->has_sent = !task->ends_round;
	}
	return has_moved;
}

static void run_segment(size_t first, size_t count, struct cost *cost)
{
	bool has_moved = true;

	for (struct rank *rank = ranks; rank < ranks + rank_count; rank++) {
		npu_plan_make(&rank->plan, &rank->layout, &rank->call, first,
			      count);
		rank->next = rank->steps = 0;
	}
	while (has_moved) {
		has_moved = false;
		for (uint32_t i = 0; i < rank_count; i++)
			has_moved |= ranks[i].next < ranks[i].plan.count &&
				     take_round(i, cost);
	}
	for (struct rank *rank = ranks; rank < ranks + rank_count; rank++) {
		check_eq(rank->next, rank->plan.count);
		for (uint32_t i = 0; i < rank_count; i++)
			check(!rank->from[i]);
		cost->steps = npu_max(cost->steps, rank->steps);
		cost->most_sent = npu_max(cost->most_sent, rank->sent);
	}
}

/* The sum of all ranks' inputs is as easy to tell as one. */
static uint32_t input_of(uint32_t rank, size_t i)
{
	return (rank + 1) * ((uint32_t) i * 2654435761U + 1);
}

static uint32_t result_of(const struct npu_collective *call, uint32_t rank,
			  size_t i)
{
	uint32_t all = rank_count * (rank_count + 1) / 2 - 1;
	size_t count = call->count;

	switch (call->kind) {
	case FI_BROADCAST:
		return input_of(call->root, i);
	case FI_ALLTOALL:
		return input_of((uint32_t) (i / count),
				rank * count + i % count);
	case FI_ALLGATHER:
	case FI_GATHER:
		return input_of((uint32_t) (i / count), i % count);
	case FI_REDUCE_SCATTER:
		return input_of(all, rank * count + i);
	case FI_SCATTER:
		return input_of(call->root, rank * count + i);
	default:
		return input_of(all, i);
	}
}

static void start_rank(uint32_t index, struct npu_collective call)
{
	bool has_blocks = call.kind == FI_ALLTOALL || call.kind == FI_SCATTER ||
			  call.kind == FI_REDUCE_SCATTER;
	size_t inputs = call.count * (has_blocks ? rank_count : 1);
	size_t room = call.count *
		      (npu_collective_has_blocks(call.kind) ? rank_count : 1);
	uint32_t *input = malloc(4 * inputs + 4);

	check(input);
	for (size_t i = 0; i < inputs; i++)
		input[i] = input_of(index, i);
	call.input.addr = (char *) input;
	call.result.addr = call.kind == FI_BROADCAST ? call.input.addr :
						       malloc(4 * room + 4);
	ranks[index] =
		(struct rank){.call = call, .plan.scratch = give_scratch};
	check_ok(npu_layout_init(&ranks[index].layout, rank_count, index,
				 hosts));
}

static void finish_rank(uint32_t index)
{
	struct rank *rank = &ranks[index];
	const struct npu_collective *call = &rank->call;
	size_t count = call->count;

	if (call->kind == FI_ALLTOALL || call->kind == FI_ALLGATHER ||
	    call->kind == FI_GATHER)
		count *= rank_count;
	if ((call->kind == FI_REDUCE || call->kind == FI_GATHER) &&
	    index != call->root)
		count = 0;
	for (size_t i = 0; i < count; i++)
		check_eq(((uint32_t *) call->result.addr)[i],
			 result_of(call, index, i));
	if (call->result.addr != call->input.addr)
		free(call->result.addr);
	free(call->input.addr);
	free(rank->plan.tasks);
	free(rank->spare);
	npu_layout_destroy(&rank->layout);
}

static struct cost run(enum fi_collective_op kind, size_t count, uint32_t root)
{
	bool has_root = kind == FI_BROADCAST || kind >= FI_REDUCE;
	struct npu_collective call = {.kind = kind,
				      .root = has_root ? root : 0,
				      .size = 4,
				      .count = kind == FI_BARRIER ? 0 : count};
	size_t segment, first = 0;
	struct cost cost = {0};

	note("%u ranks, kind %d, count %zu, root %u", rank_count, kind, count,
	     root);
	for (uint32_t i = 0; i < rank_count; i++)
		start_rank(i, call);
	segment = npu_segment_count(&call, &ranks[0].layout);
	do {
		run_segment(first, npu_min(segment, call.count - first), &cost);
		first += segment;
	} while (first < call.count);
	for (uint32_t i = 0; i < rank_count; i++)
		finish_rank(i);
	return cost;
}

static const uint32_t job_sizes[] = {2, 3, 5, 8, 64};

/* Ranks take the hosts in turn, which is the worst for a flat algorithm. */
static size_t lay_out(uint32_t count, uint32_t host_count)
{
	rank_count = count;
	for (uint32_t i = 0; i < count; i++)
		hosts[i] = i % host_count;
	return (size_t) (32 - __builtin_clz(count - 1));
}

Test(plan, any_collective_is_right_on_any_hosts)
{
	for (size_t round = 0; round < repeats(1500); round++) {
		size_t most = (round % 50 ? 64 * KIB : MIB) >> random_below(14);

		rank_count =
			1 + (uint32_t) random_below(round % 4 ? 9 : RANKS_MAX);
		for (uint32_t i = 0, count = 1 + random_below(5);
		     i < rank_count; i++)
			hosts[i] = random_below(count);
		run(random_below(FI_GATHER + 1),
		    random_below(most / rank_count + 2),
		    (uint32_t) random_below(rank_count));
	}
}

Test(plan, segments_cover_long_ones)
{
	for (size_t i = 0; i <= 2 * FI_GATHER + 1; i++) {
		lay_out(3, 1 + i % 2);
		run(i / 2, NPU_SEGMENT_SIZE / 2 + 5, 1);
	}
}

Test(plan, short_ones_take_about_log_n_steps)
{
	for (size_t i = 0; i < LENGTH(job_sizes); i++) {
		for (enum fi_collective_op kind = 0; kind <= FI_GATHER;
		     kind++) {
			size_t log = lay_out(job_sizes[i], 1);

			check(run(kind, 2, 1).steps <=
			      log + (kind == FI_ALLREDUCE));
			/* Up and down within a host, and once across. */
			lay_out(job_sizes[i], 2);
			check(run(kind, 2, 1).steps <= 2 * log + 1);
		}
	}
}

Test(plan, long_ones_move_the_least_bytes)
{
	for (size_t i = 0; i < LENGTH(job_sizes); i++) {
		size_t log = lay_out(job_sizes[i], 1), n = rank_count;
		size_t block = 32 * KIB / n * 4, whole = n * block;
		struct cost cost = run(FI_ALLREDUCE, whole / 4, 0);

		check_eq(cost.most_sent, 2 * (n - 1) * block);
		check(cost.steps <= 2 * log);
		check_eq(run(FI_REDUCE_SCATTER, block / 4, 0).most_sent,
			 (n - 1) * block);
		check_eq(run(FI_ALLGATHER, block / 4, 0).most_sent,
			 (n - 1) * block);
		check_eq(run(FI_ALLTOALL, block / 4, 0).most_sent,
			 (n - 1) * block);
		check_eq(run(FI_GATHER, block / 4, 1).sent, (n - 1) * block);
		check_eq(run(FI_SCATTER, block / 4, 1).sent, (n - 1) * block);
		check_eq(run(FI_REDUCE, whole / 4, 1).most_sent, whole);
		cost = run(FI_BROADCAST, whole / 4, 1);
		check_eq(cost.sent, (n - 1) * whole);
		check(cost.most_sent <= 2 * whole);
	}
}

Test(plan, ranks_of_a_host_combine_there_first)
{
	for (size_t i = 0; i < 2 * LENGTH(job_sizes); i++) {
		size_t n = job_sizes[i / 2], block = i % 2 ? 16 * KIB : 4,
		       whole = n * block;
		struct cost cost;

		lay_out((uint32_t) n, 2);
		check_eq(run(FI_ALLREDUCE, whole / 4, 0).sent_between_hosts,
			 2 * whole);
		check_eq(run(FI_REDUCE, whole / 4, n - 1).sent_between_hosts,
			 whole);
		check_eq(run(FI_BROADCAST, whole / 4, n - 1).sent_between_hosts,
			 whole);
		check_eq(
			run(FI_REDUCE_SCATTER, block / 4, 0).sent_between_hosts,
			whole);
		cost = run(FI_ALLGATHER, block / 4, 0);
		check_eq(cost.sent_between_hosts, whole);
		check_eq(cost.sent, (n - 1) * whole);
	}
}

/* SPDX-License-Identifier: BSD-2-Clause OR GPL-2.0-only */
#include "support/collective.h"
#include "support/atomic_model.h"

#define GUARD	   64
#define GUARD_BYTE 0xa5

struct fid_eq *collective_eq;

struct node *collective_open(struct node_opts *opts)
{
	struct fi_eq_attr attr = {.wait_obj = FI_WAIT_UNSPEC};
	struct node *node;

	opts->caps = COLLECTIVE_CAPS;
	opts->disabled = true;
	node = node_open(opts);
	check_ok(fi_eq_open(node->fabric, &attr, &collective_eq, NULL));
	check_ok(fi_ep_bind(node->ep, &collective_eq->fid, 0));
	check_ok(fi_enable(node->ep));
	return node;
}

void collective_connect(struct node_opts *opts)
{
	ranks_connect(collective_open(opts));
}

struct stats collective_disconnect(void)
{
	struct stats stats = node_close_endpoint(me.node);

	check_ok(fi_close(&collective_eq->fid));
	node_close(me.node);
	return stats;
}

void group_begin_join(struct group *group, const uint32_t *ranks,
		      uint32_t count)
{
	struct fi_av_set_attr attr = {.start_addr = FI_ADDR_NOTAVAIL,
				      .end_addr = FI_ADDR_NOTAVAIL};
	struct fid_av_set *set;
	fi_addr_t addr;

	check_ok(fi_av_set(me.node->av, &attr, &set, NULL));
	group->count = count;
	for (uint32_t i = 0; i < count; i++) {
		group->addrs[i] = me.addrs[ranks ? ranks[i] : i];
		check_ok(fi_av_set_insert(set, group->addrs[i]));
		if (group->addrs[i] == me.addrs[me.rank])
			group->rank = i;
	}
	check_ok(fi_av_set_addr(set, &addr));
	check_ok(fi_join_collective(me.node->ep, addr, set, 0, &group->mc,
				    group));
	check_ok(fi_close(&set->fid));
}

int group_finish_join(struct group *group)
{
	struct fi_eq_err_entry error = {0};
	struct fi_eq_entry entry;
	uint32_t event;
	ssize_t ret = fi_eq_sread(collective_eq, &event, &entry, sizeof(entry),
				  patience_ms(), 0);

	if (ret == -FI_EAVAIL) {
		check_eq(fi_eq_readerr(collective_eq, &error, 0),
			 sizeof(error));
		check(error.fid == &group->mc->fid && error.context == group);
		return error.err;
	}
	check_eq(ret, sizeof(entry));
	check_eq(event, FI_JOIN_COMPLETE);
	check(entry.fid == &group->mc->fid && entry.context == group);
	return 0;
}

struct group *group_join(const uint32_t *ranks, uint32_t count)
{
	struct group *group = scratch(sizeof(*group));

	group_begin_join(group, ranks, count);
	check_ok(group_finish_join(group));
	return group;
}

static void copy(void *to, const void *from, size_t len)
{
	memcpy(to, from, len);
}

static const struct memory_kind host_memory = {malloc, free, copy, copy};

static size_t size_of(const struct trial *trial)
{
	return model_size(trial->datatype);
}

static void put_value(const struct trial *trial, char *buf, size_t i,
		      int64_t value)
{
	switch ((unsigned int) trial->datatype) {
	case FI_INT8:
	case FI_UINT8:
		buf[i] = (char) value;
		break;
	case FI_INT16:
		((int16_t *) buf)[i] = (int16_t) value;
		break;
	case MODEL_FLOAT16:
	case MODEL_BFLOAT16:
		((uint16_t *) buf)[i] = (uint16_t) model_encode(trial->datatype,
								(double) value);
		break;
	case FI_INT32:
	case FI_UINT32:
		((int32_t *) buf)[i] = (int32_t) value;
		break;
	case FI_FLOAT:
		((float *) buf)[i] = (float) value;
		break;
	case FI_DOUBLE:
		((double *) buf)[i] = (double) value;
		break;
	default:
		((int64_t *) buf)[i] = value;
	}
}

/* Small enough for every type to hold, and for floats to add exactly. */
static int64_t input_of(const struct trial *trial, uint32_t rank, size_t i)
{
	int64_t byte = (int64_t) ((trial->id + (rank + 1) * 0x1000003ULL + i) *
					  0x9e3779b97f4a7c15ULL >>
				  56);

	switch ((unsigned int) trial->datatype) {
	case FI_INT8:
	case MODEL_FLOAT16:
	case MODEL_BFLOAT16:
		return byte / 16 - 8;
	case FI_INT16:
		return byte - 128;
	default:
		return byte;
	}
}

static int64_t reduced(const struct trial *trial, size_t i)
{
	int64_t all = input_of(trial, 0, i), one;

	for (uint32_t rank = 1; rank < trial->group->count; rank++) {
		one = input_of(trial, rank, i);
		if (trial->op == FI_SUM)
			all += one;
		else if (trial->op == FI_BXOR)
			all ^= one;
		else if ((one < all) == (trial->op == FI_MIN))
			all = one;
	}
	return all;
}

static int64_t result_of(const struct trial *trial, size_t i)
{
	size_t count = trial->count, mine = trial->group->rank * count;

	switch (trial->kind) {
	case FI_BROADCAST:
		return input_of(trial, trial->root, i);
	case FI_ALLTOALL:
		return input_of(trial, (uint32_t) (i / count),
				mine + i % count);
	case FI_ALLGATHER:
	case FI_GATHER:
		return input_of(trial, (uint32_t) (i / count), i % count);
	case FI_REDUCE_SCATTER:
		return reduced(trial, mine + i);
	case FI_SCATTER:
		return input_of(trial, trial->root, mine + i);
	default:
		return reduced(trial, i);
	}
}

static size_t input_count(const struct trial *trial)
{
	bool is_root = trial->group->rank == trial->root;
	size_t all = trial->group->count * trial->count;

	if (trial->kind == FI_SCATTER)
		return is_root ? all : 0;
	if (trial->kind == FI_BARRIER ||
	    (trial->kind == FI_BROADCAST && !is_root))
		return 0;
	return trial->kind == FI_ALLTOALL || trial->kind == FI_REDUCE_SCATTER ?
		       all :
		       trial->count;
}

static size_t result_count(const struct trial *trial)
{
	if (trial->kind == FI_BARRIER ||
	    ((trial->kind == FI_REDUCE || trial->kind == FI_GATHER) &&
	     trial->group->rank != trial->root))
		return 0;
	return trial->kind == FI_ALLTOALL || trial->kind == FI_ALLGATHER ||
			       trial->kind == FI_GATHER ?
		       trial->group->count * trial->count :
		       trial->count;
}

struct trial trial_random(const struct group *group, size_t most_bytes)
{
	static const enum fi_datatype types[] = {FI_FLOAT, FI_DOUBLE, FI_UINT8,
						 FI_INT32, FI_INT64};
	static const enum fi_op ops[] = {FI_MIN, FI_MAX, FI_SUM, FI_BXOR};
	size_t type = random_below(LENGTH(types));
	struct trial trial = {.group = group, .datatype = types[type]};

	trial.kind = random_below(KIND_COUNT);
	trial.op = ops[random_below(LENGTH(ops) - (type < 2))];
	trial.count = random_below((most_bytes >> random_below(16)) + 1) /
		      size_of(&trial);
	trial.root = (uint32_t) random_below(group->count);
	trial.id = random_u64();
	trial.is_in_place = random_below(2);
	trial.skew = random_u64() >> group->rank % 32 & 3;
	return trial;
}

static char *make_buffer(struct trial *trial, int which,
			 const struct memory_kind *memory, size_t count)
{
	static uint64_t key;
	size_t before = GUARD + trial->skew * size_of(trial),
	       len = before + count * size_of(trial) + GUARD;
	char *image = malloc(len);

	trial->bases[which] = memory->alloc(len);
	check(image && trial->bases[which]);
	memory->store(trial->bases[which], memset(image, GUARD_BYTE, len), len);
	free(image);
	if (trial->is_registered)
		check_ok(fi_mr_reg(me.node->domain, trial->bases[which], len,
				   FI_COLLECTIVE | FI_SEND | FI_RECV, 0, ++key,
				   0, &trial->mrs[which], NULL));
	return trial->bases[which] + before;
}

/* In place, the shorter buffer is this rank's block of the longer. */
void trial_prepare(struct trial *trial)
{
	size_t inputs = input_count(trial), results = result_count(trial),
	       size = size_of(trial),
	       mine = trial->group->rank * trial->count * size;
	char *image = malloc(inputs * size + 1);

	check(image);
	trial->is_in_place |= trial->kind == FI_BROADCAST;
	trial->result_memory = trial->result_memory ?: &host_memory;
	trial->input_memory = trial->is_in_place  ? trial->result_memory :
			      trial->input_memory ?:
						    &host_memory;
	trial->result = make_buffer(
		trial, 0, trial->result_memory,
		trial->is_in_place && inputs > results ? inputs : results);
	trial->input =
		trial->is_in_place ?
			trial->result :
			make_buffer(trial, 1, trial->input_memory, inputs);
	if (trial->is_in_place && inputs && results && inputs != results)
		*(inputs < results ? &trial->input : &trial->result) += mine;
	for (size_t i = 0; i < inputs; i++)
		put_value(trial, image, i,
			  input_of(trial, trial->group->rank, i));
	if (inputs)
		trial->input_memory->store(trial->input, image, inputs * size);
	free(image);
}

static ssize_t call(struct trial *t)
{
	void *result_desc = t->mrs[0] ? fi_mr_desc(t->mrs[0]) : NULL,
	     *desc = t->mrs[1] ? fi_mr_desc(t->mrs[1]) : result_desc;
	void *input = input_count(t) ? t->input : NULL,
	     *result = result_count(t) ? t->result : NULL;
	fi_addr_t group = fi_mc_addr(t->group->mc),
		  root = t->group->addrs[t->root];
	struct fid_ep *ep = me.node->ep;

#define BUFFERS ep, input, t->count, desc, result, result_desc, group
	switch (t->kind) {
	case FI_BARRIER:
		return fi_barrier2(ep, group, t->flags, t);
	case FI_BROADCAST:
		return fi_broadcast(ep, result, t->count, result_desc, group,
				    root, t->datatype, t->flags, t);
	case FI_ALLTOALL:
		return fi_alltoall(BUFFERS, t->datatype, t->flags, t);
	case FI_ALLREDUCE:
		return fi_allreduce(BUFFERS, t->datatype, t->op, t->flags, t);
	case FI_ALLGATHER:
		return fi_allgather(BUFFERS, t->datatype, t->flags, t);
	case FI_REDUCE_SCATTER:
		return fi_reduce_scatter(BUFFERS, t->datatype, t->op, t->flags,
					 t);
	case FI_REDUCE:
		return fi_reduce(BUFFERS, root, t->datatype, t->op, t->flags,
				 t);
	case FI_SCATTER:
		return fi_scatter(BUFFERS, root, t->datatype, t->flags, t);
	default:
		return fi_gather(BUFFERS, root, t->datatype, t->flags, t);
	}
}

static void note_trial(const struct trial *trial)
{
	note("rank %u of %u, kind %d, type %d, op %d, count %zu, root %u, in "
	     "place %d",
	     trial->group->rank, trial->group->count, trial->kind,
	     trial->datatype, trial->op, trial->count, trial->root,
	     trial->is_in_place);
}

void trial_post(struct trial *trial)
{
	note_trial(trial);
	post(call(trial));
}

static void check_guard(const struct trial *trial, const char *at)
{
	unsigned char guard[GUARD];

	trial->result_memory->load(guard, at, GUARD);
	for (size_t i = 0; i < GUARD; i++)
		check_eq(guard[i], GUARD_BYTE);
}

void trial_check(struct trial *trial)
{
	size_t count = result_count(trial), len = count * size_of(trial);
	char *got = malloc(len + 1), *want = malloc(len + 1);

	note_trial(trial);
	check(got && want);
	for (size_t i = 0; i < count; i++)
		put_value(trial, want, i, result_of(trial, i));
	if (len)
		trial->result_memory->load(got, trial->result, len);
	check(!memcmp(got, want, len));
	free(got);
	free(want);
}

void trial_release(struct trial *trial)
{
	size_t count = result_count(trial);
	const char *start = trial->bases[0] + trial->skew * size_of(trial);

	if (trial->is_in_place && input_count(trial) > count)
		count = input_count(trial);
	check_guard(trial, start);
	check_guard(trial, start + GUARD + count * size_of(trial));
	for (int which = 0; which < 2; which++) {
		if (trial->mrs[which])
			check_ok(fi_close(&trial->mrs[which]->fid));
	}
	trial->result_memory->free(trial->bases[0]);
	if (trial->bases[1])
		trial->input_memory->free(trial->bases[1]);
}

void trial_run(struct trial trial)
{
	trial_prepare(&trial);
	trial_post(&trial);
	check(expect_done(me.node->tx_cq, &trial).flags & FI_COLLECTIVE);
	trial_check(&trial);
	trial_release(&trial);
}

/* SPDX-License-Identifier: BSD-2-Clause OR GPL-2.0-only */
/* What the device rows do. Counts need few repetitions, so the emulator gets
 * shorter rounds. */
#include "bench/device.h"
#include <rdma/fi_collective.h>
#include <rdma/fi_rma.h>
#include <rdma/fi_tagged.h>
#include <rdma/fi_trigger.h>
#include <stdlib.h>

#define WINDOW	     64
#define LAYER_BLOCKS 128
#define JOIN_MS	     60000

static size_t repeats(void)
{
	return machine.is_emulator ? 2 : 32;
}

static size_t one_block(size_t size)
{
	return 1;
}

static size_t one_window(size_t size)
{
	size_t most = (machine.is_emulator ? 16 : 256) * NPU_MIB;

	return npu_min(most / size, WINDOW);
}

static size_t all_layers(size_t size)
{
	return (size_t) (machine.is_emulator ? 2 : 61) * LAYER_BLOCKS;
}

static unsigned int seed_of(unsigned int rank, size_t index)
{
	return 1 + rank + 2 * (unsigned int) index;
}

static void fill_bytes(const struct pool *pool)
{
	for (size_t i = 0; i < pool->count; i++) {
		block_fill(&pool->block, pool->sources[i], pool->size,
			   seed_of(job_rank, i));
		block_fill(&pool->block, pool->targets[i], pool->size, 0);
	}
}

static bool has_the_others(const struct pool *pool)
{
	for (size_t i = 0; i < pool->count; i++) {
		if (!block_holds(&pool->block, pool->targets[i], pool->size,
				 seed_of(!job_rank, i)))
			return false;
	}
	return true;
}

static bool first_has_the_others(const struct pool *pool)
{
	return job_rank || has_the_others(pool);
}

static bool second_has_the_others(const struct pool *pool)
{
	return !job_rank || has_the_others(pool);
}

static char *source(const struct pool *pool, size_t index)
{
	return pool->block.addr + pool->sources[index];
}

static char *target(const struct pool *pool, size_t index)
{
	return pool->block.addr + pool->targets[index];
}

static void finish(size_t count)
{
	while (count--)
		endpoint_finish("a transfer");
}

static void put(const struct pool *pool, size_t index, uint64_t flags,
		void *context)
{
	void *desc = fi_mr_desc(pool->block.mr);
	struct iovec local = {source(pool, index), pool->size};
	struct fi_rma_iov remote = {pool->targets[index], pool->size,
				    fi_mr_key(pool->block.mr)};
	struct fi_msg_rma msg = {.msg_iov = &local,
				 .desc = &desc,
				 .iov_count = 1,
				 .addr = !job_rank,
				 .rma_iov = &remote,
				 .rma_iov_count = 1,
				 .context = context};

	START(fi_writemsg, endpoint.ep, &msg, flags | FI_COMPLETION);
}

static void send_block(const struct pool *pool, size_t index, uint64_t flags)
{
	void *desc = fi_mr_desc(pool->block.mr);
	struct iovec local = {source(pool, index), pool->size};
	struct fi_msg_tagged msg = {.msg_iov = &local,
				    .desc = &desc,
				    .iov_count = 1,
				    .addr = !job_rank,
				    .tag = index};

	START(fi_tsendmsg, endpoint.ep, &msg, flags | FI_COMPLETION);
}

static void receive_block(const struct pool *pool, size_t index)
{
	START(fi_trecv, endpoint.ep, target(pool, index), pool->size,
	      fi_mr_desc(pool->block.mr), FI_ADDR_UNSPEC, index, 0, NULL);
}

/* FI_MORE, unless the block is the last of its burst. */
static uint64_t more(size_t index, size_t burst)
{
	return (index + 1) % burst ? FI_MORE : 0;
}

static size_t put_lat(const struct pool *pool)
{
	for (size_t i = 0; i < repeats() && !job_rank; i++) {
		put(pool, 0, 0, NULL);
		finish(1);
	}
	return repeats();
}

static size_t get_lat(const struct pool *pool)
{
	for (size_t i = 0; i < repeats() && !job_rank; i++) {
		START(fi_read, endpoint.ep, target(pool, 0), pool->size,
		      fi_mr_desc(pool->block.mr), 1, pool->sources[0],
		      fi_mr_key(pool->block.mr), NULL);
		finish(1);
	}
	return repeats();
}

static size_t tag_lat(const struct pool *pool)
{
	for (size_t i = 0; i < 2 * repeats(); i++) {
		if (i % 2 == job_rank)
			send_block(pool, 0, 0);
		else
			receive_block(pool, 0);
		finish(1);
	}
	return 2 * repeats();
}

static size_t tag_stream(const struct pool *pool)
{
	for (size_t i = 0; i < pool->count; i++) {
		if (job_rank)
			receive_block(pool, i);
		else
			send_block(pool, i, more(i, pool->count));
	}
	finish(pool->count);
	return pool->count;
}

/* A burst is a window or a layer. At most two are in flight. */
static size_t put_bursts(const struct pool *pool)
{
	size_t burst = npu_min(pool->count, LAYER_BLOCKS);

	if (job_rank)
		return pool->count;
	for (size_t i = 0; i < pool->count; i++) {
		put(pool, i, more(i, burst), NULL);
		if (i >= burst && !more(i, burst))
			finish(burst);
	}
	finish(burst);
	return pool->count;
}

/* Counters only rise, so these go on from round to round. */
static struct {
	struct fid_cntr *ready;
	uint64_t adds;
	uint64_t arrivals;
} order;

static void put_after_stream(const struct pool *pool, size_t first,
			     size_t count, struct fi_triggered_context *when)
{
	if (!order.ready)
		order.ready = endpoint_counter();
	MUST(endpoint.npu->cntr_add_on_stream, order.ready, 1, stream_get());
	when->event_type = FI_TRIGGER_THRESHOLD;
	when->trigger.threshold =
		(struct fi_trigger_threshold){order.ready, ++order.adds};
	for (size_t i = 0; i < count; i++)
		put(pool, first + i, FI_TRIGGER | more(i, count), when);
}

static void hold_stream(size_t arrivals)
{
	int ret;

	order.arrivals += arrivals;
	ret = endpoint.npu->cntr_wait_on_stream(endpoint.arrivals,
						order.arrivals, stream_get());
	if (ret == -FI_EOPNOTSUPP)
		job_skip("this runtime or chip lacks aclrtValueWait");
	endpoint_check("cntr_wait_on_stream", ret);
}

/* All is queued at once, and then the streams take turns. */
static size_t ordered_lat(const struct pool *pool)
{
	struct fi_triggered_context *when =
		tool_calloc(2 * repeats(), sizeof(*when));

	for (size_t i = 0; i < 2 * repeats(); i++) {
		if (i % 2 == job_rank)
			put_after_stream(pool, 0, 1, &when[i]);
		else
			hold_stream(1);
	}
	stream_finish();
	finish(repeats());
	free(when);
	return 2 * repeats();
}

static size_t ordered_kv(const struct pool *pool)
{
	size_t layers = pool->count / LAYER_BLOCKS;
	struct fi_triggered_context *when = tool_calloc(layers, sizeof(*when));

	for (size_t layer = 0; layer < layers; layer++) {
		if (job_rank)
			hold_stream(LAYER_BLOCKS);
		else
			put_after_stream(pool, layer * LAYER_BLOCKS,
					 LAYER_BLOCKS, &when[layer]);
	}
	finish(job_rank ? 0 : pool->count);
	stream_finish();
	free(when);
	return pool->count;
}

static fi_addr_t whole_group(void)
{
	static struct fid_mc *group;
	struct fi_eq_attr eq_attr = {.wait_obj = FI_WAIT_UNSPEC};
	struct fi_av_set_attr attr = {.flags = FI_UNIVERSE};
	struct fi_eq_entry entry;
	struct fid_av_set *set;
	struct fid_eq *eq;
	uint32_t event;

	if (group)
		return fi_mc_addr(group);
	MUST(fi_eq_open, endpoint.fabric, &eq_attr, &eq, NULL);
	MUST(fi_domain_bind, endpoint.domain, &eq->fid, 0);
	MUST(fi_av_set, endpoint.av, &attr, &set, NULL);
	MUST(fi_join_collective, endpoint.ep, FI_ADDR_NOTAVAIL, set, 0, &group,
	     NULL);
	MUST(fi_eq_sread, eq, &event, &entry, sizeof(entry), JOIN_MS, 0);
	MUST(fi_close, &set->fid);
	return fi_mc_addr(group);
}

/* Small whole numbers, so that every order of adding gives the same sum. */
static float *floats(const struct pool *pool, size_t factor)
{
	float *values = tool_calloc(1, pool->size);

	for (size_t i = 0; i < pool->size / sizeof(float); i++)
		values[i] = (float) (factor * (1 + i % 1009));
	return values;
}

static void fill_floats(const struct pool *pool)
{
	float *values = floats(pool, job_rank + 1);

	block_write(&pool->block, pool->sources[0], values, pool->size);
	block_fill(&pool->block, pool->targets[0], pool->size, 0);
	free(values);
}

static bool has_the_sums(const struct pool *pool)
{
	float *sums = floats(pool, job_size * (job_size + 1) / 2);
	void *found = tool_calloc(1, pool->size);
	bool is_right;

	block_read(&pool->block, pool->targets[0], found, pool->size);
	is_right = !memcmp(found, (void *) sums, pool->size);
	free(found);
	free(sums);
	return is_right;
}

static size_t allreduce(const struct pool *pool)
{
	void *desc = fi_mr_desc(pool->block.mr);
	size_t count = repeats() / 2;

	for (size_t i = 0; i < count; i++) {
		START(fi_allreduce, endpoint.ep, source(pool, 0),
		      pool->size / sizeof(float), desc, target(pool, 0), desc,
		      whole_group(), FI_FLOAT, FI_SUM, 0, NULL);
		finish(1);
	}
	return count;
}

static const size_t sizes[] = {8,	4 * NPU_KIB,  64 * NPU_KIB,
			       NPU_MIB, 16 * NPU_MIB, 0};
static const size_t kv_sizes[] = {18 * NPU_KIB, 144 * NPU_KIB, 0};

const struct device_test device_tests[] = {
	{"put-lat", sizes, 0, false, one_block, fill_bytes, put_lat,
	 second_has_the_others},
	{"get-lat", sizes, 0, false, one_block, fill_bytes, get_lat,
	 first_has_the_others},
	{"tag-lat", sizes, 0, false, one_block, fill_bytes, tag_lat,
	 has_the_others},
	{"put-stream", sizes, 0, false, one_window, fill_bytes, put_bursts,
	 second_has_the_others},
	{"tag-stream", sizes, 0, false, one_window, fill_bytes, tag_stream,
	 second_has_the_others},
	{"kv", kv_sizes, 0, false, all_layers, fill_bytes, put_bursts,
	 second_has_the_others},
	{"ordered-lat", (const size_t[]){8, NPU_MIB, 0}, STREAM_CAPS, false,
	 one_block, fill_bytes, ordered_lat, has_the_others},
	{"ordered-kv", kv_sizes, STREAM_CAPS, false, all_layers, fill_bytes,
	 ordered_kv, second_has_the_others},
	{"allreduce", sizes, FI_COLLECTIVE, true, one_block, fill_floats,
	 allreduce, has_the_sums},
	{0},
};

/* SPDX-License-Identifier: BSD-2-Clause OR GPL-2.0-only */
#include "bench/workload.h"
#include "bench/contestant.h"
#include "bench/pair.h"
#include "bench/payload.h"
#include <string.h>

#define TAG_ACK	 TAG_FIRST_FREE
#define TAG_DATA (TAG_FIRST_FREE + 1)
/* A ping-pong cycles through these, so that no library can remember a match. */
#define DATA_TAGS 64

/* How long a busy sender stays out of the library, at most. */
#define BUSY_NS 1000000

#define PAGE ((size_t) 4096)
/* Up to this size a window's messages get a buffer each, and still fit L1. */
#define OWN_BUFFER_MAX 256
#define COLD_SPAN      (16 * NPU_MIB)
#define FRESH_SPAN     NPU_MIB

#define RANK_0 (1 << 0)
#define RANK_1 (1 << 1)

static double per_operation(uint64_t start, double operations)
{
	return (double) (pair_now_ns() - start) / operations;
}

void lane_place_buffers(struct lane *lane)
{
	lane->out = lane->memory.buf;
	lane->in = lane->out + lane->span;
	lane->ack = lane->in + lane->span;
}

void lane_lay_out(struct lane *lane, const struct row *row)
{
	bool apart = row->flags & (ROW_COLD | ROW_FRESH);
	size_t most = row->flags & ROW_COLD ? COLD_SPAN : FRESH_SPAN;

	lane->row = row;
	lane->window = row->workload->windowed ? BENCH_WINDOW : 1;
	while (apart && lane->window > 1 && lane->window * row->size > most)
		lane->window /= 2;
	lane->stride = apart || row->size <= OWN_BUFFER_MAX ? row->size : 0;
	lane->span = (lane_used(lane) + PAGE - 1) & ~(PAGE - 1);
	lane->memory.len = 2 * lane->span + PAGE;
	lane->memory.buf = tool_alloc_aligned(PAGE, lane->memory.len);
	lane_place_buffers(lane);
}

size_t lane_used(const struct lane *lane)
{
	return lane->stride * (lane->window - 1) + lane->row->size;
}

static uint64_t seed_of(const struct lane *lane, int rank)
{
	return lane->seed * 2 + rank;
}

static bool receives(const struct lane *lane)
{
	return lane->row->workload->receivers & 1U << pair_rank;
}

static void fill_bytes(struct lane *lane)
{
	payload_fill(lane->out, lane_used(lane), seed_of(lane, pair_rank));
}

static void reset_bytes(struct lane *lane)
{
	payload_spoil(lane->in, lane_used(lane), seed_of(lane, !pair_rank));
}

static bool check_bytes(const struct lane *lane, unsigned int repeats)
{
	return !receives(lane) || payload_matches(lane->in, lane_used(lane),
						  seed_of(lane, !pair_rank));
}

static struct batch data_batch(const struct lane *lane, char *buf)
{
	return (struct batch){
		.buf = buf,
		.len = lane->row->size,
		.stride = lane->stride,
		.count = lane->window,
		.tag = TAG_DATA,
		.desc = lane->memory.desc,
	};
}

/* Reads each line that came in and dirties each that goes out, as a program
 * that computes between its messages does. No byte changes. */
static void use_buffers(const struct lane *lane)
{
	volatile char *in = lane->in, *out = lane->out;

	for (size_t at = 0, end = lane_used(lane); at < end; at += 64) {
		(void) in[at];
		out[at] = out[at];
	}
}

static double run_latency(struct lane *lane, unsigned int repeats)
{
	struct batch out = data_batch(lane, lane->out);
	struct batch in = data_batch(lane, lane->in);
	const bool fresh = lane->row->flags & ROW_FRESH, leads = !pair_rank;
	struct bench_ep *ep = lane->ep;
	const struct transport *ops = ep->ops;
	uint64_t start = pair_now_ns();

	for (unsigned int n = repeats; n; n--) {
		out.tag = in.tag = TAG_DATA + n % DATA_TAGS;
		if (leads)
			ops->send(ep, lane->peer, &out);
		ops->recv(ep, &in);
		ops->wait(ep);
		if (fresh)
			use_buffers(lane);
		if (!leads)
			ops->send(ep, lane->peer, &out);
	}
	ops->wait(ep);
	return per_operation(start, 2.0 * repeats);
}

/* The receiver acknowledges each window with a message. */
static double run_stream(struct lane *lane, unsigned int repeats)
{
	const bool leads = !pair_rank;
	const struct batch data =
		data_batch(lane, leads ? lane->out : lane->in);
	const struct batch ack = {
		.buf = lane->ack,
		.len = 8,
		.count = 1,
		.tag = TAG_ACK,
		.desc = lane->memory.desc,
	};
	struct bench_ep *ep = lane->ep;
	const struct transport *ops = ep->ops;
	uint64_t start = pair_now_ns();

	for (unsigned int n = repeats; n; n--) {
		if (leads)
			ops->send(ep, lane->peer, &data);
		ops->recv(ep, leads ? &ack : &data);
		ops->wait(ep);
		if (lane->row->flags & ROW_FRESH)
			use_buffers(lane);
		if (!leads)
			ops->send(ep, lane->peer, &ack);
	}
	ops->wait(ep);
	return per_operation(start, (double) repeats * lane->window);
}

static void run_local_stream(struct lane *from, struct lane *to,
			     unsigned int repeats)
{
	const struct batch out = data_batch(from, from->out);
	const struct batch in = data_batch(to, to->in);
	const struct transport *ops = from->ep->ops;

	for (unsigned int n = repeats; n; n--) {
		ops->recv(to->ep, &in);
		ops->send(from->ep, from->peer, &out);
		ops->wait(to->ep);
		ops->wait(from->ep);
	}
}

/* The time from the call to send until the receiver has the message. */
static uint64_t send_and_leave(struct lane *lane, const struct batch *data)
{
	struct bench_ep *ep = lane->ep;
	unsigned int polls = 0;
	uint64_t start, taken;

	pair_sync(ep);
	start = pair_now_ns();
	ep->ops->send(ep, lane->peer, data);
	while (!pair_peer_waits() && pair_now_ns() - start < BUSY_NS)
		pair_idle(&polls);
	pair_sync(ep);
	taken = pair_now_ns() - start;
	ep->ops->wait(ep);
	return taken;
}

static double run_busy(struct lane *lane, unsigned int repeats)
{
	const struct batch out = data_batch(lane, lane->out);
	const struct batch in = data_batch(lane, lane->in);
	struct bench_ep *ep = lane->ep;
	uint64_t total = 0;

	for (unsigned int n = repeats; n; n--) {
		if (pair_rank == 0) {
			total += send_and_leave(lane, &out);
			continue;
		}
		ep->ops->recv(ep, &in);
		pair_sync(ep);
		ep->ops->wait(ep);
		pair_sync(ep);
	}
	return (double) total / repeats;
}

typedef void access_call(struct bench_ep *ep, const struct access *access);

/* Both ranks use their buffers between two accesses, which is not timed. */
static double repeat_afresh(struct lane *lane, unsigned int repeats,
			    access_call *call, const struct access *access)
{
	uint64_t total = 0, start;

	for (unsigned int n = repeats; n; n--) {
		use_buffers(lane);
		pair_sync(lane->ep);
		start = pair_now_ns();
		if (!pair_rank)
			call(lane->ep, access);
		total += pair_now_ns() - start;
		pair_sync(lane->ep);
	}
	return (double) total / repeats;
}

/* The target of these drives progress in the barrier that follows them. */
static double repeat_access(struct lane *lane, unsigned int repeats,
			    access_call *call, char *local, const char *remote)
{
	const struct access access = {
		.buf = local,
		.len = lane->row->size,
		.offset = remote - lane->memory.buf,
		.peer = lane->peer,
		.memory = &lane->memory,
	};
	struct bench_ep *ep = lane->ep;
	uint64_t start = pair_now_ns();

	if (lane->row->flags & ROW_FRESH)
		return repeat_afresh(lane, repeats, call, &access);
	for (unsigned int n = pair_rank ? 0 : repeats; n; n--)
		call(ep, &access);
	return per_operation(start, repeats);
}

static double run_put(struct lane *lane, unsigned int repeats)
{
	return repeat_access(lane, repeats, lane->ep->ops->put, lane->out,
			     lane->in);
}

static void run_local_put(struct lane *from, struct lane *to,
			  unsigned int repeats)
{
	run_put(from, repeats);
}

static double run_get(struct lane *lane, unsigned int repeats)
{
	return repeat_access(lane, repeats, lane->ep->ops->get, lane->in,
			     lane->out);
}

static uint64_t addend(const struct lane *lane)
{
	return lane->seed + 1;
}

static void fill_addend(struct lane *lane)
{
	uint64_t words[2] = {addend(lane), UINT64_MAX};

	memcpy(lane->out, words, sizeof(words));
}

static void reset_to_zero(struct lane *lane)
{
	memset(lane->in, 0, lane->row->size);
}

static double run_fetch_add(struct lane *lane, unsigned int repeats)
{
	return repeat_access(lane, repeats, lane->ep->ops->fetch_add, lane->out,
			     lane->in);
}

static bool check_fetch_add(const struct lane *lane, unsigned int repeats)
{
	const uint64_t *out = (void *) lane->out, *in = (void *) lane->in;

	if (pair_rank == 0)
		return out[1] == addend(lane) * (repeats - 1);
	return in[0] == addend(lane) * repeats;
}

/* Small whole numbers, whose sums over a turn are exact even as floats. */
static unsigned int element(const struct lane *lane, size_t index)
{
	return (lane->seed + index) % 7 + 1;
}

static void fill_vector(struct lane *lane)
{
	size_t width = lane->row->workload->unit;

	for (size_t i = 0; i < lane->row->size / width; i++) {
		if (width == sizeof(float))
			((float *) lane->out)[i] = (float) element(lane, i);
		else
			((double *) lane->out)[i] = element(lane, i);
	}
}

static bool check_vector(const struct lane *lane, unsigned int repeats)
{
	size_t width = lane->row->workload->unit;
	double sum;

	for (size_t i = 0; receives(lane) && i < lane->row->size / width; i++) {
		sum = width == sizeof(float) ? ((float *) lane->in)[i] :
					       ((double *) lane->in)[i];
		if (sum != (double) element(lane, i) * repeats)
			return false;
	}
	return true;
}

static void sum_floats(struct bench_ep *ep, const struct access *access)
{
	ep->ops->sum(ep, access, sizeof(float));
}

static void sum_doubles(struct bench_ep *ep, const struct access *access)
{
	ep->ops->sum(ep, access, sizeof(double));
}

static double run_sum(struct lane *lane, unsigned int repeats)
{
	bool floats = lane->row->workload->unit == sizeof(float);

	return repeat_access(lane, repeats, floats ? sum_floats : sum_doubles,
			     lane->out, lane->in);
}

#define BYTES                                                \
	.unit = 1, .fill = fill_bytes, .reset = reset_bytes, \
	.check = check_bytes
#define TAGGED BYTES, .role = ROLE_MESSAGES, .needs = EP_TAGGED
#define RMA    BYTES, .role = ROLE_ONE_SIDED, .needs = EP_RMA
#define ATOMIC \
	.role = ROLE_ONE_SIDED, .receivers = RANK_1, .reset = reset_to_zero
#define VECTOR                                               \
	ATOMIC, .needs = EP_VECTOR_SUM, .limit = LIMIT_NONE, \
		.fill = fill_vector, .run = run_sum, .check = check_vector

#define THREADS (ROW_THREADS | ROW_SAFE)

const struct workload workloads[] = {
	{"tag-lat", TAGGED, .flags = ROW_FRESH, .limit = LIMIT_LINE,
	 .receivers = RANK_0 | RANK_1, .run = run_latency},
	{"tag-stream", TAGGED, .flags = ROW_COLD | ROW_FRESH | THREADS,
	 .windowed = true, .receivers = RANK_1, .run = run_stream,
	 .run_local = run_local_stream},
	{"tag-busy", TAGGED, .receivers = RANK_1, .run = run_busy},
	{"put", RMA, .flags = ROW_FRESH | THREADS, .receivers = RANK_1,
	 .run = run_put, .run_local = run_local_put},
	{"get", RMA, .flags = ROW_FRESH, .receivers = RANK_0, .run = run_get},
	{"fetch-add", ATOMIC, .needs = EP_FETCH_ADD, .unit = sizeof(uint64_t),
	 .one_unit = true, .limit = LIMIT_LOCKED_ADD, .fill = fill_addend,
	 .run = run_fetch_add, .check = check_fetch_add},
	{"sum-float", VECTOR, .unit = sizeof(float)},
	{"sum-double", VECTOR, .unit = sizeof(double)},
	{0},
};

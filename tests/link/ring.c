/* SPDX-License-Identifier: BSD-2-Clause OR GPL-2.0-only */
/* The ring against a plain queue. */
#include "link/ring.h"
#include "support/check.h"
#include <pthread.h>
#include <sched.h>

#define SLOTS 64
#define DATA  (4 * KIB)
#define GAP   (3 * NPU_CACHE_LINE)

struct pair {
	struct npu_ring writer, reader;
	uint64_t written, read, total;
};

TestSuite(ring, .fini = check_no_leaks);

/* The model: a frame follows from its number. */
static size_t len_of(uint64_t number)
{
	uint64_t mixed = number * 0x9e3779b97f4a7c15ULL >> 32;
	size_t bound = number / 500 % 3 == 0 ? NPU_RING_INLINE :
		       mixed % 4	     ? 200 :
					       DATA / 4 - GAP;

	return (mixed >> 8) % (bound + 1);
}

/* start is a multiple of a lap, and lets the counts overflow soon. */
static void pair_init(struct pair *pair, char *memory, uint32_t start)
{
	*pair = (struct pair){0};
	npu_ring_init(&pair->writer, memory, SLOTS,
		      memory + npu_ring_head_size(SLOTS), DATA, GAP);
	pair->writer.position = pair->writer.credited_position = start;
	pair->writer.bytes = pair->writer.credited_bytes = start;
	pair->writer.credit->counts = (uint64_t) start << 32 | start;
	pair->reader = pair->writer;
}

static bool write_one(struct pair *pair)
{
	uint64_t number = pair->written;
	void *payload = npu_ring_reserve(&pair->writer, len_of(number));

	if (!payload)
		return false;
	fill(payload, len_of(number), number + 1);
	npu_ring_publish(
		&pair->writer,
		npu_frame_word(number % 256, number % 251, len_of(number)),
		number, ~number);
	pair->written++;
	return true;
}

static bool read_one(struct pair *pair)
{
	const struct npu_frame *frame = npu_ring_peek(&pair->reader);
	uint64_t number = pair->read;
	uint32_t bytes;

	if (!frame)
		return false;
	check_eq(frame->tag, number);
	check_eq(frame->data, ~number);
	check_eq(frame->type, number % 256);
	check_eq(frame->flags, number % 251);
	check_eq(frame->len, len_of(number));
	check_pattern(
		npu_ring_payload(&pair->reader, frame, frame->len, &bytes),
		frame->len, number + 1);
	npu_ring_consume(&pair->reader, frame->len, bytes);
	pair->read++;
	return true;
}

Test(ring, agrees_with_a_plain_queue)
{
	char *memory = scratch(npu_ring_head_size(SLOTS) + DATA);
	size_t refusals = 0;
	struct pair pair;
	bool is_empty;

	pair_init(&pair, memory, UINT32_MAX - 8 * DATA + 1);
	for (size_t step = 0; step < 400000; step++) {
		is_empty = pair.read == pair.written;
		if (random_below(100) >= (step / 1000 % 2 ? 35 : 65)) {
			check_eq(read_one(&pair), !is_empty);
		} else if (!write_one(&pair)) {
			/* Refusing an empty ring would be a deadlock. */
			check(!is_empty);
			refusals++;
		}
	}
	check(refusals && pair.read > 1 << 17);
}

static void pass(struct pair *pair, const void *payload, size_t len)
{
	const struct npu_frame *frame;
	uint32_t bytes;

	memcpy(npu_ring_reserve(&pair->writer, len), payload, len);
	npu_ring_publish(&pair->writer, npu_frame_word(0, 0, len), 0, 0);
	frame = npu_ring_peek(&pair->reader);
	check(frame);
	check_ok(memcmp(npu_ring_payload(&pair->reader, frame, len, &bytes),
			payload, len));
	npu_ring_consume(&pair->reader, len, bytes);
	check(!npu_ring_peek(&pair->reader));
}

Test(ring, a_payload_never_passes_for_a_frame)
{
	uint16_t stamps[NPU_RING_INLINE / 2];
	struct pair pair;

	pair_init(&pair, scratch(npu_ring_head_size(SLOTS) + DATA), 0);
	for (size_t step = 0; step < 100000; step++) {
		for (size_t i = 0; i < LENGTH(stamps); i++)
			stamps[i] = npu_ring_stamp(pair.writer.position + 1 +
						   SLOTS);
		pass(&pair, stamps, random_below(sizeof(stamps) + 1));
	}
}

/* No frame starts in the first slot while its stamp comes round again. */
Test(ring, a_stamp_that_is_passed_over_stays_old)
{
	const char zeros[NPU_RING_INLINE] = {0};
	struct pair pair;

	pair_init(&pair, scratch(npu_ring_head_size(SLOTS) + DATA), 0);
	pass(&pair, zeros, 0);
	while (pair.writer.position != 0x7fff)
		pass(&pair, zeros, sizeof(zeros));
	pass(&pair, zeros, 0);
}

static void *write_all(void *arg)
{
	struct pair *pair = arg;

	while (pair->written < pair->total) {
		if (!write_one(pair))
			sched_yield();
	}
	return NULL;
}

Test(ring, carries_frames_between_threads)
{
	struct pair pair;
	pthread_t writer;

	pair_init(&pair, scratch(npu_ring_head_size(SLOTS) + DATA), 0);
	pair.total = 20000;
	check_ok(pthread_create(&writer, NULL, write_all, &pair));
	while (pair.read < pair.total) {
		if (!read_one(&pair))
			sched_yield();
	}
	check_ok(pthread_join(writer, NULL));
	check(!npu_ring_peek(&pair.reader));
}

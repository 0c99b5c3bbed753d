/* SPDX-License-Identifier: BSD-2-Clause OR GPL-2.0-only */
/* What the benchmark times, and how it checks the outcome. */
#ifndef NPU_BENCH_WORKLOAD_H
#define NPU_BENCH_WORKLOAD_H

#include "bench/transport.h"

enum row_flag {
	ROW_HEAP = 1 << 0,
	ROW_COLD = 1 << 1,
	ROW_FRESH = 1 << 2,
	ROW_ONE_CORE = 1 << 3,
	ROW_THREADS = 1 << 4,
	ROW_SAFE = 1 << 5,
};

/* One line of the results, named WORKLOAD/SIZE[/FLAG]... */
struct row {
	char name[64];
	const struct workload *workload;
	size_t size;
	unsigned int flags;
};

/* One contestant's means of running one row. Both ranks lay memory out alike:
 * out and in, of span bytes each, then a page for acknowledgements. */
struct lane {
	const struct row *row;
	struct bench_ep *ep;
	uint64_t peer;
	struct memory memory;
	char *out, *in, *ack;
	size_t span;
	/* Messages in flight, and the distance between their buffers. */
	unsigned int window;
	size_t stride;
	/* Repeats that fill a turn. */
	unsigned int repeats;
	/* Gives each turn a payload of its own. */
	uint64_t seed;
};

/* Sizes the window and gives the lane ordinary memory, which the caller frees.
 */
void lane_lay_out(struct lane *lane, const struct row *row);
/* Points out, in and ack into memory.buf, which a library may have replaced. */
void lane_place_buffers(struct lane *lane);
/* The bytes of out, or of in, that a window covers. */
size_t lane_used(const struct lane *lane);

enum limit {
	LIMIT_MEMCPY,
	LIMIT_LOCKED_ADD,
	/* The bare line where the payload fits one, else memcpy. */
	LIMIT_LINE,
	LIMIT_NONE,
};

/* Both ranks call each function. None but run is timed. */
struct workload {
	const char *name;
	enum ep_role role;
	enum ep_feature needs;
	/* The row flags that it takes beside heap and one-core. */
	unsigned int flags;
	/* Sizes are multiples of unit; with one_unit, just that. */
	size_t unit;
	bool one_unit;
	bool windowed;
	enum limit limit;
	/* Bits of the ranks whose "in" buffer changes. */
	unsigned int receivers;
	/* Writes the payload, before the warm-up. */
	void (*fill)(struct lane *lane);
	/* Undoes, on a receiver, enough of the warm-up for check to fail. */
	void (*reset)(struct lane *lane);
	/* On rank 0, returns nanoseconds an operation. */
	double (*run)(struct lane *lane, unsigned int repeats);
	bool (*check)(const struct lane *lane, unsigned int repeats);
	/* For ROW_THREADS, in place of the four above: one thread moves windows
	 * from the out of one lane to the in of another. */
	void (*run_local)(struct lane *from, struct lane *to,
			  unsigned int repeats);
};

/* Ends with one that has no name. */
extern const struct workload workloads[];

#endif /* NPU_BENCH_WORKLOAD_H */

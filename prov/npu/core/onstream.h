/* SPDX-License-Identifier: BSD-2-Clause OR GPL-2.0-only */
/*
 * What a counter has to do with the application's streams: adds that wait for a
 * stream, and holds that keep one waiting. Each counts as one of its triggers,
 * so whatever serves those serves these. All of this needs the counter's lock.
 */
#ifndef NPU_CORE_ONSTREAM_H
#define NPU_CORE_ONSTREAM_H

#include "core/cntr.h"
#include "device/signal.h"

struct npu_stream_add {
	struct npu_mark mark;
	uint64_t value;
	struct npu_list entry;
	/* The later ones on its stream, while it is the first there. */
	struct npu_list followers;
};

/* It joins the counter before it has a gate, so that it misses no event. Until
 * then it is its poster's. */
struct npu_stream_hold {
	uint64_t threshold;
	struct npu_device *device;
	struct npu_gate *gate;
	bool is_released;
	struct npu_list entry;
};

/* These two take objects from malloc. */
void npu_stream_add_post(struct npu_cntr *cntr, struct npu_stream_add *add);
void npu_stream_hold_post(struct npu_cntr *cntr, struct npu_stream_hold *hold);
/* Hands the hold over for good. A NULL gate withdraws it. */
void npu_stream_hold_settle(struct npu_cntr *cntr, struct npu_stream_hold *hold,
			    struct npu_gate *gate);

/* Makes the adds whose streams have come to them, and says if there were any.
 */
bool npu_stream_adds_poll(struct npu_cntr *cntr);
/* Releases the holds that value has reached, or all if errors have risen. */
void npu_stream_holds_check(struct npu_cntr *cntr, uint64_t value);
/* Drops the adds and releases the holds. */
void npu_stream_work_end(struct npu_cntr *cntr);

#endif /* NPU_CORE_ONSTREAM_H */

/* SPDX-License-Identifier: BSD-2-Clause OR GPL-2.0-only */
/* A counter's values, under wait.lock. The part that peers' accesses raise is
 * in the control segment. */
#ifndef NPU_CORE_CNTR_H
#define NPU_CORE_CNTR_H

#include "core/wait.h"

/* What an endpoint can count, in the order of libfabric's flags. */
enum npu_count {
	NPU_COUNT_READ,
	NPU_COUNT_WRITE,
	NPU_COUNT_RECV,
	NPU_COUNT_SEND,
	NPU_COUNT_REMOTE_READ,
	NPU_COUNT_REMOTE_WRITE,
	NPU_COUNT_KINDS
};

#define NPU_COUNT_FLAG(count) (FI_READ << (count))

_Static_assert(NPU_COUNT_FLAG(NPU_COUNT_WRITE) == FI_WRITE &&
		       NPU_COUNT_FLAG(NPU_COUNT_RECV) == FI_RECV &&
		       NPU_COUNT_FLAG(NPU_COUNT_SEND) == FI_SEND &&
		       NPU_COUNT_FLAG(NPU_COUNT_REMOTE_READ) ==
			       FI_REMOTE_READ &&
		       NPU_COUNT_FLAG(NPU_COUNT_REMOTE_WRITE) ==
			       FI_REMOTE_WRITE,
	       "libfabric's flags are in that order");

/* For the flags of an operation. */
NPU_INLINE enum npu_count npu_count_of(uint64_t flags)
{
	return flags & FI_SEND ? NPU_COUNT_SEND :
	       flags & FI_RECV ? NPU_COUNT_RECV :
	       flags & FI_READ ? NPU_COUNT_READ :
				 NPU_COUNT_WRITE;
}

struct npu_cntr {
	uint64_t value;
	uint64_t errors; /* read it by npu_cntr_errors */
	unsigned int trigger_count; /* that have yet to start */
	struct npu_wait wait;
	uint32_t remote_index; /* 0 until it counts remote accesses */
	atomic_uint users;
	atomic_uint region_count; /* that are bound to it */

	/* See trigger.h. Those that wait are by threshold: first those for
	 * which only successes count, and then deferred work. */
	struct npu_list waiting[2];
	struct npu_list due;
	struct npu_list watches;
	uint64_t sequence;
	bool is_firing;

	/* See onstream.h. */
	struct npu_list stream_adds; /* the first on each stream */
	struct npu_list stream_holds; /* by threshold */
	uint64_t errors_checked; /* when the holds were last looked at */
	/* From its first use with a stream on, it is in the domain's list. */
	atomic_bool is_on_streams;
	struct npu_list stream_entry;
};

static inline uint64_t npu_cntr_remote_part(const struct npu_cntr *cntr)
{
	return cntr->remote_index ?
		       atomic_load(&cntr->wait.domain->ctl->ctlseg
					    ->counters[cntr->remote_index]
					    .value) :
		       0;
}

static inline uint64_t npu_cntr_total(const struct npu_cntr *cntr)
{
	return cntr->value + npu_cntr_remote_part(cntr);
}

/* Takes over those of peers' accesses first. Read the value before this, so
 * that it never seems to have passed a failed access unnoticed. */
static inline uint64_t npu_cntr_errors(struct npu_cntr *cntr)
{
	_Atomic uint64_t *remote;

	if (!cntr->remote_index)
		return cntr->errors;
	remote = &cntr->wait.domain->ctl->ctlseg->counters[cntr->remote_index]
			  .errors;
	if (npu_unlikely(atomic_load(remote)))
		cntr->errors += atomic_exchange(remote, 0);
	return cntr->errors;
}

#endif /* NPU_CORE_CNTR_H */

/* SPDX-License-Identifier: BSD-2-Clause OR GPL-2.0-only */
/* A window's life, and the order of its steps. */
#include "hybm/window_parts.h"
#include "util/system.h"
#include <inttypes.h>
#include <stdlib.h>

/* Half of a 48-bit address space, for all the parts together. */
#define WINDOW_MAX ((size_t) 1 << 47)
/* No slice's id has this bit, so no key that the provider makes does. */
#define KEY_MARK (1ULL << 31)

#define IN(state) (1U << NPU_WINDOW_##state)

static const char *const state_names[] = {
	"created", "reserved", "allocated", "exported", "imported", "mapped",
};

static int check_state(const struct npu_window *window, unsigned int states,
		       const char *action)
{
	if (states & 1U << window->state)
		return 0;
	return npu_window_fail(-FI_EOPBADSTATE,
			       "cannot %s: the window is %s, and would have to "
			       "be %s",
			       action, state_names[window->state],
			       state_names[__builtin_ctz(states)]);
}

static void destroy(struct npu_window *window)
{
	free(window->bases);
	free(window->parts);
	free(window->shares);
	npu_extents_destroy(&window->extents);
}

/* After the vote, so that every rank comes to the same result. */
static int check_terms(const struct npu_window *window)
{
	const struct fi_npu_window *view = &window->view;

	if (view->flags & ~FI_NPU_MEM_DEVICE)
		return npu_window_fail(-FI_EBADFLAGS,
				       "the only flag is FI_NPU_MEM_DEVICE");
	if (!view->len || view->len > WINDOW_MAX / view->count)
		return npu_window_fail(-FI_EINVAL,
				       "%u parts cannot have %zu bytes each",
				       view->count, view->len);
	return 0;
}

static int agree_on_terms(struct npu_window *window, uint64_t deadline)
{
	struct npu_ballot ballot = {
		.call = NPU_CALL_CREATE,
		.terms = {window->view.len, window->view.flags}};
	int ret = 0;

	/* The largest of many keys would be easier to guess. */
	if (!window->view.rank)
		ret = npu_random(&ballot.largest, sizeof(ballot.largest));
	if (ret)
		ballot.status = npu_window_fail(ret, "no random key: %s",
						fi_strerror(-ret));
	ret = npu_window_vote(window, &ballot, deadline);
	if (ret)
		return ret;
	window->view.key = ballot.largest | KEY_MARK;
	return check_terms(window);
}

int npu_window_create(struct npu_window *window, struct npu_hybm *hybm,
		      struct npu_team *team,
		      const struct fi_npu_window_attr *attr, uint64_t deadline)
{
	int ret;

	*window = (struct npu_window){
		.view = {.rank = team->rank,
			 .count = team->count,
			 .flags = attr->flags,
			 .len = attr->len},
		.hybm = hybm,
		.team = team,
		.memory = attr->flags & FI_NPU_MEM_DEVICE ? NPU_MEM_DEVICE :
							    NPU_MEM_HOST,
		.given = attr->buf,
		.bases = calloc(team->count, sizeof(*window->bases)),
		.parts = calloc(team->count, sizeof(*window->parts)),
		.shares = calloc(team->count,
				 NPU_SHARE_WORDS * sizeof(*window->shares)),
		.fd = -1,
	};
	window->view.bases = window->bases;
	if (npu_extents_init(&window->extents, attr->len) || !window->bases ||
	    !window->parts || !window->shares)
		ret = npu_window_fail(-FI_ENOMEM, "out of memory");
	else
		ret = agree_on_terms(window, deadline);
	if (!ret && window->memory == NPU_MEM_DEVICE)
		ret = npu_window_choose_method(window, deadline);
	if (ret)
		destroy(window);
	return ret;
}

static int exchange_parts(struct npu_window *window, uint64_t deadline)
{
	const struct npu_slice *slice = window->slice;
	const struct npu_slice_info *info =
		&npu_table_record(window->hybm->table, npu_slice_id(slice))
			 ->info;
	const uint64_t mine[NPU_SHARE_WORDS] = {
		npu_slice_id(slice),
		(uintptr_t) slice->local.addr,
		npu_slice_maps(info, 0, info->len) ? info->backing : 0,
		npu_word_of_device(window->device),
		window->backing != NULL,
	};
	int ret = npu_window_gather(window, mine, deadline);
	const uint64_t *share;

	for (uint32_t rank = 0; rank < window->view.count && !ret; rank++) {
		share = npu_window_share(window, rank);
		window->parts[rank] = (struct npu_window_part){
			.slice = share[0],
			.addr = share[1],
			.backing = share[2],
			.device = npu_device_of_word(share[3]),
			.is_whole = share[4],
		};
	}
	return ret;
}

/* status is that of this rank's steps so far, for the others to hear. */
static int import(struct npu_window *window, int status, uint64_t deadline)
{
	struct npu_ballot ballot = {.call = NPU_CALL_IMPORT, .status = status};
	int ret = npu_window_vote(window, &ballot, deadline);

	return ret ? ret : exchange_parts(window, deadline);
}

static bool fills_its_slots(const struct npu_window *window)
{
	for (uint32_t rank = 0; rank < window->view.count; rank++) {
		if (window->bases[rank] &&
		    window->bases[rank] !=
			    window->slots + rank * window->stride)
			return false;
	}
	return true;
}

static int map(struct npu_window *window, uint64_t deadline)
{
	struct npu_ballot ballot = {
		.call = NPU_CALL_MAP,
		.status = npu_window_map_parts(window, deadline)};
	int ret = npu_window_vote(window, &ballot, deadline);

	if (ret) {
		for (uint32_t rank = 0; rank < window->view.count; rank++)
			npu_window_unmap_part(window, rank);
	} else if (window->stride && fills_its_slots(window)) {
		window->view.base = window->slots;
		window->view.stride = window->stride;
	}
	return ret;
}

static void unmap(struct npu_window *window)
{
	for (uint32_t rank = 0; rank < window->view.count; rank++)
		npu_window_forget_part(window, rank);
	window->view.base = NULL;
	window->view.stride = 0;
}

static const struct {
	const char *action;
	unsigned int from;
	enum npu_window_state to;
} steps[] = {
	[FI_NPU_WINDOW_RESERVE] = {"reserve", IN(CREATED), NPU_WINDOW_RESERVED},
	[FI_NPU_WINDOW_ALLOCATE] = {"allocate", IN(RESERVED),
				    NPU_WINDOW_ALLOCATED},
	[FI_NPU_WINDOW_EXPORT] = {"export", IN(ALLOCATED), NPU_WINDOW_EXPORTED},
	[FI_NPU_WINDOW_IMPORT] = {"import", IN(EXPORTED), NPU_WINDOW_IMPORTED},
	[FI_NPU_WINDOW_MAP] = {"map", IN(IMPORTED), NPU_WINDOW_MAPPED},
	[FI_NPU_WINDOW_UNMAP] = {"unmap", IN(IMPORTED) | IN(MAPPED),
				 NPU_WINDOW_EXPORTED},
	[FI_NPU_WINDOW_FREE] = {"free", IN(ALLOCATED) | IN(EXPORTED),
				NPU_WINDOW_RESERVED},
	[FI_NPU_WINDOW_UNRESERVE] = {"unreserve", IN(RESERVED),
				     NPU_WINDOW_CREATED},
	[FI_NPU_WINDOW_DESTROY] = {"destroy", IN(CREATED), NPU_WINDOW_CREATED},
};

static int take_step(struct npu_window *window, enum fi_npu_window_step step,
		     uint64_t deadline)
{
	switch (step) {
	case FI_NPU_WINDOW_RESERVE:
		return npu_window_reserve(window);
	case FI_NPU_WINDOW_ALLOCATE:
		return npu_window_allocate(window);
	case FI_NPU_WINDOW_EXPORT:
		return npu_window_export(window);
	case FI_NPU_WINDOW_IMPORT:
		return import(window, 0, deadline);
	case FI_NPU_WINDOW_MAP:
		return map(window, deadline);
	case FI_NPU_WINDOW_UNMAP:
		unmap(window);
		break;
	case FI_NPU_WINDOW_FREE:
		npu_window_release(window);
		break;
	case FI_NPU_WINDOW_UNRESERVE:
		npu_window_unreserve(window);
		break;
	case FI_NPU_WINDOW_DESTROY:
		destroy(window);
		break;
	}
	return 0;
}

int npu_window_check_unused(const struct npu_window *window)
{
	return window->context ?
		       npu_window_fail(-FI_EBUSY, "a context for kernels is "
						  "open on the window") :
		       0;
}

/* Each region on the part has a reference to its backing, beside our own. */
static int check_no_regions(const struct npu_window *window)
{
	const struct npu_backing *backing =
		window->slice ? window->slice->backing : window->backing;
	unsigned int own = !!window->slice + !!window->backing;

	if (window->given || !backing || backing->users <= own)
		return 0;
	return npu_window_fail(-FI_EBUSY,
			       "a region is still open on the window");
}

int npu_window_check_closable(const struct npu_window *window)
{
	int ret = npu_window_check_unused(window);

	return ret ? ret : check_no_regions(window);
}

int npu_window_agree_to_close(struct npu_window *window, uint64_t deadline)
{
	npu_fence(memory_order_seq_cst);
	return npu_window_vote(
		window, &(struct npu_ballot){.call = NPU_CALL_CLOSE}, deadline);
}

int npu_window_step(struct npu_window *window, enum fi_npu_window_step step,
		    uint64_t deadline)
{
	int ret;

	if ((size_t) step >= count_of(steps))
		return npu_window_fail(-FI_EINVAL, "there is no step %d",
				       (int) step);
	ret = check_state(window, steps[step].from, steps[step].action);
	if (!ret)
		ret = step == FI_NPU_WINDOW_FREE ?
			      npu_window_check_closable(window) :
			      npu_window_check_unused(window);
	if (!ret)
		ret = take_step(window, step, deadline);
	if (!ret)
		window->state = steps[step].to;
	return ret;
}

int npu_window_build(struct npu_window *window, uint64_t deadline)
{
	int ret = 0;

	for (enum fi_npu_window_step step = FI_NPU_WINDOW_RESERVE;
	     step <= FI_NPU_WINDOW_MAP; step++) {
		ret = npu_window_step(window, step, deadline);
		/* The others wait for us in the import. */
		if (ret)
			return step < FI_NPU_WINDOW_IMPORT ?
				       import(window, ret, deadline) :
				       ret;
	}
	return ret;
}

void npu_window_dismantle(struct npu_window *window)
{
	for (enum fi_npu_window_step step = FI_NPU_WINDOW_UNMAP;
	     step <= FI_NPU_WINDOW_DESTROY; step++) {
		if (steps[step].from & 1U << window->state)
			npu_window_step(window, step, 0);
	}
}

static int check_rank(const struct npu_window *window, uint32_t rank,
		      const char *action)
{
	if (rank >= window->view.count)
		return npu_window_fail(-FI_EINVAL,
				       "a window of %u ranks has no rank %u",
				       window->view.count, rank);
	return check_state(window, IN(IMPORTED) | IN(MAPPED), action);
}

int npu_window_reach(struct npu_window *window, uint32_t rank,
		     uint64_t *engines)
{
	int ret = check_rank(window, rank, "tell its reach");

	if (!ret)
		*engines = npu_window_engines(window, rank);
	return ret;
}

int npu_window_remove(struct npu_window *window, uint32_t rank)
{
	int ret = check_rank(window, rank, "remove a rank");

	if (ret)
		return ret;
	if (rank == window->view.rank || !window->parts[rank].slice)
		return npu_window_fail(
			-FI_ENOENT, "nothing is imported from rank %u", rank);
	if (window->context)
		ret = npu_kernel_context_drop(window->context, window, rank);
	if (!ret)
		npu_window_forget_part(window, rank);
	return ret;
}

static int agree_on_block(struct npu_window *window, size_t len, size_t align,
			  uint64_t deadline)
{
	struct npu_ballot ballot = {.call = NPU_CALL_ALLOC,
				    .terms = {len, align}};
	int ret = npu_window_vote(window, &ballot, deadline);

	if (!ret && (!len || align & (align - 1) || align > WINDOW_MAX))
		ret = npu_window_fail(
			-FI_EINVAL, "cannot allocate %zu bytes aligned to %zu",
			len, align);
	return ret;
}

/* Taking a block and giving it back changes which comes next, so no rank takes
 * one before all have agreed. */
int npu_window_alloc(struct npu_window *window, size_t len, size_t align,
		     uint64_t deadline, uint64_t *offset)
{
	struct npu_ballot outcome = {.call = NPU_CALL_ALLOCATED};
	int ret = check_state(window, IN(MAPPED), "allocate in it");
	size_t taken = 0;

	if (!ret)
		ret = agree_on_block(window, len, align, deadline);
	if (ret)
		return ret;
	ret = npu_extents_take(&window->extents, len,
			       align ? align : NPU_CACHE_LINE, &taken);
	if (ret)
		outcome.status =
			npu_window_fail(ret, "cannot allocate %zu bytes: %s",
					len, fi_strerror(-ret));
	outcome.terms[0] = taken;
	ret = npu_window_vote(window, &outcome, deadline);
	if (!ret)
		*offset = taken;
	else if (!outcome.status)
		npu_extents_give(&window->extents, taken);
	return ret;
}

int npu_window_free(struct npu_window *window, uint64_t offset,
		    uint64_t deadline)
{
	struct npu_ballot ballot = {.call = NPU_CALL_FREE, .terms = {offset}};
	int ret = check_state(window, IN(MAPPED), "free in it");

	if (!ret)
		ret = npu_window_vote(window, &ballot, deadline);
	if (ret)
		return ret;
	if (!npu_extents_len(&window->extents, offset))
		return npu_window_fail(
			-FI_EINVAL, "nothing is allocated at offset %" PRIu64,
			offset);
	npu_extents_give(&window->extents, offset);
	return 0;
}

/* SPDX-License-Identifier: BSD-2-Clause OR GPL-2.0-only */
/* Slices: registered ranges of this process's memory. */
#ifndef NPU_HYBM_SLICE_H
#define NPU_HYBM_SLICE_H

#include "hybm/backing.h"

struct npu_slice {
	struct npu_local local;
	struct npu_backing *backing; /* or NULL */
	struct npu_backings many; /* in its place */
	struct npu_page_ref
		*page_ref; /* on host memory, where adoption is on */
	bool is_closed;
	struct npu_range range;
	struct npu_ranges *listed_in; /* by that range, or NULL */
};

struct npu_slice_attr {
	void *addr;
	size_t len;
	uint64_t access;
	uint64_t origin;
	/* The caller may put other pages at the addresses, and accesses must
	 * then reach those. */
	bool may_be_remapped;
	uint64_t key;
	enum {
		NPU_KEY_NONE, /* the provider's own slice, known by its id */
		NPU_KEY_GIVEN,
		NPU_KEY_IS_ID,
	} key_kind;
};

/* -FI_ENOKEY if the key is taken. */
int npu_slice_register(struct npu_hybm *hybm, const struct npu_slice_attr *attr,
		       struct npu_slice **slice);
/* An access that is checked after this fails, on any worker. */
void npu_slice_close(struct npu_hybm *hybm, struct npu_slice *slice);
/* Then this returns once no peer is copying to or from the memory. */
void npu_slice_await_peers(struct npu_hybm *hybm, struct npu_slice *slice);
void npu_slice_free(struct npu_hybm *hybm, struct npu_slice *slice);
/* All three. */
void npu_slice_deregister(struct npu_hybm *hybm, struct npu_slice *slice);
void npu_slice_set_counter(struct npu_hybm *hybm, struct npu_slice *slice,
			   uint32_t counter);

/* Takes back whatever the engines have handed out for the memory. */
void npu_local_conceal(struct npu_hybm *hybm, struct npu_local *local);

/* The open slice with this id, or NULL. Needs hybm->lock. */
static inline struct npu_slice *npu_slice_find(struct npu_hybm *hybm,
					       uint64_t id)
{
	struct npu_slice *slice = npu_pool_find(&hybm->slices, id);

	return slice && !slice->is_closed ? slice : NULL;
}

static inline uint64_t npu_slice_id(const struct npu_slice *slice)
{
	return npu_pool_id(slice);
}

/* With hybm->lock. NULL if peers cannot map that address. */
static inline struct npu_backing *
npu_slice_backing_at(const struct npu_slice *slice, uint64_t addr)
{
	return slice->backing ? slice->backing :
				npu_backings_at(&slice->many, addr);
}

/* The rest serve transfers. hint is the id of a slice that may hold the
 * buffer, or anything else. */

/* The slice that the hint names, if it does hold the buffer and an engine may
 * keep its pages pinned. */
struct npu_slice *npu_slice_hinted(struct npu_hybm_worker *worker,
				   uint64_t hint, const void *addr, size_t len);
/* Some slice that holds the buffer. */
bool npu_slice_locate(struct npu_hybm_worker *worker, uint64_t hint,
		      const void *addr, size_t len,
		      struct npu_slice_info *info);
/* Whether peers would find these bytes in its backings. The application can
 * unmap a VMM handle that they have imported, and map another. */
bool npu_slice_is_current(struct npu_hybm *hybm, uint64_t id, const void *addr,
			  size_t len);
/* As npu_devices_identify, but registered memory needs no runtime call. */
struct npu_device *npu_slice_device_of(struct npu_hybm_worker *worker,
				       uint64_t hint, const void *addr,
				       size_t len);

/* Checks a peer's access, and says where it goes. */
int npu_slice_check(struct npu_hybm_worker *worker, uint64_t key, uint64_t addr,
		    uint64_t len, uint64_t access, struct npu_slice_info *info,
		    char **target);

#endif /* NPU_HYBM_SLICE_H */

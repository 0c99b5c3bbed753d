/* SPDX-License-Identifier: BSD-2-Clause OR GPL-2.0-only */
/* Mappings: a peer's backings, opened in this process for one worker. Workers
 * that open the same one share its pages through ipc/. */
#ifndef NPU_HYBM_MAPPING_H
#define NPU_HYBM_MAPPING_H

#include "hybm/import.h"
#include "hybm/owner.h"

struct npu_mapping {
	struct npu_list entry;
	struct npu_hybm_worker *worker;
	const void *peer;
	struct npu_device *device; /* ours; NULL for host memory */
	struct npu_ipc *ipc;
	bool is_counted; /* in device_mapping_count */
	bool is_revocable; /* the service thread may unmap it */
	unsigned int users;
	uint32_t first_method; /* names of earlier ones would not open */
	/* Raised by the service thread when the owner closes a slice of it. */
	_Atomic uint32_t epoch;
	/* These need the worker's mapping_lock. */
	uint64_t backing; /* NPU_MANY_BACKINGS until the owner has said which */
	struct npu_ipc_name name;
	char *base; /* NULL before it is opened, and once it is revoked */
	atomic_bool revoked; /* may be read without it */
	uint64_t owner; /* the domain's id */
};

/*
 * A new mapping is not open yet. NULL if memory is short. A revocable one is
 * unmapped once its owner has closed all of it, so its user must check the
 * slice before each access. All of device memory is revocable.
 */
struct npu_mapping *npu_mapping_get(struct npu_hybm_peer *peer,
				    const struct npu_slice_info *slice,
				    struct npu_device *device,
				    bool is_revocable);
/* Whether the worker should give up some of its mappings of such memory. */
bool npu_mappings_are_crowded(const struct npu_hybm_worker *worker,
			      enum npu_memory memory);
void npu_mapping_put(struct npu_mapping *mapping);
/* Says who wants it, in a request to its owner. */
void npu_mapping_introduce(const struct npu_mapping *mapping,
			   struct npu_import_request *request);
/*
 * The slice's address here. Opens the mapping from the owner's reply if need
 * be. -FI_EAGAIN if there is none, or if the owner should be asked for a name
 * by another method. -ESTALE if it has been revoked.
 */
int npu_mapping_locate(struct npu_mapping *mapping,
		       const struct npu_message *reply,
		       const struct npu_slice_info *slice, char **addr);

npu_handler npu_serve_revoke;

/*
 * Shares a cache's limit among workers, which can only evict their own entries.
 * Each may hold as many as are left of twice the limit. So one alone gets the
 * limit, all together stay below twice that, and some room is always left.
 */
static inline bool npu_exceeds_share(size_t own, size_t all, size_t limit)
{
	return own + all >= 2 * limit;
}

#endif /* NPU_HYBM_MAPPING_H */

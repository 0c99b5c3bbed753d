/* SPDX-License-Identifier: BSD-2-Clause OR GPL-2.0-only */
/* Mappings: a peer's backings, opened in this process. All but the handler are
 * for the data path. */
#ifndef NPU_HYBM_MAPPING_H
#define NPU_HYBM_MAPPING_H

#include "hybm/owner.h"

struct npu_mapping {
	struct npu_list entry;
	const void *peer;
	struct npu_device *device; /* ours; NULL for host memory */
	struct npu_ipc *ipc;
	bool is_counted; /* in device_mapping_count */
	bool is_revocable; /* the service thread may unmap it */
	unsigned int users;
	uint32_t first_method; /* names of earlier ones would not open */
	/* Raised by the service thread when the owner closes a slice of it. */
	_Atomic uint32_t epoch;
	/* These need mapping_lock. */
	uint64_t backing; /* NPU_MANY_BACKINGS until the owner has said which */
	struct npu_ipc_name name;
	char *base; /* NULL before it is opened, and once it is revoked */
	bool revoked;
	uint64_t owner; /* the domain's id */
};

/* A new mapping is not open yet, but can be revoked already. NULL if memory is
 * short. */
struct npu_mapping *npu_mapping_get(struct npu_hybm *hybm,
				    const struct npu_engine_peer *peer,
				    const struct npu_slice_info *slice,
				    struct npu_device *device);
/* The same for an import, which checks its slice before each access. So host
 * memory too is unmapped as soon as its owner has closed all of it. */
struct npu_mapping *npu_mapping_get_revocable(
	struct npu_hybm *hybm, const struct npu_engine_peer *peer,
	const struct npu_slice_info *slice, struct npu_device *device);
/* Whether the imports of this process have had their part of the kernel's
 * limit on mappings. */
bool npu_host_mappings_are_crowded(void);
void npu_mapping_put(struct npu_hybm *hybm, struct npu_mapping *mapping);
/* Says who wants it, in a request to its owner. */
void npu_mapping_introduce(const struct npu_mapping *mapping,
			   struct npu_import_request *request);
/*
 * The slice's address here. Opens the mapping from the owner's reply if need
 * be. -FI_EAGAIN if there is none, or if the owner should be asked for a name
 * by another method. -ESTALE if it has been revoked.
 */
int npu_mapping_locate(struct npu_hybm *hybm, struct npu_mapping *mapping,
		       const struct npu_message *reply,
		       const struct npu_slice_info *slice, char **addr);

npu_handler npu_serve_revoke;

#endif /* NPU_HYBM_MAPPING_H */

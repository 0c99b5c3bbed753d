/* SPDX-License-Identifier: BSD-2-Clause OR GPL-2.0-only */
/* Backings: exported allocations. All the slices inside one share its export.
 */
#ifndef NPU_HYBM_BACKING_H
#define NPU_HYBM_BACKING_H

#include "hybm/hybm.h"

struct npu_backing {
	struct npu_range range;
	struct npu_ipc_name name;
	unsigned int users;
	int fd; /* its own, if it is a mapping of the caller's; otherwise -1 */
	uint64_t whole; /* the id of a slice that covers all of it, or 0 */
	/* Of device memory, whose imports must end before the export does. */
	struct npu_list importers;
};

/* Asks an importer to forget what it knows of a backing. */
struct npu_revoke_body {
	uint64_t backing;
	uint64_t unmap; /* otherwise only a slice of it has gone */
};

/* These need hybm->lock. A new backing has one user. */
int npu_backing_export(struct npu_hybm *hybm, const struct npu_ipc_range *range,
		       struct npu_backing **backing);
/* Takes over range->fd. The caller may unmap the memory at any time, so
 * npu_backing_find does not know it. */
int npu_backing_export_shared(struct npu_hybm *hybm,
			      const struct npu_ipc_range *range,
			      struct npu_backing **backing);
struct npu_backing *npu_backing_find(struct npu_hybm *hybm, const void *addr,
				     size_t len);
/* Finds or exports what holds the memory; NULL if peers cannot map it. */
struct npu_backing *npu_backing_get(struct npu_hybm *hybm,
				    const struct npu_local *local);
/* Lets the caller of a request import it, and adds what it needs to the reply.
 */
int npu_backing_grant(struct npu_hybm *hybm, struct npu_backing *backing,
		      struct npu_ipc_peer *peer, bool has_table,
		      struct npu_request *request);

/* Without the lock: it may wait for importers, within a time limit. */
void npu_backing_put(struct npu_hybm *hybm, struct npu_backing *backing);

#endif /* NPU_HYBM_BACKING_H */

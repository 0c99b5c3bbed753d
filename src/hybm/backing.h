/* SPDX-License-Identifier: BSD-2-Clause OR GPL-2.0-only */
/*
 * Backings: allocations that peers can map. All the slices inside one share its
 * export. Device memory is exported when the first peer asks for it, since an
 * export keeps the application from unmapping it.
 */
#ifndef NPU_HYBM_BACKING_H
#define NPU_HYBM_BACKING_H

#include "hybm/hybm.h"

struct npu_backing {
	struct npu_range range;
	uint64_t id; /* never reused by this domain */
	struct npu_device *device; /* NULL for host memory */
	struct npu_ipc_name name; /* its id is 0 until it is exported */
	const void *first_byte; /* of the slice that it was made for */
	atomic_uint users; /* changed under hybm->lock */
	atomic_bool was_granted; /* so a peer may have it mapped */
	int fd; /* its own, if it is a mapping of the caller's; otherwise -1 */
	uint64_t whole; /* the id of a slice that covers all of it, or 0 */
	/* Peers that must unmap it when it ends. A driver requires that, and
	 * otherwise they would keep the user's pages in memory. */
	struct npu_list importers;
	struct npu_list
		off_host; /* in hybm->off_host, if one lacks our table */
};

/* Those that hold a slice, in order of address. */
struct npu_backings {
	size_t count;
	struct npu_backing **all;
};

#define NPU_REVOKE_MAX 56

/* Asks an importer to forget what it knows of some backings, and to wait for
 * its devices' moves. With no backing it only waits. */
struct npu_revoke_body {
	uint64_t backings[NPU_REVOKE_MAX]; /* 0 ends them */
	uint64_t unmap; /* a bit each; otherwise only a slice of it has gone */
};

struct npu_import_request;

/* These need hybm->lock. A new backing has one user. */

/* own_fd is -1, or the descriptor of a mapping of the user's, to take over.
 * The user may unmap that at any time, so npu_backing_find does not know it. */
int npu_backing_export(struct npu_hybm *hybm, struct npu_device *device,
		       const struct npu_ipc_range *range, int own_fd,
		       struct npu_backing **backing);
struct npu_backing *npu_backing_find(struct npu_hybm *hybm, const void *addr,
				     size_t len);
/* Finds or makes what holds the memory; NULL if peers cannot map it, or if it
 * is device memory that spans several, which then go into many. */
struct npu_backing *npu_backing_get(struct npu_hybm *hybm,
				    const struct npu_local *local,
				    struct npu_backings *many);
/* Finds or exports the application's shared mapping that holds the memory; NULL
 * if peers cannot map it. Adopted memory may move, unless there is a reference.
 */
struct npu_backing *npu_shared_get(struct npu_hybm *hybm,
				   const struct npu_local *local, bool has_ref);
/* The one that holds an address, or NULL. */
struct npu_backing *npu_backings_at(const struct npu_backings *many,
				    uint64_t addr);
/* Lets the request's sender import it, and fills in the reply. */
int npu_backing_grant(struct npu_hybm *hybm, struct npu_backing *backing,
		      struct npu_import_request *body,
		      struct npu_ctl_request *request);

/*
 * Without the lock. These wait for importers within a time limit, but for one
 * without our table as long as it lives: only its answer says that its copies
 * have ended.
 */
void npu_backing_put(struct npu_hybm *hybm, struct npu_backing *backing);
void npu_backings_put(struct npu_hybm *hybm, struct npu_backings *many);
/* Has importers without our table finish their copies, and ask again. */
void npu_backings_recall(struct npu_hybm *hybm);

#endif /* NPU_HYBM_BACKING_H */

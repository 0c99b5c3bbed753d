/* SPDX-License-Identifier: BSD-2-Clause OR GPL-2.0-only */
/*
 * A share lets other processes map parts of blocks. This layer moves the bytes
 * between any two processes, whatever their servers; IPC keys and VMM handles
 * add their own rules of reach and trust on top.
 */
#ifndef SIM_SHARE_H
#define SIM_SHARE_H

#include "core/store.h"

#define SIM_MAX_TRUSTED 32768
#define SIM_MAX_VIEWERS 1024
/* All of the largest device, in blocks of 2 MiB. */
#define SIM_MAX_PARTS 32768
/* In place of an sdid. */
#define SIM_THIS_SERVER UINT32_MAX
#define SIM_WHOLE_POD	(UINT32_MAX - 1)

enum sim_share_kind {
	SIM_SHARE_IPC = 1,
	SIM_SHARE_VMM,
	SIM_SHARE_FABRIC
};

enum sim_share_state {
	SIM_SHARE_GONE, /* what a discarded record reads as */
	SIM_SHARE_OPEN,
	SIM_SHARE_WITHDRAWN, /* no new views; the old ones still work */
};

/* Plain data, to send to a peer. */
struct sim_share_name {
	struct sim_store_id store;
	uint32_t record, zero;
};

struct sim_record {
	/* The owner stores this last; a viewer loads it first. */
	_Atomic uint32_t state;
	uint32_t kind, phy, page_size, part_count;
	uint64_t size;
	/* What a VMM handle holds on A2 and A3; see container.c. */
	uint32_t logical, number;
	bool trust_all;
	/* The owner and each view. The last to go discards a VMM block. */
	_Atomic uint32_t holders;
	/* Entries below these counts are valid. The owner adds the trusted. */
	_Atomic uint32_t trusted_count, viewer_count;
	struct {
		uint32_t sdid;
		int32_t pid;
	} trusted[SIM_MAX_TRUSTED];
	/* A viewer claims an entry by its nonce, so the dead can be told. */
	struct {
		_Atomic uint64_t nonce;
		_Atomic uint32_t pid, fd;
	} viewers[SIM_MAX_VIEWERS];
	/* Ranges of the store, which a view maps side by side. */
	struct {
		uint64_t offset, size;
	} parts[SIM_MAX_PARTS];
};

struct sim_share {
	struct sim_share_name name;
	struct sim_record *record;
};

/* Another process's share, mapped here. */
struct sim_view {
	struct sim_share_name name;
	struct sim_header *owner;
	struct sim_record *record;
	char *bytes;
	/* Copied from the record, which the owner may discard. */
	enum sim_share_kind kind;
	size_t size, page_size;
	int phy, viewer;
};

/* A new share is empty and unseen: add its parts, then publish it. */
aclError sim_share_new(const struct sim_device *device, size_t page_size,
		       enum sim_share_kind kind, bool trust_all,
		       struct sim_share *share);
void sim_share_add(struct sim_share *share, uint64_t offset, size_t size);
void sim_share_publish(struct sim_share *share);
aclError sim_share_trust(struct sim_share *share, uint32_t sdid,
			 const int32_t *pids, size_t count);
bool sim_share_has_live_viewer(const struct sim_share *share);
/* Ends the share and every view of it. */
void sim_share_revoke(struct sim_share *share);
/* Ends the share but not its views. True if there are none. */
bool sim_share_release(struct sim_share *share);
bool sim_share_is_ours(const struct sim_share_name *name);

aclError sim_view_open(const struct sim_share_name *name,
		       enum sim_share_kind kind, struct sim_view *view);
/* container.c. Opens what a VMM handle means to this process. */
aclError sim_view_open_handle(const struct sim_share_name *name,
			      enum sim_share_kind kind,
			      const struct sim_device *device,
			      struct sim_view *view);
void sim_view_close(struct sim_view *view);
/* Whether @device is close enough to map the view, and on its trust list. */
aclError sim_view_admit(const struct sim_view *view,
			const struct sim_device *device);
/* Whether the memory behind the view is still there. */
aclError sim_view_check(const struct sim_view *view);
bool sim_view_is_remote(const struct sim_view *view);

#endif

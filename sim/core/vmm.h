/* SPDX-License-Identifier: BSD-2-Clause OR GPL-2.0-only */
#ifndef SIM_VMM_H
#define SIM_VMM_H

#include "core/share.h"

struct sim_physical {
	LIST_ENTRY(sim_physical) entry;
	/* Valid while it has references. A mapping keeps it for a retain. */
	aclrtDrvMemHandle handle;
	unsigned int handle_refs, mappings;
	struct sim_device *device;
	bool imported;
	struct sim_block block;
	struct sim_share share;
	struct sim_view view;
};

/* NULL for a handle that has been freed. */
struct sim_physical *sim_physical_find(aclrtDrvMemHandle handle);
/* Copies @contents, and gives the first reference to it. */
aclrtDrvMemHandle sim_physical_add(const struct sim_physical *contents);
bool sim_in_one_reservation(const void *addr, size_t len);

static inline bool sim_physical_is_shared(const struct sim_physical *physical)
{
	return physical->imported || physical->share.record;
}

#endif

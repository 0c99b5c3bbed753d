/* SPDX-License-Identifier: BSD-2-Clause OR GPL-2.0-only */
#ifndef SIM_CONFIG_H
#define SIM_CONFIG_H

#include "core/call.h"

#define SIM_MAX_DEVICES 32
#define SIM_NAME_SIZE	41
#define SIM_NO_POD	UINT32_MAX

enum sim_soc {
	SIM_A2,
	SIM_A3,
	SIM_950
};

enum sim_pageable {
	SIM_PAGEABLE_UNREGISTERED,
	SIM_PAGEABLE_HOST,
	SIM_PAGEABLE_ERROR,
};

enum sim_alignment {
	SIM_ALIGN_ANY,
	SIM_ALIGN_64,
	SIM_ALIGN_BY_AGE,
};

/* Something that happens when @countdown runs down to zero. */
struct sim_trigger {
	uint64_t countdown;
	int target;
	aclError code;
};

struct sim_config {
	bool invalid;
	enum sim_soc soc;
	/* Empty for the usual name of the SoC. */
	char soc_name[SIM_NAME_SIZE];
	bool old_driver, die_peer_access;
	enum sim_alignment alignment;
	enum sim_pageable pageable;
	bool peer_reduce, mixed_reservations, keys_span, pinned_readable;
	bool hccl, lite, merges_memory;
	bool unsupported[SIM_CALLS];

	char job[SIM_NAME_SIZE];
	unsigned int max_processes;
	bool server_named;
	uint32_t server, pod;
	int logical_count, user_count;
	int phy_of_logical[SIM_MAX_DEVICES];
	int logical_of_user[SIM_MAX_DEVICES];
	uint64_t memory;

	uint64_t delay_us;
	bool hold, trace, check;
	struct sim_trigger fail_call, fail_copy, lose_device;
};

void sim_config_read(struct sim_config *config);

static inline bool sim_trigger_fires(struct sim_trigger *trigger)
{
	return trigger->countdown && !--trigger->countdown;
}

#endif

/* SPDX-License-Identifier: BSD-2-Clause OR GPL-2.0-only */
#ifndef SIM_DEVICE_H
#define SIM_DEVICE_H

#include "core/store.h"

aclError sim_find_device(int64_t user, struct sim_device **device);
aclError sim_lose_device(struct sim_device *device);
/* An error if the device has been lost. */
aclError sim_check_device(const struct sim_device *device);
uint32_t sim_sdid(const struct sim_device *device);
int32_t sim_bare_tgid(void);

/* The calls below take physical ids of this server. */
aclError sim_check_in_container(int phy);
aclError sim_check_linked(int phy, int other);
/* In both directions, as an import does. */
aclError sim_enable_peers(int phy, int other);
/* Each direction may have been enabled here or, if given, by @owner. */
bool sim_peers_enabled(int phy, int other, const struct sim_header *owner);

#endif

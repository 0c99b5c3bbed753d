/* SPDX-License-Identifier: BSD-2-Clause OR GPL-2.0-only */
/*
 * A process takes one of a device's seats while it has that device open. A seat
 * is an abstract socket's name, which the kernel frees when the process ends.
 */
#ifndef SIM_SEAT_H
#define SIM_SEAT_H

#include "core/sim.h"

aclError sim_seat_take(struct sim_device *device);
void sim_seat_leave(struct sim_device *device);
/* The process in a seat of a physical device of this server, or 0. */
uint32_t sim_seat_holder(int phy, unsigned int seat);

#endif

/* SPDX-License-Identifier: BSD-2-Clause OR GPL-2.0-only */
/* What the tests of RoCE and UDMA share. */
#ifndef SIM_TEST_NETWORK_H
#define SIM_TEST_NETWORK_H

#include "npu_sim_hccp.h"
#include "sim/fixture.h"

static inline void swap_bytes(struct channel *channel, const void *own,
			      void *other, size_t len)
{
	channel_send(channel, own, len);
	channel_recv(channel, other, len);
}

#endif

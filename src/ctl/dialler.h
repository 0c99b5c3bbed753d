/* SPDX-License-Identifier: BSD-2-Clause OR GPL-2.0-only */
/*
 * Makes the calls that set up a connection: one at a time, when descriptors can
 * be spared, and with a longer pause after each setback. Such a call creates
 * something at the peer, so it is never repeated behind its owner's back.
 */
#ifndef NPU_CTL_DIALLER_H
#define NPU_CTL_DIALLER_H

#include "ctl/call.h"

/* It starts zeroed. */
struct npu_dialler {
	struct npu_call *call; /* or NULL */
	unsigned int setbacks; /* the owner may count its own too */
	unsigned int hang_ups; /* by the peer, without an answer */
};

/*
 * Makes dialler->call, for the owner to fill in, poll and end. -FI_EAGAIN if
 * it must wait its turn.
 */
int npu_dialler_start(struct npu_dialler *dialler,
		      const struct npu_ctl_ep *from, const struct npu_addr *to,
		      unsigned int service, enum npu_route routes);
/* Whether an attempt that ended so is worth making again, as a setback. */
bool npu_dialler_may_repeat(struct npu_dialler *dialler, int err);

#endif /* NPU_CTL_DIALLER_H */

/* SPDX-License-Identifier: BSD-2-Clause OR GPL-2.0-only */
/*
 * A queue pair hears nothing when its peer goes. So both ends keep the socket
 * of the call that connected it, as a liveness socket: that closes with the
 * peer's process, and the kernel ends it when the peer's host is lost. A forked
 * child keeps a dead parent's queue pairs working, but not its sockets.
 */
#ifndef NPU_CTL_LIVENESS_H
#define NPU_CTL_LIVENESS_H

#include "util/base.h"

bool npu_liveness_has_ended(int sock);

/* Many such sockets are watched as a set, whose descriptor this returns. */
int npu_liveness_set_open(void);
int npu_liveness_add(int set, int sock, void *owner);
void npu_liveness_remove(int set, int sock);
/* The owner of a socket that has ended or has bytes to read; NULL if none. */
void *npu_liveness_next(int set);

#endif /* NPU_CTL_LIVENESS_H */

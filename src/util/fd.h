/* SPDX-License-Identifier: BSD-2-Clause OR GPL-2.0-only */
/*
 * Sockets that a forked child must not keep. A child that held them open would
 * hide its parent's death from every peer, so fork replaces them in the child.
 */
#ifndef NPU_UTIL_FD_H
#define NPU_UTIL_FD_H

#include "util/base.h"

/* Non-blocking and close-on-exec. Each returns a descriptor or -FI_E*. */
int npu_socket(int family, int type);
int npu_accept(int listener);
void npu_socket_close(int fd);

/* Closes *fd if it is open, and marks it closed. */
void npu_fd_close(int *fd);

/* Changes in the child at each fork: tells inherited objects from its own. */
unsigned int npu_fork_count(void);

#endif /* NPU_UTIL_FD_H */

/* SPDX-License-Identifier: BSD-2-Clause OR GPL-2.0-only */
/*
 * Tells an outage from a host that is lost. A host is lost when it has answered
 * nothing for FI_NPU_TIMEOUT, and then fails to answer once more. Its kernel
 * answers for a process that is stopped.
 */
#ifndef NPU_CTL_SILENCE_H
#define NPU_CTL_SILENCE_H

#include "util/base.h"

/* Of one connection. It starts zeroed. */
struct npu_silence {
	uint64_t since; /* when a packet was seen unanswered; 0 if none is */
	bool is_overdue; /* the timeout has passed */
	unsigned int tries; /* the kernel's count at that time */
	uint64_t lost_at; /* set once it has tried again after that */
};

/*
 * For both ends of every connection. Has the kernel probe the other host, and
 * end an idle connection when that is lost. This is all that a connection needs
 * which carries no data. Timeouts are in seconds.
 */
void npu_tcp_configure(int sock, size_t timeout);
/* For a connection with data. Ask a few times a second. */
bool npu_silence_is_final(struct npu_silence *silence, int sock,
			  size_t timeout);
/* The host has answered on another connection. */
void npu_silence_restart(struct npu_silence *silence);
/* When nobody will ask any more. */
void npu_silence_end(struct npu_silence *silence, int sock);

#endif /* NPU_CTL_SILENCE_H */

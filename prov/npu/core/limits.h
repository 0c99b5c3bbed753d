/* SPDX-License-Identifier: BSD-2-Clause OR GPL-2.0-only */
/* The provider's limits, and the flags that its operations take. */
#ifndef NPU_CORE_LIMITS_H
#define NPU_CORE_LIMITS_H

#include "util/log.h"
#include <rdma/fi_endpoint.h>

#define NPU_IOV_LIMIT	16
#define NPU_INJECT_SIZE (4 * NPU_KIB)
/* Up to this much goes in one frame, without asking the receiver. */
#define NPU_EAGER_SIZE	 (16 * NPU_KIB)
#define NPU_ATOMIC_SIZE	 (64 * NPU_KIB)
#define NPU_MAX_MSG_SIZE ((size_t) INT64_MAX)
#define NPU_QUEUE_SIZE	 4096

#define NPU_COMPLETION_LEVELS                                               \
	(FI_INJECT_COMPLETE | FI_TRANSMIT_COMPLETE | FI_DELIVERY_COMPLETE | \
	 FI_MATCH_COMPLETE)
#define NPU_TX_OP_FLAGS (FI_COMPLETION | FI_INJECT | NPU_COMPLETION_LEVELS)
#define NPU_TX_CALL_FLAGS \
	(NPU_TX_OP_FLAGS | FI_REMOTE_CQ_DATA | FI_FENCE | FI_MORE)
#define NPU_RX_OP_FLAGS (FI_COMPLETION | FI_MULTI_RECV)

/* An operation's flags also say what kind it is, as its CQ entry will. */
#define NPU_TX_KINDS (FI_SEND | FI_READ | FI_WRITE)
#define NPU_KINDS                                                           \
	(NPU_TX_KINDS | FI_RECV | FI_MSG | FI_TAGGED | FI_RMA | FI_ATOMIC | \
	 FI_COLLECTIVE)

/* Logs why, and is the error. */
#define NPU_REFUSE(err, subsys, ...)           \
	({                                     \
		NPU_WARN(subsys, __VA_ARGS__); \
		err;                           \
	})

#endif /* NPU_CORE_LIMITS_H */

/* SPDX-License-Identifier: BSD-2-Clause OR GPL-2.0-only */
/* The protocols of this layer. */
#ifndef NPU_PROTO_PROTOCOLS_H
#define NPU_PROTO_PROTOCOLS_H

#include "proto/arrival.h"
#include "proto/initiator.h"
#include "proto/receipt.h"
#include "proto/recv.h"
#include "proto/send.h"
#include "proto/short_access.h"
#include "proto/split.h"
#include "proto/target.h"

static inline void npu_protocols_register(void)
{
	npu_protocol_register(&npu_send_protocol);
	npu_protocol_register(&npu_arrival_protocol);
	npu_protocol_register(&npu_receipt_protocol);
	npu_protocol_register(&npu_split_protocol);
	npu_protocol_register(&npu_initiator_protocol);
	npu_protocol_register(&npu_short_access_protocol);
	npu_protocol_register(&npu_target_protocol);
	npu_protocol_register(&npu_target_steps_protocol);
	npu_protocol_register(&npu_recv_protocol);
}

#endif /* NPU_PROTO_PROTOCOLS_H */

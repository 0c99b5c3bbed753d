/* SPDX-License-Identifier: BSD-2-Clause OR GPL-2.0-only */
/* What the model's library asks of the nic process. */
#ifndef NPU_TEST_MODEL_PROTOCOL_H
#define NPU_TEST_MODEL_PROTOCOL_H

#include "model.h"
#include <stdatomic.h>

#define MODEL_PROFILE_VARIABLE "NPU_MODEL_PROFILE"
#define MODEL_SOCKET_VARIABLE  "NPU_MODEL_SOCKET"
#define MODEL_INLINE_MAX       512
#define MODEL_SCATTER_MAX      32
#define MODEL_MTU	       IBV_MTU_1024

enum model_command {
	MODEL_ALLOC_PD,
	MODEL_REG_MR,
	MODEL_CREATE_CHANNEL, /* the connection then carries events */
	MODEL_CREATE_CQ,
	MODEL_CREATE_SRQ,
	MODEL_CREATE_QP,
	MODEL_DESTROY,
	MODEL_MODIFY_QP,
	MODEL_QUERY_QP,
	MODEL_POST_SEND,
	MODEL_POST_RECV, /* has no reply */
	MODEL_ARM_CQ,
	MODEL_LEAVE_BEHIND, /* a fork has taken the process off an MR's pages */
	MODEL_SET_LOSS,
};

struct model_work {
	uint64_t id;
	uint64_t number; /* on its send queue, from 1 */
	enum ibv_wr_opcode opcode;
	unsigned int flags;
	uint32_t imm;
	struct ibv_sge sge;
	uint64_t remote_addr;
	uint32_t rkey;
	uint64_t compare_add;
	uint64_t swap;
	char bytes[MODEL_INLINE_MAX];
};

struct model_completion {
	struct ibv_wc wc;
	void *qp; /* the library's; NULL once that is destroyed */
	uint64_t number; /* of a send */
	uint64_t scatter_to;
	uint32_t scatter_len;
	char bytes[MODEL_SCATTER_MAX];
};

/* In the library's memory. Its load of added pairs with the nic's last write.
 */
struct model_ring {
	_Atomic uint64_t added;
	_Atomic uint64_t taken;
	struct model_completion entries[];
};

/* Objects are named by handles, from 1. */
struct model_request {
	enum model_command command;
	uint32_t handle; /* what it concerns, or the new object's PD */
	union {
		struct {
			uint64_t addr, len, iova;
			unsigned int access;
		} mr;
		struct {
			struct model_ring *ring;
			void *self;
			uint32_t size, channel;
		} cq;
		struct {
			void *self;
			uint32_t send_cq, recv_cq, srq, receives;
		} queue;
		struct ibv_qp_attr attr;
		struct model_work work;
		enum model_loss loss;
	};
};

struct model_reply {
	int err;
	uint32_t handle;
	uint32_t key;
	enum ibv_qp_state state;
	uint32_t psn;
};

const struct model_profile *model_find_profile(const char *name);

#endif /* NPU_TEST_MODEL_PROTOCOL_H */

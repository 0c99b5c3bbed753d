/* SPDX-License-Identifier: BSD-2-Clause OR GPL-2.0-only */
/* libibverbs, loaded at run time. Its data path is inline and needs no symbol.
 */
#ifndef NPU_DEVICE_RDMA_LIBRARY_H
#define NPU_DEVICE_RDMA_LIBRARY_H

#include "device/rdma.h"

/* libibverbs exports these, but declares them only for its drivers. */
int ibv_dontfork_range(void *base, size_t size);
int ibv_dofork_range(void *base, size_t size);

#define NPU_VERBS_CALLS(CALL)                                \
	CALL(_ibv_query_gid_table, query_gid_table)          \
	CALL(ibv_ack_cq_events, ack_cq_events)               \
	CALL(ibv_alloc_pd, alloc_pd)                         \
	CALL(ibv_close_device, close_device)                 \
	CALL(ibv_create_comp_channel, create_comp_channel)   \
	CALL(ibv_create_cq, create_cq)                       \
	CALL(ibv_create_qp, create_qp)                       \
	CALL(ibv_create_srq, create_srq)                     \
	CALL(ibv_dealloc_pd, dealloc_pd)                     \
	CALL(ibv_dereg_mr, dereg_mr)                         \
	CALL(ibv_destroy_comp_channel, destroy_comp_channel) \
	CALL(ibv_destroy_cq, destroy_cq)                     \
	CALL(ibv_destroy_qp, destroy_qp)                     \
	CALL(ibv_destroy_srq, destroy_srq)                   \
	CALL(ibv_dofork_range, dofork_range)                 \
	CALL(ibv_dontfork_range, dontfork_range)             \
	CALL(ibv_fork_init, fork_init)                       \
	CALL(ibv_free_device_list, free_device_list)         \
	CALL(ibv_get_cq_event, get_cq_event)                 \
	CALL(ibv_get_device_list, get_device_list)           \
	CALL(ibv_modify_qp, modify_qp)                       \
	CALL(ibv_open_device, open_device)                   \
	CALL(ibv_query_device, query_device)                 \
	CALL(ibv_query_port, query_port)                     \
	CALL(ibv_query_qp, query_qp)                         \
	CALL(ibv_reg_mr_iova2, reg_mr_iova2)                 \
	CALL(ibv_wc_status_str, wc_status_str)

#define NPU_VERBS_POINTER(symbol, member) __typeof__(symbol) *(member);

struct npu_verbs {
	NPU_VERBS_CALLS(NPU_VERBS_POINTER)
	int (*is_fork_initialized)(void); /* NULL before rdma-core 35 */
};

extern struct npu_verbs npu_verbs;

/* Fills npu_verbs. The loader logs why if it cannot. */
int npu_verbs_load(void);

/* Returns the failure of a call that needed locked memory. If the limit on that
 * may be the cause, it says so, once. */
int npu_verbs_failure(void);

/* Before the first queue is made. Fails, logged, if a fork would break them. */
int npu_pins_prepare(void);
/* The limit that the kernel holds this process to, or SIZE_MAX. */
size_t npu_pins_limit(struct ibv_pd *pd);
/* For memory that no fork copies. */
int npu_pin_private(struct npu_rdma *rdma, struct ibv_pd *pd, void *addr,
		    size_t len, int access, struct npu_pin *pin);

#endif /* NPU_DEVICE_RDMA_LIBRARY_H */

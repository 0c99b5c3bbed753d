/* SPDX-License-Identifier: BSD-2-Clause OR GPL-2.0-only */
/*
 * A domain's RoCE port, which the verbs link and the RoCE engine share, and the
 * queue pairs and pinned memory that they make on it. Any thread may call
 * these.
 */
#ifndef NPU_DEVICE_RDMA_H
#define NPU_DEVICE_RDMA_H

#include "device/device.h"
#include <infiniband/verbs.h>

struct npu_rdma {
	struct ibv_context *context;
	struct ibv_pd *pd;
	struct ibv_device_attr limits;
	struct ibv_port_attr port;
	struct ibv_gid_entry gid;
	uint8_t traffic_class;
	size_t write_max; /* the most that one RDMA write should carry */
	struct npu_device *device;
	_Atomic uint64_t next_iova;
	unsigned int users;
};

/*
 * Opens the device's port, or takes another reference to it. -FI_ENODEV if
 * there is none; -FI_EINVAL, logged, if the options name one that is not there.
 */
int npu_rdma_get(const struct npu_options *options, struct npu_device *device,
		 struct npu_rdma **rdma);
void npu_rdma_put(struct npu_rdma *rdma);

/* Memory that the NIC can address. Zeroed, it is nothing. */
struct npu_pin {
	struct ibv_mr *mr;
	uint64_t iova; /* what the NIC calls its first byte */
};

/* access is of enum ibv_access_flags. Each kind of failure is logged once. */
int npu_pin(struct npu_rdma *rdma, void *addr, size_t len, int access,
	    struct npu_pin *pin);
void npu_unpin(struct npu_pin *pin);

static inline struct ibv_sge npu_pin_sge(const struct npu_pin *pin,
					 const void *addr, size_t len)
{
	return (struct ibv_sge){
		pin->iova + ((uintptr_t) addr - (uintptr_t) pin->mr->addr),
		(uint32_t) len, pin->mr->lkey};
}

/* Pinned buffers of one size. One thread at a time takes and gives them. */
struct npu_slots {
	struct npu_pin pin;
	char *bytes;
	size_t size;
	unsigned int count;
	unsigned int free_count;
	char **free;
};

/* Makes do with fewer, down to least, where locked memory is short. */
int npu_slots_open(struct npu_rdma *rdma, size_t size, unsigned int count,
		   unsigned int least, struct npu_slots *slots);
void npu_slots_close(struct npu_slots *slots);

static inline char *npu_slot_take(struct npu_slots *slots)
{
	return slots->free_count ? slots->free[--slots->free_count] : NULL;
}

static inline void npu_slot_give(struct npu_slots *slots, char *slot)
{
	if (slot)
		slots->free[slots->free_count++] = slot;
}

/* A completion queue. Zeroed, it is nothing. */
struct npu_rdma_cq {
	struct ibv_cq *verbs;
	struct ibv_comp_channel *events; /* if it can wake a sleeper */
};

/* It may be smaller than asked: see verbs->cqe. */
int npu_rdma_cq_open(struct npu_rdma *rdma, int size, bool wakes,
		     struct npu_rdma_cq *cq);
void npu_rdma_cq_close(struct npu_rdma_cq *cq);
/* Makes events->fd unreadable until it is armed and something completes. */
void npu_rdma_cq_silence(struct npu_rdma_cq *cq);

int npu_srq_open(struct npu_rdma *rdma, unsigned int size,
		 struct ibv_srq **srq);
void npu_srq_close(struct ibv_srq *srq);

/* What the other end of a queue pair must know. Goes into calls. */
struct npu_qp_name {
	uint8_t gid[16];
	uint32_t number;
	uint32_t psn;
	uint8_t mtu; /* enum ibv_mtu */
	uint8_t read_depth; /* reads and atomics that it serves at once */
	uint8_t reserved[6];
};

/* A reliable connected queue pair. Zeroed, it is nothing. */
struct npu_qp {
	struct ibv_qp *verbs;
	struct npu_qp_name name;
	uint32_t inline_size;
};

#define NPU_QP_INLINE_MAX 220

struct npu_qp_attr {
	struct npu_rdma_cq *cq;
	struct ibv_srq *srq; /* without one it receives nothing */
	unsigned int depth; /* of the send queue */
	int access; /* what the other end may do */
};

int npu_qp_open(struct npu_rdma *rdma, const struct npu_qp_attr *attr,
		struct npu_qp *qp);
int npu_qp_connect(struct npu_rdma *rdma, struct npu_qp *qp,
		   const struct npu_qp_name *other);
/* It takes no more from the wire, and flushes its work. */
void npu_qp_stop(struct npu_qp *qp);
bool npu_qp_has_stopped(struct npu_qp *qp);
/* Afterwards the NIC touches none of its buffers. */
void npu_qp_close(struct npu_qp *qp);

/* What a failed work request means to the user. */
struct npu_fault npu_rdma_fault(enum ibv_wc_status status);

#endif /* NPU_DEVICE_RDMA_H */

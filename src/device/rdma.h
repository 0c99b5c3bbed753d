/* SPDX-License-Identifier: BSD-2-Clause OR GPL-2.0-only */
/*
 * A domain's RoCE port, which the verbs link and the RoCE engine share, and the
 * queue pairs and pinned memory that they make on it. Any thread may call
 * these.
 */
#ifndef NPU_DEVICE_RDMA_H
#define NPU_DEVICE_RDMA_H

#include "device/device.h"
#include "util/list.h"
#include <infiniband/verbs.h>

#define NPU_RDMA_UNREACHABLE_MAX 64

struct npu_rdma {
	struct ibv_context *context;
	struct ibv_pd *pd;
	struct ibv_device_attr limits;
	struct ibv_port_attr port;
	struct ibv_gid_entry gid;
	uint8_t traffic_class;
	size_t write_max; /* the most that one RDMA write should carry */
	size_t pin_limit; /* on the process's locked memory, or SIZE_MAX */
	unsigned int timeout_ms; /* for which an outage is borne */
	struct npu_device *device;
	unsigned int users;

	/* The latest ports that did not answer at first contact. */
	pthread_mutex_t unreachable_lock;
	unsigned int unreachable_count;
	struct {
		uint8_t gid[16];
		uint64_t until;
	} unreachable[NPU_RDMA_UNREACHABLE_MAX];
};

/*
 * Opens the device's port, or takes another reference to it. -FI_ENODEV if
 * there is none; -FI_EINVAL, logged, if the options name one that is not there.
 */
int npu_rdma_get(const struct npu_options *options, struct npu_device *device,
		 struct npu_rdma **rdma);
void npu_rdma_put(struct npu_rdma *rdma);

/* Spares other peers behind that port the wait, for as long as an outage may
 * last. */
void npu_rdma_note_unreachable(struct npu_rdma *rdma, const uint8_t *gid);
bool npu_rdma_is_unreachable(struct npu_rdma *rdma, const uint8_t *gid);

/* How many things of that size fit in 1/share of the locked memory, but no
 * fewer than least and no more than most. */
static inline unsigned int npu_rdma_afford(const struct npu_rdma *rdma,
					   unsigned int share, size_t size,
					   unsigned int least,
					   unsigned int most)
{
	return (unsigned int) npu_min(
		npu_max(rdma->pin_limit / share / size, least), most);
}

/* A protection domain besides the port's own. */
int npu_pd_open(struct npu_rdma *rdma, struct ibv_pd **pd);
void npu_pd_close(struct ibv_pd *pd);

/*
 * Memory that the NIC can address, by the same addresses as the CPU: some
 * drivers copy short receives themselves. Zeroed, it is nothing. It must not
 * move.
 */
struct npu_pin {
	struct ibv_mr *mr;
	uint32_t lkey;
	uint32_t rkey;
	int access;
	unsigned int forks; /* npu_pin_forks() when it was made */
	struct npu_list entry; /* if a fork must deal with it */
};

/*
 * Pins the application's memory. access is of enum ibv_access_flags. Each kind
 * of failure is logged once.
 */
int npu_pin(struct npu_rdma *rdma, struct ibv_pd *pd, void *addr, size_t len,
	    int access, struct npu_pin *pin);
/* Afterwards the NIC does not touch the memory by this pin's keys. */
void npu_unpin(struct npu_pin *pin);

/* Counts the forks that may have moved this process off its pinned pages. */
unsigned int npu_pin_forks(void);

/*
 * After such a fork, a pin that peers could use has been revoked. Any other
 * still holds the bytes as they were, but what the NIC writes there may be
 * lost.
 */
static inline bool npu_pin_is_outdated(const struct npu_pin *pin)
{
	return pin->forks != npu_pin_forks();
}

static inline struct ibv_sge npu_pin_sge(const struct npu_pin *pin,
					 const void *addr, size_t len)
{
	return (struct ibv_sge){(uintptr_t) addr, (uint32_t) len, pin->lkey};
}

/* Pinned buffers of one size, which a fork leaves alone. One thread at a time
 * takes and gives them. */
struct npu_slots {
	struct npu_pin pin;
	char *bytes;
	size_t size;
	unsigned int count;
	unsigned int free_count;
	char **free;
};

/*
 * For memory that the CPU reads only after a completion, which follows the data
 * however that was ordered.
 */
#define NPU_PIN_LOCAL (IBV_ACCESS_LOCAL_WRITE | IBV_ACCESS_RELAXED_ORDERING)

/* Makes do with fewer, down to least, where locked memory is short. */
int npu_slots_open(struct npu_rdma *rdma, size_t size, unsigned int count,
		   unsigned int least, int access, struct npu_slots *slots);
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

/* For how many receives one queue can be shared; 0 if the NIC has none such. */
unsigned int npu_srq_limit(const struct npu_rdma *rdma);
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
	/* What the driver has granted. */
	uint32_t depth;
	uint32_t inline_size;
	uint8_t mtu; /* of the path, once it is connected */
	uint8_t ack_timeout;
};

#define NPU_QP_INLINE_MAX 220

struct npu_qp_attr {
	struct ibv_pd *pd;
	struct npu_rdma_cq *cq;
	struct ibv_srq *srq;
	unsigned int receives; /* the size of its own queue, without an SRQ */
	unsigned int depth; /* the most that the send queue needs */
	int access; /* what the other end may do */
	/* The NIC itself retries for as long as an outage may last, and so is
	 * slow to repeat a lost packet. */
	bool is_patient;
};

int npu_qp_open(struct npu_rdma *rdma, const struct npu_qp_attr *attr,
		struct npu_qp *qp);
/* -ENOLINK if the kernel finds no way to the other port. It may be repeated. */
int npu_qp_connect(struct npu_rdma *rdma, struct npu_qp *qp,
		   const struct npu_qp_name *other);

static inline unsigned int npu_mtu_bytes(unsigned int mtu)
{
	return 128U << mtu;
}

#define NPU_PSN_MASK 0xffffff

/* The sequence number of the next packet that it expects, or -1. Some drivers
 * always give the first. */
int npu_qp_expected_psn(struct npu_qp *qp);
/* It takes no more from the wire, and flushes its work. */
void npu_qp_stop(struct npu_qp *qp);
bool npu_qp_has_stopped(struct npu_qp *qp);
/* Afterwards the NIC touches none of its buffers. */
void npu_qp_close(struct npu_qp *qp);

/* Whether a new queue pair may succeed where a work request ended so. */
bool npu_rdma_may_be_outage(enum ibv_wc_status status);
/* What a failed work request means to the user. */
struct npu_fault npu_rdma_fault(enum ibv_wc_status status);

#endif /* NPU_DEVICE_RDMA_H */

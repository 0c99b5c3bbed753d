/* SPDX-License-Identifier: BSD-2-Clause OR GPL-2.0-only */
/* Extensions of the npu provider. See fi_npu(7) and docs/windows.md. */
#ifndef FI_EXT_NPU_H
#define FI_EXT_NPU_H

#include <rdma/fabric.h>
#include <rdma/fi_domain.h>
#include <rdma/fi_endpoint.h>

#ifdef __cplusplus
extern "C" {
#endif

/* fi_open_ops(&domain->fid, FI_NPU_DOMAIN_OPS, 0, (void **) &ops, NULL) */
#define FI_NPU_DOMAIN_OPS "fi_npu_domain_ops"

/* libfabric 2's FI_FLOAT16 and so on, for programs that are built against an
 * older one. The provider takes them under either. */
#define FI_NPU_FLOAT16	   ((enum fi_datatype) 16)
#define FI_NPU_BFLOAT16	   ((enum fi_datatype) 17)
#define FI_NPU_FLOAT8_E4M3 ((enum fi_datatype) 18)
#define FI_NPU_FLOAT8_E5M2 ((enum fi_datatype) 19)
#define FI_NPU_DIFF	   ((enum fi_op) 19)

/* Flag of mem_alloc and of a window. Without it, host memory. */
#define FI_NPU_MEM_DEVICE (1ULL << 0)

/* Bits that reach and window_reach report. */
#define FI_NPU_REACH_MTE  (1ULL << 0)
#define FI_NPU_REACH_ROCE (1ULL << 1)
#define FI_NPU_REACH_SDMA (1ULL << 2)
#define FI_NPU_REACH_UDMA (1ULL << 3)

/* Members are only ever appended, and 0 is the default of each new one. */
struct fi_npu_window_attr {
	size_t size; /* sizeof(struct fi_npu_window_attr) */
	/* The same endpoints in the same order on every rank, the caller's own
	 * among them. A rank is an index into this. */
	const fi_addr_t *group;
	size_t count;
	size_t len; /* of each rank's part */
	uint64_t flags;
	/* The caller's own memory as its part; NULL for new, zeroed memory. */
	void *buf;
	/* Tells apart windows that threads open on one group at once. */
	uint64_t tag;
};

/* The provider allocates and writes it. Members are only ever appended. */
struct fi_npu_window {
	uint32_t rank;
	uint32_t count;
	uint64_t flags;
	size_t len;
	/* For RMA and atomics on any rank's part. The address is an offset. */
	uint64_t key;
	void *desc; /* of the caller's own part */
	/* Each rank's part in this process; NULL where it is not mapped. */
	void *const *bases;
	/* Unless stride is 0, each mapped part is at base + rank * stride. */
	void *base;
	size_t stride;
};

/* NULL if that rank's part is not mapped. In a device window it is a device
 * address. rank and offset are not checked. */
static inline void *fi_npu_window_ptr(const struct fi_npu_window *window,
				      uint32_t rank, uint64_t offset)
{
	char *base = (char *) window->bases[rank];

	return base ? base + offset : NULL;
}

/* A window's life between window_create and its end, in order. */
enum fi_npu_window_step {
	FI_NPU_WINDOW_RESERVE,
	FI_NPU_WINDOW_ALLOCATE, /* or take the attributes' buf */
	FI_NPU_WINDOW_EXPORT,
	FI_NPU_WINDOW_IMPORT, /* collective */
	FI_NPU_WINDOW_MAP, /* collective */
	FI_NPU_WINDOW_UNMAP,
	FI_NPU_WINDOW_FREE,
	FI_NPU_WINDOW_UNRESERVE,
	FI_NPU_WINDOW_DESTROY,
};

/* The provider allocates and writes it. Members are only ever appended. */
struct fi_npu_context {
	/* In device memory: a struct fi_npu_kernel_context, as declared in
	 * fi_ext_npu_kernel.h, and all that follows it. */
	void *addr;
	size_t len;
};

struct fi_npu_stat {
	const char *name; /* valid until the process ends */
	uint64_t value;
};

/* A receive that is posted for exactly [from, from + len) gets to instead. */
struct fi_npu_redirect {
	const void *from;
	void *to;
	size_t len;
	int is_taken; /* the provider sets it, as it posts such a receive */
};

/* Members are only ever appended: test for one with FI_CHECK_OP. */
struct fi_npu_ops_domain {
	size_t size;
	/* Zeroed memory that peers map: for messages at once, for RMA after
	 * fi_mr_reg. */
	int (*mem_alloc)(struct fid_domain *domain, size_t len, uint64_t flags,
			 void **buf);
	int (*mem_free)(struct fid_domain *domain, void *buf);
	/* A local address for a peer's (addr, key); -FI_EOPNOTSUPP if it cannot
	 * be mapped. */
	int (*peer_ptr)(struct fid_ep *ep, fi_addr_t peer, uint64_t addr,
			uint64_t key, void **ptr);
	/* The FI_NPU_REACH_* engines that can reach a peer's memory. */
	int (*reach)(struct fid_ep *ep, fi_addr_t peer, uint64_t *engines);

	/*
	 * Symmetric windows. These five are collective: every rank makes the
	 * same calls in the same order. A negative timeout_ms is no limit.
	 */
	int (*window_open)(struct fid_ep *ep,
			   const struct fi_npu_window_attr *attr,
			   int timeout_ms, struct fi_npu_window **window);
	/* The window is gone after any result but -FI_EBUSY. */
	int (*window_close)(struct fi_npu_window *window, int timeout_ms);
	int (*window_barrier)(struct fi_npu_window *window, int timeout_ms);
	/* The same offset on every rank. align is a power of two, or 0. */
	int (*window_alloc)(struct fi_npu_window *window, size_t len,
			    size_t align, int timeout_ms, uint64_t *offset);
	int (*window_free)(struct fi_npu_window *window, uint64_t offset,
			   int timeout_ms);

	/* The FI_NPU_REACH_* engines that reach a rank's part. */
	int (*window_reach)(struct fi_npu_window *window, uint32_t rank,
			    uint64_t *engines);
	/* Drops what this rank has imported of another's part. */
	int (*window_remove)(struct fi_npu_window *window, uint32_t rank);
	/* window_open and window_close, a step at a time. The first is
	 * collective. A step out of order is -FI_EOPBADSTATE. */
	int (*window_create)(struct fid_ep *ep,
			     const struct fi_npu_window_attr *attr,
			     int timeout_ms, struct fi_npu_window **window);
	int (*window_step)(struct fi_npu_window *window,
			   enum fi_npu_window_step step, int timeout_ms);
	/* Why this thread's last failed window or context call failed. */
	const char *(*window_error)(void);

	/* For kernels. Either window may be NULL. */
	int (*context_open)(struct fi_npu_window *device_window,
			    struct fi_npu_window *host_window,
			    struct fi_npu_context **context);
	/* Updates the caller's own data in it, which starts as zeros. */
	int (*context_write)(struct fi_npu_context *context, size_t offset,
			     const void *data, size_t len);
	int (*context_close)(struct fi_npu_context *context);

	/*
	 * The bytes that each link and engine has carried, by its name. *count
	 * is the room in stats, and then the number that there are:
	 * -FI_ETOOSMALL if that is more. Other figures may follow.
	 */
	int (*stats)(struct fid_ep *ep, struct fi_npu_stat *stats,
		     size_t *count);

	/* The index of the NPU that holds an address, or -FI_ENOENT for host
	 * memory. For that it takes no lock once it has seen the gibibyte. */
	int (*mem_device)(struct fid_domain *domain, const void *addr);
	/* Like mem_alloc, where that address is: on its NPU, or on the host. */
	int (*mem_alloc_beside)(struct fid_domain *domain, const void *addr,
				size_t len, void **buf);
	/* Between any memory of this process. It is done on return. */
	int (*mem_copy)(struct fid_domain *domain, void *to, const void *from,
			size_t len);

	/*
	 * stream is an aclrtStream of the calling thread's current context.
	 * Neither call waits. Under FI_PROGRESS_AUTO neither needs a further
	 * call to take effect.
	 */
	/* Adds value to cntr when the work queued so far on stream has
	 * finished. */
	int (*cntr_add_on_stream)(struct fid_cntr *cntr, uint64_t value,
				  void *stream);
	/* Holds work queued later on stream until cntr reaches threshold, or
	 * its error count rises. */
	int (*cntr_wait_on_stream)(struct fid_cntr *cntr, uint64_t threshold,
				   void *stream);

	/*
	 * As stats, but for the whole process: "runtime_calls",
	 * "blocking_copies", "staged_bytes", "fallbacks", and "fallback.NAME"
	 * for each slower path that has been taken. Others may follow.
	 */
	int (*costs)(struct fi_npu_stat *stats, size_t *count);

	/* Nonzero if the aligned gibibyte around an address is known to hold no
	 * device memory, now or later in the life of the process. */
	int (*mem_never_device)(const void *addr);

	/* Applies to this thread's calls of fi_trecv, on any endpoint, until it
	 * gives another, or NULL. */
	void (*recv_redirect)(struct fi_npu_redirect *redirect);
};

#ifdef __cplusplus
}
#endif

#endif /* FI_EXT_NPU_H */

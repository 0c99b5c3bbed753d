/* SPDX-License-Identifier: BSD-2-Clause OR GPL-2.0-only */
/*
 * The layer's own endpoint, which tells device memory from the host's, copies
 * it, and carries what is to stay on the devices. It makes progress by itself.
 */
#ifndef NPU_MPI_FABRIC_H
#define NPU_MPI_FABRIC_H

#include <rdma/fi_collective.h>
#include <rdma/fi_ext_npu.h>
#include <stdatomic.h>
#include <stdbool.h>

extern __attribute__((visibility("hidden"))) struct fabric {
	struct fi_npu_ops_domain *npu; /* NULL unless it is open */
	struct fid_domain *domain;
	struct fid_av *av;
	struct fid_ep *ep;
	const char *(*strerror)(int err);
} fabric;

/* Says why on stderr if it fails. */
void fabric_open(void);
void fabric_close(void);

#define GIBIBYTES ((size_t) 1 << 18)

/* -1 for each that will never hold device memory, by the low 48 bits of an
 * address. The others have 0. */
extern __attribute__((visibility("hidden")))
atomic_schar host_gibibytes[GIBIBYTES];

static inline atomic_schar *gibibyte_of(const void *addr)
{
	return &host_gibibytes[((uintptr_t) addr >> 30) % GIBIBYTES];
}

/* False if it cannot tell without a call, and for NULL. It takes one branch. */
static inline bool is_never_device(const void *addr)
{
	return (intptr_t) addr &
	       atomic_load_explicit(gibibyte_of(addr), memory_order_relaxed);
}

bool is_on_device(const void *addr);

/* The context of some operations. Whichever thread polls writes it. */
struct batch {
	atomic_uint pending;
	atomic_int err; /* the first, as a negative FI_E* */
};

void fabric_poll(void);

/* Starts an operation of a batch. Its failure is the batch's. */
#define POST(batch, operation)                             \
	do {                                               \
		ssize_t ret_;                              \
		(batch)->pending++;                        \
		while ((ret_ = (operation)) == -FI_EAGAIN) \
			fabric_poll();                     \
		if (ret_)                                  \
			batch_end_one(batch, (int) ret_);  \
	} while (0)
void batch_end_one(struct batch *batch, int err);

/* The arguments of one of the provider's collectives. */
struct collective {
	enum fi_collective_op kind;
	const void *input;
	void *result;
	size_t count;
	fi_addr_t group;
	fi_addr_t root;
	enum fi_datatype datatype;
	enum fi_op op;
};

void collective_post(const struct collective *collective, struct batch *batch);
/* Collectives may follow it at once. Returns a negative FI_E*, or 0. */
int fabric_join(struct fid_av_set *set, struct fid_mc **mc);

/* Memory on the device that holds an address, or NULL. */
void *scratch_take(const void *beside, size_t len);
void scratch_give(void *scratch);

#endif /* NPU_MPI_FABRIC_H */

/* SPDX-License-Identifier: BSD-2-Clause OR GPL-2.0-only */
/* The provider's limits, and the objects that all the others hang from. */
#ifndef NPU_H
#define NPU_H

#include "hybm/hybm.h"
#include "util/fd.h"
#include "util/lock.h"
#include "util/log.h"
#include <rdma/fi_atomic.h>
#include <rdma/fi_cm.h>
#include <rdma/fi_ext_npu.h>
#include <rdma/fi_tagged.h>

#define NPU_IOV_LIMIT	4
#define NPU_INJECT_SIZE (4 * NPU_KIB)
/* Up to this much goes in one frame, without asking the receiver. */
#define NPU_EAGER_SIZE	    (16 * NPU_KIB)
#define NPU_ATOMIC_SIZE	    (64 * NPU_KIB)
#define NPU_MAX_MSG_SIZE    ((size_t) INT64_MAX)
#define NPU_QUEUE_SIZE	    4096
#define NPU_POLLS_PER_YIELD 2048

#define NPU_COMPLETION_LEVELS                                               \
	(FI_INJECT_COMPLETE | FI_TRANSMIT_COMPLETE | FI_DELIVERY_COMPLETE | \
	 FI_MATCH_COMPLETE)
#define NPU_TX_OP_FLAGS (FI_COMPLETION | FI_INJECT | NPU_COMPLETION_LEVELS)
#define NPU_TX_CALL_FLAGS \
	(NPU_TX_OP_FLAGS | FI_REMOTE_CQ_DATA | FI_FENCE | FI_MORE)
#define NPU_RX_OP_FLAGS (FI_COMPLETION | FI_MULTI_RECV)

struct npu_fabric {
	struct fid_fabric fid;
	atomic_uint users;
};

struct npu_domain {
	struct fid_domain fid;
	/* Guards every object of the domain. */
	struct npu_lock lock;
	unsigned int
		polls; /* by the application, for the progress thread to see */
	unsigned int polls_at_event;
	struct npu_hybm *hybm;
	struct npu_ctl *ctl;
	struct npu_devices *devices;
	struct npu_list endpoints; /* that are enabled */
	struct npu_list serving; /* peers' accesses that are under way */
	struct npu_list waits; /* that drive every endpoint */
	struct npu_auto *auto_progress;

	struct npu_list entry; /* among the process's, under their own lock */
	struct npu_fabric *fabric;
	struct fid *eq;
	struct npu_options options;
	struct npu_auth_key auth_key;
	uint32_t addr_format;
	bool virtual_addresses;
	bool provider_keys;
	bool regions_keep_pages; /* FI_MR_ALLOCATED */
	unsigned int fork_count;
	atomic_uint users;
};

/* What a forked child inherits is its parent's still, and closing it there does
 * nothing. */
static inline bool npu_domain_is_inherited(const struct npu_domain *domain)
{
	return domain->fork_count != npu_fork_count();
}

/*
 * Counts a poll, and says whether to yield once the lock is dropped. Where
 * ranks outnumber cores, one that spins would use up the time of the one it
 * waits for.
 */
static inline bool npu_domain_polled(struct npu_domain *domain, bool found)
{
	domain->polls++;
	if (found)
		domain->polls_at_event = domain->polls;
	return !found && !((domain->polls - domain->polls_at_event) %
			   NPU_POLLS_PER_YIELD);
}

/* Logs why, and is the error. */
#define NPU_REFUSE(err, subsys, ...)           \
	({                                     \
		NPU_WARN(subsys, __VA_ARGS__); \
		err;                           \
	})

int npu_getinfo(uint32_t version, const char *node, const char *service,
		uint64_t flags, const struct fi_info *hints,
		struct fi_info **info);
int npu_fabric_open(struct fi_fabric_attr *attr, struct fid_fabric **fabric,
		    void *context);
int npu_domain_open(struct fid_fabric *fabric, struct fi_info *info,
		    struct fid_domain **domain, void *context);
/* Makes progress on every endpoint of the process. The caller holds no domain's
 * lock. */
void npu_domains_progress(void);
int npu_auth_key_set(struct npu_auth_key *key, const uint8_t *bytes,
		     size_t size);
int npu_query_atomic(struct fid_domain *domain, enum fi_datatype datatype,
		     enum fi_op op, struct fi_atomic_attr *attr,
		     uint64_t flags);

int npu_wait_obj_check(enum fi_wait_obj kind);

int npu_eq_open(struct fid_fabric *fabric, struct fi_eq_attr *attr,
		struct fid_eq **eq, void *context);
int npu_eq_trywait(struct fid *eq);
/* The provider posts no events, so binding an EQ only keeps it open. NULL is
 * ignored. */
void npu_eq_hold(struct fid *eq);
void npu_eq_release(struct fid *eq);

int npu_auto_start(struct npu_domain *domain);
void npu_auto_stop(struct npu_domain *domain);

extern struct fi_ops_mr npu_mr_ops;
extern struct fi_npu_ops_domain npu_ext_ops;

#endif /* NPU_H */

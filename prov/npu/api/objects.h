/* SPDX-License-Identifier: BSD-2-Clause OR GPL-2.0-only */
/* libfabric's objects, each around its part of the core. Endpoints are in ep.h.
 */
#ifndef NPU_API_OBJECTS_H
#define NPU_API_OBJECTS_H

#include "core/av.h"
#include "core/cntr.h"
#include "core/cq.h"
#include <rdma/fi_atomic.h>
#include <rdma/fi_cm.h>
#include <rdma/fi_ext_npu.h>
#include <rdma/fi_tagged.h>

struct npu_fabric {
	struct fid_fabric fid;
	atomic_uint users;
};

struct npu_fi_domain {
	struct fid_domain fid;
	struct npu_fabric *fabric;
	struct fid *eq;
	struct npu_auth_key auth_key;
	uint32_t addr_format;
	bool virtual_addresses;
	bool provider_keys;
	bool regions_keep_pages; /* FI_MR_ALLOCATED */
	atomic_uint users;
	/* Never enabled. It takes the calls of endpoints that are not, so that
	 * the fast paths need not ask. */
	struct npu_worker *idle;
	struct npu_list cntrs; /* under core.lock */
	struct npu_domain core;
};

struct npu_fi_av {
	struct fid_av fid;
	atomic_uint users;
	struct npu_av core;
};

struct npu_fi_cq {
	struct fid_cq fid;
	size_t entry_size;
	int reads_left; /* until one drives progress although there are entries
			 */
	struct npu_cq core;
	bool has_threshold;
	atomic_uint signals;
	atomic_bool signal_pending;
	char err_data[NPU_FAULT_TEXT];
};

struct npu_fi_cntr {
	struct fid_cntr fid;
	struct npu_cntr core;
	/* What the application last saw. */
	uint64_t value_seen;
	uint64_t errors_seen;
	uint64_t sum_tried; /* by fi_trywait */
	struct npu_list entry; /* in the domain's */
};

static inline struct npu_fi_domain *npu_domain_of(struct fid_domain *fid)
{
	return container_of(fid, struct npu_fi_domain, fid);
}

static inline struct npu_fi_domain *npu_domain_around(struct npu_domain *core)
{
	return container_of(core, struct npu_fi_domain, core);
}

int npu_getinfo(uint32_t version, const char *node, const char *service,
		uint64_t flags, const struct fi_info *hints,
		struct fi_info **info);
int npu_fabric_open(struct fi_fabric_attr *attr, struct fid_fabric **fabric,
		    void *context);
int npu_domain_open(struct fid_fabric *fabric, struct fi_info *info,
		    struct fid_domain **domain, void *context);
int npu_auth_key_set(struct npu_auth_key *key, const uint8_t *bytes,
		     size_t size);
int npu_query_atomic(struct fid_domain *domain, enum fi_datatype datatype,
		     enum fi_op op, struct fi_atomic_attr *attr,
		     uint64_t flags);
int npu_av_open(struct fid_domain *domain, struct fi_av_attr *attr,
		struct fid_av **av, void *context);

int npu_cq_open(struct fid_domain *domain, struct fi_cq_attr *attr,
		struct fid_cq **cq, void *context);
int npu_cq_trywait(struct fid *cq);

int npu_cntr_open(struct fid_domain *domain, struct fi_cntr_attr *attr,
		  struct fid_cntr **cntr, void *context);
int npu_cntr_trywait(struct fid *cntr);
/* Lets peers' accesses raise it. Needs its lock. */
int npu_cntr_share(struct npu_cntr *cntr);
int npu_ext_cntr_add_on_stream(struct fid_cntr *cntr, uint64_t value,
			       void *stream);
int npu_ext_cntr_wait_on_stream(struct fid_cntr *cntr, uint64_t threshold,
				void *stream);

int npu_eq_open(struct fid_fabric *fabric, struct fi_eq_attr *attr,
		struct fid_eq **eq, void *context);
int npu_eq_trywait(struct fid *eq);
/* These keep it open. NULL is ignored. */
void npu_eq_hold(struct fid *eq);
void npu_eq_release(struct fid *eq);
/*
 * An event that is to come. Until it is fulfilled or forgotten, reading the EQ
 * drives progress. NULL if memory is short.
 */
struct npu_event *npu_eq_promise(struct fid *eq);
void npu_eq_fulfil(struct fid *eq, struct npu_event *event, uint32_t type,
		   struct fid *about, int err);
/* For an object that closes: its promise, or NULL, and its unread events. */
void npu_eq_forget(struct fid *eq, struct npu_event *event, struct fid *about);

/* For CQs, counters and EQs. */
int npu_wait_obj_check(enum fi_wait_obj kind);
int npu_wait_control(struct npu_wait *wait, struct fid *fid, int command,
		     void *arg);

extern struct fi_ops_mr npu_mr_ops;
extern struct fi_npu_ops_domain npu_ext_ops;

#endif /* NPU_API_OBJECTS_H */

/* SPDX-License-Identifier: BSD-2-Clause OR GPL-2.0-only */
/* Counters. The part that peers' accesses raise lives on the control segment.
 */
#ifndef NPU_CNTR_H
#define NPU_CNTR_H

#include "npu_wait.h"

struct npu_cntr {
	struct fid_cntr fid;
	uint64_t value;
	uint64_t errors;
	struct npu_wait wait;
	uint32_t ctlseg_index; /* 0 until it counts remote accesses */
	unsigned int users;
	/* As the application last saw them. */
	uint64_t value_seen;
	uint64_t errors_seen;
	uint64_t sum_tried; /* of both, at the last fi_trywait */
};

int npu_cntr_open(struct fid_domain *domain, struct fi_cntr_attr *attr,
		  struct fid_cntr **cntr, void *context);
int npu_cntr_trywait(struct npu_cntr *cntr);
/* Gives it a board_index. Needs the domain's lock. */
int npu_cntr_share(struct npu_cntr *cntr);

/* cntr may be NULL. */
static inline void npu_cntr_count(struct npu_cntr *cntr, bool failed)
{
	if (!cntr)
		return;
	if (failed)
		cntr->errors++;
	else
		cntr->value++;
	npu_wait_signal(&cntr->wait);
}

#endif /* NPU_CNTR_H */

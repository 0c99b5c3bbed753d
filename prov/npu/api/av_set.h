/* SPDX-License-Identifier: BSD-2-Clause OR GPL-2.0-only */
/* AV sets: ordered subsets of an AV. The domain's lock guards their members. */
#ifndef NPU_API_AV_SET_H
#define NPU_API_AV_SET_H

#include "api/objects.h"
#include <rdma/fi_collective.h>

struct npu_av_set {
	struct fid_av_set fid;
	struct npu_fi_av *av;
	uint64_t salt; /* of its comm_key, or 0 */
	fi_addr_t *addrs;
	size_t count;
	size_t capacity;
	bool *is_member; /* by index in the AV */
	size_t index_count;
};

int npu_av_set_open(struct fid_av *av, struct fi_av_set_attr *attr,
		    struct fid_av_set **set, void *context);
/* NULL, with the reason logged, unless it is a set of that AV. */
const struct npu_av_set *npu_av_set_of(const struct fid_av_set *set,
				       const struct npu_fi_av *av);
/* A copy of its addresses, which the caller frees. NULL if memory is short. The
 * caller holds no lock. */
fi_addr_t *npu_av_set_list(const struct npu_av_set *set, size_t *count);

#endif /* NPU_API_AV_SET_H */

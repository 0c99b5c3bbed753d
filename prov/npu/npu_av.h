/* SPDX-License-Identifier: BSD-2-Clause OR GPL-2.0-only */
/* Address vectors. Both types are tables; inserting makes no contact. All need
 * the domain's lock. */
#ifndef NPU_AV_H
#define NPU_AV_H

#include "npu.h"

struct npu_av_entry {
	struct npu_hash_node node;
	struct npu_addr addr;
	fi_addr_t index;
	unsigned int insertions;
	unsigned int paths; /* the engines that reach it */
};

struct npu_av {
	struct fid_av fid;
	struct npu_domain *domain;
	struct npu_av_entry **entries; /* NULL where one was removed */
	size_t count;
	size_t capacity;
	size_t first_hole;
	struct npu_hash by_addr;
	size_t well_known_count;
	atomic_uint users;
};

int npu_av_open(struct fid_domain *domain, struct fi_av_attr *attr,
		struct fid_av **av, void *context);

static inline struct npu_av_entry *npu_av_entry(const struct npu_av *av,
						fi_addr_t index)
{
	return index < av->count ? av->entries[index] : NULL;
}

/* Where an endpoint is in the AV, by its address or its node:service; else
 * FI_ADDR_NOTAVAIL. */
fi_addr_t npu_av_find(struct npu_av *av, const struct npu_addr *addr);

#endif /* NPU_AV_H */

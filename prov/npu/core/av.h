/* SPDX-License-Identifier: BSD-2-Clause OR GPL-2.0-only */
/* An address vector's table. Inserting makes no contact. Any thread may call
 * these. */
#ifndef NPU_CORE_AV_H
#define NPU_CORE_AV_H

#include "core/domain.h"

struct npu_av_entry {
	struct npu_hash_node node;
	struct npu_addr addr;
	fi_addr_t index;
	unsigned int insertions;
	unsigned int paths; /* the engines that reach it */
};

struct npu_av {
	struct npu_domain *domain;
	/* How many of an fi_addr_t's top bits name a receive context. */
	unsigned int context_bits;
	struct npu_av_holder *holder; /* NULL unless it has a name */
	size_t limit; /* on the number of addresses */

	/* Workers take it only at their first use of an address. */
	pthread_mutex_t lock;
	struct npu_av_entry **entries; /* NULL where one was removed */
	size_t count;
	size_t capacity;
	size_t first_hole;
	struct npu_hash by_addr;
	size_t well_known_count;
};

void npu_av_init(struct npu_av *av, struct npu_domain *domain,
		 unsigned int context_bits);
void npu_av_destroy(struct npu_av *av);

/* Both give a copy of the entry, whose insertions say whether it is new or
 * gone. */
int npu_av_insert(struct npu_av *av, const struct npu_addr *addr,
		  struct npu_av_entry *copy);
int npu_av_remove(struct npu_av *av, fi_addr_t index,
		  struct npu_av_entry *copy);

/* Makes its index hold that address that many times, as another holder has. The
 * index must not hold another address. */
int npu_av_put(struct npu_av *av, const struct npu_av_entry *wanted);

/* False if there is none. copy may be NULL. */
bool npu_av_lookup(struct npu_av *av, fi_addr_t index,
		   struct npu_av_entry *copy);
/* Logs that there is none, and returns -FI_EINVAL. */
int npu_av_missing(fi_addr_t addr);
/* One more than the highest index so far. */
size_t npu_av_count(struct npu_av *av);
/* Where an endpoint is, by the address of any of its contexts or by its
 * node:service; else FI_ADDR_NOTAVAIL. */
fi_addr_t npu_av_find(struct npu_av *av, const struct npu_addr *addr);

/* The two parts of what fi_rx_addr has made. */
static inline fi_addr_t npu_addr_index(fi_addr_t addr, unsigned int bits)
{
	return addr << bits >> bits;
}

static inline size_t npu_addr_rx_context(fi_addr_t addr, unsigned int bits)
{
	return bits ? addr >> (64 - bits) : 0;
}

#endif /* NPU_CORE_AV_H */

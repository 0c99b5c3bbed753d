/* SPDX-License-Identifier: BSD-2-Clause OR GPL-2.0-only */
#include "core/av.h"
#include <stdlib.h>

void npu_av_init(struct npu_av *av, struct npu_domain *domain,
		 unsigned int context_bits)
{
	*av = (struct npu_av){.domain = domain,
			      .context_bits = context_bits,
			      .limit = SIZE_MAX};
	pthread_mutex_init(&av->lock, NULL);
}

void npu_av_destroy(struct npu_av *av)
{
	for (size_t i = 0; i < av->count; i++)
		free(av->entries[i]);
	free(av->entries);
	npu_hash_destroy(&av->by_addr);
	pthread_mutex_destroy(&av->lock);
}

static struct npu_av_entry *entry_at(const struct npu_av *av, fi_addr_t index)
{
	return index < av->count ? av->entries[index] : NULL;
}

static struct npu_av_entry *find(struct npu_av *av, const struct npu_addr *addr)
{
	struct npu_av_entry *entry = npu_hash_get(
		&av->by_addr, npu_addr_key(addr), struct npu_av_entry, node);

	return entry && !memcmp(&entry->addr, addr, sizeof(*addr)) ? entry :
								     NULL;
}

static fi_addr_t lowest_hole(struct npu_av *av)
{
	while (entry_at(av, av->first_hole))
		av->first_hole++;
	return av->first_hole;
}

static struct npu_av_entry *add(struct npu_av *av, const struct npu_addr *addr,
				fi_addr_t index)
{
	size_t capacity = npu_max(64, 2 * index);
	struct npu_av_entry *entry, **entries;

	if (index >= av->limit) {
		NPU_WARN(FI_LOG_AV,
			 "the shared AV is full at %zu addresses: create it "
			 "with a larger count\n",
			 av->limit);
		return NULL;
	}
	if (index >= av->capacity) {
		entries = realloc(av->entries, capacity * sizeof(*entries));
		if (!entries)
			return NULL;
		av->entries = entries;
		av->capacity = capacity;
	}
	entry = malloc(sizeof(*entry));
	if (!entry)
		return NULL;
	*entry = (struct npu_av_entry){.addr = *addr, .index = index};
	while (av->count <= index)
		av->entries[av->count++] = NULL;
	av->entries[index] = entry;
	av->well_known_count += npu_addr_is_well_known(addr);
	npu_hash_insert(&av->by_addr, &entry->node, npu_addr_key(addr));
	return entry;
}

static void drop(struct npu_av *av, struct npu_av_entry *entry)
{
	av->entries[entry->index] = NULL;
	av->first_hole = npu_min(av->first_hole, entry->index);
	av->well_known_count -= npu_addr_is_well_known(&entry->addr);
	npu_hash_remove(&av->by_addr, &entry->node);
	free(entry);
}

static bool may_be_here(const struct npu_addr *addr)
{
	struct npu_addr ours = {.host = npu_host_id()};

	return npu_addr_may_share_host(&ours, addr);
}

int npu_av_insert(struct npu_av *av, const struct npu_addr *addr,
		  struct npu_av_entry *copy)
{
	bool same_host = may_be_here(addr);
	struct npu_av_entry *entry;
	unsigned int paths;

	if (!same_host && npu_addr_is_loopback(addr))
		return NPU_REFUSE(-FI_EHOSTUNREACH, FI_LOG_AV,
				  "%s is on another host but listens only on "
				  "loopback: see FI_NPU_IFACE there\n",
				  npu_addr_text(addr).str);
	paths = npu_hybm_paths(av->domain->hybm, addr, same_host);
	pthread_mutex_lock(&av->lock);
	/* fi_av(3) asks for the lowest index that is free. */
	entry = find(av, addr) ?: add(av, addr, lowest_hole(av));
	if (entry) {
		entry->paths = paths;
		entry->insertions++;
		*copy = *entry;
	}
	pthread_mutex_unlock(&av->lock);
	return entry ? 0 : -FI_ENOMEM;
}

int npu_av_missing(fi_addr_t addr)
{
	return NPU_REFUSE(-FI_EINVAL, FI_LOG_AV,
			  "address %llu is not in the AV\n",
			  (unsigned long long) addr);
}

int npu_av_remove(struct npu_av *av, fi_addr_t index, struct npu_av_entry *copy)
{
	struct npu_av_entry *entry;

	pthread_mutex_lock(&av->lock);
	entry = entry_at(av, index);
	if (!entry) {
		pthread_mutex_unlock(&av->lock);
		return npu_av_missing(index);
	}
	entry->insertions--;
	*copy = *entry;
	if (!entry->insertions)
		drop(av, entry);
	pthread_mutex_unlock(&av->lock);
	return 0;
}

int npu_av_put(struct npu_av *av, const struct npu_av_entry *wanted)
{
	const struct npu_addr *addr = &wanted->addr;
	unsigned int paths =
		npu_hybm_paths(av->domain->hybm, addr, may_be_here(addr));
	struct npu_av_entry *entry;
	int ret;

	pthread_mutex_lock(&av->lock);
	entry = entry_at(av, wanted->index) ?: add(av, addr, wanted->index);
	ret = entry ? 0 : -FI_ENOMEM;
	if (entry) {
		entry->paths = paths;
		entry->insertions = wanted->insertions;
		if (!entry->insertions)
			drop(av, entry);
	}
	pthread_mutex_unlock(&av->lock);
	return ret;
}

bool npu_av_lookup(struct npu_av *av, fi_addr_t index,
		   struct npu_av_entry *copy)
{
	const struct npu_av_entry *entry;

	pthread_mutex_lock(&av->lock);
	entry = entry_at(av, index);
	if (entry && copy)
		*copy = *entry;
	pthread_mutex_unlock(&av->lock);
	return entry;
}

size_t npu_av_count(struct npu_av *av)
{
	size_t count;

	pthread_mutex_lock(&av->lock);
	count = av->count;
	pthread_mutex_unlock(&av->lock);
	return count;
}

fi_addr_t npu_av_find(struct npu_av *av, const struct npu_addr *addr)
{
	struct npu_addr first = npu_addr_context(addr, 0), place;
	struct npu_av_entry *entry;
	fi_addr_t index;

	pthread_mutex_lock(&av->lock);
	entry = find(av, &first);
	if (!entry && av->well_known_count) {
		place = npu_addr_place(&first);
		entry = find(av, &place);
	}
	index = entry ? entry->index : FI_ADDR_NOTAVAIL;
	pthread_mutex_unlock(&av->lock);
	return index;
}

/* SPDX-License-Identifier: BSD-2-Clause OR GPL-2.0-only */
#include "npu_av.h"
#include "npu_name.h"
#include "npu_nosys.h"
#include "npu_peer.h"
#include <stdio.h>
#include <stdlib.h>

NPU_NOSYS(int, av_insertsym, struct fid_av *av, const char *node, size_t nodes,
	  const char *service, size_t services, fi_addr_t *fi_addr,
	  uint64_t flags, void *context)
NPU_NOSYS(int, av_set, struct fid_av *av, struct fi_av_set_attr *attr,
	  struct fid_av_set **set, void *context)

static struct npu_av *av_of(struct fid *fid)
{
	return container_of(fid, struct npu_av, fid.fid);
}

static struct npu_av_entry *find(struct npu_av *av, const struct npu_addr *addr)
{
	struct npu_av_entry *entry = npu_hash_get(
		&av->by_addr, npu_addr_key(addr), struct npu_av_entry, node);

	return entry && !memcmp(&entry->addr, addr, sizeof(*addr)) ? entry :
								     NULL;
}

fi_addr_t npu_av_find(struct npu_av *av, const struct npu_addr *addr)
{
	struct npu_av_entry *entry = find(av, addr);
	struct npu_addr place;

	if (!entry && av->well_known_count) {
		place = npu_addr_place(addr);
		entry = find(av, &place);
	}
	return entry ? entry->index : FI_ADDR_NOTAVAIL;
}

static int check_reachable(const struct npu_addr *ours,
			   const struct npu_addr *addr)
{
	if (npu_addr_may_share_host(ours, addr) || !npu_addr_is_loopback(addr))
		return 0;
	return NPU_REFUSE(-FI_EHOSTUNREACH, FI_LOG_AV,
			  "%s is on another host but listens only on loopback: "
			  "see FI_NPU_IFACE there\n",
			  npu_addr_text(addr).str);
}

/* The lowest that is free, as fi_av(3) asks. */
static int find_index(struct npu_av *av, fi_addr_t *index)
{
	size_t capacity = npu_max(64, 2 * av->capacity);
	struct npu_av_entry **entries;

	while (npu_av_entry(av, av->first_hole))
		av->first_hole++;
	*index = av->first_hole;
	if (*index < av->capacity)
		return 0;
	entries = realloc(av->entries, capacity * sizeof(*entries));
	if (!entries)
		return -FI_ENOMEM;
	av->entries = entries;
	av->capacity = capacity;
	return 0;
}

static int insert_one(struct npu_av *av, const struct npu_addr *ours,
		      const struct npu_addr *addr, fi_addr_t *index)
{
	struct npu_av_entry *entry = find(av, addr);
	int ret;

	if (entry) {
		entry->insertions++;
		*index = entry->index;
		return 0;
	}
	ret = check_reachable(ours, addr);
	if (!ret)
		ret = find_index(av, index);
	if (ret)
		return ret;
	entry = malloc(sizeof(*entry));
	if (!entry)
		return -FI_ENOMEM;
	*entry = (struct npu_av_entry){
		.addr = *addr,
		.index = *index,
		.insertions = 1,
		.paths = npu_hybm_paths(av->domain->hybm, addr,
					npu_addr_may_share_host(ours, addr)),
	};
	av->entries[*index] = entry;
	av->count = npu_max(av->count, *index + 1);
	av->well_known_count += npu_addr_is_well_known(addr);
	npu_hash_insert(&av->by_addr, &entry->node, npu_addr_key(addr));
	npu_peers_note_insert(av, entry);
	return 0;
}

static int av_insert(struct fid_av *fid, const void *addrs, size_t count,
		     fi_addr_t *indices, uint64_t flags, void *context)
{
	struct npu_addr addr, ours = {.host = npu_host_id()};
	int *errors = flags & FI_SYNC_ERR ? context : NULL;
	struct npu_av *av = av_of(&fid->fid);
	uint32_t format = av->domain->addr_format;
	size_t size = npu_name_size(format);
	int inserted = 0, ret;
	fi_addr_t index;

	if (flags & ~(FI_MORE | FI_SYNC_ERR))
		return NPU_REFUSE(
			-FI_EBADFLAGS, FI_LOG_AV,
			"fi_av_insert takes only FI_MORE and FI_SYNC_ERR\n");
	if (count && (!addrs || (flags & FI_SYNC_ERR && !errors)))
		return NPU_REFUSE(-FI_EINVAL, FI_LOG_AV,
				  "the addresses, or the array for "
				  "FI_SYNC_ERR, are NULL\n");
	npu_lock_control(&av->domain->lock);
	for (size_t i = 0; i < count; i++) {
		ret = npu_name_read(format, (const char *) addrs + i * size,
				    size, &addr);
		if (!ret)
			ret = insert_one(av, &ours, &addr, &index);
		inserted += !ret;
		if (indices)
			indices[i] = ret ? FI_ADDR_NOTAVAIL : index;
		if (errors)
			errors[i] = -ret;
	}
	npu_unlock_control(&av->domain->lock);
	return inserted;
}

static int av_insertsvc(struct fid_av *fid, const char *node,
			const char *service, fi_addr_t *index, uint64_t flags,
			void *context)
{
	uint32_t format = av_of(&fid->fid)->domain->addr_format;
	struct npu_addr addr;
	char name[sizeof(addr)];

	if (!node || !service)
		return NPU_REFUSE(
			-FI_EINVAL, FI_LOG_AV,
			"fi_av_insertsvc needs a node and a service\n");
	if (!npu_addr_resolve(node, service, "", false, &addr) &&
	    !npu_name_check(format, &addr)) {
		npu_name_write(format, &addr, name, sizeof(name));
		return av_insert(fid, name, 1, index, flags, context);
	}
	if (index)
		*index = FI_ADDR_NOTAVAIL;
	if (flags & FI_SYNC_ERR && context)
		*(int *) context = FI_EADDRNOTAVAIL;
	return 0;
}

static int remove_one(struct npu_av *av, fi_addr_t index)
{
	struct npu_av_entry *entry = npu_av_entry(av, index);

	if (!entry)
		return NPU_REFUSE(-FI_EINVAL, FI_LOG_AV,
				  "address %llu is not in the AV\n",
				  (unsigned long long) index);
	if (--entry->insertions)
		return 0;
	av->entries[index] = NULL;
	av->first_hole = npu_min(av->first_hole, index);
	av->well_known_count -= npu_addr_is_well_known(&entry->addr);
	npu_hash_remove(&av->by_addr, &entry->node);
	npu_peers_note_remove(av, entry);
	free(entry);
	return 0;
}

static int av_remove(struct fid_av *fid, fi_addr_t *indices, size_t count,
		     uint64_t flags)
{
	struct npu_av *av = av_of(&fid->fid);
	int ret = 0;

	if (flags || (count && !indices))
		return NPU_REFUSE(
			-FI_EINVAL, FI_LOG_AV,
			"fi_av_remove takes addresses and no flags\n");
	npu_lock_control(&av->domain->lock);
	for (size_t i = 0; i < count; i++) {
		if (remove_one(av, indices[i]))
			ret = -FI_EINVAL;
	}
	npu_unlock_control(&av->domain->lock);
	return ret;
}

static int av_lookup(struct fid_av *fid, fi_addr_t index, void *addr,
		     size_t *len)
{
	struct npu_av *av = av_of(&fid->fid);
	struct npu_av_entry *entry;

	npu_lock_control(&av->domain->lock);
	entry = npu_av_entry(av, index);
	if (entry)
		*len = npu_name_write(av->domain->addr_format, &entry->addr,
				      addr, addr ? *len : 0);
	npu_unlock_control(&av->domain->lock);
	return entry ? 0 : -FI_EINVAL;
}

static const char *av_straddr(struct fid_av *fid, const void *bytes, char *buf,
			      size_t *len)
{
	uint32_t format = av_of(&fid->fid)->domain->addr_format;
	struct npu_addr addr = {0};

	/* A bad one is printed too, as far as it can be read. */
	npu_name_read(format, bytes, npu_name_size(format), &addr);
	*len = (size_t) npu_addr_print(&addr, buf, buf ? *len : 0) + 1;
	return buf;
}

static int av_close(struct fid *fid)
{
	struct npu_av *av = av_of(fid);

	if (npu_domain_is_inherited(av->domain))
		return 0;
	if (av->users)
		return NPU_REFUSE(-FI_EBUSY, FI_LOG_AV,
				  "the AV is still bound to an endpoint\n");
	for (size_t i = 0; i < av->count; i++)
		free(av->entries[i]);
	free(av->entries);
	npu_hash_destroy(&av->by_addr);
	av->domain->users--;
	free(av);
	return 0;
}

static struct fi_ops av_fid_ops = {
	.size = sizeof(struct fi_ops),
	.close = av_close,
	.bind = npu_no_bind,
	.control = npu_no_control,
	.ops_open = npu_no_ops_open,
};

static struct fi_ops_av av_ops = {
	.size = sizeof(struct fi_ops_av),
	.insert = av_insert,
	.insertsvc = av_insertsvc,
	.insertsym = no_av_insertsym,
	.remove = av_remove,
	.lookup = av_lookup,
	.straddr = av_straddr,
	.av_set = no_av_set,
};

int npu_av_open(struct fid_domain *domain, struct fi_av_attr *attr,
		struct fid_av **opened, void *context)
{
	struct npu_av *av;

	if (!attr || attr->type > FI_AV_TABLE)
		return NPU_REFUSE(-FI_EINVAL, FI_LOG_AV,
				  "attr is NULL, or has an unknown type\n");
	if (attr->name || attr->rx_ctx_bits || attr->flags & ~FI_SYMMETRIC)
		return npu_nosys("an AV that is named, asynchronous or for "
				 "scalable endpoints");
	av = calloc(1, sizeof(*av));
	if (!av)
		return -FI_ENOMEM;
	if (attr->type == FI_AV_UNSPEC)
		attr->type = FI_AV_TABLE;
	av->fid = (struct fid_av){{FI_CLASS_AV, context, &av_fid_ops}, &av_ops};
	av->domain = container_of(domain, struct npu_domain, fid);
	av->domain->users++;
	*opened = &av->fid;
	return 0;
}

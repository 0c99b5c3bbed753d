/* SPDX-License-Identifier: BSD-2-Clause OR GPL-2.0-only */
#include "api/av_set.h"
#include "api/name.h"
#include "api/nosys.h"
#include "core/av_change.h"
#include <stdio.h>
#include <stdlib.h>

NPU_NOSYS(int, av_insertsym, struct fid_av *av, const char *node, size_t nodes,
	  const char *service, size_t services, fi_addr_t *fi_addr,
	  uint64_t flags, void *context)

/* An fi_addr_t keeps its other bits for the index. */
#define CONTEXT_BITS_MAX 32

static struct npu_fi_av *av_of(struct fid *fid)
{
	return container_of(fid, struct npu_fi_av, fid.fid);
}

static uint32_t format_of(struct fid_av *fid)
{
	return npu_domain_around(av_of(&fid->fid)->core.domain)->addr_format;
}

static int insert_one(struct npu_av *av, const struct npu_addr *addr,
		      fi_addr_t *index)
{
	struct npu_av_entry entry;
	int ret = npu_av_insert(av, addr, &entry);

	if (ret)
		return ret;
	npu_av_inserted(av, &entry);
	*index = entry.index;
	return 0;
}

static int av_insert(struct fid_av *fid, const void *addrs, size_t count,
		     fi_addr_t *indices, uint64_t flags, void *context)
{
	struct npu_addr addr;
	int *errors = flags & FI_SYNC_ERR ? context : NULL;
	struct npu_av *av = &av_of(&fid->fid)->core;
	uint32_t format = format_of(fid);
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
	ret = npu_av_change_begin(av);
	if (ret)
		return ret;
	for (size_t i = 0; i < count; i++) {
		ret = npu_name_read(format, (const char *) addrs + i * size,
				    size, &addr);
		if (!ret)
			ret = insert_one(av, &addr, &index);
		inserted += !ret;
		if (indices)
			indices[i] = ret ? FI_ADDR_NOTAVAIL : index;
		if (errors)
			errors[i] = -ret;
	}
	npu_av_change_end(av);
	return inserted;
}

static int av_insertsvc(struct fid_av *fid, const char *node,
			const char *service, fi_addr_t *index, uint64_t flags,
			void *context)
{
	uint32_t format = format_of(fid);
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
	struct npu_av_entry entry;
	int ret = npu_av_remove(av, npu_addr_index(index, av->context_bits),
				&entry);

	if (!ret)
		npu_av_removed(av, &entry);
	return ret;
}

static int av_remove(struct fid_av *fid, fi_addr_t *indices, size_t count,
		     uint64_t flags)
{
	struct npu_av *av = &av_of(&fid->fid)->core;
	int ret;

	if (flags || (count && !indices))
		return NPU_REFUSE(
			-FI_EINVAL, FI_LOG_AV,
			"fi_av_remove takes addresses and no flags\n");
	ret = npu_av_change_begin(av);
	if (ret)
		return ret;
	for (size_t i = 0; i < count; i++) {
		if (remove_one(av, indices[i]))
			ret = -FI_EINVAL;
	}
	npu_av_change_end(av);
	return ret;
}

static int av_lookup(struct fid_av *fid, fi_addr_t index, void *addr,
		     size_t *len)
{
	struct npu_av *av = &av_of(&fid->fid)->core;
	struct npu_av_entry entry;

	if (!npu_av_lookup(av, npu_addr_index(index, av->context_bits), &entry))
		return -FI_EINVAL;
	*len = npu_name_write(format_of(fid), &entry.addr, addr,
			      addr ? *len : 0);
	return 0;
}

static const char *av_straddr(struct fid_av *fid, const void *bytes, char *buf,
			      size_t *len)
{
	uint32_t format = format_of(fid);
	struct npu_addr addr = {0};

	/* A bad one is printed too, as far as it can be read. */
	npu_name_read(format, bytes, npu_name_size(format), &addr);
	*len = (size_t) npu_addr_print(&addr, buf, buf ? *len : 0) + 1;
	return buf;
}

static int av_close(struct fid *fid)
{
	struct npu_fi_av *av = av_of(fid);

	if (npu_domain_is_inherited(av->core.domain))
		return 0;
	if (av->users)
		return NPU_REFUSE(
			-FI_EBUSY, FI_LOG_AV,
			"the AV is still bound to an endpoint, or has a set\n");
	npu_av_unshare(&av->core);
	npu_av_destroy(&av->core);
	npu_domain_around(av->core.domain)->users--;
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
	.av_set = npu_av_set_open,
};

int npu_av_open(struct fid_domain *domain, struct fi_av_attr *attr,
		struct fid_av **opened, void *context)
{
	struct npu_fi_av *av;
	int ret;

	if (!attr || attr->type > FI_AV_TABLE ||
	    (unsigned int) attr->rx_ctx_bits > CONTEXT_BITS_MAX)
		return NPU_REFUSE(
			-FI_EINVAL, FI_LOG_AV,
			"attr is NULL, or has an unknown type or more "
			"than %d rx_ctx_bits\n",
			CONTEXT_BITS_MAX);
	if (attr->flags & ~(FI_SYMMETRIC | FI_READ))
		return npu_nosys(
			"an AV with flags other than FI_SYMMETRIC and FI_READ");
	if (attr->flags & FI_READ && !attr->name)
		return NPU_REFUSE(-FI_EINVAL, FI_LOG_AV,
				  "an AV with FI_READ needs a name\n");
	av = calloc(1, sizeof(*av));
	if (!av)
		return -FI_ENOMEM;
	if (attr->type == FI_AV_UNSPEC)
		attr->type = FI_AV_TABLE;
	av->fid = (struct fid_av){{FI_CLASS_AV, context, &av_fid_ops}, &av_ops};
	npu_av_init(&av->core, &npu_domain_of(domain)->core,
		    (unsigned int) attr->rx_ctx_bits);
	ret = attr->name ? npu_av_share(&av->core, attr) : 0;
	if (ret) {
		npu_av_destroy(&av->core);
		free(av);
		return ret;
	}
	npu_domain_of(domain)->users++;
	*opened = &av->fid;
	return 0;
}

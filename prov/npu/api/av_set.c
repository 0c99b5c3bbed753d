/* SPDX-License-Identifier: BSD-2-Clause OR GPL-2.0-only */
#include "api/av_set.h"
#include "api/nosys.h"
#include "util/copy.h"
#include <stdlib.h>

/* Every set serves every collective, so these change nothing. */
#define KIND_FLAGS                                                     \
	(FI_BARRIER_SET | FI_BROADCAST_SET | FI_ALLTOALL_SET |         \
	 FI_ALLREDUCE_SET | FI_ALLGATHER_SET | FI_REDUCE_SCATTER_SET | \
	 FI_REDUCE_SET | FI_SCATTER_SET | FI_GATHER_SET)

static struct npu_av_set *set_of(struct fid_av_set *fid)
{
	return container_of(fid, struct npu_av_set, fid);
}

const struct npu_av_set *npu_av_set_of(const struct fid_av_set *fid,
				       const struct npu_fi_av *av)
{
	const struct npu_av_set *set = (const struct npu_av_set *) fid;

	if (fid && fid->fid.fclass == FI_CLASS_AV_SET && set->av == av)
		return set;
	NPU_WARN(FI_LOG_AV, "the AV set is NULL, or of another AV\n");
	return NULL;
}

static pthread_mutex_t *lock_of(const struct npu_av_set *set)
{
	return &set->av->core.domain->lock;
}

fi_addr_t *npu_av_set_list(const struct npu_av_set *set, size_t *count)
{
	fi_addr_t *addrs;

	npu_guard(lock_of(set));
	*count = set->count;
	addrs = calloc(*count + 1, sizeof(*addrs));
	if (addrs)
		npu_copy(addrs, set->addrs, *count * sizeof(*addrs));
	return addrs;
}

static size_t index_of(const struct npu_av_set *set, fi_addr_t addr)
{
	return npu_addr_index(addr, set->av->core.context_bits);
}

static bool has(const struct npu_av_set *set, fi_addr_t addr)
{
	size_t index = index_of(set, addr);

	return index < set->index_count && set->is_member[index];
}

/* For that many members, with indexes below index_count. */
static int make_room(struct npu_av_set *set, size_t count, size_t index_count)
{
	fi_addr_t *addrs;
	bool *flags;

	if (count > set->capacity) {
		count = npu_max(count, 2 * set->capacity);
		addrs = reallocarray(set->addrs, count, sizeof(*addrs));
		if (!addrs)
			return -FI_ENOMEM;
		set->addrs = addrs;
		set->capacity = count;
	}
	if (index_count > set->index_count) {
		index_count = npu_max(index_count, 2 * set->index_count);
		flags = realloc(set->is_member, index_count);
		if (!flags)
			return -FI_ENOMEM;
		memset(flags + set->index_count, 0,
		       index_count - set->index_count);
		set->is_member = flags;
		set->index_count = index_count;
	}
	return 0;
}

static void append(struct npu_av_set *set, fi_addr_t addr)
{
	set->addrs[set->count++] = addr;
	set->is_member[index_of(set, addr)] = true;
}

static int set_insert(struct fid_av_set *fid, fi_addr_t addr)
{
	struct npu_av_set *set = set_of(fid);
	int ret;

	npu_guard(lock_of(set));
	if (!npu_av_lookup(&set->av->core, index_of(set, addr), NULL))
		return npu_av_missing(addr);
	if (has(set, addr))
		return NPU_REFUSE(-FI_EINVAL, FI_LOG_AV,
				  "address %llu is in the set already\n",
				  (unsigned long long) addr);
	ret = make_room(set, set->count + 1, index_of(set, addr) + 1);
	if (!ret)
		append(set, addr);
	return ret;
}

/* Closes up behind those that are members no longer. */
static void compact(struct npu_av_set *set)
{
	size_t kept = 0;

	for (size_t i = 0; i < set->count; i++) {
		if (has(set, set->addrs[i]))
			set->addrs[kept++] = set->addrs[i];
	}
	set->count = kept;
}

static int set_remove(struct fid_av_set *fid, fi_addr_t addr)
{
	struct npu_av_set *set = set_of(fid);

	npu_guard(lock_of(set));
	if (!has(set, addr))
		return NPU_REFUSE(-FI_EINVAL, FI_LOG_AV,
				  "address %llu is not in the set\n",
				  (unsigned long long) addr);
	set->is_member[index_of(set, addr)] = false;
	compact(set);
	return 0;
}

static int set_union(struct fid_av_set *fid, const struct fid_av_set *src)
{
	struct npu_av_set *set = set_of(fid);
	const struct npu_av_set *other = npu_av_set_of(src, set->av);
	int ret;

	npu_guard(lock_of(set));
	if (!other)
		return -FI_EINVAL;
	ret = make_room(set, set->count + other->count, other->index_count);
	for (size_t i = 0; !ret && i < other->count; i++) {
		if (!has(set, other->addrs[i]))
			append(set, other->addrs[i]);
	}
	return ret;
}

static int filter(struct fid_av_set *fid, const struct fid_av_set *src,
		  bool keeps_common)
{
	struct npu_av_set *set = set_of(fid);
	const struct npu_av_set *other = npu_av_set_of(src, set->av);

	npu_guard(lock_of(set));
	if (!other)
		return -FI_EINVAL;
	for (size_t i = 0; i < set->count; i++)
		set->is_member[index_of(set, set->addrs[i])] =
			has(other, set->addrs[i]) == keeps_common;
	compact(set);
	return 0;
}

static int set_intersect(struct fid_av_set *fid, const struct fid_av_set *src)
{
	return filter(fid, src, true);
}

static int set_diff(struct fid_av_set *fid, const struct fid_av_set *src)
{
	return filter(fid, src, false);
}

/* fi_join_collective only compares it. */
static int set_addr(struct fid_av_set *fid, fi_addr_t *coll_addr)
{
	*coll_addr = (uintptr_t) fid;
	return 0;
}

static int set_close(struct fid *fid)
{
	struct npu_av_set *set = container_of(fid, struct npu_av_set, fid.fid);

	set->av->users--;
	free(set->addrs);
	free(set->is_member);
	free(set);
	return 0;
}

static struct fi_ops set_fid_ops = {
	.size = sizeof(struct fi_ops),
	.close = set_close,
	.bind = npu_no_bind,
	.control = npu_no_control,
	.ops_open = npu_no_ops_open,
};

static struct fi_ops_av_set set_ops = {
	.size = sizeof(struct fi_ops_av_set),
	.set_union = set_union,
	.intersect = set_intersect,
	.diff = set_diff,
	.insert = set_insert,
	.remove = set_remove,
	.addr = set_addr,
};

/* With those of the range that are in the AV. */
static int fill(struct npu_av_set *set, fi_addr_t first, fi_addr_t last,
		uint64_t stride)
{
	struct npu_av *av = &set->av->core;
	size_t end = npu_av_count(av), index = index_of(set, first);
	fi_addr_t context = first - index;
	int ret = 0;

	if (last - index_of(set, last) != context)
		return NPU_REFUSE(
			-FI_EINVAL, FI_LOG_AV,
			"start_addr and end_addr name different contexts\n");
	stride = npu_min(stride, end);
	for (; index <= index_of(set, last) && index < end && !ret;
	     index += stride) {
		if (npu_av_lookup(av, index, NULL))
			ret = set_insert(&set->fid, context + index);
	}
	return ret;
}

static int check_attr(const struct fi_av_set_attr *attr)
{
	if (!attr)
		return NPU_REFUSE(-FI_EINVAL, FI_LOG_AV, "attr is NULL\n");
	if (attr->flags & ~(FI_UNIVERSE | KIND_FLAGS))
		return NPU_REFUSE(
			-FI_EBADFLAGS, FI_LOG_AV,
			"an AV set takes FI_UNIVERSE and the flags of "
			"the collectives\n");
	if (attr->comm_key_size && !attr->comm_key)
		return NPU_REFUSE(-FI_EINVAL, FI_LOG_AV, "comm_key is NULL\n");
	if (!(attr->flags & FI_UNIVERSE) &&
	    (attr->start_addr > attr->end_addr ||
	     (attr->end_addr == FI_ADDR_NOTAVAIL &&
	      attr->start_addr != FI_ADDR_NOTAVAIL)))
		return NPU_REFUSE(
			-FI_EINVAL, FI_LOG_AV,
			"start_addr and end_addr are no range, and not "
			"both FI_ADDR_NOTAVAIL\n");
	return 0;
}

int npu_av_set_open(struct fid_av *av, struct fi_av_set_attr *attr,
		    struct fid_av_set **opened, void *context)
{
	int ret = check_attr(attr);
	struct npu_av_set *set = ret ? NULL : calloc(1, sizeof(*set));

	if (!set)
		return ret ?: -FI_ENOMEM;
	set->fid = (struct fid_av_set){{FI_CLASS_AV_SET, context, &set_fid_ops},
				       &set_ops};
	set->av = container_of(av, struct npu_fi_av, fid);
	set->av->users++;
	if (attr->comm_key_size)
		set->salt = npu_hash_bytes(attr->comm_key, attr->comm_key_size);
	ret = attr->flags & FI_UNIVERSE ?
		      fill(set, 0, index_of(set, FI_ADDR_NOTAVAIL), 1) :
		      fill(set, attr->start_addr, attr->end_addr,
			   attr->stride ?: 1);
	if (ret)
		set_close(&set->fid.fid);
	else
		*opened = &set->fid;
	return ret;
}

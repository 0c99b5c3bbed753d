/* SPDX-License-Identifier: BSD-2-Clause OR GPL-2.0-only */
/* Memory regions. A region is a slice, and its descriptor is the slice's id. */
#include "api/nosys.h"
#include "core/trigger.h"
#include "hybm/slice.h"
#include "proto/access.h"
#include "util/memcheck.h"
#include <stdlib.h>

#define ACCESS_FLAGS                                               \
	(FI_SEND | FI_RECV | FI_READ | FI_WRITE | FI_REMOTE_READ | \
	 FI_REMOTE_WRITE | FI_COLLECTIVE)
/* All of these are hints or promises that change nothing here. */
#define REGISTER_FLAGS \
	(FI_RMA_EVENT | FI_HMEM_DEVICE_ONLY | FI_HMEM_HOST_ALLOC | FI_MORE)

/* Valgrind walks a range byte by byte, and longer ones are mostly reserves. */
#define MARKED_MAX NPU_GIB

struct npu_mr {
	struct fid_mr fid;
	struct npu_domain *domain;
	struct npu_slice *slice;
	struct npu_cntr *cntr;
	uint64_t origin;
};

static struct npu_mr *mr_of(struct fid *fid)
{
	return container_of(fid, struct npu_mr, fid.fid);
}

/* Adoption moves pages, which no worker may be writing to meanwhile. */
static bool pause_for_adoption(struct npu_domain *domain)
{
	bool adopts = npu_feature_enabled(&domain->options, NPU_FEATURE_ADOPT);

	if (adopts)
		npu_domain_pause(domain);
	return adopts;
}

static void unbind_counter(struct npu_cntr *cntr)
{
	npu_lock(&cntr->wait.lock);
	if (!--cntr->region_count)
		npu_cntr_abandon(cntr, "its last region has closed");
	npu_unlock(&cntr->wait.lock);
	cntr->users--;
}

static int mr_close(struct fid *fid)
{
	struct npu_mr *mr = mr_of(fid);
	struct npu_domain *domain = mr->domain;
	bool is_paused;

	if (npu_domain_is_inherited(domain))
		return 0;
	npu_slice_close(domain->hybm, mr->slice);
	npu_target_abort(domain, npu_slice_id(mr->slice));
	npu_slice_await_peers(domain->hybm, mr->slice);
	is_paused = pause_for_adoption(domain);
	npu_slice_free(domain->hybm, mr->slice);
	if (is_paused)
		npu_domain_resume(domain);
	if (mr->cntr)
		unbind_counter(mr->cntr);
	npu_domain_around(domain)->users--;
	free(mr);
	return 0;
}

static int bind_counter(struct npu_mr *mr, struct npu_cntr *cntr)
{
	int ret;

	if (mr->cntr)
		return mr->cntr == cntr ?
			       0 :
			       NPU_REFUSE(-FI_EINVAL, FI_LOG_MR,
					  "the region has a counter already\n");
	ret = npu_cntr_share(cntr);
	if (ret)
		return ret;
	mr->cntr = cntr;
	cntr->users++;
	cntr->region_count++;
	/* A write can come through any endpoint. */
	npu_wait_add_domain(&cntr->wait);
	npu_slice_set_counter(mr->domain->hybm, mr->slice, cntr->remote_index);
	return 0;
}

static int mr_bind(struct fid *fid, struct fid *bfid, uint64_t flags)
{
	struct npu_cntr *cntr =
		&container_of(bfid, struct npu_fi_cntr, fid.fid)->core;
	struct npu_mr *mr = mr_of(fid);
	int ret;

	/* Every endpoint of the domain serves every region. */
	if (bfid &&
	    (bfid->fclass == FI_CLASS_EP || bfid->fclass == FI_CLASS_SEP ||
	     bfid->fclass == FI_CLASS_RX_CTX))
		return 0;
	if (!bfid || bfid->fclass != FI_CLASS_CNTR ||
	    cntr->wait.domain != mr->domain)
		return NPU_REFUSE(-FI_EINVAL, FI_LOG_MR,
				  "only an endpoint or a counter of its domain "
				  "can be bound to a region\n");
	if (flags != FI_REMOTE_WRITE)
		return NPU_REFUSE(
			-FI_EBADFLAGS, FI_LOG_MR,
			"a region's counter counts FI_REMOTE_WRITE alone\n");
	npu_lock(&cntr->wait.lock);
	ret = bind_counter(mr, cntr);
	npu_unlock(&cntr->wait.lock);
	return ret;
}

static int get_raw_key(const struct npu_mr *mr, struct fi_mr_raw_attr *attr)
{
	bool fits = *attr->key_size >= sizeof(mr->fid.key);

	*attr->key_size = sizeof(mr->fid.key);
	if (!fits)
		return -FI_ETOOSMALL;
	*attr->base_addr = mr->origin;
	memcpy(attr->raw_key, &mr->fid.key, sizeof(mr->fid.key));
	return 0;
}

static int mr_control(struct fid *fid, int command, void *arg)
{
	switch (command) {
	case FI_ENABLE:
		return 0;
	case FI_GET_RAW_MR:
		return get_raw_key(mr_of(fid), arg);
	default:
		return npu_no_control(fid, command, arg);
	}
}

static struct fi_ops mr_fid_ops = {
	.size = sizeof(struct fi_ops),
	.close = mr_close,
	.bind = mr_bind,
	.control = mr_control,
	.ops_open = npu_no_ops_open,
};

static int check_range(const struct iovec *iov)
{
	if (iov->iov_len > UINTPTR_MAX - (uintptr_t) iov->iov_base)
		return NPU_REFUSE(
			-FI_EINVAL, FI_LOG_MR,
			"the region wraps around the address space\n");
	return 0;
}

static int check_attr(const struct npu_fi_domain *domain,
		      const struct fi_mr_attr *attr, uint64_t flags)
{
	uint32_t api = domain->fabric->fid.api_version;

	/* First, as some flags change what mr_iov points at. */
	if (flags & ~REGISTER_FLAGS)
		return NPU_REFUSE(
			-FI_EBADFLAGS, FI_LOG_MR,
			"no support for the registration flags %#llx\n",
			(unsigned long long) (flags & ~REGISTER_FLAGS));
	if (!attr || attr->iov_count != 1 || !attr->mr_iov)
		return NPU_REFUSE(-FI_EINVAL, FI_LOG_MR,
				  "a region is one buffer\n");
	if (attr->access & ~ACCESS_FLAGS || attr->offset)
		return NPU_REFUSE(
			-FI_EINVAL, FI_LOG_MR,
			"access has unknown bits, or offset is not 0\n");
	if (FI_VERSION_GE(api, FI_VERSION(1, 5)) && attr->auth_key_size)
		return npu_nosys("an auth_key for a single region");
	if (FI_VERSION_GE(api, FI_VERSION(1, 9)) &&
	    attr->iface != FI_HMEM_SYSTEM)
		return NPU_REFUSE(-FI_ENOSYS, FI_LOG_MR,
				  "iface %d is another vendor's; register "
				  "Ascend memory as FI_HMEM_SYSTEM\n",
				  attr->iface);
	return check_range(attr->mr_iov);
}

static struct npu_slice_attr slice_attr(const struct npu_fi_domain *domain,
					const struct fi_mr_attr *attr)
{
	struct npu_slice_attr slice = {
		.addr = attr->mr_iov->iov_base,
		.len = attr->mr_iov->iov_len,
		.access = attr->access,
		.origin = domain->virtual_addresses ?
				  (uintptr_t) attr->mr_iov->iov_base :
				  0,
		.may_be_remapped = !domain->regions_keep_pages,
		.key = attr->requested_key,
		.key_kind =
			domain->provider_keys ? NPU_KEY_IS_ID : NPU_KEY_GIVEN,
	};

	/* fi_mr(3): requested_key is ignored without remote access. */
	if (!domain->provider_keys &&
	    !(attr->access & (FI_REMOTE_READ | FI_REMOTE_WRITE)))
		slice.key_kind = NPU_KEY_NONE;
	return slice;
}

/* From now on peers may write to it at any time, unseen by this process. */
static void mark_writable(const struct npu_local *local)
{
	if (local->access & FI_REMOTE_WRITE && local->memory == NPU_MEM_HOST &&
	    local->len <= MARKED_MAX)
		npu_mark_initialized(local->addr, local->len);
}

static int mr_regattr(struct fid *fid, const struct fi_mr_attr *attr,
		      uint64_t flags, struct fid_mr **opened)
{
	struct npu_fi_domain *domain =
		container_of(fid, struct npu_fi_domain, fid.fid);
	int ret = check_attr(domain, attr, flags);
	struct npu_slice_attr slice;
	struct npu_mr *mr;
	bool is_paused;

	if (ret)
		return ret;
	mr = calloc(1, sizeof(*mr));
	if (!mr)
		return -FI_ENOMEM;
	slice = slice_attr(domain, attr);
	is_paused = pause_for_adoption(&domain->core);
	ret = npu_slice_register(domain->core.hybm, &slice, &mr->slice);
	if (is_paused)
		npu_domain_resume(&domain->core);
	if (ret) {
		free(mr);
		return ret;
	}
	mark_writable(&mr->slice->local);
	mr->fid.fid = (struct fid){FI_CLASS_MR, attr->context, &mr_fid_ops};
	mr->fid.mem_desc = (void *) (uintptr_t) npu_slice_id(mr->slice);
	mr->fid.key =
		domain->provider_keys ? npu_slice_id(mr->slice) : slice.key;
	mr->domain = &domain->core;
	mr->origin = slice.origin;
	domain->users++;
	*opened = &mr->fid;
	return 0;
}

static int mr_regv(struct fid *fid, const struct iovec *iov, size_t count,
		   uint64_t access, uint64_t offset, uint64_t key,
		   uint64_t flags, struct fid_mr **mr, void *context)
{
	struct fi_mr_attr attr = {.mr_iov = iov,
				  .iov_count = count,
				  .access = access,
				  .offset = offset,
				  .requested_key = key,
				  .context = context};

	return mr_regattr(fid, &attr, flags, mr);
}

static int mr_reg(struct fid *fid, const void *buf, size_t len, uint64_t access,
		  uint64_t offset, uint64_t key, uint64_t flags,
		  struct fid_mr **mr, void *context)
{
	struct iovec iov = {(void *) buf, len};

	return mr_regv(fid, &iov, 1, access, offset, key, flags, mr, context);
}

struct fi_ops_mr npu_mr_ops = {
	.size = sizeof(struct fi_ops_mr),
	.reg = mr_reg,
	.regv = mr_regv,
	.regattr = mr_regattr,
};

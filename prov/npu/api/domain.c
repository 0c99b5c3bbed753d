/* SPDX-License-Identifier: BSD-2-Clause OR GPL-2.0-only */
#include "api/collective.h"
#include "api/info.h"
#include "api/nosys.h"
#include "api/trigger.h"
#include "coll/team.h"
#include "core/progress.h"
#include "proto/protocols.h"
#include <stdlib.h>

NPU_NOSYS(int, poll_open, struct fid_domain *domain, struct fi_poll_attr *attr,
	  struct fid_poll **pollset)

static int domain_endpoint(struct fid_domain *domain, struct fi_info *info,
			   struct fid_ep **ep, void *context)
{
	return npu_ep_create(npu_domain_of(domain), info, FI_CLASS_EP, context,
			     ep);
}

static int domain_scalable_ep(struct fid_domain *domain, struct fi_info *info,
			      struct fid_ep **sep, void *context)
{
	return npu_ep_create(npu_domain_of(domain), info, FI_CLASS_SEP, context,
			     sep);
}

static int domain_endpoint2(struct fid_domain *domain, struct fi_info *info,
			    struct fid_ep **ep, uint64_t flags, void *context)
{
	return flags ? npu_nosys("fi_endpoint2 with flags") :
		       domain_endpoint(domain, info, ep, context);
}

static int domain_ops_open(struct fid *fid, const char *name, uint64_t flags,
			   void **ops, void *context)
{
	if (!name || strcmp(name, FI_NPU_DOMAIN_OPS) != 0)
		return npu_no_ops_open(fid, name, flags, ops, context);
	if (flags)
		return NPU_REFUSE(-FI_EBADFLAGS, FI_LOG_DOMAIN,
				  "fi_open_ops takes no flags\n");
	*ops = &npu_ext_ops;
	return 0;
}

/* It hears of the joins of endpoints that have no EQ of their own. */
static int domain_bind(struct fid *fid, struct fid *bfid, uint64_t flags)
{
	struct npu_fi_domain *domain =
		container_of(fid, struct npu_fi_domain, fid.fid);

	if (!bfid || bfid->fclass != FI_CLASS_EQ || domain->eq)
		return NPU_REFUSE(-FI_EINVAL, FI_LOG_DOMAIN,
				  "only one EQ can be bound to a domain\n");
	if (flags)
		return npu_nosys("asynchronous memory registration");
	npu_eq_hold(bfid);
	domain->eq = bfid;
	return 0;
}

static void domain_stop(struct npu_fi_domain *domain)
{
	npu_auto_stop(&domain->core);
	if (domain->idle)
		npu_worker_free(domain->idle);
	npu_domain_stop(&domain->core);
}

static void domain_free(struct npu_fi_domain *domain)
{
	if (domain->core.devices)
		npu_devices_close(domain->core.devices);
	free(domain);
}

static int domain_close(struct fid *fid)
{
	struct npu_fi_domain *domain =
		container_of(fid, struct npu_fi_domain, fid.fid);

	if (npu_domain_is_inherited(&domain->core)) {
		domain->fabric->users--;
		return 0;
	}
	if (domain->users)
		return NPU_REFUSE(-FI_EBUSY, FI_LOG_DOMAIN,
				  "the domain still has %u open objects\n",
				  domain->users);
	domain_stop(domain);
	domain->fabric->users--;
	npu_eq_release(domain->eq);
	domain_free(domain);
	return 0;
}

static struct fi_ops domain_fid_ops = {
	.size = sizeof(struct fi_ops),
	.close = domain_close,
	.bind = domain_bind,
	.control = npu_work_control,
	.ops_open = domain_ops_open,
};

static struct fi_ops_domain domain_ops = {
	.size = sizeof(struct fi_ops_domain),
	.av_open = npu_av_open,
	.cq_open = npu_cq_open,
	.endpoint = domain_endpoint,
	.scalable_ep = domain_scalable_ep,
	.cntr_open = npu_cntr_open,
	.poll_open = no_poll_open,
	.stx_ctx = npu_stx_open,
	.srx_ctx = npu_srx_open,
	.query_atomic = npu_query_atomic,
	.query_collective = npu_query_collective,
	.endpoint2 = domain_endpoint2,
};

int npu_auth_key_set(struct npu_auth_key *key, const uint8_t *bytes,
		     size_t size)
{
	if (!size)
		return 0;
	if (!bytes || size > sizeof(key->bytes))
		return NPU_REFUSE(-FI_EINVAL, FI_LOG_DOMAIN,
				  "auth_key is NULL or longer than %zu bytes\n",
				  sizeof(key->bytes));
	*key = (struct npu_auth_key){.size = size};
	memcpy(key->bytes, bytes, size);
	return 0;
}

static void register_protocols(void)
{
	npu_protocol_register(&npu_core_protocol);
	npu_protocols_register();
	npu_protocol_register(&npu_group_protocol);
	npu_protocol_register(&npu_team_protocol);
}

static int domain_start(struct npu_fi_domain *domain,
			const struct fi_info *info)
{
	static pthread_once_t once = PTHREAD_ONCE_INIT;
	const struct fi_domain_attr *attr = info->domain_attr;
	struct npu_domain *core = &domain->core;
	int ret = npu_options_read(&core->options);

	if (!ret)
		ret = npu_devices_open(&core->options, attr->name,
				       &core->devices);
	if (!ret)
		ret = npu_info_check(info, core);
	if (!ret)
		ret = npu_auth_key_set(&domain->auth_key, attr->auth_key,
				       attr->auth_key_size);
	if (ret)
		return ret;

	pthread_once(&once, register_protocols);
	ret = npu_domain_start(core);
	if (!ret) {
		domain->idle = npu_worker_new(core);
		ret = domain->idle ? 0 : -FI_ENOMEM;
	}
	if (!ret && attr->data_progress == FI_PROGRESS_AUTO)
		ret = npu_auto_start(core);
	if (ret)
		domain_stop(domain);
	return ret;
}

int npu_domain_open(struct fid_fabric *fabric, struct fi_info *info,
		    struct fid_domain **opened, void *context)
{
	const struct fi_domain_attr *attr = info ? info->domain_attr : NULL;
	struct npu_fi_domain *domain;
	int ret;

	if (!attr)
		return NPU_REFUSE(-FI_EINVAL, FI_LOG_DOMAIN,
				  "info has no domain_attr\n");
	domain = npu_alloc_apart(sizeof(*domain));
	if (!domain)
		return -FI_ENOMEM;
	domain->fid =
		(struct fid_domain){{FI_CLASS_DOMAIN, context, &domain_fid_ops},
				    &domain_ops,
				    &npu_mr_ops};
	domain->fabric = container_of(fabric, struct npu_fabric, fid);
	npu_list_init(&domain->cntrs);
	domain->addr_format = info->addr_format;
	domain->virtual_addresses =
		attr->mr_mode & (NPU_MR_BASIC | FI_MR_VIRT_ADDR);
	domain->provider_keys = attr->mr_mode & (NPU_MR_BASIC | FI_MR_PROV_KEY);
	domain->regions_keep_pages =
		attr->mr_mode & (NPU_MR_BASIC | FI_MR_ALLOCATED);
	ret = domain_start(domain, info);
	if (ret) {
		domain_free(domain);
		return ret;
	}
	domain->fabric->users++;
	*opened = &domain->fid;
	return 0;
}

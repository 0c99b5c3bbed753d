/* SPDX-License-Identifier: BSD-2-Clause OR GPL-2.0-only */
#include "npu_av.h"
#include "npu_ep.h"
#include "npu_info.h"
#include "npu_nosys.h"
#include <stdlib.h>

NPU_NOSYS(int, scalable_ep, struct fid_domain *domain, struct fi_info *info,
	  struct fid_ep **sep, void *context)
NPU_NOSYS(int, poll_open, struct fid_domain *domain, struct fi_poll_attr *attr,
	  struct fid_poll **pollset)
NPU_NOSYS(int, stx_context, struct fid_domain *domain, struct fi_tx_attr *attr,
	  struct fid_stx **stx, void *context)
NPU_NOSYS(int, srx_context, struct fid_domain *domain, struct fi_rx_attr *attr,
	  struct fid_ep **srx, void *context)
NPU_NOSYS(int, query_collective, struct fid_domain *domain,
	  enum fi_collective_op op, struct fi_collective_attr *attr,
	  uint64_t flags)

/* Taken before any domain's lock. A domain stays open while it is listed. */
static pthread_mutex_t domains_lock = PTHREAD_MUTEX_INITIALIZER;
static struct npu_list domains = {&domains, &domains};

/* They are the parent's to run, and the lock's holder may not have come along.
 */
static void forget_domains_in_child(void)
{
	pthread_mutex_init(&domains_lock, NULL);
	npu_list_init(&domains);
}

static void install_fork_handler(void)
{
	pthread_atfork(NULL, NULL, forget_domains_in_child);
}

static void list_domain(struct npu_domain *domain)
{
	static pthread_once_t once = PTHREAD_ONCE_INIT;

	pthread_once(&once, install_fork_handler);
	pthread_mutex_lock(&domains_lock);
	npu_list_append(&domains, &domain->entry);
	pthread_mutex_unlock(&domains_lock);
}

static void unlist_domain(struct npu_domain *domain)
{
	pthread_mutex_lock(&domains_lock);
	npu_list_remove(&domain->entry);
	pthread_mutex_unlock(&domains_lock);
}

void npu_domains_progress(void)
{
	struct npu_domain *domain;
	struct npu_ep *ep;

	pthread_mutex_lock(&domains_lock);
	npu_list_foreach (domain, &domains, entry) {
		npu_lock_control(&domain->lock);
		npu_list_foreach (ep, &domain->endpoints, entry)
			npu_ep_progress(ep);
		npu_unlock_control(&domain->lock);
	}
	pthread_mutex_unlock(&domains_lock);
}

static int domain_endpoint2(struct fid_domain *domain, struct fi_info *info,
			    struct fid_ep **ep, uint64_t flags, void *context)
{
	return flags ? npu_nosys("fi_endpoint2 with flags") :
		       npu_ep_open(domain, info, ep, context);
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

/* Every control operation is synchronous, so the EQ will hear nothing. */
static int domain_bind(struct fid *fid, struct fid *bfid, uint64_t flags)
{
	struct npu_domain *domain =
		container_of(fid, struct npu_domain, fid.fid);

	if (!bfid || bfid->fclass != FI_CLASS_EQ || domain->eq)
		return NPU_REFUSE(-FI_EINVAL, FI_LOG_DOMAIN,
				  "only one EQ can be bound to a domain\n");
	if (flags)
		return npu_nosys("asynchronous memory registration");
	npu_eq_hold(bfid);
	domain->eq = bfid;
	return 0;
}

static void domain_free(struct npu_domain *domain)
{
	npu_auto_stop(domain);
	if (domain->hybm)
		npu_hybm_close(domain->hybm);
	if (domain->ctl)
		npu_ctl_close(domain->ctl);
	if (domain->devices)
		npu_devices_close(domain->devices);
	npu_lock_destroy(&domain->lock);
	free(domain);
}

static int domain_close(struct fid *fid)
{
	struct npu_domain *domain =
		container_of(fid, struct npu_domain, fid.fid);

	if (npu_domain_is_inherited(domain)) {
		domain->fabric->users--;
		return 0;
	}
	if (domain->users)
		return NPU_REFUSE(-FI_EBUSY, FI_LOG_DOMAIN,
				  "the domain still has %u open objects\n",
				  domain->users);
	unlist_domain(domain);
	domain->fabric->users--;
	npu_eq_release(domain->eq);
	domain_free(domain);
	return 0;
}

static struct fi_ops domain_fid_ops = {
	.size = sizeof(struct fi_ops),
	.close = domain_close,
	.bind = domain_bind,
	.control = npu_no_control,
	.ops_open = domain_ops_open,
};

static struct fi_ops_domain domain_ops = {
	.size = sizeof(struct fi_ops_domain),
	.av_open = npu_av_open,
	.cq_open = npu_cq_open,
	.endpoint = npu_ep_open,
	.scalable_ep = no_scalable_ep,
	.cntr_open = npu_cntr_open,
	.poll_open = no_poll_open,
	.stx_ctx = no_stx_context,
	.srx_ctx = no_srx_context,
	.query_atomic = npu_query_atomic,
	.query_collective = no_query_collective,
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

static int domain_start(struct npu_domain *domain, const struct fi_info *info)
{
	const struct fi_domain_attr *attr = info->domain_attr;
	int ret = npu_options_read(&domain->options);

	if (!ret)
		ret = npu_devices_open(&domain->options, attr->name,
				       &domain->devices);
	if (!ret)
		ret = npu_info_check(info, domain);
	if (!ret)
		ret = npu_auth_key_set(&domain->auth_key, attr->auth_key,
				       attr->auth_key_size);
	if (ret)
		return ret;

	npu_links_prepare(&domain->options);
	ret = npu_ctl_open(&domain->options, &domain->devices->home.id,
			   &domain->ctl);
	if (ret)
		return ret;
	npu_links_serve(domain->ctl);
	ret = npu_hybm_open(&domain->options, domain->devices, domain->ctl,
			    &domain->hybm);
	if (ret)
		return ret;
	return attr->data_progress == FI_PROGRESS_AUTO ?
		       npu_auto_start(domain) :
		       0;
}

int npu_domain_open(struct fid_fabric *fabric, struct fi_info *info,
		    struct fid_domain **opened, void *context)
{
	const struct fi_domain_attr *attr = info ? info->domain_attr : NULL;
	struct npu_domain *domain;
	int ret;

	if (!attr)
		return NPU_REFUSE(-FI_EINVAL, FI_LOG_DOMAIN,
				  "info has no domain_attr\n");
	domain = calloc(1, sizeof(*domain));
	if (!domain)
		return -FI_ENOMEM;
	domain->fid =
		(struct fid_domain){{FI_CLASS_DOMAIN, context, &domain_fid_ops},
				    &domain_ops,
				    &npu_mr_ops};
	domain->fabric = container_of(fabric, struct npu_fabric, fid);
	domain->fork_count = npu_fork_count();
	npu_lock_init(&domain->lock,
		      attr->threading == FI_THREAD_DOMAIN &&
			      attr->data_progress != FI_PROGRESS_AUTO);
	domain->addr_format = info->addr_format;
	domain->virtual_addresses =
		attr->mr_mode & (NPU_MR_BASIC | FI_MR_VIRT_ADDR);
	domain->provider_keys = attr->mr_mode & (NPU_MR_BASIC | FI_MR_PROV_KEY);
	domain->regions_keep_pages =
		attr->mr_mode & (NPU_MR_BASIC | FI_MR_ALLOCATED);
	npu_list_init(&domain->endpoints);
	npu_list_init(&domain->serving);
	npu_list_init(&domain->waits);
	ret = domain_start(domain, info);
	if (ret) {
		domain_free(domain);
		return ret;
	}
	list_domain(domain);
	domain->fabric->users++;
	*opened = &domain->fid;
	return 0;
}

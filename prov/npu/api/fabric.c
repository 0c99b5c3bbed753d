/* SPDX-License-Identifier: BSD-2-Clause OR GPL-2.0-only */
#include "api/info.h"
#include "api/nosys.h"
#include <stdlib.h>
#include <strings.h>

NPU_NOSYS(int, passive_ep, struct fid_fabric *fabric, struct fi_info *info,
	  struct fid_pep **pep, void *context)
NPU_NOSYS(int, wait_open, struct fid_fabric *fabric, struct fi_wait_attr *attr,
	  struct fid_wait **waitset)

static int fabric_domain2(struct fid_fabric *fabric, struct fi_info *info,
			  struct fid_domain **domain, uint64_t flags,
			  void *context)
{
	return flags ? npu_nosys("fi_domain2 with flags") :
		       npu_domain_open(fabric, info, domain, context);
}

static int fabric_trywait(struct fid_fabric *fabric, struct fid **fids,
			  int count)
{
	int ret = 0;

	for (int i = 0; i < count && !ret; i++) {
		switch (fids[i]->fclass) {
		case FI_CLASS_CQ:
			ret = npu_cq_trywait(fids[i]);
			break;
		case FI_CLASS_CNTR:
			ret = npu_cntr_trywait(fids[i]);
			break;
		case FI_CLASS_EQ:
			ret = npu_eq_trywait(fids[i]);
			break;
		default:
			ret = NPU_REFUSE(
				-FI_EINVAL, FI_LOG_FABRIC,
				"fi_trywait takes CQs, counters and EQs\n");
		}
	}
	return ret;
}

static int fabric_close(struct fid *fid)
{
	struct npu_fabric *fabric =
		container_of(fid, struct npu_fabric, fid.fid);

	if (fabric->users)
		return NPU_REFUSE(-FI_EBUSY, FI_LOG_FABRIC,
				  "the fabric still has domains or EQs\n");
	free(fabric);
	return 0;
}

static struct fi_ops fabric_fid_ops = {
	.size = sizeof(struct fi_ops),
	.close = fabric_close,
	.bind = npu_no_bind,
	.control = npu_no_control,
	.ops_open = npu_no_ops_open,
};

static struct fi_ops_fabric fabric_ops = {
	.size = sizeof(struct fi_ops_fabric),
	.domain = npu_domain_open,
	.passive_ep = no_passive_ep,
	.eq_open = npu_eq_open,
	.wait_open = no_wait_open,
	.trywait = fabric_trywait,
	.domain2 = fabric_domain2,
};

int npu_fabric_open(struct fi_fabric_attr *attr, struct fid_fabric **opened,
		    void *context)
{
	struct npu_fabric *fabric;

	if (attr->name && strcasecmp(attr->name, NPU_FABRIC_NAME) != 0)
		return NPU_REFUSE(-FI_ENODATA, FI_LOG_FABRIC,
				  "there is no fabric \"%s\"\n", attr->name);
	fabric = calloc(1, sizeof(*fabric));
	if (!fabric)
		return -FI_ENOMEM;
	fabric->fid.fid =
		(struct fid){FI_CLASS_FABRIC, context, &fabric_fid_ops};
	fabric->fid.ops = &fabric_ops;
	fabric->fid.api_version = attr->api_version;
	*opened = &fabric->fid;
	return 0;
}

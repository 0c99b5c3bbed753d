/* SPDX-License-Identifier: BSD-2-Clause OR GPL-2.0-only */
#include "endpoint.h"
#include <rdma/fi_cm.h>
#include <sched.h>
#include <stdlib.h>
#include <string.h>

struct endpoint endpoint;

static char last_error[256];

void endpoint_check(const char *call, ssize_t ret)
{
	if (ret < 0)
		job_fail("%s: %s", call, fi_strerror((int) -ret));
}

static int find(const char *domain, uint64_t caps, struct fi_info **info)
{
	struct fi_info *hints = fi_allocinfo();
	int ret;

	if (!hints)
		return -FI_ENOMEM;
	hints->caps = FI_MSG | FI_TAGGED | FI_RMA | FI_ATOMIC | caps;
	if (caps & STREAM_CAPS)
		hints->domain_attr->data_progress = FI_PROGRESS_AUTO;
	hints->domain_attr->mr_mode = FI_MR_ALLOCATED;
	hints->fabric_attr->prov_name = tool_format("npu");
	hints->domain_attr->name = domain ? tool_format("%s", domain) : NULL;
	ret = fi_getinfo(FI_VERSION(1, 17), NULL, NULL, 0, hints, info);
	fi_freeinfo(hints);
	return ret;
}

int endpoint_find(const char *domain, struct fi_info **info)
{
	return find(domain, 0, info);
}

struct fid_cntr *endpoint_counter(void)
{
	struct fi_cntr_attr attr = {.wait_obj = FI_WAIT_UNSPEC};
	struct fid_cntr *cntr;

	MUST(fi_cntr_open, endpoint.domain, &attr, &cntr, NULL);
	return cntr;
}

void endpoint_open_with(const char *domain, uint64_t caps)
{
	struct fi_cq_attr cq_attr = {.format = FI_CQ_FORMAT_CONTEXT};
	struct fi_av_attr av_attr = {.type = FI_AV_TABLE};

	endpoint_check("fi_getinfo", find(domain, caps, &endpoint.info));
	MUST(fi_fabric, endpoint.info->fabric_attr, &endpoint.fabric, NULL);
	MUST(fi_domain, endpoint.fabric, endpoint.info, &endpoint.domain, NULL);
	MUST(fi_open_ops, &endpoint.domain->fid, FI_NPU_DOMAIN_OPS, 0,
	     (void **) &endpoint.npu, NULL);
	MUST(fi_av_open, endpoint.domain, &av_attr, &endpoint.av, NULL);
	MUST(fi_cq_open, endpoint.domain, &cq_attr, &endpoint.cq, NULL);
	MUST(fi_endpoint, endpoint.domain, endpoint.info, &endpoint.ep, NULL);
	MUST(fi_ep_bind, endpoint.ep, &endpoint.av->fid, 0);
	MUST(fi_ep_bind, endpoint.ep, &endpoint.cq->fid, FI_TRANSMIT | FI_RECV);
	if (caps & FI_RMA_EVENT) {
		endpoint.arrivals = endpoint_counter();
		MUST(fi_ep_bind, endpoint.ep, &endpoint.arrivals->fid,
		     FI_REMOTE_WRITE);
	}
	MUST(fi_enable, endpoint.ep);
	job_idle = caps & STREAM_CAPS ? NULL : endpoint_progress;
}

void endpoint_open(const char *domain)
{
	endpoint_open_with(domain, 0);
}

void endpoint_join(void)
{
	char name[FI_NAME_MAX], *names = tool_calloc(job_size, sizeof(name));
	size_t len = sizeof(name);

	MUST(fi_getname, &endpoint.ep->fid, name, &len);
	job_allgather(name, len, names);
	if (fi_av_insert(endpoint.av, names, job_size, NULL, 0, NULL) !=
	    (int) job_size)
		job_fail("fi_av_insert refused an address");
	free(names);
}

void endpoint_close(void)
{
	job_idle = NULL;
	MUST(fi_close, &endpoint.ep->fid);
	if (endpoint.arrivals)
		MUST(fi_close, &endpoint.arrivals->fid);
	endpoint.arrivals = NULL;
	MUST(fi_close, &endpoint.cq->fid);
	MUST(fi_close, &endpoint.av->fid);
	MUST(fi_close, &endpoint.domain->fid);
	MUST(fi_close, &endpoint.fabric->fid);
	fi_freeinfo(endpoint.info);
}

void endpoint_progress(void)
{
	fi_cq_read(endpoint.cq, NULL, 0);
}

int endpoint_wait(void)
{
	struct fi_cq_err_entry entry = {0};
	ssize_t ret;

	while ((ret = fi_cq_read(endpoint.cq, &entry, 1)) == -FI_EAGAIN)
		sched_yield();
	if (ret == 1)
		return 0;
	MUST(fi_cq_readerr, endpoint.cq, &entry, 0);
	fi_cq_strerror(endpoint.cq, entry.prov_errno, entry.err_data,
		       last_error, sizeof(last_error));
	return entry.err;
}

void endpoint_finish(const char *what)
{
	int err = endpoint_wait();

	if (err)
		job_fail("%s: %s (%s)", what, fi_strerror(err), last_error);
}

uint64_t endpoint_bytes(const char *path)
{
	struct fi_npu_stat stats[64];
	size_t count = sizeof(stats) / sizeof(*stats);

	MUST(endpoint.npu->stats, endpoint.ep, stats, &count);
	while (count--) {
		if (!strcmp(stats[count].name, path))
			return stats[count].value;
	}
	return 0;
}

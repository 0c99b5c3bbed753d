/* SPDX-License-Identifier: BSD-2-Clause OR GPL-2.0-only */
#include "station.h"
#include <rdma/fi_cm.h>
#include <sched.h>
#include <stdlib.h>
#include <string.h>

struct station station;

static char last_error[256];

void station_check(const char *call, ssize_t ret)
{
	if (ret < 0)
		crew_fail("%s: %s", call, fi_strerror((int) -ret));
}

int station_find(const char *domain, struct fi_info **info)
{
	struct fi_info *hints = fi_allocinfo();
	int ret;

	if (!hints)
		return -FI_ENOMEM;
	hints->caps = FI_MSG | FI_TAGGED | FI_RMA | FI_ATOMIC;
	hints->domain_attr->mr_mode = FI_MR_ALLOCATED;
	hints->fabric_attr->prov_name = tool_format("npu");
	hints->domain_attr->name = domain ? tool_format("%s", domain) : NULL;
	ret = fi_getinfo(FI_VERSION(1, 17), NULL, NULL, 0, hints, info);
	fi_freeinfo(hints);
	return ret;
}

void station_open(const char *domain)
{
	struct fi_cq_attr cq_attr = {.format = FI_CQ_FORMAT_CONTEXT};
	struct fi_av_attr av_attr = {.type = FI_AV_TABLE};

	station_check("fi_getinfo", station_find(domain, &station.info));
	MUST(fi_fabric, station.info->fabric_attr, &station.fabric, NULL);
	MUST(fi_domain, station.fabric, station.info, &station.domain, NULL);
	MUST(fi_open_ops, &station.domain->fid, FI_NPU_DOMAIN_OPS, 0,
	     (void **) &station.npu, NULL);
	MUST(fi_av_open, station.domain, &av_attr, &station.av, NULL);
	MUST(fi_cq_open, station.domain, &cq_attr, &station.cq, NULL);
	MUST(fi_endpoint, station.domain, station.info, &station.ep, NULL);
	MUST(fi_ep_bind, station.ep, &station.av->fid, 0);
	MUST(fi_ep_bind, station.ep, &station.cq->fid, FI_TRANSMIT | FI_RECV);
	MUST(fi_enable, station.ep);
	crew_idle = station_progress;
}

void station_join(void)
{
	char name[FI_NAME_MAX], *names = tool_calloc(crew_count, sizeof(name));
	size_t len = sizeof(name);

	MUST(fi_getname, &station.ep->fid, name, &len);
	crew_gather(name, len, names);
	if (fi_av_insert(station.av, names, crew_count, NULL, 0, NULL) !=
	    (int) crew_count)
		crew_fail("fi_av_insert refused an address");
	free(names);
}

void station_close(void)
{
	crew_idle = NULL;
	MUST(fi_close, &station.ep->fid);
	MUST(fi_close, &station.cq->fid);
	MUST(fi_close, &station.av->fid);
	MUST(fi_close, &station.domain->fid);
	MUST(fi_close, &station.fabric->fid);
	fi_freeinfo(station.info);
}

void station_progress(void)
{
	fi_cq_read(station.cq, NULL, 0);
}

int station_wait(void)
{
	struct fi_cq_err_entry entry = {0};
	ssize_t ret;

	while ((ret = fi_cq_read(station.cq, &entry, 1)) == -FI_EAGAIN)
		sched_yield();
	if (ret == 1)
		return 0;
	MUST(fi_cq_readerr, station.cq, &entry, 0);
	fi_cq_strerror(station.cq, entry.prov_errno, entry.err_data, last_error,
		       sizeof(last_error));
	return entry.err;
}

void station_finish(const char *what)
{
	int err = station_wait();

	if (err)
		crew_fail("%s: %s (%s)", what, fi_strerror(err), last_error);
}

uint64_t station_bytes(const char *path)
{
	struct fi_npu_stat stats[64];
	size_t count = sizeof(stats) / sizeof(*stats);

	MUST(station.npu->stats, station.ep, stats, &count);
	while (count--) {
		if (!strcmp(stats[count].name, path))
			return stats[count].value;
	}
	return 0;
}

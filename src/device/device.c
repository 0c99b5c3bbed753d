/* SPDX-License-Identifier: BSD-2-Clause OR GPL-2.0-only */
/* Picks the back end, and says which devices reach each other. */
#include "device/backend.h"
#include "util/log.h"
#include <stdio.h>

/* A2 servers with more devices than this join them in separate meshes. */
#define A2_MESH_SIZE 8

/* In order of preference. */
static const struct npu_backend *const backends[] = {
	&npu_ascend_backend,
	&npu_host_backend,
};

static bool is_allowed(const struct npu_backend *backend,
		       const struct npu_options *options)
{
	return options->backend == NPU_BACKEND_AUTO ||
	       options->backend == backend->choice;
}

static int list_devices(const struct npu_options *options,
			struct npu_device_desc *descs,
			const struct npu_backend **backend)
{
	bool demanded = options->backend != NPU_BACKEND_AUTO;
	int count = -FI_ENODEV;

	for (size_t i = 0; i < count_of(backends) && count < 0; i++) {
		*backend = backends[i];
		if (is_allowed(backends[i], options))
			count = backends[i]->list(demanded, descs);
	}
	return count;
}

int npu_device_list(const struct npu_options *options,
		    struct npu_device_desc *descs)
{
	const struct npu_backend *backend;
	int count = list_devices(options, descs, &backend);

	return count < 0 ? 0 : count;
}

int npu_device_open(const struct npu_options *options, const char *name,
		    struct npu_device **device)
{
	struct npu_device_desc descs[NPU_DEVICES_MAX];
	const struct npu_backend *backend;
	int count = list_devices(options, descs, &backend);

	if (count < 0)
		return count;
	for (int i = 0; i < count; i++) {
		if (!name || !strcmp(name, descs[i].name))
			return backend->open(&descs[i], device);
	}
	NPU_WARN(FI_LOG_DOMAIN, "no device is named \"%s\"\n",
		 name ? name : "");
	return -FI_ENODEV;
}

void npu_device_explain(const struct npu_options *options, char *buf,
			size_t len)
{
	bool demanded = options->backend != NPU_BACKEND_AUTO;

	snprintf(buf, len, "FI_NPU_BACKEND rules out device runtimes");
	for (size_t i = 0; i < count_of(backends); i++) {
		if (backends[i]->explain && is_allowed(backends[i], options))
			backends[i]->explain(demanded, buf, len);
	}
}

bool npu_device_same_server(const struct npu_device_id *a,
			    const struct npu_device_id *b, bool same_host)
{
	return same_host && a->server == b->server &&
	       a->superpod == b->superpod;
}

bool npu_device_can_map(const struct npu_device_id *a,
			const struct npu_device_id *b, bool same_host)
{
	if (a->soc == NPU_SOC_NONE || a->soc != b->soc)
		return false;
	if (!npu_device_same_server(a, b, same_host))
		return npu_device_spans_servers(a) &&
		       a->superpod == b->superpod;
	return a->soc != NPU_SOC_A2 ||
	       a->physical / A2_MESH_SIZE == b->physical / A2_MESH_SIZE;
}

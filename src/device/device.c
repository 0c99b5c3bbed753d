/* SPDX-License-Identifier: BSD-2-Clause OR GPL-2.0-only */
/* Picks the back end, and says which devices reach each other. */
#include "device/backend.h"
#include "util/log.h"
#include <stdarg.h>
#include <stdio.h>
#include <strings.h>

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

const struct npu_backend *npu_device_backend(const struct npu_options *options)
{
	for (size_t i = 0; i < count_of(backends); i++) {
		if (backends[i]->locate && is_allowed(backends[i], options))
			return backends[i];
	}
	return NULL;
}

static int list_devices(const struct npu_options *options,
			struct npu_device_desc *descs,
			const struct npu_backend **backend)
{
	bool demanded = options->backend != NPU_BACKEND_AUTO;
	int count = -FI_ENODEV, current;

	for (size_t i = 0; i < count_of(backends) && count < 0; i++) {
		*backend = backends[i];
		if (is_allowed(backends[i], options))
			count = backends[i]->count(demanded);
	}
	current = count > 0 && (*backend)->current ? (*backend)->current() : -1;
	if (current >= 0 && current < count)
		(*backend)->describe(current, descs++);
	for (int index = 0; index < count; index++) {
		if (index != current)
			(*backend)->describe(index, descs++);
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

int npu_device_find(const struct npu_options *options, const char *name,
		    struct npu_device_desc *desc,
		    const struct npu_backend **backend)
{
	struct npu_device_desc descs[NPU_DEVICES_MAX];
	int count = list_devices(options, descs, backend);

	if (count < 0)
		return count;
	for (int i = 0; i < count; i++) {
		if (!name || !strcasecmp(name, descs[i].name)) {
			*desc = descs[i];
			return 0;
		}
	}
	/* It was on offer before the runtime was loaded. */
	npu_host_backend.describe(0, desc);
	if (name && !strcasecmp(name, desc->name) &&
	    is_allowed(&npu_host_backend, options))
		return 0;
	NPU_WARN(FI_LOG_DOMAIN, "no device is named \"%s\"\n",
		 name ? name : "");
	return -FI_ENODEV;
}

int npu_device_describe(const struct npu_options *options, const char *name,
			struct npu_device_desc *desc)
{
	const struct npu_backend *backend;

	return npu_device_find(options, name, desc, &backend);
}

int npu_device_open(const struct npu_options *options, const char *name,
		    struct npu_device **device)
{
	const struct npu_backend *backend;
	struct npu_device_desc desc;
	int ret = npu_device_find(options, name, &desc, &backend);

	if (ret)
		return ret;
	if (desc.index < 0)
		return npu_host_backend.open(&desc, device);
	ret = backend->initialise();
	return ret ? ret : backend->open(&desc, device);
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

bool npu_device_may_map(const struct npu_device_id *ours,
			const struct npu_device_id *theirs, bool same_host)
{
	struct npu_device_id nearest = *theirs;

	/* It was described before its runtime was loaded, or had a context. */
	if (theirs->soc == NPU_SOC_NONE ||
	    (theirs->superpod == NPU_NO_SUPERPOD &&
	     npu_device_spans_servers(ours)))
		return ours->soc != NPU_SOC_NONE &&
		       (same_host || npu_device_spans_servers(ours));
	nearest.physical = ours->physical;
	return npu_device_can_map(ours, &nearest, same_host);
}

void npu_fault_set(struct npu_fault *fault, int err, const char *format, ...)
{
	va_list args;

	fault->err = err;
	fault->code = 0;
	va_start(args, format);
	vsnprintf(fault->text, sizeof(fault->text), format, args);
	va_end(args);
}

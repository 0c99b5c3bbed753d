/* SPDX-License-Identifier: BSD-2-Clause OR GPL-2.0-only */
#include "device/hccp/library.h"
#include "device/loader.h"
#include "util/fd.h"
#include "util/log.h"
#include <stdio.h>

struct npu_ra npu_ra;

#define REQUIRED(result, name, other, ...) \
	{#name, #other, offsetof(struct npu_ra, name), NPU_REQUIRED},
#define OPTIONAL(result, name, other, ...) \
	{#name, #other, offsetof(struct npu_ra, name), NPU_OPTIONAL},

static const struct npu_symbol service_ra[] = {NPU_RA_SERVICE_CALLS(REQUIRED)};
static const struct npu_symbol service_tsd[] = {
	NPU_TSD_CALLS(REQUIRED) NPU_TSD_PROCESS_CALLS(OPTIONAL)};
static const struct npu_symbol hccp_ra[] = {NPU_HCCP_RA_CALLS(REQUIRED)};
static const struct npu_symbol hccp_rt[] = {NPU_HCCP_RT_CALLS(REQUIRED)};
static const struct npu_symbol udma_ra[] = {NPU_UDMA_RA_CALLS(REQUIRED)};
static const struct npu_symbol udma_rt[] = {NPU_UDMA_RT_CALLS(REQUIRED)};

#define LIBRARY(soname, list)                                    \
	(&(struct npu_library){NPU_SONAMES(soname), NPU_IN_CANN, \
			       NPU_GIVES(list, npu_ra)})

static struct npu_library *const service_libraries[] = {
	LIBRARY("libra.so", service_ra),
	LIBRARY("libtsdclient.so", service_tsd), NULL};
static struct npu_library *const hccp_libraries[] = {
	LIBRARY("libra.so", hccp_ra), LIBRARY("libruntime.so", hccp_rt), NULL};
static struct npu_library *const udma_libraries[] = {
	LIBRARY("libra.so", udma_ra), LIBRARY("libruntime.so", udma_rt), NULL};

/* npu_fork_count() plus one, as of the first load. */
static atomic_uint loaded_in;

/* A fault is short, and the file and the cause stand at the end of a status. */
static int explain(struct npu_library *library, int err,
		   struct npu_fault *fault)
{
	const size_t room = sizeof(fault->text) - sizeof("...");
	char status[sizeof(library->status)];
	size_t len;

	npu_library_status(library, status, sizeof(status));
	len = strlen(status);
	return npu_fail(fault, err, "%s%s", len > room ? "..." : "",
			status + len - npu_min(len, room));
}

static int load_all(struct npu_library *const *libraries,
		    struct npu_fault *fault)
{
	int ret;

	for (; *libraries; libraries++) {
		ret = npu_library_load(*libraries, NPU_LOAD_SEARCH);
		if (ret)
			return explain(*libraries, ret, fault);
	}
	return 0;
}

int npu_ra_load(enum npu_feature port, struct npu_fault *fault)
{
	unsigned int never = 0;
	int ret = load_all(service_libraries, fault);

	if (!ret)
		ret = load_all(port == NPU_FEATURE_HCCP ? hccp_libraries :
							  udma_libraries,
			       fault);
	if (!ret)
		atomic_compare_exchange_strong(&loaded_in, &never,
					       npu_fork_count() + 1);
	return ret;
}

bool npu_ra_is_inherited(void)
{
	return loaded_in != npu_fork_count() + 1;
}

/* A code reads K28MNN: its kind, the module that failed, and a number. */
static const char *meaning_of(int code)
{
	static const struct {
		int kind;
		int number;
		const char *text;
	} meanings[] = {
		{1, 0, "not permitted"},    {1, 1, "busy"},
		{1, 3, "bad parameter"},    {1, 5, "address in use"},
		{1, 7, "socket closed"},    {2, 2, "no such device"},
		{3, 0, "out of resources"}, {3, 2, "already exists"},
		{3, 4, "link down"},	    {3, 5, "network unreachable"},
		{5, 1, "driver error"},	    {5, 2, "not supported"},
	};

	if (code < 0 && code > -4096)
		return fi_strerror(-code);
	for (size_t i = 0; i < count_of(meanings); i++) {
		if (code / 1000 == meanings[i].kind * 100 + 28 &&
		    code % 100 == meanings[i].number)
			return meanings[i].text;
	}
	return "failed";
}

void npu_ra_fail(const char *call, int code, struct npu_fault *fault)
{
	struct npu_fault unseen;

	if (!fault)
		fault = &unseen;
	npu_fault_set(fault, -FI_EIO, "%s: %s (%d)", call, meaning_of(code),
		      code);
	fault->code = code;
	NPU_INFO(FI_LOG_DOMAIN, "%s\n", fault->text);
}

/* SPDX-License-Identifier: BSD-2-Clause OR GPL-2.0-only */
#include "device/hccp/library.h"
#include "device/loader.h"
#include "util/fd.h"
#include "util/log.h"
#include <stdio.h>

struct npu_hccp npu_hccp;
struct npu_udma npu_udma;
struct npu_ra_service npu_ra_service;

#define HCCP_SYMBOL(result, name, other, ...) \
	{#name, #other, offsetof(struct npu_hccp, name), NPU_REQUIRED},
#define UDMA_SYMBOL(result, name, other, ...) \
	{#name, #other, offsetof(struct npu_udma, name), NPU_REQUIRED},
#define SERVICE_SYMBOL(result, name, other, ...) \
	{#name, #other, offsetof(struct npu_ra_service, name), NPU_REQUIRED},
#define PROCESS_SYMBOL(result, name, other, ...) \
	{#name, #other, offsetof(struct npu_ra_service, name), NPU_OPTIONAL},

static const struct npu_symbol service_ra[] = {
	NPU_RA_SERVICE_CALLS(SERVICE_SYMBOL)};
static const struct npu_symbol service_tsd[] = {
	NPU_TSD_CALLS(SERVICE_SYMBOL) NPU_TSD_PROCESS_CALLS(PROCESS_SYMBOL)};
static const struct npu_symbol hccp_ra[] = {NPU_HCCP_RA_CALLS(HCCP_SYMBOL)};
static const struct npu_symbol hccp_rt[] = {NPU_HCCP_RT_CALLS(HCCP_SYMBOL)};
static const struct npu_symbol udma_ra[] = {NPU_UDMA_RA_CALLS(UDMA_SYMBOL)};
static const struct npu_symbol udma_rt[] = {NPU_UDMA_RT_CALLS(UDMA_SYMBOL)};

#define IN_CANN(soname)                                 \
	.sonames = (const char *const[]){soname, NULL}, \
	.home_variable = "ASCEND_HOME_PATH", .home_folder = "lib64"
#define GIVES(list, calls) \
	.symbols = (list), .symbol_count = count_of(list), .table = &(calls)

static struct npu_library service_libraries[] = {
	{IN_CANN("libra.so"), GIVES(service_ra, npu_ra_service)},
	{IN_CANN("libtsdclient.so"), GIVES(service_tsd, npu_ra_service)},
};

static struct npu_library hccp_libraries[] = {
	{IN_CANN("libra.so"), GIVES(hccp_ra, npu_hccp)},
	{IN_CANN("libruntime.so"), GIVES(hccp_rt, npu_hccp)},
};

static struct npu_library udma_libraries[] = {
	{IN_CANN("libra.so"), GIVES(udma_ra, npu_udma)},
	{IN_CANN("libruntime.so"), GIVES(udma_rt, npu_udma)},
};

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

static int load_all(struct npu_library *libraries, size_t count,
		    struct npu_fault *fault)
{
	int ret;

	for (size_t i = 0; i < count; i++) {
		ret = npu_library_load(&libraries[i], NPU_LOAD_SEARCH);
		if (ret)
			return explain(&libraries[i], ret, fault);
	}
	return 0;
}

static int load_with_service(struct npu_library *libraries, size_t count,
			     struct npu_fault *fault)
{
	unsigned int never = 0;
	int ret =
		load_all(service_libraries, count_of(service_libraries), fault);

	if (!ret)
		ret = load_all(libraries, count, fault);
	if (!ret)
		atomic_compare_exchange_strong(&loaded_in, &never,
					       npu_fork_count() + 1);
	return ret;
}

int npu_hccp_load(struct npu_fault *fault)
{
	return load_with_service(hccp_libraries, count_of(hccp_libraries),
				 fault);
}

int npu_udma_load(struct npu_fault *fault)
{
	return load_with_service(udma_libraries, count_of(udma_libraries),
				 fault);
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

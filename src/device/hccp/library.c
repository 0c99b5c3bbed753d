/* SPDX-License-Identifier: BSD-2-Clause OR GPL-2.0-only */
#include "device/hccp/library.h"
#include "device/ascend/runtime.h"
#include "device/loader.h"
#include "util/fd.h"
#include "util/log.h"
#include <stdarg.h>
#include <stdio.h>

struct npu_hccp npu_hccp;
struct npu_udma npu_udma;

#define HCCP_SYMBOL(result, name, other, ...) \
	{#name, #other, offsetof(struct npu_hccp, name), NPU_REQUIRED},
#define UDMA_SYMBOL(result, name, other, ...) \
	{#name, #other, offsetof(struct npu_udma, name), NPU_REQUIRED},

static const struct npu_symbol hccp_ra[] = {NPU_HCCP_RA_CALLS(HCCP_SYMBOL)};
static const struct npu_symbol hccp_tsd[] = {NPU_HCCP_TSD_CALLS(HCCP_SYMBOL)};
static const struct npu_symbol hccp_rt[] = {NPU_HCCP_RT_CALLS(HCCP_SYMBOL)};
static const struct npu_symbol udma_hccl[] = {NPU_UDMA_HCCL_CALLS(UDMA_SYMBOL)};
static const struct npu_symbol udma_ra[] = {NPU_UDMA_RA_CALLS(UDMA_SYMBOL)};
static const struct npu_symbol udma_tsd[] = {NPU_UDMA_TSD_CALLS(UDMA_SYMBOL)};
static const struct npu_symbol udma_rt[] = {NPU_UDMA_RT_CALLS(UDMA_SYMBOL)};

#define IN_CANN(soname)                                 \
	.sonames = (const char *const[]){soname, NULL}, \
	.home_variable = "ASCEND_HOME_PATH", .home_folder = "lib64"
#define GIVES(list, calls) \
	.symbols = (list), .symbol_count = count_of(list), .table = &(calls)

static struct npu_library hccp_libraries[] = {
	{IN_CANN("libra.so"), GIVES(hccp_ra, npu_hccp)},
	{IN_CANN("libtsdclient.so"), GIVES(hccp_tsd, npu_hccp)},
	{IN_CANN("libruntime.so"), GIVES(hccp_rt, npu_hccp)},
};

/* The vendor loads libhccl.so first, though it takes no symbol from it. */
static struct npu_library udma_libraries[] = {
	{IN_CANN("libhccl.so"), .symbols = udma_hccl},
	{IN_CANN("libhccl_v2.so"), GIVES(udma_hccl, npu_udma)},
	{IN_CANN("libra.so"), GIVES(udma_ra, npu_udma)},
	{IN_CANN("libtsdclient.so"), GIVES(udma_tsd, npu_udma)},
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
	return npu_ra_fault(fault, err, "%s%s", len > room ? "..." : "",
			    status + len - npu_min(len, room));
}

static int load_all(struct npu_library *libraries, size_t count,
		    struct npu_fault *fault)
{
	unsigned int never = 0;
	int ret;

	for (size_t i = 0; i < count; i++) {
		ret = npu_library_load(&libraries[i], NPU_LOAD_SEARCH);
		if (ret)
			return explain(&libraries[i], ret, fault);
	}
	atomic_compare_exchange_strong(&loaded_in, &never,
				       npu_fork_count() + 1);
	return 0;
}

int npu_hccp_load(struct npu_fault *fault)
{
	return load_all(hccp_libraries, count_of(hccp_libraries), fault);
}

int npu_udma_load(struct npu_fault *fault)
{
	return load_all(udma_libraries, count_of(udma_libraries), fault);
}

bool npu_ra_is_inherited(void)
{
	return loaded_in != npu_fork_count() + 1;
}

/* Without the call, this is right unless some devices have been hidden. */
int npu_ra_logical_id(const struct npu_device *device, uint32_t *logical,
		      struct npu_fault *fault)
{
	int32_t id = device->desc.index;
	int ret = CANN(fault, aclrtGetLogicDevIdByUserDevId, id, &id);

	*logical = (uint32_t) id;
	/* A runtime without that call has no ids of its own for users. */
	return ret == -FI_EOPNOTSUPP ? 0 : ret;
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
	npu_ra_describe(fault, -FI_EIO, "%s: %s (%d)", call, meaning_of(code),
			code);
	fault->code = code;
	NPU_INFO(FI_LOG_DOMAIN, "%s\n", fault->text);
}

void npu_ra_describe(struct npu_fault *fault, int err, const char *format, ...)
{
	va_list args;

	fault->err = err;
	fault->code = 0;
	va_start(args, format);
	vsnprintf(fault->text, sizeof(fault->text), format, args);
	va_end(args);
}

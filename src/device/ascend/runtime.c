/* SPDX-License-Identifier: BSD-2-Clause OR GPL-2.0-only */
#include "device/ascend/runtime.h"
#include "device/loader.h"
#include "util/fd.h"
#include "util/log.h"
#include <link.h>
#include <stdio.h>

/* For calls whose failure there is nobody to report to. */
#define UNDO_TRIES 2

struct npu_cann npu_cann;

#define SYMBOL(need, result, name, ...) \
	{#name, NULL, offsetof(struct npu_cann, name), NPU_##need},

static const struct npu_symbol acl_symbols[] = {NPU_ACL_CALLS(SYMBOL)};
static const struct npu_symbol rt_symbols[] = {NPU_RT_CALLS(SYMBOL)};

static struct npu_library acl_library = {
	NPU_SONAMES("libacl_rt.so", "libascendcl.so"), NPU_IN_CANN,
	NPU_GIVES(acl_symbols, npu_cann)};
static struct npu_library rt_library = {NPU_SONAMES("libruntime.so"),
					NPU_IN_CANN,
					NPU_GIVES(rt_symbols, npu_cann)};

/* Covers the two below. Every copy reads the list, on any thread. */
static pthread_rwlock_t lock =
	PTHREAD_RWLOCK_WRITER_NONRECURSIVE_INITIALIZER_NP;
static struct npu_list contexts = {&contexts, &contexts};
static bool initialised;

static atomic_bool loaded;
/* The count of forks at our latest context, plus one; 0 before. */
static atomic_uint forks_at_context;

static void load_rt_library(void)
{
	npu_library_load(&rt_library, NPU_LOAD_SEARCH);
}

int npu_cann_load(bool search)
{
	static pthread_once_t once = PTHREAD_ONCE_INIT;
	int ret = npu_library_load(&acl_library, search ? NPU_LOAD_SEARCH : 0);

	if (ret)
		return ret;
	pthread_once(&once, load_rt_library);
	loaded = true;
	return 0;
}

static int count_loads(struct dl_phdr_info *object, size_t size, void *count)
{
	*(unsigned long long *) count = object->dlpi_adds;
	return 1;
}

bool npu_cann_is_loaded(void)
{
	static _Atomic unsigned long long loads_seen;
	unsigned long long loads = 0;

	if (loaded)
		return true;
	dl_iterate_phdr(count_loads, &loads);
	if (loads != loads_seen && npu_cann_load(false))
		loads_seen = loads;
	return loaded;
}

bool npu_cann_has_context(void)
{
	void *handle;

	return !CANN_RAW(aclrtGetCurrentContext, &handle) && handle;
}

bool npu_cann_is_inherited(void)
{
	unsigned int forks = forks_at_context;

	return forks && forks != npu_fork_count() + 1;
}

void npu_cann_status(char *buf, size_t len)
{
	npu_library_status(&acl_library, buf, len);
}

/* The last entry stands for every other code. */
static const struct meaning {
	int code;
	int err;
	const char *text;
} meanings[] = {
	{NPU_ACL_ERROR_INVALID_PARAM, FI_EINVAL, "bad parameter"},
	{NPU_ACL_ERROR_RT_PARAM_INVALID, FI_EINVAL, "bad parameter"},
	{NPU_ACL_ERROR_RT_INVALID_DEVICEID, FI_ENODEV, "bad device id"},
	{NPU_ACL_ERROR_RT_CONTEXT_NULL, FI_EIO, "no context"},
	{NPU_ACL_ERROR_RT_STREAM_CONTEXT, FI_EINVAL,
	 "another context's stream"},
	{NPU_ACL_ERROR_RT_INVALID_HANDLE, FI_EINVAL, "bad handle"},
	{NPU_ACL_ERROR_RT_ADDR_UNALIGNED, FI_EINVAL, "unaligned address"},
	{NPU_ACL_ERROR_RT_FEATURE_NOT_SUPPORT, FI_EOPNOTSUPP, "not supported"},
	{NPU_ACL_ERROR_RT_MEMORY_ALLOCATION, FI_ENOMEM, "out of memory"},
	{NPU_ACL_ERROR_RT_NO_DEVICE, FI_ENODEV, "no device"},
	{NPU_ACL_ERROR_RT_NO_PERMISSION, FI_EACCES, "no permission"},
	{NPU_ACL_ERROR_RT_NO_EVENT_RESOURCE, FI_ENOMEM, "out of events"},
	{NPU_ACL_ERROR_RT_NO_STREAM_RESOURCE, FI_ENOMEM, "out of streams"},
	{NPU_ACL_ERROR_RT_LOST_HEARTBEAT, FI_EIO, "device lost"},
	{NPU_ACL_ERROR_RT_SYS_DMA, FI_EIO, "DMA fault"},
	{NPU_ACL_ERROR_RT_STREAM_SYNC_TIMEOUT, FI_ETIMEDOUT, "timed out"},
	{NPU_ACL_ERROR_RT_DEVICE_MEM_ERROR, FI_EIO, "memory fault"},
	{NPU_ACL_ERROR_RT_LINK_ERROR, FI_EIO, "link fault"},
	{NPU_ACL_ERROR_RT_DRV_INTERNAL_ERROR, FI_EIO, "driver error"},
	{0, FI_EIO, "runtime error"},
};

/* The runtime's message has several indented lines; ours is one short one. */
static void append_words(char *text, size_t size, const char *words)
{
	size_t len = strlen(text);

	for (; *words && len < size - 1; words++) {
		if ((unsigned char) *words > ' ')
			text[len++] = *words;
		else if (text[len - 1] != ' ')
			text[len++] = ' ';
	}
	text[text[len - 1] == ' ' ? len - 1 : len] = '\0';
}

int npu_cann_fail(const char *call, int code, struct npu_fault *fault)
{
	const struct meaning *meaning = meanings;
	const char *detail = NULL;
	char text[512];

	while (meaning->code && meaning->code != code)
		meaning++;
	if (!fault && !fi_log_enabled(&npu_prov, FI_LOG_INFO, FI_LOG_DOMAIN))
		return -meaning->err;
	/*
	 * A missing call leaves no message, and an older one would mislead. To
	 * ask without a context would open the application's default device.
	 */
	if (npu_cann.aclGetRecentErrMsg && meaning->err != FI_EOPNOTSUPP &&
	    npu_cann_has_context())
		detail = CANN_RAW(aclGetRecentErrMsg);
	snprintf(text, sizeof(text), "%s: %s (%d)%s", call, meaning->text, code,
		 detail && *detail ? ": " : "");
	if (detail)
		append_words(text, sizeof(text), detail);
	NPU_INFO(FI_LOG_DOMAIN, "%s\n", text);
	if (fault) {
		*fault = (struct npu_fault){.err = -meaning->err, .code = code};
		memcpy(fault->text, text,
		       strnlen(text, sizeof(fault->text) - 1));
	}
	return -meaning->err;
}

static bool is_ours(const void *handle)
{
	const struct npu_context *context;
	bool found = false;

	pthread_rwlock_rdlock(&lock);
	npu_list_foreach (context, &contexts, entry)
		found |= context->handle == handle;
	pthread_rwlock_unlock(&lock);
	return found;
}

/* NULL if the thread has none. */
static int get_current(void **handle, struct npu_fault *fault)
{
	int code = CANN_RAW(aclrtGetCurrentContext, handle);

	if (code)
		*handle = NULL;
	if (code == NPU_ACL_ERROR_RT_CONTEXT_NULL)
		return 0;
	return npu_cann_check("aclrtGetCurrentContext", code, fault);
}

/*
 * A context cannot be unbound, so a thread that came with none keeps ours. That
 * one is not worth restoring, and another thread may be destroying it.
 */
static void *if_application(void *handle)
{
	return handle && !is_ours(handle) ? handle : NULL;
}

int npu_cann_current_device(void)
{
	void *handle;
	int32_t index;

	if (CANN_RAW(aclrtGetCurrentContext, &handle) ||
	    !if_application(handle) || CANN_RAW(aclrtGetDevice, &index))
		return -1;
	return index;
}

bool npu_context_is_inherited(const struct npu_context *context)
{
	return context->fork_count != npu_fork_count();
}

int npu_context_enter(const struct npu_context *context, void **saved,
		      struct npu_fault *fault)
{
	static const struct npu_fault forked = {
		.err = -FI_EPERM,
		.text = "a forked child cannot use its parent's device",
	};
	void *current;
	int ret;

	*saved = NULL;
	if (npu_context_is_inherited(context)) {
		if (fault)
			*fault = forked;
		return forked.err;
	}
	ret = get_current(&current, fault);
	if (ret || current == context->handle)
		return ret;
	ret = CANN(fault, aclrtSetCurrentContext, context->handle);
	if (!ret)
		*saved = if_application(current);
	return ret;
}

bool npu_context_enter_to_undo(const struct npu_context *context, void **saved)
{
	for (int tries = 0; tries < UNDO_TRIES; tries++) {
		if (!npu_context_enter(context, saved, NULL))
			return true;
	}
	return false;
}

void npu_context_leave(void *saved)
{
	struct npu_fault fault;

	for (int tries = 0; tries < UNDO_TRIES; tries++) {
		if (!saved || !CANN(&fault, aclrtSetCurrentContext, saved))
			return;
	}
	NPU_WARN(FI_LOG_DOMAIN, "cannot restore the thread's context: %s\n",
		 fault.text);
}

/* Never undone: aclFinalize would end the runtime for the application too. */
int npu_cann_initialise(void)
{
	struct npu_fault fault;
	int code = 0;

	pthread_rwlock_wrlock(&lock);
	if (!initialised && !npu_cann_has_context())
		code = CANN_RAW(aclInit, NULL);
	if (code == NPU_ACL_ERROR_REPEAT_INITIALIZE)
		code = 0;
	initialised = !code;
	pthread_rwlock_unlock(&lock);
	if (!npu_cann_check("aclInit", code, &fault))
		return 0;
	NPU_WARN(FI_LOG_DOMAIN, "cannot start the runtime: %s\n", fault.text);
	return fault.err;
}

int npu_context_create(struct npu_context *context, int index,
		       struct npu_fault *fault)
{
	void *saved, *handle;
	int ret = get_current(&saved, fault);

	if (ret)
		return ret;
	saved = if_application(saved);
	ret = CANN(fault, aclrtCreateContext, &handle, index);
	if (ret)
		return ret;
	npu_context_leave(saved);

	context->handle = handle;
	context->fork_count = npu_fork_count();
	pthread_rwlock_wrlock(&lock);
	initialised = true;
	forks_at_context = context->fork_count + 1;
	npu_list_append(&contexts, &context->entry);
	pthread_rwlock_unlock(&lock);
	return 0;
}

void npu_context_destroy(struct npu_context *context)
{
	/* First, as the runtime may give the same handle to the application. */
	pthread_rwlock_wrlock(&lock);
	npu_list_remove(&context->entry);
	pthread_rwlock_unlock(&lock);
	CANN_UNDO(context, aclrtDestroyContext, context->handle);
	context->handle = NULL;
}

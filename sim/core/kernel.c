/* SPDX-License-Identifier: BSD-2-Clause OR GPL-2.0-only */
/* Kernels are functions of a host shared object, run on a stream's thread. */
#include "core/region.h"
#include "core/stream.h"
#include <dlfcn.h>
#include <link.h>
#include <setjmp.h>
#include <stdlib.h>

#define MAX_BLOCKS 65535

struct function {
	SLIST_ENTRY(function) entry;
	aclrtFuncHandle handle;
	struct binary *binary;
	npu_sim_kernel *code;
};

struct binary {
	void *library;
	SLIST_HEAD(, function) functions;
	unsigned int running;
};

struct launch {
	struct sim_task task;
	aclrtFuncHandle function;
	const void *device_args;
	struct npu_sim_launch seen_by_kernel;
	struct sim_device *device;
	jmp_buf fault;
};

static __thread struct launch *running;

aclError sim_aclrtBinaryLoadFromFile(const char *path,
				     aclrtBinaryLoadOptions *options,
				     aclrtBinHandle *handle)
{
	struct binary *binary;
	void *library;
	char *file;

	if (!path || !handle)
		return sim_null_argument();
	/* dlopen() would search the library path for a bare name. */
	file = realpath(path, NULL);
	if (!file)
		return sim_violation(ACL_ERROR_RT_FILE_OPEN, "%s: %m", path);
	library = dlopen(file, RTLD_NOW | RTLD_LOCAL);
	free(file);
	if (!library)
		return sim_violation(ACL_ERROR_RT_FILE_OPEN, "%s", dlerror());

	binary = sim_new(sizeof(*binary));
	binary->library = library;
	sim->live[SIM_OBJ_BINARY]++;
	*handle = sim_handle_new(SIM_OBJ_BINARY, binary);
	return 0;
}

aclError sim_aclrtBinaryUnLoad(aclrtBinHandle handle)
{
	struct binary *binary = sim_handle_find(SIM_OBJ_BINARY, handle);
	struct function *function;

	if (!binary)
		return sim_bad_handle("binary");
	if (binary->running)
		return sim_bad_param("one of its kernels is running");
	while ((function = SLIST_FIRST(&binary->functions))) {
		SLIST_REMOVE_HEAD(&binary->functions, entry);
		sim_handle_free(function->handle);
		free(function);
	}
	dlclose(binary->library);
	sim_handle_free(handle);
	sim->live[SIM_OBJ_BINARY]--;
	free(binary);
	return 0;
}

/* dlsym() alone would also find the functions of libc. */
static void *find_own_symbol(void *library, const char *name)
{
	void *symbol = dlsym(library, name), *found_in, *wanted;
	Dl_info info;

	if (!symbol || dlinfo(library, RTLD_DI_LINKMAP, &wanted) ||
	    !dladdr1(symbol, &info, &found_in, RTLD_DL_LINKMAP))
		return NULL;
	return found_in == wanted ? symbol : NULL;
}

static struct function *function_for(struct binary *binary,
				     npu_sim_kernel *code)
{
	struct function *function;

	SLIST_FOREACH (function, &binary->functions, entry) {
		if (function->code == code)
			return function;
	}
	function = sim_new(sizeof(*function));
	function->binary = binary;
	function->code = code;
	function->handle = sim_handle_new(SIM_OBJ_FUNCTION, function);
	SLIST_INSERT_HEAD(&binary->functions, function, entry);
	return function;
}

aclError sim_aclrtBinaryGetFunction(aclrtBinHandle binary_handle,
				    const char *name, aclrtFuncHandle *handle)
{
	struct binary *binary = sim_handle_find(SIM_OBJ_BINARY, binary_handle);
	void *code;

	if (!binary)
		return sim_bad_handle("binary");
	if (!name || !handle)
		return sim_null_argument();
	code = find_own_symbol(binary->library, name);
	if (!code)
		return sim_violation(ACL_ERROR_RT_KERNEL_LOOKUP,
				     "the binary has no kernel named %s", name);
	*handle = function_for(binary, (npu_sim_kernel *) code)->handle;
	return 0;
}

static void *translate(const struct sim_device *device, const void *addr,
		       size_t len)
{
	struct sim_span span;

	if (!sim_is_device_address(addr)) {
		sim_report(true, "%p is not a device address", addr);
		return NULL;
	}
	if (sim_resolve(addr, len, UINT64_MAX, &span) ||
	    sim_check_access(span.region, device) ||
	    sim_check_backing(span.region))
		return NULL;
	if (span.len < len) {
		sim_report(true, "%zu bytes at %p overrun the mapping", len,
			   addr);
		return NULL;
	}
	return span.bytes;
}

void *npu_sim_translate(const void *addr, size_t len)
{
	void *bytes = NULL;

	sim_lock();
	sim_set_caller(__func__);
	if (running)
		bytes = translate(running->device, addr, len);
	else
		sim_report(true, "called outside a kernel");
	sim_unlock();
	if (running && !bytes)
		longjmp(running->fault, 1);
	return bytes;
}

/* Without the lock: a kernel may wait for another process's kernel. */
static bool run_blocks(struct launch *launch, npu_sim_kernel *code)
{
	struct npu_sim_launch *seen = &launch->seen_by_kernel;

	if (setjmp(launch->fault))
		return false;
	if (seen->args_size)
		seen->args =
			npu_sim_translate(launch->device_args, seen->args_size);
	for (; seen->block < seen->blocks; seen->block++)
		code(seen);
	return true;
}

static aclError run_launch(struct sim_task *task, struct sim_device *device)
{
	struct launch *launch = (struct launch *) task;
	struct function *function =
		sim_handle_find(SIM_OBJ_FUNCTION, launch->function);
	bool finished;

	if (!function)
		return sim_violation(ACL_ERROR_RT_KERNEL_LOOKUP,
				     "unloaded while its kernel was queued");
	launch->device = device;
	function->binary->running++;
	running = launch;
	sim_unlock();
	finished = run_blocks(launch, function->code);
	sim_lock();
	running = NULL;
	function->binary->running--;
	return finished ? 0 : ACL_ERROR_RT_AICORE_EXCEPTION;
}

aclError sim_aclrtLaunchKernel(aclrtFuncHandle function, uint32_t blocks,
			       const void *args, size_t args_size,
			       aclrtStream stream)
{
	struct launch *launch;

	if (!sim_handle_find(SIM_OBJ_FUNCTION, function))
		return sim_bad_handle("kernel");
	if (!blocks || blocks > MAX_BLOCKS)
		return sim_bad_param("cannot launch %u blocks", blocks);
	if (args_size && !sim_is_device_address(args))
		return sim_bad_param("the arguments must be in device memory");

	launch = sim_new(sizeof(*launch));
	launch->task.run = run_launch;
	launch->function = function;
	launch->device_args = args;
	launch->seen_by_kernel.args_size = args_size;
	launch->seen_by_kernel.blocks = blocks;
	launch->seen_by_kernel.translate = npu_sim_translate;
	return sim_submit(stream, &launch->task);
}

/* SPDX-License-Identifier: BSD-2-Clause OR GPL-2.0-only */
/* Contexts, and the one that each thread has current. */
#include "core/device.h"
#include "core/seat.h"
#include "core/stream.h"
#include <stdlib.h>

static __thread aclrtContext current;
/* A forked child gives out its parent's handles again. */
static __thread struct sim_process *current_in;

static void make_current(const struct sim_context *context)
{
	current = context->handle;
	current_in = sim;
}

struct sim_context *sim_current_context(void)
{
	return current_in == sim ? sim_handle_find(SIM_OBJ_CONTEXT, current) :
				   NULL;
}

struct sim_device *sim_current_device(void)
{
	return sim_current_context()->device;
}

static aclError check_not_finalized(void)
{
	if (sim->finalized)
		return sim_violation(ACL_ERROR_REPEAT_FINALIZE,
				     "the runtime has been finalised");
	return 0;
}

aclError sim_need_context(void)
{
	if (!sim_current_context())
		return sim_violation(ACL_ERROR_RT_CONTEXT_NULL,
				     "this thread has no context");
	return 0;
}

aclError sim_need_working_context(void)
{
	aclError ret = sim_need_context() ?: check_not_finalized();

	return ret ?: sim_check_device(sim_current_device());
}

aclError sim_check_context(const struct sim_context *context)
{
	if (context->failure.code)
		return sim_error(context->failure.code,
				 "the context stopped at %s",
				 context->failure.text);
	return sim_check_device(context->device);
}

static aclError retain_device(struct sim_device *device)
{
	aclError ret = device->contexts ? 0 : sim_seat_take(device);

	if (!ret)
		device->contexts++;
	return ret;
}

static void release_device(struct sim_device *device)
{
	if (!--device->contexts)
		sim_seat_leave(device);
}

static aclError new_context(struct sim_device *device,
			    struct sim_context **result)
{
	aclError ret = retain_device(device);
	struct sim_context *context;

	if (ret)
		return ret;
	context = sim_new(sizeof(*context));
	context->device = device;
	ret = sim_stream_new(context, &context->default_stream);
	if (ret) {
		release_device(device);
		free(context);
		return ret;
	}
	context->handle = sim_handle_new(SIM_OBJ_CONTEXT, context);
	LIST_INSERT_HEAD(&sim->contexts, context, entry);
	*result = context;
	return 0;
}

static void destroy_context(struct sim_context *context)
{
	sim_handle_free(context->handle);
	while (!LIST_EMPTY(&context->streams))
		sim_stream_destroy(LIST_FIRST(&context->streams));
	LIST_REMOVE(context, entry);
	release_device(context->device);
	free(context);
}

static aclError open_device(int32_t user, struct sim_device **device)
{
	aclError ret = check_not_finalized() ?: sim_find_device(user, device);

	if (ret)
		return ret;
	return sim_check_device(*device) ?: sim_store_start();
}

aclError sim_aclrtSetDevice(int32_t user)
{
	struct sim_device *device;
	aclError ret = open_device(user, &device);

	if (!ret && !device->default_context)
		ret = new_context(device, &device->default_context);
	if (ret)
		return ret;
	device->default_context->is_default = true;
	device->default_refs++;
	make_current(device->default_context);
	return 0;
}

void sim_open_default_device(void)
{
	if (sim->default_device && !sim_current_context())
		sim_aclrtSetDevice(sim->default_device->user);
}

aclError sim_aclrtGetPrimaryCtxState(int32_t user, uint32_t *flags,
				     int32_t *active)
{
	struct sim_device *device;
	aclError ret;

	if (flags || !active)
		return sim_violation(ACL_ERROR_INVALID_PARAM,
				     "NULL result, or flags other than NULL");
	ret = sim_find_device(user, &device);
	if (!ret)
		*active = device->default_refs > 0;
	return ret;
}

static aclError reset_device(int32_t user, bool force)
{
	struct sim_context *context;
	struct sim_device *device;
	aclError ret = sim_find_device(user, &device);

	if (ret)
		return ret;
	if (!device->default_refs)
		return sim_violation(ACL_ERROR_RT_CONTEXT_NULL,
				     "device %d is not set", user);
	device->default_refs = force ? 0 : device->default_refs - 1;
	if (!device->default_refs) {
		context = device->default_context;
		device->default_context = NULL;
		destroy_context(context);
	}
	return 0;
}

aclError sim_aclrtResetDevice(int32_t user)
{
	return reset_device(user, false);
}

aclError sim_aclrtResetDeviceForce(int32_t user)
{
	return reset_device(user, true);
}

aclError sim_aclrtCreateContext(aclrtContext *handle, int32_t user)
{
	struct sim_context *context;
	struct sim_device *device;
	aclError ret =
		handle ? open_device(user, &device) : sim_null_argument();

	if (!ret)
		ret = new_context(device, &context);
	if (ret)
		return ret;
	sim->live[SIM_OBJ_CONTEXT]++;
	make_current(context);
	*handle = context->handle;
	return 0;
}

aclError sim_aclrtDestroyContext(aclrtContext handle)
{
	struct sim_context *context = sim_handle_find(SIM_OBJ_CONTEXT, handle);

	if (!context)
		return sim_bad_handle("context");
	if (context->is_default)
		return sim_bad_param("a default context cannot be destroyed");
	sim->live[SIM_OBJ_CONTEXT]--;
	destroy_context(context);
	return 0;
}

aclError sim_aclrtSetCurrentContext(aclrtContext handle)
{
	struct sim_context *context = sim_handle_find(SIM_OBJ_CONTEXT, handle);

	if (!handle)
		return sim_null_argument();
	if (!context)
		return sim_bad_handle("context");
	make_current(context);
	return 0;
}

/* Asking is how a program finds that it has no context: no violation. */
static aclError ask_for_context(const void *result)
{
	if (!result)
		return sim_null_argument();
	if (!sim_current_context())
		return sim_error(ACL_ERROR_RT_CONTEXT_NULL,
				 "this thread has no context");
	return 0;
}

aclError sim_aclrtGetCurrentContext(aclrtContext *handle)
{
	aclError ret = ask_for_context(handle);

	if (!ret)
		*handle = current;
	return ret;
}

aclError sim_aclrtGetDevice(int32_t *user)
{
	aclError ret;

	if (user && sim->default_device && !sim_current_context()) {
		*user = sim->default_device->user;
		return 0;
	}
	ret = ask_for_context(user);
	if (!ret)
		*user = sim_current_device()->user;
	return ret;
}

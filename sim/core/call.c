/* SPDX-License-Identifier: BSD-2-Clause OR GPL-2.0-only */
/* What every call goes through: counting, injected failures, error texts. */
#include "core/device.h"
#include "core/stream.h"
#include <fnmatch.h>
#include <stdarg.h>
#include <stdio.h>
#include <string.h>
#include <unistd.h>

#define AGE_ALL 0
#define AGE_NEW SIM_NEW_DRIVER

static const struct {
	const char *name;
	unsigned int flags;
} calls[SIM_CALLS] = {
	{"aclrtGetSocName", 0},
#define NPU_SIM_CALL(name, age, flags, params, args) \
	{#name, AGE_##age + (flags)},
#include "core/all_calls.h"
#undef NPU_SIM_CALL
};

atomic_bool sim_old_release_loaded;

static __thread const char *caller;
static __thread aclError fail_on_leaving;
static __thread char message[SIM_MESSAGE_SIZE];
static __thread bool have_message;

const char *npu_sim_function_name(size_t index)
{
	return index < SIM_CALLS ? calls[index].name : NULL;
}

int sim_call_by_name(const char *name)
{
	for (int i = 0; i < SIM_CALLS; i++) {
		if (!strcmp(calls[i].name, name))
			return i;
	}
	return -1;
}

const char *sim_caller(void)
{
	return caller;
}

void sim_set_caller(const char *name)
{
	caller = name;
}

bool sim_old_driver(void)
{
	return sim->config.old_driver || sim_old_release_loaded;
}

void sim_report(bool violation, const char *format, ...)
{
	int used = snprintf(message, sizeof(message), "%s: ", caller);
	va_list args;

	va_start(args, format);
	vsnprintf(message + used, sizeof(message) - used, format, args);
	va_end(args);
	have_message = true;

	sim->violations += violation;
	if (violation || sim->config.trace)
		fprintf(stderr, "npu_sim[%d]: %s: %s\n", getpid(),
			violation ? "violation" : "error", message);
}

const char *sim_take_message(void)
{
	bool had_message = have_message;

	have_message = false;
	return had_message ? message : NULL;
}

const char *sim_recent_message(void)
{
	sim_lock();
	caller = "aclGetRecentErrMsg";
	sim_open_default_device();
	sim_unlock();
	return sim_take_message();
}

static aclError check_context(unsigned int flags)
{
	if (flags & SIM_OPENS_DEFAULT)
		sim_open_default_device();
	if (flags & SIM_OLD_BOUND && sim_old_driver())
		return sim_need_context();
	if (!(flags & SIM_BOUND))
		return 0;
	if (flags & SIM_RELEASES)
		return sim_need_context();
	if (flags & SIM_WAITS)
		return sim_need_context() ?:
			       sim_check_device(sim_current_device());
	return sim_need_working_context();
}

static aclError injected_failure(enum sim_call call)
{
	struct sim_trigger *trigger = &sim->config.fail_call;

	if (trigger->target != SIM_ANY_CALL && trigger->target != (int) call)
		return 0;
	if (!sim_trigger_fires(trigger))
		return 0;
	sim->injected++;
	return sim_error(trigger->code ?: ACL_ERROR_RT_DRV_INTERNAL_ERROR,
			 "injected failure");
}

static bool is_new_chip(void)
{
	const char *name = sim->config.soc_name;

	return !*name || !fnmatch("Ascend910B[0-9]*", name, 0) ||
	       !fnmatch("Ascend910_93*", name, 0) ||
	       !fnmatch("Ascend950*", name, 0);
}

aclError sim_enter(enum sim_call call)
{
	unsigned int flags = calls[call].flags;
	aclError ret;

	sim_lock();
	caller = calls[call].name;
	fail_on_leaving = 0;
	sim->calls[call]++;

	if (sim->config.invalid)
		return sim_refused("an NPU_SIM_ variable has a bad value");
	if (sim->forked_while_active)
		return sim_violation(ACL_ERROR_RT_DRV_INTERNAL_ERROR,
				     "forked from a process with a context");
	if (sim->config.unsupported[call] ||
	    (flags & SIM_NEW_DRIVER && sim_old_driver()))
		return sim_unsupported("this driver lacks the call");
	if (flags & SIM_NEW_CHIP && !is_new_chip())
		return sim_unsupported("this chip lacks the call");

	ret = injected_failure(call);
	if (flags & SIM_RELEASES)
		fail_on_leaving = ret;
	else if (ret)
		return ret;
	return check_context(flags);
}

aclError sim_leave(aclError ret)
{
	if (!ret)
		ret = fail_on_leaving;
	if (sim->config.trace)
		fprintf(stderr, "npu_sim[%d]: %s = %d\n", getpid(), caller,
			ret);
	sim_unlock();
	return ret;
}

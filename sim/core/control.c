/* SPDX-License-Identifier: BSD-2-Clause OR GPL-2.0-only */
/* The calls of npu_sim.h that count and that arrange faults. */
#include "core/device.h"
#include "core/stream.h"
#include <inttypes.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

static const char *const object_names[SIM_OBJECTS] = {
	[SIM_OBJ_CONTEXT] = "contexts",
	[SIM_OBJ_STREAM] = "streams",
	[SIM_OBJ_EVENT] = "events",
	[SIM_OBJ_DEVICE_MEMORY] = "device allocations",
	[SIM_OBJ_PINNED_MEMORY] = "pinned allocations",
	[SIM_OBJ_REGISTRATION] = "host registrations",
	[SIM_OBJ_EXPORT] = "IPC exports",
	[SIM_OBJ_IMPORT] = "IPC imports",
	[SIM_OBJ_RESERVATION] = "address reservations",
	[SIM_OBJ_PHYSICAL] = "physical memory handles",
	[SIM_OBJ_MAPPING] = "mappings",
	[SIM_OBJ_BINARY] = "binaries",
	[SIM_OBJ_FUNCTION] = "kernels",
	[SIM_OBJ_SERVICE] = "HCCP service processes",
	[SIM_OBJ_SESSION] = "HCCP sessions",
	[SIM_OBJ_PORT] = "RoCE ports",
	[SIM_OBJ_QP] = "RoCE queue pairs",
	[SIM_OBJ_SOCKET] = "device sockets",
	[SIM_OBJ_LISTENER] = "device listeners",
	[SIM_OBJ_LINK] = "device connections",
	[SIM_OBJ_NET_MEMORY] = "network registrations",
	[SIM_OBJ_UB_CONTEXT] = "UDMA contexts",
	[SIM_OBJ_TOKEN] = "UDMA token ids",
	[SIM_OBJ_CHANNEL] = "UDMA channels",
	[SIM_OBJ_CQ] = "UDMA completion queues",
	[SIM_OBJ_JETTY] = "UDMA jetties",
	[SIM_OBJ_REMOTE_JETTY] = "imported jetties",
	[SIM_OBJ_REMOTE_MEMORY] = "imported UDMA memory",
};

const char *sim_object_name(enum sim_object type)
{
	return object_names[type];
}

static uint64_t sum_and_unlock(const uint64_t *counts, size_t len)
{
	uint64_t sum = 0;

	while (len--)
		sum += counts[len];
	sim_unlock();
	return sum;
}

/* A misspelt name would otherwise give a check that cannot fail. */
static int known_call(const char *function)
{
	int call = function ? sim_call_by_name(function) : SIM_ANY_CALL;

	if (call < 0) {
		fprintf(stderr, "npu_sim: %s is not emulated\n", function);
		abort();
	}
	return call;
}

uint64_t npu_sim_violations(void)
{
	sim_lock();
	return sum_and_unlock(&sim->violations, 1);
}

uint64_t npu_sim_injected(void)
{
	sim_lock();
	return sum_and_unlock(&sim->injected, 1);
}

uint64_t npu_sim_leaks(void)
{
	sim_lock();
	return sum_and_unlock(sim->live, SIM_OBJECTS);
}

void npu_sim_print_leaks(void)
{
	sim_lock();
	for (int i = 0; i < SIM_OBJECTS; i++) {
		if (sim->live[i])
			fprintf(stderr, "npu_sim[%d]: %s left: %" PRIu64 "\n",
				getpid(), object_names[i], sim->live[i]);
	}
	sim_unlock();
}

uint64_t npu_sim_device_bytes(void)
{
	uint64_t sum = 0;

	sim_lock();
	for (int i = 0; i < sim->config.user_count; i++)
		sum += sim->devices[i].allocated;
	sim_unlock();
	return sum;
}

uint32_t npu_sim_open_devices(void)
{
	uint32_t mask = 0;

	sim_lock();
	for (int i = 0; i < sim->config.user_count; i++) {
		if (sim->devices[i].contexts)
			mask |= 1U << i;
	}
	sim_unlock();
	return mask;
}

bool npu_sim_init_called(void)
{
	bool called;

	sim_lock();
	called = sim->init_text;
	sim_unlock();
	return called;
}

uint64_t npu_sim_calls(const char *function)
{
	int call = known_call(function);

	sim_lock();
	if (call == SIM_ANY_CALL)
		return sum_and_unlock(sim->calls, SIM_CALLS);
	return sum_and_unlock(&sim->calls[call], 1);
}

uint64_t npu_sim_bytes(enum npu_sim_traffic kind)
{
	if ((unsigned int) kind >= NPU_SIM_TRAFFIC_KINDS)
		abort();
	sim_lock();
	return sum_and_unlock(&sim->bytes[kind], 1);
}

void npu_sim_reset_counts(void)
{
	sim_lock();
	memset(sim->calls, 0, sizeof(sim->calls));
	memset(sim->bytes, 0, sizeof(sim->bytes));
	sim_unlock();
}

void npu_sim_fail_call(const char *function, uint64_t nth, int code)
{
	int call = known_call(function);

	sim_lock();
	sim->config.fail_call = (struct sim_trigger){nth, call, code};
	sim_unlock();
}

void npu_sim_fail_copy(uint64_t nth, int code)
{
	sim_lock();
	sim->config.fail_copy = (struct sim_trigger){nth, 0, code};
	sim_unlock();
}

int npu_sim_lose_device(int32_t user)
{
	struct sim_device *device;
	aclError ret;

	sim_lock();
	sim_set_caller(__func__);
	ret = sim_find_device(user, &device);
	if (!ret)
		ret = sim_lose_device(device);
	sim_unlock();
	return ret ? -1 : 0;
}

void npu_sim_set_delay(uint64_t microseconds)
{
	sim_lock();
	sim->config.delay_us = microseconds;
	sim_wake_streams();
	sim_unlock();
}

void npu_sim_set_captured(void *handle, bool captured)
{
	struct sim_stream *stream;

	sim_lock();
	stream = sim_handle_find(SIM_OBJ_STREAM, handle);
	if (stream)
		stream->captured = captured;
	sim_unlock();
}

void npu_sim_hold_streams(bool hold)
{
	sim_lock();
	sim->config.hold = hold;
	sim_wake_streams();
	sim_unlock();
}

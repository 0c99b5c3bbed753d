/* SPDX-License-Identifier: BSD-2-Clause OR GPL-2.0-only */
#include "sim/fixture.h"
#include <limits.h>
#include <stdio.h>
#include <unistd.h>

struct peer {
	const char *settings;
	int device;
	void (*run)(struct channel *parent);
};

static uint64_t violations_seen;

void check_violations_at(const char *file, int line, uint64_t count)
{
	check_eq_at(file, line, "the count of new violations",
		    npu_sim_violations() - violations_seen, count);
	violations_seen += count;
}

void sim_init(void)
{
	size_t i = 0;

	unsetenv("ASCEND_RT_VISIBLE_DEVICES");
	while (environ[i]) {
		if (strncmp(environ[i], "NPU_SIM_", strlen("NPU_SIM_")) != 0)
			i++;
		else
			check_ok(unsetenv(strtok(strdupa(environ[i]), "=")));
	}
}

void sim_fini(void)
{
	children_finish();
	check_violations(0);
}

void configure(const char *settings)
{
	char name[64] = "NPU_SIM_", value[64];
	int used;

	while (sscanf(settings, " %50[^=]=%63s%n", name + strlen("NPU_SIM_"),
		      value, &used) == 2) {
		check_ok(setenv(name, value, 1));
		settings += used;
	}
	check(!*settings);
}

void own_job(void)
{
	char setting[32];

	snprintf(setting, sizeof(setting), "JOB=test%d", getpid());
	configure(setting);
}

static void run_peer(struct channel *parent, void *arg)
{
	const struct peer *peer = arg;

	violations_seen = 0;
	configure(peer->settings);
	if (peer->device >= 0)
		check_ok(aclrtSetDevice(peer->device));
	peer->run(parent);
	check_violations(0);
}

struct channel *peer_start(const char *settings, int device,
			   void (*run)(struct channel *parent))
{
	return child_start(run_peer, &(struct peer){settings, device, run});
}

void send_pid(struct channel *channel)
{
	int32_t pid;

	check_ok(aclrtDeviceGetBareTgid(&pid));
	channel_send(channel, &pid, sizeof(pid));
}

int32_t receive_pid(struct channel *channel)
{
	int32_t pid;

	channel_recv(channel, &pid, sizeof(pid));
	return pid;
}

void *device_buffer(size_t len, uint64_t pattern)
{
	void *buf;

	check_ok(aclrtMalloc(&buf, len, ACL_MEM_MALLOC_HUGE_FIRST));
	check_ok(npu_sim_poke(buf, patterned(len, pattern), len));
	return buf;
}

void *pinned_buffer(size_t len, uint64_t pattern)
{
	void *buf;

	check_ok(aclrtMallocHost(&buf, len));
	return fill(buf, len, pattern);
}

void *peek(const void *device, size_t len)
{
	void *host = scratch(len);

	check_ok(npu_sim_peek(host, device, len));
	return host;
}

aclrtStream new_stream(void)
{
	aclrtStream stream;

	check_ok(aclrtCreateStream(&stream));
	return stream;
}

aclrtEvent recorded_event(aclrtStream stream)
{
	aclrtEvent event;

	check_ok(aclrtCreateEventExWithFlag(&event,
					    ACL_EVENT_CAPTURE_STREAM_PROGRESS));
	check_ok(aclrtRecordEvent(event, stream));
	return event;
}

bool is_complete(aclrtEvent event)
{
	aclrtEventRecordedStatus status;

	check_ok(aclrtQueryEventStatus(event, &status));
	return status == ACL_EVENT_RECORDED_STATUS_COMPLETE;
}

aclError copy_and_wait(void *dst, const void *src, size_t len)
{
	return aclrtMemcpyAsync(dst, len, src, len, D2D, NULL) ?:
		       aclrtSynchronizeStream(NULL);
}

int64_t attribute(int device, aclrtDevAttr attr)
{
	int64_t value;

	check_ok(aclrtGetDeviceInfo(device, attr, &value));
	return value;
}

const char *built(const char *name)
{
	char *path = scratch(PATH_MAX);

	snprintf(path, PATH_MAX, "%s/%s", getenv("NPU_BUILDDIR") ?: ".", name);
	return path;
}

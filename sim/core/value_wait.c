/* SPDX-License-Identifier: BSD-2-Clause OR GPL-2.0-only */
/* A task that holds its stream until a word of device memory meets a test. */
#include "core/transfer.h"

#define NAP_MIN_NS 20000
#define NAP_MAX_NS 1000000

struct value_wait {
	struct sim_task task;
	const char *addr;
	uint64_t value, serial;
	uint32_t test;
};

static bool is_met(const struct value_wait *wait, uint64_t word)
{
	switch (wait->test) {
	case ACL_STREAM_WAIT_VALUE_GEQ:
		return (int64_t) (word - wait->value) >= 0;
	case ACL_STREAM_WAIT_VALUE_EQ:
		return word == wait->value;
	case ACL_STREAM_WAIT_VALUE_AND:
		return word & wait->value;
	default:
		return ~(word | wait->value);
	}
}

static aclError load(const struct value_wait *wait, uint64_t *word)
{
	struct sim_span span;
	aclError ret;

	if (sim_resolve(wait->addr, sizeof(*word), wait->serial, &span))
		return ACL_ERROR_RT_SYS_DMA;
	ret = sim_check_backing(span.region);
	if (ret)
		return ret;
	/* A copy of this process's may be writing it. */
	sim_await_transfers();
	*word = __atomic_load_n((uint64_t *) span.bytes, __ATOMIC_ACQUIRE);
	return 0;
}

/* It polls, as a kernel or another process may be the writer. */
static aclError run_wait(struct sim_task *task, struct sim_device *device)
{
	struct value_wait *wait = (struct value_wait *) task;
	struct sim_stream *stream = task->stream;
	uint64_t word, nap = NAP_MIN_NS;
	aclError ret;

	while (!stream->abandoned) {
		ret = sim_check_context(stream->context) ?: load(wait, &word);
		if (ret || is_met(wait, word))
			return ret;
		sim_wait(&stream->wake, sim_now() + nap);
		nap = sim_min(nap + nap / 2, NAP_MAX_NS);
	}
	return 0;
}

aclError sim_aclrtValueWait(void *addr, uint64_t value, uint32_t test,
			    aclrtStream stream)
{
	struct sim_transfer access = {.dst = addr,
				      .len = sizeof(value),
				      .flags = SIM_ASYNC | SIM_TO_PEERS};
	struct value_wait *wait;
	aclError ret;

	if (test > ACL_STREAM_WAIT_VALUE_NOR || !sim_is_device_address(addr))
		return sim_bad_param("needs a device address and a known test");
	if (!sim_is_aligned(addr, sizeof(value)))
		return sim_violation(ACL_ERROR_RT_ADDR_UNALIGNED,
				     "%p is not aligned to 8 bytes", addr);
	ret = sim_transfer_prepare(&access) ?: sim_check_peer_update(addr);
	if (ret)
		return ret;

	wait = sim_new(sizeof(*wait));
	wait->task.run = run_wait;
	wait->task.waits = true;
	wait->addr = addr;
	wait->value = value;
	wait->serial = access.serial;
	wait->test = test;
	return sim_submit(stream, &wait->task);
}

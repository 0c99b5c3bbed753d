/* SPDX-License-Identifier: BSD-2-Clause OR GPL-2.0-only */
/* Whether counters can hold and follow the application's streams. */
#include "check/check.h"
#include <rdma/fi_rma.h>
#include <rdma/fi_trigger.h>

#define HELD_MS 50
#define KEY	1

static void expect_held(void)
{
	void *stream = stream_get();

	if (CANN_ON(card, aclrtSynchronizeStreamWithTimeout, stream, HELD_MS) !=
	    -FI_ETIMEDOUT)
		job_fail("the stream did not wait");
}

/* The provider's own steps, with nothing of the provider's. */
static void value_wait(void)
{
	struct block block = block_new(NPU_MEM_DEVICE);
	void *stream = stream_get();
	uint64_t word = 0;

	block_write(&block, 0, &word, sizeof(word));
	VENDOR(aclrtValueWait, block.addr, 1, NPU_ACL_STREAM_WAIT_VALUE_EQ,
	       stream);
	VENDOR(aclrtValueWrite, block.addr, 0, 0, stream);
	expect_held();
	word = 1;
	block_write(&block, 0, &word, sizeof(word));
	stream_finish();
	block_read(&block, 0, &word, sizeof(word));
	if (word)
		job_fail("the stream went on, but did not clear the word");
}

/* A copy stands in for a kernel. */
static void queue_copy(const struct block *block, size_t to, size_t from)
{
	void *stream = stream_get();

	VENDOR(aclrtMemcpyAsync, block->addr + to, COPY_LEN, block->addr + from,
	       COPY_LEN, NPU_ACL_MEMCPY_DEVICE_TO_DEVICE, stream);
}

/* The bytes pass through the first four places of the ranks' blocks. */
static void stream_order(void)
{
	struct block block = block_new(NPU_MEM_DEVICE);
	struct fi_triggered_context when = {.event_type = FI_TRIGGER_THRESHOLD};
	struct fid_cntr *start, *ready;
	void *stream = stream_get();

	VENDOR(aclrtSetCurrentContext, npu_context_of(card)->handle);
	endpoint_open_with(card->desc.name, STREAM_CAPS);
	endpoint_join();
	start = endpoint_counter();
	ready = endpoint_counter();
	block_fill(&block, 0, 4 * COPY_LEN, 0);
	block_fill(&block, 0, COPY_LEN, job_rank + 1);
	block_register(&block, KEY);

	MUST(endpoint.npu->cntr_wait_on_stream, start, 1, stream);
	queue_copy(&block, COPY_LEN, 0);
	MUST(endpoint.npu->cntr_add_on_stream, ready, 1, stream);
	when.trigger.threshold = (struct fi_trigger_threshold){ready, 1};
	MUST(fi_writemsg, endpoint.ep,
	     &(struct fi_msg_rma){
		     .msg_iov =
			     &(struct iovec){block.addr + COPY_LEN, COPY_LEN},
		     .iov_count = 1,
		     .addr = !job_rank,
		     .rma_iov =
			     &(struct fi_rma_iov){2 * COPY_LEN, COPY_LEN, KEY},
		     .rma_iov_count = 1,
		     .context = &when},
	     FI_TRIGGER | FI_COMPLETION);
	MUST(endpoint.npu->cntr_wait_on_stream, endpoint.arrivals, 1, stream);
	queue_copy(&block, 3 * COPY_LEN, 2 * COPY_LEN);

	expect_held();
	job_barrier();
	MUST(fi_cntr_add, start, 1);
	stream_finish();
	endpoint_finish("the put");
	block_expect(&block, 3 * COPY_LEN, !job_rank + 1);
}

const struct probe signal_probes[] = {
	{"value-wait", "a synchronous copy ends a stream's aclrtValueWait",
	 value_wait},
	{"stream-order", "a put runs between two streams' work, unaided",
	 stream_order},
	{0},
};

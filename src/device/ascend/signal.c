/* SPDX-License-Identifier: BSD-2-Clause OR GPL-2.0-only */
/*
 * A mark is an event. A gate is a word of device memory: the stream waits for
 * it to be 1, and then clears it, which shows that it may be used again or
 * freed. Neither needs a kernel, or a thread of the runtime's.
 */
#include "device/signal.h"
#include "device/ascend/ascend.h"
#include "util/log.h"
#include "util/system.h"

#define GATES_PER_PAGE 512
#define OPEN_TRIES     3
#define CLOSE_WAIT_MS  2000

enum gate_state {
	GATE_FREE,
	GATE_SHUT,
	GATE_OPEN, /* the stream may have yet to come to it */
};

struct npu_gate {
	struct npu_device *device;
	uint64_t *word;
	/* Its holder opens it. The other changes need gate_lock. */
	_Atomic enum gate_state state;
};

struct npu_gate_page {
	struct npu_gate_page *next;
	uint64_t *words;
	struct npu_gate gates[GATES_PER_PAGE];
};

/* The default stream cannot be captured, nor can any on a runtime that lacks
 * the call. */
static int signal_check(void *stream, struct npu_fault *fault)
{
	unsigned int status;
	int ret;

	if (!stream)
		return 0;
	ret = CANN(fault, aclmdlRICaptureGetInfo, stream, &status, NULL);
	if (!ret && status != NPU_ACL_MODEL_RI_CAPTURE_STATUS_NONE)
		return npu_fail(fault, -FI_EOPNOTSUPP,
				"the stream is being captured into a graph");
	return ret == -FI_EOPNOTSUPP ? 0 : ret;
}

static void signal_unmark(struct npu_mark *mark)
{
	if (npu_ascend_of(mark->device)->polls_anywhere)
		CANN(NULL, aclrtDestroyEvent, mark->event);
	else
		CANN_UNDO(npu_context_of(mark->device), aclrtDestroyEvent,
			  mark->event);
}

/* The event is made in the application's context, so that a query tells if that
 * has stopped. */
static int signal_mark(struct npu_device *device, void *stream,
		       struct npu_mark *mark, struct npu_fault *fault)
{
	void *name = stream;
	int ret = stream ? 0 : CANN(fault, aclrtGetCurrentContext, &name);

	*mark = (struct npu_mark){.device = device, .stream = name};
	if (!ret)
		ret = CANN(fault, aclrtCreateEventExWithFlag, &mark->event,
			   NPU_ACL_EVENT_CAPTURE_STREAM_PROGRESS);
	if (ret)
		return ret;
	ret = CANN(fault, aclrtRecordEvent, mark->event, stream);
	if (ret)
		signal_unmark(mark);
	return ret;
}

static int signal_poll(const struct npu_mark *mark, struct npu_fault *fault)
{
	unsigned int status;
	int ret = npu_ascend_of(mark->device)->polls_anywhere ?
			  CANN(fault, aclrtQueryEventStatus, mark->event,
			       &status) :
			  CANN_IN(npu_context_of(mark->device), fault,
				  aclrtQueryEventStatus, mark->event, &status);

	if (ret)
		return ret;
	return status == NPU_ACL_EVENT_RECORDED_STATUS_COMPLETE ? 0 :
								  -FI_EAGAIN;
}

/* Frees the gates that streams have passed, and returns how many are not free.
 * The word of one that opens during the copy may still read 0. */
static int reclaim(struct npu_device *device, struct npu_gate_page *page)
{
	uint64_t words[GATES_PER_PAGE];
	bool was_open[GATES_PER_PAGE];
	int in_use = 0, ret;

	for (size_t i = 0; i < GATES_PER_PAGE; i++)
		was_open[i] = page->gates[i].state == GATE_OPEN;
	ret = device->ops->read(device, words, page->words, sizeof(words),
				NULL);
	for (size_t i = 0; i < GATES_PER_PAGE && !ret; i++) {
		if (was_open[i] && !words[i])
			page->gates[i].state = GATE_FREE;
		in_use += page->gates[i].state != GATE_FREE;
	}
	return ret ?: in_use;
}

static struct npu_gate *find_free(struct npu_gate_page *page)
{
	for (; page; page = page->next) {
		for (size_t i = 0; i < GATES_PER_PAGE; i++) {
			if (page->gates[i].state == GATE_FREE)
				return &page->gates[i];
		}
	}
	return NULL;
}

static int add_page(struct npu_device *device)
{
	struct npu_gate_page *page = calloc(1, sizeof(*page));
	struct npu_ascend *ascend = npu_ascend_of(device);
	void *words;
	int ret = page ? device->ops->alloc(device,
					    GATES_PER_PAGE * sizeof(uint64_t),
					    &words) :
			 -FI_ENOMEM;

	if (ret) {
		free(page);
		return ret;
	}
	page->words = words;
	for (size_t i = 0; i < GATES_PER_PAGE; i++) {
		page->gates[i].device = device;
		page->gates[i].word = &page->words[i];
	}
	page->next = ascend->gate_pages;
	ascend->gate_pages = page;
	return 0;
}

static int take_gate(struct npu_device *device, struct npu_gate **gate)
{
	struct npu_ascend *ascend = npu_ascend_of(device);
	int ret;

	npu_guard(&ascend->gate_lock);
	*gate = find_free(ascend->gate_pages);
	for (struct npu_gate_page *page = ascend->gate_pages; page && !*gate;
	     page = page->next) {
		reclaim(device, page);
		*gate = find_free(page);
	}
	if (!*gate) {
		ret = add_page(device);
		if (ret)
			return ret;
		*gate = ascend->gate_pages->gates;
	}
	(*gate)->state = GATE_SHUT;
	return 0;
}

/* A synchronous copy waits for no stream. */
static void signal_open(struct npu_gate *gate)
{
	static const uint64_t one = 1;
	struct npu_device *device = gate->device;
	struct npu_fault fault;

	for (int tries = 0; tries < OPEN_TRIES; tries++) {
		if (!device->ops->write(device, gate->word, &one, sizeof(one),
					&fault)) {
			gate->state = GATE_OPEN;
			return;
		}
	}
	NPU_WARN(FI_LOG_CNTR, "cannot release a waiting stream: %s\n",
		 fault.text);
}

/* The wait is queued. Unless its clearing is too, the word is lost for good. */
static void recover(struct npu_gate *gate, void *stream)
{
	signal_open(gate);
	CANN(NULL, aclrtValueWrite, gate->word, 0, 0, stream);
}

static int signal_gate(struct npu_device *device, void *stream,
		       struct npu_gate **gate, struct npu_fault *fault)
{
	int ret = take_gate(device, gate);

	if (ret)
		return npu_fail(fault, ret,
				"cannot allocate a word of device memory: %s",
				fi_strerror(-ret));
	ret = CANN(fault, aclrtValueWait, (*gate)->word, 1,
		   NPU_ACL_STREAM_WAIT_VALUE_EQ, stream);
	if (ret) {
		(*gate)->state = GATE_FREE;
		return ret;
	}
	ret = CANN(fault, aclrtValueWrite, (*gate)->word, 0, 0, stream);
	if (ret)
		recover(*gate, stream);
	return ret;
}

/* A stream that is still busy before an open gate will yet read the word. */
void npu_ascend_free_gates(struct npu_device *device)
{
	struct npu_ascend *ascend = npu_ascend_of(device);
	uint64_t deadline = npu_deadline(CLOSE_WAIT_MS);
	struct npu_gate_page *page;
	unsigned int tries = 0;
	int in_use;

	while ((page = ascend->gate_pages)) {
		while ((in_use = reclaim(device, page)) > 0 &&
		       npu_ms_until(deadline))
			npu_backoff(&tries);
		if (in_use > 0)
			NPU_WARN(FI_LOG_CNTR,
				 "streams have yet to pass %d waits for "
				 "counters: leaving them a page of %s\n",
				 in_use, device->desc.name);
		else
			device->ops->free(device, page->words);
		ascend->gate_pages = page->next;
		free(page);
	}
}

const struct npu_signal_ops npu_ascend_signal_ops = {
	.check = signal_check,
	.mark = signal_mark,
	.poll = signal_poll,
	.unmark = signal_unmark,
	.gate = signal_gate,
	.open = signal_open,
};

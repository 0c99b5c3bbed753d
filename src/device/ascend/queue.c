/* SPDX-License-Identifier: BSD-2-Clause OR GPL-2.0-only */
/*
 * A queue is a stream in a context of its own. An event says only that the
 * stream has passed it, not that the work succeeded, unless the context stops
 * on failure. A context that has stopped stays so, and is replaced.
 */
#include "device/queue.h"
#include "device/ascend/ascend.h"
#include "util/datatype.h"
#include "util/log.h"
#include "util/system.h"

/* A stream that finishes nothing for this long is given up. */
#define STALL_MS 60000
/* Of a 2D copy. Any two blocks are evenly strided, so two mean nothing. */
#define ROWS_MIN  3
#define WIDTH_MAX 5000000

struct batch {
	void *event;
	struct npu_fault fault;
};

/* The three counts only grow: reaped <= settled <= submitted. */
struct npu_queue {
	struct npu_ascend *ascend;
	struct npu_context context;
	void *stream; /* NULL from a failure until the next submission */
	bool stops_on_failure;
	uint64_t stall_deadline; /* 0 until a poll finds nothing finished */
	uint64_t reaped;
	uint64_t settled; /* their results are known */
	uint64_t submitted;
	unsigned int depth;
	struct batch batches[];
};

static struct batch *batch_at(struct npu_queue *queue, uint64_t count)
{
	return &queue->batches[count % queue->depth];
}

/* Destroying a stream waits for its work, unless that is forced. */
static void release_stream(struct npu_queue *queue, bool stalled)
{
	if (stalled && npu_cann.aclrtDestroyStreamForce)
		CANN(NULL, aclrtDestroyStreamForce, queue->stream);
	else
		CANN(NULL, aclrtDestroyStream, queue->stream);
	for (unsigned int i = 0; i < queue->depth; i++) {
		if (queue->batches[i].event)
			CANN(NULL, aclrtDestroyEvent, queue->batches[i].event);
	}
}

static void tear_down(struct npu_queue *queue, bool stalled)
{
	void *saved;

	if (queue->stream &&
	    npu_context_enter_to_undo(&queue->context, &saved)) {
		release_stream(queue, stalled);
		npu_context_leave(saved);
	}
	queue->stream = NULL;
	for (unsigned int i = 0; i < queue->depth; i++)
		queue->batches[i].event = NULL;
	npu_context_destroy(&queue->context);
}

static int create_stream(struct npu_queue *queue, struct npu_fault *fault)
{
	void *handle;
	int ret = CANN(fault, aclrtCreateStream, &handle);

	if (ret)
		return ret;
	queue->stream = handle;
	queue->stops_on_failure = !CANN(NULL, aclrtSetStreamFailureMode, handle,
					NPU_ACL_STOP_ON_FAILURE);
	if (!queue->stops_on_failure)
		NPU_FALLBACK(no_stop_on_failure, FI_LOG_EP_DATA,
			     "streams cannot stop on failure: copies will "
			     "complete only when their stream is idle\n");
	for (unsigned int i = 0; i < queue->depth && !ret; i++) {
		ret = CANN(fault, aclrtCreateEventExWithFlag, &handle,
			   NPU_ACL_EVENT_CAPTURE_STREAM_PROGRESS);
		queue->batches[i].event = ret ? NULL : handle;
	}
	return ret;
}

static int build(struct npu_queue *queue, struct npu_fault *fault)
{
	void *saved;
	int ret = npu_context_create(&queue->context,
				     queue->ascend->device.desc.index, fault);

	if (ret)
		return ret;
	ret = npu_context_enter(&queue->context, &saved, fault);
	if (!ret)
		ret = create_stream(queue, fault);
	npu_context_leave(saved);
	if (ret)
		tear_down(queue, false);
	return ret;
}

/* The runtime does not say which batch failed, so all in flight have. */
static void fail_all(struct npu_queue *queue, struct npu_fault *fault)
{
	/* Some bytes may have moved: this is no cue to try another way. */
	if (fault->err == -FI_EOPNOTSUPP)
		fault->err = -FI_EIO;
	NPU_WARN(FI_LOG_EP_DATA, "the copies in flight have failed: %s\n",
		 fault->text);
	tear_down(queue, fault->err == -FI_ETIMEDOUT);
	while (queue->settled != queue->submitted)
		batch_at(queue, queue->settled++)->fault = *fault;
	queue->stall_deadline = 0;
}

/* Waits for the stream, which tells of a failure in either mode. */
static int settle_all(struct npu_queue *queue, struct npu_fault *fault)
{
	if (CANN_IN(&queue->context, fault, aclrtSynchronizeStreamWithTimeout,
		    queue->stream, STALL_MS)) {
		fail_all(queue, fault);
		return fault->err;
	}
	queue->settled = queue->submitted;
	queue->stall_deadline = 0;
	return 0;
}

static void queue_wait(struct npu_queue *queue)
{
	struct npu_fault fault;

	if (queue->settled != queue->submitted)
		settle_all(queue, &fault);
}

static void watch_for_stall(struct npu_queue *queue)
{
	struct npu_fault fault = {
		.err = -FI_ETIMEDOUT,
		.code = NPU_ACL_ERROR_RT_STREAM_SYNC_TIMEOUT,
		.text = "the device has finished no copy for a minute",
	};

	if (!queue->stall_deadline)
		queue->stall_deadline = npu_deadline(STALL_MS);
	else if (npu_now_ns() > queue->stall_deadline)
		fail_all(queue, &fault);
}

static void poll_stream(struct npu_queue *queue)
{
	uint64_t watched =
		queue->stops_on_failure ? queue->settled : queue->submitted - 1;
	struct npu_fault fault;
	void *event = batch_at(queue, watched)->event;
	unsigned int status;

	if (queue->ascend->polls_anywhere ?
		    CANN(&fault, aclrtQueryEventStatus, event, &status) :
		    CANN_IN(&queue->context, &fault, aclrtQueryEventStatus,
			    event, &status)) {
		fail_all(queue, &fault);
	} else if (status != NPU_ACL_EVENT_RECORDED_STATUS_COMPLETE) {
		watch_for_stall(queue);
	} else if (queue->stops_on_failure) {
		queue->settled++;
		queue->stall_deadline = 0;
	} else {
		settle_all(queue, &fault);
	}
}

static int queue_reap(struct npu_queue *queue, struct npu_fault *fault)
{
	const struct batch *batch;

	if (queue->reaped == queue->settled &&
	    queue->settled != queue->submitted)
		poll_stream(queue);
	if (queue->reaped == queue->settled)
		return -FI_EAGAIN;
	batch = batch_at(queue, queue->reaped++);
	if (batch->fault.err)
		*fault = batch->fault;
	return batch->fault.err;
}

/* Each of these two gives -1 for what the engine lacks. */
static int reduce_kind(enum fi_op op)
{
	switch (op) {
	case FI_SUM:
		return NPU_ACL_RT_MEMCPY_SDMA_AUTOMATIC_SUM;
	case FI_MAX:
		return NPU_ACL_RT_MEMCPY_SDMA_AUTOMATIC_MAX;
	case FI_MIN:
		return NPU_ACL_RT_MEMCPY_SDMA_AUTOMATIC_MIN;
	default:
		return -1;
	}
}

static int reduce_type(unsigned int datatype)
{
	switch (datatype) {
	case FI_INT8:
		return NPU_ACL_INT8;
	case FI_INT16:
		return NPU_ACL_INT16;
	case FI_INT32:
		return NPU_ACL_INT32;
	case FI_UINT32:
		return NPU_ACL_UINT32;
	case FI_FLOAT:
		return NPU_ACL_FLOAT;
	case NPU_FLOAT16:
		return NPU_ACL_FLOAT16;
	case NPU_BFLOAT16:
		return NPU_ACL_BF16;
	default:
		return -1;
	}
}

bool npu_queue_can_reduce(const struct npu_device_id *id, enum fi_op op,
			  enum fi_datatype datatype)
{
	enum npu_soc soc = id->soc;

	return npu_cann.aclrtReduceAsync && soc != NPU_SOC_NONE &&
	       reduce_kind(op) >= 0 && reduce_type(datatype) >= 0 &&
	       (datatype != FI_UINT32 || soc == NPU_SOC_950);
}

static int start_step(struct npu_queue *queue, const struct npu_step *step,
		      struct npu_fault *fault)
{
	static const unsigned int kinds[] = {
		[NPU_STEP_TO_DEVICE] = NPU_ACL_MEMCPY_HOST_TO_DEVICE,
		[NPU_STEP_TO_HOST] = NPU_ACL_MEMCPY_DEVICE_TO_HOST,
		[NPU_STEP_ON_DEVICE] = NPU_ACL_MEMCPY_DEVICE_TO_DEVICE,
	};

	if (step->kind == NPU_STEP_TASK)
		return step->enqueue(step->from, queue->stream, fault);
	if (step->kind == NPU_STEP_REDUCE)
		return CANN(fault, aclrtReduceAsync, step->to, step->from,
			    step->len, (unsigned int) reduce_kind(step->op),
			    reduce_type(step->datatype), queue->stream, NULL);
	if (step->kind != NPU_STEP_ON_DEVICE)
		npu_cost_add(NPU_COST_STAGED_BYTES, step->len);
	return CANN(fault, aclrtMemcpyAsync, step->to, step->len, step->from,
		    step->len, kinds[step->kind], queue->stream);
}

/* From one step's block to the next one's, at either end. */
struct pitch {
	ptrdiff_t to, from;
};

static struct pitch pitch_after(const struct npu_step *step)
{
	return (struct pitch){(intptr_t) step[1].to - (intptr_t) step->to,
			      (intptr_t) step[1].from - (intptr_t) step->from};
}

/* How many steps, from the first on, are the rows of one 2D copy. */
static size_t count_rows(const struct npu_step *steps, size_t count)
{
	struct pitch first, pitch;
	size_t rows;

	if (count < ROWS_MIN || steps->len > WIDTH_MAX)
		return 1;
	first = pitch_after(steps);
	if (first.to < (ptrdiff_t) steps->len ||
	    first.from < (ptrdiff_t) steps->len)
		return 1;
	for (rows = 1; rows < count; rows++) {
		pitch = pitch_after(&steps[rows - 1]);
		if (!steps[rows].is_like_last ||
		    steps[rows].len != steps->len || pitch.to != first.to ||
		    pitch.from != first.from)
			break;
	}
	return rows;
}

/*
 * Returns how many steps it has started, which may be none. The runtime still
 * queues a task for each row, so this saves only calls. On a 950 it takes
 * another way over UB, whose rules are not known.
 */
static size_t start_rows(struct npu_queue *queue, const struct npu_step *steps,
			 size_t count)
{
	struct npu_ascend *ascend = queue->ascend;
	struct npu_fault fault;
	size_t rows;
	int ret;

	if (ascend->refuses_2d || ascend->device.desc.id.soc == NPU_SOC_950)
		return 0;
	rows = count_rows(steps, count);
	if (rows < ROWS_MIN)
		return 0;
	if (ascend->has_peer_off_hccs) {
		NPU_FALLBACK(no_2d_copy, FI_LOG_EP_DATA,
			     "%s copies strided blocks one by one, as a peer's "
			     "link to it is not known to be HCCS\n",
			     ascend->device.desc.name);
		return 0;
	}
	ret = CANN(&fault, aclrtMemcpy2dAsync, steps->to,
		   (size_t) pitch_after(steps).to, steps->from,
		   (size_t) pitch_after(steps).from, steps->len, rows,
		   NPU_ACL_MEMCPY_DEVICE_TO_DEVICE, queue->stream);
	if (!ret)
		return rows;
	/* Rows that it did queue are merely copied twice. */
	NPU_FALLBACK(no_2d_copy, FI_LOG_EP_DATA,
		     "strided blocks are copied one by one: %s\n", fault.text);
	if (ret == -FI_EOPNOTSUPP || ret == -FI_EINVAL)
		ascend->refuses_2d = true;
	return 0;
}

static int start_steps(struct npu_queue *queue, const struct npu_step *steps,
		       size_t count, struct npu_fault *fault)
{
	size_t rows;
	int ret = 0;

	for (size_t i = 0; i < count && !ret; i += rows ?: 1) {
		rows = start_rows(queue, &steps[i], count - i);
		if (!rows)
			ret = start_step(queue, &steps[i], fault);
	}
	return ret;
}

static int queue_submit(struct npu_queue *queue, const struct npu_step *steps,
			size_t count, struct npu_fault *fault)
{
	struct batch *batch = batch_at(queue, queue->submitted);
	struct npu_fault later;
	bool recorded;
	void *saved;
	int ret;

	npu_assert(queue->submitted - queue->reaped < queue->depth);
	ret = queue->stream ? 0 : build(queue, fault);
	if (!ret)
		ret = npu_context_enter(&queue->context, &saved, fault);
	if (ret)
		return ret;
	ret = start_steps(queue, steps, count, fault);
	recorded = !ret &&
		   !CANN(NULL, aclrtRecordEvent, batch->event, queue->stream);
	npu_context_leave(saved);

	if (!ret) {
		batch->fault.err = 0;
		queue->submitted++;
	}
	/* Steps without an event may be running, or the context has stopped. */
	if (!recorded)
		settle_all(queue, &later);
	return ret;
}

static int queue_open(struct npu_device *device, unsigned int depth,
		      struct npu_queue **out)
{
	struct npu_queue *queue;
	int ret;

	if (npu_context_is_inherited(npu_context_of(device)))
		return -FI_EPERM;
	queue = calloc(1, sizeof(*queue) + depth * sizeof(struct batch));
	if (!queue)
		return -FI_ENOMEM;
	queue->ascend = npu_ascend_of(device);
	queue->depth = depth;
	ret = build(queue, NULL);
	if (ret) {
		free(queue);
		return ret;
	}
	*out = queue;
	return 0;
}

static void queue_close(struct npu_queue *queue)
{
	queue_wait(queue);
	if (queue->stream)
		tear_down(queue, false);
	free(queue);
}

const struct npu_queue_ops npu_ascend_queue_ops = {
	.open = queue_open,
	.close = queue_close,
	.submit = queue_submit,
	.reap = queue_reap,
	.wait = queue_wait,
};

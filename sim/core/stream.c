/* SPDX-License-Identifier: BSD-2-Clause OR GPL-2.0-only */
/* Each stream that has had work has a thread, which sleeps when it has none. */
#include "core/stream.h"
#include "core/device.h"
#include <stdio.h>
#include <stdlib.h>

#define MAX_STREAMS  1984
#define MAX_PRIORITY 7
#define QUEUE_DEPTH  2048

static void note_failure(struct sim_stream *stream, aclError code)
{
	struct sim_context *context = stream->context;

	stream->failure.code = code;
	snprintf(stream->failure.text, sizeof(stream->failure.text), "%s",
		 sim_take_message() ?: "a task");
	if (context->stop_on_failure && !context->failure.code)
		context->failure = stream->failure;
}

static aclError run_task(struct sim_task *task, struct sim_device *device)
{
	sim_set_caller(task->caller);
	if (task->injected) {
		sim->injected++;
		return sim_error(task->injected, "injected failure");
	}
	return sim_check_device(device) ?: task->run(task, device);
}

static void run_first_task(struct sim_stream *stream)
{
	struct sim_task *task = STAILQ_FIRST(&stream->tasks);
	aclError ret = 0;

	STAILQ_REMOVE_HEAD(&stream->tasks, entry);
	if (!stream->abandoned && !stream->context->failure.code)
		ret = run_task(task, stream->context->device);
	if (ret)
		note_failure(stream, ret);
	stream->waits -= task->waits;
	free(task);
	stream->finished++;
	pthread_cond_broadcast(&sim->progress);
}

static bool is_held(const struct sim_stream *stream)
{
	return sim->config.hold && !stream->closing &&
	       stream->finished >= stream->awaited;
}

static void *run_stream(void *arg)
{
	struct sim_stream *stream = arg;
	struct sim_task *task;
	uint64_t due;

	sim_lock();
	while ((task = STAILQ_FIRST(&stream->tasks)) || !stream->closing) {
		if (!task || is_held(stream)) {
			sim_wait(&stream->wake, 0);
			continue;
		}
		due = task->queued_at + sim->config.delay_us * 1000;
		if (!stream->abandoned && sim_now() < due)
			sim_wait(&stream->wake, due);
		else
			run_first_task(stream);
	}
	sim_unlock();
	return NULL;
}

void sim_wake_streams(void)
{
	struct sim_context *context;
	struct sim_stream *stream;

	LIST_FOREACH (context, &sim->contexts, entry) {
		LIST_FOREACH (stream, &context->streams, entry)
			pthread_cond_signal(&stream->wake);
	}
}

aclError sim_stream_new(struct sim_context *context, struct sim_stream **result)
{
	struct sim_stream *stream;

	if (context->device->streams == MAX_STREAMS)
		return sim_error(ACL_ERROR_RT_NO_STREAM_RESOURCE,
				 "the device has %d streams", MAX_STREAMS);
	context->device->streams++;
	stream = sim_new(sizeof(*stream));
	stream->context = context;
	stream->handle = sim_handle_new(SIM_OBJ_STREAM, stream);
	STAILQ_INIT(&stream->tasks);
	pthread_cond_init(&stream->wake, NULL);
	LIST_INSERT_HEAD(&context->streams, stream, entry);
	*result = stream;
	return 0;
}

void sim_stream_destroy(struct sim_stream *stream)
{
	LIST_REMOVE(stream, entry);
	stream->context->device->streams--;
	if (stream != stream->context->default_stream)
		sim->live[SIM_OBJ_STREAM]--;

	stream->closing = true;
	pthread_cond_signal(&stream->wake);
	while (stream->waiters || stream->finished < stream->queued)
		sim_wait(&sim->progress, 0);
	sim_handle_free(stream->handle);
	if (stream->has_thread) {
		sim_unlock();
		pthread_join(stream->thread, NULL);
		sim_lock();
	}
	pthread_cond_destroy(&stream->wake);
	free(stream);
}

aclError sim_find_stream(aclrtStream handle, struct sim_stream **result)
{
	struct sim_context *context = sim_current_context();
	struct sim_stream *stream;

	if (!context)
		return sim_violation(
			ACL_ERROR_RT_CONTEXT_NULL,
			"the context was destroyed during the call");
	stream = handle ? sim_handle_find(SIM_OBJ_STREAM, handle) :
			  context->default_stream;
	if (!stream || stream->closing)
		return sim_bad_handle("stream");
	if (stream->context != context)
		return sim_violation(ACL_ERROR_RT_STREAM_CONTEXT,
				     "the stream is of another context");
	*result = stream;
	return 0;
}

aclError sim_arrange_faults(void)
{
	struct sim_config *config = &sim->config;

	if (sim_trigger_fires(&config->lose_device))
		sim_lose_device(&sim->devices[config->lose_device.target]);
	if (sim_trigger_fires(&config->fail_copy))
		return config->fail_copy.code ?: ACL_ERROR_RT_SYS_DMA;
	return 0;
}

static aclError prepare_stream(struct sim_stream *stream)
{
	aclError ret = sim_check_context(stream->context);

	if (ret || stream->has_thread)
		return ret;
	if (sim_start_thread(&stream->thread, run_stream, stream))
		return sim_refused("cannot start the stream's thread");
	stream->has_thread = true;
	return 0;
}

/* A wait takes 4 entries of the hardware's queue, or 3 on the 950. Other work
 * ends by itself, so only a stream with waits is taken to fill up. */
static bool is_full(const struct sim_stream *stream)
{
	uint64_t extra = sim->config.soc == SIM_950 ? 2 : 3;

	return stream->waits &&
	       stream->queued - stream->finished + extra * stream->waits >=
		       QUEUE_DEPTH;
}

static aclError find_room(aclrtStream handle, struct sim_stream **stream)
{
	aclError ret;

	while (!(ret = sim_find_stream(handle, stream)) && is_full(*stream))
		sim_wait(&sim->progress, 0);
	return ret;
}

aclError sim_submit(aclrtStream handle, struct sim_task *task)
{
	struct sim_stream *stream;
	aclError ret = find_room(handle, &stream);

	if (!ret)
		ret = prepare_stream(stream);
	if (ret) {
		free(task);
		return ret;
	}
	if (task->moves_data)
		task->injected = sim_arrange_faults();
	task->stream = stream;
	task->caller = sim_caller();
	task->queued_at = sim_now();
	if (STAILQ_EMPTY(&stream->tasks))
		pthread_cond_signal(&stream->wake);
	STAILQ_INSERT_TAIL(&stream->tasks, task, entry);
	stream->queued++;
	stream->waits += task->waits;
	return 0;
}

static aclError take_failure(struct sim_stream *stream)
{
	aclError code = stream->failure.code;

	if (!code || stream->context->failure.code)
		return sim_check_context(stream->context);
	stream->failure.code = 0;
	return sim_error(code, "an earlier %s", stream->failure.text);
}

aclError sim_stream_await(struct sim_stream *stream, uint64_t position,
			  uint64_t deadline)
{
	if (!deadline && position > stream->awaited) {
		stream->awaited = position;
		pthread_cond_signal(&stream->wake);
	}
	stream->waiters++;
	while (stream->finished < position &&
	       sim_wait(&sim->progress, deadline))
		;
	stream->waiters--;
	if (stream->closing)
		pthread_cond_broadcast(&sim->progress);
	if (stream->finished < position)
		return sim_error(ACL_ERROR_RT_STREAM_SYNC_TIMEOUT, "timed out");
	return take_failure(stream);
}

aclError sim_aclrtCreateStreamWithConfig(aclrtStream *handle, uint32_t priority,
					 uint32_t flags)
{
	struct sim_stream *stream;
	aclError ret;

	if (!handle)
		return sim_null_argument();
	if (priority > MAX_PRIORITY ||
	    flags & ~(ACL_STREAM_FAST_LAUNCH | ACL_STREAM_FAST_SYNC))
		return sim_bad_param("unknown priority or flags");
	ret = sim_stream_new(sim_current_context(), &stream);
	if (ret)
		return ret;
	sim->live[SIM_OBJ_STREAM]++;
	*handle = stream->handle;
	return 0;
}

aclError sim_aclrtCreateStream(aclrtStream *handle)
{
	return sim_aclrtCreateStreamWithConfig(handle, 0, 0);
}

static aclError destroy_stream(aclrtStream handle, bool abandon)
{
	struct sim_stream *stream;
	aclError ret =
		handle ? sim_find_stream(handle, &stream) : sim_null_argument();

	if (ret)
		return ret;
	stream->abandoned = abandon;
	sim_stream_destroy(stream);
	return 0;
}

aclError sim_aclrtDestroyStream(aclrtStream handle)
{
	return destroy_stream(handle, false);
}

aclError sim_aclrtDestroyStreamForce(aclrtStream handle)
{
	return destroy_stream(handle, true);
}

aclError sim_aclrtSynchronizeStreamWithTimeout(aclrtStream handle, int32_t ms)
{
	struct sim_stream *stream;
	aclError ret = sim_find_stream(handle, &stream);

	if (ret)
		return ret;
	if (ms != -1 && ms <= 0)
		return sim_bad_param("the time-out must be -1 or positive");
	return sim_stream_await(stream, stream->queued,
				ms < 0 ? 0 : sim_now() + ms * 1000000ULL);
}

aclError sim_aclrtSynchronizeStream(aclrtStream handle)
{
	return sim_aclrtSynchronizeStreamWithTimeout(handle, -1);
}

static struct sim_stream *find_unsettled_stream(struct sim_context *context)
{
	struct sim_stream *stream;

	LIST_FOREACH (stream, &context->streams, entry) {
		if (stream->finished < stream->queued || stream->failure.code)
			return stream;
	}
	return NULL;
}

aclError sim_aclrtSynchronizeDevice(void)
{
	struct sim_context *context;
	struct sim_stream *stream;
	aclError ret = 0;

	while (!ret && (context = sim_current_context()) &&
	       (stream = find_unsettled_stream(context)))
		ret = sim_stream_await(stream, stream->queued, 0);
	return ret;
}

aclError sim_aclrtStreamQuery(aclrtStream handle, aclrtStreamStatus *status)
{
	struct sim_stream *stream;
	aclError ret =
		status ? sim_find_stream(handle, &stream) : sim_null_argument();

	if (ret)
		return ret;
	*status = stream->finished == stream->queued ?
			  ACL_STREAM_STATUS_COMPLETE :
			  ACL_STREAM_STATUS_NOT_READY;
	return sim_check_context(stream->context);
}

aclError sim_aclrtSetStreamFailureMode(aclrtStream handle, uint64_t mode)
{
	struct sim_stream *stream;
	aclError ret =
		handle ? sim_find_stream(handle, &stream) : sim_null_argument();

	if (ret)
		return ret;
	if (mode > ACL_STOP_ON_FAILURE)
		return sim_bad_param("unknown mode");
	if (stream->mode_set)
		return sim_bad_param("a stream's mode is set only once");
	stream->mode_set = true;
	if (mode == ACL_STOP_ON_FAILURE)
		stream->context->stop_on_failure = true;
	return 0;
}

aclError sim_aclmdlRICaptureGetInfo(aclrtStream handle,
				    aclmdlRICaptureStatus *status,
				    aclmdlRI *model)
{
	struct sim_stream *stream = sim_handle_find(SIM_OBJ_STREAM, handle);

	if (!handle || (!status && !model))
		return sim_violation(ACL_ERROR_INVALID_PARAM, "NULL pointer");
	if (!stream)
		return sim_bad_handle("stream");
	if (status)
		*status = stream->captured ?
				  ACL_MODEL_RI_CAPTURE_STATUS_ACTIVE :
				  ACL_MODEL_RI_CAPTURE_STATUS_NONE;
	if (model)
		*model = NULL;
	return 0;
}

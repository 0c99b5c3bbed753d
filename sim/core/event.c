/* SPDX-License-Identifier: BSD-2-Clause OR GPL-2.0-only */
/* An event is a position in a stream, and knows nothing of success. */
#include "core/stream.h"
#include <stdlib.h>

#define MAX_EVENTS 65536
#define KNOWN_FLAGS                                           \
	(ACL_EVENT_SYNC | ACL_EVENT_CAPTURE_STREAM_PROGRESS | \
	 ACL_EVENT_TIME_LINE)

struct sim_event {
	struct sim_device *device;
	bool is_ex;
	/* Handles, since either may be destroyed first. NULL until recorded. */
	aclrtContext context;
	aclrtStream stream;
	uint64_t position;
};

static aclError new_event(aclrtEvent *handle, bool is_ex)
{
	struct sim_device *device = sim_current_device();
	struct sim_event *event;

	if (!handle)
		return sim_null_argument();
	if (device->events == MAX_EVENTS)
		return sim_error(ACL_ERROR_RT_NO_EVENT_RESOURCE,
				 "the device has %d events", MAX_EVENTS);
	device->events++;
	sim->live[SIM_OBJ_EVENT]++;
	event = sim_new(sizeof(*event));
	event->device = device;
	event->is_ex = is_ex;
	*handle = sim_handle_new(SIM_OBJ_EVENT, event);
	return 0;
}

aclError sim_aclrtCreateEvent(aclrtEvent *handle)
{
	return new_event(handle, false);
}

aclError sim_aclrtCreateEventExWithFlag(aclrtEvent *handle, uint32_t flags)
{
	if (!flags || flags & ~KNOWN_FLAGS)
		return sim_bad_param("unknown flags %#x", flags);
	return new_event(handle, true);
}

aclError sim_aclrtDestroyEvent(aclrtEvent handle)
{
	struct sim_event *event = sim_handle_find(SIM_OBJ_EVENT, handle);

	if (!event)
		return sim_bad_handle("event");
	event->device->events--;
	sim->live[SIM_OBJ_EVENT]--;
	sim_handle_free(handle);
	free(event);
	return 0;
}

aclError sim_aclrtRecordEvent(aclrtEvent handle, aclrtStream stream_handle)
{
	struct sim_event *event = sim_handle_find(SIM_OBJ_EVENT, handle);
	struct sim_stream *stream;
	aclError ret = event ? sim_find_stream(stream_handle, &stream) :
			       sim_bad_handle("event");

	if (!ret)
		ret = sim_check_context(stream->context);
	if (ret)
		return ret;
	if (event->device != stream->context->device)
		return sim_bad_param("the event is of another device");
	event->context = stream->context->handle;
	event->stream = stream->handle;
	event->position = stream->queued;
	return 0;
}

static bool is_complete(const struct sim_event *event)
{
	struct sim_stream *stream;

	if (!event->stream)
		return event->is_ex;
	stream = sim_handle_find(SIM_OBJ_STREAM, event->stream);
	return !stream || stream->finished >= event->position;
}

aclError sim_aclrtQueryEventStatus(aclrtEvent handle,
				   aclrtEventRecordedStatus *status)
{
	struct sim_event *event = sim_handle_find(SIM_OBJ_EVENT, handle);
	struct sim_context *context;

	if (!event)
		return sim_bad_handle("event");
	if (!status)
		return sim_null_argument();
	*status = is_complete(event) ? ACL_EVENT_RECORDED_STATUS_COMPLETE :
				       ACL_EVENT_RECORDED_STATUS_NOT_READY;
	context = sim_handle_find(SIM_OBJ_CONTEXT, event->context);
	return context ? sim_check_context(context) : 0;
}

aclError sim_aclrtSynchronizeEvent(aclrtEvent handle)
{
	struct sim_event *event = sim_handle_find(SIM_OBJ_EVENT, handle);
	struct sim_stream *stream;

	if (!event)
		return sim_bad_handle("event");
	stream = sim_handle_find(SIM_OBJ_STREAM, event->stream);
	return stream ? sim_stream_await(stream, event->position, 0) : 0;
}

/* SPDX-License-Identifier: BSD-2-Clause OR GPL-2.0-only */
/* The stream on which the probes queue their work. */
#include "check/check.h"

/* The job's own time-out, which the user sets, ends a wait that hangs. */
#define FOR_EVER (-1)

void *stream_get(void)
{
	static void *made;

	if (!made)
		VENDOR(aclrtCreateStream, &made);
	return made;
}

void stream_finish(void)
{
	void *stream = stream_get();

	VENDOR(aclrtSynchronizeStreamWithTimeout, stream, FOR_EVER);
}

void stream_copy(void *to, const void *from, unsigned int kind)
{
	void *stream = stream_get();

	VENDOR(aclrtMemcpyAsync, to, COPY_LEN, from, COPY_LEN, kind, stream);
	stream_finish();
}

/* SPDX-License-Identifier: BSD-2-Clause OR GPL-2.0-only */
/*
 * Signals between the host and the application's streams. A mark tells the host
 * that a stream has come so far, and a gate holds a stream until the host opens
 * it. Any thread may call these.
 */
#ifndef NPU_DEVICE_SIGNAL_H
#define NPU_DEVICE_SIGNAL_H

#include "device/device.h"

struct npu_mark {
	struct npu_device *device;
	/* Equal for marks on one stream, which are passed in order. */
	const void *stream;
	void *event;
};

struct npu_gate;

/*
 * A stream is of the calling thread's context, which is on that device. A full
 * stream blocks the calls that take one, perhaps until an earlier gate opens.
 * So their caller holds no lock.
 */
struct npu_signal_ops {
	/* Refuses a stream whose work is being recorded, to be run later. */
	int (*check)(void *stream, struct npu_fault *fault);

	int (*mark)(struct npu_device *device, void *stream,
		    struct npu_mark *mark, struct npu_fault *fault);
	/* 0 once it is passed, -FI_EAGAIN, or the error that stopped the
	 * stream. */
	int (*poll)(const struct npu_mark *mark, struct npu_fault *fault);
	/* Whether it has been passed or not. */
	void (*unmark)(struct npu_mark *mark);

	int (*gate)(struct npu_device *device, void *stream,
		    struct npu_gate **gate, struct npu_fault *fault);
	/* Once for each gate, which is then the device's again. */
	void (*open)(struct npu_gate *gate);
};

#endif /* NPU_DEVICE_SIGNAL_H */

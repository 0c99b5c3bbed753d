/* SPDX-License-Identifier: BSD-2-Clause OR GPL-2.0-only */
/* What the files of the ascend back end share. */
#ifndef NPU_DEVICE_ASCEND_ASCEND_H
#define NPU_DEVICE_ASCEND_ASCEND_H

#include "device/ascend/runtime.h"

/* The most that the driver adds to a trust list in one call. */
#define NPU_PIDS_PER_CALL 31

struct npu_ascend {
	struct npu_device device;
	/* For all but queued copies, so a fault in one of those leaves it
	 * usable. */
	struct npu_context context;
	/* By physical id: this device has been allowed to access that one. */
	atomic_bool peer_allowed[UINT8_MAX + 1];
	/* And a copy has shown that it can. */
	atomic_bool peer_proven[UINT8_MAX + 1];
	/* An event can be asked about from any context. */
	bool polls_anywhere;
	pthread_mutex_t gate_lock;
	struct npu_gate_page *gate_pages;
	/* With either, strided blocks are copied one by one. */
	atomic_bool refuses_2d, has_peer_off_hccs;
};

static inline struct npu_ascend *npu_ascend_of(struct npu_device *device)
{
	return container_of(device, struct npu_ascend, device);
}

static inline struct npu_context *npu_context_of(struct npu_device *device)
{
	return &npu_ascend_of(device)->context;
}

/* One call in the device's context, for a caller that needs no fault. */
#define CANN_ON(device, ...) CANN_IN(npu_context_of(device), NULL, __VA_ARGS__)

/* The physical id of a user id, or -FI_E*. */
int npu_ascend_physical(int index);
/* The user id of a physical id; -1 if this process cannot see that device. */
int npu_ascend_index(unsigned int physical);
/* The logical id of a user id, or -1. */
int npu_ascend_logical(int index);

/* locate.c */
int npu_ascend_locate(const void *ptr, struct npu_device *via);
/* Of this device's memory; 0 for any other address. */
size_t npu_ascend_page_size(struct npu_device *device, const void *ptr);

/* signal.c */
void npu_ascend_free_gates(struct npu_device *device);

/* trial.c */
bool npu_ascend_copies_unaligned(struct npu_device *device);
int npu_ascend_try_reading(struct npu_device *device, const void *imported);

void npu_ascend_close(struct npu_device *device);

extern const struct npu_device_ops npu_ascend_ops;
extern const struct npu_queue_ops npu_ascend_queue_ops;
extern const struct npu_share_ops npu_ascend_share_ops;
extern const struct npu_signal_ops npu_ascend_signal_ops;
extern const struct npu_vmm_ops npu_ascend_vmm_ops;

#endif /* NPU_DEVICE_ASCEND_ASCEND_H */

/* SPDX-License-Identifier: BSD-2-Clause OR GPL-2.0-only */
/* The CANN runtime of this process: its calls, its errors and our contexts. */
#ifndef NPU_DEVICE_ASCEND_RUNTIME_H
#define NPU_DEVICE_ASCEND_RUNTIME_H

#include "device/ascend/abi.h"
#include "device/device.h"
#include "util/costs.h"
#include "util/list.h"

/* Filled in by npu_cann_load, and constant from then on. */
extern struct npu_cann npu_cann;

/* Errors are those of npu_library_load. Does not initialise the runtime. */
int npu_cann_load(bool search);
void npu_cann_status(char *buf, size_t len);
/* Tries npu_cann_load again only if the process has loaded something since. */
bool npu_cann_is_loaded(void);
/* Calls aclInit, unless a context shows that it is done. */
int npu_cann_initialise(void);
/* Whether this is the child of a process that had a context of ours. */
bool npu_cann_is_inherited(void);
/* Whether this thread has one, the application's or ours. */
bool npu_cann_has_context(void);

/* Turns a failed call's code into -FI_E*, logs it, and fills in any fault. */
int npu_cann_fail(const char *call, int code, struct npu_fault *fault);

static inline int npu_cann_check(const char *call, int code,
				 struct npu_fault *fault)
{
	int ret = code ? npu_cann_fail(call, code, fault) : 0;

	if (code && ret >= 0)
		__builtin_unreachable();
	return ret;
}

/* A call that this runtime has. Returns what that does. */
#define CANN_RAW(call, ...) \
	(npu_cost_add(NPU_COST_RUNTIME_CALLS, 1), npu_cann.call(__VA_ARGS__))

/* A call that this runtime lacks fails as one that its driver lacks. */
#define CANN(fault, call, ...)                                               \
	npu_cann_check(#call,                                                \
		       npu_cann.call ? CANN_RAW(call, __VA_ARGS__) :         \
				       NPU_ACL_ERROR_RT_FEATURE_NOT_SUPPORT, \
		       fault)

/* A private context, whose failure mode the application never sees. */
struct npu_context {
	void *handle;
	unsigned int fork_count;
	struct npu_list entry;
};

int npu_context_create(struct npu_context *context, int index,
		       struct npu_fault *fault);
void npu_context_destroy(struct npu_context *context);
/* The runtime does not survive a fork. */
bool npu_context_is_inherited(const struct npu_context *context);

/* Binds it to the thread. npu_context_leave restores the application's. */
int npu_context_enter(const struct npu_context *context, void **saved,
		      struct npu_fault *fault);
/* For releases, which cannot report a failure: retries. True if it entered. */
bool npu_context_enter_to_undo(const struct npu_context *context, void **saved);
void npu_context_leave(void *saved);

/* The user id of the application's device on this thread, or -1. */
int npu_cann_current_device(void);

/* One call within a context. */
#define CANN_IN(context, fault, call, ...)                             \
	({                                                             \
		void *saved_;                                          \
		int ret_ = npu_context_enter(context, &saved_, fault); \
		if (!ret_)                                             \
			ret_ = CANN(fault, call, __VA_ARGS__);         \
		npu_context_leave(saved_);                             \
		ret_;                                                  \
	})

/* The same for a call that releases something. */
#define CANN_UNDO(context, call, ...)                            \
	do {                                                     \
		void *saved_;                                    \
		if (npu_context_enter_to_undo(context, &saved_)) \
			CANN(NULL, call, __VA_ARGS__);           \
		npu_context_leave(saved_);                       \
	} while (0)

#endif /* NPU_DEVICE_ASCEND_RUNTIME_H */

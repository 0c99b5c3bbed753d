/* SPDX-License-Identifier: BSD-2-Clause OR GPL-2.0-only */
/* The window and context calls of fi_ext_npu.h. */
#ifndef NPU_API_WINDOW_H
#define NPU_API_WINDOW_H

#include "api/objects.h"
#include "hybm/window.h"

#define NPU_EXT_CALL(name) __typeof__(*npu_ext_ops.name) npu_ext_##name

NPU_EXT_CALL(window_open);
NPU_EXT_CALL(window_close);
NPU_EXT_CALL(window_barrier);
NPU_EXT_CALL(window_alloc);
NPU_EXT_CALL(window_free);
NPU_EXT_CALL(window_reach);
NPU_EXT_CALL(window_remove);
NPU_EXT_CALL(window_create);
NPU_EXT_CALL(window_step);
NPU_EXT_CALL(context_open);
NPU_EXT_CALL(context_write);
NPU_EXT_CALL(context_close);

#endif /* NPU_API_WINDOW_H */

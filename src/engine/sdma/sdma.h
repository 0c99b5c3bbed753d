/* SPDX-License-Identifier: BSD-2-Clause OR GPL-2.0-only */
/* The device's copy engine: any move with device memory at one end or both. */
#ifndef NPU_ENGINE_SDMA_H
#define NPU_ENGINE_SDMA_H

#include "engine/engine.h"

extern const struct npu_engine_ops npu_sdma_engine;

#endif /* NPU_ENGINE_SDMA_H */

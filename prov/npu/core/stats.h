/* SPDX-License-Identifier: BSD-2-Clause OR GPL-2.0-only */
/* The lines that FI_NPU_STATS asks for. */
#ifndef NPU_CORE_STATS_H
#define NPU_CORE_STATS_H

#include "core/worker.h"

/* Its own, and the process's costs if they have risen since the last time. */
void npu_stats_print(const struct npu_worker *worker);

#endif /* NPU_CORE_STATS_H */

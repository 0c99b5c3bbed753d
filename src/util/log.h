/* SPDX-License-Identifier: BSD-2-Clause OR GPL-2.0-only */
/* libfabric's log, for the layers that know no provider object. */
#ifndef NPU_UTIL_LOG_H
#define NPU_UTIL_LOG_H

#include "util/costs.h"
#include <errno.h>
#include <rdma/providers/fi_log.h>
#include <rdma/providers/fi_prov.h>
#include <stdatomic.h>

extern struct fi_provider npu_prov;

#define NPU_WARN(subsys, ...) FI_WARN(&npu_prov, subsys, __VA_ARGS__)
#define NPU_INFO(subsys, ...) FI_INFO(&npu_prov, subsys, __VA_ARGS__)

/* Unlike FI_WARN_ONCE, safe on any thread. After the first time it only reads,
 * so threads do not contend for the flag's cache line. */
#define NPU_WARN_ONCE(subsys, ...)                       \
	do {                                             \
		static atomic_bool said;                 \
		if (!said && !atomic_exchange(&said, 1)) \
			NPU_WARN(subsys, __VA_ARGS__);   \
	} while (0)

/* For every turn to a slower path: counts it under the id, which several
 * places may share, and logs the reason the first time. */
#define NPU_FALLBACK(id, subsys, ...)                                        \
	do {                                                                 \
		static struct npu_fallback site = {.name = "fallback." #id}; \
		if (npu_fallback_count(&site))                               \
			NPU_WARN(subsys, "fallback." #id ": " __VA_ARGS__);  \
	} while (0)

#endif /* NPU_UTIL_LOG_H */

/* SPDX-License-Identifier: BSD-2-Clause OR GPL-2.0-only */
/* Valgrind sees no store by another process or a NIC, so it has to be told. */
#ifndef NPU_UTIL_MEMCHECK_H
#define NPU_UTIL_MEMCHECK_H

#include "util/base.h"

#if __has_include(<valgrind/memcheck.h>)
#include <valgrind/memcheck.h>
#else
#define VALGRIND_MAKE_MEM_DEFINED_IF_ADDRESSABLE(addr, len) 0
#endif

/* Outside valgrind this is a few instructions that do nothing. */
static inline void npu_mark_initialized(const void *addr, size_t len)
{
	(void) VALGRIND_MAKE_MEM_DEFINED_IF_ADDRESSABLE(addr, len);
}

#endif /* NPU_UTIL_MEMCHECK_H */

/* SPDX-License-Identifier: BSD-2-Clause OR GPL-2.0-only */
/* Bytes that depend on a seed and on their place. */
#ifndef NPU_BENCH_PAYLOAD_H
#define NPU_BENCH_PAYLOAD_H

#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>

void payload_fill(char *buf, size_t len, uint64_t seed);
bool payload_matches(const char *buf, size_t len, uint64_t seed);
/* Makes a byte of each page and the last byte wrong, which leaves the caches
 * almost as they were. */
void payload_spoil(char *buf, size_t len, uint64_t seed);

#endif /* NPU_BENCH_PAYLOAD_H */

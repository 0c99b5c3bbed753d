/* SPDX-License-Identifier: BSD-2-Clause OR GPL-2.0-only */
/* What kv_cache.c and its kernels share. */
#ifndef NPU_EXAMPLES_KV_CACHE_H
#define NPU_EXAMPLES_KV_CACHE_H

#include <stdint.h>

#define LAYERS 8
#define PAGES  64 /* of a layer */
#define BLOCKS 32 /* the pages of each layer that one request has */
#define WORDS  4608 /* of a page, which makes 18 KiB */

typedef uint32_t page[WORDS];

/* A kernel's arguments. They lie in device memory, and so does what they point
 * at. */
struct layer {
	page *pages;
	uint32_t *right_blocks; /* attend adds to it */
	uint32_t number;
	uint32_t table[BLOCKS]; /* the page that holds each block */
};

#endif /* NPU_EXAMPLES_KV_CACHE_H */

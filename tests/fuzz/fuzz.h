/* SPDX-License-Identifier: BSD-2-Clause OR GPL-2.0-only */
/* libFuzzer targets for all that the provider parses. They link its code. */
#ifndef NPU_TEST_FUZZ_H
#define NPU_TEST_FUZZ_H

#include "api/ep.h"
#include <stdlib.h>

#define REGION_KEY 1
#define REGION_LEN 256

#define require(condition) ((condition) ? (void) 0 : abort())

struct input {
	const uint8_t *bytes;
	size_t len;
};

/* Zeros follow its end. */
void input_take(struct input *input, void *to, size_t len);

static inline uint8_t input_byte(struct input *input)
{
	uint8_t byte;

	input_take(input, &byte, 1);
	return byte;
}

/* An endpoint with a region, and with buffers of the exact size for ASan. */
struct victim {
	struct fid_av *av;
	struct fid_cq *cq;
	struct fid_ep *ep;
	struct fid_mr *mr;
	char *region;
	char *guarded; /* a second region, which peers may only read */
	struct fid_mr *guarded_mr;
	char *buffer;
};

struct fid_domain *victim_domain(void);
void victim_open(struct victim *victim);
void victim_progress(struct victim *victim);
void victim_close(struct victim *victim);

/* No such endpoint exists. A call to it reaches the victim's own domain. */
struct npu_addr absent_peer(const struct victim *victim);

typedef void fuzz_target(struct input input);
fuzz_target fuzz_address, fuzz_options, fuzz_descriptor, fuzz_handshake,
	fuzz_frames;

#endif /* NPU_TEST_FUZZ_H */

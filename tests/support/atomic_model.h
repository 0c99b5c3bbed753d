/* SPDX-License-Identifier: BSD-2-Clause OR GPL-2.0-only */
/* fi_atomic(3) once more, written to be obvious and sharing no code with src/.
 */
#ifndef NPU_TEST_ATOMIC_MODEL_H
#define NPU_TEST_ATOMIC_MODEL_H

#include "support/check.h"
#include <rdma/fi_domain.h>

/* From the headers of libfabric 2.6. */
#define MODEL_FLOAT16  16
#define MODEL_BFLOAT16 17
#define MODEL_E4M3     18
#define MODEL_E5M2     19
#define MODEL_TYPES    20
#define MODEL_DIFF     19
#define MODEL_OPS      20

/* The buffers of one operation, and what they must hold after it. */
struct model_case {
	unsigned int op;
	unsigned int datatype;
	size_t count;
	size_t len; /* in bytes */
	/* These three are misaligned on purpose. */
	char *operand;
	char *compare;
	char *result;
	char *before;
	char *after;
};

size_t model_size(unsigned int datatype);
bool model_defined(unsigned int op, unsigned int datatype);
bool model_compares(unsigned int op);

/* For the floats of 8 and 16 bits. Encoding rounds to nearest even. */
double model_decode(unsigned int datatype, unsigned int code);
unsigned int model_encode(unsigned int datatype, double value);

/* Draws the values, writes the target and works out the answer. */
struct model_case model_draw(unsigned int op, unsigned int datatype,
			     size_t count, void *target);
/* Checks the target, and the result if it was fetched. Frees the case. */
void model_check(struct model_case *drawn, const void *target, bool fetched);

#endif /* NPU_TEST_ATOMIC_MODEL_H */

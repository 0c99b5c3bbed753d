/* SPDX-License-Identifier: BSD-2-Clause OR GPL-2.0-only */
#include "util/atomic_op.h"
#include "support/atomic_model.h"
#include <math.h>
#include <pthread.h>
#include <sys/mman.h>

#define THREADS 4
#define ROUNDS	20000

typedef void apply_fn(const struct npu_atomic *atomic, void *target);

static apply_fn *const appliers[] = {npu_atomic_apply, npu_atomic_apply_plain};

Test(atomic_op, valid_exactly_where_defined)
{
	for (unsigned int type = 0; type < 300; type++) {
		check_eq(npu_datatype_size(type),
			 type < MODEL_TYPES ? model_size(type) : 0);
		for (unsigned int op = 0; op < 300; op++) {
			bool defined = type < MODEL_TYPES && op < MODEL_OPS &&
				       model_defined(op, type);

			note("op %u, datatype %u", op, type);
			check_eq(npu_atomic_valid(NPU_ATOMIC_BASE, op, type),
				 defined && !model_compares(op) &&
					 op != FI_ATOMIC_READ);
			check_eq(npu_atomic_valid(NPU_ATOMIC_FETCH, op, type),
				 defined && !model_compares(op));
			check_eq(npu_atomic_valid(NPU_ATOMIC_COMPARE, op, type),
				 defined && model_compares(op));
		}
	}
}

/* Now and then the result shares the operand's buffer, as callers may ask. */
static void try_against_model(apply_fn *apply, unsigned int op,
			      unsigned int type, size_t count)
{
	static _Alignas(64) char memory[16 * KIB];
	char *target =
		memory + (random_below(4) ? npu_datatype_align(type) : 1) *
				 random_below(4);
	struct model_case drawn = model_draw(op, type, count, target);
	bool fetch = model_compares(op) || random_below(2);

	if (!random_below(4))
		drawn.result = drawn.operand;
	fill(target + drawn.len, 32, 1);
	apply(
		&(struct npu_atomic){
			.op = op,
			.datatype = type,
			.count = count,
			.operand = op == FI_ATOMIC_READ ? NULL : drawn.operand,
			.compare = model_compares(op) ? drawn.compare : NULL,
			.result = fetch ? drawn.result : NULL,
		},
		target);
	check_pattern(target + drawn.len, 32, 1);
	model_check(&drawn, target, fetch);
}

Test(atomic_op, agrees_with_the_model)
{
	for (unsigned int type = 0; type < MODEL_TYPES; type++) {
		for (unsigned int op = 0; op < MODEL_OPS; op++) {
			for (int i = 0; model_defined(op, type) && i < 48; i++)
				try_against_model(appliers[i % 2], op, type,
						  i < 32 ? 1 :
							   random_below(400));
		}
	}
}

/* Into a third buffer, the left one or the operand, each at any alignment. */
static void combine_against_model(unsigned int op, unsigned int type, int into)
{
	static char memory[2][16 * KIB];
	char *left = memory[0] + random_below(64);
	struct model_case drawn = model_draw(op, type, random_below(300), left);
	char *other = memory[1] + random_below(64), *to = into ? other : left;
	char *operand = into == 2 ? memcpy(other, drawn.operand, drawn.len) :
				    drawn.operand;

	fill(to + drawn.len, 64, 1);
	npu_atomic_combine(&(struct npu_atomic){op, type, drawn.count, operand,
						drawn.compare, NULL},
			   left, to);
	check_pattern(to + drawn.len, 64, 1);
	check(to == left || !memcmp(left, drawn.before, drawn.len));
	model_check(&drawn, to, false);
}

Test(atomic_op, combining_agrees_with_the_model)
{
	for (unsigned int type = 0; type < MODEL_TYPES; type++) {
		for (unsigned int op = 0; op < MODEL_OPS; op++) {
			if (op == FI_ATOMIC_READ || !model_defined(op, type))
				continue;
			for (int i = 0; i < 6; i++)
				combine_against_model(op, type, i % 3);
		}
	}
}

static double apply_double(apply_fn *apply, unsigned int op, double target,
			   double operand, double compare)
{
	apply(&(struct npu_atomic){op, FI_DOUBLE, 1, &operand, &compare, NULL},
	      &target);
	return target;
}

Test(atomic_op, floats_compare_by_value_not_by_bits)
{
	for (size_t i = 0; i < LENGTH(appliers); i++) {
		check(apply_double(appliers[i], FI_CSWAP, 0.0, 5, -0.0) == 5);
		check(isnan(apply_double(appliers[i], FI_CSWAP, NAN, 5, NAN)));
		check(apply_double(appliers[i], FI_CSWAP_NE, NAN, 5, NAN) == 5);
		check(apply_double(appliers[i], FI_MIN, 1, NAN, 0) == 1);
		check(isnan(apply_double(appliers[i], FI_MAX, NAN, 1, 0)));
		check(isnan(apply_double(appliers[i], FI_SUM, NAN, 1, 0)));
		check(apply_double(appliers[i], FI_LOR, -0.0, 0.0, 0) == 0);
	}
}

Test(atomic_op, read_works_on_read_only_memory)
{
	char *page = mmap(NULL, 4096, PROT_READ | PROT_WRITE,
			  MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
	struct npu_atomic read = {.op = FI_ATOMIC_READ, .count = 100};

	check(page != MAP_FAILED);
	check_ok(mprotect(fill(page, 4096, 1), 4096, PROT_READ));
	for (; read.datatype < MODEL_TYPES; read.datatype++) {
		for (size_t i = 0; i < LENGTH(appliers); i++) {
			read.result = scratch(4096);
			appliers[i](&read, page);
			check_pattern(read.result,
				      100 * model_size(read.datatype), 1);
		}
	}
	check_ok(munmap(page, 4096));
}

/* One of each way to update: an instruction, a loop and the lock. */
struct totals {
	uint64_t added;
	uint32_t swapped;
	uint16_t toggled;
	double real;
	__uint128_t wide;
};

static void update(unsigned int op, unsigned int type, void *target,
		   const void *operand)
{
	npu_atomic_apply(&(struct npu_atomic){op, type, 1, operand, NULL, NULL},
			 target);
}

static void increment_by_swap(uint32_t *target)
{
	uint32_t seen = 0, guess, next;

	do {
		guess = seen;
		next = guess + 1;
		npu_atomic_apply(&(struct npu_atomic){FI_CSWAP, FI_UINT32, 1,
						      &next, &guess, &seen},
				 target);
	} while (seen != guess);
}

static void *hammer(void *arg)
{
	struct totals *totals = arg;

	for (int i = 0; i < ROUNDS; i++) {
		update(FI_SUM, FI_UINT64, &totals->added, &(uint64_t){1});
		update(FI_BXOR, FI_UINT16, &totals->toggled, &(uint16_t){i});
		update(FI_SUM, FI_DOUBLE, &totals->real, &(double){0.5});
		update(FI_SUM, FI_UINT128, &totals->wide,
		       &(__uint128_t){UINT64_MAX});
		increment_by_swap(&totals->swapped);
	}
	return NULL;
}

Test(atomic_op, threads_lose_no_update)
{
	struct totals totals = {0};
	pthread_t threads[THREADS];

	for (int i = 0; i < THREADS; i++)
		check_ok(pthread_create(&threads[i], NULL, hammer, &totals));
	for (int i = 0; i < THREADS; i++)
		check_ok(pthread_join(threads[i], NULL));
	check_eq(totals.added, THREADS * ROUNDS);
	check_eq(totals.swapped, THREADS * ROUNDS);
	check_eq(totals.toggled, 0);
	check(totals.real == 0.5 * THREADS * ROUNDS);
	check(totals.wide == (__uint128_t) UINT64_MAX * THREADS * ROUNDS);
}

#define VECTOR 1000

/* Whole vectors, and single elements that change a word under a block. */
static void *add_vectors(void *floats)
{
	float ones[VECTOR];

	for (int i = 0; i < VECTOR; i++)
		ones[i] = 1;
	for (int round = 0; round < ROUNDS / 20; round++) {
		npu_atomic_apply(&(struct npu_atomic){FI_SUM, FI_FLOAT, VECTOR,
						      ones, NULL, NULL},
				 floats);
		for (int i = 0; i < VECTOR; i += 3)
			update(FI_SUM, FI_FLOAT, (float *) floats + i, ones);
	}
	return NULL;
}

Test(atomic_op, threads_lose_no_element_of_a_vector)
{
	_Alignas(64) float floats[VECTOR] = {0};
	pthread_t threads[THREADS];

	for (int i = 0; i < THREADS; i++)
		check_ok(
			pthread_create(&threads[i], NULL, add_vectors, floats));
	for (int i = 0; i < THREADS; i++)
		check_ok(pthread_join(threads[i], NULL));
	for (int i = 0; i < VECTOR; i++)
		check_eq((long) floats[i],
			 THREADS * (ROUNDS / 20) * (i % 3 ? 1 : 2));
}

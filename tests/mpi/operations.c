/* SPDX-License-Identifier: BSD-2-Clause OR GPL-2.0-only */
/*
 * Each predefined operation on each type that it is defined for. The layer
 * gives these to the provider under names of libfabric's, and MPI_Reduce_local
 * on host memory says what must come of them.
 */
#include "cases.h"
#include <npu_sim.h>
#include <stdio.h>
#include <string.h>

#define count_of(array) (sizeof(array) / sizeof(*(array)))

/* Long enough for the provider's collectives. */
#define BYTES (32 << 10)
/* The elements repeat after this many bytes. */
#define PERIOD 1024

enum class {
	C_INTEGER = 1 << 0,
	INTEGER = 1 << 1,
	REAL = 1 << 2,
	COMPLEX = 1 << 3,
	LOGICAL = 1 << 4,
	BYTE = 1 << 5,
};

struct basic {
	const char *name;
	MPI_Datatype type;
	enum class class;
	int size;
	void (*set)(void *at, int value);
	bool (*equal)(const void *a, const void *b);
};

/* A long double has bytes that are no part of its value. */
#define ELEMENT(name, c_type, from_value)                                    \
	typedef c_type name##_type;                                          \
	static void set_##name(void *at, int value)                          \
	{                                                                    \
		*(name##_type *) at = (name##_type)(from_value);             \
	}                                                                    \
	static bool equal_##name(const void *a, const void *b)               \
	{                                                                    \
		return *(const name##_type *) a == *(const name##_type *) b; \
	}

ELEMENT(i8, int8_t, value)
ELEMENT(i16, int16_t, value)
ELEMENT(i32, int32_t, value)
ELEMENT(i64, int64_t, value)
ELEMENT(f32, float, value)
ELEMENT(f64, double, value)
ELEMENT(f80, long double, value)
ELEMENT(c32, float _Complex, value + 2.0i * value)
ELEMENT(c64, double _Complex, value + 2.0i * value)
ELEMENT(c80, long double _Complex, value + 2.0i * value)
ELEMENT(flag, bool, value > 0)
ELEMENT(logical, int, value > 0)

#define BASIC(type, class, name)                                     \
	{                                                            \
#type, type, class, sizeof(name##_type), set_##name, \
			equal_##name                                 \
	}
#define OPERATION(op, classes)   \
	{                        \
#op, op, classes \
	}

struct operation {
	const char *name;
	MPI_Op op;
	unsigned int classes;
};

typedef void check_fn(const struct basic *basic, const struct operation *op);

static void check_each(check_fn *check)
{
	const struct basic basics[] = {
		BASIC(MPI_SIGNED_CHAR, C_INTEGER, i8),
		BASIC(MPI_UNSIGNED_CHAR, C_INTEGER, i8),
		BASIC(MPI_SHORT, C_INTEGER, i16),
		BASIC(MPI_UINT16_T, C_INTEGER, i16),
		BASIC(MPI_INT, C_INTEGER, i32),
		BASIC(MPI_UNSIGNED, C_INTEGER, i32),
		BASIC(MPI_LONG, C_INTEGER, i64),
		BASIC(MPI_UINT64_T, C_INTEGER, i64),
		BASIC(MPI_INTEGER, INTEGER, i32),
		BASIC(MPI_AINT, INTEGER, i64),
		BASIC(MPI_FLOAT, REAL, f32),
		BASIC(MPI_DOUBLE_PRECISION, REAL, f64),
		BASIC(MPI_LONG_DOUBLE, REAL, f80),
		BASIC(MPI_COMPLEX, COMPLEX, c32),
		BASIC(MPI_C_DOUBLE_COMPLEX, COMPLEX, c64),
		BASIC(MPI_C_LONG_DOUBLE_COMPLEX, COMPLEX, c80),
		BASIC(MPI_C_BOOL, LOGICAL, flag),
		BASIC(MPI_LOGICAL, LOGICAL, logical),
		BASIC(MPI_BYTE, BYTE, i8),
	};
	const struct operation ops[] = {
		OPERATION(MPI_MIN, C_INTEGER | INTEGER | REAL),
		OPERATION(MPI_MAX, C_INTEGER | INTEGER | REAL),
		OPERATION(MPI_SUM, C_INTEGER | INTEGER | REAL | COMPLEX),
		OPERATION(MPI_PROD, C_INTEGER | INTEGER | REAL | COMPLEX),
		OPERATION(MPI_LAND, C_INTEGER | LOGICAL),
		OPERATION(MPI_LOR, C_INTEGER | LOGICAL),
		OPERATION(MPI_LXOR, C_INTEGER | LOGICAL),
		OPERATION(MPI_BAND, C_INTEGER | INTEGER | BYTE),
		OPERATION(MPI_BOR, C_INTEGER | INTEGER | BYTE),
		OPERATION(MPI_BXOR, C_INTEGER | INTEGER | BYTE),
		OPERATION(MPI_REPLACE, ~0U),
	};

	for (size_t i = 0; i < count_of(basics); i++) {
		for (size_t j = 0; j < count_of(ops); j++) {
			if (ops[j].classes & basics[i].class)
				check(&basics[i], &ops[j]);
		}
	}
}

static _Alignas(64) char numbers[BYTES], expected[PERIOD];
static int *operand, *outcome, *fetched;
static MPI_Win win;

/* Two ranks' numbers meet in most pairs of -2 to 3. */
static void make_numbers(char *to, const struct basic *basic, int whose)
{
	for (int i = 0; i < PERIOD / basic->size; i++)
		basic->set(to + (size_t) i * basic->size,
			   (i + whose * (i / 6 + 1)) % 6 - 2);
}

static void upload(int *device, const struct basic *basic, int whose)
{
	make_numbers(numbers, basic, whose);
	for (size_t at = PERIOD; at < BYTES; at += PERIOD)
		memcpy(numbers + at, numbers, PERIOD);
	expect(!npu_sim_poke(device, numbers, BYTES));
}

/* One at a time, as some MPIs' vector code gets unsigned overflow wrong. */
static void reduce_into_expected(const struct basic *basic, MPI_Op op,
				 int whose)
{
	make_numbers(op == MPI_REPLACE ? expected : numbers, basic, whose);
	for (int at = 0; op != MPI_REPLACE && at < PERIOD; at += basic->size)
		MPI_Reduce_local(numbers + at, expected + at, 1, basic->type,
				 op);
}

static void expect_numbers(const int *device, int len,
			   const struct basic *basic,
			   const struct operation *op)
{
	char what[128];

	snprintf(what, sizeof(what), "%s of %s is right", op->name,
		 basic->name);
	expect(!npu_sim_peek(numbers, device, len));
	for (int at = 0; at < len; at += basic->size)
		expect_at(HERE, what,
			  basic->equal(numbers + at, expected + at % PERIOD));
}

static void check_allreduce(const struct basic *basic,
			    const struct operation *op)
{
	if (op->op == MPI_REPLACE)
		return;
	upload(operand, basic, rank);
	CALL(Allreduce, operand, outcome, BYTES / basic->size, basic->type,
	     op->op, WORLD);
	make_numbers(expected, basic, 0);
	for (int whose = 1; whose < ranks; whose++)
		reduce_into_expected(basic, op->op, whose);
	expect_numbers(outcome, BYTES, basic, op);
}

CASE(operations, allreduce, UNRECORDED)
{
	operand = ints(BYTES / sizeof(int));
	outcome = ints(BYTES / sizeof(int));
	check_each(check_allreduce);
}

/* Each rank is its own target, which needs no other to be running. */
static void check_accumulate(const struct basic *basic,
			     const struct operation *op)
{
	int count = PERIOD / basic->size;

	upload(outcome, basic, 0);
	upload(operand, basic, 1);
	CALL(Get_accumulate, operand, count, basic->type, fetched, count,
	     basic->type, rank, 0, count, basic->type, op->op, win);
	MPI_Win_flush(rank, win);
	make_numbers(expected, basic, 0);
	expect_numbers(fetched, PERIOD, basic, op);
	reduce_into_expected(basic, op->op, 1);
	expect_numbers(outcome, PERIOD, basic, op);
}

CASE(operations, accumulate_window, UNRECORDED)
{
	operand = ints(BYTES / sizeof(int));
	outcome = ints(BYTES / sizeof(int));
	fetched = ints(PERIOD / sizeof(int));
	MPI_Win_create(outcome, BYTES, 1, MPI_INFO_NULL, WORLD, &win);
	MPI_Win_lock(MPI_LOCK_EXCLUSIVE, rank, 0, win);
	check_each(check_accumulate);
	MPI_Win_unlock(rank, win);
	MPI_Win_free(&win);
}

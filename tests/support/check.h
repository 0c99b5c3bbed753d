/* SPDX-License-Identifier: BSD-2-Clause OR GPL-2.0-only */
/*
 * Assertions, waits and test data. Unlike cr_assert, these checks also work in
 * threads and in forked children.
 */
#ifndef NPU_TEST_CHECK_H
#define NPU_TEST_CHECK_H

#include <criterion/criterion.h>
#include <stdbool.h>
#include <stdint.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/types.h>

#define KIB	      ((size_t) 1 << 10)
#define MIB	      ((size_t) 1 << 20)
#define LENGTH(array) (sizeof(array) / sizeof((array)[0]))

/* Ends the test. Prints the last note, the seed and the provider's log too. */
_Noreturn void fail_at(const char *file, int line, const char *fmt, ...)
	__attribute__((format(printf, 3, 4)));
/* Says which case of a loop this thread is at, should a check fail. */
void note(const char *fmt, ...) __attribute__((format(printf, 1, 2)));
/* The same for an outer loop, and for all threads. name must stay valid. */
void note_variant(const char *name);

#define fail(...)	 fail_at(__FILE__, __LINE__, __VA_ARGS__)
#define check(condition) ((condition) ? (void) 0 : fail("%s", #condition))
#define check_eq(got, want) \
	check_eq_at(__FILE__, __LINE__, #got, (int64_t) (got), (int64_t) (want))
#define check_ok(call) \
	check_eq_at(__FILE__, __LINE__, #call, (int64_t) (call), 0)

#define skip(reason)                                      \
	do {                                              \
		fprintf(stderr, "skipped: %s\n", reason); \
		cr_skip_test("%s", reason);               \
	} while (0)

static inline void check_eq_at(const char *file, int line, const char *what,
			       int64_t got, int64_t want)
{
	if (got != want)
		fail_at(file, line, "%s is %lld (%#llx), not %lld (%#llx)",
			what, (long long) got, (long long) got,
			(long long) want, (long long) want);
}

/* For a .fini: Criterion ignores the sanitizer's own check at exit. */
void check_no_leaks(void);
/* For a process that leaves things open on purpose. */
void allow_leaks(void);

uint64_t now_ms(void);
uint64_t cpu_ms(void); /* of the whole process */
void sleep_ms(unsigned int ms);
/*
 * How long one wait may take before it counts as a hang: two minutes, unless
 * the environment says otherwise. It says nothing of how fast anything must be.
 */
int patience_ms(void);
/* For a test whose single calls are long. Call it before starting children. */
void patience_multiply(unsigned int factor);
/* SIGALRM ends a test that takes five times its patience from now. */
void watchdog_restart(void);
/* How often to repeat something: usual, divided by NPU_TEST_SLOWDOWN. */
size_t repeats(size_t usual);

/* A stream for each thread. NPU_TEST_SEED replaces the fixed seed. */
uint64_t random_seed(void);
void random_stream(uint64_t stream);
uint64_t random_u64(void);
size_t random_below(size_t bound);

/* Zeroed, aligned to a cache line, and freed when the test ends. */
void *scratch(size_t len);
/* Bytes that depend on their offset and on id; id 0 stands for zeros. */
void *fill(void *buf, size_t len, uint64_t id);
void *patterned(size_t len, uint64_t id);
#define check_pattern(buf, len, id) \
	check_pattern_at(__FILE__, __LINE__, buf, len, id)
#define check_zero(buf, len) check_pattern(buf, len, 0)
void check_pattern_at(const char *file, int line, const void *buf, size_t len,
		      uint64_t id);

/* Collects the provider's log, down to level info, until the process ends. */
void log_start(void);
void log_clear(void);
/* How many lines contain text, in any letter case. */
size_t log_count(const char *text);
void log_print(void);

/* What the process writes to stderr between the two; the caller frees it. */
void stderr_capture(void);
char *stderr_release(void);

#endif /* NPU_TEST_CHECK_H */

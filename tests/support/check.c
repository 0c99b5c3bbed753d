/* SPDX-License-Identifier: BSD-2-Clause OR GPL-2.0-only */
#include "support/check.h"
#include <criterion/hooks.h>
#include <criterion/options.h>
#include <stdarg.h>
#include <stdatomic.h>
#include <stdio.h>
#include <time.h>
#include <unistd.h>

#define WATCHDOG_PATIENCES 5

struct scratch {
	struct scratch *next;
	_Alignas(64) char bytes[];
};

static _Atomic(struct scratch *) scratches;
static _Thread_local char last_note[256];
static _Thread_local uint64_t random_state;
static const char *variant = "";
static pid_t test_thread;
static unsigned int patience_factor = 1;

/* Criterion executes the program afresh for each test. */
__attribute__((constructor)) static void remember_test_thread(void)
{
	test_thread = gettid();
}

/*
 * Criterion passes a test that dies in its teardown, with a warning. The
 * harness makes checks there, so the runner turns the warning into a failure.
 */
static size_t failed_teardowns;

static void fail_teardown(struct criterion_test_stats *stats)
{
	fprintf(stderr, "[FAIL] %s::%s: died in its setup or teardown\n",
		stats->test->category, stats->test->name);
	failed_teardowns++;
}

ReportHook(PRE_ALL)(struct criterion_test_set *tests)
{
	static struct criterion_logger logger;

	logger = *criterion_options.logger;
	logger.log_other_crash = fail_teardown;
	logger.log_abnormal_exit = fail_teardown;
	criterion_options.logger = &logger;
}

ReportHook(POST_ALL)(struct criterion_global_stats *stats)
{
	stats->tests_failed += failed_teardowns;
}

/* Present only under AddressSanitizer. */
int __lsan_do_recoverable_leak_check(void) __attribute__((weak));

static bool leaks_are_allowed;

/* The sanitizer asks before each check. */
__attribute__((visibility("default"))) int __lsan_is_turned_off(void)
{
	return leaks_are_allowed;
}

void allow_leaks(void)
{
	leaks_are_allowed = true;
}

void check_no_leaks(void)
{
	if (__lsan_do_recoverable_leak_check)
		check_ok(__lsan_do_recoverable_leak_check());
}

static uint64_t number_from_env(const char *name, uint64_t usual)
{
	const char *text = getenv(name);

	return text && *text ? strtoull(text, NULL, 0) : usual;
}

uint64_t random_seed(void)
{
	return number_from_env("NPU_TEST_SEED", 1);
}

void note(const char *fmt, ...)
{
	va_list args;

	va_start(args, fmt);
	vsnprintf(last_note, sizeof(last_note), fmt, args);
	va_end(args);
}

void note_variant(const char *name)
{
	variant = name;
}

void fail_at(const char *file, int line, const char *fmt, ...)
{
	char what[512], text[1024];
	va_list args;

	va_start(args, fmt);
	vsnprintf(what, sizeof(what), fmt, args);
	va_end(args);
	snprintf(text, sizeof(text), "%s:%d: %s [%s; %s] (seed %llu)", file,
		 line, what, variant, last_note,
		 (unsigned long long) random_seed());
	log_print();
	if (gettid() == test_thread)
		cr_expect_fail("%s", text);
	else
		fprintf(stderr, "%s\n", text);
	/* No clean-up: the provider may still hold buffers on this stack. */
	_exit(EXIT_FAILURE);
}

static uint64_t clock_ms(clockid_t clock)
{
	struct timespec now;

	clock_gettime(clock, &now);
	return (uint64_t) now.tv_sec * 1000 + (uint64_t) now.tv_nsec / 1000000;
}

uint64_t now_ms(void)
{
	return clock_ms(CLOCK_MONOTONIC);
}

uint64_t cpu_ms(void)
{
	return clock_ms(CLOCK_PROCESS_CPUTIME_ID);
}

void sleep_ms(unsigned int ms)
{
	usleep(ms * 1000);
}

int patience_ms(void)
{
	return (int) (1000 * number_from_env("NPU_TEST_PATIENCE", 120) *
		      number_from_env("NPU_TEST_SLOWDOWN", 1) *
		      patience_factor);
}

void watchdog_restart(void)
{
	alarm((unsigned int) patience_ms() / 1000 * WATCHDOG_PATIENCES);
}

void patience_multiply(unsigned int factor)
{
	patience_factor = factor;
	watchdog_restart();
}

size_t repeats(size_t usual)
{
	return (usual - 1) / number_from_env("NPU_TEST_SLOWDOWN", 1) + 1;
}

/* The finaliser of SplitMix64. */
static uint64_t mix(uint64_t x)
{
	x = (x ^ x >> 30) * 0xbf58476d1ce4e5b9ULL;
	x = (x ^ x >> 27) * 0x94d049bb133111ebULL;
	return x ^ x >> 31;
}

void random_stream(uint64_t stream)
{
	random_state = mix(mix(random_seed()) + stream) | 1;
}

uint64_t random_u64(void)
{
	if (!random_state)
		random_stream(0);
	return mix(random_state += 0x9e3779b97f4a7c15ULL);
}

size_t random_below(size_t bound)
{
	return random_u64() % bound;
}

void *scratch(size_t len)
{
	struct scratch *block = NULL;

	check_ok(posix_memalign((void **) &block, _Alignof(struct scratch),
				sizeof(*block) + len));
	block->next = atomic_exchange(&scratches, block);
	return memset(block->bytes, 0, len);
}

__attribute__((destructor)) static void free_scratches(void)
{
	struct scratch *next;

	for (struct scratch *block = scratches; block; block = next) {
		next = block->next;
		free(block);
	}
}

static uint64_t pattern_word(uint64_t id, size_t offset)
{
	return id ? mix(id * 0x9e3779b97f4a7c15ULL + offset) | 1 : 0;
}

void *fill(void *buf, size_t len, uint64_t id)
{
	uint64_t word;
	size_t at;

	for (at = 0; at + sizeof(word) <= len; at += sizeof(word)) {
		word = pattern_word(id, at);
		memcpy((char *) buf + at, &word, sizeof(word));
	}
	word = pattern_word(id, at);
	memcpy((char *) buf + at, &word, len - at);
	return buf;
}

void *patterned(size_t len, uint64_t id)
{
	return fill(scratch(len), len, id);
}

void check_pattern_at(const char *file, int line, const void *buf, size_t len,
		      uint64_t id)
{
	const char *bytes = buf;
	uint64_t word;

	for (size_t at = 0; at < len; at += sizeof(word)) {
		word = pattern_word(id, at);
		if (len - at >= sizeof(word) ?
			    memcmp(bytes + at, &word, sizeof(word)) != 0 :
			    memcmp(bytes + at, &word, len - at) != 0)
			fail_at(file, line,
				"%zu bytes differ from pattern %llu near "
				"offset %zu",
				len, (unsigned long long) id, at);
	}
}

/* SPDX-License-Identifier: BSD-2-Clause OR GPL-2.0-only */
/* The provider's log and stderr, as text that a test can search. */
#include "support/check.h"
#include <pthread.h>
#include <rdma/fabric.h>
#include <rdma/fi_ext.h>
#include <stdio.h>
#include <sys/mman.h>
#include <unistd.h>

#define KEPT_LINES    256
#define PRINTED_LINES 12

static pthread_mutex_t log_lock = PTHREAD_MUTEX_INITIALIZER;
static char lines[KEPT_LINES][512];
static size_t line_count;

static pthread_mutex_t stderr_lock = PTHREAD_MUTEX_INITIALIZER;
static int real_stderr;

static int log_enabled(const struct fi_provider *prov, enum fi_log_level level,
		       enum fi_log_subsys subsys, uint64_t flags)
{
	return level <= FI_LOG_INFO && !strcmp(prov->name, "npu");
}

static int log_ready(const struct fi_provider *prov, enum fi_log_level level,
		     enum fi_log_subsys subsys, uint64_t flags,
		     uint64_t *showtime)
{
	return log_enabled(prov, level, subsys, flags);
}

static void log_line(const struct fi_provider *prov, enum fi_log_level level,
		     enum fi_log_subsys subsys, const char *func, int line,
		     const char *msg)
{
	pthread_mutex_lock(&log_lock);
	snprintf(lines[line_count++ % KEPT_LINES], sizeof(lines[0]), "%s: %s",
		 level == FI_LOG_WARN ? "warn" : "info", msg);
	pthread_mutex_unlock(&log_lock);
}

static void lock_log(void)
{
	pthread_mutex_lock(&log_lock);
}

static void unlock_log(void)
{
	pthread_mutex_unlock(&log_lock);
}

void log_start(void)
{
	static struct fi_ops_log ops = {
		.enabled = log_enabled,
		.ready = log_ready,
		.log = log_line,
	};
	static struct fid_logging logging = {.ops = &ops};

	check_ok(pthread_atfork(lock_log, unlock_log, unlock_log));
	check_ok(fi_import_log(FI_VERSION(1, 17), 0, &logging));
}

void log_clear(void)
{
	lock_log();
	line_count = 0;
	unlock_log();
}

size_t log_count(const char *text)
{
	size_t count = 0;

	lock_log();
	for (size_t i = 0; i < line_count && i < KEPT_LINES; i++)
		count += strcasestr(lines[i], text) != NULL;
	unlock_log();
	return count;
}

void log_print(void)
{
	size_t i;

	lock_log();
	i = line_count > PRINTED_LINES ? line_count - PRINTED_LINES : 0;
	for (; i < line_count; i++)
		fprintf(stderr, "npu %s", lines[i % KEPT_LINES]);
	unlock_log();
}

void stderr_capture(void)
{
	int file = memfd_create("stderr", MFD_CLOEXEC);

	check(file >= 0);
	pthread_mutex_lock(&stderr_lock);
	fflush(stderr);
	real_stderr = dup(STDERR_FILENO);
	check_eq(dup2(file, STDERR_FILENO), STDERR_FILENO);
	close(file);
}

char *stderr_release(void)
{
	off_t len;
	ssize_t got;
	char *text;

	fflush(stderr);
	len = lseek(STDERR_FILENO, 0, SEEK_END);
	text = calloc(1, (size_t) len + 1);
	got = text ? pread(STDERR_FILENO, text, (size_t) len, 0) : -1;
	dup2(real_stderr, STDERR_FILENO);
	close(real_stderr);
	pthread_mutex_unlock(&stderr_lock);
	check(text && got == len);
	return text;
}

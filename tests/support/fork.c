/* SPDX-License-Identifier: BSD-2-Clause OR GPL-2.0-only */
/*
 * Unlike libc, GCC 12's AddressSanitizer does not take its allocator's locks
 * for a fork. A child that inherits one from another thread hangs. So a child
 * is kept only if no other thread has allocated or freed around its fork.
 */
#include "support/harness.h"
#include <dirent.h>
#include <fcntl.h>
#include <signal.h>
#include <stdatomic.h>
#include <sys/wait.h>
#include <unistd.h>

/* A thread that is always at work leaves no such moment. */
#define SEARCH_MS 5000

/* Present only under AddressSanitizer. */
void __asan_init(void) __attribute__((weak));
int __sanitizer_install_malloc_and_free_hooks(void (*on_malloc)(const void *,
								size_t),
					      void (*on_free)(const void *))
	__attribute__((weak));

static atomic_size_t calls;
static _Thread_local size_t own_calls;
static bool is_counting;

static void count_free(const void *ptr)
{
	calls++;
	own_calls++;
}

static void count_malloc(const void *ptr, size_t len)
{
	count_free(ptr);
}

__attribute__((constructor)) static void count_calls(void)
{
	is_counting = __asan_init && __sanitizer_install_malloc_and_free_hooks(
					     count_malloc, count_free);
}

static bool is_running(const char *thread)
{
	char path[300], state = 0;
	FILE *file;

	snprintf(path, sizeof(path), "/proc/self/task/%s/stat", thread);
	file = fopen(path, "re");
	if (!file)
		return false;
	if (fscanf(file, "%*d (%*[^)]) %c", &state) != 1)
		state = 0;
	fclose(file);
	return state == 'R' || state == 'D';
}

/* Waits until each other thread has been seen asleep, and so outside the
 * allocator. Returns how many there are. */
static size_t await_others(uint64_t deadline)
{
	DIR *dir = opendir("/proc/self/task");
	const struct dirent *entry;
	size_t threads = 0;

	if (!dir)
		return 0;
	while ((entry = readdir(dir))) {
		if (entry->d_name[0] == '.' ||
		    strtol(entry->d_name, NULL, 10) == gettid())
			continue;
		while (is_running(entry->d_name) && now_ms() < deadline)
			usleep(100);
		threads++;
	}
	closedir(dir);
	return threads;
}

pid_t fork_safely(void)
{
	uint64_t deadline = now_ms() + SEARCH_MS;
	bool is_kept;
	size_t before, threads;
	int gate[2];
	pid_t pid;
	char byte;

	if (!is_counting)
		return fork();
	do {
		check_ok(pipe2(gate, O_CLOEXEC));
		before = calls - own_calls;
		threads = await_others(deadline);
		pid = fork();
		check(pid >= 0);
		is_kept = !pid ||
			  (await_others(deadline) == threads &&
			   calls - own_calls == before) ||
			  now_ms() >= deadline;
		if (!is_kept) {
			check_ok(kill(pid, SIGKILL));
			check_eq(waitpid(pid, NULL, 0), pid);
		}
		close(gate[1]);
		while (!pid && read(gate[0], &byte, 1))
			;
		close(gate[0]);
	} while (!is_kept);
	return pid;
}

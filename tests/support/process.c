/* SPDX-License-Identifier: BSD-2-Clause OR GPL-2.0-only */
/* What a process holds and may hold, and what can happen to a child. */
#include "support/process.h"
#include <dirent.h>
#include <grp.h>
#include <signal.h>
#include <sys/mman.h>
#include <sys/prctl.h>
#include <sys/resource.h>
#include <sys/wait.h>
#include <unistd.h>

#define NOBODY 65534

static int64_t count_entries(const char *path)
{
	DIR *dir = opendir(path);
	int64_t count = 0;

	check(dir);
	while (readdir(dir))
		count++;
	closedir(dir);
	return count;
}

/* Private ones come and go with malloc's arenas and cached thread stacks. */
static int64_t count_shared_mappings(void)
{
	FILE *maps = fopen("/proc/self/maps", "re");
	int64_t count = 0;
	char mode[5];

	check(maps);
	while (fscanf(maps, "%*s %4s%*[^\n]", mode) == 1)
		count += mode[3] == 's';
	fclose(maps);
	return count;
}

struct usage usage_now(void)
{
	return (struct usage){
		.descriptors = count_entries("/proc/self/fd"),
		.shared_mappings = count_shared_mappings(),
		.threads = count_entries("/proc/self/task"),
		.heap = provider_heap(),
	};
}

struct usage usage_at_rest(void)
{
	struct usage before, now = usage_now();

	do {
		before = now;
		progress_for(100);
		now = usage_now();
	} while (memcmp(&before, &now, sizeof(now)) != 0);
	return now;
}

size_t mappings_named(const char *text)
{
	FILE *maps = fopen("/proc/self/maps", "re");
	char line[512];
	size_t count = 0;

	check(maps);
	while (fgets(line, sizeof(line), maps))
		count += strstr(line, text) != NULL;
	fclose(maps);
	return count;
}

size_t resident_pages(void *addr, size_t len)
{
	unsigned char *pages = scratch(len / (size_t) getpagesize());
	size_t count = 0;

	check_ok(mincore(addr, len, pages));
	for (size_t i = 0; i < len / (size_t) getpagesize(); i++)
		count += pages[i] & 1;
	return count;
}

void expect_usage(struct usage expected)
{
	uint64_t deadline = now_ms() + (uint64_t) patience_ms();
	struct usage usage = usage_now();

	while (memcmp(&usage, &expected, sizeof(usage)) != 0 &&
	       now_ms() < deadline) {
		progress_for(1);
		usage = usage_now();
	}
	check_eq(usage.descriptors, expected.descriptors);
	check_eq(usage.shared_mappings, expected.shared_mappings);
	check_eq(usage.threads, expected.threads);
	check_eq(usage.heap, expected.heap);
}

/* Counted from the page tables, unlike statm's estimate. */
int64_t resident_bytes(void)
{
	FILE *file = fopen("/proc/self/smaps_rollup", "re");
	long long kib = 0;

	check(file);
	check_eq(fscanf(file, "%*[^\n] Rss: %lld", &kib), 1);
	fclose(file);
	return kib * (int64_t) KIB;
}

void limit_descriptors(unsigned int count)
{
	struct rlimit limit;

	check_ok(getrlimit(RLIMIT_NOFILE, &limit));
	limit.rlim_cur = count;
	check_ok(setrlimit(RLIMIT_NOFILE, &limit));
}

void drop_privileges(void)
{
	int parent_death_signal;

	if (geteuid())
		return;
	/* The build tree may be closed to others, so load the provider now. */
	node_close(node_open(OPTS(0)));
	check_ok(prctl(PR_GET_PDEATHSIG, &parent_death_signal));
	check_ok(setgroups(0, NULL));
	check_ok(setgid(NOBODY));
	check_ok(setuid(NOBODY));
	/* Changing user has reset both. */
	check_ok(prctl(PR_SET_PDEATHSIG, parent_death_signal));
	check_ok(prctl(PR_SET_DUMPABLE, 1));
}

void channel_await(struct channel *channel)
{
	char byte;

	check_eq(read(channel->fd, &byte, 1), 1);
}

void child_stop(struct channel *child)
{
	int status;

	check_ok(kill(child->pid, SIGSTOP));
	check_eq(waitpid(child->pid, &status, WUNTRACED), child->pid);
	check(WIFSTOPPED(status));
}

void child_continue(struct channel *child)
{
	check_ok(kill(child->pid, SIGCONT));
}

void child_await_death(struct channel *child)
{
	wait_until(child_has_ended(child));
	child_kill(child);
}

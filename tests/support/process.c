/* SPDX-License-Identifier: BSD-2-Clause OR GPL-2.0-only */
/* What a process holds and may hold, and what can happen to a child. */
#include "support/process.h"
#include <dirent.h>
#include <grp.h>
#include <netinet/in.h>
#include <signal.h>
#include <sys/mman.h>
#include <sys/prctl.h>
#include <sys/resource.h>
#include <sys/wait.h>
#include <unistd.h>

#define NOBODY 65534
/* The kernel's flag in /proc/PID/stat. */
#define PF_EXITING 4

/* How many entries of a folder in /proc pass a test, which gets their paths. */
static int64_t count_entries(const char *folder, bool (*counts)(const char *))
{
	DIR *dir = opendir(folder);
	const struct dirent *entry;
	int64_t count = 0;
	char path[320];

	check(dir);
	while ((entry = readdir(dir))) {
		snprintf(path, sizeof(path), "%s/%s", folder, entry->d_name);
		count += entry->d_name[0] != '.' && (!counts || counts(path));
	}
	closedir(dir);
	return count;
}

/* Returns its state, or 0 if it is ending: /proc lists a thread for a while
 * after pthread_join has returned. */
static char thread_state(const char *folder)
{
	char path[340], line[256] = "", state;
	const char *fields;
	FILE *file;

	snprintf(path, sizeof(path), "%s/stat", folder);
	file = fopen(path, "re");
	if (!file)
		return 0;
	fields = fgets(line, sizeof(line), file) ? strrchr(line, ')') : NULL;
	fclose(file);
	if (!fields)
		return 0;
	state = fields[2];
	/* The flags are the seventh field after the name. */
	for (int i = 0; i < 7; i++)
		fields = strchrnul(fields + 1, ' ');
	return strtoul(fields, NULL, 10) & PF_EXITING ? 0 : state;
}

static bool is_alive(const char *thread)
{
	return thread_state(thread);
}

static bool is_not_stopped(const char *thread)
{
	char state = thread_state(thread);

	return state && state != 'T';
}

static bool is_timer(const char *descriptor)
{
	char link[64] = "";

	return readlink(descriptor, link, sizeof(link) - 1) > 0 &&
	       strstr(link, "[timerfd]");
}

int64_t timer_descriptors(void)
{
	return count_entries("/proc/self/fd", is_timer);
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
		.descriptors = count_entries("/proc/self/fd", NULL),
		.shared_mappings = count_shared_mappings(),
		.threads = count_entries("/proc/self/task", is_alive),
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

void expect_usage_within(struct usage most)
{
	wait_until(usage_now().descriptors <= most.descriptors);
	wait_until(usage_now().shared_mappings <= most.shared_mappings);
	wait_until(usage_now().threads <= most.threads);
	wait_until(usage_now().heap <= most.heap);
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

/* A socket that does not listen refuses calls, and lets a listener bind too. */
const char *reserve_port(void)
{
	int sock = socket(AF_INET, SOCK_STREAM | SOCK_CLOEXEC, 0);
	struct sockaddr_in name = {.sin_family = AF_INET};
	socklen_t len = sizeof(name);
	char *port = scratch(8);

	check_ok(setsockopt(sock, SOL_SOCKET, SO_REUSEADDR, &(int){1},
			    sizeof(int)));
	check_ok(bind(sock, (struct sockaddr *) &name, len));
	check_ok(getsockname(sock, (struct sockaddr *) &name, &len));
	snprintf(port, 8, "%u", ntohs(name.sin_port));
	return port;
}

void listen_only_on(const char *port)
{
	check_ok(setenv("FI_NPU_PORT_LOW_RANGE", port, 1));
	check_ok(setenv("FI_NPU_PORT_HIGH_RANGE", port, 1));
}

void process_stop(pid_t pid)
{
	char threads[32];

	snprintf(threads, sizeof(threads), "/proc/%d/task", pid);
	check_ok(kill(pid, SIGSTOP));
	wait_until(!count_entries(threads, is_not_stopped));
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

/* SPDX-License-Identifier: BSD-2-Clause OR GPL-2.0-only */
/*
 * Rewrites the provider's table of imported functions. Unlike LD_PRELOAD, this
 * spares libfabric and the test itself, and works under the sanitizers.
 */
#include "support/process.h"
#include <dlfcn.h>
#include <errno.h>
#include <link.h>
#include <malloc.h>
#include <netdb.h>
#include <signal.h>
#include <stdatomic.h>
#include <sys/epoll.h>
#include <sys/mman.h>
#include <unistd.h>

/* Each with what it returns on failure, and errno. */
#define ALLOCATORS(X)              \
	X(malloc, 0, ENOMEM)       \
	X(calloc, 0, ENOMEM)       \
	X(realloc, 0, ENOMEM)      \
	X(reallocarray, 0, ENOMEM) \
	X(aligned_alloc, 0, ENOMEM)
/* strdup is not counted, as fi_freeinfo frees what it makes. */
#define OTHERS(X)                          \
	X(accept4, -1, EMFILE)             \
	X(bind, -1, ENOMEM)                \
	X(connect, -1, ENOBUFS)            \
	X(epoll_create1, -1, EMFILE)       \
	X(epoll_ctl, -1, ENOSPC)           \
	X(epoll_wait, -1, EINTR)           \
	X(eventfd, -1, EMFILE)             \
	X(fcntl, -1, ENOMEM)               \
	X(fi_dupinfo, 0, ENOMEM)           \
	X(fstat, -1, ENOMEM)               \
	X(ftruncate, -1, EFBIG)            \
	X(getaddrinfo, EAI_MEMORY, ENOMEM) \
	X(getifaddrs, -1, ENOMEM)          \
	X(getrandom, -1, ENOSYS)           \
	X(getsockname, -1, ENOBUFS)        \
	X(getsockopt, -1, ENOBUFS)         \
	X(ioctl, -1, ENOMEM)               \
	X(listen, -1, EADDRINUSE)          \
	X(madvise, -1, ENOMEM)             \
	X(memfd_create, -1, EMFILE)        \
	X(mmap, -1, ENOMEM)                \
	X(open, -1, EMFILE)                \
	X(poll, -1, ENOMEM)                \
	X(process_vm_readv, -1, ENOMEM)    \
	X(process_vm_writev, -1, ENOMEM)   \
	X(pthread_create, EAGAIN, 0)       \
	X(recv, -1, ENOMEM)                \
	X(recvmsg, -1, ENOMEM)             \
	X(send, -1, ENOBUFS)               \
	X(sendmsg, -1, ENOBUFS)            \
	X(sendto, -1, ENOBUFS)             \
	X(setsockopt, -1, ENOBUFS)         \
	X(socket, -1, EMFILE)              \
	X(strdup, 0, ENOMEM)               \
	X(syscall, -1, ENOSYS)             \
	X(sysinfo, -1, ENOSYS)             \
	X(timerfd_create, -1, EMFILE)

/* All take integers and pointers, which travel in registers. */
typedef long function(long, long, long, long, long, long);

#define INDEX(name, failure, err) HOOK_##name,
enum hook {
	ALLOCATORS(INDEX) HOOK_free,
	OTHERS(INDEX) HOOK_COUNT
};

static long intercept(enum hook hook, const long *args);

#define STUB(name, failure, err)                                           \
	static long stub_##name(long a, long b, long c, long d, long e,    \
				long f)                                    \
	{                                                                  \
		return intercept(HOOK_##name, (long[]){a, b, c, d, e, f}); \
	}
ALLOCATORS(STUB)
STUB(free, 0, 0)
OTHERS(STUB)

#define ENTRY(name, failure, err) {#name, stub_##name, failure, err, NULL, 0},
static struct {
	const char *name;
	function *stub;
	long failure;
	int err;
	function *real;
	_Atomic uint64_t calls;
} hooks[] = {ALLOCATORS(ENTRY) ENTRY(free, 0, 0) OTHERS(ENTRY)};

static _Atomic int64_t heap;
static _Atomic enum sabotage manner;
static _Atomic int target; /* HOOK_COUNT for any */
static _Atomic int countdown;
static atomic_bool active;
static _Atomic(const char *) victim;

static int hook_named(const char *name)
{
	int hook = 0;

	while (hook < HOOK_COUNT && strcmp(hooks[hook].name, name) != 0)
		hook++;
	return hook;
}

static bool strikes(enum hook hook, const long *args)
{
	int left;

	if (!active || (target != HOOK_COUNT && target != (int) hook))
		return false;
	/* These cannot fail. */
	if (hook == HOOK_free ||
	    (hook == HOOK_epoll_ctl && (int) args[1] != EPOLL_CTL_ADD))
		return false;
	/* Idle polling would use up any count. */
	if (hook == HOOK_epoll_wait && !(int) args[3])
		return false;
	left = --countdown;
	if (!left && manner == DIE)
		kill(getpid(), SIGKILL);
	if (!left)
		victim = hooks[hook].name;
	return !left || (left < 0 && manner == FAIL_FROM_THEN_ON);
}

static int64_t block_size(long block)
{
	return (int64_t) malloc_usable_size((void *) block);
}

static long intercept(enum hook hook, const long *args)
{
	bool frees = hook == HOOK_free || hook == HOOK_realloc ||
		     hook == HOOK_reallocarray;
	long ret;

	hooks[hook].calls++;
	if (strikes(hook, args)) {
		errno = hooks[hook].err;
		return hooks[hook].failure;
	}
	if (frees)
		heap -= block_size(args[0]);
	ret = hooks[hook].real(args[0], args[1], args[2], args[3], args[4],
			       args[5]);
	if (hook < HOOK_free)
		heap += block_size(ret);
	return ret;
}

static uintptr_t dynamic_value(const struct link_map *map, long tag)
{
	const ElfW(Dyn) *entry = map->l_ld;

	while (entry->d_tag != DT_NULL && entry->d_tag != tag)
		entry++;
	return entry->d_un.d_val;
}

static void patch(const struct link_map *map, long table_tag, long size_tag)
{
	const ElfW(Rela) *table = (void *) dynamic_value(map, table_tag);
	const ElfW(Sym) *symbols = (void *) dynamic_value(map, DT_SYMTAB);
	const char *names = (void *) dynamic_value(map, DT_STRTAB);
	uintptr_t page = (uintptr_t) getpagesize(), slot;
	int hook;

	for (size_t i = 0; i < dynamic_value(map, size_tag) / sizeof(*table);
	     i++) {
		hook = hook_named(
			names + symbols[ELF64_R_SYM(table[i].r_info)].st_name);
		if (hook == HOOK_COUNT)
			continue;
		hooks[hook].real =
			(function *) dlsym(RTLD_DEFAULT, hooks[hook].name);
		slot = map->l_addr + table[i].r_offset;
		check_ok(mprotect((void *) (slot & -page), page,
				  PROT_READ | PROT_WRITE));
		*(function **) slot = hooks[hook].stub;
	}
}

void hooks_install(void)
{
	struct fi_info *hints = hints_for(0), *info;
	const struct link_map *map = _r_debug.r_map;

	check_ok(fi_getinfo(API_VERSION, NULL, NULL, 0, hints, &info));
	fi_freeinfo(info);
	fi_freeinfo(hints);
	while (map && !strstr(map->l_name, "libnpu-fi.so"))
		map = map->l_next;
	check(map);
	patch(map, DT_JMPREL, DT_PLTRELSZ);
	patch(map, DT_RELA, DT_RELASZ);
	check(hooks[HOOK_calloc].real && hooks[HOOK_mmap].real);
}

void sabotage_start(enum sabotage how, unsigned int nth, const char *name)
{
	active = false;
	manner = how;
	target = name ? hook_named(name) : HOOK_COUNT;
	check(!name || target != HOOK_COUNT);
	countdown = (int) nth;
	victim = NULL;
	active = true;
}

const char *sabotage_victim(void)
{
	return victim;
}

void sabotage_stop(void)
{
	active = false;
}

int64_t provider_heap(void)
{
	return heap;
}

uint64_t provider_calls(const char *name)
{
	check(hook_named(name) != HOOK_COUNT);
	return hooks[hook_named(name)].calls;
}

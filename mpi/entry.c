/* SPDX-License-Identifier: BSD-2-Clause OR GPL-2.0-only */
/*
 * The functions that the layer exports, and how it starts and stops. Each entry
 * is a jump through a pointer, which leaves the arguments alone. So until the
 * layer has started, and under an MPI of another ABI, calls pass through whole.
 * Open MPI's Fortran library calls the PMPI names, so both names are taken.
 */
#include "comm.h"
#include "fabric.h"
#include "mailbox.h"
#include "orphan.h"
#include "self.h"
#include "size.h"
#include <dlfcn.h>
#include <link.h>
#include <pthread.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#define LIBRARIES_MAX 16

static void *library;
static bool has_our_abi;

/* A program that looks a function up, as mpi4py does, finds ours even if its
 * MPI has none. */
static int lacks(const char *name)
{
	fprintf(stderr, "fi_npu: %s: %s\n", name,
		has_our_abi ? "this MPI has no such function" :
			      "it came before MPI_Init, or this MPI lacks it");
	if (!has_our_abi)
		abort();
	return MPI_ERR_UNSUPPORTED_OPERATION;
}

#if defined(__x86_64__)
#define JUMP(pointer) "endbr64\n jmp *" pointer "(%rip)\n"
#elif defined(__aarch64__)
#define JUMP(pointer)                                                     \
	"hint 34\n adrp x16, " pointer "\n ldr x16, [x16, :lo12:" pointer \
	"]\n br x16\n"
#endif
#define LABEL(name) ".globl " name "\n.type " name ", %function\n" name ":\n"

/* clang-format off */
/* NOLINTBEGIN(bugprone-macro-parentheses): a prefix is a string to join. */
#define DEFINE_REAL(name) HOT void *real_##name;
#define DEFINE_JUMP(prefix, name)                                        \
	DEFINE_REAL(name)                                                \
	static int lacks_##name(void) { return lacks(prefix #name); }    \
	HOT __attribute__((used)) void *entry_##name = (void *) lacks_##name; \
	__asm__(".pushsection " SECTION_OF(name, 0) ", \"ax\", %progbits\n" \
		".balign 64\n"                                           \
		LABEL(prefix #name) LABEL("P" prefix #name)              \
		JUMP("entry_" #name)                                     \
		".popsection");
#define DEFINE_ENTRY(name)	    DEFINE_JUMP("MPI_", name)
#define DEFINE_ROW(name, ...)	    DEFINE_JUMP("MPI_", name)
#define DEFINE_EXTENSION(name, ...) DEFINE_JUMP("MPI", name)

USED_CALLS(DEFINE_REAL)
USED_LARGE_CALLS(DEFINE_REAL)
USED_SESSION_CALLS(DEFINE_REAL)
GENERATED_CALLS(DEFINE_ROW)
EXTENSION_CALLS(DEFINE_EXTENSION)
WRITTEN_CALLS(DEFINE_ENTRY)
NEWER_CALLS(DEFINE_ENTRY)

#define USED(name) {"PMPI_" #name, &real_##name, NULL, NULL},
#define BINDING(prefix, name) \
	{prefix #name, &real_##name, &entry_##name, (void *) wrap_##name},
/* NOLINTEND(bugprone-macro-parentheses) */
#define WRAPPED(name)	     BINDING("PMPI_", name)
#define ROW(name, ...)	     BINDING("PMPI_", name)
#define EXTENSION(name, ...) BINDING("PMPI", name)

static const struct binding {
	const char *name;
	void **real;
	void **entry;
	void *wrapper;
} bindings[] = {
	USED_CALLS(USED)
	USED_LARGE_CALLS(USED)
	USED_SESSION_CALLS(USED)
	GENERATED_CALLS(ROW)
	EXTENSION_CALLS(EXTENSION)
	WRITTEN_CALLS(WRAPPED)
	NEWER_CALLS(WRAPPED)
};
/* clang-format on */

/* An executable may hold the copy of a predefined object that counts. */
void *find_symbol(void *_Atomic *known, const char *name)
{
	if (!*known)
		*known = dlsym(RTLD_DEFAULT, name) ?: dlsym(library, name);
	return *known;
}

struct candidates {
	const char *paths[LIBRARIES_MAX];
	size_t count;
};

static int note_candidate(struct dl_phdr_info *info, size_t size, void *arg)
{
	struct candidates *candidates = arg;

	if (!strncmp(basename(info->dlpi_name), "libmpi", strlen("libmpi")))
		candidates->paths[candidates->count++] = info->dlpi_name;
	return candidates->count == LIBRARIES_MAX;
}

/* mpi4py loads the MPI late, and into no scope that we could search. */
static void *find_in(void *scope, const char *name)
{
	void *symbol = dlsym(scope, name), *handle;
	struct candidates candidates = {0};

	dl_iterate_phdr(note_candidate, &candidates);
	for (size_t i = 0; i < candidates.count && !symbol; i++) {
		handle = dlopen(candidates.paths[i], RTLD_LAZY | RTLD_NOLOAD);
		symbol = handle ? dlsym(handle, name) : NULL;
	}
	return symbol;
}

void *find_hidden(void *_Atomic *known, const char *name)
{
	if (!*known)
		*known = find_in(RTLD_NEXT, name);
	if (!*known) {
		lacks(name);
		abort();
	}
	return *known;
}

/* Returns its path, or NULL if no MPI has the profiling interface. */
static const char *open_library(void)
{
	void *symbol = find_in(RTLD_DEFAULT, "PMPI_Get_library_version");
	Dl_info info = {0};

	if (symbol && dladdr(symbol, &info))
		library = dlopen(info.dli_fname, RTLD_LAZY | RTLD_NOLOAD);
	return library ? info.dli_fname : NULL;
}

/* The stubs that stand for an MPI in a serial program have no PMPI names. */
static void *find_real(const char *profiling_name)
{
	return library ? dlsym(library, profiling_name) :
			 find_in(RTLD_NEXT, profiling_name + 1);
}

static bool is_our_abi(const char *path)
{
	bool is_open_mpi = dlsym(library, "ompi_mpi_comm_world");

#ifdef OPEN_MPI
	return is_open_mpi;
#else
	/* All that share MPICH's ABI define its callbacks for attributes. */
	return !is_open_mpi && dlsym(library, "MPIR_Dup_fn") &&
	       !strstr(basename(path), "mpi_abi");
#endif
}

static void point_entries(bool at_wrappers)
{
	for (const struct binding *b = bindings;
	     b < bindings + count_of(bindings); b++) {
		if (b->entry && *b->real)
			*b->entry = at_wrappers ? b->wrapper : *b->real;
	}
}

static void bind_library(void)
{
	const char *path = open_library();

	for (size_t i = 0; i < count_of(bindings); i++)
		*bindings[i].real = find_real(bindings[i].name);
	point_entries(false);
	has_our_abi = path && is_our_abi(path);
	if (!has_our_abi)
		fprintf(stderr,
			"fi_npu: the MPI layer is for " ABI_NAME
			"'s ABI, which %s "
			"lacks: device pointers are not safe in this job\n",
			path ?: "this program's MPI");
}

static void *real_function(const char *name)
{
	static pthread_once_t once = PTHREAD_ONCE_INIT;

	pthread_once(&once, bind_library);
	return find_real(name);
}

static pthread_mutex_t life_lock = PTHREAD_MUTEX_INITIALIZER;
static unsigned int users; /* the world, and each session */

static int start(int ret, bool is_world)
{
	if (ret || !has_our_abi)
		return ret;
	pthread_mutex_lock(&life_lock);
	if (!users++) {
		fabric_open();
		comms_start();
	}
	self_start(is_world);
	if (is_world)
		comms_start_world();
	point_entries(fabric.npu);
	pthread_mutex_unlock(&life_lock);
	return ret;
}

/* The MPI waits for the requests of what it ends. */
static void before_stop(bool is_world)
{
	pthread_mutex_lock(&life_lock);
	if (has_our_abi)
		orphans_abandon(is_world || users == 1);
	pthread_mutex_unlock(&life_lock);
}

/* After the MPI's own end, as callbacks in that may still communicate. */
static int stop(int ret, bool is_world)
{
	if (ret || !has_our_abi)
		return ret;
	pthread_mutex_lock(&life_lock);
	self_stop(is_world);
	if (is_world)
		comms_stop_world();
	if (!--users) {
		point_entries(false);
		mailboxes_stop();
		comms_stop();
		sizes_forget();
		fabric_close();
	}
	pthread_mutex_unlock(&life_lock);
	return ret;
}

/* Under both names. Handles are as wide as a pointer, whatever the ABI. */
/* clang-format off */
#define EXPORT(name, params)                                      \
	VISIBLE int export_##name params __asm__("PMPI_" #name);  \
	VISIBLE int alias_##name params __asm__("MPI_" #name)     \
		__attribute__((alias("PMPI_" #name)));            \
	int export_##name params
/* clang-format on */
#define FORWARD(name, ...)                                        \
	({                                                        \
		__typeof__(&export_##name) real_ =                \
			real_function("PMPI_" #name);             \
		real_ ? real_(__VA_ARGS__) : lacks("MPI_" #name); \
	})

EXPORT(Init, (int *argc, char ***argv))
{
	return start(FORWARD(Init, argc, argv), true);
}

EXPORT(Init_thread, (int *argc, char ***argv, int required, int *provided))
{
	return start(FORWARD(Init_thread, argc, argv, required, provided),
		     true);
}

EXPORT(Finalize, (void) )
{
	before_stop(true);
	return stop(FORWARD(Finalize), true);
}

EXPORT(Session_init, (uintptr_t info, uintptr_t handler, void *session))
{
	return start(FORWARD(Session_init, info, handler, session), false);
}

EXPORT(Session_finalize, (void *session))
{
	before_stop(false);
	return stop(FORWARD(Session_finalize, session), false);
}

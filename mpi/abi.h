/* SPDX-License-Identifier: BSD-2-Clause OR GPL-2.0-only */
/*
 * The MPI that the program has loaded. The layer links none: it finds every
 * function, and Open MPI's predefined handles, by name.
 */
#ifndef NPU_MPI_ABI_H
#define NPU_MPI_ABI_H

#define OMPI_SKIP_MPICXX  1
#define MPICH_SKIP_MPICXX 1
#include <mpi.h>
#include <stdatomic.h>
#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>

#define HIDDEN		  __attribute__((visibility("hidden")))
#define VISIBLE		  __attribute__((visibility("default")))
#define likely(condition) __builtin_expect(!!(condition), 1)
#define count_of(array)	  (sizeof(array) / sizeof((array)[0]))

/* The linker sorts these by name, which puts an entry just before its wrapper.
 * Between two real calls both leave the caches, so each line of code counts. */
#define SECTION_OF(name, place) ".text.sorted." #name "." #place

/* What every plain call reads besides the tables, on as few pages as can be. */
#define HOT __attribute__((section(".data.hot")))

/* Looks for it only while *known is NULL. */
void *find_symbol(void *_Atomic *known, const char *name);
/* The same, for a function of any of the MPI's libraries that ours hides. */
void *find_hidden(void *_Atomic *known, const char *name);

static inline size_t least(size_t a, size_t b)
{
	return a < b ? a : b;
}

/* Near 2^32 over the golden ratio, and keeps MPICH's predefined handles apart.
 */
static inline size_t hash_handle(uintptr_t handle, unsigned int bits)
{
	return (uint32_t) handle * 0x9e379f01U >> (32 - bits);
}

#ifdef OPEN_MPI
#define ABI_NAME "Open MPI"
/* Open MPI has no large-count calls. */
#define IF_LARGE(...)
#define COUNTED REAL
#undef OMPI_PREDEFINED_GLOBAL
#define OMPI_PREDEFINED_GLOBAL(type, global)          \
	({                                            \
		static void *_Atomic known_;          \
		(type) find_symbol(&known_, #global); \
	})
#else
#define ABI_NAME      "MPICH"
#define IF_LARGE(...) __VA_ARGS__
/* As REAL, by the large-count twin if there is one. */
#define COUNTED(name, ...)                               \
	(real_##name##_c ? REAL(name##_c, __VA_ARGS__) : \
			   REAL(name, __VA_ARGS__))
#endif

/* Calls the MPI's own function. That has the type of its wrapper, if there is
 * one. */
#define REAL(name, ...) FUNCTION(name)(__VA_ARGS__)
#define FUNCTION(name)	((__typeof__(&wrap_##name)) real_##name)

/* Functions that the layer calls, but does not wrap. */
/* clang-format off */
#define USED_CALLS(X) \
	X(Add_error_code) \
	X(Add_error_string) \
	X(Cartdim_get) \
	X(Comm_call_errhandler) \
	X(Comm_create_keyval) \
	X(Comm_get_attr) \
	X(Comm_group) \
	X(Comm_rank) \
	X(Comm_remote_size) \
	X(Comm_set_attr) \
	X(Comm_set_errhandler) \
	X(Comm_size) \
	X(Comm_test_inter) \
	X(Dist_graph_neighbors_count) \
	X(Error_class) \
	X(File_call_errhandler) \
	X(Get_elements_x) \
	X(Get_library_version) \
	X(Graph_neighbors_count) \
	X(Grequest_complete) \
	X(Grequest_start) \
	X(Group_free) \
	X(Group_size) \
	X(Group_translate_ranks) \
	X(Status_set_cancelled) \
	X(Status_set_elements_x) \
	X(Test_cancelled) \
	X(Topo_test) \
	X(Type_commit) \
	X(Type_contiguous) \
	X(Type_create_struct) \
	X(Type_get_contents) \
	X(Type_get_envelope) \
	X(Type_get_extent_x) \
	X(Type_get_true_extent_x) \
	X(Type_size_x) \
	X(Win_call_errhandler) \
	X(Win_get_group)
/* clang-format on */
#define USED_LARGE_CALLS(X) \
	IF_LARGE(X(Type_get_contents_c) X(Type_get_envelope_c))

#define DECLARE_REAL(name) extern HIDDEN void *real_##name;
#define DECLARE_AS_MPI(name) \
	DECLARE_REAL(name) __typeof__(PMPI_##name) wrap_##name;

USED_CALLS(DECLARE_AS_MPI)
USED_LARGE_CALLS(DECLARE_AS_MPI)

/* Older headers know no sessions, whose handles are no wider than this. */
#define USED_SESSION_CALLS(X) \
	X(Group_from_session_pset) X(Session_finalize) X(Session_init)

USED_SESSION_CALLS(DECLARE_REAL)
int wrap_Group_from_session_pset(uintptr_t session, const char *name,
				 MPI_Group *group);
int wrap_Session_finalize(uintptr_t *session);
int wrap_Session_init(MPI_Info info, MPI_Errhandler handler,
		      uintptr_t *session);

#endif /* NPU_MPI_ABI_H */

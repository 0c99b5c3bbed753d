/* SPDX-License-Identifier: BSD-2-Clause OR GPL-2.0-only */
/*
 * A case is ordinary MPI code that does not know where its buffers are. One job
 * runs it on host memory without the layer, and records what it notes. Later
 * jobs run it on device memory, and must note the same.
 */
#ifndef NPU_TESTS_MPI_CASES_H
#define NPU_TESTS_MPI_CASES_H

#include <mpi.h>
#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>

/* Open MPI 5 has these calls of MPI 4, but says that it is MPI 3. */
#if MPI_VERSION >= 4 || OMPI_MAJOR_VERSION >= 5
#define HAS_MPI_4 1
#else
#define HAS_MPI_4 0
#endif

/* Open MPI 4 has the persistent collectives as an extension. */
#if HAS_MPI_4
#define INIT(name, ...) CALL(name##_init, __VA_ARGS__)
#else
#include <mpi-ext.h>
#define INIT(name, ...) MPIX_##name##_init(__VA_ARGS__)
#endif

/* The same cases are built a second time for the large-count calls. */
#ifdef LARGE_COUNTS
#define COUNTING(name)	     MPI_##name##_c
#define EXTENSION(name, ...) MPIX_##name##_c(__VA_ARGS__)
typedef MPI_Count count_t;
typedef MPI_Aint displ_t;
typedef MPI_Count external_t;
#else
#define COUNTING(name)	     MPI_##name
#define EXTENSION(name, ...) MPIX_##name(__VA_ARGS__)
typedef int count_t;
typedef int displ_t;
typedef MPI_Aint external_t;
#endif

#define CALL(name, ...) COUNTING(name)(__VA_ARGS__)

/* MPI_COMM_WORLD, or its like in a program that has only sessions. */
extern MPI_Comm whole_job;
#define WORLD	  whole_job
#define RANKS_MAX 4

enum kind {
	/* With short and long buffers, in each placement. */
	EVERYWHERE,
	/* Once, with every buffer on a device. */
	ONCE,
	/* The same, but host memory would behave otherwise: it notes nothing.
	 */
	UNRECORDED,
};

struct test_case {
	const char *name;
	void (*run)(void);
	enum kind kind;
	struct test_case *next;
};

void add_case(struct test_case *added);

#define CASE(group, name, kind)                                               \
	static void group##_##name(void);                                     \
	__attribute__((constructor)) static void add_##group##_##name(void)   \
	{                                                                     \
		static struct test_case added = {#group "/" #name,            \
						 group##_##name, kind, NULL}; \
		add_case(&added);                                             \
	}                                                                     \
	static void group##_##name(void)

/* In the world, which is taken as a ring. */
extern int rank, ranks, left, right;
/* The ints of one block. It is a multiple of 12. */
extern int block;
extern bool is_recording;

#define HERE __FILE__, __LINE__

#define expect(condition) expect_at(HERE, #condition, condition)
void expect_at(const char *file, int line, const char *what, bool holds);

#define note(value) note_at(HERE, #value, (uint64_t) (value))
void note_at(const char *file, int line, const char *what, uint64_t value);

/* Source, tag, and the count in this type and in basic elements. */
#define note_status(status, type) note_status_at(HERE, status, type)
void note_status_at(const char *file, int line, const MPI_Status *status,
		    MPI_Datatype type);

/* A buffer lies between guards, and has small numbers of its own in it. */
#define ints(count)   ((int *) buffer_new(HERE, count, false))
#define floats(count) ((float *) buffer_new(HERE, count, true))
void *buffer_new(const char *file, int line, size_t count, bool has_floats);

/* Gives it other numbers. Its guards stay as they are. */
void refill(void *buffer);
void refill_all(void);

#define note_ints(first, count) note_ints_at(HERE, first, count)
void note_ints_at(const char *file, int line, const int *first, size_t count);

/* Notes every buffer, guards included. To settle also frees them. */
#define note_all() note_all_at(HERE, false)
#define settle()   note_all_at(HERE, true)
void note_all_at(const char *file, int line, bool frees);

enum placement {
	ON_HOST,
	ON_DEVICE,
	ODD_RANKS,
	IN_TURN
};

/* Starts a run, whose buffers depend on nothing before it. */
void buffers_start(enum placement placement);

/* "count" ints in four runs with gaps. Its extent is twice its size. */
MPI_Datatype strided(int count);

#endif /* NPU_TESTS_MPI_CASES_H */

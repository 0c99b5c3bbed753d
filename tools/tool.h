/* SPDX-License-Identifier: BSD-2-Clause OR GPL-2.0-only */
/* What the subcommands of fi_npu share. */
#ifndef NPU_TOOL_H
#define NPU_TOOL_H

#include "util/base.h"
#include <stddef.h>

#define TOOL_EXIT_USAGE 2
#define TOOL_PRINTF	__attribute__((format(printf, 1, 2)))

/* argv[0] is the subcommand's name. Each returns the exit status. */
int bench_main(int argc, char **argv);
int check_main(int argc, char **argv);
int info_main(int argc, char **argv);
int env_main(int argc, char **argv);
int exec_main(int argc, char **argv);

/* One line on stderr. */
void tool_warn(const char *format, ...) TOOL_PRINTF;
_Noreturn void tool_die(const char *format, ...) TOOL_PRINTF;

/* These end the process when memory runs out. */
void *tool_calloc(size_t count, size_t size);
/* Zeroed. No other allocation shares a block of alignment bytes with it. */
void *tool_alloc_aligned(size_t alignment, size_t size);
char *tool_format(const char *format, ...) TOOL_PRINTF;
/* Adds item to an allocated list, unless it is there. */
void tool_append(char **list, char separator, const char *item);

/* A whole decimal number from min to max, and nothing else. */
bool tool_parse_number(const char *text, unsigned int min, unsigned int max,
		       unsigned int *number);

/* Prints text on stdout as a JSON string, with its quotes; or null. */
void tool_print_json(const char *text);
/* A negative one is null. */
void tool_print_json_id(long id);

enum tool_part {
	TOOL_PROVIDER,
	TOOL_MPI_LAYER
};

/* The folder of a part that was built or installed with this program, or NULL.
 * The caller frees it. */
char *tool_own_folder(enum tool_part part);

/* Unless FI_PROVIDER_PATH is set, points it at the provider that was built or
 * installed with this program. Call it before libfabric. */
void tool_find_provider(void);
/* Whether it did. */
extern bool tool_set_provider_path;

#endif /* NPU_TOOL_H */

/* SPDX-License-Identifier: BSD-2-Clause OR GPL-2.0-only */
/* Reads programs and libraries without loading them. */
#ifndef NPU_BINARY_H
#define NPU_BINARY_H

#include <elf.h>
#include <stdbool.h>
#include <stddef.h>

struct binary {
	char *path; /* without symbolic links */
	const char *bytes;
	size_t size;
	Elf64_Ehdr header;
};

/* The text of a character array that the file exports, or NULL. */
const char *binary_string(const struct binary *binary, const char *symbol);

/* Visits the program and then its libraries, as the loader would find them,
 * until visit returns true. The name is looked up in PATH like a command. */
void binary_walk(const char *name,
		 bool (*visit)(const struct binary *binary, void *arg),
		 void *arg);

#endif /* NPU_BINARY_H */

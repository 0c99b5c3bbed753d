/* SPDX-License-Identifier: BSD-2-Clause OR GPL-2.0-only */
/* Optional libraries, opened at run time and never closed. */
#ifndef NPU_DEVICE_LOADER_H
#define NPU_DEVICE_LOADER_H

#include "util/base.h"

#define NPU_REQUIRED true
#define NPU_OPTIONAL false

struct npu_symbol {
	const char *name;
	const char *other_name; /* a second spelling, or NULL */
	size_t offset; /* of its pointer in the library's table */
	bool required;
};

struct npu_library {
	/* In order of preference; NULL ends them. */
	const char *const *sonames;
	/* Optional: a variable naming an installation, and a folder in it. */
	const char *home_variable;
	const char *home_folder;
	const struct npu_symbol *symbols;
	size_t symbol_count;
	/* Function pointers, each NULL unless its symbol has been loaded. */
	void *table;

	/* The loader's. */
	bool loaded;
	char status[384];
};

/* Parts of a library's initialiser. */
#define NPU_SONAMES(...) .sonames = ((const char *const[]){__VA_ARGS__, NULL})
#define NPU_IN_CANN	 .home_variable = "ASCEND_HOME_PATH", .home_folder = "lib64"
#define NPU_GIVES(list, calls) \
	.symbols = (list), .symbol_count = count_of(list), .table = &(calls)

/* Flag of npu_library_load: try the dynamic linker's own search last. */
#define NPU_LOAD_SEARCH (1U << 0)

/*
 * Takes the copy that the process already has, else the installation's, or the
 * dynamic linker's if that one is not trusted. Safe on any thread; after a
 * failure it may be tried again.
 *   -FI_ENOENT  there is no such library
 *   -FI_EACCES  others could have replaced the installation's copy
 *   -FI_ENOSYS  it does not load, or lacks a required symbol
 */
int npu_library_load(struct npu_library *library, unsigned int flags);

/* The file that was loaded, or else the file, symbol or check that failed. */
void npu_library_status(struct npu_library *library, char *buf, size_t len);

#endif /* NPU_DEVICE_LOADER_H */

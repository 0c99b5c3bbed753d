/* SPDX-License-Identifier: BSD-2-Clause OR GPL-2.0-only */
/*
 * libfabric's verbs provider reads the kernel's symbols as each process starts,
 * whichever provider is wanted. That takes more CPU time than most tests do, so
 * it finds none here.
 */
#include <dlfcn.h>
#include <errno.h>
#include <stdio.h>
#include <string.h>

__attribute__((visibility("default"))) FILE *fopen(const char *path,
						   const char *mode)
{
	__typeof__(&fopen) real =
		(__typeof__(&fopen)) dlsym(RTLD_NEXT, "fopen");

	if (strcmp(path, "/proc/kallsyms") != 0)
		return real(path, mode);
	errno = ENOENT;
	return NULL;
}

/* SPDX-License-Identifier: BSD-2-Clause OR GPL-2.0-only */
/*
 * Runs a harness suite in this very process, for ThreadSanitizer: Criterion's
 * own runner needs addresses that the sanitizer has taken.
 */
#include "support/harness.h"
#include <dlfcn.h>

/* The linker's bounds of the section in which Test() lists each test. */
extern struct criterion_test *__start_cr_tst[], *__stop_cr_tst[];

int main(void)
{
	unsigned int count = 0;
	void (*body)(void);
	char name[256];

	for (struct criterion_test **test = __start_cr_tst;
	     test < __stop_cr_tst; test++) {
		if (!*test)
			continue;
		snprintf(name, sizeof(name), "%s_%s_impl", (*test)->category,
			 (*test)->name);
		body = (void (*)(void)) dlsym(RTLD_DEFAULT, name);
		check(body);
		if (!count++)
			harness_init();
		body();
		harness_fini();
		printf("passed over %s: %s\n", path_name(), (*test)->name);
	}
	return !count;
}

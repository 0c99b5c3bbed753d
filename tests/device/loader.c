/* SPDX-License-Identifier: BSD-2-Clause OR GPL-2.0-only */
#include "device/loader.h"
#include "support/check.h"
#include <dlfcn.h>
#include <fcntl.h>
#include <limits.h>
#include <stdio.h>
#include <sys/sendfile.h>
#include <sys/stat.h>
#include <unistd.h>

#define SONAME "libloadable.so"
#define BUILT  BUILDDIR "/tests/device/.libs/" SONAME

static struct calls {
	int (*answer)(void);
	int (*respelled)(void);
	int (*absent)(void);
} calls;

static struct npu_symbol symbols[] = {
	{"loadable_answer", NULL, offsetof(struct calls, answer), NPU_REQUIRED},
	{"LoadableNewSpelling", "loadable_old_spelling",
	 offsetof(struct calls, respelled), NPU_REQUIRED},
	{"loadable_absent", NULL, offsetof(struct calls, absent), NPU_OPTIONAL},
};

static const char *const sonames[] = {"libloadable_next.so", SONAME, NULL};

static struct npu_library library = {
	.sonames = sonames,
	.home_variable = "LOADABLE_HOME",
	.home_folder = "lib64",
	.symbols = symbols,
	.symbol_count = LENGTH(symbols),
	.table = &calls,
};

static char home[] = "/tmp/fi_npu_loader_XXXXXX";
static char folder[64], file[96];

static void install(void)
{
	int from = open(BUILT, O_RDONLY), to;

	check(from >= 0 && mkdtemp(home));
	snprintf(folder, sizeof(folder), "%s/lib64", home);
	snprintf(file, sizeof(file), "%s/" SONAME, folder);
	check_ok(mkdir(folder, 0755));
	to = open(file, O_WRONLY | O_CREAT, 0755);
	check(to >= 0 && sendfile(to, from, NULL, INT_MAX) > 0);
	close(from);
	close(to);
	check_ok(setenv("LOADABLE_HOME", home, 1));
}

static void uninstall(void)
{
	unlink(file);
	rmdir(folder);
	rmdir(home);
}

TestSuite(loader, .init = install, .fini = uninstall);

static void check_status(const char *words, const char *more)
{
	char status[512];

	npu_library_status(&library, status, sizeof(status));
	if (!strstr(status, words) || !strstr(status, more))
		fail("no \"%s\" or no \"%s\" in \"%s\"", words, more, status);
}

Test(loader, binds_either_spelling_and_leaves_optional_symbols_null)
{
	check_ok(npu_library_load(&library, 0));
	check_eq(calls.answer(), 42);
	check_eq(calls.respelled(), 7);
	check(!calls.absent);
	check_status(home, SONAME);
}

Test(loader, prefers_the_copy_that_the_process_has)
{
	void *own = dlopen(BUILT, RTLD_NOW);

	check(own);
	check_ok(npu_library_load(&library, 0));
	check((void *) calls.answer == dlsym(own, "loadable_answer"));
	check_status(BUILT, "");
}

Test(loader, names_a_missing_required_symbol_and_binds_nothing)
{
	symbols[2].required = true;
	check_eq(npu_library_load(&library, 0), -FI_ENOSYS);
	check_status(SONAME, "lacks the symbol loadable_absent");
	check(!calls.answer);
}

Test(loader, refuses_what_others_can_write_until_that_is_mended)
{
	const char *const paths[] = {folder, file};
	const mode_t modes[] = {0775, 0757};

	for (size_t i = 0; i < 4; i++) {
		check_ok(chmod(paths[i / 2], modes[i % 2]));
		check_eq(npu_library_load(&library, NPU_LOAD_SEARCH),
			 -FI_EACCES);
		check_status(paths[i / 2], "writable");
		check(!dlopen(SONAME, RTLD_NOW | RTLD_NOLOAD));
		check_ok(chmod(paths[i / 2], 0755));
	}
	check_ok(npu_library_load(&library, 0));
}

Test(loader, refuses_the_folder_of_another_user)
{
	if (geteuid() || chown(folder, 12345, 0))
		cr_skip_test("only root can give a folder away");
	check_eq(npu_library_load(&library, 0), -FI_EACCES);
	check_status(folder, "uid 12345");
}

Test(loader, names_a_file_that_is_no_library)
{
	check_ok(truncate(file, 10));
	check_eq(npu_library_load(&library, 0), -FI_ENOSYS);
	check_status("cannot load", file);
}

Test(loader, says_where_it_looked)
{
	check_ok(unlink(file));
	check_eq(npu_library_load(&library, NPU_LOAD_SEARCH), -FI_ENOENT);
	check_status(file, "LOADABLE_HOME");
	check_ok(unsetenv("LOADABLE_HOME"));
	check_eq(npu_library_load(&library, 0), -FI_ENOENT);
	check_status("is not loaded", "LOADABLE_HOME is not set");
}

Test(loader, searches_the_system_only_when_asked)
{
	static const char *const system[] = {"libBrokenLocale.so.1", NULL};
	struct npu_library resolver = {.sonames = system};

	check_eq(npu_library_load(&resolver, 0), -FI_ENOENT);
	check_ok(npu_library_load(&resolver, NPU_LOAD_SEARCH));
}

/* The installation's copy is not trusted, but the dynamic linker's own is. */
Test(loader, takes_the_linkers_copy_after_a_refusal)
{
	static const char *const system[] = {"libBrokenLocale.so.1", NULL};

	library = (struct npu_library){.sonames = system,
				       .home_variable = "LOADABLE_HOME",
				       .home_folder = "lib64"};
	check_ok(chmod(folder, 0777));
	check_ok(npu_library_load(&library, 0));
	check(!strstr(library.status, home));
}

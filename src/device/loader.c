/* SPDX-License-Identifier: BSD-2-Clause OR GPL-2.0-only */
#include "device/loader.h"
#include "util/log.h"
#include <dlfcn.h>
#include <limits.h>
#include <link.h>
#include <stdarg.h>
#include <stdio.h>
#include <sys/stat.h>
#include <unistd.h>

#define OPEN_FLAGS (RTLD_NOW | RTLD_LOCAL | RTLD_NODELETE)

static pthread_mutex_t lock = PTHREAD_MUTEX_INITIALIZER;

__attribute__((format(printf, 3, 4))) static int
conclude(struct npu_library *library, int ret, const char *format, ...)
{
	va_list args;

	va_start(args, format);
	vsnprintf(library->status, sizeof(library->status), format, args);
	va_end(args);
	return ret;
}

static void *open_any(const struct npu_library *library, int flags)
{
	void *handle = NULL;

	for (size_t i = 0; !handle && library->sonames[i]; i++)
		handle = dlopen(library->sonames[i], flags);
	return handle;
}

/* Resolves folder/name into real, if only we or root can have put it there. */
static int check_path(struct npu_library *library, const char *folder,
		      const char *name, mode_t type, char *real)
{
	char path[PATH_MAX];
	struct stat file;

	if (snprintf(path, sizeof(path), "%s/%s", folder, name) >= PATH_MAX)
		return conclude(library, -FI_ENOENT, "%s is too long",
				library->home_variable);
	if (!realpath(path, real) || stat(real, &file))
		return conclude(library, -FI_ENOENT, "%s (from %s): %s", path,
				library->home_variable, strerror(errno));
	if ((file.st_mode & S_IFMT) != type)
		return conclude(library, -FI_ENOENT, "%s is not a %s", real,
				type == S_IFDIR ? "directory" : "regular file");
	if (file.st_uid && file.st_uid != geteuid())
		return conclude(library, -FI_EACCES,
				"%s is owned by uid %u, who is neither this "
				"user nor root",
				real, file.st_uid);
	if (file.st_mode & (S_IWGRP | S_IWOTH))
		return conclude(library, -FI_EACCES,
				"%s is writable by its group or by others",
				real);
	return 0;
}

static int open_installed(struct npu_library *library, const char *home,
			  void **handle)
{
	char folder[PATH_MAX], file[PATH_MAX];
	int ret;

	ret = check_path(library, home, library->home_folder, S_IFDIR, folder);
	if (ret)
		return ret;
	ret = -FI_ENOENT;
	for (size_t i = 0; ret == -FI_ENOENT && library->sonames[i]; i++)
		ret = check_path(library, folder, library->sonames[i], S_IFREG,
				 file);
	if (ret)
		return ret;
	*handle = dlopen(file, OPEN_FLAGS);
	if (!*handle)
		return conclude(library, -FI_ENOSYS, "cannot load %s: %s", file,
				dlerror());
	return 0;
}

static int open_library(struct npu_library *library, unsigned int flags,
			void **handle)
{
	const char *variable = library->home_variable;
	const char *home = variable ? secure_getenv(variable) : NULL;
	bool has_home = home && *home;
	int ret = -FI_ENOENT;

	*handle = open_any(library, OPEN_FLAGS | RTLD_NOLOAD);
	if (*handle)
		return 0;
	if (has_home)
		ret = open_installed(library, home, handle);
	else
		conclude(library, ret, "%s is not loaded%s%s%s",
			 library->sonames[0], variable ? ", and " : "",
			 variable ? variable : "",
			 variable ? " is not set" : "");
	/*
	 * An installation belongs to whoever ran the installer. If it is on the
	 * dynamic linker's path, the user trusts it as any other library.
	 */
	if (ret != -FI_EACCES &&
	    (ret != -FI_ENOENT || !(flags & NPU_LOAD_SEARCH)))
		return ret;

	*handle = open_any(library, OPEN_FLAGS);
	if (*handle)
		return 0;
	return has_home ? ret : conclude(library, ret, "%s", dlerror());
}

static void *find_symbol(void *handle, const struct npu_symbol *symbol)
{
	void *addr = dlsym(handle, symbol->name);

	return addr || !symbol->other_name ? addr :
					     dlsym(handle, symbol->other_name);
}

static const char *file_of(const struct npu_library *library, void *handle)
{
	struct link_map *map;

	return dlinfo(handle, RTLD_DI_LINKMAP, &map) ? library->sonames[0] :
						       map->l_name;
}

static int bind_symbols(struct npu_library *library, void *handle)
{
	const struct npu_symbol *symbol, *end;
	void *addr;

	end = library->symbols + library->symbol_count;
	for (symbol = library->symbols; symbol < end; symbol++) {
		if (symbol->required && !find_symbol(handle, symbol))
			return conclude(library, -FI_ENOSYS,
					"%s lacks the symbol %s",
					file_of(library, handle), symbol->name);
	}
	for (symbol = library->symbols; symbol < end; symbol++) {
		addr = find_symbol(handle, symbol);
		if (!addr)
			NPU_INFO(FI_LOG_CORE, "%s lacks the optional %s\n",
				 file_of(library, handle), symbol->name);
		memcpy((char *) library->table + symbol->offset, &addr,
		       sizeof(addr));
	}
	return conclude(library, 0, "%s", file_of(library, handle));
}

int npu_library_load(struct npu_library *library, unsigned int flags)
{
	void *handle;
	int ret;

	npu_guard(&lock);
	if (library->loaded)
		return 0;
	ret = open_library(library, flags, &handle);
	if (!ret)
		ret = bind_symbols(library, handle);
	library->loaded = !ret;
	NPU_INFO(FI_LOG_CORE, "%s%s\n", ret ? "" : "using ", library->status);
	/* The application's next dlerror is not about our probes. */
	dlerror();
	return ret;
}

void npu_library_status(struct npu_library *library, char *buf, size_t len)
{
	npu_guard(&lock);
	snprintf(buf, len, "%s", library->status);
}

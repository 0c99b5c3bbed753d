/* SPDX-License-Identifier: BSD-2-Clause OR GPL-2.0-only */
/* Finds the MPI layer, and puts it into LD_PRELOAD. */
#include "launch/launch.h"
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

const char *launch_module_abi(enum mpi mpi)
{
	return mpi & OPEN_MPI ? "openmpi" : "mpich";
}

char *launch_module(enum mpi mpi)
{
	char *folder = tool_own_folder(TOOL_MPI_LAYER), *module;

	if (!folder)
		return NULL;
	module = tool_format("%s/fi_npu_%s.so", folder, launch_module_abi(mpi));
	free(folder);
	if (!access(module, R_OK))
		return module;
	free(module);
	return NULL;
}

static bool is_module(const char *path)
{
	return !strcmp(basename(path), "fi_npu_mpich.so") ||
	       !strcmp(basename(path), "fi_npu_openmpi.so");
}

/* The module goes last, as a sanitizer or a profiler must come first. */
char *launch_preload_list(const char *list, const char *module)
{
	char *copy = tool_format("%s", list ? list : ""), *rest = copy, *entry;
	char *result = tool_format("%s", "");

	while ((entry = strsep(&rest, ": "))) {
		if (*entry && !is_module(entry))
			tool_append(&result, ':', entry);
	}
	if (module)
		tool_append(&result, ':', module);
	free(copy);
	return result;
}

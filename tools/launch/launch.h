/* SPDX-License-Identifier: BSD-2-Clause OR GPL-2.0-only */
/* The parts of fi_npu env and fi_npu exec. */
#ifndef NPU_LAUNCH_H
#define NPU_LAUNCH_H

#include "tool.h"

enum mpi {
	MPI_UNKNOWN = 1 << 0,
	MPICH = 1 << 1,
	INTEL_MPI = 1 << 2,
	OPEN_MPI_4 = 1 << 3,
	OPEN_MPI_5 = 1 << 4,
	MPICH_ABI = MPICH | INTEL_MPI,
	OPEN_MPI = OPEN_MPI_4 | OPEN_MPI_5,
	ANY_MPI = MPI_UNKNOWN | MPICH_ABI | OPEN_MPI,
};

/* The MPI that --mpi calls name, or MPI_UNKNOWN. */
enum mpi launch_mpi_named(const char *name);
/* Whether command is an MPI's own launcher. */
bool launch_is_launcher(const char *command);
/* The MPI of a command, which may be empty. Ends the process if the command is
 * certain to use one that cannot be forced onto the provider. */
enum mpi launch_identify(char **command);
_Noreturn void launch_cannot_run(const char *command, int err);

/* The MPI layer for mpi, or NULL if it was not built. */
char *launch_module(enum mpi mpi);
/* "mpich" or "openmpi": the build of the layer that serves mpi. */
const char *launch_module_abi(enum mpi mpi);
/* A value of LD_PRELOAD, with module as its only MPI layer. Either may be NULL.
 */
char *launch_preload_list(const char *list, const char *module);

/* Sets a variable for the job, or prints it for a shell. */
typedef void launch_put_fn(const char *name, const char *value);

/* Has the launcher pass the job's variables to every rank. Returns the command
 * to run. */
char **launch_forward(enum mpi mpi, char **command, launch_put_fn *put);

#endif /* NPU_LAUNCH_H */

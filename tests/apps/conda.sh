#!/bin/sh
# SPDX-License-Identifier: BSD-2-Clause OR GPL-2.0-only
# The same binary under conda-forge's libfabric 2, with MPICH and Open MPI 5.
# shellcheck source=common.sh
. "$NPU_SRCDIR/tests/apps/common.sh"

# use_mpi NAME: sets prefix, and builds the program.
use_mpi() {
	need_conda_mpi "$1"
	conda_cc -o mpi_check "$NPU_SRCDIR/tests/apps/mpi_check.c"
}

# run_job [OPTION]...
run_job() {
	run "$fi_npu" exec "$@" -- "$prefix/bin/mpiexec" -n 2 ./mpi_check
	expect_text out '^all correct$'
	expect_same_host_bytes $((8 << 20))
}

use_mpi mpich
run env LD_LIBRARY_PATH="$prefix/lib" "$fi_npu" info
expect_text out '^version: .* libfabric 2\.'
run_job

use_mpi openmpi
run_job --path mtl
run_job --path btl

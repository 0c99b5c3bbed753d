#!/bin/sh
# SPDX-License-Identifier: BSD-2-Clause OR GPL-2.0-only
# The same binary under conda-forge's libfabric 2, with MPICH and Open MPI 5.
# The environments are kept in ~/.cache/fi_npu.
# shellcheck source=common.sh
. "$NPU_SRCDIR/tests/apps/common.sh"

need micromamba

# use_mpi NAME: sets prefix, and builds the program.
use_mpi() {
	prefix=${XDG_CACHE_HOME:-$HOME/.cache}/fi_npu/$1
	[ -x "$prefix/bin/mpiexec" ] ||
		micromamba create -qy -p "$prefix" --override-channels -c conda-forge \
			"$1=5" 'libfabric>=2.6' ||
		skip "cannot install $1 from conda-forge"
	run cc -I"$prefix/include" -o mpi_check "$NPU_SRCDIR/tests/apps/mpi_check.c" \
		-L"$prefix/lib" -Wl,-rpath,"$prefix/lib" -lmpi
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

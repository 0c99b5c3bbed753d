#!/bin/sh
# SPDX-License-Identifier: BSD-2-Clause OR GPL-2.0-only
# The same binary under conda-forge's libfabric 2, with MPICH and Open MPI 5.
# shellcheck source=common.sh
. "$NPU_SRCDIR/tests/apps/common.sh"

# use_mpi NAME: sets prefix, and builds the programs.
use_mpi() {
	need_conda_mpi "$1"
	for program in mpi_check mpi_threads; do
		conda_cc -pthread -o $program "$NPU_SRCDIR/tests/apps/$program.c"
	done
}

# run_job PROGRAM [OPTION]...
run_job() {
	program=$1
	shift
	run "$fi_npu" exec "$@" -- "$prefix/bin/mpiexec" -n 2 "./$program"
	expect_text out '^all correct$'
	expect_same_host_bytes $((8 << 20))
}

# expect_busy_contexts LEAST: in the last run, of both ranks together.
expect_busy_contexts() {
	busy=$(grep -c 'npu-stats .*=[1-9]' err)
	[ "$busy" -ge "$1" ] || fail "only $busy contexts carried data"
}

use_mpi mpich
run env LD_LIBRARY_PATH="$prefix/lib" "$fi_npu" info
expect_text out '^version: .* libfabric 2\.'
run_job mpi_check
# Each of MPICH's virtual interfaces (VCIs) is a scalable endpoint.
export MPIR_CVAR_CH4_NUM_VCIS=4 MPIR_CVAR_DEBUG_SUMMARY=2
run_job mpi_threads
expect_text out 'ENABLE_SCALABLE_ENDPOINTS: 1$'
expect_busy_contexts 6

use_mpi openmpi
run_job mpi_check --path mtl
run_job mpi_check --path btl
# Here the threads use several contexts of one scalable endpoint.
export OMPI_MCA_btl_ofi_num_contexts_per_module=4
run_job mpi_threads --path btl
expect_busy_contexts 4

#!/bin/sh
# SPDX-License-Identifier: BSD-2-Clause OR GPL-2.0-only
# The MPI layer under MPICH 5. With openmpi5.sh and openmpi4.sh, this covers each
# pair among the MPI, the SoC, the number of servers and the number of ranks.
# shellcheck source=common.sh
. "$NPU_SRCDIR/tests/mpi/common.sh"

use_mpi mpich
check_exports
build_cases cases
build_cases large_counts -DLARGE_COUNTS
record 2
record 3
compare a2 2 2 '!(threads/*)' ./cases
compare a3 1 3 '!(threads/*)' ./cases
compare 950 1 2 '*' ./large_counts -t
if [ -n "${NPU_TEST_HUGE:-}" ]; then
	build_cases huge -DLARGE_COUNTS "$here/huge.c"
	compare a3 1 2 'huge/*' ./huge
fi
check_sessions 'windows/pairs*'
check_other_layer openmpi
# Only a later gfortran reads conda-forge's mpi.mod. The system's has its ABI.
check_fortran mpifort "$(pkg-config --variable=includedir mpich)"

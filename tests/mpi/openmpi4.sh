#!/bin/sh
# SPDX-License-Identifier: BSD-2-Clause OR GPL-2.0-only
# The MPI layer under the system's Open MPI, which on Debian 12 is release 4.
# shellcheck source=common.sh
. "$NPU_SRCDIR/tests/mpi/common.sh"

use_mpi openmpi4
check_exports
build_cases cases
record 2
record 3
# NPUs 8 and 9 of an A2 cannot reach NPU 0.
compare a2 1 2 '!(threads/*)' ./cases -d 8
# Its one-sided component refuses MPI_THREAD_MULTIPLE.
compare a3 1 2 '!(windows/*|*/windows|*_window)' ./cases -t
compare 950 2 3 '!(threads/*)' ./cases
check_other_layer mpich
check_stubs
need mpifort.openmpi
check_fortran mpi_mpifh "$(mpifort.openmpi --showme:incdirs | cut -d' ' -f1)"

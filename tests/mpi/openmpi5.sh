#!/bin/sh
# SPDX-License-Identifier: BSD-2-Clause OR GPL-2.0-only
# The MPI layer under Open MPI 5.
# shellcheck source=common.sh
. "$NPU_SRCDIR/tests/mpi/common.sh"

use_mpi openmpi5
check_exports
build_cases cases
record 2
record 3
compare a2 1 3 '!(threads/*)' ./cases
compare a3 2 2 '!(threads/*)' ./cases
compare 950 1 2 '*' ./cases -t
check_sessions 'datatypes/pairs'
check_other_layer mpich
check_fortran mpi_mpifh "$includes"

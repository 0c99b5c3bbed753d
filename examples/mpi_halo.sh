#!/bin/sh
# SPDX-License-Identifier: BSD-2-Clause OR GPL-2.0-only
# Builds mpi_halo.c for the CANN or the emulator in ASCEND_HOME_PATH, and runs
# it under the launch line that follows:
#
#	examples/mpi_halo.sh fi_npu exec -- mpirun -n 2
#
# MPICC names the MPI's compiler, if that is not mpicc.
set -eu

if [ $# = 0 ] || [ ! -d "${ASCEND_HOME_PATH:-}" ]; then
	echo "Usage: ASCEND_HOME_PATH=DIR $0 fi_npu exec -- mpirun -n RANKS" >&2
	exit 2
fi
here=$(cd "$(dirname "$0")" && pwd)
cann=$(cd "$ASCEND_HOME_PATH" && pwd)
work=$(mktemp -d)
trap 'rm -rf "$work"' EXIT
trap 'exit 1' HUP INT TERM

# The emulator declares the same calls, in a header with another name.
mkdir "$work/acl"
echo '#include <npu_sim_acl.h>' >"$work/acl/acl.h"
# shellcheck disable=SC2086 # it may have options
${MPICC:-mpicc} -O2 -o "$work/mpi_halo" "$here/mpi_halo.c" \
	-I"$cann/include" -I"$work" -I"$here/../sim/include" \
	-L"$cann/lib64" -Wl,-rpath,"$cann/lib64" -lascendcl
"$@" "$work/mpi_halo"

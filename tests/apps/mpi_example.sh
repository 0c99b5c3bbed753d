#!/bin/sh
# SPDX-License-Identifier: BSD-2-Clause OR GPL-2.0-only
# examples/mpi_halo.c, which checks its own result, on the emulator.
# shellcheck source=common.sh
. "$NPU_SRCDIR/tests/apps/common.sh"

need_open_mpi
need mpicc.openmpi
export ASCEND_HOME_PATH="$NPU_BUILDDIR/sim/home" NPU_SIM_CHECK=1
export MPICC='mpicc.openmpi -Wall -Wextra -Werror'

# With three ranks, the two neighbours differ.
run "$NPU_SRCDIR/examples/mpi_halo.sh" "$fi_npu" exec -- "$mpirun" -n 3 --bind-to none
[ "$(grep -c ': correct$' out)" = 3 ] || fail "not every rank was correct"
# In each of 10 steps a rank gets two rows of 64 KiB, and the all-reduce moves
# four more in all.
expect_bytes sdma $((10 * (3 * 2 + 4) * 65536))

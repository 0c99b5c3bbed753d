#!/bin/sh
# SPDX-License-Identifier: BSD-2-Clause OR GPL-2.0-only
# MPI jobs that choose their NPUs after MPI_Init and send device memory, on the
# emulator: with the system's Open MPI, and with MPICH 5 and Open MPI 5.
# shellcheck source=common.sh
. "$NPU_SRCDIR/tests/apps/common.sh"

export ASCEND_HOME_PATH="$NPU_BUILDDIR/sim/home"
export NPU_SIM_SOC=a2 NPU_SIM_DEVICES=16 NPU_SIM_CHECK=1
# Both ranks run on this host, so Hydra needs no other address.
export HYDRA_IFACE=lo

# build COMPILER...
build() {
	"$@" -o mpi_device -I"$NPU_SRCDIR/sim/include" \
		"$NPU_SRCDIR/tests/apps/mpi_device.c" -L"$ASCEND_HOME_PATH/lib64" \
		-Wl,-rpath,"$ASCEND_HOME_PATH/lib64" -lascendcl -lnpu_sim
}

# run_jobs LAUNCHER: NPUs 8 and 9 of an A2 cannot reach NPU 0.
run_jobs() {
	for first in 0 8; do
		run "$fi_npu" exec -- "$1" -n 2 ./mpi_device "$first"
		expect_text out "^NPU $first: all correct\$"
		expect_text out "^NPU $((first + 1)): all correct\$"
		! grep -q 'npu_sim.*violation' err || fail "a rule of the emulator was broken"
		# The messages from 1 to 16 MiB, once each way.
		expect_bytes sdma $((2 * 31 << 20))
	done
}

need_open_mpi
need mpicc.openmpi
build run mpicc.openmpi
run_jobs "$mpirun"

for mpi in mpich openmpi; do
	need_conda_mpi "$mpi"
	build conda_cc
	run_jobs "$prefix/bin/mpiexec"
done

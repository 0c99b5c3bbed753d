#!/bin/sh
# SPDX-License-Identifier: BSD-2-Clause OR GPL-2.0-only
# HPC Challenge on two ranks, over both of Open MPI's ways to libfabric.
# shellcheck source=common.sh
. "$NPU_SRCDIR/tests/apps/common.sh"

need hpcc
need_open_mpi
cp "$NPU_SRCDIR/tests/apps/hpccinf.txt" .
for path in mtl btl; do
	rm -f hpccoutf.txt
	run_open_mpi "$path" hpcc
	expect_text hpccoutf.txt '^Success=1$'
	expect_text hpccoutf.txt '^CommWorldProcs=2$'
	expect_text hpccoutf.txt '^MPIRandomAccess_Errors=0$'
	! grep FAILED hpccoutf.txt || fail "a residual is too large"
	# Its bandwidth test alone sends 2 MB messages many times.
	expect_same_host_bytes 20000000
done

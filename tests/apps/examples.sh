#!/bin/sh
# SPDX-License-Identifier: BSD-2-Clause OR GPL-2.0-only
# The programs in examples/, which check their own results.
# shellcheck source=common.sh
. "$NPU_SRCDIR/tests/apps/common.sh"

run "$fi_npu" exec "$NPU_BUILDDIR/examples/put_get_add"
expect_text out '^process 0: was put "hello from 1", got 8128, counted 1000 '
expect_text out '^process 1: was put "hello from 0", got 1729, counted 1000 '
# Each process adds 8 bytes 1,000 times, by load and store.
expect_bytes mte 16000

run env FI_NPU_DISABLE=ring,cma,mte "$NPU_BUILDDIR/examples/put_get_add"
expect_bytes socket 16000

# expect_correct: in the last run, all four ranks were.
expect_correct() {
	[ "$(grep -c ': correct$' out)" = 4 ] || fail "not every rank was correct"
}

run "$fi_npu" exec "$NPU_BUILDDIR/examples/halo"
expect_correct
run env FI_NPU_DISABLE=ring,cma,mte "$NPU_BUILDDIR/examples/halo"
expect_correct
expect_bytes socket $((4 * 40 * 16))

export ASCEND_HOME_PATH="$NPU_BUILDDIR/sim/home" NPU_SIM_CHECK=1
for soc in a2 a3 950; do
	run env NPU_SIM_SOC=$soc "$NPU_BUILDDIR/examples/allreduce"
	expect_correct
	# Each rank fetches three quarters of 1 MiB, twice.
	expect_bytes sdma $((4 * 2 * 3 * 262144))
done

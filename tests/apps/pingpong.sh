#!/bin/sh
# SPDX-License-Identifier: BSD-2-Clause OR GPL-2.0-only
# libfabric's fi_pingpong, with its data checks, untagged and tagged.
# shellcheck source=common.sh
. "$NPU_SRCDIR/tests/apps/common.sh"

need fi_pingpong
# Its largest size alone is at least 1 MiB, twice each way.
least=$((4 << 20))
for mode in msg tagged; do
	run "$NPU_SRCDIR/examples/pingpong.sh" -c -I 2 -m "$mode"
	expect_text out '^1m '
	expect_same_host_bytes "$least"
done

run env FI_NPU_DISABLE=ring,cma,mte "$NPU_SRCDIR/examples/pingpong.sh" -c -I 2
expect_bytes socket "$least"

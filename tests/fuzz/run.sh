#!/bin/sh
# SPDX-License-Identifier: BSD-2-Clause OR GPL-2.0-only
# A short, seeded run of each fuzz target. For a long one:
#	NPU_FUZZ_TARGET=frames tests/fuzz/fuzz -max_total_time=3600
# shellcheck source=../apps/common.sh
. "$NPU_SRCDIR/tests/apps/common.sh"

unset FI_NPU_STATS
for plan in address:100000 options:50000 descriptor:50000 handshake:5000 frames:40000; do
	run env NPU_FUZZ_TARGET="${plan%:*}" "$NPU_BUILDDIR/tests/fuzz/fuzz" \
		-seed=1 -runs="${plan#*:}" -max_len=2048 -len_control=20 \
		-timeout=30 -verbosity=0 -print_funcs=0
done

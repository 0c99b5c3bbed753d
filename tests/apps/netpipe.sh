#!/bin/sh
# SPDX-License-Identifier: BSD-2-Clause OR GPL-2.0-only
# NetPIPE's integrity check, over both of Open MPI's ways to libfabric.
# shellcheck source=common.sh
. "$NPU_SRCDIR/tests/apps/common.sh"

need NPopenmpi
need_open_mpi
for path in mtl btl; do
	run_open_mpi "$path" NPopenmpi -i -u 1048576 -n 5
	# It exits 0 whatever it finds.
	passed=$(cat out err | grep -c 'Integrity check passed') || true
	[ "$passed" -ge 36 ] || fail "only $passed sizes passed"
	! grep -q 'Integrity check failed' out err || fail "data was damaged"
	# Five times each way at 768 KiB, its largest size.
	expect_same_host_bytes $((10 * 768 << 10))
done

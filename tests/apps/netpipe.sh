#!/bin/sh
# SPDX-License-Identifier: BSD-2-Clause OR GPL-2.0-only
# NetPIPE's integrity check, over both of Open MPI's ways to libfabric. With the
# argument "roce", between the two ports of the Soft-RoCE guest.
# shellcheck source=common.sh
. "$NPU_SRCDIR/tests/apps/common.sh"

# check_integrity mtl|btl [WRAPPER]...
check_integrity() {
	run_open_mpi "$@" NPopenmpi -i -u 1048576 -n 5
	# It exits 0 whatever it finds.
	passed=$(cat out err | grep -c 'Integrity check passed') || true
	[ "$passed" -ge 36 ] || fail "only $passed sizes passed"
	! grep -q 'Integrity check failed' out err || fail "data was damaged"
}

# Five times each way at 768 KiB, its largest size.
largest=$((10 * 768 << 10))

need NPopenmpi
need_open_mpi
if [ "${1:-}" = roce ]; then
	export FI_NPU_DISABLE=ring,mte,cma,socket
	# shellcheck disable=SC2016 # for each rank to expand
	check_integrity mtl sh -c 'FI_NPU_IFACE=veth$OMPI_COMM_WORLD_RANK "$@"' rank
	expect_bytes roce "$largest"
	expect_bytes verbs 100000
	exit
fi
for path in mtl btl; do
	check_integrity "$path"
	expect_same_host_bytes "$largest"
done

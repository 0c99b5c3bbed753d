#!/bin/sh
# SPDX-License-Identifier: BSD-2-Clause OR GPL-2.0-only
# Boots the Soft-RoCE guest, and there runs the provider's suites unchanged over
# verbs, the suite of this folder, and NetPIPE under Open MPI.
set -eu

if [ $# = 0 ]; then
	RXE_GUEST_TIMEOUT=1800 exec "$NPU_SRCDIR/contrib/rxe-guest" "$0" inside
fi

# libfabric reads this as each process starts, which takes the guest seconds.
mount --bind /dev/null /proc/kallsyms

export NPU_TEST_PATH=verbs NPU_TEST_IFACES=veth0,veth1 NPU_TEST_SLOWDOWN=3
status=0
# Each test takes the guest seconds. So it runs the suites that ask something of
# the driver, and leaves the provider's others to the models of NICs.
chosen='@(atomic|bulk|delivery|mr|msg|order|rma|traffic|wait|closing|killed|peers|signals)/*'
[ -z "${NPU_TEST_LONG:-}" ] || chosen='*'
"$NPU_BUILDDIR/tests/prov/prov_test" -j3 --filter "$chosen" || status=1
"$NPU_BUILDDIR/tests/faults/faults_test" -j2 --filter "$chosen" || status=1
# 77 is a skip, which it has printed.
"$NPU_SRCDIR/tests/apps/netpipe.sh" roce || [ $? = 77 ] || status=1
"$NPU_BUILDDIR/tools/fi_npu" check --only roce | grep '^passed' || status=1
# Last, as it damages the wire.
"$NPU_BUILDDIR/tests/roce/roce" -j1 --filter '!(model_*)' || status=1
exit "$status"

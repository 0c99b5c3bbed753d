#!/bin/sh
# SPDX-License-Identifier: BSD-2-Clause OR GPL-2.0-only
# examples/kv_cache.c, which checks its own result, on the emulator.
# shellcheck source=common.sh
. "$NPU_SRCDIR/tests/apps/common.sh"

export NPU_SIM_CHECK=1 NPU_SIM_JOB=kv$$ FI_NPU_IFACE=lo FI_NPU_DISABLE=verbs,roce
cache=$((8 * 32 * 18432))

# role NAME SERVER: a peer whose Unix socket cannot be found is on another host.
role() {
	mkdir -p "$work/$2"
	NPU_SIM_SERVER=$2 FI_NPU_SOCKET_DIR=$work/$2 timeout -k 10 600 \
		"$NPU_BUILDDIR/examples/kv_cache" "$1" "$meeting" \
		"$NPU_BUILDDIR/examples/.libs/kv_kernels.so" >>out 2>>err
}

# push SOC SERVER PATH: the decoder is on that server, and PATH has the cache.
push() {
	echo "+ $*"
	export NPU_SIM_SOC="$1"
	meeting=$(mktemp -d "$work/XXXXXX") status=0
	rm -f out err
	role decode "$2" &
	role prefill 0 || status=$?
	wait $! || status=$?
	cat out err
	[ "$status" = 0 ] || fail "exit status $status"
	expect_text out '^decode: read 256 blocks: correct$'
	expect_bytes "$3" $cache
}

for soc in a2 a3 950; do
	push $soc 0 sdma
done
push a2 1 socket
export ASCEND_HOME_PATH="$NPU_BUILDDIR/sim/home" FI_NPU_ENABLE=hccp,udma
push a2 1 hccp
push 950 1 udma
export NPU_SIM_POD=1
push a3 1 sdma

#!/bin/sh
# SPDX-License-Identifier: BSD-2-Clause OR GPL-2.0-only
# fi_npu info, and fi_npu check on the emulator.
# shellcheck source=../apps/common.sh
. "$NPU_SRCDIR/tests/apps/common.sh"

need jq nm
unset FI_NPU_STATS ASCEND_HOME_PATH

# expect_json FILTER
expect_json() {
	jq -e "$1" out >/dev/null || fail "not true: $1"
}

run nm -D --defined-only --just-symbols "$FI_PROVIDER_PATH/libnpu-fi.so"
[ "$(cat out)" = fi_prov_ini ] || fail "the provider exports more than its entry"

run env FI_NPU_DISABLE=cma "$fi_npu" info --json
expect_json '.backend == "host" and .devices == [] and .provider.found'
expect_json '.interface.name == "lo" and (.paths | length) == 9'
expect_json 'all(.paths[]; .available or (.reason and .cure))'
expect_json '.paths[] | select(.name == "cma").reason | test("FI_NPU_DISABLE")'
expect_json '.paths[] | select(.name == "sdma").cure | test("ASCEND_HOME_PATH")'
for abi in mpich openmpi; do
	module=$(realpath -e "$NPU_BUILDDIR/mpi/.libs/fi_npu_$abi.so") || module=
	expect_json "(.mpi_layer.$abi // \"\") == \"$module\""
done

# An installation whose layer was built for MPICH alone.
mkdir -p bin lib/fi_npu
cp "$fi_npu" bin
ln -s "$FI_PROVIDER_PATH" lib/libfabric
touch lib/fi_npu/fi_npu_mpich.so
run bin/fi_npu info
expect_text out '^MPI layer: for MPICH and Intel MPI, /.*/lib/fi_npu/fi_npu_mpich.so$'
expect_text out '^MPI layer: for Open MPI 4 and 5, not built; .*--with-openmpi$'
run bin/fi_npu info --json
expect_json '.mpi_layer | (.mpich | endswith("/fi_npu_mpich.so")) and has("openmpi") and .openmpi == null'

expect_status 1 env FI_PROVIDER_PATH="$work" "$fi_npu" info
expect_text err 'libnpu-fi.so: cannot open'
expect_status 1 env FI_NPU_ATOMICS=fast "$fi_npu" info
expect_text err FI_NPU_ATOMICS
expect_status 1 "$fi_npu" check
expect_text err 'no NPU'

export ASCEND_HOME_PATH="$NPU_BUILDDIR/sim/home" NPU_SIM_DEVICES=2
run env FI_NPU_ENABLE=hccp NPU_SIM_LITE=0 "$fi_npu" info
expect_text out '^back end: +ascend, on the emulator'
expect_text out '^device: +ascend1, A2'
expect_text out '^sdma +yes'
expect_text out '^hccp +no: the driver does not let the host post'

run "$fi_npu" check
expect_text out '^ascend1 to ascend0: passed: .* sdma=[1-9]'
[ "$(grep -c '^hccp-[a-z-]* *yes' out)" = 6 ] || fail "an hccp probe failed"
expect_text out '^peer-2d-copy +yes'
expect_text out '^reduce-atomic +yes'
expect_text out '^one-reservation +no'
run env NPU_SIM_SOC=950 "$fi_npu" check --only 'udma-*'
[ "$(grep -c '^udma-[a-z-]* *yes' out)" = 6 ] || fail "a udma probe failed"

# The answers follow the machine.
run env NPU_SIM_DRIVER=old "$fi_npu" check --only unaligned-copy
expect_text out '^unaligned-copy +no'
run env NPU_SIM_PEER_REDUCE=0 "$fi_npu" check --only peer-reduce
expect_text out '^peer-reduce +no'
run env NPU_SIM_MIXED_RESERVATIONS=1 "$fi_npu" check --only one-reservation
expect_text out '^one-reservation +yes'
expect_status 1 env NPU_SIM_FAIL_COPY=5 "$fi_npu" check --only matrix --devices 0
expect_text out 'FAILED: .*507013'

run "$fi_npu" bench --windows 2 --json
expect_json '.ranks == 2 and .open_s > 0 and .cycles == 1000'
expect_json '.descriptors_left == 0 and .device_bytes_left == 0'
run "$fi_npu" bench -p npu+window -r put/8/heap -n 2

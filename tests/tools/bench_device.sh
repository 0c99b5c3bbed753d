#!/bin/sh
# SPDX-License-Identifier: BSD-2-Clause OR GPL-2.0-only
# The device rows of fi_npu bench, which on the emulator are counts alone.
# shellcheck source=../apps/common.sh
. "$NPU_SRCDIR/tests/apps/common.sh"

need jq
unset FI_NPU_STATS
export ASCEND_HOME_PATH="$NPU_BUILDDIR/sim/home" NPU_SIM_DEVICES=3

expect_json() {
	jq --exit-status "$1" out >/dev/null || fail "not true of the JSON: $1"
}

run "$fi_npu" bench --device --list
[ "$(wc -l <out)" = 36 ] || fail "the list has changed"

run "$fi_npu" bench --device='*8*' -n 1 --timeout 600 --json
expect_json '.format == 1 and .emulator and (.rows | length) == 9'
expect_json 'all(.rows[]; .ns == null and .runtime_calls > 0)'
expect_json 'all(.rows[]; .ranks == if .test == "allreduce" then 3 else 2 end)'
expect_json 'all(.rows[] | select(.test == "kv"); .queued > 0 and .staged_bytes == 0)'

run env NPU_SIM_SOC=950 "$fi_npu" bench --device=put-lat/1m --timeout 600
expect_text out '^On the emulator'
expect_text out '^row +ranks +calls '
expect_text out '^put-lat/1m +2( +[0-9.]+){7}$'

run env ASCEND_HOME_PATH="$ASCEND_HOME_PATH-old" "$fi_npu" bench --device='*-lat/8' \
	-n 1 --timeout 600 --json
expect_json '(.rows | length) == 3'
expect_text err 'skipping ordered-lat: .*aclrtValueWait'

expect_status 2 "$fi_npu" bench --device=nonesuch
expect_text err 'no device row matches'
expect_status 1 env FI_NPU_BACKEND=host "$fi_npu" bench --device
expect_text err 'there is no NPU'

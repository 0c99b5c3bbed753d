#!/bin/sh
# SPDX-License-Identifier: BSD-2-Clause OR GPL-2.0-only
# That fi_npu bench runs every row, and what it reports. No time is judged.
# shellcheck source=../apps/common.sh
. "$NPU_SRCDIR/tests/apps/common.sh"

need jq
# On one CPU every wait yields, so a busy machine slows the test little.
cpu=$(sed -n 's/^Cpus_allowed_list:[[:space:]]*\([0-9]*\).*/\1/p' /proc/self/status)

# bench STATUS OPTION...
bench() {
	wanted=$1
	shift
	expect_status "$wanted" "$fi_npu" bench -n 2 -t 20 --timeout 600 -c "$cpu,$cpu" "$@"
}

expect_json() {
	jq --exit-status "$1" out >/dev/null || fail "not true of the JSON: $1"
}

bench 0 -p npu -r 'main,*/3000/fresh,heap,adverse,atomic,vector' --json
expect_json '.format == 1 and (.rows | length) == 93 and (has("mean_ratio") | not)'
expect_json 'all(.rows[]; .ns[0] > 0 and .line_ns > 0 and .ratio_best == null)'
expect_json 'all(.rows[]; ([.groups[].rounds] | add) == 2)'
expect_bytes ring 1
expect_bytes mte $((1 << 20))

# UCX is there or skipped. A contestant without the operation has no time.
bench 0 -p npu,shm,ucx -r tag-stream/8,put/8/heap,get/4k,fetch-add/8,sum-float/4 -j
expect_json 'all(.rows[]; .ratio[1] > 0 and .ratio_best <= .ratio[1])'
expect_json '.worst.ratio == ([.rows[].ratio_best] | min) and .best.ratio == ([.rows[].ratio_best] | max)'
expect_json '([.rows[].ratio_best | log] | add / length | exp) / .mean_ratio | . > 0.999 and . < 1.001'
if ! grep -q 'skipping ucx: ' err; then
	expect_json '[.rows[].ns[2] > 0] == [true, true, true, true, false]'
fi

# Each thread has two endpoints. A large message needs both to make progress.
bench 0 -p npu,shm,ucx -r threads,tag-stream/64k/threads,put/4k/threads,put/8 -j
expect_json '(.rows | length) == 7 and (.rows[6] | has("scaling") | not)'
# shellcheck disable=SC2016 # the variable is jq's
expect_json '(.contestants | length) as $count | all(.rows[:6][] | ., .groups[];
	.one_thread_rate, .two_thread_rate, .scaling | length == $count and all(. > 0))'
expect_json 'all(.rows[:6][]; .ns[0] * .two_thread_rate[0] / 1e9 | . > 0.999 and . < 1.001)'
bench 0 -p npu+unregistered,npu+window -r put/8/heap/threads
expect_text out '^ +one thread( +[0-9.]+ M/s){2}$'
expect_text out '^ +two threads( +[0-9.]+ M/s){2}$'
expect_text out '^ +two over one( +[0-9.]+){2}$'

# The settings of one contestant do not reach the next.
bench 0 -p 'npu+env:FI_NPU_DISABLE=ring cma mte,npu' -r tag-lat/8
expect_text out '^tag-lat/8 +2 '
expect_text err 'npu-stats ring=0 socket=[1-9]'
expect_text err 'npu-stats ring=[1-9][0-9]* socket=0 '

bench 0 -p npu+safe+delivery+idle=3+posted=10000 -r tag-lat/8,tag-stream/8
[ "$(grep -c 'npu-stats ring=[1-9]' err)" = 8 ] ||
	fail "not every idle peer sent a message"

# Beside a device that it has used, against a domain that knows of none.
bench 0 -r small --json -p "npu+unregistered+env:FI_NPU_BACKEND=host,\
npu+unregistered+device+env:ASCEND_HOME_PATH=$NPU_BUILDDIR/sim/home"
expect_json '(.rows | length) == 4 and all(.rows[]; .ratio[1] > 0)'
expect_bytes sdma 4096
bench 1 -p npu+device+env:FI_NPU_BACKEND=host -r small
expect_text err 'got no device memory'

bench 1 -p npu,nonesuch -r tag-lat/8
expect_text err 'nonesuch: libfabric has no such provider'

# It finds the provider of its own build, here on two CPUs where there are two.
run env -u FI_PROVIDER_PATH "$fi_npu" bench -p npu,shm -n 1 -t 20 -j --timeout 600 \
	-r tag-lat/8,tag-lat/4k,tag-stream/8,tag-stream/4k
mv out sizes.json
run "$NPU_SRCDIR/contrib/plot-bench" sizes.json
[ "$(grep -cE "<polyline .*points='0,[0-9.]+ 380,[0-9.]+'" out)" = 4 ] ||
	fail "the plot lacks a curve"

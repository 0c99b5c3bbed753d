#!/bin/sh
# SPDX-License-Identifier: BSD-2-Clause OR GPL-2.0-only
# The command line of fi_npu.
# shellcheck source=../apps/common.sh
. "$NPU_SRCDIR/tests/apps/common.sh"

run "$fi_npu" --version
expect_text out '^fi_npu [0-9]+\.[0-9]+\.[0-9]+ \(libfabric [0-9]+\.[0-9]+\)$'
expect_status 2 "$fi_npu"
expect_status 2 "$fi_npu" dance
expect_text err '"dance" is not a command'

run "$fi_npu" --help
commands=$(sed -n 's/^  \([a-z]\{1,\}\) .*/\1/p' out)
[ -n "$commands" ] || fail "--help lists no command"
sed 's/\\-/-/g' "$NPU_SRCDIR/man/fi_npu.1" >manual
for command in $commands; do
	expect_text manual "^\.SY \"fi_npu $command\""
	run "$fi_npu" "$command" --help
	grep -o -e '--[a-z][a-z-]*' out | while read -r option; do
		expect_text manual "$option"
	done
	expect_status 2 "$fi_npu" "$command" --no-such-option
done

for wrong in '-n 0' '-n 1x' '-c 0' '-c 0,1,2' '-r put' '-p shm+fast' stray; do
	# shellcheck disable=SC2086 # an option and its value
	expect_status 2 "$fi_npu" bench $wrong
	expect_text err '^fi_npu: '
done

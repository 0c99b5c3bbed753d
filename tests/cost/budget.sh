#!/bin/sh
# SPDX-License-Identifier: BSD-2-Clause OR GPL-2.0-only
# Holds the instructions that each operation takes, caller and callee together,
# as callgrind counts them. Unlike a time, the count is the same on every run.
# shellcheck source=../apps/common.sh
. "$NPU_SRCDIR/tests/apps/common.sh"

need valgrind callgrind_annotate
[ "$(uname -m)" = x86_64 ] || skip "the budgets are for x86-64"
"$NPU_BUILDDIR/config.status" --file=flags:- <<'END'
@CC@ @CPPFLAGS@ @CFLAGS@
END
grep -qxE '(ccache )?gcc +-g -O2' flags ||
	skip "the budgets are for gcc with the default flags, not $(cat flags)"

repeats=1000

# profile NAME [ARGUMENT]
profile() {
	name=$1
	shift
	run valgrind --quiet --tool=callgrind --callgrind-out-file=profile \
		--collect-atstart=no --toggle-collect='count_*' \
		"$NPU_BUILDDIR/tests/cost/calls" "$repeats" "$@"
	callgrind_annotate --inclusive=yes --threshold=100 --auto=no profile |
		tr -d , >"$name"
}

# count NAME OPERATION
count() {
	total=$(awk -v name=":count_$2( |\$)" \
		'$0 ~ name && $1 > most { most = $1 } END { print most }' "$1")
	[ -n "$total" ] || fail "callgrind counted nothing for $2"
	echo "$((total / repeats))"
}

profile alone
ASCEND_HOME_PATH=$NPU_BUILDDIR/sim/home profile beside device

over=
while read -r operation budget; do
	alone=$(count alone "$operation") beside=$(count beside "$operation")
	echo "$operation: $alone instructions, $beside beside a device, of $budget"
	[ "$alone" -le "$budget" ] && [ "$beside" -le "$budget" ] &&
		[ "$beside" -le "$((alone * 11 / 10))" ] || over="$over $operation"
done <<'END'
send 170
receive 485
completed_message 810
message_of_200_bytes 1020
round_trip 1630
round_trip_of_64_bytes 1680
broadcast 2110
allreduce 3100
put_by_the_kernel 660
delivered_message 1660
put_to_another_key 330
put 220
get 210
fetch_add 235
framed_put 1930
framed_get 1970
framed_fetch_add 2480
END
[ -z "$over" ] || fail "over budget:$over"

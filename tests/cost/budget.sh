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
run valgrind --quiet --tool=callgrind --callgrind-out-file=profile \
	--collect-atstart=no --toggle-collect='count_*' \
	"$NPU_BUILDDIR/tests/cost/calls" "$repeats"
callgrind_annotate --inclusive=yes --threshold=100 --auto=no profile |
	tr -d , >totals

over=
while read -r operation budget; do
	total=$(awk -v name=":count_$operation( |\$)" \
		'$0 ~ name && $1 > most { most = $1 } END { print most }' totals)
	[ -n "$total" ] || fail "callgrind counted nothing for $operation"
	echo "$operation: $((total / repeats)) instructions, of $budget"
	[ "$((total / repeats))" -le "$budget" ] || over="$over $operation"
done <<'END'
send 165
receive 510
completed_message 760
delivered_message 1720
put_to_another_key 290
put 200
get 200
fetch_add 225
framed_put 1930
framed_get 1970
framed_fetch_add 2330
END
[ -z "$over" ] || fail "over budget:$over"

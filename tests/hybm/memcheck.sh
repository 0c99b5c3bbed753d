#!/bin/sh
# SPDX-License-Identifier: BSD-2-Clause OR GPL-2.0-only
# shellcheck source=../apps/common.sh
. "$NPU_SRCDIR/tests/apps/common.sh"

need valgrind
"$NPU_BUILDDIR/config.status" --file=flags:- <<'END'
@CC@ @CFLAGS@
END
if grep -qe -fsanitize -e clang flags; then
	skip "valgrind runs no sanitizer, and cannot read clang's debug information"
fi
run valgrind --quiet --error-exitcode=9 "$NPU_BUILDDIR/tests/hybm/memcheck"

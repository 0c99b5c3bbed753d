#!/bin/sh
# SPDX-License-Identifier: BSD-2-Clause OR GPL-2.0-only
# contrib/check-layers on a small good tree, and on that tree with each fault.
# shellcheck source=../apps/common.sh
. "$NPU_SRCDIR/tests/apps/common.sh"

need cc nm

# put FILE LINE...
put() {
	file=tree/$1
	shift
	mkdir -p "${file%/*}"
	printf '%s\n' "$@" >"$file"
}

# define FILE FUNCTION CALLEE: writes FILE.c, and compiles it as libtool would.
define() {
	put "$1.c" "void $3(void);" "void $2(void) { $3(); }"
	mkdir -p "tree/build/${1%/*}/.libs"
	cc -c "tree/$1.c" -o "tree/build/${1%/*}/.libs/libx_la-${1##*/}.o"
}

# refused TEXT: checks the complaint, and restores the good tree.
refused() {
	! tree/contrib/check-layers tree/build >said || fail "missed: $1"
	grep -F "$1" said || fail "said \"$(cat said)\", not \"$1\""
	rm -r tree
	cp -R good tree
}

# refused_include FILE HEADER TEXT
refused_include() {
	put "$1" "#include $2"
	refused "$1: includes $3"
}

mkdir -p tree/contrib
cp "$NPU_SRCDIR"/contrib/check-layers* tree/contrib
put include/rdma/ext.h
put src/util/base.h '#include <rdma/ext.h>' '#include <stdio.h>'
put src/link/link.h '#include "util/base.h"'
put src/engine/engine.h '#include "util/base.h"'
put src/engine/cpu/cma.h '#include "engine/engine.h"' NPU_PATH_CMA
put prov/npu/core/call.h '#include "engine/engine.h"' NPU_PATH_COUNT
put prov/npu/proto/wire.h '#include "core/call.h"'
put sim/core/call.h
put sim/core/sim.h '#include "core/call.h"'
put tools/tool.h '#include "engine/cpu/cma.h"'
put mpi/layer.h '#include <rdma/ext.h>' '#include <mpi.h>'
put examples/job.h '#include <rdma/ext.h>'
put tests/support/check.h '#include "proto/wire.h"'
for pair in a:b b:c c:d d:a; do
	define "src/link/${pair%:*}" "${pair%:*}" "${pair#*:}"
done
define src/engine/cpu/cma cma abort
define prov/npu/core/worker worker a
tree/contrib/check-layers tree/build || fail "the good tree was refused"
cp -R tree good

refused_include src/ctl/x.h '"link/link.h"' src/link/link.h
refused_include src/ctl/x.h '<link/link.h>' src/link/link.h
refused_include src/ctl/x.h '"../link/link.h"' src/link/link.h
refused_include src/link/x.h '"engine/engine.h"' src/engine/engine.h
refused_include src/engine/cpu/x.h '"link/link.h"' src/link/link.h
refused_include src/hybm/x.h '"core/call.h"' prov/npu/core/call.h
refused_include src/hybm/x.h '"core/sim.h"' sim/core/sim.h
refused_include src/hybm/x.h '"support/check.h"' tests/support/check.h
refused_include sim/x.h '"util/base.h"' src/util/base.h
refused_include prov/npu/core/x.h '"proto/wire.h"' prov/npu/proto/wire.h
refused_include prov/npu/api/x.h '"engine/cpu/cma.h"' src/engine/cpu/cma.h
refused_include tools/x.h '"proto/wire.h"' prov/npu/proto/wire.h
refused_include mpi/x.h '"util/base.h"' src/util/base.h
refused_include examples/x.h '"util/base.h"' src/util/base.h

put prov/npu/api/x.h 'bytes[NPU_PATH_SDMA]'
refused "names NPU_PATH_SDMA"
put src/new/x.h
refused "src/new: has sources, but is in no layer"
put src/util/x.c
refused "src/util/x.c: has no object file"
define src/util/x x worker
refused "src/util/x.c: uses worker of prov/npu/core/worker.c"
define prov/npu/api/x x cma
refused "uses cma of src/engine/cpu/cma.c, which belongs to one engine"
define src/link/d d e
define src/link/e e a
refused "5 files call each other in a circle"

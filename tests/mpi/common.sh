# SPDX-License-Identifier: BSD-2-Clause OR GPL-2.0-only
# shellcheck shell=sh
# Sourced by the tests of the MPI layer, which run on the emulator.
# shellcheck source=../apps/common.sh
. "$NPU_SRCDIR/tests/apps/common.sh"

here=$NPU_SRCDIR/tests/mpi
export ASCEND_HOME_PATH="$NPU_BUILDDIR/sim/home"
export NPU_SIM_DEVICES=16 NPU_SIM_CHECK=1 FI_NPU_DISABLE=verbs,roce
# All ranks run on this host, so the launchers need no other address.
export HYDRA_IFACE=lo PRTE_MCA_if_include=lo
export OMPI_MCA_hwloc_base_binding_policy=none PRTE_MCA_hwloc_default_binding_policy=none

# use_mpi mpich|openmpi5|openmpi4: sets launcher, includes, libdir and module.
use_mpi() {
	mpi=$1
	module=$NPU_BUILDDIR/mpi/.libs/fi_npu_${mpi%[45]}.so
	[ -e "$module" ] || skip "the layer was not built for ${mpi%[45]}"
	if [ "$mpi" = openmpi4 ]; then
		need_open_mpi
		launcher=$mpirun
		includes=$(pkg-config --variable=includedir ompi-c)
		libdir=$(pkg-config --variable=libdir ompi-c)
	else
		need_conda_mpi "${mpi%5}"
		launcher=$prefix/bin/mpiexec includes=$prefix/include libdir=$prefix/lib
	fi
}

# build COMPILER ARGUMENT...: against the MPI and the emulator.
build() {
	run "$@" -I"$includes" -I"$NPU_SRCDIR/sim/include" -L"$libdir" \
		-L"$ASCEND_HOME_PATH/lib64" -Wl,-rpath,"$libdir:$ASCEND_HOME_PATH/lib64" \
		-lmpi -lascendcl -lnpu_sim
}

# build_cases PROGRAM [FLAG]...: only the buffers' loops are worth optimising.
build_cases() {
	[ -e buffer.o ] || build cc -c -O3 "$here/buffer.c"
	build cc -pthread -D_GNU_SOURCE -o "$@" buffer.o "$here/main.c" \
		"$here/messages.c" "$here/datatypes.c" "$here/collectives.c" \
		"$here/windows.c" "$here/files.c" "$here/errors.c" "$here/traffic.c" \
		"$here/overlap.c" "$here/operations.c" "$here/matching.c" -ldl
}

# expect_correct RANKS: in the last run.
expect_correct() {
	[ "$(grep -c 'correct$' out)" = "$1" ] || fail "not every rank finished"
	! grep -q 'npu_sim.*violation' err || fail "a rule of the emulator was broken"
}

# record RANKS [PATTERN]: what the MPI alone does with host memory.
record() {
	mkdir -p "notes$1"
	run "$fi_npu" exec --layer off -- "$launcher" -n "$1" ./cases -r "notes$1" "${2:-*}"
	expect_correct "$1"
}

# compare SOC SERVERS RANKS PATTERN PROGRAM [OPTION]...: a second server gets
# the last rank. A3's servers form a super-pod, and the others use their ports.
compare() {
	soc=$1 servers=$2 ranks=$3 pattern=$4
	shift 4
	set -- "$@" "notes$ranks" "$pattern"
	if [ "$servers" = 1 ]; then
		set -- -n "$ranks" "$@"
	else
		mkdir -p 0 1
		reach=FI_NPU_ENABLE=hccp,udma
		[ "$soc" != a3 ] || reach=NPU_SIM_POD=5
		set -- -n $((ranks - 1)) env $reach NPU_SIM_SERVER=0 FI_NPU_SOCKET_DIR="$work/0" "$@" : \
			-n 1 env $reach NPU_SIM_SERVER=1 FI_NPU_SOCKET_DIR="$work/1" "$@"
	fi
	run env NPU_SIM_SOC="$soc" "$fi_npu" exec -- "$launcher" "$@"
	expect_correct "$ranks"
	[ "$servers" = 1 ] || expect_bytes socket 1
}

# check_sessions PATTERN: these cases too, in a program that never calls MPI_Init.
check_sessions() {
	compare a2 1 2 "@(windows/@(fence|dynamic)|collectives/overlapping|traffic/persistent|$1)" ./cases -s
}

# Every function of this MPI with a void pointer is either the layer's, under
# both names, or listed in "unwrapped".
check_exports() {
	run cc -E -P -I"$includes" "$here/cases.h" -o mpi.i
	tr '\n;' ' \n' <mpi.i | awk -f "$here/pointers.awk" | sort -u >pointers
	expect_text pointers '^MPI_Sendrecv recvbuf$'
	nm -D --defined-only "$module" | awk '{ print $3 }' >exports
	sed '/^#/d; /^$/d' "$here/unwrapped" >patterns
	grep -vxEf patterns pointers | while read -r name parameter; do
		grep -qx "$name" exports && grep -qx "P$name" exports ||
			echo "$name $parameter"
	done >missing
	[ ! -s missing ] || fail "the layer lacks these: $(cat missing)"
}

# check_fortran LIBRARY MODULES: the folder MODULES holds an mpi.mod.
check_fortran() {
	need gfortran
	build gfortran -c -o with_header.o -fallow-argument-mismatch -w "$here/fortran.F90"
	build gfortran -c -o with_module.o -DUSE_MODULE -I"$2" -fallow-argument-mismatch -w "$here/fortran.F90"
	for program in with_header with_module; do
		build gfortran -o $program $program.o -l"$1"
		run "$fi_npu" exec -- "$launcher" -n 2 ./$program
		expect_correct 2
	done
}

# check_other_layer mpich|openmpi: every call must pass through it whole.
check_other_layer() {
	other=${module%/*}/fi_npu_$1.so
	[ -e "$other" ] || skip "the layer was not built for $1"
	run "$fi_npu" exec --layer off -- "$launcher" -n 2 env LD_PRELOAD="$other" \
		./cases -h notes2 '!(traffic/*|threads/*)'
	expect_correct 2
	expect_text err "^fi_npu: the MPI layer is for .*'s ABI, which .*libmpi.* lacks"
}

# Serial programs link stubs for an MPI, which have no profiling interface.
check_stubs() {
	echo 'int MPI_Init(void) { return 0; } int MPI_Barrier(int c) { return c; }' >stubs.c
	echo 'int MPI_Init(void), MPI_Barrier(int);
		int main(void) { return MPI_Init() + MPI_Barrier(7); }' >serial.c
	run cc -shared -fPIC -o libstubs.so stubs.c
	run cc -o serial serial.c "$work/libstubs.so"
	expect_status 7 env LD_PRELOAD="$module" ./serial
	expect_text err "^fi_npu: the MPI layer is for .*, which this program's MPI lacks"
}

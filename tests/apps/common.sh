# SPDX-License-Identifier: BSD-2-Clause OR GPL-2.0-only
# shellcheck shell=sh
# Sourced by the tests that run programs over the provider. Each runs in a
# folder of its own, which goes when it ends.
set -eu

fi_npu=${NPU_BUILDDIR:?run this through \"make check\"}/tools/fi_npu
work=$(mktemp -d)
trap 'rm -rf "$work"' EXIT
trap 'exit 1' HUP INT TERM
cd "$work"

export FI_NPU_STATS=1
# Two ranks, as any user, on a machine that may be small and busy.
export OMPI_ALLOW_RUN_AS_ROOT=1 OMPI_ALLOW_RUN_AS_ROOT_CONFIRM=1
export OMPI_MCA_rmaps_base_oversubscribe=1 OMPI_MCA_mpi_yield_when_idle=1
export PRTE_MCA_rmaps_default_mapping_policy=:oversubscribe
export OMPI_MCA_oob_tcp_if_include=lo
# The launcher needs no ssh on one host, but insists on finding some agent.
export OMPI_MCA_plm_rsh_agent=false
export OMP_NUM_THREADS=1 OPENBLAS_NUM_THREADS=1

skip() {
	echo "skipped: $*"
	exit 77
}

fail() {
	echo "failed: $*"
	exit 1
}

need() {
	for program; do
		command -v "$program" >/dev/null || skip "$program is not installed"
	done
}

# Sets mpirun to Open MPI's, which Debian keeps under a name of its own.
need_open_mpi() {
	mpirun=$(command -v mpirun.openmpi || echo mpirun)
	"$mpirun" --version 2>&1 | grep -q -e 'Open MPI' -e OpenRTE ||
		skip "Open MPI is not installed"
}

# need_conda_mpi mpich|openmpi: sets prefix to conda-forge's release 5 of it,
# with libfabric 2. The environments are kept in ~/.cache/fi_npu.
need_conda_mpi() {
	need micromamba
	prefix=${XDG_CACHE_HOME:-$HOME/.cache}/fi_npu/$1
	mkdir -p "${prefix%/*}"
	# Tests that run side by side share the environment.
	(
		flock 9
		[ -x "$prefix/bin/mpiexec" ] ||
			micromamba create -qy -p "$prefix" --override-channels \
				-c conda-forge "$1=5" 'libfabric>=2.6'
	) 9>"$prefix.lock" || skip "cannot install $1 from conda-forge"
}

# conda_cc ARGUMENT...: compiles against the MPI in prefix.
conda_cc() {
	run cc -I"$prefix/include" "$@" -L"$prefix/lib" -Wl,-rpath,"$prefix/lib" -lmpi
}

# expect_status STATUS COMMAND...: leaves the output in "out" and "err".
expect_status() {
	expected=$1 status=0
	shift
	echo "+ $*"
	timeout -k 10 900 "$@" >out 2>err </dev/null || status=$?
	cat out err
	[ "$status" = "$expected" ] || fail "exit status $status, not $expected"
}

run() {
	expect_status 0 "$@"
}

# run_open_mpi mtl|btl PROGRAM...
run_open_mpi() {
	path=$1
	shift
	run "$fi_npu" exec --path "$path" -- "$mpirun" -n 2 --bind-to none "$@"
}

# expect_text FILE PATTERN
expect_text() {
	grep -qE -e "$2" "$1" || fail "$1 lacks \"$2\""
}

# expect_bytes PATHS LEAST: in the last run, the links and engines that match
# the pattern PATHS carried at least LEAST bytes, all endpoints together.
expect_bytes() {
	bytes=$(grep -o 'npu-stats .*' err | tr ' ' '\n' |
		awk -F= -v paths="^($1)\$" '$1 ~ paths { sum += $2 }
			END { printf "%.0f", sum }')
	echo "$1 carried $bytes bytes"
	[ "$bytes" -ge "$2" ] || fail "$1 carried under $2 bytes"
}

# expect_same_host_bytes LEAST
expect_same_host_bytes() {
	expect_bytes 'ring|mte|cma' "$1"
	! grep -q 'npu-stats .*socket=[1-9]' err || fail "data went by socket"
}

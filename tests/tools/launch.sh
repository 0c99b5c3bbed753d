#!/bin/sh
# SPDX-License-Identifier: BSD-2-Clause OR GPL-2.0-only
# fi_npu env and exec, with stand-ins for each MPI's launcher.
# shellcheck source=../apps/common.sh
. "$NPU_SRCDIR/tests/apps/common.sh"

need cc
unset ASCEND_HOME_PATH LD_PRELOAD

# launcher PATH BANNER: prints its arguments and environment when it launches.
launcher() {
	mkdir -p "$(dirname "$1")"
	cat >"$1" <<-END
		#!/bin/sh
		[ "\$1" != --version ] || exec echo '$2'
		echo "arguments: \$*"
		env
	END
	chmod +x "$1"
}

launcher 4/mpirun.openmpi 'mpirun.openmpi (OpenRTE) 4.1.4'
launcher 5/mpiexec 'mpiexec (Open MPI) 5.0.11'
launcher hydra/mpiexec 'HYDRA build details:'
launcher odd/mpirun 'Some Other MPI 1.0'
launcher intel/mpiexec 'Intel(R) MPI Library for Linux* OS, Version 2021.17'
launcher ucx/mpiexec 'HYDRA build details: --with-libfabric=/usr --with-device=ch4:ucx --prefix=/profile'
launcher both/mpiexec 'HYDRA build details: --with-device=ch4:ucx,ofi'
launcher slurm/srun 'slurm 22.05.8'

# refute_text FILE PATTERN
refute_text() {
	! grep -qE -e "$2" "$1" || fail "$1 has \"$2\""
}

run env OMPI_MCA_pml=ucx "$fi_npu" exec -- 4/mpirun.openmpi -n 2 app
for line in FI_PROVIDER=npu OMPI_MCA_pml=cm OMPI_MCA_btl=self OMPI_MCA_osc=pt2pt \
	'arguments: .*-x FI_PROVIDER .*-n 2 app'; do
	expect_text out "^$line\$"
done

run "$fi_npu" exec --path btl 5/mpiexec -n 2 app
for line in pml=ob1 btl=self,ofi btl_ofi_mode=2 osc=rdma; do
	expect_text out "^OMPI_MCA_$line\$"
done

run "$fi_npu" exec hydra/mpiexec -n 2 app
for line in MPIR_CVAR_CH4_NETMOD=ofi MPIR_CVAR_NOLOCAL=1 'arguments: -n 2 app'; do
	expect_text out "^$line\$"
done

expect_status 1 "$fi_npu" exec odd/mpirun app
expect_text err 'may bypass the provider'
run "$fi_npu" exec --mpi mpich odd/mpirun app

expect_status 1 "$fi_npu" exec ucx/mpiexec app
expect_text err 'MPICH built without libfabric \(its device is ch4:ucx\)'
run "$fi_npu" exec both/mpiexec app
# This job may use no MPI.
run env PATH="$PWD/ucx:$PATH" "$fi_npu" exec true
expect_text err 'without libfabric'

# Intel MPI's own scripts set the path.
run env FI_PROVIDER_PATH="$PWD/intel" "$fi_npu" exec intel/mpiexec app
for line in I_MPI_FABRICS=ofi I_MPI_OFI_PROVIDER=npu "FI_PROVIDER_PATH=.*/prov/npu/.libs:$PWD/intel"; do
	expect_text out "^$line\$"
done

# program FOLDER DEFINITIONS: FOLDER/app reaches a libmpi with those definitions
# through another library, and leaves a file behind if it is run.
program() {
	mkdir -p "$1/lib"
	echo "$2" | cc -shared -fPIC -xc - -o "$1/lib/libmpi.so.1" -Wl,-soname,libmpi.so.1
	echo 'int solver;' | cc -shared -fPIC -xc - -xnone -o "$1/lib/libsolver.so" \
		-Wl,--no-as-needed "$1/lib/libmpi.so.1"
	# shellcheck disable=SC2016 # for the loader to expand
	printf '#include <stdio.h>\nint main(void) { return !fopen("ran", "w"); }\n' |
		cc -xc - -o "$1/app" -L"$1/lib" -Wl,--no-as-needed -lsolver \
			-Wl,--disable-new-dtags,-rpath,'$ORIGIN/lib',-rpath-link,"$1/lib"
}

program 4 'const char ompi_version_string[] = "4.1.4";'
program 5 'const char ompi_version_string[] = "5.0.11";'
program odd 'const char ompi_version_string[] = "3.1.6";'
program ucx 'const char MPII_Version_device[] = "ch4:ucx";'
program both 'const char about[] = "\0MPICH Version: %s\0ch4:ucx ofi";'

# The MPI that the program links counts for more than any launcher.
run env PATH="$PWD/5:$PATH" "$fi_npu" exec slurm/srun -n 2 4/app
expect_text out '^OMPI_MCA_osc=pt2pt$'
run env PATH="$PWD/ucx:$PWD/5:$PATH" "$fi_npu" exec slurm/srun -n 2 nice ./5/app
expect_text out '^OMPI_MCA_osc=rdma$'
run env PATH="$PWD/4:$PWD/5:$PATH" "$fi_npu" exec slurm/srun app
expect_text out '^OMPI_MCA_osc=pt2pt$'
run "$fi_npu" exec ucx/mpiexec both/app
expect_status 1 "$fi_npu" exec both/mpiexec ucx/app
expect_text err 'ucx/lib/libmpi.so.1 belongs to an MPICH built without libfabric'
expect_status 1 "$fi_npu" exec slurm/srun odd/app
expect_text err 'may bypass the provider'
mv 4/lib 4/moved
run env PATH="$PWD/hydra:$PATH" LD_LIBRARY_PATH="$PWD/5/lib" "$fi_npu" exec slurm/srun 4/app
expect_text out '^OMPI_MCA_osc=rdma$'
mv 4/moved 4/lib
[ ! -e ran ] || fail "a program was run to find its MPI"

# Arguments that only look like programs tell nothing.
mkfifo pipe
for size in 0 10 64 4000 $(($(wc -c <4/app) - 900)); do
	head -c "$size" 4/app >"cut$size"
done
run "$fi_npu" exec 5/mpiexec pipe . '' cut*
expect_text out '^OMPI_MCA_osc=rdma$'

# Whatever narrows the ranks' variables is widened.
run env ASCEND_X=1 "$fi_npu" exec 4/mpirun.openmpi a : b
expect_text out '^arguments: [^:]*-x ASCEND_X [^:]*a : [^:]*-x ASCEND_X [^:]*b$'
run env OMPI_MCA_mca_base_env_list=MINE "$fi_npu" exec 5/mpiexec a
expect_text out '^OMPI_MCA_mca_base_env_list=MINE;.*FI_PROVIDER(;|$)'
expect_text out '^arguments: a$'
run "$fi_npu" exec 5/mpiexec --mca mca_base_env_list MINE a
expect_text out '^arguments: --mca mca_base_env_list MINE;.*FI_PROVIDER[; ]'
run "$fi_npu" exec -m openmpi5 slurm/srun a
expect_text out '^PMIX_MCA_pmdl_ompi_include_envars=OMPI_\*,OPAL_\*,.*FI_PROVIDER(,|$)'
run "$fi_npu" exec hydra/mpiexec -genvnone -envlist MINE a
expect_text out '^arguments: -genvlist [^ ]*MPIR_CVAR_NOLOCAL[^ ]* -envlist MINE,[^ ]*FI_PROVIDER[^ ]* a$'
run env SLURM_EXPORT_ENV=NONE "$fi_npu" exec slurm/srun --export=MINE 5/app
expect_text out '^arguments: --export=MINE,[^ ]*OMPI_MCA_pml[^ ]* 5/app$'
expect_text out '^SLURM_EXPORT_ENV=.*FI_PROVIDER(,|$)'
refute_text out NONE
run "$fi_npu" exec slurm/srun --export ALL,A=1 5/app
expect_text out '^arguments: --export ALL,A=1 5/app$'

# An installation whose layer, a stand-in, was built for Open MPI alone.
mkdir -p tree/bin tree/lib/fi_npu
cp "$fi_npu" tree/bin
ln -s "$FI_PROVIDER_PATH" tree/lib/libfabric
module=$(realpath tree/lib/fi_npu)/fi_npu_openmpi.so mine=$PWD/5/lib/libmpi.so.1
cp "$mine" "$module"
npus=ASCEND_HOME_PATH=$NPU_BUILDDIR/sim/home

run tree/bin/fi_npu exec 5/mpiexec app
refute_text out LD_PRELOAD
run env "$npus" LD_PRELOAD="$mine" tree/bin/fi_npu exec 5/mpiexec app
expect_text out "^LD_PRELOAD=$mine:$module\$"
expect_text out '^arguments: .*-x LD_PRELOAD '
run env LD_PRELOAD="$module $mine" tree/bin/fi_npu exec --layer on 5/mpiexec -x LD_PRELOAD=other.so app
expect_text out "^LD_PRELOAD=$mine:$module\$"
expect_text out "^arguments: .* -x LD_PRELOAD=other.so:$module app\$"
run env "$npus" LD_PRELOAD="$module:$mine" tree/bin/fi_npu exec --layer off 5/mpiexec app
expect_text out "^LD_PRELOAD=$mine\$"
run env "$npus" tree/bin/fi_npu env 5/mpiexec
expect_text out "^export LD_PRELOAD='$module'\$"
expect_text out '^export PMIX_MCA_pmdl_ompi_include_envars=.*LD_PRELOAD'

run env "$npus" tree/bin/fi_npu exec intel/mpiexec app
expect_text err 'has NPUs, but .* not built for this MPI; configure with --with-mpich'
refute_text out LD_PRELOAD
ln -s "$(command -v env)" slurm/env
run env "$npus" PATH="$PWD/slurm" tree/bin/fi_npu exec srun app
expect_text err 'has NPUs, but .* --mpi must name it'
expect_status 1 tree/bin/fi_npu exec --layer on hydra/mpiexec app
expect_text err 'cannot preload the MPI layer'
expect_status 2 "$fi_npu" exec --layer maybe true

run env "$npus" tree/bin/fi_npu exec --path btl 5/mpiexec app
expect_status 1 env "$npus" tree/bin/fi_npu exec --path btl --layer off 5/mpiexec app
expect_text err 'btl needs the MPI layer'
run env "$npus" FI_NPU_BACKEND=host tree/bin/fi_npu exec --path btl --layer off 5/mpiexec app

mv tree 'a tree'
expect_status 1 'a tree/bin/fi_npu' exec --layer on 5/mpiexec app
expect_text err 'cannot hold the space'
mv 'a tree' tree

# Open MPI's own launcher. This ssh stays on the host, and drops the variables.
if command -v mpirun.openmpi >/dev/null; then
	cat >ssh <<-'END'
		#!/bin/sh
		while [ "${1#-}" != "$1" ]; do shift; done
		shift
		exec env -i PATH="$PATH" HOME="$HOME" sh -c "$*"
	END
	chmod +x ssh
	set -- printenv FI_PROVIDER ASCEND_X LD_PRELOAD
	set -- mpirun.openmpi --bind-to none -H 127.0.0.2:2 -x HOME -n 1 "$@" : -n 1 "$@"
	# nice hides the launcher, as a script would.
	for wrapper in '' nice; do
		run env ASCEND_X=passed OMPI_MCA_plm_rsh_agent="$PWD/ssh" \
			tree/bin/fi_npu exec -m openmpi4 --layer on ${wrapper:+"$wrapper"} "$@"
		[ "$(grep -cxF -e npu -e passed -e "$module" out)" = 6 ] ||
			fail "a program on the other host lacked a variable"
	done
fi

# Statistics say whose they are.
run env PMI_RANK=3 SLURM_PROCID=0 "$fi_npu" exec -m mpich "$fi_npu" info
expect_text err "^npu-stats ring=0 .* host=$(uname -n) pid=[1-9][0-9]* rank=3\$"
run env PMI_RANK=three "$fi_npu" info
expect_text err '^npu-stats .* pid=[0-9]+$'

# Any other command runs just once, and the launcher in PATH decides.
run env PATH="$PWD/5:$PATH" "$fi_npu" exec env
expect_text out '^OMPI_MCA_osc=rdma$'
expect_status 7 "$fi_npu" exec sh -c 'exit 7'
expect_status 127 "$fi_npu" exec ./absent
expect_status 2 "$fi_npu" exec
expect_status 2 "$fi_npu" env --mpi lam

expect_status 1 env FI_PROVIDER_PATH="$PWD" "$fi_npu" exec touch ran
expect_text err 'cannot load libnpu-fi.so'
[ ! -e ran ] || fail "the job ran without the provider"

# The MPIs hide the provider's log, so the variables are checked first.
expect_status 1 env FI_NPU_UNEXPECTED_LIMIT=plenty "$fi_npu" exec touch ran
expect_text err 'FI_NPU_UNEXPECTED_LIMIT="plenty" is not valid'
[ ! -e ran ] || fail "the job ran with a bad value"
expect_status 1 env FI_NPU_STATS=maybe "$fi_npu" env hydra/mpiexec
expect_text err FI_NPU_STATS
run env FI_NPU_UNEXPECTED_LIMIT=1GiB FI_NPU_STATS=y "$fi_npu" exec -m mpich true
[ ! -s err ] || fail "good values drew a complaint"

# The ranks may run on other hosts, which have what this one lacks.
run env FI_NPU_RDMA_PORT=absent0 FI_NPU_IFACE=absent0 FI_NPU_SOCKET_DIR="$PWD/absent" FI_NPU_TIMEOUTS=5 \
	"$fi_npu" exec hydra/mpiexec app
for text in FI_NPU_RDMA_PORT 'FI_NPU_IFACE="absent0" matches no' FI_NPU_SOCKET_DIR= 'FI_NPU_TIMEOUTS is not'; do
	expect_text err "$text"
done

# What env prints survives the shell, whatever the provider's folder is called.
folder="$PWD/it's \$(odd)"
ln -s "$FI_PROVIDER_PATH" "$folder"
run env FI_PROVIDER_PATH="$folder" "$fi_npu" env 5/mpiexec
eval "$(cat out)"
[ "$FI_PROVIDER_PATH" = "$folder" ] || fail "the path came back changed"
[ "$(printenv OMPI_MCA_btl)" = self,ofi ] || fail "env did not set the btl"

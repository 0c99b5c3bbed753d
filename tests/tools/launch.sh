#!/bin/sh
# SPDX-License-Identifier: BSD-2-Clause OR GPL-2.0-only
# fi_npu env and exec, with stand-ins for each MPI's launcher.
# shellcheck source=../apps/common.sh
. "$NPU_SRCDIR/tests/apps/common.sh"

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

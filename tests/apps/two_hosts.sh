#!/bin/sh
# SPDX-License-Identifier: BSD-2-Clause OR GPL-2.0-only
# One MPI job of four ranks in two network namespaces: rings inside each, and
# sockets between them.
if [ $# = 0 ]; then
	# shellcheck source=common.sh
	. "$NPU_SRCDIR/tests/apps/common.sh"
	need hpcc ip nsenter unshare
	need_open_mpi
	unshare -rn true || skip "this user may not make namespaces"
	sed 's/^1\( *Ps\)/2\1/' "$NPU_SRCDIR/tests/apps/hpccinf.txt" >hpccinf.txt
	run env PMIX_MCA_ptl_base_if_include=wire \
		FI_NPU_IFACE=wire unshare -rn "$NPU_SRCDIR/tests/apps/two_hosts.sh" hosts \
		"$fi_npu" exec -- "$mpirun" -n 4 --bind-to none \
		"$NPU_SRCDIR/tests/apps/two_hosts.sh" rank hpcc
	expect_text hpccoutf.txt '^Success=1$'
	expect_text hpccoutf.txt '^CommWorldProcs=4$'
	[ "$(grep -c 'npu-stats ring=[1-9][0-9]* socket=[1-9]' err)" = 4 ] ||
		fail "not every rank used both links"
	exit
fi

set -eu
role=$1
shift
if [ "$role" = rank ]; then
	[ "$OMPI_COMM_WORLD_RANK" -lt 2 ] || exec nsenter -n -t "$SECOND_HOST" "$@"
	exec "$@"
fi

unshare -n sleep 600 &
export SECOND_HOST=$!
trap 'kill "$SECOND_HOST"' EXIT
while [ "$(readlink /proc/$!/ns/net)" = "$(readlink /proc/$$/ns/net)" ]; do
	sleep 0.01
done
ip link add wire type veth peer name wire netns "$SECOND_HOST"
number=1
for host in $$ "$SECOND_HOST"; do
	printf '%s\n' 'link set lo up' 'link set wire up' \
		"address add 192.0.2.$number/24 dev wire" | nsenter -n -t "$host" ip -batch -
	number=2
done
"$@"

#!/bin/sh
# SPDX-License-Identifier: BSD-2-Clause OR GPL-2.0-only
# Runs the server and the client of libfabric's fi_pingpong on this host, over
# the npu provider. The arguments go to both.
#
#	fi_npu exec examples/pingpong.sh -c
set -eu

# in_state PORT STATE: whether a local TCP socket has them. 0A is listening.
in_state() {
	cat /proc/net/tcp /proc/net/tcp6 2>/dev/null |
		grep -q ":$(printf %04X "$1") [0-9A-F]*:[0-9A-F]* $2"
}

# Below the range from which the kernel hands out ports.
port=$((20000 + $$ % 10000))
while in_state "$port" ..; do
	port=$((port + 1))
done

fi_pingpong -p npu -e rdm -B "$port" "$@" >/dev/null &
server=$!
trap 'kill "$server" 2>/dev/null' EXIT
trap 'exit 1' HUP INT TERM
until in_state "$port" 0A; do
	kill -0 "$server" 2>/dev/null || exit 1
	sleep 0.05
done

fi_pingpong -p npu -e rdm -P "$port" "$@" 127.0.0.1
trap - EXIT
wait "$server"

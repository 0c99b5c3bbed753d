/* SPDX-License-Identifier: BSD-2-Clause OR GPL-2.0-only */
/* A call on the endpoint's own TCP port, and the socket link's bytes after it.
 */
#include "fuzz.h"
#include <unistd.h>

static int call(const struct npu_addr *addr)
{
	const struct linger reset = {1, 0};
	struct sockaddr_storage sa;
	socklen_t len = npu_addr_to_sockaddr(addr, &sa);
	int sock = socket(sa.ss_family, SOCK_STREAM, 0);

	require(sock >= 0 && !connect(sock, (struct sockaddr *) &sa, len));
	/* Or closed connections would use up the ports. */
	setsockopt(sock, SOL_SOCKET, SO_LINGER, &reset, sizeof(reset));
	return sock;
}

/* The first byte says which parts are right, as no fuzzer guesses a cookie. */
void fuzz_handshake(struct input input)
{
	uint8_t wrong = input_byte(&input);
	struct npu_message_wire wire = {.magic = NPU_MESSAGE_MAGIC,
					.version = NPU_WIRE_VERSION,
					.service = input_byte(&input)};
	struct npu_message_wire reply;
	struct victim victim;
	struct npu_addr own;
	int sock;

	victim_open(&victim);
	own = wire.to = npu_ep_of(victim.ep)->worker->links.ep.addr;
	wire.from = absent_peer(&victim);
	if (wrong & 1)
		input_take(&input, &wire,
			   offsetof(struct npu_message_wire, from));
	if (wrong & 2)
		input_take(&input, &wire.auth_key, sizeof(wire.auth_key));
	if (wrong & 4)
		input_take(&input, &wire.from.device, sizeof(wire.from.device));
	input_take(&input, wire.body, input_byte(&input));

	sock = call(&own);
	send(sock, &wire, sizeof(wire), MSG_NOSIGNAL);
	if (recv(sock, &reply, sizeof(reply), MSG_WAITALL) == sizeof(reply) &&
	    !reply.status) {
		require(!memcmp(wire.to.cookie, own.cookie, NPU_COOKIE_SIZE));
		send(sock, input.bytes, input.len, MSG_NOSIGNAL);
	}
	for (int i = 0; i < 4; i++)
		victim_progress(&victim);
	close(sock);
	victim_close(&victim);
}

/* SPDX-License-Identifier: BSD-2-Clause OR GPL-2.0-only */
#include "ctl/silence.h"
#include "ctl/transport.h"
#include "util/system.h"
#include <limits.h>
#include <netinet/tcp.h>

/* Since Linux 6.15. Before, the pauses between tries double up to the most. */
#ifndef TCP_RTO_MAX_MS
#define TCP_RTO_MAX_MS 44
#endif
#define LONGEST_PAUSE_SECONDS 120

#define IDLE_SECONDS 2
/*
 * Whatever a socket's options say, the kernel ends a connection that has data
 * to send once 15 probes are unanswered. So few may fall within the timeout.
 */
#define PROBES_PER_TIMEOUT 5
/* Time for an answer, and for ARP to ask again first. */
#define ANSWER_MS 1200

void npu_tcp_configure(int sock, size_t timeout)
{
	int seconds = (int) timeout;
	int pause = (seconds + PROBES_PER_TIMEOUT - 1) / PROBES_PER_TIMEOUT;

	npu_tcp_set(sock, TCP_NODELAY, 1);
	npu_tcp_set(sock, TCP_KEEPIDLE, IDLE_SECONDS);
	npu_tcp_set(sock, TCP_KEEPINTVL, pause);
	npu_tcp_set(sock, TCP_KEEPCNT, (seconds + pause - 1) / pause + 1);
	npu_tcp_set(sock, TCP_RTO_MAX_MS,
		    npu_min(pause, LONGEST_PAUSE_SECONDS) * 1000);
	setsockopt(sock, SOL_SOCKET, SO_KEEPALIVE, &(int){1}, sizeof(int));
}

void npu_silence_restart(struct npu_silence *silence)
{
	if (silence->since)
		*silence = (struct npu_silence){.since = npu_now_ns()};
}

/*
 * The kernel's own limits are lifted while we keep the time. TCP_USER_TIMEOUT
 * cannot keep it: it also ends a connection to a peer that is not reading.
 */
static void begin(struct npu_silence *silence, int sock)
{
	silence->since = npu_now_ns();
	npu_tcp_set(sock, TCP_USER_TIMEOUT, INT_MAX);
}

void npu_silence_end(struct npu_silence *silence, int sock)
{
	if (silence->since)
		npu_tcp_set(sock, TCP_USER_TIMEOUT, 0);
	*silence = (struct npu_silence){0};
}

/* The outage may be over by now, so the kernel gets one more try. */
static bool last_try_has_failed(struct npu_silence *silence, int sock,
				unsigned int tries)
{
	if (!silence->is_overdue) {
		silence->is_overdue = true;
		silence->tries = tries;
	}
	if (!silence->lost_at && tries != silence->tries)
		silence->lost_at = npu_deadline(ANSWER_MS);
	/* On an idle connection this sends a probe now. */
	npu_tcp_set(sock, TCP_KEEPIDLE, IDLE_SECONDS);
	return silence->lost_at && !npu_ms_until(silence->lost_at);
}

bool npu_silence_is_final(struct npu_silence *silence, int sock, size_t timeout)
{
	struct tcp_info info;
	socklen_t len = sizeof(info);
	uint64_t quiet_ms, silent_ms;
	unsigned int tries;

	if (getsockopt(sock, IPPROTO_TCP, TCP_INFO, &info, &len))
		return false;
	tries = info.tcpi_retransmits + info.tcpi_probes;
	quiet_ms = npu_min(info.tcpi_last_ack_recv, info.tcpi_last_data_recv);
	silent_ms = (npu_now_ns() - silence->since) / NPU_MS;
	if (silence->since && quiet_ms < silent_ms)
		npu_silence_end(silence, sock);
	if (!silence->since) {
		if (tries)
			begin(silence, sock);
		return false;
	}
	if (silent_ms < timeout * 1000)
		return false;
	/* The kernel does not count the tries that our own interface drops. */
	return last_try_has_failed(silence, sock, tries) ||
	       silent_ms > (timeout + 2UL * LONGEST_PAUSE_SECONDS) * 1000;
}

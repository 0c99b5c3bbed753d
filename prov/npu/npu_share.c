/* SPDX-License-Identifier: BSD-2-Clause OR GPL-2.0-only */
#include "npu_share.h"
#include "ctl/claim.h"
#include "util/system.h"

/* The peer starts later, by about the time it takes to copy this much. */
#define HEAD_START (4 * NPU_KIB)
/* Larger shares would only keep a closing endpoint waiting longer. */
#define SHARE_MAX	  (256 * NPU_MIB)
#define SHARE_PATIENCE_MS 5000

/* An endpoint has one, which is enough to keep its core busy. */
static _Atomic uint64_t *claim_of(const struct npu_op *op)
{
	return &op->peer->ep->links.port.shared->claim;
}

bool npu_share_offer(struct npu_op *op, struct npu_ready_to_send *share)
{
	struct npu_peer *peer = op->peer;
	char *start = op->buf.iov[0].iov_base;

	if (peer->ep->sharing || op->buf.count != 1 ||
	    op->len <= NPU_EAGER_SIZE ||
	    !npu_source_describe_to_cpu(&peer->memory, op->buf.desc, start,
					op->len, &share->source))
		return false;
	share->len = npu_min((op->len - HEAD_START) / 2, SHARE_MAX);
	op->own_share = npu_align_up((uintptr_t) start + op->len - share->len,
				     4 * NPU_KIB) -
			(uintptr_t) start;
	share->len = op->len - op->own_share;
	share->id = npu_claim_offer(claim_of(op));
	peer->ep->sharing = op;
	return true;
}

int npu_share_settle(struct npu_op *op)
{
	enum npu_claim_state state = npu_claim_settle(claim_of(op));

	if (state == NPU_CLAIM_TAKEN)
		return -FI_EAGAIN;
	op->peer->ep->sharing = NULL;
	if (state == NPU_CLAIM_DONE && op->done == op->own_share)
		op->done = op->len;
	return state == NPU_CLAIM_DONE;
}

void npu_share_stop(struct npu_op *op)
{
	struct npu_peer *peer = op->peer;
	unsigned int tries = 0;
	uint64_t deadline;

	if (npu_likely(peer->ep->sharing != op))
		return;
	peer->ep->sharing = NULL;
	deadline = npu_deadline(SHARE_PATIENCE_MS);
	while (npu_claim_settle(claim_of(op)) == NPU_CLAIM_TAKEN &&
	       (peer->memory.board ? npu_hybm_peer_is_alive(&peer->memory) :
				     !peer->error)) {
		if (!npu_ms_until(deadline)) {
			NPU_WARN(FI_LOG_EP_DATA,
				 "%s stopped while copying to or from the "
				 "buffer at %p, and may still do so\n",
				 npu_addr_text(&peer->memory.base.addr).str,
				 op->buf.iov[0].iov_base);
			return;
		}
		npu_backoff(&tries);
	}
}

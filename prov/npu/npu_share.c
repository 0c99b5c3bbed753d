/* SPDX-License-Identifier: BSD-2-Clause OR GPL-2.0-only */
#include "npu_share.h"
#include "ctl/claim.h"
#include "hybm/hazard.h"
#include "util/memcheck.h"

/* The peer starts later, by about the time it takes to copy this much. */
#define HEAD_START (4 * NPU_KIB)

/* An endpoint has one, which is enough to keep its core busy. */
static _Atomic uint64_t *claim_of(const struct npu_op *op)
{
	return &op->peer->ep->links.ep.shared->claim;
}

bool npu_share_offer(struct npu_op *op, struct npu_ready_to_send *share)
{
	struct npu_peer *peer = op->peer;
	char *start = op->buf.iov[0].iov_base;

	/* Only the peer's control segment tells npu_share_stop of its death. */
	if (peer->ep->sharing || op->buf.count != 1 ||
	    op->len <= NPU_EAGER_SIZE || npu_hybm_peer_attach(&peer->memory) ||
	    !peer->memory.ctlseg ||
	    !npu_source_describe_to_cpu(&peer->memory, op->buf.desc, start,
					op->len, &share->source))
		return false;
	share->len = (op->len - HEAD_START) / 2;
	op->own_share = npu_align_up((uintptr_t) start + op->len - share->len,
				     4 * NPU_KIB) -
			(uintptr_t) start;
	share->len = op->len - op->own_share;
	share->id = npu_claim_offer(claim_of(op));
	peer->ep->sharing = op;
	return true;
}

int npu_share_settle(struct npu_op *op, bool fills_buf)
{
	enum npu_claim_state state = npu_claim_settle(claim_of(op));

	if (state == NPU_CLAIM_TAKEN)
		return -FI_EAGAIN;
	op->peer->ep->sharing = NULL;
	if (state != NPU_CLAIM_DONE)
		return 0;
	if (fills_buf)
		npu_mark_initialized((char *) op->buf.iov[0].iov_base +
					     op->own_share,
				     op->len - op->own_share);
	if (op->done == op->own_share)
		op->done = op->len;
	return 1;
}

void npu_share_stop(struct npu_op *op)
{
	const struct npu_hybm_peer *peer = &op->peer->memory;
	struct npu_copy_wait wait = {0};

	if (npu_likely(op->peer->ep->sharing != op))
		return;
	op->peer->ep->sharing = NULL;
	while (npu_claim_recall(claim_of(op)) &&
	       npu_copy_wait_step(&wait, peer->ctlseg, &peer->base.addr,
				  peer->base.pid))
		;
}

/* SPDX-License-Identifier: BSD-2-Clause OR GPL-2.0-only */
/* Cross-memory attach: the kernel copies between two processes. */
#include "engine/engine.h"
#include "util/log.h"

/* Below this, a frame and its answer are quicker than pinning pages. */
#define MIN_LEN (16 * NPU_KIB + 1)

static bool cma_reaches(struct npu_engine *engine, const struct npu_addr *peer,
			bool same_host)
{
	return same_host;
}

static bool is_denied(const struct npu_engine_peer *peer)
{
	return peer->lost_paths & 1U << NPU_PATH_CMA;
}

static bool cma_takes(struct npu_engine *engine,
		      const struct npu_remote *remote,
		      const struct npu_move *move)
{
	return remote->memory == NPU_MEM_HOST && move->memory == NPU_MEM_HOST &&
	       move->total >= MIN_LEN && !is_denied(remote->peer);
}

static ssize_t give_up(struct npu_engine_peer *peer, const char *reason)
{
	NPU_FALLBACK(no_cma, FI_LOG_EP_DATA,
		     "large transfers to %s go as frames, as process_vm_readv "
		     "cannot be used: %s\n",
		     npu_addr_text(&peer->addr).str, reason);
	peer->lost_paths |= 1U << NPU_PATH_CMA;
	return -FI_EOPNOTSUPP;
}

static ssize_t copy(struct npu_engine_peer *peer, enum npu_move_kind kind,
		    const struct iovec *ours, const struct iovec *theirs,
		    size_t count)
{
	/* The kernel finds no memory behind a main thread that has ended. */
	pid_t task = peer->thread ? peer->thread : peer->pid;
	ssize_t moved;

	if (!task)
		return give_up(peer, "the peer is outside our pid namespace");
	moved = kind == NPU_MOVE_PUT ?
			process_vm_writev(task, ours, count, theirs, count, 0) :
			process_vm_readv(task, ours, count, theirs, count, 0);
	if (moved > 0)
		return moved;
	if (errno == ESRCH && peer->thread)
		return -FI_ECONNRESET;
	if (errno != EFAULT)
		return give_up(peer, fi_strerror(errno));
	/* Some mappings, such as a driver's, can be read but not pinned. */
	NPU_FALLBACK(no_cma, FI_LOG_EP_DATA,
		     "a transfer goes as frames, as the "
		     "kernel cannot pin its memory\n");
	return -FI_EOPNOTSUPP;
}

static ssize_t cma_move(struct npu_engine_queue *queue,
			struct npu_remote *remote, const struct npu_move *move,
			struct npu_job *job)
{
	struct iovec ours = {move->buf, move->len};
	struct iovec theirs = {
		(void *) (uintptr_t) (remote->addr + move->offset),
		ours.iov_len};

	return copy(remote->peer, move->kind, &ours, &theirs, 1);
}

static ssize_t cma_gather(struct npu_engine_peer *peer,
			  const struct iovec *ours, const struct iovec *theirs,
			  size_t count)
{
	return is_denied(peer) ? -FI_EOPNOTSUPP :
				 copy(peer, NPU_MOVE_GET, ours, theirs, count);
}

const struct npu_engine_ops npu_cma_engine = {
	.path = NPU_PATH_CMA,
	.kind = NPU_ENGINE_BY_ADDRESS,
	.memory = NPU_MEM_HOST,
	.reaches = cma_reaches,
	.takes = cma_takes,
	.move = cma_move,
	.gather = cma_gather,
};

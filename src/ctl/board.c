/* SPDX-License-Identifier: BSD-2-Clause OR GPL-2.0-only */
#include "ctl/board.h"
#include "ipc/memfd.h"
#include <stdlib.h>
#include <sys/mman.h>

struct mapped_board {
	struct npu_board *board;
	unsigned int users;
	struct npu_hash_node by_domain;
	struct npu_hash_node by_address;
};

int npu_board_create(struct npu_board **board)
{
	pthread_mutexattr_t attr;
	void *addr;
	int fd = npu_memfd_alloc("fi_npu-board", sizeof(**board), &addr);

	if (fd < 0)
		return fd;
	*board = addr;
	(*board)->version = NPU_WIRE_VERSION;
	pthread_mutexattr_init(&attr);
	pthread_mutexattr_setpshared(&attr, PTHREAD_PROCESS_SHARED);
	pthread_mutexattr_setrobust(&attr, PTHREAD_MUTEX_ROBUST);
	pthread_mutex_init(&(*board)->pulse, &attr);
	pthread_mutexattr_destroy(&attr);
	return fd;
}

void npu_board_destroy(struct npu_board *board)
{
	if (board)
		munmap(board, sizeof(*board));
}

void npu_boards_init(struct npu_boards *boards)
{
	*boards = (struct npu_boards){.lock = PTHREAD_MUTEX_INITIALIZER};
}

void npu_boards_destroy(struct npu_boards *boards)
{
	npu_hash_destroy(&boards->by_domain);
	npu_hash_destroy(&boards->by_address);
	pthread_mutex_destroy(&boards->lock);
}

static int map(struct npu_boards *boards, uint64_t domain, int fd,
	       struct mapped_board **made)
{
	struct mapped_board *mapped = calloc(1, sizeof(*mapped));
	void *addr = NULL;
	int ret = mapped ? npu_memfd_map(fd, 0, sizeof(struct npu_board), true,
					 &addr) :
			   -FI_ENOMEM;

	if (!ret && ((struct npu_board *) addr)->version != NPU_WIRE_VERSION)
		ret = -EPROTONOSUPPORT;
	if (ret) {
		npu_board_destroy(addr);
		free(mapped);
		return ret;
	}
	mapped->board = addr;
	npu_hash_insert(&boards->by_domain, &mapped->by_domain, domain);
	npu_hash_insert(&boards->by_address, &mapped->by_address,
			(uintptr_t) addr);
	*made = mapped;
	return 0;
}

int npu_board_get(struct npu_boards *boards, uint64_t domain, int fd,
		  struct npu_board **board)
{
	struct mapped_board *mapped;
	int ret;

	pthread_mutex_lock(&boards->lock);
	mapped = npu_hash_get(&boards->by_domain, domain, struct mapped_board,
			      by_domain);
	ret = mapped ? 0 : map(boards, domain, fd, &mapped);
	if (!ret) {
		mapped->users++;
		*board = mapped->board;
	}
	pthread_mutex_unlock(&boards->lock);
	return ret;
}

void npu_board_put(struct npu_boards *boards, struct npu_board *board)
{
	struct mapped_board *mapped;

	pthread_mutex_lock(&boards->lock);
	mapped = npu_hash_get(&boards->by_address, (uintptr_t) board,
			      struct mapped_board, by_address);
	if (mapped && !--mapped->users) {
		npu_hash_remove(&boards->by_domain, &mapped->by_domain);
		npu_hash_remove(&boards->by_address, &mapped->by_address);
		npu_board_destroy(board);
		free(mapped);
	}
	pthread_mutex_unlock(&boards->lock);
}

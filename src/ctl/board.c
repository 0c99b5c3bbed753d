/* SPDX-License-Identifier: BSD-2-Clause OR GPL-2.0-only */
#include "ctl/board.h"
#include "ipc/memfd.h"
#include <sys/mman.h>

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

int npu_board_map(int fd, struct npu_board **board)
{
	struct npu_board *mapped;
	void *addr;
	int ret = npu_memfd_map(fd, 0, sizeof(*mapped), true, &addr);

	if (ret)
		return ret;
	mapped = addr;
	if (mapped->version != NPU_WIRE_VERSION) {
		npu_board_unmap(mapped);
		return -EPROTONOSUPPORT;
	}
	*board = mapped;
	return 0;
}

void npu_board_unmap(struct npu_board *board)
{
	if (board)
		munmap(board, sizeof(*board));
}

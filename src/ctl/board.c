/* SPDX-License-Identifier: BSD-2-Clause OR GPL-2.0-only */
#include "ctl/board.h"
#include "ipc/memfd.h"
#include "util/log.h"
#include <stdlib.h>
#include <sys/mman.h>

#define LEAST_PORTS_MAPPED 16

struct mapped_board {
	struct npu_board *board;
	size_t ports;
	bool is_longest; /* of its domain's, and so in by_domain */
	unsigned int users;
	struct npu_hash_node by_domain;
	struct npu_hash_node by_address;
};

static size_t size_with(size_t ports)
{
	return offsetof(struct npu_board, ports) +
	       ports * sizeof(struct npu_board_port);
}

static size_t ports_within(size_t size)
{
	size = npu_min(size, sizeof(struct npu_board));
	return (size - npu_min(size, size_with(0))) /
	       sizeof(struct npu_board_port);
}

int npu_board_create(struct npu_board **board)
{
	pthread_mutexattr_t attr;
	void *addr;
	int fd = npu_memfd_alloc("fi_npu-board", sizeof(**board), &addr);

	if (fd < 0)
		return fd;
	*board = addr;
	(*board)->version = NPU_WIRE_VERSION;
	(*board)->shared_ports = (uint32_t) ports_within(npu_memfd_max_size());
	if ((*board)->shared_ports < NPU_BOARD_PORTS)
		NPU_WARN_ONCE(FI_LOG_DOMAIN,
			      "ulimit -f lets %u endpoints of a domain use "
			      "shared memory; others use sockets\n",
			      (*board)->shared_ports);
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

/* Doubling keeps the mappings of one board few. */
static int map_ports(struct mapped_board *mapped, int fd, size_t port)
{
	ssize_t file_size = npu_memfd_size(fd);
	size_t ports = LEAST_PORTS_MAPPED;
	void *addr;
	int ret;

	if (file_size < 0)
		return (int) file_size;
	while (ports <= port)
		ports *= 2;
	ports = npu_min(ports, ports_within((size_t) file_size));
	if (ports <= port)
		return -EFBIG;
	ret = npu_memfd_map(fd, 0, size_with(ports), true, &addr);
	if (ret)
		return ret;
	if (((struct npu_board *) addr)->version != NPU_WIRE_VERSION) {
		munmap(addr, size_with(ports));
		return -EPROTONOSUPPORT;
	}
	mapped->board = addr;
	mapped->ports = ports;
	return 0;
}

static void retire(struct npu_boards *boards, struct mapped_board *mapped)
{
	if (mapped->is_longest)
		npu_hash_remove(&boards->by_domain, &mapped->by_domain);
	mapped->is_longest = false;
}

/* Replaces *longest, which may be NULL. Those who use that one keep it. */
static int map(struct npu_boards *boards, uint64_t domain, int fd, size_t port,
	       struct mapped_board **longest)
{
	struct mapped_board *mapped = calloc(1, sizeof(*mapped));
	int ret = mapped ? map_ports(mapped, fd, port) : -FI_ENOMEM;

	if (ret) {
		free(mapped);
		return ret;
	}
	if (*longest)
		retire(boards, *longest);
	mapped->is_longest = true;
	npu_hash_insert(&boards->by_domain, &mapped->by_domain, domain);
	npu_hash_insert(&boards->by_address, &mapped->by_address,
			(uintptr_t) mapped->board);
	*longest = mapped;
	return 0;
}

int npu_board_get(struct npu_boards *boards, uint64_t domain, int fd,
		  size_t port, struct npu_board **board)
{
	struct mapped_board *mapped;
	int ret = 0;

	pthread_mutex_lock(&boards->lock);
	mapped = npu_hash_get(&boards->by_domain, domain, struct mapped_board,
			      by_domain);
	if (!mapped || mapped->ports <= port)
		ret = map(boards, domain, fd, port, &mapped);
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
		retire(boards, mapped);
		npu_hash_remove(&boards->by_address, &mapped->by_address);
		munmap(board, size_with(mapped->ports));
		free(mapped);
	}
	pthread_mutex_unlock(&boards->lock);
}

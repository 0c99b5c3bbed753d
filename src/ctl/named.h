/* SPDX-License-Identifier: BSD-2-Clause OR GPL-2.0-only */
/*
 * A memory file that one user's processes on this host find by name.
 *
 * The name is an abstract Unix socket. Whoever binds it has created the file.
 * Each later holder is handed the file and the listening socket itself, and
 * answers on it too. So the name lasts as long as any holder does, and the
 * kernel removes it with the last.
 */
#ifndef NPU_CTL_NAMED_H
#define NPU_CTL_NAMED_H

#include "util/base.h"

#define NPU_NAMED_MAX 255

enum npu_named_fd {
	NPU_NAMED_FILE,
	NPU_NAMED_LISTENER,
	NPU_NAMED_BELL,
	NPU_NAMED_FDS,
};

struct npu_named {
	char name[NPU_NAMED_MAX + 1];
	int fds[NPU_NAMED_FDS]; /* the same for all holders */
	int epoll;
};

/*
 * Opens the file of that name, which has at most NPU_NAMED_MAX bytes. If nobody
 * holds one, a size other than 0 creates it, and then 1 is returned. Nobody
 * else gets it before the first npu_named_wait.
 */
int npu_named_open(struct npu_named *named, const char *name, size_t size);
void npu_named_close(struct npu_named *named);

/* Opens the file again, for locks that end with this process although it has
 * forked. Close it with npu_socket_close. */
int npu_named_reopen(const struct npu_named *named);

/* Sleeps until the bell rings or a process asks for the file, and answers it.
 * Each holder keeps a thread in this. */
void npu_named_wait(struct npu_named *named, int timeout_ms);
/* Ends the present or the next wait of every holder. */
void npu_named_ring(struct npu_named *named);

#endif /* NPU_CTL_NAMED_H */

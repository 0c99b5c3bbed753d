/* SPDX-License-Identifier: BSD-2-Clause OR GPL-2.0-only */
/* The request and the reply of a call, and how they cross a socket. */
#ifndef NPU_CTL_MESSAGE_H
#define NPU_CTL_MESSAGE_H

#include "ctl/addr.h"

#define NPU_MESSAGE_MAGIC 0x75706e66 /* "fnpu" */
#define NPU_MESSAGE_BODY  512
#define NPU_MESSAGE_FDS	  2
#define NPU_AUTH_KEY_MAX  64

struct npu_auth_key {
	uint64_t size;
	uint8_t bytes[NPU_AUTH_KEY_MAX];
};

/* magic and version keep their places in every version. */
struct npu_message_wire {
	uint32_t magic;
	uint16_t version;
	uint16_t service;
	int64_t status; /* replies: 0 or -FI_E* */
	struct npu_addr to;
	struct npu_addr from;
	struct npu_auth_key auth_key;
	uint8_t body[NPU_MESSAGE_BODY];
};

struct npu_message {
	struct npu_message_wire wire;
	/* Borrowed in a message to send; owned by one that was received. */
	int fds[NPU_MESSAGE_FDS];
	unsigned int fd_count;
	size_t done; /* bytes sent or received so far */
};

#define npu_message_put(message, object)                                 \
	do {                                                             \
		_Static_assert(sizeof(*(object)) <= NPU_MESSAGE_BODY,    \
			       "body too long");                         \
		memcpy((message)->wire.body, object, sizeof(*(object))); \
	} while (0)
#define npu_message_get(message, object) \
	memcpy(object, (message)->wire.body, sizeof(*(object)))

static inline void npu_message_add_fd(struct npu_message *message, int fd)
{
	npu_assert(message->fd_count < NPU_MESSAGE_FDS);
	message->fds[message->fd_count++] = fd;
}

/* Both return 0 when the message is whole, and -FI_EAGAIN before. */
int npu_message_send(struct npu_message *message, int sock);
/* -EPROTO for foreign bytes; -EPROTONOSUPPORT, logged, for another version. */
int npu_message_recv(struct npu_message *message, int sock);
/* Closes the descriptors that were received. */
void npu_message_release(struct npu_message *message);

#endif /* NPU_CTL_MESSAGE_H */

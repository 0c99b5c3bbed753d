/* SPDX-License-Identifier: BSD-2-Clause OR GPL-2.0-only */
#include "ctl/message.h"
#include "util/log.h"
#include "util/system.h"
#include <unistd.h>

union rights {
	struct cmsghdr header;
	char space[CMSG_SPACE(NPU_MESSAGE_FDS * sizeof(int))];
};

static int socket_error(const char *call)
{
	/* ETOOMANYREFS: too many descriptors are in flight just now. */
	return errno == EINTR || errno == ETOOMANYREFS ?
		       -FI_EAGAIN :
		       NPU_SYSCALL_REFUSAL(call);
}

int npu_message_send(struct npu_message *message, int sock)
{
	struct iovec iov = {(char *) &message->wire + message->done,
			    sizeof(message->wire) - message->done};
	struct msghdr header = {.msg_iov = &iov, .msg_iovlen = 1};
	size_t fd_bytes = message->fd_count * sizeof(int);
	union rights rights = {0};
	ssize_t sent;

	if (!iov.iov_len)
		return 0;
	message->wire.magic = NPU_MESSAGE_MAGIC;
	message->wire.version = NPU_WIRE_VERSION;
	if (fd_bytes && !message->done) {
		rights.header.cmsg_level = SOL_SOCKET;
		rights.header.cmsg_type = SCM_RIGHTS;
		rights.header.cmsg_len = CMSG_LEN(fd_bytes);
		memcpy(rights.space + CMSG_LEN(0), message->fds, fd_bytes);
		header.msg_control = &rights;
		header.msg_controllen = CMSG_SPACE(fd_bytes);
	}
	sent = sendmsg(sock, &header, MSG_NOSIGNAL);
	if (sent < 0)
		return socket_error("sendmsg");
	message->done += (size_t) sent;
	return message->done == sizeof(message->wire) ? 0 : -FI_EAGAIN;
}

static void take_fds(struct npu_message *message, struct msghdr *header)
{
	struct cmsghdr *rights = CMSG_FIRSTHDR(header);
	int fd;

	if (!rights || rights->cmsg_level != SOL_SOCKET ||
	    rights->cmsg_type != SCM_RIGHTS)
		return;
	for (size_t at = CMSG_LEN(0); at < rights->cmsg_len; at += sizeof(fd)) {
		memcpy(&fd, (char *) rights + at, sizeof(fd));
		if (message->fd_count < NPU_MESSAGE_FDS)
			npu_message_add_fd(message, fd);
		else
			close(fd);
	}
}

static int check_prefix(const struct npu_message *message)
{
	if (message->done < offsetof(struct npu_message_wire, service))
		return 0;
	if (message->wire.magic != NPU_MESSAGE_MAGIC)
		return -EPROTO;
	if (message->wire.version == NPU_WIRE_VERSION)
		return 0;
	NPU_WARN(FI_LOG_EP_CTRL,
		 "a peer has format version %u, but this provider has version "
		 "%u\n",
		 message->wire.version, NPU_WIRE_VERSION);
	return -EPROTONOSUPPORT;
}

int npu_message_recv(struct npu_message *message, int sock)
{
	struct iovec iov = {(char *) &message->wire + message->done,
			    sizeof(message->wire) - message->done};
	union rights rights;
	struct msghdr header = {
		.msg_iov = &iov,
		.msg_iovlen = 1,
		.msg_control = &rights,
		.msg_controllen = sizeof(rights),
	};
	ssize_t got = recvmsg(sock, &header, MSG_CMSG_CLOEXEC);
	int ret;

	if (got <= 0)
		return got ? socket_error("recvmsg") : -FI_ECONNRESET;
	take_fds(message, &header);
	message->done += (size_t) got;
	ret = check_prefix(message);
	if (ret)
		return ret;
	if (header.msg_flags & MSG_CTRUNC)
		return -FI_EMFILE;
	return message->done == sizeof(message->wire) ? 0 : -FI_EAGAIN;
}

void npu_message_release(struct npu_message *message)
{
	while (message->fd_count)
		close(message->fds[--message->fd_count]);
}

/* SPDX-License-Identifier: BSD-2-Clause OR GPL-2.0-only */
/* The buffers of point-to-point calls. */
#ifndef NPU_MPI_MESSAGE_H
#define NPU_MPI_MESSAGE_H

#include "call.h"

/* Whether the MPI would hand a contiguous buffer for that peer to the provider
 * untouched. */
bool reaches_provider(MPI_Comm comm, int peer);
bool message_reaches_provider(MPI_Message message);

/* A send or a receive. */
struct transfer {
	struct buffer buffer;
	int peer;
	int tag;
};

/* These two may replace the call. The first leaves the buffer to give the MPI
 * otherwise. */
void prepare_receive(struct call *call, struct transfer *receive);
void prepare_exchange(struct call *call, struct transfer send,
		      struct transfer receive, bool share_a_buffer);

void prepare_partitions(struct call *call, struct buffer *buffer,
			int partitions, bool receives);

/* For MPI_Bsend. The first returns the address to attach. */
void *prepare_attach(struct call *call, void *addr, MPI_Count size);
void prepare_detach(struct call *call, void *detached);

#endif /* NPU_MPI_MESSAGE_H */

/* SPDX-License-Identifier: BSD-2-Clause OR GPL-2.0-only */
/* The buffers of point-to-point calls. */
#ifndef NPU_MPI_MESSAGE_H
#define NPU_MPI_MESSAGE_H

#include "call.h"
#include "route.h"

bool message_reaches_provider(MPI_Message message);

/* These may replace the call. Otherwise the first three leave the buffer to
 * give the MPI, and the first the peer too. */
void prepare_send(struct call *call, struct transfer *send,
		  bool is_synchronous);
void prepare_receive(struct call *call, struct transfer *receive);
void prepare_stream_receive(struct call *call, struct transfer *receive);
void prepare_exchange(struct call *call, struct transfer send,
		      struct transfer receive, bool share_a_buffer);

void prepare_partitions(struct call *call, struct buffer *buffer,
			int partitions, bool receives);

/* For MPI_Bsend. The first returns the address to attach. */
void *prepare_attach(struct call *call, void *addr, MPI_Count size);
void prepare_detach(struct call *call, void *detached);

#endif /* NPU_MPI_MESSAGE_H */

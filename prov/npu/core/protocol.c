/* SPDX-License-Identifier: BSD-2-Clause OR GPL-2.0-only */
#include "core/protocol.h"
#include "core/request.h"

struct npu_protocols npu_protocols = {
	.request_size = sizeof(struct npu_request),
	.conn_size = sizeof(struct npu_conn),
	.worker_size = sizeof(struct npu_worker),
};

/* Returns where the room is. */
static size_t make_room(size_t *total, size_t size)
{
	size_t offset = npu_align_up(*total, sizeof(uint64_t));

	*total = offset + size;
	return offset;
}

void npu_protocol_register(struct npu_protocol *protocol)
{
	struct npu_protocols *all = &npu_protocols;

	for (const struct npu_frame_ops *frame = protocol->frames;
	     frame && frame->handle; frame++) {
		npu_assert(frame->type < NPU_FRAME_TYPES &&
			   !all->frames[frame->type].handle);
		all->frames[frame->type] = *frame;
	}
	all->request_size = npu_max(all->request_size, protocol->request_size);
	protocol->conn_offset = make_room(&all->conn_size, protocol->conn_size);
	protocol->worker_offset =
		make_room(&all->worker_size, protocol->worker_size);
	protocol->next = all->first;
	all->first = protocol;
}

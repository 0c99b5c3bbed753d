/* SPDX-License-Identifier: BSD-2-Clause OR GPL-2.0-only */
#include "core/buf.h"

static void set_last_desc(struct npu_buf *buf, uint64_t desc)
{
	*(buf->count > 1 ? &buf->later[buf->count - 2].desc : &buf->desc) =
		desc;
}

int npu_buf_from_iov(struct npu_buf *buf, struct npu_worker *worker,
		     const struct iovec *iov, void **desc, size_t count)
{
	void *piece_desc;

	if (count > NPU_IOV_LIMIT || (count && !iov))
		return NPU_REFUSE(
			-FI_EINVAL, FI_LOG_EP_DATA,
			"the iov is NULL, or its %zu pieces exceed iov_limit\n",
			count);
	npu_buf_clear(buf);
	for (size_t i = 0; i < count; i++) {
		if (iov[i].iov_len > NPU_MAX_MSG_SIZE - buf->len)
			return NPU_REFUSE(
				-FI_EMSGSIZE, FI_LOG_EP_DATA,
				"the buffer is longer than max_msg_size\n");
		if (!iov[i].iov_len)
			continue;
		piece_desc = desc ? desc[i] : NULL;
		if (!buf->count)
			buf->desc = (uintptr_t) piece_desc;
		npu_buf_append(buf, iov[i].iov_base, iov[i].iov_len,
			       npu_device_of(worker, iov[i].iov_base,
					     iov[i].iov_len, piece_desc));
		if (buf->count > 1 && piece_desc)
			set_last_desc(buf, (uintptr_t) piece_desc);
	}
	return 0;
}

void npu_buf_assign_pieces(struct npu_buf *to, const struct npu_buf *from)
{
	memcpy(to->iov, from->iov, from->count * sizeof(*to->iov));
	if (from->on_device)
		memcpy(to->later, from->later,
		       (from->count - 1U) * sizeof(*to->later));
}

struct npu_piece npu_buf_piece(const struct npu_buf *buf, size_t offset,
			       size_t max)
{
	struct npu_device *device;
	size_t i = 0;

	while (offset >= buf->iov[i].iov_len)
		offset -= buf->iov[i++].iov_len;
	device = npu_buf_device_of(buf, i);
	return (struct npu_piece){
		.addr = (char *) buf->iov[i].iov_base + offset,
		.len = npu_min(buf->iov[i].iov_len - offset, max),
		.memory = npu_memory_on(device),
		.device = device,
		.desc = i && device ? buf->later[i - 1].desc : buf->desc,
	};
}

void npu_buf_slice(struct npu_buf *part, const struct npu_buf *buf,
		   size_t offset, size_t len)
{
	struct npu_piece piece;

	npu_buf_clear(part);
	part->desc = buf->desc;
	while (part->len < len) {
		piece = npu_buf_piece(buf, offset + part->len, len - part->len);
		npu_buf_append(part, piece.addr, piece.len, piece.device);
		if (piece.device)
			set_last_desc(part, piece.desc);
	}
}

struct npu_local *npu_buf_region(const struct npu_buf *buf,
				 struct npu_hybm_worker *worker,
				 struct npu_piece piece)
{
	struct npu_slice *slice =
		worker->hybm->has_rkeys ?
			npu_slice_hinted(worker, piece.desc, piece.addr,
					 piece.len) :
			NULL;

	return slice ? &slice->local : NULL;
}

int npu_buf_copy_pieces(const struct npu_buf *buf, char *host, size_t len,
			bool writes, struct npu_fault *fault)
{
	struct npu_piece piece;
	char *to, *from;
	int ret = 0;

	for (size_t done = 0; done < len && !ret; done += piece.len) {
		piece = npu_buf_piece(buf, done, len - done);
		to = writes ? piece.addr : host + done;
		from = writes ? host + done : piece.addr;
		if (!piece.device)
			npu_copy(to, from, piece.len);
		else
			ret = (writes ? piece.device->ops->write :
					piece.device->ops->read)(
				piece.device, to, from, piece.len, fault);
	}
	return ret;
}

/* SPDX-License-Identifier: BSD-2-Clause OR GPL-2.0-only */
/* A user's buffer: a few pieces, each in host or device memory. */
#ifndef NPU_CORE_BUF_H
#define NPU_CORE_BUF_H

#include "core/worker.h"
#include "util/copy.h"

struct npu_buf {
	size_t len;
	uint8_t count;
	uint8_t on_device; /* a bit for each piece */
	uint64_t desc; /* of the first piece */
	struct iovec iov[NPU_IOV_LIMIT];
	struct npu_device *devices[NPU_IOV_LIMIT]; /* where the bit is set */
};

struct npu_piece {
	char *addr;
	size_t len;
	enum npu_memory memory;
	struct npu_device *device; /* NULL for host memory */
};

NPU_INLINE void npu_buf_set(struct npu_buf *buf, const void *addr, size_t len,
			    struct npu_device *device, void *desc)
{
	buf->len = len;
	buf->count = 1;
	buf->on_device = device != NULL;
	if (npu_unlikely(device))
		buf->devices[0] = device;
	buf->desc = (uintptr_t) desc;
	buf->iov[0] = (struct iovec){(void *) addr, len};
}

static inline void npu_buf_clear(struct npu_buf *buf)
{
	buf->len = 0;
	buf->count = 0;
	buf->on_device = 0;
	buf->desc = 0;
}

static inline void npu_buf_append(struct npu_buf *buf, void *addr, size_t len,
				  struct npu_device *device)
{
	buf->on_device |= (uint8_t) ((device != NULL) << buf->count);
	buf->devices[buf->count] = device;
	buf->iov[buf->count++] = (struct iovec){addr, len};
	buf->len += len;
}

/* That of its first piece in device memory, or NULL. */
static inline struct npu_device *npu_buf_device(const struct npu_buf *buf)
{
	return buf->on_device ? buf->devices[__builtin_ctz(buf->on_device)] :
				NULL;
}

/* -FI_EINVAL for too many pieces. desc may be NULL. */
int npu_buf_from_iov(struct npu_buf *buf, struct npu_worker *worker,
		     const struct iovec *iov, void **desc, size_t count);

/* The part of buf at [offset, offset + len), which must exist. */
void npu_buf_slice(struct npu_buf *part, const struct npu_buf *buf,
		   size_t offset, size_t len);

/* What is contiguous from an offset within the buffer, up to max bytes. */
struct npu_piece npu_buf_piece(const struct npu_buf *buf, size_t offset,
			       size_t max);

/* The region that the buffer's descriptor names, if it holds the piece and an
 * engine cares. */
struct npu_local *npu_buf_region(const struct npu_buf *buf,
				 struct npu_hybm_worker *worker,
				 struct npu_piece piece);

int npu_buf_copy_pieces(const struct npu_buf *buf, char *host, size_t len,
			bool writes, struct npu_fault *fault);

/* Whether it is one piece of host memory. */
NPU_INLINE bool npu_buf_is_plain(const struct npu_buf *buf)
{
	return buf->count == 1 && !buf->on_device;
}

/* Synchronous copies of the buffer's first len bytes. Only device memory can
 * fail. */
static inline int npu_buf_read(const struct npu_buf *buf, void *to, size_t len,
			       struct npu_fault *fault)
{
	if (!npu_buf_is_plain(buf))
		return npu_buf_copy_pieces(buf, to, len, false, fault);
	npu_copy(to, buf->iov[0].iov_base, len);
	return 0;
}

static inline int npu_buf_write(const struct npu_buf *buf, const void *from,
				size_t len, struct npu_fault *fault)
{
	if (!npu_buf_is_plain(buf))
		return npu_buf_copy_pieces(buf, (char *) from, len, true,
					   fault);
	npu_copy(buf->iov[0].iov_base, from, len);
	return 0;
}

#endif /* NPU_CORE_BUF_H */

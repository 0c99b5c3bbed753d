/* SPDX-License-Identifier: BSD-2-Clause OR GPL-2.0-only */
/* A user's buffer: a few pieces, each in host or device memory. */
#ifndef NPU_CORE_BUF_H
#define NPU_CORE_BUF_H

#include "core/worker.h"
#include "util/copy.h"

/* What a piece in device memory needs, if it is not the first. */
struct npu_later_piece {
	struct npu_device *device;
	uint64_t desc;
};

/* One of a single piece ends at NPU_BUF_SHORT, and needs no room beyond. */
struct npu_buf {
	size_t len;
	uint8_t count;
	uint16_t on_device; /* a bit for each piece, if its device is set */
	uint64_t desc; /* of the first piece */
	struct npu_device *first_device;
	struct iovec iov[NPU_IOV_LIMIT];
	struct npu_later_piece later[NPU_IOV_LIMIT - 1];
};

#define NPU_BUF_SHORT offsetof(struct npu_buf, iov[1])

_Static_assert(NPU_IOV_LIMIT <= 16, "on_device has a bit for each piece");

struct npu_piece {
	char *addr;
	size_t len;
	enum npu_memory memory;
	struct npu_device *device; /* NULL for host memory */
	uint64_t desc;
};

NPU_INLINE void npu_buf_set(struct npu_buf *buf, const void *addr, size_t len,
			    struct npu_device *device, void *desc)
{
	buf->len = len;
	buf->count = 1;
	buf->on_device = device != NULL;
	if (npu_unlikely(device))
		buf->first_device = device;
	buf->desc = (uintptr_t) desc;
	buf->iov[0] = (struct iovec){(void *) addr, len};
}

void npu_buf_assign_pieces(struct npu_buf *to, const struct npu_buf *from);

/* Copies only the pieces in use. */
NPU_INLINE void npu_buf_assign(struct npu_buf *to, const struct npu_buf *from)
{
	memcpy(to, from, NPU_BUF_SHORT);
	if (npu_unlikely(from->count > 1))
		npu_buf_assign_pieces(to, from);
}

/* Writes out its pieces, and returns their count. A plain loop would become a
 * string instruction, which is slow to start. */
NPU_INLINE size_t npu_buf_list(const struct npu_buf *buf, struct iovec *iov)
{
	if (buf->count == 1)
		*iov = buf->iov[0];
	else if (npu_unlikely(buf->count))
		memcpy(iov, buf->iov, buf->count * sizeof(*iov));
	return buf->count;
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
	if (npu_unlikely(device)) {
		buf->on_device |= (uint16_t) (1U << buf->count);
		if (buf->count)
			buf->later[buf->count - 1] =
				(struct npu_later_piece){device, buf->desc};
		else
			buf->first_device = device;
	}
	buf->iov[buf->count++] = (struct iovec){addr, len};
	buf->len += len;
}

/* NULL for a piece in host memory. */
static inline struct npu_device *npu_buf_device_of(const struct npu_buf *buf,
						   size_t piece)
{
	if (!(buf->on_device >> piece & 1))
		return NULL;
	return piece ? buf->later[piece - 1].device : buf->first_device;
}

/* That of its first piece in device memory, or NULL. */
static inline struct npu_device *npu_buf_device(const struct npu_buf *buf)
{
	return buf->on_device ?
		       npu_buf_device_of(
			       buf, (size_t) __builtin_ctz(buf->on_device)) :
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

/* The region that the piece's descriptor names, if it holds the piece and an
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

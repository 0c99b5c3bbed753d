/* SPDX-License-Identifier: BSD-2-Clause OR GPL-2.0-only */
/*
 * A short read or write of a same-host peer's memory that cannot be mapped. It
 * is one system call, or a frame and its answer. Which is faster depends on the
 * kernel, on the caches, on how soon the target polls and on how many accesses
 * are in flight, so the initiator times both.
 */
#ifndef NPU_PROTO_SHORT_ACCESS_H
#define NPU_PROTO_SHORT_ACCESS_H

#include "proto/initiator.h"

/* Up to this length a frame is one cache line, which nothing beats. */
#define NPU_SHORT_ACCESS_MIN 8

extern struct npu_protocol npu_short_access_protocol;

/* For a call on conn's recent import, in host memory, while conn has no
 * request. Returns whether the kernel has done it, and it is reported. */
bool npu_short_access_try(struct npu_conn *conn, const struct npu_access *call);
/* Its answer has come. */
void npu_short_access_note(struct npu_conn *conn);

#endif /* NPU_PROTO_SHORT_ACCESS_H */

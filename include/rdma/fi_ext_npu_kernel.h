/* SPDX-License-Identifier: BSD-2-Clause OR GPL-2.0-only */
/*
 * What a kernel needs in order to load and store in symmetric windows. It is
 * plain C and needs no libfabric. The host makes the context with context_open
 * of fi_ext_npu.h. See docs/windows.md.
 *
 * These functions give addresses, and order nothing. A core's scalar loads and
 * stores go through its own data cache, which the kernel must clean after a
 * store to a window, and invalidate before a load of what a peer has written.
 */
#ifndef FI_EXT_NPU_KERNEL_H
#define FI_EXT_NPU_KERNEL_H

#include <stdint.h>

/* Define these first if the kernel compiler wants qualifiers on pointers to
 * device memory, such as __gm__, or on functions, such as __aicore__. */
#ifndef FI_NPU_GLOBAL
#define FI_NPU_GLOBAL
#endif
#ifndef FI_NPU_KERNEL_FN
#define FI_NPU_KERNEL_FN static inline
#endif

/* The room for the caller's own data. */
#define FI_NPU_CONTEXT_DATA_SIZE 65536

/* Members are only ever appended. */
struct fi_npu_kernel_context {
	uint32_t size; /* of this structure, as the provider knows it */
	uint32_t len; /* of the whole context */
	uint32_t rank;
	uint32_t count;
	/* Of each rank's part; 0 if the context has no such window. */
	uint64_t device_len;
	uint64_t host_len;
	/* Byte offsets from the context: three tables of a uint64_t a rank, and
	 * the caller's data. */
	uint32_t device_bases;
	uint32_t host_bases;
	uint32_t reach;
	uint32_t data;
};

typedef FI_NPU_GLOBAL const struct fi_npu_kernel_context *fi_npu_kernel_t;

/* 0 if there is no such rank. */
FI_NPU_KERNEL_FN uint64_t fi_npu_kernel_entry(fi_npu_kernel_t context,
					      uint32_t table, uint32_t rank)
{
	FI_NPU_GLOBAL const uint64_t *words =
		(FI_NPU_GLOBAL const uint64_t *) context;

	return rank < context->count ? words[table / 8 + rank] : 0;
}

/* The device address of an offset in a rank's part of the device window. 0 if
 * that part is not mapped, or the offset lies outside it. */
FI_NPU_KERNEL_FN uint64_t fi_npu_kernel_device_addr(fi_npu_kernel_t context,
						    uint64_t offset,
						    uint32_t rank)
{
	uint64_t base =
		fi_npu_kernel_entry(context, context->device_bases, rank);

	return base && offset < context->device_len ? base + offset : 0;
}

/* The same for the host window. */
FI_NPU_KERNEL_FN uint64_t fi_npu_kernel_host_addr(fi_npu_kernel_t context,
						  uint64_t offset,
						  uint32_t rank)
{
	uint64_t base = fi_npu_kernel_entry(context, context->host_bases, rank);

	return base && offset < context->host_len ? base + offset : 0;
}

/* The FI_NPU_REACH_* bits of the device window, or else of the host window. */
FI_NPU_KERNEL_FN uint64_t fi_npu_kernel_reach(fi_npu_kernel_t context,
					      uint32_t rank)
{
	return fi_npu_kernel_entry(context, context->reach, rank);
}

/* What the host has put there with context_write. */
FI_NPU_KERNEL_FN FI_NPU_GLOBAL const void *
fi_npu_kernel_data(fi_npu_kernel_t context)
{
	return (FI_NPU_GLOBAL const char *) context + context->data;
}

#endif /* FI_EXT_NPU_KERNEL_H */

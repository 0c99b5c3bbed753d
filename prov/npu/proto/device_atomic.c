/* SPDX-License-Identifier: BSD-2-Clause OR GPL-2.0-only */
#include "proto/device_atomic.h"
#include "util/system.h"
#include <stdlib.h>

/* To read this much costs little more than to start a copy. */
#define SPAN_MAX NPU_ATOMIC_SIZE

/*
 * Each device has a lock for each of 64 stripes of a 2 MiB page. Memory that is
 * mapped at two addresses has the same offset in its page at both.
 */
#define STRIPES	    64
#define STRIPE_SIZE (2 * NPU_MIB / STRIPES)

static struct {
	_Alignas(NPU_WRITER_GAP) _Atomic uint64_t held;
} stripes[NPU_DEVICES_MAX];

struct span {
	char *start;
	char *end;
};

/* Atomics that follow each other, and share one read. */
struct group {
	struct npu_device *device;
	struct npu_list atomics;
	struct span span;
	char *image; /* of the span */
	struct npu_fault fault;
};

static struct npu_device_atomic *first_of(struct npu_list *atomics)
{
	return npu_list_first(atomics, struct npu_device_atomic, entry);
}

static struct span span_of(const struct npu_device_atomic *one)
{
	return (struct span){one->piece.addr, one->piece.addr + one->piece.len};
}

static size_t len_of(struct span span)
{
	return (size_t) (span.end - span.start);
}

static struct span hull(struct span a, struct span b)
{
	return (struct span){a.start < b.start ? a.start : b.start,
			     a.end > b.end ? a.end : b.end};
}

static bool touch(struct span a, struct span b)
{
	return a.start <= b.end && b.start <= a.end;
}

static uint64_t stripes_of(struct span span)
{
	uint64_t mask = 0;

	for (uintptr_t i = (uintptr_t) span.start / STRIPE_SIZE;
	     i <= ((uintptr_t) span.end - 1) / STRIPE_SIZE; i++)
		mask |= 1ULL << i % STRIPES;
	return mask;
}

/* All at once, so that there is no order to keep. */
static void lock_stripes(_Atomic uint64_t *held, uint64_t mask)
{
	for (unsigned int tries = 0;; npu_backoff(&tries)) {
		uint64_t seen = *held & ~mask;

		if (atomic_compare_exchange_strong(held, &seen, seen | mask))
			return;
	}
}

static void gather(struct group *group, struct npu_list *burst)
{
	struct npu_device_atomic *first = first_of(burst), *one;
	struct span wider;

	*group = (struct group){.device = first->piece.device,
				.span = span_of(first)};
	npu_list_init(&group->atomics);
	npu_list_foreach_safe (one, burst, entry) {
		wider = hull(group->span, span_of(one));
		if (one->piece.device != group->device ||
		    len_of(wider) > SPAN_MAX ||
		    (len_of(wider) > len_of(group->span) &&
		     (!one->region || one->region != first->region)))
			break;
		group->span = wider;
		npu_list_remove(&one->entry);
		npu_list_append(&group->atomics, &one->entry);
	}
}

static char *image_at(const struct group *group, const char *addr)
{
	return group->image + (addr - group->span.start);
}

/*
 * Does those at the front that change one run of bytes. What lies between two
 * runs is not written back, as a kernel or a put may be changing it, and the
 * runs reach the device in the order of their atomics.
 */
static void apply_run(struct group *group)
{
	struct npu_list *end = group->atomics.next;
	struct npu_device *device = group->device;
	struct npu_device_atomic *one;
	struct span run = {0};

	npu_list_foreach (one, &group->atomics, entry) {
		if (one->atomic.op != FI_ATOMIC_READ) {
			if (run.start && !touch(run, span_of(one)))
				break;
			run = run.start ? hull(run, span_of(one)) :
					  span_of(one);
		}
		npu_atomic_apply_plain(&one->atomic,
				       image_at(group, one->piece.addr));
		end = one->entry.next;
	}
	if (run.start &&
	    device->ops->write(device, run.start, image_at(group, run.start),
			       len_of(run), &group->fault))
		return;
	while (group->atomics.next != end)
		npu_list_detach(group->atomics.next);
}

/* Leaves those that have failed. */
static void apply_group(struct group *group)
{
	struct npu_device *device = group->device;
	_Atomic uint64_t *held =
		&stripes[(unsigned int) device->desc.index % NPU_DEVICES_MAX]
			 .held;
	uint64_t mask = stripes_of(group->span);

	lock_stripes(held, mask);
	device->ops->read(device, group->image, group->span.start,
			  len_of(group->span), &group->fault);
	while (!group->fault.err && !npu_list_empty(&group->atomics))
		apply_run(group);
	atomic_fetch_and(held, ~mask);
}

void npu_device_atomics_apply(struct npu_list *burst)
{
	struct npu_device_atomic *one;
	struct group group;

	while (!npu_list_empty(burst)) {
		gather(&group, burst);
		group.image = malloc(len_of(group.span));
		if (group.image)
			apply_group(&group);
		else
			group.fault.err = -FI_ENOMEM;
		free(group.image);
		npu_list_foreach_safe (one, &group.atomics, entry) {
			*one->fault = group.fault;
			npu_list_detach(&one->entry);
		}
	}
}

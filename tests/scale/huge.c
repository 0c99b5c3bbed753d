/* SPDX-License-Identifier: BSD-2-Clause OR GPL-2.0-only */
/* Transfers whose length does not fit 31 or 32 bits. */
#include "faults/faults.h"
#include <sys/mman.h>
#include <sys/sysinfo.h>
#include <unistd.h>

#define GIB  (1024 * MIB)
#define SPAN (4 * GIB + 2 * MIB)
/*
 * To save memory, a buffer is made of stripes that all show the same pages. It
 * has pages of its own for OWN bytes on either side of each multiple of
 * OWN_EACH, which is also where every transfer ends.
 */
#define STRIPE	  (2 * MIB)
#define OWN_EACH  (16 * STRIPE)
#define OWN	  (64 * KIB)
#define UNTOUCHED 0xee

static const size_t lengths[] = {2 * GIB - 1, 2 * GIB, 2 * GIB + 1,
				 4 * GIB - 1, 4 * GIB, 4 * GIB + 1};

/* One operation here may fault in and copy 4 GiB. */
static void huge_init(void)
{
	harness_init();
	patience_multiply(5);
}

TestSuite(huge, .init = huge_init, .fini = harness_exit);

#define for_each_own(at) \
	for (size_t at = OWN_EACH; (at) < SPAN; (at) += OWN_EACH)

static char *map_striped(void)
{
	char *buf = mmap(NULL, SPAN, PROT_NONE,
			 MAP_PRIVATE | MAP_ANONYMOUS | MAP_NORESERVE, -1, 0);
	int fd = memfd_create("stripe", MFD_CLOEXEC);

	check(buf != MAP_FAILED && fd >= 0);
	check_ok(ftruncate(fd, STRIPE));
	for (size_t at = 0; at < SPAN; at += STRIPE)
		check(mmap(buf + at, STRIPE, PROT_READ | PROT_WRITE,
			   MAP_SHARED | MAP_FIXED | MAP_POPULATE, fd,
			   0) != MAP_FAILED);
	for_each_own(at)
		check(mmap(buf + at - OWN, 2 * OWN, PROT_READ | PROT_WRITE,
			   MAP_PRIVATE | MAP_ANONYMOUS | MAP_FIXED, -1,
			   0) != MAP_FAILED);
	close(fd);
	return buf;
}

static void stamp(char *buf, uint64_t id)
{
	fill(buf, STRIPE, id);
	for_each_own(at) fill(buf + at - OWN, 2 * OWN, id + at);
}

static void wipe(char *buf)
{
	memset(buf, UNTOUCHED, STRIPE);
	for_each_own(at) memset(buf + at - OWN, UNTOUCHED, 2 * OWN);
}

/* Exactly len bytes have arrived, each in its place. */
static void check_arrival(const char *buf, size_t len, uint64_t id)
{
	size_t part;

	check_pattern(buf, STRIPE, id);
	for_each_own(at)
	{
		part = len < at - OWN ? 0 : len - (at - OWN);
		part = part < 2 * OWN ? part : 2 * OWN;
		check_pattern(buf + at - OWN, part, id + at);
		for (; part < 2 * OWN; part++)
			check_eq((uint8_t) buf[at - OWN + part], UNTOUCHED);
	}
}

struct end {
	struct node *node;
	char *buf;
	struct fid_mr *mr;
	struct channel *other;
};

static struct end end_open(struct channel *other, enum memory memory)
{
	struct end end = {.node = node_open(OPTS()), .other = other};

	if (memory == MEMORY_HEAP)
		end.buf = map_striped();
	else
		check_ok(end.node->npu->mem_alloc(end.node->domain, SPAN, 0,
						  (void **) &end.buf));
	check_ok(fi_mr_reg(end.node->domain, end.buf, SPAN, REMOTE_ACCESS, 0, 0,
			   0, &end.mr, NULL));
	node_connect(end.node, other);
	return end;
}

/* The passive end: it takes a put, gives it back to a get, and sends it. */
static void be_target(struct channel *parent, void *memory)
{
	struct end end = end_open(parent, (uintptr_t) memory);
	size_t len;

	for (wipe(end.buf); (len = channel_swap(parent, 0)); wipe(end.buf)) {
		channel_barrier(parent);
		check_arrival(end.buf, len, len);
		post(send_with(end.node, end.buf, len, NULL, 0));
		expect_done(end.node->tx_cq, NULL);
		channel_barrier(parent);
	}
	check_ok(fi_close(&end.mr->fid));
}

static void put_send_and_get(struct end *end, size_t len)
{
	struct node *node = end->node;

	note("%zu bytes", len);
	stamp(end->buf, len);
	channel_swap(end->other, len);
	post(write_with(node, end->buf, len, 0, 0, NULL, FI_DELIVERY_COMPLETE));
	expect_done(node->tx_cq, NULL);
	channel_barrier(end->other);

	wipe(end->buf);
	post(recv_with(node, end->buf, SPAN, NULL, 0));
	check_eq(expect_done(node->rx_cq, NULL).len, len);
	check_arrival(end->buf, len, len);

	wipe(end->buf);
	post(read_with(node, end->buf, len, 0, 0, NULL, 0));
	expect_done(node->tx_cq, NULL);
	check_arrival(end->buf, len, len);
	channel_barrier(end->other);
}

static struct stats transfer(enum memory memory, size_t first, size_t last)
{
	struct end end =
		end_open(child_start(be_target, CTX(memory)), MEMORY_HEAP);

	for (size_t i = first; i <= last; i++)
		put_send_and_get(&end, lengths[i]);
	channel_swap(end.other, 0);
	check_ok(fi_close(&end.mr->fid));
	return node_close(end.node);
}

Test(huge, around_2_gib)
{
	transfer(MEMORY_HEAP, 0, 2);
}

Test(huge, around_4_gib)
{
	transfer(MEMORY_HEAP, 3, 5);
}

Test(huge, by_frames_on_a_ring)
{
	if (!path_is("ring"))
		cr_skip_test("this is about rings");
	path_also_disable("cma");
	check(transfer(MEMORY_HEAP, 5, 5).ring > 4 * GIB);
}

Test(huge, by_load_and_store)
{
	struct sysinfo host;

	if (!path_is("ring"))
		cr_skip_test("only peers on a ring map memory");
	check_ok(sysinfo(&host));
	if (host.totalram * host.mem_unit < 12 * GIB)
		skip("4 GiB from mem_alloc is too much for this machine");
	check(transfer(MEMORY_MAPPED, 5, 5).mte > 8 * GIB);
}

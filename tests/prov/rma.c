/* SPDX-License-Identifier: BSD-2-Clause OR GPL-2.0-only */
#include "support/harness.h"

#define REGION (2 * MIB)
#define GUARD  64

static const size_t sizes[] = {
	0,     1,      8,	    9,		33,
	64,    1000,   INJECT_SIZE, EAGER_SIZE, EAGER_SIZE + 1,
	70000, MIB + 3};

enum form {
	PLAIN,
	VECTOR,
	MESSAGE,
	WITH_DATA,
	INJECT_FLAG,
	INJECT,
	INJECT_DATA,
	FORMS
};

static struct node *a, *b;

SUITE(rma);

/* Cuts the two sides at different places. */
static struct fi_msg_rma cut_up(void *buf, size_t len, uint64_t addr,
				uint64_t key)
{
	static struct fi_rma_iov remote[IOV_LIMIT];
	static struct iovec iov[IOV_LIMIT];

	split(buf, len, iov, IOV_LIMIT);
	for (size_t i = 0; i < IOV_LIMIT; addr += iov[i++].iov_len)
		remote[i] = (struct fi_rma_iov){addr, iov[i].iov_len, key};
	split(buf, len, iov, IOV_LIMIT);
	return (struct fi_msg_rma){iov,	   NULL,      IOV_LIMIT, a->peer,
				   remote, IOV_LIMIT, buf,	 CQ_DATA};
}

static ssize_t write_as(enum form form, void *buf, size_t len, uint64_t addr,
			uint64_t key)
{
	struct fi_msg_rma msg = cut_up(buf, len, addr, key);

	switch (form) {
	case PLAIN:
		return fi_write(a->ep, buf, len, NULL, a->peer, addr, key, buf);
	case VECTOR:
		return fi_writev(a->ep, msg.msg_iov, NULL, IOV_LIMIT, a->peer,
				 addr, key, buf);
	case MESSAGE:
		return fi_writemsg(a->ep, &msg, FI_REMOTE_CQ_DATA);
	case WITH_DATA:
		return fi_writedata(a->ep, buf, len, NULL, CQ_DATA, a->peer,
				    addr, key, buf);
	case INJECT_FLAG:
		return fi_writemsg(a->ep, &msg, FI_INJECT);
	case INJECT:
		return fi_inject_write(a->ep, buf, len, a->peer, addr, key);
	default:
		return fi_inject_writedata(a->ep, buf, len, CQ_DATA, a->peer,
					   addr, key);
	}
}

static ssize_t read_as(enum form form, void *buf, size_t len, uint64_t addr,
		       uint64_t key)
{
	struct fi_msg_rma msg = cut_up(buf, len, addr, key);

	if (form == PLAIN)
		return fi_read(a->ep, buf, len, NULL, a->peer, addr, key, buf);
	if (form == VECTOR)
		return fi_readv(a->ep, msg.msg_iov, NULL, IOV_LIMIT, a->peer,
				addr, key, buf);
	return fi_readmsg(a->ep, &msg, 0);
}

static void check_write(struct region *region, enum form form, size_t len)
{
	static char out[REGION];
	uint64_t addr = GUARD + random_below(100), id = random_u64() | 1;
	uint64_t writes = fi_cntr_read(b->cntr[CNTR_REMOTE_WRITE]);
	char *target = region->buf;
	struct fi_cq_err_entry entry;

	note("write, form %d, %zu bytes", form, len);
	memset(target, 0, addr + len + GUARD);
	post(write_as(form, fill(out, len, id), len, addr, region->key));
	if (form >= INJECT_FLAG)
		memset(out, 0, len);
	if (form == MESSAGE || form == WITH_DATA || form == INJECT_DATA) {
		entry = expect_done(b->rx_cq, NULL);
		check_eq(entry.flags,
			 FI_RMA | FI_REMOTE_WRITE | FI_REMOTE_CQ_DATA);
		check_eq(entry.data, CQ_DATA);
		check_eq(entry.len, len);
		check_pattern(target + addr, len, id);
	}
	expect_count(b->cntr[CNTR_REMOTE_WRITE], writes + 1);
	check_zero(target, addr);
	check_pattern(target + addr, len, id);
	check_zero(target + addr + len, GUARD);
	if (form < INJECT)
		check_eq(expect_done(a->tx_cq, out).flags, FI_RMA | FI_WRITE);
}

static void check_read(struct region *region, enum form form, size_t len)
{
	static char in[REGION];
	uint64_t addr = REGION - len, id = random_u64() | 1;

	note("read, form %d, %zu bytes", form, len);
	fill((char *) region->buf + addr, len, id);
	memset(in, 0, len + GUARD);
	post(read_as(form, in, len, addr, region->key));
	check_eq(expect_done(a->tx_cq, in).flags, FI_RMA | FI_READ);
	check_pattern(in, len, id);
	check_zero(in + len, GUARD);
}

static void check_every_form(enum memory memory)
{
	struct region *region = region_open(b, memory, REGION, REMOTE_ACCESS);

	for (enum form form = 0; form < FORMS; form++) {
		for (size_t i = 0; i < LENGTH(sizes); i++) {
			if (form < INJECT_FLAG || sizes[i] <= INJECT_SIZE)
				check_write(region, form, sizes[i]);
			if (form <= MESSAGE)
				check_read(region, form, sizes[i]);
		}
	}
	expect_quiet(a->tx_cq);
	expect_quiet(b->rx_cq);
}

MEMORY_TEST(rma, every_form_and_size)
{
	node_pair(&a, &b, OPTS(.counters = true));
	check_every_form(memory);
}

MEMORY_TEST(rma, every_form_and_size_by_frames_alone)
{
	path_also_disable("mte,cma,roce");
	node_pair(&a, &b,
		  OPTS(.counters = true, .threading = FI_THREAD_DOMAIN));
	check_every_form(memory);
}

MEMORY_TEST(rma, every_form_and_size_to_self)
{
	a = b = node_open(OPTS(.counters = true));
	a->peer = node_insert(a, a);
	check_every_form(memory);
}

MEMORY_TEST(rma, one_call_spans_regions_of_both_kinds)
{
	for (size_t half = 8; half <= MIB; half *= 128) {
		struct iovec iov = {patterned(2 * half, 1), 2 * half};
		struct fi_rma_iov remote[2];
		struct fi_msg_rma msg = {&iov, NULL, 1, 0, remote, 2, NULL, 0};
		struct region *first;

		node_pair(&a, &b, OPTS(0));
		first = region_open(b, memory, half, REMOTE_ACCESS);
		remote[0] = (struct fi_rma_iov){0, half, first->key};
		remote[1] = (struct fi_rma_iov){
			0, half,
			region_open(b, MEMORY_MAPPED, half, REMOTE_ACCESS)
				->key};
		msg.addr = a->peer;
		post(fi_writemsg(a->ep, &msg, FI_DELIVERY_COMPLETE));
		expect_done(a->tx_cq, NULL);
		check_pattern(first->buf, half, 1);
		iov.iov_base = scratch(2 * half);
		post(fi_readmsg(a->ep, &msg, 0));
		expect_done(a->tx_cq, NULL);
		check_pattern(iov.iov_base, 2 * half, 1);
	}
}

static void check_refused(uint64_t access, size_t len, uint64_t addr,
			  uint64_t key, int err)
{
	char *buf = patterned(len, 1);

	note("%zu bytes at %#llx", len, (unsigned long long) addr);
	if (access & FI_WRITE) {
		post(write_as(WITH_DATA, buf, len, addr, key));
		check(expect_error(a->tx_cq, buf, err).flags & FI_WRITE);
	}
	if (access & FI_WRITE && len <= INJECT_SIZE) {
		post(write_as(INJECT, buf, len, addr, key));
		expect_error(a->tx_cq, NULL, err);
	}
	if (access & FI_READ) {
		post(read_as(PLAIN, buf, len, addr, key));
		check(expect_error(a->tx_cq, buf, err).flags & FI_READ);
		check_pattern(buf, len, 1);
	}
}

MEMORY_TEST(rma, a_bad_access_fails_and_changes_no_byte)
{
	const uint64_t both = FI_READ | FI_WRITE;
	struct region *open, *closed, *read_only, *write_only;

	node_pair(&a, &b, OPTS(.counters = true));
	open = region_open(b, memory, REGION, REMOTE_ACCESS);
	closed = region_open(b, memory, REGION, REMOTE_ACCESS);
	read_only = region_open(b, memory, REGION, FI_REMOTE_READ);
	write_only = region_open(b, memory, REGION, FI_REMOTE_WRITE);
	check_read(closed, PLAIN, 8);
	fill(closed->buf, REGION, 0);
	region_deregister(closed);
	for (size_t len = 8; len <= MIB; len *= 50) {
		check_refused(both, len, 0, 404, FI_ENOKEY);
		check_refused(both, len, 0, closed->key, FI_ENOKEY);
		check_refused(both, len, REGION - len + 1, open->key,
			      FI_EACCES);
		check_refused(both, len, REGION + 4096, open->key, FI_EACCES);
		check_refused(both, len, UINT64_MAX - 3, open->key, FI_EACCES);
		check_refused(FI_WRITE, len, 0, read_only->key, FI_EACCES);
		check_refused(FI_READ, len, 0, write_only->key, FI_EACCES);
	}
	expect_quiet(b->rx_cq);
	for (struct region *region = b->regions; region; region = region->next)
		check_zero(region->buf, REGION);
	check_eq(fi_cntr_read(b->cntr[CNTR_REMOTE_WRITE]), 0);
	check_write(write_only, PLAIN, 8);
	check_read(read_only, PLAIN, MIB);
}

MEMORY_TEST(rma, one_bad_piece_stops_the_whole_write)
{
	struct region *region;
	struct fi_msg_rma msg;

	node_pair(&a, &b, OPTS(0));
	region = region_open(b, memory, MIB, REMOTE_ACCESS);
	for (size_t len = 100; len < MIB; len *= 100) {
		msg = cut_up(patterned(len, 1), len, MIB - len + 1,
			     region->key);
		post(fi_writemsg(a->ep, &msg, 0));
		expect_error(a->tx_cq, msg.context, FI_EACCES);
		check_zero(region->buf, MIB);
	}
}

Test(rma, remote_data_uses_up_no_receive)
{
	struct region *region;
	char in = 0;

	node_pair(&a, &b, OPTS(.counters = true));
	region = region_open(b, MEMORY_MAPPED, REGION, REMOTE_ACCESS);
	post(fi_recv(b->ep, &in, 1, NULL, FI_ADDR_UNSPEC, &in));
	check_write(region, WITH_DATA, 8);
	post(fi_inject(a->ep, "x", 1, a->peer));
	expect_done(b->rx_cq, &in);
	check_eq(fi_cntr_read(b->cntr[CNTR_RECV]), 1);
}

MEMORY_TEST(rma, an_accepted_inject_with_data_needs_no_further_call)
{
	struct region *target;
	uint64_t count = 1;
	ssize_t ret = 0;

	node_pair(&a, &b, OPTS(0));
	target = region_open(b, memory, 8, REMOTE_ACCESS);
	post(fi_inject_writedata(a->ep, &count, 8, 0, a->peer, 0, target->key));
	expect_done(b->rx_cq, NULL);
	for (; count < 3000 && !ret; count += !ret)
		ret = fi_inject_writedata(a->ep, &count, 8, count, a->peer, 0,
					  target->key);
	check(!ret || ret == -FI_EAGAIN);
	node_drive(a, false);
	for (uint64_t i = 1; i < count; i++)
		check_eq(expect_done(b->rx_cq, NULL).data, i);
	node_drive(a, true);
}

/* SPDX-License-Identifier: BSD-2-Clause OR GPL-2.0-only */
#include "support/harness.h"

static struct node *a, *b;

SUITE(cq);

static void check_format(enum fi_cq_format format, size_t size)
{
	char *entries = patterned(4 * sizeof(struct fi_cq_tagged_entry), 1);
	char *in = scratch(8);
	struct fi_cq_tagged_entry got;

	note("format %d", format);
	node_pair(&a, &b, OPTS(.format = format, .counters = true));
	for (int i = 0; i < 2; i++) {
		post(fi_trecv(b->ep, in, 8, NULL, FI_ADDR_UNSPEC, 7, 0,
			      CTX(i + 1)));
		post(fi_tinjectdata(a->ep, "hello", 5, CQ_DATA, a->peer, 7));
	}
	expect_count(b->cntr[CNTR_RECV], 2);
	memset(entries + 2 * size, 0, size);
	check_eq(fi_cq_read(b->rx_cq, entries, 3), 2);
	check_zero(entries + 2 * size, size);
	for (int i = 0; i < 2; i++) {
		/* The fields that this format lacks keep these values. */
		got = (struct fi_cq_tagged_entry){
			NULL,	 FI_TAGGED | FI_RECV | FI_REMOTE_CQ_DATA,
			5,	 NULL,
			CQ_DATA, 7};
		memcpy(&got, entries + i * size, size);
		check_eq(got.op_context, i + 1);
		check_eq(got.flags, FI_TAGGED | FI_RECV | FI_REMOTE_CQ_DATA);
		check_eq(got.len, 5);
		check_eq(got.data, CQ_DATA);
		check_eq(got.tag, 7);
	}
	check_eq(fi_cq_read(b->rx_cq, entries, 1), -FI_EAGAIN);
}

Test(cq, every_format_has_its_own_stride_and_fields)
{
	check_format(FI_CQ_FORMAT_CONTEXT, sizeof(struct fi_cq_entry));
	check_format(FI_CQ_FORMAT_MSG, sizeof(struct fi_cq_msg_entry));
	check_format(FI_CQ_FORMAT_DATA, sizeof(struct fi_cq_data_entry));
	check_format(FI_CQ_FORMAT_TAGGED, sizeof(struct fi_cq_tagged_entry));
}

Test(cq, an_error_waits_for_readerr)
{
	/* A caller built for libfabric 1.17 has no room behind err_data_size.
	 */
	size_t old_size = offsetof(struct fi_cq_err_entry, err_data_size) +
			  sizeof(size_t);
	struct fi_cq_err_entry *error = scratch(old_size + 64);
	struct fi_cq_tagged_entry entry;
	char text[128];

	node_pair(&a, &b, OPTS(0));
	check_eq(fi_cq_readerr(b->rx_cq, error, 0), -FI_EAGAIN);
	post(fi_recv(b->ep, text, 1, NULL, FI_ADDR_UNSPEC, CTX(1)));
	post(fi_inject(a->ep, "long", 4, a->peer));
	check_eq(retry(fi_cq_read(b->rx_cq, &entry, 1)), -FI_EAVAIL);
	check_eq(fi_cq_read(b->rx_cq, &entry, 1), -FI_EAVAIL);
	fill((char *) error + old_size, 64, 1);
	check_eq(fi_cq_readerr(b->rx_cq, error, 0), 1);
	check_pattern((char *) error + old_size, 64, 1);
	check_eq(error->err, FI_ETRUNC);
	check(*fi_cq_strerror(b->rx_cq, error->prov_errno, error->err_data,
			      text, sizeof(text)));
	check_eq(fi_cq_read(b->rx_cq, &entry, 1), -FI_EAGAIN);
}

/* fabtests reads a peek's FI_ENOMSG into an uninitialised entry. */
Test(cq, a_routine_error_leaves_err_data_alone)
{
	char *bystander = patterned(64, 1), text[128];
	struct fi_cq_err_entry error = {.err_data = bystander,
					.err_data_size = 64};
	struct fi_context context;

	a = node_open(OPTS(0));
	post(fi_trecvmsg(a->ep,
			 &(struct fi_msg_tagged){.addr = FI_ADDR_UNSPEC,
						 .context = &context},
			 FI_PEEK));
	check_eq(retry(fi_cq_readerr(a->rx_cq, &error, 0)), 1);
	check_eq(error.err, FI_ENOMSG);
	check_eq(error.err_data_size, 0);
	check_pattern(bystander, 64, 1);
	fi_cq_strerror(a->rx_cq, error.prov_errno, error.err_data, text,
		       sizeof(text));
	check(!strcmp(text, fi_strerror(FI_ENOMSG)));
}

Test(cq, a_full_one_pushes_back_on_transmits)
{
	struct region *region;
	uint64_t value = 1;
	size_t posted = 0;

	node_pair(&a, &b, OPTS(.cq_size = 8, .counters = true));
	region = region_open(b, MEMORY_MAPPED, 8, REMOTE_ACCESS);
	for (; posted < 8; posted++)
		post(fi_write(a->ep, &value, 8, NULL, a->peer, 0, region->key,
			      CTX(1)));
	expect_count(a->cntr[CNTR_WRITE], posted);
	check_eq(fi_send(a->ep, &value, 8, NULL, a->peer, NULL), -FI_EAGAIN);
	check_eq(fi_read(a->ep, &value, 8, NULL, a->peer, 0, region->key, NULL),
		 -FI_EAGAIN);
	check_eq(fi_atomic(a->ep, &value, 1, NULL, a->peer, 0, region->key,
			   FI_UINT64, FI_SUM, NULL),
		 -FI_EAGAIN);
	post(fi_inject_write(a->ep, &value, 8, a->peer, 0, region->key));
	while (posted--)
		expect_done(a->tx_cq, CTX(1));
	check_delivery(a, b, 8);
}

Test(cq, a_full_one_loses_no_receive)
{
	enum {
		COUNT = 500
	};
	uint64_t *in = scratch(COUNT * sizeof(*in));

	node_pair(&a, &b, OPTS(.cq_size = 4));
	for (uint64_t i = 0; i < COUNT; i++) {
		post(fi_recv(b->ep, &in[i], i % 7 ? 8 : 4, NULL, FI_ADDR_UNSPEC,
			     &in[i]));
		post(fi_inject(a->ep, &i, 8, a->peer));
	}
	progress_for(20);
	for (size_t i = 0; i < COUNT; i++) {
		expect_error(b->rx_cq, &in[i], i % 7 ? 0 : FI_ETRUNC);
		check_eq(in[i], i);
	}
	expect_quiet(b->rx_cq);
}

Test(cq, selective_completion_reports_what_is_asked_and_errors)
{
	char *in = scratch(MIB), *out = patterned(MIB, 1);

	node_pair(&a, &b, OPTS(.selective = true, .counters = true));
	post(recv_with(b, in, MIB, CTX(1), 0));
	post(fi_recv(b->ep, in, MIB, NULL, FI_ADDR_UNSPEC, CTX(2)));
	post(send_with(a, out, 8, CTX(3), 0));
	post(fi_send(a->ep, out, MIB, NULL, a->peer, CTX(4)));
	expect_count(a->cntr[CNTR_SEND], 2);
	expect_count(b->cntr[CNTR_RECV], 2);
	check_delivery(a, b, 8);

	post(recv_with(b, in, 1, CTX(5), 0));
	post(send_with(a, out, 8, CTX(6), 0));
	expect_error(b->rx_cq, CTX(5), FI_ETRUNC);
	post(write_with(a, out, 8, 0, 404, CTX(7), 0));
	expect_error(a->tx_cq, CTX(7), FI_ENOKEY);
}

Test(cq, default_flags_apply_to_calls_without_flags)
{
	char in[8];

	node_pair(&a, &b,
		  OPTS(.selective = true, .tx_flags = FI_COMPLETION,
		       .rx_flags = FI_COMPLETION));
	post(recv_with(b, in, 8, CTX(1), 0));
	post(recv_with(b, in, 8, CTX(2), 0));
	post(fi_recv(b->ep, in, 8, NULL, FI_ADDR_UNSPEC, CTX(3)));
	post(send_with(a, "a", 1, CTX(4), 0));
	post(fi_inject(a->ep, "b", 1, a->peer));
	post(fi_send(a->ep, "c", 1, NULL, a->peer, CTX(5)));
	expect_done(b->rx_cq, CTX(3));
	expect_done(a->tx_cq, CTX(5));
	expect_quiet(a->tx_cq);
}

static fi_addr_t source_of_next(struct node *from, size_t len)
{
	struct fi_cq_err_entry entry;
	fi_addr_t source;

	post(fi_recv(b->ep, scratch(len), len, NULL, FI_ADDR_UNSPEC, NULL));
	post(fi_send(from->ep, scratch(len), len, NULL, from->peer, NULL));
	wait_until(poll_entry(b->rx_cq, &entry, &source));
	check_ok(entry.err);
	expect_done(from->tx_cq, NULL);
	return source;
}

Test(cq, readfrom_names_the_source_once_it_is_known)
{
	struct node *stranger = node_open(OPTS(0));
	fi_addr_t addr;

	node_pair(&a, &b, OPTS(0));
	stranger->peer = node_insert(stranger, b);
	check_eq(source_of_next(a, 8), b->peer);
	check_eq(source_of_next(stranger, 8), FI_ADDR_NOTAVAIL);
	addr = node_insert(b, stranger);
	check_eq(source_of_next(stranger, 8), addr);
	check_eq(source_of_next(stranger, MIB), addr);
}

Test(cq, selective_completion_never_drops_cq_data)
{
	char *buf = scratch(MIB);

	node_pair(&a, &b, OPTS(.selective = true));
	for (size_t len = 1; len <= MIB; len *= KIB) {
		post(recv_with(b, buf, len, CTX(len), 0));
		post(send_with(a, scratch(len), len, NULL, FI_REMOTE_CQ_DATA));
		check_eq(expect_done(b->rx_cq, CTX(len)).data, CQ_DATA);
	}
}

/* SPDX-License-Identifier: BSD-2-Clause OR GPL-2.0-only */
#include "prov/sep.h"

#define CAPS (ALL_CAPS | FI_NAMED_RX_CTX)

int sep_find_info(size_t tx_count, size_t rx_count, enum fi_threading threading,
		  struct fi_info **info)
{
	struct fi_info *hints = hints_for(CAPS);
	int ret;

	hints->ep_attr->tx_ctx_cnt = tx_count;
	hints->ep_attr->rx_ctx_cnt = rx_count;
	hints->domain_attr->threading = threading;
	hints->domain_attr->mr_mode = FI_MR_ALLOCATED;
	hints->tx_attr->msg_order = hints->rx_attr->msg_order = FI_ORDER_SAS;
	ret = fi_getinfo(API_VERSION, NULL, NULL, 0, hints, info);
	fi_freeinfo(hints);
	return ret;
}

static void bind_counter(struct sep *sep, struct node *context,
			 enum counter counter, uint64_t event)
{
	struct fid_cntr **cntr = &context->cntr[counter];

	check_ok(fi_cntr_open(sep->host->domain, &(struct fi_cntr_attr){0},
			      cntr, NULL));
	check_ok(fi_ep_bind(context->ep, &(*cntr)->fid, event));
}

void context_enable(struct sep *sep, struct node *context, uint64_t directions)
{
	struct fi_cq_attr attr = {.format = FI_CQ_FORMAT_TAGGED};

	check_ok(fi_cq_open(sep->host->domain, &attr, &context->tx_cq, NULL));
	context->rx_cq = context->tx_cq;
	check_ok(fi_ep_bind(context->ep, &context->tx_cq->fid, directions));
	check_ok(fi_enable(context->ep));
	node_drive(context, true);
}

void sep_open_tx(struct sep *sep, size_t index)
{
	struct node *tx = &sep->tx[index];

	check_ok(fi_tx_context(sep->ep, (int) index, NULL, &tx->ep, NULL));
	if (sep->host->opts.counters) {
		bind_counter(sep, tx, CNTR_SEND, FI_SEND);
		bind_counter(sep, tx, CNTR_WRITE, FI_WRITE);
		bind_counter(sep, tx, CNTR_READ, FI_READ);
	}
	context_enable(sep, tx, FI_TRANSMIT);
}

void sep_open_rx(struct sep *sep, size_t index)
{
	struct node *rx = &sep->rx[index];

	check_ok(fi_rx_context(sep->ep, (int) index, NULL, &rx->ep, NULL));
	if (sep->host->opts.counters) {
		bind_counter(sep, rx, CNTR_RECV, FI_RECV);
		bind_counter(sep, rx, CNTR_REMOTE_WRITE, FI_REMOTE_WRITE);
		bind_counter(sep, rx, CNTR_REMOTE_READ, FI_REMOTE_READ);
	}
	context_enable(sep, rx, FI_RECV);
}

/* Keeps the endpoint's statistics out of the test's output. */
static void close_quietly(struct fid_ep *ep)
{
	int ret;

	stderr_capture();
	ret = fi_close(&ep->fid);
	free(stderr_release());
	check_ok(ret);
}

void context_close(struct node *context)
{
	if (!context->ep)
		return;
	node_drive(context, false);
	close_quietly(context->ep);
	check_ok(fi_close(&context->tx_cq->fid));
	for (int i = 0; i < CNTR_COUNT; i++) {
		if (context->cntr[i])
			check_ok(fi_close(&context->cntr[i]->fid));
	}
	*context = (struct node){0};
}

struct sep *sep_prepare(size_t tx_count, size_t rx_count,
			const struct node_opts *opts)
{
	struct fi_av_attr attr = {.type = FI_AV_TABLE, .rx_ctx_bits = CTX_BITS};
	struct sep *sep = scratch(sizeof(*sep));

	sep->host = node_open(opts);
	sep->tx_count = tx_count;
	sep->rx_count = rx_count;
	check_ok(
		sep_find_info(tx_count, rx_count, opts->threading, &sep->info));
	check_ok(fi_av_open(sep->host->domain, &attr, &sep->av, NULL));
	return sep;
}

struct sep *sep_open_empty(size_t tx_count, size_t rx_count,
			   const struct node_opts *opts)
{
	struct sep *sep = sep_prepare(tx_count, rx_count, opts);

	check_ok(fi_scalable_ep(sep->host->domain, sep->info, &sep->ep, NULL));
	check_ok(fi_scalable_ep_bind(sep->ep, &sep->av->fid, 0));
	check_ok(fi_enable(sep->ep));
	return sep;
}

struct sep *sep_open(size_t tx_count, size_t rx_count,
		     const struct node_opts *opts)
{
	struct sep *sep = sep_open_empty(tx_count, rx_count, opts);

	for (size_t i = 0; i < tx_count; i++)
		sep_open_tx(sep, i);
	for (size_t i = 0; i < rx_count; i++)
		sep_open_rx(sep, i);
	return sep;
}

void sep_close(struct sep *sep)
{
	for (size_t i = 0; i < CONTEXTS_MAX; i++) {
		context_close(&sep->tx[i]);
		context_close(&sep->rx[i]);
	}
	if (sep->ep)
		close_quietly(sep->ep);
	check_ok(fi_close(&sep->av->fid));
	fi_freeinfo(sep->info);
}

/* Each inserts itself first, so that its peer's index is not 0. */
void sep_introduce(struct sep *a, struct sep *b)
{
	av_insert(a->av, address_of(a->ep));
	av_insert(b->av, address_of(b->ep));
	a->peer = av_insert(a->av, address_of(b->ep));
	b->peer = av_insert(b->av, address_of(a->ep));
}

void sep_pair(struct sep **a, struct sep **b, size_t tx_count, size_t rx_count,
	      const struct node_opts *opts)
{
	*a = sep_open(tx_count, rx_count, opts);
	*b = sep_open(tx_count, rx_count, opts);
	sep_introduce(*a, *b);
}

void sep_close_pair(struct sep *a, struct sep *b)
{
	sep_close(a);
	sep_close(b);
}

struct node *sep_aim(struct sep *sep, size_t tx, size_t rx)
{
	sep->tx[tx].peer = fi_rx_addr(sep->peer, (int) rx, CTX_BITS);
	return &sep->tx[tx];
}

void check_all_deliveries(struct sep *from, struct sep *to, size_t len)
{
	for (size_t tx = 0; tx < from->tx_count; tx++) {
		for (size_t rx = 0; rx < to->rx_count; rx++) {
			note("%zu bytes from context %zu to %zu", len, tx, rx);
			check_delivery(sep_aim(from, tx, rx), &to->rx[rx], len);
		}
	}
}

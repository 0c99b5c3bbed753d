/* SPDX-License-Identifier: BSD-2-Clause OR GPL-2.0-only */
/* Scalable endpoints with named receive contexts, for the tests of them. */
#ifndef NPU_TEST_SEP_H
#define NPU_TEST_SEP_H

#include "support/harness.h"

#define CONTEXTS_MAX 256
#define CTX_BITS     8
#define TAG	     0x5ca1ab1e

/*
 * A scalable endpoint. Each of its contexts is a node with one CQ, so that the
 * harness can drive it. They are on the domain of an ordinary node.
 */
struct sep {
	struct node *host;
	struct fi_info *info;
	struct fid_av *av;
	struct fid_ep *ep;
	size_t tx_count, rx_count;
	struct node tx[CONTEXTS_MAX], rx[CONTEXTS_MAX];
	fi_addr_t peer;
};

int sep_find_info(size_t tx_count, size_t rx_count, enum fi_threading threading,
		  struct fi_info **info);
/* All but the endpoint itself. */
struct sep *sep_prepare(size_t tx_count, size_t rx_count,
			const struct node_opts *opts);
/* With no context open. */
struct sep *sep_open_empty(size_t tx_count, size_t rx_count,
			   const struct node_opts *opts);
struct sep *sep_open(size_t tx_count, size_t rx_count,
		     const struct node_opts *opts);
void sep_close(struct sep *sep);

void sep_open_tx(struct sep *sep, size_t index);
void sep_open_rx(struct sep *sep, size_t index);
/* Gives it a CQ first, and has the harness drive it. */
void context_enable(struct sep *sep, struct node *context, uint64_t directions);
void context_close(struct node *context);

/* Makes each the other's peer. */
void sep_introduce(struct sep *a, struct sep *b);
void sep_pair(struct sep **a, struct sep **b, size_t tx_count, size_t rx_count,
	      const struct node_opts *opts);
void sep_close_pair(struct sep *a, struct sep *b);

/* Returns a transmit context whose peer is a receive context of sep's peer. */
struct node *sep_aim(struct sep *sep, size_t tx, size_t rx);
/* From each transmit context to each receive context. */
void check_all_deliveries(struct sep *from, struct sep *to, size_t len);

#endif /* NPU_TEST_SEP_H */

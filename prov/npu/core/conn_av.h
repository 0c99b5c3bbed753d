/* SPDX-License-Identifier: BSD-2-Clause OR GPL-2.0-only */
/* Which connection an fi_addr_t stands for. */
#ifndef NPU_CORE_CONN_AV_H
#define NPU_CORE_CONN_AV_H

#include "core/conn.h"

/*
 * Makes it on first use. The AV's entry keeps it alive. -FI_EAGAIN while a
 * node:service has not said who is there.
 */
int npu_conn_resolve(struct npu_worker *worker, fi_addr_t addr,
		     struct npu_conn **conn);
/* The same for control calls. It waits for that answer without the lock. */
int npu_conn_await(struct npu_worker *worker, fi_addr_t addr, uint64_t deadline,
		   struct npu_conn **conn);

/* After the worker's AV has gained or lost the entry. */
void npu_conns_note_insert(struct npu_worker *worker,
			   const struct npu_av_entry *entry);
void npu_conns_note_remove(struct npu_worker *worker,
			   const struct npu_av_entry *entry);
/* The peer has closed in good order. */
void npu_conn_note_closed(struct npu_conn *conn);
/* Once the connections are gone. */
void npu_slots_free(struct npu_worker *worker);

#endif /* NPU_CORE_CONN_AV_H */

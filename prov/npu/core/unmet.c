/* SPDX-License-Identifier: BSD-2-Clause OR GPL-2.0-only */
/*
 * A peer that we never had contact with gets no NPU_GOODBYE. If it directed a
 * receive at us later, or made a stream wait for its peers, it would find
 * nobody and take that for a death. So a closing worker calls those in its AV.
 */
#include "core/close.h"
#include "core/conn.h"
#include "util/system.h"

/* A larger job would end in a storm of connections between all its hosts. */
#define AV_MAX_ACROSS_HOSTS 256
#define CALLS_MAX	    16
/* One that is stopped reads the request when it goes on. */
#define PATIENCE_MS 100

struct calls {
	struct npu_call *at[CALLS_MAX];
	size_t count;
};

static bool is_unmet(struct npu_worker *worker, const struct npu_addr *addr)
{
	const struct npu_conn *conn = npu_conn_find(worker, addr);

	return !conn ||
	       (npu_list_empty(&conn->channels) && !conn->request_count &&
		!conn->error && !conn->has_closed);
}

static void poll_calls(struct calls *calls)
{
	for (size_t i = calls->count; i--;) {
		if (npu_call_poll(calls->at[i], 0) == -FI_EAGAIN)
			continue;
		npu_call_free(calls->at[i]);
		calls->at[i] = calls->at[--calls->count];
	}
}

static void finish_calls(struct calls *calls)
{
	uint64_t deadline = npu_deadline(PATIENCE_MS);
	unsigned int tries = 0;

	for (poll_calls(calls); calls->count && npu_ms_until(deadline);
	     poll_calls(calls))
		npu_backoff(&tries);
	while (calls->count)
		npu_call_free(calls->at[--calls->count]);
}

/*
 * The peer is taken to be of our own kind. A receive on any of its contexts may
 * name our context 0, or the context with the receiver's own number.
 */
static void tell(struct npu_worker *worker, const struct npu_addr *peer,
		 struct calls *calls)
{
	const struct npu_ctl_ep *self = &worker->links.ep;
	unsigned int own = self->addr.context;
	size_t end = own ? own + 1 : npu_max(self->context_count, 1);
	struct npu_addr addr;

	for (unsigned int context = own; context < end; context++) {
		addr = npu_addr_context(peer, context);
		if (!is_unmet(worker, &addr))
			continue;
		calls->at[calls->count] =
			npu_links_closing_call(&worker->links, &addr, true);
		if (calls->at[calls->count] && ++calls->count == CALLS_MAX)
			finish_calls(calls);
	}
}

void npu_unmet_tell(struct npu_worker *worker)
{
	struct npu_addr self = npu_addr_context(&worker->links.ep.addr, 0);
	struct calls calls = {.count = 0};
	struct npu_av_entry entry;
	size_t count;

	if (!worker->enabled || !worker->tells_unmet)
		return;
	count = npu_av_count(worker->av);
	for (size_t i = 0; i < count; i++) {
		if (npu_av_lookup(worker->av, i, &entry) &&
		    !npu_addr_is_well_known(&entry.addr) &&
		    entry.addr.id != self.id &&
		    (count <= AV_MAX_ACROSS_HOSTS ||
		     npu_addr_may_share_host(&self, &entry.addr)))
			tell(worker, &entry.addr, &calls);
	}
	finish_calls(&calls);
}

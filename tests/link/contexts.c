/* SPDX-License-Identifier: BSD-2-Clause OR GPL-2.0-only */
/* The contexts of a scalable endpoint: several npu_links behind one address. */
#include "link/link.h"
#include "support/check.h"

#define CONTEXTS 3
#define SERIALS	 (1U << NPU_SERIAL_BITS)

static const struct npu_addr loopback = {
	.version = NPU_WIRE_VERSION, .family = 4, .ip = {127, 0, 0, 1}};
static struct npu_options options = {.timeout = 60,
				     .disabled = 1U << NPU_PATH_VERBS};
static struct npu_device device = {.desc.numa_node = -1};
static struct npu_ctl *ctl;
/* The plain endpoint is opened second, so its id follows the contexts'. */
static struct npu_links contexts[CONTEXTS], plain;

static void open_first(struct npu_links *links, unsigned int count)
{
	*links = (struct npu_links){.device = &device,
				    .ep.context_count = count,
				    .ep.auth_key = {1, {7}},
				    .ep.well_known = true};
	check_ok(npu_links_open(links, ctl, &loopback));
}

static void open_all(void)
{
	check_ok(npu_ctl_open(&options, &(struct npu_device_id){0}, &ctl));
	npu_links_serve(ctl);
	open_first(contexts, CONTEXTS);
	open_first(&plain, 0);
	for (unsigned int k = 1; k < CONTEXTS; k++) {
		contexts[k].device = &device;
		check_ok(npu_links_open_context(contexts + k, contexts, k));
	}
}

static void close_all(void)
{
	for (unsigned int k = 0; k < CONTEXTS; k++)
		npu_links_close(contexts + k);
	npu_links_close(&plain);
	check(npu_list_empty(&ctl->listeners));
	npu_ctl_close(ctl);
	check_no_leaks();
}

TestSuite(contexts, .init = open_all, .fini = close_all);

static bool same(struct npu_addr a, struct npu_addr b)
{
	return !memcmp(&a, &b, sizeof(a));
}

/* Calls the address by both routes. who is NULL if the call is to be refused.
 */
static void check_answer(struct npu_addr to, const struct npu_links *who)
{
	struct npu_addr found;
	struct npu_call *call;

	for (int route = NPU_ROUTE_LOCAL; route <= NPU_ROUTE_NETWORK; route++) {
		note("%s by route %d", npu_addr_text(&to).str, route);
		call = npu_call_new(&plain.ep, &to, NPU_SERVICE_IDENTIFY,
				    route);
		check_eq(npu_call_identity(call, patience_ms(), &found),
			 who ? 0 : -FI_ECONNREFUSED);
		check(!who || same(found, who->ep.addr));
		npu_call_free(call);
	}
}

static void check_all_answer(void)
{
	for (unsigned int k = 0; k < CONTEXTS; k++) {
		check_answer(npu_addr_context(&contexts->ep.addr, k),
			     contexts + k);
		check_eq(contexts[k].ep.shared->id, contexts[k].ep.addr.id);
	}
	check_answer(npu_addr_place(&contexts->ep.addr), contexts);
}

Test(contexts, any_address_yields_the_others)
{
	struct npu_addr place = npu_addr_place(&contexts[2].ep.addr);

	for (unsigned int from = 0; from < CONTEXTS; from++) {
		for (unsigned int to = 0; to < CONTEXTS; to++)
			check(same(
				npu_addr_context(&contexts[from].ep.addr, to),
				contexts[to].ep.addr));
	}
	check(same(npu_addr_context(&place, 2), place));
	check(!strstr(npu_addr_text(&contexts[0].ep.addr).str, "context"));
	check(strstr(npu_addr_text(&contexts[2].ep.addr).str, "context=2"));
}

Test(contexts, each_answers_its_own_calls)
{
	check_all_answer();
}

Test(contexts, a_channel_reaches_only_the_context_that_was_dialled)
{
	struct npu_dial *dial = npu_dial_new(&plain, &contexts[2].ep.addr);
	struct npu_channel *channel;

	check_ok(npu_dial_poll(dial, patience_ms(), &channel));
	for (unsigned int k = 0; k < CONTEXTS; k++)
		check_eq(contexts[k].inbox_filled, k == 2);
	npu_channel_close(channel);
	npu_dial_free(dial);
}

Test(contexts, a_missing_one_is_not_mistaken_for_the_next_endpoint)
{
	struct npu_addr beyond = npu_addr_context(&contexts->ep.addr, CONTEXTS);

	check_eq(beyond.id, plain.ep.addr.id);
	check_answer(beyond, NULL);
	check_answer(npu_addr_context(&plain.ep.addr, 1), NULL);
}

Test(contexts, they_follow_the_first_to_a_new_address)
{
	struct npu_addr old = contexts[1].ep.addr;

	check_ok(npu_ctl_ep_move(&contexts->ep, &loopback));
	for (unsigned int k = 1; k < CONTEXTS; k++)
		npu_ctl_ep_follow(&contexts[k].ep, &contexts->ep);
	check(contexts[1].ep.addr.port != old.port);
	check_all_answer();
	old.port = contexts[1].ep.addr.port;
	check_answer(old, NULL);
}

Test(contexts, ids_wrap_together_and_pass_over_those_in_use)
{
	struct npu_links late;

	ctl->serial = SERIALS - 1;
	open_first(&late, 2);
	check_eq(late.ep.addr.id, plain.ep.addr.id + 1);
	npu_links_close(&late);

	ctl->serial = SERIALS - 2;
	open_first(&late, 2);
	check_eq(late.ep.addr.id % SERIALS, SERIALS - 2);
	npu_links_close(&late);
}

Test(contexts, senseless_ones_are_refused)
{
	struct npu_links links = {.device = &device};

	check_eq(npu_links_open_context(&links, contexts, CONTEXTS),
		 -FI_EINVAL);
	check_eq(npu_links_open_context(&links, contexts, 1), -FI_EBUSY);
	links.ep.context_count = NPU_CONTEXTS_MAX + 1;
	check_eq(npu_links_open(&links, ctl, &loopback), -FI_EINVAL);
}

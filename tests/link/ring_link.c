/* SPDX-License-Identifier: BSD-2-Clause OR GPL-2.0-only */
/* What is particular to the ring link. The provider's suites do the rest. */
#include "link/ring_link.h"
#include "support/check.h"

TestSuite(ring_link, .fini = check_no_leaks);

static struct npu_channel *accepted;

static int accept_channel(struct npu_channel *channel)
{
	accepted = channel;
	return npu_channel_start(channel);
}

/* Returns the caller's end, and the other in *far. */
static struct ring_channel *join(struct npu_links *from, struct npu_links *to,
				 struct ring_channel **far)
{
	struct npu_dial *dial = npu_dial_new(from, &to->ep.addr);
	struct npu_channel *channel;

	check_ok(npu_dial_poll(dial, patience_ms(), &channel));
	npu_dial_free(dial);
	check(channel->ops == &npu_ring_link);
	check_eq(npu_links_adopt(to), 1);
	*far = ring_of(accepted);
	return ring_of(channel);
}

Test(ring_link, of_two_channels_to_a_peer_the_dialled_one_carries_replies)
{
	const struct npu_addr loopback = {
		.version = NPU_WIRE_VERSION, .family = 4, .ip = {127, 0, 0, 1}};
	const struct npu_options options = {.disabled = 1U << NPU_PATH_VERBS};
	const struct npu_link_sink sink = {.accepted = accept_channel};
	struct npu_device device = {.desc.numa_node = -1};
	struct npu_links a = {.sink = &sink, .device = &device}, b = a;
	struct ring_channel *a_out, *a_in, *b_out, *b_in;
	struct npu_ctl *ctl;

	check_ok(npu_ctl_open(&options, &(struct npu_device_id){0}, &ctl));
	npu_links_serve(ctl);
	check_ok(npu_links_open(&a, ctl, &loopback));
	check_ok(npu_links_open(&b, ctl, &loopback));
	a_out = join(&a, &b, &b_in);
	check(a_out->reply == a_out && b_in->reply == b_in);
	b_out = join(&b, &a, &a_in);
	check(a_out->reply == a_out && a_in->reply == a_out);
	check(b_out->reply == b_out && b_in->reply == b_out);

	npu_channel_close(&a_out->channel);
	check(a_in->reply == a_in);
	npu_channel_close(&b_in->channel);
	check(b_out->reply == b_out);
	npu_channel_close(&a_in->channel);
	npu_channel_close(&b_out->channel);
	npu_links_close(&a);
	npu_links_close(&b);
	npu_ctl_close(ctl);
}

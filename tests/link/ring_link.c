/* SPDX-License-Identifier: BSD-2-Clause OR GPL-2.0-only */
/* What is particular to the ring link. The provider's suites do the rest. */
#include "link/ring_link.h"
#include "support/check.h"

TestSuite(ring_link, .fini = check_no_leaks);

static struct npu_channel *accepted;
static struct npu_links a, b;
static struct npu_ctl *ctl;
static uint64_t delivered;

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

static int check_frame(struct npu_channel *channel,
		       const struct npu_frame *frame, const void *payload)
{
	check_eq(frame->tag, ++delivered);
	check_pattern(payload, frame->len, frame->tag);
	return 0;
}

static void open_links(void)
{
	static const struct npu_options options = {
		.disabled = 1U << NPU_PATH_VERBS};
	static const struct npu_link_sink sink = {.accepted = accept_channel,
						  .deliver = check_frame};
	static struct npu_device device = {.desc.numa_node = -1};
	const struct npu_addr loopback = {
		.version = NPU_WIRE_VERSION, .family = 4, .ip = {127, 0, 0, 1}};

	a = b = (struct npu_links){.sink = &sink, .device = &device};
	check_ok(npu_ctl_open(&options, &(struct npu_device_id){0}, &ctl));
	npu_links_serve(ctl);
	check_ok(npu_links_open(&a, ctl, &loopback));
	check_ok(npu_links_open(&b, ctl, &loopback));
}

static void close_links(void)
{
	npu_links_close(&a);
	npu_links_close(&b);
	npu_ctl_close(ctl);
}

Test(ring_link, of_two_channels_to_a_peer_the_dialled_one_carries_replies)
{
	struct ring_channel *a_out, *a_in, *b_out, *b_in;

	open_links();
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
	close_links();
}

static void prefer(struct npu_channel *out, enum npu_copy_way best)
{
	struct npu_copier *copier = &ring_of(out)->copier;

	for (size_t size = 0; size < NPU_COPIER_SIZES; size++) {
		for (enum npu_copy_way way = 0; way < NPU_COPY_WAYS; way++)
			copier->by_size[size].costs[way] =
				way == best ? 1 : UINT32_MAX / 2;
		npu_chooser_pick(&copier->by_size[size], NPU_COPY_WAYS);
	}
}

/* The reader is slow, so the ring is often full and has no place to give. */
Test(ring_link, a_payload_that_is_made_in_its_place_arrives)
{
	char *spare = scratch(NPU_FRAME_PAYLOAD), *place;
	size_t in_place = 0, refused = 0, len;
	struct npu_channel *out;
	struct ring_channel *in;
	uint64_t sent = 0;

	open_links();
	out = &join(&a, &b, &in)->channel;
	prefer(out, NPU_COPY_WHOLE);
	while (sent < 2000) {
		len = 1 + random_below(NPU_FRAME_PAYLOAD);
		place = out->ops->place(out, len);
		in_place += !!place;
		if (!out->ops->send(out, npu_frame_word(1, 0, len), sent + 1, 0,
				    fill(place ?: spare, len, sent + 1))) {
			sent++;
			continue;
		}
		check(!place);
		refused++;
		npu_links_poll(&b);
	}
	while (delivered < sent)
		npu_links_poll(&b);
	check(in_place > sent / 2 && refused);

	/* A ring that streams gives no place. */
	check(out->ops->place(out, NPU_FRAME_PAYLOAD));
	prefer(out, NPU_COPY_STREAMING);
	check(!out->ops->place(out, NPU_FRAME_PAYLOAD));
	npu_channel_close(out);
	npu_channel_close(&in->channel);
	close_links();
}

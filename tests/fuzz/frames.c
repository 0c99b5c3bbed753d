/* SPDX-License-Identifier: BSD-2-Clause OR GPL-2.0-only */
/*
 * Frames from an authenticated peer, mixed with the user's own
 * calls. The link is a mock, which remembers the ids that the endpoint has
 * sent.
 */
#include "core/progress.h"
#include "fuzz.h"
#include "proto/wire.h"
#include "util/copy.h"
#include <rdma/fi_atomic.h>
#include <rdma/fi_rma.h>
#include <rdma/fi_tagged.h>

static uint64_t ids[4];
static unsigned int id_count;
static bool is_open, is_full;

static int mock_send(struct npu_channel *channel, uint64_t word, uint64_t tag,
		     uint64_t data, const void *payload)
{
	struct npu_frame frame = {.word = word};
	void *copy = is_full ? NULL : malloc(frame.len + 1);

	if (!copy)
		return -FI_EAGAIN;
	/* For ASan to see what would go out. */
	npu_copy(copy, payload, frame.len);
	if (frame.type == NPU_RTS)
		memcpy(&tag, copy, sizeof(tag));
	ids[id_count++ % count_of(ids)] = frame.type == NPU_CTS ? data : tag;
	free(copy);
	return 0;
}

static int mock_sendv(struct npu_channel *channel,
		      const struct npu_frame *frame, const struct iovec *iov,
		      size_t count)
{
	ids[id_count++ % count_of(ids)] = frame->tag;
	return is_full ? -FI_EAGAIN : 0;
}

static bool mock_is_full(struct npu_channel *channel)
{
	return is_full;
}

static int mock_start(struct npu_channel *channel)
{
	is_open = true;
	return 0;
}

static void mock_close(struct npu_channel *channel)
{
	is_open = false;
}

static const struct npu_link_ops mock_ops = {
	.send = mock_send,
	.sendv = mock_sendv,
	.is_full = mock_is_full,
	.stream_payload = 64,
	.start = mock_start,
	.close_channel = mock_close,
};

static void call_as_the_user(struct victim *victim, uint8_t choice)
{
	static char long_message[17 * 1024]; /* goes by rendezvous */
	struct iovec iov = {victim->buffer, REGION_LEN};
	struct fi_msg msg = {.msg_iov = &iov, .iov_count = 1};
	char *buf = victim->buffer;

	switch (choice % 8) {
	case 0:
		fi_trecv(victim->ep, buf, REGION_LEN, NULL, 0, 0, ~0ULL, NULL);
		break;
	case 1:
		fi_recvmsg(victim->ep, &msg, FI_MULTI_RECV);
		break;
	case 2:
		if (choice & 16)
			iov = (struct iovec){long_message,
					     sizeof(long_message)};
		fi_sendmsg(victim->ep, &msg,
			   choice & 8 ? FI_MATCH_COMPLETE :
					FI_DELIVERY_COMPLETE);
		break;
	case 3:
		fi_read(victim->ep, buf, REGION_LEN, NULL, 0, 0, 0, NULL);
		break;
	case 4:
		fi_write(victim->ep, buf, REGION_LEN, NULL, 0, 0, 0, NULL);
		break;
	case 5:
		fi_fetch_atomic(victim->ep, buf, 2, NULL, buf + REGION_LEN - 16,
				NULL, 0, 0, 0, FI_UINT64, FI_SUM, NULL);
		break;
	case 6:
		is_full = !is_full;
		break;
	default:
		victim_progress(victim);
	}
}

/* Mostly small, as real lengths and offsets are; or an id that was sent. */
static uint64_t take_word(struct input *input)
{
	uint8_t byte = input_byte(input);
	uint64_t word;

	if (byte < 0xf0)
		return byte;
	if (byte < 0xff)
		return ids[byte % count_of(ids)];
	input_take(input, &word, sizeof(word));
	return word;
}

static void deliver(struct npu_channel *channel, struct input *input,
		    uint8_t type)
{
	struct npu_frame frame = {.type = type};
	char *payload;
	int ret;

	frame.flags = input_byte(input);
	frame.len = input_byte(input);
	frame.len += frame.len == UINT8_MAX ? input_byte(input) : 0;
	frame.tag = take_word(input);
	frame.data = take_word(input);
	payload = malloc(frame.len + !frame.len);
	require(payload);
	input_take(input, payload, frame.len);
	ret = npu_worker_sink.deliver(channel, &frame, payload);
	if (ret && ret != -FI_EAGAIN)
		npu_worker_sink.ended(channel, ret);
	free(payload);
}

void fuzz_frames(struct input input)
{
	struct npu_link link = {.ops = &mock_ops};
	struct npu_channel channel = {.ops = &mock_ops, .link = &link};
	struct victim victim;
	uint8_t choice;

	victim_open(&victim);
	link.links = &npu_ep_of(victim.ep)->worker->links;
	channel.peer = absent_peer(&victim);
	memset(ids, 0, sizeof(ids));
	id_count = 0;
	is_full = false;
	require(fi_av_insert(victim.av, &channel.peer, 1, NULL, 0, NULL) == 1);
	require(!npu_worker_sink.accepted(&channel));
	require(!npu_worker_sink.deliver(&channel, &(struct npu_frame){0},
					 NULL));
	while (input.len && is_open) {
		choice = input_byte(&input);
		if (choice & 0x80)
			call_as_the_user(&victim, choice);
		else
			deliver(&channel, &input,
				choice % (NPU_GROUP_BREAK + 2));
	}
	victim_progress(&victim);
	/* The close would wait for a peer that never reads. */
	is_full = false;
	victim_close(&victim);
}

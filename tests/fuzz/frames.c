/* SPDX-License-Identifier: BSD-2-Clause OR GPL-2.0-only */
/*
 * Frames from an authenticated peer, mixed with the user's own
 * calls. The link is a mock, which remembers the ids that the endpoint has
 * sent.
 */
#include "coll/group_state.h"
#include "core/progress.h"
#include "fuzz.h"
#include "util/copy.h"
#include <rdma/fi_atomic.h>
#include <rdma/fi_rma.h>
#include <rdma/fi_tagged.h>

#define BLOCK_LEN 16 /* of a collective */

static struct npu_worker *worker;
static struct npu_group *group; /* of the peer, and then the victim */
static uint64_t group_id;
static char *blocks[2];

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
	if (frame.type == NPU_RTS || frame.type == NPU_GROUP_RTS)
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

static bool mock_is_full(struct npu_channel *channel, size_t len)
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

static void open_group(void)
{
	const struct npu_collective barrier = {.kind = FI_BARRIER, .size = 1};
	struct npu_conn **members;
	uint32_t culprit;

	require(!npu_members_resolve(worker, (fi_addr_t[]){0, 1}, 2, 0,
				     &members, &culprit));
	require(!npu_group_open(members, 2, 0, &group));
	npu_members_free(members, 2);
	group_id = npu_group_id(group);
	require(!npu_group_start(group, &barrier, 0, NULL, npu_report));
}

static void toggle_group(void)
{
	npu_lock(&worker->lock);
	if (group) {
		npu_group_close(group);
		group = NULL;
	} else {
		open_group();
	}
	npu_unlock(&worker->lock);
}

/* Each buffer ends where its allocation does. */
static void start_collective(struct victim *victim, uint8_t choice)
{
	const size_t count = BLOCK_LEN / sizeof(uint32_t);
	char *all = blocks[0], *one = blocks[choice & 1] + BLOCK_LEN;
	fi_addr_t root = choice & 1;

	switch (choice / 2 % 8) {
	case 0:
		toggle_group();
		break;
	case 1:
		fi_broadcast(victim->ep, one, count, NULL, group_id, root,
			     FI_UINT32, 0, NULL);
		break;
	case 2:
		fi_allreduce(victim->ep, one, count, NULL, all + BLOCK_LEN,
			     NULL, group_id, FI_UINT32, FI_SUM, 0, NULL);
		break;
	case 3:
		fi_reduce_scatter(victim->ep, all, count, NULL, one, NULL,
				  group_id, FI_UINT32, FI_MAX, 0, NULL);
		break;
	case 4:
		fi_alltoall(victim->ep, all, count, NULL, blocks[choice & 1],
			    NULL, group_id, FI_UINT32, 0, NULL);
		break;
	case 5:
		fi_gather(victim->ep, one, count, NULL, all, NULL, group_id,
			  root, FI_UINT32, 0, NULL);
		break;
	case 6:
		fi_allgather(victim->ep, one, count, NULL, all, NULL, group_id,
			     FI_UINT32, 0, NULL);
		break;
	default:
		fi_barrier(victim->ep, group_id, NULL);
	}
}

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

/* A group's id and a call's signature are hashes, which no fuzzer would find.
 * So the frame's words count as changes to the right ones. */
static void aim_at_group(struct npu_frame *frame, uint8_t choice)
{
	uint64_t seq = (group ? group->base : 0) + (choice + 1) % 8 - 1;
	const uint32_t signature = (1U << NPU_SIGNATURE_BITS) - 1;

	if (choice & 0x60)
		frame->tag = frame->data = 0;
	if (choice & 0x40)
		frame->len = frame->type == NPU_GROUP_RTS ?
				     npu_rts_size(&(struct npu_rts){0}) :
				     BLOCK_LEN;
	frame->tag += group_id;
	if (group && frame->type != NPU_GROUP_BREAK)
		frame->data ^= npu_coll_data(
			seq, 0, group->runs[seq % NPU_RUNS].data & signature);
}

static void deliver(struct npu_channel *channel, struct input *input,
		    uint8_t type)
{
	static const struct npu_rts rts = {.id = 1, .len = BLOCK_LEN};
	struct npu_frame frame = {.type = type};
	char *payload;
	int ret;

	frame.flags = input_byte(input);
	frame.len = input_byte(input);
	frame.len += frame.len == UINT8_MAX ? input_byte(input) : 0;
	frame.tag = take_word(input);
	frame.data = take_word(input);
	if (type >= NPU_GROUP_PUSH && type <= NPU_GROUP_BREAK)
		aim_at_group(&frame, input_byte(input));
	payload = malloc(frame.len + !frame.len);
	require(payload);
	input_take(input, payload, frame.len);
	if (type == NPU_GROUP_RTS && frame.len == npu_rts_size(&rts) &&
	    payload[0] & 1)
		memcpy(payload, &rts, frame.len);
	npu_lock(&worker->lock);
	ret = npu_worker_sink.deliver(channel, &frame, payload);
	if (ret && ret != -FI_EAGAIN)
		npu_worker_sink.ended(channel, ret);
	npu_unlock(&worker->lock);
	free(payload);
}

void fuzz_frames(struct input input)
{
	struct npu_link link = {.ops = &mock_ops};
	struct npu_channel channel = {.ops = &mock_ops, .link = &link};
	struct victim victim;
	uint8_t choice;

	victim_open(&victim);
	worker = npu_ep_of(victim.ep)->worker;
	link.links = &worker->links;
	channel.peer = absent_peer(&victim);
	memset(ids, 0, sizeof(ids));
	id_count = 0;
	is_full = false;
	require(fi_av_insert(victim.av, &channel.peer, 1, NULL, 0, NULL) == 1);
	require(fi_av_insert(victim.av, &link.links->ep.addr, 1, NULL, 0,
			     NULL) == 1);
	for (size_t i = 0; i < count_of(blocks); i++)
		require(blocks[i] = calloc(2, BLOCK_LEN));
	npu_lock(&worker->lock);
	require(!npu_worker_sink.accepted(&channel));
	require(!npu_worker_sink.deliver(&channel, &(struct npu_frame){0},
					 NULL));
	open_group();
	npu_unlock(&worker->lock);
	while (input.len && is_open) {
		choice = input_byte(&input);
		if (choice >= 0xc0)
			start_collective(&victim, choice);
		else if (choice & 0x80)
			call_as_the_user(&victim, choice);
		else
			deliver(&channel, &input,
				choice % (NPU_GROUP_BREAK + 2));
	}
	victim_progress(&victim);
	/* The close would wait for a peer that never reads. */
	is_full = false;
	if (group)
		toggle_group();
	victim_close(&victim);
	for (size_t i = 0; i < count_of(blocks); i++)
		free(blocks[i]);
}

/* SPDX-License-Identifier: BSD-2-Clause OR GPL-2.0-only */
/* What the other ranks' frames do to a group. */
#include "coll/group_state.h"
#include "core/request.h"
#include "util/copy.h"
#include <stdlib.h>

struct group_frame {
	struct npu_conn *conn;
	struct npu_groups *groups;
	uint64_t id; /* or the name */
	uint64_t ticket;
	struct npu_group_header header;
	const char *bytes;
	size_t len;
};

static struct group *find_joining(const struct group_frame *in)
{
	struct group *group;

	npu_list_foreach (group, &in->groups->active, entry) {
		if (is_root(group) && !group->joined && !group->error &&
		    group->name == in->id &&
		    is_member(group, in->header.rank, in->conn))
			return group;
	}
	return NULL;
}

static struct group *find_joined(const struct group_frame *in)
{
	struct group *group =
		npu_hash_get(&in->groups->joined, in->id, struct group, by_id);

	return group && is_member(group, in->header.rank, in->conn) ? group :
								      NULL;
}

/* An answer to a round that has run out of time finds none. */
static struct group *find_asker(const struct group_frame *in)
{
	struct group *group;

	npu_list_foreach (group, &in->groups->active, entry) {
		if (group->ticket == in->ticket && !group->answered &&
		    !group->error && is_member(group, ROOT, in->conn))
			return group;
	}
	return NULL;
}

static int keep_early(const struct group_frame *in, const struct share *share)
{
	struct early_join *early = in->groups->early_count < NPU_GROUP_MAX ?
					   malloc(sizeof(*early)) :
					   NULL;

	if (!early)
		return -FI_ENOMEM;
	*early = (struct early_join){.conn = in->conn,
				     .name = in->id,
				     .rank = in->header.rank,
				     .share = *share};
	npu_conn_hold(in->conn);
	npu_list_append(&in->groups->early, &early->entry);
	in->groups->early_count++;
	return 0;
}

/* A root that has left the group has said so already. */
static int on_share(const struct group_frame *in)
{
	struct share share = {.ticket = in->ticket, .len = in->len};
	bool joins = in->header.kind == NPU_GROUP_JOIN;
	struct group *group = joins ? find_joining(in) : find_joined(in);

	if (in->len > sizeof(share.bytes) || !in->ticket ||
	    (group && !is_root(group)))
		return -EPROTO;
	npu_copy(share.bytes, in->bytes, in->len);
	if (group)
		npu_group_take_share(group, in->header.rank, &share);
	return !group && joins ? keep_early(in, &share) : 0;
}

/* The root goes on waiting, as the rank may try again. */
static int on_withdraw(const struct group_frame *in)
{
	struct group *group = find_joining(in);
	struct early_join *early;

	if (group && group->shares[in->header.rank].ticket == in->ticket)
		npu_group_take_share(group, in->header.rank,
				     &(struct share){0});
	npu_list_foreach_safe (early, &in->groups->early, entry) {
		if (early->conn == in->conn &&
		    early->share.ticket == in->ticket)
			npu_groups_free_early(in->groups, early);
	}
	return 0;
}

/* The root would otherwise wait for a rank that gave up as it was answered. */
static int decline(const struct group_frame *in)
{
	struct npu_group_header header = {NPU_GROUP_BREAK, in->header.rank,
					  in->header.rank, FI_ECANCELED, 0};

	return npu_reply(in->conn, npu_frame_word(NPU_GROUP, 0, sizeof(header)),
			 in->id, 0, &header);
}

static int on_result(const struct group_frame *in)
{
	struct group *group = find_asker(in);

	if (!group)
		return decline(in);
	if (!npu_range_fits(in->header.offset, in->len, group->result_len))
		return -EPROTO;
	npu_group_join(group, in->id);
	npu_copy(group->result + in->header.offset, in->bytes, in->len);
	group->answered = in->header.offset + in->len == group->result_len;
	npu_wait_signal(&in->groups->wait);
	return 0;
}

static int on_break(const struct group_frame *in)
{
	struct group *group = find_joined(in);
	int err = -(int) in->header.err;

	if (!in->header.err || in->header.err > 4095)
		return -EPROTO;
	if (group && is_root(group)) {
		npu_group_break(group, err,
				err == -FI_ETIMEDOUT ?
					npu_group_first_missing(group) :
					in->header.rank);
		return 0;
	}
	if (!group && in->header.rank == ROOT)
		group = find_asker(in);
	if (group)
		npu_group_note_failure(group, err, in->header.culprit);
	return 0;
}

static int on_nudge(const struct group_frame *in)
{
	return 0;
}

int npu_group_handle_frame(struct npu_conn *conn, const struct npu_frame *frame,
			   const void *payload)
{
	static int (*const handlers[])(const struct group_frame *in) = {
		[NPU_GROUP_JOIN] = on_share,
		[NPU_GROUP_GIVE] = on_share,
		[NPU_GROUP_WITHDRAW] = on_withdraw,
		[NPU_GROUP_RESULT] = on_result,
		[NPU_GROUP_BREAK] = on_break,
		[NPU_GROUP_NUDGE] = on_nudge,
	};
	struct group_frame in = {
		.conn = conn, .id = frame->tag, .ticket = frame->data};

	if (frame->len < sizeof(in.header))
		return -EPROTO;
	memcpy(&in.header, payload, sizeof(in.header));
	if (in.header.kind >= count_of(handlers))
		return -EPROTO;
	in.groups = npu_groups_of(conn->worker);
	in.bytes = (const char *) payload + sizeof(in.header);
	in.len = frame->len - sizeof(in.header);
	return handlers[in.header.kind](&in);
}

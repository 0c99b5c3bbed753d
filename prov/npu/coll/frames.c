/* SPDX-License-Identifier: BSD-2-Clause OR GPL-2.0-only */
/* The frames of collectives, as they arrive. */
#include "coll/group_state.h"
#include "proto/send.h"

/* Senders may be no further ahead than the numbers in frames can tell. */
#define LEAD_MAX (1 << (NPU_SEQ_BITS - 2))

static bool has_room_for_mail(struct npu_conn *conn)
{
	struct npu_worker *worker = conn->worker;
	size_t limit = worker->domain->options.unexpected_limit;

	if (npu_groups_of(worker)->letter_bytes < limit ||
	    npu_conn_has_gone(conn))
		return true;
	NPU_WARN_ONCE(
		FI_LOG_EP_DATA,
		"early messages of collectives fill FI_NPU_UNEXPECTED_LIMIT "
		"(%zu bytes): their senders must wait\n",
		limit);
	return false;
}

/* The sender of that segment has answered what we announced in much earlier
 * ones, but a message can overtake an answer that found the link full. */
static bool has_answer_behind(struct npu_group *group, uint64_t seq,
			      struct npu_conn *conn)
{
	const struct npu_task *task;
	struct npu_request *req;

	npu_list_foreach (req, &conn->requests, by_conn) {
		if (req->ops != &npu_rndv_send_ops ||
		    !(req->flags & FI_COLLECTIVE))
			continue;
		task = req->context;
		if (task->run->group == group &&
		    task->run->seq + NPU_RUNS <= seq)
			return true;
	}
	return false;
}

/* For a group that is not open: it is yet to be, or has been closed. */
static int on_stray(struct npu_conn *conn, const struct npu_frame *frame,
		    const void *payload)
{
	struct npu_break answer = {0, -FI_ECANCELED, NPU_NO_MEMBER};
	struct npu_name *name = npu_name_get(conn->worker, frame->tag);
	bool is_first = !(frame->data >> (64 - NPU_SEQ_BITS));

	if (!name)
		return npu_conn_stall(conn);
	if (npu_generations_after(frame->tag, name->next) >= 0)
		return is_first || has_room_for_mail(conn) ?
			       npu_mail_keep(name, conn, frame, payload) :
			       npu_conn_stall(conn);
	if (npu_name_is_withdrawn(name, frame->tag))
		answer.err = -FI_ETIMEDOUT;
	if (is_first &&
	    npu_break_send(conn, frame->tag, 0, &answer) == -FI_ENOMEM)
		return npu_conn_stall(conn);
	npu_message_refuse(conn, frame, payload);
	return 0;
}

static int on_early(struct npu_group *group, uint64_t seq,
		    struct npu_conn *conn, const struct npu_frame *frame,
		    const void *payload)
{
	struct npu_groups *groups = npu_groups_of(conn->worker);
	bool waits_a_poll = groups->has_just_ended;

	/* The application may be about to start it, which would spare a copy.
	 */
	groups->has_just_ended = false;
	if (waits_a_poll || seq - group->base >= LEAD_MAX ||
	    (seq - group->base >= NPU_RUNS && !has_room_for_mail(conn) &&
	     !has_answer_behind(group, seq, conn)))
		return npu_conn_stall(conn);
	return npu_mail_keep(group->name, conn, frame, payload);
}

/* For a segment that has failed. The sender may have no other way to learn it.
 */
static NPU_NOINLINE int turn_away(struct npu_group *group,
				  struct npu_conn *conn,
				  const struct npu_frame *frame,
				  const void *payload)
{
	uint32_t rank = npu_coll_sender(frame);

	if (rank < group->layout.count &&
	    npu_group_tell(group, rank) == -FI_ENOMEM)
		return npu_conn_stall(conn);
	npu_message_refuse(conn, frame, payload);
	return 0;
}

static int on_message(struct npu_conn *conn, const struct npu_frame *frame,
		      const void *payload)
{
	struct npu_group *group = npu_group_find(conn->worker, frame->tag);
	struct npu_letter *letter;
	struct npu_run *run;
	uint64_t seq;
	int ret = 0;

	if (npu_unlikely(!group))
		return on_stray(conn, frame, payload);
	seq = group->base +
	      (uint64_t) npu_lead(frame->data >> (64 - NPU_SEQ_BITS),
				  group->base, NPU_SEQ_BITS);
	if (npu_unlikely((int64_t) seq < 0))
		return -EPROTO;
	if (seq >= group->started && seq < group->failure.seq)
		return on_early(group, seq, conn, frame, payload);
	run = &group->runs[seq % NPU_RUNS];
	npu_group_enter(group);
	/* The sender's call was another than the one that has ended here. */
	if (npu_unlikely(seq < group->base))
		npu_group_break(group,
				(struct npu_break){seq, -FI_EINVAL,
						   npu_coll_sender(frame)});
	if (npu_unlikely(seq >= group->failure.seq) ||
	    !npu_run_check(run, conn, frame)) {
		ret = turn_away(group, conn, frame, payload);
	} else if (!npu_run_take(run, conn, frame, payload, false)) {
		letter = npu_letter_new(conn, frame, payload);
		if (letter)
			npu_list_append(&run->letters, &letter->entry);
		else
			ret = npu_conn_stall(conn);
	}
	npu_group_leave(group);
	return ret;
}

static int on_closed(struct npu_group *group, const struct npu_conn *conn)
{
	if (!group)
		return 0;
	npu_group_enter(group);
	npu_group_lose_member(group, conn, -FI_ECANCELED);
	npu_group_leave(group);
	return 0;
}

static int on_break(struct npu_conn *conn, const struct npu_frame *frame,
		    const void *payload)
{
	struct npu_group *group = npu_group_find(conn->worker, frame->tag);
	struct npu_break failure;
	struct npu_name *name;

	if (!frame->len)
		return on_closed(group, conn);
	if (frame->len != sizeof(failure) || frame->data >> (64 - NPU_SEQ_BITS))
		return -EPROTO;
	memcpy(&failure, payload, sizeof(failure));
	if (failure.err >= 0 || failure.err < -4095 ||
	    failure.err == -FI_EAGAIN)
		return -EPROTO;
	if (group) {
		npu_group_enter(group);
		npu_group_hear(group, conn, frame, payload);
		npu_group_leave(group);
		return 0;
	}
	name = npu_name_get(conn->worker, frame->tag);
	if (!name)
		return npu_conn_stall(conn);
	if (npu_generations_after(frame->tag, name->next) < 0)
		return npu_reply(conn, npu_frame_word(NPU_GROUP_BREAK, 0, 0),
				 frame->tag, 0, NULL) ?
			       npu_conn_stall(conn) :
			       0;
	if (!npu_is_withdrawal(&failure))
		return npu_mail_keep(name, conn, frame, payload);
	npu_name_withdraw(name, frame->tag);
	for (; npu_generations_after(frame->tag, name->next) >= 0;
	     name->next = npu_next_generation(name->next))
		npu_mail_refuse(conn->worker, name, name->next, 0);
	return 0;
}

const struct npu_frame_ops npu_group_frames[] = {
	{NPU_GROUP_PUSH, on_message, NULL},
	{NPU_GROUP_RTS, on_message, NULL},
	{NPU_GROUP_BREAK, on_break, NULL},
	{0},
};

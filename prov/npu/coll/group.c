/* SPDX-License-Identifier: BSD-2-Clause OR GPL-2.0-only */
/* A group's life, and its rounds as the calling rank runs them. */
#include "coll/group_state.h"
#include "core/progress.h"
#include "core/transmit.h"
#include "proto/access.h"
#include "util/copy.h"
#include "util/system.h"
#include <stdlib.h>

/* Then the root calls those who have not called it, to see if they live. */
#define NUDGE_AFTER_MS 200

static struct group *group_of(struct npu_team *team)
{
	return container_of(team, struct group, team);
}

static bool is_gone(const struct npu_conn *conn)
{
	return conn->error && npu_list_empty(&conn->channels);
}

void npu_group_note_failure(struct group *group, int err, uint32_t culprit)
{
	if (group->error)
		return;
	group->error = err;
	group->team.culprit = culprit;
	npu_wait_signal(&group->groups->wait);
}

static void note_lost(struct group *group, const struct npu_conn *conn, int err)
{
	for (uint32_t rank = 0; rank < group->team.count; rank++) {
		if (group->members[rank] == conn) {
			group->lost = err;
			group->lost_rank = rank;
		}
	}
}

/* Once it has joined, the root learns of a lost member from its peer. */
static int conclude_frame(struct npu_request *req,
			  struct npu_completion *completion)
{
	struct group *group = req->context;

	if (req->job.fault.err && !group->closed && !is_root(group))
		npu_group_note_failure(group, req->job.fault.err, ROOT);
	else if (req->job.fault.err && !group->closed && !group->joined)
		note_lost(group, req->conn, req->job.fault.err);
	npu_wait_signal(&group->groups->wait);
	return 0;
}

static void release_frame(struct npu_request *req)
{
	struct group *group = req->context;

	if (!--group->unsent && group->closed)
		free(group);
}

static int step_frame(struct npu_request *req)
{
	const struct npu_frame *frame = &((struct npu_reply *) req)->frame;

	if (npu_conn_send_owed(req->conn, frame->word, frame->tag, frame->data,
			       req->copy))
		return -FI_EAGAIN;
	npu_transmit_await_settling(req);
	return 0;
}

static int send_to(struct group *group, uint32_t rank, uint64_t ticket,
		   const struct npu_group_header *header, const void *bytes,
		   size_t len)
{
	static const struct npu_request_ops frame_ops = {
		.conclude = conclude_frame, .release = release_frame};
	int ret = npu_conn_connect(group->members[rank], 0);
	struct npu_request *req;

	if (ret && ret != -FI_EAGAIN)
		return ret;
	req = npu_request_new(group->members[rank], &frame_ops);
	if (!req)
		return -FI_ENOMEM;
	req->context = group;
	group->unsent++;
	if (npu_request_alloc_copy(req, sizeof(*header) + len)) {
		npu_request_free(req);
		return -FI_ENOMEM;
	}
	memcpy(req->copy, header, sizeof(*header));
	npu_copy(req->copy + sizeof(*header), bytes, len);
	((struct npu_reply *) req)->frame = (struct npu_frame){
		.word = npu_frame_word(NPU_GROUP, NPU_FRAME_AWAITED,
				       sizeof(*header) + len),
		.tag = group->joined ? group->id : group->name,
		.data = ticket};
	npu_request_queue(req, NPU_Q_REPLY, step_frame);
	return 0;
}

/* Whoever does not hear of it runs out of time instead. */
void npu_group_break(struct group *group, int err, uint32_t culprit)
{
	struct npu_group_header header = {NPU_GROUP_BREAK, group->team.rank,
					  culprit, (uint32_t) -err, 0};

	if (group->error)
		return;
	npu_group_note_failure(group, err, culprit);
	if (!is_root(group)) {
		if (!group->joined)
			header.kind = NPU_GROUP_WITHDRAW;
		send_to(group, ROOT, group->ticket, &header, NULL, 0);
		return;
	}
	for (uint32_t rank = 1; rank < group->team.count; rank++) {
		if (group->joined || group->shares[rank].ticket)
			send_to(group, rank, group->shares[rank].ticket,
				&header, NULL, 0);
	}
}

void npu_group_join(struct group *group, uint64_t id)
{
	if (group->joined)
		return;
	group->joined = true;
	group->id = id;
	npu_hash_insert(&group->groups->joined, &group->by_id, id);
}

/* The root's side. */

void npu_group_take_share(struct group *group, uint32_t rank,
			  const struct share *share)
{
	group->missing += !share->ticket - !group->shares[rank].ticket;
	group->shares[rank] = *share;
	group->shares[rank].has_come = true;
	if (!group->missing)
		npu_wait_signal(&group->groups->wait);
}

void npu_groups_free_early(struct npu_groups *groups, struct early_join *early)
{
	npu_list_remove(&early->entry);
	groups->early_count--;
	npu_conn_put(early->conn);
	free(early);
}

static void take_early_joins(struct group *group)
{
	struct npu_groups *groups = group->groups;
	struct early_join *early;

	npu_list_foreach_safe (early, &groups->early, entry) {
		if (early->name == group->name &&
		    is_member(group, early->rank, early->conn))
			npu_group_take_share(group, early->rank, &early->share);
		else if (!is_gone(early->conn))
			continue;
		npu_groups_free_early(groups, early);
	}
}

/* One that has come and withdrawn was only waiting for another. */
uint32_t npu_group_first_missing(const struct group *group)
{
	uint32_t missing = NPU_NO_RANK;

	for (uint32_t rank = 0; rank < group->team.count; rank++) {
		if (!group->shares[rank].has_come)
			return rank;
		if (!group->shares[rank].ticket && missing == NPU_NO_RANK)
			missing = rank;
	}
	return missing;
}

static uint32_t first_gone(const struct group *group)
{
	for (uint32_t rank = 1; rank < group->team.count; rank++) {
		if (is_gone(group->members[rank]))
			return rank;
	}
	return NPU_NO_RANK;
}

static bool root_can_stop(void *arg)
{
	const struct group *group = arg;

	return group->error || !group->missing || group->lost ||
	       first_gone(group) != NPU_NO_RANK;
}

static bool all_is_sent(void *arg)
{
	return !((const struct group *) arg)->unsent;
}

static void nudge_the_missing(struct group *group)
{
	const struct npu_group_header header = {.kind = NPU_GROUP_NUDGE};
	int ret;

	for (uint32_t rank = 1; rank < group->team.count; rank++) {
		ret = group->shares[rank].ticket ?
			      0 :
			      send_to(group, rank, 0, &header, NULL, 0);
		if (ret)
			note_lost(group, group->members[rank], ret);
	}
}

static int await_shares(struct group *group, uint64_t deadline)
{
	struct npu_wait *wait = &group->groups->wait;

	if (!group->joined &&
	    npu_wait_until(wait,
			   npu_ms_until(npu_min(deadline,
						npu_deadline(NUDGE_AFTER_MS))),
			   root_can_stop, group))
		nudge_the_missing(group);
	return npu_wait_until(wait, npu_ms_until(deadline), root_can_stop,
			      group);
}

static void collect_shares(struct group *group, size_t len, uint64_t deadline)
{
	int ret = await_shares(group, deadline);
	uint32_t gone = first_gone(group);

	if (group->lost)
		npu_group_break(group, group->lost, group->lost_rank);

	if (gone != NPU_NO_RANK)
		npu_group_break(group, group->members[gone]->error, gone);
	if (ret)
		npu_group_break(group, ret,
				ret == -FI_ETIMEDOUT ?
					npu_group_first_missing(group) :
					ROOT);
	for (uint32_t rank = 0; rank < group->team.count && !group->error;
	     rank++) {
		if (group->shares[rank].len == len)
			npu_copy(group->result + rank * len,
				 group->shares[rank].bytes, len);
		else
			npu_group_break(group, -FI_EINVAL, rank);
	}
}

static int answer(struct group *group, uint32_t rank)
{
	struct npu_group_header header = {.kind = NPU_GROUP_RESULT,
					  .rank = rank};
	size_t len;
	int ret;

	do {
		len = npu_min(group->result_len - header.offset,
			      NPU_EAGER_SIZE);
		ret = send_to(group, rank, group->shares[rank].ticket, &header,
			      group->result + header.offset, len);
		header.offset += len;
	} while (!ret && header.offset < group->result_len);
	return ret;
}

static void lead_round(struct group *group, const struct share *mine,
		       uint64_t deadline)
{
	int ret;

	if (!group->joined)
		take_early_joins(group);
	npu_group_take_share(group, ROOT, mine);
	collect_shares(group, mine->len, deadline);
	if (group->error)
		return;
	npu_group_join(group, group->id);
	for (uint32_t rank = 0; rank < group->team.count; rank++) {
		ret = rank == ROOT ? 0 : answer(group, rank);
		if (ret)
			npu_group_break(group, ret, rank);
		npu_group_take_share(group, rank, &(struct share){0});
	}
	group->answered = !group->error;
	/* The caller may make no further call. */
	npu_wait_until(&group->groups->wait, npu_ms_until(deadline),
		       all_is_sent, group);
}

/* The other ranks' side. */

static bool member_can_stop(void *arg)
{
	const struct group *group = arg;

	return group->answered || group->error || is_gone(group->members[ROOT]);
}

static void follow_round(struct group *group, const struct share *mine,
			 uint64_t deadline)
{
	struct npu_group_header header = {
		.kind = group->joined ? NPU_GROUP_GIVE : NPU_GROUP_JOIN,
		.rank = group->team.rank};
	int ret = send_to(group, ROOT, mine->ticket, &header, mine->bytes,
			  mine->len);

	if (!ret)
		ret = npu_wait_until(&group->groups->wait,
				     npu_ms_until(deadline), member_can_stop,
				     group);
	if (!group->answered && !group->error)
		npu_group_break(group, ret ? ret : group->members[ROOT]->error,
				ret == -FI_ETIMEDOUT ? NPU_NO_RANK : ROOT);
}

static int group_allgather(struct npu_team *team, const void *mine, size_t len,
			   void *all, uint64_t deadline)
{
	struct group *group = group_of(team);
	struct npu_groups *groups = group->groups;
	struct share share = {.ticket = ++groups->last_ticket, .len = len};

	/* A break or a withdrawal may be waiting. */
	npu_worker_progress(group->worker);
	if (group->error)
		return group->error;
	npu_copy(share.bytes, mine, len);
	group->ticket = share.ticket;
	group->result = all;
	group->result_len = len * team->count;
	group->answered = false;
	npu_list_append(&groups->active, &group->entry);
	if (is_root(group))
		lead_round(group, &share, deadline);
	else
		follow_round(group, &share, deadline);
	npu_list_remove(&group->entry);
	return group->answered ? 0 : group->error;
}

static int group_barrier(struct npu_team *team, uint64_t deadline)
{
	char nothing = 0;

	return group_allgather(team, &nothing, 0, &nothing, deadline);
}

/* Opening and closing. */

struct npu_groups *npu_groups_of(struct npu_worker *worker)
{
	struct npu_groups *groups =
		npu_worker_state(worker, &npu_group_protocol);

	if (groups->is_open)
		return groups;
	groups->is_open = worker->has_watchers = true;
	npu_wait_init(&groups->wait, worker->domain, FI_WAIT_UNSPEC,
		      &worker->lock);
	/* A rank may need another of our endpoints before it can come. */
	npu_wait_add_domain(&groups->wait);
	npu_list_init(&groups->active);
	npu_list_init(&groups->early);
	return groups;
}

static struct npu_hybm_peer *group_peer(struct npu_team *team, uint32_t rank)
{
	return &group_of(team)->members[rank]->memory;
}

static void group_abort_accesses(struct npu_team *team, uint64_t slice)
{
	npu_unlock(team->lock);
	npu_target_abort(group_of(team)->worker->domain, slice);
	npu_lock(team->lock);
}

static const struct npu_team_ops team_ops = {
	.allgather = group_allgather,
	.barrier = group_barrier,
	.peer = group_peer,
	.abort_accesses = group_abort_accesses,
};

static int add_member(struct group *group, fi_addr_t addr, uint64_t deadline)
{
	uint32_t rank = group->team.count;
	struct npu_conn *conn;
	uint64_t key;
	int ret = npu_conn_await(group->worker, addr, deadline, &conn);

	if (ret)
		return npu_window_fail(ret, "rank %u: %s", rank,
				       ret == -FI_EINVAL ?
					       "its address is not in the AV" :
					       fi_strerror(-ret));
	for (uint32_t other = 0; other < rank; other++) {
		if (group->members[other] == conn)
			return npu_window_fail(
				-FI_EINVAL, "ranks %u and %u are one endpoint",
				other, rank);
	}
	npu_conn_hold(conn);
	group->members[group->team.count++] = conn;
	key = conn->memory.base.addr.id;
	if (key == group->worker->links.ep.addr.id)
		group->team.rank = rank;
	group->name = npu_hash_mix(npu_hash_mix(group->name) + key);
	return 0;
}

static int fill_group(struct group *group, const fi_addr_t *addrs, size_t count,
		      uint64_t deadline)
{
	int ret = 0;

	group->members = calloc(count, sizeof(*group->members));
	if (!group->members)
		return npu_window_fail(-FI_ENOMEM, "out of memory");
	for (size_t i = 0; i < count && !ret; i++)
		ret = add_member(group, addrs[i], deadline);
	if (ret)
		return ret;
	if (group->team.rank == NPU_NO_RANK)
		return npu_window_fail(
			-FI_EINVAL,
			"the group lacks the endpoint's own address");
	if (!is_root(group))
		return 0;
	group->missing = group->team.count;
	group->shares = calloc(count, sizeof(*group->shares));
	ret = group->shares ? npu_random(&group->id, sizeof(group->id)) :
			      -FI_ENOMEM;
	return ret ? npu_window_fail(ret, "%s", fi_strerror(-ret)) : 0;
}

int npu_group_open(struct npu_worker *worker, const fi_addr_t *addrs,
		   size_t count, uint64_t tag, uint64_t deadline,
		   struct npu_team **team)
{
	struct group *group = malloc(sizeof(*group));
	int ret;

	if (!group)
		return npu_window_fail(-FI_ENOMEM, "out of memory");
	*group = (struct group){.team = {.ops = &team_ops,
					 .rank = NPU_NO_RANK,
					 .lock = &worker->lock},
				.worker = worker,
				.groups = npu_groups_of(worker),
				.name = tag};
	group->groups->count++;
	ret = fill_group(group, addrs, count, deadline);
	if (ret)
		npu_group_close(&group->team);
	else
		*team = &group->team;
	return ret;
}

void npu_group_close(struct npu_team *team)
{
	struct group *group = group_of(team);
	struct npu_groups *groups = group->groups;

	if (group->joined) {
		npu_group_break(group, -FI_ECANCELED, team->rank);
		npu_hash_remove(&groups->joined, &group->by_id);
	}
	for (uint32_t rank = 0; rank < team->count; rank++)
		npu_conn_put(group->members[rank]);
	free(group->members);
	free(group->shares);
	groups->count--;
	group->closed = true;
	if (!group->unsent)
		free(group);
}

int npu_groups_check_closed(struct npu_worker *worker)
{
	struct npu_groups *groups =
		npu_worker_state(worker, &npu_group_protocol);
	size_t count;

	npu_lock(&worker->lock);
	count = groups->count;
	npu_unlock(&worker->lock);
	return count ? NPU_REFUSE(-FI_EBUSY, FI_LOG_EP_CTRL,
				  "the endpoint still has %zu open windows\n",
				  count) :
		       0;
}

static void close_worker(struct npu_worker *worker)
{
	struct npu_groups *groups =
		npu_worker_state(worker, &npu_group_protocol);
	struct early_join *early;

	if (!groups->is_open)
		return;
	npu_list_foreach_safe (early, &groups->early, entry)
		npu_groups_free_early(groups, early);
}

static void free_worker(struct npu_worker *worker)
{
	struct npu_groups *groups =
		npu_worker_state(worker, &npu_group_protocol);

	if (!groups->is_open)
		return;
	npu_hash_destroy(&groups->joined);
	npu_wait_destroy(&groups->wait);
}

struct npu_protocol npu_group_protocol = {
	.frames =
		(const struct npu_frame_ops[]){
			{NPU_GROUP, npu_group_handle_frame, NULL}, {0}},
	.worker_size = sizeof(struct npu_groups),
	.close_worker = close_worker,
	.free_worker = free_worker,
};

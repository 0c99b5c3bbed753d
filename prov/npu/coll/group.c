/* SPDX-License-Identifier: BSD-2-Clause OR GPL-2.0-only */
/* A group's life, the order of its segments, and how a failure spreads. */
#include "coll/group_state.h"
#include "core/conn_av.h"
#include <stdlib.h>

/* A collective. Its request is bare, as a connection's failure must not end it
 * while its buffers are in use. The rest is set only if it has to wait. */
struct collective {
	struct npu_request req;
	struct npu_list entry;
	struct npu_collective call;
	size_t begun; /* of its elements */
};

static uint64_t mix_in(uint64_t hash, uint64_t value)
{
	return npu_hash_mix(npu_hash_mix(hash) + value);
}

/* Containers share a kernel, but not always more. Every rank sees the same. */
static uint64_t host_of(const struct npu_addr *addr)
{
	uint64_t ip[2];

	memcpy(ip, addr->ip, sizeof(ip));
	return mix_in(mix_in(addr->host, ip[0]), ip[1]);
}

struct npu_group *npu_group_find(struct npu_worker *worker, uint64_t id)
{
	return npu_hash_get(&npu_groups_of(worker)->by_id, id, struct npu_group,
			    by_id);
}

uint64_t npu_group_id(const struct npu_group *group)
{
	return group->id;
}

const struct npu_layout *npu_group_layout(const struct npu_group *group)
{
	return &group->layout;
}

static NPU_NOINLINE int search_for_rank(const struct npu_group *group,
					fi_addr_t addr)
{
	struct npu_conn *conn = npu_conn_known(group->worker, addr);
	int ret = conn ? 0 : npu_conn_resolve(group->worker, addr, &conn);

	if (ret)
		return ret;
	for (uint32_t rank = 0; rank < group->layout.count; rank++) {
		if (group->members[rank].conn == conn)
			return (int) rank;
	}
	return NPU_REFUSE(-FI_EINVAL, FI_LOG_EP_DATA,
			  "address %llu is not in the group\n",
			  (unsigned long long) addr);
}

/* It looks first where a group of a whole AV has it. */
int npu_group_rank_of(const struct npu_group *group, fi_addr_t addr)
{
	if (addr < group->layout.count &&
	    group->members[addr].conn == npu_conn_known(group->worker, addr))
		return (int) addr;
	return search_for_rank(group, addr);
}

void npu_group_disown_first(struct npu_group *group)
{
	if (!group->base && group->runs[0].ends)
		group->runs[0].ends->callback = NULL;
}

const struct npu_break *npu_group_failure(const struct npu_group *group)
{
	return &group->failure;
}

static struct npu_loc take_scratch(struct npu_plan *plan,
				   struct npu_device *device)
{
	struct npu_run *run = container_of(plan, struct npu_run, plan);

	npu_assert(!run->scratch);
	run->scratch = npu_scratch_take(run->group->worker, device);
	plan->lacks_memory |= !run->scratch;
	return run->scratch ? run->scratch->loc : (struct npu_loc){0};
}

static void enlist(struct npu_group *group, struct npu_conn *const *members)
{
	struct npu_groups *groups = npu_groups_of(group->worker);
	struct npu_name *name = group->name;

	for (uint32_t rank = 0; rank < group->layout.count; rank++) {
		group->members[rank].conn = members[rank];
		npu_conn_hold(members[rank]);
	}
	for (size_t i = 0; i < NPU_RUNS; i++) {
		group->runs[i].group = group;
		group->runs[i].plan.scratch = take_scratch;
		npu_list_init(&group->runs[i].letters);
	}
	npu_list_init(&group->waiting);
	/* Generations wrap, and a group or a withdrawal may outlive a lap. */
	while (npu_group_find(group->worker, name->next))
		name->next = npu_next_generation(name->next);
	group->id = name->next;
	if (npu_name_is_withdrawn(name, group->id))
		name->has_withdrawn = false;
	name->next = npu_next_generation(name->next);
	group->failure.seq = UINT64_MAX;
	npu_hash_insert(&groups->by_id, &group->by_id, group->id);
	npu_list_append(&groups->all, &group->entry);
	group->worker->has_watchers = true;
}

int npu_group_open(struct npu_conn *const *members, uint32_t count,
		   uint64_t salt, struct npu_group **opened)
{
	struct npu_group *group =
		calloc(1, sizeof(*group) + count * sizeof(*group->members));
	uint64_t *hosts = malloc(count * sizeof(*hosts));
	int ret = -FI_ENOMEM;

	if (!group || !hosts)
		goto out;
	for (uint32_t rank = 0; rank < count; rank++) {
		salt = mix_in(salt, npu_conn_addr(members[rank])->id);
		hosts[rank] = host_of(npu_conn_addr(members[rank]));
	}
	group->worker = members[0]->worker;
	/* No id is FI_ADDR_NOTAVAIL. */
	group->name = npu_name_get(group->worker, salt >> 1);
	if (group->name)
		ret = npu_layout_init(&group->layout, count,
				      npu_members_rank(members, count), hosts);
	if (ret)
		goto out;
	enlist(group, members);
	*opened = group;
	group = NULL;
out:
	free(hosts);
	free(group);
	return ret;
}

static void group_free(struct npu_group *group)
{
	for (size_t i = 0; i < NPU_RUNS; i++) {
		npu_letters_destroy(&group->runs[i].letters);
		npu_scratch_give(group->worker, &group->runs[i].scratch);
		npu_scratch_give(group->worker, &group->runs[i].landing);
		free(group->runs[i].plan.tasks);
	}
	npu_layout_destroy(&group->layout);
	npu_list_remove(&group->entry);
	free(group);
}

int npu_break_send(struct npu_conn *conn, uint64_t id, uint32_t rank,
		   const struct npu_break *failure)
{
	int ret = npu_conn_connect(conn, 0);

	if (ret && ret != -FI_EAGAIN)
		return ret;
	return npu_reply(conn,
			 npu_frame_word(NPU_GROUP_BREAK, 0, sizeof(*failure)),
			 id, npu_coll_data(0, rank, 0), failure);
}

int npu_group_tell(struct npu_group *group, uint32_t rank)
{
	struct npu_member *member = &group->members[rank];
	int ret;

	if (member->is_told || rank == group->layout.rank)
		return 0;
	ret = npu_break_send(member->conn, group->id, group->layout.rank,
			     &group->failure);
	member->is_told = !ret;
	return ret;
}

/* They may be waiting for a run that has failed. If it has not, they may have
 * closed the group before it, with nobody left to pass that on. */
static void tell_partners(struct npu_run *run)
{
	for (size_t i = 0; i < run->plan.count; i++) {
		if (run->plan.tasks[i].kind != NPU_TASK_COPY)
			npu_group_tell(run->group, run->plan.tasks[i].peer);
	}
}

/* The partners of the first barrier pass it on, so that all hear soon. */
static void tell_neighbours(struct npu_group *group)
{
	uint32_t rank = group->layout.rank, count = group->layout.count;

	for (uint32_t far = count; far > 1;) {
		far = npu_next_distance(far);
		npu_group_tell(group, (rank + far) % count);
		npu_group_tell(group, (rank + count - far) % count);
	}
}

void npu_group_break(struct npu_group *group, struct npu_break failure)
{
	if (failure.seq >= group->failure.seq)
		return;
	group->failure = failure;
	if (npu_is_withdrawal(&failure))
		npu_name_withdraw(group->name, group->id);
	for (uint32_t rank = 0; rank < group->layout.count; rank++) {
		group->members[rank].is_told = false;
		if (group->members[rank].has_told)
			npu_group_tell(group, rank);
	}
	tell_neighbours(group);
	for (uint64_t seq = group->base; seq < group->started; seq++)
		tell_partners(&group->runs[seq % NPU_RUNS]);
	npu_mail_refuse(group->worker, group->name, group->id,
			npu_max(group->base, failure.seq));
	group->is_due = true;
}

void npu_run_fail(struct npu_run *run, int err, uint32_t culprit)
{
	struct npu_break failure = {run->seq, err, culprit};

	if (npu_run_has_failed(run))
		return;
	if (err == -FI_EINVAL)
		NPU_WARN(FI_LOG_EP_DATA,
			 "ranks %u and %u disagree on a collective: on its "
			 "kind, "
			 "count, datatype, operation or root\n",
			 run->group->layout.rank, culprit);
	else
		NPU_WARN(FI_LOG_EP_DATA,
			 "a collective has failed at rank %u: %s\n", culprit,
			 fi_strerror(-err));
	/* A dial has met a silent host. */
	if (npu_is_withdrawal(&failure))
		failure.err = -FI_EHOSTUNREACH;
	npu_group_break(run->group, failure);
}

void npu_group_hear(struct npu_group *group, const struct npu_conn *conn,
		    const struct npu_frame *frame, const void *payload)
{
	uint32_t rank = npu_coll_sender(frame);
	struct npu_break failure;

	memcpy(&failure, payload, sizeof(failure));
	npu_group_break(group, failure);
	if (rank >= group->layout.count || group->members[rank].conn != conn)
		return;
	group->members[rank].has_told = true;
	if (group->failure.seq < failure.seq)
		npu_group_tell(group, rank);
}

static void open_mail(struct npu_run *run)
{
	struct npu_letter *letter;

	npu_mail_collect(run);
	npu_list_foreach_safe (letter, &run->letters, entry) {
		if (letter->frame.type != NPU_GROUP_BREAK) {
			npu_run_check(run, letter->conn, &letter->frame);
			continue;
		}
		npu_group_hear(run->group, letter->conn, &letter->frame,
			       letter->payload);
		npu_letter_free(letter);
	}
}

static uint32_t signature_of(const struct npu_collective *call)
{
	uint64_t terms = (uint64_t) call->root << 32 | call->kind << 24 |
			 call->datatype << 12 | call->op;

	return (uint32_t) (npu_hash_mix(call->count * 0x9e3779b97f4a7c15ULL +
					terms) >>
			   (64 - NPU_SIGNATURE_BITS));
}

NPU_INLINE bool is_same_loc(const struct npu_loc *a, const struct npu_loc *b)
{
	return a->addr == b->addr && a->device == b->device &&
	       a->desc == b->desc;
}

NPU_INLINE bool is_same_call(const struct npu_collective *a,
			     const struct npu_collective *b)
{
	return a->count == b->count && a->kind == b->kind &&
	       a->datatype == b->datatype && a->op == b->op &&
	       a->root == b->root && is_same_loc(&a->input, &b->input) &&
	       is_same_loc(&a->result, &b->result);
}

/* Scratch memory goes back when the run ends, and a device may lose a way to
 * reduce. */
static void plan_segment(struct npu_run *run, const struct npu_collective *call,
			 size_t first, size_t count)
{
	struct npu_plan *plan = &run->plan;

	run->call = *call;
	run->signature = signature_of(call);
	npu_stores_choose(run, first);
	npu_plan_make(plan, &run->group->layout, call, first, count);
	run->is_reusable = count == call->count && !run->scratch &&
			   !plan->device && !plan->lacks_memory;
}

/* ends is the collective's request if this is its last segment. */
NPU_INLINE void begin_segment(struct npu_group *group,
			      const struct npu_collective *call, size_t first,
			      size_t count, struct npu_request *ends)
{
	struct npu_run *run = &group->runs[group->started % NPU_RUNS];

	run->seq = group->started++;
	/* Programs repeat their collectives, step after step. */
	if (!run->is_reusable || !is_same_call(&run->call, call))
		plan_segment(run, call, first, count);
	run->data = npu_coll_data(run->seq, group->layout.rank, run->signature);
	run->open = run->end = run->pending = 0;
	run->ends = ends;
	if (npu_unlikely(run->plan.lacks_memory))
		npu_run_fail(run, -FI_ENOMEM, group->layout.rank);
	if (npu_unlikely(group->failure.err))
		tell_partners(run);
	if (npu_unlikely(!npu_list_empty(&group->name->mailboxes)))
		open_mail(run);
}

static NPU_NOINLINE void begin_waiting_segment(struct npu_group *group)
{
	struct collective *self =
		npu_list_first(&group->waiting, struct collective, entry);
	const struct npu_collective *call = &self->call;
	size_t first = self->begun,
	       count = npu_min(npu_segment_count(call, &group->layout),
			       call->count - first);

	self->begun += count;
	if (self->begun == call->count) {
		npu_list_remove(&self->entry);
		group->waiting_count--;
	}
	begin_segment(group, call, first, count,
		      self->begun == call->count ? &self->req : NULL);
}

NPU_INLINE void end_segment(struct npu_group *group, struct npu_run *run)
{
	struct npu_request *ends = run->ends;

	if (npu_unlikely(run->scratch || run->landing)) {
		npu_scratch_give(group->worker, &run->scratch);
		npu_scratch_give(group->worker, &run->landing);
	}
	group->base++;
	run->ends = NULL;
	if (!ends)
		return;
	if (npu_unlikely(run->chooser))
		npu_stores_stop_clock(run, npu_now_ns());
	npu_groups_of(group->worker)->has_just_ended = true;
	npu_request_end_bare(ends, group->members[group->layout.rank].conn,
			     npu_run_has_failed(run) ? group->failure.err : 0);
}

/* Fails the run if it waits for that connection, or for a member that is lost.
 */
static void fail_if_awaited(struct npu_run *run, const struct npu_conn *conn,
			    int err)
{
	const struct npu_member *member;
	const struct npu_task *task;

	for (size_t i = run->open; i < run->end; i++) {
		task = &run->plan.tasks[i];
		member = &run->group->members[task->peer];
		if (task->is_open && (member->err || member->conn == conn))
			npu_run_fail(run, member->err ?: err, task->peer);
	}
}

/* Returns whether it is over. */
NPU_INLINE bool move_on(struct npu_run *run)
{
	while (!run->pending && run->end < run->plan.count &&
	       !npu_run_has_failed(run))
		npu_run_start_round(run);
	if (npu_unlikely(run->group->has_lost_member))
		fail_if_awaited(run, NULL, 0);
	if (run->pending && !npu_run_has_failed(run))
		return false;
	if (npu_unlikely(!npu_list_empty(&run->letters)))
		npu_letters_refuse(&run->letters);
	return !run->requests;
}

static bool may_begin_segment(const struct npu_group *group)
{
	uint64_t running = group->started - group->base;
	const struct npu_run *last =
		&group->runs[(group->started - 1) % NPU_RUNS];

	if (running && last->plan.runs_alone &&
	    group->members[!group->layout.rank].conn->settled_tx)
		return false;
	return running < NPU_RUNS;
}

static void advance(struct npu_group *group)
{
	struct npu_run *run;

	for (uint64_t seq = group->base;; seq++) {
		if (seq == group->started) {
			if (npu_list_empty(&group->waiting) ||
			    !may_begin_segment(group))
				return;
			begin_waiting_segment(group);
		}
		run = &group->runs[seq % NPU_RUNS];
		if (move_on(run) && seq == group->base)
			end_segment(group, run);
	}
}

void npu_group_leave(struct npu_group *group)
{
	while (group->depth == 1 && group->is_due && !group->worker->closing) {
		group->is_due = false;
		advance(group);
	}
	if (--group->depth || npu_likely(!group->is_closed) ||
	    group->base != group->started || !npu_list_empty(&group->waiting))
		return;
	for (uint32_t rank = 0; rank < group->layout.count; rank++)
		npu_conn_put(group->members[rank].conn);
	group_free(group);
}

void npu_group_close(struct npu_group *group)
{
	npu_group_enter(group);
	npu_group_break(group, (struct npu_break){group->base, -FI_ECANCELED,
						  group->layout.rank});
	npu_hash_remove(&npu_groups_of(group->worker)->by_id, &group->by_id);
	group->is_closed = true;
	npu_group_leave(group);
}

/* Only in the first round is a silent partner known to be late itself. */
void npu_group_time_out(struct npu_group *group)
{
	struct npu_run *run = &group->runs[group->base % NPU_RUNS];
	struct npu_break failure = {group->base, -FI_ETIMEDOUT, NPU_NO_MEMBER};
	const struct npu_task *task = run->plan.tasks;

	for (size_t i = 0; group->base < group->started && i < run->end; i++) {
		if (task[i].is_open)
			failure.culprit = task[i].peer;
		if (task[i].ends_round && task[i].kind != NPU_TASK_COPY)
			break;
	}
	npu_group_enter(group);
	npu_group_break(group, failure);
	npu_group_leave(group);
}

int npu_group_start(struct npu_group *group, const struct npu_collective *call,
		    uint64_t flags, void *context, npu_callback *callback)
{
	struct collective *self;

	if (group->waiting_count >= group->worker->tx_size)
		return -FI_EAGAIN;
	self = npu_request_new_bare(group->worker,
				    flags | FI_COLLECTIVE | FI_SEND, context,
				    callback);
	if (!self)
		return -FI_ENOMEM;
	npu_group_enter(group);
	if (npu_likely(!group->waiting_count &&
		       group->started - group->base < NPU_RUNS &&
		       npu_segment_count(call, &group->layout) ==
			       call->count)) {
		begin_segment(group, call, 0, call->count, &self->req);
	} else {
		self->call = *call;
		self->begun = 0;
		npu_list_append(&group->waiting, &self->entry);
		group->waiting_count++;
	}
	npu_group_leave(group);
	return 0;
}

/* All that it has sent in the group has come. */
void npu_group_lose_member(struct npu_group *group, const struct npu_conn *conn,
			   int err)
{
	for (uint32_t rank = 0; rank < group->layout.count; rank++) {
		if (group->members[rank].conn != conn)
			continue;
		group->members[rank].err = group->members[rank].err ?: err;
		group->has_lost_member = true;
	}
}

/* A break that was queued for it has been dropped. */
static void forget_telling(struct npu_group *group, const struct npu_conn *conn)
{
	for (uint32_t rank = 0;
	     group->failure.err && rank < group->layout.count; rank++) {
		if (group->members[rank].conn == conn)
			group->members[rank].is_told = false;
	}
}

/* A member may leave once it has done its part, so only a wait for it fails. */
static void peer_gone(struct npu_conn *conn, int err)
{
	struct npu_group *group;

	npu_list_foreach_safe (group, &npu_groups_of(conn->worker)->all,
			       entry) {
		npu_group_enter(group);
		forget_telling(group, conn);
		/* It may come back, but messages may be missing then. */
		if (conn->error)
			npu_group_lose_member(group, conn, err);
		for (uint64_t seq = group->base; seq < group->started; seq++)
			fail_if_awaited(&group->runs[seq % NPU_RUNS], conn,
					err);
		npu_group_leave(group);
	}
}

static void init_worker(struct npu_worker *worker)
{
	struct npu_groups *groups = npu_groups_of(worker);

	npu_list_init(&groups->all);
	npu_list_init(&groups->all_names);
	npu_list_init(&groups->idle_scratch);
}

static void close_worker(struct npu_worker *worker)
{
	struct collective *collective;
	struct npu_group *group;

	npu_list_foreach (group, &npu_groups_of(worker)->all, entry) {
		while ((collective = npu_list_pop(&group->waiting,
						  struct collective, entry)))
			npu_request_free_bare(worker, &collective->req);
		group->waiting_count = 0;
		for (size_t i = 0; i < NPU_RUNS; i++) {
			if (group->runs[i].ends)
				npu_request_free_bare(worker,
						      group->runs[i].ends);
			group->runs[i].ends = NULL;
		}
	}
}

/* Groups that are left were closed while they had requests under way. */
static void free_worker(struct npu_worker *worker)
{
	struct npu_groups *groups = npu_groups_of(worker);
	struct npu_group *group;

	npu_list_foreach_safe (group, &groups->all, entry)
		group_free(group);
	npu_hash_destroy(&groups->by_id);
	npu_mail_destroy(groups);
	npu_scratch_destroy(groups);
}

struct npu_protocol npu_group_protocol = {
	.frames = npu_group_frames,
	.request_size = sizeof(struct collective),
	.worker_size = sizeof(struct npu_groups),
	.init_worker = init_worker,
	.close_worker = close_worker,
	.free_worker = free_worker,
	.peer_gone = peer_gone,
};

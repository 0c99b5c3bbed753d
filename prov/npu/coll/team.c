/* SPDX-License-Identifier: BSD-2-Clause OR GPL-2.0-only */
#include "coll/team.h"
#include "core/conn.h"
#include "core/progress.h"
#include "proto/access.h"
#include "util/copy.h"
#include "util/system.h"
#include <stdlib.h>

/* Keeps a window's tag apart from the groups that applications join. */
#define SALT 0x77696e646f77ULL

struct worker_state {
	size_t count;
	bool has_wait;
	struct npu_wait wait;
	struct npu_list abandoned;
};

struct team {
	struct npu_team team;
	struct npu_worker *worker;
	struct npu_conn **members;
	uint64_t tag;
	struct npu_group *group; /* NULL until the first vote */
};

/* A collective with a buffer of its own, as a peer may still be reading that
 * after a time-out. */
struct round {
	struct npu_list entry; /* once it is abandoned */
	bool has_ended;
	int err;
	uint64_t words[];
};

static struct worker_state *state_of(const struct npu_worker *worker)
{
	return npu_worker_state(worker, &npu_team_protocol);
}

static struct team *team_of(struct npu_team *team)
{
	return container_of(team, struct team, team);
}

static int round_ended(struct npu_worker *worker,
		       const struct npu_completion *completion)
{
	struct round *round = completion->entry.op_context;

	round->has_ended = true;
	round->err = completion->fault ? completion->fault->err : 0;
	npu_wait_signal(&state_of(worker)->wait);
	if (!npu_list_empty(&round->entry)) {
		npu_list_remove(&round->entry);
		free(round);
	}
	return 0;
}

static bool has_ended(void *round)
{
	return ((struct round *) round)->has_ended;
}

/* On count words from each rank. The result is written only on success. */
static int run(struct team *self, enum fi_collective_op kind, enum fi_op op,
	       const uint64_t *mine, size_t count, uint64_t *result,
	       uint64_t deadline)
{
	struct worker_state *state = state_of(self->worker);
	bool gathers = kind == FI_ALLGATHER;
	size_t len = count * sizeof(*mine),
	       whole = gathers ? len * self->team.count : len;
	struct round *round = calloc(1, sizeof(*round) + whole);
	struct npu_collective call = {.kind = kind,
				      .datatype = FI_UINT64,
				      .op = op,
				      .size = sizeof(*mine),
				      .count = count};
	int ret;

	self->team.culprit = NPU_NO_RANK;
	if (!round)
		return -FI_ENOMEM;
	npu_list_init(&round->entry);
	call.result.addr = (char *) round->words;
	call.input.addr =
		call.result.addr + (gathers ? len * self->team.rank : 0);
	npu_copy(call.input.addr, mine, len);
	ret = npu_group_start(self->group, &call, 0, round, round_ended);
	if (!ret && npu_wait_until(&state->wait, npu_ms_until(deadline),
				   has_ended, round))
		npu_group_time_out(self->group);
	if (!ret && (round->err || !round->has_ended)) {
		ret = npu_group_failure(self->group)->err ?: round->err;
		self->team.culprit = npu_group_failure(self->group)->culprit;
		if (!round->has_ended) {
			npu_list_append(&state->abandoned, &round->entry);
			return ret;
		}
	}
	if (!ret)
		npu_copy(result, round->words, whole);
	free(round);
	return ret;
}

/*
 * Only a barrier shows who is late: in an all-reduce, a silent partner may be
 * waiting for another. The operation keeps this barrier from passing for the
 * window's own.
 */
static int vote(struct team *self, uint64_t *words, size_t count,
		uint64_t deadline)
{
	int ret = run(self, FI_BARRIER, FI_MAX, NULL, 0, NULL, deadline);

	if (ret)
		return ret;
	ret = run(self, FI_ALLREDUCE, FI_MAX, words, count, words, deadline);
	if (ret == -FI_ETIMEDOUT)
		self->team.culprit = NPU_NO_RANK;
	return ret;
}

/*
 * A rank that gives up in the first barrier may try again, so the others wait
 * for it in the next group. Its part in that barrier may have got through, but
 * none in the all-reduce that follows.
 */
static int meet(struct team *self, uint64_t *words, size_t count,
		uint64_t deadline)
{
	uint32_t first_missed = NPU_NO_RANK, missed;
	int ret;

	do {
		if (self->group)
			npu_group_close(self->group);
		self->group = NULL;
		npu_worker_progress(self->worker);
		ret = npu_group_open(self->members, self->team.count,
				     npu_hash_mix(self->tag) ^ SALT,
				     &self->group);
		if (ret)
			return ret;
		ret = vote(self, words, count, deadline);
		/* Those that gave up did so for the one that was missed first.
		 */
		missed = self->team.culprit;
		if (first_missed == NPU_NO_RANK && missed != self->team.rank)
			first_missed = missed;
	} while (ret == -FI_ETIMEDOUT && !npu_group_failure(self->group)->seq &&
		 npu_ms_until(deadline));
	if (ret == -FI_ETIMEDOUT)
		self->team.culprit = first_missed;
	return ret;
}

static int team_vote(struct npu_team *team, uint64_t *words, size_t count,
		     uint64_t deadline)
{
	struct team *self = team_of(team);

	return (self->group ? vote : meet)(self, words, count, deadline);
}

static int team_allgather(struct npu_team *team, const uint64_t *mine,
			  size_t count, uint64_t *all, uint64_t deadline)
{
	return run(team_of(team), FI_ALLGATHER, FI_NOOP, mine, count, all,
		   deadline);
}

static int team_barrier(struct npu_team *team, uint64_t deadline)
{
	return run(team_of(team), FI_BARRIER, FI_NOOP, NULL, 0, NULL, deadline);
}

static struct npu_hybm_peer *team_peer(struct npu_team *team, uint32_t rank)
{
	return &team_of(team)->members[rank]->memory;
}

static void team_abort_accesses(struct npu_team *team, uint64_t slice)
{
	npu_unlock(team->lock);
	npu_target_abort(team_of(team)->worker->domain, slice);
	npu_lock(team->lock);
}

static const struct npu_team_ops team_ops = {
	.vote = team_vote,
	.allgather = team_allgather,
	.barrier = team_barrier,
	.peer = team_peer,
	.abort_accesses = team_abort_accesses,
};

static int blame_address(int err, uint32_t rank)
{
	if (err == -FI_EALREADY)
		return npu_window_fail(-FI_EINVAL,
				       "rank %u and another are one endpoint",
				       rank);
	return npu_window_fail(err, "rank %u: %s", rank,
			       err == -FI_EINVAL ?
				       "its address is not in the AV" :
				       fi_strerror(-err));
}

int npu_team_open(struct npu_worker *worker, const fi_addr_t *addrs,
		  size_t count, uint64_t tag, uint64_t deadline,
		  struct npu_team **team)
{
	struct worker_state *state = state_of(worker);
	struct team *self = malloc(sizeof(*self));
	uint32_t culprit;
	int ret;

	if (!self)
		return npu_window_fail(-FI_ENOMEM, "out of memory");
	*self = (struct team){.team = {.ops = &team_ops,
				       .count = (uint32_t) count,
				       .lock = &worker->lock,
				       .culprit = NPU_NO_RANK},
			      .worker = worker,
			      .tag = tag};
	ret = npu_members_resolve(worker, addrs, self->team.count, deadline,
				  &self->members, &culprit);
	if (ret) {
		free(self);
		return blame_address(ret, culprit);
	}
	state->count++;
	self->team.rank = npu_members_rank(self->members, self->team.count);
	if (self->team.rank == NPU_NO_MEMBER) {
		npu_team_close(&self->team);
		return npu_window_fail(
			-FI_EINVAL,
			"the group lacks the endpoint's own address");
	}
	if (!state->has_wait) {
		state->has_wait = true;
		npu_list_init(&state->abandoned);
		npu_wait_init(&state->wait, worker->domain, FI_WAIT_UNSPEC,
			      &worker->lock);
		/* A rank may need another of our endpoints before it can come.
		 */
		npu_wait_add_domain(&state->wait);
	}
	*team = &self->team;
	return 0;
}

void npu_team_close(struct npu_team *team)
{
	struct team *self = team_of(team);

	if (self->group)
		npu_group_close(self->group);
	npu_members_free(self->members, team->count);
	state_of(self->worker)->count--;
	free(self);
}

int npu_teams_check_closed(struct npu_worker *worker)
{
	size_t count;

	npu_lock(&worker->lock);
	count = state_of(worker)->count;
	npu_unlock(&worker->lock);
	return count ? NPU_REFUSE(-FI_EBUSY, FI_LOG_EP_CTRL,
				  "the endpoint still has %zu open windows\n",
				  count) :
		       0;
}

static void free_worker(struct npu_worker *worker)
{
	struct worker_state *state = state_of(worker);
	struct round *round;

	if (!state->has_wait)
		return;
	npu_list_foreach_safe (round, &state->abandoned, entry)
		free(round);
	npu_wait_destroy(&state->wait);
}

struct npu_protocol npu_team_protocol = {
	.worker_size = sizeof(struct worker_state),
	.free_worker = free_worker,
};

/* SPDX-License-Identifier: BSD-2-Clause OR GPL-2.0-only */
#include "collective.h"
#include "comm.h"
#include <limits.h>
#include <stdlib.h>

struct role role_in(struct call *call, MPI_Comm comm, int root)
{
	struct role role = {0};
	int is_inter = 0;

	call->comm = comm;
	if (comm == MPI_COMM_NULL)
		return role;
	REAL(Comm_rank, comm, &role.rank);
	REAL(Comm_size, comm, &role.size);
	REAL(Comm_test_inter, comm, &is_inter);
	comm_learn_rank(comm);
	role.peers = role.size;
	if (is_inter)
		REAL(Comm_remote_size, comm, &role.peers);
	role.is_root = root == (is_inter ? MPI_ROOT : role.rank);
	role.is_member =
		!is_inter || (root != MPI_ROOT && root != MPI_PROC_NULL);
	return role;
}

void count_neighbours(struct call *call, MPI_Comm comm, int *sources,
		      int *destinations)
{
	int rank = role_in(call, comm, 0).rank, topology = MPI_UNDEFINED,
	    is_weighted;

	*sources = *destinations = 0;
	if (comm != MPI_COMM_NULL)
		REAL(Topo_test, comm, &topology);
	if (topology == MPI_CART) {
		REAL(Cartdim_get, comm, sources);
		*destinations = *sources *= 2;
	} else if (topology == MPI_GRAPH) {
		REAL(Graph_neighbors_count, comm, rank, sources);
		*destinations = *sources;
	} else if (topology == MPI_DIST_GRAPH) {
		REAL(Dist_graph_neighbors_count, comm, sources, destinations,
		     &is_weighted);
	}
}

bool is_short(MPI_Count count, MPI_Datatype type)
{
	return is_known_short(count, type) ||
	       (size_t) count * type_learn_size(type) < SERVED_MIN;
}

bool are_short(struct numbers counts, MPI_Datatype type, MPI_Comm comm)
{
	int size = comm == MPI_COMM_NULL ? 0 : comm_learn_size(comm);

	return (size_t) sum_of(counts, size) * type_learn_size(type) <
	       SERVED_MIN * (size_t) size;
}

static char *pack_on_host(struct call *call, struct buffer buffer,
			  unsigned int flags)
{
	struct stage *stage = call_add_stage(
		call,
		stage_pack_host(buffer, flags, call->form != FORM_BLOCKING));

	return stage ? stage->memory : NULL;
}

/* The provider takes bytes in a row, so even host buffers may be packed. */
static char *in_a_row(struct call *call, struct buffer buffer, int blocks,
		      unsigned int flags)
{
	size_t size = size_of(1, buffer.type);
	bool mpi_can_pack = buffer.count > 0 && size && size <= INT_MAX &&
			    is_host(buffer.addr);
	struct layout layout;
	struct stage *stage;
	char *addr;

	buffer.count *= blocks;
	if (mpi_can_pack && has_gaps(buffer.count, buffer.type))
		return pack_on_host(call, buffer, flags);
	if (!call_lay_out(call, &layout, buffer))
		return NULL;
	if (layout_is_contiguous(&layout) && !(flags & STAGE_APART)) {
		addr = (char *) layout.runs->addr;
		layout_free(&layout);
		return addr;
	}
	if (mpi_can_pack) {
		layout_free(&layout);
		return pack_on_host(call, buffer, flags);
	}
	stage = call_add_stage(call, stage_pack(&layout, flags, true));
	return stage ? stage->memory : NULL;
}

/* A persistent call keeps it, for each start to post. */
static void submit(struct call *call, const struct collective *collective)
{
	struct record *record = call->record;
	struct collective *kept;

	if (call->err)
		return;
	if (call->form != FORM_PERSISTENT) {
		collective_post(collective, &record->batch);
		return;
	}
	kept = reallocarray(record->collectives,
			    (size_t) record->collective_count + 1,
			    sizeof(*kept));
	call_check(call, kept ? 0 : -FI_ENOMEM);
	if (!kept)
		return;
	kept[record->collective_count++] = *collective;
	record->collectives = kept;
}

static void serve_copy(struct call *call, const struct role *role,
		       const struct served *served, struct collective copy)
{
	bool is_in_place = served->input.addr == MPI_IN_PLACE;
	bool is_gather = served->kind == FI_ALLGATHER;

	copy.count = size_of(served->result.count, served->result.type);
	copy.datatype = FI_UINT8;
	if (served->kind == FI_BROADCAST) {
		copy.result = in_a_row(call, served->result, 1,
				       role->is_root ? STAGE_IN : STAGE_OUT);
	} else if (is_in_place) {
		copy.result =
			in_a_row(call, served->result, role->size, BOTH_WAYS);
		copy.input = (char *) copy.result +
			     (is_gather ? (size_t) role->rank * copy.count : 0);
	} else {
		copy.result =
			in_a_row(call, served->result, role->size, STAGE_OUT);
		copy.input = in_a_row(call, served->input,
				      is_gather ? 1 : role->size, STAGE_IN);
	}
	submit(call, &copy);
}

/* Blocks that differ are one reduction each. In place, the first may still be
 * going out as this rank's comes in. */
static void scatter_unevenly(struct call *call, const struct role *role,
			     const struct served *served,
			     const fi_addr_t *members, struct collective sum)
{
	struct buffer mine = {served->result.addr,
			      number_at(served->counts, role->rank),
			      served->result.type};

	sum.kind = FI_REDUCE;
	sum.result = in_a_row(
		call, mine, 1,
		STAGE_OUT | (sum.input == mine.addr ? STAGE_APART : 0));
	for (int rank = 0; rank < role->size; rank++) {
		sum.count = (size_t) number_at(served->counts, rank);
		sum.root = members[rank];
		submit(call, &sum);
		sum.input = (const char *) sum.input +
			    size_of((MPI_Count) sum.count, mine.type);
	}
}

/* In place, a reduce-scatter's result lies on the first block. The provider
 * writes each part of it only once that part of all blocks has gone. */
static void serve_reduction(struct call *call, const struct role *role,
			    const struct served *served,
			    const fi_addr_t *members, struct collective sum)
{
	sum.result = served->result.addr;
	sum.input = served->input.addr == MPI_IN_PLACE ? sum.result :
							 served->input.addr;
	sum.count = (size_t) served->result.count;
	if (served->counts.at)
		scatter_unevenly(call, role, served, members, sum);
	else
		submit(call, &sum);
}

/* Blocks that are all alike need no counts. */
static size_t settle_counts(struct served *served, int size)
{
	MPI_Count sum = sum_of(served->counts, size);
	bool is_even = true;

	if (!served->counts.at)
		return size_of(served->result.count, served->result.type);
	for (int rank = 0; rank < size; rank++)
		is_even &= number_at(served->counts, rank) * size == sum;
	served->result.count = sum / size;
	if (is_even)
		served->counts.at = NULL;
	return size_of(served->result.count, served->result.type);
}

bool serve(struct call *call, const struct role *role, struct served served)
{
	struct fi_collective_attr attr = {0};
	bool reduces = served.op != MPI_OP_NULL;
	struct collective collective;
	struct comm_group group;

	if (role->size < 2 || served.root < 0 || served.root >= role->size ||
	    settle_counts(&served, role->size) < SERVED_MIN)
		return false;
	if (reduces &&
	    (!find_datatype(served.result.type, &attr.datatype) ||
	     !find_op(served.op, &attr.op) ||
	     !is_standard_reduction(served.result.type, attr.datatype,
				    attr.op) ||
	     fi_query_collective(fabric.domain, served.kind, &attr, 0)))
		return false;
	if (!comm_join(call, &group))
		return false;
	call->is_served = true;
	if (call->err)
		return true;
	collective = (struct collective){.kind = served.kind,
					 .group = group.addr,
					 .root = group.members[served.root],
					 .datatype = attr.datatype,
					 .op = attr.op};
	if (reduces)
		serve_reduction(call, role, &served, group.members, collective);
	else
		serve_copy(call, role, &served, collective);
	return true;
}

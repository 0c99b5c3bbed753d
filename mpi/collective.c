/* SPDX-License-Identifier: BSD-2-Clause OR GPL-2.0-only */
#include "collective.h"
#include "comm.h"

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

MPI_Count sum_of(struct numbers counts, int count)
{
	MPI_Count sum = 0;

	for (int i = 0; counts.at && i < count; i++)
		sum += number_at(counts, i);
	return sum;
}

/* The provider takes bytes in a row, so even host buffers may be packed. */
static char *in_a_row(struct call *call, struct buffer buffer, int blocks,
		      unsigned int flags, bool needs_copy)
{
	struct layout layout;
	struct stage *stage;
	char *addr;

	buffer.count *= blocks;
	if (!call_lay_out(call, &layout, buffer))
		return NULL;
	if (layout_is_contiguous(&layout) && !needs_copy) {
		addr = (char *) layout.runs->addr;
		layout_free(&layout);
		return addr;
	}
	stage = call_add_stage(call, stage_pack(&layout, flags, true));
	return stage ? stage->memory : NULL;
}

static void serve_copy(struct call *call, const struct role *role,
		       const struct served *served,
		       const struct comm_group *group)
{
	size_t len = size_of(served->result.count, served->result.type);
	bool is_in_place = served->input.addr == MPI_IN_PLACE;
	struct batch *batch = &call->record->batch;
	char *input, *result;

	if (served->kind == FI_BROADCAST) {
		result = in_a_row(call, served->result, 1,
				  role->is_root ? STAGE_IN : STAGE_OUT, false);
		if (!call->err)
			POST(batch, fi_broadcast(fabric.ep, result, len, NULL,
						 group->addr,
						 group->members[served->root],
						 FI_UINT8, 0, batch));
		return;
	}
	result = in_a_row(call, served->result, role->size,
			  STAGE_OUT | (is_in_place ? STAGE_IN : 0), false);
	input = is_in_place ?
			result :
			in_a_row(call, served->input,
				 served->kind == FI_ALLTOALL ? role->size : 1,
				 STAGE_IN, false);
	if (call->err)
		return;
	if (served->kind == FI_ALLTOALL)
		POST(batch, fi_alltoall(fabric.ep, input, len, NULL, result,
					NULL, group->addr, FI_UINT8, 0, batch));
	else
		POST(batch,
		     fi_allgather(fabric.ep,
				  input + (is_in_place ?
						   (size_t) role->rank * len :
						   0),
				  len, NULL, result, NULL, group->addr,
				  FI_UINT8, 0, batch));
}

/* Blocks that differ are one reduction each. In place, the first may still be
 * going out as this rank's comes in. */
static void scatter_unevenly(struct call *call, const struct role *role,
			     const struct served *served,
			     const struct comm_group *group, const char *input,
			     enum fi_datatype datatype, enum fi_op op)
{
	struct buffer mine = {served->result.addr,
			      number_at(served->counts, role->rank),
			      served->result.type};
	char *result = in_a_row(call, mine, 1, STAGE_OUT, input == mine.addr);
	struct batch *batch = &call->record->batch;
	MPI_Count count;

	for (int rank = 0; rank < role->size && !call->err; rank++) {
		count = number_at(served->counts, rank);
		POST(batch,
		     fi_reduce(fabric.ep, input, (size_t) count, NULL, result,
			       NULL, group->addr, group->members[rank],
			       datatype, op, 0, batch));
		input += size_of(count, mine.type);
	}
}

/* In place, a reduce-scatter's result lies on the first block. The provider
 * writes each part of it only once that part of all blocks has gone. */
static void serve_reduction(struct call *call, const struct role *role,
			    const struct served *served,
			    const struct comm_group *group,
			    enum fi_datatype datatype, enum fi_op op)
{
	void *result = served->result.addr,
	     *input = served->input.addr == MPI_IN_PLACE ? result :
							   served->input.addr;
	size_t count = (size_t) served->result.count;
	struct batch *batch = &call->record->batch;

	if (served->counts.at)
		scatter_unevenly(call, role, served, group, input, datatype,
				 op);
	else if (served->kind == FI_REDUCE)
		POST(batch,
		     fi_reduce(fabric.ep, input, count, NULL, result, NULL,
			       group->addr, group->members[served->root],
			       datatype, op, 0, batch));
	else if (served->kind == FI_ALLREDUCE)
		POST(batch,
		     fi_allreduce(fabric.ep, input, count, NULL, result, NULL,
				  group->addr, datatype, op, 0, batch));
	else
		POST(batch, fi_reduce_scatter(fabric.ep, input, count, NULL,
					      result, NULL, group->addr,
					      datatype, op, 0, batch));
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
	struct comm_group group;

	if (call->form == FORM_PERSISTENT || role->size < 2 ||
	    served.root < 0 || served.root >= role->size ||
	    settle_counts(&served, role->size) < SERVED_MIN)
		return false;
	if (reduces &&
	    (!find_datatype(served.result.type, &attr.datatype) ||
	     !find_op(served.op, &attr.op) ||
	     fi_query_collective(fabric.domain, served.kind, &attr, 0)))
		return false;
	if (!comm_join(call, &group))
		return false;
	call->is_served = true;
	if (!call->err && reduces)
		serve_reduction(call, role, &served, &group, attr.datatype,
				attr.op);
	else if (!call->err)
		serve_copy(call, role, &served, &group);
	return true;
}

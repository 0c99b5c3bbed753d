/* SPDX-License-Identifier: BSD-2-Clause OR GPL-2.0-only */
/*
 * Collectives. The long ones go to the provider, wherever their buffers are, as
 * no rank knows what memory the others have. The rest get mirrors.
 */
#ifndef NPU_MPI_COLLECTIVE_H
#define NPU_MPI_COLLECTIVE_H

#include "call.h"

#define SERVED_MIN ((size_t) 32 << 10)

static inline bool is_short(MPI_Count count, MPI_Datatype type)
{
	return likely(size_of(count, type) < SERVED_MIN);
}

/* What a rank of a communicator does in a collective. */
struct role {
	int rank;
	int size;
	int peers; /* the ranks that it exchanges blocks with */
	bool is_root;
	bool is_member; /* of those that give to the root, or get from it */
};

struct role role_in(struct call *call, MPI_Comm comm, int root);
/* How many neighbours it receives from, and sends to. */
void count_neighbours(struct call *call, MPI_Comm comm, int *sources,
		      int *destinations);

/* A collective that the provider may have. Counts are for one block. */
struct served {
	enum fi_collective_op kind;
	struct buffer input;
	struct buffer result;
	MPI_Op op;
	int root;
	struct numbers counts; /* of a reduce-scatter whose blocks differ */
};

/* Returns false, on every rank, if it is left to the MPI. */
bool serve(struct call *call, const struct role *role, struct served served);

MPI_Count sum_of(struct numbers counts, int count);

#endif /* NPU_MPI_COLLECTIVE_H */

/* SPDX-License-Identifier: BSD-2-Clause OR GPL-2.0-only */
/*
 * Collectives. The long ones go to the provider, wherever their buffers are, as
 * no rank knows what memory the others have. The rest get mirrors.
 */
#ifndef NPU_MPI_COLLECTIVE_H
#define NPU_MPI_COLLECTIVE_H

#include "call.h"
#include "size.h"

#define SERVED_MIN ((size_t) 32 << 10)

static inline MPI_Count sum_of(struct numbers counts, int count)
{
	MPI_Count sum = 0;

	for (int i = 0; counts.at && i < count; i++)
		sum += number_at(counts, i);
	return sum;
}

/*
 * Whether a block is too short for the provider, or a reduce-scatter's blocks
 * are on average. The first two make no call, and are false if they cannot
 * tell.
 */
static inline bool is_known_short(MPI_Count count, MPI_Datatype type)
{
	uint64_t size = known_size((uintptr_t) type);

	/* One branch, as SERVED_MIN is a power of two below SIZE_CAP. */
	return likely(((uint64_t) count * size | size) < SERVED_MIN);
}

static inline bool are_known_short(struct numbers counts, MPI_Datatype type,
				   MPI_Comm comm)
{
	uint64_t size = known_size((uintptr_t) type),
		 ranks = known_size((uintptr_t) comm);

	return likely(size < SIZE_CAP && ranks < SIZE_CAP &&
		      (uint64_t) sum_of(counts, (int) ranks) * size <
			      SERVED_MIN * ranks);
}

/* What only the root uses is often NULL elsewhere, as MPI_BOTTOM is. */
static inline bool is_known_off_root(MPI_Comm comm, int root)
{
	uint64_t rank = known_size(fact_of(comm, FACT_RANK));

	return rank < SIZE_CAP && rank != (uint64_t) root;
}

bool is_short(MPI_Count count, MPI_Datatype type);
bool are_short(struct numbers counts, MPI_Datatype type, MPI_Comm comm);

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

#endif /* NPU_MPI_COLLECTIVE_H */

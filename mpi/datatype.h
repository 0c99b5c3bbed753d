/* SPDX-License-Identifier: BSD-2-Clause OR GPL-2.0-only */
/* Datatypes: the bytes that they select, and libfabric's names for them. */
#ifndef NPU_MPI_DATATYPE_H
#define NPU_MPI_DATATYPE_H

#include "table.h"
#include <rdma/fi_domain.h>

/* count pieces of len bytes, which start stride apart. */
struct run {
	intptr_t addr;
	size_t len;
	size_t count;
	intptr_t stride;
};

/* Bytes in the order in which MPI packs them. It starts zeroed. */
struct layout {
	struct run *runs;
	size_t count;
	size_t capacity;
	size_t len;
	MPI_Datatype basic; /* one of those that it is made of */
	bool is_mixed; /* it is made of others too */
	bool has_failed; /* for lack of memory */
};

/* Appends count elements of a type at an address, or at an offset. */
void layout_add(struct layout *layout, intptr_t addr, MPI_Count count,
		MPI_Datatype type);
void layout_free(struct layout *layout);

static inline bool layout_is_contiguous(const struct layout *layout)
{
	return layout->count == 1 && layout->runs->count == 1;
}

/* Of one that has bytes: its lowest address, and the one after its highest. */
void layout_bounds(const struct layout *layout, intptr_t *low, intptr_t *high);

/* A place in a layout. It starts zeroed but for that. */
struct cursor {
	const struct layout *layout;
	size_t run;
	size_t offset; /* among the run's bytes */
};

void cursor_skip(struct cursor *cursor, size_t len);
/* How many bytes are in a row from there on, and where. 0 at the end. */
size_t cursor_peek(const struct cursor *cursor, intptr_t *addr);

static inline size_t size_of(MPI_Count count, MPI_Datatype type)
{
	MPI_Count size = 0;

	if (count > 0 && type != MPI_DATATYPE_NULL)
		REAL(Type_size_x, type, &size);
	return (size_t) (count * size);
}

/* The size of one, which it remembers. The program must hold the handle, and so
 * free it through us. */
size_t type_learn_size(MPI_Datatype type);

MPI_Count extent_of(MPI_Datatype type);
/* Costs no layout. Bytes without gaps may still be out of order. */
bool has_gaps(MPI_Count count, MPI_Datatype type);

/* False if libfabric has no such basic type or operation. */
bool find_datatype(MPI_Datatype type, enum fi_datatype *found);
bool find_op(MPI_Op op, enum fi_op *found);
/* Of what those two have found. The rest are for the MPI to accept or refuse.
 */
bool is_standard_reduction(MPI_Datatype type, enum fi_datatype datatype,
			   enum fi_op op);

#endif /* NPU_MPI_DATATYPE_H */

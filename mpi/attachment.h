/* SPDX-License-Identifier: BSD-2-Clause OR GPL-2.0-only */
/*
 * Device memory in dynamic windows. Each rank keeps a table of what it has
 * attached, which an origin reads to learn whether an access is the provider's.
 */
#ifndef NPU_MPI_ATTACHMENT_H
#define NPU_MPI_ATTACHMENT_H

#include "window.h"

/* These give the MPI a word of host memory in its place. */
void prepare_attachment(struct call *call, void *base, MPI_Aint size);
void prepare_detachment(struct call *call, const void *base);

/* Finds device memory of that rank's which holds one of a layout's pieces. */
bool attachment_find(struct call *call, const struct window *window, int rank,
		     const struct layout *layout, struct region *found);

#endif /* NPU_MPI_ATTACHMENT_H */

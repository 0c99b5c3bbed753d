/* SPDX-License-Identifier: BSD-2-Clause OR GPL-2.0-only */
/*
 * Requests that the program has freed while the layer has work left for them.
 * An orphan that is owed something, such as a receive's data, must end before
 * any call shows that it has come. The others only hold memory, and can wait.
 */
#ifndef NPU_MPI_ORPHAN_H
#define NPU_MPI_ORPHAN_H

#include "record.h"

extern HIDDEN atomic_uint owed_orphans;

static inline bool no_orphan_is_owed(void)
{
	return likely(
		!atomic_load_explicit(&owed_orphans, memory_order_relaxed));
}

/* Takes over the record and its request. */
void orphan_adopt(struct record *record);

void orphans_test_owed(void);

/* Ends those that are owed something, and have completed. */
static inline void orphans_reap(void)
{
	if (!no_orphan_is_owed())
		orphans_test_owed();
}

/* The same, and now and then the others too. */
void orphans_visit(void);
/* Ends all that have completed. With awaits, all of that communicator's. */
void orphans_release(MPI_Comm comm, bool awaits);
/* Leaves the rest to the MPI, which is about to end, or to end a session. */
void orphans_abandon(bool is_the_end);

#endif /* NPU_MPI_ORPHAN_H */

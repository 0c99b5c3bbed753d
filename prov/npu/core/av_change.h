/* SPDX-License-Identifier: BSD-2-Clause OR GPL-2.0-only */
/*
 * Changes to an AV, and how all who use it learn of them: its workers and, if
 * it has a name, its other holders.
 *
 * Each holder of a named AV keeps a whole table of its own, so that data calls
 * are the same as with any other. A thread copies the others' changes into it,
 * and whoever makes a change waits for those threads.
 */
#ifndef NPU_CORE_AV_CHANGE_H
#define NPU_CORE_AV_CHANGE_H

#include "core/av.h"

/* Makes a new AV a holder of attr->name, and fills in a map_addr of NULL. These
 * two need no lock. */
int npu_av_share(struct npu_av *av, struct fi_av_attr *attr);
void npu_av_unshare(struct npu_av *av);

/* Changes go between these two, which take and release the domain's lock. */
int npu_av_change_begin(struct npu_av *av);
void npu_av_change_end(struct npu_av *av);
/* Announces what npu_av_insert or npu_av_remove has done. */
void npu_av_inserted(struct npu_av *av, const struct npu_av_entry *entry);
void npu_av_removed(struct npu_av *av, const struct npu_av_entry *entry);

#endif /* NPU_CORE_AV_CHANGE_H */

/* SPDX-License-Identifier: BSD-2-Clause OR GPL-2.0-only */
/* Callers: accepted connections whose request has not arrived yet. All need the
 * lock. */
#ifndef NPU_CTL_SERVE_H
#define NPU_CTL_SERVE_H

#include "ctl/ctl.h"

void npu_callers_accept(struct npu_ctl *ctl, int listener, bool local);
void npu_callers_read(struct npu_ctl *ctl, int sock);
void npu_callers_expire(struct npu_ctl *ctl);
void npu_callers_drop(struct npu_ctl *ctl);

#endif /* NPU_CTL_SERVE_H */

/* SPDX-License-Identifier: BSD-2-Clause OR GPL-2.0-only */
/* The calls' side of fi_trigger(3). The caller holds no lock. */
#ifndef NPU_API_TRIGGER_H
#define NPU_API_TRIGGER_H

#include "api/ep.h"
#include "core/trigger.h"
#include "proto/initiator.h"
#include <rdma/fi_trigger.h>

/*
 * Posts any operation for a call that has FI_TRIGGER. The caller sets the
 * trigger's ops and flags, and its callback to NULL for npu_report. It may have
 * started by the time this returns. After an error it is still the caller's.
 */
int npu_ep_trigger(struct npu_ep *ep, struct npu_trigger *trigger,
		   struct fi_triggered_context *context);

/* For calls that have been checked. work is NULL unless it is deferred work. */
int npu_trigger_send(struct npu_ep *ep, const struct npu_buf *buf, uint64_t tag,
		     const struct npu_transmit *transmit,
		     const struct fi_deferred_work *work);
int npu_trigger_access(struct npu_ep *ep, const struct npu_access *access,
		       const struct fi_deferred_work *work);
int npu_trigger_recv(struct npu_ep *ep, const struct fi_msg_tagged *msg,
		     uint64_t flags, const struct fi_deferred_work *work);

/* The calls that check deferred work, each beside those of its kind. kind is
 * FI_MSG or FI_TAGGED. */
int npu_defer_send(struct fid_ep *ep, const struct fi_msg_tagged *msg,
		   uint64_t flags, uint64_t kind,
		   const struct fi_deferred_work *work);
int npu_defer_recv(struct fid_ep *ep, const struct fi_msg_tagged *msg,
		   uint64_t flags, uint64_t kind,
		   const struct fi_deferred_work *work);
int npu_defer_rma(const struct fi_deferred_work *work);
int npu_defer_atomic(const struct fi_deferred_work *work);

/* An endpoint's fi_control, in alias.c: npu_ep_control, FI_ALIAS, and
 * FI_TRIGGER as a default flag. */
int npu_alias_control(struct fid *ep, int command, void *arg);
/* The domain's fi_control: the deferred work queue. */
int npu_work_control(struct fid *domain, int command, void *arg);

#endif /* NPU_API_TRIGGER_H */

/* SPDX-License-Identifier: BSD-2-Clause OR GPL-2.0-only */
#include "api/nosys.h"
#include "core/onstream.h"
#include "core/trigger.h"
#include <sched.h>
#include <stdlib.h>

static struct npu_fi_cntr *cntr_of(struct fid *fid)
{
	return container_of(fid, struct npu_fi_cntr, fid.fid);
}

int npu_cntr_share(struct npu_cntr *cntr)
{
	struct npu_ctl *ctl = cntr->wait.domain->ctl;
	int index = cntr->remote_index ? (int) cntr->remote_index :
					 npu_ctl_counter_take(ctl);

	if (index < 0)
		return NPU_REFUSE(index, FI_LOG_CNTR,
				  "a domain has room for %d counters of remote "
				  "accesses\n",
				  NPU_CTLSEG_COUNTERS - 1);
	cntr->remote_index = (uint32_t) index;
	cntr->wait.remote_sleepers = &ctl->ctlseg->counters[index].sleepers;
	npu_wait_signal(&cntr->wait);
	npu_triggers_wake(cntr);
	return 0;
}

static uint64_t look(struct fid_cntr *fid, bool at_errors)
{
	struct npu_fi_cntr *cntr = cntr_of(&fid->fid);
	uint64_t value, errors;
	bool is_idle;
	int events;

	npu_lock(&cntr->core.wait.lock);
	events = npu_wait_progress(&cntr->core.wait);
	value = npu_cntr_total(&cntr->core);
	/* Whoever has seen a value may count on its triggers having started. */
	if (npu_unlikely(cntr->core.trigger_count))
		npu_triggers_fire(&cntr->core);
	is_idle = npu_wait_polled(&cntr->core.wait,
				  events || value != cntr->value_seen);
	errors = npu_cntr_errors(&cntr->core);
	if (at_errors)
		cntr->errors_seen = errors;
	else
		cntr->value_seen = value;
	npu_unlock(&cntr->core.wait.lock);
	if (npu_unlikely(is_idle))
		sched_yield();
	return at_errors ? errors : value;
}

static uint64_t cntr_read(struct fid_cntr *fid)
{
	return look(fid, false);
}

static uint64_t cntr_readerr(struct fid_cntr *fid)
{
	return look(fid, true);
}

static int change(struct fid_cntr *fid, bool of_errors, bool adding,
		  uint64_t value)
{
	struct npu_fi_cntr *cntr = cntr_of(&fid->fid);

	npu_lock(&cntr->core.wait.lock);
	npu_cntr_change(&cntr->core, of_errors, adding, value);
	/* Errors that come after a reset are new. */
	cntr->errors_seen = npu_min(cntr->errors_seen, cntr->core.errors);
	npu_unlock(&cntr->core.wait.lock);
	return 0;
}

static int cntr_add(struct fid_cntr *fid, uint64_t value)
{
	return change(fid, false, true, value);
}

static int cntr_set(struct fid_cntr *fid, uint64_t value)
{
	return change(fid, false, false, value);
}

static int cntr_adderr(struct fid_cntr *fid, uint64_t value)
{
	return change(fid, true, true, value);
}

static int cntr_seterr(struct fid_cntr *fid, uint64_t value)
{
	return change(fid, true, false, value);
}

struct awaited {
	struct npu_fi_cntr *cntr;
	uint64_t threshold;
	uint64_t errors;
};

static bool is_reached(void *arg)
{
	const struct awaited *awaited = arg;

	return npu_cntr_total(&awaited->cntr->core) >= awaited->threshold ||
	       npu_cntr_errors(&awaited->cntr->core) != awaited->errors;
}

/* An error that came before the call ends it too, once: the operation that it
 * waits for may be that one. */
static int cntr_wait(struct fid_cntr *fid, uint64_t threshold, int timeout)
{
	struct npu_fi_cntr *cntr = cntr_of(&fid->fid);
	struct awaited awaited = {cntr, threshold, 0};
	int ret;

	npu_lock(&cntr->core.wait.lock);
	npu_domain_note_poll(cntr->core.wait.domain);
	awaited.errors = cntr->errors_seen;
	ret = npu_wait_until(&cntr->core.wait, timeout, is_reached, &awaited);
	cntr->value_seen = npu_cntr_total(&cntr->core);
	if (npu_unlikely(cntr->core.trigger_count))
		npu_triggers_fire(&cntr->core);
	if (!ret && cntr->value_seen < threshold) {
		cntr->errors_seen = cntr->core.errors;
		ret = -FI_EAVAIL;
	}
	npu_unlock(&cntr->core.wait.lock);
	return ret;
}

static bool has_changed(void *arg)
{
	struct npu_fi_cntr *cntr = arg;
	uint64_t value = npu_cntr_total(&cntr->core);
	uint64_t errors = npu_cntr_errors(&cntr->core);

	return value + errors != cntr->sum_tried &&
	       (value != cntr->value_seen || errors != cntr->errors_seen);
}

int npu_cntr_trywait(struct fid *fid)
{
	struct npu_fi_cntr *cntr = cntr_of(fid);
	uint64_t sum;
	int ret;

	npu_lock(&cntr->core.wait.lock);
	sum = npu_cntr_total(&cntr->core) + npu_cntr_errors(&cntr->core);
	ret = npu_wait_try(&cntr->core.wait, has_changed, cntr);
	cntr->sum_tried = sum;
	npu_unlock(&cntr->core.wait.lock);
	return ret;
}

static int cntr_control(struct fid *fid, int command, void *arg)
{
	return npu_wait_control(&cntr_of(fid)->core.wait, fid, command, arg);
}

static int cntr_close(struct fid *fid)
{
	struct npu_fi_cntr *cntr = cntr_of(fid);
	struct npu_domain *domain = cntr->core.wait.domain;

	if (npu_domain_is_inherited(domain))
		return 0;
	if (cntr->core.users)
		return NPU_REFUSE(-FI_EBUSY, FI_LOG_CNTR,
				  "the counter is still bound to an endpoint "
				  "or a region, or a trigger needs it\n");
	pthread_mutex_lock(&domain->lock);
	npu_list_remove(&cntr->entry);
	npu_list_remove(&cntr->core.stream_entry);
	pthread_mutex_unlock(&domain->lock);
	npu_lock(&cntr->core.wait.lock);
	npu_stream_work_end(&cntr->core);
	npu_triggers_forget(&cntr->core);
	npu_unlock(&cntr->core.wait.lock);
	npu_wait_destroy(&cntr->core.wait);
	if (cntr->core.remote_index)
		npu_ctl_counter_give(domain->ctl, cntr->core.remote_index);
	free(cntr);
	npu_domain_around(domain)->users--;
	return 0;
}

static struct fi_ops cntr_fid_ops = {
	.size = sizeof(struct fi_ops),
	.close = cntr_close,
	.bind = npu_no_bind,
	.control = cntr_control,
	.ops_open = npu_no_ops_open,
};

static struct fi_ops_cntr cntr_ops = {
	.size = sizeof(struct fi_ops_cntr),
	.read = cntr_read,
	.readerr = cntr_readerr,
	.add = cntr_add,
	.set = cntr_set,
	.wait = cntr_wait,
	.adderr = cntr_adderr,
	.seterr = cntr_seterr,
};

int npu_cntr_open(struct fid_domain *fid, struct fi_cntr_attr *attr,
		  struct fid_cntr **opened, void *context)
{
	enum fi_wait_obj kind = attr ? attr->wait_obj : FI_WAIT_NONE;
	struct npu_fi_domain *domain = npu_domain_of(fid);
	struct npu_fi_cntr *cntr;
	int ret;

	if (attr && (attr->events != FI_CNTR_EVENTS_COMP || attr->flags))
		return npu_nosys(
			"a counter with flags, or of anything but completions");
	if (npu_wait_obj_check(kind))
		return -FI_ENOSYS;
	cntr = npu_alloc_apart(sizeof(*cntr));
	if (!cntr)
		return -FI_ENOMEM;
	cntr->fid = (struct fid_cntr){{FI_CLASS_CNTR, context, &cntr_fid_ops},
				      &cntr_ops};
	ret = npu_wait_init(&cntr->core.wait, &domain->core, kind, NULL);
	if (ret) {
		free(cntr);
		return ret;
	}
	npu_list_init(&cntr->core.waiting[0]);
	npu_list_init(&cntr->core.waiting[1]);
	npu_list_init(&cntr->core.due);
	npu_list_init(&cntr->core.watches);
	npu_list_init(&cntr->core.stream_adds);
	npu_list_init(&cntr->core.stream_holds);
	npu_list_init(&cntr->core.stream_entry);
	pthread_mutex_lock(&domain->core.lock);
	npu_list_append(&domain->cntrs, &cntr->entry);
	pthread_mutex_unlock(&domain->core.lock);
	domain->users++;
	*opened = &cntr->fid;
	return 0;
}

/* SPDX-License-Identifier: BSD-2-Clause OR GPL-2.0-only */
/* The calls of fi_ext_npu.h that join counters to the application's streams. */
#include "core/onstream.h"
#include "api/objects.h"
#include "core/trigger.h"
#include <stdlib.h>

#define REFUSE(err, ...) NPU_REFUSE(err, FI_LOG_CNTR, __VA_ARGS__)

static struct npu_fi_cntr *cntr_of(struct fid_cntr *fid)
{
	return container_of(fid, struct npu_fi_cntr, fid);
}

static int refuse_stream(const struct npu_fault *fault)
{
	return REFUSE(fault->err, "cannot queue that on the stream: %s\n",
		      fault->text);
}

static int find_device(struct fid_cntr *fid, void *stream,
		       struct npu_device **device)
{
	struct npu_domain *domain;
	struct npu_fault fault;

	if (!fid || fid->fid.fclass != FI_CLASS_CNTR)
		return REFUSE(-FI_EINVAL, "cntr is not a counter\n");
	domain = cntr_of(fid)->core.wait.domain;
	if (npu_domain_is_inherited(domain))
		return REFUSE(-FI_EOPBADSTATE,
			      "a forked child cannot use its parent's "
			      "counter\n");
	*device = npu_devices_current(domain->devices);
	if (!*device)
		return REFUSE(-FI_ENODEV,
			      "the calling thread has no current context on "
			      "an NPU that the provider can use\n");
	return (*device)->ops->signal->check(stream, &fault) ?
		       refuse_stream(&fault) :
		       0;
}

/*
 * The counter may belong to no endpoint, so the domain serves it. Whoever waits
 * for it may poll nothing else, so it drives the whole domain.
 */
static void enlist(struct npu_cntr *cntr)
{
	struct npu_domain *domain = cntr->wait.domain;

	if (cntr->is_on_streams)
		return;
	pthread_mutex_lock(&domain->lock);
	npu_lock(&cntr->wait.lock);
	if (!cntr->is_on_streams)
		npu_list_append(&domain->stream_cntrs, &cntr->stream_entry);
	npu_wait_add_domain(&cntr->wait);
	cntr->is_on_streams = true;
	npu_unlock(&cntr->wait.lock);
	pthread_mutex_unlock(&domain->lock);
}

/* Sleepers have set no timer, and taken no seat, for the new work. */
static void wake_sleepers(struct npu_cntr *cntr)
{
	npu_triggers_wake(cntr);
	npu_wait_signal_domain(cntr->wait.domain);
}

int npu_ext_cntr_add_on_stream(struct fid_cntr *fid, uint64_t value,
			       void *stream)
{
	struct npu_stream_add *add;
	struct npu_device *device;
	struct npu_fault fault;
	struct npu_cntr *cntr;
	int ret = find_device(fid, stream, &device);

	if (ret)
		return ret;
	add = calloc(1, sizeof(*add));
	if (!add)
		return -FI_ENOMEM;
	add->value = value;
	if (device->ops->signal->mark(device, stream, &add->mark, &fault)) {
		free(add);
		return refuse_stream(&fault);
	}
	cntr = &cntr_of(fid)->core;
	enlist(cntr);
	npu_lock(&cntr->wait.lock);
	npu_stream_add_post(cntr, add);
	wake_sleepers(cntr);
	npu_unlock(&cntr->wait.lock);
	return 0;
}

static int watch_raiser(struct npu_worker *worker, void *cntr)
{
	npu_triggers_watch_peers(worker, cntr);
	return 0;
}

/* Returns whether the stream has to wait. As in fi_cntr_wait, an error that the
 * application has yet to see ends the wait, since it may be the awaited one. */
static int post_hold(struct npu_fi_cntr *self, struct npu_stream_hold *hold)
{
	struct npu_cntr *cntr = &self->core;
	bool counts_regions = cntr->region_count;
	int ret = counts_regions ? npu_triggers_lock_watched(cntr) : 0;

	if (!counts_regions)
		npu_lock(&cntr->wait.lock);
	ret = ret ?: npu_triggers_watch_bound(cntr);
	hold->is_released = ret || npu_cntr_errors(cntr) > self->errors_seen;
	if (!hold->is_released) {
		npu_stream_hold_post(cntr, hold);
		npu_triggers_fire(cntr);
	}
	if (!hold->is_released) {
		for (size_t i = 0; i < cntr->wait.worker_count; i++)
			watch_raiser(cntr->wait.workers[i], cntr);
		wake_sleepers(cntr);
	}
	ret = ret ?: !hold->is_released;
	npu_unlock(&cntr->wait.lock);
	if (ret > 0 && counts_regions)
		npu_domain_visit(cntr->wait.domain, watch_raiser, cntr);
	return ret;
}

int npu_ext_cntr_wait_on_stream(struct fid_cntr *fid, uint64_t threshold,
				void *stream)
{
	struct npu_stream_hold *hold;
	struct npu_device *device;
	struct npu_fault fault;
	struct npu_cntr *cntr;
	struct npu_gate *gate;
	int ret = find_device(fid, stream, &device);

	if (ret)
		return ret;
	hold = calloc(1, sizeof(*hold));
	if (!hold)
		return -FI_ENOMEM;
	hold->threshold = threshold;
	hold->device = device;
	cntr = &cntr_of(fid)->core;
	enlist(cntr);
	ret = post_hold(cntr_of(fid), hold);
	if (ret <= 0) {
		free(hold);
		return ret;
	}
	ret = device->ops->signal->gate(device, stream, &gate, &fault);
	npu_lock(&cntr->wait.lock);
	npu_stream_hold_settle(cntr, hold, ret ? NULL : gate);
	npu_unlock(&cntr->wait.lock);
	return ret ? refuse_stream(&fault) : 0;
}

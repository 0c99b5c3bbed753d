/* SPDX-License-Identifier: BSD-2-Clause OR GPL-2.0-only */
/* Checks the arguments of window calls, locks, and gives hybm its group. */
#include "api/window.h"
#include "api/ep.h"
#include "coll/team.h"
#include "util/system.h"
#include <stdlib.h>

/* The size of the attributes when they were first released. */
#define ATTR_SIZE_MIN \
	(offsetof(struct fi_npu_window_attr, tag) + sizeof(uint64_t))

struct window {
	struct npu_window core;
	struct npu_worker *worker;
	bool busy; /* a call is under way, and may have dropped the lock */
};

struct context {
	struct npu_kernel_context core;
	struct npu_worker *worker;
};

static struct window *window_of(struct fi_npu_window *view)
{
	return container_of(view, struct window, core.view);
}

static struct context *context_of(struct fi_npu_context *view)
{
	return container_of(view, struct context, core.view);
}

static int null_argument(void)
{
	npu_window_fail(-FI_EINVAL, "an argument is NULL");
	return -FI_EINVAL;
}

static int lock_worker(struct npu_worker *worker)
{
	if (npu_domain_is_inherited(worker->domain))
		return npu_window_fail(-FI_EOPBADSTATE,
				       "the domain is the parent process's");
	npu_lock(&worker->lock);
	return 0;
}

static int refuse_busy(struct npu_worker *worker)
{
	npu_unlock(&worker->lock);
	return npu_window_fail(-FI_EBUSY,
			       "another thread is in a call on the window");
}

static int enter(struct fi_npu_window *view)
{
	int ret = view ? lock_worker(window_of(view)->worker) : null_argument();

	if (ret)
		return ret;
	if (window_of(view)->busy)
		return refuse_busy(window_of(view)->worker);
	window_of(view)->busy = true;
	return 0;
}

static int leave(struct fi_npu_window *view, int ret)
{
	window_of(view)->busy = false;
	npu_unlock(&window_of(view)->worker->lock);
	return ret;
}

/* Instead of leave, once hybm has destroyed its side. */
static int leave_for_good(struct window *window, int ret)
{
	npu_team_close(window->core.team);
	npu_unlock(&window->worker->lock);
	free(window);
	return ret;
}

/* A program built against a later header may not use what we lack. */
static int check_attr(const struct fi_npu_window_attr *attr)
{
	if (attr->size < ATTR_SIZE_MIN)
		return npu_window_fail(-FI_EINVAL,
				       "size is %zu, and not that of struct "
				       "fi_npu_window_attr",
				       attr->size);
	for (size_t at = sizeof(*attr); at < attr->size; at++) {
		if (((const char *) attr)[at])
			return npu_window_fail(-FI_ENOSYS,
					       "an attribute is set that is "
					       "newer than the provider");
	}
	if (!attr->group || !attr->count || attr->count > NPU_GROUP_MAX)
		return npu_window_fail(-FI_EINVAL,
				       "a group has from 1 to %d addresses",
				       NPU_GROUP_MAX);
	return 0;
}

static int create(struct window *window, struct npu_worker *worker,
		  const struct fi_npu_window_attr *attr, bool build,
		  uint64_t deadline)
{
	struct npu_team *team;
	int ret;

	if (!worker->enabled)
		return npu_window_fail(-FI_EOPBADSTATE,
				       "the endpoint is not enabled");
	ret = npu_team_open(worker, attr->group, attr->count, attr->tag,
			    deadline, &team);
	if (ret)
		return ret;
	ret = npu_window_create(&window->core, worker->domain->hybm, team, attr,
				deadline);
	if (!ret && build) {
		ret = npu_window_build(&window->core, deadline);
		if (ret)
			npu_window_dismantle(&window->core);
	}
	if (ret)
		npu_team_close(team);
	return ret;
}

static int open_window(struct fid_ep *fid,
		       const struct fi_npu_window_attr *attr, bool build,
		       int timeout_ms, struct fi_npu_window **view)
{
	int ret = fid && attr && view ? check_attr(attr) : null_argument();
	struct window *window;

	if (ret)
		return ret;
	window = calloc(1, sizeof(*window));
	if (!window)
		return npu_window_fail(-FI_ENOMEM, "out of memory");
	window->worker = npu_ep_of(fid)->worker;
	ret = lock_worker(window->worker);
	if (!ret) {
		ret = create(window, window->worker, attr, build,
			     npu_deadline(timeout_ms));
		npu_unlock(&window->worker->lock);
	}
	if (ret)
		free(window);
	else
		*view = &window->core.view;
	return ret;
}

int npu_ext_window_open(struct fid_ep *ep,
			const struct fi_npu_window_attr *attr, int timeout_ms,
			struct fi_npu_window **view)
{
	return open_window(ep, attr, true, timeout_ms, view);
}

int npu_ext_window_create(struct fid_ep *ep,
			  const struct fi_npu_window_attr *attr, int timeout_ms,
			  struct fi_npu_window **view)
{
	return open_window(ep, attr, false, timeout_ms, view);
}

int npu_ext_window_step(struct fi_npu_window *view,
			enum fi_npu_window_step step, int timeout_ms)
{
	int ret = enter(view);

	if (ret)
		return ret;
	ret = npu_window_step(&window_of(view)->core, step,
			      npu_deadline(timeout_ms));
	return !ret && step == FI_NPU_WINDOW_DESTROY ?
		       leave_for_good(window_of(view), 0) :
		       leave(view, ret);
}

int npu_ext_window_close(struct fi_npu_window *view, int timeout_ms)
{
	struct npu_window *window;
	int ret;

	if (view && npu_domain_is_inherited(window_of(view)->worker->domain))
		return 0;
	ret = enter(view);
	if (ret)
		return ret;
	window = &window_of(view)->core;
	ret = npu_window_check_closable(window);
	if (ret)
		return leave(view, ret);
	ret = npu_window_agree_to_close(window, npu_deadline(timeout_ms));
	npu_window_dismantle(window);
	return leave_for_good(window_of(view), ret);
}

int npu_ext_window_barrier(struct fi_npu_window *view, int timeout_ms)
{
	int ret = enter(view);

	return ret ? ret :
		     leave(view, npu_window_barrier(&window_of(view)->core,
						    npu_deadline(timeout_ms)));
}

int npu_ext_window_alloc(struct fi_npu_window *view, size_t len, size_t align,
			 int timeout_ms, uint64_t *offset)
{
	int ret = offset ? enter(view) : null_argument();

	if (ret)
		return ret;
	return leave(view, npu_window_alloc(&window_of(view)->core, len, align,
					    npu_deadline(timeout_ms), offset));
}

int npu_ext_window_free(struct fi_npu_window *view, uint64_t offset,
			int timeout_ms)
{
	int ret = enter(view);

	if (ret)
		return ret;
	return leave(view, npu_window_free(&window_of(view)->core, offset,
					   npu_deadline(timeout_ms)));
}

/* It changes nothing, so it may come beside another thread's barrier. */
int npu_ext_window_reach(struct fi_npu_window *view, uint32_t rank,
			 uint64_t *engines)
{
	int ret = view && engines ? lock_worker(window_of(view)->worker) :
				    null_argument();

	if (ret)
		return ret;
	ret = npu_window_reach(&window_of(view)->core, rank, engines);
	npu_unlock(&window_of(view)->worker->lock);
	return ret;
}

int npu_ext_window_remove(struct fi_npu_window *view, uint32_t rank)
{
	int ret = enter(view);

	return ret ? ret :
		     leave(view,
			   npu_window_remove(&window_of(view)->core, rank));
}

static struct npu_window *core_of(struct fi_npu_window *view)
{
	return view ? &window_of(view)->core : NULL;
}

static int open_context(struct context *context,
			struct fi_npu_window *on_device,
			struct fi_npu_window *on_host)
{
	struct window *first = window_of(on_device ? on_device : on_host),
		      *second = window_of(on_host ? on_host : on_device);
	struct npu_domain *domain = first->worker->domain;
	int ret;

	if (domain != second->worker->domain)
		return npu_window_fail(-FI_EINVAL,
				       "the windows are of different domains");
	context->worker = first->worker;
	/* One lock is to cover both windows for as long as the context lasts.
	 */
	if (!npu_domain_is_inherited(domain)) {
		pthread_mutex_lock(&domain->lock);
		npu_lock_join(&first->worker->lock, &second->worker->lock);
		pthread_mutex_unlock(&domain->lock);
	}
	ret = lock_worker(context->worker);
	if (ret)
		return ret;
	if (first->busy || second->busy)
		return refuse_busy(context->worker);
	ret = npu_kernel_context_open(&context->core, core_of(on_device),
				      core_of(on_host));
	npu_unlock(&context->worker->lock);
	return ret;
}

int npu_ext_context_open(struct fi_npu_window *on_device,
			 struct fi_npu_window *on_host,
			 struct fi_npu_context **view)
{
	struct context *context;
	int ret;

	if ((!on_device && !on_host) || !view)
		return null_argument();
	context = calloc(1, sizeof(*context));
	if (!context)
		return npu_window_fail(-FI_ENOMEM, "out of memory");
	ret = open_context(context, on_device, on_host);
	if (ret)
		free(context);
	else
		*view = &context->core.view;
	return ret;
}

int npu_ext_context_write(struct fi_npu_context *view, size_t offset,
			  const void *data, size_t len)
{
	int ret =
		view ? lock_worker(context_of(view)->worker) : null_argument();

	if (ret)
		return ret;
	ret = npu_kernel_context_write(&context_of(view)->core, offset, data,
				       len);
	npu_unlock(&context_of(view)->worker->lock);
	return ret;
}

int npu_ext_context_close(struct fi_npu_context *view)
{
	struct context *context;

	if (!view)
		return null_argument();
	context = context_of(view);
	if (npu_domain_is_inherited(context->worker->domain))
		return 0;
	npu_lock(&context->worker->lock);
	npu_kernel_context_close(&context->core);
	npu_unlock(&context->worker->lock);
	free(context);
	return 0;
}

/* SPDX-License-Identifier: BSD-2-Clause OR GPL-2.0-only */
/*
 * The thread behind FI_PROGRESS_AUTO. While the application polls, it only
 * looks in now and then, so that peers need not wake it for every frame.
 */
#include "core/wait.h"
#include "util/system.h"
#include <stdlib.h>
#include <time.h>

#define NAP_MIN_NS (20 * NPU_US)
#define NAP_MAX_NS NPU_MS

struct npu_auto {
	struct npu_wait wait;
	pthread_t thread;
	atomic_bool stopping;
};

static bool should_step_back(void *arg)
{
	struct npu_auto *self = arg;

	return self->stopping || self->wait.domain->is_polled;
}

static void *progress_thread(void *arg)
{
	struct npu_auto *self = arg;
	struct timespec nap = {0};

	npu_lock(&self->wait.lock);
	while (!self->stopping) {
		if (!should_step_back(self)) {
			npu_wait_until(&self->wait, -1, should_step_back, self);
			nap.tv_nsec = 0;
		}
		self->wait.domain->is_polled = false;
		nap.tv_nsec = (long) npu_min(
			(size_t) nap.tv_nsec * 2 + NAP_MIN_NS, NAP_MAX_NS);
		nanosleep(&nap, NULL);
		/* The application may be polling only some of its endpoints. */
		if (npu_wait_progress(&self->wait))
			nap.tv_nsec /= 4;
	}
	npu_unlock(&self->wait.lock);
	return NULL;
}

int npu_auto_start(struct npu_domain *domain)
{
	struct npu_auto *self = calloc(1, sizeof(*self));
	int ret = self ? npu_wait_init(&self->wait, domain, FI_WAIT_FD, NULL) :
			 -FI_ENOMEM;

	if (ret)
		goto free;
	npu_wait_add_domain(&self->wait);
	ret = npu_thread_start(&self->thread, "fi_npu-progress",
			       progress_thread, self);
	if (ret)
		goto destroy;
	domain->auto_progress = self;
	return 0;

destroy:
	npu_wait_destroy(&self->wait);
free:
	free(self);
	return ret;
}

void npu_auto_stop(struct npu_domain *domain)
{
	struct npu_auto *self = domain->auto_progress;

	if (!self)
		return;
	self->stopping = true;
	npu_wait_interrupt(&self->wait);
	pthread_join(self->thread, NULL);
	npu_wait_destroy(&self->wait);
	free(self);
}

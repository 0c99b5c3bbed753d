/* SPDX-License-Identifier: BSD-2-Clause OR GPL-2.0-only */
/*
 * The thread behind FI_PROGRESS_AUTO. While the application polls, it only
 * looks in now and then, so that peers need not wake it for every frame.
 */
#include "npu_wait.h"
#include "util/system.h"
#include <stdlib.h>
#include <time.h>

#define NAP_MIN_NS (20 * NPU_US)
#define NAP_MAX_NS NPU_MS

struct npu_auto {
	struct npu_wait wait;
	pthread_t thread;
	unsigned int polls_seen;
	bool stopping;
};

static bool should_step_back(void *arg)
{
	struct npu_auto *self = arg;

	return self->stopping || self->wait.domain->polls != self->polls_seen;
}

static void *progress_thread(void *arg)
{
	struct npu_auto *self = arg;
	struct npu_domain *domain = self->wait.domain;
	struct timespec nap = {0};

	npu_lock(&domain->lock);
	while (!self->stopping) {
		if (!should_step_back(self)) {
			npu_wait_until(&self->wait, -1, should_step_back, self);
			nap.tv_nsec = 0;
		}
		self->polls_seen = domain->polls;
		nap.tv_nsec = (long) npu_min(
			(size_t) nap.tv_nsec * 2 + NAP_MIN_NS, NAP_MAX_NS);
		npu_unlock(&domain->lock);
		nanosleep(&nap, NULL);
		npu_lock(&domain->lock);
		/* The application may be polling only some of its endpoints. */
		if (npu_wait_progress(&self->wait))
			nap.tv_nsec /= 4;
	}
	npu_unlock(&domain->lock);
	return NULL;
}

int npu_auto_start(struct npu_domain *domain)
{
	struct npu_auto *self = calloc(1, sizeof(*self));
	int ret;

	if (!self)
		return -FI_ENOMEM;
	ret = npu_wait_init(&self->wait, domain, FI_WAIT_FD);
	npu_wait_add_domain(&self->wait);
	if (!ret)
		ret = npu_thread_start(&self->thread, "fi_npu-progress",
				       progress_thread, self);
	if (ret) {
		npu_wait_destroy(&self->wait);
		free(self);
		return ret;
	}
	domain->auto_progress = self;
	return 0;
}

void npu_auto_stop(struct npu_domain *domain)
{
	struct npu_auto *self = domain->auto_progress;

	if (!self)
		return;
	npu_lock(&domain->lock);
	self->stopping = true;
	npu_wait_signal(&self->wait);
	npu_unlock(&domain->lock);
	pthread_join(self->thread, NULL);
	npu_wait_destroy(&self->wait);
	free(self);
}

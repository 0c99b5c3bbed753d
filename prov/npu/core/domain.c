/* SPDX-License-Identifier: BSD-2-Clause OR GPL-2.0-only */
#include "core/worker.h"

/* A domain stays open while it is listed. */
static pthread_mutex_t domains_lock = PTHREAD_MUTEX_INITIALIZER;
static struct npu_list domains = {&domains, &domains};

/* They are the parent's to run, and the lock's holder may not have come along.
 */
static void forget_domains_in_child(void)
{
	pthread_mutex_init(&domains_lock, NULL);
	npu_list_init(&domains);
}

static void install_fork_handler(void)
{
	pthread_atfork(NULL, NULL, forget_domains_in_child);
}

int npu_domain_start(struct npu_domain *domain)
{
	static pthread_once_t once = PTHREAD_ONCE_INIT;
	int ret;

	domain->fork_count = npu_fork_count();
	pthread_mutex_init(&domain->lock, NULL);
	pthread_mutex_init(&domain->waits_lock, NULL);
	npu_list_init(&domain->workers);
	npu_list_init(&domain->stream_cntrs);
	npu_list_init(&domain->waits);
	pthread_once(&once, install_fork_handler);
	pthread_mutex_lock(&domains_lock);
	npu_list_append(&domains, &domain->entry);
	pthread_mutex_unlock(&domains_lock);

	npu_links_prepare(&domain->options);
	ret = npu_ctl_open(&domain->options, &domain->devices->home.id,
			   &domain->ctl);
	if (ret)
		return ret;
	npu_links_serve(domain->ctl);
	return npu_hybm_open(&domain->options, domain->devices, domain->ctl,
			     &domain->hybm);
}

void npu_domain_stop(struct npu_domain *domain)
{
	pthread_mutex_lock(&domains_lock);
	npu_list_remove(&domain->entry);
	pthread_mutex_unlock(&domains_lock);
	if (domain->hybm)
		npu_hybm_close(domain->hybm);
	if (domain->ctl)
		npu_ctl_close(domain->ctl);
	pthread_mutex_destroy(&domain->waits_lock);
	pthread_mutex_destroy(&domain->lock);
}

int npu_domain_visit(struct npu_domain *domain, npu_visitor *visit, void *arg)
{
	struct npu_worker *worker;
	int sum = 0;

	pthread_mutex_lock(&domain->lock);
	npu_list_foreach (worker, &domain->workers, entry) {
		npu_lock(&worker->lock);
		sum += visit(worker, arg);
		npu_unlock(&worker->lock);
	}
	pthread_mutex_unlock(&domain->lock);
	return sum;
}

int npu_domains_visit(npu_visitor *visit, void *arg)
{
	struct npu_domain *domain;
	int sum = 0;

	pthread_mutex_lock(&domains_lock);
	npu_list_foreach (domain, &domains, entry)
		sum += npu_domain_visit(domain, visit, arg);
	pthread_mutex_unlock(&domains_lock);
	return sum;
}

/* Of workers whose locks are joined, the first stands for all. */
void npu_domain_pause(struct npu_domain *domain)
{
	struct npu_worker *worker;

	pthread_mutex_lock(&domain->lock);
	npu_list_foreach (worker, &domain->workers, entry) {
		if (!npu_lock_is_held(&worker->lock))
			npu_lock(&worker->lock);
	}
}

void npu_domain_resume(struct npu_domain *domain)
{
	struct npu_worker *worker;

	npu_list_foreach (worker, &domain->workers, entry) {
		if (npu_lock_is_held(&worker->lock))
			npu_unlock(&worker->lock);
	}
	pthread_mutex_unlock(&domain->lock);
}

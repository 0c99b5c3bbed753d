/* SPDX-License-Identifier: BSD-2-Clause OR GPL-2.0-only */
#include "api/nosys.h"
#include "core/progress.h"
#include <sched.h>
#include <stdio.h>
#include <stdlib.h>

#define DEFAULT_SIZE 65536
/* A reader that always finds entries must still serve its peers. */
#define READS_PER_PROGRESS 32

static struct npu_fi_cq *cq_of(struct fid *fid)
{
	return container_of(fid, struct npu_fi_cq, fid.fid);
}

static uint32_t api_version(struct npu_fi_cq *cq)
{
	return npu_domain_around(cq->core.wait.domain)->fabric->fid.api_version;
}

/* Each format is a prefix of the next. Field by field, as they were just stored
 * that way. */
NPU_INLINE void copy_entry(void *buf, const struct fi_cq_tagged_entry *entry,
			   size_t size)
{
	volatile struct fi_cq_tagged_entry *to = buf;

	to->op_context = entry->op_context;
	if (size < sizeof(struct fi_cq_msg_entry))
		return;
	to->flags = entry->flags;
	to->len = entry->len;
	if (size < sizeof(struct fi_cq_data_entry))
		return;
	to->buf = entry->buf;
	to->data = entry->data;
	if (size == sizeof(*entry))
		to->tag = entry->tag;
}

/* size is cq->entry_size. */
NPU_INLINE ssize_t take_entries(struct npu_fi_cq *cq, char *buf, size_t count,
				fi_addr_t *sources, size_t size)
{
	size_t head = cq->core.head, taken = 0;
	const struct npu_cq_entry *entry;

	if (head == cq->core.tail)
		return -FI_EAGAIN;
	for (; taken < count && head != cq->core.tail;
	     taken++, head++, buf += size) {
		entry = &cq->core.entries[head & cq->core.mask];
		if (npu_unlikely(entry->error))
			break;
		copy_entry(buf, &entry->public, size);
		if (sources)
			sources[taken] = entry->source;
	}
	cq->core.head = head;
	return npu_likely(taken) ||
			       !cq->core.entries[head & cq->core.mask].error ?
		       (ssize_t) taken :
		       -FI_EAVAIL;
}

/* Takes the entry of a CQ that has just one, unless that is an error. */
NPU_INLINE bool take_only_entry(struct npu_fi_cq *cq, void *buf)
{
	const struct npu_cq_entry *entry =
		&cq->core.entries[cq->core.head & cq->core.mask];

	if (npu_unlikely(entry->error))
		return false;
	cq->core.head++;
	if (npu_likely(cq->entry_size == sizeof(entry->public)))
		copy_entry(buf, &entry->public, sizeof(entry->public));
	else
		copy_entry(buf, &entry->public, cq->entry_size);
	return true;
}

static NPU_NOINLINE ssize_t take_and_unlock(struct npu_fi_cq *cq, void *buf,
					    size_t count, fi_addr_t *sources)
{
	ssize_t ret =
		npu_likely(cq->entry_size ==
			   sizeof(struct fi_cq_tagged_entry)) ?
			take_entries(cq, buf, count, sources,
				     sizeof(struct fi_cq_tagged_entry)) :
			take_entries(cq, buf, count, sources, cq->entry_size);

	npu_unlock(&cq->core.wait.lock);
	return ret;
}

/* It drops the lock. */
static NPU_NOINLINE ssize_t read_locked(struct npu_fi_cq *cq, void *buf,
					size_t count, fi_addr_t *sources)
{
	struct npu_wait *wait = &cq->core.wait;
	bool is_idle;
	int events;

	if (npu_cq_count(&cq->core) && count && --cq->reads_left > 0)
		return take_and_unlock(cq, buf, count, sources);
	cq->reads_left = READS_PER_PROGRESS;
	events = npu_likely(wait->worker_count == 1) ?
			 npu_worker_progress(wait->workers[0]) :
			 npu_wait_progress(wait);
	if (!npu_cq_count(&cq->core)) {
		is_idle = npu_wait_polled(wait, events);
		npu_unlock(&wait->lock);
		if (npu_unlikely(is_idle))
			sched_yield();
		return -FI_EAGAIN;
	}
	npu_wait_polled(wait, true);
	if (npu_cq_count(&cq->core) != 1 || !count || sources ||
	    !take_only_entry(cq, buf))
		return take_and_unlock(cq, buf, count, sources);
	npu_unlock(&wait->lock);
	return 1;
}

static NPU_NOINLINE ssize_t cq_readfrom(struct fid_cq *fid, void *buf,
					size_t count, fi_addr_t *sources)
{
	struct npu_fi_cq *cq = cq_of(&fid->fid);

	npu_lock(&cq->core.wait.lock);
	return read_locked(cq, buf, count, sources);
}

/* An operation that completed at once has left one entry, which needs no call
 * to fetch. */
static ssize_t cq_read(struct fid_cq *fid, void *buf, size_t count)
{
	struct npu_fi_cq *cq = cq_of(&fid->fid);
	struct npu_lock_state *lock = npu_trylock(&cq->core.wait.lock);

	if (npu_unlikely(!lock))
		return cq_readfrom(fid, buf, count, NULL);
	if (npu_cq_count(&cq->core) != 1 || npu_unlikely(!count) ||
	    npu_unlikely(--cq->reads_left <= 0) || !take_only_entry(cq, buf))
		return read_locked(cq, buf, count, NULL);
	npu_unlock_biased(lock);
	return 1;
}

/*
 * Some callers leave err_data uninitialised when they expect a routine error,
 * so that is written only if there is more to say. prov_errno is then positive.
 */
static void copy_detail(struct npu_fi_cq *cq, const struct npu_fault *fault,
			struct fi_cq_err_entry *buf)
{
	size_t size = strnlen(fault->text, sizeof(fault->text) - 1) + 1;
	/* Older callers' structs end before err_data_size. */
	bool has_size = FI_VERSION_GE(api_version(cq), FI_VERSION(1, 5));

	if (!fault->code && !fault->text[0]) {
		buf->prov_errno = fault->err;
		if (!has_size || !buf->err_data_size)
			buf->err_data = NULL;
		else
			buf->err_data_size = 0;
		return;
	}
	buf->prov_errno = abs(fault->code ? fault->code : fault->err);
	if (!has_size) {
		buf->err_data = cq->err_data;
	} else if (buf->err_data_size && buf->err_data) {
		size = buf->err_data_size = npu_min(size, buf->err_data_size);
	} else {
		buf->err_data = cq->err_data;
		buf->err_data_size = size;
	}
	memcpy(buf->err_data, fault->text, size - 1);
	((char *) buf->err_data)[size - 1] = '\0';
}

static void copy_error(struct npu_fi_cq *cq, const struct npu_cq_entry *entry,
		       struct fi_cq_err_entry *buf)
{
	const struct npu_fault *fault = &entry->error->fault;

	memcpy(buf, &entry->public, sizeof(entry->public));
	buf->olen = entry->error->olen;
	buf->err = -fault->err;
	copy_detail(cq, fault, buf);
	/* API 1.20 appended src_addr, which the oldest supported headers lack.
	 */
	if (FI_VERSION_GE(api_version(cq), FI_VERSION(1, 20)))
		memcpy((char *) buf +
			       offsetof(struct fi_cq_err_entry, err_data_size) +
			       sizeof(size_t),
		       &entry->source, sizeof(entry->source));
}

static ssize_t cq_readerr(struct fid_cq *fid, struct fi_cq_err_entry *buf,
			  uint64_t flags)
{
	struct npu_fi_cq *cq = cq_of(&fid->fid);
	struct npu_cq_entry *entry;
	ssize_t ret = -FI_EAGAIN;

	npu_lock(&cq->core.wait.lock);
	entry = &cq->core.entries[cq->core.head & cq->core.mask];
	if (npu_cq_count(&cq->core) && entry->error) {
		copy_error(cq, entry, buf);
		free(entry->error);
		cq->core.head++;
		ret = 1;
	}
	npu_unlock(&cq->core.wait.lock);
	return ret;
}

struct awaited {
	struct npu_fi_cq *cq;
	size_t threshold;
	unsigned int signals;
};

static bool cq_is_ready(void *arg)
{
	const struct awaited *awaited = arg;
	struct npu_fi_cq *cq = awaited->cq;

	if (npu_cq_count(&cq->core) >= awaited->threshold ||
	    cq->signals != awaited->signals)
		return true;
	for (size_t at = cq->core.head; at != cq->core.tail; at++) {
		if (cq->core.entries[at & cq->core.mask].error)
			return true;
	}
	return false;
}

static ssize_t cq_sreadfrom(struct fid_cq *fid, void *buf, size_t count,
			    fi_addr_t *sources, const void *cond, int timeout)
{
	struct npu_fi_cq *cq = cq_of(&fid->fid);
	struct awaited awaited = {cq, 1, cq->signals};
	ssize_t ret;

	if (cq->core.wait.kind == FI_WAIT_NONE)
		return NPU_REFUSE(-FI_EINVAL, FI_LOG_CQ,
				  "the CQ has no wait object\n");
	if (cq->has_threshold && cond)
		awaited.threshold =
			npu_max(1, npu_min(npu_min((uintptr_t) cond, count),
					   cq->core.size));
	npu_lock(&cq->core.wait.lock);
	npu_domain_note_poll(cq->core.wait.domain);
	ret = npu_wait_interruptibly(&cq->core.wait,
				     cq->signal_pending ? 0 : timeout,
				     cq_is_ready, &awaited);
	if (!ret || ret == -FI_ETIMEDOUT || ret == -FI_EINTR)
		ret = take_entries(cq, buf, count, sources, cq->entry_size);
	if (ret == -FI_EAGAIN)
		cq->signal_pending = false;
	npu_unlock(&cq->core.wait.lock);
	return ret;
}

static ssize_t cq_sread(struct fid_cq *fid, void *buf, size_t count,
			const void *cond, int timeout)
{
	return cq_sreadfrom(fid, buf, count, NULL, cond, timeout);
}

/* Ends every wait under way; or, if there is none, the next. */
static int cq_signal(struct fid_cq *fid)
{
	struct npu_fi_cq *cq = cq_of(&fid->fid);

	if (cq->core.wait.kind == FI_WAIT_NONE)
		return NPU_REFUSE(-FI_EINVAL, FI_LOG_CQ,
				  "the CQ has no wait object\n");
	cq->signal_pending = true;
	cq->signals++;
	npu_wait_interrupt(&cq->core.wait);
	return 0;
}

int npu_cq_trywait(struct fid *fid)
{
	struct npu_fi_cq *cq = cq_of(fid);
	struct awaited awaited = {cq, 1, cq->signals};
	int ret;

	if (atomic_exchange(&cq->signal_pending, false))
		return -FI_EAGAIN;
	npu_lock(&cq->core.wait.lock);
	ret = npu_wait_try(&cq->core.wait, cq_is_ready, &awaited);
	npu_unlock(&cq->core.wait.lock);
	return ret;
}

static const char *cq_strerror(struct fid_cq *fid, int prov_errno,
			       const void *err_data, char *buf, size_t len)
{
	const char *text =
		prov_errno > 0 && err_data && *(const char *) err_data ?
			err_data :
			fi_strerror(abs(prov_errno));

	if (!buf || !len)
		return text;
	snprintf(buf, len, "%.*s", NPU_FAULT_TEXT - 1, text);
	return buf;
}

static int cq_control(struct fid *fid, int command, void *arg)
{
	return npu_wait_control(&cq_of(fid)->core.wait, fid, command, arg);
}

static int cq_close(struct fid *fid)
{
	struct npu_fi_cq *cq = cq_of(fid);
	struct npu_domain *domain = cq->core.wait.domain;

	if (npu_domain_is_inherited(domain))
		return 0;
	if (cq->core.users)
		return NPU_REFUSE(-FI_EBUSY, FI_LOG_CQ,
				  "the CQ is still bound to an endpoint\n");
	npu_wait_destroy(&cq->core.wait);
	for (; cq->core.head != cq->core.tail; cq->core.head++)
		free(cq->core.entries[cq->core.head & cq->core.mask].error);
	free(cq->core.entries);
	free(cq);
	npu_domain_around(domain)->users--;
	return 0;
}

static struct fi_ops cq_fid_ops = {
	.size = sizeof(struct fi_ops),
	.close = cq_close,
	.bind = npu_no_bind,
	.control = cq_control,
	.ops_open = npu_no_ops_open,
};

static struct fi_ops_cq cq_ops = {
	.size = sizeof(struct fi_ops_cq),
	.read = cq_read,
	.readfrom = cq_readfrom,
	.readerr = cq_readerr,
	.sread = cq_sread,
	.sreadfrom = cq_sreadfrom,
	.signal = cq_signal,
	.strerror = cq_strerror,
};

int npu_cq_open(struct fid_domain *fid, struct fi_cq_attr *attr,
		struct fid_cq **opened, void *context)
{
	static const size_t entry_sizes[] = {
		[FI_CQ_FORMAT_UNSPEC] = sizeof(struct fi_cq_entry),
		[FI_CQ_FORMAT_CONTEXT] = sizeof(struct fi_cq_entry),
		[FI_CQ_FORMAT_MSG] = sizeof(struct fi_cq_msg_entry),
		[FI_CQ_FORMAT_DATA] = sizeof(struct fi_cq_data_entry),
		[FI_CQ_FORMAT_TAGGED] = sizeof(struct fi_cq_tagged_entry),
	};
	struct npu_fi_domain *domain = npu_domain_of(fid);
	struct npu_fi_cq *cq;
	int ret;

	if (!attr || attr->format >= count_of(entry_sizes) ||
	    attr->wait_cond > FI_CQ_COND_THRESHOLD)
		return NPU_REFUSE(-FI_EINVAL, FI_LOG_CQ,
				  "attr is NULL, or has an unknown format or "
				  "wait_cond\n");
	if (attr->flags & ~FI_AFFINITY)
		return npu_nosys("a CQ flag other than FI_AFFINITY");
	if (npu_wait_obj_check(attr->wait_obj))
		return -FI_ENOSYS;
	cq = npu_alloc_apart(sizeof(*cq));
	if (!cq)
		return -FI_ENOMEM;
	cq->fid = (struct fid_cq){{FI_CLASS_CQ, context, &cq_fid_ops}, &cq_ops};
	cq->core.size = attr->size ? attr->size : DEFAULT_SIZE;
	cq->entry_size = entry_sizes[attr->format];
	cq->has_threshold = attr->wait_cond == FI_CQ_COND_THRESHOLD;
	ret = npu_cq_grow(&cq->core) ?
		      -FI_ENOMEM :
		      npu_wait_init(&cq->core.wait, &domain->core,
				    attr->wait_obj, NULL);
	if (ret) {
		free(cq->core.entries);
		free(cq);
		return ret;
	}
	if (attr->format == FI_CQ_FORMAT_UNSPEC)
		attr->format = FI_CQ_FORMAT_CONTEXT;
	domain->users++;
	*opened = &cq->fid;
	return 0;
}

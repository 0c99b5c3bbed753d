/* SPDX-License-Identifier: BSD-2-Clause OR GPL-2.0-only */
/* Event queues. They carry the ends of joins, and what the application writes.
 */
#include "api/nosys.h"
#include "core/progress.h"
#include "util/copy.h"
#include "util/system.h"
#include <poll.h>
#include <sched.h>
#include <stdio.h>
#include <stdlib.h>
#include <sys/eventfd.h>

/* How often a reader that sleeps drives a join. */
#define PROMISE_POLL_MS 1

struct npu_event {
	struct npu_list entry;
	struct fid *about; /* NULL if the application wrote it */
	int err;
	uint32_t type;
	size_t len;
	char data[];
};

struct npu_eq {
	struct fid_eq fid;
	struct npu_fabric *fabric;
	enum fi_wait_obj wait_obj;
	atomic_uint users;
	atomic_uint promises;
	pthread_mutex_t lock;
	struct npu_list events;
	int fd; /* readable while there are events or promises */
};

static struct npu_eq *eq_of(struct fid *fid)
{
	return container_of(fid, struct npu_eq, fid.fid);
}

static void update_fd(struct npu_eq *eq)
{
	eventfd_t count;

	if (eq->fd < 0)
		return;
	if (eq->promises || !npu_list_empty(&eq->events))
		eventfd_write(eq->fd, 1);
	else
		eventfd_read(eq->fd, &count);
}

static void drop(struct npu_eq *eq, struct npu_event *event)
{
	npu_list_remove(&event->entry);
	free(event);
	update_fd(eq);
}

static void post(struct npu_eq *eq, struct npu_event *event)
{
	pthread_mutex_lock(&eq->lock);
	npu_list_append(&eq->events, &event->entry);
	eq->promises -= !!event->about;
	update_fd(eq);
	pthread_mutex_unlock(&eq->lock);
}

/* A join may wait for another endpoint of this very thread. */
static void drive_promises(const struct npu_eq *eq)
{
	if (eq->promises && !npu_domains_visit(npu_progress_visitor, NULL))
		sched_yield();
}

static ssize_t take_event(struct npu_eq *eq, uint32_t *type, void *buf,
			  size_t len, uint64_t flags)
{
	struct npu_event *event =
		npu_list_first(&eq->events, struct npu_event, entry);

	if (npu_list_empty(&eq->events))
		return -FI_EAGAIN;
	if (event->err)
		return -FI_EAVAIL;
	if (len < event->len)
		return -FI_ETOOSMALL;
	*type = event->type;
	len = event->len;
	npu_copy(buf, event->data, len);
	if (!(flags & FI_PEEK))
		drop(eq, event);
	return (ssize_t) len;
}

static ssize_t eq_read(struct fid_eq *fid, uint32_t *type, void *buf,
		       size_t len, uint64_t flags)
{
	struct npu_eq *eq = eq_of(&fid->fid);
	ssize_t ret;

	drive_promises(eq);
	pthread_mutex_lock(&eq->lock);
	ret = take_event(eq, type, buf, len, flags);
	pthread_mutex_unlock(&eq->lock);
	return ret;
}

static ssize_t eq_readerr(struct fid_eq *fid, struct fi_eq_err_entry *buf,
			  uint64_t flags)
{
	struct npu_eq *eq = eq_of(&fid->fid);
	ssize_t ret = -FI_EAGAIN;
	struct npu_event *event;

	pthread_mutex_lock(&eq->lock);
	event = npu_list_first(&eq->events, struct npu_event, entry);
	if (!npu_list_empty(&eq->events) && event->err) {
		memcpy(buf, event->data, event->len);
		buf->err = buf->prov_errno = -event->err;
		/* Older callers' structs end before err_data_size. */
		if (FI_VERSION_GE(eq->fabric->fid.api_version,
				  FI_VERSION(1, 5)) &&
		    buf->err_data_size)
			buf->err_data_size = 0;
		else
			buf->err_data = NULL;
		if (!(flags & FI_PEEK))
			drop(eq, event);
		ret = sizeof(*buf);
	}
	pthread_mutex_unlock(&eq->lock);
	return ret;
}

static struct npu_event *event_new(size_t len)
{
	struct npu_event *event =
		len < NPU_MAX_MSG_SIZE ? calloc(1, sizeof(*event) + len) : NULL;

	if (event)
		event->len = len;
	return event;
}

static ssize_t eq_write(struct fid_eq *fid, uint32_t type, const void *buf,
			size_t len, uint64_t flags)
{
	struct npu_event *event = event_new(len);

	if (!event)
		return -FI_ENOMEM;
	event->type = type;
	npu_copy(event->data, buf, len);
	post(eq_of(&fid->fid), event);
	return (ssize_t) len;
}

/* A thread that sleeps on the EQ must wake, as no other may drive the join. */
struct npu_event *npu_eq_promise(struct fid *fid)
{
	struct npu_event *event = event_new(sizeof(struct fi_eq_entry));
	struct npu_eq *eq = eq_of(fid);

	pthread_mutex_lock(&eq->lock);
	eq->promises += !!event;
	update_fd(eq);
	pthread_mutex_unlock(&eq->lock);
	return event;
}

void npu_eq_fulfil(struct fid *eq, struct npu_event *event, uint32_t type,
		   struct fid *about, int err)
{
	const struct fi_eq_entry entry = {.fid = about,
					  .context = about->context};

	event->about = about;
	event->err = err;
	event->type = type;
	memcpy(event->data, &entry, sizeof(entry));
	post(eq_of(eq), event);
}

void npu_eq_forget(struct fid *fid, struct npu_event *promise,
		   struct fid *about)
{
	struct npu_eq *eq = eq_of(fid);
	struct npu_event *event;

	pthread_mutex_lock(&eq->lock);
	eq->promises -= !!promise;
	free(promise);
	update_fd(eq);
	npu_list_foreach_safe (event, &eq->events, entry) {
		if (event->about == about)
			drop(eq, event);
	}
	pthread_mutex_unlock(&eq->lock);
}

static ssize_t eq_sread(struct fid_eq *fid, uint32_t *type, void *buf,
			size_t len, int timeout, uint64_t flags)
{
	struct pollfd ready = {.fd = eq_of(&fid->fid)->fd, .events = POLLIN};
	uint64_t deadline = npu_deadline(timeout);
	ssize_t ret;

	if (ready.fd < 0)
		return NPU_REFUSE(-FI_EINVAL, FI_LOG_EQ,
				  "the EQ has no wait object\n");
	while ((ret = eq_read(fid, type, buf, len, flags)) == -FI_EAGAIN &&
	       (timeout = npu_ms_until(deadline))) {
		if ((eq_of(&fid->fid)->promises ?
			     poll(NULL, 0, PROMISE_POLL_MS) :
			     poll(&ready, 1, timeout)) < 0 &&
		    errno == EINTR)
			deadline = 0;
	}
	return ret;
}

static const char *eq_strerror(struct fid_eq *fid, int prov_errno,
			       const void *err_data, char *buf, size_t len)
{
	if (!buf || !len)
		return fi_strerror(abs(prov_errno));
	snprintf(buf, len, "%s", fi_strerror(abs(prov_errno)));
	return buf;
}

int npu_eq_trywait(struct fid *fid)
{
	struct npu_eq *eq = eq_of(fid);
	bool empty;

	if (eq->fd < 0)
		return NPU_REFUSE(-FI_EINVAL, FI_LOG_EQ,
				  "the EQ has no wait object\n");
	drive_promises(eq);
	pthread_mutex_lock(&eq->lock);
	empty = !eq->promises && npu_list_empty(&eq->events);
	pthread_mutex_unlock(&eq->lock);
	return empty ? 0 : -FI_EAGAIN;
}

void npu_eq_hold(struct fid *eq)
{
	if (eq)
		eq_of(eq)->users++;
}

void npu_eq_release(struct fid *eq)
{
	if (eq)
		eq_of(eq)->users--;
}

static int eq_control(struct fid *fid, int command, void *arg)
{
	struct npu_eq *eq = eq_of(fid);

	switch (command) {
	case FI_GETWAITOBJ:
		*(enum fi_wait_obj *) arg = eq->wait_obj;
		return 0;
	case FI_GETWAIT:
		if (eq->wait_obj != FI_WAIT_FD)
			return -FI_ENODATA;
		*(int *) arg = eq->fd;
		return 0;
	default:
		return npu_no_control(fid, command, arg);
	}
}

static int eq_close(struct fid *fid)
{
	struct npu_eq *eq = eq_of(fid);
	struct npu_event *event;

	if (eq->users)
		return NPU_REFUSE(-FI_EBUSY, FI_LOG_EQ,
				  "the EQ is still bound\n");
	npu_list_foreach_safe (event, &eq->events, entry)
		free(event);
	npu_fd_close(&eq->fd);
	pthread_mutex_destroy(&eq->lock);
	eq->fabric->users--;
	free(eq);
	return 0;
}

static struct fi_ops eq_fid_ops = {
	.size = sizeof(struct fi_ops),
	.close = eq_close,
	.bind = npu_no_bind,
	.control = eq_control,
	.ops_open = npu_no_ops_open,
};

static struct fi_ops_eq eq_ops = {
	.size = sizeof(struct fi_ops_eq),
	.read = eq_read,
	.readerr = eq_readerr,
	.write = eq_write,
	.sread = eq_sread,
	.strerror = eq_strerror,
};

int npu_eq_open(struct fid_fabric *fabric, struct fi_eq_attr *attr,
		struct fid_eq **opened, void *context)
{
	struct npu_eq *eq;
	int ret, fd = -1;

	if (!attr)
		return NPU_REFUSE(-FI_EINVAL, FI_LOG_EQ, "attr is NULL\n");
	ret = npu_wait_obj_check(attr->wait_obj);
	if (ret)
		return ret;
	if (attr->wait_obj != FI_WAIT_NONE &&
	    (fd = eventfd(0, EFD_CLOEXEC | EFD_NONBLOCK)) < 0)
		return NPU_SYSCALL_ERROR("eventfd");
	eq = calloc(1, sizeof(*eq));
	if (!eq) {
		npu_fd_close(&fd);
		return -FI_ENOMEM;
	}
	eq->fid = (struct fid_eq){{FI_CLASS_EQ, context, &eq_fid_ops}, &eq_ops};
	eq->fabric = container_of(fabric, struct npu_fabric, fid);
	eq->wait_obj =
		attr->wait_obj == FI_WAIT_UNSPEC ? FI_WAIT_FD : attr->wait_obj;
	eq->fd = fd;
	pthread_mutex_init(&eq->lock, NULL);
	npu_list_init(&eq->events);
	eq->fabric->users++;
	*opened = &eq->fid;
	return 0;
}

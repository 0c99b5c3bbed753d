/* SPDX-License-Identifier: BSD-2-Clause OR GPL-2.0-only */
#include "core/av_change.h"
#include "core/av_file.h"
#include "core/conn_av.h"
#include "ctl/named.h"
#include "util/system.h"
#include <fcntl.h>
#include <stdlib.h>

#define LOCK_TIMEOUT_MS 10000
/* A holder that is stopped catches up when it goes on. */
#define PATIENCE_MS 3000
#define RETRY_MS    100

/*
 * Locks on the file's bytes, which the kernel drops at a death. A writer locks
 * the first. Each holder keeps a read lock, its mark, on the byte that stands
 * for the number of changes that it has applied.
 */
#define WRITER_BYTE 0
#define MARK_BYTES  1

struct npu_av_holder {
	struct npu_named named;
	int lock_fd;
	bool is_read_only;
	pthread_t thread;
	atomic_bool stopping;
	/* Holders with a mark below this have been waited for in vain. */
	_Atomic uint64_t oldest_awaited;
	/* Under the domain's lock. */
	struct npu_av_file file;
	uint64_t mark;
};

/* Of an entry that is new, or gone. */
static void tell_workers(struct npu_av *av, const struct npu_av_entry *entry)
{
	struct npu_worker *worker;

	npu_list_foreach (worker, &av->domain->workers, entry) {
		if (worker->av != av)
			continue;
		npu_lock(&worker->lock);
		if (entry->insertions)
			npu_conns_note_insert(worker, entry);
		else
			npu_conns_note_remove(worker, entry);
		npu_unlock(&worker->lock);
	}
}

static int lock_byte(struct npu_av_holder *holder, short type, uint64_t byte)
{
	struct flock lock = {
		.l_type = type, .l_start = (off_t) byte, .l_len = 1};

	if (!fcntl(holder->lock_fd, F_OFD_SETLK, &lock))
		return 0;
	return errno == EAGAIN ? -FI_EAGAIN : NPU_SYSCALL_ERROR("fcntl");
}

static int move_mark(struct npu_av_holder *holder)
{
	int ret;

	if (holder->mark == holder->file.seen)
		return 0;
	ret = lock_byte(holder, F_RDLCK, MARK_BYTES + holder->file.seen);
	if (ret)
		return ret;
	lock_byte(holder, F_UNLCK, MARK_BYTES + holder->mark);
	holder->mark = holder->file.seen;
	return 0;
}

static int apply(const struct npu_av_entry *entry, void *arg)
{
	struct npu_av *av = arg;
	struct npu_av_entry old;
	bool is_there = npu_av_lookup(av, entry->index, &old);
	int ret;

	if (is_there && (!entry->insertions || memcmp(&old.addr, &entry->addr,
						      sizeof(old.addr)) != 0)) {
		old.insertions = 0;
		npu_av_put(av, &old);
		tell_workers(av, &old);
		is_there = false;
	}
	if (!entry->insertions)
		return 0;
	ret = npu_av_put(av, entry);
	if (!ret && !is_there)
		tell_workers(av, entry);
	return ret;
}

static int catch_up(struct npu_av *av)
{
	int ret;

	pthread_mutex_lock(&av->domain->lock);
	ret = npu_av_file_read(&av->holder->file, apply, av);
	if (!ret)
		ret = move_mark(av->holder);
	pthread_mutex_unlock(&av->domain->lock);
	return ret;
}

static void *holder_thread(void *arg)
{
	struct npu_av *av = arg;
	struct npu_av_holder *holder = av->holder;
	int ret = 0;

	while (!holder->stopping) {
		npu_named_wait(&holder->named, ret ? RETRY_MS : -1);
		ret = catch_up(av);
	}
	return NULL;
}

static void drop_holder(struct npu_av *av)
{
	npu_socket_close(av->holder->lock_fd);
	npu_av_file_unmap(&av->holder->file);
	npu_named_close(&av->holder->named);
	free(av->holder);
	av->holder = NULL;
}

static int start_holder(struct npu_av *av, const struct fi_av_attr *attr)
{
	struct npu_av_holder *holder = av->holder;
	size_t size = holder->is_read_only ? 0 : npu_av_file_size(attr->count);
	int ret = npu_named_open(&holder->named, attr->name, size);

	if (ret >= 0)
		ret = npu_av_file_map(&holder->file,
				      holder->named.fds[NPU_NAMED_FILE], ret,
				      !holder->is_read_only);
	if (ret)
		return ret;
	av->limit = holder->file.capacity;
	holder->lock_fd = npu_named_reopen(&holder->named);
	if (holder->lock_fd < 0)
		return holder->lock_fd;
	/* The mark comes first, so that no writer misses this holder. */
	holder->mark = holder->file.header->changes;
	ret = lock_byte(holder, F_RDLCK, MARK_BYTES + holder->mark);
	if (!ret)
		ret = catch_up(av);
	return ret ? ret :
		     npu_thread_start(&holder->thread, "fi_npu-av",
				      holder_thread, av);
}

static const char *explain(int err)
{
	switch (err) {
	case -FI_ENOENT:
		return "FI_READ needs one that exists, and no process holds it";
	case -FI_ETIMEDOUT:
		return "no process that holds it answers";
	case -FI_EACCES:
		return "another user has taken its socket";
	case -EPROTONOSUPPORT:
		return "it was made by another version of this provider";
	default:
		return fi_strerror(-err);
	}
}

int npu_av_share(struct npu_av *av, struct fi_av_attr *attr)
{
	int ret;

	if (!*attr->name || strlen(attr->name) > NPU_NAMED_MAX)
		return NPU_REFUSE(-FI_EINVAL, FI_LOG_AV,
				  "an AV's name must have 1 to %d bytes\n",
				  NPU_NAMED_MAX);
	av->holder = calloc(1, sizeof(*av->holder));
	if (!av->holder)
		return -FI_ENOMEM;
	av->holder->lock_fd = -1;
	av->holder->is_read_only = attr->flags & FI_READ;
	ret = start_holder(av, attr);
	if (ret) {
		drop_holder(av);
		return NPU_REFUSE(ret, FI_LOG_AV,
				  "cannot open the shared AV \"%s\": %s\n",
				  attr->name, explain(ret));
	}
	if (!attr->map_addr)
		attr->map_addr = npu_av_file_addrs(&av->holder->file);
	return 0;
}

void npu_av_unshare(struct npu_av *av)
{
	if (!av->holder)
		return;
	av->holder->stopping = true;
	npu_named_ring(&av->holder->named);
	pthread_join(av->holder->thread, NULL);
	drop_holder(av);
}

/* Returns with the domain's lock too, which keeps this holder's threads apart.
 */
static int take_turn(struct npu_av *av)
{
	uint64_t deadline = npu_deadline(LOCK_TIMEOUT_MS);
	unsigned int tries = 0;
	int ret;

	do {
		pthread_mutex_lock(&av->domain->lock);
		ret = lock_byte(av->holder, F_WRLCK, WRITER_BYTE);
		if (!ret)
			return 0;
		pthread_mutex_unlock(&av->domain->lock);
		if (ret != -FI_EAGAIN)
			return ret;
		npu_backoff(&tries);
	} while (npu_ms_until(deadline));
	return NPU_REFUSE(-FI_ETIMEDOUT, FI_LOG_AV,
			  "another process has stopped while changing the "
			  "shared AV \"%s\"\n",
			  av->holder->named.name);
}

int npu_av_change_begin(struct npu_av *av)
{
	struct npu_av_holder *holder = av->holder;
	int ret;

	if (!holder) {
		pthread_mutex_lock(&av->domain->lock);
		return 0;
	}
	if (holder->is_read_only)
		return NPU_REFUSE(-FI_EACCES, FI_LOG_AV,
				  "the AV was opened with FI_READ\n");
	if (npu_domain_is_inherited(av->domain))
		return NPU_REFUSE(
			-FI_EOPBADSTATE, FI_LOG_AV,
			"a forked child must open the shared AV itself\n");
	ret = take_turn(av);
	if (ret)
		return ret;
	npu_av_file_repair(&holder->file);
	ret = npu_av_file_read(&holder->file, apply, av);
	if (ret)
		npu_av_change_end(av);
	return ret;
}

static bool is_any_behind(struct npu_av_holder *holder, uint64_t changes)
{
	uint64_t oldest = holder->oldest_awaited;
	struct flock marks = {.l_type = F_WRLCK,
			      .l_start = (off_t) (MARK_BYTES + oldest),
			      .l_len = (off_t) (changes - oldest)};

	return oldest < changes &&
	       !fcntl(holder->lock_fd, F_OFD_GETLK, &marks) &&
	       marks.l_type != F_UNLCK;
}

static void await_holders(struct npu_av_holder *holder, uint64_t changes)
{
	uint64_t deadline = npu_deadline(PATIENCE_MS);
	unsigned int tries = 0;

	npu_named_ring(&holder->named);
	while (is_any_behind(holder, changes)) {
		if (!npu_ms_until(deadline)) {
			NPU_WARN(FI_LOG_AV,
				 "a process that holds the shared AV \"%s\" "
				 "does not answer\n",
				 holder->named.name);
			holder->oldest_awaited = changes;
		}
		npu_backoff(&tries);
	}
}

void npu_av_change_end(struct npu_av *av)
{
	struct npu_av_holder *holder = av->holder;
	uint64_t changes = holder ? holder->file.seen : 0;

	if (holder) {
		move_mark(holder);
		lock_byte(holder, F_UNLCK, WRITER_BYTE);
	}
	pthread_mutex_unlock(&av->domain->lock);
	if (holder)
		await_holders(holder, changes);
}

void npu_av_inserted(struct npu_av *av, const struct npu_av_entry *entry)
{
	if (av->holder)
		npu_av_file_write(&av->holder->file, entry);
	if (entry->insertions == 1)
		tell_workers(av, entry);
}

void npu_av_removed(struct npu_av *av, const struct npu_av_entry *entry)
{
	if (av->holder)
		npu_av_file_write(&av->holder->file, entry);
	if (!entry->insertions)
		tell_workers(av, entry);
}

/* SPDX-License-Identifier: BSD-2-Clause OR GPL-2.0-only */
/* Device windows: their life, and every window's synchronisation. */
#include "window.h"
#include "comm.h"
#include "orphan.h"
#include <stdlib.h>

#define ALL_RANKS (-1)
#define POST_TAG  0

atomic_uint device_windows;
atomic_uchar has_attachments;

/* Its record is off the shelf, but its attributes' callbacks may ask for it. */
static _Thread_local const struct record *being_freed;

struct window *window_of(MPI_Win win)
{
	struct record *record = record_find(SHELF_WINDOWS, (uintptr_t) win);

	return record ? record->data : NULL;
}

struct window *device_window_of(MPI_Win win)
{
	struct window *window =
		being_freed && being_freed->key == (uintptr_t) win ?
			being_freed->data :
			window_of(win);

	return window && !window->is_dynamic ? window : NULL;
}

static void close_region(struct fid_mr **mr)
{
	if (*mr)
		fi_close(&(*mr)->fid);
	*mr = NULL;
}

static void close_memory(struct window *window)
{
	for (int i = 0; window->is_dynamic && i < ATTACHMENTS_MAX; i++)
		close_region(&window->stand_ins[i].mr);
	close_region(&window->mr);
}

static void window_free(void *data)
{
	struct window *window = data;

	close_memory(window);
	close_region(&window->control_mr);
	close_region(&window->flag_mr);
	if (window->comm != MPI_COMM_NULL)
		REAL(Comm_free, &window->comm);
	device_windows -= !window->is_dynamic;
	free(window->control);
	free((void *) window->epochs);
	free(window->parts);
	free(window->addrs);
	free(window);
}

int window_register(void *addr, size_t len, uint64_t *key, struct fid_mr **mr)
{
	static _Atomic uint64_t keys;

	*key = ++keys;
	return fi_mr_reg(fabric.domain, addr, len,
			 FI_REMOTE_READ | FI_REMOTE_WRITE, 0, *key, 0, mr,
			 NULL);
}

static int open_part(struct window *window, struct part *part)
{
	size_t len = sizeof(struct control) +
		     (window->is_dynamic ?
			      ATTACHMENTS_MAX * sizeof(struct attachment) :
			      0);
	int ret;

	window->control = calloc(1, len);
	window->parts = calloc((size_t) window->count, sizeof(*window->parts));
	window->epochs =
		calloc((size_t) window->count, sizeof(*window->epochs));
	if (!window->control || !window->parts || !window->epochs)
		return -FI_ENOMEM;
	ret = window_register(window->control, len, &part->control_key,
			      &window->control_mr);
	if (!ret && window->is_dynamic)
		ret = window_register(&has_attachments, sizeof(has_attachments),
				      &part->flag_key, &window->flag_mr);
	if (!ret && window->size > 0)
		ret = window_register(window->base, (size_t) window->size,
				      &part->region.key, &window->mr);
	return ret;
}

static void file_window(struct call *call)
{
	const MPI_Win *win = call->then_arg;

	record_file(call->record, SHELF_WINDOWS, (uintptr_t) *win);
	call->record = NULL;
}

static bool holds_on_any(MPI_Comm comm, int condition)
{
	REAL(Allreduce, MPI_IN_PLACE, &condition, 1, MPI_INT, MPI_LOR, comm);
	return condition;
}

/* It is collective, and takes over the model's addrs. NULL after a failure. */
static struct window *open_window(struct call *call, struct window model,
				  MPI_Win *win)
{
	size_t len = sizeof(model) + (model.is_dynamic ? ATTACHMENTS_MAX : 1) *
					     sizeof(struct stand_in);
	struct window *window = call_record(call) ? calloc(1, len) : NULL;
	struct part part = {.region.size = model.size, .unit = model.unit};

	if (window) {
		*window = model;
		window->comm = MPI_COMM_NULL;
		window->short_unit = (int) window->unit;
		device_windows += !window->is_dynamic;
		call->record->data = window;
		call->record->release = window_free;
		REAL(Comm_size, call->comm, &window->count);
	} else {
		free(model.addrs);
	}
	call_check(call, window ? open_part(window, &part) : -FI_ENOMEM);
	if (holds_on_any(call->comm, call->err) || !window) {
		call_fail(call, MPI_ERR_OTHER,
			  "a rank could not register its part");
		return NULL;
	}
	/* A duplicate would run the callbacks of the program's attributes. */
	REAL(Comm_split, call->comm, 0, 0, &window->comm);
	REAL(Allgather, &part, sizeof(part), MPI_BYTE, window->parts,
	     sizeof(part), MPI_BYTE, call->comm);
	call->then = file_window;
	call->then_arg = win;
	return window;
}

void prepare_window(struct call *call, void **base, MPI_Aint *size,
		    MPI_Aint *unit, MPI_Comm comm, MPI_Win *win)
{
	bool is_device = *size > 0 && is_on_device(*base);
	struct window *window, model = {.addrs = comm_addresses(comm),
					.base = *base,
					.size = *size,
					.unit = *unit};

	call->comm = comm;
	if (!model.addrs && is_device)
		call_fail(call, MPI_ERR_COMM,
			  "a window on device memory needs all its ranks in "
			  "MPI_COMM_WORLD");
	if (!model.addrs || !holds_on_any(comm, is_device)) {
		free(model.addrs);
		return;
	}
	window = open_window(call, model, win);
	if (!window)
		return;
	*base = &window->stand_ins->word;
	*size = sizeof(window->stand_ins->word);
	*unit = 1;
}

void prepare_dynamic_window(struct call *call, MPI_Comm comm, MPI_Win *win)
{
	struct window model = {
		.is_dynamic = true, .addrs = comm_addresses(comm), .unit = 1};

	call->comm = comm;
	if (model.addrs)
		open_window(call, model, win);
}

/* Held while mirrors are copied back, as another thread may be owed them. */
static pthread_mutex_t epochs_lock = PTHREAD_MUTEX_INITIALIZER;
/* The accesses with mirrors that have been started, and those ended. */
static _Atomic uint64_t started, ended;

static void file_access(struct record *record, MPI_Win win)
{
	pthread_mutex_lock(&epochs_lock);
	record->serial = ++started;
	record_file(record, SHELF_EPOCHS, (uintptr_t) win);
	pthread_mutex_unlock(&epochs_lock);
}

static void keep_access(struct call *call)
{
	call->record->is_active = true;
	file_access(call->record, call->win);
	call->record = NULL;
}

/*
 * An access with a request ends with that or with its epoch, whichever is
 * first. Its record is the request's, and owns a second one, whose data points
 * back at it while that is filed under the window.
 */
static void share_access(struct call *call)
{
	struct record *second = call->record->data;

	call->record->is_active = true;
	second->data = call->record;
	file_access(second, call->win);
}

static void drop_second(void *data)
{
	struct record *second = data;

	pthread_mutex_lock(&epochs_lock);
	if (second->data) {
		record_unfile(second);
		ended++;
	}
	pthread_mutex_unlock(&epochs_lock);
	record_free(second);
}

void window_keep_access(struct call *call, int rank)
{
	struct record *second;

	if (call->form == FORM_EPOCH) {
		call->record->target = rank;
		call->then = keep_access;
		return;
	}
	second = record_new(call->name);
	call_check(call, second ? 0 : -FI_ENOMEM);
	if (!second)
		return;
	second->target = rank;
	call->record->data = second;
	call->record->release = drop_second;
	call->then = share_access;
}

/* Those to a rank, up to a serial number, have completed at the origin. */
static int end_accesses(MPI_Win win, int rank, uint64_t last)
{
	struct call call = CALL_OF(NULL);
	struct record *record, *next;
	int ret = 0;

	pthread_mutex_lock(&epochs_lock);
	for (record = record_take_all(SHELF_EPOCHS, (uintptr_t) win); record;
	     record = next) {
		next = record->next;
		if (record->serial > last ||
		    (rank != ALL_RANKS && record->target != rank)) {
			record_file(record, SHELF_EPOCHS, (uintptr_t) win);
			continue;
		}
		if (!ret) {
			call.name = record->name;
			ret = record_finish(record->data ?: record, NULL,
					    MPI_SUCCESS);
		}
		if (record->data)
			record->data = NULL;
		else
			record_free(record);
		ended++;
	}
	pthread_mutex_unlock(&epochs_lock);
	call.win = win;
	call_check(&call, ret);
	return ret ? call_end(&call, MPI_SUCCESS) : MPI_SUCCESS;
}

static bool is_settled(void)
{
	uint64_t count = ended;

	return likely(count == started);
}

/* An access that another thread starts meanwhile may not be completed by it. */
#define SYNCHRONISE(win, rank, operation)                                     \
	({                                                                    \
		uint64_t last_ = started;                                     \
		int ret_ = (operation);                                       \
		orphans_reap();                                               \
		ret_ || is_settled() ? ret_ : end_accesses(win, rank, last_); \
	})

/* A rank with a lock on us may still be at it. A callback may free the memory.
 */
int wrap_Win_free(MPI_Win *win)
{
	struct record *record = record_take(SHELF_WINDOWS, (uintptr_t) *win);
	const struct record *outer = being_freed;
	MPI_Win freed = *win;
	int ret;

	if (record) {
		REAL(Barrier, ((struct window *) record->data)->comm);
		close_memory(record->data);
	}
	being_freed = record;
	ret = SYNCHRONISE(freed, ALL_RANKS, REAL(Win_free, win));
	being_freed = outer;
	if (record && ret)
		record_file(record, SHELF_WINDOWS, (uintptr_t) freed);
	else
		record_free(record);
	return ret;
}

int wrap_Win_get_attr(MPI_Win win, int key, void *value, int *flag)
{
	int ret = REAL(Win_get_attr, win, key, value, flag);
	struct window *window = ret ? NULL : device_window_of(win);

	if (window && key == MPI_WIN_BASE)
		*(void **) value = window->base;
	else if (window && key == MPI_WIN_SIZE)
		*(void **) value = &window->size;
	else if (window && key == MPI_WIN_DISP_UNIT)
		*(void **) value = &window->short_unit;
	return ret;
}

/* An MPI may put off an epoch's start until its own first access. */
int wrap_Win_fence(int assertion, MPI_Win win)
{
	int ret = SYNCHRONISE(win, ALL_RANKS, REAL(Win_fence, assertion, win));
	struct window *window = window_of(win);

	if (ret || !window)
		return ret;
	window->is_fenced = !(assertion & MPI_MODE_NOSUCCEED);
	return wrap_Barrier(window->comm);
}

/* A fence that other synchronisation follows has opened no epoch. After a
 * handler of the program's, MPICH returns success even for a bad rank. */
static int mark_epochs(MPI_Win win, int rank, enum epoch epoch)
{
	struct window *window = window_of(win);

	if (!window || rank < ALL_RANKS || rank >= window->count)
		return MPI_SUCCESS;
	window->is_fenced = false;
	if (rank >= 0)
		window->epochs[rank] = epoch;
	for (int i = 0; rank == ALL_RANKS && i < window->count; i++)
		window->epochs[i] = epoch;
	return MPI_SUCCESS;
}

/* So a target tells each origin of its post, and the origin waits for that. */
static int greet(MPI_Win win, MPI_Group group, bool is_target)
{
	struct window *window = window_of(win);
	int count = 0, rank, ret = MPI_SUCCESS;
	MPI_Request request;
	MPI_Group all;

	if (!window)
		return MPI_SUCCESS;
	if (!is_target)
		window->is_fenced = false;
	REAL(Group_size, group, &count);
	REAL(Win_get_group, win, &all);
	for (int i = 0; i < count && !ret; i++) {
		REAL(Group_translate_ranks, group, 1, &i, all, &rank);
		if (!is_target) {
			if (rank >= 0)
				window->epochs[rank] = EPOCH_OPEN;
			ret = REAL(Recv, NULL, 0, MPI_BYTE, rank, POST_TAG,
				   window->comm, MPI_STATUS_IGNORE);
			continue;
		}
		ret = REAL(Isend, NULL, 0, MPI_BYTE, rank, POST_TAG,
			   window->comm, &request);
		if (!ret)
			ret = REAL(Request_free, &request);
	}
	REAL(Group_free, &all);
	orphans_reap();
	return ret;
}

int wrap_Win_post(MPI_Group group, int assertion, MPI_Win win)
{
	return REAL(Win_post, group, assertion, win) ?: greet(win, group, true);
}

int wrap_Win_start(MPI_Group group, int assertion, MPI_Win win)
{
	int ret = REAL(Win_start, group, assertion, win);

	return ret ?: greet(win, group, false);
}

int wrap_Win_complete(MPI_Win win)
{
	return SYNCHRONISE(win, ALL_RANKS, REAL(Win_complete, win)) ?:
		       mark_epochs(win, ALL_RANKS, EPOCH_NONE);
}

static enum epoch lock_epoch(int assertion)
{
	return assertion & MPI_MODE_NOCHECK ? EPOCH_OPEN : EPOCH_REQUESTED;
}

/* MPICH's MPI_PROC_NULL is -1 too. */
static int one_rank(int rank)
{
	return rank == MPI_PROC_NULL ? ALL_RANKS - 1 : rank;
}

int wrap_Win_lock(int kind, int rank, int assertion, MPI_Win win)
{
	return REAL(Win_lock, kind, rank, assertion, win) ?:
		       mark_epochs(win, one_rank(rank), lock_epoch(assertion));
}

int wrap_Win_lock_all(int assertion, MPI_Win win)
{
	int ret = REAL(Win_lock_all, assertion, win);

	return ret ?: mark_epochs(win, ALL_RANKS, lock_epoch(assertion));
}

int wrap_Win_unlock(int rank, MPI_Win win)
{
	return SYNCHRONISE(win, one_rank(rank), REAL(Win_unlock, rank, win)) ?:
		       mark_epochs(win, one_rank(rank), EPOCH_NONE);
}

int wrap_Win_unlock_all(MPI_Win win)
{
	return SYNCHRONISE(win, ALL_RANKS, REAL(Win_unlock_all, win)) ?:
		       mark_epochs(win, ALL_RANKS, EPOCH_NONE);
}

int wrap_Win_flush(int rank, MPI_Win win)
{
	return SYNCHRONISE(win, one_rank(rank), REAL(Win_flush, rank, win));
}

int wrap_Win_flush_local(int rank, MPI_Win win)
{
	return SYNCHRONISE(win, one_rank(rank),
			   REAL(Win_flush_local, rank, win));
}

int wrap_Win_flush_all(MPI_Win win)
{
	return SYNCHRONISE(win, ALL_RANKS, REAL(Win_flush_all, win));
}

int wrap_Win_flush_local_all(MPI_Win win)
{
	return SYNCHRONISE(win, ALL_RANKS, REAL(Win_flush_local_all, win));
}

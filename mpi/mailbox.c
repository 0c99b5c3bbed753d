/* SPDX-License-Identifier: BSD-2-Clause OR GPL-2.0-only */
#include "mailbox.h"
#include "comm.h"
#include "orphan.h"
#include <stdlib.h>
#include <sys/queue.h>

/* A message that awaits its receive, or a receive that awaits its message. */
struct entry {
	TAILQ_ENTRY(entry) link;
	MPI_Comm comm;
	int tag;
	/* A message owns its record. The latest stage is its copy, or has the
	 * layout of the receive's buffer. */
	struct record *record;
	MPI_Request request; /* of a receive */
};

TAILQ_HEAD(queue, entry);

/* It keeps the MPI's order of receives the same as ours. An error handler may
 * come here again. */
static pthread_mutex_t lock = PTHREAD_RECURSIVE_MUTEX_INITIALIZER_NP;
static struct queue messages = TAILQ_HEAD_INITIALIZER(messages);
static struct queue receives = TAILQ_HEAD_INITIALIZER(receives);
static atomic_bool has_had_receives;

/* Either may be MPI_ANY_TAG. */
static struct entry *find(struct queue *queue, MPI_Comm comm, int tag)
{
	struct entry *entry = TAILQ_FIRST(queue);

	while (entry && (entry->comm != comm ||
			 (entry->tag != tag && entry->tag != MPI_ANY_TAG &&
			  tag != MPI_ANY_TAG)))
		entry = TAILQ_NEXT(entry, link);
	return entry;
}

static void drop(struct queue *queue, struct entry *entry)
{
	TAILQ_REMOVE(queue, entry, link);
	if (queue == &messages)
		record_free(entry->record);
	free(entry);
}

static void drop_all(struct queue *queue, MPI_Comm comm)
{
	for (struct entry *entry = TAILQ_FIRST(queue), *next; entry;
	     entry = next) {
		next = TAILQ_NEXT(entry, link);
		if (entry->comm == comm || comm == MPI_COMM_NULL)
			drop(queue, entry);
	}
}

static struct entry *entry_new(struct call *call, int tag)
{
	struct entry *entry = malloc(sizeof(*entry));

	if (entry)
		*entry = (struct entry){.comm = call->comm, .tag = tag};
	call_check(call, entry ? 0 : -FI_ENOMEM);
	return entry;
}

/* The mark on the shelf is what counts, as the table may forget. */
static void mark_closed(struct call *call)
{
	struct record *mark = record_new(call->name);

	call_check(call, mark ? 0 : -FI_ENOMEM);
	if (!mark)
		return;
	record_file(mark, SHELF_CLOSED, (uintptr_t) call->comm);
	size_remember(fact_of(call->comm, FACT_MAILBOX), NO_MAILBOX);
}

/* Returns our rank, or NO_MAILBOX. */
static int look_up(struct call *call)
{
	uintptr_t fact = fact_of(call->comm, FACT_MAILBOX);
	uint64_t known = known_size(fact);
	int rank = NO_MAILBOX;

	if (known <= NO_MAILBOX)
		return (int) known;
	if (!record_find(SHELF_CLOSED, (uintptr_t) call->comm)) {
		rank = rank_of_self(call->comm);
		if (rank < 0 || rank >= NO_MAILBOX || !provider_carries_all() ||
		    !comm_is_watched(call->comm)) {
			mark_closed(call);
			return NO_MAILBOX;
		}
	}
	size_remember(fact, (size_t) rank);
	return rank;
}

/* Its sender has been told that it is complete, so the request is an orphan. */
static void forward(struct call *call, struct entry *message, int rank)
{
	const struct stage *copy = message->record->stages;
	struct buffer bytes = {copy->memory, (MPI_Count) copy->layout.len,
			       MPI_BYTE};
	struct call send = CALL_OF(call->name);

	send.record = message->record;
	call_flatten(&send, &bytes, STAGE_IN, false);
	call->err = send.err ?:
			       COUNTED(Isend, bytes.addr, bytes.count, bytes.type,
				       rank, message->tag, call->comm,
				       &send.record->request);
	if (call->err)
		return;
	message->record = NULL;
	drop(&messages, message);
	send.record->owner = owner_of(call->comm, MPI_WIN_NULL, MPI_FILE_NULL);
	orphan_adopt(send.record);
}

static void close_mailbox(struct call *call, int rank)
{
	struct entry *message;

	while (!call->err &&
	       (message = find(&messages, call->comm, MPI_ANY_TAG)))
		forward(call, message, rank);
	if (!call->err)
		mark_closed(call);
	if (!call->err)
		drop_all(&receives, call->comm);
}

/* Takes the lock, and returns our rank, if the peer may be that in an open
 * mailbox. Otherwise it returns NO_MAILBOX. */
static int enter(struct call *call, int peer)
{
	int rank;

	if (call->comm == MPI_COMM_NULL ||
	    is_known_past_mailbox(call->comm, peer))
		return NO_MAILBOX;
	pthread_mutex_lock(&lock);
	rank = look_up(call);
	if (rank != NO_MAILBOX && (peer == rank || peer == MPI_ANY_SOURCE))
		return rank;
	pthread_mutex_unlock(&lock);
	return NO_MAILBOX;
}

static bool leave(struct call *call, int rank, bool is_taken)
{
	if (!is_taken)
		close_mailbox(call, rank);
	pthread_mutex_unlock(&lock);
	return is_taken;
}

void mailbox_pass(struct call *call, int peer)
{
	int rank = enter(call, peer);

	if (rank != NO_MAILBOX)
		leave(call, rank, false);
}

/* Whether it could be ours. If so, the caller frees the layout. */
static bool lay_out(struct call *call, const struct transfer *transfer,
		    struct layout *layout)
{
	if (call->form == FORM_PERSISTENT || is_host(transfer->buffer.addr) ||
	    !call_lay_out(call, layout, transfer->buffer))
		return false;
	if (layout_has_device(layout))
		return true;
	layout_free(layout);
	return false;
}

/* The empty message is synchronous, so that no cancel can come before it. A
 * failed copy is the receive's error. */
static int deliver(struct call *call, struct record *receive,
		   const struct layout *data, int rank, int tag)
{
	receive->batch.err = layout_copy(&receive->stages->layout, data);
	receive->delivered = data->len;
	return REAL(Ssend, NULL, 0, MPI_BYTE, rank, tag, call->comm);
}

/* A copy lets the send complete now. This takes over the layout. */
static void keep_message(struct call *call, struct layout *layout, int tag)
{
	struct entry *message = entry_new(call, tag);
	struct call copy = CALL_OF(call->name);

	if (!message) {
		layout_free(layout);
		return;
	}
	call_add_stage(&copy, stage_pack(layout, STAGE_IN, true));
	message->record = copy.record;
	TAILQ_INSERT_TAIL(&messages, message, link);
	call->err = copy.err;
	if (call->err)
		drop(&messages, message);
}

/* The MPI raises the error that it would for the send itself. */
static bool is_valid(struct call *call, const struct transfer *send)
{
	MPI_Request request = MPI_REQUEST_NULL;

	call->ret = COUNTED(Send_init, send->buffer.addr, send->buffer.count,
			    send->buffer.type, send->peer, send->tag,
			    call->comm, &request);
	return request != MPI_REQUEST_NULL && !REAL(Request_free, &request);
}

/* A message that is too long is left to the MPI, for its error. */
static bool take_send(struct call *call, const struct transfer *send,
		      bool is_synchronous)
{
	struct entry *receive = find(&receives, call->comm, send->tag);
	struct record *record = receive ? receive->record : NULL;
	struct layout layout;

	if (send->peer == MPI_ANY_SOURCE || !lay_out(call, send, &layout))
		return false;
	if (record ? layout.len > record->stages->layout.len : is_synchronous) {
		layout_free(&layout);
		return false;
	}
	call->is_replaced = !is_valid(call, send);
	if (!call->is_replaced && !record) {
		keep_message(call, &layout, send->tag);
		return true;
	}
	if (!call->is_replaced) {
		drop(&receives, receive);
		call->ret =
			deliver(call, record, &layout, send->peer, send->tag);
	}
	layout_free(&layout);
	return true;
}

bool mailbox_send(struct call *call, const struct transfer *send,
		  bool is_synchronous)
{
	int rank = enter(call, send->peer);

	return rank != NO_MAILBOX &&
	       leave(call, rank, take_send(call, send, is_synchronous));
}

static int deliver_kept(struct call *call, struct entry *message, int rank)
{
	struct record *record = message->record;
	size_t len = record->stages->layout.len;
	struct run run = {(intptr_t) record->stages->memory, len, 1, 0};
	struct layout data = {.runs = &run, .count = 1, .len = len};
	int ret, tag = message->tag;

	message->record = NULL;
	drop(&messages, message);
	ret = deliver(call, call->record, &data, rank, tag);
	record_free(record);
	return ret;
}

/* The MPI gets a host copy, for the case that the mailbox closes. A wildcard
 * may choose any source, so it can have a message that is waiting here. */
static bool take_receive(struct call *call, const struct transfer *transfer,
			 int rank, MPI_Request *request)
{
	struct entry *receive,
		*message = find(&messages, call->comm, transfer->tag);
	struct buffer buffer = transfer->buffer;
	struct layout layout;

	if ((transfer->peer == MPI_ANY_SOURCE && !message) ||
	    !lay_out(call, transfer, &layout))
		return false;
	layout_free(&layout);
	if (message && message->record->stages->layout.len > layout.len)
		return false;
	call->is_replaced = true;
	call_flatten(call, &buffer, RECEIVED, false);
	receive = message ? NULL : entry_new(call, transfer->tag);
	if (!call->err)
		call->ret =
			COUNTED(Irecv, buffer.addr, buffer.count, buffer.type,
				rank, transfer->tag, call->comm, request);
	if (call->err || call->ret || *request == MPI_REQUEST_NULL) {
		free(receive);
	} else if (receive) {
		receive->record = call->record;
		receive->request = *request;
		TAILQ_INSERT_TAIL(&receives, receive, link);
		has_had_receives = true;
	} else if (message) {
		call->ret = deliver_kept(call, message, rank);
	}
	return true;
}

bool mailbox_receive(struct call *call, const struct transfer *receive,
		     MPI_Request *request)
{
	int rank = enter(call, receive->peer);

	return rank != NO_MAILBOX &&
	       leave(call, rank, take_receive(call, receive, rank, request));
}

/* The MPI has no message for a receive that waits here, so cancels it at once.
 */
int wrap_Cancel(MPI_Request *request)
{
	struct entry *receive;
	int ret;

	if (!has_had_receives || !request)
		return REAL(Cancel, request);
	pthread_mutex_lock(&lock);
	receive = TAILQ_FIRST(&receives);
	while (receive && receive->request != *request)
		receive = TAILQ_NEXT(receive, link);
	if (receive)
		drop(&receives, receive);
	ret = REAL(Cancel, request);
	pthread_mutex_unlock(&lock);
	return ret;
}

/* Its attributes' callbacks may still receive, so the mark lasts as long as the
 * layer's own attribute. */
int mailbox_remove(MPI_Comm comm, const char *name)
{
	struct call call = CALL_OF(name);

	if (!COPIES_TO_SELF)
		return MPI_SUCCESS;
	call.comm = comm;
	mailbox_pass(&call, MPI_ANY_SOURCE);
	if (!comm_is_watched(comm))
		comm_forget(comm);
	return call_end(&call, MPI_SUCCESS);
}

void mailboxes_stop(void)
{
	drop_all(&messages, MPI_COMM_NULL);
	drop_all(&receives, MPI_COMM_NULL);
	records_clear(SHELF_CLOSED);
}

/* SPDX-License-Identifier: BSD-2-Clause OR GPL-2.0-only */
#include "message.h"
#include "mailbox.h"
#include "orphan.h"
#include <stdlib.h>

/* It is asked once for each message that is not to be received on the host. */
bool message_reaches_provider(MPI_Message message)
{
	struct record *record =
		record_take(SHELF_MESSAGES, (uintptr_t) message);
	bool is_from_self = record;

	record_free(record);
	return message == MPI_MESSAGE_NO_PROC ||
	       (provider_carries_all() && !is_from_self);
}

/* Returns an MPI error code. */
static int pass_mailbox(const char *name, MPI_Comm comm, int source)
{
	struct call call;

	if (is_known_past_mailbox(comm, source))
		return MPI_SUCCESS;
	call = CALL_OF(name);
	call.comm = comm;
	mailbox_pass(&call, source);
	return call_end(&call, MPI_SUCCESS);
}

static int note_message(MPI_Comm comm, MPI_Message message,
			const MPI_Status *status)
{
	struct record *record;

	orphans_reap();
	if (!COPIES_TO_SELF || !may_be_self(comm, status->MPI_SOURCE))
		return MPI_SUCCESS;
	record = record_new("MPI_Mprobe");
	if (record)
		record_file(record, SHELF_MESSAGES, (uintptr_t) message);
	return record ? MPI_SUCCESS : MPI_ERR_NO_MEM;
}

int wrap_Mprobe(int source, int tag, MPI_Comm comm, MPI_Message *message,
		MPI_Status *status)
{
	MPI_Status own, *used = status == MPI_STATUS_IGNORE ? &own : status;
	int ret = pass_mailbox("MPI_Mprobe", comm, source);

	ret = ret ?: REAL(Mprobe, source, tag, comm, message, used);
	return ret ?: note_message(comm, *message, used);
}

int wrap_Improbe(int source, int tag, MPI_Comm comm, int *flag,
		 MPI_Message *message, MPI_Status *status)
{
	MPI_Status own, *used = status == MPI_STATUS_IGNORE ? &own : status;
	int ret = pass_mailbox("MPI_Improbe", comm, source);

	ret = ret ?: REAL(Improbe, source, tag, comm, flag, message, used);
	return ret || !*flag ? ret : note_message(comm, *message, used);
}

/* What the mailbox has taken leaves the MPI a send that is complete at once. */
static bool post_to_self(struct call *call, struct transfer *send,
			 bool is_synchronous)
{
	if (!mailbox_send(call, send, is_synchronous))
		return false;
	*send = (struct transfer){{NULL, 0, MPI_BYTE}, MPI_PROC_NULL, 0};
	return true;
}

void prepare_send(struct call *call, struct transfer *send, bool is_synchronous)
{
	if (!post_to_self(call, send, is_synchronous))
		call_flatten(call, &send->buffer, STAGE_IN,
			     reaches_provider(call->comm, send->peer));
}

/*
 * MPICH posts a receive from any rank twice: to the provider, and for a message
 * to self. So it gets a host copy, and the provider the device's memory in its
 * place. The status then tells which of them has the data.
 */
static void stage_receive(struct call *call, struct transfer *receive)
{
	const struct stage *last = call->record ? call->record->stages : NULL;
	bool is_direct = reaches_provider(call->comm, receive->peer);
	int rank;

	call_flatten(call, &receive->buffer, RECEIVED, is_direct);
	if (is_direct || receive->peer != MPI_ANY_SOURCE || call->err ||
	    !call->record || call->record->stages == last ||
	    !provider_carries_all())
		return;
	rank = rank_of_self(call->comm);
	if (rank < 0)
		return;
	stage_add_bypass(call->record->stages, rank);
	if (call->form != FORM_PERSISTENT)
		record_redirect(call->record, true);
}

/* MPICH 5.0's MPIX_Stream_recv writes no status. */
void prepare_stream_receive(struct call *call, struct transfer *receive)
{
	mailbox_pass(call, receive->peer);
	if (call->form == FORM_BLOCKING)
		call_flatten(call, &receive->buffer, BOTH_WAYS,
			     reaches_provider(call->comm, receive->peer));
	else
		stage_receive(call, receive);
}

void prepare_receive(struct call *call, struct transfer *receive)
{
	MPI_Request own = MPI_REQUEST_NULL;

	if (!mailbox_receive(call, receive, call->request ?: &own))
		stage_receive(call, receive);
	else if (own != MPI_REQUEST_NULL)
		call->ret = REAL(Wait, &own, call->status);
}

#define ARGUMENTS(transfer)                              \
	(transfer).buffer.addr, (transfer).buffer.count, \
		(transfer).buffer.type, (transfer).peer, (transfer).tag

static int send_and_wait(struct call *call, struct transfer send,
			 MPI_Request *receive)
{
	int ret = COUNTED(Send, ARGUMENTS(send), call->comm), received;

	if (ret)
		wrap_Cancel(receive);
	received = REAL(Wait, receive, call->status);
	return ret ?: received;
}

static int start_exchange(struct call *call, struct transfer send,
			  struct transfer receive)
{
	mailbox_pass(call, receive.peer);
	/* The status of MPI_Isendrecv tells neither length nor source. */
	call_flatten(call, &receive.buffer, BOTH_WAYS,
		     reaches_provider(call->comm, receive.peer));
	return call->err ?
		       MPI_SUCCESS :
		       COUNTED(Isendrecv, ARGUMENTS(send), ARGUMENTS(receive),
			       call->comm, call->request);
}

static int exchange(struct call *call, struct transfer send,
		    struct transfer receive)
{
	MPI_Request request = MPI_REQUEST_NULL;

	if (mailbox_receive(call, &receive, &request))
		return request == MPI_REQUEST_NULL ?
			       call->ret :
			       send_and_wait(call, send, &request);
	stage_receive(call, &receive);
	return call->err ?
		       MPI_SUCCESS :
		       COUNTED(Sendrecv, ARGUMENTS(send), ARGUMENTS(receive),
			       call->comm, call->status);
}

void prepare_exchange(struct call *call, struct transfer send,
		      struct transfer receive, bool share_a_buffer)
{
	bool is_sent = post_to_self(call, &send, false);

	call_flatten(call, &send.buffer,
		     STAGE_IN | (share_a_buffer ? STAGE_APART : 0),
		     reaches_provider(call->comm, send.peer));
	if (call->err || call->ret || call->is_replaced)
		return;
	if (share_a_buffer && !is_sent && !call->record) {
		mailbox_pass(call, receive.peer);
		return;
	}
	call->is_replaced = true;
	call->ret = call->form == FORM_BLOCKING ?
			    exchange(call, send, receive) :
			    start_exchange(call, send, receive);
}

/* Each partition is copied as it is declared ready, or is seen to have come. */
void prepare_partitions(struct call *call, struct buffer *buffer,
			int partitions, bool receives)
{
	struct buffer whole = {buffer->addr, buffer->count * partitions,
			       buffer->type};
	struct record *record;

	buffer->addr = call_mirror(call, whole, receives ? STAGE_OUT : 0);
	record = call->record;
	if (!record || call->err)
		return;
	record->partition_len = size_of(buffer->count, buffer->type);
	if (!receives)
		return;
	record->has_arrived = calloc((size_t) partitions, sizeof(bool));
	call_check(call, record->has_arrived ? 0 : -FI_ENOMEM);
}

static void file_attached(struct call *call)
{
	record_file(call->record, SHELF_BUFFERS,
		    (uintptr_t) call->record->stages->memory);
	call->record = NULL;
}

/* What it holds is the MPI's alone, so nothing is copied. */
void *prepare_attach(struct call *call, void *addr, MPI_Count size)
{
	struct buffer buffer = {addr, size, MPI_BYTE};

	call_flatten(call, &buffer, 0, false);
	if (call->record)
		call->then = file_attached;
	return buffer.addr;
}

static void restore_detached(struct call *call)
{
	void **addr = call->then_arg;

	call->record = record_take(SHELF_BUFFERS, (uintptr_t) *addr);
	if (call->record)
		*addr = (void *) call->record->stages->layout.runs->addr;
}

void prepare_detach(struct call *call, void *detached)
{
	call->then = restore_detached;
	call->then_arg = detached;
}

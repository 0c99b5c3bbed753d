/* SPDX-License-Identifier: BSD-2-Clause OR GPL-2.0-only */
#include "message.h"
#include "request.h"
#include <stdlib.h>
#include <string.h>

#ifdef OPEN_MPI
/* Its tagged path sends even to itself through the provider. */
#define COPIES_TO_SELF false
#else
#define COPIES_TO_SELF true
#endif

static bool is_set(const char *name, const char *value)
{
	const char *set = getenv(name);

	return set && !strcmp(set, value);
}

#ifdef OPEN_MPI
static bool is_set_for_provider(void)
{
	return is_set("OMPI_MCA_pml", "cm") && is_set("OMPI_MCA_mtl", "ofi");
}
#else
/* Others that have its ABI, such as Intel MPI, may touch any buffer. */
static bool is_set_for_provider(void)
{
	char version[MPI_MAX_LIBRARY_VERSION_STRING] = "";
	int len;

	REAL(Get_library_version, version, &len);
	return !strncmp(version, "MPICH", strlen("MPICH")) &&
	       strstr(version, "ofi") &&
	       is_set("MPIR_CVAR_CH4_NETMOD", "ofi") &&
	       is_set("MPIR_CVAR_NOLOCAL", "1");
}
#endif

/* As fi_npu exec arranges it. Otherwise the MPI may have its own transport. */
static bool provider_carries_all(void)
{
	static atomic_int known; /* 1 + the answer */

	if (!known)
		known = 1 +
			(is_set("FI_PROVIDER", "npu") && is_set_for_provider());
	return known - 1;
}

/* The ranks of MPICH's thread communicators may be threads of this process. */
static bool has_threads(MPI_Comm comm)
{
	static void *_Atomic known;
	static atomic_bool is_missing;
	int (*test)(MPI_Comm, int *) =
		is_missing ? NULL :
			     find_symbol(&known, "PMPIX_Comm_test_threadcomm");
	int flag = 0;

	if (test)
		test(comm, &flag);
	else
		is_missing = true;
	return flag;
}

static bool may_be_self(MPI_Comm comm, int peer)
{
	int rank, is_inter;

	if (comm == MPI_COMM_NULL || has_threads(comm))
		return true;
	REAL(Comm_test_inter, comm, &is_inter);
	REAL(Comm_rank, comm, &rank);
	return !is_inter && (peer == rank || peer == MPI_ANY_SOURCE);
}

bool reaches_provider(MPI_Comm comm, int peer)
{
	return peer == MPI_PROC_NULL ||
	       (provider_carries_all() &&
		!(COPIES_TO_SELF && may_be_self(comm, peer)));
}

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

	return REAL(Mprobe, source, tag, comm, message, used) ?:
		       note_message(comm, *message, used);
}

int wrap_Improbe(int source, int tag, MPI_Comm comm, int *flag,
		 MPI_Message *message, MPI_Status *status)
{
	MPI_Status own, *used = status == MPI_STATUS_IGNORE ? &own : status;
	int ret = REAL(Improbe, source, tag, comm, flag, message, used);

	return ret || !*flag ? ret : note_message(comm, *message, used);
}

/* Whether only the want of its source keeps a long receive off the device. */
static bool needs_source(const struct call *call,
			 const struct transfer *receive)
{
	return COPIES_TO_SELF && receive->peer == MPI_ANY_SOURCE &&
	       call->comm != MPI_COMM_NULL && !is_host(receive->buffer.addr) &&
	       provider_carries_all() && !has_threads(call->comm) &&
	       size_of(receive->buffer.count, receive->buffer.type) >
		       DEVICE_MIN;
}

static int receive_matched(struct call *call, struct buffer buffer, int source,
			   MPI_Message *message, MPI_Request *request)
{
	call_flatten(call, &buffer, RECEIVED,
		     reaches_provider(call->comm, source));
	return call->err ? MPI_SUCCESS :
			   COUNTED(Imrecv, buffer.addr, buffer.count,
				   buffer.type, message, request);
}

/* MPI_Mrecv would not tell the communicator's handler of an error. */
static int probe_and_receive(struct call *call, const struct transfer *receive)
{
	MPI_Message message = MPI_MESSAGE_NULL;
	MPI_Request request = MPI_REQUEST_NULL;
	int ret = REAL(Mprobe, MPI_ANY_SOURCE, receive->tag, call->comm,
		       &message, call->status);

	if (ret || message == MPI_MESSAGE_NULL)
		return ret;
	ret = receive_matched(call, receive->buffer, call->status->MPI_SOURCE,
			      &message, &request);
	return ret ?: REAL(Wait, &request, call->status);
}

/* One that must not wait can learn only the source of a message that has come.
 */
void prepare_receive(struct call *call, struct transfer *receive)
{
	MPI_Message message;
	MPI_Status status;
	int found = 0;

	if (call->form == FORM_BLOCKING && needs_source(call, receive)) {
		call->is_replaced = true;
		call->ret = probe_and_receive(call, receive);
		return;
	}
	if (call->form == FORM_REQUEST && needs_source(call, receive))
		call->ret = REAL(Improbe, MPI_ANY_SOURCE, receive->tag,
				 call->comm, &found, &message, &status);
	call->is_replaced = found || call->ret;
	if (found)
		call->ret = receive_matched(call, receive->buffer,
					    status.MPI_SOURCE, &message,
					    call->request);
	else if (!call->ret)
		call_flatten(call, &receive->buffer, RECEIVED,
			     reaches_provider(call->comm, receive->peer));
}

#define ARGUMENTS(transfer)                              \
	(transfer).buffer.addr, (transfer).buffer.count, \
		(transfer).buffer.type, (transfer).peer, (transfer).tag

/* The first probe checks the receive's arguments, before anything is sent. */
static int send_and_probe(struct call *call, struct transfer send,
			  struct transfer receive)
{
	MPI_Request request = MPI_REQUEST_NULL;
	int found, sent,
		ret = REAL(Iprobe, MPI_ANY_SOURCE, receive.tag, call->comm,
			   &found, MPI_STATUS_IGNORE);

	ret = ret ?: COUNTED(Isend, ARGUMENTS(send), call->comm, &request);
	if (ret || request == MPI_REQUEST_NULL)
		return ret;
	ret = probe_and_receive(call, &receive);
	sent = REAL(Wait, &request, MPI_STATUS_IGNORE);
	return ret ?: sent;
}

void prepare_exchange(struct call *call, struct transfer send,
		      struct transfer receive, bool share_a_buffer)
{
	call_flatten(call, &send.buffer,
		     STAGE_IN | (share_a_buffer ? STAGE_APART : 0),
		     reaches_provider(call->comm, send.peer));
	if (call->err || (share_a_buffer && !call->record))
		return;
	call->is_replaced = true;
	if (call->form == FORM_BLOCKING && needs_source(call, &receive)) {
		call->ret = send_and_probe(call, send, receive);
		return;
	}
	/* The status of MPI_Isendrecv need not tell the length. */
	call_flatten(call, &receive.buffer,
		     call->form == FORM_BLOCKING ? RECEIVED : BOTH_WAYS,
		     reaches_provider(call->comm, receive.peer));
	if (call->err)
		return;
	call->ret =
		call->form == FORM_BLOCKING ?
			COUNTED(Sendrecv, ARGUMENTS(send), ARGUMENTS(receive),
				call->comm, call->status) :
			COUNTED(Isendrecv, ARGUMENTS(send), ARGUMENTS(receive),
				call->comm, call->request);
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

/* SPDX-License-Identifier: BSD-2-Clause OR GPL-2.0-only */
#include "message.h"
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

static bool may_be_self(MPI_Comm comm, int peer)
{
	int rank = peer;

	if (comm != MPI_COMM_NULL)
		REAL(Comm_rank, comm, &rank);
	return peer == rank || peer == MPI_ANY_SOURCE;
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

	if (!COPIES_TO_SELF || !may_be_self(comm, status->MPI_SOURCE))
		return MPI_SUCCESS;
	record = record_new("Mprobe");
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

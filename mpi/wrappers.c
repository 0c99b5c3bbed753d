/* SPDX-License-Identifier: BSD-2-Clause OR GPL-2.0-only */
/* The wrappers that table.h generates, and what each signature needs done. */
#include "access.h"
#include "attachment.h"
#include "collective.h"
#include "comm.h"
#include "mailbox.h"
#include "message.h"
#include "orphan.h"

/* clang-format off */
#define BUFFER(addr, count, type) ((struct buffer){(void *) (addr), count, type})
#define OF(x)			  BUFFER(x##buf, x##count, x##type)
#define NO_BUFFER		  BUFFER(NULL, 0, MPI_DATATYPE_NULL)
/* A wrapper first goes by what is known, as any call would make it save its arguments. */
#define ON_HOST(addr)		  (may_ask ? is_host(addr) : is_known_host(addr))
#define SHORT(count, type)	  (may_ask ? is_short(count, type) : is_known_short(count, type))
#define BOTH_ON_HOST		  (ON_HOST(sbuf) && ON_HOST(rbuf))
/* An empty buffer is often NULL, as MPI_BOTTOM is. */
#define NO_DEVICE(x)		  (ON_HOST(x##buf) || !x##count)
#define ROOTS_ON_HOST(addr)	  (ON_HOST(addr) || is_known_off_root(comm, root))
#define PAST_MAILBOX(peer)	  is_known_past_mailbox(comm, peer)

#define MIRROR(addr, count, type, flags) addr = call_mirror(&call, BUFFER(addr, count, type), flags);
#define STAGE(x, blocks, flags) {                            \
	struct buffer staged = OF(x);                        \
	call_stage(&call, &staged, blocks, flags);           \
	REWRITE(x, staged) }
#define MIRROR_IN(blocks)  STAGE(s, blocks, STAGE_IN)
#define MIRROR_OUT(blocks) STAGE(r, blocks, BOTH_WAYS)
#define MIRROR_BLOCKS(x, n, type, types, flags) \
	x##buf = call_mirror_blocks(&call, x##buf, \
		(struct blocks){n, NUMBERS(x##counts), NUMBERS(x##displs), type, types}, flags);
#define VECTOR_IN(n)  MIRROR_BLOCKS(s, n, stype, NULL, STAGE_IN)
#define VECTOR_OUT(n) MIRROR_BLOCKS(r, n, rtype, NULL, BOTH_WAYS)
#define WIDE_IN(n)    MIRROR_BLOCKS(s, n, MPI_DATATYPE_NULL, stypes, STAGE_IN)
#define WIDE_OUT(n)   MIRROR_BLOCKS(r, n, MPI_DATATYPE_NULL, rtypes, BOTH_WAYS)
#define REWRITE(x, buffer)                                   \
	x##buf = (buffer).addr;                              \
	x##count = (__typeof__(x##count)) (buffer).count;    \
	x##type = (buffer).type;
#define FLATTEN(x, flags, may_use_device) {                  \
	struct buffer flat = OF(x);                          \
	call_flatten(&call, &flat, flags, may_use_device);   \
	REWRITE(x, flat) }
#define TRANSFER(buffer, x) ((struct transfer){buffer, x##peer, x##tag})

#define SEND_AS(is_synchronous)					\
	struct transfer send = TRANSFER(OF(s), s);		\
	call.comm = comm;					\
	prepare_send(&call, &send, is_synchronous);		\
	speer = send.peer;					\
	REWRITE(s, send.buffer)
#define RECEIVE_BY(prepare)					\
	struct transfer receive = TRANSFER(OF(r), r);		\
	call.comm = comm;					\
	prepare(&call, &receive);				\
	REWRITE(r, receive.buffer)
#define PASS_MAILBOX(peer) call.comm = comm; mailbox_pass(&call, peer);

#define SEND_IS_PLAIN	  (NO_DEVICE(s) && PAST_MAILBOX(speer))
#define SEND_PREPARE	  SEND_AS(false)
#define SSEND_IS_PLAIN	  SEND_IS_PLAIN
#define SSEND_PREPARE	  SEND_AS(true)
#define BSEND_IS_PLAIN	  SEND_IS_PLAIN
#define BSEND_PREPARE	  PASS_MAILBOX(speer) FLATTEN(s, STAGE_IN, false)
#define RECV_IS_PLAIN	  (NO_DEVICE(r) && PAST_MAILBOX(rpeer))
#define RECV_PREPARE	  RECEIVE_BY(prepare_receive)
#define MRECV_IS_PLAIN	  (NO_DEVICE(r) && shelf_is_empty(SHELF_MESSAGES))
#define MRECV_PREPARE	  FLATTEN(r, RECEIVED, message_reaches_provider(*message))
#define EXCHANGE(x, share_a_buffer) call.comm = comm; \
	prepare_exchange(&call, TRANSFER(OF(x), s), TRANSFER(OF(r), r), share_a_buffer);
#define SENDRECV_IS_PLAIN (SEND_IS_PLAIN && RECV_IS_PLAIN)
#define SENDRECV_PREPARE  EXCHANGE(s, false)
#define REPLACE_IS_PLAIN  (RECV_IS_PLAIN && PAST_MAILBOX(speer))
#define REPLACE_PREPARE	  EXCHANGE(r, true)
#define PARTITIONS(receives)                                    \
	struct buffer part = OF();                              \
	call.comm = comm;                                       \
	prepare_partitions(&call, &part, parts, receives);      \
	buf = part.addr;
#define PSEND_IS_PLAIN	     ON_HOST(buf)
#define PSEND_PREPARE	     PARTITIONS(false)
#define PRECV_IS_PLAIN	     ON_HOST(buf)
#define PRECV_PREPARE	     PARTITIONS(true)
#define ATTACH_IS_PLAIN	     (size <= 0 || ON_HOST(buf))
#define ATTACH_PREPARE	     buf = prepare_attach(&call, buf, size);
#define ATTACH_TO_IS_PLAIN   ATTACH_IS_PLAIN
#define ATTACH_TO_PREPARE    ATTACH_PREPARE
#define DETACH_IS_PLAIN	     shelf_is_empty(SHELF_BUFFERS)
#define DETACH_PREPARE	     prepare_detach(&call, buf);
#define DETACH_FROM_IS_PLAIN DETACH_IS_PLAIN
#define DETACH_FROM_PREPARE  DETACH_PREPARE

/* Only what lies after the position, and only as much as the data can take. */
#define MIRROR_PACKED(most, flags)                                              \
	MPI_Count room = size - *position, need = (MPI_Count) (most);           \
	if (pbuf && *position >= 0)                                             \
		pbuf = (char *) call_mirror(&call, BUFFER((char *) pbuf + *position, \
			room < need ? room : need, MPI_BYTE), flags) - *position;
#define PACK_IS_PLAIN		 (ON_HOST(sbuf) && ON_HOST(pbuf))
#define PACK_PREPARE		 call.comm = comm; MIRROR_IN(1) MIRROR_PACKED(size_of(scount, stype), BOTH_WAYS)
#define UNPACK_IS_PLAIN		 (ON_HOST(rbuf) && ON_HOST(pbuf))
#define UNPACK_PREPARE		 call.comm = comm; MIRROR_OUT(1) MIRROR_PACKED(size_of(rcount, rtype), STAGE_IN)
#define PACK_EXTERNAL_IS_PLAIN	 PACK_IS_PLAIN
#define PACK_EXTERNAL_PREPARE	 MIRROR_IN(1) MIRROR_PACKED(4 * size_of(scount, stype), BOTH_WAYS)
#define UNPACK_EXTERNAL_IS_PLAIN UNPACK_IS_PLAIN
#define UNPACK_EXTERNAL_PREPARE	 MIRROR_OUT(1) MIRROR_PACKED(4 * size_of(rcount, rtype), STAGE_IN)

#define ROLE(root) struct role role = role_in(&call, comm, root);
#define SERVES(...) serve(&call, &role, (struct served){__VA_ARGS__})
#define SERVES_COPY(its_kind) \
	SERVES(.kind = (its_kind), .input = OF(s), .result = OF(r), .op = MPI_OP_NULL)
#define SERVES_SUM(its_kind, count, ...) (op != MPI_OP_NULL && \
	SERVES(.kind = (its_kind), .input = BUFFER(sbuf, count, type), \
	       .result = BUFFER(rbuf, count, type), .op = op, __VA_ARGS__))
#define OPERAND(count) MIRROR(sbuf, count, type, STAGE_IN)
#define OUTCOME(count) MIRROR(rbuf, count, type, BOTH_WAYS)

/* These take no buffer, but may show that a freed receive has ended. */
#define BARRIER_IS_PLAIN    true
#define BARRIER_PREPARE
#define PROBE_IS_PLAIN	    PAST_MAILBOX(peer)
#define PROBE_PREPARE	    PASS_MAILBOX(peer)
#define IPROBE_IS_PLAIN	    PROBE_IS_PLAIN
#define IPROBE_PREPARE	    PROBE_PREPARE
#define WIN_WAIT_IS_PLAIN   true
#define WIN_WAIT_PREPARE
#define WIN_TEST_IS_PLAIN   true
#define WIN_TEST_PREPARE

#define BCAST_IS_PLAIN	    (NO_DEVICE(r) && SHORT(rcount, rtype))
#define BCAST_PREPARE	    ROLE(root) \
	if ((role.is_root || role.is_member) && \
	    !SERVES(.kind = FI_BROADCAST, .result = OF(r), .op = MPI_OP_NULL, .root = root)) \
		STAGE(r, 1, role.is_root ? STAGE_IN : BOTH_WAYS)
#define GATHER_IS_PLAIN	    (NO_DEVICE(s) && ROOTS_ON_HOST(rbuf))
#define GATHER_PREPARE	    ROLE(root) if (role.is_member) MIRROR_IN(1) if (role.is_root) MIRROR_OUT(role.peers)
#define GATHERV_IS_PLAIN    GATHER_IS_PLAIN
#define GATHERV_PREPARE	    ROLE(root) if (role.is_member) MIRROR_IN(1) if (role.is_root) VECTOR_OUT(role.peers)
#define SCATTER_IS_PLAIN    (ROOTS_ON_HOST(sbuf) && NO_DEVICE(r))
#define SCATTER_PREPARE	    ROLE(root) if (role.is_root) MIRROR_IN(role.peers) if (role.is_member) MIRROR_OUT(1)
#define SCATTERV_IS_PLAIN   SCATTER_IS_PLAIN
#define SCATTERV_PREPARE    ROLE(root) if (role.is_root) VECTOR_IN(role.peers) if (role.is_member) MIRROR_OUT(1)
#define ALLGATHER_IS_PLAIN  (BOTH_ON_HOST && SHORT(rcount, rtype))
#define ALLGATHER_PREPARE   ROLE(0) if (!SERVES_COPY(FI_ALLGATHER)) { MIRROR_IN(1) MIRROR_OUT(role.peers) }
#define ALLGATHERV_IS_PLAIN (NO_DEVICE(s) && ON_HOST(rbuf))
#define ALLGATHERV_PREPARE  ROLE(0) MIRROR_IN(1) VECTOR_OUT(role.peers)
#define ALLTOALL_IS_PLAIN   ALLGATHER_IS_PLAIN
#define ALLTOALL_PREPARE    ROLE(0) if (!SERVES_COPY(FI_ALLTOALL)) { MIRROR_IN(role.peers) MIRROR_OUT(role.peers) }
#define ALLTOALLV_IS_PLAIN  BOTH_ON_HOST
#define ALLTOALLV_PREPARE   ROLE(0) VECTOR_IN(role.peers) VECTOR_OUT(role.peers)
#define ALLTOALLW_IS_PLAIN  BOTH_ON_HOST
#define ALLTOALLW_PREPARE   ROLE(0) WIDE_IN(role.peers) WIDE_OUT(role.peers)
#define SUMS_ARE_PLAIN	    (BOTH_ON_HOST && SHORT(count, type))
#define REDUCE_IS_PLAIN	    (ON_HOST(sbuf) && ROOTS_ON_HOST(rbuf) && SHORT(count, type))
#define REDUCE_PREPARE	    ROLE(root) if (!SERVES_SUM(FI_REDUCE, count, .root = root)) { \
	if (role.is_member) { OPERAND(count) } if (role.is_root) { OUTCOME(count) } }
#define ALLREDUCE_IS_PLAIN  SUMS_ARE_PLAIN
#define ALLREDUCE_PREPARE   ROLE(0) if (!SERVES_SUM(FI_ALLREDUCE, count)) { OPERAND(count) OUTCOME(count) }
#define SCAN_IS_PLAIN	    BOTH_ON_HOST
#define SCAN_PREPARE	    call.comm = comm; OPERAND(count) OUTCOME(count)
#define REDUCE_LOCAL_IS_PLAIN BOTH_ON_HOST
#define REDUCE_LOCAL_PREPARE  OPERAND(count) OUTCOME(count)
#define SCATTER_SUMS(all, mine) { OUTCOME(sbuf == MPI_IN_PLACE ? (all) : (mine)) OPERAND(all) }
#define REDUCE_BLOCK_IS_PLAIN SUMS_ARE_PLAIN
#define REDUCE_BLOCK_PREPARE  ROLE(0) if (!SERVES_SUM(FI_REDUCE_SCATTER, count)) \
	SCATTER_SUMS((MPI_Count) count * role.size, count)
#define REDUCE_SCATTER_IS_PLAIN (BOTH_ON_HOST && (may_ask ? are_short : are_known_short)(NUMBERS(counts), type, comm))
#define REDUCE_SCATTER_PREPARE	ROLE(0) if (counts && role.size && !SERVES_SUM(FI_REDUCE_SCATTER, 0, .counts = NUMBERS(counts))) \
	SCATTER_SUMS(sum_of(NUMBERS(counts), role.size), counts[role.rank])

#define NEIGHBOURS int sources, destinations; count_neighbours(&call, comm, &sources, &destinations);
#define N_GATHER_IS_PLAIN    BOTH_ON_HOST
#define N_GATHER_PREPARE     NEIGHBOURS MIRROR_IN(1) MIRROR_OUT(sources)
#define N_GATHERV_IS_PLAIN   BOTH_ON_HOST
#define N_GATHERV_PREPARE    NEIGHBOURS MIRROR_IN(1) VECTOR_OUT(sources)
#define N_EXCHANGE_IS_PLAIN  BOTH_ON_HOST
#define N_EXCHANGE_PREPARE   NEIGHBOURS MIRROR_IN(destinations) MIRROR_OUT(sources)
#define N_EXCHANGEV_IS_PLAIN BOTH_ON_HOST
#define N_EXCHANGEV_PREPARE  NEIGHBOURS VECTOR_IN(destinations) VECTOR_OUT(sources)
#define N_EXCHANGEW_IS_PLAIN BOTH_ON_HOST
#define N_EXCHANGEW_PREPARE  NEIGHBOURS WIDE_IN(destinations) WIDE_OUT(sources)

/* Their form does it all. */
#define SPLIT_IS_PLAIN	      false
#define SPLIT_PREPARE
#define SPLIT_TYPE_IS_PLAIN   false
#define SPLIT_TYPE_PREPARE
#define CREATE_IS_PLAIN	      false
#define CREATE_PREPARE
#define CREATE_GROUP_IS_PLAIN false
#define CREATE_GROUP_PREPARE
#define FROM_GROUP_IS_PLAIN   false
#define FROM_GROUP_PREPARE
#define MERGE_IS_PLAIN	      false
#define MERGE_PREPARE
#define GRID_IS_PLAIN	      false
#define GRID_PREPARE
#define SUBGRID_IS_PLAIN      false
#define SUBGRID_PREPARE
#define GRAPH_IS_PLAIN	      false
#define GRAPH_PREPARE
#define ADJACENT_IS_PLAIN     false
#define ADJACENT_PREPARE

#define WIN_CREATE_IS_PLAIN false
#define WIN_CREATE_PREPARE                                        \
	MPI_Aint wide_unit = unit;                                \
	prepare_window(&call, &base, &size, &wide_unit, comm, win); \
	unit = (__typeof__(unit)) wide_unit;
#define WIN_DYNAMIC_IS_PLAIN false
#define WIN_DYNAMIC_PREPARE prepare_dynamic_window(&call, comm, win);
#define WIN_ATTACH_IS_PLAIN (size <= 0 || ON_HOST(base))
#define WIN_ATTACH_PREPARE  call.win = win; prepare_attachment(&call, base, size);
#define WIN_DETACH_IS_PLAIN ON_HOST(base)
#define WIN_DETACH_PREPARE  call.win = win; prepare_detachment(&call, base);
/* No part of a device window is for loads and stores, least of all the MPI's word. */
#define WIN_QUERY_IS_PLAIN  NO_DEVICE_WINDOWS
#define WIN_QUERY_PREPARE   if ((call.is_served = device_window_of(win))) { *size = 0; *unit = 1; *(void **) base = NULL; }
#define ACCESS(target, op, reduces, origin, result, compare)                       \
	struct access access = {win, rank, disp, target, op, reduces, origin, result, compare}; \
	prepare_access(&call, &access);
#define AT_TARGET		BUFFER(NULL, tcount, ttype)
#define ONE_OF(addr)		BUFFER(addr, 1, type)
#define NO_DEVICE_WINDOWS	windows_are_on_host()
#define PUT_IS_PLAIN		(ON_HOST(sbuf) && NO_DEVICE_WINDOWS)
#define PUT_PREPARE		ACCESS(AT_TARGET, MPI_OP_NULL, false, OF(s), NO_BUFFER, NO_BUFFER) REWRITE(s, access.origin)
#define GET_IS_PLAIN		(ON_HOST(rbuf) && NO_DEVICE_WINDOWS)
#define GET_PREPARE		ACCESS(AT_TARGET, MPI_OP_NULL, false, NO_BUFFER, OF(r), NO_BUFFER) REWRITE(r, access.result)
#define ACCUMULATE_IS_PLAIN	PUT_IS_PLAIN
#define ACCUMULATE_PREPARE	ACCESS(AT_TARGET, op, true, OF(s), NO_BUFFER, NO_BUFFER) REWRITE(s, access.origin)
#define FETCHED			sbuf = access.origin.addr; rbuf = access.result.addr;
#define GET_ACCUMULATE_IS_PLAIN (BOTH_ON_HOST && NO_DEVICE_WINDOWS)
#define GET_ACCUMULATE_PREPARE	ACCESS(AT_TARGET, op, true, OF(s), OF(r), NO_BUFFER) \
	REWRITE(s, access.origin) REWRITE(r, access.result)
#define FETCH_IS_PLAIN		GET_ACCUMULATE_IS_PLAIN
#define FETCH_PREPARE		ACCESS(ONE_OF(NULL), op, true, ONE_OF(sbuf), ONE_OF(rbuf), NO_BUFFER) FETCHED
#define SWAP_IS_PLAIN		(GET_ACCUMULATE_IS_PLAIN && ON_HOST(cbuf))
#define SWAP_PREPARE		ACCESS(ONE_OF(NULL), MPI_OP_NULL, false, ONE_OF(sbuf), ONE_OF(rbuf), ONE_OF(cbuf)) \
	FETCHED cbuf = access.compare.addr;

#define READ_IS_PLAIN	   ON_HOST(rbuf)
#define READ_PREPARE	   call.file = file; MIRROR_OUT(1)
#define READ_AT_IS_PLAIN   READ_IS_PLAIN
#define READ_AT_PREPARE	   READ_PREPARE
#define WRITE_IS_PLAIN	   ON_HOST(sbuf)
#define WRITE_PREPARE	   call.file = file; MIRROR_IN(1)
#define WRITE_AT_IS_PLAIN  WRITE_IS_PLAIN
#define WRITE_AT_PREPARE   WRITE_PREPARE
#define END_READ_IS_PLAIN  shelf_is_empty(SHELF_FILES)
#define END_READ_PREPARE   call.file = file; \
	if ((call.record = record_take(SHELF_FILES, (uintptr_t) file))) \
		buf = (void *) ((uintptr_t) buf + call.record->stages->origin);
#define END_WRITE_IS_PLAIN END_READ_IS_PLAIN
#define END_WRITE_PREPARE  END_READ_PREPARE

#define STREAM_SEND_IS_PLAIN SEND_IS_PLAIN
#define STREAM_SEND_PREPARE  PASS_MAILBOX(speer) FLATTEN(s, STAGE_IN, reaches_provider(comm, speer))
#define STREAM_RECV_IS_PLAIN RECV_IS_PLAIN
#define STREAM_RECV_PREPARE  RECEIVE_BY(prepare_stream_receive)
/* These wait for the stream of another vendor's GPU, and end in no call. */
#define QUEUED_SEND_IS_PLAIN SEND_IS_PLAIN
#define QUEUED_SEND_PREPARE  PASS_MAILBOX(speer) call_refuse_device(&call, OF(s));
#define QUEUED_RECV_IS_PLAIN RECV_IS_PLAIN
#define QUEUED_RECV_PREPARE  PASS_MAILBOX(rpeer) call_refuse_device(&call, OF(r));
#define QUEUED_SUM_IS_PLAIN  BOTH_ON_HOST
#define QUEUED_SUM_PREPARE   call.comm = comm; call_refuse_device(&call, BUFFER(sbuf, count, type)); \
	call_refuse_device(&call, BUFFER(rbuf, count, type));
#define NOTIFY_IS_PLAIN	     GET_IS_PLAIN
#define NOTIFY_PREPARE	     call.win = win; call_refuse_device(&call, OF(r)); \
	refuse_device_target(&call, &(struct access){.win = win, .rank = rank, .disp = disp, .target = AT_TARGET});

#define BLOCKING_SETUP
#define QUEUED_SETUP
#define BEGIN_SETUP	      call.form = FORM_BEGIN;
#define EPOCH_SETUP	      call.form = FORM_EPOCH;
#define STATUS_SETUP	      MPI_Status own; call.status = status = status == MPI_STATUS_IGNORE ? &own : status;
#define REQUEST_SETUP	      call_expect_request(&call, FORM_REQUEST, request);
#define EPOCH_REQUEST_SETUP   call_expect_request(&call, FORM_EPOCH_REQUEST, request);
#define PERSISTENT_SETUP      call_expect_request(&call, FORM_PERSISTENT, request);
#define PERSISTENT_INFO_SETUP PERSISTENT_SETUP
#define NEW_COMM_SETUP	      call.then = comm_name_new; call.then_arg = newcomm;

/* A freed receive's data is due by the time that any call shows it to have come.
 * So while there are such, no call is plain. */
#define PASS_IF_PLAIN(its_name, S, form, N, D, asks) {                           \
		const bool may_ask __attribute__((unused)) = asks;               \
		if (likely((S##_IS_PLAIN) && no_orphan_is_owed()))               \
			return FUNCTION(its_name)(LIST(AS_ARG, S, form, N, D));      \
	}
#define DEFINE_WRAPPER(full_name, its_name, S, form, N, D)                          \
	static __attribute__((noinline)) int slow_##its_name(LIST(AS_PARAM, S, form, N, D)) \
	{                                                                        \
		PASS_IF_PLAIN(its_name, S, form, N, D, true)                     \
		struct call call = CALL_OF(full_name);                           \
		form##_SETUP                                                     \
		S##_PREPARE                                                      \
		return call_end(&call, call.err || call.is_served || call.is_replaced ? call.ret : \
			FUNCTION(its_name)(LIST(AS_ARG, S, form, N, D)));            \
	}                                                                        \
	__attribute__((section(SECTION_OF(its_name, 1))))                        \
	int wrap_##its_name(LIST(AS_PARAM, S, form, N, D))                       \
	{                                                                        \
		PASS_IF_PLAIN(its_name, S, form, N, D, false)                    \
		return slow_##its_name(LIST(AS_ARG, S, form, N, D));             \
	}
#define DEFINE_ROW(name, ...)	    DEFINE_WRAPPER("MPI_" #name, name, __VA_ARGS__)
#define DEFINE_EXTENSION(name, ...) DEFINE_WRAPPER("MPI" #name, name, __VA_ARGS__)
/* clang-format on */

GENERATED_CALLS(DEFINE_ROW)
EXTENSION_CALLS(DEFINE_EXTENSION)

/* An orphan's request holds its communicator, and a disconnect waits for that.
 */
static int let_go(const MPI_Comm *comm, bool disconnects)
{
	int ret;

	if (!comm || *comm == MPI_COMM_NULL)
		return MPI_SUCCESS;
	ret = mailbox_remove(*comm, disconnects ? "MPI_Comm_disconnect" :
						  "MPI_Comm_free");
	if (ret)
		return ret;
	orphans_release(*comm, disconnects);
	owner_note_free(*comm);
	return MPI_SUCCESS;
}

int wrap_Comm_free(MPI_Comm *comm)
{
	return let_go(comm, false) ?: REAL(Comm_free, comm);
}

int wrap_Comm_disconnect(MPI_Comm *comm)
{
	return let_go(comm, true) ?: REAL(Comm_disconnect, comm);
}

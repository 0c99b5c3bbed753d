/* SPDX-License-Identifier: BSD-2-Clause OR GPL-2.0-only */
/*
 * Every call that the layer wraps. A row is X(name, signature, form, count
 * type, displacement type). A signature S has three macros: S_PARAMS lists the
 * parameters, S_IS_PLAIN says whether the MPI can have the call as it is, and
 * S_PREPARE otherwise changes its arguments, or does its work. A form adds the
 * last parameters, and says when the call's work ends.
 */
#ifndef NPU_MPI_TABLE_H
#define NPU_MPI_TABLE_H

#include "abi.h"

#define ONE(X, name, S, form) X(name, S, form, int, int)
/* With its large-count twin. */
#define TWO(X, name, S, form) \
	ONE(X, name, S, form) \
	IF_LARGE(X(name##_c, S, form, MPI_Count, MPI_Aint))
#define SENDS(X, name, iname, S)  \
	TWO(X, name, S, BLOCKING) \
	TWO(X, iname, S, REQUEST) TWO(X, name##_init, S, PERSISTENT)
#define COLLECTIVES(X, name, iname, S) \
	TWO(X, name, S, BLOCKING)      \
	TWO(X, iname, S, REQUEST) TWO(X, name##_init, S, PERSISTENT_INFO)
#define FILES(X, suffix, READ, WRITE)             \
	TWO(X, File_read##suffix, READ, STATUS)   \
	TWO(X, File_write##suffix, WRITE, STATUS) \
	TWO(X, File_iread##suffix, READ, REQUEST) \
	TWO(X, File_iwrite##suffix, WRITE, REQUEST)
#define SPLIT_FILES(X, suffix, READ, WRITE)               \
	TWO(X, File_read##suffix##_begin, READ, BEGIN)    \
	TWO(X, File_write##suffix##_begin, WRITE, BEGIN)  \
	ONE(X, File_read##suffix##_end, END_READ, STATUS) \
	ONE(X, File_write##suffix##_end, END_WRITE, STATUS)

/* clang-format off */
#define GENERATED_CALLS(X)                                                     \
	SENDS(X, Send, Isend, SEND)                                            \
	SENDS(X, Ssend, Issend, SSEND)                                         \
	SENDS(X, Rsend, Irsend, SEND)                                          \
	SENDS(X, Bsend, Ibsend, BSEND)                                         \
	TWO(X, Recv, RECV, STATUS)                                             \
	TWO(X, Irecv, RECV, REQUEST)                                           \
	TWO(X, Recv_init, RECV, PERSISTENT)                                    \
	TWO(X, Mrecv, MRECV, STATUS)                                           \
	TWO(X, Imrecv, MRECV, REQUEST)                                         \
	TWO(X, Sendrecv, SENDRECV, STATUS)                                     \
	TWO(X, Isendrecv, SENDRECV, REQUEST)                                   \
	TWO(X, Sendrecv_replace, REPLACE, STATUS)                              \
	TWO(X, Isendrecv_replace, REPLACE, REQUEST)                            \
	ONE(X, Psend_init, PSEND, PERSISTENT_INFO)                             \
	ONE(X, Precv_init, PRECV, PERSISTENT_INFO)                             \
	TWO(X, Buffer_attach, ATTACH, BLOCKING)                                \
	TWO(X, Buffer_detach, DETACH, BLOCKING)                                \
	IF_LARGE(TWO(X, Comm_attach_buffer, ATTACH_TO, BLOCKING)               \
		 TWO(X, Comm_detach_buffer, DETACH_FROM, BLOCKING)             \
		 TWO(X, Session_attach_buffer, ATTACH_TO, BLOCKING)            \
		 TWO(X, Session_detach_buffer, DETACH_FROM, BLOCKING))         \
	TWO(X, Pack, PACK, BLOCKING)                                           \
	TWO(X, Unpack, UNPACK, BLOCKING)                                       \
	TWO(X, Pack_external, PACK_EXTERNAL, BLOCKING)                         \
	TWO(X, Unpack_external, UNPACK_EXTERNAL, BLOCKING)                     \
	TWO(X, Reduce_local, REDUCE_LOCAL, BLOCKING)                           \
	ONE(X, Barrier, BARRIER, BLOCKING)                                     \
	ONE(X, Probe, PROBE, BLOCKING)                                         \
	ONE(X, Iprobe, IPROBE, BLOCKING)                                       \
	ONE(X, Win_wait, WIN_WAIT, BLOCKING)                                   \
	ONE(X, Win_test, WIN_TEST, BLOCKING)                                   \
	COLLECTIVES(X, Bcast, Ibcast, BCAST)                                   \
	COLLECTIVES(X, Gather, Igather, GATHER)                                \
	COLLECTIVES(X, Gatherv, Igatherv, GATHERV)                             \
	COLLECTIVES(X, Scatter, Iscatter, SCATTER)                             \
	COLLECTIVES(X, Scatterv, Iscatterv, SCATTERV)                          \
	COLLECTIVES(X, Allgather, Iallgather, ALLGATHER)                       \
	COLLECTIVES(X, Allgatherv, Iallgatherv, ALLGATHERV)                    \
	COLLECTIVES(X, Alltoall, Ialltoall, ALLTOALL)                          \
	COLLECTIVES(X, Alltoallv, Ialltoallv, ALLTOALLV)                       \
	COLLECTIVES(X, Alltoallw, Ialltoallw, ALLTOALLW)                       \
	COLLECTIVES(X, Reduce, Ireduce, REDUCE)                                \
	COLLECTIVES(X, Allreduce, Iallreduce, ALLREDUCE)                       \
	COLLECTIVES(X, Scan, Iscan, SCAN)                                      \
	COLLECTIVES(X, Exscan, Iexscan, SCAN)                                  \
	COLLECTIVES(X, Reduce_scatter, Ireduce_scatter, REDUCE_SCATTER)        \
	COLLECTIVES(X, Reduce_scatter_block, Ireduce_scatter_block, REDUCE_BLOCK) \
	COLLECTIVES(X, Neighbor_allgather, Ineighbor_allgather, N_GATHER)      \
	COLLECTIVES(X, Neighbor_allgatherv, Ineighbor_allgatherv, N_GATHERV)   \
	COLLECTIVES(X, Neighbor_alltoall, Ineighbor_alltoall, N_EXCHANGE)      \
	COLLECTIVES(X, Neighbor_alltoallv, Ineighbor_alltoallv, N_EXCHANGEV)   \
	COLLECTIVES(X, Neighbor_alltoallw, Ineighbor_alltoallw, N_EXCHANGEW)   \
	ONE(X, Comm_split, SPLIT, NEW_COMM)                                    \
	ONE(X, Comm_split_type, SPLIT_TYPE, NEW_COMM)                          \
	ONE(X, Comm_create, CREATE, NEW_COMM)                                  \
	ONE(X, Comm_create_group, CREATE_GROUP, NEW_COMM)                      \
	ONE(X, Comm_create_from_group, FROM_GROUP, NEW_COMM)                   \
	ONE(X, Intercomm_merge, MERGE, NEW_COMM)                               \
	ONE(X, Cart_create, GRID, NEW_COMM)                                    \
	ONE(X, Graph_create, GRID, NEW_COMM)                                   \
	ONE(X, Cart_sub, SUBGRID, NEW_COMM)                                    \
	ONE(X, Dist_graph_create, GRAPH, NEW_COMM)                             \
	ONE(X, Dist_graph_create_adjacent, ADJACENT, NEW_COMM)                 \
	TWO(X, Win_create, WIN_CREATE, BLOCKING)                               \
	ONE(X, Win_create_dynamic, WIN_DYNAMIC, BLOCKING)                      \
	ONE(X, Win_attach, WIN_ATTACH, BLOCKING)                               \
	ONE(X, Win_detach, WIN_DETACH, BLOCKING)                               \
	TWO(X, Win_shared_query, WIN_QUERY, BLOCKING)                          \
	TWO(X, Put, PUT, EPOCH)                                                \
	TWO(X, Rput, PUT, EPOCH_REQUEST)                                       \
	TWO(X, Get, GET, EPOCH)                                                \
	TWO(X, Rget, GET, EPOCH_REQUEST)                                       \
	TWO(X, Accumulate, ACCUMULATE, EPOCH)                                  \
	TWO(X, Raccumulate, ACCUMULATE, EPOCH_REQUEST)                         \
	TWO(X, Get_accumulate, GET_ACCUMULATE, EPOCH)                          \
	TWO(X, Rget_accumulate, GET_ACCUMULATE, EPOCH_REQUEST)                 \
	ONE(X, Fetch_and_op, FETCH, EPOCH)                                     \
	ONE(X, Compare_and_swap, SWAP, EPOCH)                                  \
	FILES(X, , READ, WRITE)                                                \
	FILES(X, _all, READ, WRITE)                                            \
	FILES(X, _shared, READ, WRITE)                                         \
	FILES(X, _at, READ_AT, WRITE_AT)                                       \
	FILES(X, _at_all, READ_AT, WRITE_AT)                                   \
	TWO(X, File_read_ordered, READ, STATUS)                                \
	TWO(X, File_write_ordered, WRITE, STATUS)                              \
	SPLIT_FILES(X, _all, READ, WRITE)                                      \
	SPLIT_FILES(X, _ordered, READ, WRITE)                                  \
	SPLIT_FILES(X, _at_all, READ_AT, WRITE_AT)

/* Those whose names begin with MPIX_, which is X_ here. */
#ifdef OPEN_MPI
#define EXTENSION_CALLS(X)                                                     \
	ONE(X, X_Bcast_init, BCAST, PERSISTENT_INFO)                           \
	ONE(X, X_Gather_init, GATHER, PERSISTENT_INFO)                         \
	ONE(X, X_Gatherv_init, GATHERV, PERSISTENT_INFO)                       \
	ONE(X, X_Scatter_init, SCATTER, PERSISTENT_INFO)                       \
	ONE(X, X_Scatterv_init, SCATTERV, PERSISTENT_INFO)                     \
	ONE(X, X_Allgather_init, ALLGATHER, PERSISTENT_INFO)                   \
	ONE(X, X_Allgatherv_init, ALLGATHERV, PERSISTENT_INFO)                 \
	ONE(X, X_Alltoall_init, ALLTOALL, PERSISTENT_INFO)                     \
	ONE(X, X_Alltoallv_init, ALLTOALLV, PERSISTENT_INFO)                   \
	ONE(X, X_Alltoallw_init, ALLTOALLW, PERSISTENT_INFO)                   \
	ONE(X, X_Reduce_init, REDUCE, PERSISTENT_INFO)                         \
	ONE(X, X_Allreduce_init, ALLREDUCE, PERSISTENT_INFO)                   \
	ONE(X, X_Scan_init, SCAN, PERSISTENT_INFO)                             \
	ONE(X, X_Exscan_init, SCAN, PERSISTENT_INFO)                           \
	ONE(X, X_Reduce_scatter_init, REDUCE_SCATTER, PERSISTENT_INFO)         \
	ONE(X, X_Reduce_scatter_block_init, REDUCE_BLOCK, PERSISTENT_INFO)     \
	ONE(X, X_Neighbor_allgather_init, N_GATHER, PERSISTENT_INFO)           \
	ONE(X, X_Neighbor_allgatherv_init, N_GATHERV, PERSISTENT_INFO)         \
	ONE(X, X_Neighbor_alltoall_init, N_EXCHANGE, PERSISTENT_INFO)          \
	ONE(X, X_Neighbor_alltoallv_init, N_EXCHANGEV, PERSISTENT_INFO)        \
	ONE(X, X_Neighbor_alltoallw_init, N_EXCHANGEW, PERSISTENT_INFO)
#else
#define EXTENSION_CALLS(X)                                                     \
	TWO(X, X_Stream_send, STREAM_SEND, BLOCKING)                           \
	TWO(X, X_Stream_isend, STREAM_SEND, REQUEST)                           \
	TWO(X, X_Stream_recv, STREAM_RECV, STATUS)                             \
	TWO(X, X_Stream_irecv, STREAM_RECV, REQUEST)                           \
	TWO(X, X_Send_enqueue, QUEUED_SEND, BLOCKING)                          \
	TWO(X, X_Isend_enqueue, QUEUED_SEND, QUEUED)                           \
	TWO(X, X_Recv_enqueue, QUEUED_RECV, QUEUED)                            \
	TWO(X, X_Irecv_enqueue, QUEUED_RECV, QUEUED)                           \
	TWO(X, X_Allreduce_enqueue, QUEUED_SUM, BLOCKING)                      \
	TWO(X, X_Put_notify, NOTIFY, BLOCKING)                                 \
	TWO(X, X_Get_notify, NOTIFY, BLOCKING)
#endif

/* These take no buffer, and are written out. */
#define WRITTEN_CALLS(X)                                                       \
	X(Wait) X(Waitall) X(Waitany) X(Waitsome)                              \
	X(Test) X(Testall) X(Testany) X(Testsome)                              \
	X(Start) X(Startall) X(Request_free) X(Request_get_status)             \
	X(Mprobe) X(Improbe) X(Comm_free) X(Comm_disconnect) X(Type_free)      \
	X(Win_free) X(Win_get_attr) X(Win_fence) X(Win_post) X(Win_start)      \
	X(Win_complete) X(Win_lock) X(Win_lock_all) X(Win_unlock)              \
	X(Win_unlock_all) X(Win_flush) X(Win_flush_all) X(Win_flush_local)     \
	X(Win_flush_local_all) X(Cancel)
/* The same, of which older headers know nothing. */
#define NEWER_CALLS(X)                                                         \
	X(Pready) X(Pready_range) X(Pready_list) X(Parrived)                   \
	IF_LARGE(X(Request_get_status_all) X(Request_get_status_any)           \
		 X(Request_get_status_some))

#define BLOCKING_PARAMS(P)
#define BEGIN_PARAMS(P)
#define EPOCH_PARAMS(P)
#define STATUS_PARAMS(P)	  P(MPI_Status *, status)
#define REQUEST_PARAMS(P)	  P(MPI_Request *, request)
#define EPOCH_REQUEST_PARAMS(P)	  REQUEST_PARAMS(P)
#define PERSISTENT_PARAMS(P)	  REQUEST_PARAMS(P)
#define PERSISTENT_INFO_PARAMS(P) P(MPI_Info, info) REQUEST_PARAMS(P)
/* A status or a request, which the MPI may write after the call. */
#define QUEUED_PARAMS(P)	  P(void *, outcome)
#define NEW_COMM_PARAMS(P)	  P(MPI_Comm *, newcomm)

/* NOLINTBEGIN(bugprone-macro-parentheses): the arguments are types. */
/* A buffer x has the parameters xbuf, xcount and xtype. */
#define IN(P, N, x)  P(const void *, x##buf) P(N, x##count) P(MPI_Datatype, x##type)
#define OUT(P, N, x) P(void *, x##buf) P(N, x##count) P(MPI_Datatype, x##type)
#define VECTOR(P, N, D, B, x) \
	P(B, x##buf) P(const N *, x##counts) P(const D *, x##displs) P(MPI_Datatype, x##type)
#define WIDE(P, N, D, B, x) \
	P(B, x##buf) P(const N *, x##counts) P(const D *, x##displs) P(const MPI_Datatype *, x##types)
#define PEER(P, x)   P(int, x##peer) P(int, x##tag)
#define COMM(P)	     P(MPI_Comm, comm)
#define ROOTED(P)    P(int, root) COMM(P)
#define OPERANDS(P, C) P(const void *, sbuf) P(void *, rbuf) C P(MPI_Datatype, type) P(MPI_Op, op)
#define TARGET(P, N) P(int, rank) P(MPI_Aint, disp) P(N, tcount) P(MPI_Datatype, ttype)
#define WIN(P)	     P(MPI_Win, win)
#define INTS(P, x)   P(const int *, x)
/* MPI_Pack_external counts bytes in MPI_Aint, and its twin in MPI_Count. */
#define EXTERNAL(N)  __typeof__(_Generic((N) 0, int: (MPI_Aint) 0, default: (MPI_Count) 0))

#define SEND_PARAMS(P, N, D)	    IN(P, N, s) PEER(P, s) COMM(P)
#define SSEND_PARAMS		    SEND_PARAMS
#define BSEND_PARAMS		    SEND_PARAMS
#define RECV_PARAMS(P, N, D)	    OUT(P, N, r) PEER(P, r) COMM(P)
#define MRECV_PARAMS(P, N, D)	    OUT(P, N, r) P(MPI_Message *, message)
#define SENDRECV_PARAMS(P, N, D)    IN(P, N, s) PEER(P, s) RECV_PARAMS(P, N, D)
#define REPLACE_PARAMS(P, N, D)	    OUT(P, N, r) PEER(P, s) PEER(P, r) COMM(P)
#define PRECV_PARAMS(P, N, D)	    P(void *, buf) P(int, parts) P(MPI_Count, count) P(MPI_Datatype, type) PEER(P, ) COMM(P)
#define PSEND_PARAMS		    PRECV_PARAMS
#define ATTACH_PARAMS(P, N, D)	    P(void *, buf) P(N, size)
#define DETACH_PARAMS(P, N, D)	    P(void *, buf) P(N *, size)
/* In MPICH a session's handle is an int too. */
#define ATTACH_TO_PARAMS(P, N, D)   P(int, handle) ATTACH_PARAMS(P, N, D)
#define DETACH_FROM_PARAMS(P, N, D) P(int, handle) DETACH_PARAMS(P, N, D)
#define PACKED(P, N, B)		    P(B, pbuf) P(N, size) P(N *, position)
#define PACK_PARAMS(P, N, D)	    IN(P, N, s) PACKED(P, N, void *) COMM(P)
#define UNPACK_PARAMS(P, N, D)	    PACKED(P, N, const void *) OUT(P, N, r) COMM(P)
#define PACK_EXTERNAL_PARAMS(P, N, D)   P(const char *, datarep) IN(P, N, s) PACKED(P, EXTERNAL(N), void *)
#define UNPACK_EXTERNAL_PARAMS(P, N, D) P(const char *, datarep) PACKED(P, EXTERNAL(N), const void *) OUT(P, N, r)
#define REDUCE_LOCAL_PARAMS(P, N, D) OPERANDS(P, P(N, count))
#define BARRIER_PARAMS(P, N, D)	    COMM(P)
#define PROBE_PARAMS(P, N, D)	    PEER(P, ) COMM(P) P(MPI_Status *, found)
#define IPROBE_PARAMS(P, N, D)	    PEER(P, ) COMM(P) P(int *, flag) P(MPI_Status *, found)
#define WIN_WAIT_PARAMS(P, N, D)    WIN(P)
#define WIN_TEST_PARAMS(P, N, D)    WIN(P) P(int *, flag)
#define BCAST_PARAMS(P, N, D)	    OUT(P, N, r) ROOTED(P)
#define GATHER_PARAMS(P, N, D)	    IN(P, N, s) OUT(P, N, r) ROOTED(P)
#define GATHERV_PARAMS(P, N, D)	    IN(P, N, s) VECTOR(P, N, D, void *, r) ROOTED(P)
#define SCATTER_PARAMS		    GATHER_PARAMS
#define SCATTERV_PARAMS(P, N, D)    VECTOR(P, N, D, const void *, s) OUT(P, N, r) ROOTED(P)
#define ALLGATHER_PARAMS(P, N, D)   IN(P, N, s) OUT(P, N, r) COMM(P)
#define ALLGATHERV_PARAMS(P, N, D)  IN(P, N, s) VECTOR(P, N, D, void *, r) COMM(P)
#define ALLTOALL_PARAMS		    ALLGATHER_PARAMS
#define ALLTOALLV_PARAMS(P, N, D)   VECTOR(P, N, D, const void *, s) VECTOR(P, N, D, void *, r) COMM(P)
#define ALLTOALLW_PARAMS(P, N, D)   WIDE(P, N, D, const void *, s) WIDE(P, N, D, void *, r) COMM(P)
#define REDUCE_PARAMS(P, N, D)	    OPERANDS(P, P(N, count)) ROOTED(P)
#define ALLREDUCE_PARAMS(P, N, D)   OPERANDS(P, P(N, count)) COMM(P)
#define SCAN_PARAMS		    ALLREDUCE_PARAMS
#define REDUCE_BLOCK_PARAMS	    ALLREDUCE_PARAMS
#define REDUCE_SCATTER_PARAMS(P, N, D) OPERANDS(P, P(const N *, counts)) COMM(P)
#define N_GATHER_PARAMS		    ALLGATHER_PARAMS
#define N_GATHERV_PARAMS	    ALLGATHERV_PARAMS
#define N_EXCHANGE_PARAMS	    ALLGATHER_PARAMS
#define N_EXCHANGEV_PARAMS	    ALLTOALLV_PARAMS
#define N_EXCHANGEW_PARAMS(P, N, D) ALLTOALLW_PARAMS(P, N, MPI_Aint)
#define SPLIT_PARAMS(P, N, D)	    COMM(P) P(int, color) P(int, key)
#define SPLIT_TYPE_PARAMS(P, N, D)  SPLIT_PARAMS(P, N, D) P(MPI_Info, info)
#define CREATE_PARAMS(P, N, D)	    COMM(P) P(MPI_Group, group)
#define CREATE_GROUP_PARAMS(P, N, D) CREATE_PARAMS(P, N, D) P(int, tag)
#define FROM_GROUP_PARAMS(P, N, D)  P(MPI_Group, group) P(const char *, tag) P(MPI_Info, info) P(MPI_Errhandler, handler)
#define MERGE_PARAMS(P, N, D)	    COMM(P) P(int, high)
#define GRID_PARAMS(P, N, D)	    COMM(P) P(int, n) INTS(P, a) INTS(P, b) P(int, reorder)
#define SUBGRID_PARAMS(P, N, D)	    COMM(P) INTS(P, remain)
#define GRAPH_PARAMS(P, N, D)	    COMM(P) P(int, n) INTS(P, a) INTS(P, b) INTS(P, c) INTS(P, d) P(MPI_Info, info) P(int, reorder)
#define ADJACENT_PARAMS(P, N, D)    COMM(P) P(int, n) INTS(P, a) INTS(P, b) P(int, m) INTS(P, c) INTS(P, d) P(MPI_Info, info) P(int, reorder)
#define WIN_CREATE_PARAMS(P, N, D)  P(void *, base) P(MPI_Aint, size) P(D, unit) P(MPI_Info, info) COMM(P) P(MPI_Win *, win)
#define WIN_DYNAMIC_PARAMS(P, N, D) P(MPI_Info, info) COMM(P) P(MPI_Win *, win)
#define WIN_ATTACH_PARAMS(P, N, D)  WIN(P) P(void *, base) P(MPI_Aint, size)
#define WIN_DETACH_PARAMS(P, N, D)  WIN(P) P(const void *, base)
#define WIN_QUERY_PARAMS(P, N, D)   WIN(P) P(int, rank) P(MPI_Aint *, size) P(D *, unit) P(void *, base)
#define PUT_PARAMS(P, N, D)	    IN(P, N, s) TARGET(P, N) WIN(P)
#define GET_PARAMS(P, N, D)	    OUT(P, N, r) TARGET(P, N) WIN(P)
#define ACCUMULATE_PARAMS(P, N, D)  IN(P, N, s) TARGET(P, N) P(MPI_Op, op) WIN(P)
#define GET_ACCUMULATE_PARAMS(P, N, D) IN(P, N, s) OUT(P, N, r) TARGET(P, N) P(MPI_Op, op) WIN(P)
#define WORD(P)			    P(void *, rbuf) P(MPI_Datatype, type) P(int, rank) P(MPI_Aint, disp)
#define FETCH_PARAMS(P, N, D)	    P(const void *, sbuf) WORD(P) P(MPI_Op, op) WIN(P)
#define SWAP_PARAMS(P, N, D)	    P(const void *, sbuf) P(const void *, cbuf) WORD(P) WIN(P)
#define READ_PARAMS(P, N, D)	    P(MPI_File, file) OUT(P, N, r)
#define WRITE_PARAMS(P, N, D)	    P(MPI_File, file) IN(P, N, s)
#define READ_AT_PARAMS(P, N, D)	    P(MPI_File, file) P(MPI_Offset, offset) OUT(P, N, r)
#define WRITE_AT_PARAMS(P, N, D)    P(MPI_File, file) P(MPI_Offset, offset) IN(P, N, s)
#define END_READ_PARAMS(P, N, D)    P(MPI_File, file) P(void *, buf)
#define END_WRITE_PARAMS(P, N, D)   P(MPI_File, file) P(const void *, buf)
#define STREAMS(P)		    P(int, source_stream) P(int, target_stream)
#define STREAM_SEND_PARAMS(P, N, D) SEND_PARAMS(P, N, D) STREAMS(P)
#define STREAM_RECV_PARAMS(P, N, D) RECV_PARAMS(P, N, D) STREAMS(P)
#define QUEUED_SEND_PARAMS	    SEND_PARAMS
#define QUEUED_RECV_PARAMS	    RECV_PARAMS
#define QUEUED_SUM_PARAMS	    ALLREDUCE_PARAMS
#define NOTIFY_PARAMS(P, N, D)	    OUT(P, N, r) TARGET(P, N) P(int, notification) WIN(P)
/* clang-format on */

#define AS_PARAM(type, name) , type name
/* NOLINTEND(bugprone-macro-parentheses) */
#define AS_ARG(type, name) , name
#define REST_(first, ...)  __VA_ARGS__
#define REST(...)	   REST_(__VA_ARGS__)
/* The parameters of a row, with AS_PARAM; or their names, with AS_ARG. */
#define LIST(P, S, form, N, D) REST(S##_PARAMS(P, N, D) form##_PARAMS(P))

#define DECLARE_ROW(name, S, form, N, D) \
	DECLARE_REAL(name) int wrap_##name(LIST(AS_PARAM, S, form, N, D));

GENERATED_CALLS(DECLARE_ROW)
EXTENSION_CALLS(DECLARE_ROW)
WRITTEN_CALLS(DECLARE_AS_MPI)
NEWER_CALLS(DECLARE_REAL)

int wrap_Pready(int partition, MPI_Request request);
int wrap_Pready_range(int low, int high, MPI_Request request);
int wrap_Pready_list(int length, const int *partitions, MPI_Request request);
int wrap_Parrived(MPI_Request request, int partition, int *flag);
int wrap_Request_get_status_all(int count, MPI_Request *requests, int *flag,
				MPI_Status *statuses);
int wrap_Request_get_status_any(int count, MPI_Request *requests, int *index,
				int *flag, MPI_Status *status);
int wrap_Request_get_status_some(int count, MPI_Request *requests,
				 int *outcount, int *indices,
				 MPI_Status *statuses);

#endif /* NPU_MPI_TABLE_H */

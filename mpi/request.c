/* SPDX-License-Identifier: BSD-2-Clause OR GPL-2.0-only */
/*
 * The calls that start, complete and free requests. A record is off its shelf
 * while the MPI might free its request, whose handle another thread could get.
 * A persistent one stays, as other threads may be at its partitions.
 */
#include "request.h"
#include "orphan.h"
#include <stdlib.h>

#define KEY(request) ((uintptr_t) (request))

/* The records of a call's requests. */
struct set {
	int count;
	MPI_Request *requests;
	struct record **records; /* NULL where a request has none */
	MPI_Status *statuses; /* the caller's, or else our own */
	MPI_Status *own_statuses;
	int err; /* the layer's first */
};

/* Takes a negative FI_E*, or 0, and returns an MPI error code. */
static int raise_late(const struct record *record, int ret)
{
	return ret ? raise_error(record->owner,
				 make_error(record->name, MPI_ERR_OTHER,
					    fabric.strerror(-ret))) :
		     MPI_SUCCESS;
}

int request_finish(struct record *record, MPI_Status *status, int err)
{
	return raise_late(record, record_finish(record, status, err));
}

/* Requests that complete at once may share a handle, so are not filed. */
int request_adopt(struct record *record, MPI_Request request)
{
	MPI_Status status;
	int ret, flag = 0;

	record->request = request;
	record->is_active = !record->is_persistent;
	/* A receive always has a handle of its own, and may have an error. */
	if (record->is_active && !(record->stages->flags & STAGE_BY_STATUS))
		REAL(Request_get_status, request, &flag, &status);
	if (!flag) {
		record_file(record, SHELF_REQUESTS, KEY(request));
		return MPI_SUCCESS;
	}
	ret = request_finish(record, &status, MPI_SUCCESS);
	record_free(record);
	return ret;
}

static int query_general(void *state, MPI_Status *status)
{
	status->MPI_SOURCE = MPI_ANY_SOURCE;
	status->MPI_TAG = MPI_ANY_TAG;
	REAL(Status_set_cancelled, status, 0);
	return REAL(Status_set_elements_x, status, MPI_BYTE, 0);
}

static int free_general(void *state)
{
	return MPI_SUCCESS;
}

static int cancel_general(void *state, int is_complete)
{
	return MPI_SUCCESS;
}

static int start_general(MPI_Request *request)
{
	return REAL(Grequest_start, query_general, free_general, cancel_general,
		    NULL, request);
}

int request_make(struct record *record, MPI_Request *request)
{
	int ret;

	if (!record)
		return start_general(request) ?:
						REAL(Grequest_complete, *request);
	ret = record->is_persistent ? REAL(Recv_init, NULL, 0, MPI_BYTE, 0, 0,
					   record->owner.comm, request) :
				      start_general(request);
	if (ret)
		return ret;
	record->request = record->is_persistent ? MPI_REQUEST_NULL : *request;
	record->is_active = record->is_general = !record->is_persistent;
	record_file(record, SHELF_REQUESTS, KEY(*request));
	return MPI_SUCCESS;
}

/* A probe would not do: one that finds a message need not drive anything. */
static void drive_mpi(void)
{
	MPI_Request request;
	int flag;

	if (start_general(&request))
		return;
	REAL(Request_get_status, request, &flag, MPI_STATUS_IGNORE);
	REAL(Grequest_complete, request);
	REAL(Wait, &request, MPI_STATUS_IGNORE);
}

void batch_wait(struct batch *batch)
{
	for (unsigned int polls = 1; batch->pending; polls++) {
		fabric_poll();
		if (!(polls % 64))
			drive_mpi();
	}
}

bool request_waits_for_provider(struct record *record)
{
	if (!record || !record->is_general)
		return false;
	if (record->batch.pending)
		fabric_poll();
	if (record->batch.pending)
		return true;
	record->is_general = false;
	REAL(Grequest_complete, record->request);
	return false;
}

/* Whether the MPI can have the call as it is. */
static inline bool are_plain(int count, const MPI_Request *requests)
{
	if (!no_orphan_is_owed())
		return false;
	if (shelf_is_empty(SHELF_REQUESTS))
		return true;
	for (int i = 0; i < count; i++) {
		if (record_may_exist(SHELF_REQUESTS, KEY(requests[i])))
			return false;
	}
	return true;
}

/* False, with the error in the set, if memory is short. */
static bool set_open(struct set *set, const char *name, int count,
		     MPI_Request *requests, MPI_Status *statuses,
		     bool is_ignored)
{
	size_t room = count > 0 ? (size_t) count : 1;
	struct record *record;

	*set = (struct set){
		.count = count, .requests = requests, .statuses = statuses};
	set->records = calloc(room, sizeof(*set->records));
	if (is_ignored)
		set->statuses = set->own_statuses =
			calloc(room, sizeof(*statuses));
	if (!set->records || !set->statuses) {
		free(set->records);
		free(set->own_statuses);
		set->err = raise_error(
			owner_of(MPI_COMM_NULL, MPI_WIN_NULL, MPI_FILE_NULL),
			make_error(name, MPI_ERR_NO_MEM, "there is no memory"));
		return false;
	}
	for (int i = 0; i < count; i++) {
		record = record_borrow(SHELF_REQUESTS, KEY(requests[i]));
		if (record && record->collectives &&
		    record->request != MPI_REQUEST_NULL)
			requests[i] = record->request;
		set->records[i] = record;
	}
	return true;
}

static bool set_waits_for_provider(struct set *set)
{
	bool waits = false;

	for (int i = 0; i < set->count; i++)
		waits |= request_waits_for_provider(set->records[i]);
	return waits;
}

bool is_in_status(int ret)
{
	int class = MPI_SUCCESS;

	if (ret)
		REAL(Error_class, ret, &class);
	return class == MPI_ERR_IN_STATUS;
}

/* ret is the MPI's, and may leave the request's own error to its status.
 * Returns the layer's error. */
static int set_finish(struct set *set, int index, MPI_Status *status, int ret)
{
	if (index < 0 || index >= set->count || !set->records[index])
		return MPI_SUCCESS;
	if (is_in_status(ret))
		ret = status->MPI_ERROR;
	return ret == MPI_ERR_PENDING ?
		       MPI_SUCCESS :
		       request_finish(set->records[index], status, ret);
}

/* Without indices, they are the first. Once one has failed, each status must
 * tell how its request has ended. */
static void set_finish_many(struct set *set, int count, const int *indices,
			    int ret)
{
	int err;

	for (int i = 0; i < count; i++) {
		err = set_finish(set, indices ? indices[i] : i,
				 &set->statuses[i], ret);
		if (!err)
			continue;
		for (int j = 0; j < count && !ret && !set->err; j++)
			set->statuses[j].MPI_ERROR = MPI_SUCCESS;
		set->statuses[i].MPI_ERROR = err;
		set->err = MPI_ERR_IN_STATUS;
	}
}

static int set_close(struct set *set, int ret)
{
	struct record *record;

	for (int i = 0; i < set->count; i++) {
		record = set->records[i];
		if (!record)
			continue;
		if (record->collectives) {
			if (set->requests[i] == MPI_REQUEST_NULL)
				record->request = MPI_REQUEST_NULL;
			set->requests[i] = (MPI_Request) record->key;
		} else if (set->requests[i] == MPI_REQUEST_NULL) {
			/* Open MPI frees even a persistent one that fails. */
			if (record->is_persistent)
				record_unfile(record);
			record_free(record);
		} else if (!record->is_persistent) {
			record_file(record, SHELF_REQUESTS,
				    KEY(set->requests[i]));
		}
	}
	free(set->records);
	free(set->own_statuses);
	orphans_visit();
	return ret ?: set->err;
}

typedef int one_test(MPI_Request *, int *, MPI_Status *);
typedef int all_test(int, MPI_Request *, int *, MPI_Status *);
typedef int any_test(int, MPI_Request *, int *, int *, MPI_Status *);
typedef int some_test(int, MPI_Request *, int *, int *, MPI_Status *);

/* These four wait if they have no test. */

static int complete_all(all_test *test, int count, MPI_Request *requests,
			int *flag, MPI_Status *statuses)
{
	struct set set;
	int ret;

	if (!set_open(&set, "MPI_Waitall", count, requests, statuses,
		      statuses == MPI_STATUSES_IGNORE))
		return set.err;
	while (set_waits_for_provider(&set) && !test)
		drive_mpi();
	ret = test ? test(count, requests, flag, set.statuses) :
		     REAL(Waitall, count, requests, set.statuses);
	/* Any other error is a refusal, and has ended nothing. */
	if (ret ? is_in_status(ret) : !test || *flag)
		set_finish_many(&set, count, NULL, ret);
	return set_close(&set, ret);
}

static int complete_any(any_test *test, int count, MPI_Request *requests,
			int *index, int *flag, MPI_Status *status)
{
	struct set set;
	int ret;

	if (!set_open(&set, "MPI_Waitany", count, requests, status,
		      status == MPI_STATUS_IGNORE))
		return set.err;
	*index = MPI_UNDEFINED;
	do {
		*flag = 1;
		if (set_waits_for_provider(&set) || test)
			ret = (test ?: FUNCTION(Testany))(
				count, requests, index, flag, set.statuses);
		else
			ret = REAL(Waitany, count, requests, index,
				   set.statuses);
	} while (!test && !*flag && !ret);
	if (*flag || ret)
		set.err = set_finish(&set, *index, set.statuses, ret);
	return set_close(&set, ret);
}

static int complete_some(some_test *test, int count, MPI_Request *requests,
			 int *outcount, int *indices, MPI_Status *statuses)
{
	struct set set;
	some_test *call;
	int ret;

	if (!set_open(&set, "MPI_Waitsome", count, requests, statuses,
		      statuses == MPI_STATUSES_IGNORE))
		return set.err;
	do {
		*outcount = 0;
		call = set_waits_for_provider(&set) ? FUNCTION(Testsome) :
						      FUNCTION(Waitsome);
		ret = (test ?: call)(count, requests, outcount, indices,
				     set.statuses);
	} while (!test && !*outcount && !ret);
	set_finish_many(&set, *outcount, indices, ret);
	return set_close(&set, ret);
}

/* MPI_Waitany would not do, as some MPIs give its errors to another handler. */
static int complete_one(one_test *test, MPI_Request *request, int *flag,
			MPI_Status *status)
{
	struct set set;
	int ret;

	if (!set_open(&set, "MPI_Wait", 1, request, status,
		      status == MPI_STATUS_IGNORE))
		return set.err;
	while (set_waits_for_provider(&set) && !test)
		drive_mpi();
	ret = test ? test(request, flag, set.statuses) :
		     REAL(Wait, request, set.statuses);
	if (ret || !test || *flag)
		set.err = set_finish(&set, 0, set.statuses, ret);
	return set_close(&set, ret);
}

int wrap_Wait(MPI_Request *request, MPI_Status *status)
{
	return are_plain(1, request) ?
		       REAL(Wait, request, status) :
		       complete_one(NULL, request, NULL, status);
}

int wrap_Test(MPI_Request *request, int *flag, MPI_Status *status)
{
	return are_plain(1, request) ?
		       REAL(Test, request, flag, status) :
		       complete_one(FUNCTION(Test), request, flag, status);
}

int wrap_Waitany(int count, MPI_Request *requests, int *index,
		 MPI_Status *status)
{
	int flag;

	return are_plain(count, requests) ?
		       REAL(Waitany, count, requests, index, status) :
		       complete_any(NULL, count, requests, index, &flag,
				    status);
}

int wrap_Testany(int count, MPI_Request *requests, int *index, int *flag,
		 MPI_Status *status)
{
	return are_plain(count, requests) ?
		       REAL(Testany, count, requests, index, flag, status) :
		       complete_any(FUNCTION(Testany), count, requests, index,
				    flag, status);
}

int wrap_Waitall(int count, MPI_Request *requests, MPI_Status *statuses)
{
	return are_plain(count, requests) ?
		       REAL(Waitall, count, requests, statuses) :
		       complete_all(NULL, count, requests, NULL, statuses);
}

int wrap_Testall(int count, MPI_Request *requests, int *flag,
		 MPI_Status *statuses)
{
	return are_plain(count, requests) ?
		       REAL(Testall, count, requests, flag, statuses) :
		       complete_all(FUNCTION(Testall), count, requests, flag,
				    statuses);
}

int wrap_Waitsome(int count, MPI_Request *requests, int *outcount, int *indices,
		  MPI_Status *statuses)
{
	return are_plain(count, requests) ?
		       REAL(Waitsome, count, requests, outcount, indices,
			    statuses) :
		       complete_some(NULL, count, requests, outcount, indices,
				     statuses);
}

int wrap_Testsome(int count, MPI_Request *requests, int *outcount, int *indices,
		  MPI_Status *statuses)
{
	return are_plain(count, requests) ?
		       REAL(Testsome, count, requests, outcount, indices,
			    statuses) :
		       complete_some(FUNCTION(Testsome), count, requests,
				     outcount, indices, statuses);
}

static int look_at_one(MPI_Request *request, int *flag, MPI_Status *status)
{
	return REAL(Request_get_status, *request, flag, status);
}

int wrap_Request_get_status(MPI_Request request, int *flag, MPI_Status *status)
{
	return are_plain(1, &request) ?
		       REAL(Request_get_status, request, flag, status) :
		       complete_one(look_at_one, &request, flag, status);
}

#ifndef OPEN_MPI
int wrap_Request_get_status_all(int count, MPI_Request *requests, int *flag,
				MPI_Status *statuses)
{
	if (are_plain(count, requests))
		return REAL(Request_get_status_all, count, requests, flag,
			    statuses);
	return complete_all(FUNCTION(Request_get_status_all), count, requests,
			    flag, statuses);
}

int wrap_Request_get_status_any(int count, MPI_Request *requests, int *index,
				int *flag, MPI_Status *status)
{
	if (are_plain(count, requests))
		return REAL(Request_get_status_any, count, requests, index,
			    flag, status);
	return complete_any(FUNCTION(Request_get_status_any), count, requests,
			    index, flag, status);
}

int wrap_Request_get_status_some(int count, MPI_Request *requests,
				 int *outcount, int *indices,
				 MPI_Status *statuses)
{
	if (are_plain(count, requests))
		return REAL(Request_get_status_some, count, requests, outcount,
			    indices, statuses);
	return complete_some(FUNCTION(Request_get_status_some), count, requests,
			     outcount, indices, statuses);
}
#endif

static int start_collectives(struct record *record)
{
	int ret = start_general(&record->request);

	if (ret)
		return ret;
	record->is_general = true;
	record->batch.err = 0;
	for (int i = 0; i < record->collective_count; i++)
		collective_post(&record->collectives[i], &record->batch);
	return MPI_SUCCESS;
}

/* Open MPI gives a new handle to a request whose last send is still going. */
static int start_staged(struct record *record, MPI_Request *request)
{
	int ret;

	record_redirect(record, true);
	ret = REAL(Start, request);
	record_redirect(record, false);
	if (*request != record->request) {
		record_unfile(record);
		record->request = *request;
		record_file(record, SHELF_REQUESTS, KEY(*request));
	}
	return ret;
}

int wrap_Start(MPI_Request *request)
{
	struct record *record =
		shelf_is_empty(SHELF_REQUESTS) ?
			NULL :
			record_find(SHELF_REQUESTS, KEY(*request));
	int ret;

	if (!record || !record->is_persistent)
		return REAL(Start, request);
	if (record->collectives && record->request != MPI_REQUEST_NULL)
		return raise_error(record->owner,
				   make_error("MPI_Start", MPI_ERR_REQUEST,
					      "the request is active"));
	ret = raise_late(record, record_copy_in(record));
	if (!ret)
		ret = record->collectives ? start_collectives(record) :
					    start_staged(record, request);
	record->is_active |= !ret;
	return ret;
}

int wrap_Startall(int count, MPI_Request *requests)
{
	int ret = MPI_SUCCESS;

	if (count <= 0 || are_plain(count, requests))
		return REAL(Startall, count, requests);
	for (int i = 0; i < count && !ret; i++)
		ret = wrap_Start(&requests[i]);
	return ret;
}

int wrap_Request_free(MPI_Request *request)
{
	struct record *record = record_take(SHELF_REQUESTS, KEY(*request));

	if (record && record->collectives &&
	    record->request != MPI_REQUEST_NULL) {
		orphan_adopt(record);
		return REAL(Request_free, request);
	}
	if (!record || !record->is_active) {
		record_free(record);
		return REAL(Request_free, request);
	}
	*request = MPI_REQUEST_NULL;
	orphan_adopt(record);
	return MPI_SUCCESS;
}

/* One that is out of range is left for the MPI to refuse. */
static int copy_partitions(MPI_Request request, unsigned int direction, int low,
			   int high)
{
	struct record *record = record_find(SHELF_REQUESTS, KEY(request));
	size_t len = record ? record->partition_len : 0;
	int ret = 0;

	if (!len || low < 0 || high < low ||
	    (size_t) high * len >= record->stages->layout.len)
		return MPI_SUCCESS;
	if (direction == STAGE_IN) {
		ret = stage_copy(record->stages, STAGE_IN, (size_t) low * len,
				 ((size_t) high + 1) * len);
	} else {
		pthread_mutex_lock(&record->lock);
		if (record->is_active && record->has_arrived)
			ret = record_copy_partition_out(record, (size_t) low);
		pthread_mutex_unlock(&record->lock);
	}
	return raise_late(record, ret);
}

int wrap_Pready(int partition, MPI_Request request)
{
	return copy_partitions(request, STAGE_IN, partition, partition) ?:
		       REAL(Pready, partition, request);
}

int wrap_Pready_range(int low, int high, MPI_Request request)
{
	return copy_partitions(request, STAGE_IN, low, high) ?:
		       REAL(Pready_range, low, high, request);
}

int wrap_Pready_list(int length, const int *partitions, MPI_Request request)
{
	int ret = MPI_SUCCESS;

	for (int i = 0; i < length && !ret; i++)
		ret = copy_partitions(request, STAGE_IN, partitions[i],
				      partitions[i]);
	return ret ?: REAL(Pready_list, length, partitions, request);
}

int wrap_Parrived(MPI_Request request, int partition, int *flag)
{
	int ret = REAL(Parrived, request, partition, flag);

	orphans_reap();
	return ret || !*flag ? ret :
			       copy_partitions(request, STAGE_OUT, partition,
					       partition);
}

/* SPDX-License-Identifier: BSD-2-Clause OR GPL-2.0-only */
#include "comm.h"
#include <pthread.h>
#include <rdma/fi_cm.h>
#include <stdlib.h>

/* A communicator's attribute. */
struct comm {
	uint64_t id;
	uint64_t duplicates;
	atomic_uint users; /* the communicator, and its collectives in flight */
	/* From its first collective on. */
	fi_addr_t *members;
	struct fid_mc *mc;
	struct comm *next, **link;
};

static int keyval = MPI_KEYVAL_INVALID;
static int world_rank;
/* By rank in the world. NULL unless every rank has an endpoint. */
static fi_addr_t *world_addrs;

static pthread_mutex_t joined_lock = PTHREAD_MUTEX_INITIALIZER;
static struct comm *joined;

static struct comm *comm_new(uint64_t id)
{
	struct comm *comm = calloc(1, sizeof(*comm));

	/* The other ranks would wait for this one in a group. */
	if (!comm)
		abort();
	comm->id = id;
	comm->users = 1;
	return comm;
}

static void leave(struct comm *comm)
{
	fi_close(&comm->mc->fid);
	comm->mc = NULL;
	*comm->link = comm->next;
	if (comm->next)
		comm->next->link = comm->link;
}

static void comm_put(void *data)
{
	struct comm *comm = data;

	if (--comm->users)
		return;
	pthread_mutex_lock(&joined_lock);
	if (comm->mc)
		leave(comm);
	pthread_mutex_unlock(&joined_lock);
	free(comm->members);
	free(comm);
}

/* All ranks duplicate a communicator in the same order. */
static int copy_attribute(MPI_Comm old, int key, void *state, void *value,
			  void *copy, int *flag)
{
	struct comm *parent = value;
	uint64_t id = (parent->id ^ parent->id >> 32) * 0x9e3779b97f4a7c15ULL;

	*(void **) copy = comm_new(id + ++parent->duplicates);
	*flag = 1;
	return MPI_SUCCESS;
}

static int delete_attribute(MPI_Comm comm, int key, void *value, void *state)
{
	comm_put(value);
	return MPI_SUCCESS;
}

static bool insert_world(char (*names)[FI_NAME_MAX], int count)
{
	for (int rank = 0; rank < count; rank++) {
		/* Its first byte is the format's version. */
		if (!names[rank][0] ||
		    fi_av_insert(fabric.av, names[rank], 1, &world_addrs[rank],
				 0, NULL) != 1)
			return false;
	}
	return true;
}

void comms_start(void)
{
	char name[FI_NAME_MAX] = "", (*names)[FI_NAME_MAX];
	size_t len = sizeof(name);
	int count, is_whole;

	REAL(Comm_size, MPI_COMM_WORLD, &count);
	REAL(Comm_rank, MPI_COMM_WORLD, &world_rank);
	names = calloc((size_t) count, sizeof(*names));
	world_addrs = calloc((size_t) count, sizeof(*world_addrs));
	if (!names || !world_addrs)
		abort();
	if (fabric.npu)
		fi_getname(&fabric.ep->fid, name, &len);
	REAL(Allgather, name, FI_NAME_MAX, MPI_BYTE, names, FI_NAME_MAX,
	     MPI_BYTE, MPI_COMM_WORLD);
	is_whole = fabric.npu && insert_world(names, count);
	free(names);
	REAL(Allreduce, MPI_IN_PLACE, &is_whole, 1, MPI_INT, MPI_LAND,
	     MPI_COMM_WORLD);
	if (!is_whole) {
		comms_stop();
		return;
	}
	REAL(Comm_create_keyval, copy_attribute, delete_attribute, &keyval,
	     NULL);
	REAL(Comm_set_attr, MPI_COMM_WORLD, keyval, comm_new(1));
}

void comms_stop(void)
{
	while (joined)
		leave(joined);
	free(world_addrs);
	world_addrs = NULL;
}

fi_addr_t *comm_addresses(MPI_Comm comm)
{
	MPI_Group group, world;
	fi_addr_t *addrs;
	int count, *ranks;

	if (!world_addrs)
		return NULL;
	REAL(Comm_size, comm, &count);
	addrs = calloc((size_t) count, sizeof(*addrs));
	ranks = calloc(2 * (size_t) count, sizeof(*ranks));
	if (!addrs || !ranks)
		abort();
	for (int rank = 0; rank < count; rank++)
		ranks[rank] = rank;
	REAL(Comm_group, comm, &group);
	REAL(Comm_group, MPI_COMM_WORLD, &world);
	REAL(Group_translate_ranks, group, count, ranks, world, ranks + count);
	REAL(Group_free, &world);
	REAL(Group_free, &group);
	for (int rank = 0; rank < count && addrs; rank++) {
		if (ranks[count + rank] != MPI_UNDEFINED) {
			addrs[rank] = world_addrs[ranks[count + rank]];
		} else {
			free(addrs);
			addrs = NULL;
		}
	}
	free(ranks);
	return addrs;
}

/* Processes of another world may have no layer, and get no word from us. */
void comm_name_new(struct call *call)
{
	static atomic_uint made;
	MPI_Comm comm = *(MPI_Comm *) call->then_arg;
	uint64_t id = (uint64_t) (world_rank + 1) << 32 | ++made;
	fi_addr_t *members = NULL;
	struct comm *state;
	int is_inter = 1;

	if (comm != MPI_COMM_NULL)
		REAL(Comm_test_inter, comm, &is_inter);
	if (is_inter || !(members = comm_addresses(comm)))
		return;
	REAL(Bcast, &id, 1, MPI_UINT64_T, 0, comm);
	state = comm_new(id);
	state->members = members;
	REAL(Comm_set_attr, comm, keyval, state);
}

static int join(struct comm *comm, int count)
{
	struct fi_av_set_attr attr = {.start_addr = FI_ADDR_NOTAVAIL,
				      .end_addr = FI_ADDR_NOTAVAIL,
				      .comm_key_size = sizeof(comm->id),
				      .comm_key = (uint8_t *) &comm->id};
	struct fid_av_set *set;
	int ret = fi_av_set(fabric.av, &attr, &set, NULL);

	if (ret)
		return ret;
	for (int rank = 0; rank < count && !ret; rank++)
		ret = fi_av_set_insert(set, comm->members[rank]);
	if (!ret)
		ret = fi_join_collective(fabric.ep, FI_ADDR_NOTAVAIL, set, 0,
					 &comm->mc, NULL);
	fi_close(&set->fid);
	if (ret)
		return ret;
	pthread_mutex_lock(&joined_lock);
	comm->next = joined;
	comm->link = &joined;
	if (joined)
		joined->link = &comm->next;
	joined = comm;
	pthread_mutex_unlock(&joined_lock);
	return 0;
}

bool comm_join(struct call *call, struct comm_group *group)
{
	struct fi_collective_attr attr = {.op = FI_NOOP, .datatype = FI_VOID};
	int count, found = 0;
	struct comm *comm;

	if (world_addrs && call->comm != MPI_COMM_NULL)
		REAL(Comm_get_attr, call->comm, keyval, &comm, &found);
	if (!found)
		return false;
	REAL(Comm_size, call->comm, &count);
	if (fi_query_collective(fabric.domain, FI_BARRIER, &attr, 0) ||
	    (size_t) count > attr.max_members)
		return false;
	if (!comm->members)
		comm->members = comm_addresses(call->comm);
	if (!comm->mc)
		call_check(call, join(comm, count));
	if (comm->mc && call_record(call)) {
		comm->users++;
		call->record->release = comm_put;
		call->record->data = comm;
		*group = (struct comm_group){fi_mc_addr(comm->mc),
					     comm->members};
	}
	return true;
}

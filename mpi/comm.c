/* SPDX-License-Identifier: BSD-2-Clause OR GPL-2.0-only */
#include "comm.h"
#include "route.h"
#include "size.h"
#include <pthread.h>
#include <rdma/fi_cm.h>
#include <search.h>
#include <stdlib.h>
#include <string.h>

/* A communicator's attribute, or the group of one persistent collective. */
struct comm {
	uint64_t id;
	uint64_t duplicates, persistents;
	atomic_uint users; /* the communicator, and its collectives in flight */
	struct fid_mc *mc; /* from its first collective on */
	struct comm *next, **link;
	int count;
	fi_addr_t members[];
};

/* An endpoint that is in the AV. */
struct peer {
	char name[FI_NAME_MAX];
	fi_addr_t addr;
};

static int keyval = MPI_KEYVAL_INVALID;
static bool has_world;
/* By rank in the world. NULL unless every rank has an endpoint. */
static fi_addr_t *world_addrs;

static pthread_mutex_t lock = PTHREAD_MUTEX_INITIALIZER;
static struct comm *joined;
static void *peers; /* a tree */

/* The other ranks would wait for one that gave up. */
static void *allocate(size_t size)
{
	void *memory = calloc(1, size);

	if (!memory)
		abort();
	return memory;
}

static struct comm *comm_new(uint64_t id, const fi_addr_t *members, int count)
{
	size_t len = (size_t) count * sizeof(*members);
	struct comm *comm = allocate(sizeof(*comm) + len);

	comm->id = id;
	comm->users = 1;
	comm->count = count;
	memcpy(comm->members, members, len);
	return comm;
}

/* The number tells it from the parent's other children. */
static struct comm *comm_derive(const struct comm *parent, uint64_t number)
{
	uint64_t id = (parent->id ^ parent->id >> 32) * 0x9e3779b97f4a7c15ULL;

	return comm_new(id + number, parent->members, parent->count);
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
	pthread_mutex_lock(&lock);
	if (comm->mc)
		leave(comm);
	pthread_mutex_unlock(&lock);
	free(comm);
}

/* All ranks duplicate a communicator in the same order. */
static int copy_attribute(MPI_Comm old, int key, void *state, void *value,
			  void *copy, int *flag)
{
	struct comm *parent = value;

	*(void **) copy = comm_derive(parent, ++parent->duplicates);
	*flag = 1;
	return MPI_SUCCESS;
}

void comm_forget(MPI_Comm comm)
{
	size_forget((uintptr_t) comm);
	size_forget(fact_of(comm, FACT_RANK));
	size_forget(fact_of(comm, FACT_MAILBOX));
	record_free(record_take(SHELF_CLOSED, (uintptr_t) comm));
}

static int delete_attribute(MPI_Comm comm, int key, void *value, void *state)
{
	comm_forget(comm);
	comm_put(value);
	return MPI_SUCCESS;
}

bool comm_is_watched(MPI_Comm comm)
{
	int found = 0;
	void *value;

	REAL(Comm_get_attr, comm, keyval, &value, &found);
	return found || comm == MPI_COMM_SELF;
}

int comm_learn_size(MPI_Comm comm)
{
	int size = 0;

	REAL(Comm_size, comm, &size);
	if (comm_is_watched(comm))
		size_remember((uintptr_t) comm, (size_t) size);
	return size;
}

void comm_learn_rank(MPI_Comm comm)
{
	int rank;

	if (known_size(fact_of(comm, FACT_RANK)) <= SIZE_CAP)
		return;
	rank = rank_of_self(comm);
	if (rank >= 0 && comm_is_watched(comm))
		size_remember(fact_of(comm, FACT_RANK), (size_t) rank);
}

static int compare_peers(const void *a, const void *b)
{
	return memcmp(a, b, FI_NAME_MAX);
}

/* A name's first byte is its format's version, so 0 stands for none. */
static bool insert_peer(const char *name, fi_addr_t *addr)
{
	struct peer **found = tfind(name, &peers, compare_peers), *peer;

	if (found) {
		*addr = (*found)->addr;
		return true;
	}
	if (!name[0] || fi_av_insert(fabric.av, name, 1, addr, 0, NULL) != 1)
		return false;
	peer = allocate(sizeof(*peer));
	memcpy(peer->name, name, FI_NAME_MAX);
	peer->addr = *addr;
	if (!tsearch(peer, &peers, compare_peers))
		abort();
	return true;
}

static fi_addr_t *exchange_names(MPI_Comm comm, int count)
{
	char name[FI_NAME_MAX] = "";
	char(*names)[FI_NAME_MAX] = allocate((size_t) count * FI_NAME_MAX);
	fi_addr_t *addrs = allocate((size_t) count * sizeof(*addrs));
	int is_whole = fabric.npu != NULL;
	size_t len = sizeof(name);

	if (fabric.npu)
		fi_getname(&fabric.ep->fid, name, &len);
	REAL(Allgather, name, FI_NAME_MAX, MPI_BYTE, names, FI_NAME_MAX,
	     MPI_BYTE, comm);
	pthread_mutex_lock(&lock);
	for (int rank = 0; rank < count && is_whole; rank++)
		is_whole = insert_peer(names[rank], &addrs[rank]);
	pthread_mutex_unlock(&lock);
	free(names);
	REAL(Allreduce, MPI_IN_PLACE, &is_whole, 1, MPI_INT, MPI_LAND, comm);
	if (is_whole)
		return addrs;
	free(addrs);
	return NULL;
}

void comms_start(void)
{
	REAL(Comm_create_keyval, copy_attribute, delete_attribute, &keyval,
	     NULL);
}

void comms_stop(void)
{
	while (joined)
		leave(joined);
	tdestroy(peers, free);
	peers = NULL;
}

void comms_start_world(void)
{
	int count;

	REAL(Comm_size, MPI_COMM_WORLD, &count);
	world_addrs = exchange_names(MPI_COMM_WORLD, count);
	has_world = true;
	if (world_addrs)
		REAL(Comm_set_attr, MPI_COMM_WORLD, keyval,
		     comm_new(0, world_addrs, count));
}

void comms_stop_world(void)
{
	has_world = false;
	free(world_addrs);
	world_addrs = NULL;
}

/* Processes of another world may have no layer, and get no word from us. */
static fi_addr_t *find_in_world(MPI_Comm comm, int count)
{
	fi_addr_t *addrs = allocate((size_t) count * sizeof(*addrs));
	int *ranks = allocate(2 * (size_t) count * sizeof(*ranks));
	MPI_Group group, world;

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

fi_addr_t *comm_addresses(MPI_Comm comm)
{
	int count, is_inter = 1;

	if (comm != MPI_COMM_NULL)
		REAL(Comm_test_inter, comm, &is_inter);
	if (is_inter)
		return NULL;
	REAL(Comm_size, comm, &count);
	if (!has_world)
		return exchange_names(comm, count);
	return world_addrs ? find_in_world(comm, count) : NULL;
}

/* Groups with the same members have the same rank 0, so it can number them. */
void comm_name_new(struct call *call)
{
	static _Atomic uint64_t made;
	MPI_Comm comm = *(MPI_Comm *) call->then_arg;
	fi_addr_t *members = comm_addresses(comm);
	uint64_t id = ++made << 32;
	int count;

	if (!members)
		return;
	REAL(Comm_size, comm, &count);
	REAL(Bcast, &id, 1, MPI_UINT64_T, 0, comm);
	REAL(Comm_set_attr, comm, keyval, comm_new(id, members, count));
	free(members);
}

static int join(struct comm *comm)
{
	struct fi_av_set_attr attr = {.start_addr = FI_ADDR_NOTAVAIL,
				      .end_addr = FI_ADDR_NOTAVAIL,
				      .comm_key_size = sizeof(comm->id),
				      .comm_key = (uint8_t *) &comm->id};
	struct fid_av_set *set;
	int ret = fi_av_set(fabric.av, &attr, &set, NULL);

	if (ret)
		return ret;
	for (int rank = 0; rank < comm->count && !ret; rank++)
		ret = fi_av_set_insert(set, comm->members[rank]);
	if (!ret)
		ret = fabric_join(set, &comm->mc);
	fi_close(&set->fid);
	if (ret)
		return ret;
	pthread_mutex_lock(&lock);
	comm->next = joined;
	comm->link = &joined;
	if (joined)
		joined->link = &comm->next;
	joined = comm;
	pthread_mutex_unlock(&lock);
	return 0;
}

bool comm_join(struct call *call, struct comm_group *group)
{
	struct fi_collective_attr attr = {.op = FI_NOOP, .datatype = FI_VOID};
	struct comm *comm;
	int found = 0;

	if (call->comm != MPI_COMM_NULL)
		REAL(Comm_get_attr, call->comm, keyval, &comm, &found);
	if (!found ||
	    fi_query_collective(fabric.domain, FI_BARRIER, &attr, 0) ||
	    (size_t) comm->count > attr.max_members)
		return false;
	if (!call_record(call))
		return true;
	/* Ranks may start persistent collectives in different orders. */
	if (call->form == FORM_PERSISTENT)
		comm = comm_derive(comm, -++comm->persistents);
	else
		comm->users++;
	call->record->release = comm_put;
	call->record->data = comm;
	if (!comm->mc)
		call_check(call, join(comm));
	if (comm->mc)
		*group = (struct comm_group){fi_mc_addr(comm->mc),
					     comm->members};
	return true;
}

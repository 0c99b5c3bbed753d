/* SPDX-License-Identifier: BSD-2-Clause OR GPL-2.0-only */
#include "self.h"
#include <pthread.h>

static pthread_mutex_t lock = PTHREAD_MUTEX_INITIALIZER;
static atomic_bool has_world;
static atomic_uint sessions; /* the program's */
static uintptr_t own_session; /* or 0 */
static MPI_Comm of_world, of_session;

/* Later, another thread might have a collective on MPI_COMM_SELF. */
void self_start(bool is_world)
{
	pthread_mutex_lock(&lock);
	if (is_world) {
		REAL(Comm_split, MPI_COMM_SELF, 0, 0, &of_world);
		REAL(Comm_set_errhandler, of_world, MPI_ERRORS_RETURN);
		has_world = true;
	} else {
		sessions++;
	}
	pthread_mutex_unlock(&lock);
}

void self_stop(bool is_world)
{
	pthread_mutex_lock(&lock);
	if (is_world) {
		has_world = false;
	} else if (!--sessions && own_session) {
		REAL(Comm_free, &of_session);
		REAL(Session_finalize, &own_session);
		own_session = 0;
	}
	pthread_mutex_unlock(&lock);
}

bool has_several_sessions(void)
{
	return has_world + sessions > 1;
}

/* Any of the program's sessions may end before the others. */
static void open_session(void)
{
	MPI_Group group;

	REAL(Session_init, MPI_INFO_NULL, MPI_ERRORS_ARE_FATAL, &own_session);
	REAL(Group_from_session_pset, own_session, "mpi://SELF", &group);
	REAL(Comm_create_from_group, group, "fi_npu", MPI_INFO_NULL,
	     MPI_ERRORS_RETURN, &of_session);
	REAL(Group_free, &group);
}

MPI_Comm self_comm(void)
{
	MPI_Comm comm;

	pthread_mutex_lock(&lock);
	if (!has_world && !own_session)
		open_session();
	comm = has_world ? of_world : of_session;
	pthread_mutex_unlock(&lock);
	return comm;
}

bool self_can_reduce(void)
{
#ifdef OPEN_MPI
	return has_world;
#else
	return true;
#endif
}

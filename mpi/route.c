/* SPDX-License-Identifier: BSD-2-Clause OR GPL-2.0-only */
#include "route.h"
#include <stdlib.h>
#include <string.h>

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

bool provider_carries_all(void)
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

int rank_of_self(MPI_Comm comm)
{
	int rank = MPI_PROC_NULL, is_inter = 0;

	if (comm == MPI_COMM_NULL || has_threads(comm))
		return MPI_ANY_SOURCE;
	if (!REAL(Comm_test_inter, comm, &is_inter) && !is_inter)
		REAL(Comm_rank, comm, &rank);
	return rank;
}

bool may_be_self(MPI_Comm comm, int peer)
{
	int rank = rank_of_self(comm);

	return rank == MPI_ANY_SOURCE ||
	       (rank != MPI_PROC_NULL &&
		(peer == rank || peer == MPI_ANY_SOURCE));
}

bool reaches_provider(MPI_Comm comm, int peer)
{
	return peer == MPI_PROC_NULL ||
	       (provider_carries_all() &&
		!(COPIES_TO_SELF && may_be_self(comm, peer)));
}

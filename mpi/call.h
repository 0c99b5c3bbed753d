/* SPDX-License-Identifier: BSD-2-Clause OR GPL-2.0-only */
/* A call that the MPI cannot have as it is, from its start to its return. */
#ifndef NPU_MPI_CALL_H
#define NPU_MPI_CALL_H

#include "record.h"

enum form {
	FORM_BLOCKING,
	FORM_REQUEST,
	FORM_PERSISTENT,
	FORM_BEGIN, /* of a split collective on a file */
	FORM_EPOCH, /* RMA, which ends at a synchronisation */
	FORM_EPOCH_REQUEST,
};

struct call {
	const char *name;
	enum form form;
	MPI_Request *request;
	MPI_Status *status; /* never MPI_STATUS_IGNORE, but may be NULL */
	/* Whose handler hears of errors: the last that is not null. */
	MPI_Comm comm;
	MPI_Win win;
	MPI_File file;

	struct record *record; /* or NULL */
	bool is_served; /* by the provider, so the MPI gets no call */
	/* By other calls to the MPI, which have returned ret. */
	bool is_replaced;
	int ret;
	int err; /* the layer's own, as an MPI error code */
	/* Runs once the MPI has succeeded. Or NULL. */
	void (*then)(struct call *call);
	void *then_arg;
};

#define CALL_OF(its_name)                     \
	((struct call){.name = (its_name),    \
		       .comm = MPI_COMM_NULL, \
		       .win = MPI_WIN_NULL,   \
		       .file = MPI_FILE_NULL})

/* A send or a receive. */
struct transfer {
	struct buffer buffer;
	int peer;
	int tag;
};

/* An array of ints, addresses or large counts. */
struct numbers {
	const void *at; /* or NULL */
	size_t size; /* of one */
};

#define NUMBERS(array) ((struct numbers){array, sizeof(*(array))})

static inline MPI_Count number_at(struct numbers numbers, int i)
{
	return numbers.size == sizeof(int) ?
		       ((const int *) numbers.at)[i] :
		       ((const MPI_Count *) numbers.at)[i];
}

/* The blocks of a vector collective. With types, displacements are in bytes. */
struct blocks {
	int count;
	struct numbers counts;
	struct numbers displs;
	MPI_Datatype type;
	const MPI_Datatype *types;
};

/* Whether no datatype can lead from this address to a device. The first makes
 * no call, and is false if it cannot tell. */
static inline bool is_known_host(const void *addr)
{
	/* MPI_BOTTOM is NULL in both ABIs. */
	if (likely(is_never_device(addr)))
		return true;
	/* This keeps the compiler from making the next test first. */
	__asm__ volatile("");
	return addr == MPI_IN_PLACE;
}

static inline bool is_host(const void *addr)
{
	return is_known_host(addr) ||
	       (addr != MPI_BOTTOM && !is_on_device(addr));
}

/* After a handler of the program's, MPICH returns success from a call that has
 * failed. A request that stays null shows that. */
void call_expect_request(struct call *call, enum form form,
			 MPI_Request *request);

/* The first failure counts. */
void call_fail(struct call *call, int class, const char *cause);
/* Takes a negative FI_E*, or 0. */
void call_check(struct call *call, int ret);
/* Makes it if need be. NULL after a failure. */
struct record *call_record(struct call *call);
/* Adds it to the record, and fills it. Returns it, or NULL after a failure. */
struct stage *call_add_stage(struct call *call, struct stage *stage);
/* False, with the layout freed, if it has no bytes or could not be made. */
bool call_lay_out(struct call *call, struct layout *layout,
		  struct buffer buffer);

/* These return the address to give the MPI. flags is STAGE_IN, or both ways. */
void *call_mirror(struct call *call, struct buffer buffer, unsigned int flags);
void *call_mirror_blocks(struct call *call, const void *addr,
			 struct blocks blocks, unsigned int flags);

/* As call_mirror, for that many such buffers in a row. It may change the type,
 * to one that suits any call but a reduction. */
void call_stage(struct call *call, struct buffer *buffer, int blocks,
		unsigned int flags);

/*
 * Makes a buffer that has device memory into bytes in a row. With
 * may_use_device they stay on the device: where they are, if they are in a row
 * already.
 */
void call_flatten(struct call *call, struct buffer *buffer, unsigned int flags,
		  bool may_use_device);

/* Fails the call if the buffer has device memory. */
void call_refuse_device(struct call *call, struct buffer buffer);

/* Takes what the MPI has returned, if it was called, and returns the result. */
int call_end(struct call *call, int ret);

#endif /* NPU_MPI_CALL_H */

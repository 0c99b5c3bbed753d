/* SPDX-License-Identifier: BSD-2-Clause OR GPL-2.0-only */
/* The emulator's back door fills and reads these, so no byte of it counts. */
#include "cases.h"
#include <npu_sim.h>
#include <npu_sim_acl.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#define BUFFERS_MAX 64
#define GUARD	    ((size_t) 16)
#define PIECE	    ((size_t) 8192)

static struct buffer {
	const char *file;
	int line;
	int *memory; /* the first guard */
	size_t count; /* with both guards */
	bool has_floats;
	bool is_on_device;
} buffers[BUFFERS_MAX];
static int live;
static uint32_t fills;
static enum placement placement;

void buffers_start(enum placement wanted)
{
	placement = wanted;
	fills = 0;
}

/* The numbers are small, so their sums are exact in any order. */
static void fill(const struct buffer *buffer, size_t from, size_t to)
{
	uint32_t seed = (++fills * RANKS_MAX + rank) * 0x85ebca6bU, number;
	union {
		int whole;
		float real;
	} piece[PIECE];

	for (size_t count; from < to; from += count) {
		count = to - from < PIECE ? to - from : PIECE;
		for (size_t i = 0; i < count; i++) {
			number = (seed + (uint32_t) (from + i)) * 0x9e3779b1U >>
				 12;
			if (buffer->has_floats)
				piece[i].real = (float) number;
			else
				piece[i].whole = (int) number;
		}
		if (buffer->is_on_device)
			expect(!npu_sim_poke(buffer->memory + from, piece,
					     count * sizeof(int)));
		else
			memcpy(buffer->memory + from, piece,
			       count * sizeof(int));
	}
}

void *buffer_new(const char *file, int line, size_t count, bool has_floats)
{
	struct buffer *buffer = &buffers[live];
	size_t len = (count + 2 * GUARD) * sizeof(int);
	bool is_on_device = placement == ON_DEVICE ||
			    (placement == ODD_RANKS && rank % 2) ||
			    (placement == IN_TURN && (rank + live) % 2 == 0);
	void *memory = NULL;

	expect(++live <= BUFFERS_MAX);
	if (is_on_device)
		expect(!aclrtMalloc(&memory, len, ACL_MEM_MALLOC_HUGE_FIRST));
	else
		expect(!posix_memalign(&memory, 64, len));
	*buffer = (struct buffer){file,	      line,
				  memory,     count + 2 * GUARD,
				  has_floats, is_on_device};
	fill(buffer, 0, buffer->count);
	return buffer->memory + GUARD;
}

static const struct buffer *buffer_of(const int *addr)
{
	const struct buffer *buffer = buffers;

	while ((uintptr_t) addr - (uintptr_t) buffer->memory >=
	       buffer->count * sizeof(int))
		expect(++buffer < buffers + live);
	return buffer;
}

void refill(void *addr)
{
	const struct buffer *buffer = buffer_of(addr);

	fill(buffer, GUARD, buffer->count - GUARD);
}

void refill_all(void)
{
	for (int i = 0; i < live; i++)
		refill(buffers[i].memory);
}

static uint64_t digest(const int *first, size_t total)
{
	bool is_on_device = buffer_of(first)->is_on_device;
	uint64_t hash = 0;
	static int piece[PIECE];

	for (size_t count; total; total -= count, first += count) {
		count = total < PIECE ? total : PIECE;
		if (is_on_device)
			expect(!npu_sim_peek(piece, first,
					     count * sizeof(int)));
		else
			memcpy(piece, first, count * sizeof(int));
		for (size_t i = 0; i < count; i++)
			hash = hash * 0x100000001b3 + (uint32_t) piece[i];
	}
	return hash;
}

void note_ints_at(const char *file, int line, const int *first, size_t count)
{
	note_at(file, line, "the digest", digest(first, count));
}

void note_all_at(const char *file, int line, bool frees)
{
	char what[256];

	for (struct buffer *b = buffers; b < buffers + live; b++) {
		snprintf(what, sizeof(what),
			 "the digest of buffer %td, from %s:%d,", b - buffers,
			 b->file, b->line);
		note_at(file, line, what, digest(b->memory, b->count));
	}
	for (; frees && live; live--) {
		if (buffers[live - 1].is_on_device)
			expect(!aclrtFree(buffers[live - 1].memory));
		else
			free(buffers[live - 1].memory);
	}
}

MPI_Datatype strided(int count)
{
	MPI_Datatype vector, type;

	MPI_Type_vector(4, count / 4, count / 2, MPI_INT, &vector);
	MPI_Type_create_resized(vector, 0, 2 * sizeof(int) * count, &type);
	MPI_Type_free(&vector);
	MPI_Type_commit(&type);
	return type;
}

/* SPDX-License-Identifier: BSD-2-Clause OR GPL-2.0-only */
#include "datatype.h"
#include "self.h"
#include "size.h"
#include <limits.h>
#include <stdlib.h>
#include <string.h>

/* What a type was made from, with all the numbers in one array. */
struct recipe {
	int combiner;
	bool is_large; /* made by a large-count call */
	MPI_Count *numbers;
	MPI_Datatype *types;
	MPI_Count type_count;
};

static void add_type(struct layout *layout, MPI_Datatype type);

size_t type_learn_size(MPI_Datatype type)
{
	size_t size = size_of(1, type);

	size_remember((uintptr_t) type, size);
	return size;
}

int wrap_Type_free(MPI_Datatype *type)
{
	if (type)
		size_forget((uintptr_t) *type);
	return REAL(Type_free, type);
}

MPI_Count extent_of(MPI_Datatype type)
{
	MPI_Count lower, extent = 0;

	REAL(Type_get_extent_x, type, &lower, &extent);
	return extent;
}

bool has_gaps(MPI_Count count, MPI_Datatype type)
{
	MPI_Count low, span = 0, size = (MPI_Count) size_of(1, type);

	REAL(Type_get_true_extent_x, type, &low, &span);
	return span != size || (count > 1 && extent_of(type) != size);
}

void layout_free(struct layout *layout)
{
	free(layout->runs);
}

/* Whether the last run could take the new one in. */
static bool merge(struct run *last, const struct run *run)
{
	intptr_t stride =
		last->count > 1 ? last->stride : run->addr - last->addr;

	if (last->count == 1 && run->count == 1 &&
	    stride == (intptr_t) last->len) {
		last->len += run->len;
		return true;
	}
	if (last->len != run->len ||
	    (run->count > 1 && run->stride != stride) ||
	    run->addr != last->addr + (intptr_t) last->count * stride)
		return false;
	last->stride = stride;
	last->count += run->count;
	return true;
}

static void add_run(struct layout *layout, struct run run)
{
	struct run *runs;

	if (run.stride == (intptr_t) run.len)
		run = (struct run){run.addr, run.len * run.count, 1, 0};
	if (!run.len || !run.count || layout->has_failed)
		return;
	layout->len += run.len * run.count;
	if (layout->count && merge(&layout->runs[layout->count - 1], &run))
		return;
	if (layout->count == layout->capacity) {
		runs = reallocarray(layout->runs, 2 * layout->count + 1,
				    sizeof(run));
		layout->has_failed = !runs;
		if (!runs)
			return;
		layout->runs = runs;
		layout->capacity = 2 * layout->count + 1;
	}
	layout->runs[layout->count++] = run;
}

/* Appends count copies of another layout, stride apart. */
static void repeat(struct layout *layout, const struct layout *part,
		   intptr_t addr, MPI_Count count, intptr_t stride)
{
	struct run run;

	layout->has_failed |= part->has_failed;
	if (count <= 0 || !part->count)
		return;
	layout->is_mixed |=
		part->is_mixed || (layout->len && layout->basic != part->basic);
	layout->basic = part->basic;
	if (layout_is_contiguous(part)) {
		add_run(layout, (struct run){addr + part->runs->addr, part->len,
					     (size_t) count, stride});
		return;
	}
	for (; count-- && !layout->has_failed; addr += stride) {
		for (size_t i = 0; i < part->count; i++) {
			run = part->runs[i];
			run.addr += addr;
			add_run(layout, run);
		}
	}
}

void layout_add(struct layout *layout, intptr_t addr, MPI_Count count,
		MPI_Datatype type)
{
	struct layout one = {0};

	if (count <= 0 || type == MPI_DATATYPE_NULL)
		return;
	add_type(&one, type);
	repeat(layout, &one, addr, count, extent_of(type));
	layout_free(&one);
}

/* Makes the layout count copies of itself. */
static void multiply(struct layout *layout, intptr_t addr, MPI_Count count,
		     intptr_t stride)
{
	struct layout part = *layout;

	*layout = (struct layout){0};
	repeat(layout, &part, addr, count, stride);
	layout_free(&part);
}

/* The counts are of ints, addresses, large counts and types. */
static int read_envelope(MPI_Datatype type, MPI_Count counts[4])
{
	int combiner = MPI_COMBINER_NAMED, small[3] = {0};

#ifndef OPEN_MPI
	if (real_Type_get_envelope_c) {
		REAL(Type_get_envelope_c, type, &counts[0], &counts[1],
		     &counts[2], &counts[3], &combiner);
		return combiner;
	}
#endif
	REAL(Type_get_envelope, type, &small[0], &small[1], &small[2],
	     &combiner);
	memcpy(counts, (MPI_Count[]){small[0], small[1], 0, small[2]},
	       4 * sizeof(*counts));
	return combiner;
}

static bool is_predefined(int combiner)
{
	return combiner == MPI_COMBINER_NAMED ||
	       combiner == MPI_COMBINER_F90_REAL ||
	       combiner == MPI_COMBINER_F90_COMPLEX ||
	       combiner == MPI_COMBINER_F90_INTEGER;
}

static bool read_recipe(MPI_Datatype type, const MPI_Count counts[4],
			struct recipe *recipe)
{
	size_t small = (size_t) (counts[0] + counts[1]);
	MPI_Aint *addrs = calloc((size_t) counts[1] + 1, sizeof(*addrs));
	int *ints = calloc((size_t) counts[0] + 1, sizeof(*ints)),
	    ret = MPI_ERR_NO_MEM;

	recipe->numbers =
		calloc(small + (size_t) counts[2] + 1, sizeof(MPI_Count));
	recipe->types = calloc((size_t) counts[3] + 1, sizeof(MPI_Datatype));
	recipe->is_large = counts[2];
	if (!addrs || !ints || !recipe->numbers || !recipe->types)
		goto out;
#ifndef OPEN_MPI
	if (recipe->is_large)
		ret = REAL(Type_get_contents_c, type, counts[0], counts[1],
			   counts[2], counts[3], ints, addrs,
			   recipe->numbers + small, recipe->types);
#endif
	if (!recipe->is_large)
		ret = REAL(Type_get_contents, type, (int) counts[0],
			   (int) counts[1], (int) counts[3], ints, addrs,
			   recipe->types);
	for (MPI_Count i = 0; i < (MPI_Count) small; i++)
		recipe->numbers[i] =
			i < counts[0] ? ints[i] : addrs[i - counts[0]];
	recipe->type_count = ret ? 0 : counts[3];
out:
	free(ints);
	free(addrs);
	return !ret;
}

static void recipe_free(struct recipe *recipe)
{
	MPI_Count counts[4];

	for (MPI_Count i = 0; i < recipe->type_count; i++) {
		if (!is_predefined(read_envelope(recipe->types[i], counts)))
			REAL(Type_free, &recipe->types[i]);
	}
	free(recipe->types);
	free(recipe->numbers);
}

/*
 * For any type at all: the MPI packs an image that holds one byte of each
 * address, once for each byte of an address. That takes its span and nine times
 * its size in memory, so it is for small types, such as the pairs.
 */
static void add_by_packing(struct layout *layout, MPI_Datatype type,
			   intptr_t low, size_t span, size_t size)
{
	unsigned char *image = malloc(span), *packed = malloc(size);
	size_t *offsets = calloc(size, sizeof(*offsets));
	MPI_Datatype copy = MPI_DATATYPE_NULL;
	MPI_Aint position;

	/* A copy, as the type need not be committed. */
	layout->has_failed |= !image || !packed || !offsets || size > INT_MAX ||
			      REAL(Type_contiguous, 1, type, &copy) ||
			      REAL(Type_commit, &copy);
	for (unsigned int shift = 0; !layout->has_failed && (span - 1) >> shift;
	     shift += 8) {
		int packed_len = 0;

		for (size_t i = 0; i < span; i++)
			image[i] = (unsigned char) (i >> shift);
		REAL(Pack, image - low, 1, copy, packed, (int) size,
		     &packed_len, self_comm());
		for (size_t i = 0; i < size; i++)
			offsets[i] |= (size_t) packed[i] << shift;
	}
	for (size_t i = 0, end; !layout->has_failed && i < size; i = end) {
		for (end = i + 1;
		     end < size && offsets[end] == offsets[end - 1] + 1;)
			end++;
		position = low + (intptr_t) offsets[i];
		add_run(layout, (struct run){position, end - i, 1, 0});
	}
	if (copy != MPI_DATATYPE_NULL)
		REAL(Type_free, &copy);
	free(offsets);
	free(packed);
	free(image);
}

static void add_opaque(struct layout *layout, MPI_Datatype type, bool is_basic)
{
	MPI_Count low = 0, span = 0, size = (MPI_Count) size_of(1, type);

	REAL(Type_get_true_extent_x, type, &low, &span);
	if (is_basic && size == span)
		add_run(layout, (struct run){low, (size_t) size, 1, 0});
	else if (size)
		add_by_packing(layout, type, low, (size_t) span, (size_t) size);
}

/* n blocks. One length may serve them all. */
static void add_indexed(struct layout *layout, const struct recipe *recipe,
			bool has_one_length, bool is_in_bytes)
{
	const MPI_Count *lengths = recipe->numbers + 1, n = recipe->numbers[0];
	const MPI_Count *displs = lengths + (has_one_length ? 1 : n);
	MPI_Count extent = extent_of(*recipe->types);
	struct layout one = {0};

	add_type(&one, *recipe->types);
	for (MPI_Count i = 0; i < n; i++)
		repeat(layout, &one, displs[i] * (is_in_bytes ? 1 : extent),
		       lengths[has_one_length ? 0 : i], extent);
	layout_free(&one);
}

static void add_subarray(struct layout *layout, const struct recipe *recipe)
{
	const MPI_Count *numbers = recipe->numbers, dims = numbers[0];
	const MPI_Count *sizes = numbers + 1 + recipe->is_large;
	bool is_c = numbers[recipe->is_large ? 1 : 1 + 3 * dims] == MPI_ORDER_C;
	MPI_Count stride = extent_of(*recipe->types), dim;

	add_type(layout, *recipe->types);
	for (MPI_Count i = 0; i < dims; i++, stride *= sizes[dim]) {
		dim = is_c ? dims - 1 - i : i;
		multiply(layout, sizes[2 * dims + dim] * stride,
			 sizes[dims + dim], stride);
	}
}

/* Makes the layout what one rank gets, if length copies of it are dealt out to
 * the ranks in blocks. */
static void deal(struct layout *layout, MPI_Count length, MPI_Count block,
		 MPI_Count ranks, MPI_Count rank, intptr_t stride)
{
	MPI_Count first = rank * block, period = ranks * block, whole = 0, last;
	struct layout part = *layout;

	if (first + block <= length)
		whole = (length - first - block) / period + 1;
	last = first + whole * period;
	*layout = (struct layout){0};
	repeat(layout, &part, 0, whole ? block : 0, stride);
	multiply(layout, first * stride, whole, period * stride);
	repeat(layout, &part, last * stride, length - last, stride);
	layout_free(&part);
}

/* The ranks' grid is in C's order, whatever the array's is. */
static void add_darray(struct layout *layout, const struct recipe *recipe)
{
	const MPI_Count *numbers = recipe->numbers, dims = numbers[2];
	const MPI_Count *ways = numbers + 3 + (recipe->is_large ? 0 : dims);
	const MPI_Count *blocks = ways + dims, *grid = blocks + dims;
	const MPI_Count *sizes =
		recipe->is_large ? grid + dims + 1 : numbers + 3;
	MPI_Count stride = extent_of(*recipe->types), dim, rank, block;

	add_type(layout, *recipe->types);
	for (MPI_Count i = 0; i < dims; i++, stride *= sizes[dim]) {
		dim = grid[dims] == MPI_ORDER_C ? dims - 1 - i : i;
		if (ways[dim] == MPI_DISTRIBUTE_NONE) {
			multiply(layout, 0, sizes[dim], stride);
			continue;
		}
		rank = numbers[1];
		for (MPI_Count later = dim + 1; later < dims; later++)
			rank /= grid[later];
		block = blocks[dim];
		if (block == MPI_DISTRIBUTE_DFLT_DARG)
			block = ways[dim] == MPI_DISTRIBUTE_CYCLIC ?
					1 :
					(sizes[dim] - 1) / grid[dim] + 1;
		deal(layout, sizes[dim], block > 0 ? block : 1, grid[dim],
		     rank % grid[dim], stride);
	}
}

static void add_derived(struct layout *layout, MPI_Datatype type,
			const struct recipe *recipe)
{
	const MPI_Count *numbers = recipe->numbers;
	int combiner = recipe->combiner;
	struct layout element = {0};

	if (combiner == MPI_COMBINER_DUP || combiner == MPI_COMBINER_RESIZED) {
		add_type(layout, *recipe->types);
	} else if (combiner == MPI_COMBINER_CONTIGUOUS) {
		layout_add(layout, 0, numbers[0], *recipe->types);
	} else if (combiner == MPI_COMBINER_VECTOR ||
		   combiner == MPI_COMBINER_HVECTOR) {
		layout_add(layout, 0, numbers[1], *recipe->types);
		multiply(layout, 0, numbers[0],
			 numbers[2] * (combiner == MPI_COMBINER_VECTOR ?
					       extent_of(*recipe->types) :
					       1));
	} else if (combiner == MPI_COMBINER_INDEXED ||
		   combiner == MPI_COMBINER_HINDEXED) {
		add_indexed(layout, recipe, false,
			    combiner == MPI_COMBINER_HINDEXED);
	} else if (combiner == MPI_COMBINER_INDEXED_BLOCK ||
		   combiner == MPI_COMBINER_HINDEXED_BLOCK) {
		add_indexed(layout, recipe, true,
			    combiner == MPI_COMBINER_HINDEXED_BLOCK);
	} else if (combiner == MPI_COMBINER_STRUCT) {
		for (MPI_Count i = 0; i < numbers[0]; i++)
			layout_add(layout, numbers[1 + numbers[0] + i],
				   numbers[1 + i], recipe->types[i]);
	} else if (combiner == MPI_COMBINER_SUBARRAY) {
		add_subarray(layout, recipe);
	} else if (combiner == MPI_COMBINER_DARRAY) {
		add_darray(layout, recipe);
	} else {
		add_type(&element, *recipe->types);
		layout->basic = element.basic;
		layout->is_mixed = element.is_mixed;
		layout_free(&element);
		add_opaque(layout, type, false);
	}
}

/* To a layout that is empty. */
static void add_type(struct layout *layout, MPI_Datatype type)
{
	MPI_Count counts[4] = {0};
	struct recipe recipe = {.combiner = read_envelope(type, counts)};

	if (is_predefined(recipe.combiner)) {
		layout->basic = type;
		add_opaque(layout, type, true);
		return;
	}
	if (read_recipe(type, counts, &recipe))
		add_derived(layout, type, &recipe);
	else
		layout->has_failed = true;
	recipe_free(&recipe);
}

void layout_bounds(const struct layout *layout, intptr_t *low, intptr_t *high)
{
	intptr_t ends[2];

	*low = INTPTR_MAX;
	*high = INTPTR_MIN;
	for (const struct run *run = layout->runs;
	     run < layout->runs + layout->count; run++) {
		ends[0] = run->addr;
		ends[1] = run->addr + (intptr_t) (run->count - 1) * run->stride;
		for (size_t i = 0; i < 2; i++) {
			if (ends[i] < *low)
				*low = ends[i];
			if (ends[i] + (intptr_t) run->len > *high)
				*high = ends[i] + (intptr_t) run->len;
		}
	}
}

void cursor_skip(struct cursor *cursor, size_t len)
{
	const struct run *run;

	for (cursor->offset += len; cursor->run < cursor->layout->count;
	     cursor->run++) {
		run = &cursor->layout->runs[cursor->run];
		if (cursor->offset < run->len * run->count)
			break;
		cursor->offset -= run->len * run->count;
	}
}

size_t cursor_peek(const struct cursor *cursor, intptr_t *addr)
{
	const struct run *run;
	size_t within;

	if (cursor->run == cursor->layout->count)
		return 0;
	run = &cursor->layout->runs[cursor->run];
	within = cursor->offset % run->len;
	*addr = run->addr +
		(intptr_t) (cursor->offset / run->len) * run->stride +
		(intptr_t) within;
	return run->len - within;
}

#define IS_ANY_OF(handle, ...)                                      \
	({                                                          \
		const __typeof__(handle) all_[] = {__VA_ARGS__};    \
		size_t i_ = 0;                                      \
		while (i_ < count_of(all_) && all_[i_] != (handle)) \
			i_++;                                       \
		i_ < count_of(all_);                                \
	})

/* An Open MPI without Fortran lacks them. */
#ifdef MPI_INTEGER4
#define SIZED_INTEGERS MPI_INTEGER4, MPI_INTEGER8
#else
#define SIZED_INTEGERS MPI_INTEGER
#endif

bool find_datatype(MPI_Datatype type, enum fi_datatype *found)
{
	size_t size = size_of(1, type);
	/* The integers go by size, and each signed one comes first. */
	int integer =
		size && size <= 8 ? FI_INT8 + 2 * __builtin_ctzll(size) : -1;
	int datatype = -1;

	if (IS_ANY_OF(type, MPI_FLOAT, MPI_DOUBLE, MPI_REAL,
		      MPI_DOUBLE_PRECISION))
		datatype = size == 4 ? FI_FLOAT : size == 8 ? FI_DOUBLE : -1;
	else if (IS_ANY_OF(type, MPI_INT, MPI_LONG, MPI_LONG_LONG, MPI_SHORT,
			   MPI_SIGNED_CHAR, MPI_INT8_T, MPI_INT16_T,
			   MPI_INT32_T, MPI_INT64_T, MPI_INTEGER, MPI_AINT,
			   MPI_OFFSET, MPI_COUNT, SIZED_INTEGERS))
		datatype = integer;
	else if (IS_ANY_OF(type, MPI_UNSIGNED, MPI_UNSIGNED_LONG,
			   MPI_UNSIGNED_LONG_LONG, MPI_UNSIGNED_SHORT,
			   MPI_UNSIGNED_CHAR, MPI_UINT8_T, MPI_UINT16_T,
			   MPI_UINT32_T, MPI_UINT64_T, MPI_BYTE, MPI_C_BOOL))
		datatype = integer + 1;
	else if (IS_ANY_OF(type, MPI_C_FLOAT_COMPLEX, MPI_C_DOUBLE_COMPLEX,
			   MPI_COMPLEX, MPI_DOUBLE_COMPLEX))
		datatype = size == 8  ? FI_FLOAT_COMPLEX :
			   size == 16 ? FI_DOUBLE_COMPLEX :
					-1;
	else if (type == MPI_LONG_DOUBLE)
		datatype = FI_LONG_DOUBLE;
#ifdef MPI_REAL4
	else if (IS_ANY_OF(type, MPI_REAL4, MPI_REAL8))
		datatype = size == 4 ? FI_FLOAT : FI_DOUBLE;
#endif
#if defined(MPICH) && defined(MPIX_C_FLOAT16)
	else if (type == MPIX_C_FLOAT16)
		datatype = FI_UINT128 + 1;
#endif
	*found = datatype;
	return size && datatype >= 0;
}

bool is_standard_reduction(MPI_Datatype type, enum fi_datatype datatype,
			   enum fi_op op)
{
	bool is_logical = op == FI_LOR || op == FI_LAND || op == FI_LXOR;
	bool is_bitwise = op == FI_BOR || op == FI_BAND || op == FI_BXOR;

	if (op >= FI_ATOMIC_READ)
		return false;
	if (type == MPI_C_BOOL)
		return is_logical;
	if (type == MPI_BYTE)
		return is_bitwise;
	if (datatype == FI_FLOAT_COMPLEX || datatype == FI_DOUBLE_COMPLEX)
		return op == FI_SUM || op == FI_PROD;
	if (datatype > FI_UINT64)
		return !is_logical && !is_bitwise;
	return !is_logical || !IS_ANY_OF(type, MPI_INTEGER, MPI_AINT,
					 MPI_OFFSET, MPI_COUNT, SIZED_INTEGERS);
}

bool find_op(MPI_Op op, enum fi_op *found)
{
	const MPI_Op ops[] = {
		[FI_MIN] = MPI_MIN,	      [FI_MAX] = MPI_MAX,
		[FI_SUM] = MPI_SUM,	      [FI_PROD] = MPI_PROD,
		[FI_LOR] = MPI_LOR,	      [FI_LAND] = MPI_LAND,
		[FI_BOR] = MPI_BOR,	      [FI_BAND] = MPI_BAND,
		[FI_LXOR] = MPI_LXOR,	      [FI_BXOR] = MPI_BXOR,
		[FI_ATOMIC_READ] = MPI_NO_OP, [FI_ATOMIC_WRITE] = MPI_REPLACE,
	};

	for (*found = 0; *found < count_of(ops); ++*found) {
		if (ops[*found] == op)
			return true;
	}
	return false;
}

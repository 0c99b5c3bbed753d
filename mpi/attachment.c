/* SPDX-License-Identifier: BSD-2-Clause OR GPL-2.0-only */
#include "attachment.h"
#include "request.h"
#include <rdma/fi_rma.h>

/* Most tables are short, so an origin reads this many entries at a time. */
#define ENTRIES_PER_READ 16

static pthread_mutex_t lock = PTHREAD_MUTEX_INITIALIZER;

static uint64_t check_of(const struct region *region)
{
	const uint64_t fields[] = {region->key, (uint64_t) region->base,
				   (uint64_t) region->size,
				   (uint64_t) region->word};
	uint64_t check = 1;

	for (size_t i = 0; i < count_of(fields); i++)
		check = (check ^ check >> 29 ^ fields[i]) *
			0x9e3779b97f4a7c15ULL;
	return check;
}

/* No rank can learn the address before this has reached it. */
static int announce(struct window *window)
{
	static const unsigned char yes = 1;
	struct batch batch = {0};

	if (window->is_announced)
		return 0;
	for (int rank = 0; rank < window->count; rank++)
		POST(&batch, fi_write(fabric.ep, &yes, sizeof(yes), NULL,
				      window->addrs[rank], 0,
				      window->parts[rank].flag_key, &batch));
	batch_wait(&batch);
	window->is_announced = !batch.err;
	return batch.err;
}

/* Returns its place in the table, or -1 after a failure. */
static int add_entry(struct call *call, struct window *window, void *base,
		     MPI_Aint size)
{
	struct region region = {.base = (MPI_Aint) base, .size = size};
	struct stand_in *stand_in = window->stand_ins;
	int index = 0;

	while (index < ATTACHMENTS_MAX && stand_in[index].mr)
		index++;
	if (index == ATTACHMENTS_MAX) {
		call_fail(call, MPI_ERR_RMA_ATTACH,
			  "the window has no room for more device memory");
		return -1;
	}
	region.word = (MPI_Aint) &stand_in[index].word;
	call_check(call, window_register(base, (size_t) size, &region.key,
					 &stand_in[index].mr));
	if (call->err)
		return -1;
	window->control->attachments[index] =
		(struct attachment){region, check_of(&region)};
	return index;
}

static void remove_entry(struct window *window, int index)
{
	window->control->attachments[index].region.size = 0;
	fi_close(&window->stand_ins[index].mr->fid);
	window->stand_ins[index].mr = NULL;
}

static int find_entry(const struct window *window, const void *base)
{
	for (int index = 0; index < ATTACHMENTS_MAX; index++) {
		if (window->stand_ins[index].mr &&
		    window->control->attachments[index].region.base ==
			    (MPI_Aint) base)
			return index;
	}
	return -1;
}

void prepare_attachment(struct call *call, void *base, MPI_Aint size)
{
	struct window *window = window_of(call->win);
	int index = -1;

	if (size <= 0 || !is_on_device(base))
		return;
	if (!window || !window->is_dynamic) {
		call_fail(call, MPI_ERR_RMA_ATTACH,
			  "device memory needs a dynamic window with all its "
			  "ranks in MPI_COMM_WORLD");
		return;
	}
	call_check(call, announce(window));
	pthread_mutex_lock(&lock);
	if (!call->err)
		index = add_entry(call, window, base, size);
	pthread_mutex_unlock(&lock);
	if (index < 0)
		return;
	call->is_replaced = true;
	call->ret = REAL(Win_attach, call->win, &window->stand_ins[index].word,
			 sizeof(uint64_t));
	pthread_mutex_lock(&lock);
	if (call->ret)
		remove_entry(window, index);
	pthread_mutex_unlock(&lock);
}

void prepare_detachment(struct call *call, const void *base)
{
	struct window *window = window_of(call->win);
	int index;

	if (!window || !window->is_dynamic)
		return;
	pthread_mutex_lock(&lock);
	index = find_entry(window, base);
	pthread_mutex_unlock(&lock);
	if (index < 0)
		return;
	call->is_replaced = true;
	call->ret = REAL(Win_detach, call->win, &window->stand_ins[index].word);
	pthread_mutex_lock(&lock);
	if (!call->ret)
		remove_entry(window, index);
	pthread_mutex_unlock(&lock);
}

static bool holds(const struct region *region, intptr_t addr)
{
	return (uintptr_t) (addr - region->base) < (uintptr_t) region->size;
}

static bool holds_a_piece(const struct region *region,
			  const struct layout *layout)
{
	for (const struct run *run = layout->runs;
	     run < layout->runs + layout->count; run++) {
		if (holds(region, run->addr) ||
		    (run->count > 1 && holds(region, run->addr + run->stride)))
			return true;
	}
	return false;
}

bool attachment_find(struct call *call, const struct window *window, int rank,
		     const struct layout *layout, struct region *found)
{
	struct attachment entries[ENTRIES_PER_READ], *entry;
	struct batch batch = {0};

	for (size_t i = 0; i < ATTACHMENTS_MAX; i++) {
		if (!(i % ENTRIES_PER_READ)) {
			POST(&batch,
			     fi_read(fabric.ep, entries, sizeof(entries), NULL,
				     window->addrs[rank],
				     offsetof(struct control, attachments) +
					     i * sizeof(*entry),
				     window->parts[rank].control_key, &batch));
			batch_wait(&batch);
			call_check(call, batch.err);
		}
		entry = &entries[i % ENTRIES_PER_READ];
		if (call->err || !entry->region.key)
			break;
		*found = entry->region;
		if (entry->check == check_of(found) &&
		    holds_a_piece(found, layout))
			return true;
	}
	return false;
}

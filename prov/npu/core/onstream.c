/* SPDX-License-Identifier: BSD-2-Clause OR GPL-2.0-only */
#include "core/onstream.h"
#include "util/log.h"
#include <stdlib.h>

static void begin(struct npu_cntr *cntr)
{
	cntr->trigger_count++;
	cntr->wait.domain->stream_work++;
}

static void end(struct npu_cntr *cntr)
{
	cntr->trigger_count--;
	cntr->wait.domain->stream_work--;
}

void npu_stream_add_post(struct npu_cntr *cntr, struct npu_stream_add *add)
{
	struct npu_list *list = &cntr->stream_adds;
	struct npu_stream_add *first;

	npu_list_foreach (first, &cntr->stream_adds, entry) {
		if (first->mark.stream == add->mark.stream)
			list = &first->followers;
	}
	npu_list_init(&add->followers);
	npu_list_append(list, &add->entry);
	begin(cntr);
}

/* Returns the next on its stream, which takes its place. */
static struct npu_stream_add *retire(struct npu_cntr *cntr,
				     struct npu_stream_add *add)
{
	struct npu_stream_add *next =
		npu_list_pop(&add->followers, struct npu_stream_add, entry);

	if (next) {
		npu_list_splice(&next->followers, &add->followers);
		npu_list_append(&add->entry, &next->entry);
	}
	npu_list_remove(&add->entry);
	add->mark.device->ops->signal->unmark(&add->mark);
	free(add);
	end(cntr);
	return next;
}

static bool try_adding(struct npu_cntr *cntr, const struct npu_stream_add *add)
{
	struct npu_fault fault;
	int ret = add->mark.device->ops->signal->poll(&add->mark, &fault);

	if (ret == -FI_EAGAIN)
		return false;
	if (ret) {
		NPU_WARN(FI_LOG_CNTR,
			 "a stream has failed before its add to a counter: "
			 "%s\n",
			 fault.text);
		cntr->errors++;
	} else {
		cntr->value += add->value;
	}
	return true;
}

bool npu_stream_adds_poll(struct npu_cntr *cntr)
{
	struct npu_stream_add *add;
	bool has_added = false;

	npu_list_foreach_safe (add, &cntr->stream_adds, entry) {
		for (; add && try_adding(cntr, add); add = retire(cntr, add))
			has_added = true;
	}
	return has_added;
}

static struct npu_stream_hold *hold_at(struct npu_list *at)
{
	return container_of(at, struct npu_stream_hold, entry);
}

void npu_stream_hold_post(struct npu_cntr *cntr, struct npu_stream_hold *hold)
{
	struct npu_list *holds = &cntr->stream_holds, *after;

	/* Errors so far concern the earlier holds only. */
	npu_stream_holds_check(cntr, 0);
	after = holds->prev;
	while (after != holds && hold_at(after)->threshold > hold->threshold)
		after = after->prev;
	npu_list_append(after->next, &hold->entry);
	begin(cntr);
}

static void open_gate(struct npu_stream_hold *hold)
{
	if (hold->gate)
		hold->device->ops->signal->open(hold->gate);
	free(hold);
}

void npu_stream_hold_settle(struct npu_cntr *cntr, struct npu_stream_hold *hold,
			    struct npu_gate *gate)
{
	hold->gate = gate;
	if (hold->is_released) {
		open_gate(hold);
	} else if (!gate) {
		npu_list_remove(&hold->entry);
		end(cntr);
		free(hold);
	}
}

static void release_up_to(struct npu_cntr *cntr, uint64_t value)
{
	struct npu_stream_hold *hold;

	npu_list_foreach_safe (hold, &cntr->stream_holds, entry) {
		if (hold->threshold > value)
			break;
		npu_list_remove(&hold->entry);
		end(cntr);
		hold->is_released = true;
		if (hold->gate)
			open_gate(hold);
	}
}

void npu_stream_holds_check(struct npu_cntr *cntr, uint64_t value)
{
	uint64_t errors = npu_cntr_errors(cntr);

	release_up_to(cntr, errors > cntr->errors_checked ? UINT64_MAX : value);
	cntr->errors_checked = errors;
}

void npu_stream_work_end(struct npu_cntr *cntr)
{
	struct npu_stream_add *add;

	npu_list_foreach_safe (add, &cntr->stream_adds, entry) {
		while (add)
			add = retire(cntr, add);
	}
	release_up_to(cntr, UINT64_MAX);
}

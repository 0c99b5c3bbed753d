/* SPDX-License-Identifier: BSD-2-Clause OR GPL-2.0-only */
/* A process of the workload and its actors, from opening to closing. */
#include "workload/actor.h"
#include "device/emulator.h"
#include <pthread.h>

_Thread_local struct actor *self;

static struct node *open_node(struct node *home)
{
	static const enum fi_wait_obj objects[] = {
		[WAIT_POLLING] = FI_WAIT_NONE,
		[WAIT_SREAD] = FI_WAIT_UNSPEC,
		[WAIT_DESCRIPTOR] = FI_WAIT_FD,
	};
	const struct settings *settings = &ledger->settings;

	return node_open(OPTS(.threading = settings->threads > 1 ?
						   FI_THREAD_SAFE :
						   FI_THREAD_DOMAIN,
			      .progress = settings->progress,
			      .wait = objects[settings->waiting],
			      .one_cq = true, .domain_of = home));
}

/* Peers still need progress, unless that is automatic. */
static void await_phase(unsigned int phase)
{
	struct waiter waiter = WAITER("the supervisor");

	while (ledger->go < phase)
		wait_step_unlimited(&waiter);
}

/* Returns when the next phase begins. */
static void finish_phase(void)
{
	unsigned int phase = ledger->go;

	self->account->phase = phase;
	await_phase(phase + 1);
}

static void update_av(void)
{
	const struct address *address;
	struct fid_av *av = self->node->av;

	for (uint32_t actor = 0; actor < ledger->actors; actor++) {
		address = &ledger->accounts[actor].address;
		if (!memcmp(address, &self->known[actor], sizeof(*address)))
			continue;
		if (self->known[actor].len)
			check_ok(fi_av_remove(av, &self->addrs[actor], 1, 0));
		check_eq(fi_av_insert(av, address->bytes, 1,
				      &self->addrs[actor], 0, NULL),
			 1);
		self->known[actor] = *address;
	}
}

static void tally_paths(void)
{
	struct fi_npu_stat stats[64];
	size_t count = LENGTH(stats);

	check_ok(self->node->npu->stats(self->node->ep, stats, &count));
	for (size_t i = 0; i < count; i++) {
		if (!strcmp(stats[i].name, "ring"))
			ledger->tally.ring_bytes += stats[i].value;
		else if (!strcmp(stats[i].name, "socket"))
			ledger->tally.socket_bytes += stats[i].value;
		else if (!strcmp(stats[i].name, "sdma"))
			ledger->tally.sdma_bytes += stats[i].value;
	}
}

/* From here on the provider has no right to any of the actor's memory. */
static void close_endpoint(void)
{
	tally_paths();
	drive_nothing();
	self->account->leaving_at = tick();
	check_ok(fi_close(&self->node->ep->fid));
	self->node->ep = NULL;
	ops_abandon();
}

static void leave(void)
{
	close_endpoint();
	for (uint32_t region = 0; region < region_count(); region++)
		region_close(region);
}

static void verify(void)
{
	if (self->node->ep && ops_poll())
		fail("an entry came after the last operation had ended");
	ops_verify();
	regions_verify();
	regions_free();
}

/* Returns whether the actor has a further round. */
static bool play_round(void)
{
	bool is_last = ledger->round.number + 1 == ledger->settings.rounds;
	enum fate fate = fate_of(self->index);

	note("round %u, actor %u", ledger->round.number, self->index);
	random_stream((uint64_t) ledger->round.number << 8 | self->index);
	regions_open();
	finish_phase();

	update_av();
	work();
	if (fate == FATE_CLOSES || fate == FATE_EXITS)
		leave();
	if (fate != FATE_EXITS)
		finish_phase();

	verify();
	if (fate != FATE_STAYS || is_last)
		return false;
	finish_phase();
	return true;
}

static void *actor_main(void *actor)
{
	self = actor;
	if (ledger->settings.devices)
		device_enter(self->index / ledger->settings.threads);
	drive_nothing();
	node_drive(self->node, ledger->settings.progress != FI_PROGRESS_AUTO);
	pools_open(&self->pools, self->node, self->index);
	self->account->address = node_address(self->node);
	while (play_round())
		;
	if (self->node->ep)
		close_endpoint();
	pools_close(&self->pools);
	staging(0);
	return NULL;
}

void process_main(struct channel *parent, void *number)
{
	uint32_t process = (uint32_t) (uintptr_t) number;
	uint32_t count = ledger->settings.threads;
	struct actor *actors = scratch(count * sizeof(*actors));
	pthread_t threads[ACTORS_MAX];

	if (ledger->settings.devices) {
		check_ok(SIM(aclInit)(NULL));
		device_enter(process);
	}
	for (uint32_t i = 0; i < count; i++) {
		actors[i].index = process * count + i;
		actors[i].account = &ledger->accounts[actors[i].index];
		actors[i].node = open_node(i ? actors[0].node : NULL);
	}
	for (uint32_t i = 1; i < count; i++)
		check_ok(pthread_create(&threads[i], NULL, actor_main,
					&actors[i]));
	actor_main(&actors[0]);
	for (uint32_t i = 1; i < count; i++)
		check_ok(pthread_join(threads[i], NULL));
	nodes_close();
	if (ledger->settings.devices)
		device_check_clean();
}

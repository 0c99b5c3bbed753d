/* SPDX-License-Identifier: BSD-2-Clause OR GPL-2.0-only */
/* Two workers of one domain, each on a thread, with no lock around them. */
#include "device/emulator.h"
#include "hybm/heap.h"
#include "hybm/slice.h"
#include "hybm/staging.h"
#include "util/atomic_op.h"

#define LEN    (64 * KIB)
#define KEY    7
#define ROUNDS 50

static struct npu_options options = {.disabled = 1U << NPU_PATH_ROCE};

static struct side {
	struct npu_devices *devices;
	struct npu_device *device;
	struct npu_ctl *ctl;
	struct npu_hybm *hybm;
} owner, initiator;

static struct npu_ctl_ep owner_ep;
/* That holds both workers' buffers, or NULL. */
static struct npu_local *buffers;

static struct worker {
	struct npu_hybm_worker base;
	struct npu_ctl_ep via;
	struct npu_hybm_peer peer;
	struct npu_job job;
	pthread_t thread;
	atomic_uint rounds;
} workers[2];

static void open_ep(struct side *side, struct npu_ctl_ep *ep)
{
	struct npu_addr place;

	check_ok(npu_addr_resolve(NULL, NULL, "lo", true, &place));
	ep->is_local_only = true;
	check_ok(npu_ctl_ep_open(side->ctl, ep, &place));
}

static void open_side(struct side *side)
{
	check_ok(npu_devices_open(&options, "ascend0", &side->devices));
	check_ok(npu_devices_get_home(side->devices, &side->device));
	check_ok(npu_ctl_open(&options, &side->device->desc.id, &side->ctl));
	check_ok(
		npu_hybm_open(&options, side->devices, side->ctl, &side->hybm));
}

static void close_side(struct side *side)
{
	npu_hybm_close(side->hybm);
	npu_ctl_close(side->ctl);
	npu_devices_close(side->devices);
}

static void ignore_end(struct npu_job *job)
{
}

static void start_on(enum profile profile)
{
	emulator_select(profile);
	open_side(&owner);
	open_side(&initiator);
	open_ep(&owner, &owner_ep);
	for (struct worker *worker = workers; worker < workers + 2; worker++) {
		npu_hybm_worker_init(&worker->base, initiator.hybm,
				     &worker->via);
		open_ep(&initiator, &worker->via);
		npu_hybm_peer_init(&worker->peer, &worker->base,
				   &owner_ep.addr);
		worker->job.done = ignore_end;
	}
}

static void start(void)
{
	start_on(PROFILE_A2);
}

static void finish(void)
{
	for (struct worker *worker = workers; worker < workers + 2; worker++) {
		npu_hybm_peer_reset(&worker->peer);
		npu_ctl_ep_close(&worker->via);
		npu_hybm_worker_fini(&worker->base);
	}
	check_eq(initiator.hybm->import_count, 0);
	check_eq(initiator.hybm->device_mapping_count, 0);
	npu_ctl_ep_close(&owner_ep);
	close_side(&initiator);
	close_side(&owner);
	emulator_check_clean();
}

TestSuite(workers, .init = start, .fini = finish);

static void start_both(void *(*run)(void *worker))
{
	for (size_t i = 0; i < 2; i++)
		check_ok(pthread_create(&workers[i].thread, NULL, run,
					&workers[i]));
}

static void join_both(void)
{
	for (size_t i = 0; i < 2; i++)
		check_ok(pthread_join(workers[i].thread, NULL));
}

static struct npu_slice *expose(struct side *side, void *addr, uint64_t key)
{
	struct npu_slice_attr attr = {.addr = addr,
				      .len = 2 * LEN,
				      .access = REMOTE_ACCESS,
				      .key = key,
				      .key_kind = NPU_KEY_GIVEN};
	struct npu_slice *slice;

	check_ok(npu_slice_register(side->hybm, &attr, &slice));
	return slice;
}

static void *heap_alloc(struct npu_device *device)
{
	void *addr;

	check_ok(npu_heap_alloc(owner.hybm, 2 * LEN, device, &addr));
	return addr;
}

/* Each worker has half of the region. False once that has closed. */
static bool start_move(struct worker *worker, enum npu_move_kind kind,
		       void *buf)
{
	struct npu_move move = {.kind = kind,
				.offset = (size_t) (worker - workers) * LEN,
				.len = LEN,
				.total = LEN,
				.buf = buf,
				.memory = buffers ? buffers->memory :
						    NPU_MEM_HOST,
				.device = buffers ? buffers->device : NULL,
				.region = buffers};
	struct npu_import *import;
	ssize_t ret = retry(npu_import_access(&worker->peer, KEY, move.offset,
					      LEN, REMOTE_ACCESS, &import));

	if (!ret) {
		ret = retry(npu_import_move(import, &move, &worker->job));
		npu_import_put(import);
	}
	check(ret == LEN || ret == -FI_ENOKEY || ret == -ESTALE);
	return ret == LEN;
}

static bool await_moves(struct worker *worker)
{
	wait_until((npu_hybm_progress(&worker->base), !worker->base.busy));
	check_eq(worker->job.pending, 0);
	check_ok(worker->job.fault.err);
	return true;
}

static void *move_until_closed(void *arg)
{
	struct worker *worker = arg;
	uint64_t id = (uint64_t) (worker - workers + 1) << 32;
	char out[LEN], in[LEN];

	while (start_move(worker, NPU_MOVE_PUT, fill(out, LEN, ++id)) &&
	       await_moves(worker) && start_move(worker, NPU_MOVE_GET, in) &&
	       await_moves(worker)) {
		check_pattern(in, LEN, id);
		worker->rounds++;
	}
	return NULL;
}

/* Nothing may touch the memory once the close has returned. */
static void close_under_both(char *addr, enum npu_path path)
{
	struct npu_slice *slice = expose(&owner, addr, KEY);
	char *marks = patterned(2 * LEN, 1);

	start_both(move_until_closed);
	wait_until(workers[0].rounds >= ROUNDS && workers[1].rounds >= ROUNDS);
	npu_slice_deregister(owner.hybm, slice);
	if (path == NPU_PATH_SDMA)
		check_ok(SIM(npu_sim_poke)(addr, marks, 2 * LEN));
	else
		memcpy(addr, marks, 2 * LEN);
	join_both();
	if (path == NPU_PATH_SDMA)
		check_device_pattern(addr, 2 * LEN, 1);
	else
		check_pattern(addr, 2 * LEN, 1);
	for (size_t i = 0; i < 2; i++)
		check(workers[i].base.bytes[path] >= 2 * LEN * ROUNDS);
}

Test(workers, mapped_memory_closes_under_both)
{
	close_under_both(heap_alloc(NULL), NPU_PATH_MTE);
}

Test(workers, private_memory_closes_under_both)
{
	close_under_both(scratch(2 * LEN), NPU_PATH_CMA);
}

/* The heap keeps its export, so the close must wait by the hazard masks. */
Test(workers, device_memory_closes_under_both)
{
	SIM(npu_sim_set_delay)(200);
	close_under_both(heap_alloc(owner.device), NPU_PATH_SDMA);
}

static void store(void *to, const void *from, size_t len)
{
	if (buffers->device)
		check_ok(SIM(npu_sim_poke)(to, from, len));
	else
		memcpy(to, from, len);
}

static void check_stored(const void *addr, size_t len, uint64_t id)
{
	if (buffers->device)
		check_device_pattern(addr, len, id);
	else
		check_pattern(addr, len, id);
}

/* False if the region has closed, which a move may find out on its way. */
static bool move_by_rdma(struct worker *worker, enum npu_move_kind kind,
			 void *buf)
{
	if (!start_move(worker, kind, buf))
		return false;
	wait_until((npu_hybm_progress(&worker->base), !worker->base.busy));
	check(!worker->job.fault.err || worker->job.fault.err == -ESTALE);
	return !worker->job.fault.err;
}

static void *move_by_rdma_until_closed(void *arg)
{
	struct worker *worker = arg;
	char *buf = buffers->addr + (size_t) (worker - workers) * LEN;
	uint64_t id = (uint64_t) (worker - workers + 1) << 32;
	char bytes[LEN];

	for (;; worker->rounds++) {
		store(buf, fill(bytes, LEN, ++id), LEN);
		if (!move_by_rdma(worker, NPU_MOVE_PUT, buf))
			return NULL;
		store(buf, memset(bytes, 0, LEN), LEN);
		if (!move_by_rdma(worker, NPU_MOVE_GET, buf))
			return NULL;
		check_stored(buf, LEN, id);
	}
}

/* The workers share the local region's registration too, which keeps ending. */
static void close_under_both_on_rdma(enum profile profile, enum npu_path path)
{
	bool on_host = path == NPU_PATH_ROCE;
	struct npu_slice *ours, *theirs;
	struct npu_engine *engine;
	void *addr, *local;

	options = (struct npu_options){.disabled = ~(1U << path),
				       .enabled = ~0U,
				       .timeout = 600,
				       .rdma_gid_index = SIZE_MAX};
	start_on(profile);
	engine = npu_hybm_engine(initiator.hybm, path);
	check(engine);
	addr = heap_alloc(on_host ? NULL : owner.device);
	check_ok(npu_heap_alloc(initiator.hybm, 2 * LEN,
				on_host ? NULL : initiator.device, &local));
	theirs = expose(&owner, addr, KEY);
	ours = expose(&initiator, local, KEY);
	buffers = &ours->local;
	start_both(move_by_rdma_until_closed);
	for (unsigned int round = 1; round <= ROUNDS; round++) {
		wait_until(workers[0].rounds >= round &&
			   workers[1].rounds >= round);
		engine->ops->conceal(engine, buffers);
	}
	npu_slice_deregister(owner.hybm, theirs);
	store(addr, patterned(2 * LEN, 1), 2 * LEN);
	join_both();
	check_stored(addr, 2 * LEN, 1);
	for (size_t i = 0; i < 2; i++)
		check(workers[i].base.bytes[path] >= 2 * LEN * ROUNDS);
	npu_slice_deregister(initiator.hybm, ours);
	finish();
}

Test(port_workers, memory_closes_under_both_on_hccp)
{
	close_under_both_on_rdma(PROFILE_A2, NPU_PATH_HCCP);
}

Test(port_workers, memory_closes_under_both_on_udma)
{
	close_under_both_on_rdma(PROFILE_950, NPU_PATH_UDMA);
}

Test(roce_workers, memory_closes_under_both)
{
	const char *path = getenv("NPU_TEST_PATH");

	if (!path || strcmp(path, "verbs") != 0)
		skip("the scripts of tests/roce run this");
	close_under_both_on_rdma(PROFILE_A2, NPU_PATH_ROCE);
}

Test(workers, an_idle_worker_leaves_the_others_hazard_mask)
{
	struct npu_slice *slice = expose(&owner, heap_alloc(owner.device), KEY);

	for (size_t i = 0; i < 2; i++)
		check(start_move(&workers[i], NPU_MOVE_PUT, scratch(LEN)));
	await_moves(&workers[0]);
	check(!workers[0].via.shared->async_hazards);
	check(workers[1].via.shared->async_hazards && workers[1].job.pending);
	await_moves(&workers[1]);
	npu_slice_deregister(owner.hybm, slice);
}

static void *take_staging(void *arg)
{
	struct worker *worker = arg;
	void *bufs[8], *mark;

	for (size_t round = 0; round < ROUNDS; round++) {
		for (size_t i = 0; i < LENGTH(bufs); i++) {
			check_ok(npu_staging_take(&worker->peer,
						  initiator.device, &bufs[i]));
			check_ok(SIM(npu_sim_poke)(bufs[i], &arg, sizeof(arg)));
		}
		for (size_t i = 0; i < LENGTH(bufs); i++) {
			check_ok(SIM(npu_sim_peek)(&mark, bufs[i],
						   sizeof(mark)));
			check(mark == worker);
			npu_staging_give(&worker->peer, bufs[i]);
		}
	}
	return NULL;
}

Test(workers, staging_buffers_have_one_holder)
{
	start_both(take_staging);
	join_both();
}

static uint64_t slice_at(const char *addr)
{
	struct npu_slice_info info;

	return npu_slice_locate(&workers[0].base, 0, addr, 8, &info) ? info.id :
								       0;
}

/* The second round would deadlock if it took the domain's lock. */
Test(workers, warm_lookups_take_no_lock_and_see_changes)
{
	char *buf = scratch(6 * LEN), *inside = buf + 2 * LEN, *target;
	struct npu_slice *slice = expose(&initiator, inside, KEY), *later;
	uint64_t id = npu_slice_id(slice);
	struct npu_slice_info info;

	for (size_t round = 0; round < 2; round++) {
		check_eq(slice_at(buf + round * LEN), 0);
		check_eq(slice_at(inside + round * LEN), id);
		check_eq(slice_at(inside + (2 + round) * LEN), 0);
		check(npu_slice_hinted(&workers[0].base, id, inside, 8) ==
		      slice);
		check_ok(npu_slice_check(&workers[0].base, KEY, 0, 8,
					 FI_REMOTE_READ, &info, &target));
		if (!round)
			pthread_mutex_lock(&initiator.hybm->lock);
	}
	pthread_mutex_unlock(&initiator.hybm->lock);
	later = expose(&initiator, buf, KEY + 1);
	check_eq(slice_at(buf), npu_slice_id(later));
	npu_slice_deregister(initiator.hybm, later);
	npu_slice_deregister(initiator.hybm, slice);
	check_eq(slice_at(inside), 0);
	check(!npu_slice_hinted(&workers[0].base, id, inside, 8));
}

#define ADDS 20000

static _Alignas(4096) uint64_t words[1024];

/* Across a page boundary. One adds by vector code, and one word by word. */
static void *add_as_owner(void *arg)
{
	uint64_t ones[64];
	struct npu_atomic add = {.op = FI_SUM,
				 .datatype = FI_UINT64,
				 .count = LENGTH(ones),
				 .operand = ones};

	for (size_t i = 0; i < LENGTH(ones); i++)
		ones[i] = 1;
	for (size_t i = 0; i < ADDS; i++)
		npu_atomic_apply_as_owner(&add, &words[480], arg == workers);
	return NULL;
}

Test(workers, the_targets_atomics_exclude_each_other)
{
	start_both(add_as_owner);
	join_both();
	for (size_t i = 0; i < LENGTH(words); i++)
		check_eq(words[i], i >= 480 && i < 544 ? 2 * ADDS : 0);
}

/* SPDX-License-Identifier: BSD-2-Clause OR GPL-2.0-only */
#include "device/emulator.h"
#include "engine/engine.h"
#include "support/atomic_model.h"
#include <pthread.h>

#define SIZE (6 * MIB)

enum target {
	IMPORTED,
	OWN,
	MAPPED_HOST,
	TARGET_COUNT
};

static struct channel *owner;
static struct domain domain;
static struct npu_devices devices;
static struct npu_engine *engine;
static struct npu_engine_queue *queue;
static struct npu_engine_peer peer;
static struct npu_remote targets[TARGET_COUNT];
static char *locals[2]; /* by enum npu_memory */

struct task {
	struct npu_job job;
	bool done;
};

static void open_engine(void)
{
	const struct npu_engine_env env = {.devices = &devices};

	devices.latest = domain.device;
	check_ok(npu_sdma_engine.open(&env, &engine));
	queue = npu_engine_queue_open(engine);
}

static void close_engine(void)
{
	check_eq(queue->busy, 0);
	npu_engine_queue_close(queue);
	engine->ops->close(engine);
}

/* Every target holds pattern 1, and every local buffer pattern 2. */
static void start(void)
{
	struct npu_ipc_name name;
	void *imported;

	owner = owner_start(&(struct owner_opts){.len = SIZE});
	domain = domain_open(0);
	name = owner_name(owner, &domain.self);
	check_ok(npu_ipc_open(domain.ipc, &name, -1, NPU_IPC_PEER_ACCESS,
			      &imported));
	peer.addr.device = name.owner;
	targets[IMPORTED] = (struct npu_remote){
		.peer = &peer, .memory = NPU_MEM_DEVICE, .mapped = imported};
	targets[OWN] = (struct npu_remote){
		.memory = NPU_MEM_DEVICE,
		.mapped = device_patterned(domain.device, SIZE, 1)};
	targets[MAPPED_HOST] = (struct npu_remote){
		.peer = &peer, .mapped = patterned(SIZE, 1)};
	locals[NPU_MEM_HOST] = patterned(SIZE, 2);
	locals[NPU_MEM_DEVICE] = device_patterned(domain.device, SIZE, 2);
	open_engine();
	check(engine->ops->reaches(engine, &peer.addr, true));
	check(!engine->ops->reaches(engine, &peer.addr, false));
}

static void finish(void)
{
	close_engine();
	domain.device->ops->free(domain.device, locals[NPU_MEM_DEVICE]);
	domain.device->ops->free(domain.device, targets[OWN].mapped);
	domain_close(&domain);
	owner_finish(owner, ANY_PATTERN);
}

static void load(void *host, const void *ptr, size_t len,
		 enum npu_memory memory)
{
	if (memory == NPU_MEM_DEVICE)
		check_ok(SIM(npu_sim_peek)(host, ptr, len));
	else
		memcpy(host, ptr, len);
}

static void store(void *ptr, const void *host, size_t len,
		  enum npu_memory memory)
{
	if (memory == NPU_MEM_DEVICE)
		check_ok(SIM(npu_sim_poke)(ptr, host, len));
	else
		memcpy(ptr, host, len);
}

static void task_done(struct npu_job *job)
{
	struct task *task = container_of(job, struct task, job);

	check(!task->done);
	task->done = true;
}

static ssize_t move_or_progress(struct npu_remote *remote,
				const struct npu_move *move, struct task *task)
{
	ssize_t ret = engine->ops->move(queue, remote, move, &task->job);

	if (ret == -FI_EAGAIN && queue->busy)
		engine->ops->progress(queue);
	return ret;
}

/* Hands over a whole move, as hybm does. */
static int issue(struct task *task, struct npu_remote *remote,
		 struct npu_move move)
{
	ssize_t ret = 0;

	*task = (struct task){.job = {.pending = 1, .done = task_done}};
	while (move.len) {
		ret = retry(move_or_progress(remote, &move, task));
		if (ret < 0)
			break;
		check(ret > 0 && (size_t) ret <= move.len);
		move.buf = (char *) move.buf + ret;
		move.offset += ret;
		move.len -= ret;
	}
	npu_job_end_move(&task->job, NULL);
	return ret < 0 ? (int) ret : 0;
}

static int await(struct task *task)
{
	wait_until((engine->ops->progress(queue), task->done));
	return task->job.fault.err;
}

static int run(struct npu_remote *remote, struct npu_move move)
{
	struct task task;
	int refused = issue(&task, remote, move), failed = await(&task);

	return refused ? refused : failed;
}

static struct npu_move move_of(enum npu_move_kind kind, enum npu_memory memory,
			       size_t offset, size_t len)
{
	return (struct npu_move){.kind = kind,
				 .offset = offset,
				 .len = len,
				 .buf = locals[memory] + offset,
				 .device = domain.device,
				 .memory = memory};
}

/* Moves fresh bytes, and checks them and the guard bytes on either side. */
static void check_move(struct npu_remote *remote, struct npu_move move)
{
	static char want[SIZE], got[SIZE];
	bool put = move.kind == NPU_MOVE_PUT;
	char *far = remote->mapped + move.offset;
	char *from = put ? move.buf : far, *to = put ? far : move.buf;
	enum npu_memory to_memory = put ? remote->memory : move.memory;

	load(want, to - 64, move.len + 128, to_memory);
	fill(want + 64, move.len, 3 + random_below(1000));
	store(from, want + 64, move.len, put ? move.memory : remote->memory);
	check_ok(run(remote, move));
	load(got, to - 64, move.len + 128, to_memory);
	check_ok(memcmp(got, want, move.len + 128));
}

static void check_each_direction(enum target target, enum npu_memory memory,
				 size_t len, size_t near, size_t far)
{
	struct npu_remote *remote = &targets[target];
	struct npu_move move = move_of(NPU_MOVE_PUT, memory, near, len);
	bool takes;

	move.offset = far;
	for (; move.kind <= NPU_MOVE_GET; move.kind++) {
		note("kind %d, target %d, memory %d, %zu bytes at %zu and %zu",
		     move.kind, target, memory, len, near, far);
		takes = !(target == MAPPED_HOST && memory == NPU_MEM_HOST) &&
			!(target == IMPORTED && move.kind == NPU_MOVE_PUT &&
			  far % domain.device->copy_align);
		check_eq(engine->ops->takes(engine, remote, &move), takes);
		if (takes)
			check_move(remote, move);
		else
			check_eq(run(remote, move), -FI_EOPNOTSUPP);
	}
}

PROFILE_TEST(sdma, moves_between_every_kind_of_memory)
{
	static const size_t lens[] = {1, 64, 4099, MIB, 5 * MIB + 1};
	size_t near, far;

	start();
	check_eq(domain.device->copy_align,
		 profile == PROFILE_OLD_DRIVER ||
				 profile == PROFILE_OLD_RELEASE ?
			 64 :
			 1);
	for (size_t i = 0; i < 4 * LENGTH(lens); i++) {
		/* The longest is slow, so it runs only where it is split most.
		 */
		if (lens[i / 4] > MIB && i % 4 != 1)
			continue;
		near = 64 + (i & 1 ? 1 + random_below(63) : 0);
		far = 128 + (i & 2 ? 1 + random_below(63) : 0);
		for (unsigned int pair = 0; pair < 2 * TARGET_COUNT; pair++)
			check_each_direction(pair / 2, pair % 2, lens[i / 4],
					     near, far);
	}
	finish();
}

TEST_ON(A2, sdma, a_warm_put_is_one_copy_and_one_event)
{
	static struct task tasks[100];
	uint64_t binding;

	start();
	check_ok(run(&targets[IMPORTED],
		     move_of(NPU_MOVE_PUT, NPU_MEM_DEVICE, 0, 8)));
	SIM(npu_sim_reset_counts)();
	SIM(npu_sim_hold_streams)(true);
	for (size_t i = 0; i < LENGTH(tasks); i++)
		check_ok(issue(
			&tasks[i], &targets[IMPORTED],
			move_of(NPU_MOVE_PUT, NPU_MEM_DEVICE, i * 1001, 1001)));
	binding = CALLS("aclrtGetCurrentContext") +
		  CALLS("aclrtSetCurrentContext");
	check_eq(CALLS("aclrtMemcpyAsync"), LENGTH(tasks));
	check_eq(CALLS("aclrtRecordEvent"), LENGTH(tasks));
	check_eq(CALLS(NULL) - binding, 2 * LENGTH(tasks));
	engine->ops->progress(queue);
	check_eq(queue->busy, LENGTH(tasks));

	SIM(npu_sim_hold_streams)(false);
	check_ok(await(&tasks[LENGTH(tasks) - 1]));
	check_device_pattern(targets[IMPORTED].mapped, 1001 * LENGTH(tasks), 2);
	check_eq(CALLS("aclrtSynchronizeStreamWithTimeout"), 0);
	check_eq(SIM(npu_sim_bytes)(NPU_SIM_DEVICE_TO_HOST), 0);
	finish();
}

/* Many times round both rings, with each move's bytes unlike its neighbours'.
 */
PROFILE_TEST(sdma, moves_in_flight_keep_their_staging_apart)
{
	static struct task tasks[SIZE / 64];
	size_t count = 0, len;

	start();
	for (size_t at = 0; at < SIZE; at += len) {
		len = 64 * (1 + random_below(random_below(20) ? 20 : 4000));
		len = npu_min(len, SIZE - at);
		check_ok(issue(&tasks[count++], &targets[IMPORTED],
			       move_of(NPU_MOVE_PUT, NPU_MEM_HOST, at, len)));
	}
	while (count)
		check_ok(await(&tasks[--count]));
	check_device_pattern(targets[IMPORTED].mapped, SIZE, 2);
	finish();
}

TEST_ON(A2, sdma, a_failed_copy_leaves_other_peers_alone)
{
	struct npu_engine_peer other_peer = {0};
	struct npu_remote other;
	struct task before, failing, after;

	start();
	other = targets[IMPORTED];
	other.peer = &other_peer;
	SIM(npu_sim_hold_streams)(true);
	check_ok(issue(&before, &targets[IMPORTED],
		       move_of(NPU_MOVE_PUT, NPU_MEM_DEVICE, 0, MIB)));
	SIM(npu_sim_fail_copy)(1, 0);
	check_ok(issue(&failing, &other,
		       move_of(NPU_MOVE_PUT, NPU_MEM_DEVICE, 2 * MIB, MIB)));
	check_ok(issue(&after, &targets[IMPORTED],
		       move_of(NPU_MOVE_PUT, NPU_MEM_HOST, MIB, MIB)));
	SIM(npu_sim_hold_streams)(false);
	check_eq(await(&failing), -FI_EIO);
	check_ok(await(&before));
	check_ok(await(&after));
	check_device_pattern(targets[IMPORTED].mapped, 2 * MIB, 2);
	finish();
}

#define CHECK_REDUCES(type, fi_type)                                         \
	do {                                                                 \
		const type before[] = {5, 9, 1}, operand[] = {7, 2, 1};      \
		const type after[][3] = {{5, 2, 1}, {7, 9, 1}, {12, 11, 2}}; \
		check_reduces(fi_type, before, operand, after,               \
			      sizeof(before));                               \
	} while (0)

/* after holds the results of FI_MIN, FI_MAX and FI_SUM, which are 0, 1 and 2.
 */
static void check_reduces(enum fi_datatype datatype, const void *before,
			  const void *operand, const void *after, size_t len)
{
	struct npu_remote *remote;
	struct npu_move move;
	char got[64];

	for (unsigned int i = 0; i < 3 * 8; i++) {
		note("datatype %d, case %u", datatype, i);
		remote = &targets[i & 1 ? OWN : IMPORTED];
		move = move_of(NPU_MOVE_ATOMIC, i >> 1 & 1, i & 4 ? 1 : 0, len);
		move.offset = 4;
		move.op = i / 8;
		move.datatype = datatype;
		check(engine->ops->atomic_count(engine, move.op, datatype,
						false));
		store(remote->mapped + 4, before, len, NPU_MEM_DEVICE);
		store(move.buf, operand, len, move.memory);
		check_ok(run(remote, move));
		load(got, remote->mapped + 4, len, NPU_MEM_DEVICE);
		check_ok(
			memcmp(got, (const char *) after + move.op * len, len));
	}
}

static void check_reduces_small_floats(unsigned int datatype)
{
	/* Before, the operand, and the three results. */
	static const double values[5][2] = {
		{5, -9}, {7, -2}, {5, -9}, {7, -2}, {12, -11}};
	uint16_t codes[5][2];

	for (size_t i = 0; i < 10; i++)
		codes[i / 2][i % 2] =
			model_encode(datatype, values[i / 2][i % 2]);
	check_reduces(datatype, codes[0], codes[1], &codes[2],
		      sizeof(codes[0]));
}

PROFILE_TEST(sdma, reduces_what_the_chip_can)
{
	start();
	CHECK_REDUCES(int8_t, FI_INT8);
	CHECK_REDUCES(int16_t, FI_INT16);
	CHECK_REDUCES(int32_t, FI_INT32);
	CHECK_REDUCES(float, FI_FLOAT);
	check_reduces_small_floats(MODEL_FLOAT16);
	check_reduces_small_floats(MODEL_BFLOAT16);
	if (profile == PROFILE_950)
		CHECK_REDUCES(uint32_t, FI_UINT32);
	else
		check(!engine->ops->atomic_count(engine, FI_SUM, FI_UINT32,
						 false));
	check(!engine->ops->atomic_count(engine, FI_SUM, FI_INT32, true));
	check(!engine->ops->atomic_count(engine, FI_SUM, FI_INT64, false));
	check(!engine->ops->atomic_count(engine, FI_BOR, FI_INT32, false));
	check(!engine->ops->atomic_count(engine, MODEL_DIFF, FI_INT32, false));
	check(!engine->ops->atomic_count(engine, FI_SUM, MODEL_E4M3, false));
	finish();
}

PROFILE_TEST(sdma, a_failed_copy_is_reported_and_the_engine_recovers)
{
	struct task failing, behind;
	int refused;

	start();
	SIM(npu_sim_fail_copy)(1, ACL_ERROR_RT_DEVICE_MEM_ERROR);
	check_ok(issue(&failing, &targets[IMPORTED],
		       move_of(NPU_MOVE_GET, NPU_MEM_DEVICE, 0, KIB)));
	refused = issue(&behind, &targets[IMPORTED],
			move_of(NPU_MOVE_GET, NPU_MEM_HOST, 0, KIB));
	check_eq(await(&failing), -FI_EIO);
	check_eq(failing.job.fault.code, ACL_ERROR_RT_DEVICE_MEM_ERROR);
	check(strstr(failing.job.fault.text, "memory fault (507053)"));
	check_eq(await(&behind), -FI_EIO);
	check(!refused || refused == -FI_EIO);
	check_pattern(locals[NPU_MEM_HOST], KIB, 2);

	check_move(&targets[IMPORTED],
		   move_of(NPU_MOVE_GET, NPU_MEM_HOST, 64, KIB));
	finish();
}

TEST_ON(A2, sdma, a_lost_device_fails_every_move)
{
	struct npu_move move;
	struct task task;

	start();
	move = move_of(NPU_MOVE_PUT, NPU_MEM_DEVICE, 0, KIB);
	SIM(npu_sim_hold_streams)(true);
	check_ok(issue(&task, &targets[IMPORTED], move));
	check_ok(SIM(npu_sim_lose_device)(0));
	SIM(npu_sim_hold_streams)(false);
	for (int i = 0; i < 3; i++) {
		check_eq(await(&task), -FI_EIO);
		check_eq(task.job.fault.code, ACL_ERROR_RT_LINK_ERROR);
		issue(&task, &targets[IMPORTED], move);
	}
	check_eq(await(&task), -FI_EIO);
	finish();
}

static void *quiesce(void *arg)
{
	engine->ops->quiesce(engine);
	return NULL;
}

PROFILE_TEST(sdma, quiesce_lands_every_move_and_leaves_the_ending_to_progress)
{
	struct task to_host, to_device;
	pthread_t thread;

	start();
	SIM(npu_sim_set_delay)(20000);
	check_ok(issue(&to_host, &targets[MAPPED_HOST],
		       move_of(NPU_MOVE_PUT, NPU_MEM_DEVICE, 0, MIB)));
	check_ok(issue(&to_device, &targets[IMPORTED],
		       move_of(NPU_MOVE_PUT, NPU_MEM_DEVICE, 0, MIB)));
	check_ok(pthread_create(&thread, NULL, quiesce, NULL));
	check_ok(pthread_join(thread, NULL));
	check_pattern(targets[MAPPED_HOST].mapped, MIB, 2);
	check_device_pattern(targets[IMPORTED].mapped, MIB, 2);
	check(!to_host.done && !to_device.done);
	check_ok(await(&to_host));
	check_ok(await(&to_device));
	finish();
}

static void *quiesce_until(void *stop)
{
	while (!*(atomic_bool *) stop) {
		engine->ops->quiesce(engine);
		sleep_ms(1);
	}
	return NULL;
}

TEST_ON(A2, sdma, quiesce_may_run_beside_the_data_path)
{
	atomic_bool stop = false;
	pthread_t thread;

	start();
	check_ok(pthread_create(&thread, NULL, quiesce_until, &stop));
	for (unsigned int i = 0; i < 200; i++)
		check_move(&targets[IMPORTED], move_of(i & 1, i >> 1 & 1, 64,
						       1 + random_below(9999)));
	stop = true;
	check_ok(pthread_join(thread, NULL));
	finish();
}

/* There are more queues than shards, and each fills its shard's staging. */
TEST_ON(A2, sdma, a_queue_that_makes_no_progress_holds_nobody_up)
{
	struct npu_engine_queue *queues[10], *first;
	struct task tasks[LENGTH(queues)];

	start();
	first = queue;
	for (size_t i = 0; i < LENGTH(queues); i++) {
		queue = queues[i] = npu_engine_queue_open(engine);
		check_ok(
			issue(&tasks[i], &targets[IMPORTED],
			      move_of(NPU_MOVE_PUT, NPU_MEM_HOST, 0, 4 * MIB)));
	}
	for (size_t i = LENGTH(queues); i--;) {
		queue = queues[i];
		check(!tasks[i].done);
		check_ok(await(&tasks[i]));
		npu_engine_queue_close(queue);
	}
	check_device_pattern(targets[IMPORTED].mapped, 4 * MIB, 2);
	queue = first;
	finish();
}

/* Whether it succeeded, in which case the bytes must be there. */
static bool get_with_new_engine(uint64_t id, bool quiesced)
{
	char *host = locals[NPU_MEM_HOST];
	struct task task;
	bool ok;

	store(targets[IMPORTED].mapped, fill(host, KIB, id), KIB,
	      NPU_MEM_DEVICE);
	memset(host, 0, KIB);
	open_engine();
	ok = !issue(&task, &targets[IMPORTED],
		    move_of(NPU_MOVE_GET, NPU_MEM_HOST, 0, KIB));
	if (quiesced)
		engine->ops->quiesce(engine);
	ok = !await(&task) && ok;
	close_engine();
	check_pattern(host, KIB, ok ? id : 0);
	return ok;
}

/* Fails its first calls in turn, and returns how often the move failed too. */
static unsigned int fail_function(const char *name, bool quiesced)
{
	uint64_t leaks = SIM(npu_sim_leaks)(), injected;
	unsigned int errors = 0;

	for (unsigned int nth = 1; nth <= 16; nth++) {
		note("call %u of %s fails", nth, name);
		injected = SIM(npu_sim_injected)();
		SIM(npu_sim_fail_call)(name, nth, 0);
		errors += !get_with_new_engine(nth, quiesced);
		check_eq(SIM(npu_sim_leaks)(), leaks);
		check_eq(SIM(npu_sim_violations)(), 0);
		if (SIM(npu_sim_injected)() == injected)
			break;
	}
	SIM(npu_sim_fail_call)(name, 0, 0);
	return errors;
}

PROFILE_TEST(sdma, any_call_may_fail)
{
	const char *name, *used[64];
	unsigned int errors = 0;
	size_t count = 0;

	start();
	close_engine();
	SIM(npu_sim_reset_counts)();
	check(get_with_new_engine(1, false) && get_with_new_engine(2, true));
	for (size_t i = 0; (name = SIM(npu_sim_function_name)(i)); i++) {
		if (CALLS(name))
			used[count++] = name;
	}
	for (size_t i = 0; i < 2 * count; i++)
		errors += fail_function(used[i / 2], i % 2);
	check(errors >= count);
	open_engine();
	finish();
}

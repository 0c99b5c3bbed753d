/* SPDX-License-Identifier: BSD-2-Clause OR GPL-2.0-only */
/* Collectives on device memory. */
#include "device/emulator.h"
#include "support/atomic_model.h"
#include "support/collective.h"

SUITE(collectives);

static struct setting {
	enum profile profile;
	bool apart; /* each on a server of its own, with the NPUs' ports */
	void (*body)(struct group *group);
} setting;

static void *device_alloc(size_t len)
{
	void *buf;

	check_ok(SIM(aclrtMalloc)(&buf, len, 0));
	return buf;
}

static void device_free(void *buf)
{
	check_ok(SIM(aclrtFree)(buf));
}

static void device_store(void *to, const void *from, size_t len)
{
	check_ok(SIM(aclrtMemcpy)(to, len, from, len,
				  ACL_MEMCPY_HOST_TO_DEVICE));
}

static void device_load(void *to, const void *from, size_t len)
{
	check_ok(SIM(aclrtMemcpy)(to, len, from, len,
				  ACL_MEMCPY_DEVICE_TO_HOST));
}

static const struct memory_kind device_memory = {device_alloc, device_free,
						 device_store, device_load};

static void run_rank(void)
{
	char server[] = {(char) ('0' + me.rank), '\0'};
	struct group *group;

	emulator_select(setting.profile);
	check_ok(setenv(
		"FI_NPU_DISABLE",
		setting.apart ? "verbs,roce,ring,mte,cma" : "verbs,roce", 1));
	if (setting.apart) {
		check_ok(setenv("NPU_SIM_SERVER", server, 1));
		check_ok(setenv("FI_NPU_ENABLE", "hccp,udma", 1));
	}
	check_ok(SIM(aclInit)(NULL));
	check_ok(SIM(aclrtSetDevice)((int32_t) me.rank));
	random_stream(0);
	collective_connect(OPTS(.any_path = true));
	group = group_join(NULL, me.count);
	setting.body(group);
	check_ok(fi_close(&group->mc->fid));
	ranks_sync();
	collective_disconnect();
	ranks_sync();
	emulator_check_clean();
}

#define ON(name, label, its_profile, is_apart, ranks)                       \
	Test(collectives, name##_on_##label)                                \
	{                                                                   \
		setting = (struct setting){PROFILE_##its_profile, is_apart, \
					   name};                           \
		ranks_run(ranks, NO_VICTIM, run_rank);                      \
	}

static void any_mix_of_memory_is_right(struct group *group)
{
	struct trial trial;
	uint64_t bits;

	for (size_t round = 0; round < repeats(100); round++) {
		trial = trial_random(group, round % 10 ? 256 * KIB : 4 * MIB);
		bits = random_u64() >> 3 * me.rank | (round % 2 ? 3 : 0);
		trial.input_memory = bits & 1 ? &device_memory : NULL;
		trial.result_memory = bits & 2 ? &device_memory : NULL;
		trial.is_registered = bits & 4;
		trial_run(trial);
	}
}

ON(any_mix_of_memory_is_right, a2, A2, false, 4)
ON(any_mix_of_memory_is_right, an_old_release, OLD_RELEASE, false, 3)
ON(any_mix_of_memory_is_right, two_servers, 950, true, 2)

static uint64_t host_bytes(void)
{
	return SIM(npu_sim_bytes)(NPU_SIM_HOST_TO_DEVICE) +
	       SIM(npu_sim_bytes)(NPU_SIM_DEVICE_TO_HOST);
}

static void long_ones_stay_on_the_devices(struct group *group)
{
	const enum fi_op ops[] = {FI_SUM, FI_MIN, FI_MAX};
	uint64_t before, reduced;
	struct trial trial;

	for (size_t i = 2; i < 2 * KIND_COUNT; i++) {
		trial = (struct trial){.group = group,
				       .kind = i / 2,
				       .datatype =
					       i % 4 < 2 ? FI_FLOAT : FI_INT32,
				       .op = ops[i % 3],
				       .count = 3 * MIB / 8,
				       .root = 1,
				       .is_in_place = i % 2,
				       .input_memory = &device_memory,
				       .result_memory = &device_memory,
				       .is_registered = i % 3};
		trial_prepare(&trial);
		before = host_bytes();
		reduced = SIM(npu_sim_bytes)(NPU_SIM_REDUCED);
		trial_post(&trial);
		expect_done(me.node->tx_cq, &trial);
		/* An engine's set-up copies a few words. */
		check(host_bytes() - before < 4 * KIB);
		check(trial.kind != FI_ALLREDUCE ||
		      SIM(npu_sim_bytes)(NPU_SIM_REDUCED) > reduced);
		trial_check(&trial);
		ranks_sync();
		trial_release(&trial);
	}
}

ON(long_ones_stay_on_the_devices, a2, A2, false, 3)
ON(long_ones_stay_on_the_devices, a3, A3, false, 4)
ON(long_ones_stay_on_the_devices, a2_ports, A2, true, 2)
ON(long_ones_stay_on_the_devices, 950_ports, 950, true, 3)

static struct trial on_devices(const struct group *group,
			       enum fi_collective_op kind, size_t count)
{
	return (struct trial){.group = group,
			      .kind = kind,
			      .datatype = FI_INT32,
			      .op = FI_SUM,
			      .count = count,
			      .id = count,
			      .input_memory = &device_memory,
			      .result_memory = &device_memory};
}

/* Runs a prepared trial. Returns the bytes that it copied to or from the host.
 */
static uint64_t staged_by(struct trial *trial)
{
	uint64_t bytes = host_bytes();

	trial_post(trial);
	expect_done(me.node->tx_cq, trial);
	bytes = host_bytes() - bytes;
	trial_check(trial);
	ranks_sync();
	trial_release(trial);
	return bytes;
}

static void each_type_that_sdma_reduces_stays_there(struct group *group)
{
	const enum fi_datatype types[] = {
		FI_INT8,	FI_INT16,	 FI_INT32, FI_FLOAT,
		FI_NPU_FLOAT16, FI_NPU_BFLOAT16, FI_UINT32};
	const enum fi_collective_op kinds[] = {FI_ALLREDUCE, FI_REDUCE_SCATTER,
					       FI_REDUCE};
	const enum fi_op ops[] = {FI_SUM, FI_MIN, FI_MAX};
	struct trial trial;

	for (size_t i = 0; i < LENGTH(types) * LENGTH(ops); i++) {
		size_t type = i / LENGTH(ops);

		trial = on_devices(group, kinds[(i + type) % LENGTH(kinds)],
				   24 * KIB / model_size(types[type]));
		trial.datatype = types[type];
		trial.op = ops[i % LENGTH(ops)];
		trial_prepare(&trial);
		if (trial.datatype != FI_UINT32 ||
		    setting.profile == PROFILE_950)
			check(staged_by(&trial) < 4 * KIB);
		else
			check(staged_by(&trial) >= 4 * KIB || me.rank);
	}
}

ON(each_type_that_sdma_reduces_stays_there, a2, A2, false, 2)
ON(each_type_that_sdma_reduces_stays_there, a3, A3, false, 3)
ON(each_type_that_sdma_reduces_stays_there, 950, 950, false, 2)

static void *odd_alloc(size_t len)
{
	return (char *) device_alloc(len + 1) + 1;
}

static void odd_free(void *buf)
{
	device_free((char *) buf - 1);
}

static void a_misaligned_sum_is_staged(struct group *group)
{
	static const struct memory_kind odd = {odd_alloc, odd_free,
					       device_store, device_load};
	struct trial trial = on_devices(group, FI_ALLREDUCE, 16 * KIB);

	trial.input_memory = trial.result_memory = &odd;
	trial_prepare(&trial);
	check(staged_by(&trial) >= 32 * KIB);
}

ON(a_misaligned_sum_is_staged, a2, A2, false, 2)

#define SCRATCH_PIECE (2 * MIB)

/* With a reduce-scatter of more than 12 segments on each group. *kept is the
 * device's scratch memory that is idle, before and after. */
static void check_scratch(struct group **groups, size_t count, uint64_t *kept)
{
	struct fi_cq_err_entry entry;
	uint64_t base, most = 0, now;
	struct trial trials[3];

	for (size_t i = 0; i < count; i++) {
		trials[i] = on_devices(groups[i], FI_REDUCE_SCATTER, MIB);
		trial_prepare(&trials[i]);
	}
	base = SIM(npu_sim_device_bytes)() - *kept;
	for (size_t i = 0; i < count; i++)
		trial_post(&trials[i]);
	for (size_t i = 0; i < count; i++) {
		wait_until((now = SIM(npu_sim_device_bytes)() - base,
			    most = now > most ? now : most,
			    poll_entry(me.node->tx_cq, &entry, NULL)));
		check_ok(entry.err);
	}
	*kept = SIM(npu_sim_device_bytes)() - base;
	check(most && most <= count * 8 * SCRATCH_PIECE);
	check(*kept <= 8 * SCRATCH_PIECE);
	ranks_sync();
	for (size_t i = 0; i < count; i++) {
		trial_check(&trials[i]);
		trial_release(&trials[i]);
	}
}

static void scratch_memory_is_bounded(struct group *group)
{
	struct group *groups[] = {group, group_join(NULL, me.count),
				  group_join(NULL, me.count)};
	uint64_t kept = 0;

	/* The engines take memory of their own. */
	trial_run(on_devices(group, FI_ALLGATHER, 16 * KIB));
	check_scratch(groups, 1, &kept);
	check_scratch(groups, LENGTH(groups), &kept);
	for (size_t i = 1; i < LENGTH(groups); i++)
		check_ok(fi_close(&groups[i]->mc->fid));
}

ON(scratch_memory_is_bounded, a2, A2, false, 3)

/* Rank 0's device is full, and the others work on theirs as usual. */
static void fill_a_device(struct group *group)
{
	struct trial trials[] = {on_devices(group, FI_REDUCE_SCATTER, 64 * KIB),
				 on_devices(group, FI_ALLREDUCE, 64 * KIB)};
	void *fillers[64];
	size_t count = 0;

	trial_run(on_devices(group, FI_ALLGATHER, 16 * KIB));
	trials[1].is_in_place = true;
	for (size_t i = 0; i < LENGTH(trials); i++) {
		trial_prepare(&trials[i]);
		while (!me.rank &&
		       !SIM(aclrtMalloc)(&fillers[count], SCRATCH_PIECE, 0))
			check(++count < LENGTH(fillers));
		check(staged_by(&trials[i]) >= 64 * KIB || me.rank);
		while (count)
			device_free(fillers[--count]);
	}
	check_eq(log_count("no scratch memory on the device"), !me.rank);
}

Test(collectives, a_full_device_has_its_scratch_memory_on_the_host)
{
	check_ok(setenv("NPU_SIM_MEMORY_MB", "64", 1));
	setting = (struct setting){PROFILE_A2, false, fill_a_device};
	ranks_run(3, NO_VICTIM, run_rank);
}

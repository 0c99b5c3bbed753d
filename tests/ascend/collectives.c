/* SPDX-License-Identifier: BSD-2-Clause OR GPL-2.0-only */
/* Collectives on device memory. */
#include "device/emulator.h"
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

/* SPDX-License-Identifier: BSD-2-Clause OR GPL-2.0-only */
/*
 * Runs the layers below the provider on the emulator. It is loaded and not
 * linked, so that each test can choose its release.
 */
#ifndef NPU_TEST_DEVICE_EMULATOR_H
#define NPU_TEST_DEVICE_EMULATOR_H

#include "ipc/ipc.h"
#include "support/harness.h"
#include <npu_sim.h>
#include <npu_sim_acl.h>

/* A function of the emulator's, called as the application would. */
#define SIM(name) ((__typeof__(name) *) emulator_symbol(#name))
void *emulator_symbol(const char *name);
/* How often the emulator's function has been called; all of them for NULL. */
#define CALLS(function) SIM(npu_sim_calls)(function)

/* In every profile user id 0 is logical id 1 and physical id 6, and so on down.
 */
#define DEVICE_COUNT	   4
#define PHYSICAL_OF(index) (6 - (index))

enum profile {
	PROFILE_A2,
	PROFILE_A3,
	PROFILE_950,
	PROFILE_OLD_DRIVER, /* newer calls are there, and fail */
	PROFILE_OLD_RELEASE, /* newer calls are missing */
	PROFILE_NO_STOP_MODE,
};

/* Only sets variables: children must be started before the first call. */
void emulator_select(enum profile profile);
/* No rule was broken, and nothing is left. */
void emulator_check_clean(void);

#define PROFILE_CASE(suite, name, label, profile) \
	Test(suite, name##_on_##label)            \
	{                                         \
		emulator_select(profile);         \
		suite##_##name(profile);          \
		emulator_check_clean();           \
	}

/* A test for each profile; its body sees "profile". */
#define PROFILE_TEST(suite, name)                                     \
	static void suite##_##name(enum profile profile);             \
	PROFILE_CASE(suite, name, a2, PROFILE_A2)                     \
	PROFILE_CASE(suite, name, a3, PROFILE_A3)                     \
	PROFILE_CASE(suite, name, 950, PROFILE_950)                   \
	PROFILE_CASE(suite, name, old_driver, PROFILE_OLD_DRIVER)     \
	PROFILE_CASE(suite, name, old_release, PROFILE_OLD_RELEASE)   \
	PROFILE_CASE(suite, name, no_stop_mode, PROFILE_NO_STOP_MODE) \
	static void suite##_##name(enum profile profile)

/* A test for one profile, named without its prefix. */
#define TEST_ON(profile, suite, name)               \
	static void suite##_##name(void);           \
	Test(suite, name)                           \
	{                                           \
		emulator_select(PROFILE_##profile); \
		suite##_##name();                   \
		emulator_check_clean();             \
	}                                           \
	static void suite##_##name(void)

/* What a domain holds of these layers. */
struct domain {
	struct npu_device *device;
	struct npu_ipc *ipc;
	struct npu_ipc_peer self;
};

struct npu_device *device_open(int index);
struct domain domain_open(int index);
void domain_close(struct domain *domain);

/* As a domain of its own would judge it. */
enum npu_memory memory_of(const void *ptr);

/* Device memory that holds pattern id. */
char *device_patterned(struct npu_device *device, size_t len, uint64_t id);
void check_device_pattern(const void *ptr, size_t len, uint64_t id);

/* Device memory made of a physical handle. */
struct vmm_block {
	void *addr;
	void *handle;
};

struct vmm_block vmm_block_create(struct npu_device *device, size_t len);
void vmm_block_destroy(struct npu_device *device, struct vmm_block *block);

/* A process with memory on device 1 that holds pattern 1. */
struct owner_opts {
	size_t len;
	bool vmm;
	unsigned int export_flags;
	const char *server; /* another than the importer's */
};

struct channel *owner_start(const struct owner_opts *opts);
/* The memory's name. The owner now trusts peer, unless that is NULL. */
struct npu_ipc_name owner_name(struct channel *owner,
			       const struct npu_ipc_peer *peer);
struct npu_ipc_name owner_fallback_name(struct channel *owner);
/* Has the owner check that its memory holds pattern id, and end cleanly. */
void owner_finish(struct channel *owner, uint64_t id);
#define ANY_PATTERN UINT64_MAX

#endif /* NPU_TEST_DEVICE_EMULATOR_H */

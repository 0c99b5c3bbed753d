/* SPDX-License-Identifier: BSD-2-Clause OR GPL-2.0-only */
#include "device/emulator.h"
#include "device/set.h"
#include "device/vmm.h"
#include <dlfcn.h>
#include <limits.h>
#include <stdio.h>

void emulator_select(enum profile profile)
{
	static const struct {
		const char *soc, *driver, *home, *unsupported;
	} profiles[] = {
		[PROFILE_A2] = {.soc = "a2"},
		[PROFILE_A3] = {.soc = "a3"},
		[PROFILE_950] = {.soc = "950"},
		[PROFILE_OLD_DRIVER] = {.soc = "a2", .driver = "old"},
		[PROFILE_OLD_RELEASE] = {.soc = "a3",
					 .driver = "old",
					 .home = BUILDDIR "/sim/home-old"},
		[PROFILE_NO_STOP_MODE] = {.soc = "a2",
					  .unsupported =
						  "aclrtSetStreamFailureMode"},
	};
	const char *const settings[][2] = {
		{"ASCEND_HOME_PATH", BUILDDIR "/sim/home"},
		{"ASCEND_HOME_PATH", profiles[profile].home},
		{"ASCEND_RT_VISIBLE_DEVICES", "1,2,3,4"},
		{"NPU_SIM_PHYSICAL_IDS", "7,6,5,4,3,2,1,0"},
		{"NPU_SIM_SOC", profiles[profile].soc},
		{"NPU_SIM_DRIVER", profiles[profile].driver},
		{"NPU_SIM_UNSUPPORTED", profiles[profile].unsupported},
	};

	for (size_t i = 0; i < LENGTH(settings); i++) {
		if (settings[i][1])
			check_ok(setenv(settings[i][0], settings[i][1], 1));
	}
}

void *emulator_symbol(const char *name)
{
	static void *_Atomic library;
	char path[PATH_MAX];
	void *symbol;

	if (!library) {
		snprintf(path, sizeof(path), "%s/lib64/libascendcl.so",
			 getenv("ASCEND_HOME_PATH"));
		library = dlopen(path, RTLD_NOW);
	}
	symbol = library ? dlsym(library, name) : NULL;
	if (!symbol)
		fail("%s", dlerror());
	return symbol;
}

void emulator_check_clean(void)
{
	SIM(npu_sim_print_leaks)();
	check_eq(SIM(npu_sim_violations)(), 0);
	check_eq(SIM(npu_sim_leaks)(), 0);
}

struct npu_device *device_open(int index)
{
	const struct npu_options options = {0};
	struct npu_device *device;
	char name[32];

	snprintf(name, sizeof(name), "ascend%d", index);
	check_ok(npu_device_open(&options, name, &device));
	return device;
}

struct domain domain_open(int index)
{
	struct domain domain = {.device = device_open(index)};

	check_ok(npu_ipc_init(domain.device, &domain.ipc));
	npu_ipc_self(domain.ipc, &domain.self);
	return domain;
}

void domain_close(struct domain *domain)
{
	npu_ipc_fini(domain->ipc);
	domain->device->ops->close(domain->device);
}

static void fill_device(void *ptr, size_t len, uint64_t id)
{
	void *host = malloc(len);

	check(host);
	check_ok(SIM(npu_sim_poke)(ptr, fill(host, len, id), len));
	free(host);
}

enum npu_memory memory_of(const void *ptr)
{
	const struct npu_options options = {0};
	struct npu_devices *devices;
	enum npu_memory memory;

	check_ok(npu_devices_open(&options, NULL, &devices));
	memory = npu_memory_on(npu_devices_identify(devices, ptr));
	npu_devices_close(devices);
	return memory;
}

char *device_patterned(struct npu_device *device, size_t len, uint64_t id)
{
	void *ptr;

	check_ok(device->ops->alloc(device, len, &ptr));
	fill_device(ptr, len, id);
	return ptr;
}

void check_device_pattern(const void *ptr, size_t len, uint64_t id)
{
	void *host = malloc(len);

	check(host);
	check_ok(SIM(npu_sim_peek)(host, ptr, len));
	check_pattern(host, len, id);
	free(host);
}

struct vmm_block vmm_block_create(struct npu_device *device, size_t len)
{
	const struct npu_vmm_ops *vmm = device->ops->vmm;
	struct vmm_block block;

	check_ok(vmm->reserve(device, len, &block.addr));
	check_ok(vmm->create(device, len, &block.handle));
	check_ok(vmm->map(device, block.addr, len, block.handle));
	fill_device(block.addr, len, 1);
	return block;
}

void vmm_block_destroy(struct npu_device *device, struct vmm_block *block)
{
	device->ops->vmm->unmap(device, block->addr);
	device->ops->vmm->release(device, block->handle);
	device->ops->vmm->unreserve(device, block->addr);
}

struct request {
	enum {
		NAME,
		TRUST,
		FALLBACK,
		FINISH
	} verb;
	struct npu_ipc_peer peer;
	uint64_t id;
};

static uint64_t serve(struct channel *parent, struct npu_ipc *ipc,
		      const struct npu_ipc_name *name)
{
	struct npu_ipc_name answer;
	struct request request;

	for (;;) {
		channel_recv(parent, &request, sizeof(request));
		answer = *name;
		if (request.verb == FINISH)
			return request.id;
		if (request.verb == TRUST)
			check_ok(npu_ipc_offer(ipc, name, &request.peer,
					       &answer));
		if (request.verb == FALLBACK)
			check_ok(npu_ipc_fallback(ipc, name, &answer));
		channel_send(parent, &answer, sizeof(answer));
	}
}

static void run_owner(struct channel *parent, void *arg)
{
	const struct owner_opts *opts = arg;
	struct vmm_block block = {0};
	struct npu_ipc_range range;
	struct npu_ipc_name name;
	struct domain domain;
	uint64_t id;

	if (opts->server)
		check_ok(setenv("NPU_SIM_SERVER", opts->server, 1));
	domain = domain_open(1);
	if (opts->vmm)
		block = vmm_block_create(domain.device, opts->len);
	else
		block.addr = device_patterned(domain.device, opts->len, 1);
	check_ok(npu_ipc_extent(domain.ipc, block.addr, opts->len, &range));
	check(range.addr == block.addr);
	check_ok(npu_ipc_export(domain.ipc, &range, opts->export_flags, &name));

	id = serve(parent, domain.ipc, &name);
	if (id != ANY_PATTERN)
		check_device_pattern(block.addr, opts->len, id);
	check_ok(npu_ipc_destroy(domain.ipc, &name));
	if (opts->vmm)
		vmm_block_destroy(domain.device, &block);
	else
		domain.device->ops->free(domain.device, block.addr);
	domain_close(&domain);
	emulator_check_clean();
}

struct channel *owner_start(const struct owner_opts *opts)
{
	return child_start(run_owner, (void *) opts);
}

static struct npu_ipc_name ask(struct channel *owner,
			       const struct request *request)
{
	struct npu_ipc_name name;

	channel_send(owner, request, sizeof(*request));
	channel_recv(owner, &name, sizeof(name));
	return name;
}

struct npu_ipc_name owner_name(struct channel *owner,
			       const struct npu_ipc_peer *peer)
{
	struct request request = {.verb = peer ? TRUST : NAME};

	if (peer)
		request.peer = *peer;
	return ask(owner, &request);
}

struct npu_ipc_name owner_fallback_name(struct channel *owner)
{
	return ask(owner, &(struct request){.verb = FALLBACK});
}

void owner_finish(struct channel *owner, uint64_t id)
{
	struct request request = {.verb = FINISH, .id = id};

	channel_send(owner, &request, sizeof(request));
	child_finish(owner);
}

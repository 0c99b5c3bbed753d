/* SPDX-License-Identifier: BSD-2-Clause OR GPL-2.0-only */
/* Names for device memory: IPC keys and VMM handles. */
#include "device/emulator.h"
#include "device/queue.h"
#include "ipc/method.h"
#include <unistd.h>

#define SIZE (2 * MIB)

/* An import allows nothing but a queued copy. */
static void copy(struct npu_device *device, void *to, const void *from)
{
	const struct npu_step step = {.kind = NPU_STEP_ON_DEVICE,
				      .to = to,
				      .from = from,
				      .len = SIZE};
	const struct npu_queue_ops *ops = device->ops->queue;
	struct npu_queue *queue;
	struct npu_fault fault;

	check_ok(ops->open(device, 1, &queue));
	check_ok(ops->submit(queue, &step, 1, &fault));
	check_ok(retry(ops->reap(queue, &fault)));
	ops->close(queue);
}

/* Checks that the memory holds pattern id, and leaves the next there. */
static void advance_pattern(struct domain *domain, void *ptr, uint64_t id)
{
	struct npu_device *device = domain->device;
	char *next = device_patterned(device, SIZE, id + 1);
	char *found = device_patterned(device, SIZE, 0);

	copy(device, found, ptr);
	check_device_pattern(found, SIZE, id);
	copy(device, ptr, next);
	device->ops->free(device, found);
	device->ops->free(device, next);
}

static void *open_name(struct domain *domain, const struct npu_ipc_name *name)
{
	void *ptr;

	check_ok(
		npu_ipc_open(domain->ipc, name, -1, NPU_IPC_PEER_ACCESS, &ptr));
	return ptr;
}

static void share(const struct owner_opts *opts, enum npu_ipc_method_id method)
{
	struct channel *owner = owner_start(opts);
	struct domain domain = domain_open(0);
	struct npu_ipc_name name;
	void *ptr;

	domain.self.other_server = opts->server != NULL;
	name = owner_name(owner, &domain.self);
	check_eq(name.method, method);
	check_eq(name.physical, PHYSICAL_OF(1));
	ptr = open_name(&domain, &name);
	check(open_name(&domain, &name) == ptr);
	check_ok(npu_ipc_close_name(domain.ipc, &name));
	advance_pattern(&domain, ptr, 1);
	check_ok(npu_ipc_close_name(domain.ipc, &name));
	check_eq(npu_ipc_close_name(domain.ipc, &name), -FI_ENOENT);
	if (opts->server)
		check_eq(CALLS("rtEnableP2P"), 0);
	domain_close(&domain);
	owner_finish(owner, 2);
}

PROFILE_TEST(device, a_trusted_process_shares_an_allocation)
{
	share(&(struct owner_opts){.len = SIZE}, NPU_IPC_KEY);
}

TEST_ON(950, device, memory_without_a_key_goes_by_its_handle)
{
	share(&(struct owner_opts){.len = SIZE, .vmm = true}, NPU_IPC_VMM);
}

static void join_superpod(void)
{
	check_ok(setenv("NPU_SIM_POD", "3", 1));
	check_ok(setenv("NPU_SIM_SERVER", "1", 1));
}

TEST_ON(A3, device, another_server_of_the_superpod_is_trusted_by_sdid)
{
	join_superpod();
	share(&(struct owner_opts){.len = SIZE, .server = "2"}, NPU_IPC_KEY);
}

TEST_ON(OLD_RELEASE, device, an_old_runtime_trusts_by_sdid_too)
{
	join_superpod();
	share(&(struct owner_opts){.len = SIZE, .server = "2"}, NPU_IPC_KEY);
}

static void share_by_fallback(const char *server, enum npu_ipc_method_id method)
{
	struct channel *owner = owner_start(&(struct owner_opts){
		.len = SIZE, .vmm = true, .server = server});
	struct domain domain = domain_open(0);
	struct npu_ipc_name name;
	void *ptr;

	domain.self.other_server = server != NULL;
	name = owner_name(owner, &domain.self);
	check_eq(name.method, NPU_IPC_KEY);
	SIM(npu_sim_fail_call)("aclrtIpcMemImportByKey", 1, 0);
	check_eq(npu_ipc_open(domain.ipc, &name, -1, 0, &ptr), -FI_EIO);

	name = owner_fallback_name(owner);
	check_eq(name.method, method);
	check_eq(owner_fallback_name(owner).id, name.id);
	advance_pattern(&domain, open_name(&domain, &name), 1);
	domain_close(&domain);
	owner_finish(owner, 2);
}

TEST_ON(A2, device, a_key_that_does_not_open_gives_way_to_a_handle)
{
	share_by_fallback(NULL, NPU_IPC_VMM);
}

TEST_ON(A3, device, in_a_superpod_that_is_a_fabric_handle)
{
	join_superpod();
	share_by_fallback("2", NPU_IPC_FABRIC);
}

TEST_ON(A2, device, the_pid_check_is_on_unless_turned_off)
{
	struct channel *strict = owner_start(&(struct owner_opts){.len = SIZE});
	struct channel *lax = owner_start(&(struct owner_opts){
		.len = SIZE, .export_flags = NPU_IPC_NO_PID_CHECK});
	struct domain domain = domain_open(0);
	struct npu_ipc_peer other = domain.self;
	struct npu_ipc_name name;
	void *ptr;

	check(domain.self.pid != getpid());
	other.pid = getpid();
	name = owner_name(lax, &other);
	advance_pattern(&domain, open_name(&domain, &name), 1);
	name = owner_name(strict, &other);
	check(npu_ipc_open(domain.ipc, &name, -1, NPU_IPC_PEER_ACCESS, &ptr) <
	      0);
	domain_close(&domain);
	owner_finish(lax, 2);
	owner_finish(strict, 1);
}

PROFILE_TEST(device, domains_of_one_process_open_one_allocation)
{
	struct channel *owner = owner_start(&(struct owner_opts){.len = SIZE});
	struct domain domains[] = {domain_open(0), domain_open(0),
				   domain_open(2), domain_open(3),
				   domain_open(2)};
	struct npu_ipc_name name;
	void *ptrs[LENGTH(domains)];

	for (size_t i = 0; i < LENGTH(domains); i++) {
		name = owner_name(owner, &domains[i].self);
		ptrs[i] = open_name(&domains[i], &name);
	}
	check(ptrs[0] == ptrs[1] && ptrs[2] == ptrs[4]);
	for (size_t i = 0; i < LENGTH(domains); i++) {
		note("domain %zu", i);
		advance_pattern(&domains[i], ptrs[i], 1 + i);
		domain_close(&domains[i]);
	}
	owner_finish(owner, 1 + LENGTH(domains));
}

TEST_ON(950, device, one_import_of_a_handle_serves_every_device_of_a_process)
{
	struct channel *owner =
		owner_start(&(struct owner_opts){.len = SIZE, .vmm = true});
	struct domain first = domain_open(0), twin = domain_open(0),
		      other = domain_open(2);
	struct npu_ipc_name name = owner_name(owner, &first.self);
	void *ptr = open_name(&first, &name);

	check(open_name(&twin, &name) == ptr);
	name = owner_name(owner, &other.self);
	check(open_name(&other, &name) == ptr);
	domain_close(&first);
	advance_pattern(&twin, ptr, 1);
	domain_close(&twin);
	advance_pattern(&other, ptr, 2);
	domain_close(&other);
	owner_finish(owner, 3);
}

/* Each name is opened by a domain on another device, after the other has gone.
 */
static void export_twice(struct domain *first, void *ptr)
{
	struct domain second = domain_open(0), reader = domain_open(1);
	struct npu_ipc_name names[2];
	struct npu_ipc_range range;
	void *unused;

	check_ok(npu_ipc_extent(first->ipc, ptr, SIZE, &range));
	check_ok(npu_ipc_export(first->ipc, &range, 0, &names[0]));
	check_ok(npu_ipc_export(second.ipc, &range, 0, &names[1]));
	check_ok(npu_ipc_destroy(first->ipc, &names[0]));
	check_eq(npu_ipc_open(reader.ipc, &names[0], -1, 0, &unused),
		 -FI_ENOENT);
	check_ok(npu_ipc_trust(second.ipc, &names[1], &reader.self, 1));
	check(open_name(&reader, &names[1]) == ptr);
	advance_pattern(&reader, ptr, 1);
	check_eq(CALLS("aclrtIpcMemImportByKey") + CALLS("rtIpcOpenMemory") +
			 CALLS("aclrtMemImportFromShareableHandle"),
		 0);
	domain_close(&reader);
	domain_close(&second);
}

PROFILE_TEST(device, a_process_exports_twice_and_never_imports_its_own)
{
	struct domain domain = domain_open(0);
	char *ptr = device_patterned(domain.device, SIZE, 1);

	export_twice(&domain, ptr);
	domain.device->ops->free(domain.device, ptr);
	domain_close(&domain);
}

TEST_ON(950, device, two_names_share_the_one_export_of_a_handle)
{
	struct domain domain = domain_open(0);
	struct vmm_block block = vmm_block_create(domain.device, SIZE);

	export_twice(&domain, block.addr);
	check_eq(CALLS("aclrtMemExportToShareableHandle"), 1);
	vmm_block_destroy(domain.device, &block);
	domain_close(&domain);
}

TEST_ON(A2, device, the_driver_hears_of_each_pid_once_and_31_at_a_time)
{
	struct domain domain = domain_open(0);
	char *ptr = device_patterned(domain.device, SIZE, 1);
	struct npu_ipc_peer peers[63];
	struct npu_ipc_range range;
	struct npu_ipc_name name, other;

	for (size_t i = 0; i < LENGTH(peers); i++)
		peers[i] = (struct npu_ipc_peer){.pid = 1000 + (int32_t) i,
						 .physical = i % 8};
	check_ok(npu_ipc_extent(domain.ipc, ptr, SIZE, &range));
	check_ok(npu_ipc_export(domain.ipc, &range, 0, &name));
	for (int round = 0; round < 2; round++) {
		check_ok(
			npu_ipc_trust(domain.ipc, &name, peers, LENGTH(peers)));
		check_eq(CALLS("aclrtIpcMemSetImportPid"), 3);
		check_eq(CALLS("rtEnableP2P"), 7);
	}
	check_eq(npu_ipc_fallback(domain.ipc, &name, &other), -FI_EOPNOTSUPP);
	check_ok(npu_ipc_destroy(domain.ipc, &name));
	domain.device->ops->free(domain.device, ptr);
	domain_close(&domain);
}

PROFILE_TEST(device, the_extent_of_any_slice_is_exportable)
{
	static const size_t sizes[] = {MIB, 5 * MIB + 1};
	struct domain domain = domain_open(0), elsewhere = domain_open(1);
	bool knows_allocations = domain.device->copy_align == 1;
	struct npu_ipc_range range;
	struct npu_ipc_name name;
	size_t offset, len;
	char *ptr;

	for (size_t i = 0; i < 40; i++) {
		ptr = device_patterned(domain.device, sizes[i % 2], 0);
		offset = random_below(sizes[i % 2]);
		len = 1 + random_below(sizes[i % 2] - offset);
		note("%zu bytes at %zu of %zu", len, offset, sizes[i % 2]);
		check_ok(npu_ipc_extent(domain.ipc, ptr + offset, len, &range));
		check(npu_range_fits(ptr + offset - (char *) range.addr, len,
				     range.len));
		if (knows_allocations)
			check(range.addr == ptr && range.len >= sizes[i % 2]);
		check_ok(npu_ipc_export(domain.ipc, &range, 0, &name));
		check_ok(npu_ipc_destroy(domain.ipc, &name));
		check_eq(npu_ipc_extent(elsewhere.ipc, ptr, 1, &range),
			 -FI_EOPNOTSUPP);
		domain.device->ops->free(domain.device, ptr);
	}
	check_eq(npu_ipc_extent(domain.ipc, &range, 1, &range), -FI_EOPNOTSUPP);
	domain_close(&elsewhere);
	domain_close(&domain);
}

/* Small blocks lie inside the runtime's own: a name or an error, no violation.
 */
PROFILE_TEST(device, the_applications_small_blocks_do_no_harm)
{
	struct domain domain = domain_open(0);
	struct npu_ipc_range range;
	struct npu_ipc_name name;
	void *blocks[8];

	check_ok(SIM(aclrtSetDevice)(0));
	for (size_t i = 0; i < LENGTH(blocks); i++) {
		check_ok(SIM(aclrtMalloc)(&blocks[i], 100 + 700 * i,
					  ACL_MEM_MALLOC_HUGE_FIRST));
		check_ok(npu_ipc_extent(domain.ipc, blocks[i], 100, &range));
		if (!npu_ipc_export(domain.ipc, &range, 0, &name))
			check_ok(npu_ipc_destroy(domain.ipc, &name));
	}
	for (size_t i = 0; i < LENGTH(blocks); i++)
		check_ok(SIM(aclrtFree)(blocks[i]));
	check_ok(SIM(aclrtResetDevice)(0));
	domain_close(&domain);
}

static void fail_each_call_of_open(const struct owner_opts *opts)
{
	struct channel *owner = owner_start(opts);
	struct domain domain = domain_open(0);
	struct npu_ipc_name name = owner_name(owner, &domain.self);
	uint64_t nth = 0, leaks = SIM(npu_sim_leaks)(), injected;
	unsigned int errors = 0;
	void *ptr;

	do {
		note("call %llu fails", (unsigned long long) ++nth);
		injected = SIM(npu_sim_injected)();
		SIM(npu_sim_fail_call)(NULL, nth, 0);
		if (npu_ipc_open(domain.ipc, &name, -1, NPU_IPC_PEER_ACCESS,
				 &ptr))
			errors++;
		else
			check_ok(npu_ipc_close_name(domain.ipc, &name));
		check_eq(SIM(npu_sim_leaks)(), leaks);
	} while (SIM(npu_sim_injected)() > injected);
	SIM(npu_sim_fail_call)(NULL, 0, 0);
	check(errors >= 2);
	advance_pattern(&domain, open_name(&domain, &name), 1);
	domain_close(&domain);
	owner_finish(owner, 2);
}

PROFILE_TEST(device, any_call_may_fail_in_opening_a_key)
{
	fail_each_call_of_open(&(struct owner_opts){.len = SIZE});
}

TEST_ON(950, device, any_call_may_fail_in_opening_a_handle)
{
	fail_each_call_of_open(&(struct owner_opts){.len = SIZE, .vmm = true});
}

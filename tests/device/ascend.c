/* SPDX-License-Identifier: BSD-2-Clause OR GPL-2.0-only */
#include "device/emulator.h"
#include "device/vmm.h"
#include <dlfcn.h>
#include <pthread.h>
#include <stdio.h>
#include <sys/mman.h>
#include <unistd.h>

static struct npu_device_desc descs[NPU_DEVICES_MAX];

static int list(enum npu_backend_choice choice)
{
	return npu_device_list(&(struct npu_options){.backend = choice}, descs);
}

Test(ascend, without_a_runtime_only_auto_falls_back_to_the_host)
{
	const struct npu_options options = {.backend = NPU_BACKEND_ASCEND};
	struct npu_device *device;
	char why[512];

	log_start();
	check_ok(setenv("ASCEND_HOME_PATH", BUILDDIR "/tests", 1));
	check_eq(list(NPU_BACKEND_AUTO), 1);
	check_ok(strcmp(descs[0].name, "host"));
	check_eq(list(NPU_BACKEND_ASCEND), 0);
	check_eq(npu_device_open(&options, NULL, &device), -FI_ENODEV);
	check_eq(log_count("no Ascend device"), 1);
	npu_device_explain(&options, why, sizeof(why));
	check(strstr(why, BUILDDIR "/tests/lib64"));
}

TEST_ON(A2, ascend, choosing_the_host_loads_nothing)
{
	check_eq(list(NPU_BACKEND_HOST), 1);
	check_ok(strcmp(descs[0].backend, "host"));
	check(!dlopen("libnpu_sim.so", RTLD_NOW | RTLD_NOLOAD));
}

TEST_ON(A2, ascend, a_runtime_that_the_process_loads_later_is_found)
{
	check_ok(unsetenv("ASCEND_HOME_PATH"));
	check_eq(list(NPU_BACKEND_AUTO), 1);
	emulator_select(PROFILE_A2);
	check(SIM(aclInit));
	check_ok(unsetenv("ASCEND_HOME_PATH"));
	check_eq(list(NPU_BACKEND_AUTO), DEVICE_COUNT);
}

PROFILE_TEST(ascend, listing_describes_devices_and_initialises_nothing)
{
	static const enum npu_soc socs[] = {NPU_SOC_A2, NPU_SOC_A3, NPU_SOC_950,
					    NPU_SOC_A2, NPU_SOC_A3, NPU_SOC_A2};
	char name[32];

	check_eq(list(NPU_BACKEND_AUTO), DEVICE_COUNT);
	for (int i = 0; i < DEVICE_COUNT; i++) {
		snprintf(name, sizeof(name), "ascend%d", i);
		check_ok(strcmp(descs[i].name, name));
		check_eq(descs[i].id.physical, PHYSICAL_OF(i));
		check_eq(descs[i].id.soc, socs[profile]);
		check_eq(descs[i].id.superpod, NPU_NO_SUPERPOD);
	}
	check_eq(SIM(npu_sim_calls)("aclInit"), 0);
	check_eq(SIM(npu_sim_calls)("aclrtCreateContext"), 0);
}

TEST_ON(A2, ascend, the_pci_address_is_the_runtimes)
{
	const struct fi_pci_attr *pci = &descs[2].pci;
	char theirs[16], ours[32];

	check_eq(list(NPU_BACKEND_AUTO), DEVICE_COUNT);
	check(descs[2].has_pci);
	check_ok(SIM(aclrtDeviceGetPCIBusId)(2, theirs, sizeof(theirs)));
	snprintf(ours, sizeof(ours), "%04x:%02x:%02x.%x", pci->domain_id,
		 pci->bus_id, pci->device_id, pci->function_id);
	check_ok(strcmp(ours, theirs));
}

/* A bit of everything. Stops at the first failure, and releases what it made.
 */
static int exercise(void)
{
	char in[100], out[100] = {0};
	struct npu_device *device;
	void *ptr;
	int ret;

	ret = npu_device_open(
		&(struct npu_options){.backend = NPU_BACKEND_ASCEND}, "ascend1",
		&device);
	if (ret)
		return ret;
	ret = device->ops->alloc(device, sizeof(in), &ptr);
	if (!ret) {
		ret = device->ops->write(device, ptr, fill(in, 100, 1), 100,
					 NULL);
		if (!ret)
			ret = device->ops->read(device, out, ptr, 100, NULL);
		if (!ret)
			check_pattern(out, 100, 1);
		device->ops->free(device, ptr);
	}
	device->ops->close(device);
	return ret;
}

PROFILE_TEST(ascend, the_applications_device_comes_first_and_stays_current)
{
	aclrtContext before, after;

	check_ok(SIM(aclInit)(NULL));
	check_ok(SIM(aclrtSetDevice)(2));
	check_ok(SIM(aclrtGetCurrentContext)(&before));
	check_eq(list(NPU_BACKEND_AUTO), DEVICE_COUNT);
	check(descs[0].index == 2 && descs[1].index == 0 &&
	      descs[3].index == 3);

	check_ok(exercise());
	check_ok(SIM(aclrtGetCurrentContext)(&after));
	check(after == before);
	check_eq(SIM(npu_sim_calls)("aclInit"), 1);
	check_eq(SIM(npu_sim_calls)("aclFinalize"), 0);
	check_ok(SIM(aclrtResetDevice)(2));
}

TEST_ON(A2, ascend, our_own_context_is_not_taken_for_the_applications)
{
	struct npu_device *device = device_open(3);

	check_eq(list(NPU_BACKEND_AUTO), DEVICE_COUNT);
	check_eq(descs[0].index, 0);
	device->ops->close(device);
}

static void *exercise_often(void *arg)
{
	for (int i = 0; i < 20; i++)
		check_ok(exercise());
	return NULL;
}

TEST_ON(A2, ascend, threads_without_a_context_may_call)
{
	pthread_t threads[3];

	for (size_t i = 0; i < LENGTH(threads); i++)
		check_ok(pthread_create(&threads[i], NULL, exercise_often,
					NULL));
	for (size_t i = 0; i < LENGTH(threads); i++)
		check_ok(pthread_join(threads[i], NULL));
	check_eq(SIM(npu_sim_calls)("aclInit"), 1);
}

PROFILE_TEST(ascend, allocations_are_zeroed_recognised_and_exportable)
{
	static const size_t sizes[] = {1, 100, 4096, 70000, MIB + 1, 3 * MIB};
	struct domain domain = domain_open(0);
	struct npu_device *device = domain.device;
	struct npu_ipc_range range;
	struct npu_ipc_name name;
	void *ptr, *pinned;

	for (size_t i = 0; i < LENGTH(sizes); i++) {
		note("%zu bytes", sizes[i]);
		check_ok(device->ops->alloc(device, sizes[i], &ptr));
		check_device_pattern(ptr, sizes[i], 0);
		check_eq(memory_of((char *) ptr + sizes[i] - 1),
			 NPU_MEM_DEVICE);
		check_ok(npu_ipc_extent(domain.ipc, ptr, sizes[i], &range));
		check(range.addr == ptr);
		check_ok(npu_ipc_export(domain.ipc, &range, 0, &name));
		check_ok(npu_ipc_destroy(domain.ipc, &name));
		device->ops->free(device, ptr);
	}
	check_ok(device->ops->alloc_pinned(device, 100, &pinned));
	check_eq(memory_of(pinned), NPU_MEM_HOST);
	check_eq(memory_of(&range), NPU_MEM_HOST);
	check_eq(memory_of(NULL), NPU_MEM_HOST);
	check_eq(device->ops->alloc(device, 0, &ptr), -FI_EINVAL);
	check_eq(device->ops->alloc(device, SIZE_MAX, &ptr), -FI_ENOMEM);
	device->ops->free_pinned(device, pinned);
	domain_close(&domain);
}

TEST_ON(A2, ascend, a_failure_carries_the_vendors_code_and_text)
{
	struct npu_device *device = device_open(0);
	char *ptr = device_patterned(device, 8, 1), host[8];
	struct npu_fault fault;

	SIM(npu_sim_fail_call)("aclrtMemcpy", 1, ACL_ERROR_RT_LINK_ERROR);
	check_eq(device->ops->read(device, host, ptr, 8, &fault), -FI_EIO);
	check_eq(fault.err, -FI_EIO);
	check_eq(fault.code, ACL_ERROR_RT_LINK_ERROR);
	check(strstr(fault.text, "aclrtMemcpy: link fault (507056)"));
	check(!strchr(fault.text, '\n'));
	device->ops->free(device, ptr);
	device->ops->close(device);
}

PROFILE_TEST(ascend, any_call_may_fail)
{
	uint64_t nth = 0, injected;
	unsigned int errors = 0;

	do {
		note("call %llu fails", (unsigned long long) ++nth);
		injected = SIM(npu_sim_injected)();
		SIM(npu_sim_fail_call)(NULL, nth, 0);
		errors += exercise() != 0;
		emulator_check_clean();
	} while (SIM(npu_sim_injected)() > injected);
	SIM(npu_sim_fail_call)(NULL, 0, 0);
	check(errors >= 5);
	check_ok(exercise());
}

static void use_parents_device(struct channel *parent, void *arg)
{
	struct npu_device *device = arg;
	void *ptr;

	check_eq(device->ops->alloc(device, 8, &ptr), -FI_EPERM);
	device->ops->close(device);
	check_eq(SIM(npu_sim_violations)(), 0);
}

TEST_ON(A2, ascend, a_forked_child_leaves_the_runtime_alone)
{
	struct npu_device *device = device_open(0);

	child_finish(child_start(use_parents_device, device));
	device->ops->close(device);
}

TEST_ON(A3, ascend, vmm_maps_handles_and_registers_host_pages)
{
	struct npu_device *device = device_open(0);
	const struct npu_vmm_ops *vmm = device->ops->vmm;
	void *host = mmap(NULL, MIB, PROT_READ | PROT_WRITE,
			  MAP_SHARED | MAP_ANONYMOUS, -1, 0);
	struct vmm_block block;
	void *alias = NULL;
	size_t granularity;

	check_ok(vmm->granularity(device, &granularity));
	block = vmm_block_create(device, granularity);
	check_eq(memory_of(block.addr), NPU_MEM_DEVICE);
	check_ok(device->ops->read(device, host, block.addr, MIB, NULL));
	check_pattern(host, MIB, 1);
	vmm_block_destroy(device, &block);

	check_ok(vmm->host_register(device, host, MIB, &alias));
	check(alias);
	vmm->host_unregister(device, host);
	device->ops->close(device);
}

TEST_ON(OLD_RELEASE, ascend, a_missing_vmm_call_is_not_supported)
{
	struct npu_device *device = device_open(0);
	char *ptr = device_patterned(device, 8, 1);
	void *handle;

	check_eq(device->ops->vmm->retain(device, ptr, &handle),
		 -FI_EOPNOTSUPP);
	device->ops->free(device, ptr);
	device->ops->close(device);
}

/* Two NUMA nodes, with the PCI device under the second. */
static const char two_nodes[] =
	"<?xml version=\"1.0\" encoding=\"UTF-8\"?>\n"
	"<topology version=\"2.0\">\n"
	"<object type=\"Machine\" os_index=\"0\" "
	"%s>\n"
	"<object type=\"Package\" os_index=\"0\" %s>\n"
	"<object type=\"NUMANode\" os_index=\"0\" %s/>\n"
	"<object type=\"PU\" os_index=\"0\" %s/>\n"
	"</object>\n"
	"<object type=\"Package\" os_index=\"1\" %s>\n"
	"<object type=\"NUMANode\" os_index=\"1\" %s/>\n"
	"<object type=\"PU\" os_index=\"1\" %s/>\n"
	"<object type=\"PCIDev\" pci_busid=\"%s\" "
	"pci_type=\"1200 [19e5:d802] [0000:0000] 00\"/>\n"
	"</object>\n"
	"</object>\n"
	"</topology>\n";

#define SETS(mask)                                          \
	"cpuset=\"" mask "\" complete_cpuset=\"" mask "\" " \
	"nodeset=\"" mask "\" complete_nodeset=\"" mask "\""

TEST_ON(A2, ascend, the_numa_node_is_hwlocs)
{
	int fd = memfd_create("topology", 0);
	struct npu_device *near, *unknown;
	char bus_id[16], path[32];
	void *pinned;

	check_ok(SIM(aclrtDeviceGetPCIBusId)(1, bus_id, sizeof(bus_id)));
	check(dprintf(fd, two_nodes, SETS("0x3"), SETS("0x1"), SETS("0x1"),
		      SETS("0x1"), SETS("0x2"), SETS("0x2"), SETS("0x2"),
		      bus_id) > 0);
	snprintf(path, sizeof(path), "/proc/self/fd/%d", fd);
	check_ok(setenv("HWLOC_XMLFILE", path, 1));

	near = device_open(1);
	unknown = device_open(2);
	check_eq(near->desc.numa_node, 1);
	check_eq(unknown->desc.numa_node, -1);
	check_ok(near->ops->alloc_pinned(near, MIB, &pinned));
	check_pattern(fill(pinned, MIB, 1), MIB, 1);
	near->ops->free_pinned(near, pinned);
	near->ops->close(near);
	unknown->ops->close(unknown);
}

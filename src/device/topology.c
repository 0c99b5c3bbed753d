/* SPDX-License-Identifier: BSD-2-Clause OR GPL-2.0-only */
#include "device/topology.h"
#include "device/device.h"
#include "util/log.h"
#include "util/system.h"
#include <hwloc.h>
#include <stdio.h>

/* Set once and then only read, which hwloc allows on many threads. */
static hwloc_topology_t topology;

static void load_topology(void)
{
	hwloc_topology_t loading;

	if (hwloc_topology_init(&loading))
		return;
	hwloc_topology_set_all_types_filter(loading,
					    HWLOC_TYPE_FILTER_KEEP_NONE);
	hwloc_topology_set_type_filter(loading, HWLOC_OBJ_PCI_DEVICE,
				       HWLOC_TYPE_FILTER_KEEP_ALL);
	hwloc_topology_set_type_filter(loading, HWLOC_OBJ_BRIDGE,
				       HWLOC_TYPE_FILTER_KEEP_ALL);
	hwloc_topology_set_type_filter(loading, HWLOC_OBJ_PACKAGE,
				       HWLOC_TYPE_FILTER_KEEP_ALL);
	hwloc_topology_set_type_filter(loading, HWLOC_OBJ_GROUP,
				       HWLOC_TYPE_FILTER_KEEP_STRUCTURE);
#if HWLOC_API_VERSION >= 0x00020100
	/* It would move the calling thread from CPU to CPU. */
	hwloc_topology_set_components(
		loading, HWLOC_TOPOLOGY_COMPONENTS_FLAG_BLACKLIST, "x86");
#endif
	if (hwloc_topology_load(loading)) {
		NPU_FALLBACK(
			no_placement, FI_LOG_DOMAIN,
			"hwloc found no topology (%s): buffers will not be "
			"placed near their device\n",
			strerror(errno));
		hwloc_topology_destroy(loading);
		return;
	}
	topology = loading;
}

static bool have_topology(void)
{
	static pthread_once_t once = PTHREAD_ONCE_INIT;

	pthread_once(&once, load_topology);
	return topology;
}

bool npu_pci_parse(const char *text, struct fi_pci_attr *pci)
{
	char excess;

	return sscanf(text, "%hx:%hhx:%hhx.%hhx%c", &pci->domain_id,
		      &pci->bus_id, &pci->device_id, &pci->function_id,
		      &excess) == 4;
}

static hwloc_obj_t find_pci(const struct fi_pci_attr *pci)
{
	if (!have_topology())
		return NULL;
	return hwloc_get_pcidev_by_busid(topology, pci->domain_id, pci->bus_id,
					 pci->device_id, pci->function_id);
}

bool npu_topology_has(const struct fi_pci_attr *pci)
{
	return find_pci(pci);
}

/* The bridges, packages and so on that both hang from. */
static unsigned int shared_ancestors(hwloc_obj_t a, hwloc_obj_t b)
{
	unsigned int count = 0;

	for (; a; a = a->parent) {
		for (hwloc_obj_t above = b; above; above = above->parent)
			count += above == a;
	}
	return count;
}

/* Of the CPUs that the process may run on, those that are local to a device. */
static unsigned int local_cpus(hwloc_obj_t device)
{
	hwloc_cpuset_t cpus = hwloc_bitmap_alloc();
	int count = 0;

	if (cpus && !hwloc_get_cpubind(topology, cpus, HWLOC_CPUBIND_PROCESS) &&
	    !hwloc_bitmap_and(
		    cpus, cpus,
		    hwloc_get_non_io_ancestor_obj(topology, device)->cpuset))
		count = hwloc_bitmap_weight(cpus);
	hwloc_bitmap_free(cpus);
	return (unsigned int) count;
}

unsigned int npu_topology_nearness(const struct fi_pci_attr *pci,
				   const struct fi_pci_attr *to)
{
	hwloc_obj_t device = find_pci(pci), other = to ? find_pci(to) : NULL;

	if (!device)
		return 0;
	return other ? shared_ancestors(device, other) : local_cpus(device);
}

int npu_topology_numa_node(const struct fi_pci_attr *pci)
{
	hwloc_obj_t obj = find_pci(pci);

	if (!obj)
		return -1;
	obj = hwloc_get_non_io_ancestor_obj(topology, obj);
	if (hwloc_bitmap_weight(obj->nodeset) != 1)
		return -1;
	return hwloc_bitmap_first(obj->nodeset);
}

/* NULL if it is unknown, or the only one. */
static hwloc_obj_t find_node(int numa_node)
{
	if (numa_node < 0 || !have_topology() ||
	    hwloc_get_nbobjs_by_type(topology, HWLOC_OBJ_NUMANODE) < 2)
		return NULL;
	return hwloc_get_numanode_obj_by_os_index(topology,
						  (unsigned int) numa_node);
}

struct errand {
	hwloc_obj_t node;
	void (*run)(void *arg);
	void *arg;
};

static void *run_errand(void *arg)
{
	const struct errand *errand = arg;

	if (hwloc_set_membind(topology, errand->node->nodeset,
			      HWLOC_MEMBIND_BIND,
			      HWLOC_MEMBIND_THREAD | HWLOC_MEMBIND_BYNODESET))
		NPU_FALLBACK(no_placement, FI_LOG_DOMAIN,
			     "cannot place staging on NUMA node %u: %s\n",
			     errand->node->os_index, strerror(errno));
	errand->run(errand->arg);
	return NULL;
}

void npu_topology_run_near(int numa_node, void (*run)(void *), void *arg)
{
	struct errand errand = {find_node(numa_node), run, arg};
	pthread_t thread;

	if (errand.node &&
	    !npu_thread_start(&thread, "npu-numa", run_errand, &errand))
		pthread_join(thread, NULL);
	else
		run(arg);
}

void npu_device_place(struct npu_device *device, void *addr, size_t len)
{
	hwloc_obj_t node = find_node(device->desc.numa_node);

	/* Without HWLOC_MEMBIND_STRICT this is a preference. */
	if (node &&
	    hwloc_set_area_membind(topology, addr, len, node->nodeset,
				   HWLOC_MEMBIND_BIND, HWLOC_MEMBIND_BYNODESET))
		NPU_FALLBACK(no_placement, FI_LOG_DOMAIN,
			     "cannot place buffers on NUMA node %d: %s\n",
			     device->desc.numa_node, strerror(errno));
}

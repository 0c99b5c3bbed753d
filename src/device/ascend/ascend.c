/* SPDX-License-Identifier: BSD-2-Clause OR GPL-2.0-only */
/* Finds, describes and opens Ascend devices. */
#include "device/ascend/ascend.h"
#include "device/backend.h"
#include "device/topology.h"
#include "util/log.h"
#include <fnmatch.h>
#include <stdio.h>
#include <unistd.h>

/*
 * The release whose source we have read. CANN 8.0 documents that queued copies
 * need 64-byte alignment, so any before this one are put to the test.
 */
#define KNOWN_VERSION  90100000
#define OLD_COPY_ALIGN 64

/* What a server outside any super-pod gives as its id. */
#define NO_SERVER     0x3ff
#define NO_SERVER_950 0xffff

static enum npu_soc find_soc(void)
{
	/* Without the digit, that is a first-generation 910. */
	static const char *const names[] = {
		[NPU_SOC_A2] = "*Ascend910B[0-9]*",
		[NPU_SOC_A3] = "*Ascend910_93*",
		[NPU_SOC_950] = "*Ascend950*",
	};
	const char *name = CANN_RAW(aclrtGetSocName);

	for (unsigned int soc = NPU_SOC_A2; name && soc < count_of(names);
	     soc++) {
		if (!fnmatch(names[soc], name, 0))
			return soc;
	}
	return NPU_SOC_NONE;
}

int npu_ascend_physical(int index)
{
	uint32_t unsigned_id = 0;
	int32_t id = -1;

	/* Despite their names, all three take a user id. */
	if (CANN(NULL, aclrtGetPhyDevIdByUserDevId, index, &id) &&
	    CANN(NULL, aclrtGetPhyDevIdByLogicDevId, index, &id)) {
		if (CANN(NULL, rtGetDevicePhyIdByIndex, (uint32_t) index,
			 &unsigned_id))
			return -FI_ENODEV;
		id = (int32_t) unsigned_id;
	}
	return id >= 0 && id <= UINT8_MAX ? id : -FI_ENODEV;
}

int npu_ascend_index(unsigned int physical)
{
	uint32_t count;

	if (CANN(NULL, aclrtGetDeviceCount, &count))
		return -1;
	for (int index = 0; index < (int) count; index++) {
		if (npu_ascend_physical(index) == (int) physical)
			return index;
	}
	return -1;
}

int npu_ascend_logical(int index)
{
	int32_t id;

	if (!CANN(NULL, aclrtGetLogicDevIdByUserDevId, index, &id))
		return id;
	return secure_getenv("ASCEND_RT_VISIBLE_DEVICES") ? -1 : index;
}

/* UINT32_MAX if the device does not say. */
static uint32_t pod_attribute(int index, unsigned int acl_attr, int rt_info)
{
	int64_t value = 0;

	if (CANN(NULL, aclrtGetDeviceInfo, (uint32_t) index, acl_attr,
		 &value) &&
	    CANN(NULL, rtGetDeviceInfo, (uint32_t) index,
		 NPU_RT_MODULE_TYPE_SYSTEM, rt_info, &value))
		return UINT32_MAX;
	return (uint32_t) value;
}

static struct npu_device_id identify(int index)
{
	struct npu_device_id id = {NPU_NO_SUPERPOD, NO_SERVER, 0, NPU_SOC_NONE};
	int physical = npu_ascend_physical(index);
	uint32_t server;

	if (physical < 0)
		return id;
	id.physical = (uint8_t) physical;
	id.soc = (uint8_t) find_soc();
	if (id.soc == NPU_SOC_NONE)
		return id;
	server = pod_attribute(index, NPU_ACL_DEV_ATTR_SUPER_POD_SERVER_ID,
			       NPU_INFO_TYPE_SERVER_ID);
	if (server == NO_SERVER || server >= NO_SERVER_950)
		return id;
	id.server = (uint16_t) server;
	id.superpod = pod_attribute(index, NPU_ACL_DEV_ATTR_SUPER_POD_ID,
				    NPU_INFO_TYPE_SUPER_POD_ID);
	return id;
}

static void describe(int index, struct npu_device_desc *desc)
{
	char pci[32] = "";

	*desc = (struct npu_device_desc){
		.backend = "ascend",
		.index = index,
		.logical = npu_ascend_logical(index),
		.id = identify(index),
		.numa_node = -1,
	};
	snprintf(desc->name, sizeof(desc->name), "ascend%d", index);
	/* There is none where the link to the host is not PCIe. */
	desc->has_pci = !CANN(NULL, aclrtDeviceGetPCIBusId, index, pci,
			      sizeof(pci) - 1) &&
			npu_pci_parse(pci, &desc->pci);
}

/* The number of devices, or -FI_E*. Either way, why says how it came about. */
static int count_devices(bool demanded, char *why, size_t len)
{
	struct npu_fault fault = {.text = "it shows no device"};
	int ret = npu_cann_load(demanded);
	uint32_t count = 0;
	size_t used;

	npu_cann_status(why, len);
	if (ret)
		return -FI_ENODEV;
	if (!CANN(&fault, aclrtGetDeviceCount, &count) && count)
		return (int) npu_min(count, NPU_DEVICES_MAX);
	used = strlen(why);
	snprintf(why + used, len - used, ": %s", fault.text);
	return -FI_ENODEV;
}

static int ascend_count(bool demanded)
{
	char why[512];
	int count = count_devices(demanded, why, sizeof(why));

	if (count < 0 && (demanded || secure_getenv("ASCEND_HOME_PATH")))
		NPU_WARN_ONCE(FI_LOG_CORE, "no Ascend device: %s\n", why);
	return count;
}

static int ascend_in_use(void)
{
	int current = npu_cann_current_device();
	uint32_t count;
	int32_t active;

	if (current >= 0 || CANN(NULL, aclrtGetDeviceCount, &count))
		return current;
	for (int index = 0; index < (int) count; index++) {
		if (!CANN(NULL, aclrtGetPrimaryCtxState, index, NULL,
			  &active) &&
		    active)
			return index;
	}
	return -1;
}

/* Inside a container this is not getpid(). */
static int32_t find_bare_tgid(void)
{
	uint32_t unsigned_pid;
	int32_t pid;

	if (!CANN(NULL, aclrtDeviceGetBareTgid, &pid))
		return pid;
	if (!CANN(NULL, rtDeviceGetBareTgid, &unsigned_pid))
		return (int32_t) unsigned_pid;
	NPU_WARN_ONCE(FI_LOG_DOMAIN, "the driver does not tell this process's "
				     "id: assuming that it is getpid()\n");
	return getpid();
}

static size_t find_copy_align(struct npu_device *device, bool is_known)
{
	if (is_known || npu_ascend_copies_unaligned(device))
		return 1;
	NPU_FALLBACK(unaligned_copy, FI_LOG_DOMAIN,
		     "the runtime has refused an unaligned copy: staging those "
		     "that are not %d-byte aligned\n",
		     OLD_COPY_ALIGN);
	return OLD_COPY_ALIGN;
}

/* Asks again with a context, which some runtimes need for these answers. */
static int inspect(struct npu_device *device, int index,
		   struct npu_fault *fault)
{
	struct npu_device_desc *desc = &device->desc;
	char package[] = "runtime";
	int32_t version;
	bool is_known;
	void *saved;
	int ret = npu_context_enter(npu_context_of(device), &saved, fault);

	if (ret)
		return ret;
	describe(index, desc);
	device->pid = find_bare_tgid();
	is_known = !CANN(NULL, aclsysGetVersionNum, package, &version) &&
		   version >= KNOWN_VERSION;
	npu_ascend_of(device)->polls_anywhere = is_known;
	if (!is_known)
		NPU_FALLBACK(old_runtime, FI_LOG_DOMAIN,
			     "each poll switches the context, as the runtime "
			     "is older than 9.1 or does not tell\n");
	if (desc->id.superpod != NPU_NO_SUPERPOD)
		device->sdid = pod_attribute(
			index, NPU_ACL_DEV_ATTR_SUPER_POD_DEVICE_ID,
			NPU_INFO_TYPE_SDID);
	npu_context_leave(saved);

	if (desc->has_pci)
		desc->numa_node = npu_topology_numa_node(&desc->pci);
	device->copy_align = find_copy_align(device, is_known);
	if (desc->id.soc == NPU_SOC_NONE)
		NPU_FALLBACK(unknown_device, FI_LOG_DOMAIN,
			     "the chip or physical id of %s is unknown: its "
			     "memory will be staged through the host\n",
			     desc->name);
	return 0;
}

static int ascend_open(const struct npu_device_desc *desc,
		       struct npu_device **device)
{
	struct npu_ascend *ascend = calloc(1, sizeof(*ascend));
	struct npu_fault fault = {.text = "out of memory"};
	int ret;

	if (!ascend)
		return -FI_ENOMEM;
	ascend->device.ops = &npu_ascend_ops;
	ascend->device.has_memory = true;
	ret = npu_context_create(&ascend->context, desc->index, &fault);
	if (ret)
		goto free_device;
	ret = inspect(&ascend->device, desc->index, &fault);
	if (ret)
		goto destroy_context;
	pthread_mutex_init(&ascend->gate_lock, NULL);
	*device = &ascend->device;
	return 0;

destroy_context:
	npu_context_destroy(&ascend->context);
free_device:
	free(ascend);
	NPU_WARN_ONCE(FI_LOG_DOMAIN, "cannot open %s: %s\n", desc->name,
		      fault.text);
	return ret;
}

void npu_ascend_close(struct npu_device *device)
{
	npu_ascend_free_gates(device);
	npu_context_destroy(npu_context_of(device));
	free(npu_ascend_of(device));
}

const struct npu_backend npu_ascend_backend = {
	.choice = NPU_BACKEND_ASCEND,
	.count = ascend_count,
	.describe = describe,
	.open = ascend_open,
	.explain = count_devices,
	.is_loaded = npu_cann_is_loaded,
	.initialise = npu_cann_initialise,
	.current = npu_cann_current_device,
	.in_use = ascend_in_use,
	.locate = npu_ascend_locate,
};

/* SPDX-License-Identifier: BSD-2-Clause OR GPL-2.0-only */
/* IPC keys and peer access. Older runtimes have keys only in libruntime. */
#include "device/share.h"
#include "device/ascend/ascend.h"
#include "util/log.h"

#define KEY_LEN 65

/*
 * A close undoes only an open of its own family of calls, so the first family
 * that works is kept. ACL's may be missing, or there and refused by the driver.
 */
static _Atomic enum {
	KEYS_UNTRIED,
	KEYS_ACL,
	KEYS_RT
} keys;

static bool may_use_acl(void)
{
	return keys != KEYS_RT && npu_cann.aclrtIpcMemGetExportKey &&
	       npu_cann.aclrtIpcMemSetImportPid &&
	       npu_cann.aclrtIpcMemImportByKey && npu_cann.aclrtIpcMemClose;
}

static bool may_use_rt(int acl_result)
{
	return keys != KEYS_ACL && acl_result == -FI_EOPNOTSUPP;
}

static int keep_if_working(int family, int ret)
{
	if (!ret)
		keys = family;
	return ret;
}

static int share_extent(struct npu_device *device, const void *addr, size_t len,
			void **base, size_t *size)
{
	size_t page = npu_ascend_page_size(device, addr), offset;

	if (!page || len > SIZE_MAX / 2)
		return -FI_EOPNOTSUPP;

	if (CANN_ON(device, aclrtMemGetAddressRange, (void *) addr, base,
		    size)) {
		NPU_FALLBACK(export_by_pages, FI_LOG_MR,
			     "the driver does not tell where "
			     "allocations end: exporting pages\n");
		offset = (uintptr_t) addr % page;
		*base = (char *) addr - offset;
		*size = npu_align_up(offset + len, page);
		return 0;
	}
	if ((uintptr_t) addr - (uintptr_t) *base >= *size)
		return -FI_EOPNOTSUPP;
	offset = (uintptr_t) *base % page;
	*base = (char *) *base - offset;
	*size += offset;
	return 0;
}

/* ACL names a peer by user id, which a device hidden from us does not have. */
static int allow_visible_peer(unsigned int physical, struct npu_fault *fault)
{
	int index = npu_ascend_index(physical);

	return index < 0 ? -FI_ENODEV :
			   CANN(fault, aclrtDeviceEnablePeerAccess, index, 0);
}

/*
 * The driver refuses peer access between the two dies of an A3's chip, and may
 * for all but 8 of its peers, yet they may reach each other all the same.
 */
static bool refusal_may_be_routine(const struct npu_device *device)
{
	return device->desc.id.soc == NPU_SOC_A3;
}

/*
 * Over PCIe the runtime converts the addresses of a plain copy, but not those
 * of a 2D one. Only an A2 can have such a peer.
 */
static void check_link(struct npu_device *device, unsigned int physical)
{
	int64_t link;

	if (device->desc.id.soc == NPU_SOC_A2 &&
	    (CANN(NULL, rtGetPairPhyDevicesInfo, device->desc.id.physical,
		  physical, NPU_DEVS_INFO_TYPE_TOPOLOGY, &link) ||
	     link != NPU_TOPOLOGY_HCCS))
		npu_ascend_of(device)->has_peer_off_hccs = true;
}

/* Never undone: the application may have come to rely on it. */
static int share_allow_peer(struct npu_device *device, unsigned int physical)
{
	struct npu_fault fault = {.text = "this process cannot see it"};
	struct npu_ascend *ascend = npu_ascend_of(device);
	void *saved;
	int ret;

	if (physical >= count_of(ascend->peer_allowed))
		return -FI_EINVAL;
	if (physical == device->desc.id.physical ||
	    ascend->peer_allowed[physical])
		return 0;
	ret = npu_context_enter(&ascend->context, &saved, &fault);
	if (!ret && npu_cann.rtEnableP2P)
		ret = CANN(&fault, rtEnableP2P, (uint32_t) device->desc.index,
			   physical, 0);
	else if (!ret)
		ret = allow_visible_peer(physical, &fault);
	npu_context_leave(saved);
	if (ret && !refusal_may_be_routine(device)) {
		NPU_FALLBACK(no_peer_access, FI_LOG_MR,
			     "%s cannot access physical device %u: %s\n",
			     device->desc.name, physical, fault.text);
		return ret;
	}
	check_link(device, physical);
	ascend->peer_allowed[physical] = !ret;
	return 0;
}

/* Either side may have met a refusal, and passed over it. */
static int share_prove_peer(struct npu_device *device, unsigned int physical,
			    const void *imported)
{
	atomic_bool *proven =
		&npu_ascend_of(device)->peer_proven[(uint8_t) physical];
	int ret;

	if (!refusal_may_be_routine(device) ||
	    physical == device->desc.id.physical || *proven)
		return 0;
	ret = npu_ascend_try_reading(device, imported);
	if (ret)
		NPU_FALLBACK(no_peer_access, FI_LOG_MR,
			     "%s cannot read from physical device %u: %s\n",
			     device->desc.name, physical, fi_strerror(-ret));
	*proven = !ret;
	return ret;
}

static int share_export(struct npu_device *device, void *addr, size_t len,
			bool check_pid, uint8_t *key)
{
	struct npu_context *context = npu_context_of(device);
	struct npu_fault fault = {
		.text = "this runtime cannot turn the pid check off",
	};
	uint64_t flags = NPU_ACL_RT_IPC_MEM_EXPORT_FLAG_DISABLE_PID_VALIDATION;
	int ret = -FI_EOPNOTSUPP;

	memset(key, 0, NPU_KEY_SIZE);
	if (may_use_acl())
		ret = keep_if_working(KEYS_ACL,
				      CANN_IN(context, &fault,
					      aclrtIpcMemGetExportKey, addr,
					      len, (char *) key, KEY_LEN,
					      check_pid ? 0 : flags));
	if (may_use_rt(ret) && check_pid)
		ret = keep_if_working(
			KEYS_RT, CANN_IN(context, &fault, rtIpcSetMemoryName,
					 addr, len, (char *) key, KEY_LEN));
	if (ret)
		NPU_FALLBACK(no_ipc_key, FI_LOG_MR,
			     "no IPC key for %zu bytes at %p: %s\n", len, addr,
			     fault.text);
	return ret;
}

static int share_trust(struct npu_device *device, const uint8_t *key,
		       const int32_t *pids, size_t count)
{
	int ret = 0;

	for (size_t some; count && !ret; count -= some, pids += some) {
		some = npu_min(count, NPU_PIDS_PER_CALL);
		if (keys == KEYS_ACL)
			ret = CANN_ON(device, aclrtIpcMemSetImportPid,
				      (const char *) key, (int32_t *) pids,
				      some);
		else
			ret = CANN_ON(device, rtSetIpcMemPid,
				      (const char *) key, (int32_t *) pids,
				      (int32_t) some);
	}
	return ret;
}

static int share_trust_remote(struct npu_device *device, const uint8_t *key,
			      uint32_t sdid, int32_t pid)
{
	struct npu_aclrtServerPid server = {sdid, &pid, 1};
	int ret = CANN_ON(device, aclrtIpcMemImportPidInterServer,
			  (const char *) key, &server, 1);

	if (ret != -FI_EOPNOTSUPP)
		return ret;
	return CANN_ON(device, rtSetIpcMemorySuperPodPid, (const char *) key,
		       sdid, &pid, 1);
}

/* Leaves out the peer access flag, which fails for a hidden device. */
static int share_import(struct npu_device *device, const uint8_t *key,
			void **ptr)
{
	struct npu_context *context = npu_context_of(device);
	struct npu_fault fault;
	int ret = -FI_EOPNOTSUPP;

	/* The key comes from a peer, and the runtime takes it for a string. */
	if (!memchr(key, 0, KEY_LEN))
		return -FI_EINVAL;
	if (may_use_acl())
		ret = keep_if_working(KEYS_ACL,
				      CANN_IN(context, &fault,
					      aclrtIpcMemImportByKey, ptr,
					      (const char *) key, 0));
	if (may_use_rt(ret))
		ret = keep_if_working(KEYS_RT,
				      CANN_IN(context, &fault, rtIpcOpenMemory,
					      ptr, (const char *) key));
	if (ret)
		NPU_FALLBACK(no_import, FI_LOG_MR,
			     "cannot open a peer's IPC key: %s\n", fault.text);
	return ret;
}

static void share_unimport(struct npu_device *device, const uint8_t *key,
			   void *ptr)
{
	if (keys == KEYS_ACL)
		CANN_UNDO(npu_context_of(device), aclrtIpcMemClose,
			  (const char *) key);
	else
		CANN_UNDO(npu_context_of(device), rtIpcCloseMemory, ptr);
}

static void share_destroy(struct npu_device *device, const uint8_t *key)
{
	if (keys == KEYS_ACL)
		CANN_UNDO(npu_context_of(device), aclrtIpcMemClose,
			  (const char *) key);
	else
		CANN_UNDO(npu_context_of(device), rtIpcDestroyMemoryName,
			  (const char *) key);
}

const struct npu_share_ops npu_ascend_share_ops = {
	.extent = share_extent,
	.allow_peer = share_allow_peer,
	.export = share_export,
	.trust = share_trust,
	.trust_remote = share_trust_remote,
	.prove_peer = share_prove_peer,
	.import = share_import,
	.unimport = share_unimport,
	.destroy = share_destroy,
};

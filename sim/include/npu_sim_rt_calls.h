/* SPDX-License-Identifier: BSD-2-Clause OR GPL-2.0-only */
/* The calls of libruntime.so, in the form of npu_sim_acl_calls.h. */
/* clang-format off */
NPU_SIM_CALL(rtEnableP2P, ALL, 0,
	(uint32_t device, uint32_t peer_phy, uint32_t flags),
	(device, peer_phy, flags))
NPU_SIM_CALL(rtDisableP2P, ALL, SIM_RELEASES,
	(uint32_t device, uint32_t peer_phy), (device, peer_phy))
NPU_SIM_CALL(rtGetPairPhyDevicesInfo, ALL, 0,
	(uint32_t phy, uint32_t other_phy, int32_t type, int64_t *value),
	(phy, other_phy, type, value))
NPU_SIM_CALL(rtGetDeviceInfo, ALL, 0,
	(uint32_t device, int32_t module, int32_t info, int64_t *value),
	(device, module, info, value))
NPU_SIM_CALL(rtDeviceGetBareTgid, ALL, 0,
	(uint32_t *pid), (pid))
NPU_SIM_CALL(rtPointerGetAttributes, ALL, SIM_OPENS_DEFAULT,
	(rtPointerAttributes_t *attr, const void *ptr), (attr, ptr))
NPU_SIM_CALL(rtIpcSetMemoryName, ALL, SIM_CONTEXT,
	(const void *ptr, uint64_t size, char *key, uint32_t key_size),
	(ptr, size, key, key_size))
NPU_SIM_CALL(rtIpcDestroyMemoryName, ALL, SIM_CONTEXT | SIM_RELEASES,
	(const char *key), (key))
NPU_SIM_CALL(rtSetIpcMemPid, ALL, SIM_CONTEXT,
	(const char *key, int32_t *pids, int32_t count), (key, pids, count))
NPU_SIM_CALL(rtSetIpcMemorySuperPodPid, ALL, SIM_CONTEXT,
	(const char *key, uint32_t sdid, int32_t *pids, int32_t count),
	(key, sdid, pids, count))
NPU_SIM_CALL(rtIpcOpenMemory, ALL, SIM_CONTEXT,
	(void **ptr, const char *key), (ptr, key))
NPU_SIM_CALL(rtIpcCloseMemory, ALL, SIM_CONTEXT | SIM_RELEASES,
	(const void *ptr), (ptr))
NPU_SIM_CALL(rtRDMADBSend, ALL, SIM_CONTEXT,
	(uint32_t index, uint64_t info, aclrtStream stream),
	(index, info, stream))
NPU_SIM_CALL(rtUbDbSend, ALL, SIM_CONTEXT,
	(struct ub_doorbells *doorbells, aclrtStream stream),
	(doorbells, stream))
/* clang-format on */

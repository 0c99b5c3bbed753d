/* SPDX-License-Identifier: BSD-2-Clause OR GPL-2.0-only */
/*
 * The part of CANN's C ABI that the back end uses. Constants and calls are
 * lists, so that "configure --with-cann" can hold each one against the vendor's
 * headers. Enumerations are passed as the integer type that the compiler gives
 * them.
 */
#ifndef NPU_DEVICE_ASCEND_ABI_H
#define NPU_DEVICE_ASCEND_ABI_H

#include <stddef.h>
#include <stdint.h>

/* Each is known here with the prefix NPU_. */
#define NPU_CANN_CONSTANTS(X)                                   \
	X(ACL_ERROR_INVALID_PARAM, 100000)                      \
	X(ACL_ERROR_REPEAT_INITIALIZE, 100002)                  \
	X(ACL_ERROR_RT_PARAM_INVALID, 107000)                   \
	X(ACL_ERROR_RT_INVALID_DEVICEID, 107001)                \
	X(ACL_ERROR_RT_CONTEXT_NULL, 107002)                    \
	X(ACL_ERROR_RT_STREAM_CONTEXT, 107003)                  \
	X(ACL_ERROR_RT_ADDR_UNALIGNED, 107008)                  \
	X(ACL_ERROR_RT_INVALID_HANDLE, 107017)                  \
	X(ACL_ERROR_RT_FEATURE_NOT_SUPPORT, 207000)             \
	X(ACL_ERROR_RT_MEMORY_ALLOCATION, 207001)               \
	X(ACL_ERROR_RT_NO_DEVICE, 207004)                       \
	X(ACL_ERROR_RT_NO_PERMISSION, 207006)                   \
	X(ACL_ERROR_RT_NO_EVENT_RESOURCE, 207007)               \
	X(ACL_ERROR_RT_NO_STREAM_RESOURCE, 207008)              \
	X(ACL_ERROR_RT_LOST_HEARTBEAT, 507010)                  \
	X(ACL_ERROR_RT_SYS_DMA, 507013)                         \
	X(ACL_ERROR_RT_STREAM_SYNC_TIMEOUT, 507046)             \
	X(ACL_ERROR_RT_DEVICE_MEM_ERROR, 507053)                \
	X(ACL_ERROR_RT_LINK_ERROR, 507056)                      \
	X(ACL_ERROR_RT_DRV_INTERNAL_ERROR, 507899)              \
	X(ACL_DEV_ATTR_SUPER_POD_DEVICE_ID, 403)                \
	X(ACL_DEV_ATTR_SUPER_POD_SERVER_ID, 404)                \
	X(ACL_DEV_ATTR_SUPER_POD_ID, 405)                       \
	X(RT_MODULE_TYPE_SYSTEM, 0)                             \
	X(INFO_TYPE_SDID, 26)                                   \
	X(INFO_TYPE_SERVER_ID, 27)                              \
	X(INFO_TYPE_SUPER_POD_ID, 29)                           \
	X(DEVS_INFO_TYPE_TOPOLOGY, 0)                           \
	X(TOPOLOGY_HCCS, 0)                                     \
	X(RT_MEMORY_LOC_DEVICE, 1)                              \
	X(ACL_HBM_MEM, 1)                                       \
	X(ACL_MEM_MALLOC_HUGE_FIRST, 0)                         \
	X(ACL_MEM_LOCATION_TYPE_DEVICE, 1)                      \
	X(ACL_HOST_REGISTER_MAPPED, 0)                          \
	X(ACL_MEMCPY_HOST_TO_DEVICE, 1)                         \
	X(ACL_MEMCPY_DEVICE_TO_HOST, 2)                         \
	X(ACL_MEMCPY_DEVICE_TO_DEVICE, 3)                       \
	X(ACL_STOP_ON_FAILURE, 1)                               \
	X(ACL_STREAM_WAIT_VALUE_EQ, 1)                          \
	X(ACL_MODEL_RI_CAPTURE_STATUS_NONE, 0)                  \
	X(ACL_EVENT_CAPTURE_STREAM_PROGRESS, 2)                 \
	X(ACL_EVENT_RECORDED_STATUS_COMPLETE, 1)                \
	X(ACL_RT_MEMCPY_SDMA_AUTOMATIC_SUM, 10)                 \
	X(ACL_RT_MEMCPY_SDMA_AUTOMATIC_MAX, 11)                 \
	X(ACL_RT_MEMCPY_SDMA_AUTOMATIC_MIN, 12)                 \
	X(ACL_FLOAT, 0)                                         \
	X(ACL_FLOAT16, 1)                                       \
	X(ACL_INT8, 2)                                          \
	X(ACL_INT32, 3)                                         \
	X(ACL_INT16, 6)                                         \
	X(ACL_UINT32, 8)                                        \
	X(ACL_BF16, 27)                                         \
	X(ACL_RT_IPC_MEM_EXPORT_FLAG_DISABLE_PID_VALIDATION, 1) \
	X(ACL_RT_VMM_EXPORT_FLAG_DISABLE_PID_VALIDATION, 1)     \
	X(ACL_MEM_HANDLE_TYPE_NONE, 0)                          \
	X(ACL_MEM_ALLOCATION_TYPE_PINNED, 0)                    \
	X(ACL_HBM_MEM_HUGE, 4)                                  \
	X(ACL_RT_MEM_ALLOC_GRANULARITY_MINIMUM, 0)              \
	X(ACL_RT_MEM_ACCESS_FLAGS_READWRITE, 3)                 \
	X(ACL_MEM_SHARE_HANDLE_TYPE_FABRIC, 2)

#define NPU_CANN_ENUMERATOR(name, value) NPU_##name = (value),
enum {
	NPU_CANN_CONSTANTS(NPU_CANN_ENUMERATOR)
};

/* The vendor's type of that name, as declared below. */
#define NPU_CANN_TYPE(name) struct npu_##name

struct npu_aclrtMemLocation {
	uint32_t id; /* a user id */
	unsigned int type;
};

struct npu_aclrtPtrAttributes {
	struct npu_aclrtMemLocation location;
	uint32_t pageSize;
	uint32_t rsv[4];
};

struct npu_rtPointerAttributes_t {
	unsigned int memoryType;
	unsigned int locationType;
	uint32_t deviceID; /* a user id */
	uint32_t pageSize;
};

struct npu_aclrtServerPid {
	uint32_t sdid;
	int32_t *pid;
	size_t num;
};

struct npu_aclrtPhysicalMemProp {
	unsigned int handleType;
	unsigned int allocationType;
	unsigned int memAttr;
	struct npu_aclrtMemLocation location;
	uint64_t reserve;
};

struct npu_aclrtMemAccessDesc {
	unsigned int flags;
	struct npu_aclrtMemLocation location;
	uint8_t rsv[12];
};

/* X(need, result, name, parameters). Contexts, streams, events and handles are
 * void *. */
/* clang-format off */
#define NPU_ACL_CALLS(X) \
	X(REQUIRED, int, aclInit, const char *) \
	X(OPTIONAL, int, aclFinalize, void) \
	X(OPTIONAL, int, aclsysGetVersionNum, char *, int32_t *) \
	X(OPTIONAL, const char *, aclGetRecentErrMsg, void) \
	\
	X(REQUIRED, int, aclrtGetDeviceCount, uint32_t *) \
	X(OPTIONAL, int, aclrtSetDevice, int32_t) \
	X(OPTIONAL, int, aclrtResetDevice, int32_t) \
	X(REQUIRED, int, aclrtGetDevice, int32_t *) \
	X(REQUIRED, const char *, aclrtGetSocName, void) \
	X(OPTIONAL, int, aclrtGetLogicDevIdByUserDevId, int32_t, int32_t *) \
	X(OPTIONAL, int, aclrtGetPhyDevIdByUserDevId, int32_t, int32_t *) \
	X(OPTIONAL, int, aclrtGetPhyDevIdByLogicDevId, int32_t, int32_t *) \
	X(OPTIONAL, int, aclrtGetDeviceInfo, uint32_t, unsigned int, \
	  int64_t *) \
	X(OPTIONAL, int, aclrtDeviceGetPCIBusId, int32_t, char *, int32_t) \
	X(OPTIONAL, int, aclrtDeviceGetBareTgid, int32_t *) \
	X(OPTIONAL, int, aclrtDeviceEnablePeerAccess, int32_t, uint32_t) \
	\
	X(OPTIONAL, int, aclrtGetPrimaryCtxState, int32_t, uint32_t *, \
	  int32_t *) \
	X(REQUIRED, int, aclrtCreateContext, void **, int32_t) \
	X(REQUIRED, int, aclrtDestroyContext, void *) \
	X(REQUIRED, int, aclrtGetCurrentContext, void **) \
	X(REQUIRED, int, aclrtSetCurrentContext, void *) \
	\
	X(REQUIRED, int, aclrtMalloc, void **, size_t, unsigned int) \
	X(REQUIRED, int, aclrtFree, void *) \
	X(REQUIRED, int, aclrtMallocHost, void **, size_t) \
	X(REQUIRED, int, aclrtFreeHost, void *) \
	X(REQUIRED, int, aclrtMemset, void *, size_t, int32_t, size_t) \
	X(REQUIRED, int, aclrtMemcpy, void *, size_t, const void *, size_t, \
	  unsigned int) \
	X(OPTIONAL, int, aclrtPointerGetAttributes, const void *, \
	  NPU_CANN_TYPE(aclrtPtrAttributes) *) \
	X(OPTIONAL, int, aclrtMemGetAddressRange, void *, void **, size_t *) \
	X(OPTIONAL, int, aclrtHostRegister, void *, uint64_t, unsigned int, \
	  void **) \
	X(OPTIONAL, int, aclrtHostUnregister, void *) \
	\
	X(REQUIRED, int, aclrtCreateStream, void **) \
	X(REQUIRED, int, aclrtDestroyStream, void *) \
	X(OPTIONAL, int, aclrtDestroyStreamForce, void *) \
	X(OPTIONAL, int, aclrtSetStreamFailureMode, void *, uint64_t) \
	X(REQUIRED, int, aclrtSynchronizeStreamWithTimeout, void *, int32_t) \
	X(REQUIRED, int, aclrtCreateEventExWithFlag, void **, uint32_t) \
	X(REQUIRED, int, aclrtDestroyEvent, void *) \
	X(REQUIRED, int, aclrtRecordEvent, void *, void *) \
	X(REQUIRED, int, aclrtQueryEventStatus, void *, unsigned int *) \
	X(REQUIRED, int, aclrtMemcpyAsync, void *, size_t, const void *, \
	  size_t, unsigned int, void *) \
	X(OPTIONAL, int, aclrtMemcpy2dAsync, void *, size_t, const void *, \
	  size_t, size_t, size_t, unsigned int, void *) \
	X(OPTIONAL, int, aclrtGetMemInfo, unsigned int, size_t *, size_t *) \
	X(OPTIONAL, int, aclmdlRICaptureGetInfo, void *, unsigned int *, \
	  void **) \
	X(OPTIONAL, int, aclrtValueWait, void *, uint64_t, uint32_t, void *) \
	X(OPTIONAL, int, aclrtValueWrite, void *, uint64_t, uint32_t, void *) \
	X(OPTIONAL, int, aclrtReduceAsync, void *, const void *, uint64_t, \
	  unsigned int, int, void *, void *) \
	\
	X(OPTIONAL, int, aclrtIpcMemGetExportKey, void *, size_t, char *, \
	  size_t, uint64_t) \
	X(OPTIONAL, int, aclrtIpcMemSetImportPid, const char *, int32_t *, \
	  size_t) \
	X(OPTIONAL, int, aclrtIpcMemImportPidInterServer, const char *, \
	  NPU_CANN_TYPE(aclrtServerPid) *, size_t) \
	X(OPTIONAL, int, aclrtIpcMemImportByKey, void **, const char *, \
	  uint64_t) \
	X(OPTIONAL, int, aclrtIpcMemClose, const char *) \
	\
	X(OPTIONAL, int, aclrtMemGetAllocationGranularity, \
	  NPU_CANN_TYPE(aclrtPhysicalMemProp) *, unsigned int, size_t *) \
	X(OPTIONAL, int, aclrtReserveMemAddress, void **, size_t, size_t, \
	  void *, uint64_t) \
	X(OPTIONAL, int, aclrtReleaseMemAddress, void *) \
	X(OPTIONAL, int, aclrtMallocPhysical, void **, size_t, \
	  const NPU_CANN_TYPE(aclrtPhysicalMemProp) *, uint64_t) \
	X(OPTIONAL, int, aclrtMemRetainAllocationHandle, void *, void **) \
	X(OPTIONAL, int, aclrtFreePhysical, void *) \
	X(OPTIONAL, int, aclrtMapMem, void *, size_t, size_t, void *, \
	  uint64_t) \
	X(OPTIONAL, int, aclrtUnmapMem, void *) \
	X(OPTIONAL, int, aclrtMemSetAccess, void *, size_t, \
	  NPU_CANN_TYPE(aclrtMemAccessDesc) *, size_t) \
	X(OPTIONAL, int, aclrtMemExportToShareableHandle, void *, \
	  unsigned int, uint64_t, uint64_t *) \
	X(OPTIONAL, int, aclrtMemSetPidToShareableHandle, uint64_t, \
	  int32_t *, size_t) \
	X(OPTIONAL, int, aclrtMemImportFromShareableHandle, uint64_t, \
	  int32_t, void **) \
	X(OPTIONAL, int, aclrtMemExportToShareableHandleV2, void *, uint64_t, \
	  unsigned int, void *) \
	X(OPTIONAL, int, aclrtMemSetPidToShareableHandleV2, void *, \
	  unsigned int, int32_t *, size_t) \
	X(OPTIONAL, int, aclrtMemImportFromShareableHandleV2, void *, \
	  unsigned int, uint64_t, void **)

/* libruntime.so: peer access by physical id, and what older ACLs lack. */
#define NPU_RT_CALLS(X) \
	X(OPTIONAL, int, rtEnableP2P, uint32_t, uint32_t, uint32_t) \
	X(OPTIONAL, int, rtGetDevicePhyIdByIndex, uint32_t, uint32_t *) \
	X(OPTIONAL, int, rtGetDeviceInfo, uint32_t, int32_t, int32_t, \
	  int64_t *) \
	X(OPTIONAL, int, rtGetPairPhyDevicesInfo, uint32_t, uint32_t, int32_t, \
	  int64_t *) \
	X(OPTIONAL, int, rtDeviceGetBareTgid, uint32_t *) \
	X(OPTIONAL, int, rtPointerGetAttributes, \
	  NPU_CANN_TYPE(rtPointerAttributes_t) *, const void *) \
	X(OPTIONAL, int, rtIpcSetMemoryName, const void *, uint64_t, char *, \
	  uint32_t) \
	X(OPTIONAL, int, rtIpcDestroyMemoryName, const char *) \
	X(OPTIONAL, int, rtSetIpcMemPid, const char *, int32_t *, int32_t) \
	X(OPTIONAL, int, rtSetIpcMemorySuperPodPid, const char *, uint32_t, \
	  int32_t *, int32_t) \
	X(OPTIONAL, int, rtIpcOpenMemory, void **, const char *) \
	X(OPTIONAL, int, rtIpcCloseMemory, const void *)
/* clang-format on */

#define NPU_CANN_POINTER(need, result, name, ...) result (*name)(__VA_ARGS__);

struct npu_cann {
	NPU_ACL_CALLS(NPU_CANN_POINTER)
	NPU_RT_CALLS(NPU_CANN_POINTER)
};

#endif /* NPU_DEVICE_ASCEND_ABI_H */

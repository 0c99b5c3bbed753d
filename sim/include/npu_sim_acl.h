/* SPDX-License-Identifier: BSD-2-Clause OR GPL-2.0-only */
/* The part of CANN's C ABI that the emulator implements. */
#ifndef NPU_SIM_ACL_H
#define NPU_SIM_ACL_H

#include <stddef.h>
#include <stdint.h>

#ifdef __cplusplus
extern "C" {
#endif

enum {
	ACL_SUCCESS = 0,
	ACL_ERROR_INVALID_PARAM = 100000,
	ACL_ERROR_REPEAT_INITIALIZE = 100002,
	ACL_ERROR_INVALID_FILE = 100003,
	ACL_ERROR_REPEAT_FINALIZE = 100037,
	ACL_ERROR_RT_PARAM_INVALID = 107000,
	ACL_ERROR_RT_INVALID_DEVICEID = 107001,
	ACL_ERROR_RT_CONTEXT_NULL = 107002,
	ACL_ERROR_RT_STREAM_CONTEXT = 107003,
	ACL_ERROR_RT_ADDR_UNALIGNED = 107008,
	ACL_ERROR_RT_FILE_OPEN = 107009,
	ACL_ERROR_RT_INVALID_HANDLE = 107017,
	ACL_ERROR_FEATURE_UNSUPPORTED = 200006,
	ACL_ERROR_RT_FEATURE_NOT_SUPPORT = 207000,
	ACL_ERROR_RT_MEMORY_ALLOCATION = 207001,
	ACL_ERROR_RT_NO_DEVICE = 207004,
	ACL_ERROR_RT_NO_PERMISSION = 207006,
	ACL_ERROR_RT_NO_EVENT_RESOURCE = 207007,
	ACL_ERROR_RT_NO_STREAM_RESOURCE = 207008,
	ACL_ERROR_FAILURE = 500001,
	ACL_ERROR_RT_SYS_DMA = 507013,
	ACL_ERROR_RT_AICORE_EXCEPTION = 507015,
	ACL_ERROR_RT_KERNEL_LOOKUP = 507027,
	ACL_ERROR_RT_DEV_SETUP_ERROR = 507033,
	ACL_ERROR_RT_STREAM_SYNC_TIMEOUT = 507046,
	ACL_ERROR_RT_DEVICE_MEM_ERROR = 507053,
	ACL_ERROR_RT_LINK_ERROR = 507056,
	ACL_ERROR_RT_DRV_INTERNAL_ERROR = 507899,
};

#define ACL_CONTINUE_ON_FAILURE				  0
#define ACL_STOP_ON_FAILURE				  1
#define ACL_STREAM_FAST_LAUNCH				  1
#define ACL_STREAM_FAST_SYNC				  2
#define ACL_STREAM_WAIT_VALUE_GEQ			  0
#define ACL_STREAM_WAIT_VALUE_EQ			  1
#define ACL_STREAM_WAIT_VALUE_AND			  2
#define ACL_STREAM_WAIT_VALUE_NOR			  3
#define ACL_EVENT_SYNC					  1
#define ACL_EVENT_CAPTURE_STREAM_PROGRESS		  2
#define ACL_EVENT_TIME_LINE				  8
#define ACL_HOST_REG_MAPPED				  2
#define ACL_HOST_REG_PINNED				  0x10000000
#define ACL_RT_IPC_MEM_EXPORT_FLAG_DISABLE_PID_VALIDATION 1
#define ACL_RT_IPC_MEM_IMPORT_FLAG_ENABLE_PEER_ACCESS	  1
#define ACL_RT_VMM_EXPORT_FLAG_DISABLE_PID_VALIDATION	  1
#define NPU_SIM_IPC_KEY_SIZE				  65

typedef int aclError;
typedef void *aclrtContext, *aclrtStream, *aclrtEvent, *aclrtDrvMemHandle;
typedef void *aclrtBinHandle, *aclrtFuncHandle, *aclmdlRI;
typedef struct aclrtBinaryLoadOptions aclrtBinaryLoadOptions;

typedef enum {
	ACL_DEV_ATTR_TOTAL_GLOBAL_MEM_SIZE = 301,
	ACL_DEV_ATTR_PHY_CHIP_ID = 402,
	ACL_DEV_ATTR_SUPER_POD_DEVICE_ID = 403,
	ACL_DEV_ATTR_SUPER_POD_SERVER_ID = 404,
	ACL_DEV_ATTR_SUPER_POD_ID = 405,
	ACL_DEV_ATTR_HD_CONNECT_TYPE = 408,
	ACL_DEV_ATTR_IS_VIRTUAL = 501,
} aclrtDevAttr;

typedef enum {
	ACL_MEM_MALLOC_HUGE_FIRST,
	ACL_MEM_MALLOC_HUGE_ONLY,
	ACL_MEM_MALLOC_NORMAL_ONLY,
	ACL_MEM_MALLOC_HUGE_FIRST_P2P,
	ACL_MEM_MALLOC_HUGE_ONLY_P2P,
	ACL_MEM_MALLOC_NORMAL_ONLY_P2P,
	ACL_MEM_MALLOC_HUGE1G_ONLY,
	ACL_MEM_MALLOC_HUGE1G_ONLY_P2P,
	ACL_MEM_TYPE_LOW_BAND_WIDTH = 0x100,
	ACL_MEM_TYPE_HIGH_BAND_WIDTH = 0x1000,
} aclrtMemMallocPolicy;

typedef enum {
	ACL_MEMCPY_HOST_TO_HOST,
	ACL_MEMCPY_HOST_TO_DEVICE,
	ACL_MEMCPY_DEVICE_TO_HOST,
	ACL_MEMCPY_DEVICE_TO_DEVICE,
	ACL_MEMCPY_DEFAULT,
	ACL_MEMCPY_INNER_DEVICE_TO_DEVICE = 6,
	ACL_MEMCPY_INTER_DEVICE_TO_DEVICE,
} aclrtMemcpyKind;

typedef enum {
	ACL_MEM_LOCATION_TYPE_HOST,
	ACL_MEM_LOCATION_TYPE_DEVICE,
	ACL_MEM_LOCATION_TYPE_UNREGISTERED,
} aclrtMemLocationType;

typedef enum {
	ACL_STREAM_STATUS_COMPLETE,
	ACL_STREAM_STATUS_NOT_READY,
} aclrtStreamStatus;

typedef enum {
	ACL_MODEL_RI_CAPTURE_STATUS_NONE,
	ACL_MODEL_RI_CAPTURE_STATUS_ACTIVE,
	ACL_MODEL_RI_CAPTURE_STATUS_INVALIDATED,
} aclmdlRICaptureStatus;

typedef enum {
	ACL_EVENT_RECORDED_STATUS_NOT_READY,
	ACL_EVENT_RECORDED_STATUS_COMPLETE,
} aclrtEventRecordedStatus;

typedef enum {
	ACL_RT_MEMCPY_SDMA_AUTOMATIC_SUM = 10,
	ACL_RT_MEMCPY_SDMA_AUTOMATIC_MAX,
	ACL_RT_MEMCPY_SDMA_AUTOMATIC_MIN,
	ACL_RT_MEMCPY_SDMA_AUTOMATIC_EQUAL,
} aclrtReduceKind;

typedef enum {
	ACL_DT_UNDEFINED = -1,
	ACL_FLOAT = 0,
	ACL_FLOAT16 = 1,
	ACL_INT8 = 2,
	ACL_INT32 = 3,
	ACL_INT16 = 6,
	ACL_UINT32 = 8,
	ACL_INT64 = 9,
	ACL_DOUBLE = 11,
	ACL_BF16 = 27,
} aclDataType;

typedef enum {
	ACL_RT_ATOMIC_OPERATION_DMA_ADD = 30,
	ACL_RT_ATOMIC_OPERATION_DMA_MIN,
	ACL_RT_ATOMIC_OPERATION_DMA_MAX,
} aclrtAtomicOperation;

typedef enum {
	ACL_HBM_MEM = 1,
	ACL_HBM_MEM_HUGE = 4,
	ACL_DDR_MEM_P2P_HUGE = 6,
} aclrtMemAttr;

typedef enum {
	ACL_RT_MEM_ALLOC_GRANULARITY_MINIMUM,
	ACL_RT_MEM_ALLOC_GRANULARITY_RECOMMENDED,
} aclrtMemGranularityOptions;

typedef enum {
	ACL_RT_MEM_ACCESS_FLAGS_NONE = 0,
	ACL_RT_MEM_ACCESS_FLAGS_READ = 1,
	ACL_RT_MEM_ACCESS_FLAGS_READWRITE = 3,
} aclrtMemAccessFlags;

typedef enum {
	ACL_MEM_SHARE_HANDLE_TYPE_DEFAULT = 1,
	ACL_MEM_SHARE_HANDLE_TYPE_FABRIC = 2,
} aclrtMemSharedHandleType;

typedef enum {
	ACL_HOST_REGISTER_MAPPED
} aclrtHostRegisterType;
typedef enum {
	ACL_MEM_HANDLE_TYPE_NONE
} aclrtMemHandleType;
typedef enum {
	ACL_MEM_ALLOCATION_TYPE_PINNED
} aclrtMemAllocationType;

typedef struct {
	uint32_t id;
	aclrtMemLocationType type;
} aclrtMemLocation;

typedef struct {
	aclrtMemLocation location;
	uint32_t pageSize;
	uint32_t rsv[4];
} aclrtPtrAttributes;

typedef enum {
	RT_MEMORY_TYPE_HOST = 1,
	RT_MEMORY_TYPE_DEVICE = 2,
	RT_MEMORY_TYPE_USER = 5,
} rtMemoryType_t;

typedef struct {
	rtMemoryType_t memoryType;
	aclrtMemLocationType locationType;
	uint32_t deviceID; /* a user id */
	uint32_t pageSize;
} rtPointerAttributes_t;

typedef struct {
	aclrtMemLocation dstLoc, srcLoc;
	uint8_t rsv[16];
} aclrtMemcpyBatchAttr;

typedef struct {
	uint32_t sdid;
	int32_t *pid;
	size_t num;
} aclrtServerPid;

typedef struct {
	aclrtMemHandleType handleType;
	aclrtMemAllocationType allocationType;
	aclrtMemAttr memAttr;
	aclrtMemLocation location;
	uint64_t reserve;
} aclrtPhysicalMemProp;

typedef struct {
	aclrtMemAccessFlags flags;
	aclrtMemLocation location;
	uint8_t rsv[12];
} aclrtMemAccessDesc;

typedef struct {
	uint8_t data[128];
} aclrtMemFabricHandle;

typedef struct {
	char bytes[16];
} aclrtUuid;

struct ub_doorbells {
	uint8_t count, complete;
	struct {
		uint16_t place, jetty, index;
	} at[4];
};

const char *aclrtGetSocName(void);
const char *aclGetRecentErrMsg(void);

#define NPU_SIM_CALL(name, age, flags, params, args) aclError name params;
#include "npu_sim_acl_calls.h"
#include "npu_sim_rt_calls.h"
#undef NPU_SIM_CALL

#ifdef __cplusplus
}
#endif

#endif

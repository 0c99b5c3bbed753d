/* SPDX-License-Identifier: BSD-2-Clause OR GPL-2.0-only */
/*
 * The calls of libacl_rt.so and libascendcl.so, each as
 * NPU_SIM_CALL(name, age, flags, (parameters), (arguments)). All return
 * aclError. The old release lacks those whose age is NEW. The flags are the
 * emulator's own. Programs include npu_sim_acl.h, not this file.
 */
/* clang-format off */
NPU_SIM_CALL(aclInit, ALL, 0,
	(const char *config), (config))
NPU_SIM_CALL(aclFinalize, ALL, 0,
	(void), ())
NPU_SIM_CALL(aclFinalizeReference, NEW, 0,
	(uint64_t *left), (left))
NPU_SIM_CALL(aclsysGetVersionNum, NEW, 0,
	(char *package, int32_t *version), (package, version))

NPU_SIM_CALL(aclrtGetDeviceCount, ALL, 0,
	(uint32_t *count), (count))
NPU_SIM_CALL(aclrtSetDevice, ALL, 0,
	(int32_t device), (device))
NPU_SIM_CALL(aclrtResetDevice, ALL, SIM_RELEASES,
	(int32_t device), (device))
NPU_SIM_CALL(aclrtResetDeviceForce, NEW, SIM_RELEASES,
	(int32_t device), (device))
NPU_SIM_CALL(aclrtGetDevice, ALL, 0,
	(int32_t *device), (device))
NPU_SIM_CALL(aclrtCreateContext, ALL, 0,
	(aclrtContext *context, int32_t device), (context, device))
NPU_SIM_CALL(aclrtDestroyContext, ALL, SIM_RELEASES,
	(aclrtContext context), (context))
NPU_SIM_CALL(aclrtSetCurrentContext, ALL, 0,
	(aclrtContext context), (context))
NPU_SIM_CALL(aclrtGetCurrentContext, ALL, 0,
	(aclrtContext *context), (context))
NPU_SIM_CALL(aclrtGetPrimaryCtxState, NEW, 0,
	(int32_t device, uint32_t *flags, int32_t *active),
	(device, flags, active))
NPU_SIM_CALL(aclrtSynchronizeDevice, ALL, SIM_CONTEXT | SIM_WAITS,
	(void), ())
NPU_SIM_CALL(aclrtGetLogicDevIdByUserDevId, ALL, 0,
	(int32_t user, int32_t *logical), (user, logical))
NPU_SIM_CALL(aclrtGetPhyDevIdByLogicDevId, ALL, 0,
	(int32_t user, int32_t *phy), (user, phy))
NPU_SIM_CALL(aclrtGetPhyDevIdByUserDevId, NEW, 0,
	(int32_t user, int32_t *phy), (user, phy))
NPU_SIM_CALL(aclrtGetUserDevIdByPhyDevId, NEW, 0,
	(int32_t phy, int32_t *user), (phy, user))
NPU_SIM_CALL(aclrtGetDeviceInfo, NEW, 0,
	(uint32_t device, aclrtDevAttr attr, int64_t *value),
	(device, attr, value))
NPU_SIM_CALL(aclrtDeviceGetUuid, NEW, 0,
	(int32_t device, aclrtUuid *uuid), (device, uuid))
NPU_SIM_CALL(aclrtDeviceGetPCIBusId, NEW, 0,
	(int32_t device, char *bdf, int32_t len), (device, bdf, len))
NPU_SIM_CALL(aclrtDeviceGetBareTgid, ALL, 0,
	(int32_t *pid), (pid))
NPU_SIM_CALL(aclrtDeviceCanAccessPeer, ALL, 0,
	(int32_t *can, int32_t device, int32_t peer), (can, device, peer))
NPU_SIM_CALL(aclrtDeviceEnablePeerAccess, ALL, SIM_CONTEXT,
	(int32_t peer, uint32_t flags), (peer, flags))
NPU_SIM_CALL(aclrtDeviceDisablePeerAccess, ALL, SIM_CONTEXT | SIM_RELEASES,
	(int32_t peer), (peer))
NPU_SIM_CALL(aclrtGetDevicesTopo, NEW, 0,
	(uint32_t device, uint32_t other, uint64_t *mask),
	(device, other, mask))
NPU_SIM_CALL(aclrtDeviceGetP2PAtomicCapabilities, NEW, 0,
	(uint32_t *caps, const aclrtAtomicOperation *ops, uint32_t count,
	 int32_t src, int32_t dst),
	(caps, ops, count, src, dst))

NPU_SIM_CALL(aclrtMalloc, ALL, SIM_CONTEXT,
	(void **ptr, size_t size, aclrtMemMallocPolicy policy),
	(ptr, size, policy))
NPU_SIM_CALL(aclrtFree, ALL, SIM_BOUND | SIM_RELEASES,
	(void *ptr), (ptr))
NPU_SIM_CALL(aclrtMallocHost, ALL, SIM_CONTEXT,
	(void **ptr, size_t size), (ptr, size))
NPU_SIM_CALL(aclrtFreeHost, ALL, SIM_CONTEXT | SIM_RELEASES,
	(void *ptr), (ptr))
NPU_SIM_CALL(aclrtGetMemInfo, ALL, SIM_CONTEXT,
	(aclrtMemAttr attr, size_t *unused, size_t *total),
	(attr, unused, total))
NPU_SIM_CALL(aclrtHostRegister, ALL, SIM_CONTEXT,
	(void *ptr, uint64_t size, aclrtHostRegisterType type, void **alias),
	(ptr, size, type, alias))
NPU_SIM_CALL(aclrtHostRegisterV2, NEW, SIM_CONTEXT,
	(void *ptr, uint64_t size, uint32_t flags), (ptr, size, flags))
NPU_SIM_CALL(aclrtHostGetDevicePointer, NEW, SIM_CONTEXT,
	(void *ptr, void **alias, uint32_t flags), (ptr, alias, flags))
NPU_SIM_CALL(aclrtHostUnregister, ALL, SIM_CONTEXT | SIM_RELEASES,
	(void *ptr), (ptr))
NPU_SIM_CALL(aclrtPointerGetAttributes, NEW, SIM_OPENS_DEFAULT,
	(const void *ptr, aclrtPtrAttributes *attr), (ptr, attr))
NPU_SIM_CALL(aclrtMemGetAddressRange, ALL, SIM_NEW_DRIVER,
	(void *ptr, void **base, size_t *size), (ptr, base, size))

NPU_SIM_CALL(aclrtMemcpy, ALL, 0,
	(void *dst, size_t room, const void *src, size_t len,
	 aclrtMemcpyKind kind),
	(dst, room, src, len, kind))
NPU_SIM_CALL(aclrtMemcpyAsync, ALL, 0,
	(void *dst, size_t room, const void *src, size_t len,
	 aclrtMemcpyKind kind, aclrtStream stream),
	(dst, room, src, len, kind, stream))
NPU_SIM_CALL(aclrtMemcpy2dAsync, ALL, 0,
	(void *dst, size_t dst_pitch, const void *src, size_t src_pitch,
	 size_t width, size_t height, aclrtMemcpyKind kind, aclrtStream stream),
	(dst, dst_pitch, src, src_pitch, width, height, kind, stream))
NPU_SIM_CALL(aclrtMemset, ALL, SIM_CONTEXT,
	(void *dst, size_t room, int32_t value, size_t len),
	(dst, room, value, len))
NPU_SIM_CALL(aclrtMemsetAsync, ALL, SIM_CONTEXT,
	(void *dst, size_t room, int32_t value, size_t len,
	 aclrtStream stream),
	(dst, room, value, len, stream))
NPU_SIM_CALL(aclrtMemcpyBatch, NEW, SIM_CONTEXT,
	(void **dsts, size_t *rooms, void **srcs, size_t *lens, size_t count,
	 aclrtMemcpyBatchAttr *attrs, size_t *attr_starts, size_t attr_count,
	 size_t *failed),
	(dsts, rooms, srcs, lens, count, attrs, attr_starts, attr_count,
	 failed))
NPU_SIM_CALL(aclrtMemcpyBatchAsync, NEW, SIM_CONTEXT,
	(void **dsts, size_t *rooms, void **srcs, size_t *lens, size_t count,
	 aclrtMemcpyBatchAttr *attrs, size_t *attr_starts, size_t attr_count,
	 size_t *failed, aclrtStream stream),
	(dsts, rooms, srcs, lens, count, attrs, attr_starts, attr_count,
	 failed, stream))
NPU_SIM_CALL(aclrtValueWrite, NEW, SIM_CONTEXT | SIM_NEW_CHIP,
	(void *dst, uint64_t value, uint32_t flags, aclrtStream stream),
	(dst, value, flags, stream))
NPU_SIM_CALL(aclrtValueWait, NEW, SIM_CONTEXT | SIM_NEW_CHIP,
	(void *addr, uint64_t value, uint32_t test, aclrtStream stream),
	(addr, value, test, stream))
NPU_SIM_CALL(aclrtReduceAsync, ALL, SIM_CONTEXT,
	(void *dst, const void *src, uint64_t len, aclrtReduceKind kind,
	 aclDataType type, aclrtStream stream, void *reserved),
	(dst, src, len, kind, type, stream, reserved))

NPU_SIM_CALL(aclrtCreateStream, ALL, SIM_CONTEXT,
	(aclrtStream *stream), (stream))
NPU_SIM_CALL(aclrtCreateStreamWithConfig, ALL, SIM_CONTEXT,
	(aclrtStream *stream, uint32_t priority, uint32_t flags),
	(stream, priority, flags))
NPU_SIM_CALL(aclrtDestroyStream, ALL, SIM_CONTEXT | SIM_RELEASES,
	(aclrtStream stream), (stream))
NPU_SIM_CALL(aclrtDestroyStreamForce, ALL, SIM_CONTEXT | SIM_RELEASES,
	(aclrtStream stream), (stream))
NPU_SIM_CALL(aclrtSynchronizeStream, ALL, SIM_CONTEXT | SIM_WAITS,
	(aclrtStream stream), (stream))
NPU_SIM_CALL(aclrtSynchronizeStreamWithTimeout, ALL, SIM_CONTEXT | SIM_WAITS,
	(aclrtStream stream, int32_t ms), (stream, ms))
NPU_SIM_CALL(aclrtStreamQuery, ALL, SIM_CONTEXT | SIM_WAITS,
	(aclrtStream stream, aclrtStreamStatus *status), (stream, status))
NPU_SIM_CALL(aclrtSetStreamFailureMode, ALL, SIM_CONTEXT,
	(aclrtStream stream, uint64_t mode), (stream, mode))
NPU_SIM_CALL(aclmdlRICaptureGetInfo, NEW, 0,
	(aclrtStream stream, aclmdlRICaptureStatus *status, aclmdlRI *model),
	(stream, status, model))
NPU_SIM_CALL(aclrtCreateEvent, ALL, SIM_CONTEXT,
	(aclrtEvent *event), (event))
NPU_SIM_CALL(aclrtCreateEventExWithFlag, ALL, SIM_CONTEXT,
	(aclrtEvent *event, uint32_t flags), (event, flags))
NPU_SIM_CALL(aclrtDestroyEvent, ALL, SIM_RELEASES,
	(aclrtEvent event), (event))
NPU_SIM_CALL(aclrtRecordEvent, ALL, SIM_CONTEXT | SIM_WAITS,
	(aclrtEvent event, aclrtStream stream), (event, stream))
NPU_SIM_CALL(aclrtQueryEventStatus, ALL, SIM_OLD_BOUND,
	(aclrtEvent event, aclrtEventRecordedStatus *status), (event, status))
NPU_SIM_CALL(aclrtSynchronizeEvent, ALL, 0,
	(aclrtEvent event), (event))

NPU_SIM_CALL(aclrtIpcMemGetExportKey, NEW, SIM_CONTEXT,
	(void *ptr, size_t size, char *key, size_t key_size, uint64_t flags),
	(ptr, size, key, key_size, flags))
NPU_SIM_CALL(aclrtIpcMemSetImportPid, NEW, SIM_CONTEXT,
	(const char *key, int32_t *pids, size_t count), (key, pids, count))
NPU_SIM_CALL(aclrtIpcMemImportPidInterServer, NEW, SIM_CONTEXT,
	(const char *key, aclrtServerPid *servers, size_t count),
	(key, servers, count))
NPU_SIM_CALL(aclrtIpcMemImportByKey, NEW, SIM_CONTEXT,
	(void **ptr, const char *key, uint64_t flags), (ptr, key, flags))
NPU_SIM_CALL(aclrtIpcMemClose, NEW, SIM_CONTEXT | SIM_RELEASES,
	(const char *key), (key))

NPU_SIM_CALL(aclrtMemGetAllocationGranularity, ALL, 0,
	(aclrtPhysicalMemProp *prop, aclrtMemGranularityOptions option,
	 size_t *granularity),
	(prop, option, granularity))
NPU_SIM_CALL(aclrtReserveMemAddress, ALL, SIM_BOUND,
	(void **ptr, size_t size, size_t align, void *want, uint64_t flags),
	(ptr, size, align, want, flags))
NPU_SIM_CALL(aclrtReleaseMemAddress, ALL, SIM_BOUND | SIM_RELEASES,
	(void *ptr), (ptr))
NPU_SIM_CALL(aclrtMallocPhysical, ALL, SIM_BOUND,
	(aclrtDrvMemHandle *handle, size_t size,
	 const aclrtPhysicalMemProp *prop, uint64_t flags),
	(handle, size, prop, flags))
NPU_SIM_CALL(aclrtFreePhysical, ALL, SIM_BOUND | SIM_RELEASES,
	(aclrtDrvMemHandle handle), (handle))
NPU_SIM_CALL(aclrtMapMem, ALL, SIM_BOUND,
	(void *ptr, size_t size, size_t offset, aclrtDrvMemHandle handle,
	 uint64_t flags),
	(ptr, size, offset, handle, flags))
NPU_SIM_CALL(aclrtUnmapMem, ALL, SIM_BOUND | SIM_RELEASES,
	(void *ptr), (ptr))
NPU_SIM_CALL(aclrtMemSetAccess, NEW, SIM_BOUND,
	(void *ptr, size_t size, aclrtMemAccessDesc *descs, size_t count),
	(ptr, size, descs, count))
NPU_SIM_CALL(aclrtMemRetainAllocationHandle, ALL, SIM_BOUND | SIM_NEW_DRIVER,
	(void *ptr, aclrtDrvMemHandle *handle), (ptr, handle))
NPU_SIM_CALL(aclrtMemExportToShareableHandle, ALL, SIM_BOUND,
	(aclrtDrvMemHandle handle, aclrtMemHandleType type, uint64_t flags,
	 uint64_t *shared),
	(handle, type, flags, shared))
NPU_SIM_CALL(aclrtMemSetPidToShareableHandle, ALL, SIM_BOUND,
	(uint64_t shared, int32_t *pids, size_t count), (shared, pids, count))
NPU_SIM_CALL(aclrtMemImportFromShareableHandle, ALL, SIM_CONTEXT,
	(uint64_t shared, int32_t device, aclrtDrvMemHandle *handle),
	(shared, device, handle))
NPU_SIM_CALL(aclrtMemExportToShareableHandleV2, NEW, SIM_BOUND,
	(aclrtDrvMemHandle handle, uint64_t flags,
	 aclrtMemSharedHandleType type, void *shared),
	(handle, flags, type, shared))
NPU_SIM_CALL(aclrtMemSetPidToShareableHandleV2, NEW, SIM_BOUND,
	(void *shared, aclrtMemSharedHandleType type, int32_t *pids,
	 size_t count),
	(shared, type, pids, count))
NPU_SIM_CALL(aclrtMemImportFromShareableHandleV2, NEW, SIM_CONTEXT,
	(void *shared, aclrtMemSharedHandleType type, uint64_t flags,
	 aclrtDrvMemHandle *handle),
	(shared, type, flags, handle))

NPU_SIM_CALL(aclrtBinaryLoadFromFile, ALL, SIM_CONTEXT,
	(const char *path, aclrtBinaryLoadOptions *options,
	 aclrtBinHandle *binary),
	(path, options, binary))
NPU_SIM_CALL(aclrtBinaryUnLoad, ALL, SIM_CONTEXT | SIM_RELEASES,
	(aclrtBinHandle binary), (binary))
NPU_SIM_CALL(aclrtBinaryGetFunction, ALL, SIM_CONTEXT,
	(aclrtBinHandle binary, const char *name, aclrtFuncHandle *function),
	(binary, name, function))
NPU_SIM_CALL(aclrtLaunchKernel, ALL, SIM_CONTEXT,
	(aclrtFuncHandle function, uint32_t blocks, const void *args,
	 size_t args_size, aclrtStream stream),
	(function, blocks, args, args_size, stream))
/* clang-format on */

/* SPDX-License-Identifier: BSD-2-Clause OR GPL-2.0-only */
/* Holds every declaration of device/ascend/abi.h against the vendor's headers.
 */
#include "device/ascend/abi.h"
#include <acl/acl.h>
#include <acl/error_codes/rt_error_codes.h>
#include <criterion/criterion.h>
#include <driver/ascend_hal_base.h>
#include <runtime/dev.h>
#include <runtime/mem.h>

#pragma GCC diagnostic ignored "-Wdeprecated-declarations"

#define CONSTANT(name, value) {#name, NPU_##name, name},

Test(cann_abi, constants)
{
	const struct {
		const char *name;
		long long ours;
		long long theirs;
	} constants[] = {NPU_CANN_CONSTANTS(CONSTANT)};

	for (size_t i = 0; i < sizeof(constants) / sizeof(*constants); i++)
		cr_expect_eq(constants[i].ours, constants[i].theirs,
			     "%s is %lld, not %lld", constants[i].name,
			     constants[i].theirs, constants[i].ours);
}

#define MEMBER(type, member) (((type *) 0)->member)
#define SAME_SIZE(name)                                                  \
	cr_expect(sizeof(struct npu_##name) == sizeof(name) &&           \
			  _Alignof(struct npu_##name) == _Alignof(name), \
		  #name)
#define SAME_MEMBER(name, member)                                              \
	cr_expect(                                                             \
		offsetof(struct npu_##name, member) ==                         \
				offsetof(name, member) &&                      \
			__builtin_types_compatible_p(                          \
				__typeof__(MEMBER(struct npu_##name, member)), \
				__typeof__(MEMBER(name, member))),             \
		#name "." #member)

Test(cann_abi, structures)
{
	SAME_SIZE(aclrtMemLocation);
	SAME_MEMBER(aclrtMemLocation, id);
	SAME_MEMBER(aclrtMemLocation, type);

	SAME_SIZE(aclrtPtrAttributes);
	SAME_MEMBER(aclrtPtrAttributes, location.id);
	SAME_MEMBER(aclrtPtrAttributes, pageSize);
	SAME_MEMBER(aclrtPtrAttributes, rsv);

	SAME_SIZE(rtPointerAttributes_t);
	SAME_MEMBER(rtPointerAttributes_t, locationType);
	SAME_MEMBER(rtPointerAttributes_t, deviceID);
	SAME_MEMBER(rtPointerAttributes_t, pageSize);

	SAME_SIZE(aclrtServerPid);
	SAME_MEMBER(aclrtServerPid, sdid);
	SAME_MEMBER(aclrtServerPid, pid);
	SAME_MEMBER(aclrtServerPid, num);

	SAME_SIZE(aclrtPhysicalMemProp);
	SAME_MEMBER(aclrtPhysicalMemProp, handleType);
	SAME_MEMBER(aclrtPhysicalMemProp, allocationType);
	SAME_MEMBER(aclrtPhysicalMemProp, memAttr);
	SAME_MEMBER(aclrtPhysicalMemProp, location.id);
	SAME_MEMBER(aclrtPhysicalMemProp, reserve);

	SAME_SIZE(aclrtMemAccessDesc);
	SAME_MEMBER(aclrtMemAccessDesc, flags);
	SAME_MEMBER(aclrtMemAccessDesc, location.id);
	SAME_MEMBER(aclrtMemAccessDesc, rsv);
}

/* The structures are compared above; here the vendor's stand in for ours. */
#undef NPU_CANN_TYPE
#define NPU_CANN_TYPE(name) name
#define PROTOTYPE(need, result, name, ...) \
	{#name,                            \
	 __builtin_types_compatible_p(__typeof__(name), result(__VA_ARGS__))},

Test(cann_abi, prototypes)
{
	const struct {
		const char *name;
		int same;
	} calls[] = {NPU_ACL_CALLS(PROTOTYPE) NPU_RT_CALLS(PROTOTYPE)};

	for (size_t i = 0; i < sizeof(calls) / sizeof(*calls); i++)
		cr_expect(calls[i].same, "%s has another prototype",
			  calls[i].name);
}

/* SPDX-License-Identifier: BSD-2-Clause OR GPL-2.0-only */
/* Holds every declaration of device/hccp against the vendor's headers. */
#include "device/hccp/udma_abi.h"
#include <criterion/criterion.h>
#include <driver/ascend_hal_base.h>
#include <hccp.h>
#include <hccp_ctx.h>
#include <rdma_lite.h>
#include <rt_external_mem.h>
#include <string.h>

/* TSD's header is C++. The build cuts out what C can read, given these. */
#define TDT_LIB_EXPORT
typedef struct ProcEnvParam ProcEnvParam;
typedef struct ProcExtParam ProcExtParam;
typedef struct ProcOpenArgs ProcOpenArgs;
#include "tests/device/tsd_client_in_c.h"

#pragma GCC diagnostic ignored "-Wdeprecated-declarations"

#define CONSTANT(name, value) {#name, NPU_##name, name},
#define FLAG(name, word, type, field, setting) \
	{#name, NPU_##name, ((union type){.bs.field = (setting)}).value},

Test(hccp_abi, constants)
{
	const struct {
		const char *name;
		long long ours;
		long long theirs;
	} constants[] = {NPU_HCCP_CONSTANTS(CONSTANT) NPU_UDMA_CONSTANTS(
		CONSTANT) NPU_UDMA_FLAGS(FLAG)};

	for (size_t i = 0; i < sizeof(constants) / sizeof(*constants); i++)
		cr_expect_eq(constants[i].ours, constants[i].theirs,
			     "%s is %lld, not %lld", constants[i].name,
			     constants[i].theirs, constants[i].ours);
}

#define MEMBER(name, member) (((struct name *) 0)->member)
#define SAME_SIZE(name)                                               \
	cr_expect(sizeof(struct npu_##name) == sizeof(struct name) && \
			  _Alignof(struct npu_##name) ==              \
				  _Alignof(struct name),              \
		  #name)
#define SAME(name, member)                                                  \
	cr_expect(offsetof(struct npu_##name, member) ==                    \
				  offsetof(struct name, member) &&          \
			  sizeof(__typeof__(MEMBER(npu_##name, member))) == \
				  sizeof(__typeof__(MEMBER(name, member))), \
		  #name "." #member)

Test(hccp_abi, roce_structures)
{
	SAME_SIZE(RaInitConfig);
	SAME(RaInitConfig, phyId);
	SAME(RaInitConfig, nicPosition);
	SAME(RaInitConfig, hdcType);
	SAME(RaInitConfig, enableHdcAsync);

	SAME_SIZE(RaGetIfattr);
	SAME(RaGetIfattr, phyId);
	SAME(RaGetIfattr, nicPosition);
	SAME(RaGetIfattr, isAll);

	SAME_SIZE(InterfaceInfo);
	SAME(InterfaceInfo, family);
	SAME(InterfaceInfo, scopeId);
	SAME(InterfaceInfo, ifaddr.ip.addr);
	SAME(InterfaceInfo, ifaddr.ip.addr6);
	SAME(InterfaceInfo, ifaddr.mask);
	SAME(InterfaceInfo, ifname);

	SAME_SIZE(rdev);
	SAME(rdev, phyId);
	SAME(rdev, family);
	SAME(rdev, localIp);

	SAME_SIZE(RdevInitInfo);
	SAME(RdevInitInfo, mode);
	SAME(RdevInitInfo, notifyType);
	SAME(RdevInitInfo, enabled910aLite);
	SAME(RdevInitInfo, disabledLiteThread);
	SAME(RdevInitInfo, enabled2mbLite);

	SAME_SIZE(SocketListenInfoT);
	SAME(SocketListenInfoT, socketHandle);
	SAME(SocketListenInfoT, port);
	SAME(SocketListenInfoT, phase);
	SAME(SocketListenInfoT, err);

	SAME_SIZE(SocketWlistInfoT);
	SAME(SocketWlistInfoT, remoteIp);
	SAME(SocketWlistInfoT, connLimit);
	SAME(SocketWlistInfoT, tag);

	SAME_SIZE(SocketConnectInfoT);
	SAME(SocketConnectInfoT, socketHandle);
	SAME(SocketConnectInfoT, remoteIp);
	SAME(SocketConnectInfoT, port);
	SAME(SocketConnectInfoT, tag);

	SAME_SIZE(SocketInfoT);
	SAME(SocketInfoT, socketHandle);
	SAME(SocketInfoT, fdHandle);
	SAME(SocketInfoT, remoteIp);
	SAME(SocketInfoT, status);
	SAME(SocketInfoT, tag);

	SAME_SIZE(SocketCloseInfoT);
	SAME(SocketCloseInfoT, socketHandle);
	SAME(SocketCloseInfoT, fdHandle);
	SAME(SocketCloseInfoT, disuseLinger);

	SAME_SIZE(MrInfoT);
	SAME(MrInfoT, addr);
	SAME(MrInfoT, size);
	SAME(MrInfoT, access);
	SAME(MrInfoT, lkey);
	SAME(MrInfoT, rkey);

	SAME_SIZE(SgList);
	SAME(SgList, addr);
	SAME(SgList, len);
	SAME(SgList, lkey);

	SAME_SIZE(SendWrV2);
	SAME(SendWrV2, wrId);
	SAME(SendWrV2, bufList);
	SAME(SendWrV2, bufNum);
	SAME(SendWrV2, dstAddr);
	SAME(SendWrV2, rkey);
	SAME(SendWrV2, op);
	SAME(SendWrV2, sendFlag);
	SAME(SendWrV2, ext);

	SAME_SIZE(TypicalQp);
	SAME(TypicalQp, qpn);
	SAME(TypicalQp, psn);
	SAME(TypicalQp, gidIdx);
	SAME(TypicalQp, gid);
	SAME(TypicalQp, tc);
	SAME(TypicalQp, sl);
	SAME(TypicalQp, version);
	SAME(TypicalQp, retryCnt);
	SAME(TypicalQp, retryTime);

	SAME_SIZE(SendWrRsp);
	SAME(SendWrRsp, db.dbIndex);
	SAME(SendWrRsp, db.dbInfo);

	SAME_SIZE(rdma_lite_wc_v2);
	SAME(rdma_lite_wc_v2, wc.wr_id);
	SAME(rdma_lite_wc_v2, wc.status);
	SAME(rdma_lite_wc_v2, wc.opcode);
	SAME(rdma_lite_wc_v2, wc.vendor_err);
	SAME(rdma_lite_wc_v2, wc.byte_len);
	SAME(rdma_lite_wc_v2, wc.qp_num);
	SAME(rdma_lite_wc_v2, wc.wc_flags);
	SAME(rdma_lite_wc_v2, ext);
}

Test(hccp_abi, udma_structures)
{
	SAME_SIZE(ProcExtParam);
	SAME(ProcExtParam, paramInfo);
	SAME(ProcExtParam, paramLen);

	SAME_SIZE(ProcOpenArgs);
	SAME(ProcOpenArgs, procType);
	SAME(ProcOpenArgs, envParaList);
	SAME(ProcOpenArgs, envCnt);
	SAME(ProcOpenArgs, filePath);
	SAME(ProcOpenArgs, pathLen);
	SAME(ProcOpenArgs, extParamList);
	SAME(ProcOpenArgs, extParamCnt);
	SAME(ProcOpenArgs, subPid);

	SAME_SIZE(RaInfo);
	SAME(RaInfo, mode);
	SAME(RaInfo, phyId);

	SAME_SIZE(HccpDevEidInfo);
	SAME(HccpDevEidInfo, name);
	SAME(HccpDevEidInfo, type);
	SAME(HccpDevEidInfo, eidIndex);
	SAME(HccpDevEidInfo, eid.raw);

	SAME_SIZE(CtxInitCfg);
	SAME(CtxInitCfg, mode);

	SAME_SIZE(CtxInitAttr);
	SAME(CtxInitAttr, phyId);
	SAME(CtxInitAttr, ub.eidIndex);
	SAME(CtxInitAttr, ub.eid);

	SAME_SIZE(HccpTokenId);
	SAME(HccpTokenId, tokenId);

	SAME_SIZE(MemKey);
	SAME(MemKey, value);
	SAME(MemKey, size);

	SAME_SIZE(MrRegInfoT);
	SAME(MrRegInfoT, in.mem.addr);
	SAME(MrRegInfoT, in.mem.size);
	SAME(MrRegInfoT, in.ub.flags);
	SAME(MrRegInfoT, in.ub.tokenValue);
	SAME(MrRegInfoT, in.ub.tokenIdHandle);
	SAME(MrRegInfoT, out.key);

	SAME_SIZE(MrImportInfoT);
	SAME(MrImportInfoT, in.key);
	SAME(MrImportInfoT, in.ub.flags);
	SAME(MrImportInfoT, in.ub.mappingAddr);
	SAME(MrImportInfoT, in.ub.tokenValue);
	SAME(MrImportInfoT, out);

	SAME_SIZE(ChanInfoT);
	SAME(ChanInfoT, in.dataPlaneFlag);
	SAME(ChanInfoT, out);

	SAME_SIZE(CqInfoT);
	SAME(CqInfoT, in.chanHandle);
	SAME(CqInfoT, in.depth);
	SAME(CqInfoT, in.ub.userCtx);
	SAME(CqInfoT, in.ub.mode);
	SAME(CqInfoT, out);

	SAME_SIZE(QpCreateAttr);
	SAME(QpCreateAttr, scqHandle);
	SAME(QpCreateAttr, rcqHandle);
	SAME(QpCreateAttr, srqHandle);
	SAME(QpCreateAttr, sqDepth);
	SAME(QpCreateAttr, rqDepth);
	SAME(QpCreateAttr, transportMode);
	SAME(QpCreateAttr, ub.mode);
	SAME(QpCreateAttr, ub.jettyId);
	SAME(QpCreateAttr, ub.flag);
	SAME(QpCreateAttr, ub.jfsFlag);
	SAME(QpCreateAttr, ub.tokenIdHandle);
	SAME(QpCreateAttr, ub.tokenValue);
	SAME(QpCreateAttr, ub.priority);
	SAME(QpCreateAttr, ub.rnrRetry);
	SAME(QpCreateAttr, ub.errTimeout);
	SAME(QpCreateAttr, ub.extMode.sqebbNum);

	SAME_SIZE(QpKey);
	SAME(QpKey, value);
	SAME(QpKey, size);

	SAME_SIZE(QpCreateInfo);
	SAME(QpCreateInfo, key);
	SAME(QpCreateInfo, ub.uasid);
	SAME(QpCreateInfo, ub.id);

	SAME_SIZE(QpImportInfoT);
	SAME(QpImportInfoT, in.key);
	SAME(QpImportInfoT, in.ub.mode);
	SAME(QpImportInfoT, in.ub.tokenValue);
	SAME(QpImportInfoT, in.ub.policy);
	SAME(QpImportInfoT, in.ub.type);
	SAME(QpImportInfoT, in.ub.flag);
	SAME(QpImportInfoT, in.ub.expImportCfg);
	SAME(QpImportInfoT, in.ub.tpType);
	SAME(QpImportInfoT, out);

	SAME_SIZE(JettyAttr);
	SAME(JettyAttr, mask);
	SAME(JettyAttr, rxThreshold);
	SAME(JettyAttr, state);

	SAME_SIZE(WrSgeList);
	SAME(WrSgeList, addr);
	SAME(WrSgeList, len);
	SAME(WrSgeList, lmemHandle);

	SAME_SIZE(SendWrData);
	SAME(SendWrData, sges);
	SAME(SendWrData, numSge);
	SAME(SendWrData, inlineData);
	SAME(SendWrData, inlineSize);
	SAME(SendWrData, remoteAddr);
	SAME(SendWrData, rmemHandle);
	SAME(SendWrData, ub.userCtx);
	SAME(SendWrData, ub.opcode);
	SAME(SendWrData, ub.flags);
	SAME(SendWrData, ub.remQpHandle);

	SAME_SIZE(SendWrResp);
	SAME(SendWrResp, doorbellInfo.jettyId);
	SAME(SendWrResp, doorbellInfo.piVal);
}

Test(hccp_abi, udma_doorbell)
{
	const struct SendWrResp posted = {.doorbellInfo = {.funcId = 0x55,
							   .dieId = 1,
							   .rsv = 0xff,
							   .jettyId = 7,
							   .piVal = 9}};
	const rtUbDbInfo_t theirs = {.dbNum = 1,
				     .wrCqe = 2,
				     .info[3] = {.functionId = 0x55,
						 .dieId = 1,
						 .jettyId = 7,
						 .piValue = 9}};
	struct npu_rtUbDbInfo_t ours = {
		.dbNum = 1,
		.wrCqe = 2,
		.info[3] = {.jettyId = 7, .piValue = 9}};
	struct npu_SendWrResp response;

	memcpy(&response, &posted, sizeof(response));
	ours.info[3].unit = response.doorbellInfo.unit & NPU_UB_UNIT_MASK;
	cr_assert_eq(sizeof(ours), sizeof(theirs));
	cr_expect_arr_eq(&ours, &theirs, sizeof(ours));
}

/* The structures are compared above; here the vendor's stand in for ours. */
#undef NPU_CANN_TYPE
#undef NPU_RA_TYPE
#define NPU_CANN_TYPE(name) name
#define NPU_RA_TYPE(name)   struct name
#define PROTOTYPE(result, name, other, ...) \
	{#name,                             \
	 __builtin_types_compatible_p(__typeof__(name), result(__VA_ARGS__))},

Test(hccp_abi, prototypes)
{
	const struct {
		const char *name;
		int same;
	} calls[] = {
		/* clang-format off */
		NPU_RA_SERVICE_CALLS(PROTOTYPE)
		NPU_TSD_CALLS(PROTOTYPE)
		NPU_TSD_PROCESS_CALLS(PROTOTYPE)
		NPU_HCCP_RA_CALLS(PROTOTYPE)
		NPU_HCCP_TYPICAL_CALLS(PROTOTYPE)
		NPU_HCCP_RT_CALLS(PROTOTYPE)
		NPU_UDMA_RA_CALLS(PROTOTYPE)
		NPU_UDMA_RT_CALLS(PROTOTYPE)
		/* clang-format on */
	};

	for (size_t i = 0; i < sizeof(calls) / sizeof(*calls); i++)
		cr_expect(calls[i].same, "%s has another prototype",
			  calls[i].name);
}

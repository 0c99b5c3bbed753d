/* SPDX-License-Identifier: BSD-2-Clause OR GPL-2.0-only */
/*
 * The part of HCCP's C ABI that drives the 950's UB ports. Words of bit fields
 * are plain integers here, and members that stay zero are merged into spare
 * ones.
 */
#ifndef NPU_DEVICE_HCCP_UDMA_ABI_H
#define NPU_DEVICE_HCCP_UDMA_ABI_H

#include "device/hccp/abi.h"

/* clang-format off */
#define NPU_UDMA_CONSTANTS(X) \
	X(CONN_RM, 1) \
	X(JFC_MODE_USER_CTL_NORMAL, 3) \
	X(JETTY_MODE_USER_CTL_NORMAL, 3) \
	X(JETTY_STATE_SUSPENDED, 2) \
	X(JETTY_STATE_ERROR, 3) \
	X(TARGET_TYPE_JETTY, 1) \
	X(MEM_SEG_ACCESS_LOCAL_ONLY, 1) \
	X(MEM_SEG_ACCESS_READ, 2) \
	X(MEM_SEG_ACCESS_WRITE, 4) \
	X(RA_UB_OPC_WRITE, 0) \
	X(RA_UB_OPC_READ, 0x10)

/* X(name, word, the vendor's union, its field, the field's value) */
#define NPU_UDMA_FLAGS(X) \
	X(UB_CHAN_CALLER_POLLS, 1 << 0, DataPlaneCstmFlag, pollCqCstm, 1) \
	X(UB_JETTY_SHARES_JFR, 1 << 0, JettyFlag, shareJfr, 1) \
	X(UB_JFS_ERROR_SUSPENDS, 1 << 1, JfsFlag, errorSuspend, 1) \
	X(UB_JETTY_PLAIN_TOKEN, 1 << 0, ImportJettyFlag, tokenPolicy, \
	  TOKEN_POLICY_PLAIN_TEXT) \
	X(UB_SEG_PLAIN_TOKEN, 1 << 0, RegSegFlag, tokenPolicy, \
	  MEM_SEG_TOKEN_PLAIN_TEXT) \
	X(UB_SEG_ACCESS_UNIT, 1 << 5, RegSegFlag, access, 1) \
	X(UB_SEG_NOT_PINNED, 1 << 11, RegSegFlag, nonPin, 1) \
	X(UB_SEG_HAS_TOKEN_ID, 1 << 13, RegSegFlag, tokenIdValid, 1) \
	X(UB_IMPORT_ACCESS_UNIT, 1 << 1, ImportSegFlag, access, 1) \
	X(UB_WR_STRONG_ORDER, 2 << 0, JfsWrFlag, placeOrder, 2) \
	X(UB_WR_COMPLETES_IN_ORDER, 1 << 2, JfsWrFlag, compOrder, 1) \
	X(UB_WR_FENCE, 1 << 3, JfsWrFlag, fence, 1)
/* clang-format on */

#define NPU_UDMA_FLAG(name, word, ...) NPU_##name = (word),
enum {
	NPU_UDMA_CONSTANTS(NPU_CANN_ENUMERATOR)
};
enum {
	NPU_UDMA_FLAGS(NPU_UDMA_FLAG)
};

/* The vendor's headers leave this to URMA's. */
#define NPU_UB_TP_TYPE_CTP 1

struct npu_RaInfo {
	int mode;
	unsigned int phyId;
};

struct npu_HccpEid {
	_Alignas(uint64_t) uint8_t raw[16];
};

struct npu_HccpDevEidInfo {
	char name[64];
	uint32_t type;
	uint32_t eidIndex;
	struct npu_HccpEid eid;
	uint32_t spare[4];
};

struct npu_CtxInitCfg {
	int mode;
};

struct npu_CtxInitAttr {
	unsigned int phyId;
	struct {
		uint32_t eidIndex;
		struct npu_HccpEid eid;
	} ub;
	uint32_t spare[16];
};

struct npu_HccpTokenId {
	uint32_t tokenId;
};

struct npu_MemKey {
	uint8_t value[128];
	uint8_t size;
};

struct npu_MrRegInfoT {
	struct {
		struct {
			uint64_t addr;
			uint64_t size;
		} mem;
		struct {
			uint32_t flags;
			uint32_t tokenValue;
			void *tokenIdHandle;
		} ub;
		uint32_t spare[8];
	} in;
	struct {
		struct npu_MemKey key;
		uint64_t spare[6];
	} out;
};

struct npu_MrImportInfoT {
	struct {
		struct npu_MemKey key;
		struct {
			uint32_t flags;
			uint64_t mappingAddr;
			uint32_t tokenValue;
		} ub;
		uint32_t spare[4];
	} in;
	uint64_t out[3];
};

struct npu_ChanInfoT {
	struct {
		uint32_t dataPlaneFlag;
	} in;
	int out;
};

struct npu_CqInfoT {
	struct {
		void *chanHandle;
		uint32_t depth;
		struct {
			uint64_t userCtx;
			unsigned int mode;
			uint32_t spare[4];
		} ub;
	} in;
	uint64_t out[4];
};

struct npu_QpCreateAttr {
	void *scqHandle;
	void *rcqHandle;
	void *srqHandle;
	uint32_t sqDepth;
	uint32_t rqDepth;
	unsigned int transportMode;
	struct {
		unsigned int mode;
		uint32_t jettyId;
		uint32_t flag;
		uint32_t jfsFlag;
		void *tokenIdHandle;
		uint32_t tokenValue;
		uint8_t priority;
		uint8_t rnrRetry;
		uint8_t errTimeout;
		struct {
			uint64_t spare[3];
			uint32_t sqebbNum;
		} extMode;
	} ub;
	uint32_t spare[16];
};

struct npu_QpKey {
	uint8_t value[64];
	uint8_t size;
};

struct npu_QpCreateInfo {
	struct npu_QpKey key;
	struct {
		uint32_t uasid;
		uint32_t id;
		uint64_t spare[5];
	} ub;
	uint64_t spare[9];
};

struct npu_QpImportInfoT {
	struct {
		struct npu_QpKey key;
		struct {
			unsigned int mode;
			uint32_t tokenValue;
			unsigned int policy;
			unsigned int type;
			uint32_t flag;
			uint64_t expImportCfg[12];
			uint32_t tpType;
		} ub;
		uint32_t spare[7];
	} in;
	uint64_t out[6];
};

struct npu_JettyAttr {
	uint32_t mask;
	uint32_t rxThreshold;
	unsigned int state;
	uint32_t spare[2];
};

struct npu_WrSgeList {
	uint64_t addr;
	uint32_t len;
	void *lmemHandle;
};

struct npu_SendWrData {
	struct npu_WrSgeList *sges;
	uint32_t numSge;
	uint8_t *inlineData;
	uint32_t inlineSize;
	uint64_t remoteAddr;
	void *rmemHandle;
	struct {
		uint64_t userCtx;
		unsigned int opcode;
		uint32_t flags;
		void *remQpHandle;
		uint64_t spare[4];
	} ub;
	uint32_t spare[17];
};

/* unit holds the function's and the die's id, alike in these two. */
struct npu_SendWrResp {
	struct {
		uint16_t unit;
		uint16_t jettyId;
		uint16_t piVal;
	} doorbellInfo;
	uint64_t spare[47];
};

struct npu_rtUbDbInfo_t {
	uint8_t dbNum;
	uint8_t wrCqe;
	struct {
		uint16_t unit;
		uint16_t jettyId;
		uint16_t piValue;
	} info[4];
};

#define NPU_UB_UNIT_MASK 0xff

/* clang-format off */
#define NPU_UDMA_RA_CALLS(X) \
	X(int, RaGetDevEidInfoNum, ra_get_dev_eid_info_num, \
	  NPU_RA_TYPE(RaInfo), unsigned int *) \
	X(int, RaGetDevEidInfoList, ra_get_dev_eid_info_list, \
	  NPU_RA_TYPE(RaInfo), NPU_RA_TYPE(HccpDevEidInfo) *, unsigned int *) \
	X(int, RaCtxInit, ra_ctx_init, NPU_RA_TYPE(CtxInitCfg) *, \
	  NPU_RA_TYPE(CtxInitAttr) *, void **) \
	X(int, RaCtxDeinit, ra_ctx_deinit, void *) \
	X(int, RaCtxTokenIdAlloc, ra_ctx_token_id_alloc, void *, \
	  NPU_RA_TYPE(HccpTokenId) *, void **) \
	X(int, RaCtxTokenIdFree, ra_ctx_token_id_free, void *, void *) \
	X(int, RaCtxCqCreate, ra_ctx_cq_create, void *, \
	  NPU_RA_TYPE(CqInfoT) *, void **) \
	X(int, RaCtxCqDestroy, ra_ctx_cq_destroy, void *, void *) \
	\
	X(int, RaCtxQpCreate, ra_ctx_qp_create, void *, \
	  NPU_RA_TYPE(QpCreateAttr) *, NPU_RA_TYPE(QpCreateInfo) *, void **) \
	X(int, RaCtxQpDestroy, ra_ctx_qp_destroy, void *) \
	X(int, RaCtxQpImport, ra_ctx_qp_import, void *, \
	  NPU_RA_TYPE(QpImportInfoT) *, void **) \
	X(int, RaCtxQpUnimport, ra_ctx_qp_unimport, void *, void *) \
	\
	X(int, RaCtxLmemRegister, ra_ctx_lmem_register, void *, \
	  NPU_RA_TYPE(MrRegInfoT) *, void **) \
	X(int, RaCtxLmemUnregister, ra_ctx_lmem_unregister, void *, void *) \
	X(int, RaCtxRmemImport, ra_ctx_rmem_import, void *, \
	  NPU_RA_TYPE(MrImportInfoT) *, void **) \
	X(int, RaCtxRmemUnimport, ra_ctx_rmem_unimport, void *, void *) \
	X(int, RaBatchSendWr, ra_batch_send_wr, void *, \
	  NPU_RA_TYPE(SendWrData) *, NPU_RA_TYPE(SendWrResp) *, unsigned int, \
	  unsigned int *) \
	X(int, RaCtxUpdateCi, ra_ctx_update_ci, void *, uint16_t) \
	\
	X(int, RaCtxChanCreate, ra_ctx_chan_create, void *, \
	  NPU_RA_TYPE(ChanInfoT) *, void **) \
	X(int, RaCtxChanDestroy, ra_ctx_chan_destroy, void *, void *) \
	X(int, RaCtxQpQueryBatch, ra_ctx_qp_query_batch, void **, \
	  NPU_RA_TYPE(JettyAttr) *, unsigned int *)

#define NPU_UDMA_RT_CALLS(X) \
	X(int, rtUbDbSend, rtUbDbSend, NPU_CANN_TYPE(rtUbDbInfo_t) *, void *)
/* clang-format on */

#endif /* NPU_DEVICE_HCCP_UDMA_ABI_H */

/* SPDX-License-Identifier: BSD-2-Clause OR GPL-2.0-only */
/*
 * The part of HCCP's C ABI that drives the RoCE port of A2 and A3, and what the
 * 950 has in common with it. As in ascend/abi.h, "configure --with-cann" holds
 * each declaration against the vendor's headers.
 */
#ifndef NPU_DEVICE_HCCP_ABI_H
#define NPU_DEVICE_HCCP_ABI_H

#include "device/ascend/abi.h"
#include <netinet/in.h>
#include <stdbool.h>
#include <sys/types.h>

/* clang-format off */
#define NPU_HCCP_CONSTANTS(X) \
	X(NETWORK_OFFLINE, 1) \
	X(NOTIFY, 1) \
	X(HDC_SERVICE_TYPE_RDMA, 6) \
	X(TSD_SUB_PROC_HCCP, 0) \
	X(HDC_SERVICE_TYPE_RDMA_V2, 18) \
	X(TSD_CAPABILITY_MUTIPLE_HCCP, 6) \
	X(HCCP_EAGAIN, 128001) \
	X(SOCK_CONN_TAG_SIZE, 192) \
	X(SOCK_EAGAIN, 128201) \
	X(SOCK_EADDRINUSE, 128205) \
	X(HCCP_RDMA_OP_MODE_EXT, 4) \
	X(RA_ACCESS_LOCAL_WRITE, 1) \
	X(RA_ACCESS_REMOTE_WRITE, 2) \
	X(RA_ACCESS_REMOTE_READ, 4) \
	X(RA_WR_RDMA_WRITE, 0) \
	X(RA_WR_RDMA_READ, 4) \
	X(RA_SEND_FENCE, 1) \
	X(RA_SEND_SIGNALED, 2) \
	X(RDMA_LITE_WC_LOC_PROT_ERR, 4) \
	X(RDMA_LITE_WC_WR_FLUSH_ERR, 5) \
	X(RDMA_LITE_WC_REM_ACCESS_ERR, 10) \
	X(RDMA_LITE_WC_RETRY_EXC_ERR, 12)
/* clang-format on */

enum {
	NPU_HCCP_CONSTANTS(NPU_CANN_ENUMERATOR)
};

/* The public headers give these no names. */
enum {
	NPU_RA_ALREADY_INITIALISED = 328002,

	NPU_RA_SERVER = 0,
	NPU_RA_CLIENT = 1,

	/* Of a socket or a queue pair. */
	NPU_RA_UNCONNECTED = 0,
	NPU_RA_CONNECTED = 1,
	NPU_RA_CONNECTING = 3,
};

/* The vendor's structure with that tag, as declared below. */
#define NPU_RA_TYPE(name) struct npu_##name

union npu_HccpIpAddr {
	struct in_addr addr;
	struct in6_addr addr6;
};

struct npu_ProcExtParam {
	const char *paramInfo;
	uint64_t paramLen;
};

struct npu_ProcOpenArgs {
	unsigned int procType;
	void *envParaList;
	uint64_t envCnt;
	const char *filePath;
	uint64_t pathLen;
	struct npu_ProcExtParam *extParamList;
	uint64_t extParamCnt;
	pid_t *subPid;
};

struct npu_RaInitConfig {
	unsigned int phyId;
	unsigned int nicPosition;
	int hdcType;
	bool enableHdcAsync;
};

struct npu_RaGetIfattr {
	unsigned int phyId;
	unsigned int nicPosition;
	bool isAll;
};

struct npu_InterfaceInfo {
	int family;
	int scopeId;
	struct {
		union npu_HccpIpAddr ip;
		struct in_addr mask;
	} ifaddr;
	char ifname[256];
};

struct npu_rdev {
	unsigned int phyId;
	int family;
	union npu_HccpIpAddr localIp;
};

struct npu_RdevInitInfo {
	int mode;
	unsigned int notifyType;
	bool enabled910aLite;
	bool disabledLiteThread;
	bool enabled2mbLite;
};

struct npu_SocketListenInfoT {
	void *socketHandle;
	unsigned int port;
	unsigned int phase;
	unsigned int err;
};

struct npu_SocketWlistInfoT {
	union npu_HccpIpAddr remoteIp;
	unsigned int connLimit;
	char tag[NPU_SOCK_CONN_TAG_SIZE];
};

struct npu_SocketConnectInfoT {
	void *socketHandle;
	union npu_HccpIpAddr remoteIp;
	unsigned int port;
	char tag[NPU_SOCK_CONN_TAG_SIZE];
};

struct npu_SocketInfoT {
	void *socketHandle;
	void *fdHandle;
	union npu_HccpIpAddr remoteIp;
	int status;
	char tag[NPU_SOCK_CONN_TAG_SIZE];
};

struct npu_SocketCloseInfoT {
	void *socketHandle;
	void *fdHandle;
	int disuseLinger;
};

struct npu_MrInfoT {
	void *addr;
	unsigned long long size;
	int access;
	unsigned int lkey;
	unsigned int rkey;
};

struct npu_SgList {
	uint64_t addr;
	uint32_t len;
	uint32_t lkey;
};

struct npu_SendWrV2 {
	uint64_t wrId;
	struct npu_SgList *bufList;
	uint16_t bufNum;
	uint64_t dstAddr;
	uint32_t rkey;
	uint32_t op;
	int sendFlag;
	uint32_t ext[2];
};

struct npu_SendWrRsp {
	struct {
		unsigned int dbIndex;
		unsigned long dbInfo;
	} db;
};

struct npu_rdma_lite_wc_v2 {
	struct {
		uint64_t wr_id;
		unsigned int status;
		unsigned int opcode;
		uint32_t vendor_err;
		uint32_t byte_len;
		uint32_t qp_num;
		uint32_t wc_flags;
	} wc;
	uint32_t ext[5];
};

struct npu_TypicalQp {
	uint32_t qpn;
	uint32_t psn;
	uint32_t gidIdx;
	uint32_t resv1;
	uint8_t gid[16];
	uint32_t tc;
	uint32_t sl;
	uint32_t retryCnt;
	uint32_t retryTime;
	int version;
	uint32_t reserved[33];
};

/* X(result, name, the other spelling, parameters), a list for each library. */
/* clang-format off */
#define NPU_RA_SERVICE_CALLS(X) \
	X(int, RaInit, ra_init, NPU_RA_TYPE(RaInitConfig) *) \
	X(int, RaDeinit, ra_deinit, NPU_RA_TYPE(RaInitConfig) *) \
	X(int, RaGetIfnum, ra_get_ifnum, NPU_RA_TYPE(RaGetIfattr) *, \
	  unsigned int *)

#define NPU_TSD_CALLS(X) \
	X(uint32_t, TsdOpen, tsd_open, uint32_t, uint32_t)

/* These are optional. */
#define NPU_TSD_PROCESS_CALLS(X) \
	X(uint32_t, TsdCapabilityGet, tsd_capability_get, uint32_t, int32_t, \
	  uint64_t) \
	X(uint32_t, TsdProcessOpen, tsd_process_open, uint32_t, \
	  NPU_RA_TYPE(ProcOpenArgs) *) \
	X(uint32_t, TsdProcessClose, tsd_process_close, uint32_t, pid_t)

#define NPU_HCCP_RA_CALLS(X) \
	X(int, RaGetIfaddrs, ra_get_ifaddrs, NPU_RA_TYPE(RaGetIfattr) *, \
	  NPU_RA_TYPE(InterfaceInfo) *, unsigned int *) \
	X(int, RaRdevGetHandle, ra_rdev_get_handle, unsigned int, void **) \
	X(int, RaRdevInitV2, ra_rdev_init_v2, NPU_RA_TYPE(RdevInitInfo), \
	  NPU_RA_TYPE(rdev), void **) \
	X(int, RaRdevGetSupportLite, ra_rdev_get_support_lite, void *, int *) \
	X(int, RaRdevDeinit, ra_rdev_deinit, void *, unsigned int) \
	\
	X(int, RaSocketInit, ra_socket_init, int, NPU_RA_TYPE(rdev), void **) \
	X(int, RaSocketDeinit, ra_socket_deinit, void *) \
	X(int, RaSocketListenStart, ra_socket_listen_start, \
	  NPU_RA_TYPE(SocketListenInfoT) *, unsigned int) \
	X(int, RaSocketListenStop, ra_socket_listen_stop, \
	  NPU_RA_TYPE(SocketListenInfoT) *, unsigned int) \
	X(int, RaSocketWhiteListAdd, ra_socket_white_list_add, void *, \
	  NPU_RA_TYPE(SocketWlistInfoT) *, unsigned int) \
	X(int, RaSocketWhiteListDel, ra_socket_white_list_del, void *, \
	  NPU_RA_TYPE(SocketWlistInfoT) *, unsigned int) \
	X(int, RaSocketBatchConnect, ra_socket_batch_connect, \
	  NPU_RA_TYPE(SocketConnectInfoT) *, unsigned int) \
	X(int, RaSocketBatchAbort, ra_socket_batch_abort, \
	  NPU_RA_TYPE(SocketConnectInfoT) *, unsigned int) \
	X(int, RaGetSockets, ra_get_sockets, unsigned int, \
	  NPU_RA_TYPE(SocketInfoT) *, unsigned int, unsigned int *) \
	X(int, RaSocketBatchClose, ra_socket_batch_close, \
	  NPU_RA_TYPE(SocketCloseInfoT) *, unsigned int) \
	\
	X(int, RaRegisterMr, ra_register_mr, const void *, \
	  NPU_RA_TYPE(MrInfoT) *, void **) \
	X(int, RaDeregisterMr, ra_deregister_mr, const void *, void *) \
	X(int, RaQpCreate, ra_qp_create, void *, int, int, void **) \
	X(int, RaQpConnectAsync, ra_qp_connect_async, void *, const void *) \
	X(int, RaGetQpStatus, ra_get_qp_status, void *, int *) \
	X(int, RaQpDestroy, ra_qp_destroy, void *) \
	X(int, RaSendWrV2, ra_send_wr_v2, void *, NPU_RA_TYPE(SendWrV2) *, \
	  NPU_RA_TYPE(SendWrRsp) *) \
	X(int, RaPollCq, ra_poll_cq, void *, bool, unsigned int, void *)

/* Only "fi_npu check" tries these. */
#define NPU_HCCP_TYPICAL_CALLS(X) \
	X(int, RaTypicalQpCreate, ra_typical_qp_create, void *, int, int, \
	  NPU_RA_TYPE(TypicalQp) *, void **) \
	X(int, RaTypicalQpModify, ra_typical_qp_modify, void *, \
	  NPU_RA_TYPE(TypicalQp) *, NPU_RA_TYPE(TypicalQp) *)

#define NPU_HCCP_RT_CALLS(X) \
	X(int, rtRDMADBSend, rtRDMADBSend, uint32_t, uint64_t, void *)
/* clang-format on */

#define NPU_RA_POINTER(result, name, other, ...) result (*name)(__VA_ARGS__);

struct npu_hccp_typical {
	NPU_HCCP_TYPICAL_CALLS(NPU_RA_POINTER)
};

#endif /* NPU_DEVICE_HCCP_ABI_H */

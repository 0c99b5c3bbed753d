/* SPDX-License-Identifier: BSD-2-Clause OR GPL-2.0-only */
/*
 * The part of HCCP's C ABI that the emulator implements: the NPU's own RoCE
 * and UDMA ports. The layouts are the vendor's; the names are not.
 */
#ifndef NPU_SIM_HCCP_H
#define NPU_SIM_HCCP_H

#include <netinet/in.h>
#include <stdbool.h>
#include <stdint.h>

#ifdef __cplusplus
extern "C" {
#endif

/* An error is the sum of a cause and the module that reports it. */
enum {
	RA_IN_INIT = 0,
	RA_IN_RDMA = 100,
	RA_IN_SOCKET = 200,
	RA_IN_OTHER = 300,

	RA_DENIED = 128000,
	RA_BUSY = 128001,
	RA_INVALID = 128003,
	RA_ADDRESS_IN_USE = 128005,
	RA_NO_DEVICE = 228002,
	RA_FULL = 328000,
	RA_EXISTS = 328002,
	RA_WRONG_ADDRESS = 328008,
	RA_DRIVER_FAILED = 528001,
	RA_UNSUPPORTED = 528002,
};

enum {
	RA_NIC_ON_DEVICE = 1,
	RA_NOTIFY = 1,
	RA_SERVICE = 6,
	RA_SERVICE_V2 = 18,
	TSD_FAILED = 1,
	TSD_HAS_SERVICE_PER_PROCESS = 6,
};

struct tsd_parameter {
	const char *text;
	uint64_t len;
};

struct tsd_process {
	int type; /* 0 is HCCP */
	void *variables;
	uint64_t variable_count;
	const char *path;
	uint64_t path_len;
	struct tsd_parameter *parameters;
	uint64_t parameter_count;
	int32_t *pid;
};

struct ra_config {
	uint32_t phy, position;
	int service;
	bool async;
};

/* RoCE */

enum {
	RA_SERVER = 0,
	RA_CLIENT = 1,
	RA_TAG_SIZE = 192,

	RA_STATUS_NONE = 0,
	RA_STATUS_UP = 1,
	RA_STATUS_PENDING = 3,

	RA_QP_OP = 2,
	RA_QP_OP_EXT = 4,

	RA_LOCAL_WRITE = 1 << 0,
	RA_REMOTE_WRITE = 1 << 1,
	RA_REMOTE_READ = 1 << 2,

	RA_WRITE = 0,
	RA_READ = 4,
	RA_FENCE = 1 << 0,
	RA_SIGNALED = 1 << 1,

	RA_WC_WRITE = 1,
	RA_WC_READ = 2,
	RA_WC_LOCAL_PROTECTION = 4,
	RA_WC_FLUSHED = 5,
	RA_WC_REMOTE_ACCESS = 10,
	RA_WC_RETRIES_EXCEEDED = 12,
};

union ra_ip {
	struct in_addr v4;
	struct in6_addr v6;
};

struct ra_interface_query {
	uint32_t phy, position;
	bool all;
};

struct ra_interface {
	int family, scope;
	union ra_ip ip;
	struct in_addr mask;
	char name[256];
};

struct ra_port {
	uint32_t phy;
	int family;
	union ra_ip ip;
};

struct ra_port_options {
	int position;
	uint32_t notify;
	bool lite_910a, no_lite_thread, lite_2mb;
};

struct ra_listen {
	void *socket;
	uint32_t port, phase, error;
};

struct ra_allow {
	union ra_ip ip;
	uint32_t limit;
	char tag[RA_TAG_SIZE];
};

struct ra_connect {
	void *socket;
	union ra_ip ip;
	uint32_t port;
	char tag[RA_TAG_SIZE];
};

struct ra_connection {
	void *socket, *link;
	union ra_ip ip;
	int status;
	char tag[RA_TAG_SIZE];
};

struct ra_close {
	void *socket, *link;
	int no_linger;
};

struct ra_mr {
	void *addr;
	uint64_t size;
	int access;
	uint32_t lkey, rkey;
};

struct ra_qp_name {
	uint32_t qpn, psn, gid_index, pad;
	uint8_t gid[16];
	uint32_t traffic_class, service_level, retry_count, retry_time;
	int version;
	uint32_t reserved[33];
};

struct ra_sge {
	uint64_t addr;
	uint32_t len, lkey;
};

struct ra_wr {
	uint64_t id;
	struct ra_sge *sges;
	uint16_t sge_count;
	uint64_t remote_addr;
	uint32_t rkey, opcode;
	int flags;
	uint32_t extra[2];
};

struct ra_doorbell {
	uint32_t index;
	uint64_t info;
};

struct ra_wc {
	uint64_t id;
	uint32_t status, opcode, vendor_error, len, qpn, flags;
	uint32_t reserved[5];
};

struct ra_qp_error {
	uint32_t status, qpn;
	int64_t time[2];
};

/* UDMA */

enum {
	UB_RELIABLE_MESSAGE = 1,
	UB_RELIABLE_CONNECTION = 2,
	UB_CQ_POLLED_BY_SCHEDULER = 1,
	UB_USER_CONTROLLED = 3, /* a mode of both CQs and jetties */
	UB_SUSPEND_ON_ERROR = 1 << 1,
	UB_JETTY_READY = 1,
	UB_JETTY_SUSPENDED = 2,

	UB_TOKEN_POLICY = 7,
	UB_ACCESS_SHIFT = 5,
	UB_NOT_PINNED = 1 << 11,
	UB_TOKEN_ID_VALID = 1 << 13,
	UB_LOCAL_ONLY = 1 << 0,
	UB_MAY_READ = 1 << 1,
	UB_MAY_WRITE = 1 << 2,

	UB_WRITE = 0,
	UB_WRITE_NOTIFY = 2,
	UB_READ = 0x10,
	UB_NOP = 0x51,

	UB_PLACE_ORDER = 3,
	UB_STRONG_ORDER = 2,
	UB_FENCE = 1 << 3,
	UB_COMPLETE = 1 << 5,
	UB_INLINE = 1 << 6,
};

struct ub_device {
	int position;
	uint32_t phy;
};

struct ub_eid {
	uint64_t words[2];
};

struct ub_eid_info {
	char name[64];
	uint32_t type, index;
	struct ub_eid eid;
	uint32_t die, chip, function, features;
};

struct ub_context_attr {
	uint32_t phy, pad, eid_index, pad2;
	struct ub_eid eid;
	uint32_t reserved[16];
};

struct ub_limits {
	uint32_t sq_depth, rq_depth, sq_sges, rq_sges;
	uint32_t inline_size, remote_sges, die, chip, function;
	uint32_t transports[37];
	uint32_t read_size, write_size;
	uint64_t message_size;
	uint32_t reserved[12];
};

struct ub_memory_key {
	uint8_t bytes[128], size;
};

struct ub_registration {
	uint64_t addr, size;
	uint32_t flags, token;
	void *token_id_handle;
	uint32_t reserved[8];

	struct ub_memory_key key;
	uint32_t pad, token_id;
	uint64_t segment;
	uint32_t reserved2[8];
};

struct ub_memory_import {
	struct ub_memory_key key;
	uint32_t pad, flags;
	uint64_t map_at;
	uint32_t token, pad2, reserved[4];

	uint64_t segment;
	uint32_t reserved2[4];
};

struct ub_channel {
	uint32_t flags;
	int fd;
};

struct ub_cq {
	void *channel;
	uint32_t depth;
	uint64_t user;
	uint32_t mode, event_queue, flags, ccu[3];

	uint64_t va;
	uint32_t id, entry_size;
	uint64_t buffer, doorbell;
};

struct ub_jetty_attr {
	void *send_cq, *receive_cq, *shared_queue;
	uint32_t sq_depth, rq_depth, transport, pad;
	uint32_t mode, id, flags, send_flags;
	void *token_id_handle;
	uint32_t token;
	uint8_t priority, rnr_retry, timeout;
	uint64_t own_queue[2];
	bool relative_index;
	uint32_t own_flags, blocks, pad2;
	uint32_t reserved[16];
};

struct ub_jetty_key {
	uint8_t bytes[64], size;
};

struct ub_jetty_info {
	struct ub_jetty_key key;
	uint32_t pad, address_space, id;
	uint64_t queue, block_size, doorbell;
	uint32_t doorbell_token, shared_len;
	uint64_t shared, va;
	uint32_t reserved[16];
};

struct ub_jetty_import {
	struct ub_jetty_key key;
	uint32_t pad, mode, token, policy, type, flags;
	uint64_t explicit_path[12];
	uint32_t path_type, pad2, reserved[7];

	uint64_t target;
	uint32_t path, pad3, reserved2[8];
};

struct ub_jetty_state {
	uint32_t mask, threshold, state, reserved[2];
};

struct ub_sge {
	uint64_t addr;
	uint32_t len;
	void *memory;
};

struct ub_wr {
	struct ub_sge *sges;
	uint32_t sge_count;
	uint8_t *inline_data;
	uint32_t inline_size;
	uint64_t remote_addr;
	void *remote_memory;
	uint64_t user;
	uint32_t opcode, flags;
	void *remote_jetty;
	uint64_t notify_data, notify_addr;
	void *notify_memory;
	bool reduce;
	uint8_t reduce_op, reduce_type, pad[5];
	uint32_t immediate, reserved[16];
};

struct ub_posted {
	/* @place holds the function in 7 bits, then the die in one. */
	uint16_t place, jetty, index;
	uint8_t direct[128];
	uint16_t direct_size;
	uint64_t reserved[31];
};

/* What tests ask of the network. As those of npu_sim.h, for one process. */

/* It decides what the device calls its RoCE port. */
enum npu_sim_board {
	NPU_SIM_SERVER_BOARD, /* "eth" and the physical id */
	NPU_SIM_PCIE_CARD, /* "eth0" */
	NPU_SIM_BONDED_DIES, /* "bond" and the physical id */
};

void npu_sim_set_board(enum npu_sim_board board);

/* The service is too busy for so many of the next calls of RaInit. */
void npu_sim_set_busy(uint64_t calls);

/*
 * HCCL starts on a device, named by user id. It returns RA_EXISTS, as HCCL
 * fails, if the process has a session with the device's service already.
 */
int npu_sim_start_hccl(int32_t device);

#define NPU_SIM_NET_CALL(name, old_name, flags, params, args) int name params;
#include "npu_sim_ra_calls.h"
#include "npu_sim_tsd_calls.h"
#undef NPU_SIM_NET_CALL

#ifdef __cplusplus
}
#endif

#endif

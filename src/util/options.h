/* SPDX-License-Identifier: BSD-2-Clause OR GPL-2.0-only */
/* The FI_NPU_* variables, parsed and checked. */
#ifndef NPU_UTIL_OPTIONS_H
#define NPU_UTIL_OPTIONS_H

#include "util/base.h"
#include <net/if.h>

/* Everything that carries data: the links, then the engines. */
enum npu_path {
	NPU_PATH_RING,
	NPU_PATH_SOCKET,
	NPU_PATH_VERBS,
	NPU_PATH_MTE,
	NPU_PATH_CMA,
	NPU_PATH_SDMA,
	NPU_PATH_ROCE,
	NPU_PATH_HCCP,
	NPU_PATH_UDMA,
	NPU_PATH_COUNT
};

enum npu_feature {
	NPU_FEATURE_HCCP,
	NPU_FEATURE_UDMA,
	NPU_FEATURE_ADOPT,
};

enum npu_backend_choice {
	NPU_BACKEND_AUTO,
	NPU_BACKEND_HOST,
	NPU_BACKEND_ASCEND,
};

enum npu_atomics_choice {
	NPU_ATOMICS_SAFE,
	NPU_ATOMICS_ENGINE,
};

/* Leaves room in sockaddr_un for the longest socket name. */
#define NPU_SOCKET_DIR_MAX 72

struct npu_options {
	unsigned int backend; /* enum npu_backend_choice */
	unsigned int atomics; /* enum npu_atomics_choice */
	unsigned int disabled; /* a bit for each enum npu_path */
	unsigned int enabled; /* a bit for each enum npu_feature */
	unsigned int stats;
	unsigned int ipc_pid_check;
	size_t unexpected_limit;
	size_t timeout; /* seconds for which another host may be silent */
	size_t port_low; /* the TCP ports to listen on; both 0 for any */
	size_t port_high;
	char iface[256];
	char socket_dir[NPU_SOCKET_DIR_MAX];
	char rdma_port[72];
	size_t rdma_gid_index; /* SIZE_MAX: choose one */
	size_t rdma_traffic_class;
	size_t udma_eid;
};

extern const char *const npu_path_names[NPU_PATH_COUNT + 1];

/* Makes the variables known to libfabric; once, before any npu_options_read. */
void npu_options_define(void);
/* -FI_EINVAL, and a log line naming the variable, for a senseless value. */
int npu_options_read(struct npu_options *options);

struct npu_complaint {
	char text[512];
};

/* The same, with that line in *complaint instead of the log. */
int npu_options_parse(struct npu_options *options,
		      struct npu_complaint *complaint);
/* Whether an entry of the environment, NAME=value, is one of the variables. */
bool npu_options_include(const char *entry);

static inline bool npu_path_allowed(const struct npu_options *options,
				    enum npu_path path)
{
	return !(options->disabled & 1U << path);
}

static inline bool npu_feature_enabled(const struct npu_options *options,
				       enum npu_feature feature)
{
	return options->enabled & 1U << feature;
}

#endif /* NPU_UTIL_OPTIONS_H */

/* SPDX-License-Identifier: BSD-2-Clause OR GPL-2.0-only */
/* The ways to share memory between processes, and the state behind ipc.h. */
#ifndef NPU_IPC_METHOD_H
#define NPU_IPC_METHOD_H

#include "ipc/ipc.h"
#include "util/hash.h"
#include "util/list.h"

/*
 * Drivers keep exports and imports by process, so the domains of a process
 * share this, and it outlives them. Its lock covers every structure here, and
 * every call of a method.
 */
struct npu_ipc_process {
	pthread_mutex_t lock;
	uint64_t token; /* npu_ipc_name.process */
	uint64_t last_id;
	struct npu_hash exports; /* by id */
	struct npu_hash handles; /* the VMM handles that have been exported */
	struct npu_hash mappings; /* by a hash of the name */
};

struct npu_ipc {
	struct npu_device *device;
	struct npu_ipc_process *process;
	struct npu_list exports;
	struct npu_list opens;
	struct npu_hash opens_by_name;
};

struct npu_export {
	struct npu_ipc_name name;
	struct npu_ipc_range range;
	bool check_pid;
	void *state; /* the method's */

	struct npu_ipc *ipc;
	struct npu_hash_node by_id;
	struct npu_list entry;
	struct npu_ipc_peer *trusted;
	size_t trusted_count;
	/* Other names for the same memory that end with this one; or 0. */
	uint64_t fallback_id;
	uint64_t twin_id;
};

/* Where a physical handle is to be mapped. Without a space, anywhere. */
struct npu_ipc_place {
	struct npu_ipc_space *space;
	size_t offset;
};

/* A name's memory in this process. */
struct npu_ipc_mapping {
	struct npu_ipc_name name;
	void *ptr;
	void *state; /* the method's */
	struct npu_ipc_place place;

	struct npu_hash_node by_name;
	unsigned int users;
	uint8_t physical; /* the device that it is mapped for */
	bool imported; /* otherwise ptr is the owner's own address */
};

/* trust, is_mapped, destroy and extend are optional. */
struct npu_ipc_method {
	const char *label;
	enum npu_memory memory;
	/* Fills in name.key. */
	int (*export)(struct npu_device *device, struct npu_export *export);
	int (*trust)(struct npu_device *device, struct npu_export *export,
		     const struct npu_ipc_peer *peers, size_t count);
	/* Whether the application still has the exported memory mapped. */
	bool (*is_mapped)(struct npu_device *device, struct npu_export *export);
	void (*destroy)(struct npu_device *device, struct npu_export *export);
	/* Sets ptr. */
	int (*import)(struct npu_device *device,
		      struct npu_ipc_mapping *mapping, int fd);
	/* Makes a mapping usable by another device of the process. */
	int (*extend)(struct npu_device *device,
		      struct npu_ipc_mapping *mapping);
	void (*unimport)(struct npu_device *device,
			 struct npu_ipc_mapping *mapping);
};

extern const struct npu_ipc_method *const npu_ipc_methods[NPU_IPC_METHOD_COUNT];
extern const struct npu_ipc_method npu_ipc_file_method;
extern const struct npu_ipc_method npu_ipc_key_method;
extern const struct npu_ipc_method npu_ipc_fabric_method;
extern const struct npu_ipc_method npu_ipc_vmm_method;

/* Logs the cause, and returns -FI_EINVAL. */
int npu_ipc_refuse(const char *cause);

/* The caller of these holds the lock. */
struct npu_export *npu_export_find(struct npu_ipc_process *process,
				   const struct npu_ipc_name *name);
void npu_ipc_destroy_all(struct npu_ipc *ipc);
void npu_ipc_close_all(struct npu_ipc *ipc);

#endif /* NPU_IPC_METHOD_H */

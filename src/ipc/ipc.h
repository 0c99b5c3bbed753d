/* SPDX-License-Identifier: BSD-2-Clause OR GPL-2.0-only */
/*
 * Named memory, host and device alike. The owner exports a range under a name
 * and says whom it trusts; the name travels by any means; a trusted process
 * opens it. Every call is safe on any thread.
 */
#ifndef NPU_IPC_IPC_H
#define NPU_IPC_IPC_H

#include "device/device.h"

#define NPU_IPC_VERSION 2

/* Flag of npu_ipc_export: anyone who has the name may open it. */
#define NPU_IPC_NO_PID_CHECK (1U << 0)
/* Flag of npu_ipc_open: first let our device access the owner's. */
#define NPU_IPC_PEER_ACCESS (1U << 0)

/* npu_ipc_name.method, in the order in which an export tries them. */
enum npu_ipc_method_id {
	NPU_IPC_FILE,
	NPU_IPC_KEY,
	NPU_IPC_FABRIC,
	NPU_IPC_VMM,
	NPU_IPC_METHOD_COUNT
};

struct npu_ipc_range {
	void *addr;
	size_t len;
	enum npu_memory memory;
	/* Host memory is part of this file. It stays open until destroy. */
	int fd;
	uint64_t file_offset;
	/* If set, device memory is all of this physical handle, which lasts
	 * until destroy. */
	void *handle;
};

/* A reservation of device addresses. It lasts while anything is open in it. */
struct npu_ipc_space {
	char *base;
	atomic_uint users;
};

/* Plain bytes, for sending to other processes. */
struct npu_ipc_name {
	uint8_t version;
	uint8_t memory; /* enum npu_memory */
	uint8_t method;
	uint8_t physical; /* the owner's device */
	int32_t logical; /* that device's id in the owner's container, or -1 */
	uint64_t process; /* random; tells an importer that it is the owner */
	uint64_t id; /* never reused by that process */
	uint64_t addr; /* in the owner */
	uint64_t len;
	uint64_t file_offset;
	uint8_t key[128]; /* the driver's; never parsed */
	struct npu_device_id owner;
};

/* A process, as the driver sees it. */
struct npu_ipc_peer {
	int32_t pid; /* for device memory, the bare tgid */
	uint32_t sdid;
	uint32_t other_server; /* reached through the super-pod, by sdid */
	uint32_t physical;
	/* It has failed to open names of the methods before this one. */
	uint32_t first_method;
};

struct npu_ipc;

int npu_ipc_init(struct npu_device *device, struct npu_ipc **ipc);
/* Closes and destroys whatever is left. */
void npu_ipc_fini(struct npu_ipc *ipc);
/* What an owner needs in order to trust this process. */
void npu_ipc_self(struct npu_ipc *ipc, struct npu_ipc_peer *self);

/* The exportable device allocation or block in which a range starts, which may
 * end before the range does; -FI_EOPNOTSUPP if there is none. */
int npu_ipc_extent(struct npu_ipc *ipc, const void *addr, size_t len,
		   struct npu_ipc_range *range);

int npu_ipc_export(struct npu_ipc *ipc, const struct npu_ipc_range *range,
		   unsigned int flags, struct npu_ipc_name *name);
/* Adds to the trust list, and lets those peers' devices access ours. */
int npu_ipc_trust(struct npu_ipc *ipc, const struct npu_ipc_name *name,
		  const struct npu_ipc_peer *peers, size_t count);
/*
 * Trusts one peer, and gives the name to send it. That is the same name, unless
 * the peer's process has it for another device: a process can open a name of
 * device memory for one device only. The other name is destroyed with the
 * first.
 */
int npu_ipc_offer(struct npu_ipc *ipc, const struct npu_ipc_name *name,
		  const struct npu_ipc_peer *peer,
		  struct npu_ipc_name *offered);
/*
 * The descriptor to send along with the name: borrowed, and -1 for device
 * memory. -FI_EACCES if the peer is not trusted.
 */
int npu_ipc_grant(struct npu_ipc *ipc, const struct npu_ipc_name *name,
		  const struct npu_ipc_peer *peer, int *fd);
/* Empties the trust list of host memory. Descriptors that were granted stay
 * good. */
void npu_ipc_distrust(struct npu_ipc *ipc, const struct npu_ipc_name *name);
/* False if the application has since mapped other memory at its address. */
bool npu_ipc_is_current(struct npu_ipc *ipc, const struct npu_ipc_name *name);
int npu_ipc_destroy(struct npu_ipc *ipc, const struct npu_ipc_name *name);
/*
 * For a peer that could not open a name: a name for the same memory by the next
 * method, or -FI_EOPNOTSUPP. It trusts whom the first trusts now, and is
 * destroyed with it. Asking again gives the same name.
 */
int npu_ipc_fallback(struct npu_ipc *ipc, const struct npu_ipc_name *name,
		     struct npu_ipc_name *other);

/* Opening a name again returns the same address, and counts. fd stays the
 * caller's. */
int npu_ipc_open(struct npu_ipc *ipc, const struct npu_ipc_name *name, int fd,
		 unsigned int flags, void **ptr);
/*
 * Opens a name of device memory with NPU_IPC_PEER_ACCESS. A physical handle
 * that the process has not mapped yet goes at that offset in the space.
 */
int npu_ipc_open_at(struct npu_ipc *ipc, const struct npu_ipc_name *name,
		    struct npu_ipc_space *space, size_t offset, void **ptr);
int npu_ipc_close_name(struct npu_ipc *ipc, const struct npu_ipc_name *name);

int npu_ipc_space_reserve(struct npu_device *device, size_t len,
			  struct npu_ipc_space **space);
void npu_ipc_space_put(struct npu_device *device, struct npu_ipc_space *space);

#endif /* NPU_IPC_IPC_H */

/* SPDX-License-Identifier: BSD-2-Clause OR GPL-2.0-only */
/* The back ends, host and ascend, behind one table of operations. */
#ifndef NPU_DEVICE_DEVICE_H
#define NPU_DEVICE_DEVICE_H

#include "util/options.h"

enum npu_memory {
	NPU_MEM_HOST,
	NPU_MEM_DEVICE,
};

enum npu_soc {
	NPU_SOC_NONE,
	NPU_SOC_A2,
	NPU_SOC_A3,
	NPU_SOC_950,
};

#define NPU_NO_SUPERPOD UINT32_MAX
#define NPU_DEVICES_MAX 64

/* What a peer needs to work out reach. Part of the address. */
struct npu_device_id {
	uint32_t superpod;
	uint16_t server;
	uint8_t physical;
	uint8_t soc; /* enum npu_soc */
};

struct npu_device_desc {
	char name[32]; /* the domain's: "host", "ascend0", ... */
	const char *backend;
	int index; /* the runtime's user id; -1 for the host */
	int logical; /* the driver's id in this container; -1 if unknown */
	struct npu_device_id id;
	bool has_pci;
	struct fi_pci_attr pci;
	int numa_node; /* -1 if unknown, and until the device is open */
};

#define NPU_FAULT_TEXT 120

/* Why something failed, as an error completion reports it. */
struct npu_fault {
	int err; /* -FI_E*, or 0 */
	int code; /* the vendor's or the NIC's own */
	char text[NPU_FAULT_TEXT];
};

static inline void npu_fault_clear(struct npu_fault *fault)
{
	fault->err = 0;
	fault->code = 0;
	fault->text[0] = '\0';
}

__attribute__((format(printf, 3, 4))) void
npu_fault_set(struct npu_fault *fault, int err, const char *format, ...);

/* The same, as an expression whose value is err. */
#define npu_fail(fault, err, ...) \
	(npu_fault_set(fault, err, __VA_ARGS__), (err))

struct npu_device {
	const struct npu_device_ops *ops;
	struct npu_device_desc desc;
	/* False for the host and the unusable device, which lack most
	 * operations. */
	bool has_memory;
	/* This process and its device, as trust lists name them. */
	int32_t pid;
	uint32_t sdid;
	/* What both addresses of a queued copy must be a multiple of. */
	size_t copy_align;
	struct npu_rdma *rdma; /* device/rdma.h */
};

/* Any thread may call these, and finds its runtime context as it left it. */
struct npu_device_ops {
	void (*close)(struct npu_device *device);
	/* Zeroed, and aligned for export. A failure leaves *ptr alone. */
	int (*alloc)(struct npu_device *device, size_t len, void **ptr);
	void (*free)(struct npu_device *device, void *ptr);
	/* Between the host and this process's device memory; done on return. */
	int (*read)(struct npu_device *device, void *host, const void *ptr,
		    size_t len, struct npu_fault *fault);
	int (*write)(struct npu_device *device, void *ptr, const void *host,
		     size_t len, struct npu_fault *fault);
	/* Within this process's device memory; done on return. */
	int (*copy)(struct npu_device *device, void *to, const void *from,
		    size_t len, struct npu_fault *fault);
	/* Host memory that queued copies may use. */
	int (*alloc_pinned)(struct npu_device *device, size_t len, void **host);
	void (*free_pinned)(struct npu_device *device, void *host);

	const struct npu_queue_ops *queue; /* device/queue.h */
	const struct npu_share_ops *share; /* device/share.h */
	const struct npu_signal_ops *signal; /* device/signal.h */
	const struct npu_vmm_ops *vmm; /* device/vmm.h */
};

/* It has only read, write and copy, and those fail. */
extern struct npu_device npu_unusable_device;

/* Fills up to NPU_DEVICES_MAX, the thread's current device first. Returns the
 * count. */
int npu_device_list(const struct npu_options *options,
		    struct npu_device_desc *descs);
int npu_device_describe(const struct npu_options *options, const char *name,
			struct npu_device_desc *desc);
/* Initialises the runtime if nobody has. A NULL name is the list's first. */
int npu_device_open(const struct npu_options *options, const char *name,
		    struct npu_device **device);

/* For people: the runtime's file, or the file, symbol or check that failed. */
void npu_device_explain(const struct npu_options *options, char *buf,
			size_t len);

/* If not, physical ids mean nothing between them, and trust goes by sdid. */
bool npu_device_same_server(const struct npu_device_id *a,
			    const struct npu_device_id *b, bool same_host);

/* Only the A3 shares memory with the other servers of its super-pod. */
static inline bool npu_device_spans_servers(const struct npu_device_id *id)
{
	return id->soc == NPU_SOC_A3 && id->superpod != NPU_NO_SUPERPOD;
}

/* Whether one reservation may hold the memory of several devices. The vendor
 * rules it out, yet its own library does so on the 950. */
static inline bool npu_device_mixes_reservations(const struct npu_device_id *id)
{
	return id->soc == NPU_SOC_950;
}

/* Whether two devices can map each other's memory. */
bool npu_device_can_map(const struct npu_device_id *a,
			const struct npu_device_id *b, bool same_host);

/* Whether some device beside ours may map some device beside theirs. */
bool npu_device_may_map(const struct npu_device_id *ours,
			const struct npu_device_id *theirs, bool same_host);

/* Asks for the untouched pages of a mapping to come from the device's NUMA
 * node. */
void npu_device_place(struct npu_device *device, void *addr, size_t len);

/* Of memory that a device holds, or none. */
static inline enum npu_memory npu_memory_on(const struct npu_device *device)
{
	return device ? NPU_MEM_DEVICE : NPU_MEM_HOST;
}

#endif /* NPU_DEVICE_DEVICE_H */

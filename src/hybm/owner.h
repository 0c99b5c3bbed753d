/* SPDX-License-Identifier: BSD-2-Clause OR GPL-2.0-only */
/* What importers ask of the owner of memory, and the handlers that answer. */
#ifndef NPU_HYBM_OWNER_H
#define NPU_HYBM_OWNER_H

#include "hybm/slice.h"

/* NPU_SERVICE_ATTACH, both ways. The request also carries the caller's control
 * segment, and the reply the owner's control segment and table. */
struct npu_attach_body {
	uint64_t ep_slot;
};

/* NPU_SERVICE_RESOLVE, for peers without the table: a struct npu_slice_ref. */
struct npu_resolve_reply {
	struct npu_slice_info info;
	uint64_t counted; /* the endpoint counts remote accesses */
};

/* NPU_SERVICE_IMPORT. -FI_EHOSTUNREACH if the two devices cannot map each
 * other. */
struct npu_import_request {
	uint64_t slice;
	uint64_t addr; /* which backing, if the slice has many */
	uint64_t has_table;
	struct npu_device_id device; /* that it is to be mapped for */
	struct npu_ipc_peer importer;
};

/* For host memory it also carries a descriptor. */
struct npu_import_reply {
	struct npu_ipc_name name;
	uint64_t backing;
};

/* NPU_SERVICE_EXPOSE. The reply is a struct npu_rkey. */
struct npu_expose_request {
	uint64_t slice;
	uint64_t path;
};

npu_handler npu_serve_attach, npu_serve_resolve, npu_serve_import,
	npu_serve_expose;

#endif /* NPU_HYBM_OWNER_H */

/* SPDX-License-Identifier: BSD-2-Clause OR GPL-2.0-only */
/* The fid_nic of an fi_info: where the NPU sits on the bus. */
#include "api/info.h"
#include "api/nosys.h"
#include <stdio.h>
#include <stdlib.h>

/* One block, so that a copy is one allocation. */
struct nic {
	struct fid_nic fid;
	struct fi_device_attr device;
	struct fi_bus_attr bus;
	struct fi_link_attr link;
	struct npu_device_desc desc;
};

static int nic_close(struct fid *fid)
{
	free(container_of(fid, struct nic, fid.fid));
	return 0;
}

static int nic_control(struct fid *fid, int command, void *arg)
{
	struct fid_nic **copy = arg;

	if (command != FI_DUP)
		return npu_no_control(fid, command, arg);
	*copy = npu_nic_new(&container_of(fid, struct nic, fid.fid)->desc);
	return *copy ? 0 : -FI_ENOMEM;
}

/* libfabric has it append to what buf holds. */
static int nic_tostr(const struct fid *fid, char *buf, size_t len)
{
	const struct npu_device_desc *desc =
		&container_of(fid, struct nic, fid.fid)->desc;
	size_t used = strnlen(buf, len);

	snprintf(buf + used, len - used,
		 "    nic:\n        name: %s\n        pci: %04x:%02x:%02x.%x\n "
		 "       numa_node: %d\n",
		 desc->name, desc->pci.domain_id, desc->pci.bus_id,
		 desc->pci.device_id, desc->pci.function_id, desc->numa_node);
	return 0;
}

static struct fi_ops nic_fid_ops = {
	.size = sizeof(struct fi_ops),
	.close = nic_close,
	.bind = npu_no_bind,
	.control = nic_control,
	.ops_open = npu_no_ops_open,
	.tostr = nic_tostr,
};

struct fid_nic *npu_nic_new(const struct npu_device_desc *device)
{
	struct nic *nic = malloc(sizeof(*nic));

	if (!nic)
		return NULL;
	*nic = (struct nic){
		.fid = {.fid = {.fclass = FI_CLASS_NIC, .ops = &nic_fid_ops},
			.device_attr = &nic->device,
			.bus_attr = &nic->bus,
			.link_attr = &nic->link},
		.device = {.name = nic->desc.name,
			   .driver = (char *) device->backend},
		.bus = {.bus_type = FI_BUS_PCI, .attr.pci = device->pci},
		.link = {.state = FI_LINK_UP},
		.desc = *device,
	};
	return &nic->fid;
}

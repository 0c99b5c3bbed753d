/* SPDX-License-Identifier: BSD-2-Clause OR GPL-2.0-only */
/* Host memory: part of a file, whose descriptor travels with the name. */
#include "ipc/method.h"
#include "util/memfd.h"
#include "util/system.h"
#include <sys/mman.h>

static int file_export(struct npu_device *device, struct npu_export *export)
{
	if (export->range.fd < 0)
		return npu_ipc_refuse(
			"host memory needs a file to be exported");
	return 0;
}

static size_t page_offset(const struct npu_ipc_name *name)
{
	return name->file_offset & (npu_page_size() - 1);
}

static int file_import(struct npu_device *device,
		       struct npu_ipc_mapping *mapping, int fd)
{
	const struct npu_ipc_name *name = &mapping->name;
	size_t lead = page_offset(name);
	int ret;

	if (fd < 0)
		return npu_ipc_refuse("host memory needs a file to be opened");
	if (name->len > SIZE_MAX - lead)
		return npu_ipc_refuse("the name is malformed");
	ret = npu_memfd_map(fd, name->file_offset - lead, lead + name->len,
			    true, &mapping->state);
	if (!ret)
		mapping->ptr = (char *) mapping->state + lead;
	return ret;
}

static void file_unimport(struct npu_device *device,
			  struct npu_ipc_mapping *mapping)
{
	munmap(mapping->state, page_offset(&mapping->name) + mapping->name.len);
}

const struct npu_ipc_method npu_ipc_file_method = {
	.label = "file",
	.memory = NPU_MEM_HOST,
	.export = file_export,
	.import = file_import,
	.unimport = file_unimport,
};

/* SPDX-License-Identifier: BSD-2-Clause OR GPL-2.0-only */
#include "device/alias.h"
#include "device/granule.h"
#include "device/vmm.h"
#include "util/list.h"
#include "util/system.h"
#include <sys/utsname.h>

struct mapping {
	struct npu_list entry;
	int index; /* of the device */
	unsigned int users;
	/* Pageable memory stays in place only while a user spans all of it. */
	bool is_pageable;
	unsigned int spanning_users;
	void *host, *alias;
	size_t len;
};

static pthread_mutex_t lock = PTHREAD_MUTEX_INITIALIZER;
static struct npu_list mappings = {&mappings, &mappings};

/* The runtime's own memory cannot be freed while it is mapped. */
static int check_pageable(bool may_move, struct npu_fault *fault)
{
	struct utsname system;

	if (may_move)
		return npu_fail(fault, -FI_EOPNOTSUPP,
				"it is not from aclrtMallocHost, and the "
				"domain's mr_mode lacks FI_MR_ALLOCATED");
	if (!uname(&system) && strverscmp(system.release, "5.11") < 0)
		return npu_fail(fault, -FI_EOPNOTSUPP,
				"the driver needs Linux 5.11 to map it, and "
				"this is %.40s",
				system.release);
	return 0;
}

/* Maps all of a pinned allocation, so that regions in it can share pages. */
static int map(struct npu_device *device, char *host, size_t len, bool may_move,
	       struct mapping *mapping, struct npu_fault *fault)
{
	size_t lead = (uintptr_t) host % npu_page_size();
	int ret;

	if (npu_is_known_host(host) ||
	    device->ops->vmm->host_extent(device, host, &mapping->host,
					  &mapping->len) ||
	    !npu_range_fits((uintptr_t) host - (uintptr_t) mapping->host, len,
			    mapping->len)) {
		mapping->host = host - lead;
		mapping->len = lead + len;
		mapping->is_pageable = !npu_is_known_unpinnable(host);
	}
	ret = mapping->is_pageable ? check_pageable(may_move, fault) : 0;
	if (ret)
		return ret;
	mapping->len = npu_align_up(mapping->len, npu_page_size());
	ret = device->ops->vmm->host_register(device, mapping->host,
					      mapping->len, &mapping->alias);
	return ret ? npu_fail(fault, ret,
			      "the driver refuses it, as it does pages that "
			      "are mapped already: %s",
			      fi_strerror(-ret)) :
		     0;
}

/* One that overlaps the range, on that device or, for -1, on any. */
static struct mapping *find_host(int index, const void *host, size_t len)
{
	struct mapping *mapping;

	npu_list_foreach (mapping, &mappings, entry) {
		if ((index < 0 || mapping->index == index) &&
		    (uintptr_t) host <
			    (uintptr_t) mapping->host + mapping->len &&
		    (uintptr_t) mapping->host < (uintptr_t) host + len)
			return mapping;
	}
	return NULL;
}

static struct mapping *find_alias(int index, const char *alias)
{
	struct mapping *mapping;

	npu_list_foreach (mapping, &mappings, entry) {
		if (mapping->index == index &&
		    (uintptr_t) alias - (uintptr_t) mapping->alias <
			    mapping->len)
			return mapping;
	}
	return NULL;
}

struct npu_device *npu_alias_device(struct npu_devices *devices,
				    const void *host, size_t len)
{
	struct npu_device *device = NULL;
	struct mapping *mapping;

	pthread_mutex_lock(&lock);
	mapping = find_host(-1, host, len);
	if (mapping)
		device = devices->opened[mapping->index];
	pthread_mutex_unlock(&lock);
	return device ?: npu_devices_in_use(devices);
}

static bool spans(const struct mapping *mapping, const char *alias, size_t len)
{
	size_t offset = (size_t) (alias - (char *) mapping->alias);

	return offset < npu_page_size() &&
	       offset + len > mapping->len - npu_page_size();
}

static int check_sharing(const struct mapping *mapping, const void *host,
			 size_t len, bool may_move, struct npu_fault *fault)
{
	if (!npu_range_fits((uintptr_t) host - (uintptr_t) mapping->host, len,
			    mapping->len) ||
	    (mapping->is_pageable && !mapping->spanning_users))
		return npu_fail(fault, -FI_EOPNOTSUPP,
				"an earlier region's mapping of some of those "
				"pages is still in use");
	return mapping->is_pageable ? check_pageable(may_move, fault) : 0;
}

static int add(struct npu_device *device, void *host, size_t len, bool may_move,
	       struct mapping **added, struct npu_fault *fault)
{
	struct mapping *mapping = calloc(1, sizeof(*mapping));
	int ret;

	if (!mapping)
		return npu_fail(fault, -FI_ENOMEM, "out of memory");
	ret = map(device, host, len, may_move, mapping, fault);
	if (ret) {
		free(mapping);
		return ret;
	}
	mapping->index = device->desc.index;
	npu_list_append(&mappings, &mapping->entry);
	*added = mapping;
	return 0;
}

int npu_alias_get(struct npu_device *device, void *host, size_t len,
		  bool may_move, char **alias, struct npu_fault *fault)
{
	struct mapping *mapping;
	int ret;

	npu_guard(&lock);
	mapping = find_host(device->desc.index, host, len);
	ret = mapping ? check_sharing(mapping, host, len, may_move, fault) :
			add(device, host, len, may_move, &mapping, fault);
	if (ret)
		return ret;
	*alias = (char *) mapping->alias +
		 ((char *) host - (char *) mapping->host);
	mapping->users++;
	mapping->spanning_users += spans(mapping, *alias, len);
	return 0;
}

void npu_alias_put(struct npu_device *device, const char *alias, size_t len)
{
	struct mapping *mapping;

	npu_guard(&lock);
	mapping = find_alias(device->desc.index, alias);
	if (!mapping)
		return;
	mapping->spanning_users -= spans(mapping, alias, len);
	if (--mapping->users)
		return;
	device->ops->vmm->host_unregister(device, mapping->host);
	npu_list_remove(&mapping->entry);
	free(mapping);
}

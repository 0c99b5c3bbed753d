/* SPDX-License-Identifier: BSD-2-Clause OR GPL-2.0-only */
#include "api/objects.h"
#include "config.h"
#include <stdio.h>

FI_EXT_INI
{
	unsigned int major = 0, minor = 0;

	if (sscanf(PACKAGE_VERSION, "%u.%u", &major, &minor) == 2)
		npu_prov.version = FI_VERSION(major, minor);
	/* The core skips a provider whose version is below the one asked for.
	 */
	npu_prov.fi_version = fi_version();
	npu_prov.getinfo = npu_getinfo;
	npu_prov.fabric = npu_fabric_open;
	npu_options_define();
	return &npu_prov;
}

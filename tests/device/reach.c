/* SPDX-License-Identifier: BSD-2-Clause OR GPL-2.0-only */
#include "device/device.h"
#include "support/check.h"

#define ID(soc, superpod, server, physical)     \
	{                                       \
		superpod, server, physical, soc \
	}
#define ALONE(soc, physical) ID(soc, NPU_NO_SUPERPOD, 0x3ff, physical)

Test(reach, follows_servers_meshes_and_superpods)
{
	static const struct {
		struct npu_device_id a, b;
		bool same_host, can_map;
	} cases[] = {
		{ALONE(NPU_SOC_NONE, 0), ALONE(NPU_SOC_NONE, 0), true, false},
		{ALONE(NPU_SOC_A2, 0), ALONE(NPU_SOC_NONE, 0), true, false},
		{ALONE(NPU_SOC_A2, 0), ALONE(NPU_SOC_A2, 7), true, true},
		{ALONE(NPU_SOC_A2, 7), ALONE(NPU_SOC_A2, 8), true, false},
		{ALONE(NPU_SOC_A2, 8), ALONE(NPU_SOC_A2, 15), true, true},
		{ALONE(NPU_SOC_A2, 0), ALONE(NPU_SOC_A2, 0), false, false},
		{ALONE(NPU_SOC_A3, 0), ALONE(NPU_SOC_A3, 15), true, true},
		{ALONE(NPU_SOC_A3, 0), ALONE(NPU_SOC_A3, 1), false, false},
		{ID(NPU_SOC_A3, 5, 0, 0), ID(NPU_SOC_A3, 5, 1, 0), false, true},
		{ID(NPU_SOC_A3, 5, 0, 0), ID(NPU_SOC_A3, 6, 0, 0), false,
		 false},
		{ID(NPU_SOC_A3, 5, 0, 0), ID(NPU_SOC_A3, 6, 0, 0), true, false},
		{ALONE(NPU_SOC_950, 0), ALONE(NPU_SOC_950, 9), true, true},
		{ID(NPU_SOC_950, 5, 0, 0), ID(NPU_SOC_950, 5, 1, 0), false,
		 false},
	};

	for (size_t i = 0; i < LENGTH(cases); i++) {
		note("case %zu", i);
		check_eq(npu_device_can_map(&cases[i].a, &cases[i].b,
					    cases[i].same_host),
			 cases[i].can_map);
		check_eq(npu_device_can_map(&cases[i].b, &cases[i].a,
					    cases[i].same_host),
			 cases[i].can_map);
	}
}

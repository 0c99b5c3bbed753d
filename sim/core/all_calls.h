/* SPDX-License-Identifier: BSD-2-Clause OR GPL-2.0-only */
/* Every emulated call that is counted. A new library adds its table here. */
#include "npu_sim_acl_calls.h"
#include "npu_sim_rt_calls.h"

#define NPU_SIM_NET_CALL(name, old_name, flags, params, args) \
	NPU_SIM_CALL(name, ALL, flags, params, args)
#include "npu_sim_ra_calls.h"
#include "npu_sim_tsd_calls.h"
#undef NPU_SIM_NET_CALL

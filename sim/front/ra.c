/* SPDX-License-Identifier: BSD-2-Clause OR GPL-2.0-only */
/* Also libhccl.so and libhccl_v2.so, through which dlsym() finds libra.so. */
#include "front/front.h"

#include "npu_sim_ra_calls.h"

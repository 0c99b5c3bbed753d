/* SPDX-License-Identifier: BSD-2-Clause OR GPL-2.0-only */
/* Every emulated call that is counted. A new library adds its table here. */
#include "npu_sim_acl_calls.h"
#include "npu_sim_rt_calls.h"

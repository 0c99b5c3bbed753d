/* SPDX-License-Identifier: BSD-2-Clause OR GPL-2.0-only */
#include "front/front.h"

#include "npu_sim_tsd_calls.h"

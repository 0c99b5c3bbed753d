/* SPDX-License-Identifier: BSD-2-Clause OR GPL-2.0-only */
#include "util/log.h"

/* The log and the parameters need the name; fi_prov_ini fills in the rest. */
struct fi_provider npu_prov = {
	.name = "npu",
};

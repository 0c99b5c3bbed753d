/* SPDX-License-Identifier: BSD-2-Clause OR GPL-2.0-only */
/* Stands in for ucx.c where configure found no UCX headers. */
#include "bench/transport.h"

static struct bench_ep *ucx_open(const struct ep_settings *settings,
				 enum ep_role role, struct bench_ep *owner,
				 const char **why)
{
	*why = "fi_npu was built without UCX (configure --with-ucx=DIR)";
	return NULL;
}

const struct transport ucx_transport = {.open = ucx_open};

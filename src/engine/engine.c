/* SPDX-License-Identifier: BSD-2-Clause OR GPL-2.0-only */
#include "engine/engine.h"
#include "engine/hccp.h"
#include "engine/roce.h"
#include "engine/sdma.h"
#include "engine/udma.h"
#include <stdlib.h>

const struct npu_engine_ops *const npu_engines[] = {
	&npu_mte_engine,
	&npu_cma_engine,
	&npu_sdma_engine,
	&npu_hccp_engine,
	&npu_udma_engine,
	&npu_roce_engine,
	NULL,
};

int npu_stateless_engine_open(const struct npu_engine_env *env,
			      struct npu_engine **engine)
{
	*engine = calloc(1, sizeof(**engine));
	return *engine ? 0 : -FI_ENOMEM;
}

void npu_stateless_engine_close(struct npu_engine *engine)
{
	free(engine);
}

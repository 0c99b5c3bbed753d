/* SPDX-License-Identifier: BSD-2-Clause OR GPL-2.0-only */
#include "front/front.h"

#include "npu_sim_acl_calls.h"

const char *aclrtGetSocName(void)
{
	aclError ret = sim_enter(SIM_CALL_aclrtGetSocName);
	const char *name = ret ? NULL : sim_soc_name();

	sim_leave(ret);
	return name;
}

const char *aclGetRecentErrMsg(void)
{
	return sim_recent_message();
}

/* SPDX-License-Identifier: BSD-2-Clause OR GPL-2.0-only */
#include "ctl/dialler.h"

int npu_dialler_start(struct npu_dialler *dialler,
		      const struct npu_ctl_ep *from, const struct npu_addr *to,
		      unsigned int service, enum npu_route routes)
{
	npu_assert(!dialler->call);
	if (!npu_call_has_turn(from->ctl))
		return -FI_EAGAIN;
	dialler->call = npu_call_new(from, to, service, routes);
	if (!dialler->call)
		return -FI_ENOMEM;
	dialler->call->once = true;
	if (dialler->setbacks)
		npu_call_pause(dialler->call, dialler->setbacks - 1);
	return 0;
}

bool npu_dialler_may_repeat(struct npu_dialler *dialler, int err)
{
	bool may = npu_call_may_repeat(err, &dialler->hang_ups);

	dialler->setbacks += may;
	return may;
}

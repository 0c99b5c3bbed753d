/* SPDX-License-Identifier: BSD-2-Clause OR GPL-2.0-only */
/* What a kernel's context needs of the system. */
#include "device/emulator.h"
#include "support/process.h"
#include "support/ranks.h"
#include <sys/personality.h>

SUITE(context);

static void open_on_old_linux(void)
{
	struct fi_npu_window *device, *host;
	struct fi_npu_context *context;
	struct node *node;

	emulator_select(PROFILE_A2);
	check_ok(SIM(aclInit)(NULL));
	check_ok(SIM(aclrtSetDevice)((int32_t) me.rank));
	node = node_open(OPTS(0));
	ranks_connect(node);
	device = ranks_window(MIB, FI_NPU_MEM_DEVICE);
	host = ranks_window(MIB, 0);

	check(personality(UNAME26) >= 0);
	check_eq(me.npu->context_open(device, host, &context), -FI_EOPNOTSUPP);
	check(log_count("Linux 5.11") > 0);
	check_eq(SIM(npu_sim_calls)("aclrtHostRegister"), 0);
	check_ok(me.npu->context_open(device, NULL, &context));

	check_ok(me.npu->context_close(context));
	ranks_close_window(host);
	ranks_close_window(device);
	ranks_sync();
	node_close(node);
	emulator_check_clean();
}

Test(context, takes_no_host_window_before_linux_5_11)
{
	ranks_run(2, NO_VICTIM, open_on_old_linux);
}

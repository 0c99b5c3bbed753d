/* SPDX-License-Identifier: BSD-2-Clause OR GPL-2.0-only */
/* The way into the core: sim_enter(), sim_NAME(), sim_leave(). */
#ifndef SIM_CALL_H
#define SIM_CALL_H

#include "npu_sim_acl.h"
#include "npu_sim_hccp.h"
#include <stdatomic.h>
#include <stdbool.h>

enum {
	SIM_BOUND = 1 << 0, /* needs a current context */
	SIM_OPENS_DEFAULT = 1
			    << 1, /* sets the default device for lack of one */
	SIM_CONTEXT = SIM_BOUND | SIM_OPENS_DEFAULT,
	SIM_RELEASES = 1 << 2, /* takes effect even when it is made to fail */
	SIM_WAITS = 1 << 3, /* starts no work, so it may follow aclFinalize */
	SIM_NEW_DRIVER = 1 << 4, /* the old driver answers 207000 */
	SIM_OLD_BOUND = 1 << 5, /* SIM_BOUND with the old driver alone */
	SIM_NEW_CHIP = 1 << 6, /* chips before the A2 answer 207000 */
};

enum sim_call {
	SIM_CALL_aclrtGetSocName,
#define NPU_SIM_CALL(name, age, flags, params, args) SIM_CALL_##name,
#include "core/all_calls.h"
#undef NPU_SIM_CALL
	SIM_CALLS,
	SIM_ANY_CALL = SIM_CALLS,
};

#define NPU_SIM_CALL(name, age, flags, params, args) aclError sim_##name params;
#include "core/all_calls.h"
#undef NPU_SIM_CALL

extern atomic_bool sim_old_release_loaded;

/* Takes the lock whatever it returns; sim_leave() drops it. */
aclError sim_enter(enum sim_call call);
aclError sim_leave(aclError ret);

/* -1 for a name that is not emulated. */
int sim_call_by_name(const char *name);
const char *sim_soc_name(void);
const char *sim_take_message(void);
/* The same for the application. Takes the lock itself. */
const char *sim_recent_message(void);

#endif

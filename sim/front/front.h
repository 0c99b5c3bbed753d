/* SPDX-License-Identifier: BSD-2-Clause OR GPL-2.0-only */
/*
 * The vendor-named libraries only forward to libnpu_sim.so, which holds the
 * state. dlsym() searches dependencies too, so the core has no vendor's name.
 */
#ifndef SIM_FRONT_H
#define SIM_FRONT_H

#include "core/call.h"

#define SIM_FORWARD(symbol, name, params, args)                \
	aclError symbol params                                 \
	{                                                      \
		aclError ret = sim_enter(SIM_CALL_##name);     \
		return sim_leave(ret ? ret : sim_##name args); \
	}

#define SIM_FORWARD_ALL(name, params, args) \
	SIM_FORWARD(name, name, params, args)

#ifdef SIM_OLD_RELEASE
#define NPU_SIM_NET_CALL(name, old_name, flags, params, args) \
	aclError old_name params;                             \
	SIM_FORWARD(old_name, name, params, args)
#define SIM_FORWARD_NEW(name, params, args)

__attribute__((constructor)) static void announce_old_release(void)
{
	sim_old_release_loaded = true;
}
#else
#define NPU_SIM_NET_CALL(name, old_name, flags, params, args) \
	SIM_FORWARD_ALL(name, params, args)
#define SIM_FORWARD_NEW SIM_FORWARD_ALL
#endif

#define NPU_SIM_CALL(name, age, flags, params, args) \
	SIM_FORWARD_##age(name, params, args)

#endif

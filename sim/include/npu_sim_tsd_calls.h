/* SPDX-License-Identifier: BSD-2-Clause OR GPL-2.0-only */
/* The calls of libtsdclient.so, in the form of npu_sim_ra_calls.h. */
/* clang-format off */
NPU_SIM_NET_CALL(TsdOpen, TsdOpen, 0,
	(uint32_t user, uint32_t ranks), (user, ranks))
NPU_SIM_NET_CALL(TsdClose, TsdClose, SIM_RELEASES,
	(uint32_t user), (user))
NPU_SIM_NET_CALL(TsdCapabilityGet, TsdCapabilityGet, 0,
	(uint32_t user, int32_t capability, uint64_t result),
	(user, capability, result))
NPU_SIM_NET_CALL(TsdProcessOpen, tsd_process_open, 0,
	(uint32_t user, struct tsd_process *process), (user, process))
NPU_SIM_NET_CALL(TsdProcessClose, tsd_process_close, SIM_RELEASES,
	(uint32_t user, int32_t pid), (user, pid))
/* clang-format on */

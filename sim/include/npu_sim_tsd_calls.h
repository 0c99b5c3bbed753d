/* SPDX-License-Identifier: BSD-2-Clause OR GPL-2.0-only */
/* The calls of libtsdclient.so, in the form of npu_sim_ra_calls.h. */
/* clang-format off */
NPU_SIM_NET_CALL(TsdOpen, TsdOpen, 0,
	(uint32_t logical, uint32_t ranks), (logical, ranks))
NPU_SIM_NET_CALL(TsdClose, TsdClose, SIM_RELEASES,
	(uint32_t logical), (logical))
NPU_SIM_NET_CALL(TsdProcessOpen, tsd_process_open, 0,
	(uint32_t logical, struct tsd_process *process), (logical, process))
NPU_SIM_NET_CALL(TsdProcessClose, tsd_process_close, SIM_RELEASES,
	(uint32_t logical, int32_t pid), (logical, pid))
/* clang-format on */

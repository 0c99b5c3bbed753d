/* SPDX-License-Identifier: BSD-2-Clause OR GPL-2.0-only */
/* The matrix on each chip, driver and arrangement of servers. */
#include "ascend/transfer.h"

SUITE(matrix);

static bool sdma_moves_message(const struct rig *rig,
			       const struct transfer *transfer)
{
	bool to_device = transfer->memory[1] == MEMORY_DEVICE;

	if (transfer->len <= EAGER_SIZE)
		return false;
	if (transfer->memory[0] == MEMORY_DEVICE)
		return transfer->registered || to_device;
	return transfer->memory[0] == MEMORY_MAPPED && to_device && !rig->apart;
}

static bool sdma_moves_rma(const struct rig *rig,
			   const struct transfer *transfer)
{
	bool needs_alignment = rig->profile == PROFILE_OLD_DRIVER ||
			       rig->profile == PROFILE_OLD_RELEASE;

	if (transfer->memory[1] == MEMORY_DEVICE)
		return transfer->verb == VERB_GET || !needs_alignment ||
		       !transfer->skew[1];
	return transfer->memory[1] == MEMORY_MAPPED &&
	       transfer->memory[0] == MEMORY_DEVICE && !rig->apart;
}

static size_t sdma_share(const struct rig *rig, const struct transfer *transfer)
{
	bool moves = transfer_is_message(transfer) ?
			     sdma_moves_message(rig, transfer) :
			     transfer->verb != VERB_ATOMIC &&
				     sdma_moves_rma(rig, transfer);

	return moves ? transfer->len : 0;
}

/* Where the devices do not reach each other, each still reaches the host. */
static size_t host_share(const struct rig *rig, const struct transfer *transfer)
{
	enum memory peers = transfer->memory[!transfer_is_message(transfer)];

	return peers == MEMORY_MAPPED ? sdma_share(rig, transfer) : 0;
}

#define BY_SDMA .engine = "sdma", .share = sdma_share

MATRIX(matrix, a2, PROFILE_A2, BY_SDMA)
MATRIX(matrix, a3, PROFILE_A3, BY_SDMA)
MATRIX(matrix, 950, PROFILE_950, BY_SDMA)
MATRIX(matrix, old_driver, PROFILE_OLD_DRIVER, BY_SDMA)
MATRIX(matrix, old_release, PROFILE_OLD_RELEASE, BY_SDMA)
MATRIX(matrix, no_stop_mode, PROFILE_NO_STOP_MODE, BY_SDMA,
       .env = "NPU_SIM_PAGEABLE=error")
MATRIX(matrix, a3_superpod, PROFILE_A3, .apart = true, .env = "NPU_SIM_POD=5",
       BY_SDMA)
MATRIX(matrix, a2_two_servers, PROFILE_A2, .apart = true)
MATRIX(matrix, a2_two_meshes, PROFILE_A2, .engine = "sdma", .share = host_share,
       .env = "NPU_SIM_PHYSICAL_IDS=0,7,8,1,2,3,4,5 NPU_SIM_PAGEABLE=host")

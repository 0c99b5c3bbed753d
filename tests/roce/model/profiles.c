/* SPDX-License-Identifier: BSD-2-Clause OR GPL-2.0-only */
/*
 * The NICs, as rdma-core's providers and Linux 6.1's drivers describe them.
 * Where firmware decides, a profile takes the case that is harder for us. Two
 * stand on a kernel like 4.19, which does not copy pinned pages at a fork.
 */
#include "protocol.h"
#include <string.h>

static const struct model_profile profiles[] = {
	/* providers/mlx5: cq.c, srq.c, verbs.c. hw/mlx5: mr.c, qp.c. */
	{.name = "mlx5",
	 .vendor = 0x02c9,
	 .message_max = 1U << 30,
	 .inline_max = 476,
	 .scattered_receive = 32,
	 .scattered_response = 32,
	 .has_srq = true,
	 .has_atomics = true,
	 .reports_psn = true,
	 .pages_follow_address = true,
	 .key_variants = 0xff,
	 .ack_timeout_max = 31,
	 .queue_least = 1,
	 .cq_entry_size = 64,
	 .page_size = 4096},
	/* providers/hns: hns_roce_u_verbs.c, hns_roce_u_hw_v2.c. hw/hns:
	 * hns_roce_mr.c, hns_roce_hw_v2.c. As in Kunpeng 920, on 64 KiB pages.
	 */
	{.name = "hns",
	 .vendor = 0x19e5,
	 .message_max = 1U << 31,
	 .inline_max = 32,
	 .clamps_inline = true,
	 .scattered_receive = 32,
	 .has_srq = true,
	 .has_atomics = true,
	 .reports_psn = true,
	 .ack_timeout_max = 20,
	 .queue_least = 64,
	 .cq_entry_size = 32,
	 .page_size = 65536},
	/* providers/irdma: umain.c, uverbs.c. hw/irdma: verbs.c. As in E810. */
	{.name = "irdma",
	 .vendor = 0x8086,
	 .message_max = (1U << 31) - 1,
	 .inline_max = 101,
	 .key_variants = 0xff,
	 .queue_least = 8,
	 .cq_entry_size = 64,
	 .page_size = 4096,
	 .copies_on_fork = true},
	/* providers/bnxt_re: verbs.c. hw/bnxt_re: ib_verbs.c. */
	{.name = "bnxt_re",
	 .vendor = 0x14e4,
	 .message_max = 1U << 30,
	 .inline_max = 96,
	 .has_srq = true,
	 .has_atomics = true,
	 .reports_psn = true,
	 .ack_timeout_max = 31,
	 .queue_least = 1,
	 .cq_entry_size = 32,
	 .page_size = 4096,
	 .copies_on_fork = true},
};

const struct model_profile *model_find_profile(const char *name)
{
	for (size_t i = 0; name && i < sizeof(profiles) / sizeof(*profiles);
	     i++) {
		if (!strcmp(name, profiles[i].name))
			return &profiles[i];
	}
	return NULL;
}

/* SPDX-License-Identifier: BSD-2-Clause OR GPL-2.0-only */
/* Which port, GID and traffic class a domain takes. */
#include "support/harness.h"

SUITE(port);

Test(port, follows_the_interface_and_takes_its_limits_from_the_device)
{
	struct node *a, *b;

	node_pair(&a, &b, OPTS(0));
	check_eq(log_count("rxe0:1, GID index 1, MTU 4096, traffic class 0"),
		 1);
	check_eq(log_count("rxe1:1, GID index 1, MTU 4096, traffic class 0"),
		 1);
}

Test(port, options_override_the_choice)
{
	struct node *a, *b;

	check_ok(setenv("FI_NPU_RDMA_PORT", "rxe1:1", 1));
	check_ok(setenv("FI_NPU_RDMA_GID_INDEX", "1", 1));
	check_ok(setenv("FI_NPU_RDMA_TRAFFIC_CLASS", "104", 1));
	node_pair(&a, &b, OPTS(0));
	check_eq(log_count("rxe1:1, GID index 1, MTU 4096, traffic class 104"),
		 2);
	check_delivery(a, b, 100 * KIB);
}

Test(port, one_that_is_not_there_is_an_error)
{
	struct fi_info *hints = hints_for(0), *info;
	struct fid_fabric *fabric;
	struct fid_domain *domain;

	check_ok(fi_getinfo(API_VERSION, NULL, NULL, 0, hints, &info));
	check_ok(fi_fabric(info->fabric_attr, &fabric, NULL));
	check_ok(setenv("FI_NPU_RDMA_GID_INDEX", "200", 1));
	check_eq(fi_domain(fabric, info, &domain, NULL), -FI_EINVAL);
	check_eq(log_count("FI_NPU_RDMA_GID_INDEX=200"), 1);
	check_ok(fi_close(&fabric->fid));
	fi_freeinfo(info);
	fi_freeinfo(hints);
}

/* SPDX-License-Identifier: BSD-2-Clause OR GPL-2.0-only */
/* Which port, GID and traffic class a domain takes, and what it pins. */
#include "faults/faults.h"

SUITE(guest_port);

Test(guest_port, follows_the_interface_and_takes_its_limits_from_the_device)
{
	struct node *a, *b;

	node_pair(&a, &b, OPTS(0));
	check_eq(log_count("rxe0:1, GID index 1, MTU 4096, traffic class 0"),
		 1);
	check_eq(log_count("rxe1:1, GID index 1, MTU 4096, traffic class 0"),
		 1);
}

Test(guest_port, options_override_the_choice)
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

Test(guest_port, one_that_is_not_there_is_an_error)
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

static long pinned_kib(void)
{
	FILE *status = fopen("/proc/self/status", "re");
	char line[128];
	long kib = -1;

	check(status);
	while (fgets(line, sizeof(line), status))
		sscanf(line, "VmPin: %ld", &kib);
	fclose(status);
	return kib;
}

static void visit_often(struct channel *parent, void *arg)
{
	struct party party;

	for (int i = 0; i < 4; i++) {
		path_enter_child();
		party = party_join(parent);
		party_talk(&party);
	}
	channel_barrier(parent);
}

Test(guest_port, pinned_memory_does_not_grow_with_peers)
{
	struct channel *child = child_start(visit_often, NULL);
	struct party party = party_join(NULL);
	long first = 0;

	for (int i = 0; i < 4; i++) {
		party_meet(&party, child);
		party_talk(&party);
		first = i ? first : pinned_kib();
	}
	check(first > 0);
	check_eq(pinned_kib(), first);
	channel_barrier(child);
}

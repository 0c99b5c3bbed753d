/* SPDX-License-Identifier: BSD-2-Clause OR GPL-2.0-only */
#include "support/harness.h"

#define BASIC_MR  (FI_MR_VIRT_ADDR | FI_MR_ALLOCATED | FI_MR_PROV_KEY)
#define BOTH_COMM (FI_LOCAL_COMM | FI_REMOTE_COMM)
#define CONTEXTS  (FI_CONTEXT | FI_CONTEXT2)

SUITE(info);

/* Frees the hints. */
static struct fi_info *answer(uint32_t version, struct fi_info *hints)
{
	struct fi_info *info;

	check_ok(fi_getinfo(version, NULL, NULL, 0, hints, &info));
	fi_freeinfo(hints);
	return info;
}

Test(info, no_hints_give_the_full_truth)
{
	struct fi_info *info = answer(API_VERSION, NULL);
	uint64_t order = FI_ORDER_SAS | ATOMIC_ORDERS;
	struct node *node;

	check_ok(strcmp(info->fabric_attr->prov_name, "npu"));
	check_eq(info->caps & (ALL_CAPS | BOTH_COMM), ALL_CAPS | BOTH_COMM);
	check_eq(info->mode, 0);
	check_eq(info->ep_attr->type, FI_EP_RDM);
	check(info->ep_attr->max_msg_size >= 1ULL << 40);
	check(info->ep_attr->max_order_raw_size &&
	      info->ep_attr->max_order_war_size &&
	      info->ep_attr->max_order_waw_size);
	check(info->ep_attr->mem_tag_format >> 63);
	check_eq(info->tx_attr->msg_order & order, order);
	check_eq(info->rx_attr->msg_order & order, order);
	check_eq(info->tx_attr->inject_size, INJECT_SIZE);
	check_eq(info->tx_attr->iov_limit, IOV_LIMIT);
	check_eq(info->tx_attr->rma_iov_limit, IOV_LIMIT);
	check_eq(info->rx_attr->iov_limit, IOV_LIMIT);
	check_eq(info->domain_attr->mr_mode, FI_MR_ALLOCATED);
	check_eq(info->domain_attr->mr_key_size, 8);
	check_eq(info->domain_attr->mr_iov_limit, 1);
	check_eq(info->domain_attr->cq_data_size, 8);
	check_eq(info->domain_attr->threading, FI_THREAD_SAFE);
	check_eq(info->domain_attr->data_progress, FI_PROGRESS_MANUAL);
	check_eq(info->domain_attr->resource_mgmt, FI_RM_ENABLED);

	/* MPICH asks for all of it again, and then uses it. */
	node = node_open_info(answer(API_VERSION, info), OPTS(0));
	node->peer = node_insert(node, node);
	check_delivery(node, node, 8);
}

Test(info, answers_only_when_named)
{
	struct fi_info *hints = hints_for(FI_MSG), *info = NULL;

	check_ok(unsetenv("FI_PROVIDER"));
	free(hints->fabric_attr->prov_name);
	hints->fabric_attr->prov_name = NULL;
	check_ok(fi_getinfo(API_VERSION, NULL, NULL, 0, hints, &info));
	for (struct fi_info *at = info; at; at = at->next)
		check(!strstr(at->fabric_attr->prov_name, "npu"));
	fi_freeinfo(info);
	fi_freeinfo(hints);
	fi_freeinfo(answer(API_VERSION, hints_for(FI_MSG)));
}

static const struct consumer {
	const char *name;
	unsigned int minor_version;
	uint64_t caps, mode, order, tx_flags, tag_format;
	int mr_mode;
	enum fi_threading threading;
	enum fi_progress progress;
	enum fi_av_type av_type;
} consumers[] = {
	{"Open MPI mtl", 5, FI_TAGGED | FI_DIRECTED_RECV | BOTH_COMM, CONTEXTS,
	 FI_ORDER_SAS, FI_COMPLETION, 0, 0, FI_THREAD_DOMAIN, 0, FI_AV_MAP},
	{"Open MPI btl", 5, FI_RMA | FI_ATOMIC, CONTEXTS, 0,
	 FI_DELIVERY_COMPLETE, 0, BASIC_MR, 0, 0, 0},
	{"MPICH", 17, ALL_CAPS | BOTH_COMM,
	 CONTEXTS | FI_ASYNC_IOV | FI_RX_CQ_DATA, FI_ORDER_SAS | ATOMIC_ORDERS,
	 FI_COMPLETION | FI_DELIVERY_COMPLETE, 0x00c000007fffffff,
	 FI_MR_ENDPOINT | FI_MR_ALLOCATED, FI_THREAD_DOMAIN, FI_PROGRESS_MANUAL,
	 FI_AV_TABLE},
	{"fi_pingpong", 17, FI_MSG, CONTEXTS | FI_MSG_PREFIX, 0, 0, 0,
	 BASIC_MR | FI_MR_LOCAL, 0, 0, 0},
	{"fabtests", 17, FI_TAGGED, ~0ULL, 0, 0, 0,
	 BASIC_MR | FI_MR_LOCAL | FI_MR_RAW | FI_MR_ENDPOINT, FI_THREAD_DOMAIN,
	 0, 0},
	{"SOS", 5, FI_RMA | FI_ATOMIC | FI_RMA_EVENT | FI_FENCE, 0, 0,
	 FI_DELIVERY_COMPLETE, 0, 0, FI_THREAD_SAFE, FI_PROGRESS_AUTO,
	 FI_AV_TABLE},
	{"aws-ofi-nccl", 6, FI_TAGGED | FI_MSG | BOTH_COMM, CONTEXTS,
	 FI_ORDER_SAS, 0, 0, BASIC_MR | FI_MR_LOCAL, FI_THREAD_COMPLETION,
	 FI_PROGRESS_AUTO, 0},
};

static struct fi_info *consumer_hints(const struct consumer *consumer)
{
	struct fi_info *hints = hints_for(consumer->caps);

	hints->mode = consumer->mode;
	hints->tx_attr->msg_order = consumer->order;
	hints->rx_attr->msg_order = consumer->order;
	hints->tx_attr->op_flags = consumer->tx_flags;
	hints->tx_attr->inject_size = 16;
	hints->ep_attr->mem_tag_format = consumer->tag_format;
	hints->domain_attr->mr_mode = consumer->mr_mode;
	hints->domain_attr->threading = consumer->threading;
	hints->domain_attr->data_progress = consumer->progress;
	hints->domain_attr->av_type = consumer->av_type;
	hints->domain_attr->resource_mgmt = FI_RM_ENABLED;
	hints->domain_attr->cq_data_size = 4;
	return hints;
}

Test(info, real_consumers_get_what_they_ask)
{
	for (size_t i = 0; i < LENGTH(consumers); i++) {
		const struct consumer *asked = &consumers[i];
		struct fi_info *info;

		note_variant(asked->name);
		info = answer(FI_VERSION(1, asked->minor_version),
			      consumer_hints(asked));
		check_eq(info->caps & asked->caps, asked->caps);
		check_eq(info->caps &
				 (FI_MSG | FI_TAGGED | FI_RMA | FI_ATOMIC |
				  FI_DIRECTED_RECV) &
				 ~asked->caps,
			 0);
		check_eq(info->mode, 0);
		check_eq(info->domain_attr->mr_mode,
			 asked->mr_mode & FI_MR_ALLOCATED);
		check_eq(info->tx_attr->op_flags & asked->tx_flags,
			 asked->tx_flags);
		check(!asked->threading ||
		      info->domain_attr->threading == asked->threading);
		check(!asked->progress ||
		      info->domain_attr->data_progress == asked->progress);
		check(!asked->av_type ||
		      info->domain_attr->av_type == asked->av_type);
		check(info->ep_attr->mem_tag_format >= asked->tag_format);
		node_close(
			node_open_info(info, OPTS(.av_type = asked->av_type)));
	}
}

Test(info, hints_may_lack_parts_and_name_open_objects)
{
	struct fi_info bare = {.caps = FI_RMA}, *info, *hints;
	struct node *node = node_open(OPTS(0));

	check_ok(fi_getinfo(API_VERSION, NULL, NULL, 0, &bare, &info));
	check(info->caps & FI_REMOTE_WRITE);
	fi_freeinfo(info);

	hints = hints_for(FI_RMA | FI_ATOMIC);
	hints->fabric_attr->fabric = node->fabric;
	hints->domain_attr->domain = node->domain;
	info = answer(API_VERSION, hints);
	/* SOS edits the answer before it uses it. */
	info->caps = FI_RMA | FI_WRITE;
	info->tx_attr->op_flags = FI_DELIVERY_COMPLETE;
	info->domain_attr->mr_key_size = 1;
	node_open_info(info, OPTS(.domain_of = node));
}

static void check_refused(struct fi_info *hints, const char *field)
{
	struct fi_info *info;

	note("%s", field);
	log_clear();
	check_eq(fi_getinfo(API_VERSION, NULL, NULL, 0, hints, &info),
		 -FI_ENODATA);
	check(log_count(field));
	fi_freeinfo(hints);
}

#define REFUSED(attr, field, value)                                   \
	(hints = hints_for(FI_MSG | FI_RMA), (attr)->field = (value), \
	 check_refused(hints, #field))

Test(info, a_refusal_names_the_hint)
{
	struct fi_info *hints;

	REFUSED(hints, caps, FI_MSG | FI_MULTICAST);
	REFUSED(hints, caps, FI_MSG | FI_RMA_PMEM);
	REFUSED(hints, addr_format, FI_ADDR_PSMX2);
	REFUSED(hints->ep_attr, type, FI_EP_MSG);
	REFUSED(hints->ep_attr, type, FI_EP_DGRAM);
	REFUSED(hints->ep_attr, tx_ctx_cnt, 257);
	REFUSED(hints->ep_attr, rx_ctx_cnt, 257);
	REFUSED(hints->tx_attr, inject_size, INJECT_SIZE + 1);
	REFUSED(hints->tx_attr, iov_limit, IOV_LIMIT + 1);
	REFUSED(hints->tx_attr, rma_iov_limit, IOV_LIMIT + 1);
	REFUSED(hints->tx_attr, msg_order, FI_ORDER_RMA_WAW);
	REFUSED(hints->tx_attr, comp_order, FI_ORDER_STRICT);
	REFUSED(hints->rx_attr, iov_limit, IOV_LIMIT + 1);
	REFUSED(hints->domain_attr, cq_data_size, 9);
	REFUSED(hints->domain_attr, mr_iov_limit, 2);
	REFUSED(hints->domain_attr, max_ep_stx_ctx, SIZE_MAX);
	REFUSED(hints->domain_attr, name, strdup("no such domain"));
}

Test(info, a_senseless_variable_is_refused_by_name)
{
	struct fi_info *hints = hints_for(FI_MSG), *info;

	check_ok(setenv("FI_NPU_ATOMICS", "sometimes", 1));
	check(fi_getinfo(API_VERSION, NULL, NULL, 0, hints, &info) < 0);
	check(log_count("FI_NPU_ATOMICS"));
	fi_freeinfo(hints);
}

/* SPDX-License-Identifier: BSD-2-Clause OR GPL-2.0-only */
/* Opens and closes endpoints and memory regions. */
#include "support/harness.h"
#include <stdatomic.h>
#include <stdio.h>
#include <unistd.h>

#define MAX_NODES 2048

/* In the order of opening, so that a node closes before one it shares with. */
static struct node *nodes[MAX_NODES];
static atomic_size_t node_count;

void harness_init(void)
{
	watchdog_restart();
	check_ok(setenv("FI_PROVIDER", "npu", 1));
	path_select();
	log_start();
}

void harness_fini(void)
{
	children_finish();
	nodes_close();
}

void harness_exit(void)
{
	harness_fini();
	check_no_leaks();
}

struct fi_info *hints_for(uint64_t caps)
{
	struct fi_info *hints = fi_allocinfo();

	check(hints);
	hints->caps = caps;
	hints->ep_attr->type = FI_EP_RDM;
	hints->fabric_attr->prov_name = strdup("npu");
	return hints;
}

static struct fi_info *info_for(const struct node_opts *opts)
{
	struct fi_info *hints = hints_for(opts->caps ? opts->caps : ALL_CAPS);
	struct fi_info *info;

	hints->domain_attr->threading = opts->threading;
	hints->domain_attr->data_progress = opts->progress;
	hints->domain_attr->av_type = opts->av_type;
	hints->domain_attr->mr_mode = FI_MR_ALLOCATED;
	hints->tx_attr->op_flags = opts->tx_flags;
	hints->rx_attr->op_flags = opts->rx_flags;
	hints->tx_attr->msg_order = FI_ORDER_SAS | ATOMIC_ORDERS;
	hints->rx_attr->msg_order = FI_ORDER_SAS | ATOMIC_ORDERS;
	check_ok(fi_getinfo(API_VERSION, NULL, NULL, 0, hints, &info));
	fi_freeinfo(hints);
	return info;
}

static void open_domain(struct node *node)
{
	const struct node *owner = node->opts.domain_of;

	if (owner) {
		node->fabric = owner->fabric;
		node->domain = owner->domain;
		memcpy(node->forbidden, owner->forbidden,
		       sizeof(node->forbidden));
	} else {
		check_ok(fi_fabric(node->info->fabric_attr, &node->fabric,
				   NULL));
		check_ok(fi_domain(node->fabric, node->info, &node->domain,
				   NULL));
		path_forbidden(node->forbidden, sizeof(node->forbidden));
		path_next_iface();
	}
	check_ok(fi_open_ops(&node->domain->fid, FI_NPU_DOMAIN_OPS, 0,
			     (void **) &node->npu, NULL));
}

static void bind_av(struct node *node)
{
	struct fi_av_attr attr = {.type = node->opts.av_type};

	if (node->opts.share_av && node->opts.domain_of)
		node->av = node->opts.domain_of->av;
	else
		check_ok(fi_av_open(node->domain, &attr, &node->av, NULL));
	check_ok(fi_ep_bind(node->ep, &node->av->fid, 0));
}

static struct fid_cq *open_cq(const struct node *node)
{
	struct fi_cq_attr attr = {
		.size = node->opts.cq_size,
		.format = node->opts.format ? node->opts.format :
					      FI_CQ_FORMAT_TAGGED,
		.wait_obj = node->opts.wait,
	};
	struct fid_cq *cq;

	check_ok(fi_cq_open(node->domain, &attr, &cq, NULL));
	return cq;
}

static void bind_cqs(struct node *node)
{
	uint64_t flags = node->opts.selective ? FI_SELECTIVE_COMPLETION : 0;

	if (node->opts.share_cqs && node->opts.domain_of) {
		node->tx_cq = node->opts.domain_of->tx_cq;
		node->rx_cq = node->opts.domain_of->rx_cq;
	} else {
		node->tx_cq = open_cq(node);
		node->rx_cq = node->opts.one_cq ? node->tx_cq : open_cq(node);
	}
	check_ok(fi_ep_bind(node->ep, &node->tx_cq->fid, FI_TRANSMIT | flags));
	check_ok(fi_ep_bind(node->ep, &node->rx_cq->fid, FI_RECV | flags));
}

static void bind_counters(struct node *node)
{
	static const uint64_t events[CNTR_COUNT] = {
		FI_SEND,  FI_RECV,	  FI_READ,
		FI_WRITE, FI_REMOTE_READ, FI_REMOTE_WRITE,
	};
	struct fi_cntr_attr attr = {.wait_obj = node->opts.wait};

	for (int i = 0; i < CNTR_COUNT; i++) {
		if (events[i] & REMOTE_ACCESS &&
		    !(node->info->caps & FI_RMA_EVENT))
			continue;
		check_ok(fi_cntr_open(node->domain, &attr, &node->cntr[i],
				      NULL));
		check_ok(fi_ep_bind(node->ep, &node->cntr[i]->fid, events[i]));
	}
}

struct node *node_open_info(struct fi_info *info, const struct node_opts *opts)
{
	struct node *node = scratch(sizeof(*node));
	size_t slot = node_count++;

	check(slot < MAX_NODES);
	nodes[slot] = node;
	node->opts = *opts;
	node->info = info;
	node->peer = FI_ADDR_NOTAVAIL;
	open_domain(node);
	check_ok(fi_endpoint(node->domain, info, &node->ep, NULL));
	bind_av(node);
	bind_cqs(node);
	if (opts->counters)
		bind_counters(node);
	if (!opts->disabled)
		check_ok(fi_enable(node->ep));
	node_drive(node, true);
	return node;
}

struct node *node_open(const struct node_opts *opts)
{
	return node_open_info(info_for(opts), opts);
}

struct address address_of(struct fid_ep *ep)
{
	struct address address = {.len = sizeof(address.bytes)};

	check_ok(fi_getname(&ep->fid, address.bytes, &address.len));
	return address;
}

fi_addr_t av_insert(struct fid_av *av, struct address address)
{
	fi_addr_t addr;

	check_eq(fi_av_insert(av, address.bytes, 1, &addr, 0, NULL), 1);
	return addr;
}

struct address node_address(const struct node *node)
{
	return address_of(node->ep);
}

fi_addr_t node_insert(struct node *node, const struct node *other)
{
	return av_insert(node->av, node_address(other));
}

void node_pair(struct node **a, struct node **b, const struct node_opts *opts)
{
	*a = node_open(opts);
	*b = node_open(opts);
	(*a)->peer = node_insert(*a, *b);
	(*b)->peer = node_insert(*b, *a);
}

struct region *region_open(struct node *node, enum memory memory, size_t len,
			   uint64_t access)
{
	static _Atomic uint64_t next_key = 0xabcd00000000;
	struct region *region = scratch(sizeof(*region));

	*region = (struct region){
		.key = next_key++, .memory = memory, .next = node->regions};
	node->regions = region;
	if (memory == MEMORY_HEAP)
		region->buf = scratch(len);
	else
		check_ok(node->npu->mem_alloc(
			node->domain, len,
			memory == MEMORY_DEVICE ? FI_NPU_MEM_DEVICE : 0,
			&region->buf));
	check_ok(fi_mr_reg(node->domain, region->buf, len, access, 0,
			   region->key, 0, &region->mr, NULL));
	return region;
}

void for_each_memory(void (*body)(enum memory memory))
{
	note_variant("heap");
	body(MEMORY_HEAP);
	harness_fini();
	note_variant("mapped");
	body(MEMORY_MAPPED);
}

void region_deregister(struct region *region)
{
	if (region->mr)
		check_ok(fi_close(&region->mr->fid));
	region->mr = NULL;
}

struct stats node_close_endpoint(struct node *node)
{
	struct stats stats;
	char *text;
	int ret;

	stderr_capture();
	ret = fi_close(&node->ep->fid);
	text = stderr_release();
	node->ep = NULL;
	check_ok(ret);
	if (node->opts.disabled && !*text)
		stats = (struct stats){0};
	else
		stats = stats_parse(text,
				    node->opts.any_path ? "" : node->forbidden);
	free(text);
	return stats;
}

static void close_regions(struct node *node)
{
	for (struct region *region = node->regions; region;
	     region = region->next) {
		region_deregister(region);
		if (region->memory != MEMORY_HEAP)
			check_ok(
				node->npu->mem_free(node->domain, region->buf));
	}
}

static void close_queues(struct node *node)
{
	for (int i = 0; i < CNTR_COUNT; i++) {
		if (node->cntr[i])
			check_ok(fi_close(&node->cntr[i]->fid));
	}
	if (node->opts.share_cqs)
		return;
	if (node->rx_cq != node->tx_cq)
		check_ok(fi_close(&node->rx_cq->fid));
	check_ok(fi_close(&node->tx_cq->fid));
}

struct stats node_close(struct node *node)
{
	struct stats stats = {0};

	node_drive(node, false);
	if (node->ep)
		stats = node_close_endpoint(node);
	close_regions(node);
	close_queues(node);
	if (!node->opts.share_av)
		check_ok(fi_close(&node->av->fid));
	if (!node->opts.domain_of) {
		check_ok(fi_close(&node->domain->fid));
		check_ok(fi_close(&node->fabric->fid));
	}
	fi_freeinfo(node->info);
	node->info = NULL;
	return stats;
}

void nodes_forget(void)
{
	node_count = 0;
	drive_nothing();
}

void nodes_close(void)
{
	for (size_t i = node_count; i--;) {
		if (nodes[i]->info)
			node_close(nodes[i]);
	}
	node_count = 0;
}

/* SPDX-License-Identifier: BSD-2-Clause OR GPL-2.0-only */
#include "api/info.h"
#include "api/name.h"

/* The last values that any supported header has. The newer progress model is a
 * manual one. */
#define NPU_THREAD_LAST	  5
#define NPU_PROGRESS_LAST 3

/* A numeric hint that must not exceed the offer. */
struct limit {
	const char *name;
	size_t offset;
};

#define LIMIT(type, field)                           \
	{                                            \
#field, offsetof(struct type, field) \
	}

static const struct limit tx_limits[] = {
	LIMIT(fi_tx_attr, inject_size),
	LIMIT(fi_tx_attr, iov_limit),
	LIMIT(fi_tx_attr, rma_iov_limit),
	{0},
};

static const struct limit rx_limits[] = {
	LIMIT(fi_rx_attr, iov_limit),
	{0},
};

static const struct limit ep_limits[] = {
	LIMIT(fi_ep_attr, max_msg_size),
	LIMIT(fi_ep_attr, max_order_raw_size),
	LIMIT(fi_ep_attr, max_order_war_size),
	LIMIT(fi_ep_attr, max_order_waw_size),
	{0},
};

static const struct limit domain_limits[] = {
	LIMIT(fi_domain_attr, mr_key_size),
	LIMIT(fi_domain_attr, cq_data_size),
	LIMIT(fi_domain_attr, cq_cnt),
	LIMIT(fi_domain_attr, ep_cnt),
	LIMIT(fi_domain_attr, tx_ctx_cnt),
	LIMIT(fi_domain_attr, rx_ctx_cnt),
	LIMIT(fi_domain_attr, max_ep_tx_ctx),
	LIMIT(fi_domain_attr, max_ep_rx_ctx),
	LIMIT(fi_domain_attr, max_ep_stx_ctx),
	LIMIT(fi_domain_attr, max_ep_srx_ctx),
	LIMIT(fi_domain_attr, cntr_cnt),
	LIMIT(fi_domain_attr, mr_iov_limit),
	LIMIT(fi_domain_attr, mr_cnt),
	{0},
};

static int check_at_most(const char *attr, const char *name, size_t asked,
			 size_t offered)
{
	if (asked <= offered)
		return 0;
	return NPU_REFUSE(-FI_ENODATA, FI_LOG_CORE,
			  "refused the hint %s->%s: %zu is more than %zu\n",
			  attr, name, asked, offered);
}

static int check_limits(const char *attr, const struct limit *limit,
			const void *hints, const void *offer)
{
	size_t asked, offered;
	int ret = 0;

	for (; limit->name && !ret; limit++) {
		memcpy(&asked, (const char *) hints + limit->offset,
		       sizeof(asked));
		memcpy(&offered, (const char *) offer + limit->offset,
		       sizeof(offered));
		ret = check_at_most(attr, limit->name, asked, offered);
	}
	return ret;
}

static int check_bits(const char *name, uint64_t asked, uint64_t offered,
		      enum fi_type type)
{
	uint64_t lacking = asked & ~offered;
	char text[512];

	if (!lacking)
		return 0;
	return NPU_REFUSE(-FI_ENODATA, FI_LOG_CORE,
			  "refused the hint %s: no support for %#llx (%s)\n",
			  name, (unsigned long long) lacking,
			  fi_tostr_r(text, sizeof(text), &lacking, type));
}

static int check_value(const char *name, unsigned int asked, bool acceptable)
{
	return acceptable ? 0 :
			    NPU_REFUSE(-FI_ENODATA, FI_LOG_CORE,
				       "refused the hint %s: no support for "
				       "the value %u\n",
				       name, asked);
}

static bool tx_refused(const struct fi_tx_attr *hints,
		       const struct fi_info *offer)
{
	return check_bits("tx_attr->caps", hints->caps, offer->caps,
			  FI_TYPE_CAPS) ||
	       check_bits("tx_attr->op_flags", hints->op_flags, NPU_TX_OP_FLAGS,
			  FI_TYPE_OP_FLAGS) ||
	       check_bits("tx_attr->msg_order", hints->msg_order,
			  offer->tx_attr->msg_order, FI_TYPE_MSG_ORDER) ||
	       check_bits("tx_attr->comp_order", hints->comp_order, 0,
			  FI_TYPE_MSG_ORDER) ||
	       check_limits("tx_attr", tx_limits, hints, offer->tx_attr);
}

static bool rx_refused(const struct fi_rx_attr *hints,
		       const struct fi_info *offer)
{
	return check_bits("rx_attr->caps", hints->caps, offer->caps,
			  FI_TYPE_CAPS) ||
	       check_bits("rx_attr->op_flags", hints->op_flags, NPU_RX_OP_FLAGS,
			  FI_TYPE_OP_FLAGS) ||
	       check_bits("rx_attr->msg_order", hints->msg_order,
			  offer->rx_attr->msg_order, FI_TYPE_MSG_ORDER) ||
	       check_bits("rx_attr->comp_order", hints->comp_order, 0,
			  FI_TYPE_MSG_ORDER) ||
	       check_limits("rx_attr", rx_limits, hints, offer->rx_attr);
}

static int check_contexts(const char *name, size_t asked)
{
	return asked == FI_SHARED_CONTEXT ?
		       0 :
		       check_at_most("ep_attr", name, asked, NPU_CONTEXTS_MAX);
}

static bool ep_refused(const struct fi_ep_attr *hints,
		       const struct fi_ep_attr *offer)
{
	return check_value("ep_attr->type (only FI_EP_RDM is offered)",
			   hints->type,
			   hints->type == FI_EP_UNSPEC ||
				   hints->type == offer->type) ||
	       check_value("ep_attr->protocol", hints->protocol,
			   !hints->protocol ||
				   hints->protocol == offer->protocol) ||
	       check_at_most("ep_attr", "protocol_version",
			     hints->protocol_version,
			     offer->protocol_version) ||
	       check_at_most("ep_attr", "auth_key_size", hints->auth_key_size,
			     NPU_AUTH_KEY_MAX) ||
	       check_contexts("tx_ctx_cnt", hints->tx_ctx_cnt) ||
	       check_contexts("rx_ctx_cnt", hints->rx_ctx_cnt) ||
	       check_limits("ep_attr", ep_limits, hints, offer);
}

static bool domain_refused(const struct fi_domain_attr *hints,
			   const struct fi_domain_attr *offer)
{
	return check_value("domain_attr->threading", hints->threading,
			   hints->threading <= NPU_THREAD_LAST) ||
	       check_value("domain_attr->data_progress", hints->data_progress,
			   hints->data_progress <= NPU_PROGRESS_LAST) ||
	       check_value("domain_attr->av_type", hints->av_type,
			   hints->av_type <= FI_AV_TABLE) ||
	       check_bits("domain_attr->caps", hints->caps, offer->caps,
			  FI_TYPE_CAPS) ||
	       check_at_most("domain_attr", "auth_key_size",
			     hints->auth_key_size, NPU_AUTH_KEY_MAX) ||
	       check_limits("domain_attr", domain_limits, hints, offer);
}

static bool address_refused(const char *name, uint32_t format, const void *addr,
			    size_t len)
{
	struct npu_addr copy;

	if (!addr || !npu_name_read(format, addr, len, &copy))
		return false;
	return NPU_REFUSE(
		true, FI_LOG_CORE,
		"refused the hint %s: it is not an address of this provider\n",
		name);
}

int npu_hints_check(const struct fi_info *hints, const struct fi_info *offer)
{
	if ((hints->ep_attr && ep_refused(hints->ep_attr, offer->ep_attr)) ||
	    check_bits("caps", hints->caps, offer->caps, FI_TYPE_CAPS) ||
	    check_value("addr_format", hints->addr_format,
			hints->addr_format == FI_FORMAT_UNSPEC ||
				npu_format_is_sockaddr(hints->addr_format)) ||
	    address_refused("src_addr", hints->addr_format, hints->src_addr,
			    hints->src_addrlen) ||
	    address_refused("dest_addr", hints->addr_format, hints->dest_addr,
			    hints->dest_addrlen) ||
	    (hints->tx_attr && tx_refused(hints->tx_attr, offer)) ||
	    (hints->rx_attr && rx_refused(hints->rx_attr, offer)) ||
	    (hints->domain_attr &&
	     domain_refused(hints->domain_attr, offer->domain_attr)))
		return -FI_ENODATA;
	return 0;
}

int npu_info_check(const struct fi_info *info, const struct npu_domain *domain)
{
	struct fi_info *offer;
	int ret;

	if (!info)
		return NPU_REFUSE(-FI_EINVAL, FI_LOG_CORE, "info is NULL\n");
	offer = npu_info_offer(&domain->devices->home, &domain->options);
	if (!offer)
		return -FI_ENOMEM;
	ret = npu_hints_check(info, offer) ? -FI_EINVAL : 0;
	fi_freeinfo(offer);
	return ret;
}

/* SPDX-License-Identifier: BSD-2-Clause OR GPL-2.0-only */
#include "api/info.h"
#include "api/name.h"
#include "device/topology.h"
#include <stdlib.h>
#include <strings.h>

#define MSG_ORDER                                                   \
	(FI_ORDER_SAS | FI_ORDER_ATOMIC_RAR | FI_ORDER_ATOMIC_RAW | \
	 FI_ORDER_ATOMIC_WAR | FI_ORDER_ATOMIC_WAW)
/* The top bit marks a protocol as a provider's own. */
#define PROTOCOL (1U << 31 | 0x6e7075)
/* The core's flag on a query from a layering provider. */
#define NPU_CORE_PROVIDERS_ONLY (1ULL << 59)
/* All 64 bits, in fields of one bit each. */
#define TAG_FORMAT 0xaaaaaaaaaaaaaaaaULL

static void offer_endpoint(struct fi_info *info)
{
	*info->tx_attr = (struct fi_tx_attr){
		.caps = info->caps & NPU_TX_CAPS,
		.msg_order = MSG_ORDER,
		.inject_size = NPU_INJECT_SIZE,
		.size = NPU_QUEUE_SIZE,
		.iov_limit = NPU_IOV_LIMIT,
		.rma_iov_limit = NPU_IOV_LIMIT,
	};
	*info->rx_attr = (struct fi_rx_attr){
		.caps = info->caps & NPU_RX_CAPS,
		.msg_order = MSG_ORDER,
		.size = NPU_QUEUE_SIZE,
		.iov_limit = NPU_IOV_LIMIT,
	};
	*info->ep_attr = (struct fi_ep_attr){
		.type = FI_EP_RDM,
		.protocol = PROTOCOL,
		.protocol_version = NPU_WIRE_VERSION,
		.max_msg_size = NPU_MAX_MSG_SIZE,
		.max_order_raw_size = NPU_MAX_MSG_SIZE,
		.max_order_war_size = NPU_MAX_MSG_SIZE,
		.max_order_waw_size = NPU_MAX_MSG_SIZE,
		.mem_tag_format = TAG_FORMAT,
		.tx_ctx_cnt = 1,
		.rx_ctx_cnt = 1,
	};
}

/* How struct fi_domain_attr goes on after mr_cnt, from libfabric 2.5 on. */
struct domain_attr_tail {
	uint32_t tclass;
	size_t max_ep_auth_key;
	uint32_t max_group_id;
	uint64_t max_cntr_value;
	uint64_t max_err_cntr_value;
};

/* The library allocates its own size of struct, whatever our headers say. */
static void offer_counter_range(struct fi_domain_attr *attr)
{
	const struct domain_attr_tail tail = {.max_cntr_value = UINT64_MAX,
					      .max_err_cntr_value = UINT64_MAX};

	if (FI_VERSION_GE(fi_version(), FI_VERSION(2, 5)))
		memcpy((char *) attr + offsetof(struct fi_domain_attr, tclass),
		       &tail, sizeof(tail));
}

static void offer_domain(struct fi_info *info)
{
	*info->domain_attr = (struct fi_domain_attr){
		.threading = FI_THREAD_SAFE,
		.control_progress = FI_PROGRESS_AUTO,
		.data_progress = FI_PROGRESS_MANUAL,
		.resource_mgmt = FI_RM_ENABLED,
		.av_type = FI_AV_UNSPEC,
		.mr_mode = FI_MR_ALLOCATED,
		.mr_key_size = sizeof(uint64_t),
		.cq_data_size = sizeof(uint64_t),
		.cq_cnt = 2 * NPU_CTLSEG_EPS,
		.ep_cnt = NPU_CTLSEG_EPS,
		.tx_ctx_cnt = NPU_CTLSEG_EPS,
		.rx_ctx_cnt = NPU_CTLSEG_EPS,
		.max_ep_tx_ctx = NPU_CONTEXTS_MAX,
		.max_ep_rx_ctx = NPU_CONTEXTS_MAX,
		.max_ep_stx_ctx = NPU_CTLSEG_EPS,
		.max_ep_srx_ctx = NPU_CTLSEG_EPS,
		.cntr_cnt = NPU_CTLSEG_COUNTERS - 1,
		.mr_iov_limit = 1,
		.caps = info->caps & (NPU_COMM_CAPS | FI_SHARED_AV),
		.max_err_data = NPU_FAULT_TEXT,
		.mr_cnt = NPU_TABLE_RECORDS,
	};
	offer_counter_range(info->domain_attr);
}

struct fi_info *npu_info_offer(const struct npu_device_desc *device,
			       const struct npu_options *options)
{
	bool has_device = device->id.soc != NPU_SOC_NONE;
	/* MPICH crashes on an address that hwloc does not know. */
	bool has_nic = device->has_pci && npu_topology_has(&device->pci);
	struct fi_info *info = fi_allocinfo();

	if (!info)
		return NULL;
	info->caps = NPU_TX_CAPS | NPU_COMM_CAPS | FI_SHARED_AV;
	info->caps |= NPU_RX_CAPS;
	if (!has_device)
		info->caps &= ~FI_HMEM;
	if (!npu_path_allowed(options, NPU_PATH_SOCKET) &&
	    !npu_path_allowed(options, NPU_PATH_VERBS))
		info->caps &= ~FI_REMOTE_COMM;
	offer_endpoint(info);
	offer_domain(info);
	info->domain_attr->name = strdup(device->name);
	info->fabric_attr->name = strdup(NPU_FABRIC_NAME);
	if (has_nic)
		info->nic = npu_nic_new(device);
	if (info->domain_attr->name && info->fabric_attr->name &&
	    (info->nic || !has_nic))
		return info;
	fi_freeinfo(info);
	return NULL;
}

uint64_t npu_caps_with_modifiers(uint64_t caps)
{
	if (!(caps & NPU_PRIMARY_CAPS))
		caps |= NPU_PRIMARY_CAPS;
	if (caps & (FI_MSG | FI_TAGGED | FI_COLLECTIVE) &&
	    !(caps & NPU_MSG_MODIFIERS))
		caps |= NPU_MSG_MODIFIERS;
	if (caps & (FI_RMA | FI_ATOMIC) && !(caps & NPU_RMA_MODIFIERS))
		caps |= NPU_RMA_MODIFIERS;
	return caps;
}

static void narrow_caps(struct fi_info *info, const struct fi_info *hints)
{
	uint64_t tx = hints->tx_attr ? hints->tx_attr->caps : 0,
		 rx = hints->rx_attr ? hints->rx_attr->caps : 0;
	uint64_t domain = hints->domain_attr ? hints->domain_attr->caps : 0;

	/* fi_getinfo(3) forbids exposing it to more than it asked for. */
	if (npu_caps_are_local(hints->caps | domain)) {
		info->caps &= ~FI_REMOTE_COMM;
		info->domain_attr->caps &= ~FI_REMOTE_COMM;
	}
	if (hints->caps)
		info->caps = npu_caps_with_modifiers(hints->caps) | tx | rx |
			     (info->caps & NPU_COMM_CAPS);
	info->tx_attr->caps = (tx ? npu_caps_with_modifiers(tx) : info->caps) &
			      info->caps & NPU_TX_CAPS;
	info->rx_attr->caps = (rx ? npu_caps_with_modifiers(rx) : info->caps) &
			      info->caps & NPU_RX_CAPS;
}

static int copy_bytes(void *to, size_t *to_len, const void *bytes, size_t len)
{
	void *copy;

	if (!bytes || !len)
		return 0;
	copy = malloc(len);
	if (!copy)
		return -FI_ENOMEM;
	memcpy(copy, bytes, len);
	memcpy(to, &copy, sizeof(copy));
	*to_len = len;
	return 0;
}

static int adopt_domain_hints(struct fi_domain_attr *attr,
			      const struct fi_domain_attr *hints)
{
	attr->domain = hints->domain;
	if (hints->threading)
		attr->threading = hints->threading;
	if (hints->control_progress)
		attr->control_progress = hints->control_progress;
	if (hints->data_progress == FI_PROGRESS_AUTO)
		attr->data_progress = FI_PROGRESS_AUTO;
	attr->av_type = hints->av_type;
	attr->tclass = hints->tclass;
	/* These two are choices, where the other bits are only what the caller
	 * can bear. */
	if (hints->mr_mode == NPU_MR_BASIC || hints->mr_mode == NPU_MR_SCALABLE)
		attr->mr_mode = hints->mr_mode;
	else if (!(hints->mr_mode & FI_MR_ALLOCATED))
		attr->mr_mode &= ~FI_MR_ALLOCATED;
	return copy_bytes(&attr->auth_key, &attr->auth_key_size,
			  hints->auth_key, hints->auth_key_size);
}

static int adopt_hints(struct fi_info *info, const struct fi_info *hints)
{
	int ret = 0;

	narrow_caps(info, hints);
	if (npu_format_is_sockaddr(hints->addr_format))
		info->addr_format = FI_SOCKADDR_IN;
	if (hints->fabric_attr)
		info->fabric_attr->fabric = hints->fabric_attr->fabric;
	if (hints->tx_attr) {
		info->tx_attr->op_flags = hints->tx_attr->op_flags;
		info->tx_attr->size =
			npu_max(info->tx_attr->size, hints->tx_attr->size);
		info->tx_attr->tclass = hints->tx_attr->tclass;
	}
	if (hints->rx_attr) {
		info->rx_attr->op_flags = hints->rx_attr->op_flags;
		info->rx_attr->size =
			npu_max(info->rx_attr->size, hints->rx_attr->size);
	}
	if (hints->ep_attr) {
		info->ep_attr->tx_ctx_cnt = hints->ep_attr->tx_ctx_cnt ?: 1;
		info->ep_attr->rx_ctx_cnt = hints->ep_attr->rx_ctx_cnt ?: 1;
		if (hints->ep_attr->mem_tag_format)
			info->ep_attr->mem_tag_format =
				hints->ep_attr->mem_tag_format;
		ret = copy_bytes(&info->ep_attr->auth_key,
				 &info->ep_attr->auth_key_size,
				 hints->ep_attr->auth_key,
				 hints->ep_attr->auth_key_size);
	}
	return ret || !hints->domain_attr ?
		       ret :
		       adopt_domain_hints(info->domain_attr,
					  hints->domain_attr);
}

/* An address's version is 0 until it is known. */
struct addresses {
	struct npu_addr src;
	struct npu_addr dest;
};

/* npu_hints_check refuses a bad one. */
static void take_hinted(const struct fi_info *hints, const void *name,
			size_t len, struct npu_addr *addr)
{
	struct npu_addr read;

	if (name && !npu_name_read(hints->addr_format, name, len, &read))
		*addr = read;
}

static int resolve(const char *node, const char *service, uint64_t flags,
		   const struct fi_info *hints,
		   const struct npu_options *options, struct addresses *ends)
{
	*ends = (struct addresses){0};
	if (npu_addr_resolve(NULL, NULL, options->iface, true, &ends->src))
		return -FI_ENODATA;
	if (hints) {
		take_hinted(hints, hints->src_addr, hints->src_addrlen,
			    &ends->src);
		take_hinted(hints, hints->dest_addr, hints->dest_addrlen,
			    &ends->dest);
	}
	if (!node && !service)
		return 0;
	if (flags & FI_SOURCE)
		return npu_addr_resolve(node, service, options->iface,
					flags & FI_NUMERICHOST, &ends->src);
	return npu_addr_resolve(node ? node : "localhost", service,
				options->iface, flags & FI_NUMERICHOST,
				&ends->dest);
}

static int copy_name(uint32_t format, const struct npu_addr *addr, void **to,
		     size_t *to_len)
{
	char name[sizeof(*addr)];

	if (npu_name_check(format, addr))
		return -FI_ENODATA;
	return copy_bytes(to, to_len, name,
			  npu_name_write(format, addr, name, sizeof(name)));
}

static int tailor(struct fi_info *info, uint32_t version,
		  const struct fi_info *hints, const struct addresses *ends)
{
	int ret = hints ? npu_hints_check(hints, info) : 0;

	if (FI_VERSION_LT(version, FI_VERSION(1, 5)))
		info->domain_attr->mr_mode = NPU_MR_SCALABLE;
	if (!ret && hints)
		ret = adopt_hints(info, hints);
	if (!ret)
		ret = copy_name(info->addr_format, &ends->src, &info->src_addr,
				&info->src_addrlen);
	if (!ret && ends->dest.version)
		ret = copy_name(info->addr_format, &ends->dest,
				&info->dest_addr, &info->dest_addrlen);
	return ret;
}

/* A list such as "npu,tcp". One that starts with ^ names what is not wanted. */
static bool list_names_us(const char *list)
{
	size_t len;

	if (!list || *list == '^')
		return false;
	for (; *list; list += len + (list[len] != '\0')) {
		len = strcspn(list, ",;");
		if (len == strlen(npu_prov.name) &&
		    !strncasecmp(list, npu_prov.name, len))
			return true;
	}
	return false;
}

/* Installing the provider must not change which one an existing job gets. */
static bool asked_for(const struct fi_info *hints)
{
	const struct fi_fabric_attr *fabric = hints ? hints->fabric_attr : NULL;

	if (fabric && fabric->name &&
	    strcasecmp(fabric->name, NPU_FABRIC_NAME) != 0) {
		NPU_INFO(FI_LOG_CORE,
			 "refused the hint fabric_attr->name: \"%s\" is not "
			 "\"%s\"\n",
			 fabric->name, NPU_FABRIC_NAME);
		return false;
	}
	if (list_names_us(getenv("FI_PROVIDER")) ||
	    (fabric && (fabric->name || list_names_us(fabric->prov_name))))
		return true;
	NPU_INFO(FI_LOG_CORE,
		 "not offered, as neither FI_PROVIDER nor the hints name it\n");
	return false;
}

/* All of them, or the one that the hints name. */
static int list_domains(const struct fi_info *hints,
			const struct npu_options *options,
			struct npu_device_desc *devices)
{
	const struct fi_domain_attr *attr = hints ? hints->domain_attr : NULL;

	if (attr && attr->domain && attr->domain->mr == &npu_mr_ops) {
		*devices = npu_domain_of(attr->domain)->core.devices->home;
		return 1;
	}
	if (!attr || !attr->name)
		return npu_device_list(options, devices);
	return npu_device_describe(options, attr->name, devices) ?
		       NPU_REFUSE(0, FI_LOG_CORE,
				  "refused the hint domain_attr->name: there "
				  "is no such domain\n") :
		       1;
}

static int list_infos(uint32_t version, const struct fi_info *hints,
		      const struct npu_options *options,
		      const struct addresses *ends, struct fi_info **list)
{
	struct npu_device_desc devices[NPU_DEVICES_MAX];
	int count = list_domains(hints, options, devices), ret = 0;
	struct fi_info **tail = list;

	if (count <= 0)
		return -FI_ENODATA;
	for (int i = 0; i < count && !ret; i++) {
		*tail = npu_info_offer(&devices[i], options);
		if (!*tail)
			return -FI_ENOMEM;
		ret = tailor(*tail, version, hints, ends);
		tail = &(*tail)->next;
	}
	return ret;
}

int npu_getinfo(uint32_t version, const char *node, const char *service,
		uint64_t flags, const struct fi_info *hints,
		struct fi_info **info)
{
	struct npu_options options;
	struct addresses ends;
	int ret;

	*info = NULL;
	/* The layering providers ask everyone for other endpoint types, which
	 * is no mistake of the user's. */
	if (flags & NPU_CORE_PROVIDERS_ONLY || !asked_for(hints))
		return -FI_ENODATA;
	ret = npu_options_read(&options);
	if (!ret)
		ret = resolve(node, service, flags, hints, &options, &ends);
	if (!ret)
		ret = list_infos(version, hints, &options, &ends, info);
	if (ret) {
		fi_freeinfo(*info);
		*info = NULL;
	}
	return ret;
}

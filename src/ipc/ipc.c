/* SPDX-License-Identifier: BSD-2-Clause OR GPL-2.0-only */
/* A domain's handle on the process's exports and imports. */
#include "device/share.h"
#include "ipc/method.h"
#include "util/log.h"
#include "util/system.h"

_Static_assert(sizeof(((struct npu_ipc_name *) 0)->key) == NPU_KEY_SIZE,
	       "a name holds any key of the driver's");

const struct npu_ipc_method *const npu_ipc_methods[NPU_IPC_METHOD_COUNT] = {
	[NPU_IPC_FILE] = &npu_ipc_file_method,
	[NPU_IPC_KEY] = &npu_ipc_key_method,
	[NPU_IPC_FABRIC] = &npu_ipc_fabric_method,
	[NPU_IPC_VMM] = &npu_ipc_vmm_method,
};

/* Covers current. */
static pthread_mutex_t current_lock = PTHREAD_MUTEX_INITIALIZER;
static struct npu_ipc_process *current;

/* A forked child must not take its parent's names for its own. */
static void forget_parent(void)
{
	pthread_mutex_init(&current_lock, NULL);
	current = NULL;
}

static void watch_forks(void)
{
	pthread_atfork(NULL, NULL, forget_parent);
}

static int join_process(struct npu_ipc *ipc)
{
	static pthread_once_t once = PTHREAD_ONCE_INIT;
	uint64_t token;
	int ret;

	pthread_once(&once, watch_forks);
	npu_guard(&current_lock);
	if (!current) {
		ret = npu_random(&token, sizeof(token));
		current = ret ? NULL : calloc(1, sizeof(*current));
		if (!current)
			return ret ? ret : -FI_ENOMEM;
		pthread_mutex_init(&current->lock, NULL);
		current->token = token;
	}
	ipc->process = current;
	return 0;
}

int npu_ipc_refuse(const char *cause)
{
	NPU_WARN(FI_LOG_MR, "shared memory: %s\n", cause);
	return -FI_EINVAL;
}

int npu_ipc_init(struct npu_device *device, struct npu_ipc **out)
{
	struct npu_ipc *ipc;
	int ret;

	if (!device || !out)
		return npu_ipc_refuse("an argument is NULL");
	ipc = calloc(1, sizeof(*ipc));
	if (!ipc)
		return -FI_ENOMEM;
	ret = join_process(ipc);
	if (ret) {
		free(ipc);
		return ret;
	}
	ipc->device = device;
	npu_list_init(&ipc->exports);
	npu_list_init(&ipc->opens);
	*out = ipc;
	return 0;
}

void npu_ipc_fini(struct npu_ipc *ipc)
{
	if (!ipc)
		return;
	npu_guard(&ipc->process->lock);
	npu_ipc_close_all(ipc);
	npu_ipc_destroy_all(ipc);
	npu_hash_destroy(&ipc->opens_by_name);
	free(ipc);
}

void npu_ipc_self(struct npu_ipc *ipc, struct npu_ipc_peer *self)
{
	*self = (struct npu_ipc_peer){
		.pid = ipc->device->pid,
		.sdid = ipc->device->sdid,
		.physical = ipc->device->desc.id.physical,
	};
}

int npu_ipc_extent(struct npu_ipc *ipc, const void *addr, size_t len,
		   struct npu_ipc_range *range)
{
	struct npu_device *device;

	if (!ipc || !addr || !len || !range)
		return npu_ipc_refuse("an argument is NULL or zero");
	device = ipc->device;
	*range = (struct npu_ipc_range){.memory = NPU_MEM_DEVICE, .fd = -1};
	if (!device->has_memory)
		return -FI_EOPNOTSUPP;
	return device->ops->share->extent(device, addr, len, &range->addr,
					  &range->len);
}

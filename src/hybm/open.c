/* SPDX-License-Identifier: BSD-2-Clause OR GPL-2.0-only */
/* Opens and closes a struct npu_hybm. It stands above the rest of the folder,
 * all of which may call hybm.c. */
#include "hybm/heap.h"
#include "hybm/mapping.h"
#include "hybm/owner.h"
#include "hybm/staging.h"

static const struct {
	enum npu_service service;
	npu_handler *handler;
} services[] = {
	{NPU_SERVICE_ATTACH, npu_serve_attach},
	{NPU_SERVICE_RESOLVE, npu_serve_resolve},
	{NPU_SERVICE_IMPORT, npu_serve_import},
	{NPU_SERVICE_EXPOSE, npu_serve_expose},
	{NPU_SERVICE_REVOKE, npu_serve_revoke},
};

static int open_engines(struct npu_hybm *hybm)
{
	const struct npu_engine_env env = {hybm->options, hybm->devices->host,
					   hybm->ctl, hybm->devices};
	struct npu_engine **slot = hybm->engines, *engine;
	int ret;

	for (const struct npu_engine_ops *const *ops = npu_engines; *ops;
	     ops++) {
		if (!npu_path_allowed(hybm->options, (*ops)->path))
			continue;
		engine = &hybm->stateless[NPU_ENGINE_SLOT((*ops)->path)];
		ret = (*ops)->open ? (*ops)->open(&env, &engine) : 0;
		if (ret == -FI_ENODEV)
			continue;
		if (ret)
			return ret;
		engine->ops = *ops;
		engine->devices = hybm->devices;
		hybm->paths_of[(*ops)->kind][(*ops)->memory] |= 1U
								<< (*ops)->path;
		hybm->has_rkeys |= (*ops)->kind == NPU_ENGINE_BY_RKEY;
		if ((*ops)->kind == NPU_ENGINE_BY_ADDRESS && !hybm->by_address)
			hybm->by_address = engine;
		*slot++ = engine;
	}
	return 0;
}

int npu_hybm_open(const struct npu_options *options,
		  struct npu_devices *devices, struct npu_ctl *ctl,
		  struct npu_hybm **opened)
{
	struct npu_hybm *hybm = npu_alloc_apart(sizeof(*hybm));
	int ret;

	if (!hybm)
		return -FI_ENOMEM;
	hybm->options = options;
	hybm->devices = devices;
	hybm->ctl = ctl;
	hybm->arena_fd = -1;
	pthread_mutex_init(&hybm->lock, NULL);
	pthread_mutex_init(&hybm->staging_lock, NULL);
	pthread_mutex_init(&hybm->workers_lock, NULL);
	npu_pool_init(&hybm->slices, sizeof(struct npu_slice));
	npu_list_init(&hybm->staging);
	npu_list_init(&hybm->segments);
	npu_list_init(&hybm->workers);
	npu_list_init(&hybm->off_host);
	npu_vmas_open(&hybm->vmas);
	npu_hazards_open(&hybm->hazards, ctl);

	ret = npu_table_create(&hybm->table);
	if (!ret)
		ret = npu_ipc_init(devices->host, &hybm->host_ipc);
	if (!ret)
		ret = open_engines(hybm);
	if (ret) {
		npu_hybm_close(hybm);
		return ret;
	}
	for (size_t i = 0; i < count_of(services); i++)
		npu_ctl_serve(ctl, services[i].service, services[i].handler,
			      hybm);
	*opened = hybm;
	return 0;
}

void npu_hybm_close(struct npu_hybm *hybm)
{
	for (size_t i = 0; i < count_of(services); i++)
		npu_ctl_serve(hybm->ctl, services[i].service, NULL, NULL);
	npu_assert(npu_list_empty(&hybm->workers));
	npu_staging_destroy(hybm);
	npu_heap_destroy(hybm);
	for (struct npu_engine **engine = hybm->engines; *engine; engine++) {
		if ((*engine)->ops->close)
			(*engine)->ops->close(*engine);
	}
	for (size_t i = 0; i < NPU_DEVICES_MAX; i++)
		npu_ipc_fini(hybm->device_ipcs[i]);
	npu_ipc_fini(hybm->host_ipc);
	npu_table_close(hybm->table);
	npu_hazards_close(&hybm->hazards);
	npu_vmas_close(&hybm->vmas);
	npu_pool_destroy(&hybm->slices);
	pthread_mutex_destroy(&hybm->workers_lock);
	pthread_mutex_destroy(&hybm->staging_lock);
	pthread_mutex_destroy(&hybm->lock);
	free(hybm);
}

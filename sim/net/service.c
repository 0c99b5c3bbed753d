/* SPDX-License-Identifier: BSD-2-Clause OR GPL-2.0-only */
/* The service process on each device, and the host's session with it. */
#include "core/device.h"
#include "net/network.h"
#include <errno.h>
#include <string.h>

#define FIRST_PID 7000

enum {
	RUNS_V1 = 1 << 0,
	RUNS_V2 = 1 << 1,
};

static struct sim_device *device_of(const struct sim_nic *nic)
{
	return &sim->devices[nic - sim->network->nics];
}

static void open_session(struct sim_nic *nic)
{
	nic->session =
		sim_node_new(sizeof(*nic->session), SIM_OBJ_SESSION, NULL);
	nic->session->device = device_of(nic);
}

static bool has_service_per_process(void)
{
	return sim->config.soc == SIM_950 || !sim_old_driver();
}

static void start_hccl(struct sim_nic *nic)
{
	nic->hccl_started = true;
	nic->services = has_service_per_process() ? RUNS_V2 : RUNS_V1;
	open_session(nic);
	sim_node_lend(nic->session);
	if (sim->config.soc == SIM_950)
		return;
	sim_open_port(nic, true);
	sim_node_lend(&nic->port->node);
}

struct sim_nic *sim_nic_of(uint32_t phy)
{
	struct sim_nic *nic;

	if (sim_network_start())
		return NULL;
	for (int i = 0; i < sim->config.user_count; i++) {
		if (sim->devices[i].phy != (int) phy)
			continue;
		nic = &sim->network->nics[i];
		if (sim->config.hccl && !nic->hccl_started)
			start_hccl(nic);
		return nic;
	}
	sim_report(true, "no visible device has the physical id %u", phy);
	return NULL;
}

/* TSD's header says "logical", but its code applies the visible devices. */
static struct sim_nic *nic_of_user(uint32_t user)
{
	if (user < (uint32_t) sim->config.user_count)
		return sim_nic_of(sim->devices[user].phy);
	sim_report(true, "no device has the user id %u", user);
	return NULL;
}

int npu_sim_start_hccl(int32_t device)
{
	struct sim_nic *nic;
	int ret;

	sim_lock();
	sim_set_caller(__func__);
	nic = nic_of_user(device);
	ret = !nic ? RA_NO_DEVICE : nic->session ? RA_EXISTS : 0;
	if (!ret)
		start_hccl(nic);
	sim_unlock();
	return ret;
}

void npu_sim_set_busy(uint64_t calls)
{
	sim_lock();
	sim_set_caller(__func__);
	if (!sim_network_start())
		sim->network->busy_calls = calls;
	sim_unlock();
}

struct sim_nic *sim_nic_at(uint32_t phy, int position)
{
	if (position == RA_NIC_ON_DEVICE)
		return sim_nic_of(phy);
	sim_report(true, "only the device's own NIC is emulated");
	return NULL;
}

struct sim_nic *sim_find_nic(uint32_t phy, int position)
{
	struct sim_nic *nic = sim_nic_at(phy, position);

	if (!nic || nic->session)
		return nic;
	sim_report(true, "RaInit has not succeeded for physical device %u",
		   phy);
	return NULL;
}

aclError sim_TsdOpen(uint32_t user, uint32_t ranks)
{
	struct sim_nic *nic = nic_of_user(user);

	if (!nic || sim_check_device(device_of(nic)))
		return TSD_FAILED;
	if (ranks > 1)
		nic->services |= RUNS_V1;
	return 0;
}

aclError sim_TsdClose(uint32_t user)
{
	struct sim_nic *nic = nic_of_user(user);

	if (!nic)
		return TSD_FAILED;
	if (nic->session)
		return sim_violation(TSD_FAILED, "the service is still in use");
	nic->services &= ~RUNS_V1;
	return 0;
}

aclError sim_TsdCapabilityGet(uint32_t user, int32_t capability,
			      uint64_t result)
{
	if (!nic_of_user(user))
		return TSD_FAILED;
	if (capability != TSD_HAS_SERVICE_PER_PROCESS || !result)
		return sim_violation(TSD_FAILED, "NULL, or not emulated");
	*(bool *) (uintptr_t) result = has_service_per_process();
	return 0;
}

static unsigned int service_of(const struct tsd_process *process)
{
	static const char v2[] = "--hdcType=18";

	for (uint64_t i = 0; i < process->parameter_count; i++) {
		if (process->parameters[i].len >= strlen(v2) &&
		    !strncmp(process->parameters[i].text, v2, strlen(v2)))
			return RUNS_V2;
	}
	return RUNS_V1;
}

aclError sim_TsdProcessOpen(uint32_t user, struct tsd_process *process)
{
	struct sim_nic *nic = nic_of_user(user);

	if (!nic || sim_check_device(device_of(nic)))
		return TSD_FAILED;
	if (!process || !process->pid || process->type)
		return sim_violation(TSD_FAILED, "NULL pointer, or not HCCP");
	if (!has_service_per_process())
		return sim_error(TSD_FAILED, "the firmware has one service");
	if (nic->has_process || nic->services & service_of(process))
		return sim_error(TSD_FAILED, "the service runs already");
	nic->services |= service_of(process);
	nic->has_process = true;
	sim->live[SIM_OBJ_SERVICE]++;
	*process->pid = FIRST_PID + user;
	return 0;
}

aclError sim_TsdProcessClose(uint32_t user, int32_t pid)
{
	struct sim_nic *nic = nic_of_user(user);

	if (!nic)
		return TSD_FAILED;
	if (!nic->has_process || pid != (int32_t) (FIRST_PID + user))
		return sim_violation(TSD_FAILED, "no such process");
	if (nic->session && !nic->session->borrowed)
		return sim_violation(TSD_FAILED, "the service is still in use");
	nic->services = 0;
	nic->has_process = false;
	sim->live[SIM_OBJ_SERVICE]--;
	return 0;
}

aclError sim_RaInit(struct ra_config *config)
{
	struct sim_nic *nic;

	if (!config)
		return sim_null_in(RA_IN_INIT);
	if (config->service != RA_SERVICE_V2)
		config->service = RA_SERVICE;
	nic = sim_nic_at(config->phy, config->position);
	if (!nic)
		return RA_NO_DEVICE;
	if (nic->session)
		return sim_error(RA_EXISTS, "the process has a session");
	if (sim->network->busy_calls) {
		sim->network->busy_calls--;
		return sim_error(RA_BUSY, "the service is busy");
	}
	if (!(nic->services &
	      (config->service == RA_SERVICE ? RUNS_V1 : RUNS_V2)))
		return sim_error(RA_DENIED, "service %d does not run",
				 config->service);
	if (sim_check_device(device_of(nic)))
		return RA_DENIED;
	open_session(nic);
	return 0;
}

aclError sim_RaDeinit(struct ra_config *config)
{
	struct sim_nic *nic;

	if (!config)
		return sim_null_in(RA_IN_INIT);
	nic = sim_find_nic(config->phy, config->position);
	if (!nic ||
	    !sim_node_find_unused(SIM_OBJ_SESSION, nic->session->handle, NULL))
		return RA_INVALID;
	sim_node_free(nic->session);
	nic->session = NULL;
	return 0;
}

/* SPDX-License-Identifier: BSD-2-Clause OR GPL-2.0-only */
/* Devices: their three ids, attributes, links and peer access. */
#include "core/device.h"
#include "core/stream.h"
#include <stdio.h>
#include <string.h>

/* Above any real pid, so that getpid() is never on a trust list by chance. */
#define BARE_TGID_BASE (1 << 22)
#define A2_GROUP       8
#define PCI_ID_SIZE    13

enum link {
	LINK_HCCS = 0,
	LINK_SYS = 4,
	LINK_SIO,
	LINK_HCCS_SW,
	LINK_UB
};
enum host_link {
	HOST_PCIE,
	HOST_HCCS,
	HOST_UB
};
enum {
	RT_INFO_SDID = 26,
	RT_INFO_SERVER = 27,
	RT_INFO_POD = 29
};

static const struct soc {
	const char *name;
	enum host_link host_link;
	int max_peers;
	uint32_t no_server;
} socs[] = {
	[SIM_A2] = {"Ascend910B3", HOST_PCIE, 8, 0x3ff},
	[SIM_A3] = {"Ascend910_9392", HOST_HCCS, 8, 0x3ff},
	[SIM_950] = {"Ascend950PR_9599", HOST_PCIE, 16, 0xffff},
};

static const struct soc *soc(void)
{
	return &socs[sim->config.soc];
}

const char *sim_soc_name(void)
{
	if (!sim->config.user_count)
		return NULL;
	return *sim->config.soc_name ? sim->config.soc_name : soc()->name;
}

aclError sim_find_device(int64_t user, struct sim_device **device)
{
	if (user < 0 || user >= sim->config.user_count)
		return sim_error(ACL_ERROR_RT_INVALID_DEVICEID,
				 "no device has user id %lld",
				 (long long) user);
	*device = &sim->devices[user];
	return 0;
}

static aclError find_for_query(int64_t user, const void *result,
			       struct sim_device **device)
{
	return result ? sim_find_device(user, device) : sim_null_argument();
}

aclError sim_lose_device(struct sim_device *device)
{
	aclError ret = sim_store_start();

	if (!ret)
		sim->store->header->lost |= 1U << device->phy;
	return ret;
}

aclError sim_check_device(const struct sim_device *device)
{
	if (sim->store && sim->store->header->lost & 1U << device->phy)
		return sim_error(ACL_ERROR_RT_LINK_ERROR, "device %d is lost",
				 device->user);
	return 0;
}

uint32_t sim_sdid(const struct sim_device *device)
{
	return sim->config.server << 22 | device->phy << 16 | device->phy;
}

int32_t sim_bare_tgid(void)
{
	return BARE_TGID_BASE +
	       (sim->store ? sim->store->id.pid : sim_own_pid());
}

static enum link link_between(int phy, int other)
{
	switch (sim->config.soc) {
	case SIM_A2:
		return phy / A2_GROUP == other / A2_GROUP ? LINK_HCCS :
							    LINK_SYS;
	case SIM_A3:
		return phy / 2 == other / 2 ? LINK_SIO : LINK_HCCS_SW;
	default:
		return LINK_UB;
	}
}

aclError sim_check_linked(int phy, int other)
{
	if (link_between(phy, other) == LINK_SYS)
		return sim_refused("physical devices %d and %d are in "
				   "different groups of 8",
				   phy, other);
	return 0;
}

/* Such dies reach each other, though the call that enables peers fails. */
static bool are_bare_dies(int phy, int other)
{
	return !sim->config.die_peer_access &&
	       link_between(phy, other) == LINK_SIO;
}

static aclError enable_peer(int phy, int peer)
{
	aclError ret = sim_check_linked(phy, peer) ?: sim_store_start();
	uint32_t peers;

	if (ret)
		return ret;
	if (are_bare_dies(phy, peer))
		return sim_refused(
			"physical devices %d and %d are dies of one chip", phy,
			peer);
	peers = sim->store->header->peers_of[phy] | 1U << peer;
	if (__builtin_popcount(peers) > soc()->max_peers)
		return sim_refused("physical device %d has %d peers already",
				   phy, soc()->max_peers);
	sim->store->header->peers_of[phy] = peers;
	return 0;
}

aclError sim_check_in_container(int phy)
{
	for (int i = 0; i < sim->config.logical_count; i++) {
		if (sim->config.phy_of_logical[i] == phy)
			return 0;
	}
	return sim_refused("physical device %d is not in this container", phy);
}

aclError sim_enable_peers(int phy, int other)
{
	if (phy == other || are_bare_dies(phy, other))
		return 0;
	return enable_peer(phy, other) ?: enable_peer(other, phy);
}

static bool direction_enabled(int from, int to, const struct sim_header *owner)
{
	uint32_t peers = sim->store->header->peers_of[from];

	if (owner)
		peers |= owner->peers_of[from];
	return peers & 1U << to;
}

bool sim_peers_enabled(int phy, int other, const struct sim_header *owner)
{
	return phy == other || are_bare_dies(phy, other) ||
	       (direction_enabled(phy, other, owner) &&
		direction_enabled(other, phy, owner));
}

aclError sim_aclsysGetVersionNum(char *package, int32_t *version)
{
	if (!package || !version)
		return sim_null_argument();
	if (!strcmp(package, "runtime"))
		*version = 90100000;
	else if (!strcmp(package, "driver"))
		*version = 260000000;
	else
		return sim_error(ACL_ERROR_INVALID_PARAM, "unknown package");
	return 0;
}

aclError sim_aclrtGetDeviceCount(uint32_t *count)
{
	if (!count)
		return sim_null_argument();
	*count = sim->config.user_count;
	return *count ? 0 : sim_error(ACL_ERROR_RT_NO_DEVICE, "no device");
}

aclError sim_aclrtGetLogicDevIdByUserDevId(int32_t user, int32_t *logical)
{
	struct sim_device *device;
	aclError ret = find_for_query(user, logical, &device);

	if (!ret)
		*logical = sim->config.logical_of_user[user];
	return ret;
}

aclError sim_aclrtGetPhyDevIdByUserDevId(int32_t user, int32_t *phy)
{
	struct sim_device *device;
	aclError ret = find_for_query(user, phy, &device);

	if (!ret)
		*phy = device->phy;
	return ret;
}

aclError sim_aclrtGetPhyDevIdByLogicDevId(int32_t user, int32_t *phy)
{
	return sim_aclrtGetPhyDevIdByUserDevId(user, phy);
}

aclError sim_aclrtGetUserDevIdByPhyDevId(int32_t phy, int32_t *user)
{
	if (!user)
		return sim_null_argument();
	for (int i = 0; i < sim->config.user_count; i++) {
		if (sim->devices[i].phy == phy) {
			*user = i;
			return 0;
		}
	}
	return sim_error(ACL_ERROR_RT_INVALID_DEVICEID,
			 "physical device %d is not visible", phy);
}

/* Emulated servers share a boot id, so a named one must report its number. */
static uint32_t server_id(void)
{
	if (sim->config.server_named || sim->config.pod != SIM_NO_POD)
		return sim->config.server;
	return soc()->no_server;
}

aclError sim_aclrtGetDeviceInfo(uint32_t user, aclrtDevAttr attr,
				int64_t *value)
{
	struct sim_device *device;
	aclError ret = find_for_query(user, value, &device);

	if (ret)
		return ret;
	switch (attr) {
	case ACL_DEV_ATTR_TOTAL_GLOBAL_MEM_SIZE:
		*value = sim->config.memory;
		return 0;
	case ACL_DEV_ATTR_PHY_CHIP_ID:
		*value = sim->config.soc == SIM_A3 ? device->phy / 2 :
						     device->phy;
		return 0;
	case ACL_DEV_ATTR_SUPER_POD_DEVICE_ID:
		*value = sim_sdid(device);
		return 0;
	case ACL_DEV_ATTR_SUPER_POD_SERVER_ID:
		*value = server_id();
		return 0;
	case ACL_DEV_ATTR_SUPER_POD_ID:
		*value = sim->config.pod;
		return 0;
	case ACL_DEV_ATTR_HD_CONNECT_TYPE:
		*value = soc()->host_link;
		return 0;
	case ACL_DEV_ATTR_IS_VIRTUAL:
		*value = 0;
		return 0;
	default:
		return sim_unsupported("attribute %d is not emulated", attr);
	}
}

aclError sim_rtGetDeviceInfo(uint32_t user, int32_t module, int32_t info,
			     int64_t *value)
{
	aclrtDevAttr attr;

	if (!module && info == RT_INFO_SDID)
		attr = ACL_DEV_ATTR_SUPER_POD_DEVICE_ID;
	else if (!module && info == RT_INFO_SERVER)
		attr = ACL_DEV_ATTR_SUPER_POD_SERVER_ID;
	else if (!module && info == RT_INFO_POD)
		attr = ACL_DEV_ATTR_SUPER_POD_ID;
	else
		return sim_unsupported("item %d of module %d is not emulated",
				       info, module);
	return sim_aclrtGetDeviceInfo(user, attr, value);
}

aclError sim_aclrtDeviceGetUuid(int32_t user, aclrtUuid *uuid)
{
	struct sim_device *device;
	aclError ret = find_for_query(user, uuid, &device);

	if (!ret)
		snprintf(uuid->bytes, sizeof(uuid->bytes), "npusim-%08x",
			 sim_sdid(device));
	return ret;
}

aclError sim_aclrtDeviceGetPCIBusId(int32_t user, char *bdf, int32_t len)
{
	struct sim_device *device;
	aclError ret = find_for_query(user, bdf, &device);

	if (ret)
		return ret;
	if (len < PCI_ID_SIZE)
		return sim_bad_param("the buffer needs %d bytes", PCI_ID_SIZE);
	if (soc()->host_link != HOST_PCIE)
		return sim_unsupported("the host link is not PCIe");
	snprintf(bdf, len, "0000:%02x:00.0", 0xc1 + device->phy);
	return 0;
}

aclError sim_aclrtDeviceGetBareTgid(int32_t *pid)
{
	if (!pid)
		return sim_null_argument();
	*pid = sim_bare_tgid();
	return 0;
}

aclError sim_rtDeviceGetBareTgid(uint32_t *pid)
{
	return sim_aclrtDeviceGetBareTgid((int32_t *) pid);
}

static aclError find_link(int64_t user, int64_t other_user, const void *result,
			  enum link *link)
{
	struct sim_device *device, *other;
	aclError ret = find_for_query(user, result, &device);

	if (!ret)
		ret = sim_find_device(other_user, &other);
	if (ret)
		return ret;
	if (device == other)
		return sim_error(ACL_ERROR_INVALID_PARAM,
				 "a device is not its own peer");
	*link = link_between(device->phy, other->phy);
	return 0;
}

aclError sim_aclrtDeviceCanAccessPeer(int32_t *can, int32_t user, int32_t peer)
{
	enum link link;
	aclError ret = find_link(user, peer, can, &link);

	if (!ret)
		*can = link != LINK_SYS;
	return ret;
}

aclError sim_aclrtGetDevicesTopo(uint32_t user, uint32_t other, uint64_t *mask)
{
	enum link link;
	aclError ret = find_link(user, other, mask, &link);

	if (!ret)
		*mask = 1U << link;
	return ret;
}

aclError sim_aclrtDeviceGetP2PAtomicCapabilities(
	uint32_t *caps, const aclrtAtomicOperation *ops, uint32_t count,
	int32_t src, int32_t dst)
{
	const uint32_t signed_8_16_32 = 0x1 | 0x8 | 0x10 | 0x20;
	enum link link;
	aclError ret = find_link(src, dst, ops ? caps : NULL, &link);

	for (uint32_t i = 0; !ret && i < count; i++) {
		caps[i] = 0;
		if (sim->config.peer_reduce && link != LINK_SYS &&
		    ops[i] >= ACL_RT_ATOMIC_OPERATION_DMA_ADD &&
		    ops[i] <= ACL_RT_ATOMIC_OPERATION_DMA_MAX)
			caps[i] = signed_8_16_32;
	}
	return ret;
}

static aclError check_phy(uint32_t phy)
{
	if (phy >= SIM_MAX_DEVICES)
		return sim_error(ACL_ERROR_RT_INVALID_DEVICEID,
				 "no device has physical id %u", phy);
	return 0;
}

aclError sim_rtGetPairPhyDevicesInfo(uint32_t phy, uint32_t other, int32_t type,
				     int64_t *value)
{
	aclError ret = check_phy(phy) ?: check_phy(other);

	if (ret)
		return ret;
	if (!value)
		return sim_null_argument();
	if (type)
		return sim_unsupported("item %d is not emulated", type);
	*value = link_between(phy, other);
	return 0;
}

aclError sim_rtEnableP2P(uint32_t user, uint32_t peer_phy, uint32_t flags)
{
	struct sim_device *device;
	aclError ret = check_phy(peer_phy) ?: sim_find_device(user, &device);

	if (ret)
		return ret;
	if (flags)
		return sim_violation(ACL_ERROR_FEATURE_UNSUPPORTED,
				     "flags must be 0");
	if (device->phy == (int) peer_phy)
		return sim_violation(ACL_ERROR_INVALID_PARAM,
				     "a device is not its own peer");
	return enable_peer(device->phy, peer_phy);
}

aclError sim_rtDisableP2P(uint32_t user, uint32_t peer_phy)
{
	struct sim_device *device;
	aclError ret = check_phy(peer_phy) ?: sim_find_device(user, &device);

	if (!ret && sim->store)
		sim->store->header->peers_of[device->phy] &= ~(1U << peer_phy);
	return ret;
}

aclError sim_aclrtDeviceEnablePeerAccess(int32_t user, uint32_t flags)
{
	struct sim_device *peer;
	aclError ret = sim_find_device(user, &peer);

	if (ret)
		return ret;
	return sim_rtEnableP2P(sim_current_device()->user, peer->phy, flags);
}

aclError sim_aclrtDeviceDisablePeerAccess(int32_t user)
{
	struct sim_device *peer;
	aclError ret = sim_find_device(user, &peer);

	if (ret)
		return ret;
	return sim_rtDisableP2P(sim_current_device()->user, peer->phy);
}

/* SPDX-License-Identifier: BSD-2-Clause OR GPL-2.0-only */
#include "ctl/network.h"
#include <net/if.h>
#include <sched.h>
#include <stdarg.h>
#include <sys/ioctl.h>
#include <sys/socket.h>
#include <unistd.h>

void network_enter(void)
{
	if (unshare(CLONE_NEWNET) ||
	    system("ip link set lo up && ip link add trial type bridge && "
		   "ip link del trial"))
		skip("this needs ip, and the right to make namespaces");
}

void ip(const char *format, ...)
{
	FILE *commands = popen("ip -batch -", "w");
	va_list args;

	check(commands);
	va_start(args, format);
	vfprintf(commands, format, args);
	va_end(args);
	fputc('\n', commands);
	check_ok(pclose(commands));
}

void network_await(const char *name)
{
	int sock = socket(AF_INET, SOCK_DGRAM, 0);
	struct ifreq request = {0};

	snprintf(request.ifr_name, sizeof(request.ifr_name), "%s", name);
	wait_until(!ioctl(sock, SIOCGIFFLAGS, &request) &&
		   request.ifr_flags & IFF_RUNNING);
	close(sock);
}

void network_add(const char *name, const char *address)
{
	ip("link add %s up type veth peer name _%s\nlink set _%s up", name,
	   name, name);
	if (address)
		ip("address add %s dev %s", address, name);
	network_await(name);
}

void network_add_bridge(const char *name, const char *address)
{
	char guest[IF_NAMESIZE];

	snprintf(guest, sizeof(guest), "+%s", name);
	network_add(guest, NULL);
	ip("link add %s type bridge\nlink set %s master %s\nlink set %s up\n"
	   "address add %s dev %s",
	   name, guest, name, name, address, name);
	network_await(name);
}

void use_sockets(void)
{
	check_ok(setenv("FI_NPU_DISABLE", "ring,verbs,mte,cma,roce", 1));
}

/* SPDX-License-Identifier: BSD-2-Clause OR GPL-2.0-only */
/* fi_npu info: what the provider can use here, and what would mend the rest. */
#include "ctl/addr.h"
#include "device/rdma.h"
#include "device/rdma/library.h"
#include "endpoint.h"
#include "engine/rdma/rdma.h"
#include "hybm/hybm.h"
#include "launch/launch.h"
#include "link/link.h"
#include "machine.h"
#include <dlfcn.h>
#include <getopt.h>
#include <ifaddrs.h>
#include <rdma/fi_cm.h>
#include <rdma/fi_ext.h>
#include <rdma/providers/fi_prov.h>
#include <stdio.h>
#include <stdlib.h>
#include <sys/uio.h>
#include <unistd.h>

#define TIMEOUT_S 60

static const char help[] =
	"Usage: fi_npu info [OPTION]...\n"
	"Shows the back end, the devices, the network ports, and each link "
	"and\n"
	"engine, with the reason and the cure for any that is unavailable.\n\n"
	"  -j, --json  print JSON\n"
	"  -h, --help\n";

struct port {
	char name[80]; /* empty if there is none */
	int numa_node;
};

/* Both are NULL if there is none. */
struct obstacle {
	const char *reason;
	const char *cure;
};

/* The builds of the MPI layer. */
static const struct {
	enum mpi mpi;
	const char *serves;
} layers[] = {
	{MPICH_ABI, "MPICH and Intel MPI"},
	{OPEN_MPI, "Open MPI 4 and 5"},
};

static struct {
	const char *modules[count_of(layers)]; /* NULL if not built */
	struct machine machine;
	struct obstacle discovery;
	const char *file;
	struct port interface, rdma;
	struct obstacle paths[NPU_PATH_COUNT];
} found;

static int log_enabled(const struct fi_provider *prov, enum fi_log_level level,
		       enum fi_log_subsys subsys, uint64_t flags)
{
	return level <= FI_LOG_INFO && !strcmp(prov->name, "npu");
}

static int log_ready(const struct fi_provider *prov, enum fi_log_level level,
		     enum fi_log_subsys subsys, uint64_t flags,
		     uint64_t *showtime)
{
	return log_enabled(prov, level, subsys, flags);
}

/* A fallback's line starts with the name of its counter. */
static const char *without_counter(const char *text)
{
	const char *end = strstr(text, ": ");

	return end && !strncmp(text, "fallback.", 9) ? end + 2 : text;
}

/* An engine that does not open logs "no NAME...: reason". */
static void log_line(const struct fi_provider *prov, enum fi_log_level level,
		     enum fi_log_subsys subsys, const char *func, int line,
		     const char *text)
{
	const char *said = without_counter(text), *reason = strstr(said, ": ");

	for (size_t path = 0; reason && path < NPU_PATH_COUNT; path++) {
		if (!strncmp(said, "no ", 3) &&
		    !strncasecmp(said + 3, npu_path_names[path],
				 strlen(npu_path_names[path]))) {
			found.paths[path].reason = tool_format(
				"%.*s", (int) strcspn(reason + 2, "\n"),
				reason + 2);
			return;
		}
	}
	if (level == FI_LOG_WARN)
		tool_warn("%.*s", (int) strcspn(text, "\n"), text);
}

static void listen_to_the_log(void)
{
	static struct fi_ops_log ops = {
		.enabled = log_enabled, .ready = log_ready, .log = log_line};
	static struct fid_logging logging = {.ops = &ops};

	MUST(fi_import_log, FI_VERSION(1, 17), 0, &logging);
}

static void find_unaided(const void *arg)
{
	struct fi_info *info;

	if (tool_set_provider_path)
		unsetenv("FI_PROVIDER_PATH");
	setenv("FI_NPU_BACKEND", "host", 1);
	if (endpoint_find(NULL, &info))
		job_fail("libfabric does not find the provider");
}

/* libfabric gives no reason when a provider does not load. */
static _Noreturn void explain_absence(int ret)
{
	const char *dir = getenv("FI_PROVIDER_PATH");

	if (dir && !strchr(dir, ':') &&
	    !dlopen(tool_format("%s/libnpu-fi.so", dir), RTLD_NOW))
		tool_die("the provider does not load: %s", dlerror());
	tool_die("libfabric offers no npu provider (%s); FI_PROVIDER_PATH must "
		 "name the folder of libnpu-fi.so",
		 fi_strerror(-ret));
}

static void read_the_parent(const void *word)
{
	int copy;

	if (process_vm_readv(getppid(), &(struct iovec){&copy, sizeof(copy)}, 1,
			     &(struct iovec){(void *) word, sizeof(copy)}, 1,
			     0) < 0)
		job_fail("process_vm_readv: %s", strerror(errno));
}

static struct obstacle try_in_a_child(void (*body)(const void *arg),
				      const char *cure)
{
	static const int word;
	struct job_verdict verdict = job_run(1, TIMEOUT_S, body, &word);

	if (verdict.outcome == JOB_DONE)
		return (struct obstacle){0};
	return (struct obstacle){tool_format("%s", verdict.text), cure};
}

static int numa_node_of(const char *class, const char *name)
{
	char *path =
		tool_format("/sys/class/%s/%s/device/numa_node", class, name);
	FILE *file = fopen(path, "re");
	int node = -1;

	if (file && fscanf(file, "%d", &node) != 1)
		node = -1;
	if (file)
		fclose(file);
	free(path);
	return node;
}

static void find_interface(void)
{
	struct npu_addr own, other = {0};
	size_t len = sizeof(own);
	struct ifaddrs *list;

	found.interface.numa_node = -1;
	if (fi_getname(&endpoint.ep->fid, &own, &len) || getifaddrs(&list))
		return;
	for (struct ifaddrs *at = list; at; at = at->ifa_next) {
		if (!at->ifa_addr ||
		    (at->ifa_addr->sa_family != AF_INET &&
		     at->ifa_addr->sa_family != AF_INET6) ||
		    npu_addr_from_sockaddr(&other, at->ifa_addr) ||
		    memcmp(other.ip, own.ip, sizeof(own.ip)) != 0)
			continue;
		snprintf(found.interface.name, sizeof(found.interface.name),
			 "%s", at->ifa_name);
		found.interface.numa_node = numa_node_of("net", at->ifa_name);
	}
	freeifaddrs(list);
}

static struct obstacle find_rdma_port(void)
{
	struct npu_device device = {.desc = *found.machine.npus};
	struct npu_rdma *rdma;
	const char *nic;

	found.rdma.numa_node = -1;
	if (npu_verbs_load())
		return (struct obstacle){"libibverbs does not load",
					 "install rdma-core"};
	if (npu_rdma_get(&found.machine.options, &device, &rdma))
		return (struct obstacle){
			"no RDMA device has an active RoCE v2 port",
			"bring one up and give it an IP address; \"rdma link\" "
			"lists them"};
	nic = rdma->context->device->name;
	snprintf(found.rdma.name, sizeof(found.rdma.name), "%s:%u", nic,
		 rdma->gid.port_num);
	found.rdma.numa_node = numa_node_of("infiniband", nic);
	npu_rdma_put(rdma);
	return (struct obstacle){0};
}

/* A domain opens a port only for a transfer, so this opens one of its own. */
static void try_ports(struct npu_hybm *hybm)
{
	struct npu_engine *engine;
	struct npu_device *device;

	for (enum npu_path path = NPU_PATH_HCCP; path <= NPU_PATH_UDMA;
	     path++) {
		engine = npu_hybm_engine(hybm, path);
		if (!engine)
			continue;
		if (!engine->ops->joins(engine, &hybm->devices->home,
					&hybm->devices->home.id, true))
			found.paths[path].reason =
				tool_format("%s has no such port",
					    hybm->devices->home.name);
		else if (npu_devices_get_home(hybm->devices, &device))
			found.paths[path].reason = "the device does not open";
		else
			npu_rdma_context(engine, device);
	}
}

static void try_device_engines(void)
{
	const struct npu_options *options = &found.machine.options;
	struct npu_devices *devices;
	struct npu_hybm *hybm;
	struct npu_ctl *ctl;

	if (!found.machine.npu_count)
		found.paths[NPU_PATH_SDMA].reason = "there is no NPU";
	MUST(npu_devices_open, options, NULL, &devices);
	MUST(npu_ctl_open, options, &devices->home.id, &ctl);
	MUST(npu_hybm_open, options, devices, ctl, &hybm);
	try_ports(hybm);
	npu_hybm_close(hybm);
	npu_ctl_close(ctl);
	npu_devices_close(devices);
}

static const char *cure_for_device_engine(enum npu_path path,
					  const char *reason)
{
	if (!found.machine.npu_count)
		return "install CANN, and set ASCEND_HOME_PATH to its folder";
	if (strstr(reason, "no such port"))
		return path == NPU_PATH_HCCP ? "it needs an A2 or A3" :
					       "it needs a 950";
	if (strstr(reason, "FI_NPU_ENABLE"))
		return tool_format("add %s to FI_NPU_ENABLE",
				   npu_path_names[path]);
	return "mend that in the CANN installation or the port's set-up; "
	       "\"fi_npu check\" tests it";
}

static void find_cures(struct obstacle rdma)
{
	struct obstacle *obstacle;

	for (enum npu_path path = 0; path < NPU_PATH_COUNT; path++) {
		obstacle = &found.paths[path];
		if (!npu_path_allowed(&found.machine.options, path))
			*obstacle =
				(struct obstacle){"FI_NPU_DISABLE names it",
						  "take it out of that list"};
		else if ((path == NPU_PATH_VERBS || path == NPU_PATH_ROCE) &&
			 rdma.reason)
			*obstacle = rdma;
		else if (path == NPU_PATH_ROCE && obstacle->reason)
			obstacle->cure =
				"raise the limit on locked memory (ulimit -l)";
		else if (obstacle->reason && !obstacle->cure)
			obstacle->cure =
				cure_for_device_engine(path, obstacle->reason);
	}
}

/* What needs a child comes first, while there is no thread and no runtime. */
static void survey(void)
{
	struct fi_info *info;
	Dl_info where;
	int ret;

	unsetenv("FI_PROVIDER");
	found.discovery = try_in_a_child(
		find_unaided, "use \"fi_npu exec\", or set FI_PROVIDER_PATH to "
			      "the provider's folder");
	found.paths[NPU_PATH_CMA] = try_in_a_child(
		read_the_parent, "set kernel.yama.ptrace_scope to 0, or give "
				 "the container CAP_SYS_PTRACE");
	listen_to_the_log();
	machine_survey(&found.machine);
	ret = endpoint_find(NULL, &info);
	if (ret)
		explain_absence(ret);
	fi_freeinfo(info);
	endpoint_open(NULL);
	found.file = dladdr(endpoint.npu, &where) ? where.dli_fname : "unknown";
	for (size_t i = 0; i < count_of(layers); i++)
		found.modules[i] = launch_module(layers[i].mpi);
	find_interface();
	try_device_engines();
	find_cures(find_rdma_port());
}

static void print_port(const char *label, const struct port *port)
{
	printf("%-10s %s", label, *port->name ? port->name : "none");
	if (port->numa_node >= 0)
		printf(", NUMA node %d", port->numa_node);
	putchar('\n');
}

static void print_obstacle(const char *label, const char *clear,
			   const struct obstacle *obstacle)
{
	if (obstacle->reason)
		printf("%-10s no: %s\n%-10s cure: %s\n", label,
		       obstacle->reason, "", obstacle->cure);
	else
		printf("%-10s %s\n", label, clear);
}

static void print_layers(void)
{
	for (size_t i = 0; i < count_of(layers); i++) {
		printf("MPI layer: for %s, ", layers[i].serves);
		if (found.modules[i])
			puts(found.modules[i]);
		else
			printf("not built; configure with --with-%s\n",
			       launch_module_abi(layers[i].mpi));
	}
}

static void print_text(void)
{
	machine_print(&found.machine);
	printf("provider:  %s\n", found.file);
	print_obstacle("found:", "yes: libfabric loads it without this command",
		       &found.discovery);
	print_layers();
	print_port("interface:", &found.interface);
	print_port("RDMA port:", &found.rdma);
	for (size_t path = 0; path < NPU_PATH_COUNT; path++) {
		if (!path || path == NPU_LINK_COUNT)
			puts(path ? "\nEngines" : "\nLinks");
		print_obstacle(npu_path_names[path], "yes", &found.paths[path]);
	}
}

static void print_json_port(const char *member, const struct port *port)
{
	printf("\"%s\": {\"name\": ", member);
	tool_print_json(*port->name ? port->name : NULL);
	fputs(", \"numa_node\": ", stdout);
	tool_print_json_id(port->numa_node);
	puts("},");
}

/* Ends the object. */
static void print_json_obstacle(const char *member,
				const struct obstacle *obstacle)
{
	printf(", \"%s\": %s, \"reason\": ", member,
	       obstacle->reason ? "false" : "true");
	tool_print_json(obstacle->reason);
	fputs(", \"cure\": ", stdout);
	tool_print_json(obstacle->cure);
	putchar('}');
}

static void print_json_layers(void)
{
	for (size_t i = 0; i < count_of(layers); i++) {
		printf("%s\"%s\": ", i ? ", " : "\"mpi_layer\": {",
		       launch_module_abi(layers[i].mpi));
		tool_print_json(found.modules[i]);
	}
	puts("},");
}

static void print_json(void)
{
	puts("{\"format\": 1,");
	machine_print_json(&found.machine);
	print_json_port("interface", &found.interface);
	print_json_port("rdma_port", &found.rdma);
	print_json_layers();
	fputs("\"provider\": {\"file\": ", stdout);
	tool_print_json(found.file);
	print_json_obstacle("found", &found.discovery);
	fputs(",\n\"paths\": [", stdout);
	for (size_t path = 0; path < NPU_PATH_COUNT; path++) {
		printf("%s\n {\"name\": \"%s\", \"kind\": \"%s\"",
		       path ? "," : "", npu_path_names[path],
		       path < NPU_LINK_COUNT ? "link" : "engine");
		print_json_obstacle("available", &found.paths[path]);
	}
	puts("]}");
}

int info_main(int argc, char **argv)
{
	static const struct option options[] = {
		{"json", no_argument, NULL, 'j'},
		{"help", no_argument, NULL, 'h'},
		{0},
	};
	void (*print)(void) = print_text;
	int option;

	while ((option = getopt_long(argc, argv, "jh", options, NULL)) != -1) {
		if (option == 'h')
			return fputs(help, stdout) < 0;
		if (option != 'j')
			return TOOL_EXIT_USAGE;
		print = print_json;
	}
	if (optind < argc) {
		tool_warn("unexpected argument \"%s\"", argv[optind]);
		return TOOL_EXIT_USAGE;
	}
	survey();
	print();
	endpoint_close();
	return EXIT_SUCCESS;
}

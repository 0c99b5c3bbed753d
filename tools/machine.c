/* SPDX-License-Identifier: BSD-2-Clause OR GPL-2.0-only */
#include "machine.h"
#include "config.h"
#include "device/rdma.h"
#include "device/topology.h"
#include "tool.h"
#include "util/iface.h"
#include <dlfcn.h>
#include <errno.h>
#include <stdio.h>
#include <unistd.h>

static const char *const chips[] = {[NPU_SOC_NONE] = "unknown",
				    [NPU_SOC_A2] = "A2",
				    [NPU_SOC_A3] = "A3",
				    [NPU_SOC_950] = "950"};

void machine_read_options(struct npu_options *options)
{
	struct npu_complaint complaint;

	npu_options_define();
	if (npu_options_parse(options, &complaint))
		tool_die("%s", complaint.text);
}

static bool has_rdma_port(const struct npu_options *options)
{
	struct npu_device device = {0};
	struct npu_rdma *rdma;

	if (npu_rdma_get(options, &device, &rdma))
		return false;
	npu_rdma_put(rdma);
	return true;
}

void machine_doubt_options(const struct npu_options *options)
{
	struct npu_iface iface;

	for (char **entry = environ; *entry; entry++) {
		if (!strncmp(*entry, "FI_NPU_", 7) &&
		    !npu_options_include(*entry))
			tool_warn("%.*s is not a variable of the provider; "
				  "fi_npu(7) lists them",
				  (int) strcspn(*entry, "="), *entry);
	}
	if (npu_iface_choose(options->iface, &iface))
		tool_warn("FI_NPU_IFACE=\"%s\" matches no IP address of this "
			  "host, so ranks that run here will fail",
			  options->iface);
	if ((*options->rdma_port || options->rdma_gid_index != SIZE_MAX) &&
	    !has_rdma_port(options))
		tool_warn("FI_NPU_RDMA_PORT or FI_NPU_RDMA_GID_INDEX names no "
			  "active RoCE port of this host, so ranks that run "
			  "here will fail");
	if (*options->socket_dir && access(options->socket_dir, W_OK | X_OK))
		tool_warn("FI_NPU_SOCKET_DIR=\"%s\": %s, so ranks that run "
			  "here will fail",
			  options->socket_dir, strerror(errno));
}

int machine_list_npus(const struct npu_options *options,
		      struct npu_device_desc *npus)
{
	int count = npu_device_list(options, npus);

	return count && strcmp(npus->backend, "host") != 0 ? count : 0;
}

void machine_survey(struct machine *machine)
{
	struct npu_device_desc *npus = machine->npus;

	machine_read_options(&machine->options);
	machine_doubt_options(&machine->options);
	machine->npu_count = machine_list_npus(&machine->options, npus);
	for (int i = 0; i < machine->npu_count; i++) {
		if (npus[i].has_pci)
			npus[i].numa_node =
				npu_topology_numa_node(&npus[i].pci);
	}
	npu_device_explain(&machine->options, machine->runtime,
			   sizeof(machine->runtime));
	machine->is_emulator = dlopen("libnpu_sim.so", RTLD_LAZY | RTLD_NOLOAD);
}

static const char *backend_of(const struct machine *machine)
{
	return machine->npu_count ? machine->npus->backend : "host";
}

static void print_pci(const char *quote, const struct fi_pci_attr *pci)
{
	printf("%s%04x:%02x:%02x.%x%s", quote, pci->domain_id, pci->bus_id,
	       pci->device_id, pci->function_id, quote);
}

void machine_print(const struct machine *machine)
{
	printf("version:   %s, on libfabric %u.%u\n", PACKAGE_VERSION,
	       FI_MAJOR(fi_version()), FI_MINOR(fi_version()));
	printf("back end:  %s%s\n", backend_of(machine),
	       machine->is_emulator ? ", on the emulator" : "");
	printf("runtime:   %s\n", machine->runtime);
	for (const struct npu_device_desc *npu = machine->npus;
	     npu < machine->npus + machine->npu_count; npu++) {
		printf("device:    %s, %s, physical id %u, server %u",
		       npu->name, chips[npu->id.soc], npu->id.physical,
		       npu->id.server);
		if (npu->id.superpod != NPU_NO_SUPERPOD)
			printf(", super-pod %u", npu->id.superpod);
		if (npu->has_pci) {
			fputs(", PCI ", stdout);
			print_pci("", &npu->pci);
		}
		if (npu->numa_node >= 0)
			printf(", NUMA node %d", npu->numa_node);
		putchar('\n');
	}
}

void machine_print_json(const struct machine *machine)
{
	printf("\"version\": \"%s\", \"libfabric\": \"%u.%u\",\n",
	       PACKAGE_VERSION, FI_MAJOR(fi_version()), FI_MINOR(fi_version()));
	printf("\"backend\": \"%s\", \"emulator\": %s, \"runtime\": ",
	       backend_of(machine), machine->is_emulator ? "true" : "false");
	tool_print_json(machine->runtime);
	fputs(",\n\"devices\": [", stdout);
	for (const struct npu_device_desc *npu = machine->npus;
	     npu < machine->npus + machine->npu_count; npu++) {
		printf("%s\n {\"name\": \"%s\", \"chip\": \"%s\", "
		       "\"physical_id\": %u, \"server\": %u, \"superpod\": ",
		       npu == machine->npus ? "" : ",", npu->name,
		       chips[npu->id.soc], npu->id.physical, npu->id.server);
		tool_print_json_id(npu->id.superpod == NPU_NO_SUPERPOD ?
					   -1 :
					   (long) npu->id.superpod);
		fputs(", \"numa_node\": ", stdout);
		tool_print_json_id(npu->numa_node);
		fputs(", \"pci\": ", stdout);
		if (npu->has_pci)
			print_pci("\"", &npu->pci);
		else
			tool_print_json(NULL);
		putchar('}');
	}
	puts("],");
}

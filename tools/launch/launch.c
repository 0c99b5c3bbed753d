/* SPDX-License-Identifier: BSD-2-Clause OR GPL-2.0-only */
/* fi_npu env and fi_npu exec: the settings that force a job onto the provider.
 */
#include "launch/launch.h"
#include "machine.h"
#include <errno.h>
#include <getopt.h>
#include <rdma/fabric.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

/* Open MPI's two ways to libfabric. */
enum path {
	MTL = 1 << 0,
	BTL = 1 << 1,
	ANY_PATH = MTL | BTL,
};

/* Whether to preload the MPI layer. */
enum layer {
	LAYER_AUTO,
	LAYER_ON,
	LAYER_OFF
};

struct job {
	enum mpi mpi;
	enum path path;
	enum layer layer;
	bool has_npus;
	char *module; /* the layer, if it is to be preloaded */
};

/* What does not depend on a version is set for any MPI, so that a script which
 * starts another one than expected still cannot bypass the provider. */
static const struct setting {
	enum mpi mpis;
	enum path paths;
	const char *name, *value;
} settings[] = {
	{ANY_MPI, ANY_PATH, "FI_PROVIDER", "npu"},
	{ANY_MPI, ANY_PATH, "SHMEM_OFI_PROVIDER", "npu"},
	{ANY_MPI, ANY_PATH, "MPIR_CVAR_CH4_NETMOD", "ofi"},
	{ANY_MPI, ANY_PATH, "MPIR_CVAR_NOLOCAL", "1"},
	{ANY_MPI, ANY_PATH, "I_MPI_FABRICS", "ofi"},
	{ANY_MPI, ANY_PATH, "I_MPI_OFI_PROVIDER", "npu"},
	{ANY_MPI, ANY_PATH, "OMPI_MCA_opal_common_ofi_provider_include", "npu"},
	{ANY_MPI, MTL, "OMPI_MCA_pml", "cm"},
	{ANY_MPI, MTL, "OMPI_MCA_mtl", "ofi"},
	{OPEN_MPI_4, MTL, "OMPI_MCA_btl", "self"},
	{OPEN_MPI_5, MTL, "OMPI_MCA_btl", "self,ofi"},
	{ANY_MPI, BTL, "OMPI_MCA_pml", "ob1"},
	{ANY_MPI, BTL, "OMPI_MCA_btl", "self,ofi"},
	{ANY_MPI, BTL, "OMPI_MCA_btl_ofi_mode", "2"},
	/* In version 4, osc/rdma crashes in compare-and-swap. */
	{OPEN_MPI_4, ANY_PATH, "OMPI_MCA_osc", "pt2pt"},
	{OPEN_MPI_5, ANY_PATH, "OMPI_MCA_osc", "rdma"},
};

static const char help[] =
	"Usage: fi_npu exec [OPTION]... [--] COMMAND [ARGUMENT]...\n"
	"       eval \"$(fi_npu env [OPTION]... [LAUNCHER])\"\n"
	"Runs a job, or prints shell settings, so that all of an MPI's "
	"traffic\n"
	"goes through the npu provider and the job fails if it cannot.\n\n"
	"  -m, --mpi NAME    mpich, intelmpi, openmpi4 or openmpi5 (default: "
	"the\n"
	"                    one that the program links, else that of the\n"
	"                    launcher, else that of the mpiexec in PATH)\n"
	"  -p, --path NAME   Open MPI's way to libfabric: mtl (tagged, the\n"
	"                    default) or btl (untagged)\n"
	"  -l, --layer WHEN  preload the MPI layer, which lets MPI calls take\n"
	"                    device memory: on, off, or auto (the default: if\n"
	"                    this host has NPUs)\n"
	"  -h, --help\n";

static bool applies(const struct setting *setting, const struct job *job)
{
	return setting->mpis & job->mpi && setting->paths & job->path;
}

static void require_provider(void)
{
	const char *path = getenv("FI_PROVIDER_PATH");
	struct fi_info *list = NULL, *info;
	bool found = false;

	setenv("FI_PROVIDER", "npu", 1);
	fi_getinfo(FI_VERSION(1, 17), NULL, NULL, FI_PROV_ATTR_ONLY, NULL,
		   &list);
	for (info = list; info && !found; info = info->next)
		found = !strcmp(info->fabric_attr->prov_name, "npu");
	fi_freeinfo(list);
	if (!found)
		tool_die("libfabric cannot load libnpu-fi.so from %s; set "
			 "FI_PROVIDER_PATH to its directory",
			 path ? path : "its own directory");
}

/* Intel MPI's start-up scripts point the path at its own providers, and its
 * libfabric does not find ours behind those. */
static void lead_provider_path(void)
{
	const char *path = getenv("FI_PROVIDER_PATH");
	char *own, *first, *list;

	if (!path)
		return;
	own = tool_own_folder(TOOL_PROVIDER);
	first = tool_format("%.*s/libnpu-fi.so", (int) strcspn(path, ":"),
			    path);
	if (own && access(first, R_OK)) {
		list = tool_format("%s:%s", own, path);
		setenv("FI_PROVIDER_PATH", list, 1);
		free(list);
	}
	free(first);
	free(own);
}

/* The MPIs hide the provider's log. What only this host lacks is no error, as
 * the ranks may run on others. */
static void survey(struct job *job)
{
	struct npu_device_desc npus[NPU_DEVICES_MAX];
	struct npu_options options;

	require_provider();
	machine_read_options(&options);
	machine_doubt_options(&options);
	job->has_npus = machine_list_npus(&options, npus);
}

/* Returns NULL, or why the job cannot have the layer. */
static char *find_module(struct job *job)
{
	char *module, *reason;

	if (job->mpi == MPI_UNKNOWN)
		return tool_format("no MPI was found, so --mpi must name it");
	module = launch_module(job->mpi);
	if (!module)
		return tool_format("it was not built for this MPI; configure "
				   "with --with-%s",
				   launch_module_abi(job->mpi));
	if (!strpbrk(module, ": ")) {
		job->module = module;
		return NULL;
	}
	reason = tool_format("LD_PRELOAD cannot hold the space or colon in %s",
			     module);
	free(module);
	return reason;
}

/* Any other command whose MPI is unknown may well use none. */
static void choose_layer(struct job *job, const char *command)
{
	bool is_parallel = job->mpi != MPI_UNKNOWN ||
			   (command && !strcmp(basename(command), "srun"));
	char *reason = NULL;

	if (job->layer == LAYER_ON ||
	    (job->layer == LAYER_AUTO && job->has_npus && is_parallel))
		reason = find_module(job);
	if (reason && job->layer == LAYER_ON)
		tool_die("cannot preload the MPI layer: %s", reason);
	if (reason)
		tool_warn("this host has NPUs, but MPI calls will crash on "
			  "device "
			  "memory without the MPI layer: %s",
			  reason);
	free(reason);
	if (job->path == BTL && job->mpi & OPEN_MPI && job->has_npus &&
	    !job->module)
		tool_die("--path btl needs the MPI layer where there are NPUs, "
			 "as it copies messages with the CPU; for host memory "
			 "alone, set FI_NPU_BACKEND=host");
}

static void put_settings(const struct job *job, launch_put_fn *put)
{
	const char *path = getenv("FI_PROVIDER_PATH");

	if (path)
		put("FI_PROVIDER_PATH", path);
	for (size_t i = 0; i < count_of(settings); i++) {
		if (applies(&settings[i], job))
			put(settings[i].name, settings[i].value);
	}
}

/* A list on the command line, as in "-x LD_PRELOAD=...", would replace ours. */
static void put_preload(const struct job *job, char **command,
			launch_put_fn *put)
{
	static const char start[] = "LD_PRELOAD=";
	const char *old = getenv("LD_PRELOAD");
	char *list = launch_preload_list(old, job->module);

	if (job->module || (old && job->layer == LAYER_OFF))
		put("LD_PRELOAD", list);
	free(list);
	for (char **word = command; job->module && *word; word++) {
		if (!strncmp(*word, start, strlen(start))) {
			list = launch_preload_list(*word + strlen(start),
						   job->module);
			*word = tool_format("%s%s", start, list);
			free(list);
		} else if (!strcmp(*word, "LD_PRELOAD") && word != command &&
			   word[1] &&
			   (!strcmp(word[-1], "-genv") ||
			    !strcmp(word[-1], "-env"))) {
			word[1] = launch_preload_list(word[1], job->module);
		}
	}
}

/* The settings come before the checks: an eval ignores our status, and must
 * still force the job. */
static void prepare(struct job *job, char **command, launch_put_fn *put)
{
	if (job->mpi == MPI_UNKNOWN)
		job->mpi = launch_identify(command);
	if (job->mpi == INTEL_MPI)
		lead_provider_path();
	put_settings(job, put);
	survey(job);
	choose_layer(job, *command);
	put_preload(job, command, put);
	free(job->module);
}

static bool parse_mpi(struct job *job, const char *name)
{
	job->mpi = launch_mpi_named(name);
	if (job->mpi != MPI_UNKNOWN)
		return true;
	tool_warn(
		"--mpi takes mpich, intelmpi, openmpi4 or openmpi5, not \"%s\"",
		name);
	return false;
}

static bool parse_layer(struct job *job, const char *name)
{
	job->layer = !strcmp(name, "on")  ? LAYER_ON :
		     !strcmp(name, "off") ? LAYER_OFF :
					    LAYER_AUTO;
	if (job->layer != LAYER_AUTO || !strcmp(name, "auto"))
		return true;
	tool_warn("--layer takes on, off or auto, not \"%s\"", name);
	return false;
}

static bool parse_path(struct job *job, const char *name)
{
	job->path = !strcmp(name, "btl") ? BTL : MTL;
	if (job->path == BTL || !strcmp(name, "mtl"))
		return true;
	tool_warn("--path takes mtl or btl, not \"%s\"", name);
	return false;
}

/* Returns the words that follow the options. */
static char **parse_options(struct job *job, int argc, char **argv)
{
	static const struct option options[] = {
		{"mpi", required_argument, NULL, 'm'},
		{"path", required_argument, NULL, 'p'},
		{"layer", required_argument, NULL, 'l'},
		{"help", no_argument, NULL, 'h'},
		{0},
	};
	int option;

	*job = (struct job){.mpi = MPI_UNKNOWN, .path = MTL};
	while ((option = getopt_long(argc, argv, "+m:p:l:h", options, NULL)) !=
	       -1) {
		if (option == 'h')
			exit(fputs(help, stdout) < 0);
		if (!(option == 'm' && parse_mpi(job, optarg)) &&
		    !(option == 'l' && parse_layer(job, optarg)) &&
		    !(option == 'p' && parse_path(job, optarg)))
			exit(TOOL_EXIT_USAGE);
	}
	return argv + optind;
}

static void set_variable(const char *name, const char *value)
{
	if (setenv(name, value, 1))
		tool_die("out of memory");
}

/* Sets it too, so that it is among those to forward. */
static void print_export(const char *name, const char *value)
{
	printf("export %s='", name);
	for (const char *at = value; *at; at++) {
		if (*at == '\'')
			fputs("'\\''", stdout);
		else
			putchar(*at);
	}
	puts("'");
	set_variable(name, value);
}

int env_main(int argc, char **argv)
{
	struct job job;
	char **words = parse_options(&job, argc, argv);

	if (words[0] && (words[1] || !launch_is_launcher(words[0]))) {
		tool_warn("env takes one mpirun or mpiexec at most");
		return TOOL_EXIT_USAGE;
	}
	prepare(&job, words, print_export);
	launch_forward(job.mpi, (char *[]){NULL}, print_export);
	return EXIT_SUCCESS;
}

int exec_main(int argc, char **argv)
{
	struct job job;
	char **command = parse_options(&job, argc, argv);

	if (!command[0]) {
		tool_warn("exec needs a command; see fi_npu exec --help");
		return TOOL_EXIT_USAGE;
	}
	prepare(&job, command, set_variable);
	command = launch_forward(job.mpi, command, set_variable);
	execvp(command[0], command);
	launch_cannot_run(command[0], errno);
}

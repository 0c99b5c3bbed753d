/* SPDX-License-Identifier: BSD-2-Clause OR GPL-2.0-only */
/* fi_npu env and fi_npu exec: the settings that force a job onto the provider.
 */
#include "machine.h"
#include "tool.h"
#include <errno.h>
#include <fcntl.h>
#include <getopt.h>
#include <rdma/fabric.h>
#include <spawn.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/wait.h>
#include <unistd.h>

#define EXIT_CANNOT_RUN 126
#define EXIT_NOT_FOUND	127

enum mpi {
	MPI_UNKNOWN = 1 << 0,
	MPICH = 1 << 1,
	OPEN_MPI_4 = 1 << 2,
	OPEN_MPI_5 = 1 << 3,
	OPEN_MPI = OPEN_MPI_4 | OPEN_MPI_5,
	ANY_MPI = MPI_UNKNOWN | MPICH | OPEN_MPI,
};

/* Open MPI's two ways to libfabric. */
enum path {
	MTL = 1 << 0,
	BTL = 1 << 1,
	ANY_PATH = MTL | BTL,
};

struct job {
	enum mpi mpi;
	enum path path;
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

static const struct {
	enum mpi mpi;
	const char *name;
	/* Found in what its launchers print for --version. */
	const char *banners[3];
} mpis[] = {
	{MPICH, "mpich", {"HYDRA build details"}},
	{OPEN_MPI_4, "openmpi4", {"(Open MPI) 4.", "(OpenRTE) 4."}},
	{OPEN_MPI_5, "openmpi5", {"(Open MPI) 5."}},
};

static const char help[] =
	"Usage: fi_npu exec [OPTION]... [--] COMMAND [ARGUMENT]...\n"
	"       eval \"$(fi_npu env [OPTION]... [LAUNCHER])\"\n"
	"Runs a job, or prints shell settings, so that all of an MPI's "
	"traffic\n"
	"goes through the npu provider and the job fails if it cannot.\n\n"
	"  -m, --mpi NAME   mpich, openmpi4 or openmpi5 (default: ask COMMAND "
	"or\n"
	"                   LAUNCHER if it is a launcher, else the mpiexec in "
	"PATH)\n"
	"  -p, --path NAME  Open MPI's way to libfabric: mtl (tagged, the\n"
	"                   default) or btl (untagged)\n"
	"  -h, --help\n";

static bool applies(const struct setting *setting, const struct job *job)
{
	return setting->mpis & job->mpi && setting->paths & job->path;
}

/* Only these are asked for their version: any other program might do its work
 * instead. */
static bool is_launcher(const char *command)
{
	static const char *const names[] = {"mpirun", "mpiexec", "orterun"};
	const char *base = basename(command);

	for (size_t i = 0; i < count_of(names); i++) {
		if (strcspn(base, ".") == strlen(names[i]) &&
		    !strncmp(base, names[i], strlen(names[i])))
			return true;
	}
	return false;
}

/* Fills text with the start of what launcher prints. Returns 0 or an errno. */
static int read_banner(const char *launcher, char *text, size_t size)
{
	char *const argv[] = {(char *) launcher, "--version", NULL};
	posix_spawn_file_actions_t actions;
	int fds[2], err;
	FILE *output;
	pid_t pid;

	if (pipe2(fds, O_CLOEXEC))
		return errno;
	posix_spawn_file_actions_init(&actions);
	posix_spawn_file_actions_adddup2(&actions, fds[1], STDOUT_FILENO);
	posix_spawn_file_actions_adddup2(&actions, fds[1], STDERR_FILENO);
	posix_spawn_file_actions_addopen(&actions, STDIN_FILENO, "/dev/null",
					 O_RDONLY, 0);
	err = posix_spawnp(&pid, launcher, &actions, NULL, argv, environ);
	posix_spawn_file_actions_destroy(&actions);
	close(fds[1]);

	output = fdopen(fds[0], "r");
	if (!output)
		tool_die("out of memory");
	text[fread(text, 1, size - 1, output)] = '\0';
	fclose(output);
	if (!err)
		waitpid(pid, NULL, 0);
	return err;
}

static _Noreturn void cannot_run(const char *command, int err)
{
	tool_warn("cannot run %s: %s", command, strerror(err));
	exit(err == ENOENT ? EXIT_NOT_FOUND : EXIT_CANNOT_RUN);
}

static enum mpi recognize(const char *banner)
{
	for (size_t i = 0; i < count_of(mpis); i++) {
		for (const char *const *mark = mpis[i].banners; *mark; mark++) {
			if (strstr(banner, *mark))
				return mpis[i].mpi;
		}
	}
	return MPI_UNKNOWN;
}

/* Without a launcher, the job may use no MPI at all. */
static enum mpi identify(const char *launcher)
{
	const char *asked = launcher ? launcher : "mpiexec";
	char banner[1024] = "";
	int err = read_banner(asked, banner, sizeof(banner));
	enum mpi mpi = recognize(banner);

	if (err && launcher)
		cannot_run(launcher, err);
	if (err || mpi != MPI_UNKNOWN)
		return mpi;
	tool_warn("%s is not that of MPICH or Open MPI 4 or 5, so its jobs may "
		  "bypass the provider; --mpi names the settings to use",
		  asked);
	if (launcher)
		exit(EXIT_FAILURE);
	return mpi;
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

/* The MPIs hide the provider's log. What only this host lacks is no error, as
 * the ranks may run on others. */
static void check_variables(void)
{
	struct npu_options options;

	machine_read_options(&options);
	machine_doubt_options(&options);
}

static bool parse_mpi(struct job *job, const char *name)
{
	for (size_t i = 0; i < count_of(mpis); i++) {
		if (!strcmp(name, mpis[i].name)) {
			job->mpi = mpis[i].mpi;
			return true;
		}
	}
	tool_warn("--mpi takes mpich, openmpi4 or openmpi5, not \"%s\"", name);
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
		{"help", no_argument, NULL, 'h'},
		{0},
	};
	int option;

	*job = (struct job){.mpi = MPI_UNKNOWN, .path = MTL};
	while ((option = getopt_long(argc, argv, "+m:p:h", options, NULL)) !=
	       -1) {
		if (option == 'h')
			exit(fputs(help, stdout) < 0);
		if (!(option == 'm' && parse_mpi(job, optarg)) &&
		    !(option == 'p' && parse_path(job, optarg)))
			exit(TOOL_EXIT_USAGE);
	}
	return argv + optind;
}

static void print_export(const char *name, const char *value)
{
	printf("export %s='", name);
	for (; *value; value++) {
		if (*value == '\'')
			fputs("'\\''", stdout);
		else
			putchar(*value);
	}
	puts("'");
}

int env_main(int argc, char **argv)
{
	const char *path = getenv("FI_PROVIDER_PATH");
	struct job job;
	char **words = parse_options(&job, argc, argv);

	if (words[0] && (words[1] || !is_launcher(words[0]))) {
		tool_warn("env takes one mpirun or mpiexec at most");
		return TOOL_EXIT_USAGE;
	}
	if (job.mpi == MPI_UNKNOWN)
		job.mpi = identify(words[0]);
	if (path)
		print_export("FI_PROVIDER_PATH", path);
	for (size_t i = 0; i < count_of(settings); i++) {
		if (applies(&settings[i], &job))
			print_export(settings[i].name, settings[i].value);
	}
	/* Last: an eval ignores our status, and must still force the job. */
	require_provider();
	check_variables();
	return EXIT_SUCCESS;
}

static size_t count_words(char **words)
{
	size_t count = 0;

	while (words[count])
		count++;
	return count;
}

/* Open MPI gives ranks on other hosts only its own variables and those that -x
 * names. It refuses -x beside its parameter for the same purpose. */
static char **forward_fabric_variables(char **command)
{
	size_t count = count_words(command), used = 1;
	char **words;

	if (getenv("OMPI_MCA_mca_base_env_list"))
		return command;
	words = tool_calloc(count + 2 * count_words(environ) + 1,
			    sizeof(*words));
	words[0] = command[0];
	for (char **var = environ; *var; var++) {
		if (strncmp(*var, "FI_", 3) != 0)
			continue;
		words[used++] = "-x";
		words[used++] =
			tool_format("%.*s", (int) strcspn(*var, "="), *var);
	}
	memcpy(words + used, command + 1, (count - 1) * sizeof(*words));
	return words;
}

int exec_main(int argc, char **argv)
{
	struct job job;
	char **command = parse_options(&job, argc, argv);
	bool launches;

	if (!command[0]) {
		tool_warn("exec needs a command; see fi_npu exec --help");
		return TOOL_EXIT_USAGE;
	}
	launches = is_launcher(command[0]);
	if (job.mpi == MPI_UNKNOWN)
		job.mpi = identify(launches ? command[0] : NULL);
	require_provider();
	check_variables();
	for (size_t i = 0; i < count_of(settings); i++) {
		if (applies(&settings[i], &job))
			setenv(settings[i].name, settings[i].value, 1);
	}
	if (launches && job.mpi & OPEN_MPI)
		command = forward_fabric_variables(command);
	execvp(command[0], command);
	cannot_run(command[0], errno);
}

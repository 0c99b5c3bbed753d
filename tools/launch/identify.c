/* SPDX-License-Identifier: BSD-2-Clause OR GPL-2.0-only */
/* Tells which MPI a command will use, from its launcher and its program. */
#include "launch/binary.h"
#include "launch/launch.h"
#include <errno.h>
#include <fcntl.h>
#include <spawn.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/wait.h>
#include <unistd.h>

#define EXIT_CANNOT_RUN 126
#define EXIT_NOT_FOUND	127

struct finding {
	enum mpi mpi;
	char *source; /* the launcher or library that says so */
	char *device; /* MPICH's, if it is known */
};

static const struct {
	enum mpi mpi;
	const char *name;
	/* Found in what its launchers print for --version. */
	const char *banners[3];
} mpis[] = {
	{MPICH, "mpich", {"HYDRA build details"}},
	{INTEL_MPI, "intelmpi", {"Intel(R) MPI Library"}},
	{OPEN_MPI_4, "openmpi4", {"(Open MPI) 4.", "(OpenRTE) 4."}},
	{OPEN_MPI_5, "openmpi5", {"(Open MPI) 5."}},
};

enum mpi launch_mpi_named(const char *name)
{
	for (size_t i = 0; i < count_of(mpis); i++) {
		if (!strcmp(name, mpis[i].name))
			return mpis[i].mpi;
	}
	return MPI_UNKNOWN;
}

/* Only these are asked for their version: any other program might do its work
 * instead. */
bool launch_is_launcher(const char *command)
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

void launch_cannot_run(const char *command, int err)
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

/* Returns 0 or an errno. Hydra prints the options that MPICH was built with. */
static int ask_launcher(const char *launcher, struct finding *finding)
{
	static const char option[] = "--with-device=";
	char banner[16384] = "";
	int err = read_banner(launcher, banner, sizeof(banner));
	const char *device = strstr(banner, option);

	if (err)
		return err;
	finding->mpi = recognize(banner);
	finding->source = tool_format("%s", launcher);
	if (device) {
		device += strlen(option);
		finding->device = tool_format(
			"%.*s", (int) strcspn(device, "' \n"), device);
	}
	return 0;
}

/* Finds a string of the library's by its start. */
static const char *find_text(const struct binary *library, const char *start)
{
	const char *end = library->bytes + library->size, *text;

	for (const char *at = library->bytes + 1;
	     (text = memmem(at, end - at, start, strlen(start)));
	     at = text + 1) {
		if (!text[-1])
			return memchr(text, '\0', end - text) ? text : NULL;
	}
	return NULL;
}

/* MPICH 5 no longer exports the name, but it holds the same text. */
static const char *mpich_device(const struct binary *library)
{
	const char *device = binary_string(library, "MPII_Version_device");

	if (device || !find_text(library, "MPICH Version:"))
		return device;
	device = find_text(library, "ch4:");
	return device ? device : find_text(library, "ch3:");
}

static bool read_library(const struct binary *library, void *arg)
{
	struct finding *finding = arg;
	const char *text;

	if (strncmp(basename(library->path), "libmpi", 6) != 0)
		return false;
	if ((text = binary_string(library, "ompi_version_string"))) {
		finding->mpi = !strncmp(text, "4.", 2) ? OPEN_MPI_4 :
			       !strncmp(text, "5.", 2) ? OPEN_MPI_5 :
							 MPI_UNKNOWN;
	} else if ((text = mpich_device(library))) {
		finding->mpi = find_text(library, "Intel(R) MPI Library") ?
				       INTEL_MPI :
				       MPICH;
		finding->device = tool_format("%s", text);
	} else {
		return false;
	}
	finding->source = tool_format("%s", library->path);
	return true;
}

/* Each launcher has its own options, so any word may be the program. */
static struct finding read_programs(char **command)
{
	struct finding finding = {.mpi = MPI_UNKNOWN};

	for (char **word = command; *word && !finding.source; word++)
		binary_walk(*word, read_library, &finding);
	return finding;
}

/* A plain "ch4" leaves the choice to MPICH's configure. */
static bool lacks_libfabric(const char *device)
{
	return device && strcmp(device, "ch4") != 0 &&
	       (strncmp(device, "ch4:", 4) != 0 || !strstr(device, "ofi"));
}

/* Returns whether the MPI can be forced onto the provider, or says why not. */
static bool approve(const struct finding *finding)
{
	if (finding->mpi == MPI_UNKNOWN)
		tool_warn("%s is not that of MPICH, Intel MPI or Open MPI 4 or "
			  "5, so its jobs may bypass the provider; --mpi names "
			  "the settings to use",
			  finding->source);
	else if (finding->mpi == MPICH && lacks_libfabric(finding->device))
		tool_warn("%s belongs to an MPICH built without libfabric (its "
			  "device is %s), so its jobs would bypass the "
			  "provider; use one built with --with-device=ch4:ofi",
			  finding->source, finding->device);
	else
		return true;
	return false;
}

static void forget(struct finding *finding)
{
	free(finding->source);
	free(finding->device);
}

/* The library is what uses the provider, so it counts for more than the
 * launcher. With neither, the job may use no MPI at all. */
enum mpi launch_identify(char **command)
{
	struct finding finding = read_programs(command);
	bool is_certain = finding.source;
	int err;

	if (!is_certain && *command && launch_is_launcher(*command)) {
		err = ask_launcher(*command, &finding);
		if (err)
			launch_cannot_run(*command, err);
		is_certain = true;
	}
	if (!is_certain && ask_launcher("mpiexec", &finding))
		return MPI_UNKNOWN;
	if (!approve(&finding) && is_certain)
		exit(EXIT_FAILURE);
	forget(&finding);
	return finding.mpi;
}

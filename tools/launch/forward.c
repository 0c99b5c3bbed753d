/* SPDX-License-Identifier: BSD-2-Clause OR GPL-2.0-only */
/* Has each launcher pass the job's variables to all of its ranks. */
#include "launch/launch.h"
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#define ENV_LIST "mca_base_env_list"

/* What Open MPI does not pass by itself comes first. */
static const char *const prefixes[] = {
	"FI_",	  "ASCEND_",	"NPU_SIM_", "LD_PRELOAD=",
	"SHMEM_", "MPIR_CVAR_", "I_MPI_",   "OMPI_MCA_",
};
#define FOR_OPEN_MPI 5
#define FOR_OTHERS   count_of(prefixes)

/* Adds to list the names of the variables that have one of the first prefixes.
 */
static char *add_names(const char *list, char separator, size_t count)
{
	char *result = tool_format("%s", list ? list : ""), *name;

	for (char **var = environ; *var; var++) {
		for (size_t i = 0; i < count; i++) {
			if (strncmp(*var, prefixes[i], strlen(prefixes[i])) !=
			    0)
				continue;
			name = tool_format("%.*s", (int) strcspn(*var, "="),
					   *var);
			tool_append(&result, separator, name);
			free(name);
		}
	}
	return result;
}

static void extend_variable(const char *name, const char *list, char separator,
			    size_t count, launch_put_fn *put)
{
	char *value = add_names(list, separator, count);

	put(name, value);
	free(value);
}

static char **find_word(char **command, const char *word)
{
	while (*command && strcmp(*command, word) != 0)
		command++;
	return *command ? command : NULL;
}

/* In Open MPI 4, -x counts only for the program that it precedes. */
static char **add_x_options(char **command)
{
	char *names = add_names(NULL, ' ', FOR_OPEN_MPI);
	size_t count = 1, used = 0;
	char **words;

	for (char **word = command; *word; word++)
		count += word == command || !strcmp(*word, ":") ?
				 2 * strlen(names) + 1 :
				 1;
	words = tool_calloc(count, sizeof(*words));
	for (char **word = command; *word; word++) {
		words[used++] = *word;
		if (word != command && strcmp(*word, ":") != 0)
			continue;
		for (char *rest = tool_format("%s", names); rest;) {
			words[used++] = "-x";
			words[used++] = strsep(&rest, " ");
		}
	}
	free(names);
	return words;
}

/* Open MPI gives ranks on other hosts only its own variables and those that it
 * is told. Version 4 refuses any other way of telling beside the user's list.
 */
static char **forward_open_mpi(enum mpi mpi, char **command, launch_put_fn *put)
{
	const char *delimiter = getenv("OMPI_MCA_" ENV_LIST "_delimiter");
	const char *separator = delimiter && *delimiter ? delimiter : ";";
	const char *list = getenv("OMPI_MCA_" ENV_LIST), *name;
	char **option = find_word(command, ENV_LIST);

	if (option && option[1]) {
		option[1] = add_names(option[1], *separator, FOR_OPEN_MPI);
	} else if (list) {
		extend_variable("OMPI_MCA_" ENV_LIST, list, *separator,
				FOR_OPEN_MPI, put);
	} else if (*command && launch_is_launcher(*command) &&
		   !find_word(command, "--app")) {
		return add_x_options(command);
	} else if (mpi == OPEN_MPI_4) {
		/* The launcher is out of sight. These two go with its -x. */
		name = "OMPI_MCA_" ENV_LIST "_internal";
		extend_variable(name, getenv(name), ';', FOR_OPEN_MPI, put);
	} else {
		name = "PMIX_MCA_pmdl_ompi_include_envars";
		list = getenv(name);
		extend_variable(name, list ? list : "OMPI_*,OPAL_*", ',',
				FOR_OPEN_MPI, put);
	}
	return command;
}

/* Hydra passes everything, unless an option narrows that. */
static char **forward_hydra(char **command)
{
	size_t count = 0, used = 0;
	const char *option;
	char **words;

	while (command[count])
		count++;
	words = tool_calloc(2 * count + 1, sizeof(*words));
	for (char **word = command; *word; word++) {
		option = *word + strspn(*word, "-");
		words[used++] = *word;
		if (option == *word)
			continue;
		option += *option == 'g';
		if (!strcmp(option, "envlist") && word[1]) {
			words[used++] = add_names(*++word, ',', FOR_OTHERS);
		} else if (!strcmp(option, "envnone")) {
			words[used - 1] = tool_format(
				"%.*senvlist", (int) (option - *word), *word);
			words[used++] = add_names(NULL, ',', FOR_OTHERS);
		}
	}
	return words;
}

/* Returns NULL if this value of srun's --export passes everything already. */
static char *widen_export(const char *list)
{
	if (!strncasecmp(list, "ALL", 3) && (!list[3] || list[3] == ','))
		return NULL;
	return add_names(strcasecmp(list, "NONE") ? list : NULL, ',',
			 FOR_OTHERS);
}

/* "sbatch --export" sets the first of these for each srun in its job. */
static void forward_slurm(char **command, launch_put_fn *put)
{
	static const char *const names[] = {"SLURM_EXPORT_ENV",
					    "SRUN_EXPORT_ENV"};
	static const char option[] = "--export=";
	const char *list;
	char *wider;

	for (size_t i = 0; i < count_of(names); i++) {
		list = getenv(names[i]);
		wider = list ? widen_export(list) : NULL;
		if (wider)
			put(names[i], wider);
		free(wider);
	}
	if (!*command || strcmp(basename(*command), "srun") != 0)
		return;
	for (char **word = command; *word; word++) {
		if (!strcmp(*word, "--export") && word[1] &&
		    (wider = widen_export(word[1]))) {
			*++word = wider;
		} else if (!strncmp(*word, option, strlen(option)) &&
			   (wider = widen_export(*word + strlen(option)))) {
			*word = tool_format("%s%s", option, wider);
			free(wider);
		}
	}
}

char **launch_forward(enum mpi mpi, char **command, launch_put_fn *put)
{
	forward_slurm(command, put);
	if (mpi & OPEN_MPI)
		return forward_open_mpi(mpi, command, put);
	if (*command && launch_is_launcher(*command))
		return forward_hydra(command);
	return command;
}

/* SPDX-License-Identifier: BSD-2-Clause OR GPL-2.0-only */
#include "config.h"
#include "tool.h"
#include <rdma/fabric.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

static const struct command {
	const char *name;
	int (*main)(int argc, char **argv);
	const char *summary;
} commands[] = {
	{"bench", bench_main, "time providers side by side on this host"},
	{"check", check_main, "test the provider on this host's NPUs"},
	{"env", env_main,
	 "print the settings that force a job onto the provider"},
	{"exec", exec_main, "run a job with those settings"},
	{"info", info_main, "say what the provider can use here, and why not"},
};

static void usage(FILE *out)
{
	fputs("Usage: fi_npu COMMAND [ARGUMENT]...\n"
	      "       fi_npu --help | --version\n\n"
	      "Commands:\n",
	      out);
	for (size_t i = 0; i < count_of(commands); i++)
		fprintf(out, "  %-7s %s\n", commands[i].name,
			commands[i].summary);
	fputs("\nSee \"fi_npu COMMAND --help\" and fi_npu(1).\n", out);
}

static int dispatch(int argc, char **argv)
{
	if (!strcmp(argv[0], "--help") || !strcmp(argv[0], "-h")) {
		usage(stdout);
		return EXIT_SUCCESS;
	}
	if (!strcmp(argv[0], "--version")) {
		printf("%s (libfabric %u.%u)\n", PACKAGE_STRING,
		       FI_MAJOR(fi_version()), FI_MINOR(fi_version()));
		return EXIT_SUCCESS;
	}
	for (size_t i = 0; i < count_of(commands); i++) {
		if (!strcmp(argv[0], commands[i].name))
			return commands[i].main(argc, argv);
	}
	tool_warn("\"%s\" is not a command; see fi_npu --help", argv[0]);
	return TOOL_EXIT_USAGE;
}

int main(int argc, char **argv)
{
	int status;

	if (argc < 2) {
		usage(stderr);
		return TOOL_EXIT_USAGE;
	}
	tool_find_provider();
	status = dispatch(argc - 1, argv + 1);
	if (fflush(stdout) || ferror(stdout))
		tool_die("cannot write the output");
	return status;
}

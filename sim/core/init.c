/* SPDX-License-Identifier: BSD-2-Clause OR GPL-2.0-only */
/* aclInit, its configuration file, and aclFinalize. */
#include "core/device.h"
#include <regex.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#define SPACE "[[:space:]]*"
/* Finds X in "defaultDevice": {"default_device": X}. All else is ignored. */
#define DEFAULT_DEVICE_PATTERN                                                 \
	"\"defaultDevice\"" SPACE ":" SPACE "[{][^}]*\"default_device\"" SPACE \
	":" SPACE "([^,}[:space:]]*)"

static aclError read_file(const char *path, char **text)
{
	size_t room = 1;
	FILE *file;

	*text = sim_new(1);
	if (!path || !*path)
		return 0;
	file = fopen(path, "re");
	if (!file)
		return sim_error(ACL_ERROR_INVALID_FILE, "%s: %m", path);
	if (getdelim(text, &room, '\0', file) < 0)
		**text = '\0';
	fclose(file);
	return 0;
}

static const char *find_default_device(const char *text)
{
	regmatch_t match[2];
	regex_t pattern;
	bool found;

	if (regcomp(&pattern, DEFAULT_DEVICE_PATTERN, REG_EXTENDED))
		abort();
	found = !regexec(&pattern, text, 2, match, 0);
	regfree(&pattern);
	return found ? text + match[1].rm_so : NULL;
}

static aclError configure(const char *text)
{
	const char *value = *text ? find_default_device(text) : NULL;
	size_t digits;

	if (sim->init_text && strcmp(sim->init_text, text) != 0)
		return sim_error(ACL_ERROR_INVALID_PARAM,
				 "the configuration differs from the first");
	if (!value)
		return 0;
	digits = *value == '"' ? strspn(value + 1, "0123456789") : 0;
	if (!digits || value[digits + 1] != '"')
		return sim_error(ACL_ERROR_FAILURE,
				 "default_device is not a number in quotes");
	return sim_find_device(strtoll(value + 1, NULL, 10),
			       &sim->default_device);
}

aclError sim_aclInit(const char *path)
{
	aclError ret;
	char *text;

	if (sim->init_count) {
		sim->init_count++;
		return sim_error(ACL_ERROR_REPEAT_INITIALIZE,
				 "already initialised");
	}
	ret = read_file(path, &text) ?: configure(text);
	if (ret) {
		free(text);
		return ret;
	}
	free(sim->init_text);
	sim->init_text = text;
	sim->init_count = 1;
	sim->finalized = false;
	return 0;
}

/* Contexts, streams and memory belong to the layer below, and stay. */
aclError sim_aclFinalize(void)
{
	if (sim->finalized)
		return sim_error(ACL_ERROR_REPEAT_FINALIZE,
				 "already finalised");
	sim->init_count = 0;
	sim->finalized = true;
	sim->default_device = NULL;
	return 0;
}

aclError sim_aclFinalizeReference(uint64_t *left)
{
	aclError ret = 0;

	if (!sim->init_count)
		ret = sim_error(ACL_ERROR_REPEAT_FINALIZE, "not initialised");
	else if (!--sim->init_count)
		ret = sim_aclFinalize();
	if (left)
		*left = sim->init_count;
	return ret;
}

/* SPDX-License-Identifier: BSD-2-Clause OR GPL-2.0-only */
#include "util/options.h"
#include "util/log.h"
#include <ctype.h>
#include <stdio.h>
#include <stdlib.h>
#include <strings.h>

#define BLANKS " \t\r\n"

const char *const npu_path_names[NPU_PATH_COUNT + 1] = {
	"ring", "socket", "verbs", "mte",  "cma",
	"sdma", "roce",	  "hccp",  "udma", NULL,
};
static const char *const backends[] = {"auto", "host", "ascend", NULL};
static const char *const atomics[] = {"safe", "engine", NULL};
static const char *const features[] = {"hccp", "udma", "adopt", NULL};
/* False at even places, true at odd ones. */
static const char *const truths[] = {"0",   "1",   "false", "true", "no",
				     "yes", "off", "on",    NULL};

struct variable {
	const char *name;
	const char *help;
	/* text has no blanks at either end, and is not empty. */
	bool (*parse)(const struct variable *var, const char *text, size_t len,
		      void *field);
	size_t offset;
	const char *const *words;
	size_t max;
};

static int find_word(const char *const *words, const char *text, size_t len)
{
	for (int i = 0; words[i]; i++) {
		if (strlen(words[i]) == len &&
		    !strncasecmp(words[i], text, len))
			return i;
	}
	return -1;
}

static bool parse_word(const struct variable *var, const char *text, size_t len,
		       void *field)
{
	int word = find_word(var->words, text, len);

	*(unsigned int *) field = (unsigned int) word;
	return word >= 0;
}

static bool parse_truth(const struct variable *var, const char *text,
			size_t len, void *field)
{
	int word = find_word(var->words, text, len);

	*(unsigned int *) field = word & 1;
	return word >= 0;
}

static bool parse_list(const struct variable *var, const char *text, size_t len,
		       void *field)
{
	int word;

	for (;; text += len) {
		text += strspn(text, "," BLANKS);
		len = strcspn(text, "," BLANKS);
		if (!len)
			return true;
		word = find_word(var->words, text, len);
		if (word < 0)
			return false;
		*(unsigned int *) field |= 1U << word;
	}
}

static bool parse_text(const struct variable *var, const char *text, size_t len,
		       void *field)
{
	if (len > var->max)
		return false;
	memcpy(field, text, len);
	return true;
}

static bool parse_size(const struct variable *var, const char *text, size_t len,
		       void *field)
{
	static const char *const units[] = {"", "k", "m", "g", NULL};
	unsigned long long value;
	char *end;
	int unit;

	if (!isdigit((unsigned char) *text))
		return false;
	errno = 0;
	value = strtoull(text, &end, 10);
	unit = find_word(units, end, len - (size_t) (end - text));
	if (errno || unit < 0 || value > var->max >> (10 * unit))
		return false;
	*(size_t *) field = value << (10 * unit);
	return true;
}

static bool parse_count(const struct variable *var, const char *text,
			size_t len, void *field)
{
	return strspn(text, "0123456789") == len &&
	       parse_size(var, text, len, field) && *(size_t *) field;
}

#define FIELD(name)    offsetof(struct npu_options, name)
#define TEXT_MAX(name) (sizeof(((struct npu_options *) 0)->name) - 1)

static const struct variable variables[] = {
	{"backend", "Device back end: auto, host or ascend (default: auto)",
	 parse_word, FIELD(backend), backends, 0},
	{"iface",
	 "Network interface to listen on for other hosts (default: the first "
	 "that is up and not loopback)",
	 parse_text, FIELD(iface), NULL, TEXT_MAX(iface)},
	{"disable",
	 "Comma list of links and engines that must carry no data: ring, "
	 "socket, verbs, mte, cma, sdma, roce, hccp, udma",
	 parse_list, FIELD(disabled), npu_path_names, 0},
	{"enable", "Comma list of opt-in features: hccp, udma, adopt",
	 parse_list, FIELD(enabled), features, 0},
	{"atomics",
	 "Who executes atomics: safe (CPUs) or engine (default: safe)",
	 parse_word, FIELD(atomics), atomics, 0},
	{"stats",
	 "True: closing an endpoint prints the bytes that each link and engine "
	 "carried (default: false)",
	 parse_truth, FIELD(stats), truths, 0},
	{"ipc_pid_check",
	 "False lets any local process that has its key open exported device "
	 "memory (default: true)",
	 parse_truth, FIELD(ipc_pid_check), truths, 0},
	{"unexpected_limit",
	 "Bytes of unexpected messages that an endpoint keeps before senders "
	 "must wait; k, m or g may follow (default: 1g)",
	 parse_size, FIELD(unexpected_limit), NULL, SIZE_MAX / 2},
	{"socket_dir",
	 "Directory for Unix sockets, at most 71 bytes long, for peers in "
	 "different network namespaces (default: abstract sockets)",
	 parse_text, FIELD(socket_dir), NULL, TEXT_MAX(socket_dir)},
	{"timeout",
	 "Seconds of silence from another host before its peers count as "
	 "lost, 1 to 86400 (default: 60)",
	 parse_count, FIELD(timeout), NULL, 86400},
	{"rdma_port",
	 "RDMA port, as device or device:port (default: the nearest)",
	 parse_text, FIELD(rdma_port), NULL, TEXT_MAX(rdma_port)},
	{"rdma_gid_index",
	 "GID index of the RDMA port, 0 to 255 (default: a RoCE v2 one)",
	 parse_size, FIELD(rdma_gid_index), NULL, 255},
	{"rdma_traffic_class",
	 "Traffic class of RDMA packets, 0 to 255 (default: 0)", parse_size,
	 FIELD(rdma_traffic_class), NULL, 255},
	{"udma_eid",
	 "Which of a 950's EIDs the udma engine uses, from 0 (default: 0)",
	 parse_size, FIELD(udma_eid), NULL, 255},
};

/* All as strings: libfabric's own parsers accept nonsense silently. */
void npu_options_define(void)
{
	for (size_t i = 0; i < count_of(variables); i++)
		fi_param_define(&npu_prov, variables[i].name, FI_PARAM_STRING,
				"%s", variables[i].help);
}

static int refuse(const struct variable *var, const char *text)
{
	char name[32] = {0};

	for (size_t i = 0; var->name[i]; i++)
		name[i] = (char) toupper((unsigned char) var->name[i]);
	NPU_WARN(FI_LOG_CORE, "FI_NPU_%s=\"%s\" is not valid. %s\n", name, text,
		 var->help);
	return -FI_EINVAL;
}

int npu_options_read(struct npu_options *options)
{
	const struct variable *var;
	char *text;
	size_t len;

	*options = (struct npu_options){
		.ipc_pid_check = true,
		.unexpected_limit = NPU_GIB,
		.timeout = 60,
		.rdma_gid_index = SIZE_MAX,
	};
	for (var = variables; var < variables + count_of(variables); var++) {
		if (fi_param_get_str(&npu_prov, var->name, &text))
			continue;
		text += strspn(text, BLANKS);
		len = strlen(text);
		while (len && strchr(BLANKS, text[len - 1]))
			len--;
		if (len &&
		    !var->parse(var, text, len, (char *) options + var->offset))
			return refuse(var, text);
	}
	return 0;
}

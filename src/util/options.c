/* SPDX-License-Identifier: BSD-2-Clause OR GPL-2.0-only */
#include "util/options.h"
#include "util/iface.h"
#include "util/log.h"
#include <ctype.h>
#include <stdio.h>
#include <strings.h>

#define BLANKS " \t\r\n"
#define PREFIX "FI_NPU_"

#define FIRST_USER_PORT 1024

const char *const npu_path_names[NPU_PATH_COUNT + 1] = {
	"ring", "socket", "verbs", "mte",  "cma",
	"sdma", "roce",	  "hccp",  "udma", NULL,
};
static const char *const backends[] = {"auto", "host", "ascend", NULL};
static const char *const atomics[] = {"safe", "engine", NULL};
static const char *const features[] = {"hccp", "udma", "adopt", NULL};
/* False at even places, true at odd ones. */
static const char *const truths[] = {"0",   "1",  "false", "true", "f",
				     "t",   "no", "yes",   "n",	   "y",
				     "off", "on", NULL};

/* What may follow a number. A table ends with a factor of 0. */
struct unit {
	const char *names[6];
	uint64_t factor;
};

static const struct unit no_units[] = {{{""}, 1}, {{NULL}, 0}};
static const struct unit size_units[] = {
	{{"", "b"}, 1},
	{{"k", "kb", "ki", "kib"}, NPU_KIB},
	{{"m", "mb", "mi", "mib"}, NPU_MIB},
	{{"g", "gb", "gi", "gib"}, NPU_GIB},
	{{"t", "tb", "ti", "tib"}, NPU_GIB << 10},
	{{NULL}, 0},
};
static const struct unit time_units[] = {
	{{"", "s", "sec", "second", "seconds"}, 1},
	{{"m", "min", "minute", "minutes"}, 60},
	{{"h", "hour", "hours"}, 3600},
	{{NULL}, 0},
};

struct variable {
	const char *name;
	const char *help;
	/* text has no blanks at either end, and is not empty. */
	bool (*parse)(const struct variable *var, const char *text, size_t len,
		      void *field);
	size_t offset;
	const void *words; /* or the units of an amount */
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

static bool parse_ifaces(const struct variable *var, const char *text,
			 size_t len, void *field)
{
	return parse_text(var, text, len, field) &&
	       npu_iface_list_is_valid(field);
}

/* In thousandths, by hand because strtod follows the application's locale. */
static uint64_t read_fraction(char **text)
{
	uint64_t fraction = 0;

	if (**text != '.')
		return 0;
	for (uint64_t weight = 100; isdigit((unsigned char) *++*text);
	     weight /= 10)
		fraction += weight * (uint64_t) (**text - '0');
	return fraction;
}

/* A fraction needs a unit that is larger than 1. */
static bool parse_amount(const struct variable *var, const char *text,
			 size_t len, void *field)
{
	const struct unit *unit = var->words;
	size_t *amount = field, max = var->max;
	const char *end = text + len;
	uint64_t whole, fraction;
	char *at;

	if (!isdigit((unsigned char) *text))
		return false;
	errno = 0;
	whole = strtoull(text, &at, strncasecmp(text, "0x", 2) ? 10 : 16);
	fraction = read_fraction(&at);
	while (at < end && *at == ' ')
		at++;
	while (unit->factor &&
	       find_word(unit->names, at, (size_t) (end - at)) < 0)
		unit++;
	if (errno || !unit->factor || whole > max / unit->factor ||
	    (fraction && unit->factor == 1))
		return false;
	*amount = whole * unit->factor + fraction * unit->factor / 1000;
	return *amount <= max;
}

static bool parse_time(const struct variable *var, const char *text, size_t len,
		       void *field)
{
	return parse_amount(var, text, len, field) && *(size_t *) field;
}

#define FIELD(name)    offsetof(struct npu_options, name)
#define TEXT_MAX(name) (sizeof(((struct npu_options *) 0)->name) - 1)

static const struct variable variables[] = {
	{"backend", "Device back end: auto, host or ascend (default: auto)",
	 parse_word, FIELD(backend), backends, 0},
	{"iface",
	 "Where to listen for other hosts: a comma list of interface names, "
	 "name prefixes, addresses or subnets; a leading ^ excludes them "
	 "(default: the interface of the default route)",
	 parse_ifaces, FIELD(iface), NULL, TEXT_MAX(iface)},
	{"port_low_range",
	 "Lowest TCP port to listen on, up to 65535 (default: the kernel "
	 "picks)",
	 parse_amount, FIELD(port_low), no_units, UINT16_MAX},
	{"port_high_range",
	 "Highest TCP port to listen on, up to 65535 (default: the kernel "
	 "picks)",
	 parse_amount, FIELD(port_high), no_units, UINT16_MAX},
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
	 "must wait; a unit such as k, MB or GiB may follow (default: 1g)",
	 parse_amount, FIELD(unexpected_limit), size_units, SIZE_MAX / 2},
	{"socket_dir",
	 "Directory for Unix sockets, at most 71 bytes long, for peers in "
	 "different network namespaces (default: abstract sockets)",
	 parse_text, FIELD(socket_dir), NULL, TEXT_MAX(socket_dir)},
	{"timeout",
	 "Seconds of silence from another host before its peers count as "
	 "lost, 1 to 86400; s, min or h may follow (default: 60)",
	 parse_time, FIELD(timeout), time_units, 86400},
	{"rdma_port",
	 "RDMA port, as device or device:port (default: the nearest)",
	 parse_text, FIELD(rdma_port), NULL, TEXT_MAX(rdma_port)},
	{"rdma_gid_index",
	 "GID index of the RDMA port, 0 to 255 (default: a RoCE v2 one)",
	 parse_amount, FIELD(rdma_gid_index), no_units, 255},
	{"rdma_traffic_class",
	 "Traffic class of RDMA packets, 0 to 255 (default: 0)", parse_amount,
	 FIELD(rdma_traffic_class), no_units, 255},
	{"udma_eid",
	 "Which of a 950's EIDs the udma engine uses, from 0 (default: 0)",
	 parse_amount, FIELD(udma_eid), no_units, 255},
};

/* All as strings: libfabric's own parsers accept nonsense silently. */
void npu_options_define(void)
{
	for (size_t i = 0; i < count_of(variables); i++)
		fi_param_define(&npu_prov, variables[i].name, FI_PARAM_STRING,
				"%s", variables[i].help);
}

struct name {
	char text[48];
};

static struct name name_of(const struct variable *var)
{
	struct name name = {PREFIX};
	char *at = name.text + strlen(PREFIX);

	for (size_t i = 0; var->name[i]; i++)
		at[i] = (char) toupper((unsigned char) var->name[i]);
	return name;
}

bool npu_options_include(const char *entry)
{
	size_t len = strcspn(entry, "=");
	struct name name;

	for (size_t i = 0; i < count_of(variables); i++) {
		name = name_of(&variables[i]);
		if (strlen(name.text) == len && !strncmp(name.text, entry, len))
			return true;
	}
	return false;
}

/* One end is enough to make a range. */
static int complete_port_range(struct npu_options *options,
			       struct npu_complaint *complaint)
{
	if (options->port_low && !options->port_high)
		options->port_high = UINT16_MAX;
	if (options->port_high && !options->port_low)
		options->port_low =
			npu_min(options->port_high, FIRST_USER_PORT);
	if (options->port_low <= options->port_high)
		return 0;
	snprintf(
		complaint->text, sizeof(complaint->text),
		"FI_NPU_PORT_LOW_RANGE=%zu is above FI_NPU_PORT_HIGH_RANGE=%zu",
		options->port_low, options->port_high);
	return -FI_EINVAL;
}

int npu_options_parse(struct npu_options *options,
		      struct npu_complaint *complaint)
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
		if (!len ||
		    var->parse(var, text, len, (char *) options + var->offset))
			continue;
		snprintf(complaint->text, sizeof(complaint->text),
			 "%s=\"%.256s\" is not valid. %s", name_of(var).text,
			 text, var->help);
		return -FI_EINVAL;
	}
	return complete_port_range(options, complaint);
}

int npu_options_read(struct npu_options *options)
{
	struct npu_complaint complaint;
	int ret = npu_options_parse(options, &complaint);

	if (ret)
		NPU_WARN(FI_LOG_CORE, "%s\n", complaint.text);
	return ret;
}

/* SPDX-License-Identifier: BSD-2-Clause OR GPL-2.0-only */
/* Chooses what carries the data, and reads the proof from npu-stats. */
#include "support/harness.h"
#include <stdatomic.h>
#include <stdio.h>

static const struct path {
	const char *name;
	const char *disabled;
} paths[] = {
	{"ring", ""},
	{"socket", "ring,verbs,mte,cma,roce"},
	{"verbs", "ring,socket,mte,cma"},
};

static atomic_uint iface_turn;

static const struct path *current_path(void)
{
	const char *name = getenv("NPU_TEST_PATH");

	for (size_t i = 0; i < LENGTH(paths); i++) {
		if (!name || !strcmp(name, paths[i].name))
			return &paths[i];
	}
	fail("NPU_TEST_PATH=%s is not ring, socket or verbs", name);
}

const char *path_name(void)
{
	return current_path()->name;
}

bool path_is(const char *name)
{
	return !strcmp(path_name(), name);
}

void path_also_disable(const char *list)
{
	const char *base = current_path()->disabled;
	char all[128];

	snprintf(all, sizeof(all), "%s%s%s", base, *base && *list ? "," : "",
		 list);
	check_ok(setenv("FI_NPU_DISABLE", all, 1));
}

void path_select(void)
{
	path_also_disable("");
	check_ok(setenv("FI_NPU_IFACE", "lo", 0));
	check_ok(setenv("FI_NPU_STATS", "1", 1));
	path_next_iface();
}

/* Sets the interface of the next domain. */
void path_next_iface(void)
{
	const char *ifaces = getenv("NPU_TEST_IFACES");
	char names[2][32];

	if (!ifaces)
		return;
	check_eq(sscanf(ifaces, "%31[^,],%31s", names[0], names[1]), 2);
	check_ok(setenv("FI_NPU_IFACE", names[iface_turn++ % 2], 1));
}

/* The child's first domain must differ from its parent's first. */
void path_enter_child(void)
{
	iface_turn = 1;
	path_next_iface();
}

/* Where rings are allowed, no frame has a reason to take another link. */
void path_forbidden(char *list, size_t size)
{
	const char *disabled = getenv("FI_NPU_DISABLE");

	if (!disabled)
		disabled = "";
	snprintf(list, size, "%s,%s", disabled,
		 strcasestr(disabled, "ring") ? "" : "socket,verbs");
}

struct stats stats_parse(const char *text, const char *forbidden)
{
	struct stats stats = {0};
	const struct {
		const char *name;
		uint64_t *bytes;
	} fields[] = {
		{"ring", &stats.ring},	 {"socket", &stats.socket},
		{"verbs", &stats.verbs}, {"mte", &stats.mte},
		{"cma", &stats.cma},	 {"sdma", &stats.sdma},
		{"roce", &stats.roce},	 {"hccp", &stats.hccp},
		{"udma", &stats.udma},
	};
	const char *line = strstr(text, "npu-stats "), *at;
	char label[16];

	if (!line || strstr(line + 1, "npu-stats "))
		fail("not one npu-stats line: \"%s\"", text);
	for (size_t i = 0; i < LENGTH(fields); i++) {
		snprintf(label, sizeof(label), " %s=", fields[i].name);
		at = strstr(line, label);
		if (!at)
			fail("no%s in %s", label, line);
		*fields[i].bytes = strtoull(at + strlen(label), NULL, 10);
		if (*fields[i].bytes && strcasestr(forbidden, fields[i].name))
			fail("%s should be idle: %s", fields[i].name, line);
		if (path_is(fields[i].name))
			stats.link = *fields[i].bytes;
		stats.total += *fields[i].bytes;
	}
	return stats;
}

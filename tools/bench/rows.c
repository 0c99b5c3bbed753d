/* SPDX-License-Identifier: BSD-2-Clause OR GPL-2.0-only */
#include "bench/rows.h"
#include "tool.h"
#include <ctype.h>
#include <fnmatch.h>
#include <rdma/fabric.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#define KIB	 ((size_t) 1 << 10)
#define MIB	 ((size_t) 1 << 20)
#define SIZE_TOP (64 * MIB)

/* Words that stand for several sizes. */
static const struct series {
	const char *name;
	size_t sizes[21];
} series[] = {
	{"grid",
	 {8, 64, 200, 512, 2 * KIB, 3000, 4 * KIB, 8 * KIB, 12000, 16 * KIB,
	  20000, 32 * KIB, 64 * KIB, 100000, 256 * KIB, MIB, 4 * MIB}},
	{"all", {8,	    16,	       32,	 64,	   128,
		 256,	    512,       KIB,	 2 * KIB,  4 * KIB,
		 8 * KIB,   16 * KIB,  32 * KIB, 64 * KIB, 128 * KIB,
		 256 * KIB, 512 * KIB, MIB,	 2 * MIB,  4 * MIB}},
};

/* In the order of enum row_flag. */
static const char *const flag_names[] = {"heap",     "cold",	"fresh",
					 "one-core", "threads", "safe"};

static const struct set {
	const char *name;
	const char *rows[20];
} sets[] = {
	{"main", {"tag-lat/grid", "tag-stream/grid", "put/grid", "get/grid"}},
	{"fresh",
	 {"tag-lat/grid/fresh", "tag-stream/grid/fresh", "put/grid/fresh",
	  "get/grid/fresh"}},
	{"heap",
	 {"put/8/heap", "get/8/heap", "fetch-add/8/heap", "tag-stream/1m/heap",
	  "put/1m/heap"}},
	{"atomic", {"fetch-add/8", "fetch-add/8/heap"}},
	{"adverse",
	 {"tag-busy/64k", "tag-busy/1m", "tag-busy/2m", "tag-lat/8/one-core",
	  "tag-lat/64k/one-core", "tag-stream/64k/one-core",
	  "tag-stream/1m/one-core", "tag-stream/64k/cold", "tag-stream/1m/cold",
	  "tag-lat/64k/fresh", "tag-lat/1m/fresh"}},
	{"vector",
	 {"sum-float/16k", "sum-double/32k", "sum-float/16k/heap",
	  "sum-double/32k/heap"}},
	{"small",
	 {"tag-lat/8", "tag-stream/8", "put/8/heap", "fetch-add/8/heap"}},
	{"threads",
	 {"tag-stream/8/threads", "tag-stream/8/threads/safe",
	  "put/8/heap/threads", "put/8/heap/threads/safe"}},
	{"sweep", {"tag-lat/all", "tag-stream/all"}},
};

static void name_row(struct row *row)
{
	size_t unit = row->size % KIB ? 1 : row->size % MIB ? KIB : MIB;
	char *end = row->name + sizeof(row->name), *at = row->name;

	at += snprintf(at, end - at, "%s/%zu%s", row->workload->name,
		       row->size / unit,
		       unit == 1 ? "" : (unit == KIB ? "k" : "m"));
	for (size_t i = 0; i < count_of(flag_names); i++) {
		if (row->flags & 1U << i)
			at += snprintf(at, end - at, "/%s", flag_names[i]);
	}
}

static bool parse_workload(struct row *row, const char *word)
{
	for (row->workload = workloads; row->workload->name; row->workload++) {
		if (!strcmp(word, row->workload->name))
			return true;
	}
	return false;
}

/* Sets the row's size, or else *sizes to a series. */
static bool parse_size(struct row *row, char *word, const size_t **sizes)
{
	size_t len = strlen(word), unit = 1;
	int suffix = len ? tolower((unsigned char) word[len - 1]) : 0;
	unsigned int number;

	for (size_t i = 0; i < count_of(series); i++) {
		if (!strcmp(word, series[i].name)) {
			*sizes = series[i].sizes;
			return !row->workload->one_unit;
		}
	}
	if (suffix == 'k' || suffix == 'm') {
		unit = suffix == 'k' ? KIB : MIB;
		word[len - 1] = '\0';
	}
	if (!tool_parse_number(word, 1, SIZE_TOP / unit, &number))
		return false;
	row->size = number * unit;
	if (row->workload->one_unit)
		return row->size == row->workload->unit;
	return row->size % row->workload->unit == 0;
}

static bool parse_flag(struct row *row, const char *word)
{
	unsigned int allowed = row->workload->flags | ROW_HEAP | ROW_ONE_CORE;

	for (size_t i = 0; i < count_of(flag_names); i++) {
		if (allowed & 1U << i && !strcmp(word, flag_names[i])) {
			row->flags |= 1U << i;
			return true;
		}
	}
	return false;
}

/* Returns what is wrong with text, or NULL. */
static const char *parse_row(struct row *row, char *text, const size_t **sizes)
{
	if (!parse_workload(row, strsep(&text, "/")))
		return "no such set or test";
	if (!text || !parse_size(row, strsep(&text, "/"), sizes))
		return "the size is missing or does not suit the test";
	while (text) {
		if (!parse_flag(row, strsep(&text, "/")))
			return "the test has no such variant";
	}
	if (row->flags & ROW_SAFE && !(row->flags & ROW_THREADS))
		return "safe needs threads";
	if (row->flags & ROW_THREADS &&
	    row->flags & (ROW_COLD | ROW_FRESH | ROW_ONE_CORE))
		return "threads excludes cold, fresh and one-core";
	return NULL;
}

static bool append(struct row_list *list, const struct row *row)
{
	for (size_t i = 0; i < list->count; i++) {
		if (!strcmp(list->rows[i].name, row->name))
			return true;
	}
	if (list->count == ROWS_MAX) {
		tool_warn("more than %d rows", ROWS_MAX);
		return false;
	}
	list->rows[list->count++] = *row;
	return true;
}

static bool add_named(struct row_list *list, const char *name)
{
	char *text = tool_format("%s", name);
	struct row row = {0};
	const size_t *sizes = NULL;
	const char *wrong = parse_row(&row, text, &sizes);
	const size_t only[] = {row.size, 0};

	free(text);
	if (wrong) {
		tool_warn("row \"%s\": %s; see fi_npu bench --help", name,
			  wrong);
		return false;
	}
	for (sizes = sizes ? sizes : only; *sizes; sizes++) {
		row.size = *sizes;
		name_row(&row);
		if (!append(list, &row))
			return false;
	}
	return true;
}

static bool add_set(struct row_list *list, const struct set *set)
{
	for (const char *const *name = set->rows; *name; name++) {
		if (!add_named(list, *name))
			return false;
	}
	return true;
}

static bool add_matching(struct row_list *list, const char *pattern)
{
	struct row_list *known = tool_calloc(1, sizeof(*known));
	bool matched = false, fits = true;

	for (size_t i = 0; i < count_of(sets); i++)
		add_set(known, &sets[i]);
	for (size_t i = 0; i < known->count && fits; i++) {
		if (fnmatch(pattern, known->rows[i].name, 0))
			continue;
		matched = true;
		fits = append(list, &known->rows[i]);
	}
	free(known);
	if (!matched)
		tool_warn("no row matches \"%s\"", pattern);
	return matched && fits;
}

bool rows_add(struct row_list *list, const char *word)
{
	if (strpbrk(word, "*?["))
		return add_matching(list, word);
	for (size_t i = 0; i < count_of(sets); i++) {
		if (!strcmp(word, sets[i].name))
			return add_set(list, &sets[i]);
	}
	return add_named(list, word);
}

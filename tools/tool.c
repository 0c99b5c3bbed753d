/* SPDX-License-Identifier: BSD-2-Clause OR GPL-2.0-only */
#include "tool.h"
#include <ctype.h>
#include <errno.h>
#include <limits.h>
#include <stdarg.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

bool tool_set_provider_path;

static void report(const char *format, va_list args)
{
	char text[1024];

	/* One write, so that the lines of two processes do not mix. */
	vsnprintf(text, sizeof(text), format, args);
	fprintf(stderr, "fi_npu: %s\n", text);
}

void tool_warn(const char *format, ...)
{
	va_list args;

	va_start(args, format);
	report(format, args);
	va_end(args);
}

void tool_die(const char *format, ...)
{
	va_list args;

	va_start(args, format);
	report(format, args);
	va_end(args);
	exit(EXIT_FAILURE);
}

void *tool_calloc(size_t count, size_t size)
{
	void *memory = calloc(count ? count : 1, size);

	if (!memory)
		tool_die("out of memory");
	return memory;
}

void *tool_alloc_aligned(size_t alignment, size_t size)
{
	size_t len = (size + alignment - 1) / alignment * alignment;
	void *memory = aligned_alloc(alignment, len);

	if (!memory)
		tool_die("out of memory");
	return memset(memory, 0, len);
}

char *tool_format(const char *format, ...)
{
	va_list args;
	char *text;
	int len;

	va_start(args, format);
	len = vasprintf(&text, format, args);
	va_end(args);
	if (len < 0)
		tool_die("out of memory");
	return text;
}

void tool_append(char **list, char separator, const char *item)
{
	char *old = *list;
	size_t len = strlen(item);

	for (const char *at = old; (at = strstr(at, item)) && *at; at++) {
		if ((at == old || at[-1] == separator) &&
		    (!at[len] || at[len] == separator))
			return;
	}
	*list = tool_format("%s%.*s%s", old, *old ? 1 : 0, &separator, item);
	free(old);
}

bool tool_parse_number(const char *text, unsigned int min, unsigned int max,
		       unsigned int *number)
{
	unsigned long value;
	char *end;

	if (!isdigit((unsigned char) *text))
		return false;
	errno = 0;
	value = strtoul(text, &end, 10);
	if (errno || *end || value < min || value > max)
		return false;
	*number = (unsigned int) value;
	return true;
}

void tool_print_json_id(long id)
{
	if (id < 0)
		tool_print_json(NULL);
	else
		printf("%ld", id);
}

void tool_print_json(const char *text)
{
	if (!text) {
		fputs("null", stdout);
		return;
	}
	putchar('"');
	for (; *text; text++) {
		if (*text == '"' || *text == '\\')
			printf("\\%c", *text);
		else if ((unsigned char) *text < ' ')
			printf("\\u%04x", *text);
		else
			putchar(*text);
	}
	putchar('"');
}

static char *real_folder(const char *base, const char *folder)
{
	char *path = tool_format("%s/%s", base, folder);
	char *real = realpath(path, NULL);

	free(path);
	return real;
}

static bool has_provider(const char *base, const char *folder)
{
	char *dso = tool_format("%s/%s/libnpu-fi.so", base, folder);
	bool found = !access(dso, R_OK);

	free(dso);
	return found;
}

/* Relative places come first, so that a moved tree finds its own. */
char *tool_own_folder(enum tool_part part)
{
	char self[PATH_MAX];
	const char *beside = realpath("/proc/self/exe", self);
	const struct {
		const char *base, *parts[2];
	} trees[] = {
		{beside, {"../prov/npu/.libs", "../mpi/.libs"}},
		{beside, {"../lib/libfabric", "../lib/fi_npu"}},
		{NPU_LIBDIR, {"libfabric", "fi_npu"}},
	};

	if (beside)
		*strrchr(self, '/') = '\0';
	for (size_t i = 0; i < count_of(trees); i++) {
		if (trees[i].base &&
		    has_provider(trees[i].base, trees[i].parts[TOOL_PROVIDER]))
			return real_folder(trees[i].base, trees[i].parts[part]);
	}
	return NULL;
}

void tool_find_provider(void)
{
	const char *set = getenv("FI_PROVIDER_PATH");
	char *folder;

	if (set && *set)
		return;
	folder = tool_own_folder(TOOL_PROVIDER);
	tool_set_provider_path =
		folder && !setenv("FI_PROVIDER_PATH", folder, 1);
	free(folder);
}

/* SPDX-License-Identifier: BSD-2-Clause OR GPL-2.0-only */
#include "core/stats.h"
#include "util/costs.h"
#include <inttypes.h>
#include <limits.h>
#include <stdarg.h>
#include <stdio.h>
#include <unistd.h>

/* Up to this much reaches a pipe in one piece. */
struct line {
	char text[PIPE_BUF];
	size_t len;
};

/* The rank that a launcher gave this process, or -1. An inner launcher's name
 * comes before that of the batch system which started it. */
static int launcher_rank(void)
{
	static const char *const names[] = {"OMPI_COMM_WORLD_RANK", "PMI_RANK",
					    "PMIX_RANK", "SLURM_PROCID"};
	const char *text = NULL;
	char *end;
	long rank;

	for (size_t i = 0; i < count_of(names) && !text; i++)
		text = getenv(names[i]);
	if (!text)
		return -1;
	rank = strtol(text, &end, 10);
	return end == text || *end || rank < 0 || rank > INT_MAX ? -1 :
								   (int) rank;
}

/* What does not fit is cut off, and leaves room for the newline. */
__attribute__((format(printf, 2, 3))) static void
append(struct line *line, const char *format, ...)
{
	size_t room = sizeof(line->text) - line->len;
	va_list args;
	int len;

	va_start(args, format);
	len = vsnprintf(line->text + line->len, room, format, args);
	va_end(args);
	line->len += npu_min((size_t) len, room - 1);
}

/* In one write, so that the lines of several processes do not mix. */
static void print(const char *title, const struct npu_figure *figures,
		  size_t count)
{
	char host[HOST_NAME_MAX + 1] = "";
	int rank = launcher_rank();
	struct line line = {0};

	append(&line, "%s", title);
	for (size_t i = 0; i < count; i++)
		append(&line, " %s=%" PRIu64, figures[i].name,
		       figures[i].value);
	gethostname(host, sizeof(host));
	append(&line, " host=%s pid=%d", host, getpid());
	if (rank >= 0)
		append(&line, " rank=%d", rank);
	line.text[line.len++] = '\n';
	fwrite(line.text, 1, line.len, stderr);
}

void npu_stats_print(const struct npu_worker *worker)
{
	static _Atomic uint64_t sum_printed;
	struct npu_figure bytes[NPU_PATH_COUNT], costs[NPU_COSTS_MAX];
	size_t count = npu_costs_read(costs);
	uint64_t sum = 0;

	for (enum npu_path path = 0; path < NPU_PATH_COUNT; path++)
		bytes[path] = (struct npu_figure){
			npu_path_names[path], npu_worker_bytes(worker, path)};
	print("npu-stats", bytes, NPU_PATH_COUNT);
	for (size_t i = 0; i < count; i++)
		sum += costs[i].value;
	if (atomic_exchange(&sum_printed, sum) != sum)
		print("npu-costs", costs, count);
}

/* SPDX-License-Identifier: BSD-2-Clause OR GPL-2.0-only */
#include "coll/plan.h"
#include <stdlib.h>

static int compare_ranks(const void *a, const void *b, void *hosts)
{
	uint32_t left = *(const uint32_t *) a, right = *(const uint32_t *) b;
	const uint64_t *host = hosts;

	if (host[left] != host[right])
		return host[left] < host[right] ? -1 : 1;
	return left < right ? -1 : left > right;
}

int npu_layout_init(struct npu_layout *layout, uint32_t count, uint32_t rank,
		    const uint64_t *hosts)
{
	uint32_t *by_host = calloc(4 * (size_t) count + 1, sizeof(*by_host));

	if (!by_host)
		return -FI_ENOMEM;
	*layout = (struct npu_layout){.count = count,
				      .rank = rank,
				      .by_host = by_host,
				      .position = by_host + count,
				      .host = by_host + 2 * (size_t) count,
				      .starts = by_host + 3 * (size_t) count};
	for (uint32_t i = 0; i < count; i++)
		by_host[i] = i;
	qsort_r(by_host, count, sizeof(*by_host), compare_ranks,
		(void *) hosts);
	for (uint32_t i = 0; i < count; i++) {
		if (!i || hosts[by_host[i]] != hosts[by_host[i - 1]])
			layout->starts[layout->host_count++] = i;
		layout->position[by_host[i]] = i;
		layout->host[by_host[i]] = layout->host_count - 1;
	}
	layout->starts[layout->host_count] = count;
	if (layout->host_count == 1 || layout->host_count == count)
		npu_layout_destroy(layout);
	return 0;
}

void npu_layout_destroy(struct npu_layout *layout)
{
	free(layout->by_host);
	layout->by_host = layout->position = layout->host = layout->starts =
		NULL;
}

/* SPDX-License-Identifier: BSD-2-Clause OR GPL-2.0-only */
#include "util/copy.h"
#include "support/check.h"

#define LEN_MAX (512 * KIB)
#define MARGIN	64

TestSuite(copy, .fini = check_no_leaks);

static void check_copy(char *to, char *from, size_t len)
{
	size_t lead = random_below(MARGIN);

	note("%zu bytes", len);
	from = fill(from + random_below(MARGIN), len, len);
	memset(to, 0, lead + len + MARGIN);
	npu_copy(to + lead, from, len);
	check_zero(to, lead);
	check_pattern(to + lead, len, len);
	check_zero(to + lead + len, MARGIN);
}

Test(copy, moves_exactly_the_bytes_of_any_length)
{
	char *to = scratch(LEN_MAX + 3 * MARGIN);
	char *from = scratch(LEN_MAX + 2 * MARGIN);

	for (size_t len = 0; len < 128; len++)
		check_copy(to, from, len);
	for (size_t edge = 128; edge <= LEN_MAX; edge *= 2) {
		for (size_t len = edge - 1; len <= edge + 1; len++)
			check_copy(to, from, len);
		check_copy(to, from, random_below(edge));
	}
}

/* SPDX-License-Identifier: BSD-2-Clause OR GPL-2.0-only */
/* That the benchmark's checks notice a library which moves no data, or the
 * wrong data. */
#include "bench/pair.h"
#include "bench/payload.h"
#include "bench/workload.h"
#include <criterion/criterion.h>
#include <stdalign.h>
#include <string.h>

Test(bench_checks, any_wrong_byte_is_noticed)
{
	char buf[40];

	for (size_t len = 1; len <= sizeof(buf); len++) {
		payload_fill(buf, len, len);
		cr_assert(payload_matches(buf, len, len));
		for (size_t at = 0; at < len; at++) {
			buf[at] ^= 1;
			cr_assert_not(payload_matches(buf, len, len));
			buf[at] ^= 1;
		}
	}
}

Test(bench_checks, stale_or_shifted_data_is_noticed)
{
	char buf[64];

	payload_fill(buf, sizeof(buf), 1);
	cr_assert_not(payload_matches(buf, sizeof(buf), 2));
	cr_assert_not(payload_matches(buf + 8, 8, 1));
}

Test(bench_checks, the_warm_up_alone_passes_no_check)
{
	alignas(8) char memory[2][2][8192];
	struct lane lanes[2];
	struct row row;

	for (row.workload = workloads; row.workload->name; row.workload++) {
		row.size = row.workload->one_unit ? row.workload->unit : 8192;
		for (pair_rank = 0; pair_rank < 2; pair_rank++) {
			lanes[pair_rank] = (struct lane){
				.row = &row,
				.out = memory[pair_rank][0],
				.in = memory[pair_rank][1],
				.window = 1,
			};
			row.workload->fill(&lanes[pair_rank]);
		}
		pair_rank = row.workload->receivers >> 1;
		memcpy(lanes[pair_rank].in, lanes[!pair_rank].out, row.size);
		cr_assert(row.workload->check(&lanes[pair_rank], 1), "%s",
			  row.workload->name);
		row.workload->reset(&lanes[pair_rank]);
		cr_assert_not(row.workload->check(&lanes[pair_rank], 1), "%s",
			      row.workload->name);
	}
}

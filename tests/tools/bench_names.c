/* SPDX-License-Identifier: BSD-2-Clause OR GPL-2.0-only */
/* How the benchmark reads the names of rows and contestants. */
#include "bench/contestant.h"
#include "bench/rows.h"
#include "tool.h"
#include <criterion/criterion.h>
#include <criterion/redirect.h>
#include <rdma/fabric.h>

static struct row_list list;

TestSuite(bench_names, .init = cr_redirect_stderr);

Test(bench_names, spellings_of_one_row_give_one_row)
{
	cr_assert(rows_add(&list, "tag-stream/1048576/cold/heap"));
	cr_assert(rows_add(&list, "tag-stream/1024K/heap/cold"));
	cr_assert_eq(list.count, 1);
	cr_assert_str_eq(list.rows[0].name, "tag-stream/1m/heap/cold");
	cr_assert_eq(list.rows[0].size, 1 << 20);
	cr_assert_eq(list.rows[0].flags, ROW_HEAP | ROW_COLD);
}

Test(bench_names, all_doubles_from_8_bytes_to_4_mib)
{
	cr_assert(rows_add(&list, "put/all/heap"));
	cr_assert_eq(list.count, 20);
	cr_assert_str_eq(list.rows[0].name, "put/8/heap");
	cr_assert_str_eq(list.rows[19].name, "put/4m/heap");
}

Test(bench_names, a_pattern_picks_from_the_sets)
{
	cr_assert(rows_add(&list, "*/8/heap"));
	cr_assert_eq(list.count, 3);
	cr_assert_str_eq(list.rows[2].name, "fetch-add/8/heap");
}

Test(bench_names, the_set_of_threads_has_both_threading_levels)
{
	cr_assert(rows_add(&list, "threads"));
	cr_assert(rows_add(&list, "put/8/safe/threads/heap"));
	cr_assert_eq(list.count, 4);
	cr_assert_eq(list.rows[0].flags, ROW_THREADS);
	cr_assert_str_eq(list.rows[3].name, "put/8/heap/threads/safe");
}

Test(bench_names, wrong_rows_are_refused)
{
	static const char *const wrong[] = {
		"",
		"put",
		"put/",
		"put/0",
		"put/k",
		"put/-8",
		"put/65m",
		"put/8/",
		"put/8/cold",
		"put/8/safe",
		"get/8/threads",
		"put/8/threads/one-core",
		"tag-stream/8/cold/threads",
		"fetch-add/16",
		"fetch-add/all",
		"fetch-add/grid",
		"put/8/fresh/threads",
		"sum-double/12",
		"jump/8",
		"jump*",
		"put/99999999999999999999",
	};

	for (size_t i = 0; i < count_of(wrong); i++)
		cr_expect_not(rows_add(&list, wrong[i]), "%s", wrong[i]);
	cr_assert_eq(list.count, 0);
}

Test(bench_names, a_contestant_takes_settings)
{
	struct contestant one;

	cr_assert(contestant_parse(
		&one, "tcp;ofi_rxm+idle=255+env:A=b=c d+safe+posted=7"));
	cr_assert_str_eq(one.settings.provider, "tcp;ofi_rxm");
	cr_assert(one.settings.thread_safe && !one.settings.delivery);
	cr_assert(one.idle_count == 255 && one.parked_count == 7);
	cr_assert_str_eq(one.env[0].name, "A");
	cr_assert_str_eq(one.env[0].value, "b=c d");
	cr_assert_not(one.optional);
}

Test(bench_names, wrong_contestants_are_refused)
{
	static const char *const wrong[] = {
		"",
		"+safe",
		"npu+",
		"npu+fast",
		"npu+idle=",
		"npu+idle=-1",
		"npu+idle=5000",
		"npu+env:A",
		"npu+env:=b",
		"shm+device",
		"npu+unregistered+register",
		"npu+window+unregistered",
	};
	struct contestant one;

	for (size_t i = 0; i < count_of(wrong); i++)
		cr_expect_not(contestant_parse(&one, wrong[i]), "%s", wrong[i]);
}

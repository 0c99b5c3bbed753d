/* SPDX-License-Identifier: BSD-2-Clause OR GPL-2.0-only */
/* Whichever vendor call fails, there is an error or a fallback and no harm. */
#include "ascend/transfer.h"
#include <stdio.h>
#include <sys/mman.h>

#define LEN	      (EAGER_SIZE + 64)
#define ROW	      KIB
#define ROWS	      4
#define FUNCTIONS_MAX 512
/* Past this many calls of one function, ever fewer of them are tried. */
#define DENSE_CALLS 8

#define D MEMORY_DEVICE
#define H MEMORY_HEAP

static const struct transfer script[] = {
	{VERB_PUT, {D, D}, true, LEN, {0, 0}},
	{VERB_GET, {H, D}, true, LEN, {1, 3}},
	{VERB_SEND, {D, D}, true, LEN, {0, 0}},
	{VERB_SEND, {D, D}, true, 8, {0, 0}},
	{VERB_ATOMIC, {D, D}, true, 8, {0, 0}},
	{VERB_PUT, {D, H}, true, LEN, {1, 0}},
	{VERB_TAGGED, {H, D}, false, LEN, {0, 1}},
	{VERB_TAGGED, {D, D}, false, LEN, {0, 0}},
};

static struct {
	int rank;
	const char *function;
	uint64_t nth;
} fault;

/* What a run without a fault finds, by rank. The ranks write it. */
static struct census {
	char name[64];
	uint64_t calls;
} (*census)[FUNCTIONS_MAX];

SUITE(each_call);

/* Returns how many transfers failed. */
static unsigned int run_script(struct buffer **buffers)
{
	unsigned int failed = 0;
	struct buffer *buffer;

	for (size_t i = 0; i < LENGTH(script); i++) {
		buffer = buffers[script[i].memory[side.rank]];
		buffer_deregister(buffers[buffer->memory == D ? H : D]);
		transfer_prepare(&script[i], buffer);
		failed += transfer_run(&script[i], buffer) != 0;
	}
	return failed;
}

static void take_census(void)
{
	struct census *entry = census[side.rank];
	const char *name;

	for (size_t i = 0; (name = SIM(npu_sim_function_name)(i)); i++) {
		check(i < FUNCTIONS_MAX - 1);
		snprintf(entry[i].name, sizeof(entry[i].name), "%s", name);
		entry[i].calls = SIM(npu_sim_calls)(name);
	}
}

/* A port's calls, less those that carry data. */
static bool sets_up_a_port(const char *function)
{
	return (!strncmp(function, "Ra", 2) || !strncmp(function, "Tsd", 3)) &&
	       !strstr(function, "SendWr") && !strstr(function, "PollCq") &&
	       !strstr(function, "UpdateCi") && !strstr(function, "QpQuery");
}

static void expect_a_reason_if_staged(void)
{
	struct stats stats = side_disconnect();
	int reasons = log_count("staged through the host");

	reasons += (int) channel_swap(side.other, reasons);
	check(reasons || stats.hccp + stats.udma >= 2 * LEN);
}

static void arm(void)
{
	SIM(npu_sim_reset_counts)();
	if (fault.function && fault.rank == side.rank)
		SIM(npu_sim_fail_call)(fault.function, fault.nth, 0);
}

static void run_rank(void)
{
	bool in_set_up = fault.function && sets_up_a_port(fault.function);
	struct buffer *buffers[] = {
		[H] = buffer_new(H, LEN + TRANSFER_SLACK),
		[D] = buffer_new(D, LEN + TRANSFER_SLACK),
	};
	bool opened;

	arm();
	/* The first sight of its memory opens the device. */
	opened = !side_open_domain() && !buffer_register(buffers[D], 0);
	buffer_deregister(buffers[D]);
	if (!channel_swap(side.other, opened) || !opened) {
		check(fault.function);
		return;
	}
	side_connect(OPTS(0));
	/* One fault costs one transfer at the most. */
	check(run_script(buffers) <= (fault.function && !in_set_up));
	if (in_set_up)
		expect_a_reason_if_staged();
	side_close();
	if (!fault.function)
		take_census();
}

/* Rank 0 writes every other row of its buffer to consecutive ones. Returns
 * whether that worked. */
static bool put_rows(struct buffer *buffer, uint64_t key)
{
	struct fi_cq_err_entry entry = {0};
	struct iovec iov[ROWS];
	void *desc[ROWS];

	for (size_t i = 0; !side.rank && i < ROWS; i++) {
		iov[i] = (struct iovec){buffer->addr + 2 * i * ROW, ROW};
		desc[i] = buffer->desc;
		buffer_fill(buffer, 2 * i * ROW, ROW, key + i);
	}
	if (!side.rank)
		entry.err =
			(int) -retry(fi_writev(side.node->ep, iov, desc, ROWS,
					       side.node->peer, 0, key, NULL));
	if (!side.rank && !entry.err)
		wait_until(poll_entry(side.node->tx_cq, &entry, NULL));
	if (channel_swap(side.other, (uint64_t) entry.err) || entry.err)
		return false;
	for (size_t i = 0; side.rank && i < ROWS; i++)
		buffer_check(buffer, i * ROW, ROW, key + i);
	return true;
}

/* A batch, a signal both ways and a pinned pool, once the ranks have met. */
static void run_warm_rank(void)
{
	static const struct transfer words[] = {
		{VERB_PUT, {H, D}, true, 8, {0, 0}},
		{VERB_GET, {H, D}, true, 8, {0, 0}},
	};
	struct buffer pool = {.memory = H, .len = ROWS * ROW}, *data, *word;
	unsigned int failed;

	check_ok(side_open_domain());
	side_connect(OPTS(0));
	data = buffer_share(D, 2 * pool.len, 1);
	word = buffer_new(side.rank ? D : H, 4 * KIB);
	transfer_prepare(words, word);
	check_ok(SIM(aclrtMallocHost)((void **) &pool.addr, pool.len));
	check_ok(buffer_register(&pool, 2));
	check(put_rows(data, 1));
	check_ok(transfer_run(words, word));
	buffer_fill(data, 0, data->len, 0);
	arm();
	side_barrier();
	failed = !put_rows(data, 1);
	for (size_t i = 0; i < LENGTH(words); i++)
		failed += transfer_run(&words[i], word) != 0;
	failed += !put_rows(side.rank ? &pool : data, 2);
	check(failed <= (fault.function != NULL));
	buffer_deregister(&pool);
	if (!fault.function)
		take_census();
	SIM(npu_sim_fail_call)(NULL, 0, 0);
	check_ok(SIM(aclrtFreeHost)(pool.addr));
}

/* Returns how many of the faults happened. */
static uint64_t fail_function(const struct rig *rig, void (*body)(void),
			      const struct census *entry)
{
	static char variant[128];
	uint64_t injected = 0;

	fault.function = entry->name;
	for (fault.nth = 1; fault.nth <= entry->calls;
	     fault.nth += fault.nth < DENSE_CALLS ? 1 : fault.nth / 2) {
		snprintf(variant, sizeof(variant), "call %llu of %s in rank %d",
			 (unsigned long long) fault.nth, entry->name,
			 fault.rank);
		note_variant(variant);
		injected += rig_run(rig, body);
	}
	return injected;
}

/* The body calls more than so many functions in that rank. */
static void fail_each(const struct rig *rig, void (*body)(void), int rank,
		      unsigned int functions)
{
	unsigned int tried = 0, failed = 0;

	census = mmap(NULL, 2 * sizeof(*census), PROT_READ | PROT_WRITE,
		      MAP_SHARED | MAP_ANONYMOUS, -1, 0);
	check(census != MAP_FAILED);
	check_eq(rig_run(rig, body), 0);
	fault.rank = rank;
	for (const struct census *at = census[rank]; *at->name; at++) {
		tried += at->calls > 0;
		failed += fail_function(rig, body, at) > 0;
	}
	/* Timing decides whether a few, such as a wait, are called at all. */
	check(tried > functions && failed + 3 >= tried);
}

#define EACH_CALL(name, ...)                                      \
	Test(each_call, name##_at_the_initiator)                  \
	{                                                         \
		fail_each(RIG(__VA_ARGS__), run_rank, 0, 10);     \
	}                                                         \
	Test(each_call, name##_at_the_target)                     \
	{                                                         \
		fail_each(RIG(__VA_ARGS__), run_rank, 1, 10);     \
	}                                                         \
	Test(each_call, name##_once_warm)                         \
	{                                                         \
		fail_each(RIG(__VA_ARGS__), run_warm_rank, 0, 4); \
	}

EACH_CALL(sdma, PROFILE_A3)
EACH_CALL(hccp, PROFILE_A2, .apart = true, .env = "FI_NPU_ENABLE=hccp")

EACH_CALL(udma, PROFILE_950, .apart = true, .env = "FI_NPU_ENABLE=udma")

Test(each_call, borrowed_hccp_at_the_initiator)
{
	fail_each(RIG(PROFILE_A2, .apart = true,
		      .env = "FI_NPU_ENABLE=hccp NPU_SIM_HCCL=1"),
		  run_rank, 0, 10);
}

Test(each_call, hccp_at_the_owner_of_a_pool)
{
	fail_each(RIG(PROFILE_A2, .apart = true, .env = "FI_NPU_ENABLE=hccp"),
		  run_warm_rank, 1, 4);
}

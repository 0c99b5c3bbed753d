/* SPDX-License-Identifier: BSD-2-Clause OR GPL-2.0-only */
/* The engines for the NPU's own ports, between two servers. */
#include "ascend/transfer.h"
#include <glob.h>
#include <limits.h>
#include <npu_sim_hccp.h>
#include <pthread.h>
#include <stdio.h>
#include <sys/stat.h>
#include <unistd.h>

#define LEN	    MIB
#define KEY	    7
#define BOUNCE_SIZE (4 * KIB)

#define HCCP	    .apart = true, .engine = "hccp", .share = port_share
#define UDMA	    .apart = true, .engine = "udma", .share = port_share
#define BOTH	    "FI_NPU_ENABLE=hccp,udma"
#define BESIDE_HCCL BOTH " NPU_SIM_HCCL=1"

SUITE(ports);

static size_t port_share(const struct rig *rig, const struct transfer *transfer)
{
	bool here = transfer->memory[0] == MEMORY_DEVICE,
	     there = transfer->memory[1] == MEMORY_DEVICE;

	if (transfer->verb == VERB_ATOMIC)
		return 0;
	if (transfer_is_message(transfer))
		return here && there && transfer->len > EAGER_SIZE ?
			       transfer->len :
			       0;
	if (!here)
		return there && transfer->len <= BOUNCE_SIZE ? transfer->len :
							       0;
	if (transfer->memory[1] == MEMORY_HEAP && !rig->keeps_pages)
		return 0;
	return there || rig_maps_any_page(rig) ? transfer->len : 0;
}

MATRIX(ports, hccp, PROFILE_A2, HCCP, .env = BOTH, .keeps_pages = true)
MATRIX(ports, hccp_borrowed, PROFILE_A3, HCCP, .env = BESIDE_HCCL)
MATRIX(ports, hccp_old_spelling, PROFILE_OLD_RELEASE, HCCP, .env = BOTH)
MATRIX(ports, udma, PROFILE_950, UDMA, .env = BOTH, .keeps_pages = true)
MATRIX(ports, udma_old_spelling_and_borrowed, PROFILE_OLD_RELEASE, UDMA,
       .env = BESIDE_HCCL " NPU_SIM_SOC=950")

static uint64_t port_bytes(struct stats stats)
{
	return stats.hccp + stats.udma;
}

static void put_once(void)
{
	const struct transfer put = {
		VERB_PUT, {MEMORY_DEVICE, MEMORY_DEVICE}, true, LEN, {0, 0}};
	struct buffer *buffer = buffer_new(MEMORY_DEVICE, LEN + TRANSFER_SLACK);

	transfer_prepare(&put, buffer);
	check_ok(transfer_run(&put, buffer));
}

#define ON_EACH_PORT(name)                                              \
	RIG_TEST(ports, name##_on_hccp, PROFILE_A2, HCCP, .env = BOTH)  \
	{                                                               \
		name(FI_NPU_REACH_ROCE);                                \
	}                                                               \
	RIG_TEST(ports, name##_on_borrowed_hccp, PROFILE_A2, HCCP,      \
		 .env = BESIDE_HCCL)                                    \
	{                                                               \
		name(FI_NPU_REACH_ROCE);                                \
	}                                                               \
	RIG_TEST(ports, name##_on_udma, PROFILE_950, UDMA, .env = BOTH) \
	{                                                               \
		name(FI_NPU_REACH_UDMA);                                \
	}

static void reach_names_the_port(uint64_t reach)
{
	check_eq(side_reach(), reach);
}
ON_EACH_PORT(reach_names_the_port)

static void many_puts_need_no_target(uint64_t reach)
{
	struct buffer *buffer = buffer_share(MEMORY_DEVICE, LEN, KEY);
	const size_t piece = KIB;

	buffer_fill(buffer, 0, LEN, !side.rank);
	side_barrier();
	if (side.rank)
		drive_nothing();
	for (size_t at = 0; !side.rank && at < LEN; at += piece)
		post(buffer_put(buffer, at, piece, KEY));
	for (size_t at = 0; !side.rank && at < LEN; at += piece)
		expect_done(side.node->tx_cq, buffer);
	side_barrier();
	buffer_check(buffer, 0, LEN, 1);
	check_eq(port_bytes(side_disconnect()), LEN);
}
ON_EACH_PORT(many_puts_need_no_target)

struct half {
	pthread_t thread;
	struct node *node;
	struct buffer *buffer;
	size_t start;
};

static void *put_half(void *arg)
{
	const struct half *half = arg;
	const size_t piece = 4 * KIB, end = half->start + LEN / 2;
	struct node *node = half->node;

	node_drive(node, true);
	for (size_t at = half->start; at < end; at += piece)
		post(fi_write(node->ep, half->buffer->addr + at, piece,
			      half->buffer->desc, node->peer, at, KEY, NULL));
	for (size_t at = half->start; at < end; at += piece)
		expect_done(node->tx_cq, NULL);
	return NULL;
}

static void two_threads_put_on_two_endpoints(uint64_t reach)
{
	struct buffer *buffer = buffer_share(MEMORY_DEVICE, LEN, KEY);
	struct node *second = node_open_info(fi_dupinfo(side.home.info),
					     OPTS(.domain_of = &side.home));
	struct half halves[2] = {
		{.node = side.node, .buffer = buffer},
		{.node = second, .buffer = buffer, .start = LEN / 2}};

	check_eq(side.home.info->domain_attr->threading, FI_THREAD_SAFE);
	node_connect(second, side.other);
	buffer_fill(buffer, 0, LEN, !side.rank);
	side_barrier();
	drive_nothing();
	for (size_t i = 0; !side.rank && i < 2; i++)
		check_ok(pthread_create(&halves[i].thread, NULL, put_half,
					&halves[i]));
	for (size_t i = 0; !side.rank && i < 2; i++)
		check_ok(pthread_join(halves[i].thread, NULL));
	side_barrier();
	buffer_check(buffer, 0, LEN, 1);
	check_eq(port_bytes(node_close(second)), side.rank ? 0 : LEN / 2);
	check_eq(port_bytes(side_disconnect()), LEN / 2);
}
ON_EACH_PORT(two_threads_put_on_two_endpoints)

RIG_TEST(ports, give_up_after_the_timeout, PROFILE_950, UDMA,
	 .env = BOTH " FI_NPU_TIMEOUT=2")
{
	struct buffer *buffer = buffer_share(MEMORY_DEVICE, LEN, KEY);

	if (side.rank)
		return;
	check_ok(buffer_put_now(buffer, LEN, KEY));
	/* On a very slow machine, the set-up itself may time out. */
	if (log_count("in time"))
		return;
	SIM(npu_sim_hold_network)(true);
	check_eq(buffer_put_now(buffer, LEN, KEY), FI_ETIMEDOUT);
	check(log_count("FI_NPU_TIMEOUT"));
	SIM(npu_sim_hold_network)(false);
}

RIG_TEST(ports, connect_after_a_long_pause_in_progress, PROFILE_A2, HCCP,
	 .env = BOTH " FI_NPU_TIMEOUT=8")
{
	struct buffer *buffer = buffer_share(MEMORY_DEVICE, LEN, KEY);

	if (!side.rank) {
		drive_nothing();
		post(buffer_put(buffer, 0, LEN, KEY));
		wait_until((fi_cq_read(side.node->tx_cq, NULL, 0),
			    SIM(npu_sim_calls)("RaSocketBatchConnect")));
		sleep_ms(8500);
		node_drive(side.node, true);
		expect_done(side.node->tx_cq, buffer);
	}
	side_barrier();
	check_eq(side_disconnect().hccp, LEN);
}

static void a_failure_in_flight_is_reported(uint64_t reach)
{
	struct buffer *buffer = buffer_share(MEMORY_DEVICE, LEN, KEY);

	if (side.rank)
		return;
	check_ok(buffer_put_now(buffer, LEN, KEY));
	SIM(npu_sim_fail_copy)(1, 0);
	check(buffer_put_now(buffer, LEN, KEY) != 0);
	check_eq(SIM(npu_sim_injected)(), 1);
	check_ok(buffer_put_now(buffer, LEN, KEY));
}
ON_EACH_PORT(a_failure_in_flight_is_reported)

static void a_key_may_close_and_come_back(uint64_t reach)
{
	struct buffer *old = buffer_share(MEMORY_DEVICE, LEN, KEY), *new;

	buffer_fill(old, 0, LEN, 1);
	side_barrier();
	if (!side.rank)
		check_ok(buffer_put_now(old, LEN, KEY));
	side_barrier();
	buffer_deregister(old);
	new = buffer_share(MEMORY_DEVICE, LEN, KEY);
	if (!side.rank) {
		buffer_fill(new, 0, LEN, 2);
		check_ok(buffer_put_now(new, LEN, KEY));
	}
	side_barrier();
	buffer_check(old, 0, LEN, 1);
	buffer_check(new, 0, LEN, 2);
	buffer_deregister(new);
	side_barrier();
	if (!side.rank)
		check_eq(buffer_put_now(old, LEN, KEY), FI_ENOKEY);
	side_barrier();
	buffer_check(new, 0, LEN, 2);
}
ON_EACH_PORT(a_key_may_close_and_come_back)

RIG_TEST(ports, are_off_unless_asked_for, PROFILE_A2, .apart = true)
{
	check_eq(side_reach(), 0);
	put_once();
	check_eq(port_bytes(side_disconnect()), 0);
	check_eq(SIM(npu_sim_calls)("TsdOpen"), 0);
}

RIG_TEST(ports, leave_to_sdma_what_it_reaches, PROFILE_A2, .env = BOTH)
{
	put_once();
	check_eq(side_disconnect().sdma, LEN);
}

RIG_TEST(ports, join_two_meshes_of_one_server, PROFILE_A2,
	 .env = BOTH " NPU_SIM_PHYSICAL_IDS=0,7,8,1,2,3,4,5")
{
	put_once();
	check_eq(side_disconnect().hccp, LEN);
}

static void expect_staging(const char *reason)
{
	put_once();
	check_eq(side_reach(), 0);
	check_eq(port_bytes(side_disconnect()), 0);
	/* The target's port is the first that is needed. */
	check_eq(log_count(reason), side.rank);
}

RIG_TEST(ports, need_queues_that_the_host_can_post_to, PROFILE_A2,
	 .apart = true, .env = BOTH " NPU_SIM_LITE=0")
{
	expect_staging("does not let the host post");
}

RIG_TEST(ports, need_firmware_that_keeps_registrations_apart, PROFILE_A2,
	 .apart = true, .env = BOTH " NPU_SIM_MERGE_MR=1")
{
	expect_staging("merges registrations");
}

RIG_TEST(ports, need_the_eid_that_was_asked_for, PROFILE_950, .apart = true,
	 .env = BOTH " FI_NPU_UDMA_EID=99")
{
	expect_staging("FI_NPU_UDMA_EID is 99");
}

/* A CANN folder in which library is missing, or is the file stand_in. */
static void run_without(const char *library, const char *stand_in,
			enum profile profile, void (*body)(void))
{
	char home[] = "/tmp/npu.XXXXXX", path[PATH_MAX], env[PATH_MAX];
	glob_t files;

	check(mkdtemp(home));
	snprintf(path, sizeof(path), "%s/lib64", home);
	check_ok(mkdir(path, 0700));
	check_ok(glob(BUILDDIR "/sim/home/lib64/*.so", 0, NULL, &files));
	for (char **file = files.gl_pathv; *file; file++) {
		const char *name = strrchr(*file, '/') + 1;
		const char *target = strcmp(name, library) ? *file : stand_in;

		snprintf(path, sizeof(path), "%s/lib64/%s", home, name);
		check(!target || !symlink(target, path));
	}
	snprintf(env, sizeof(env), BOTH " ASCEND_HOME_PATH=%s", home);
	rig_run(RIG(profile, .apart = true, .env = env), body);
	for (char **file = files.gl_pathv; *file; file++) {
		snprintf(path, sizeof(path), "%s/lib64%s", home,
			 strrchr(*file, '/'));
		unlink(path);
	}
	globfree(&files);
	snprintf(path, sizeof(path), "%s/lib64", home);
	check_ok(rmdir(path) || rmdir(home));
}

static const char *missing;

static void name_what_is_missing(void)
{
	check_ok(side_open_domain());
	side_connect(OPTS(0));
	put_once();
	check_eq(port_bytes(side_disconnect()), 0);
	check(!side.rank || log_count(missing) > 0);
}

Test(ports, a_missing_library_is_named)
{
	missing = "libra.so";
	run_without(missing, NULL, PROFILE_950, name_what_is_missing);
}

static void put_by_the_port(void)
{
	check_ok(side_open_domain());
	side_connect(OPTS(0));
	put_once();
	check_eq(port_bytes(side_disconnect()), LEN);
}

Test(ports, udma_needs_no_library_of_hccl)
{
	run_without("libhccl_v2.so", NULL, PROFILE_950, put_by_the_port);
}

Test(ports, a_missing_symbol_is_named)
{
	missing = "TsdOpen";
	run_without("libtsdclient.so", BUILDDIR "/sim/home/lib64/libhccl.so",
		    PROFILE_A2, name_what_is_missing);
}

RIG_TEST(ports, are_not_used_if_only_one_side_has_them, PROFILE_950,
	 .apart = true, .env_of = {BOTH})
{
	put_once();
	check_eq(side_reach(), 0);
	check_eq(port_bytes(side_disconnect()), 0);
}

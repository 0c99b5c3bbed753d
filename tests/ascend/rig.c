/* SPDX-License-Identifier: BSD-2-Clause OR GPL-2.0-only */
#include "ascend/rig.h"
#include <stdio.h>
#include <sys/socket.h>
#include <sys/utsname.h>
#include <unistd.h>

#define FOLDER "/tmp/npu.XXXXXX"

struct side side;

struct start {
	const struct rig *rig;
	void (*body)(void);
	int rank;
	int fds[2];
	char folders[2][sizeof(FOLDER)];
};

static void set_variables(const char *words)
{
	char *copy = strdup(words ? words : ""), *rest = copy, *name;

	check(copy);
	for (char *word; (word = strsep(&rest, " "));) {
		name = strsep(&word, "=");
		if (*name)
			check_ok(setenv(name, word, 1));
	}
	free(copy);
}

/* A peer whose Unix socket cannot be found is treated as on another host. */
static void set_environment(const struct start *start)
{
	const struct rig *rig = start->rig;

	emulator_select(rig->profile);
	set_variables("FI_NPU_DISABLE=verbs,roce");
	if (rig->apart) {
		check_ok(setenv("NPU_SIM_SERVER", start->rank ? "1" : "0", 1));
		check_ok(setenv("FI_NPU_SOCKET_DIR",
				start->folders[start->rank], 1));
	}
	set_variables(rig->env);
	set_variables(rig->env_of[start->rank]);
}

void side_close_home(void)
{
	if (side.home.domain)
		check_ok(fi_close(&side.home.domain->fid));
	if (side.home.fabric)
		check_ok(fi_close(&side.home.fabric->fid));
	fi_freeinfo(side.home.info);
	side.home = (struct node){0};
}

void side_close(void)
{
	side_barrier();
	nodes_close();
	buffers_free();
	side_close_home();
	side.node = NULL;
}

void side_set_device(int index)
{
	check_ok(SIM(aclrtSetDevice)(index));
	check_ok(SIM(aclrtGetCurrentContext)(&side.context));
}

static void run_rank(struct channel *parent, void *arg)
{
	const struct start *start = arg;
	struct channel other = {.fd = start->fds[start->rank]};
	uint64_t injected;
	void *current;

	close(start->fds[!start->rank]);
	side = (struct side){
		.rig = start->rig, .rank = start->rank, .other = &other};
	set_environment(start);
	if (!side.rig->late) {
		check_ok(SIM(aclInit)(NULL));
		side_set_device(side.rank);
	}

	start->body();
	side_close();

	SIM(npu_sim_fail_call)(NULL, 0, 0);
	if (side.context) {
		check_ok(SIM(aclrtGetCurrentContext)(&current));
		check(current == side.context);
		check_eq(SIM(npu_sim_calls)("aclFinalize"), 0);
	}
	SIM(npu_sim_print_leaks)();
	check_eq(SIM(npu_sim_violations)(), side.violations);
	check_eq(SIM(npu_sim_leaks)(), 0);
	check_no_leaks();
	injected = SIM(npu_sim_injected)();
	/* The other rank may still be closing its imports of our memory. */
	side_barrier();
	channel_send(parent, &injected, sizeof(injected));
}

/* A blocking read: the ranks have time limits of their own. */
static uint64_t hear_from(struct channel *rank)
{
	uint64_t number = 0;

	if (read(rank->fd, &number, sizeof(number)) != sizeof(number))
		fprintf(stderr, "process %d ended early\n", rank->pid);
	return number;
}

uint64_t rig_run(const struct rig *rig, void (*body)(void))
{
	struct start start = {
		.rig = rig, .body = body, .folders = {FOLDER, FOLDER}};
	struct channel *ranks[2];
	uint64_t sum;

	start_libfabric();
	check_ok(socketpair(AF_UNIX, SOCK_STREAM, 0, start.fds));
	for (int rank = 0; rank < 2 && rig->apart; rank++)
		check(mkdtemp(start.folders[rank]));
	ranks[0] = child_start(run_rank, &start);
	start.rank = 1;
	ranks[1] = child_start(run_rank, &start);
	close(start.fds[0]);
	close(start.fds[1]);
	sum = hear_from(ranks[0]);
	sum += hear_from(ranks[1]);
	children_finish();
	for (int rank = 0; rank < 2 && rig->apart; rank++)
		check_ok(rmdir(start.folders[rank]));
	return sum;
}

bool rig_maps_any_page(const struct rig *rig)
{
	struct utsname system;

	check_ok(uname(&system));
	return rig->profile != PROFILE_OLD_RELEASE &&
	       strverscmp(system.release, "5.11") >= 0;
}

int side_open_home(struct fi_info *hints)
{
	struct node *home = &side.home;
	int ret;

	ret = fi_getinfo(API_VERSION, NULL, NULL, 0, hints, &home->info);
	fi_freeinfo(hints);
	if (!ret)
		ret = fi_fabric(home->info->fabric_attr, &home->fabric, NULL);
	if (!ret)
		ret = fi_domain(home->fabric, home->info, &home->domain, NULL);
	if (!ret)
		check_ok(fi_open_ops(&home->domain->fid, FI_NPU_DOMAIN_OPS, 0,
				     (void **) &home->npu, NULL));
	return ret;
}

int side_open_domain(void)
{
	struct fi_info *hints = hints_for(ALL_CAPS | side.rig->caps);

	if (side.rig->keeps_pages)
		hints->domain_attr->mr_mode = FI_MR_ALLOCATED;
	if (!side.rig->late)
		check(asprintf(&hints->domain_attr->name, "ascend%d",
			       side.rank) > 0);
	snprintf(side.home.forbidden, sizeof(side.home.forbidden), "%s",
		 side.rig->apart ? "ring,mte,cma" : "socket");
	return side_open_home(hints);
}

void side_connect(const struct node_opts *opts)
{
	struct node_opts at_home = *opts;

	if (side.node)
		side_disconnect();
	at_home.domain_of = &side.home;
	side.node = node_open_info(fi_dupinfo(side.home.info), &at_home);
	node_connect(side.node, side.other);
}

uint64_t side_reach(void)
{
	struct node *node = side.node;
	uint64_t engines;
	void *ptr;

	/* Any answer to this tells whether the two can share memory. */
	node->npu->peer_ptr(node->ep, node->peer, 0, 0, &ptr);
	check_ok(node->npu->reach(node->ep, node->peer, &engines));
	return engines;
}

uint64_t side_cost(const char *name)
{
	struct fi_npu_stat costs[64];
	size_t count = LENGTH(costs);

	check_ok(side.home.npu->costs(costs, &count));
	while (count--) {
		if (!strcmp(costs[count].name, name))
			return costs[count].value;
	}
	return 0;
}

struct stats side_disconnect(void)
{
	uint64_t numbers[sizeof(struct stats) / sizeof(uint64_t)];
	struct stats stats;

	side_barrier();
	stats = node_close(side.node);
	side.node = NULL;
	memcpy(numbers, &stats, sizeof(stats));
	for (size_t i = 0; i < LENGTH(numbers); i++)
		numbers[i] += channel_swap(side.other, numbers[i]);
	memcpy(&stats, numbers, sizeof(stats));
	return stats;
}

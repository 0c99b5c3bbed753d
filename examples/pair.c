/* SPDX-License-Identifier: BSD-2-Clause OR GPL-2.0-only */
#include "pair.h"
#include <poll.h>
#include <rdma/fi_cm.h>
#include <rdma/fi_errno.h>
#include <sched.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/socket.h>
#include <sys/wait.h>
#include <unistd.h>

static _Noreturn void fail(const char *what, const char *why)
{
	fprintf(stderr, "%s: %s\n", what, why);
	exit(EXIT_FAILURE);
}

void pair_check(ssize_t ret, const char *call)
{
	if (ret < 0)
		fail(call, fi_strerror((int) -ret));
}

void pair_expect(int holds, const char *condition)
{
	if (!holds)
		fail(condition, "does not hold");
}

/* Drives progress, and takes no completion. */
static void progress(struct pair *pair)
{
	fi_cq_read(pair->cq, NULL, 0);
	sched_yield();
}

int pair_retry(struct pair *pair, ssize_t ret, const char *call)
{
	if (ret != -FI_EAGAIN) {
		pair_check(ret, call);
		return 0;
	}
	progress(pair);
	return 1;
}

void pair_wait(struct pair *pair)
{
	struct fi_cq_err_entry error = {0};
	struct fi_cq_entry entry;
	ssize_t ret;

	while ((ret = fi_cq_read(pair->cq, &entry, 1)) == -FI_EAGAIN)
		sched_yield();
	if (ret == -FI_EAVAIL && fi_cq_readerr(pair->cq, &error, 0) == 1)
		ret = -error.err;
	pair_check(ret, "completion");
}

void pair_exchange(struct pair *pair, const void *mine, void *theirs,
		   size_t len)
{
	struct pollfd channel = {.fd = pair->channel, .events = POLLIN};

	if (send(pair->channel, mine, len, MSG_NOSIGNAL) != (ssize_t) len)
		fail("exchange", "the other process has gone");
	/* The peer's operations may need this side before it can answer. */
	while (poll(&channel, 1, 0) < 1)
		progress(pair);
	if (recv(pair->channel, theirs, len, MSG_WAITALL) != (ssize_t) len)
		fail("exchange", "the other process has gone");
}

void pair_barrier(struct pair *pair)
{
	char token = 0;

	pair_exchange(pair, &token, &token, sizeof(token));
}

static void find_provider(struct pair *pair, uint64_t caps)
{
	struct fi_info *hints = fi_allocinfo();

	EXPECT(hints != NULL);
	hints->caps = caps;
	hints->ep_attr->type = FI_EP_RDM;
	hints->tx_attr->op_flags = FI_DELIVERY_COMPLETE;
	/* The provider answers only when it is asked for by name. */
	hints->fabric_attr->prov_name = strdup("npu");
	if (fi_getinfo(FI_VERSION(1, 17), NULL, NULL, 0, hints, &pair->info))
		fail("no npu provider", "run this through \"fi_npu exec\"");
	fi_freeinfo(hints);
}

static void open_endpoint(struct pair *pair)
{
	struct fi_cq_attr cq_attr = {.format = FI_CQ_FORMAT_CONTEXT};
	struct fi_av_attr av_attr = {.type = FI_AV_TABLE};

	CHECK(fi_fabric(pair->info->fabric_attr, &pair->fabric, NULL));
	CHECK(fi_domain(pair->fabric, pair->info, &pair->domain, NULL));
	CHECK(fi_open_ops(&pair->domain->fid, FI_NPU_DOMAIN_OPS, 0,
			  (void **) &pair->npu, NULL));
	CHECK(fi_av_open(pair->domain, &av_attr, &pair->av, NULL));
	CHECK(fi_cq_open(pair->domain, &cq_attr, &pair->cq, NULL));
	CHECK(fi_endpoint(pair->domain, pair->info, &pair->ep, NULL));
	CHECK(fi_ep_bind(pair->ep, &pair->av->fid, 0));
	CHECK(fi_ep_bind(pair->ep, &pair->cq->fid, FI_TRANSMIT | FI_RECV));
	CHECK(fi_enable(pair->ep));
}

static void insert_peer(struct pair *pair)
{
	char mine[FI_NAME_MAX], theirs[FI_NAME_MAX];
	size_t len = sizeof(mine);

	CHECK(fi_getname(&pair->ep->fid, mine, &len));
	pair_exchange(pair, mine, theirs, len);
	EXPECT(fi_av_insert(pair->av, theirs, 1, &pair->peer, 0, NULL) == 1);
}

static void close_endpoint(struct pair *pair)
{
	CHECK(fi_close(&pair->ep->fid));
	CHECK(fi_close(&pair->cq->fid));
	CHECK(fi_close(&pair->av->fid));
	CHECK(fi_close(&pair->domain->fid));
	CHECK(fi_close(&pair->fabric->fid));
	fi_freeinfo(pair->info);
}

int pair_run(uint64_t caps, void (*body)(struct pair *pair))
{
	struct pair pair = {0};
	int channels[2], status;
	pid_t child;

	EXPECT(socketpair(AF_UNIX, SOCK_STREAM, 0, channels) == 0);
	child = fork();
	EXPECT(child >= 0);
	pair.rank = child == 0;
	pair.channel = channels[pair.rank];
	close(channels[!pair.rank]);

	find_provider(&pair, caps);
	open_endpoint(&pair);
	insert_peer(&pair);
	body(&pair);
	pair_barrier(&pair);
	close_endpoint(&pair);

	if (pair.rank == 1)
		exit(EXIT_SUCCESS);
	EXPECT(waitpid(child, &status, 0) == child);
	return status ? EXIT_FAILURE : EXIT_SUCCESS;
}

/* SPDX-License-Identifier: BSD-2-Clause OR GPL-2.0-only */
#include "job.h"
#include <limits.h>
#include <rdma/fi_cm.h>
#include <rdma/fi_errno.h>
#include <sched.h>
#include <signal.h>
#include <stdatomic.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <sys/prctl.h>
#include <sys/wait.h>
#include <unistd.h>

/* Shared by all ranks. Each writes its name, and then raises arrivals. */
static struct {
	atomic_uint arrivals;
	char names[JOB_MAX][FI_NAME_MAX];
} * launcher;

static _Noreturn void fail(const char *what, const char *why)
{
	fprintf(stderr, "%s: %s\n", what, why);
	exit(EXIT_FAILURE);
}

void job_check(ssize_t ret, const char *call)
{
	if (ret < 0)
		fail(call, fi_strerror((int) -ret));
}

void job_expect(int holds, const char *condition)
{
	if (!holds)
		fail(condition, "does not hold");
}

/* Drives progress, and takes no completion. */
static void progress(struct job *job)
{
	fi_cq_read(job->cq, NULL, 0);
	sched_yield();
}

int job_retry(struct job *job, ssize_t ret, const char *call)
{
	if (ret != -FI_EAGAIN) {
		job_check(ret, call);
		return 0;
	}
	progress(job);
	return 1;
}

void job_wait(struct job *job)
{
	struct fi_cq_err_entry error = {0};
	struct fi_cq_entry entry;
	ssize_t ret;

	while ((ret = fi_cq_read(job->cq, &entry, 1)) == -FI_EAGAIN)
		sched_yield();
	if (ret == -FI_EAVAIL && fi_cq_readerr(job->cq, &error, 0) == 1)
		ret = -error.err;
	job_check(ret, "completion");
}

void job_barrier(struct job *job)
{
	unsigned int round = launcher->arrivals++ / job->count;

	/* The others' operations may need this rank before they can come. */
	while (launcher->arrivals / job->count == round)
		progress(job);
}

struct fi_npu_window *job_window(struct job *job, size_t len, uint64_t flags)
{
	struct fi_npu_window_attr attr = {.size = sizeof(attr),
					  .group = job->addrs,
					  .count = job->count,
					  .len = len,
					  .flags = flags};
	struct fi_npu_window *window;

	if (job->npu->window_open(job->ep, &attr, JOB_TIMEOUT_MS, &window))
		fail("window_open", job->npu->window_error());
	return window;
}

/* The calling thread's device, if it has one, comes first in the list. */
static void find_domain(struct job *job, unsigned int place, uint64_t caps)
{
	struct fi_info *hints = fi_allocinfo(), *list, *info;

	EXPECT(hints != NULL);
	hints->caps = FI_RMA | caps;
	if (caps & FI_TRIGGER)
		hints->domain_attr->data_progress = FI_PROGRESS_AUTO;
	hints->ep_attr->type = FI_EP_RDM;
	hints->tx_attr->op_flags = FI_DELIVERY_COMPLETE;
	/* The provider answers only when it is asked for by name. */
	hints->fabric_attr->prov_name = strdup("npu");
	if (fi_getinfo(FI_VERSION(1, 17), NULL, NULL, 0, hints, &list))
		fail("no npu provider", "run this through \"fi_npu exec\"");
	info = list;
	for (unsigned int i = 0; i < place; i++)
		info = info->next ? info->next : list;
	job->info = fi_dupinfo(info);
	EXPECT(job->info != NULL);
	fi_freeinfo(list);
	fi_freeinfo(hints);
}

static void open_endpoint(struct job *job)
{
	struct fi_cq_attr cq_attr = {.format = FI_CQ_FORMAT_CONTEXT};
	struct fi_eq_attr eq_attr = {.wait_obj = FI_WAIT_UNSPEC};
	struct fi_av_attr av_attr = {.type = FI_AV_TABLE};

	CHECK(fi_fabric(job->info->fabric_attr, &job->fabric, NULL));
	CHECK(fi_eq_open(job->fabric, &eq_attr, &job->eq, NULL));
	CHECK(fi_domain(job->fabric, job->info, &job->domain, NULL));
	CHECK(fi_open_ops(&job->domain->fid, FI_NPU_DOMAIN_OPS, 0,
			  (void **) &job->npu, NULL));
	CHECK(fi_av_open(job->domain, &av_attr, &job->av, NULL));
	CHECK(fi_cq_open(job->domain, &cq_attr, &job->cq, NULL));
	CHECK(fi_endpoint(job->domain, job->info, &job->ep, NULL));
	CHECK(fi_ep_bind(job->ep, &job->av->fid, 0));
	CHECK(fi_ep_bind(job->ep, &job->cq->fid, FI_TRANSMIT | FI_RECV));
	CHECK(fi_ep_bind(job->ep, &job->eq->fid, 0));
	CHECK(fi_enable(job->ep));
}

static void insert_ranks(struct job *job)
{
	size_t len = FI_NAME_MAX;

	CHECK(fi_getname(&job->ep->fid, launcher->names[job->rank], &len));
	job_barrier(job);
	for (unsigned int rank = 0; rank < job->count; rank++)
		EXPECT(fi_av_insert(job->av, launcher->names[rank], 1,
				    &job->addrs[rank], 0, NULL) == 1);
}

/* Reads the other rank's address once it is all there. */
static void read_name(const char *path, char *name, size_t len)
{
	size_t got = 0;
	FILE *file;

	for (int ms = 0; got < len; ms++) {
		if (ms == JOB_TIMEOUT_MS)
			fail(path, "the other process has not come");
		usleep(1000);
		file = fopen(path, "r");
		if (file) {
			got = fread(name, 1, len, file);
			fclose(file);
		}
	}
	unlink(path);
}

void job_meet(struct job *job, unsigned int rank, const char *folder)
{
	char name[FI_NAME_MAX], path[PATH_MAX];
	size_t len = sizeof(name);
	FILE *file;

	*job = (struct job){.rank = rank, .count = 2};
	find_domain(job, 0, FI_MSG | FI_TRIGGER | FI_RMA_EVENT | FI_FENCE);
	open_endpoint(job);
	CHECK(fi_getname(&job->ep->fid, name, &len));
	/* An address admits whoever has it, so the folder should be private. */
	snprintf(path, sizeof(path), "%s/%u", folder, rank);
	file = fopen(path, "w");
	if (!file || fwrite(name, len, 1, file) != 1 || fclose(file))
		fail(path, "cannot be written");
	snprintf(path, sizeof(path), "%s/%u", folder, !rank);
	read_name(path, name, len);
	EXPECT(fi_av_insert(job->av, name, 1, &job->addrs[!rank], 0, NULL) ==
	       1);
}

void job_part(struct job *job)
{
	while (job_retry(job,
			 fi_inject(job->ep, NULL, 0, job->addrs[!job->rank]),
			 "fi_inject"))
		;
	COMPLETE(job, fi_recv(job->ep, NULL, 0, NULL, FI_ADDR_UNSPEC, NULL));
}

void job_close(struct job *job)
{
	CHECK(fi_close(&job->ep->fid));
	CHECK(fi_close(&job->cq->fid));
	CHECK(fi_close(&job->av->fid));
	CHECK(fi_close(&job->domain->fid));
	CHECK(fi_close(&job->eq->fid));
	CHECK(fi_close(&job->fabric->fid));
	fi_freeinfo(job->info);
}

static _Noreturn void run_rank(struct job *job, void (*body)(struct job *job))
{
	/* The parent ends at the first failure, and takes the others along. */
	prctl(PR_SET_PDEATHSIG, SIGKILL);
	find_domain(job, job->rank, FI_ATOMIC | FI_COLLECTIVE);
	open_endpoint(job);
	insert_ranks(job);
	body(job);
	job_barrier(job);
	job_close(job);
	exit(EXIT_SUCCESS);
}

int job_run(unsigned int count, void (*body)(struct job *job))
{
	int status = 0;
	pid_t pid;

	launcher = mmap(NULL, sizeof(*launcher), PROT_READ | PROT_WRITE,
			MAP_SHARED | MAP_ANONYMOUS, -1, 0);
	EXPECT(launcher != MAP_FAILED && count <= JOB_MAX);
	for (unsigned int rank = 0; rank < count; rank++) {
		pid = fork();
		EXPECT(pid >= 0);
		if (!pid)
			run_rank(&(struct job){.rank = rank, .count = count},
				 body);
	}
	while (!status && wait(&status) > 0)
		;
	return status ? EXIT_FAILURE : EXIT_SUCCESS;
}

/* SPDX-License-Identifier: BSD-2-Clause OR GPL-2.0-only */
/*
 * An all-reduce of floats in device memory. It needs NPUs, or the emulator:
 *
 *	ASCEND_HOME_PATH=sim/home fi_npu exec examples/allreduce
 */
#include "job.h"
#include <rdma/fi_cm.h>
#include <rdma/fi_collective.h>
#include <stdio.h>

#define RANKS 4
#define COUNT 262144

static float values[COUNT];

static float input(unsigned int rank, size_t index)
{
	return (float) ((rank + 1) * (index % 1000));
}

/* A group of all the addresses in the AV, in their order there. */
static struct fid_mc *join(struct job *job)
{
	struct fi_av_set_attr attr = {.flags = FI_UNIVERSE};
	struct fi_eq_entry entry;
	struct fid_av_set *set;
	struct fid_mc *group;
	uint32_t event;

	CHECK(fi_av_set(job->av, &attr, &set, NULL));
	CHECK(fi_join_collective(job->ep, FI_ADDR_NOTAVAIL, set, 0, &group,
				 NULL));
	CHECK(fi_eq_sread(job->eq, &event, &entry, sizeof(entry),
			  JOB_TIMEOUT_MS, 0));
	EXPECT(event == FI_JOIN_COMPLETE);
	CHECK(fi_close(&set->fid));
	return group;
}

static void run(struct job *job)
{
	fi_addr_t self = job->addrs[job->rank];
	struct fid_mc *group = join(job);
	struct fid_mr *mr;
	void *on_device;
	float sum;

	CHECK(job->npu->mem_alloc(job->domain, sizeof(values),
				  FI_NPU_MEM_DEVICE, &on_device));
	CHECK(fi_mr_reg(job->domain, on_device, sizeof(values),
			FI_COLLECTIVE | FI_REMOTE_READ | FI_REMOTE_WRITE, 0, 1,
			0, &mr, NULL));

	/* The CPU cannot touch device memory, but a put to itself can. */
	for (size_t i = 0; i < COUNT; i++)
		values[i] = input(job->rank, i);
	COMPLETE(job, fi_write(job->ep, values, sizeof(values), NULL, self, 0,
			       fi_mr_key(mr), NULL));

	COMPLETE(job, fi_allreduce(job->ep, on_device, COUNT, fi_mr_desc(mr),
				   on_device, fi_mr_desc(mr), fi_mc_addr(group),
				   FI_FLOAT, FI_SUM, 0, NULL));

	COMPLETE(job, fi_read(job->ep, values, sizeof(values), NULL, self, 0,
			      fi_mr_key(mr), NULL));
	for (size_t i = 0; i < COUNT; i++) {
		sum = 0;
		for (unsigned int rank = 0; rank < RANKS; rank++)
			sum += input(rank, i);
		EXPECT(values[i] == sum);
	}
	printf("rank %u on %s: %d sums: correct\n", job->rank,
	       job->info->domain_attr->name, COUNT);
	CHECK(fi_close(&group->fid));
	CHECK(fi_close(&mr->fid));
	CHECK(job->npu->mem_free(job->domain, on_device));
}

int main(void)
{
	return job_run(RANKS, run);
}

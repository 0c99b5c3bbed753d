/* SPDX-License-Identifier: BSD-2-Clause OR GPL-2.0-only */
/* What the verbs link and the RoCE engine assume of the host's NIC. */
#include "check/check.h"
#include "device/rdma.h"
#include <rdma/fi_rma.h>
#include <stdlib.h>
#include <sys/wait.h>
#include <unistd.h>

/* The matrix has key 0. */
#define OLD_KEY 1
#define NEW_KEY 2

static void describe_port(void)
{
	struct npu_options options;
	struct npu_device *host;
	struct npu_rdma *rdma;
	int ret;

	npu_options_define();
	MUST(npu_options_read, &options);
	MUST(npu_device_open, &options, "host", &host);
	ret = npu_rdma_get(&options, host, &rdma);
	if (ret == -FI_ENODEV)
		job_skip("there is no active RoCE v2 port to use");
	endpoint_check("choosing an RDMA port", ret);
	job_say("%s:%u, vendor %#x, MTU %u; ", rdma->context->device->name,
		rdma->gid.port_num, rdma->limits.vendor_id,
		npu_mtu_bytes(rdma->port.active_mtu));
	npu_rdma_put(rdma);
}

/* Returns the put's error. */
static int put(const struct block *block, uint64_t key, unsigned int seed)
{
	int err = 0;

	job_barrier();
	if (!job_rank) {
		block_fill(block, 0, COPY_LEN, seed);
		START(fi_write, endpoint.ep, block->addr, COPY_LEN,
		      fi_mr_desc(block->mr), 1, 0, key, NULL);
		err = endpoint_wait();
	}
	job_barrier();
	return err;
}

static void expect_put(const struct block *block, uint64_t key,
		       unsigned int seed, const char *when)
{
	int err = put(block, key, seed);

	if (err)
		job_fail("a put %s: %s", when, fi_strerror(err));
	if (!block_holds(block, 0, COPY_LEN, seed))
		job_fail("a put %s left wrong data", when);
}

static void try_closed_key(struct block *block)
{
	block_register(block, OLD_KEY);
	expect_put(block, OLD_KEY, 1, "from a registered buffer");
	MUST(fi_close, &block->mr->fid);
	block_register(block, NEW_KEY);
	expect_put(block, NEW_KEY, 2, "to memory that was registered again");
	if (job_rank == !!put(block, OLD_KEY, 3) ||
	    (job_rank && !block_holds(block, 0, COPY_LEN, 2)))
		job_fail("a put to a closed key was not refused");
	expect_put(block, NEW_KEY, 4, "after a refused one");
}

/* A store while the child lives is what would move a process off the pages of
 * the NIC's queues. */
static void try_fork(const struct block *block)
{
	int ends[2];
	pid_t child = pipe(ends) ? -1 : fork();
	char byte;

	if (child < 0)
		job_fail("cannot fork: %m");
	if (!child) {
		close(ends[1]);
		_exit(read(ends[0], &byte, 1) != 0);
	}
	block_fill(block, 0, COPY_LEN, 0);
	expect_put(block, NEW_KEY, 5, "after a fork");
	close(ends[0]);
	close(ends[1]);
	waitpid(child, NULL, 0);
}

static struct block allocate_block(void)
{
	void *addr;

	MUST(endpoint.npu->mem_alloc, endpoint.domain, BLOCK_LEN, 0, &addr);
	return (struct block){.memory = NPU_MEM_HOST, .addr = addr};
}

void roce_run(const void *arg)
{
	struct block block;

	setenv("FI_NPU_DISABLE", "ring,socket,mte,cma", 1);
	describe_port();
	endpoint_open("host");
	endpoint_join();
	block = allocate_block();
	matrix_run_on(&block);
	block = allocate_block();
	try_closed_key(&block);
	try_fork(&block);
	if (!job_rank && !endpoint_bytes("roce"))
		job_fail("the data is right, but RDMA reads and writes carried "
			 "none of it; FI_LOG_LEVEL=warn says why");
}

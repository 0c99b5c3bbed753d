/* SPDX-License-Identifier: BSD-2-Clause OR GPL-2.0-only */
/*
 * A prefill process pushes a paged KV cache to a decode process, a layer at a
 * time. A kernel makes each layer, and another reads it as soon as it is there.
 * Both processes queue all their work at once, and wait only at the end.
 *
 * They find each other through an empty folder, and so may be on two servers.
 * On the emulator, in the build tree:
 *
 *	dir=$(mktemp -d) kernels=examples/.libs/kv_kernels.so
 *	tools/fi_npu exec examples/kv_cache decode $dir $kernels &
 *	tools/fi_npu exec examples/kv_cache prefill $dir $kernels
 *
 * For a card, link with CANN's libascendcl and write the kernels in Ascend C.
 */
#include "kv_cache.h"
#include "job.h"
#include <rdma/fi_trigger.h>
#include <stdio.h>
#include <string.h>
#if __has_include(<acl/acl.h>)
#include <acl/acl.h>
#else
#include <npu_sim_acl.h>
#endif

#define ACL(call) EXPECT((call) == ACL_SUCCESS)
#define KEY	  1

/* In device memory. */
static struct memory {
	page pages[LAYERS][PAGES];
	struct layer layers[LAYERS];
	uint32_t right_blocks;
} * device;

static uint32_t table[BLOCKS];
static aclrtStream stream;
static aclrtFuncHandle kernel;
static struct fid_mr *mr;
static struct fid_cntr *cntr;

static void launch(uint32_t layer)
{
	ACL(aclrtLaunchKernel(kernel, BLOCKS, &device->layers[layer],
			      sizeof(struct layer), stream));
}

/* The fence keeps a layer behind the one before, so that the decoder's count
 * tells which layers are whole. FI_MORE lets a layer's copies go together. */
static void put_layer(struct job *job, uint32_t layer, const uint32_t *theirs,
		      struct fi_triggered_context *when)
{
	void *desc = fi_mr_desc(mr);

	for (uint32_t i = 0; i < BLOCKS; i++) {
		struct iovec from = {device->pages[layer][table[i]],
				     sizeof(page)};
		struct fi_rma_iov to = {(layer * PAGES + theirs[i]) *
						sizeof(page),
					sizeof(page), KEY};
		struct fi_msg_rma msg = {.msg_iov = &from,
					 .desc = &desc,
					 .iov_count = 1,
					 .addr = job->addrs[1],
					 .rma_iov = &to,
					 .rma_iov_count = 1,
					 .context = &when[i]};

		when[i].event_type = FI_TRIGGER_THRESHOLD;
		when[i].trigger.threshold.cntr = cntr;
		when[i].trigger.threshold.threshold = layer + 1;
		CHECK(fi_writemsg(job->ep, &msg,
				  FI_TRIGGER | (i ? 0 : FI_FENCE) |
					  (i + 1 < BLOCKS ? FI_MORE : 0)));
	}
}

/* Its counter counts the layers that the stream has made. */
static void prefill(struct job *job)
{
	static struct fi_triggered_context when[LAYERS][BLOCKS];
	uint32_t theirs[BLOCKS];

	COMPLETE(job, fi_recv(job->ep, theirs, sizeof(theirs), NULL,
			      FI_ADDR_UNSPEC, NULL));
	for (uint32_t layer = 0; layer < LAYERS; layer++) {
		launch(layer);
		CHECK(job->npu->cntr_add_on_stream(cntr, 1, stream));
		put_layer(job, layer, theirs, when[layer]);
	}
	for (int i = 0; i < LAYERS * BLOCKS; i++)
		job_wait(job);
	printf("prefill: sent %d layers of %d blocks\n", LAYERS, BLOCKS);
}

/* Its counter counts the blocks that have arrived. */
static void decode(struct job *job)
{
	uint32_t right;

	CHECK(fi_mr_bind(mr, &cntr->fid, FI_REMOTE_WRITE));
	for (uint64_t layer = 0; layer < LAYERS; layer++) {
		CHECK(job->npu->cntr_wait_on_stream(cntr, (layer + 1) * BLOCKS,
						    stream));
		launch((uint32_t) layer);
	}
	COMPLETE(job, fi_send(job->ep, table, sizeof(table), NULL,
			      job->addrs[0], NULL));
	ACL(aclrtSynchronizeStream(stream));

	/* The stream also goes on after an error, or the other's death. */
	EXPECT(fi_cntr_readerr(cntr) == 0);
	CHECK(job->npu->mem_copy(job->domain, &right, &device->right_blocks,
				 sizeof(right)));
	EXPECT(right == LAYERS * BLOCKS);
	printf("decode: read %u blocks: correct\n", right);
}

/* The request's pages are scattered, and differently in the two processes. */
static void allocate(struct job *job)
{
	struct layer layer;

	CHECK(job->npu->mem_alloc(job->domain, sizeof(*device),
				  FI_NPU_MEM_DEVICE, (void **) &device));
	CHECK(fi_mr_reg(job->domain, device->pages, sizeof(device->pages),
			FI_WRITE | FI_REMOTE_WRITE, 0, KEY, FI_RMA_EVENT, &mr,
			NULL));
	for (uint32_t i = 0; i < BLOCKS; i++)
		layer.table[i] = table[i] =
			(i * (i + 1) / 2 * (job->rank ? 5 : 3)) % PAGES;
	layer.right_blocks = &device->right_blocks;
	for (layer.number = 0; layer.number < LAYERS; layer.number++) {
		layer.pages = device->pages[layer.number];
		CHECK(job->npu->mem_copy(job->domain,
					 &device->layers[layer.number], &layer,
					 sizeof(layer)));
	}
}

int main(int argc, char **argv)
{
	struct fi_cntr_attr attr = {.wait_obj = FI_WAIT_UNSPEC};
	unsigned int decodes = argc == 4 && !strcmp(argv[1], "decode");
	aclrtBinHandle binary;
	uint32_t npus;
	struct job job;

	if (!decodes && (argc != 4 || strcmp(argv[1], "prefill") != 0)) {
		fputs("Usage: kv_cache prefill|decode FOLDER KERNELS\n",
		      stderr);
		return 2;
	}
	ACL(aclInit(NULL));
	ACL(aclrtGetDeviceCount(&npus));
	ACL(aclrtSetDevice((int32_t) (decodes % npus)));
	ACL(aclrtCreateStream(&stream));
	ACL(aclrtBinaryLoadFromFile(argv[3], NULL, &binary));
	ACL(aclrtBinaryGetFunction(binary, decodes ? "attend" : "prefill",
				   &kernel));
	job_meet(&job, decodes, argv[2]);
	CHECK(fi_cntr_open(job.domain, &attr, &cntr, NULL));
	allocate(&job);

	if (decodes)
		decode(&job);
	else
		prefill(&job);

	job_part(&job);
	CHECK(fi_close(&mr->fid));
	CHECK(fi_close(&cntr->fid));
	CHECK(job.npu->mem_free(job.domain, device));
	job_close(&job);
	ACL(aclrtBinaryUnLoad(binary));
	ACL(aclrtDestroyStream(stream));
	return 0;
}

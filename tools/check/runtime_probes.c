/* SPDX-License-Identifier: BSD-2-Clause OR GPL-2.0-only */
/* What the vendor's documents leave open about copies, reduces and sharing. */
#include "check/check.h"
#include "device/share.h"
#include "device/vmm.h"
#include "ipc/ipc.h"

#define REDUCES 1000
#define ROWS	3

static void expect_word(const struct block *block, int32_t expected)
{
	int32_t word;

	block_read(block, 0, &word, sizeof(word));
	if (word != expected)
		job_fail("the word is %d, not %d", word, expected);
}

static void unaligned_copy(void)
{
	struct block block = block_new(NPU_MEM_DEVICE);

	block_fill(&block, 1, COPY_LEN, 1);
	stream_copy(block.addr + 2 * COPY_LEN + 3, block.addr + 1,
		    NPU_ACL_MEMCPY_DEVICE_TO_DEVICE);
	block_expect(&block, 2 * COPY_LEN + 3, 1);
}

static void pageable_copy(void)
{
	struct block host = block_new(NPU_MEM_HOST),
		     device = block_new(NPU_MEM_DEVICE);
	size_t aligned = -(uintptr_t) host.addr % NPU_CACHE_LINE;

	block_fill(&host, aligned, COPY_LEN, 1);
	stream_copy(device.addr, host.addr + aligned,
		    NPU_ACL_MEMCPY_HOST_TO_DEVICE);
	block_expect(&device, 0, 1);
}

/* Each rank's block starts with a word 0, and has a 1 at COPY_LEN. Returns
 * where the other rank's is. */
static char *share(struct block *own)
{
	struct npu_ipc_peer self, peers[2];
	struct npu_ipc_name name, names[2];
	struct npu_ipc *ipc;
	void *other;

	*own = block_new(NPU_MEM_DEVICE);
	block_fill(own, 0, COPY_LEN, 0);
	block_write(own, COPY_LEN, &(int32_t){1}, sizeof(int32_t));
	MUST(npu_ipc_init, card, &ipc);
	npu_ipc_self(ipc, &self);
	job_allgather(&self, sizeof(self), peers);
	MUST(npu_ipc_export, ipc,
	     &(struct npu_ipc_range){.addr = own->addr,
				     .len = BLOCK_LEN,
				     .memory = NPU_MEM_DEVICE},
	     0, &name);
	MUST(npu_ipc_trust, ipc, &name, &peers[!job_rank], 1);
	job_allgather(&name, sizeof(name), names);
	MUST(npu_ipc_open, ipc, &names[!job_rank], -1, NPU_IPC_PEER_ACCESS,
	     &other);
	job_barrier();
	return other;
}

static void peer_value_write(void)
{
	struct block own;
	char *other = share(&own);
	void *queue = stream_get();

	VENDOR(aclrtValueWrite, other, 7, 0, queue);
	stream_finish();
	job_barrier();
	expect_word(&own, 7);
}

static void peer_2d_copy(void)
{
	struct block own;
	char *other = share(&own);
	void *queue = stream_get();

	for (unsigned int row = 0; row < ROWS; row++)
		block_fill(&own, (2 + row) * COPY_LEN, COPY_LEN,
			   1 + row + ROWS * job_rank);
	VENDOR(aclrtMemcpy2dAsync, other + BLOCK_LEN / 2, 2 * COPY_LEN,
	       own.addr + 2 * COPY_LEN, COPY_LEN, COPY_LEN, ROWS,
	       NPU_ACL_MEMCPY_DEVICE_TO_DEVICE, queue);
	stream_finish();
	job_barrier();
	for (unsigned int row = 0; row < ROWS; row++)
		block_expect(&own, BLOCK_LEN / 2 + 2 * COPY_LEN * row,
			     1 + row + ROWS * !job_rank);
}

static void add_ones(char *word, const struct block *own, unsigned int count)
{
	void *queue = stream_get();

	while (count--)
		VENDOR(aclrtReduceAsync, word, own->addr + COPY_LEN,
		       sizeof(int32_t), NPU_ACL_RT_MEMCPY_SDMA_AUTOMATIC_SUM,
		       NPU_ACL_INT32, queue, NULL);
	stream_finish();
	job_barrier();
}

static void peer_reduce(void)
{
	struct block own;

	add_ones(share(&own), &own, 1);
	expect_word(&own, 1);
}

static void reduce_atomic(void)
{
	struct block own;
	char *other = share(&own);

	add_ones(job_rank ? other : own.addr, &own, REDUCES);
	expect_word(&own, job_rank ? 0 : 2 * REDUCES);
}

static void reduce_wraps(void)
{
	struct block own = block_new(NPU_MEM_DEVICE);

	block_write(&own, 0, &(int32_t){INT32_MAX}, sizeof(int32_t));
	block_write(&own, COPY_LEN, &(int32_t){1}, sizeof(int32_t));
	add_ones(own.addr, &own, 1);
	expect_word(&own, INT32_MIN);
}

/* Maps a handle of our own and the other rank's, and copies between them. */
static void share_handles(enum npu_vmm_scope scope, bool one_reservation)
{
	const struct npu_vmm_ops *vmm = card->ops->vmm;
	struct block own = {.memory = NPU_MEM_DEVICE};
	struct {
		uint8_t key[NPU_KEY_SIZE];
		unsigned int physical;
	} mine = {.physical = card->desc.id.physical}, both[2];
	void *base, *other, *handle;
	size_t page;

	MUST(vmm->granularity, card, &page);
	MUST(vmm->reserve, card, 2 * page, &base);
	MUST(vmm->create, card, page, &handle);
	MUST(vmm->map, card, base, page, handle);
	own.addr = base;
	block_fill(&own, 0, COPY_LEN, job_rank + 1);
	MUST(vmm->export, card, handle, scope, false, mine.key);
	job_allgather(&mine, sizeof(mine), both);
	if (both[!job_rank].physical != mine.physical)
		MUST(card->ops->share->allow_peer, card,
		     both[!job_rank].physical);
	job_barrier();

	other = own.addr + page;
	if (!one_reservation)
		MUST(vmm->reserve, card, page, &other);
	MUST(vmm->import, card, scope, both[!job_rank].key, &handle);
	MUST(vmm->map, card, other, page, handle);
	stream_copy(own.addr + COPY_LEN, other,
		    NPU_ACL_MEMCPY_DEVICE_TO_DEVICE);
	block_expect(&own, COPY_LEN, !job_rank + 1);
}

static void one_reservation(void)
{
	share_handles(NPU_VMM_SERVER, true);
}

static void fabric_handle(void)
{
	share_handles(NPU_VMM_SUPERPOD, false);
}

/* The order of the vendor's MPI samples, which call MPI_Finalize last. */
static void late_teardown(void)
{
	struct npu_fault fault;
	struct block block;
	void *queue;

	if (CANN(&fault, aclrtSetDevice, card->desc.index))
		job_fail("%s", fault.text);
	block = block_new(NPU_MEM_DEVICE);
	queue = stream_get();
	block_fill(&block, 0, COPY_LEN, 1);
	stream_copy(block.addr + COPY_LEN, block.addr,
		    NPU_ACL_MEMCPY_DEVICE_TO_DEVICE);
	if (CANN(&fault, aclrtResetDevice, card->desc.index) ||
	    CANN(&fault, aclFinalize))
		job_fail("%s", fault.text);

	stream_finish();
	VENDOR(aclrtDestroyStream, queue);
	VENDOR(aclrtFree, block.addr);
	if (CANN(&fault, aclrtDestroyContext, npu_context_of(card)->handle))
		job_fail("%s", fault.text);
}

const struct probe runtime_probes[] = {
	{"unaligned-copy", "a queued copy takes odd addresses", unaligned_copy},
	{"pageable-copy", "a queued copy takes pageable host memory",
	 pageable_copy},
	{"peer-value-write", "aclrtValueWrite works on an import",
	 peer_value_write},
	{"peer-2d-copy", "aclrtMemcpy2dAsync works on an import", peer_2d_copy},
	{"peer-reduce", "aclrtReduceAsync works on an import", peer_reduce},
	{"reduce-atomic", "two devices' reduces on one word lose nothing",
	 reduce_atomic},
	{"reduce-wraps", "a reduced integer wraps around", reduce_wraps},
	{"one-reservation", "a reservation holds own and imported memory",
	 one_reservation},
	{"fabric-handle", "a super-pod's handle works, within this server",
	 fabric_handle},
	{"late-teardown",
	 "a context can be closed after the application's aclFinalize",
	 late_teardown},
	{0},
};

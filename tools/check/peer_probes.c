/* SPDX-License-Identifier: BSD-2-Clause OR GPL-2.0-only */
/* What the vendor's source leaves open about access to another's memory. */
#include "check/check.h"
#include "device/vmm.h"
#include "util/system.h"
#include <signal.h>
#include <stdlib.h>
#include <unistd.h>

/* The runtime looks for a device's faults once a second. */
#define FAULT_DELAY_MS 3000

static struct npu_device_id other_card(void)
{
	struct npu_device_id both[2];

	job_allgather(&card->desc.id, sizeof(*both), both);
	return both[!job_rank];
}

static struct npu_device_id need_two_cards(void)
{
	struct npu_device_id other = other_card();

	if (other.physical == card->desc.id.physical)
		job_skip("it takes two devices");
	return other;
}

static bool is_other_die(const struct npu_device_id *id)
{
	return id->soc == NPU_SOC_A3 &&
	       id->physical == (card->desc.id.physical ^ 1);
}

/* The driver's own answer, which the provider may overlook. */
static int enable_access(unsigned int physical, struct npu_fault *fault)
{
	if (!npu_cann.rtEnableP2P)
		job_skip("the runtime lacks rtEnableP2P");
	return CANN_IN(npu_context_of(card), fault, rtEnableP2P,
		       (uint32_t) card->desc.index, physical, 0);
}

/* Of the devices that this one should reach. Returns how many are refused. */
static unsigned int enable_all_but(unsigned int physical, unsigned int *tried,
				   struct npu_fault *last_refusal)
{
	const struct npu_device_id *own = &card->desc.id, *id;
	unsigned int refused = 0;

	*tried = 0;
	for (int i = 0; i < machine.npu_count; i++) {
		id = &machine.npus[i].id;
		if (id->physical == own->physical || id->physical == physical ||
		    is_other_die(id) || !npu_device_can_map(own, id, true))
			continue;
		++*tried;
		refused += enable_access(id->physical, last_refusal) != 0;
	}
	return refused;
}

static void die_access(void)
{
	struct npu_device_id other = other_card();
	struct npu_fault fault;

	if (!is_other_die(&other))
		job_skip("it takes the two dies of an A3 chip, such as 0,1");
	if (enable_access(other.physical, &fault))
		job_fail("%s", fault.text);
}

static void all_peers(void)
{
	struct npu_fault fault;
	unsigned int tried, refused;

	if (job_rank)
		return;
	refused = enable_all_but(card->desc.id.physical, &tried, &fault);
	if (!tried)
		job_skip("no other chip is in reach");
	if (refused)
		job_fail("%u of %u are refused: %s", refused, tried,
			 fault.text);
	job_say("%u of them", tried);
}

/* Returns where the other rank's range is. It asks for no peer access. */
static char *swap_keys(void *addr, size_t len)
{
	const struct npu_share_ops *share = card->ops->share;
	uint8_t key[NPU_KEY_SIZE], keys[2][NPU_KEY_SIZE];
	int32_t pids[2];
	void *other;

	job_allgather(&card->pid, sizeof(*pids), pids);
	MUST(share->export, card, addr, len, true, key);
	MUST(share->trust, card, key, &pids[!job_rank], 1);
	job_allgather(key, sizeof(key), keys);
	MUST(share->import, card, keys[!job_rank], &other);
	job_barrier();
	return other;
}

static void allow_other_card(void)
{
	struct npu_device_id other = other_card();

	if (!npu_device_can_map(&card->desc.id, &other, true))
		job_skip("the two devices cannot map each other's memory");
	/* If a refusal matters, the import or the copy says so. */
	card->ops->share->allow_peer(card, other.physical);
	job_barrier();
}

/* Reads the other rank's pattern, at that offset of the same range. */
static void read_other(const struct block *own, size_t len, size_t offset)
{
	struct block copy = block_new(NPU_MEM_DEVICE);

	block_fill(own, offset, COPY_LEN, job_rank + 1);
	stream_copy(copy.addr, swap_keys(own->addr, len) + offset,
		    NPU_ACL_MEMCPY_DEVICE_TO_DEVICE);
	block_expect(&copy, 0, !job_rank + 1);
}

/* The other devices go first, so that a limit on peers befalls this one. */
static void refused_import(void)
{
	struct npu_device_id other = need_two_cards();
	struct block own = block_new(NPU_MEM_DEVICE);
	struct npu_fault fault;
	unsigned int tried;
	int ret, rets[2];

	if (!npu_device_can_map(&card->desc.id, &other, true))
		job_skip("the two devices cannot map each other's memory");
	enable_all_but(other.physical, &tried, &fault);
	ret = enable_access(other.physical, &fault);
	job_allgather(&ret, sizeof(ret), rets);
	if (!rets[0] && !rets[1])
		job_skip("peer access was not refused");
	read_other(&own, BLOCK_LEN, 0);
}

/* A reservation of two pages, of which so many have a handle of their own. */
static char *map_pages(size_t count, size_t *page)
{
	const struct npu_vmm_ops *vmm = card->ops->vmm;
	void *base, *handle;

	MUST(vmm->granularity, card, page);
	MUST(vmm->reserve, card, 2 * *page, &base);
	for (size_t i = 0; i < count; i++) {
		MUST(vmm->create, card, *page, &handle);
		MUST(vmm->map, card, (char *) base + i * *page, *page, handle);
	}
	return base;
}

static void key_spans_blocks(void)
{
	struct block own = {.memory = NPU_MEM_DEVICE};
	size_t page;

	allow_other_card();
	own.addr = map_pages(2, &page);
	read_other(&own, 2 * page, page - COPY_LEN / 2);
}

/* On A2 and A3 a handle is the device's logical id above a 32-bit number. */
static void handle_numbers(void)
{
	const struct npu_vmm_ops *vmm = card->ops->vmm;
	uint64_t shareable, both[2];
	void *handle;
	size_t page;

	need_two_cards();
	if (card->desc.id.soc == NPU_SOC_950)
		job_skip("it concerns A2 and A3");
	MUST(vmm->granularity, card, &page);
	MUST(vmm->create, card, page, &handle);
	VENDOR(aclrtMemExportToShareableHandle, handle,
	       NPU_ACL_MEM_HANDLE_TYPE_NONE, 0, &shareable);
	job_allgather(&shareable, sizeof(shareable), both);
	if ((uint32_t) both[0] == (uint32_t) both[1])
		job_fail("both have the number %u", (uint32_t) shareable);
}

/* Whether the event's query reports a failure, rather than completion. */
static bool event_fails(void *event)
{
	unsigned int status = 0, tries = 0;

	while (status != NPU_ACL_EVENT_RECORDED_STATUS_COMPLETE) {
		if (CANN_IN(npu_context_of(card), NULL, aclrtQueryEventStatus,
			    event, &status))
			return true;
		npu_backoff(&tries);
	}
	return false;
}

static bool stream_fails_soon(void *stream)
{
	uint64_t deadline = npu_deadline(FAULT_DELAY_MS);
	unsigned int tries = 0;

	while (!CANN_IN(npu_context_of(card), NULL,
			aclrtSynchronizeStreamWithTimeout, stream,
			FAULT_DELAY_MS)) {
		if (!npu_ms_until(deadline))
			return false;
		npu_backoff(&tries);
	}
	return true;
}

/* Whether the copy was queued and then failed. Its event must say so. */
static bool copy_fails(const void *from)
{
	struct npu_context *context = npu_context_of(card);
	char *to = block_new(NPU_MEM_DEVICE).addr;
	void *stream = stream_get(), *event;

	CANN_IN(context, NULL, aclrtSetStreamFailureMode, stream,
		NPU_ACL_STOP_ON_FAILURE);
	VENDOR(aclrtCreateEventExWithFlag, &event,
	       NPU_ACL_EVENT_CAPTURE_STREAM_PROGRESS);
	if (CANN_IN(context, NULL, aclrtMemcpyAsync, to, COPY_LEN, from,
		    COPY_LEN, NPU_ACL_MEMCPY_DEVICE_TO_DEVICE, stream))
		return false;
	if (CANN_IN(context, NULL, aclrtRecordEvent, event, stream) ||
	    event_fails(event))
		return true;
	if (stream_fails_soon(stream))
		job_fail("the event was complete, and the failure came later");
	return false;
}

/* Only rank 0 returns. It cannot meet the other again, so it too must _exit. */
static void outlive_other_rank(void)
{
	pid_t own = getpid(), both[2];
	unsigned int tries = 0;

	job_allgather(&own, sizeof(own), both);
	if (job_rank)
		_exit(EXIT_SUCCESS);
	while (!kill(both[1], 0))
		npu_backoff(&tries);
}

/* The source is memory whose owner has ended, or else it runs into a hole. */
static void failed_copy_event(void)
{
	char *other, *mapped;
	size_t page;

	allow_other_card();
	other = swap_keys(block_new(NPU_MEM_DEVICE).addr, BLOCK_LEN);
	outlive_other_rank();
	if (!copy_fails(other)) {
		mapped = map_pages(1, &page);
		if (!copy_fails(mapped + page - COPY_LEN / 2))
			job_skip("no queued copy could be made to fail");
	}
	_exit(EXIT_SUCCESS);
}

const struct probe peer_probes[] = {
	{"die-access", "the two dies of a chip are granted peer access",
	 die_access},
	{"all-peers", "a device is granted access to all other chips at once",
	 all_peers},
	{"refused-import", "an import works although peer access was refused",
	 refused_import},
	{"key-spans-blocks", "one IPC key covers several VMM blocks",
	 key_spans_blocks},
	{"handle-numbers",
	 "two cards number their shareable handles differently",
	 handle_numbers},
	{"failed-copy-event", "no event reads complete after a failed copy",
	 failed_copy_event},
	{0},
};

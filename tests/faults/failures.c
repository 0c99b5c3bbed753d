/* SPDX-License-Identifier: BSD-2-Clause OR GPL-2.0-only */
/* Each allocation and system call of set-up and first contact fails in turn. */
#include "faults/faults.h"

/* How long a lasting fault lasts, unless an error reports it sooner. */
#define FAULT_MS 10
#define LONG_LEN (40 * KIB)

struct side {
	struct fid_fabric *fabric;
	struct fid_domain *domain;
	struct fi_npu_ops_domain *npu;
	struct fid_av *av;
	struct fid_cq *cq;
	struct fid_cntr *cntr;
	struct fid_ep *ep;
	struct fid_mr *mrs[2];
	void *bufs[2];
	fi_addr_t peer;
};

static struct side sides[2];
static uint64_t struck_at;
static char heap_bufs[2][LONG_LEN] __attribute__((aligned(8)));

SUITE(failures);

static void mend_in_time(void)
{
	if (!struck_at && sabotage_victim())
		struck_at = now_ms();
	if (struck_at && now_ms() > struck_at + FAULT_MS)
		sabotage_stop();
}

static void turn(struct waiter *waiter)
{
	for (size_t i = 0; i < LENGTH(sides); i++) {
		if (sides[i].cq)
			fi_cq_read(sides[i].cq, NULL, 0);
	}
	mend_in_time();
	wait_step(waiter);
}

/* An error is in order once, if a call was struck. Then its cause goes. */
static bool must_repeat(ssize_t ret, bool *failed, const char *what)
{
	if (!ret)
		return false;
	if (!sabotage_victim() || *failed)
		fail("%s: \"%s\" %s", what, fi_strerror((int) -ret),
		     *failed ? "again" : "without a cause");
	check(ret < 0);
	sabotage_stop();
	*failed = true;
	return true;
}

#define attempt(call)                                                   \
	for (bool failed_ = false; must_repeat(call, &failed_, #call);) \
	(void) 0

static void side_open(struct side *side, struct fi_info *info, void *heap)
{
	struct fi_cq_attr cq_attr = {.format = FI_CQ_FORMAT_TAGGED,
				     .wait_obj = FI_WAIT_FD};
	struct fi_cntr_attr cntr_attr = {0};
	struct fi_av_attr av_attr = {0};

	attempt(fi_fabric(info->fabric_attr, &side->fabric, NULL));
	attempt(fi_domain(side->fabric, info, &side->domain, NULL));
	check_ok(fi_open_ops(&side->domain->fid, FI_NPU_DOMAIN_OPS, 0,
			     (void **) &side->npu, NULL));
	attempt(fi_av_open(side->domain, &av_attr, &side->av, NULL));
	attempt(fi_cq_open(side->domain, &cq_attr, &side->cq, NULL));
	attempt(fi_cntr_open(side->domain, &cntr_attr, &side->cntr, NULL));
	attempt(fi_endpoint(side->domain, info, &side->ep, NULL));
	attempt(fi_ep_bind(side->ep, &side->av->fid, 0));
	attempt(fi_ep_bind(side->ep, &side->cq->fid, FI_TRANSMIT | FI_RECV));
	attempt(fi_ep_bind(side->ep, &side->cntr->fid, FI_REMOTE_WRITE));
	attempt(fi_enable(side->ep));
	side->bufs[MEMORY_HEAP] = heap;
	attempt(side->npu->mem_alloc(side->domain, LONG_LEN, 0,
				     &side->bufs[MEMORY_MAPPED]));
	for (size_t key = 0; key < LENGTH(side->mrs); key++)
		attempt(fi_mr_reg(side->domain, side->bufs[key], LONG_LEN,
				  REMOTE_ACCESS, 0, key, 0, &side->mrs[key],
				  NULL));
}

static void side_close(struct side *side)
{
	check_ok(fi_close(&side->ep->fid));
	for (size_t i = 0; i < LENGTH(side->mrs); i++)
		check_ok(fi_close(&side->mrs[i]->fid));
	check_ok(side->npu->mem_free(side->domain, side->bufs[MEMORY_MAPPED]));
	check_ok(fi_close(&side->cntr->fid));
	check_ok(fi_close(&side->cq->fid));
	check_ok(fi_close(&side->av->fid));
	check_ok(fi_close(&side->domain->fid));
	check_ok(fi_close(&side->fabric->fid));
	*side = (struct side){0};
}

static int insert(struct side *side, const struct side *other)
{
	struct address address = {.len = sizeof(address.bytes)};
	int err = 0;

	check_ok(fi_getname(&other->ep->fid, address.bytes, &address.len));
	if (fi_av_insert(side->av, address.bytes, 1, &side->peer, FI_SYNC_ERR,
			 &err) != 1)
		check(err);
	return -err;
}

static int completion(struct side *side)
{
	struct waiter waiter = WAITER("a completion");
	struct fi_cq_err_entry entry;

	while (!poll_entry(side->cq, &entry, NULL))
		turn(&waiter);
	return -entry.err;
}

/* How a transmit ends, in the call or in the CQ. */
#define outcome(side, call)                            \
	({                                             \
		struct waiter waiter_ = WAITER(#call); \
		ssize_t ret_;                          \
		while ((ret_ = (call)) == -FI_EAGAIN)  \
			turn(&waiter_);                \
		ret_ ? ret_ : completion(side);        \
	})

static void message(struct side *from, struct side *to, size_t len)
{
	void *out = fill(from->bufs[MEMORY_MAPPED], len, len);
	void *in = memset(to->bufs[MEMORY_HEAP], 0, len);

	attempt(fi_recv(to->ep, in, len, NULL, FI_ADDR_UNSPEC, NULL));
	attempt(outcome(from,
			fi_send(from->ep, out, len, NULL, from->peer, NULL)));
	check_ok(completion(to));
	check_pattern(in, len, len);
}

static void put(struct side *from, struct side *to, uint64_t key)
{
	void *out = fill(from->bufs[MEMORY_HEAP], LONG_LEN, key + 1);

	attempt(outcome(from, fi_write(from->ep, out, LONG_LEN, NULL,
				       from->peer, 0, key, NULL)));
	check_pattern(to->bufs[key], LONG_LEN, key + 1);
}

static void add(struct side *from, struct side *to, uint64_t key)
{
	uint64_t *word = to->bufs[key], one = 1;

	*word = 0;
	attempt(outcome(from, fi_atomic(from->ep, &one, 1, NULL, from->peer, 0,
					key, FI_UINT64, FI_SUM, NULL)));
	check_eq(*word, 1);
}

static void messages_first(void)
{
	message(&sides[0], &sides[1], 8);
	message(&sides[1], &sides[0], 8);
	message(&sides[0], &sides[1], LONG_LEN);
}

static void accesses_first(void)
{
	put(&sides[0], &sides[1], MEMORY_MAPPED);
	put(&sides[0], &sides[1], MEMORY_HEAP);
	add(&sides[0], &sides[1], MEMORY_HEAP);
	add(&sides[1], &sides[0], MEMORY_MAPPED);
}

struct story {
	struct fi_info *info;
	enum sabotage how;
	bool strikes_set_up; /* or else what follows it */
	void (*contact)(void);
};

/* Returns whether there was an nth call. */
static bool play(const struct story *story, unsigned int nth)
{
	struck_at = 0;
	if (story->strikes_set_up)
		sabotage_start(story->how, nth, NULL);
	side_open(&sides[0], story->info, heap_bufs[0]);
	path_next_iface();
	sabotage_stop();
	side_open(&sides[1], story->info, heap_bufs[1]);
	path_next_iface();
	if (!story->strikes_set_up)
		sabotage_start(story->how, nth, NULL);
	attempt(insert(&sides[0], &sides[1]));
	attempt(insert(&sides[1], &sides[0]));
	story->contact();
	sabotage_stop();
	for (size_t i = 0; i < LENGTH(sides); i++) {
		check_eq(fi_cq_read(sides[i].cq, NULL, 0), -FI_EAGAIN);
		side_close(&sides[i]);
	}
	return sabotage_victim();
}

static void strike_each_call(struct story story, enum fi_progress progress)
{
	struct fi_info *hints = hints_for(ALL_CAPS);
	struct usage before;
	unsigned int nth;

	check_ok(unsetenv("FI_NPU_STATS"));
	hooks_install();
	hints->domain_attr->data_progress = progress;
	check_ok(fi_getinfo(API_VERSION, NULL, NULL, 0, hints, &story.info));
	check(!play(&story, INT32_MAX));
	before = usage_now();
	for (story.how = FAIL_ONCE; story.how <= FAIL_FROM_THEN_ON;
	     story.how++) {
		note_variant(story.how == FAIL_ONCE ? "once" : "lasting");
		nth = 0;
		do {
			log_clear();
			note("call %u", ++nth);
		} while (play(&story, nth) &&
			 (note("call %u, %s", nth, sabotage_victim()),
			  expect_usage(before), true));
		check(nth > 10);
	}
	fi_freeinfo(story.info);
	fi_freeinfo(hints);
}

Test(failures, in_set_up)
{
	strike_each_call((struct story){.strikes_set_up = true,
					.contact = messages_first},
			 FI_PROGRESS_AUTO);
}

Test(failures, in_first_contact_by_message)
{
	strike_each_call((struct story){.contact = messages_first},
			 FI_PROGRESS_MANUAL);
}

Test(failures, in_first_contact_by_access)
{
	strike_each_call((struct story){.contact = accesses_first},
			 FI_PROGRESS_MANUAL);
}

/* libfabric frees what this allocates, so only the sanitizer can see a leak. */
Test(failures, in_getinfo)
{
	struct fi_info *hints = hints_for(ALL_CAPS), *info = NULL;
	unsigned int nth = 0;

	hooks_install();
	do {
		note("call %u", ++nth);
		sabotage_start(FAIL_FROM_THEN_ON, nth, NULL);
		attempt(fi_getinfo(API_VERSION, "127.0.0.1", "0", FI_SOURCE,
				   hints, &info));
		sabotage_stop();
		check(info && info->src_addr && info->domain_attr->name);
		fi_freeinfo(info);
	} while (sabotage_victim());
	check(nth > 2);
	fi_freeinfo(hints);
}

static void send_to_a_sleeper(struct channel *parent, void *arg)
{
	struct party party = party_join(parent);

	party_talk(&party);
	sleep_ms(100);
	sabotage_start(FAIL_ONCE, 1, "sendto");
	post(fi_inject(party.node->ep, "", 1, party.node->peer));
	channel_barrier(parent);
}

Test(failures, in_waking_a_sleeper)
{
	struct party party;

	hooks_install();
	party = party_join(child_start(send_to_a_sleeper, NULL));
	party_talk(&party);
	post(recv_with(party.node, party.in, 1, NULL, 0));
	check_ok(sleep_for_entry(party.node->rx_cq, patience_ms() / 3).err);
	channel_barrier(party.other);
}

/* SPDX-License-Identifier: BSD-2-Clause OR GPL-2.0-only */
/*
 * Makes each of the commonest operations many times, between two endpoints of
 * this process. Under callgrind, the count_ functions show what they cost. With
 * a second argument, the process first sends device memory.
 */
#include <rdma/fi_atomic.h>
#include <rdma/fi_cm.h>
#include <rdma/fi_collective.h>
#include <rdma/fi_errno.h>
#include <rdma/fi_ext_npu.h>
#include <rdma/fi_rma.h>
#include <rdma/fi_tagged.h>
#include <stdbool.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#define WARM_UP	     100
#define MAPPED_KEY   1
#define ORDINARY_KEY 2
#define PAGES_KEY    3

#define OK(call) ((call) ? fail(#call) : (void) 0)

struct end {
	struct fid_domain *domain;
	struct fid_av *av;
	struct fid_cq *cq;
	struct fid_eq *eq;
	struct fid_ep *ep;
	struct fid_mc *group;
	float pair[2], sums[2];
};

static struct end a, b;
static uint64_t one = 1, got, ordinary, *mapped;
/* More than fits a frame, and less than is worth splitting. */
static char source[20000], pages[sizeof(source)];

static _Noreturn void fail(const char *call)
{
	fprintf(stderr, "failed: %s\n", call);
	exit(EXIT_FAILURE);
}

static inline bool completed(struct end *end)
{
	struct fi_cq_tagged_entry entry;

	return fi_cq_read(end->cq, &entry, 1) == 1;
}

/* First contact takes some turns; after it, none is needed. */
static inline void complete(struct end *end, struct end *other)
{
	for (long turns = 0; !completed(end); turns++)
		OK(turns > 100000000 || completed(other));
}

static inline void complete_by_target(void)
{
	OK(completed(&b));
	complete(&a, &b);
}

static inline void inject(void)
{
	ssize_t ret;

	while ((ret = fi_tinject(a.ep, &one, 8, 0, 7)) == -FI_EAGAIN)
		;
	OK(ret);
}

static inline void receive(void)
{
	OK(fi_trecv(b.ep, &got, 8, NULL, FI_ADDR_UNSPEC, 7, 0, NULL));
	complete(&b, &a);
}

static inline void send_and_complete(void)
{
	OK(fi_tsend(a.ep, &one, 8, NULL, 0, 7, NULL));
	complete(&a, &b);
	receive();
}

static inline void deliver(void)
{
	struct fi_msg_tagged msg = {&(struct iovec){&one, 8}, .iov_count = 1,
				    .tag = 7};

	OK(fi_tsendmsg(a.ep, &msg, FI_DELIVERY_COMPLETE));
	receive();
	complete(&a, &b);
}

static inline void send_lines(void)
{
	OK(fi_tsend(a.ep, source, 200, NULL, 0, 7, NULL));
	complete(&a, &b);
	OK(fi_trecv(b.ep, pages, 200, NULL, FI_ADDR_UNSPEC, 7, 0, NULL));
	complete(&b, &a);
}

static inline void take_turn(struct end *from, struct end *to, size_t len)
{
	OK(fi_trecv(to->ep, pages, len, NULL, FI_ADDR_UNSPEC, 7, 0, NULL));
	OK(completed(to));
	OK(fi_tinject(from->ep, source, len, to == &a, 7));
	complete(to, from);
}

/* Each message is waited for, as in a test of latency. */
static inline void round_trip(size_t len)
{
	take_turn(&a, &b, len);
	take_turn(&b, &a, len);
}

static inline void put_pages(void)
{
	OK(fi_write(a.ep, source, sizeof(source), NULL, 0, 0, PAGES_KEY, NULL));
	complete(&a, &b);
}

static inline void put(uint64_t key)
{
	OK(fi_write(a.ep, &one, 8, NULL, 0, 0, key, NULL));
}

static inline void get(uint64_t key)
{
	OK(fi_read(a.ep, &got, 8, NULL, 0, 0, key, NULL));
}

static inline void fetch_add(uint64_t key)
{
	OK(fi_fetch_atomic(a.ep, &one, 1, NULL, &got, NULL, 0, 0, key,
			   FI_UINT64, FI_SUM, NULL));
}

/* The root is b. */
static inline void broadcast(struct end *end)
{
	OK(fi_broadcast(end->ep, end->pair, 2, NULL, fi_mc_addr(end->group), 0,
			FI_FLOAT, 0, NULL));
}

static inline void allreduce(struct end *end)
{
	OK(fi_allreduce(end->ep, end->pair, 2, NULL, end->sums, NULL,
			fi_mc_addr(end->group), FI_FLOAT, FI_SUM, 0, NULL));
}

static inline void by_both(void (*start)(struct end *end))
{
	start(&a);
	start(&b);
	while (!completed(&b))
		fi_cq_read(a.cq, NULL, 0);
	complete(&a, &b);
}

#define OPERATIONS(X)                                                      \
	X(send, inject())                                                  \
	X(receive, receive())                                              \
	X(completed_message, send_and_complete())                          \
	X(message_of_200_bytes, send_lines())                              \
	X(round_trip, round_trip(8))                                       \
	X(round_trip_of_64_bytes, round_trip(64))                          \
	X(put_by_the_kernel, put_pages())                                  \
	X(delivered_message, deliver())                                    \
	X(broadcast, by_both(broadcast))                                   \
	X(allreduce, by_both(allreduce))                                   \
	X(put_to_another_key, put(MAPPED_KEY); complete(&a, &b))           \
	X(put, put(MAPPED_KEY); complete(&a, &b))                          \
	X(fetch_add, fetch_add(MAPPED_KEY); complete(&a, &b))              \
	X(get, get(MAPPED_KEY); complete(&a, &b))                          \
	X(framed_put, put(ORDINARY_KEY); complete_by_target())             \
	X(framed_fetch_add, fetch_add(ORDINARY_KEY); complete_by_target()) \
	X(framed_get, get(ORDINARY_KEY); complete_by_target())

/* The comment in the assembly keeps equal bodies from being merged. */
#define DEFINE(name, body)                                       \
	static __attribute__((noinline)) void count_##name(void) \
	{                                                        \
		__asm__ volatile("/* " #name " */");             \
		body;                                            \
	}
#define RUN(name, body)	  body;
#define COUNT(name, body) count_##name();

OPERATIONS(DEFINE)

static void open_end(struct end *end, struct fid_fabric *fabric,
		     struct fi_info *info)
{
	OK(fi_domain(fabric, info, &end->domain, NULL));
	OK(fi_av_open(end->domain, &(struct fi_av_attr){.type = FI_AV_TABLE},
		      &end->av, NULL));
	OK(fi_cq_open(end->domain,
		      &(struct fi_cq_attr){.format = FI_CQ_FORMAT_TAGGED},
		      &end->cq, NULL));
	OK(fi_eq_open(fabric, &(struct fi_eq_attr){0}, &end->eq, NULL));
	OK(fi_endpoint(end->domain, info, &end->ep, NULL));
	OK(fi_ep_bind(end->ep, &end->av->fid, 0));
	OK(fi_ep_bind(end->ep, &end->cq->fid, FI_TRANSMIT | FI_RECV));
	OK(fi_ep_bind(end->ep, &end->eq->fid, 0));
	OK(fi_enable(end->ep));
}

static void insert(struct end *end, struct end *peer)
{
	char address[64];
	size_t len = sizeof(address);

	OK(fi_getname(&peer->ep->fid, address, &len));
	OK(fi_av_insert(end->av, address, 1, NULL, 0, NULL) != 1);
}

static void join(struct end *end)
{
	struct fid_av_set *set;

	insert(end, &b);
	insert(end, &a);
	OK(fi_av_set(end->av, &(struct fi_av_set_attr){.flags = FI_UNIVERSE},
		     &set, NULL));
	OK(fi_join_collective(end->ep, FI_ADDR_NOTAVAIL, set, 0, &end->group,
			      NULL));
}

static void await_join(struct end *end, struct end *other)
{
	struct fi_eq_entry entry;
	uint32_t event;
	ssize_t ret;

	while ((ret = fi_eq_read(end->eq, &event, &entry, sizeof(entry), 0)) ==
	       -FI_EAGAIN)
		OK(completed(other));
	OK(ret < 0);
}

static void set_up(void)
{
	const uint64_t access = FI_REMOTE_READ | FI_REMOTE_WRITE;
	struct fi_info *hints = fi_allocinfo(), *info;
	struct fi_npu_ops_domain *npu;
	struct fid_fabric *fabric;
	struct fid_mr *mr;

	OK(!hints);
	hints->caps = FI_TAGGED | FI_RMA | FI_ATOMIC | FI_COLLECTIVE;
	hints->domain_attr->threading = FI_THREAD_DOMAIN;
	hints->fabric_attr->prov_name = strdup("npu");
	OK(fi_getinfo(FI_VERSION(1, 17), NULL, NULL, 0, hints, &info));
	OK(fi_fabric(info->fabric_attr, &fabric, NULL));
	open_end(&a, fabric, info);
	open_end(&b, fabric, info);
	join(&a);
	join(&b);
	await_join(&a, &b);
	await_join(&b, &a);
	OK(fi_open_ops(&b.domain->fid, FI_NPU_DOMAIN_OPS, 0, (void **) &npu,
		       NULL));
	OK(npu->mem_alloc(b.domain, 8, 0, (void **) &mapped));
	OK(fi_mr_reg(b.domain, mapped, 8, access, 0, MAPPED_KEY, 0, &mr, NULL));
	OK(fi_mr_reg(b.domain, &ordinary, 8, access, 0, ORDINARY_KEY, 0, &mr,
		     NULL));
	OK(fi_mr_reg(b.domain, pages, sizeof(pages), access, 0, PAGES_KEY, 0,
		     &mr, NULL));
	fi_freeinfo(hints);
	fi_freeinfo(info);
}

static void use_a_device(void)
{
	struct fi_npu_ops_domain *npu;
	void *buf;

	OK(fi_open_ops(&a.domain->fid, FI_NPU_DOMAIN_OPS, 0, (void **) &npu,
		       NULL));
	OK(npu->mem_alloc(a.domain, 8, FI_NPU_MEM_DEVICE, &buf));
	OK(fi_tsend(a.ep, buf, 8, NULL, 0, 7, NULL));
	OK(fi_trecv(b.ep, buf, 8, NULL, FI_ADDR_UNSPEC, 7, 0, NULL));
	while (!completed(&a))
		;
	complete(&b, &a);
}

int main(int argc, char **argv)
{
	long repeats = argc > 1 ? strtol(argv[1], NULL, 10) : 1;

	set_up();
	b.pair[1] = 2;
	if (argc > 2)
		use_a_device();
	for (int i = 0; i < WARM_UP; i++) {
		OPERATIONS(RUN)
	}
	for (long i = 0; i < repeats; i++) {
		OPERATIONS(COUNT)
	}
	OK(got != 2 || ordinary != 2 || *mapped != 2 || a.sums[1] != 4);
	return EXIT_SUCCESS;
}

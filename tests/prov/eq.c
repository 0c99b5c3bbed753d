/* SPDX-License-Identifier: BSD-2-Clause OR GPL-2.0-only */
#include "support/harness.h"
#include <poll.h>
#include <pthread.h>

static struct node *node;

SUITE(eq);

static struct fid_eq *open_eq(enum fi_wait_obj wait)
{
	struct fi_eq_attr attr = {
		.size = 32, .flags = FI_WRITE, .wait_obj = wait};
	struct fid_eq *eq;

	node = node_open(OPTS(.disabled = true));
	check_ok(fi_eq_open(node->fabric, &attr, &eq, NULL));
	return eq;
}

static void write_event(struct fid_eq *eq, uint64_t data)
{
	struct fi_eq_entry entry = {.data = data};

	check_eq(fi_eq_write(eq, FI_NOTIFY, &entry, sizeof(entry), 0),
		 sizeof(entry));
}

Test(eq, events_come_back_in_order)
{
	struct fid_eq *eq = open_eq(FI_WAIT_NONE);
	struct fi_eq_entry entry;
	uint32_t event;

	for (uint64_t i = 0; i < 32; i++)
		write_event(eq, i);
	check_eq(fi_eq_read(eq, &event, &entry, sizeof(entry), FI_PEEK),
		 sizeof(entry));
	for (uint64_t i = 0; i < 32; i++) {
		check_eq(fi_eq_read(eq, &event, &entry, sizeof(entry), 0),
			 sizeof(entry));
		check_eq(event, FI_NOTIFY);
		check_eq(entry.data, i);
	}
	check_eq(fi_eq_read(eq, &event, &entry, sizeof(entry), 0), -FI_EAGAIN);
	check_eq(fi_eq_readerr(eq, &(struct fi_eq_err_entry){0}, 0),
		 -FI_EAGAIN);
	write_event(eq, 0);
	check_ok(fi_close(&eq->fid));
}

static void *write_later(void *eq)
{
	sleep_ms(50);
	write_event(eq, 7);
	return NULL;
}

Test(eq, sread_times_out_or_is_woken)
{
	struct fid_eq *eq = open_eq(FI_WAIT_UNSPEC);
	uint64_t start = now_ms();
	struct fi_eq_entry entry;
	pthread_t writer;
	uint32_t event;

	check_eq(fi_eq_sread(eq, &event, &entry, sizeof(entry), 30, 0),
		 -FI_EAGAIN);
	check(now_ms() - start >= 29);
	check_ok(pthread_create(&writer, NULL, write_later, eq));
	check_eq(fi_eq_sread(eq, &event, &entry, sizeof(entry), -1, 0),
		 sizeof(entry));
	check_eq(entry.data, 7);
	check_ok(pthread_join(writer, NULL));
	check_ok(fi_close(&eq->fid));
}

Test(eq, its_descriptor_shows_pending_events)
{
	struct fid_eq *eq = open_eq(FI_WAIT_FD);
	struct pollfd waiting = {.events = POLLIN};
	struct fid *fid = &eq->fid;
	struct fi_eq_entry entry;
	uint32_t event;

	check_ok(fi_control(fid, FI_GETWAIT, &waiting.fd));
	for (int round = 0; round < 2; round++) {
		check_ok(fi_trywait(node->fabric, &fid, 1));
		check_eq(poll(&waiting, 1, 0), 0);
		write_event(eq, 1);
		check_eq(poll(&waiting, 1, 0), 1);
		check_eq(fi_trywait(node->fabric, &fid, 1), -FI_EAGAIN);
		check_eq(fi_eq_read(eq, &event, &entry, sizeof(entry), 0),
			 sizeof(entry));
	}
	check_ok(fi_close(fid));
}

Test(eq, an_endpoint_can_be_bound_to_one)
{
	struct fid_eq *eq = open_eq(FI_WAIT_NONE);

	check_ok(fi_ep_bind(node->ep, &eq->fid, 0));
	check_ok(fi_enable(node->ep));
	node->peer = node_insert(node, node);
	check_delivery(node, node, 8);
	check_eq(fi_close(&eq->fid), -FI_EBUSY);
	node_close_endpoint(node);
	check_ok(fi_close(&eq->fid));
}

Test(eq, stays_open_while_a_domain_is_bound_to_it)
{
	struct node *node = node_open(OPTS(0));
	struct fid_domain *domain;
	struct fid_eq *queue;

	check_ok(fi_eq_open(node->fabric, &(struct fi_eq_attr){0}, &queue,
			    NULL));
	check_ok(fi_domain(node->fabric, node->info, &domain, NULL));
	check_ok(fi_domain_bind(domain, &queue->fid, 0));
	check_eq(fi_close(&queue->fid), -FI_EBUSY);
	check_ok(fi_close(&domain->fid));
	check_ok(fi_close(&queue->fid));
}

/* SPDX-License-Identifier: BSD-2-Clause OR GPL-2.0-only */
#include "support/harness.h"
#include <fcntl.h>
#include <signal.h>
#include <stdio.h>
#include <sys/wait.h>
#include <unistd.h>

#define WRITERS 3
#define EACH	40

/* Children inherit it. No part of it is a path or a format. */
static char name[64];
static struct node *base;

SUITE(av_shared);

static void choose_name(void)
{
	snprintf(name, sizeof(name), "../%%s%%n/ %d", getpid());
	start_libfabric();
}

static int try_open(const char *called, uint64_t flags, struct fid_av **av)
{
	struct fi_av_attr attr = {.name = called, .flags = flags};

	return fi_av_open(base->domain, &attr, av, NULL);
}

static struct fid_av *open_av(uint64_t flags)
{
	struct fid_av *av;

	check_ok(try_open(name, flags, &av));
	return av;
}

static struct node *open_node_on(struct fid_av *av)
{
	struct fid_av *own = base->av;
	struct node *node;

	base->av = av;
	node = node_open(OPTS(.domain_of = base, .share_av = true));
	base->av = own;
	return node;
}

/* An address that differs for each number. Nothing is sent to it. */
static fi_addr_t insert_number(struct fid_av *av, unsigned int number)
{
	char service[16];
	fi_addr_t addr;

	snprintf(service, sizeof(service), "%u", 1 + number);
	check_eq(fi_av_insertsvc(av, "127.0.0.1", service, &addr, 0, NULL), 1);
	return addr;
}

/* Its len is 0 if there is none. */
static struct address lookup(struct fid_av *av, fi_addr_t addr)
{
	struct address address = {.len = sizeof(address.bytes)};

	if (fi_av_lookup(av, addr, address.bytes, &address.len))
		address.len = 0;
	return address;
}

static void check_same(struct fid_av *a, struct fid_av *b, size_t count)
{
	struct address one, other;

	for (fi_addr_t i = 0; i < count; i++) {
		one = lookup(a, i);
		other = lookup(b, i);
		check_eq(one.len, other.len);
		check_ok(memcmp(one.bytes, other.bytes, one.len));
	}
}

Test(av_shared, bad_uses_are_refused)
{
	struct fid_av *writer, *reader, *av;
	char longest[257] = {0};
	struct address address;
	fi_addr_t addr;

	choose_name();
	base = node_open(OPTS(.caps = ALL_CAPS | FI_SHARED_AV));
	check(base->info->caps & base->info->domain_attr->caps & FI_SHARED_AV);
	check_eq(try_open(NULL, FI_READ, &av), -FI_EINVAL);
	check_eq(try_open("", 0, &av), -FI_EINVAL);
	check_eq(try_open(name, FI_READ, &av), -FI_ENOENT);
	memset(longest, 'x', 256);
	memcpy(longest, name, strlen(name));
	check_eq(try_open(longest, 0, &av), -FI_EINVAL);
	longest[255] = 0;
	check_ok(try_open(longest, 0, &av));

	writer = open_av(0);
	reader = open_av(FI_READ);
	address = node_address(base);
	addr = av_insert(writer, address);
	check_eq(fi_av_insert(reader, address.bytes, 1, NULL, 0, NULL),
		 -FI_EACCES);
	check_eq(fi_av_remove(reader, &addr, 1, 0), -FI_EACCES);
	check_eq(lookup(reader, addr).len, address.len);
	check_eq(lookup(av, addr).len, 0);
	check_ok(fi_close(&av->fid));
	check_ok(fi_close(&writer->fid));
	check_ok(fi_close(&reader->fid));
	check_eq(try_open(name, FI_READ, &av), -FI_ENOENT);
}

Test(av_shared, map_addr_is_returned_or_kept)
{
	struct fi_av_attr first = {.type = FI_AV_MAP, .name = name},
			  second = first;
	struct fid_av *a, *b;

	choose_name();
	base = node_open(OPTS(0));
	check_ok(fi_av_open(base->domain, &first, &a, NULL));
	second.map_addr = first.map_addr;
	check_ok(fi_av_open(base->domain, &second, &b, NULL));
	check(first.map_addr && second.map_addr == first.map_addr);
	for (unsigned int i = 0; i < 3; i++) {
		fi_addr_t addr = insert_number(b, i);

		check_eq(((fi_addr_t *) first.map_addr)[i], addr);
	}
	check_ok(fi_close(&a->fid));
	check_ok(fi_close(&b->fid));
}

/* The layout's version is the file's second word. */
Test(av_shared, another_layout_is_refused)
{
	struct fid_av *av, *other;
	char path[32], link[64];
	uint32_t version = 999;
	int changed = 0;

	choose_name();
	base = node_open(OPTS(0));
	av = open_av(0);
	for (int fd = 0; fd < 1024; fd++) {
		snprintf(path, sizeof(path), "/proc/self/fd/%d", fd);
		memset(link, 0, sizeof(link));
		if (readlink(path, link, sizeof(link) - 1) > 0 &&
		    strstr(link, "fi_npu-named"))
			changed += pwrite(fd, &version, sizeof(version), 4) > 0;
	}
	check(changed);
	log_clear();
	check_eq(try_open(name, 0, &other), -EPROTONOSUPPORT);
	check_eq(log_count("has layout version 999"), 1);
	check_ok(fi_close(&av->fid));
}

static fi_addr_t source_of_message(struct node *from, struct node *to,
				   fi_addr_t wanted)
{
	struct fi_cq_err_entry entry;
	fi_addr_t source;
	char byte = 0;

	post(fi_recv(to->ep, &byte, 1, NULL, wanted, NULL));
	post(fi_inject(from->ep, "x", 1, from->peer));
	wait_until(poll_entry(to->rx_cq, &entry, &source));
	check_eq(entry.err, 0);
	check_eq(byte, 'x');
	return source;
}

/* Inserts each address that it is sent, and removes index 0 for an empty one.
 */
static void change_on_request(struct channel *parent, void *count)
{
	struct address address;
	struct fid_av *av;

	base = node_open(OPTS(0));
	av = open_av(0);
	channel_barrier(parent);
	for (uintptr_t i = 0; i < (uintptr_t) count; i++) {
		channel_recv(parent, &address, sizeof(address));
		channel_swap(parent,
			     address.len ? av_insert(av, address) :
					   (uint64_t) fi_av_remove(
						   av, &(fi_addr_t){0}, 1, 0));
	}
	check_ok(fi_close(&av->fid));
}

static uint64_t request(struct channel *child, const struct node *node)
{
	struct address address = {.len = 0};

	if (node)
		address = node_address(node);
	channel_send(child, &address, sizeof(address));
	return channel_swap(child, 0);
}

Test(av_shared, endpoints_follow_another_processs_changes)
{
	struct node *node, *first, *second;
	struct channel *child;
	struct fid_av *av;
	char byte;

	choose_name();
	child = child_start(change_on_request, CTX(3));
	base = node_open(OPTS(0));
	channel_barrier(child);
	av = open_av(FI_READ);
	node = open_node_on(av);
	first = node_open(OPTS(0));
	second = node_open(OPTS(0));
	first->peer = node_insert(first, node);
	second->peer = node_insert(second, node);
	check_eq(source_of_message(first, node, FI_ADDR_UNSPEC),
		 FI_ADDR_NOTAVAIL);

	check_eq(request(child, first), 0);
	node->peer = 0;
	check_eq(source_of_message(first, node, FI_ADDR_UNSPEC), 0);
	check_eq(source_of_message(first, node, 0), 0);
	check_delivery(node, first, 8);

	post(fi_recv(node->ep, &byte, 1, NULL, 0, CTX(1)));
	check_ok(request(child, NULL));
	expect_error(node->rx_cq, CTX(1), FI_ECANCELED);
	check_eq(fi_inject(node->ep, "x", 1, 0), -FI_EINVAL);

	check_eq(request(child, second), 0);
	check_delivery(node, second, 8);
	check_eq(source_of_message(second, node, 0), 0);
	check_eq(source_of_message(first, node, FI_ADDR_UNSPEC),
		 FI_ADDR_NOTAVAIL);
	child_finish(child);
	node_close(node);
	check_ok(fi_close(&av->fid));
}

/* Whichever is first creates it. All insert the same numbers, and their own. */
static void insert_with_others(struct channel *parent, void *rank)
{
	fi_addr_t addrs[2 * EACH];
	struct fid_av *av;

	base = node_open(OPTS(0));
	channel_barrier(parent);
	av = open_av(0);
	for (unsigned int i = 0; i < EACH; i++) {
		addrs[i] = insert_number(av, i);
		addrs[EACH + i] =
			insert_number(av, (1 + (uintptr_t) rank) * EACH + i);
	}
	channel_send(parent, addrs, sizeof(addrs));
	channel_barrier(parent);
	check_ok(fi_close(&av->fid));
}

Test(av_shared, writers_that_race_agree)
{
	fi_addr_t addrs[WRITERS][2 * EACH];
	struct channel *children[WRITERS];
	struct fid_av *av;

	choose_name();
	for (size_t i = 0; i < WRITERS; i++)
		children[i] = child_start(insert_with_others, CTX(i));
	base = node_open(OPTS(0));
	for (size_t i = 0; i < WRITERS; i++)
		channel_barrier(children[i]);
	for (size_t i = 0; i < WRITERS; i++)
		channel_recv(children[i], addrs[i], sizeof(addrs[i]));
	av = open_av(0);
	for (size_t i = 0; i < WRITERS; i++) {
		channel_barrier(children[i]);
		child_finish(children[i]);
		for (unsigned int j = 0; j < EACH; j++) {
			check_eq(insert_number(av, j), addrs[i][j]);
			check_eq(insert_number(av, (1 + i) * EACH + j),
				 addrs[i][EACH + j]);
		}
	}
	check_eq(insert_number(av, 9999), (WRITERS + 1) * EACH);
	check_ok(fi_close(&av->fid));
}

/* It ends with more changes in one call than the log holds. */
Test(av_shared, two_holders_act_as_one_private_av)
{
	struct fid_av *avs[2], *late;
	fi_addr_t addr, all[1500];
	unsigned int number;

	choose_name();
	base = node_open(OPTS(0));
	avs[0] = open_av(0);
	avs[1] = open_av(0);
	for (int i = 0; i < 200; i++) {
		addr = number = random_below(20);
		if (random_below(2))
			check_eq(insert_number(avs[random_below(2)], number),
				 insert_number(base->av, number));
		else if (lookup(base->av, addr).len)
			check_ok(fi_av_remove(avs[random_below(2)], &addr, 1,
					      0) ||
				 fi_av_remove(base->av, &addr, 1, 0));
		check_same(base->av, avs[0], 20);
		check_same(base->av, avs[1], 20);
	}
	check_ok(fi_close(&avs[1]->fid));
	for (unsigned int i = 0; i < LENGTH(all); i++) {
		all[i] = insert_number(avs[0], 100 + i);
		check_eq(all[i], insert_number(base->av, 100 + i));
	}
	late = open_av(FI_READ);
	check_same(base->av, late, LENGTH(all) + 20);
	check_ok(fi_av_remove(avs[0], all, LENGTH(all), 0));
	check_ok(fi_av_remove(base->av, all, LENGTH(all), 0));
	check_same(base->av, late, LENGTH(all) + 20);
	check_ok(fi_close(&avs[0]->fid));
	check_ok(fi_close(&late->fid));
}

static void change_until_killed(struct channel *parent, void *arg)
{
	struct fid_av *av;
	fi_addr_t addr;

	base = node_open(OPTS(0));
	av = open_av(0);
	insert_number(av, 0);
	channel_barrier(parent);
	for (unsigned int i = 0;; i++) {
		addr = insert_number(av, 1 + i % 100);
		check_ok(fi_av_remove(av, &addr, 1, 0));
	}
}

Test(av_shared, it_outlives_its_creator_but_not_its_last_holder)
{
	struct channel *child;
	struct fid_av *av, *late;

	choose_name();
	child = child_start(change_until_killed, NULL);
	base = node_open(OPTS(0));
	channel_barrier(child);
	av = open_av(0);
	child_kill(child);
	check(insert_number(av, 500) >= 1);
	check_eq(insert_number(av, 0), 0);
	late = open_av(FI_READ);
	check_same(av, late, 4);
	check_ok(fi_close(&av->fid));
	check_ok(fi_close(&late->fid));

	child = child_start(change_until_killed, NULL);
	channel_barrier(child);
	child_kill(child);
	check_eq(try_open(name, FI_READ, &av), -FI_ENOENT);
}

static void try_inherited(struct channel *parent, void *av)
{
	check_eq(fi_av_remove(av, &(fi_addr_t){0}, 1, 0), -FI_EOPBADSTATE);
	channel_barrier(parent);
	channel_barrier(parent);
}

Test(av_shared, a_forked_child_does_not_hold_it)
{
	struct channel *child;
	struct fid_av *av;

	choose_name();
	base = node_open(OPTS(0));
	av = open_av(0);
	insert_number(av, 0);
	child = child_start(try_inherited, av);
	channel_barrier(child);
	check_ok(fi_close(&av->fid));
	check_eq(try_open(name, FI_READ, &av), -FI_ENOENT);
	channel_barrier(child);
	child_finish(child);
}

static void stop_then_look(struct channel *parent, void *arg)
{
	struct fid_av *av;

	base = node_open(OPTS(0));
	av = open_av(0);
	raise(SIGSTOP);
	wait_until(lookup(av, 9).len);
	check_ok(fi_close(&av->fid));
}

Test(av_shared, a_stopped_holder_is_waited_for_once)
{
	struct channel *child;
	struct fid_av *av;
	int status;

	choose_name();
	base = node_open(OPTS(0));
	av = open_av(0);
	child = child_start(stop_then_look, NULL);
	check_eq(waitpid(child->pid, &status, WUNTRACED), child->pid);
	for (unsigned int i = 0; i < 10; i++)
		check_eq(insert_number(av, i), i);
	check_eq(log_count("does not answer"), 1);
	check_ok(kill(child->pid, SIGCONT));
	child_finish(child);
	check_ok(fi_close(&av->fid));
}

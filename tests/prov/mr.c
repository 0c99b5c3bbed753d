/* SPDX-License-Identifier: BSD-2-Clause OR GPL-2.0-only */
#include "support/harness.h"
#include <sys/mman.h>
#include <unistd.h>

static struct node *a, *b;

SUITE(mr);

static int reg(void *buf, size_t len, uint64_t key, struct fid_mr **mr)
{
	return fi_mr_reg(b->domain, buf, len, REMOTE_ACCESS, 0, key, 0, mr,
			 NULL);
}

/* The error with which a write of that value completes. */
static int put(uint64_t value, uint64_t addr, uint64_t key)
{
	struct fi_cq_err_entry entry;

	post(write_with(a, &value, 8, addr, key, NULL, FI_DELIVERY_COMPLETE));
	wait_until(poll_entry(a->tx_cq, &entry, NULL));
	return entry.err;
}

Test(mr, any_memory_under_any_key)
{
	static const uint64_t keys[] = {0, 1ULL << 32, UINT64_MAX - 1};
	static uint64_t in_data;
	uint64_t on_stack = 0, *words[] = {&in_data, &on_stack, scratch(8)};
	struct fid_mr *mrs[LENGTH(keys)], *twin;

	node_pair(&a, &b, OPTS(0));
	for (size_t i = 0; i < LENGTH(keys); i++) {
		check_ok(reg(words[i], 8, keys[i], &mrs[i]));
		check_eq(fi_mr_key(mrs[i]), keys[i]);
		check_eq(reg(words[0], 8, keys[i], &twin), -FI_ENOKEY);
	}
	for (size_t i = 0; i < LENGTH(keys); i++)
		check_ok(put(i + 1, 0, keys[i]));
	for (size_t i = 0; i < LENGTH(keys); i++) {
		check_eq(*words[i], i + 1);
		check_ok(fi_close(&mrs[i]->fid));
	}
}

Test(mr, regv_and_regattr)
{
	uint64_t words[2] = {0};
	struct iovec iov[] = {{&words[0], 8}, {&words[1], 8}};
	struct fi_mr_attr attr = {.mr_iov = &iov[1],
				  .iov_count = 1,
				  .access = FI_REMOTE_WRITE,
				  .requested_key = 2,
				  .context = &attr};
	struct fid_mr *first, *second;

	node_pair(&a, &b, OPTS(0));
	check_eq(fi_mr_regv(b->domain, iov, 2, FI_REMOTE_WRITE, 0, 1, 0, &first,
			    NULL),
		 -FI_EINVAL);
	check_ok(fi_mr_regv(b->domain, iov, 1, FI_REMOTE_WRITE, 0, 1, 0, &first,
			    NULL));
	check_ok(fi_mr_regattr(b->domain, &attr, 0, &second));
	check(second->fid.context == &attr);
	check_ok(put(11, 0, 1));
	check_ok(put(22, 0, 2));
	check(words[0] == 11 && words[1] == 22);
	check_ok(fi_close(&first->fid));
	check_ok(fi_close(&second->fid));

	attr.iface = FI_HMEM_CUDA;
	check(fi_mr_regattr(b->domain, &attr, 0, &second) < 0);
}

/* MPICH tries this for dynamic windows, and copes with a refusal. */
Test(mr, the_whole_address_space_works_or_is_refused)
{
	struct fid_mr *mr;
	uint64_t word = 0;

	node_pair(&a, &b, OPTS(0));
	if (!reg(NULL, UINT64_MAX, 1, &mr)) {
		check_ok(put(5, (uintptr_t) &word, 1));
		check_eq(word, 5);
		check_ok(fi_close(&mr->fid));
	}
	check_eq(put(6, (uintptr_t) &word, 1), FI_ENOKEY);
}

MEMORY_TEST(mr, a_reused_key_names_the_new_memory)
{
	struct fid_mr *mr;
	uint64_t *words;

	node_pair(&a, &b, OPTS(0));
	words = region_open(b, memory, 64 * KIB, REMOTE_ACCESS)->buf;
	for (size_t i = 0; i < 8; i++) {
		check_ok(reg(&words[1000 * i + 1], 16, 7, &mr));
		check_ok(put(i + 1, 8, 7));
		check_eq(put(99, 16, 7), FI_EACCES);
		check_ok(fi_close(&mr->fid));
		if (i % 2)
			check_eq(put(99, 8, 7), FI_ENOKEY);
	}
	for (size_t i = 0; i < 8 * KIB; i++)
		check_eq(words[i],
			 i % 1000 == 2 && i < 8000 ? i / 1000 + 1 : 0);
}

MEMORY_TEST(mr, thousands_come_and_go)
{
	enum {
		COUNT = 5000
	};
	struct fid_mr **mrs = scratch(COUNT * sizeof(*mrs));
	uint64_t *words;

	node_pair(&a, &b, OPTS(0));
	words = region_open(b, memory, COUNT * sizeof(*words), REMOTE_ACCESS)
			->buf;
	for (size_t step = 1; step < repeats(4 * COUNT); step++) {
		size_t i = random_below(COUNT);

		if (step % 8 == 0) {
			check_eq(put(step, 0, i << 20), mrs[i] ? 0 : FI_ENOKEY);
			check_eq(words[i] == step, mrs[i] != NULL);
		} else if (!mrs[i]) {
			check_ok(reg(&words[i], 8, i << 20, &mrs[i]));
		} else if (step % 2) {
			check_ok(fi_close(&mrs[i]->fid));
			mrs[i] = NULL;
		}
	}
	for (size_t i = 0; i < COUNT; i++) {
		if (mrs[i])
			check_ok(fi_close(&mrs[i]->fid));
	}
}

MEMORY_TEST(mr, descriptors_are_accepted)
{
	struct region *out, *in;

	node_pair(&a, &b, OPTS(0));
	out = region_open(a, memory, MIB, FI_SEND);
	in = region_open(b, memory, MIB, FI_RECV);
	post(fi_recv(b->ep, in->buf, MIB, fi_mr_desc(in->mr), FI_ADDR_UNSPEC,
		     in));
	post(fi_send(a->ep, fill(out->buf, MIB, 1), MIB, fi_mr_desc(out->mr),
		     a->peer, out));
	expect_done(b->rx_cq, in);
	expect_done(a->tx_cq, out);
	check_pattern(in->buf, MIB, 1);
}

MEMORY_TEST(mr, basic_mode_uses_addresses_and_the_providers_keys)
{
	struct node **nodes[] = {&a, &b};
	struct fi_info *hints = hints_for(FI_RMA), *info;
	struct region *region;
	uint64_t *words;

	hints->domain_attr->mr_mode = 1; /* FI_MR_BASIC, deprecated in 2.x */
	for (size_t i = 0; i < LENGTH(nodes); i++) {
		check_ok(fi_getinfo(API_VERSION, NULL, NULL, 0, hints, &info));
		*nodes[i] = node_open_info(info, OPTS(0));
	}
	fi_freeinfo(hints);
	a->peer = node_insert(a, b);
	region = region_open(b, memory, 16, REMOTE_ACCESS);
	words = region->buf;
	check_ok(put(5, (uintptr_t) &words[1], fi_mr_key(region->mr)));
	check_eq(put(6, 0, fi_mr_key(region->mr)), FI_EACCES);
	check(words[0] == 0 && words[1] == 5);
}

static void *map_pages(void *at, size_t len, bool shared)
{
	int fd = memfd_create("remapped", MFD_CLOEXEC);

	check_ok(ftruncate(fd, (off_t) len));
	at = mmap(at, len, PROT_READ | PROT_WRITE,
		  (shared ? MAP_SHARED : MAP_PRIVATE) | (at ? MAP_FIXED : 0),
		  fd, 0);
	check(at != MAP_FAILED);
	/* The descriptor stays open, or peers could not map it anyway. */
	return at;
}

/* The region is the target of a write, and then the source of a write and of a
 * message, with its descriptor. */
static void check_region_is_at(struct node *owner, struct node *other,
			       struct fid_mr *mr, char *buf, size_t len,
			       uint64_t id)
{
	struct region *far =
		region_open(other, MEMORY_MAPPED, len, REMOTE_ACCESS);

	post(write_with(other, patterned(len, id), len, 0, fi_mr_key(mr), NULL,
			FI_COMPLETION | FI_DELIVERY_COMPLETE));
	expect_done(other->tx_cq, NULL);
	check_pattern(buf, len, id);
	post(fi_write(owner->ep, fill(buf, len, id + 1), len, fi_mr_desc(mr),
		      owner->peer, 0, far->key, NULL));
	expect_done(owner->tx_cq, NULL);
	check_pattern(far->buf, len, id + 1);
	post(fi_recv(other->ep, far->buf, len, NULL, FI_ADDR_UNSPEC, NULL));
	post(fi_send(owner->ep, fill(buf, len, id + 2), len, fi_mr_desc(mr),
		     owner->peer, NULL));
	expect_done(other->rx_cq, NULL);
	expect_done(owner->tx_cq, NULL);
	check_pattern(far->buf, len, id + 2);
}

Test(mr, without_allocated_a_region_follows_its_addresses_to_new_pages)
{
	struct fi_info *hints = hints_for(ALL_CAPS), *info;
	const size_t len = 256 * KIB;
	struct node *owner, *other;
	struct fid_mr *mr;
	uint64_t id = 1;
	char *buf;

	check_ok(fi_getinfo(API_VERSION, NULL, NULL, 0, hints, &info));
	fi_freeinfo(hints);
	check_eq(info->domain_attr->mr_mode, 0);
	owner = node_open_info(info, OPTS(0));
	other = node_open(OPTS(0));
	owner->peer = node_insert(owner, other);
	other->peer = node_insert(other, owner);
	for (int shared = 0; shared < 2; shared++) {
		buf = map_pages(NULL, len, shared);
		check_ok(fi_mr_reg(owner->domain, buf, len, REMOTE_ACCESS, 0,
				   99, 0, &mr, NULL));
		for (int round = 0; round < 3; round++, id += 6) {
			note("shared %d, round %d", shared, round);
			check_region_is_at(owner, other, mr, buf, 8, id);
			check_region_is_at(owner, other, mr, buf, len, id + 3);
			map_pages(buf, len, round % 2);
		}
		check_ok(fi_close(&mr->fid));
	}
}

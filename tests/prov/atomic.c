/* SPDX-License-Identifier: BSD-2-Clause OR GPL-2.0-only */
#include "support/atomic_model.h"
#include "support/harness.h"
#include <sys/mman.h>

#define OPERAND_MAX (64 * KIB)
#define OFFSET	    64

enum form {
	PLAIN,
	VECTOR,
	MESSAGE,
	INJECT
};

static struct node *a, *b;
static struct region *region;

SUITE(atomic);

/* One operation, with every list cut at places of its own. */
struct call {
	struct fi_ioc operand[IOV_LIMIT], compare[IOV_LIMIT], result[IOV_LIMIT];
	struct fi_rma_ioc remote[IOV_LIMIT];
	struct fi_msg_atomic msg;
};

static void cut(struct fi_ioc *ioc, char *buf, const struct model_case *drawn)
{
	size_t size = model_size(drawn->datatype);
	struct iovec iov[IOV_LIMIT];

	split(buf, drawn->count, iov, IOV_LIMIT);
	for (size_t i = 0; i < IOV_LIMIT; buf += iov[i++].iov_len * size)
		ioc[i] = (struct fi_ioc){buf, iov[i].iov_len};
}

static void prepare(struct call *call, const struct model_case *drawn)
{
	cut(call->operand, drawn->operand, drawn);
	for (size_t i = 0; i < IOV_LIMIT; i++)
		call->remote[i] = (struct fi_rma_ioc){
			OFFSET + ((char *) call->operand[i].addr -
				  drawn->operand),
			call->operand[i].count, region->key};
	cut(call->operand, drawn->operand, drawn);
	cut(call->compare, drawn->compare, drawn);
	cut(call->result, drawn->result, drawn);
	call->msg = (struct fi_msg_atomic){
		call->operand, NULL,	  IOV_LIMIT,	   a->peer,
		call->remote,  IOV_LIMIT, drawn->datatype, drawn->op,
		NULL,	       0};
}

static ssize_t base_as(enum form form, const struct model_case *drawn,
		       struct call *call)
{
	if (form == PLAIN)
		return fi_atomic(a->ep, drawn->operand, drawn->count, NULL,
				 a->peer, OFFSET, region->key, drawn->datatype,
				 drawn->op, NULL);
	if (form == VECTOR)
		return fi_atomicv(a->ep, call->operand, NULL, IOV_LIMIT,
				  a->peer, OFFSET, region->key, drawn->datatype,
				  drawn->op, NULL);
	if (form == MESSAGE)
		return fi_atomicmsg(a->ep, &call->msg, 0);
	return fi_inject_atomic(a->ep, drawn->operand, drawn->count, a->peer,
				OFFSET, region->key, drawn->datatype,
				drawn->op);
}

static ssize_t fetch_as(enum form form, const struct model_case *drawn,
			struct call *call)
{
	if (form == PLAIN)
		return fi_fetch_atomic(
			a->ep,
			drawn->op == FI_ATOMIC_READ ? NULL : drawn->operand,
			drawn->count, NULL, drawn->result, NULL, a->peer,
			OFFSET, region->key, drawn->datatype, drawn->op, NULL);
	if (form == VECTOR)
		return fi_fetch_atomicv(a->ep, call->operand, NULL, IOV_LIMIT,
					call->result, NULL, IOV_LIMIT, a->peer,
					OFFSET, region->key, drawn->datatype,
					drawn->op, NULL);
	return fi_fetch_atomicmsg(a->ep, &call->msg, call->result, NULL,
				  IOV_LIMIT, 0);
}

static ssize_t compare_as(enum form form, const struct model_case *drawn,
			  struct call *call)
{
	if (form == PLAIN)
		return fi_compare_atomic(
			a->ep, drawn->operand, drawn->count, NULL,
			drawn->compare, NULL, drawn->result, NULL, a->peer,
			OFFSET, region->key, drawn->datatype, drawn->op, NULL);
	if (form == VECTOR)
		return fi_compare_atomicv(
			a->ep, call->operand, NULL, IOV_LIMIT, call->compare,
			NULL, IOV_LIMIT, call->result, NULL, IOV_LIMIT, a->peer,
			OFFSET, region->key, drawn->datatype, drawn->op, NULL);
	return fi_compare_atomicmsg(a->ep, &call->msg, call->compare, NULL,
				    IOV_LIMIT, call->result, NULL, IOV_LIMIT,
				    0);
}

static void try_against_model(enum form form, bool fetch, unsigned int op,
			      unsigned int type, size_t count)
{
	struct fid_cntr *cntr =
		b->cntr[fetch ? CNTR_REMOTE_READ : CNTR_REMOTE_WRITE];
	char *target = (char *) region->buf + OFFSET;
	struct model_case drawn = model_draw(op, type, count, target);
	uint64_t before = fi_cntr_read(cntr);
	struct call call;

	note("form %d, fetch %d, op %u, datatype %u, count %zu", form, fetch,
	     op, type, count);
	prepare(&call, &drawn);
	fill(target + drawn.len, OFFSET, 1);
	if (model_compares(op))
		post(compare_as(form, &drawn, &call));
	else
		post((fetch ? fetch_as : base_as)(form, &drawn, &call));
	if (form == INJECT)
		memset(drawn.operand, 0, drawn.len);
	else
		check_eq(expect_done(a->tx_cq, NULL).flags,
			 FI_ATOMIC | (fetch ? FI_READ : FI_WRITE));
	expect_count(cntr, before + 1);
	check_zero(region->buf, OFFSET);
	check_pattern(target + drawn.len, OFFSET, 1);
	model_check(&drawn, target, fetch);
}

static void try_every_form(unsigned int op, unsigned int type, size_t count)
{
	for (enum form form = PLAIN; form <= INJECT; form++) {
		if (form != INJECT)
			try_against_model(form, true, op, type, count);
		if (!model_compares(op) && op != FI_ATOMIC_READ &&
		    (form != INJECT || count * model_size(type) <= INJECT_SIZE))
			try_against_model(form, false, op, type, count);
	}
}

static void open_target(enum memory memory)
{
	node_pair(&a, &b, OPTS(.counters = true));
	region = region_open(b, memory, 2 * OPERAND_MAX, REMOTE_ACCESS);
}

MEMORY_TEST(atomic, every_operation_agrees_with_the_model)
{
	open_target(memory);
	for (unsigned int type = 0; type < MODEL_TYPES; type++) {
		for (unsigned int op = 0; op < MODEL_OPS; op++) {
			if (!model_defined(op, type))
				continue;
			try_every_form(op, type, 1);
			try_every_form(op, type, 2 + random_below(30));
		}
	}
	expect_quiet(a->tx_cq);
}

MEMORY_TEST(atomic, the_largest_count_works)
{
	static const unsigned int types[] = {FI_UINT16, FI_DOUBLE,
					     FI_LONG_DOUBLE_COMPLEX};

	open_target(memory);
	for (size_t i = 0; i < LENGTH(types); i++) {
		try_every_form(FI_SUM, types[i],
			       OPERAND_MAX / model_size(types[i]));
		try_every_form(FI_CSWAP, types[i],
			       OPERAND_MAX / model_size(types[i]));
		try_every_form(FI_SUM, types[i],
			       INJECT_SIZE / model_size(types[i]));
	}
}

static void check_valid(unsigned int op, unsigned int type, uint64_t family,
			bool valid)
{
	struct fi_atomic_attr attr;
	size_t count = 0;
	int ret;

	if (family == FI_COMPARE_ATOMIC)
		ret = fi_compare_atomicvalid(a->ep, type, op, &count);
	else if (family == FI_FETCH_ATOMIC)
		ret = fi_fetch_atomicvalid(a->ep, type, op, &count);
	else
		ret = fi_atomicvalid(a->ep, type, op, &count);
	check_eq(ret, valid ? 0 : -FI_EOPNOTSUPP);
	check_eq(fi_query_atomic(a->domain, type, op, &attr, family), ret);
	if (!valid)
		return;
	check_eq(count, OPERAND_MAX / model_size(type));
	check_eq(attr.count, count);
	check_eq(attr.size, model_size(type));
}

Test(atomic, valid_exactly_where_the_manual_defines_it)
{
	a = node_open(OPTS(0));
	for (unsigned int type = 0; type < MODEL_TYPES + 6; type++) {
		for (unsigned int op = 0; op < MODEL_OPS + 2; op++) {
			bool defined = type < MODEL_TYPES && op < MODEL_OPS &&
				       model_defined(op, type);

			note("op %u, datatype %u", op, type);
			check_valid(op, type, 0,
				    defined && !model_compares(op) &&
					    op != FI_ATOMIC_READ);
			check_valid(op, type, FI_FETCH_ATOMIC,
				    defined && !model_compares(op));
			check_valid(op, type, FI_COMPARE_ATOMIC,
				    defined && model_compares(op));
		}
	}
}

/* The error with which a fetching operation on two words completes. */
static int outcome(enum fi_op op, uint64_t addr, uint64_t key)
{
	uint64_t ones[] = {1, 1}, old[] = {7, 7};
	struct fi_cq_err_entry entry;

	post(fi_fetch_atomic(a->ep, ones, 2, NULL, old, NULL, a->peer, addr,
			     key, FI_UINT64, op, NULL));
	wait_until(poll_entry(a->tx_cq, &entry, NULL));
	check_eq(old[0], entry.err ? 7 : 0);
	return entry.err;
}

MEMORY_TEST(atomic, a_bad_one_fails_and_changes_no_byte)
{
	uint64_t *ones = patterned(2 * OPERAND_MAX, 1), read_only, write_only;

	open_target(memory);
	read_only =
		region_open(b, memory, 2 * OPERAND_MAX, FI_REMOTE_READ)->key;
	write_only =
		region_open(b, memory, 2 * OPERAND_MAX, FI_REMOTE_WRITE)->key;
	check_eq(outcome(FI_SUM, 0, 404), FI_ENOKEY);
	check_eq(outcome(FI_SUM, 2 * OPERAND_MAX - 8, region->key), FI_EACCES);
	check_eq(outcome(FI_SUM, UINT64_MAX - 7, region->key), FI_EACCES);
	check_eq(outcome(FI_SUM, 0, read_only), FI_EACCES);
	check_eq(outcome(FI_ATOMIC_READ, 0, write_only), FI_EACCES);
	check_eq(outcome(FI_SUM, 0, write_only), FI_EACCES);
	check_ok(outcome(FI_ATOMIC_READ, 0, read_only));
	post(fi_inject_atomic(a->ep, ones, 1, a->peer, 0, read_only, FI_UINT64,
			      FI_SUM));
	expect_error(a->tx_cq, NULL, FI_EACCES);
	post(fi_atomic(a->ep, ones, OPERAND_MAX / 8, NULL, a->peer,
		       OPERAND_MAX + 8, region->key, FI_UINT64, FI_SUM, NULL));
	expect_error(a->tx_cq, NULL, FI_EACCES);

	check(retry(fi_atomic(a->ep, ones, 1, NULL, a->peer, 0, region->key,
			      FI_DOUBLE, FI_BOR, NULL)) < 0);
	check(retry(fi_atomic(a->ep, ones, 1, NULL, a->peer, 0, region->key,
			      FI_UINT64, FI_CSWAP, NULL)) < 0);
	check(retry(fi_atomic(a->ep, ones, OPERAND_MAX / 8 + 1, NULL, a->peer,
			      0, region->key, FI_UINT64, FI_SUM, NULL)) < 0);
	check(retry(fi_atomic(a->ep, ones, (SIZE_MAX >> 3) + 2, NULL, a->peer,
			      0, region->key, FI_UINT64, FI_SUM, NULL)) < 0);
	expect_quiet(a->tx_cq);
	for (struct region *each = b->regions; each; each = each->next)
		check_zero(each->buf, 2 * OPERAND_MAX);
	check_ok(outcome(FI_SUM, 0, region->key));
}

MEMORY_TEST(atomic, it_can_carry_cq_data)
{
	uint64_t five = 5;
	struct fi_ioc operand = {&five, 1};
	struct fi_rma_ioc remote = {.count = 1};
	struct fi_cq_err_entry entry;

	open_target(memory);
	remote.key = region->key;
	post(fi_atomicmsg(a->ep,
			  &(struct fi_msg_atomic){&operand, NULL, 1, a->peer,
						  &remote, 1, FI_UINT64, FI_SUM,
						  NULL, CQ_DATA},
			  FI_REMOTE_CQ_DATA));
	entry = expect_done(b->rx_cq, NULL);
	check_eq(entry.flags, FI_ATOMIC | FI_REMOTE_WRITE | FI_REMOTE_CQ_DATA);
	check_eq(entry.data, CQ_DATA);
	check_eq(*(uint64_t *) region->buf, 5);
	expect_done(a->tx_cq, NULL);
}

#define ADDERS 3
#define ADDS   repeats(1000)

struct totals {
	__uint128_t wide;
	uint64_t tickets;
	double real;
};

/* Returns the sum of the tickets that it drew. */
static uint64_t add_to_totals(uint64_t key)
{
	uint64_t one = 1, ticket, sum = 0;
	__uint128_t wide = UINT64_MAX;
	double half = 0.5;

	for (size_t i = 0; i < ADDS; i++) {
		post(fi_inject_atomic(a->ep, &wide, 1, a->peer,
				      offsetof(struct totals, wide), key,
				      FI_UINT128, FI_SUM));
		post(fi_inject_atomic(a->ep, &half, 1, a->peer,
				      offsetof(struct totals, real), key,
				      FI_DOUBLE, FI_SUM));
		post(fi_fetch_atomic(a->ep, &one, 1, NULL, &ticket, NULL,
				     a->peer, offsetof(struct totals, tickets),
				     key, FI_UINT64, FI_SUM, NULL));
		expect_done(a->tx_cq, NULL);
		sum += ticket;
	}
	return sum;
}

static void adder(struct channel *parent, void *by_frames)
{
	if (by_frames)
		path_also_disable("mte");
	a = node_open(OPTS(0));
	node_connect(a, parent);
	channel_swap(parent, add_to_totals(channel_swap(parent, 0)));
	channel_barrier(parent);
}

MEMORY_TEST(atomic, processes_on_different_routes_lose_no_update)
{
	const uint64_t adds = ADDERS * ADDS;
	struct channel *children[ADDERS];
	struct totals *totals;
	uint64_t sum = 0;

	for (int i = 0; i < ADDERS; i++)
		children[i] = child_start(adder, CTX(i == 0));
	b = node_open(OPTS(0));
	region = region_open(b, memory, sizeof(*totals), REMOTE_ACCESS);
	totals = region->buf;
	for (int i = 0; i < ADDERS; i++)
		node_connect(b, children[i]);
	for (int i = 0; i < ADDERS; i++)
		channel_swap(children[i], region->key);
	for (int i = 0; i < ADDERS; i++)
		sum += channel_swap(children[i], 0);
	check_eq(totals->tickets, adds);
	check_eq(sum, adds * (adds - 1) / 2);
	check(totals->real == 0.5 * (double) adds);
	check(totals->wide == (__uint128_t) UINT64_MAX * adds);
	for (int i = 0; i < ADDERS; i++)
		channel_barrier(children[i]);
}

#define SHARED_WORDS 512
#define SHARED_SUMS  2000

static void sum_into(struct channel *other, void *words)
{
	uint64_t *ones = scratch(SHARED_WORDS * sizeof(*ones));
	struct fid_mr *mr;

	for (size_t i = 0; i < SHARED_WORDS; i++)
		ones[i] = 1;
	node_pair(&a, &b, OPTS(0));
	check_ok(fi_mr_reg(b->domain, words, SHARED_WORDS * sizeof(*ones),
			   REMOTE_ACCESS, 0, 1, 0, &mr, NULL));
	channel_barrier(other);
	for (int i = 0; i < SHARED_SUMS; i++) {
		post(fi_atomic(a->ep, ones, SHARED_WORDS, NULL, a->peer, 0, 1,
			       FI_UINT64, FI_SUM, NULL));
		expect_done(a->tx_cq, NULL);
	}
	channel_barrier(other);
	check_ok(fi_close(&mr->fid));
}

Test(atomic, two_owners_of_one_anonymous_mapping_lose_no_update)
{
	uint64_t *words =
		mmap(NULL, SHARED_WORDS * sizeof(*words),
		     PROT_READ | PROT_WRITE, MAP_SHARED | MAP_ANONYMOUS, -1, 0);

	check(words != MAP_FAILED);
	sum_into(child_start(sum_into, words), words);
	for (size_t i = 0; i < SHARED_WORDS; i++)
		check_eq(words[i], 2 * SHARED_SUMS);
}

/* MPI allows any byte displacement, and MPICH passes it through. */
MEMORY_TEST(atomic, a_target_may_have_any_alignment)
{
	static const size_t counts[] = {1, 3, 300};

	open_target(memory);
	for (unsigned int type = 0; type < MODEL_TYPES; type++) {
		for (size_t i = 0; i < LENGTH(counts); i++) {
			/* Some of these straddle a cache line. */
			size_t at = OFFSET - 1 - random_below(7);
			char *target = (char *) region->buf + at;
			struct model_case drawn =
				model_draw(FI_SUM, type, counts[i], target);

			note("datatype %u, count %zu", type, counts[i]);
			post(fi_fetch_atomic(a->ep, drawn.operand, drawn.count,
					     NULL, drawn.result, NULL, a->peer,
					     at, region->key, type, FI_SUM,
					     NULL));
			expect_done(a->tx_cq, NULL);
			model_check(&drawn, target, true);
		}
	}
}

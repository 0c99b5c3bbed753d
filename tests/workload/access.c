/* SPDX-License-Identifier: BSD-2-Clause OR GPL-2.0-only */
/*
 * RMA and atomics. An actor touches only its own slice of each region, and the
 * shared counter. It lets accesses overlap only where libfabric orders them, so
 * it can apply each to the region's model as it starts it.
 */
#include "workload/actor.h"

#define WORD	  sizeof(uint64_t)
#define WORDS_MAX 2048

static struct region_record *record_of(const struct access *access)
{
	return &ledger->accounts[access->target].regions[access->region];
}

static bool is_atomic(const struct access *access)
{
	return access->kind >= ACCESS_ATOMIC;
}

static bool has_result(const struct access *access)
{
	return access->kind != ACCESS_WRITE && access->kind != ACCESS_ATOMIC;
}

static bool overlap(const struct access *a, const struct access *b)
{
	return a->target == b->target && a->region == b->region &&
	       a->offset < b->offset + b->len && b->offset < a->offset + a->len;
}

static bool conflict(const struct access *a, const struct access *b)
{
	return overlap(a, b) && !(is_atomic(a) && is_atomic(b)) &&
	       !(a->kind == ACCESS_READ && b->kind == ACCESS_READ);
}

static bool must_wait(const struct op *op)
{
	if (op->access.flags & FI_FENCE)
		return false;
	for (const struct op *other = self->ops; other < op; other++) {
		if (other->open && conflict(&op->access, &other->access))
			return true;
	}
	return false;
}

/* The model. */

static uint64_t combine(enum fi_op op, uint64_t old, uint64_t operand,
			uint64_t compare)
{
	switch (op) {
	case FI_SUM:
		return old + operand;
	case FI_BXOR:
		return old ^ operand;
	case FI_MAX:
		return old > operand ? old : operand;
	case FI_CSWAP:
		return old == compare ? operand : old;
	default:
		return operand;
	}
}

static void model_atomic(struct op *op, uint64_t *words)
{
	uint64_t operands[WORDS_MAX], compares[WORDS_MAX];

	for (size_t i = 0; i < op->access.len / WORD; i++) {
		operands[i] = random_u64();
		compares[i] = words[i] + one_in(2);
		words[i] = combine(op->access.op, words[i], operands[i],
				   compares[i]);
	}
	buffer_store(&op->out, operands, op->out.len);
	if (op->compare.len)
		buffer_store(&op->compare, compares, op->compare.len);
}

/* Fills the operation's buffers, and notes what it will find and leave. */
static void model_access(struct op *op)
{
	struct access *access = &op->access;
	char *model = record_of(access)->model + access->offset;

	if (access->out_of_range)
		return;
	if (access->kind == ACCESS_COUNT) {
		buffer_store(&op->out, &(uint64_t){1}, WORD);
		record_of(access)->adds++;
		return;
	}
	access->expected = malloc(access->len);
	check(access->expected);
	memcpy(access->expected, model, access->len);
	if (access->kind == ACCESS_WRITE)
		buffer_store(&op->out, fill(model, access->len, random_u64()),
			     access->len);
	else if (is_atomic(access))
		model_atomic(op, (uint64_t *) model);
}

/* The calls. */

static ssize_t post_rma(struct op *op, fi_addr_t to, uint64_t key)
{
	const struct access *access = &op->access;
	const struct fi_rma_iov remote = {access->offset, access->len, key};
	const struct fi_msg_rma msg = {.msg_iov = op->iov,
				       .desc = op->desc,
				       .iov_count = op->iov_count,
				       .addr = to,
				       .rma_iov = &remote,
				       .rma_iov_count = 1,
				       .context = op};
	struct fid_ep *ep = self->node->ep;

	if (op->by_msg)
		return access->kind == ACCESS_READ ?
			       fi_readmsg(ep, &msg, access->flags) :
			       fi_writemsg(ep, &msg, access->flags);
	if (access->kind == ACCESS_READ)
		return fi_read(ep, op->in.addr, access->len, op->in.desc, to,
			       access->offset, key, op);
	return fi_write(ep, op->out.addr, access->len, op->out.desc, to,
			access->offset, key, op);
}

static ssize_t post_atomic(struct op *op, fi_addr_t to, uint64_t key)
{
	const struct access *access = &op->access;
	struct fid_ep *ep = self->node->ep;
	size_t count = access->len / WORD;

	if (access->kind == ACCESS_ATOMIC)
		return fi_atomic(ep, op->out.addr, count, op->out.desc, to,
				 access->offset, key, FI_UINT64, access->op,
				 op);
	if (access->kind == ACCESS_COMPARE)
		return fi_compare_atomic(
			ep, op->out.addr, count, op->out.desc, op->compare.addr,
			op->compare.desc, op->in.addr, op->in.desc, to,
			access->offset, key, FI_UINT64, access->op, op);
	return fi_fetch_atomic(ep, op->out.addr, count, op->out.desc,
			       op->in.addr, op->in.desc, to, access->offset,
			       key, FI_UINT64, access->op, op);
}

static ssize_t post_access(struct op *op)
{
	struct access *access = &op->access;
	uint64_t key = region_key(access->target, access->region);
	fi_addr_t to = self->addrs[access->target];
	ssize_t ret;

	access->started_at = tick();
	ret = is_atomic(access) ? post_atomic(op, to, key) :
				  post_rma(op, to, key);
	if (!ret && access->flags & FI_INJECT)
		buffer_poison(&op->out);
	return ret;
}

/* The outcome. */

static void check_failure(const struct access *access, int err)
{
	ledger->tally.refused++;
	if (!access->out_of_range && !record_of(access)->closing_at &&
	    !ledger->accounts[access->target].leaving_at)
		fail("an access to an open region failed: %s",
		     fi_strerror(err));
}

/* The model has applied every access, even one that a close then cut short. */
static bool model_is_sure(const struct op *op)
{
	const struct access *access;

	for (const struct op *other = self->ops; other < op; other++) {
		access = &other->access;
		if (access->failed && !access->out_of_range &&
		    access->kind != ACCESS_READ && overlap(access, &op->access))
			return false;
	}
	return true;
}

static void check_success(const struct op *op)
{
	const struct access *access = &op->access;
	struct region_record *record = record_of(access);
	uint64_t closed_at = record->closed_at, value;
	const char *result = buffer_load(&op->in);

	ledger->tally.accesses++;
	check(!access->out_of_range);
	if (closed_at && closed_at < access->started_at)
		fail("an access succeeded after its region had closed");
	if (access->kind == ACCESS_COUNT) {
		memcpy(&value, result, WORD);
		check(value < record->adds);
		check(!atomic_exchange(&record->fetched[value], true));
	} else if (has_result(access) &&
		   memcmp(result, access->expected, access->len) != 0 &&
		   model_is_sure(op)) {
		fail("an access gave the wrong bytes%s",
		     record->closing_at ? ", as its region closed" : "");
	}
}

static void complete_access(struct op *op, const struct fi_cq_err_entry *entry,
			    uint32_t source)
{
	const struct access *access = &op->access;

	note("round %u, actor %u: access of kind %d, flags %#llx, to %zu bytes "
	     "of region %u of actor %u, in %s memory",
	     ledger->round.number, self->index, access->kind,
	     (unsigned long long) access->flags, access->len, access->region,
	     access->target, memory_name(record_of(access)->memory));
	op->access.failed = entry->err;
	if (entry->err) {
		check_failure(access, entry->err);
	} else {
		check(entry->flags & (is_atomic(access) ? FI_ATOMIC : FI_RMA));
		check_success(op);
	}
	note("round %u, actor %u", ledger->round.number, self->index);
}

/* The choice. */

static void choose_range(struct access *access)
{
	size_t slice = ledger->round.slice_len, unit = 1;

	if (is_atomic(access)) {
		unit = WORD;
		slice = slice < WORDS_MAX * WORD ? slice : WORDS_MAX * WORD;
	}
	access->len = one_in(3) ?
			      WORD :
			      unit + random_size(slice - unit) / unit * unit;
	access->offset = slice_offset(self->index);
	/* Often the same place, so that order matters. */
	if (one_in(2))
		access->offset +=
			random_below(slice - access->len + 1) / unit * unit;
	access->out_of_range = one_in(32);
	if (access->out_of_range)
		access->offset = region_len() - access->len + unit;
}

/* Runs of accesses go to one region, so that they meet there. */
static void choose_region(struct access *access)
{
	if (one_in(3)) {
		self->run.target = (uint32_t) random_below(ledger->actors);
		self->run.region = (uint32_t) random_below(region_count());
	}
	access->target = self->run.target;
	access->region = self->run.region;
}

static void choose_access(struct access *access, bool by_msg)
{
	static const enum access_kind kinds[] = {
		ACCESS_WRITE,  ACCESS_WRITE, ACCESS_READ,    ACCESS_READ,
		ACCESS_ATOMIC, ACCESS_FETCH, ACCESS_COMPARE, ACCESS_COUNT};
	static const enum fi_op ops[] = {FI_SUM, FI_BXOR, FI_MAX,
					 FI_ATOMIC_WRITE};

	access->kind = kinds[random_below(LENGTH(kinds))];
	choose_region(access);
	if (access->kind == ACCESS_COUNT) {
		access->op = FI_SUM;
		access->len = WORD;
		return;
	}
	access->op = access->kind == ACCESS_COMPARE ?
			     FI_CSWAP :
			     ops[random_below(LENGTH(ops))];
	choose_range(access);
	if (is_atomic(access) || !by_msg)
		return;
	if (one_in(2))
		access->flags |= FI_FENCE;
	if (access->kind == ACCESS_WRITE && access->len <= INJECT_SIZE &&
	    one_in(2))
		access->flags |= FI_INJECT;
}

struct op *access_random(void)
{
	struct op *op = op_new(true);
	struct access *access = &op->access;

	op->call = post_access;
	op->must_wait = must_wait;
	op->complete = complete_access;
	choose_access(access, op->by_msg);
	if (access->kind != ACCESS_READ)
		op->out = pools_take(&self->pools, access->len);
	if (access->kind == ACCESS_COMPARE)
		op->compare = pools_take(&self->pools, access->len);
	if (has_result(access))
		op->in = pools_take(&self->pools, access->len);
	op_split(op, access->kind == ACCESS_READ ? &op->in : &op->out);
	model_access(op);
	return op;
}

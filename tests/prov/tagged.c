/* SPDX-License-Identifier: BSD-2-Clause OR GPL-2.0-only */
#include "support/harness.h"

#define TAG 0x8123456789abcdefULL

static const size_t sizes[] = {
	0, 8, 100, INJECT_SIZE, EAGER_SIZE, EAGER_SIZE + 1, MIB};

static struct node *a, *b;

SUITE(tagged);

static ssize_t trecv_with(void *buf, size_t len, uint64_t tag, uint64_t ignore,
			  fi_addr_t from, void *context, uint64_t flags)
{
	struct iovec iov = {buf, len};
	struct fi_msg_tagged msg = {&iov, NULL,	  buf ? 1 : 0, from,
				    tag,  ignore, context,     0};

	return fi_trecvmsg(b->ep, &msg, flags | FI_COMPLETION);
}

enum form {
	PLAIN,
	VECTOR,
	MESSAGE,
	WITH_DATA,
	INJECT_DATA,
	INJECT,
	FORMS
};

static ssize_t send_as(enum form form, void *buf, size_t len)
{
	struct iovec iov[4];
	struct fi_msg_tagged msg = {iov, NULL, 4,   a->peer,
				    TAG, 0,    buf, CQ_DATA};

	split(buf, len, iov, 4);
	switch (form) {
	case PLAIN:
		return fi_tsend(a->ep, buf, len, NULL, a->peer, TAG, buf);
	case VECTOR:
		return fi_tsendv(a->ep, iov, NULL, 4, a->peer, TAG, buf);
	case MESSAGE:
		return fi_tsendmsg(a->ep, &msg, FI_REMOTE_CQ_DATA);
	case WITH_DATA:
		return fi_tsenddata(a->ep, buf, len, NULL, CQ_DATA, a->peer,
				    TAG, buf);
	case INJECT_DATA:
		return fi_tinjectdata(a->ep, buf, len, CQ_DATA, a->peer, TAG);
	default:
		return fi_tinject(a->ep, buf, len, a->peer, TAG);
	}
}

static void check_form(enum form form, size_t len)
{
	char *out = patterned(len, 1), *in = scratch(len);
	bool has_data = form >= MESSAGE && form != INJECT;
	struct fi_cq_err_entry entry;
	struct iovec iov[4];

	note("form %d, %zu bytes", form, len);
	split(in, len, iov, 4);
	if (form % 2)
		post(fi_trecvv(b->ep, iov, NULL, 4, b->peer, TAG, 0, in));
	else
		post(fi_trecv(b->ep, in, len, NULL, FI_ADDR_UNSPEC, 0, ~0ULL,
			      in));
	post(send_as(form, out, len));
	entry = expect_done(b->rx_cq, in);
	check_eq(entry.flags,
		 FI_TAGGED | FI_RECV | (has_data ? FI_REMOTE_CQ_DATA : 0));
	check_eq(entry.tag, TAG);
	check_eq(entry.len, len);
	check(!has_data || entry.data == CQ_DATA);
	check_pattern(in, len, 1);
	if (form < INJECT_DATA)
		check_eq(expect_done(a->tx_cq, out).flags, FI_TAGGED | FI_SEND);
}

Test(tagged, every_form_and_size)
{
	node_pair(&a, &b, OPTS(0));
	for (enum form form = 0; form < FORMS; form++) {
		for (size_t i = 0; i < LENGTH(sizes); i++) {
			if (form < INJECT_DATA || sizes[i] <= INJECT_SIZE)
				check_form(form, sizes[i]);
		}
	}
	expect_quiet(a->tx_cq);
}

Test(tagged, all_64_bits_count_and_untagged_is_apart)
{
	node_pair(&a, &b, OPTS(0));
	post(fi_recv(b->ep, NULL, 0, NULL, FI_ADDR_UNSPEC, CTX(100)));
	for (int bit = 0; bit < 64; bit++)
		post(fi_trecv(b->ep, NULL, 0, NULL, FI_ADDR_UNSPEC, 1ULL << bit,
			      0, CTX(bit)));
	for (int bit = 64; bit--;) {
		post(fi_tinject(a->ep, NULL, 0, a->peer, 1ULL << bit));
		expect_done(b->rx_cq, CTX(bit));
	}
	post(fi_trecv(a->ep, NULL, 0, NULL, FI_ADDR_UNSPEC, 0, ~0ULL, NULL));
	post(fi_inject(b->ep, NULL, 0, b->peer));
	expect_quiet(a->rx_cq);
}

/* Peeks until the message has arrived. */
static struct fi_cq_err_entry peek(uint64_t tag, void *context, uint64_t flags)
{
	struct waiter waiter = WAITER("a message to peek at");
	struct fi_cq_err_entry entry;

	do {
		wait_step(&waiter);
		post(trecv_with(NULL, 0, tag, 0, b->peer, context,
				FI_PEEK | flags));
		wait_until(poll_entry(b->rx_cq, &entry, NULL));
		check(entry.op_context == context);
	} while (entry.err == FI_ENOMSG);
	check_ok(entry.err);
	return entry;
}

static void check_nothing_to_peek(void)
{
	struct fi_context context;

	post(trecv_with(NULL, 0, 0, ~0ULL, FI_ADDR_UNSPEC, &context, FI_PEEK));
	expect_error(b->rx_cq, &context, FI_ENOMSG);
}

static void check_describes(struct fi_cq_err_entry entry, size_t len)
{
	check_eq(entry.len, len);
	check_eq(entry.tag, TAG);
	check_eq(entry.data, CQ_DATA);
	check_eq(entry.flags & (FI_TAGGED | FI_RECV | FI_REMOTE_CQ_DATA),
		 FI_TAGGED | FI_RECV | FI_REMOTE_CQ_DATA);
}

Test(tagged, peek_describes_and_leaves_the_message)
{
	struct fi_context context;

	node_pair(&a, &b, OPTS(.selective = true));
	for (size_t i = 0; i < LENGTH(sizes); i++) {
		char *in = scratch(sizes[i]);

		check_nothing_to_peek();
		post(send_as(WITH_DATA, patterned(sizes[i], 1), sizes[i]));
		check_describes(peek(TAG, &context, 0), sizes[i]);
		check_describes(peek(TAG, &context, 0), sizes[i]);
		post(trecv_with(in, sizes[i], TAG, 0, b->peer, in, 0));
		check_describes(expect_done(b->rx_cq, in), sizes[i]);
		check_pattern(in, sizes[i], 1);
	}
}

/* Open MPI claims with address 0 and no tag. */
Test(tagged, a_claimed_message_is_found_by_its_context_alone)
{
	struct fi_context contexts[LENGTH(sizes)];

	a = node_open(OPTS(.selective = true));
	b = node_open(OPTS(0));
	node_insert(b, b);
	b->peer = node_insert(b, a);
	a->peer = node_insert(a, b);
	for (size_t i = 0; i < LENGTH(sizes); i++) {
		post(send_as(WITH_DATA, patterned(sizes[i], i + 1), sizes[i]));
		check_describes(peek(TAG, &contexts[i], FI_CLAIM), sizes[i]);
	}
	check_nothing_to_peek();
	post(fi_trecv(b->ep, NULL, 0, NULL, FI_ADDR_UNSPEC, TAG, 0, NULL));
	for (size_t i = LENGTH(sizes); i--;) {
		char *in = scratch(sizes[i]);

		post(trecv_with(in, sizes[i], 0, 0, 0, &contexts[i], FI_CLAIM));
		check_describes(expect_done(b->rx_cq, &contexts[i]), sizes[i]);
		check_pattern(in, sizes[i], i + 1);
	}
}

Test(tagged, discard_drops_the_message_and_frees_the_sender)
{
	struct fi_context context;

	node_pair(&a, &b, OPTS(0));
	for (size_t i = 0; i < 2 * LENGTH(sizes); i++) {
		char *out = scratch(sizes[i / 2]);

		post(send_as(MESSAGE, out, sizes[i / 2]));
		peek(TAG, &context, i % 2 ? FI_CLAIM : FI_DISCARD);
		if (i % 2) {
			post(trecv_with(NULL, 0, 0, 0, 0, &context,
					FI_CLAIM | FI_DISCARD));
			expect_done(b->rx_cq, &context);
		}
		expect_done(a->tx_cq, out);
		check_nothing_to_peek();
	}
}

Test(tagged, truncation_and_cancel_keep_their_fields)
{
	struct fi_cq_err_entry entry;
	char in[4];

	node_pair(&a, &b, OPTS(0));
	post(fi_trecv(b->ep, in, 4, NULL, b->peer, TAG, 0, CTX(1)));
	post(fi_trecv(b->ep, in, 4, NULL, b->peer, 0, ~0ULL, CTX(2)));
	for (int i = 1; i <= 2; i++) {
		check_ok(fi_cancel(&b->ep->fid, CTX(i)));
		check(expect_error(b->rx_cq, CTX(i), FI_ECANCELED).flags &
		      FI_TAGGED);
	}
	for (size_t i = 1; i < LENGTH(sizes); i++) {
		post(fi_trecv(b->ep, in, 4, NULL, b->peer, 0, ~0ULL, in));
		post(send_as(WITH_DATA, patterned(sizes[i], 1), sizes[i]));
		entry = expect_error(b->rx_cq, in, FI_ETRUNC);
		check_describes(entry, 4);
		check_eq(entry.olen, sizes[i] - 4);
	}
}

Test(tagged, a_message_that_came_before_its_sender_was_inserted)
{
	struct fi_context context;

	a = node_open(OPTS(0));
	b = node_open(OPTS(0));
	a->peer = node_insert(a, b);
	post(send_as(INJECT, NULL, 0));
	peek(TAG, &context, 0);
	b->peer = node_insert(b, a);
	post(fi_trecv(b->ep, NULL, 0, NULL, b->peer, TAG, 0, &context));
	expect_done(b->rx_cq, &context);
}

/* Matching, against two plain lists that are searched from the front. */

#define SENDERS 3
#define STEPS	4000

struct item {
	uint64_t id, tag, ignore;
	fi_addr_t source;
};

struct queue {
	struct item items[STEPS];
	size_t count;
};

static struct queue receives, messages;
static struct node *senders[SENDERS];

static bool matches(const struct item *receive, const struct item *message)
{
	return !((receive->tag ^ message->tag) & ~receive->ignore) &&
	       (receive->source == FI_ADDR_UNSPEC ||
		receive->source == message->source);
}

static struct item take(struct queue *queue, size_t i)
{
	struct item item = queue->items[i];

	memmove(&queue->items[i], &queue->items[i + 1],
		(--queue->count - i) * sizeof(item));
	return item;
}

static void expect_match(struct item receive, struct item message)
{
	struct fi_cq_err_entry entry = expect_done(b->rx_cq, CTX(receive.id));

	check_eq(entry.data, message.id);
	check_eq(entry.tag, message.tag);
}

static void model_send(struct item message)
{
	struct node *from = senders[message.source];

	post(fi_tinjectdata(from->ep, NULL, 0, message.id, from->peer,
			    message.tag));
	for (size_t i = 0; i < receives.count; i++) {
		if (matches(&receives.items[i], &message)) {
			expect_match(take(&receives, i), message);
			return;
		}
	}
	messages.items[messages.count++] = message;
	/* Sends keep their order, so this proves that the first has arrived. */
	check_delivery(from, b, 0);
}

static void model_receive(struct item receive)
{
	post(fi_trecv(b->ep, NULL, 0, NULL, receive.source, receive.tag,
		      receive.ignore, CTX(receive.id)));
	for (size_t i = 0; i < messages.count; i++) {
		if (matches(&receive, &messages.items[i])) {
			expect_match(receive, take(&messages, i));
			return;
		}
	}
	receives.items[receives.count++] = receive;
}

static void model_cancel(void)
{
	struct item receive = take(&receives, random_below(receives.count));

	check_ok(fi_cancel(&b->ep->fid, CTX(receive.id)));
	expect_error(b->rx_cq, CTX(receive.id), FI_ECANCELED);
}

Test(tagged, matching_agrees_with_a_plain_list)
{
	static const uint64_t masks[] = {0, 0, 0, 0, 1, 6, 1ULL << 63, ~0ULL};

	b = node_open(OPTS(.av_type = FI_AV_TABLE));
	for (size_t i = 0; i < SENDERS; i++) {
		senders[i] = node_open(OPTS(0));
		senders[i]->peer = node_insert(senders[i], b);
		check_eq(node_insert(b, senders[i]), i);
	}
	for (uint64_t id = 1; id < STEPS; id++) {
		struct item item = {id, random_u64() & (1ULL << 63 | 7), 0,
				    random_below(SENDERS)};

		note("step %llu", (unsigned long long) id);
		/* The tide turns now and then, so that each queue grows long.
		 */
		if (random_below(4) < (id / 300 % 2 ? 3 : 1)) {
			model_send(item);
		} else if (receives.count && !random_below(12)) {
			model_cancel();
		} else {
			item.ignore = masks[random_below(LENGTH(masks))];
			if (random_below(2))
				item.source = FI_ADDR_UNSPEC;
			model_receive(item);
		}
	}
	expect_quiet(b->rx_cq);
}

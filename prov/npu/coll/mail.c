/* SPDX-License-Identifier: BSD-2-Clause OR GPL-2.0-only */
/* Messages that come before their segments begin. */
#include "coll/group_state.h"
#include "util/copy.h"
#include <stdlib.h>

/* The letters for one segment. */
struct mailbox {
	struct npu_hash_node node;
	struct npu_list entry; /* in its name's */
	uint64_t id;
	uint64_t seq; /* the bits that frames have */
	struct npu_list letters;
};

struct npu_name *npu_name_get(struct npu_worker *worker, uint64_t id)
{
	struct npu_groups *groups = npu_groups_of(worker);
	uint64_t key = id >> NPU_GENERATION_BITS;
	struct npu_name *name =
		npu_hash_get(&groups->names, key, struct npu_name, node);

	if (name)
		return name;
	name = calloc(1, sizeof(*name));
	if (!name)
		return NULL;
	name->next = key << NPU_GENERATION_BITS;
	npu_list_init(&name->mailboxes);
	npu_list_append(&groups->all_names, &name->entry);
	npu_hash_insert(&groups->names, &name->node, key);
	return name;
}

struct npu_letter *npu_letter_new(struct npu_conn *conn,
				  const struct npu_frame *frame,
				  const void *payload)
{
	struct npu_letter *letter = malloc(sizeof(*letter) + frame->len);

	if (!letter)
		return NULL;
	letter->conn = conn;
	letter->life = conn->lives;
	letter->frame = *frame;
	npu_copy(letter->payload, payload, frame->len);
	npu_list_init(&letter->entry);
	npu_conn_hold(conn);
	npu_groups_of(conn->worker)->letter_bytes +=
		sizeof(*letter) + frame->len;
	return letter;
}

void npu_letter_free(struct npu_letter *letter)
{
	npu_groups_of(letter->conn->worker)->letter_bytes -=
		sizeof(*letter) + letter->frame.len;
	npu_list_remove(&letter->entry);
	npu_conn_put(letter->conn);
	free(letter);
}

void npu_message_refuse(struct npu_conn *conn, const struct npu_frame *frame,
			const void *payload)
{
	struct npu_rts rts;

	if (frame->type == NPU_GROUP_RTS && npu_rts_parse(&rts, frame, payload))
		npu_reply_fin(conn, rts.id, -FI_ECANCELED);
}

void npu_letters_refuse(struct npu_list *letters)
{
	struct npu_letter *letter;

	npu_list_foreach_safe (letter, letters, entry) {
		if (letter->life == letter->conn->lives)
			npu_message_refuse(letter->conn, &letter->frame,
					   letter->payload);
		npu_letter_free(letter);
	}
}

static uint64_t key_of(uint64_t id, uint64_t seq)
{
	return npu_hash_mix(id) + seq;
}

static struct mailbox *find_mailbox(struct npu_groups *groups, uint64_t id,
				    uint64_t seq)
{
	return npu_hash_get(&groups->mailboxes, key_of(id, seq), struct mailbox,
			    node);
}

static void mailbox_free(struct npu_groups *groups, struct mailbox *mailbox)
{
	npu_hash_remove(&groups->mailboxes, &mailbox->node);
	npu_list_remove(&mailbox->entry);
	free(mailbox);
}

int npu_mail_keep(struct npu_name *name, struct npu_conn *conn,
		  const struct npu_frame *frame, const void *payload)
{
	struct npu_groups *groups = npu_groups_of(conn->worker);
	uint64_t seq = frame->data >> (64 - NPU_SEQ_BITS);
	struct mailbox *mailbox = find_mailbox(groups, frame->tag, seq);
	struct npu_letter *letter;

	if (!mailbox) {
		mailbox = malloc(sizeof(*mailbox));
		if (!mailbox)
			return npu_conn_stall(conn);
		mailbox->id = frame->tag;
		mailbox->seq = seq;
		npu_list_init(&mailbox->letters);
		npu_list_append(&name->mailboxes, &mailbox->entry);
		npu_hash_insert(&groups->mailboxes, &mailbox->node,
				key_of(frame->tag, seq));
	}
	letter = npu_letter_new(conn, frame, payload);
	if (!letter)
		return npu_conn_stall(conn);
	npu_list_append(&mailbox->letters, &letter->entry);
	return 0;
}

void npu_mail_collect(struct npu_run *run)
{
	struct npu_groups *groups = npu_groups_of(run->group->worker);
	struct mailbox *mailbox = find_mailbox(
		groups, run->group->id, run->data >> (64 - NPU_SEQ_BITS));

	if (!mailbox)
		return;
	npu_list_splice(&run->letters, &mailbox->letters);
	mailbox_free(groups, mailbox);
}

void npu_mail_refuse(struct npu_worker *worker, struct npu_name *name,
		     uint64_t id, uint64_t seq)
{
	struct mailbox *mailbox;

	npu_list_foreach_safe (mailbox, &name->mailboxes, entry) {
		if (mailbox->id != id ||
		    npu_lead(mailbox->seq, seq, NPU_SEQ_BITS) < 0)
			continue;
		npu_letters_refuse(&mailbox->letters);
		mailbox_free(npu_groups_of(worker), mailbox);
	}
}

void npu_letters_destroy(struct npu_list *letters)
{
	struct npu_letter *letter;

	npu_list_foreach_safe (letter, letters, entry)
		free(letter);
}

void npu_mail_destroy(struct npu_groups *groups)
{
	struct mailbox *mailbox;
	struct npu_name *name;

	npu_list_foreach_safe (name, &groups->all_names, entry) {
		npu_list_foreach_safe (mailbox, &name->mailboxes, entry) {
			npu_letters_destroy(&mailbox->letters);
			free(mailbox);
		}
		free(name);
	}
	npu_hash_destroy(&groups->mailboxes);
	npu_hash_destroy(&groups->names);
}

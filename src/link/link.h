/* SPDX-License-Identifier: BSD-2-Clause OR GPL-2.0-only */
/* Ordered, reliable frames between two endpoints, behind one table. */
#ifndef NPU_LINK_LINK_H
#define NPU_LINK_LINK_H

#include "ctl/call.h"
#include <sys/uio.h>

#define NPU_LINK_COUNT (NPU_PATH_VERBS + 1)

/* What send and sendv take on every link. */
#define NPU_FRAME_PAYLOAD (16 * NPU_KIB + 512)
#define NPU_FRAME_IOVS	  33

/* A frame's flag: the link may deliver it in pieces, each with data raised by
 * the bytes before it. */
#define NPU_FRAME_STREAM 0x80
/* A frame's flag: its sender waits for ops->settled to pass it. */
#define NPU_FRAME_AWAITED 0x40

struct npu_frame {
	union {
		struct {
			uint16_t stamp; /* the link's own */
			uint8_t type;
			uint8_t flags;
			uint32_t len; /* of the payload */
		};
		uint64_t word;
	};
	uint64_t tag;
	uint64_t data;
};

static inline uint64_t npu_frame_word(unsigned int type, unsigned int flags,
				      size_t len)
{
	return (uint64_t) type << 16 | (uint64_t) flags << 24 |
	       (uint64_t) len << 32;
}

/* One connection. Both ends can send. */
struct npu_channel {
	const struct npu_link_ops *ops;
	struct npu_link *link;
	void *owner;
	/* How much has been sent, in the units of ops->settled. */
	uint64_t sent;
	uint64_t owed; /* the owner's: how much of that a close must wait for */
	/* Set by the link: the peer has gone, though frames may remain. */
	bool parted;
	bool has_sent_last;
	/* Set by the owner around a send: another follows at once. */
	bool has_more;
	struct npu_addr peer;
	struct npu_list entry; /* in the inbox, then the owner's to use */
};

struct npu_links;

/* The callbacks by which links report, always from npu_links_poll. */
struct npu_link_sink {
	/*
	 * A peer has connected. The sink calls npu_channel_start. After a
	 * shortage the channel is offered again; another error closes it.
	 */
	int (*accepted)(struct npu_channel *channel);
	/* -FI_EAGAIN has the frame delivered again later; another error ends
	 * the channel. */
	int (*deliver)(struct npu_channel *channel,
		       const struct npu_frame *frame, const void *payload);
	/*
	 * Where the link may put up to *len bytes of a stream frame itself,
	 * just before it delivers them from there. NULL if nowhere.
	 */
	void *(*place)(struct npu_channel *channel,
		       const struct npu_frame *frame, size_t *len);
	/* Everything that arrived has been delivered. The sink closes the
	 * channel. */
	void (*ended)(struct npu_channel *channel, int err);
	/* A peer's close waits for its frames to be taken. With has_closed it
	 * waits no longer, and none of its messages is missing. */
	void (*closing)(struct npu_links *links, const struct npu_addr *peer,
			bool has_closed);
};

struct npu_link {
	const struct npu_link_ops *ops;
	struct npu_links *links;
	size_t channel_count;
	uint64_t bytes; /* payload sent */
};

/* An endpoint's links, for one thread at a time. Two endpoints share nothing
 * but the service thread's state, which has its own lock. */
struct npu_links {
	/* Those that have channels, ended by NULL. */
	struct npu_link *active[NPU_LINK_COUNT + 1];
	atomic_bool inbox_filled; /* set by the service thread */
	const struct npu_link_sink *sink;
	struct npu_ctl_ep ep;
	struct npu_device *device;
	struct npu_link *all[NPU_LINK_COUNT]; /* by path; NULL if unavailable */
	/* Guarded by the service thread's lock. */
	struct npu_list inbox;
	struct npu_list notices; /* of peers that are closing */
};

/* The part of a call's body that belongs to the link. */
struct npu_link_terms {
	uint8_t bytes[256];
};

struct npu_link_ops {
	/*
	 * These two take the whole frame or return -FI_EAGAIN, and are done
	 * with the buffers on return. word comes from npu_frame_word.
	 */
	int (*send)(struct npu_channel *channel, uint64_t word, uint64_t tag,
		    uint64_t data, const void *payload);
	int (*sendv)(struct npu_channel *channel, const struct npu_frame *frame,
		     const struct iovec *iov, size_t count);
	/* Optional. Takes a frame without payload that send has refused, in
	 * room that is kept for one. Nothing is sent after it. */
	void (*send_last)(struct npu_channel *channel, uint64_t word,
			  uint64_t tag, uint64_t data);
	/* Optional. Where a send of len bytes would put them now, or NULL. A
	 * payload that the caller has made there is not copied. */
	void *(*place)(struct npu_channel *channel, size_t len);
	/* Returns the number of frames and other events that it handled. */
	int (*poll)(struct npu_link *link);
	/* Up to which value of sent the frames would outlive this process. NULL
	 * if that is so as soon as send takes them. */
	uint64_t (*settled)(struct npu_channel *channel);
	/* Whether send would refuse a payload of len bytes now. Like send, it
	 * first makes what room it can. */
	bool (*is_full)(struct npu_channel *channel, size_t len);
	/* The most that send takes in a stream frame. */
	size_t stream_payload;

	enum npu_path path;
	enum npu_route route;
	/* Once for each domain, before its threads start. Optional. */
	void (*prepare)(void);
	size_t size; /* of the struct that starts with the link */
	int (*open)(struct npu_link *link); /* which is otherwise zeroed */
	void (*close)(struct npu_link *link);

	/* The handshake: the caller offers, the service thread accepts, the
	 * caller confirms. */
	int (*offer)(struct npu_link *link, struct npu_call *call,
		     struct npu_link_terms *offer,
		     struct npu_channel **channel);
	int (*accept)(struct npu_link *link, struct npu_ctl_request *request,
		      const struct npu_link_terms *offer,
		      struct npu_link_terms *answer,
		      struct npu_channel **channel);
	int (*confirm)(struct npu_channel *channel, struct npu_call *call,
		       const struct npu_link_terms *answer);
	/* From now on poll serves the channel. After a shortage it may be
	 * called again. */
	int (*start)(struct npu_channel *channel);
	/* Has both ends end the channel, after what has arrived. */
	void (*shutdown)(struct npu_channel *channel);
	/* At any stage. What has not settled may be lost. */
	void (*close_channel)(struct npu_channel *channel);

	/*
	 * Before a sleep: whatever the next poll does not find must wake the
	 * endpoint's sleepers, or make the returned descriptor (or -1)
	 * readable.
	 */
	int (*arm)(struct npu_link *link);
};

extern const struct npu_link_ops npu_ring_link;
extern const struct npu_link_ops npu_verbs_link;
extern const struct npu_link_ops npu_socket_link;

/* An attempt to connect, over one link after another. */
struct npu_dial;

/* For a domain, before npu_ctl_open and after it. */
void npu_links_prepare(const struct npu_options *options);
void npu_links_serve(struct npu_ctl *ctl);

/* The caller first sets sink, device, and what npu_ctl_ep_open asks of ep. */
int npu_links_open(struct npu_links *links, struct npu_ctl *ctl,
		   const struct npu_addr *place);
/* Another context of a scalable endpoint. The caller first sets sink and
 * device; the rest comes from context 0. */
int npu_links_open_context(struct npu_links *links,
			   const struct npu_links *first, unsigned int context);
/* After the owner has closed its channels. */
void npu_links_close(struct npu_links *links);
int npu_links_adopt(struct npu_links *links);
/* Arms every link, and adds their descriptors to the epoll set. */
int npu_links_arm(struct npu_links *links, int epoll);

static inline int npu_links_poll(struct npu_links *links)
{
	int events = 0;

	if (npu_unlikely(atomic_load_explicit(&links->inbox_filled,
					      memory_order_relaxed)))
		events = npu_links_adopt(links);
	for (struct npu_link **link = links->active; *link; link++)
		events += (*link)->ops->poll(*link);
	return events;
}

struct npu_dial *npu_dial_new(struct npu_links *links,
			      const struct npu_addr *peer);
/* Returns 0 with a started channel, -FI_EAGAIN, or why no link would do. */
int npu_dial_poll(struct npu_dial *dial, int timeout_ms,
		  struct npu_channel **channel);
void npu_dial_free(struct npu_dial *dial);

/* The send of a link that has no quicker way than its sendv. */
int npu_send_by_sendv(struct npu_channel *channel, uint64_t word, uint64_t tag,
		      uint64_t data, const void *payload);
int npu_channel_start(struct npu_channel *channel);
/*
 * Sends a last frame, which has no payload. The caller repeats this until it
 * returns true: all that was sent would then outlive the channel.
 */
bool npu_channel_finish(struct npu_channel *channel, uint64_t word,
			uint64_t tag, uint64_t data);
void npu_channel_close(struct npu_channel *channel);

/* A call that tells a peer of our close without queueing behind our frames. */
struct npu_call *npu_links_closing_call(struct npu_links *links,
					const struct npu_addr *peer,
					bool has_closed);

#endif /* NPU_LINK_LINK_H */

/* SPDX-License-Identifier: BSD-2-Clause OR GPL-2.0-only */
/* A communication library as the benchmark drives it. */
#ifndef NPU_BENCH_TRANSPORT_H
#define NPU_BENCH_TRANSPORT_H

#include "bench/pair.h"

/* Keeps two writers' data apart, even for the adjacent-line prefetcher. */
#define BENCH_APART  128
#define BENCH_WINDOW 64
/* Operations that may be started between two waits. */
#define EP_DEPTH (BENCH_WINDOW + 2)

/* As in Open MPI, each kind of traffic has an endpoint that asks for no more
 * than it uses. */
enum ep_role {
	ROLE_MESSAGES,
	ROLE_ONE_SIDED,
	ROLE_COUNT,
};

enum ep_feature {
	EP_TAGGED = 1 << 0,
	EP_RMA = 1 << 1,
	EP_FETCH_ADD = 1 << 2,
	EP_VECTOR_SUM = 1 << 3,
};

struct ep_settings {
	const char *provider;
	bool thread_safe;
	/* Other threads drive other endpoints of the domain. */
	bool threaded;
	/* Sends complete on delivery. One-sided operations always do. */
	bool delivery;
	/* Heap memory is a part of a window, where the library has those. */
	bool window;
	/* Message buffers are registered even if the provider does not ask. */
	bool registers;
	/* All buffers but a one-sided target's are ordinary, unregistered
	 * memory, as an MPI passes them. */
	bool unregistered;
	/* Each endpoint moves device memory before anything is timed. */
	bool uses_device;
};

/* One endpoint with all that it stands on. A transport's own state follows. */
struct bench_ep {
	const struct transport *ops;
	/* The peer, if the same thread drives it. Every wait makes it progress.
	 */
	struct bench_ep *partner;
	unsigned int features;
	/* The library and its version, for the report. */
	char library[96];
};

/* An address or a packed key. */
struct blob {
	size_t len;
	uint64_t data[512];
};

struct memory {
	char *buf;
	size_t len;
	/* Asks for the library's device memory in place of buf. */
	bool on_device;
	/* The rest belongs to the transport. */
	bool allocated;
	void *window;
	void *handle;
	void *desc;
	uint64_t peer_addr;
	uint64_t peer_key;
};

/* count messages of len bytes, stride bytes apart. */
struct batch {
	char *buf;
	size_t len;
	size_t stride;
	unsigned int count;
	uint64_t tag;
	void *desc;
};

/* A one-sided operation between buf and the peer's memory at offset. */
struct access {
	char *buf;
	size_t len;
	size_t offset;
	uint64_t peer;
	const struct memory *memory;
};

/* Any failure but that of open ends the process with a message. */
struct transport {
	/* NULL, with the reason in *why, if the library cannot fill the role.
	 * With an owner, it shares that endpoint's domain and address vector,
	 * and must close before it. */
	struct bench_ep *(*open)(const struct ep_settings *settings,
				 enum ep_role role, struct bench_ep *owner,
				 const char **why);
	/* Both ranks call disconnect, if there is one, before either closes. */
	void (*disconnect)(struct bench_ep *ep);
	void (*close)(struct bench_ep *ep);
	void (*address)(struct bench_ep *ep, struct blob *address);
	uint64_t (*connect)(struct bench_ep *ep, const struct blob *address);

	/* memory->buf comes as ordinary memory. With heap, a library that has
	 * an allocator replaces it. A one-sided endpoint fills key, which the
	 * peer gives to memory_import. */
	void (*memory_open)(struct bench_ep *ep, struct memory *memory,
			    bool heap, struct blob *key);
	void (*memory_import)(struct bench_ep *ep, struct memory *memory,
			      uint64_t peer, const struct blob *key);
	void (*memory_close)(struct bench_ep *ep, struct memory *memory);

	void (*progress)(struct bench_ep *ep);
	void (*send)(struct bench_ep *ep, uint64_t peer,
		     const struct batch *batch);
	void (*recv)(struct bench_ep *ep, const struct batch *batch);
	/* Until every send and receive has completed. */
	void (*wait)(struct bench_ep *ep);
	/* Posts empty receives, on tags from first_tag up, that stay posted. */
	void (*park)(struct bench_ep *ep, uint64_t first_tag,
		     unsigned int count);

	/* These return once the target's memory has changed, or the data is
	 * here. fetch_add adds the first word of buf, and fetches into the
	 * second. sum adds floats or doubles, by their width. */
	void (*put)(struct bench_ep *ep, const struct access *access);
	void (*get)(struct bench_ep *ep, const struct access *access);
	void (*fetch_add)(struct bench_ep *ep, const struct access *access);
	void (*sum)(struct bench_ep *ep, const struct access *access,
		    size_t width);
};

/* Follows each empty poll of a wait on ep. Start polls at 0. */
static inline void ep_idle(struct bench_ep *ep, unsigned int *polls)
{
	if (ep->partner)
		ep->ops->progress(ep->partner);
	pair_idle(polls);
}

extern const struct transport fabric_transport;
extern const struct transport ucx_transport;

#endif /* NPU_BENCH_TRANSPORT_H */

/* SPDX-License-Identifier: BSD-2-Clause OR GPL-2.0-only */
/* A communication library as the benchmark drives it. */
#ifndef NPU_BENCH_TRANSPORT_H
#define NPU_BENCH_TRANSPORT_H

#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>

#define BENCH_WINDOW 64
/* Operations that may be started between two waits. */
#define PORT_DEPTH (BENCH_WINDOW + 2)

/* As in Open MPI, each kind of traffic has an endpoint that asks for no more
 * than it uses. */
enum port_role {
	ROLE_MESSAGES,
	ROLE_ONE_SIDED,
	ROLE_COUNT,
};

enum port_feature {
	PORT_TAGGED = 1 << 0,
	PORT_RMA = 1 << 1,
	PORT_FETCH_ADD = 1 << 2,
	PORT_VECTOR_SUM = 1 << 3,
};

struct port_settings {
	const char *provider;
	bool thread_safe;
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
struct port {
	const struct transport *ops;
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
	 */
	struct port *(*open)(const struct port_settings *settings,
			     enum port_role role, const char **why);
	/* Both ranks call disconnect, if there is one, before either closes. */
	void (*disconnect)(struct port *port);
	void (*close)(struct port *port);
	void (*address)(struct port *port, struct blob *address);
	uint64_t (*connect)(struct port *port, const struct blob *address);

	/* memory->buf comes as ordinary memory. With heap, a library that has
	 * an allocator replaces it. A one-sided port fills key, which the peer
	 * gives to memory_import. */
	void (*memory_open)(struct port *port, struct memory *memory, bool heap,
			    struct blob *key);
	void (*memory_import)(struct port *port, struct memory *memory,
			      uint64_t peer, const struct blob *key);
	void (*memory_close)(struct port *port, struct memory *memory);

	void (*progress)(struct port *port);
	void (*send)(struct port *port, uint64_t peer,
		     const struct batch *batch);
	void (*recv)(struct port *port, const struct batch *batch);
	/* Until every send and receive has completed. */
	void (*wait)(struct port *port);
	/* Posts empty receives, on tags from first_tag up, that stay posted. */
	void (*park)(struct port *port, uint64_t first_tag, unsigned int count);

	/* These return once the target's memory has changed, or the data is
	 * here. fetch_add adds the first word of buf, and fetches into the
	 * second. sum adds floats or doubles, by their width. */
	void (*put)(struct port *port, const struct access *access);
	void (*get)(struct port *port, const struct access *access);
	void (*fetch_add)(struct port *port, const struct access *access);
	void (*sum)(struct port *port, const struct access *access,
		    size_t width);
};

extern const struct transport fabric_transport;
extern const struct transport ucx_transport;

#endif /* NPU_BENCH_TRANSPORT_H */

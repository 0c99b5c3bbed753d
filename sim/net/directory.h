/* SPDX-License-Identifier: BSD-2-Clause OR GPL-2.0-only */
/*
 * What a process's ports show to the network: a table in its store, which it
 * alone writes. A port's address holds its process's id, so a peer needs
 * nothing else to find the table, and no two runs meet.
 *
 * Each entry starts with its number, which the owner stores last and a peer
 * loads first. It is 0 in a free entry.
 */
#ifndef SIM_DIRECTORY_H
#define SIM_DIRECTORY_H

#include "core/store.h"

#define SIM_MAX_WINDOWS (1U << 17)
#define SIM_MAX_QUEUES	(1U << 12)
#define SIM_MAX_NOTICES (1U << 12)
#define SIM_MAX_PIECES	32
#define SIM_ANY_QUEUE	UINT32_MAX
/* Beside the RA_ flags: the port itself may read the memory. */
#define SIM_LOCAL_READ (1U << 31)

/* Registered memory. */
struct sim_window {
	_Atomic uint32_t number;
	/* RA_REMOTE_READ and the like; 0 once the memory has been freed. */
	_Atomic uint32_t access;
	uint32_t address, token;
	bool needs_token, on_host;
	uint64_t addr, size;
	/* Offsets in the store or, for host memory, addresses. */
	struct {
		uint64_t offset, size;
	} pieces[SIM_MAX_PIECES];
};

/* The receiving side of a queue pair or a jetty. */
struct sim_receiver {
	_Atomic uint32_t number;
	uint32_t address, token;
	/* Whom a queue pair listens to; the number is stored last. */
	_Atomic uint32_t peer_address, peer_number;
};

enum sim_notice_kind {
	SIM_LISTENING,
	SIM_ALLOWING,
	SIM_CALLING,
	SIM_ANSWERING,
};

/* A step in making a connection between device sockets. */
struct sim_notice {
	_Atomic uint32_t number;
	uint32_t kind, address, peer_address, port;
	/* Of an answer: the number of the call. */
	uint32_t call;
	/* The queue pair that is being connected over it, or 0. */
	_Atomic uint32_t queue;
	char tag[RA_TAG_SIZE];
};

struct sim_directory {
	_Atomic uint32_t notices_used;
	struct sim_notice notices[SIM_MAX_NOTICES];
	struct sim_receiver receivers[SIM_MAX_QUEUES];
	struct sim_window windows[SIM_MAX_WINDOWS];
};

/* The process behind an address, which may be this one. */
struct sim_peer {
	LIST_ENTRY(sim_peer) entry;
	unsigned int refs;
	uint32_t pid;
	int fd;
	struct sim_header *header;
	const struct sim_directory *directory;
};

/* In host order. */
uint32_t sim_port_address(const struct sim_device *device);
struct sim_directory *sim_directory_new(void);

/* NULL if nobody has the address. */
struct sim_peer *sim_peer_get(uint32_t address);
void sim_peer_put(struct sim_peer *peer);
bool sim_peer_answers(const struct sim_peer *peer, uint32_t address);
/* Moves bytes at @addr, which must lie in the window. */
bool sim_peer_move(const struct sim_peer *peer, const struct sim_window *window,
		   uint64_t addr, char *bytes, size_t len, bool reading);

#endif

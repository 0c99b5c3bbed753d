/* SPDX-License-Identifier: BSD-2-Clause OR GPL-2.0-only */
/* What RoCE and UDMA have in common: sessions, objects, registered memory. */
#ifndef SIM_NETWORK_H
#define SIM_NETWORK_H

#include "net/directory.h"

/* How many polls find a socket or a queue pair pending although it is ready. */
#define SIM_PENDING_POLLS 3

/*
 * The first member of all that a handle names. An object must outlive those
 * that were made from it or with it.
 */
struct sim_node {
	enum sim_object type;
	void *handle;
	struct sim_device *device;
	struct sim_node *parent;
	unsigned int users;
	/* HCCL's: neither a leak nor the caller's to release. */
	bool borrowed;
};

struct sim_nic {
	/* Masks of the services that run; see service.c. */
	unsigned int services;
	bool has_process, hccl_started;
	struct sim_node *session;
	struct sim_port *port;
};

struct sim_port {
	struct sim_node node;
	bool lite_thread;
};

struct sim_network {
	struct sim_directory *directory;
	struct sim_nic nics[SIM_MAX_DEVICES];
	enum npu_sim_board board;
	uint64_t busy_calls;
	uint32_t last_number;
	LIST_HEAD(, sim_peer) peers;
	LIST_HEAD(, sim_memory) memories;
	LIST_HEAD(, sim_link) links;
	LIST_HEAD(, sim_queue) queues;
	bool has_thread;
	pthread_cond_t wake;
};

struct sim_memory {
	struct sim_node node;
	LIST_ENTRY(sim_memory) entry;
	struct sim_window *window;
	struct sim_node *token_id;
};

#define sim_invalid(module, ...) \
	sim_violation(RA_INVALID + (module), __VA_ARGS__)
#define sim_null_in(module) sim_invalid(module, "a pointer argument is NULL")

/* network.c */
/* Makes sim->network, if there is none yet. */
aclError sim_network_start(void);
void *sim_node_new(size_t size, enum sim_object type, struct sim_node *parent);
/* NULL, after a violation, for a bad handle or, if given, another's child. */
void *sim_node_find(enum sim_object type, const void *handle,
		    const struct sim_node *parent);
/* The same, and also if the object must not be released now. */
void *sim_node_find_unused(enum sim_object type, const void *handle,
			   const struct sim_node *parent);
/* Makes it HCCL's: not a leak, and not the program's to release. */
void sim_node_lend(struct sim_node *node);
void sim_node_free(struct sim_node *node);
/*
 * A number below @limit whose entry is free, or 0. The entries of @table are
 * @size bytes each, and number N belongs at N % @count.
 */
uint32_t sim_free_number(const void *table, size_t size, uint32_t count,
			 uint32_t limit);

/* service.c. NULL, after a report, unless RaInit has succeeded there. */
struct sim_nic *sim_find_nic(uint32_t phy, int position);
/* The same before RaInit. */
struct sim_nic *sim_nic_at(uint32_t phy, int position);
struct sim_nic *sim_nic_of(uint32_t phy);

/* roce.c */
void sim_open_port(struct sim_nic *nic, bool lite_thread);
aclError sim_find_port_nic(struct ra_port where, int position,
			   struct sim_nic **nic);

/* memory.c. @wanted gives the range, the access and the token. */
aclError sim_memory_new(struct sim_node *parent,
			const struct sim_window *wanted,
			struct sim_memory **memory);
void sim_memory_free(struct sim_memory *memory);
/* The window that @key names, if it is that port's and allows the access. */
const struct sim_window *sim_window_find(const struct sim_directory *directory,
					 uint32_t address, uint32_t key,
					 uint64_t addr, uint64_t len,
					 uint32_t access);

/* socket.c */
/* Offers a queue pair to the other end, and gives that end's address. */
aclError sim_link_offer(const void *handle, const struct sim_device *device,
			uint32_t queue, uint32_t *address);
/* The queue pair that the other end offers, or 0. */
uint32_t sim_link_offered(const void *handle);

#endif

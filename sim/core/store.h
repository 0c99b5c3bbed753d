/* SPDX-License-Identifier: BSD-2-Clause OR GPL-2.0-only */
/*
 * Each process keeps all that peers may see in one sparse memfd: a header, the
 * records of what it shares, and its device memory. Nothing has a name in the
 * file system, so nothing outlives the processes and no two runs meet.
 */
#ifndef SIM_STORE_H
#define SIM_STORE_H

#include "core/sim.h"
#include <semaphore.h>

#define SIM_RECORD_BITS 22
#define SIM_RECORD_SIZE ((size_t) 1 << 20)

/* How to find a process's store. A @nonce of 0 matches any. */
struct sim_store_id {
	uint32_t pid, fd;
	uint64_t nonce;
};

/* Written by its owner alone. */
struct sim_header {
	/* Robust and held for life: the kernel marks it when the owner ends. */
	pthread_mutex_t life;
	uint64_t nonce;
	uint32_t pid, soc, server, pod;
	/* The records that have been used, modulo their count. */
	_Atomic uint32_t first_record, next_record;
	/* Masks of physical ids. */
	_Atomic uint32_t lost, peers_of[SIM_MAX_DEVICES];
	/* Where in the store its network directory lies, or 0. */
	_Atomic uint64_t directory;
};

struct sim_store {
	struct sim_store_id id;
	struct sim_header *header;
	int listener;
	sem_t keeper_ready;
	uint64_t next_offset;
};

/* Device memory. Offsets are never used again, so a late writer harms none. */
struct sim_block {
	struct sim_device *device;
	char *bytes;
	uint64_t offset;
	size_t size;
};

/* Makes sim->store, if there is none yet. */
aclError sim_store_start(void);
void sim_store_drop_descriptors(void);
uint32_t sim_own_pid(void);

/* A descriptor for the store of a live process, or -1. */
int sim_store_open(const struct sim_store_id *id, struct sim_header **header);
/* The same, when only the pid is known. Fills in @id. */
int sim_store_open_of(uint32_t pid, struct sim_store_id *id,
		      struct sim_header **header);
bool sim_store_is_alive(const struct sim_header *header);
bool sim_store_exists(const struct sim_store_id *id);

void *sim_store_map(int fd, uint64_t offset, size_t size);
/* With @discard the pages go too, and read as zero to whoever has them. */
void sim_store_unmap(void *bytes, size_t size, bool discard);

aclError sim_block_new(struct sim_device *device, size_t size,
		       struct sim_block *block);
void sim_block_free(struct sim_block *block, bool discard);

static inline uint64_t sim_record_offset(uint32_t index)
{
	return (index + 1ULL) * SIM_RECORD_SIZE;
}

#endif

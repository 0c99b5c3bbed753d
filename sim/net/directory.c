/* SPDX-License-Identifier: BSD-2-Clause OR GPL-2.0-only */
#include "net/network.h"
#include <dirent.h>
#include <fcntl.h>
#include <stdio.h>
#include <stdlib.h>
#include <unistd.h>

/* 240.0.0.0/5 is reserved, so no real host has one of these. */
#define PREFIX	    0xf0000000U
#define PREFIX_MASK 0xf8000000U
#define PHY_BITS    5

uint32_t sim_port_address(const struct sim_device *device)
{
	return PREFIX | sim->store->id.pid << PHY_BITS | device->phy;
}

struct sim_directory *sim_directory_new(void)
{
	struct sim_store *store = sim->store;
	struct sim_directory *directory = sim_store_map(
		store->id.fd, store->next_offset, sizeof(*directory));

	if (!directory)
		return NULL;
	store->header->directory = store->next_offset;
	store->next_offset += sim_align_up(sizeof(*directory), SIM_HUGE_PAGE);
	return directory;
}

static int open_store_of(uint32_t pid, struct sim_header **header)
{
	struct sim_store_id id = {.pid = pid};
	struct dirent *file;
	char path[32];
	DIR *files;
	int fd = -1;

	snprintf(path, sizeof(path), "/proc/%u/fd", pid);
	files = opendir(path);
	if (!files)
		return -1;
	while (fd < 0 && (file = readdir(files))) {
		id.fd = strtoul(file->d_name, NULL, 10);
		fd = sim_store_open(&id, header);
		if (fd >= 0 && (*header)->pid != pid) {
			/* The process holds one of its own peers' stores. */
			sim_store_unmap(*header, sizeof(**header), false);
			close(fd);
			fd = -1;
		}
	}
	closedir(files);
	return fd;
}

static void close_peer(struct sim_peer *peer)
{
	sim_store_unmap((void *) peer->directory, sizeof(*peer->directory),
			false);
	sim_store_unmap(peer->header, sizeof(*peer->header), false);
	close(peer->fd);
}

static struct sim_peer *open_peer(uint32_t pid)
{
	struct sim_peer found = {.pid = pid, .refs = 1}, *peer;

	found.fd = open_store_of(pid, &found.header);
	if (found.fd < 0)
		return NULL;
	if (found.header->directory)
		found.directory =
			sim_store_map(found.fd, found.header->directory,
				      sizeof(*found.directory));
	if (!found.directory) {
		close_peer(&found);
		return NULL;
	}
	peer = sim_new(sizeof(*peer));
	*peer = found;
	LIST_INSERT_HEAD(&sim->network->peers, peer, entry);
	return peer;
}

struct sim_peer *sim_peer_get(uint32_t address)
{
	uint32_t pid = (address & ~PREFIX_MASK) >> PHY_BITS;
	struct sim_peer *peer;

	if ((address & PREFIX_MASK) != PREFIX)
		return NULL;
	LIST_FOREACH (peer, &sim->network->peers, entry) {
		if (peer->pid == pid && sim_store_is_alive(peer->header)) {
			peer->refs++;
			return peer;
		}
	}
	return open_peer(pid);
}

void sim_peer_put(struct sim_peer *peer)
{
	if (!peer || --peer->refs)
		return;
	LIST_REMOVE(peer, entry);
	close_peer(peer);
	free(peer);
}

bool sim_peer_answers(const struct sim_peer *peer, uint32_t address)
{
	return peer && sim_store_is_alive(peer->header) &&
	       !(peer->header->lost & 1U << address % SIM_MAX_DEVICES) &&
	       (peer->header->soc == SIM_950) == (sim->config.soc == SIM_950);
}

static bool move_all(int fd, uint64_t offset, char *bytes, size_t len,
		     bool reading)
{
	ssize_t moved;

	for (size_t done = 0; done < len; done += moved) {
		moved = reading ? pread(fd, bytes + done, len - done,
					offset + done) :
				  pwrite(fd, bytes + done, len - done,
					 offset + done);
		if (moved <= 0)
			return false;
	}
	return true;
}

static bool move_host_memory(const struct sim_peer *peer, uint64_t addr,
			     char *bytes, size_t len, bool reading)
{
	char path[32];
	bool moved;
	int fd;

	snprintf(path, sizeof(path), "/proc/%u/mem", peer->pid);
	fd = open(path, O_RDWR | O_CLOEXEC);
	if (fd < 0)
		return false;
	moved = move_all(fd, addr, bytes, len, reading);
	close(fd);
	return moved;
}

bool sim_peer_move(const struct sim_peer *peer, const struct sim_window *window,
		   uint64_t addr, char *bytes, size_t len, bool reading)
{
	uint64_t skip = addr - window->addr;
	size_t part;

	if (window->on_host)
		return move_host_memory(peer, window->pieces[0].offset + skip,
					bytes, len, reading);
	for (int i = 0; len && i < SIM_MAX_PIECES; i++) {
		if (skip >= window->pieces[i].size) {
			skip -= window->pieces[i].size;
			continue;
		}
		part = sim_min(len, window->pieces[i].size - skip);
		if (!move_all(peer->fd, window->pieces[i].offset + skip, bytes,
			      part, reading))
			return false;
		bytes += part;
		len -= part;
		skip = 0;
	}
	return !len;
}

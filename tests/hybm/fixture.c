/* SPDX-License-Identifier: BSD-2-Clause OR GPL-2.0-only */
#include "hybm/fixture.h"
#include <dirent.h>
#include <stdio.h>

struct node *owner, *initiator;

struct node *open_in_mode(int mr_mode)
{
	struct fi_info *hints = hints_for(ALL_CAPS), *info;

	hints->domain_attr->mr_mode = mr_mode;
	hints->tx_attr->op_flags = FI_DELIVERY_COMPLETE;
	check_ok(fi_getinfo(API_VERSION, NULL, NULL, 0, hints, &info));
	fi_freeinfo(hints);
	check_eq(info->domain_attr->mr_mode, mr_mode);
	return node_open_info(info, OPTS(0));
}

void open_both_in_mode(int mr_mode)
{
	initiator = open_in_mode(mr_mode);
	owner = open_in_mode(mr_mode);
	initiator->peer = node_insert(initiator, owner);
	owner->peer = node_insert(owner, initiator);
}

void open_both(void)
{
	open_both_in_mode(FI_MR_ALLOCATED);
}

char *map_at(void *at, size_t len, int fd, size_t offset)
{
	int kind = fd < 0 ? MAP_PRIVATE | MAP_ANONYMOUS | MAP_NORESERVE :
			    MAP_SHARED;
	char *addr = mmap(at, len, RW, kind | (at ? MAP_FIXED : 0), fd,
			  (off_t) offset);

	check(addr != MAP_FAILED);
	return addr;
}

int sized_memfd(size_t len)
{
	int fd = memfd_create("test", MFD_CLOEXEC);

	check_ok(ftruncate(fd, (off_t) len));
	return fd;
}

struct fid_mr *register_with(struct node *node, void *buf, size_t len,
			     uint64_t access)
{
	static uint64_t key;
	struct fid_mr *mr;

	check_ok(fi_mr_reg(node->domain, buf, len, access, 0, ++key, 0, &mr,
			   NULL));
	return mr;
}

struct fid_mr *expose(void *buf, size_t len)
{
	return register_with(owner, buf, len, REMOTE_ACCESS);
}

void conceal(struct fid_mr *mr)
{
	check_ok(fi_close(&mr->fid));
}

char *mapped(struct fid_mr *mr)
{
	void *ptr = NULL;
	int ret = initiator->npu->peer_ptr(initiator->ep, initiator->peer, 0,
					   fi_mr_key(mr), &ptr);

	check(!ret || ret == -FI_EOPNOTSUPP);
	return ret ? NULL : ptr;
}

static void check_add(uint64_t key, const char *buf, size_t offset)
{
	uint64_t five = 5, before, fetched, after;

	memcpy(&before, buf + offset, 8);
	post(fi_fetch_atomic(initiator->ep, &five, 1, NULL, &fetched, NULL,
			     initiator->peer, offset, key, FI_UINT64, FI_SUM,
			     NULL));
	expect_done(initiator->tx_cq, NULL);
	memcpy(&after, buf + offset, 8);
	check_eq(fetched, before);
	check_eq(after, before + 5);
}

void check_access(struct fid_mr *mr, char *buf, size_t offset, size_t len)
{
	uint64_t id = random_u64() | 1, key = fi_mr_key(mr);
	char *ours = malloc(len);

	post(fi_write(initiator->ep, fill(ours, len, id), len, NULL,
		      initiator->peer, offset, key, NULL));
	expect_done(initiator->tx_cq, NULL);
	check_pattern(buf + offset, len, id);
	fill(buf + offset, len, id + 2);
	post(fi_read(initiator->ep, ours, len, NULL, initiator->peer, offset,
		     key, NULL));
	expect_done(initiator->tx_cq, NULL);
	check_pattern(ours, len, id + 2);
	free(ours);
	check_add(key, buf, offset);
	check_add(key, buf, offset + len - 8);
}

void check_direct_access(struct fid_mr *mr, char *buf, size_t offset,
			 size_t len)
{
	node_drive(owner, false);
	check_access(mr, buf, offset, len);
	node_drive(owner, true);
}

/* Counts the lines of /proc/self/maps, and finds one's sharing. */
static size_t read_maps(const void *addr, char *sharing)
{
	FILE *maps = fopen("/proc/self/maps", "re");
	size_t count = 0, size = 0;
	char *line = NULL, *at;

	check(maps);
	for (; getline(&line, &size, maps) > 0; count++) {
		uintptr_t start = strtoul(line, &at, 16),
			  end = strtoul(at + 1, &at, 16);

		if (start <= (uintptr_t) addr && (uintptr_t) addr < end)
			*sharing = at[4];
	}
	free(line);
	fclose(maps);
	return count;
}

bool is_shared(const void *addr)
{
	char sharing = 0;

	read_maps(addr, &sharing);
	check(sharing);
	return sharing == 's';
}

size_t mapping_count(void)
{
	char sharing;

	return read_maps(NULL, &sharing);
}

/* Sockets come and go with the service thread's calls, so they do not count. */
size_t descriptor_count(void)
{
	DIR *dir = opendir("/proc/self/fd");
	struct dirent *entry;
	size_t count = 0;
	char first;

	check(dir);
	while ((entry = readdir(dir)))
		count +=
			readlinkat(dirfd(dir), entry->d_name, &first, 1) == 1 &&
			first == '/';
	closedir(dir);
	return count;
}

uint64_t bytes_of(struct node *node, const char *path)
{
	struct fi_npu_stat stats[32];
	size_t count = LENGTH(stats);

	check_ok(node->npu->stats(node->ep, stats, &count));
	while (count--) {
		if (!strcmp(stats[count].name, path))
			return stats[count].value;
	}
	fail("there is no path %s", path);
}

/* SPDX-License-Identifier: BSD-2-Clause OR GPL-2.0-only */
#include "core/store.h"
#include <dirent.h>
#include <errno.h>
#include <fcntl.h>
#include <inttypes.h>
#include <linux/futex.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <sys/random.h>
#include <sys/socket.h>
#include <sys/un.h>
#include <unistd.h>

#define STORE_NAME "npu_sim"
#define STORE_SIZE (1ULL << 60)
#define DIRT	   0xa5
#define DIRTY_HEAD ((size_t) 32 << 10)

struct fd_message {
	struct msghdr header;
	struct iovec iov;
	char byte;
	_Alignas(struct cmsghdr) char control[CMSG_SPACE(sizeof(int))];
};

/* The pid by which /proc knows us, which getpid() need not be. */
uint32_t sim_own_pid(void)
{
	char text[16] = "";

	if (readlink("/proc/self", text, sizeof(text) - 1) <= 0)
		return getpid();
	return strtoul(text, NULL, 10);
}

void *sim_store_map(int fd, uint64_t offset, size_t size)
{
	void *bytes = mmap(NULL, size, PROT_READ | PROT_WRITE, MAP_SHARED, fd,
			   offset);

	return bytes == MAP_FAILED ? NULL : bytes;
}

void sim_store_unmap(void *bytes, size_t size, bool discard)
{
	if (!bytes)
		return;
	sim_await_transfers();
	if (discard)
		madvise(bytes, size, MADV_REMOVE);
	munmap(bytes, size);
}

static socklen_t socket_name(uint64_t nonce, struct sockaddr_un *name)
{
	*name = (struct sockaddr_un){.sun_family = AF_UNIX};
	return offsetof(struct sockaddr_un, sun_path) + 1 +
	       snprintf(name->sun_path + 1, sizeof(name->sun_path) - 1,
			STORE_NAME "-%" PRIx64, nonce);
}

static struct cmsghdr *init_fd_message(struct fd_message *msg)
{
	memset(msg, 0, sizeof(*msg));
	msg->iov = (struct iovec){&msg->byte, 1};
	msg->header.msg_iov = &msg->iov;
	msg->header.msg_iovlen = 1;
	msg->header.msg_control = msg->control;
	msg->header.msg_controllen = sizeof(msg->control);
	return (struct cmsghdr *) msg->control;
}

static void send_store(int sock, int fd)
{
	struct fd_message msg;
	struct cmsghdr *rights = init_fd_message(&msg);
	struct ucred peer;
	socklen_t len = sizeof(peer);

	if (getsockopt(sock, SOL_SOCKET, SO_PEERCRED, &peer, &len) ||
	    (peer.uid && peer.uid != geteuid()))
		return;
	rights->cmsg_level = SOL_SOCKET;
	rights->cmsg_type = SCM_RIGHTS;
	rights->cmsg_len = CMSG_LEN(sizeof(fd));
	memcpy(CMSG_DATA(rights), &fd, sizeof(fd));
	sendmsg(sock, &msg.header, MSG_NOSIGNAL);
}

/* Runs without the lock, so two processes may ask each other at once. */
static void *keep_store(void *arg)
{
	struct sim_store *store = arg;
	int sock;

	pthread_mutex_lock(&store->header->life);
	sem_post(&store->keeper_ready);
	for (;;) {
		sock = accept4(store->listener, NULL, NULL, SOCK_CLOEXEC);
		if (sock < 0) {
			sleep(1);
			continue;
		}
		send_store(sock, store->id.fd);
		close(sock);
	}
	return NULL;
}

static int start_keeper(struct sim_store *store)
{
	pthread_t thread;

	sem_init(&store->keeper_ready, 0, 0);
	errno = sim_start_thread(&thread, keep_store, store);
	if (errno)
		return -1;
	pthread_detach(thread);
	return TEMP_FAILURE_RETRY(sem_wait(&store->keeper_ready));
}

static int listen_for_peers(uint64_t nonce)
{
	int sock = socket(AF_UNIX, SOCK_STREAM | SOCK_CLOEXEC, 0);
	struct sockaddr_un name;
	socklen_t len = socket_name(nonce, &name);

	if (sock >= 0 && (bind(sock, (struct sockaddr *) &name, len) ||
			  listen(sock, SOMAXCONN))) {
		close(sock);
		return -1;
	}
	return sock;
}

static void init_header(struct sim_header *header, uint64_t nonce)
{
	pthread_mutexattr_t attr;

	pthread_mutexattr_init(&attr);
	pthread_mutexattr_setpshared(&attr, PTHREAD_PROCESS_SHARED);
	pthread_mutexattr_setrobust(&attr, PTHREAD_MUTEX_ROBUST);
	pthread_mutex_init(&header->life, &attr);
	pthread_mutexattr_destroy(&attr);
	header->nonce = nonce;
	/* A stale name must find nothing in the next process with this pid. */
	header->first_record = header->next_record = nonce >> 32;
	header->pid = sim_own_pid();
	header->soc = sim->config.soc;
	header->server = sim->config.server;
	header->pod = sim->config.pod;
}

static int init_store(struct sim_store *store, int fd)
{
	uint64_t nonce;

	if (ftruncate(fd, STORE_SIZE) ||
	    getrandom(&nonce, sizeof(nonce), 0) != sizeof(nonce))
		return -1;
	store->id = (struct sim_store_id){sim_own_pid(), fd, nonce | 1};
	store->next_offset = sim_record_offset(1U << SIM_RECORD_BITS);
	store->header = sim_store_map(fd, 0, sizeof(*store->header));
	if (!store->header)
		return -1;
	init_header(store->header, store->id.nonce);

	store->listener = listen_for_peers(store->id.nonce);
	if (store->listener < 0)
		goto unmap;
	if (!start_keeper(store))
		return 0;
	close(store->listener);
unmap:
	munmap(store->header, sizeof(*store->header));
	return -1;
}

aclError sim_store_start(void)
{
	struct sim_store *store;
	int fd;

	if (sim->store)
		return 0;
	fd = memfd_create(STORE_NAME, MFD_CLOEXEC);
	if (fd < 0)
		return sim_refused("memfd_create: %m");
	store = sim_new(sizeof(*store));
	if (init_store(store, fd)) {
		sim_report(false, "cannot set up device memory: %m");
		close(fd);
		free(store);
		return ACL_ERROR_RT_DRV_INTERNAL_ERROR;
	}
	sim->store = store;
	return 0;
}

void sim_store_drop_descriptors(void)
{
	if (!sim->store)
		return;
	close(sim->store->id.fd);
	close(sim->store->listener);
}

/* This works across network namespaces, and while the owner is stopped. */
static int open_through_proc(const struct sim_store_id *id)
{
	static const char expected[] = "/memfd:" STORE_NAME " (deleted)";
	char path[48], target[sizeof(expected) + 1] = "";

	snprintf(path, sizeof(path), "/proc/%u/fd/%u", id->pid, id->fd);
	if (readlink(path, target, sizeof(expected)) < 0 ||
	    strcmp(target, expected) != 0)
		return -1;
	return open(path, O_RDWR | O_CLOEXEC);
}

/* This works across pid namespaces, and for an owner that is not dumpable. */
static int open_through_socket(const struct sim_store_id *id)
{
	int fd = -1, sock = socket(AF_UNIX, SOCK_STREAM | SOCK_CLOEXEC, 0);
	struct timeval limit = {.tv_sec = 10};
	struct fd_message msg;
	struct cmsghdr *rights = init_fd_message(&msg);
	struct sockaddr_un name;
	socklen_t len = socket_name(id->nonce, &name);
	ssize_t got;

	if (sock < 0)
		return -1;
	setsockopt(sock, SOL_SOCKET, SO_RCVTIMEO, &limit, sizeof(limit));
	if (!connect(sock, (struct sockaddr *) &name, len)) {
		got = TEMP_FAILURE_RETRY(
			recvmsg(sock, &msg.header, MSG_CMSG_CLOEXEC));
		if (got == 1 && rights->cmsg_type == SCM_RIGHTS)
			memcpy(&fd, CMSG_DATA(rights), sizeof(fd));
	}
	close(sock);
	return fd;
}

/* Only reads the word: thread ids collide across pid namespaces. */
bool sim_store_is_alive(const struct sim_header *header)
{
	return __atomic_load_n(&header->life.__data.__lock, __ATOMIC_ACQUIRE) &
	       FUTEX_TID_MASK;
}

static int check_store(int fd, uint64_t nonce, struct sim_header **header)
{
	if (fd < 0)
		return -1;
	*header = NULL;
	/* A store that is still being made has no header to read. */
	if (lseek(fd, 0, SEEK_END) == (off_t) STORE_SIZE)
		*header = sim_store_map(fd, 0, sizeof(**header));
	if (*header && sim_store_is_alive(*header) &&
	    (!nonce || (*header)->nonce == nonce))
		return fd;
	sim_store_unmap(*header, sizeof(**header), false);
	*header = NULL;
	close(fd);
	return -1;
}

int sim_store_open(const struct sim_store_id *id, struct sim_header **header)
{
	int fd = check_store(open_through_proc(id), id->nonce, header);

	if (fd < 0 && id->nonce)
		fd = check_store(open_through_socket(id), id->nonce, header);
	return fd;
}

int sim_store_open_of(uint32_t pid, struct sim_store_id *id,
		      struct sim_header **header)
{
	const struct dirent *entry;
	char path[32];
	int fd = -1;
	DIR *dir;

	snprintf(path, sizeof(path), "/proc/%u/fd", pid);
	dir = opendir(path);
	if (!dir)
		return -1;
	while (fd < 0 && (entry = readdir(dir))) {
		*id = (struct sim_store_id){
			pid, strtoul(entry->d_name, NULL, 10), 0};
		fd = sim_store_open(id, header);
	}
	closedir(dir);
	return fd;
}

bool sim_store_exists(const struct sim_store_id *id)
{
	struct sim_header *header;
	int fd = sim_store_open(id, &header);

	if (fd < 0)
		return false;
	sim_store_unmap(header, sizeof(*header), false);
	close(fd);
	return true;
}

aclError sim_block_new(struct sim_device *device, size_t size,
		       struct sim_block *block)
{
	struct sim_store *store = sim->store;

	if (size > sim->config.memory - device->allocated)
		return sim_no_memory("device %d lacks %zu bytes", device->user,
				     size);
	block->bytes = sim_store_map(store->id.fd, store->next_offset, size);
	if (!block->bytes)
		return sim_no_memory("mmap: %m");
	block->device = device;
	block->offset = store->next_offset;
	block->size = size;
	store->next_offset += sim_align_up(size, SIM_HUGE_PAGE);
	device->allocated += size;

	/* Soiling all of a large block would commit it. */
	memset(block->bytes, DIRT, sim_min(size, DIRTY_HEAD));
	memset(block->bytes + size - SIM_PAGE, DIRT, SIM_PAGE);
	return 0;
}

void sim_block_free(struct sim_block *block, bool discard)
{
	block->device->allocated -= block->size;
	sim_store_unmap(block->bytes, block->size, discard);
}

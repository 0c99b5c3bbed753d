/* SPDX-License-Identifier: BSD-2-Clause OR GPL-2.0-only */
/* The model's libibverbs: registrations, the limit on locked memory, and fork.
 */
#include "library.h"
#include <pthread.h>
#include <sys/mman.h>
#include <sys/resource.h>
#include <unistd.h>

#define FORK_UNNEEDED 2
#define WRITES	      (IBV_ACCESS_REMOTE_WRITE | IBV_ACCESS_REMOTE_ATOMIC)

struct mr {
	struct ibv_mr verbs;
	struct mr *next;
	unsigned int access;
	size_t charged;
};

/* Pages that are withheld from children. */
struct withheld {
	struct withheld *next;
	char *addr;
	size_t len;
};

static pthread_mutex_t lock = PTHREAD_MUTEX_INITIALIZER;
static struct mr *mrs;
static struct withheld *all_withheld;
static bool has_fork_init, is_too_late;
static unsigned int queue_count;
static atomic_ulong registrations;
static atomic_size_t locked;
static rlim_t first_limit;

/* A limit counts once the process lowers it, so that tests do not depend on
 * who runs them. */
static size_t charge(uintptr_t addr, size_t len)
{
	size_t page = model_profile()->page_size;
	size_t charged = (addr % page + len + page - 1) / page * page;
	struct rlimit limit;

	getrlimit(RLIMIT_MEMLOCK, &limit);
	if (atomic_fetch_add(&locked, charged) + charged <= limit.rlim_cur ||
	    limit.rlim_cur >= first_limit)
		return charged;
	locked -= charged;
	return 0;
}

size_t charge_queue(size_t len)
{
	size_t charged = charge(0, len);

	pthread_mutex_lock(&lock);
	is_too_late |= !has_fork_init;
	queue_count += charged != 0;
	pthread_mutex_unlock(&lock);
	return charged;
}

void uncharge_queue(size_t charged)
{
	locked -= charged;
	pthread_mutex_lock(&lock);
	queue_count--;
	pthread_mutex_unlock(&lock);
}

static int advise(char *addr, size_t len, int advice)
{
	size_t skew = (uintptr_t) addr % (size_t) getpagesize();

	return madvise(addr - skew, len + skew, advice);
}

static struct withheld **find_withheld(const void *addr, size_t len)
{
	struct withheld **at = &all_withheld;

	while (*at && ((*at)->addr != addr || (*at)->len != len))
		at = &(*at)->next;
	return at;
}

EXPORT int ibv_dontfork_range(void *addr, size_t len)
{
	struct withheld *range;
	int ret = 0;

	pthread_mutex_lock(&lock);
	is_too_late |= !has_fork_init;
	if (has_fork_init && !(ret = advise(addr, len, MADV_DONTFORK))) {
		range = zeroed(sizeof(*range));
		*range = (struct withheld){all_withheld, addr, len};
		all_withheld = range;
	}
	pthread_mutex_unlock(&lock);
	return ret;
}

static void release_withheld(char *addr, size_t len)
{
	struct withheld **at = find_withheld(addr, len), *range = *at;
	uintptr_t page = (uintptr_t) getpagesize(), start = (uintptr_t) addr;

	if (!range)
		misuse("the count of pins on the pages at %p is negative",
		       (void *) addr);
	*at = range->next;
	free(range);
	advise(addr, len, MADV_DOFORK);
	for (range = all_withheld; range; range = range->next) {
		if ((uintptr_t) range->addr < start + len + page &&
		    start < (uintptr_t) range->addr + range->len + page)
			advise(range->addr, range->len, MADV_DONTFORK);
	}
}

EXPORT int ibv_dofork_range(void *addr, size_t len)
{
	pthread_mutex_lock(&lock);
	if (has_fork_init)
		release_withheld(addr, len);
	pthread_mutex_unlock(&lock);
	return 0;
}

EXPORT int ibv_fork_init(void)
{
	int ret = 0;

	pthread_mutex_lock(&lock);
	if (!model_profile()->copies_on_fork && !has_fork_init) {
		ret = is_too_late ? EINVAL : 0;
		has_fork_init = !ret;
	}
	pthread_mutex_unlock(&lock);
	return ret;
}

/* Older headers lack this call and its type. */
EXPORT int fork_status(void) __asm__("ibv_is_fork_initialized");

int fork_status(void)
{
	return model_profile()->copies_on_fork ? FORK_UNNEEDED : has_fork_init;
}

/* The worst case: the parent stores to each page that the child also has. */
static void before_fork(void)
{
	pthread_mutex_lock(&lock);
	if (model_profile()->copies_on_fork)
		return;
	if (queue_count && !has_fork_init)
		misuse("a fork leaves the NIC on its queues' old pages");
	for (struct mr *mr = mrs; mr; mr = mr->next) {
		if (!*find_withheld(mr->verbs.addr, mr->verbs.length))
			ask(mr->verbs.context,
			    &(struct model_request){
				    .command = MODEL_LEAVE_BEHIND,
				    .handle = mr->verbs.handle});
	}
}

static void after_fork_in_parent(void)
{
	pthread_mutex_unlock(&lock);
}

/* The lists stay reachable for the leak checker. */
static void after_fork_in_child(void)
{
	static void *volatile inherited[2];

	inherited[0] = mrs ? mrs : inherited[0];
	inherited[1] = all_withheld ? all_withheld : inherited[1];
	mrs = NULL;
	all_withheld = NULL;
	queue_count = 0;
	locked = 0;
	pthread_mutex_unlock(&lock);
}

/* Ahead of the provider's handlers, so these run closer to the fork. */
__attribute__((constructor)) static void start(void)
{
	struct rlimit limit;

	getrlimit(RLIMIT_MEMLOCK, &limit);
	first_limit = limit.rlim_cur;
	pthread_atfork(before_fork, after_fork_in_parent, after_fork_in_child);
}

static int reg(struct mr *mr, uint64_t iova)
{
	struct ibv_mr *verbs = &mr->verbs;
	struct model_reply reply;

	if (ibv_dontfork_range(verbs->addr, verbs->length))
		return ENOMEM;
	reply = ask(verbs->context,
		    &(struct model_request){.command = MODEL_REG_MR,
					    .handle = verbs->pd->handle,
					    .mr = {(uintptr_t) verbs->addr,
						   verbs->length, iova,
						   mr->access}});
	if (reply.err)
		ibv_dofork_range(verbs->addr, verbs->length);
	verbs->handle = reply.handle;
	verbs->lkey = verbs->rkey = reply.key;
	return reply.err;
}

EXPORT struct ibv_mr *ibv_reg_mr_iova2(struct ibv_pd *pd, void *addr,
				       size_t len, uint64_t iova,
				       unsigned int access)
{
	struct mr *mr;
	int err;

	if (!addr || !len ||
	    (access & WRITES && !(access & IBV_ACCESS_LOCAL_WRITE)))
		return refuse(EINVAL);
	if (model_profile()->pages_follow_address && iova != (uintptr_t) addr)
		misuse("the page size that suits %p may not suit its IOVA",
		       addr);
	mr = zeroed(sizeof(*mr));
	mr->verbs = (struct ibv_mr){
		.context = pd->context, .pd = pd, .addr = addr, .length = len};
	mr->access = access;
	mr->charged = charge((uintptr_t) addr, len);
	err = mr->charged ? reg(mr, iova) : ENOMEM;
	if (err) {
		locked -= mr->charged;
		free(mr);
		return refuse(err);
	}
	registrations++;
	pthread_mutex_lock(&lock);
	mr->next = mrs;
	mrs = mr;
	pthread_mutex_unlock(&lock);
	return &mr->verbs;
}

EXPORT int ibv_dereg_mr(struct ibv_mr *verbs)
{
	struct mr *mr = (void *) verbs, **at = &mrs;

	pthread_mutex_lock(&lock);
	while (*at && *at != mr)
		at = &(*at)->next;
	if (!*at)
		misuse("a registration of another process is removed");
	*at = mr->next;
	pthread_mutex_unlock(&lock);
	destroy(verbs->context, verbs->handle);
	ibv_dofork_range(verbs->addr, verbs->length);
	locked -= mr->charged;
	free(mr);
	return 0;
}

EXPORT unsigned long model_registrations(void)
{
	return registrations;
}

EXPORT unsigned int model_access_at(const void *addr)
{
	unsigned int access = 0;

	pthread_mutex_lock(&lock);
	for (struct mr *mr = mrs; mr; mr = mr->next) {
		if ((uintptr_t) addr - (uintptr_t) mr->verbs.addr <
		    mr->verbs.length)
			access |= mr->access;
	}
	pthread_mutex_unlock(&lock);
	return access;
}

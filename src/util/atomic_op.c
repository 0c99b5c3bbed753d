/* SPDX-License-Identifier: BSD-2-Clause OR GPL-2.0-only */
#include "util/atomic_op.h"
#include "util/copy.h"
#include <pthread.h>

/* How much is worked out at a time on the stack. */
#define BLOCK 256
/* From this many elements on, ordinary code under a lock beats atomic
 * instructions. */
#define VECTOR_MIN 16
/* A prime, so that buffers a power of two apart get different locks. */
#define STRIPES	    251
#define STRIPE_SIZE 4096

bool npu_atomic_is_aligned(unsigned int datatype, uintptr_t target)
{
	return !(target & (npu_datatype_align(datatype) - 1));
}

bool npu_atomic_valid(enum npu_atomic_form form, unsigned int op,
		      unsigned int datatype)
{
	if (datatype >= NPU_DATATYPES || op >= NPU_OPS ||
	    !(npu_datatypes[datatype].ops & 1U << op))
		return false;
	if (npu_op_compares(op))
		return form == NPU_ATOMIC_COMPARE;
	return form == NPU_ATOMIC_FETCH ||
	       (form == NPU_ATOMIC_BASE && op != FI_ATOMIC_READ);
}

void npu_atomic_combine(const struct npu_atomic *atomic, const void *left,
			void *to)
{
	npu_datatypes[atomic->datatype].update(atomic->op, to, left,
					       atomic->operand, atomic->compare,
					       atomic->count);
}

/* The result is written last, since it may share a buffer with an operand. */
static void apply_and_fetch(const struct npu_atomic *atomic, char *target)
{
	const struct npu_datatype *type = &npu_datatypes[atomic->datatype];
	const char *operand = atomic->operand;
	const char *compare =
		npu_op_compares(atomic->op) ? atomic->compare : operand;
	size_t len = atomic->count * type->size, part;
	char old[BLOCK];

	for (size_t at = 0; at < len; at += part) {
		part = npu_min(len - at, BLOCK);
		npu_copy(old, target + at, part);
		type->update(atomic->op, target + at, target + at, operand + at,
			     compare + at, part / type->size);
		npu_copy((char *) atomic->result + at, old, part);
	}
}

void npu_atomic_apply_plain(const struct npu_atomic *atomic, void *target)
{
	size_t len = atomic->count * npu_datatypes[atomic->datatype].size;

	if (atomic->op == FI_ATOMIC_READ) {
		if (atomic->result && len)
			memmove(atomic->result, target, len);
	} else if (atomic->result) {
		apply_and_fetch(atomic, target);
	} else {
		npu_atomic_combine(atomic, target, target);
	}
}

/* Stands for the operations that the CPU has no instruction for. */
#define BY_LOOP FI_MIN

static unsigned int instruction_for(const struct npu_atomic *atomic)
{
	bool is_integer = atomic->datatype <= FI_UINT64;

	if (is_integer || atomic->op == FI_ATOMIC_READ ||
	    atomic->op == FI_ATOMIC_WRITE)
		return atomic->op;
	return BY_LOOP;
}

/* x86 has these as one instruction only if the old value is not wanted. */
#define BITWISE(fetch) (atomic->result ? (fetch) : ((void) (fetch), 0))

/* The loop stores nothing when the operation changes nothing. */
#define DEFINE_LOCK_FREE(bits)                                                 \
	static NPU_NOINLINE uint##bits##_t loop_##bits(                        \
		const struct npu_atomic *atomic, _Atomic uint##bits##_t *word, \
		uint##bits##_t b, uint##bits##_t c)                            \
	{                                                                      \
		npu_update_fn *update =                                        \
			npu_datatypes[atomic->datatype].update_each;           \
		uint##bits##_t old = atomic_load(word), next;                  \
                                                                               \
		do {                                                           \
			update(atomic->op, &next, &old, &b, &c, 1);            \
		} while (next != old &&                                        \
			 !atomic_compare_exchange_weak(word, &old, next));     \
		return old;                                                    \
	}                                                                      \
                                                                               \
	NPU_INLINE uint##bits##_t fetch_##bits(                                \
		const struct npu_atomic *atomic, _Atomic uint##bits##_t *word, \
		size_t at)                                                     \
	{                                                                      \
		uint##bits##_t b, c = 0;                                       \
                                                                               \
		if (atomic->op == FI_ATOMIC_READ)                              \
			return atomic_load(word);                              \
		memcpy(&b, (const char *) atomic->operand + at, sizeof(b));    \
		if (npu_op_compares(atomic->op))                               \
			memcpy(&c, (const char *) atomic->compare + at,        \
			       sizeof(c));                                     \
		switch (instruction_for(atomic)) {                             \
		case FI_SUM:                                                   \
			return atomic_fetch_add(word, b);                      \
		case NPU_DIFF:                                                 \
			return atomic_fetch_sub(word, b);                      \
		case FI_BOR:                                                   \
			return BITWISE(atomic_fetch_or(word, b));              \
		case FI_BAND:                                                  \
			return BITWISE(atomic_fetch_and(word, b));             \
		case FI_BXOR:                                                  \
			return BITWISE(atomic_fetch_xor(word, b));             \
		case FI_ATOMIC_WRITE:                                          \
			return atomic_exchange(word, b);                       \
		case FI_CSWAP:                                                 \
			atomic_compare_exchange_strong(word, &c, b);           \
			return c;                                              \
		default:                                                       \
			return loop_##bits(atomic, word, b, c);                \
		}                                                              \
	}                                                                      \
                                                                               \
	static NPU_NOINLINE void apply_##bits(const struct npu_atomic *atomic, \
					      _Atomic uint##bits##_t *words)   \
	{                                                                      \
		uint##bits##_t old;                                            \
                                                                               \
		for (size_t i = 0; i < atomic->count; i++) {                   \
			old = fetch_##bits(atomic, &words[i],                  \
					   i * sizeof(old));                   \
			if (atomic->result)                                    \
				memcpy((char *) atomic->result +               \
					       i * sizeof(old),                \
				       &old, sizeof(old));                     \
		}                                                              \
	}

DEFINE_LOCK_FREE(8)
DEFINE_LOCK_FREE(16)
DEFINE_LOCK_FREE(32)
DEFINE_LOCK_FREE(64)

/* For updates that no instruction makes atomic, on memory that may have several
 * addresses. */
static pthread_mutex_t wide_lock = PTHREAD_MUTEX_INITIALIZER;

static NPU_NOINLINE void apply_locked(const struct npu_atomic *atomic,
				      void *target)
{
	pthread_mutex_lock(&wide_lock);
	npu_atomic_apply_plain(atomic, target);
	pthread_mutex_unlock(&wide_lock);
}

/* Applies a word's worth of the elements at offset at, in one atomic step. */
static NPU_NOINLINE uint64_t apply_to_word(const struct npu_atomic *atomic,
					   _Atomic uint64_t *word, size_t at)
{
	const struct npu_datatype *type = &npu_datatypes[atomic->datatype];
	const char *operand = atomic->operand;
	uint64_t old = atomic_load(word), next;

	do {
		type->update_each(atomic->op, &next, &old, operand + at, NULL,
				  sizeof(old) / type->size);
	} while (!atomic_compare_exchange_weak(word, &old, next));
	return old;
}

/* Works a block out in vector code, then swaps each word in unless it has
 * changed meanwhile. */
static void apply_to_block(const struct npu_atomic *atomic,
			   _Atomic uint64_t *words, size_t at)
{
	const struct npu_datatype *type = &npu_datatypes[atomic->datatype];
	uint64_t old[BLOCK / 8], next[BLOCK / 8], seen;
	const char *operand = (const char *) atomic->operand + at;

	for (size_t i = 0; i < count_of(old); i++)
		old[i] = atomic_load_explicit(&words[i], memory_order_relaxed);
	type->update(atomic->op, next, old, operand, NULL, BLOCK / type->size);
	for (size_t i = 0; i < count_of(old); i++) {
		seen = old[i];
		if (npu_unlikely(!atomic_compare_exchange_strong(
			    &words[i], &seen, next[i])))
			old[i] = apply_to_word(atomic, &words[i], at + i * 8);
	}
	if (atomic->result)
		memcpy((char *) atomic->result + at, old, sizeof(old));
}

/* Does the whole blocks, and leaves the rest in *atomic. */
static NPU_NOINLINE void *apply_to_blocks(struct npu_atomic *atomic,
					  char *target, size_t size)
{
	size_t len = atomic->count * size / BLOCK * BLOCK;

	for (size_t at = 0; at < len; at += BLOCK)
		apply_to_block(atomic, (void *) (target + at), at);
	atomic->count -= len / size;
	atomic->operand = (const char *) atomic->operand + len;
	if (atomic->result)
		atomic->result = (char *) atomic->result + len;
	return target + len;
}

void npu_atomic_apply(const struct npu_atomic *atomic, void *target)
{
	struct npu_atomic rest;
	size_t size = npu_datatypes[atomic->datatype].size;

	if (atomic->count * size >= BLOCK && size <= 8 &&
	    !((uintptr_t) target % 8) &&
	    (atomic->op < FI_ATOMIC_READ || atomic->op == NPU_DIFF)) {
		rest = *atomic;
		target = apply_to_blocks(&rest, target, size);
		atomic = &rest;
	}
	if (!npu_atomic_is_lock_free(size, (uintptr_t) target))
		apply_locked(atomic, target);
	else if (npu_atomic_is_counter(atomic))
		npu_atomic_add_to_counter(atomic, target);
	else if (size == 8)
		apply_64(atomic, target);
	else if (size == 4)
		apply_32(atomic, target);
	else if (size == 2)
		apply_16(atomic, target);
	else
		apply_8(atomic, target);
}

/* Zeroed memory is an unlocked mutex on Linux. */
static struct {
	_Alignas(NPU_WRITER_GAP) pthread_mutex_t lock;
} stripes[STRIPES];

/* A thread that held a lock does not exist in a forked child. */
static void reset_locks(void)
{
	pthread_mutex_init(&wide_lock, NULL);
	for (size_t i = 0; i < STRIPES; i++)
		pthread_mutex_init(&stripes[i].lock, NULL);
}

__attribute__((constructor)) static void watch_forks(void)
{
	pthread_atfork(NULL, NULL, reset_locks);
}

NPU_INLINE pthread_mutex_t *lock_of(uintptr_t addr)
{
	return &stripes[(uint32_t) (addr / STRIPE_SIZE) % STRIPES].lock;
}

/* Each part's elements start in one stripe. The last may end in the next. */
static NPU_NOINLINE void apply_by_stripes(const struct npu_atomic *atomic,
					  char *target, bool is_private)
{
	size_t size = npu_datatypes[atomic->datatype].size, room;
	size_t len = atomic->count * size;
	struct npu_atomic part = *atomic;
	pthread_mutex_t *first, *last;

	for (size_t at = 0; at < len; at += part.count * size) {
		room = STRIPE_SIZE - (uintptr_t) (target + at) % STRIPE_SIZE;
		part.count = (npu_min(len - at, room) + size - 1) / size;
		if (atomic->operand)
			part.operand = (const char *) atomic->operand + at;
		if (atomic->compare)
			part.compare = (const char *) atomic->compare + at;
		if (atomic->result)
			part.result = (char *) atomic->result + at;
		first = lock_of((uintptr_t) target + at);
		last = lock_of((uintptr_t) target + at + part.count * size - 1);
		pthread_mutex_lock(first < last ? first : last);
		if (first != last)
			pthread_mutex_lock(first < last ? last : first);
		if (is_private &&
		    (atomic->count >= VECTOR_MIN ||
		     !npu_atomic_is_lock_free(size, (uintptr_t) target)))
			npu_atomic_apply_plain(&part, target + at);
		else
			npu_atomic_apply(&part, target + at);
		if (first != last)
			pthread_mutex_unlock(last);
		pthread_mutex_unlock(first);
	}
}

/* Atomic instructions need the lock too: another region may cover the same
 * memory, and be known as private. */
void npu_atomic_apply_as_owner(const struct npu_atomic *atomic, void *target,
			       bool is_private)
{
	pthread_mutex_t *lock = lock_of((uintptr_t) target);

	if (!npu_atomic_is_counter(atomic) ||
	    (uintptr_t) target % sizeof(uint64_t)) {
		apply_by_stripes(atomic, target, is_private);
		return;
	}
	pthread_mutex_lock(lock);
	npu_atomic_add_to_counter(atomic, target);
	pthread_mutex_unlock(lock);
}

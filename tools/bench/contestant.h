/* SPDX-License-Identifier: BSD-2-Clause OR GPL-2.0-only */
/* A library plus settings, such as npu+safe+idle=255. */
#ifndef NPU_BENCH_CONTESTANT_H
#define NPU_BENCH_CONTESTANT_H

#include "bench/transport.h"

#define CONTESTANTS_MAX	   8
#define CONTESTANT_ENV_MAX 8

/* Tags from here up are free for the measured messages. */
#define TAG_FIRST_FREE (1 << 24)

struct contestant {
	const char *name;
	const struct transport *transport;
	/* Left out with a notice, rather than an error, if it is unavailable.
	 */
	bool optional;
	struct ep_settings settings;
	unsigned int idle_count;
	unsigned int parked_count;
	struct {
		const char *name, *value;
	} env[CONTESTANT_ENV_MAX];
	unsigned int env_count;
	/* The copy of name that the strings above point into. */
	char words[256];

	/* NULL for a role that is not needed or that the library lacks. */
	struct bench_ep *eps[ROLE_COUNT];
	uint64_t peers[ROLE_COUNT];
	/* What each endpoint of a +device contestant holds until it closes. */
	struct memory device_memory[ROLE_COUNT];
	/* Idle peers of the other rank's message endpoint. */
	struct bench_ep **idle;
	const char *library;
};

/* Keeps name. Says what is wrong with it, if anything is. */
bool contestant_parse(struct contestant *contestant, const char *name);

/* Both ranks call these together. roles has a bit for each one needed. False
 * if an optional contestant is unavailable. */
bool contestant_open(struct contestant *contestant, unsigned int roles);
void contestant_close(struct contestant *contestant);

/* The transport's open, with the contestant's variables set while it runs. */
struct bench_ep *contestant_open_ep(const struct contestant *contestant,
				    const struct ep_settings *settings,
				    enum ep_role role, struct bench_ep *owner,
				    const char **why);

#endif /* NPU_BENCH_CONTESTANT_H */

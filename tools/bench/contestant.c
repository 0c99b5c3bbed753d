/* SPDX-License-Identifier: BSD-2-Clause OR GPL-2.0-only */
#include "bench/contestant.h"
#include "bench/pair.h"
#include <assert.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#define IDLE_MAX	 4096
#define PARKED_MAX	 1000000
#define DEVICE_LEN	 4096
#define TAG_GREETING	 0
#define TAG_FIRST_PARKED 1

static_assert(sizeof(struct blob) <= PAIR_SWAP_MAX, "a blob fits the mailbox");
static_assert(TAG_FIRST_PARKED + PARKED_MAX <= TAG_FIRST_FREE,
	      "no measured message matches a parked receive");

static char *after(char *text, const char *prefix)
{
	size_t len = strlen(prefix);

	return strncmp(text, prefix, len) ? NULL : text + len;
}

static bool parse_env(struct contestant *contestant, char *text)
{
	char *equals = strchr(text, '=');

	if (!equals || equals == text ||
	    contestant->env_count == CONTESTANT_ENV_MAX)
		return false;
	*equals = '\0';
	contestant->env[contestant->env_count].name = text;
	contestant->env[contestant->env_count++].value = equals + 1;
	return true;
}

static bool parse_setting(struct contestant *contestant, char *word)
{
	if (after(word, "env:"))
		return parse_env(contestant, after(word, "env:"));
	if (after(word, "idle="))
		return tool_parse_number(after(word, "idle="), 0, IDLE_MAX,
					 &contestant->idle_count);
	if (after(word, "posted="))
		return tool_parse_number(after(word, "posted="), 0, PARKED_MAX,
					 &contestant->parked_count);
	if (!strcmp(word, "safe"))
		contestant->settings.thread_safe = true;
	else if (!strcmp(word, "register"))
		contestant->settings.registers = true;
	else if (!strcmp(word, "unregistered"))
		contestant->settings.unregistered = true;
	else if (!strcmp(word, "device"))
		contestant->settings.uses_device = true;
	else if (!strcmp(word, "window"))
		contestant->settings.window = true;
	else if (!strcmp(word, "delivery"))
		contestant->settings.delivery = true;
	else
		return false;
	return true;
}

static bool settings_agree(const struct contestant *contestant)
{
	const struct ep_settings *settings = &contestant->settings;

	if (settings->uses_device && strcmp(settings->provider, "npu") != 0)
		tool_warn("%s: only npu takes +device", contestant->name);
	else if (settings->unregistered &&
		 (settings->registers || settings->window))
		tool_warn("%s: +unregistered excludes +register and +window",
			  contestant->name);
	else
		return true;
	return false;
}

bool contestant_parse(struct contestant *contestant, const char *name)
{
	char *rest = contestant->words, *word;

	*contestant = (struct contestant){.name = name};
	if (!*name || *name == '+' ||
	    strlen(name) >= sizeof(contestant->words)) {
		tool_warn("\"%s\" does not name a provider", name);
		return false;
	}
	memcpy(contestant->words, name, strlen(name) + 1);
	contestant->settings.provider = strsep(&rest, "+");
	contestant->optional = !strcmp(contestant->words, "ucx");
	contestant->transport =
		contestant->optional ? &ucx_transport : &fabric_transport;
	while ((word = strsep(&rest, "+"))) {
		if (parse_setting(contestant, word))
			continue;
		tool_warn("%s: \"%s\" is not one of safe, delivery, register, "
			  "unregistered, window, device, "
			  "idle=0..%d, "
			  "posted=0..%d and env:NAME=VALUE (up to %d)",
			  name, word, IDLE_MAX, PARKED_MAX, CONTESTANT_ENV_MAX);
		return false;
	}
	return settings_agree(contestant);
}

struct bench_ep *contestant_open_ep(const struct contestant *contestant,
				    const struct ep_settings *settings,
				    enum ep_role role, struct bench_ep *owner,
				    const char **why)
{
	unsigned int count = contestant->env_count;
	char *saved[CONTESTANT_ENV_MAX];
	struct bench_ep *ep;
	const char *old;

	for (unsigned int i = 0; i < count; i++) {
		old = getenv(contestant->env[i].name);
		saved[i] = old ? tool_format("%s", old) : NULL;
		setenv(contestant->env[i].name, contestant->env[i].value, 1);
	}
	ep = contestant->transport->open(settings, role, owner, why);
	while (count--) {
		if (saved[count])
			setenv(contestant->env[count].name, saved[count], 1);
		else
			unsetenv(contestant->env[count].name);
		free(saved[count]);
	}
	return ep;
}

/* Connects ep to the one that the other rank offers, and offers one. */
static uint64_t introduce(struct bench_ep *ep, struct bench_ep *offered)
{
	struct blob mine = {0}, theirs;

	offered->ops->address(offered, &mine);
	pair_swap(&mine, &theirs, sizeof(mine));
	return ep->ops->connect(ep, &theirs);
}

/* One message each way. */
static void greet(struct bench_ep *ep, uint64_t peer)
{
	static uint64_t words[2];
	struct memory memory = {.buf = (char *) words, .len = sizeof(words)};
	struct batch batch = {.len = 8, .count = 1, .tag = TAG_GREETING};
	struct blob unused;

	ep->ops->memory_open(ep, &memory, false, &unused);
	batch.desc = memory.desc;
	batch.buf = (char *) &words[0];
	ep->ops->recv(ep, &batch);
	batch.buf = (char *) &words[1];
	ep->ops->send(ep, peer, &batch);
	ep->ops->wait(ep);
	pair_sync(ep);
	ep->ops->memory_close(ep, &memory);
}

/* Sends from one buffer, and takes the other rank's message in another. Rank 0
 * makes the first contact alone, as it does in the rows. */
static void exchange(struct bench_ep *ep, uint64_t peer, char *from, char *to)
{
	struct batch batch = {
		.len = DEVICE_LEN, .count = 1, .tag = TAG_GREETING};

	batch.buf = to;
	ep->ops->recv(ep, &batch);
	if (pair_rank)
		ep->ops->wait(ep);
	batch.buf = from;
	ep->ops->send(ep, peer, &batch);
	ep->ops->wait(ep);
}

/* Bytes go to the other rank's device memory, and come back. */
static void use_device(struct contestant *contestant, enum ep_role role)
{
	struct memory *memory = &contestant->device_memory[role];
	struct bench_ep *ep = contestant->eps[role];
	uint64_t peer = contestant->peers[role];
	char out[DEVICE_LEN], in[DEVICE_LEN] = {0};
	struct blob mine = {0}, theirs;
	struct memory remote = {0};

	*memory = (struct memory){.len = DEVICE_LEN, .on_device = true};
	ep->ops->memory_open(ep, memory, true, &mine);
	pair_swap(&mine, &theirs, sizeof(mine));
	memset(out, 'a' + pair_rank, sizeof(out));
	if (role == ROLE_MESSAGES) {
		exchange(ep, peer, out, memory->buf);
		exchange(ep, peer, memory->buf, in);
	} else {
		ep->ops->memory_import(ep, &remote, peer, &theirs);
		ep->ops->put(ep, &(struct access){out, DEVICE_LEN, 0, peer,
						  &remote});
		ep->ops->get(
			ep, &(struct access){in, DEVICE_LEN, 0, peer, &remote});
	}
	pair_sync(ep);
	if (memcmp(in, out, sizeof(in)) != 0)
		tool_die("%s delivered wrong data through device memory",
			 contestant->name);
}

static void leave_device(struct contestant *contestant)
{
	for (int role = 0; role < ROLE_COUNT; role++) {
		struct bench_ep *ep = contestant->eps[role];

		if (ep)
			ep->ops->memory_close(ep,
					      &contestant->device_memory[role]);
	}
}

/* An idle peer has a domain to itself, as another process would. */
static struct bench_ep *add_idle_peer(struct contestant *contestant)
{
	struct bench_ep *measured = contestant->eps[ROLE_MESSAGES], *idle;
	uint64_t their_idle, their_measured;
	const char *why;

	idle = contestant_open_ep(contestant, &contestant->settings,
				  ROLE_MESSAGES, NULL, &why);
	if (!idle)
		tool_die("%s: %s", contestant->name, why);
	their_idle = introduce(measured, idle);
	their_measured = introduce(idle, measured);
	for (int rank = 0; rank < 2; rank++) {
		if (rank == pair_rank)
			greet(measured, their_idle);
		else
			greet(idle, their_measured);
	}
	return idle;
}

static void add_load(struct contestant *contestant)
{
	struct bench_ep *ep = contestant->eps[ROLE_MESSAGES];

	contestant->idle =
		tool_calloc(contestant->idle_count, sizeof(*contestant->idle));
	for (unsigned int i = 0; i < contestant->idle_count; i++) {
		pair_announce("the set-up of idle peer %u of %s", i + 1,
			      contestant->name);
		contestant->idle[i] = add_idle_peer(contestant);
	}
	ep->ops->park(ep, TAG_FIRST_PARKED, contestant->parked_count);
}

bool contestant_open(struct contestant *contestant, unsigned int roles)
{
	const char *why = NULL;
	struct bench_ep *ep;

	pair_announce("the set-up of %s", contestant->name);
	for (int role = 0; role < ROLE_COUNT; role++) {
		if (!(roles & 1U << role))
			continue;
		ep = contestant_open_ep(contestant, &contestant->settings, role,
					NULL, &why);
		if (pair_agree(ep) != !!ep)
			tool_die("%s opened in one process only",
				 contestant->name);
		if (!ep)
			continue;
		contestant->eps[role] = ep;
		contestant->peers[role] = introduce(ep, ep);
		if (contestant->settings.uses_device)
			use_device(contestant, role);
		if (!contestant->library)
			contestant->library = ep->library;
	}
	if (contestant->eps[ROLE_MESSAGES])
		add_load(contestant);
	if (contestant->library)
		return true;

	if (pair_rank == 0 && !contestant->optional)
		tool_die("%s: %s", contestant->name, why);
	if (pair_rank == 0)
		tool_warn("skipping %s: %s", contestant->name, why);
	pair_sync(NULL);
	return false;
}

static void disconnect(struct bench_ep *ep)
{
	if (ep->ops->disconnect)
		ep->ops->disconnect(ep);
	pair_sync(ep);
}

static void close_ep(struct bench_ep *ep)
{
	ep->ops->close(ep);
}

static void each_ep(struct contestant *contestant,
		    void (*visit)(struct bench_ep *ep))
{
	unsigned int idle_count = contestant->idle ? contestant->idle_count : 0;

	for (int role = 0; role < ROLE_COUNT; role++) {
		if (contestant->eps[role])
			visit(contestant->eps[role]);
	}
	for (unsigned int i = 0; i < idle_count; i++) {
		pair_announce("the closing of %s", contestant->name);
		visit(contestant->idle[i]);
	}
}

void contestant_close(struct contestant *contestant)
{
	pair_announce("the closing of %s", contestant->name);
	each_ep(contestant, disconnect);
	if (contestant->settings.uses_device)
		leave_device(contestant);
	pair_sync(NULL);
	each_ep(contestant, close_ep);
	free(contestant->idle);
}

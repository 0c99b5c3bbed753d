/* SPDX-License-Identifier: BSD-2-Clause OR GPL-2.0-only */
/* The NPU_SIM_* variables. One bad value makes every call fail. */
#include "core/config.h"
#include <ctype.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#define MAX_COUNT     (1ULL << 40)
#define MAX_PROCESSES 1024
#define A2_PROCESSES  63

struct fields {
	char text[1024];
	char *at[SIM_CALLS];
	int count;
};

static void refuse(struct sim_config *config, const char *variable)
{
	fprintf(stderr, "npu_sim: %s=%s is not a valid setting\n", variable,
		getenv(variable));
	config->invalid = true;
}

static void split(struct sim_config *config, const char *variable, int most,
		  struct fields *fields)
{
	const char *value = getenv(variable);
	char *rest, *field;

	fields->count = 0;
	if (!value)
		return;
	if (snprintf(fields->text, sizeof(fields->text), "%s", value) >=
	    (int) sizeof(fields->text)) {
		refuse(config, variable);
		return;
	}
	for (field = strtok_r(fields->text, ",: ", &rest);
	     field && fields->count < most;
	     field = strtok_r(NULL, ",: ", &rest))
		fields->at[fields->count++] = field;
	if (field)
		refuse(config, variable);
}

static uint64_t to_number(struct sim_config *config, const char *variable,
			  const char *text, uint64_t max)
{
	char *end;
	uint64_t value = strtoull(text, &end, 10);

	if (isdigit((unsigned char) *text) && !*end && value <= max)
		return value;
	refuse(config, variable);
	return 0;
}

static uint64_t number(struct sim_config *config, const char *variable,
		       uint64_t max, uint64_t unset)
{
	const char *text = getenv(variable);

	return text && *text ? to_number(config, variable, text, max) : unset;
}

static int choice(struct sim_config *config, const char *variable,
		  const char *const *names, int unset)
{
	const char *text = getenv(variable);

	if (!text || !*text)
		return unset;
	for (int i = 0; names[i]; i++) {
		if (!strcasecmp(text, names[i]))
			return i;
	}
	refuse(config, variable);
	return unset;
}

static void read_name(struct sim_config *config, const char *variable,
		      char *name)
{
	if (snprintf(name, SIM_NAME_SIZE, "%s", getenv(variable) ?: "") >=
	    SIM_NAME_SIZE)
		refuse(config, variable);
}

static void read_chip(struct sim_config *config)
{
	static const char *const socs[] = {"a2", "a3", "950", NULL};
	static const char *const drivers[] = {"new", "old", NULL};
	static const char *const alignments[] = {"1", "64", NULL};
	static const char *const answers[] = {"unregistered", "host", "error",
					      NULL};

	config->soc = choice(config, "NPU_SIM_SOC", socs, SIM_A2);
	read_name(config, "NPU_SIM_SOC_NAME", config->soc_name);
	config->alignment = choice(config, "NPU_SIM_COPY_ALIGN", alignments,
				   SIM_ALIGN_BY_AGE);
	config->die_peer_access =
		number(config, "NPU_SIM_DIE_PEER_ACCESS", 1, 1);
	config->old_driver = choice(config, "NPU_SIM_DRIVER", drivers, 0);
	config->pageable = choice(config, "NPU_SIM_PAGEABLE", answers,
				  SIM_PAGEABLE_UNREGISTERED);
	config->peer_reduce = number(config, "NPU_SIM_PEER_REDUCE", 1, 1);
	config->mixed_reservations =
		number(config, "NPU_SIM_MIXED_RESERVATIONS", 1, 0);
	config->keys_span = number(config, "NPU_SIM_KEYS_SPAN", 1, 1);
	config->pinned_readable =
		number(config, "NPU_SIM_PINNED_READABLE", 1, 0);
	config->hccl = number(config, "NPU_SIM_HCCL", 1, 0);
	config->lite = number(config, "NPU_SIM_LITE", 1, 1);
	config->merges_memory = number(config, "NPU_SIM_MERGE_MR", 1, 0);
	config->memory = number(config, "NPU_SIM_MEMORY_MB", 65536, 65536)
			 << 20;
}

static void read_physical_ids(struct sim_config *config)
{
	const char *variable = "NPU_SIM_PHYSICAL_IDS";
	struct fields ids;
	uint32_t seen = 0;
	int phy;

	split(config, variable, SIM_MAX_DEVICES, &ids);
	config->logical_count = ids.count;
	if (!ids.count)
		config->logical_count =
			number(config, "NPU_SIM_DEVICES", SIM_MAX_DEVICES, 8);

	for (int i = 0; i < config->logical_count; i++) {
		phy = i;
		if (ids.count)
			phy = to_number(config, variable, ids.at[i],
					SIM_MAX_DEVICES - 1);
		if (seen & 1U << phy)
			refuse(config, variable);
		seen |= 1U << phy;
		config->phy_of_logical[i] = phy;
	}
}

/* Like the vendor, keep what precedes the first fault and say nothing. */
static void read_visible_devices(struct sim_config *config)
{
	const char *text = getenv("ASCEND_RT_VISIBLE_DEVICES");
	long id, previous = -1;
	char *end;

	if (!text) {
		for (int i = 0; i < config->logical_count; i++)
			config->logical_of_user[config->user_count++] = i;
		return;
	}
	for (; isdigit((unsigned char) *text); text = end + 1) {
		id = strtol(text, &end, 10);
		if (id <= previous || id >= config->logical_count)
			return;
		config->logical_of_user[config->user_count++] = id;
		previous = id;
		if (*end != ',')
			return;
	}
}

static void read_place(struct sim_config *config)
{
	uint64_t server = number(config, "NPU_SIM_SERVER", 0x3fe, UINT64_MAX);

	config->server_named = server != UINT64_MAX;
	config->server = config->server_named ? server : 0;
	config->pod = number(config, "NPU_SIM_POD", SIM_NO_POD - 1, SIM_NO_POD);
	read_physical_ids(config);
	read_visible_devices(config);
}

/* The ranks that one launcher starts have one parent. */
static void read_job(struct sim_config *config)
{
	read_name(config, "NPU_SIM_JOB", config->job);
	if (!*config->job)
		snprintf(config->job, sizeof(config->job), "parent%d",
			 getppid());
	config->max_processes =
		number(config, "NPU_SIM_MAX_PROCESSES", MAX_PROCESSES,
		       config->soc == SIM_A2 ? A2_PROCESSES : MAX_PROCESSES);
}

static void read_unsupported(struct sim_config *config)
{
	const char *variable = "NPU_SIM_UNSUPPORTED";
	struct fields names;
	int call;

	split(config, variable, SIM_CALLS, &names);
	for (int i = 0; i < names.count; i++) {
		call = sim_call_by_name(names.at[i]);
		if (call < 0)
			refuse(config, variable);
		else
			config->unsupported[call] = true;
	}
}

/* Reads "[N[:CODE]]" from the fields that start at @first. */
static void read_trigger(struct sim_config *config, const char *variable,
			 const struct fields *fields, int first,
			 struct sim_trigger *trigger)
{
	trigger->countdown = 1;
	if (fields->count > first)
		trigger->countdown = to_number(config, variable,
					       fields->at[first], MAX_COUNT);
	if (fields->count > first + 1)
		trigger->code = to_number(config, variable,
					  fields->at[first + 1], INT32_MAX);
}

static void read_fail_call(struct sim_config *config)
{
	const char *variable = "NPU_SIM_FAIL_CALL";
	struct sim_trigger *trigger = &config->fail_call;
	struct fields fields;

	split(config, variable, 3, &fields);
	if (!fields.count)
		return;
	trigger->target = strcasecmp(fields.at[0], "any") ?
				  sim_call_by_name(fields.at[0]) :
				  SIM_ANY_CALL;
	if (trigger->target < 0)
		refuse(config, variable);
	read_trigger(config, variable, &fields, 1, trigger);
}

static void read_fail_copy(struct sim_config *config)
{
	const char *variable = "NPU_SIM_FAIL_COPY";
	struct fields fields;

	split(config, variable, 2, &fields);
	if (fields.count)
		read_trigger(config, variable, &fields, 0, &config->fail_copy);
}

static void read_lose_device(struct sim_config *config)
{
	const char *variable = "NPU_SIM_LOSE_DEVICE";
	struct sim_trigger *trigger = &config->lose_device;
	struct fields fields;

	split(config, variable, 2, &fields);
	if (!fields.count)
		return;
	trigger->target =
		to_number(config, variable, fields.at[0], SIM_MAX_DEVICES);
	if (trigger->target >= config->user_count)
		refuse(config, variable);
	read_trigger(config, variable, &fields, 1, trigger);
}

void sim_config_read(struct sim_config *config)
{
	read_chip(config);
	read_place(config);
	read_job(config);
	read_unsupported(config);
	read_fail_call(config);
	read_fail_copy(config);
	read_lose_device(config);
	config->delay_us = number(config, "NPU_SIM_DELAY_US", MAX_COUNT, 50);
	config->hold = number(config, "NPU_SIM_HOLD", 1, 0);
	config->trace = number(config, "NPU_SIM_TRACE", 1, 0);
	config->check = number(config, "NPU_SIM_CHECK", 1, 0);
}

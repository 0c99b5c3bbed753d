/* SPDX-License-Identifier: BSD-2-Clause OR GPL-2.0-only */
/* The runtime and the devices, as the provider's own device layer finds them.
 */
#ifndef NPU_MACHINE_H
#define NPU_MACHINE_H

#include "device/device.h"

struct machine {
	struct npu_options options;
	char runtime[512]; /* its file, or why there is none */
	bool is_emulator;
	int npu_count;
	struct npu_device_desc npus[NPU_DEVICES_MAX];
};

/* Ends the process, naming the variable, if a value is not valid. */
void machine_read_options(struct npu_options *options);
/* Warns of variables that are misspelt, or that cannot work on this host. */
void machine_doubt_options(const struct npu_options *options);

/* Returns how many there are, on the emulator too. */
int machine_list_npus(const struct npu_options *options,
		      struct npu_device_desc *npus);

/* Initialises nothing, so the process may still fork. */
void machine_survey(struct machine *machine);
void machine_print(const struct machine *machine);
/* The same as members of a JSON object, each followed by a comma. */
void machine_print_json(const struct machine *machine);

#endif /* NPU_MACHINE_H */

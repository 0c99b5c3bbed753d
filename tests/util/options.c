/* SPDX-License-Identifier: BSD-2-Clause OR GPL-2.0-only */
#include "util/options.h"
#include "support/check.h"

static struct npu_options options;

static void start(void)
{
	check_ok(clearenv());
	log_start();
	npu_options_define();
}

TestSuite(options, .init = start);

static int read_with(const char *name, const char *value)
{
	int ret;

	note("%s=\"%s\"", name, value);
	check_ok(setenv(name, value, 1));
	ret = npu_options_read(&options);
	check_ok(unsetenv(name));
	return ret;
}

Test(options, a_blank_value_means_the_default)
{
	check_ok(read_with("FI_NPU_UNEXPECTED_LIMIT", " "));
	check_eq(options.unexpected_limit, NPU_GIB);
	check_eq(options.timeout, 60);
	check_eq(options.backend, NPU_BACKEND_AUTO);
	check_eq(options.atomics, NPU_ATOMICS_SAFE);
	check(!options.disabled && !options.enabled && !options.stats);
}

Test(options, spaces_and_letter_case_do_not_matter)
{
	check_ok(read_with("FI_NPU_DISABLE", " Ring , CMA,,mte "));
	check_eq(options.disabled,
		 1 << NPU_PATH_RING | 1 << NPU_PATH_CMA | 1 << NPU_PATH_MTE);
	check_ok(read_with("FI_NPU_BACKEND", " HOST "));
	check_eq(options.backend, NPU_BACKEND_HOST);
	check_ok(read_with("FI_NPU_STATS", "Yes"));
	check(options.stats);
	check_ok(read_with("FI_NPU_STATS", "OFF"));
	check(!options.stats);
	check_ok(read_with("FI_NPU_UNEXPECTED_LIMIT", "3M "));
	check_eq(options.unexpected_limit, 3 * MIB);
	check_ok(read_with("FI_NPU_IFACE", " eth0 "));
	check_ok(strcmp(options.iface, "eth0"));
}

Test(options, values_are_read_as_people_type_them)
{
	static const struct {
		const char *name, *text;
		const size_t *field;
		size_t value;
	} cases[] = {
#define SIZE(text, value) \
	{"FI_NPU_UNEXPECTED_LIMIT", text, &options.unexpected_limit, value}
		SIZE("2GB", 2 * NPU_GIB),
		SIZE("2GiB", 2 * NPU_GIB),
		SIZE("64 mb", 64 * MIB),
		SIZE("512Mi", 512 * MIB),
		SIZE("1.5G", 1536 * MIB),
		SIZE("1T", 1024 * NPU_GIB),
		SIZE("100B", 100),
		{"FI_NPU_TIMEOUT", "30s", &options.timeout, 30},
		{"FI_NPU_TIMEOUT", "1.5 min", &options.timeout, 90},
		{"FI_NPU_TIMEOUT", "24h", &options.timeout, 86400},
		{"FI_NPU_TIMEOUT", "010", &options.timeout, 10},
		{"FI_NPU_RDMA_TRAFFIC_CLASS", "0x6a",
		 &options.rdma_traffic_class, 106},
	};

	for (size_t i = 0; i < LENGTH(cases); i++) {
		check_ok(read_with(cases[i].name, cases[i].text));
		check_eq(*cases[i].field, cases[i].value);
	}
	check_ok(read_with("FI_NPU_STATS", "y"));
	check(options.stats);
	check_ok(read_with("FI_NPU_IPC_PID_CHECK", "N"));
	check(!options.ipc_pid_check);
}

Test(options, one_end_makes_a_port_range)
{
	check_ok(read_with("FI_NPU_PORT_LOW_RANGE", "20000"));
	check(options.port_low == 20000 && options.port_high == 65535);
	check_ok(read_with("FI_NPU_PORT_HIGH_RANGE", "20000"));
	check(options.port_low == 1024 && options.port_high == 20000);
	check_ok(setenv("FI_NPU_PORT_LOW_RANGE", "20001", 1));
	check_eq(read_with("FI_NPU_PORT_HIGH_RANGE", "20000"), -FI_EINVAL);
	check(log_count("FI_NPU_PORT_LOW_RANGE=20001 is above"));
}

Test(options, nonsense_is_refused_by_name)
{
	static const char *const cases[][2] = {
		{"FI_NPU_BACKEND", "cuda"},
		{"FI_NPU_DISABLE", "ring,rin"},
		{"FI_NPU_ENABLE", "%s%n"},
		{"FI_NPU_ATOMICS", "safe,engine"},
		{"FI_NPU_STATS", "2"},
		{"FI_NPU_IFACE", "longer-than-any-interface"},
		{"FI_NPU_UNEXPECTED_LIMIT", "-1"},
		{"FI_NPU_UNEXPECTED_LIMIT", "1x"},
		{"FI_NPU_UNEXPECTED_LIMIT", "99999999999999g"},
		{"FI_NPU_RDMA_GID_INDEX", "256"},
		{"FI_NPU_TIMEOUT", "0"},
		{"FI_NPU_TIMEOUT", "500ms"},
		{"FI_NPU_TIMEOUT", "24.5h"},
		{"FI_NPU_UNEXPECTED_LIMIT", "1.5"},
		{"FI_NPU_RDMA_GID_INDEX", "0k"},
		{"FI_NPU_IFACE", "^"},
		{"FI_NPU_IFACE", "10.0.0.0/33"},
		{"FI_NPU_IFACE", "10.0.0.0/"},
		{"FI_NPU_IFACE", "eth0/24"},
		{"FI_NPU_PORT_LOW_RANGE", "65536"},
		{"FI_NPU_PORT_HIGH_RANGE", "100-200"},
	};

	for (size_t i = 0; i < LENGTH(cases); i++) {
		log_clear();
		check_eq(read_with(cases[i][0], cases[i][1]), -FI_EINVAL);
		check(log_count(cases[i][0]));
	}
}

/* SPDX-License-Identifier: BSD-2-Clause OR GPL-2.0-only */
/*
 * What tests ask of the CANN emulator. These calls are in libnpu_sim.so, and
 * dlsym() finds them through any of the vendor-named libraries too. Each
 * concerns the calling process alone. docs/emulator.md lists the variables.
 */
#ifndef NPU_SIM_H
#define NPU_SIM_H

#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>

#ifdef __cplusplus
extern "C" {
#endif

/* The exit status of a process that NPU_SIM_CHECK finds at fault. */
#define NPU_SIM_CHECK_STATUS 86

/* Broken rules so far. Each is also printed to stderr. */
uint64_t npu_sim_violations(void);

/* Objects made and not yet released; default contexts do not count. */
uint64_t npu_sim_leaks(void);
void npu_sim_print_leaks(void);

/* Bytes of device memory that this process has allocated, in whole pages. */
uint64_t npu_sim_device_bytes(void);

/* Bit N is set while the process has a context on the device of user id N. */
uint32_t npu_sim_open_devices(void);

/* Whether an aclInit has ever succeeded, even if aclFinalize followed. */
bool npu_sim_init_called(void);

/* The name of each emulated function in turn, then NULL. */
const char *npu_sim_function_name(size_t index);

/* Calls of one function, or of all for NULL. An unknown name aborts. */
uint64_t npu_sim_calls(const char *function);

enum npu_sim_traffic {
	NPU_SIM_HOST_TO_HOST,
	NPU_SIM_HOST_TO_DEVICE,
	NPU_SIM_DEVICE_TO_HOST,
	NPU_SIM_DEVICE_TO_DEVICE,
	NPU_SIM_REDUCED,
	NPU_SIM_NETWORK, /* RoCE and UDMA, counted where they were posted */
	NPU_SIM_TRAFFIC_KINDS,
};

/* Bytes that have moved; queued work counts once it has run. */
uint64_t npu_sim_bytes(enum npu_sim_traffic kind);

/* Zeroes the counts of calls and bytes. Violations are never forgotten. */
void npu_sim_reset_counts(void);

/*
 * Fails the nth call from now (1 is the next, 0 cancels) of one function, or of
 * any for NULL, with @code (0 means 507899). A call that releases something
 * still releases it, so that every leak is the caller's.
 */
void npu_sim_fail_call(const char *function, uint64_t nth, int code);

/*
 * The nth copy, reduce or network request queued from now fails when it runs
 * (0: 507013). A network request always fails with "retries exceeded".
 */
void npu_sim_fail_copy(uint64_t nth, int code);

/* How many of those failures have happened. */
uint64_t npu_sim_injected(void);

/*
 * From now on the device, named by user id, fails its work with 507056, as do
 * other processes' copies to its memory. Releasing things still succeeds.
 */
int npu_sim_lose_device(int32_t device);

/* The time from queueing a task to running it. */
void npu_sim_set_delay(uint64_t microseconds);

/* A held stream runs only while a thread waits for it with no time limit. */
void npu_sim_hold_streams(bool hold);

/* What aclmdlRICaptureGetInfo says of a stream. Its work runs as before. */
void npu_sim_set_captured(void *stream, bool captured);

/* While held, the ports take doorbells but serve no request. */
void npu_sim_hold_network(bool hold);

/* Device memory, at once and with no context. -1 if it is not all mapped. */
int npu_sim_peek(void *host, const void *device, size_t len);
int npu_sim_poke(void *device, const void *host, size_t len);

/*
 * Where a kernel finds @len bytes at a device address. If its device cannot
 * reach them, the kernel ends there and its task fails with a violation.
 * Outside a kernel it is a violation that returns NULL.
 */
void *npu_sim_translate(const void *device, size_t len);

struct npu_sim_launch {
	/* The launch arguments, already translated. */
	const void *args;
	size_t args_size;
	/* The blocks run one after another. */
	uint32_t block, blocks;
	/* npu_sim_translate(), so that a kernel need link with nothing. */
	void *(*translate)(const void *device, size_t len);
};

/* A kernel is an exported function of this type in a host shared object. */
typedef void npu_sim_kernel(const struct npu_sim_launch *launch);

#ifdef __cplusplus
}
#endif

#endif

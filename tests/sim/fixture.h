/* SPDX-License-Identifier: BSD-2-Clause OR GPL-2.0-only */
/* Tests named trap_NN show the rules that docs/emulator.md numbers. */
#ifndef SIM_TEST_FIXTURE_H
#define SIM_TEST_FIXTURE_H

#include "npu_sim.h"
#include "npu_sim_acl.h"
#include "support/harness.h"

#define H2H	    ACL_MEMCPY_HOST_TO_HOST
#define H2D	    ACL_MEMCPY_HOST_TO_DEVICE
#define D2H	    ACL_MEMCPY_DEVICE_TO_HOST
#define D2D	    ACL_MEMCPY_DEVICE_TO_DEVICE
#define BAD_PARAM   ACL_ERROR_RT_PARAM_INVALID
#define REFUSED	    ACL_ERROR_RT_DRV_INTERNAL_ERROR
#define UNSUPPORTED ACL_ERROR_RT_FEATURE_NOT_SUPPORT
#define PAGE	    (4 * KIB)

/* Every test ends by checking that it made no violation but those it named. */
#define SIM_SUITE(name) TestSuite(name, .init = sim_init, .fini = sim_fini)
void sim_init(void);
void sim_fini(void);

#define check_violations(count)	   check_violations_at(__FILE__, __LINE__, count)
#define check_fails(call, code)	   (check_eq(call, code), check_violations(0))
#define check_violates(call, code) (check_eq(call, code), check_violations(1))
/* That there have been @count more since the last such check. */
void check_violations_at(const char *file, int line, uint64_t count);

/* Sets "NAME=value NAME=value", each name after NPU_SIM_. */
void configure(const char *settings);

/* Puts this test and its later peers, and no others, on the same cards. */
void own_job(void);

/* Forks, configures, sets @device and runs. Start peers before any context. */
struct channel *peer_start(const char *settings, int device,
			   void (*run)(struct channel *parent));
/* Sends the bare tgid, which receive_pid() takes at the other end. */
void send_pid(struct channel *channel);
int32_t receive_pid(struct channel *channel);

void *device_buffer(size_t len, uint64_t pattern);
void *pinned_buffer(size_t len, uint64_t pattern);
void *peek(const void *device, size_t len);
#define check_device(device, len, pattern) \
	check_pattern(peek(device, len), len, pattern)

aclrtStream new_stream(void);
aclrtEvent recorded_event(aclrtStream stream);
bool is_complete(aclrtEvent event);
/* Queues a device-to-device copy on the default stream and waits for it. */
aclError copy_and_wait(void *dst, const void *src, size_t len);
int64_t attribute(int device, aclrtDevAttr attr);
/* The path of a file in the build tree. */
const char *built(const char *name);

#endif

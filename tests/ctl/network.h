/* SPDX-License-Identifier: BSD-2-Clause OR GPL-2.0-only */
/* Networks of a test's own. */
#ifndef NPU_TEST_NETWORK_H
#define NPU_TEST_NETWORK_H

#include "support/process.h"

/* Moves to a new network namespace that has only loopback, or skips. */
void network_enter(void);
/* Runs commands of ip(8), one a line. */
void ip(const char *format, ...) __attribute__((format(printf, 1, 2)));
/* Adds an interface that leads nowhere, and waits until it is running. */
void network_add(const char *name, const char *address);
/* The same as a bridge, to which more can be joined. */
void network_add_bridge(const char *name, const char *address);
void network_await(const char *name);
/* Leaves only sockets to carry data. */
void use_sockets(void);

#endif /* NPU_TEST_NETWORK_H */

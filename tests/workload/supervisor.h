/* SPDX-License-Identifier: BSD-2-Clause OR GPL-2.0-only */
/* The test's own process, which starts, stops and kills the others. */
#ifndef NPU_TEST_WORKLOAD_SUPERVISOR_H
#define NPU_TEST_WORKLOAD_SUPERVISOR_H

/* Plays and judges every round that the ledger's settings ask for. */
void supervise(void);

#endif /* NPU_TEST_WORKLOAD_SUPERVISOR_H */

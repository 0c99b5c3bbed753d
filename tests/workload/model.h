/* SPDX-License-Identifier: BSD-2-Clause OR GPL-2.0-only */
/* The rules of messages, applied to the ledger of a round that has ended. */
#ifndef NPU_TEST_WORKLOAD_MODEL_H
#define NPU_TEST_WORKLOAD_MODEL_H

void model_judge_round(void);

#endif /* NPU_TEST_WORKLOAD_MODEL_H */

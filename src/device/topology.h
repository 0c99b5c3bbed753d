/* SPDX-License-Identifier: BSD-2-Clause OR GPL-2.0-only */
/* Where PCI devices sit. The first call is slow, as it loads the topology. */
#ifndef NPU_DEVICE_TOPOLOGY_H
#define NPU_DEVICE_TOPOLOGY_H

#include "util/base.h"

/* From domain:bus:device.function. */
bool npu_pci_parse(const char *text, struct fi_pci_attr *pci);
bool npu_topology_has(const struct fi_pci_attr *pci);
/* The one NUMA node that is local to a PCI address, or -1. */
int npu_topology_numa_node(const struct fi_pci_attr *pci);

/* How near a PCI device is to another, or to the CPUs of this process if that
 * is NULL. Higher is nearer. */
unsigned int npu_topology_nearness(const struct fi_pci_attr *pci,
				   const struct fi_pci_attr *to);

/*
 * Calls run, such that the pages it makes the kernel allocate come from that
 * NUMA node if they can. It may use a thread of its own: the caller's policy
 * stays.
 */
void npu_topology_run_near(int numa_node, void (*run)(void *), void *arg);

#endif /* NPU_DEVICE_TOPOLOGY_H */

/* SPDX-License-Identifier: BSD-2-Clause OR GPL-2.0-only */
/* The kernel's default routes. */
#ifndef NPU_UTIL_ROUTE_H
#define NPU_UTIL_ROUTE_H

#include "util/iface.h"

/*
 * The interface of the default route for AF_INET or AF_INET6, and the source
 * address that the route asks for. What there is not is left zero.
 */
struct npu_iface npu_default_route(int family);

#endif /* NPU_UTIL_ROUTE_H */

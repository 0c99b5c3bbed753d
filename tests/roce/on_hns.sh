#!/bin/sh
# SPDX-License-Identifier: BSD-2-Clause OR GPL-2.0-only
exec "$NPU_SRCDIR/tests/roce/on_model" hns

# SPDX-License-Identifier: BSD-2-Clause OR GPL-2.0-only
ACLOCAL_AMFLAGS = -I m4

AM_CPPFLAGS = -D_GNU_SOURCE -I$(srcdir)/include -I$(srcdir)/src $(FABRIC_CFLAGS)
AM_CFLAGS = $(NPU_CFLAGS)

rdmaincludedir = $(includedir)/rdma
rdmainclude_HEADERS = include/rdma/fi_ext_npu.h include/rdma/fi_ext_npu_kernel.h

# Each folder's Makefile.include appends to these.
bin_PROGRAMS =
noinst_PROGRAMS =
check_PROGRAMS =
noinst_LTLIBRARIES =
check_LTLIBRARIES =
dist_man_MANS =
TESTS =
CLEANFILES =
EXTRA_DIST = CHANGELOG.md LICENSE README.md autogen.sh docs fabtests

include src/Makefile.include
include prov/npu/Makefile.include
include mpi/Makefile.include
include sim/Makefile.include
include tools/Makefile.include
include examples/Makefile.include
include contrib/Makefile.include
include tests/Makefile.include

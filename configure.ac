dnl SPDX-License-Identifier: BSD-2-Clause OR GPL-2.0-only
AC_PREREQ([2.69])
AC_INIT([fi_npu], [0.2.0])
AC_CONFIG_SRCDIR([include/rdma/fi_ext_npu.h])
AC_CONFIG_AUX_DIR([config])
AC_CONFIG_MACRO_DIR([m4])
AC_CONFIG_HEADERS([config.h])
AM_INIT_AUTOMAKE([1.14 foreign subdir-objects tar-ustar -Wall -Wno-portability])
AM_SILENT_RULES([yes])

AC_PROG_CC
AM_PROG_AR
LT_INIT([disable-static])

PKG_CHECK_MODULES([FABRIC], [libfabric >= 1.17])
PKG_CHECK_MODULES([HWLOC], [hwloc >= 2.0])
PKG_CHECK_MODULES([CRITERION], [criterion], [have_criterion=yes],
	[have_criterion=no
	 AC_MSG_WARN([Criterion not found: "make check" will not run its suites])])
AM_CONDITIONAL([HAVE_CRITERION], [test "$have_criterion" = yes])
AC_SEARCH_LIBS([dlopen], [dl])
dnl Only the headers: libibverbs is loaded at run time.
AC_CHECK_DECL([ibv_query_gid_table], [],
	[AC_MSG_ERROR([found no headers of libibverbs from rdma-core 32 or later])],
	[#include <infiniband/verbs.h>])

AC_ARG_WITH([ucx],
	[AS_HELP_STRING([--with-ucx@<:@=DIR@:>@],
		[let "fi_npu bench" time UCX too (default: if its headers are found)])],
	[], [with_ucx=check])
ucx_library=libucp.so.0
dnl -idirafter, since DIR may hold the headers of another libfabric.
AS_CASE([$with_ucx], [yes|no|check], [],
	[UCX_CPPFLAGS="-idirafter $with_ucx/include"
	 AS_IF([test -e "$with_ucx/lib/$ucx_library"],
		[ucx_library=$with_ucx/lib/$ucx_library])])
have_ucx=no
AS_IF([test "$with_ucx" != no],
	[saved_CPPFLAGS=$CPPFLAGS
	 CPPFLAGS="$CPPFLAGS $UCX_CPPFLAGS"
	 AC_CHECK_DECL([UCP_OP_ATTR_FLAG_MULTI_SEND], [have_ucx=yes],
		[AS_IF([test "$with_ucx" != check],
			[AC_MSG_ERROR([found no headers of a recent UCX])])],
		[#include <ucp/api/ucp.h>])
	 CPPFLAGS=$saved_CPPFLAGS])
AC_DEFINE_UNQUOTED([UCX_LIBRARY], ["$ucx_library"], [What to dlopen for UCX.])
AC_SUBST([UCX_CPPFLAGS])
AM_CONDITIONAL([HAVE_UCX], [test "$have_ucx" = yes])

NPU_WITH_CANN
NPU_WITH_MPI([mpich], [MPICH], [MPICH], [mpich], [MPICH_NUMVERSION])
NPU_WITH_MPI([openmpi], [OPENMPI], [Open MPI], [ompi-c], [OMPI_MAJOR_VERSION])

NPU_CFLAGS="-std=gnu11 -pthread -Wall -Wextra -Wno-unused-parameter"
AC_ARG_ENABLE([werror],
	[AS_HELP_STRING([--enable-werror], [treat compiler warnings as errors])])
AS_IF([test "$enable_werror" = yes], [NPU_CFLAGS="$NPU_CFLAGS -Werror"])
AC_SUBST([NPU_CFLAGS])

AC_ARG_ENABLE([debug],
	[AS_HELP_STRING([--enable-debug],
		[check lock rules and other invariants at run time])])
AS_IF([test "$enable_debug" = yes],
	[AC_DEFINE([ENABLE_DEBUG], [1], [Whether npu_assert checks.])])

AC_ARG_ENABLE([fuzzers],
	[AS_HELP_STRING([--enable-fuzzers],
		[build tests/fuzz; needs CC="clang -fsanitize=fuzzer-no-link"])])
AM_CONDITIONAL([FUZZERS], [test "$enable_fuzzers" = yes])

AC_CONFIG_FILES([Makefile])
AC_OUTPUT

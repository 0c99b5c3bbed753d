dnl SPDX-License-Identifier: BSD-2-Clause OR GPL-2.0-only
dnl --with-cann=DIRS finds the vendor's headers for one test. The provider is
dnl built the same with or without it.
AC_DEFUN([NPU_WITH_CANN], [
AC_ARG_WITH([cann],
	[AS_HELP_STRING([--with-cann=DIR@<:@:DIR@:>@],
		[test our declarations against the headers of a CANN
		 installation, or of checkouts of its runtime and hcomm])],
	[], [with_cann=no])
CANN_CPPFLAGS=
CANN_TSD_HEADER=
cann_has_hccp=no
AS_IF([test "$with_cann" != no],
	[for cann_home in `echo "$with_cann" | tr : ' '`; do
		NPU_CANN_FOLDERS
	 done
	 saved_CPPFLAGS=$CPPFLAGS
	 CPPFLAGS="$CPPFLAGS $CANN_CPPFLAGS"
	 AC_CHECK_HEADERS([acl/acl.h runtime/dev.h runtime/mem.h driver/ascend_hal_base.h],
		[], [AC_MSG_ERROR([found no usable $ac_header under $with_cann])])
	 test -n "$CANN_TSD_HEADER" && cann_has_hccp=yes
	 AC_CHECK_HEADERS([hccp.h hccp_ctx.h rdma_lite.h], [], [cann_has_hccp=no])
	 AS_IF([test "$cann_has_hccp" = no],
		[AC_MSG_WARN([found no usable HCCP and TSD headers under $with_cann: the hccp and udma engines will not be compared])])
	 CPPFLAGS=$saved_CPPFLAGS])
AC_SUBST([CANN_CPPFLAGS])
AC_SUBST([CANN_TSD_HEADER])
AM_CONDITIONAL([HAVE_CANN], [test "$with_cann" != no])
AM_CONDITIONAL([HAVE_CANN_HCCP], [test "$cann_has_hccp" = yes])
])

dnl Adds the header folders under $cann_home.
AC_DEFUN([NPU_CANN_FOLDERS], [
AS_IF([test -d "$cann_home"], [],
	[AC_MSG_ERROR([--with-cann needs a directory, not "$cann_home"])])
cann_home=`cd "$cann_home" && pwd`
hccp=src/base_comm/resources/hccp
for dir in include include/external pkg_inc pkg_inc/runtime $hccp/inc/network \
	$hccp/inc/private/network $hccp/external_depends/host_lite; do
	AS_IF([test -d "$cann_home/$dir"],
		[CANN_CPPFLAGS="$CANN_CPPFLAGS -isystem $cann_home/$dir"])
done
AS_IF([test -f "$cann_home/pkg_inc/tsd/tsd_client.h"],
	[CANN_TSD_HEADER=$cann_home/pkg_inc/tsd/tsd_client.h])
])

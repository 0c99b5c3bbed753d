dnl SPDX-License-Identifier: BSD-2-Clause OR GPL-2.0-only
dnl --with-cann=DIR finds the vendor's headers for one test. The provider is
dnl built the same with or without it.
AC_DEFUN([NPU_WITH_CANN], [
AC_ARG_WITH([cann],
	[AS_HELP_STRING([--with-cann=DIR],
		[test our declarations against the headers in DIR, a CANN
		 installation or a checkout of its runtime])],
	[], [with_cann=no])
CANN_CPPFLAGS=
AS_IF([test "$with_cann" != no],
	[AS_IF([test -d "$with_cann"], [],
		[AC_MSG_ERROR([--with-cann needs a directory, not "$with_cann"])])
	 cann_home=`cd "$with_cann" && pwd`
	 for dir in include include/external pkg_inc pkg_inc/runtime; do
		AS_IF([test -d "$cann_home/$dir"],
			[CANN_CPPFLAGS="$CANN_CPPFLAGS -isystem $cann_home/$dir"])
	 done
	 saved_CPPFLAGS=$CPPFLAGS
	 CPPFLAGS="$CPPFLAGS $CANN_CPPFLAGS"
	 AC_CHECK_HEADERS([acl/acl.h runtime/dev.h runtime/mem.h driver/ascend_hal_base.h],
		[], [AC_MSG_ERROR([found no usable $ac_header under $cann_home])])
	 CPPFLAGS=$saved_CPPFLAGS])
AC_SUBST([CANN_CPPFLAGS])
AM_CONDITIONAL([HAVE_CANN], [test "$with_cann" != no])
])

dnl SPDX-License-Identifier: BSD-2-Clause OR GPL-2.0-only
dnl NPU_WITH_MPI(name, NAME, title, pkg-config module, macro of its mpi.h)
dnl Finds the headers of one MPI for the MPI layer, which links no MPI. Sets
dnl NAME_CPPFLAGS and the conditional HAVE_NAME.
AC_DEFUN([NPU_WITH_MPI], [
AC_ARG_WITH([$1],
	[AS_HELP_STRING([--with-$1@<:@=DIR@:>@],
		[build the MPI layer for $3 (default: if pkg-config knows $4)])],
	[], [with_$1=check])
AC_MSG_CHECKING([for the headers of $3])
dnl -idirafter, since DIR may hold the headers of another libfabric.
AS_CASE([$with_$1], [no], [],
	[yes|check], [$2_CPPFLAGS=`$PKG_CONFIG --cflags-only-I $4 2>/dev/null |
		sed 's/^-I/-isystem /; s/ -I/ -isystem /g'`],
	[$2_CPPFLAGS="-idirafter $with_$1/include"])
have_$1=no
AS_IF([test "$with_$1" != no],
	[saved_CPPFLAGS=$CPPFLAGS
	 CPPFLAGS="$FABRIC_CFLAGS $$2_CPPFLAGS $CPPFLAGS"
	 AC_COMPILE_IFELSE([AC_LANG_PROGRAM([#include <mpi.h>], [return $5;])],
		[have_$1=yes])
	 CPPFLAGS=$saved_CPPFLAGS])
AC_MSG_RESULT([$have_$1])
AS_CASE([$have_$1,$with_$1], [yes,*|no,no|no,check], [],
	[AC_MSG_ERROR([found no mpi.h of $3, or that of another MPI hides it])])
AC_SUBST([$2_CPPFLAGS])
AM_CONDITIONAL([HAVE_$2], [test "$have_$1" = yes])
])

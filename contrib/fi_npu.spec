# SPDX-License-Identifier: BSD-2-Clause OR GPL-2.0-only
# The emulator has the vendor's sonames, and must not stand in for CANN.
%global __provides_exclude_from ^%{_libdir}/(fi_npu|libfabric)/
%global __requires_exclude ^libnpu_sim
%global _hardened_build 1

Name:           fi_npu
Version:        0.2.0
Release:        1%{?dist}
Summary:        Libfabric provider for Ascend NPUs and shared memory
License:        BSD-2-Clause OR GPL-2.0-only
Source0:        %{name}-%{version}.tar.gz
ExclusiveArch:  x86_64 aarch64

BuildRequires:  gcc
BuildRequires:  make
BuildRequires:  mpich-devel
BuildRequires:  openmpi-devel
BuildRequires:  pkgconfig(hwloc) >= 2.0
BuildRequires:  pkgconfig(libfabric) >= 1.17
BuildRequires:  pkgconfig(libibverbs)
BuildRequires:  valgrind-devel
Recommends:     libibverbs

%description
The npu provider gives MPI, OpenSHMEM and NCCL-like stacks symmetric memory on
Huawei Ascend NPUs. Without an NPU it moves host memory, through shared memory
on one host and through RoCE or TCP between hosts.

%package devel
Summary:        Headers of the npu provider's extensions
BuildArch:      noarch
Requires:       %{name} = %{version}-%{release}
Requires:       pkgconfig(libfabric)

%description devel
The headers of the npu provider's extensions, for programs and kernels.

%package sim
Summary:        Emulator of the CANN runtime

%description sim
An emulator of the CANN runtime, for testing device code without a card. Nothing
loads it unless ASCEND_HOME_PATH names it.

%prep
%autosetup

%build
# Each MPI keeps its pkg-config file in a folder of its own.
export PKG_CONFIG_PATH=%{_libdir}/mpich/lib/pkgconfig:%{_libdir}/openmpi/lib/pkgconfig
%configure --without-ucx --with-mpich --with-openmpi
%make_build

%install
%make_install
find %{buildroot} -name '*.la' -delete

%files
%license LICENSE COPYING
%doc CHANGELOG.md README.md docs/*
%{_bindir}/fi_npu
%dir %{_libdir}/fi_npu
%{_libdir}/fi_npu/fi_npu_*.so
%{_libdir}/libfabric/libnpu-fi.so
%{_mandir}/man1/fi_npu.1*
%{_mandir}/man7/fi_npu.7*

%files devel
%{_includedir}/rdma/fi_ext_npu*.h

%files sim
%license LICENSE COPYING
%dir %{_libdir}/fi_npu
%{_libdir}/fi_npu/sim*

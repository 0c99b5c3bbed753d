! SPDX-License-Identifier: BSD-2-Clause OR GPL-2.0-only
! Two ranks give device memory to MPI's Fortran calls: those of mpif.h, or with
! USE_MODULE those of "use mpi".
program fortran
  use, intrinsic :: iso_c_binding
#ifdef USE_MODULE
  use mpi
  implicit none
#else
  implicit none
  include 'mpif.h'
#endif

  interface
    integer(c_int) function aclInit(path) bind(c, name='aclInit')
      import
      type(c_ptr), value :: path
    end function
    integer(c_int) function aclFinalize() bind(c, name='aclFinalize')
      import
    end function
    integer(c_int) function aclrtSetDevice(npu) bind(c, name='aclrtSetDevice')
      import
      integer(c_int), value :: npu
    end function
    integer(c_int) function aclrtResetDevice(npu) bind(c, name='aclrtResetDevice')
      import
      integer(c_int), value :: npu
    end function
    integer(c_int) function aclrtMalloc(addr, len, policy) bind(c, name='aclrtMalloc')
      import
      type(c_ptr) :: addr
      integer(c_size_t), value :: len
      integer(c_int), value :: policy
    end function
    integer(c_int) function aclrtFree(addr) bind(c, name='aclrtFree')
      import
      type(c_ptr), value :: addr
    end function
    integer(c_int) function npu_sim_peek(host, device, len) bind(c)
      import
      integer(c_int) :: host(*)
      type(c_ptr), value :: device
      integer(c_size_t), value :: len
    end function
    integer(c_int) function npu_sim_poke(device, host, len) bind(c)
      import
      type(c_ptr), value :: device
      integer(c_int) :: host(*)
      integer(c_size_t), value :: len
    end function
  end interface

  integer, parameter :: world = MPI_COMM_WORLD
  integer, pointer, contiguous :: out(:), in(:)
  integer, allocatable :: ours(:), theirs(:)
  type(c_ptr) :: out_addr, in_addr
  integer(c_size_t) :: bytes
  integer :: rank, peer, err

  call MPI_Init(err)
  call MPI_Comm_rank(world, rank, err)
  peer = 1 - rank
  call expect(aclInit(c_null_ptr) == 0, 'aclInit')
  call expect(aclrtSetDevice(rank) == 0, 'aclrtSetDevice')
  call run(12)
  call run(20000)
  call expect(aclrtResetDevice(rank) == 0, 'aclrtResetDevice')
  call expect(aclFinalize() == 0, 'aclFinalize')
  call MPI_Finalize(err)
  print '(a, i0, a)', 'rank ', rank, ': all correct'

contains

  subroutine expect(holds, what)
    logical :: holds
    character(*) :: what

    if (.not. holds) error stop 'wrong: ' // what
  end subroutine

  ! Then it gives both buffers their first values again.
  subroutine expect_in(expected, what)
    integer :: expected(:), found(size(expected))
    character(*) :: what

    call expect(npu_sim_peek(found, in_addr, bytes) == 0, 'npu_sim_peek')
    call expect(err == MPI_SUCCESS .and. all(found == expected), what)
    call fill()
  end subroutine

  subroutine fill()
    call expect(npu_sim_poke(out_addr, ours, bytes) == 0, 'npu_sim_poke')
    call expect(npu_sim_poke(in_addr, -ours, bytes) == 0, 'npu_sim_poke')
  end subroutine

  subroutine run(n)
    integer :: n, i

    ours = [(2 * i + rank, i = 1, n)]
    theirs = [(2 * i + peer, i = 1, n)]
    bytes = 4 * n
    call expect(aclrtMalloc(out_addr, bytes, 0) == 0, 'aclrtMalloc')
    call expect(aclrtMalloc(in_addr, bytes, 0) == 0, 'aclrtMalloc')
    call c_f_pointer(out_addr, out, [n])
    call c_f_pointer(in_addr, in, [n])
    call fill()
    call messages(n)
    call collectives(n)
    call window(n)
    call expect(aclrtFree(out_addr) == 0, 'aclrtFree')
    call expect(aclrtFree(in_addr) == 0, 'aclrtFree')
  end subroutine

  subroutine messages(n)
    integer :: n, count, halves, requests(2), status(MPI_STATUS_SIZE)

    call MPI_Sendrecv(out, n, MPI_INTEGER, peer, 0, in, n, MPI_INTEGER, &
                      MPI_ANY_SOURCE, 0, world, status, err)
    call expect_in(theirs, 'MPI_Sendrecv')
    call MPI_Get_count(status, MPI_INTEGER, count, err)
    call expect(count == n .and. status(MPI_SOURCE) == peer, 'the status')

    ! This type swaps the halves.
    call MPI_Type_indexed(2, [n / 2, n / 2], [n / 2, 0], MPI_INTEGER, halves, err)
    call MPI_Type_commit(halves, err)
    call MPI_Irecv(in, 1, halves, peer, 1, world, requests(1), err)
    call MPI_Isend(out, n, MPI_INTEGER, peer, 1, world, requests(2), err)
    call MPI_Waitall(2, requests, MPI_STATUSES_IGNORE, err)
    call expect_in(cshift(theirs, n / 2), 'MPI_Irecv')
    call MPI_Type_free(halves, err)
  end subroutine

  subroutine collectives(n)
    integer :: n, request

    call MPI_Bcast(in, n, MPI_INTEGER, 0, world, err)
    call expect_in(rank - ours, 'MPI_Bcast')
    call MPI_Allreduce(MPI_IN_PLACE, in, n, MPI_INTEGER, MPI_SUM, world, err)
    call expect_in(-ours - theirs, 'MPI_Allreduce')
    call MPI_Iallreduce(out, in, n, MPI_INTEGER, MPI_MAX, world, request, err)
    call MPI_Wait(request, MPI_STATUS_IGNORE, err)
    call expect_in(max(ours, theirs), 'MPI_Iallreduce')
  end subroutine

  subroutine expect_attribute(win, key, expected)
    integer :: win, key
    integer(c_size_t) :: expected
    integer(MPI_ADDRESS_KIND) :: found
    logical :: is_set

    call MPI_Win_get_attr(win, key, found, is_set, err)
    call expect(is_set .and. found == expected, 'MPI_Win_get_attr')
  end subroutine

  subroutine window(n)
    integer :: n, win

    call MPI_Win_create(in, int(bytes, MPI_ADDRESS_KIND), 4, MPI_INFO_NULL, world, win, err)
    call expect_attribute(win, MPI_WIN_BASE, transfer(in_addr, bytes))
    call expect_attribute(win, MPI_WIN_SIZE, bytes)
    call expect_attribute(win, MPI_WIN_DISP_UNIT, 4_c_size_t)
    call MPI_Win_fence(0, win, err)
    call MPI_Put(out, n, MPI_INTEGER, peer, 0_MPI_ADDRESS_KIND, n, MPI_INTEGER, win, err)
    call MPI_Win_fence(0, win, err)
    call expect_in(theirs, 'MPI_Put')
    call MPI_Win_free(win, err)
  end subroutine
end program

/* SPDX-License-Identifier: BSD-2-Clause OR GPL-2.0-only */
/*
 * The one Fortran call that matters and does not go through its C twin. Only
 * the attributes of a device window differ from what the MPI says.
 */
#include "window.h"

typedef void get_attr(const MPI_Fint *win, const MPI_Fint *key, MPI_Aint *value,
		      MPI_Fint *flag, MPI_Fint *err);

#ifdef OPEN_MPI
#define C_KEY(key) (key)

static MPI_Win c_window(MPI_Fint win)
{
	static void *_Atomic known;
	MPI_Win (*convert)(MPI_Fint) = find_symbol(&known, "PMPI_Win_f2c");

	return convert(win);
}
#else
#define C_KEY(key) ((key) -1)

static MPI_Win c_window(MPI_Fint win)
{
	return win;
}
#endif

static void amend(MPI_Fint win, MPI_Fint key, MPI_Aint *value)
{
	const struct window *window = device_window_of(c_window(win));

	if (window && C_KEY(key) == MPI_WIN_BASE)
		*value = (MPI_Aint) window->base;
	else if (window && C_KEY(key) == MPI_WIN_SIZE)
		*value = window->size;
	else if (window && C_KEY(key) == MPI_WIN_DISP_UNIT)
		*value = window->unit;
}

/* Under an MPI of another ABI there is no device window. */
#define DEFINE_GET_ATTR(name)                                               \
	VISIBLE get_attr fortran_##name __asm__(#name);                     \
	void fortran_##name(const MPI_Fint *win, const MPI_Fint *key,       \
			    MPI_Aint *value, MPI_Fint *flag, MPI_Fint *err) \
	{                                                                   \
		static void *_Atomic known;                                 \
		get_attr *real = find_hidden(&known, #name);                \
                                                                            \
		real(win, key, value, flag, err);                           \
		if (device_windows)                                         \
			amend(*win, *key, value);                           \
	}

/* As compilers spell it, and the module mpi_f08. */
DEFINE_GET_ATTR(mpi_win_get_attr)
DEFINE_GET_ATTR(mpi_win_get_attr_)
DEFINE_GET_ATTR(mpi_win_get_attr__)
DEFINE_GET_ATTR(MPI_WIN_GET_ATTR)
DEFINE_GET_ATTR(mpi_win_get_attr_f08_)

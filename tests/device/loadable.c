/* SPDX-License-Identifier: BSD-2-Clause OR GPL-2.0-only */
/* A library for the loader's tests. */
int loadable_answer(void);
int loadable_old_spelling(void);

int loadable_answer(void)
{
	return 42;
}

int loadable_old_spelling(void)
{
	return 7;
}

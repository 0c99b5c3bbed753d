# SPDX-License-Identifier: BSD-2-Clause OR GPL-2.0-only
# Reads one C declaration a line, and prints "FUNCTION PARAMETER" for each void
# pointer that an MPI function takes.
!/typedef/ && match($0, /[ *]MPIX?_[A-Za-z0-9_]+ *\([^)]*\)/) {
	count = split(substr($0, RSTART + 1, RLENGTH - 2), parts, / *[(,] */)
	for (i = 2; i <= count; i++) {
		if (sub(/^(const )?void *\*+ */, "", parts[i]))
			print parts[1], parts[i]
	}
}

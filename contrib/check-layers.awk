# SPDX-License-Identifier: BSD-2-Clause OR GPL-2.0-only
# Reads the facts that check-layers gathers, and prints each broken rule.

BEGIN { CIRCLE_MAX = 4 }

function folder_of(path) {
	return sub("/[^/]*$", "", path) ? path : ""
}

function layer_of(path) {
	while (path != "" && !(path in is_layer))
		path = folder_of(path)
	return path
}

# Tries the includer's own folders first, as sim/ and prov/ both have a core/.
function resolve(from, name,    roots, count, i, path) {
	for (path = folder_of(from); path != ""; path = folder_of(path))
		roots = roots " " path
	count = split(roots " include src prov/npu sim sim/include tools tests", root)
	for (i = 1; i <= count + 1; i++) {
		path = i <= count ? root[i] "/" name : name
		while (sub("[^/.]+/\\.\\./", "", path))
			;
		if (path in is_file)
			return path
	}
	return ""
}

function check_use(from, to, how,    upper) {
	upper = layer_of(from)
	if (upper != "" && !((upper, layer_of(to)) in may_use))
		print from ": " how " " to ", which is not below " upper
	if (from ~ "^prov/" && to ~ "^src/engine/.*/")
		print from ": " how " " to ", which belongs to one engine"
}

function follow_calls(start, from,    callee, count, i) {
	count = split(callees[from], callee)
	for (i = 1; i <= count; i++) {
		if (!((start, callee[i]) in reaches)) {
			reaches[start, callee[i]] = 1
			follow_calls(start, callee[i])
		}
	}
}

function check_circle(file,    i, size, members) {
	for (i = 1; i <= file_count; i++) {
		if ((file, files[i]) in reaches && (files[i], file) in reaches) {
			members = members " " files[i]
			size++
		}
	}
	if (size > CIRCLE_MAX)
		print size " files call each other in a circle:" members
}

$1 == "layer" {
	is_layer[$2] = may_use[$2, $2] = 1
	for (i = 3; i <= NF; i++)
		for (lower in is_layer)
			if (($i, lower) in may_use)
				may_use[$2, lower] = 1
}

$1 == "file" {
	is_file[files[++file_count] = $2] = 1
	if ($2 !~ "^tests/" && layer_of($2) == "")
		print folder_of($2) ": has sources, but is in no layer"
}

$1 == "include" && (header = resolve($2, $3)) != "" { check_use($2, header, "includes") }
$1 == "engine" { print $2 ": names " $3 ", which belongs to one engine" }
$1 == "unbuilt" { print $2 ": has no object file in the build" }

# The output of nm follows such a line.
$1 == "object" { source = $2 }
$2 == "U" { uses[source, $1] = 1 }
$2 ~ /^[BCDRT]$/ { home[$1] = source; is_function[$1] = $2 == "T" }

END {
	for (use in uses) {
		split(use, part, SUBSEP)
		if (!(part[2] in home))
			continue
		check_use(part[1], home[part[2]], "uses " part[2] " of")
		if (is_function[part[2]])
			callees[part[1]] = callees[part[1]] " " home[part[2]]
	}
	for (i = 1; i <= file_count; i++)
		follow_calls(files[i], files[i])
	for (i = 1; i <= file_count; i++)
		check_circle(files[i])
}

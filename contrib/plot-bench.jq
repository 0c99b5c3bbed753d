# SPDX-License-Identifier: BSD-2-Clause OR GPL-2.0-only
# The program of plot-bench: a panel for each test, with logarithmic axes.

def width: 380;
def height: 260;
def colour: ["#0072b2", "#d55e00", "#009e73", "#cc79a7", "#e69f00", "#56b4e9",
	"#000000", "#999999"][.];
def tenth: . * 10 | round / 10;
def size_label:
	if . >= 1048576 then "\(. / 1048576) MiB"
	elif . >= 1024 then "\(. / 1024) KiB"
	else "\(.) B" end;
def text($x; $y; $anchor):
	"<text x='\($x)' y='\($y)' text-anchor='\($anchor)'>\(@html)</text>";

# For each contestant, its [bytes, value] in the plain rows of a test.
def curves($test; value):
	[.rows[] | select(.test == $test and (.name | split("/") | length) == 2)]
	as $rows
	| [range(.contestants | length) as $who
	   | [$rows[] | select(.ns[$who]) | [.bytes, ({bytes, ns: .ns[$who]} | value)]]
	   | sort];

def panel($left; $top; $title):
	[.[][]] as $points
	| if ($points | map(.[0]) | unique | length) < 2
	  then error("too few sizes for \"\($title)\": run with --rows main or sweep")
	  else . end
	| ($points | map(.[0] | log2) | [(min | floor), (max | ceil)]) as [$x0, $x1]
	| ($points | map(.[1] | log10) | [(min | floor), (max | floor + 1)])
	  as [$y0, $y1]
	| def x: (. - $x0) / ($x1 - $x0) * width | tenth;
	  def y: ($y1 - .) / ($y1 - $y0) * height | tenth;
	"<g transform='translate(\($left),\($top))'>",
	($title | text(width / 2; -14; "middle")),
	(range($x0; $x1 + 1; ($x1 - $x0) / 7 | ceil) | x as $x
	 | "<path d='M\($x) 0V\(height)' stroke='#ddd'/>",
	   (exp2 | size_label | text($x; height + 18; "middle"))),
	(range($y0; $y1 + 1) | y as $y
	 | "<path d='M0 \($y)H\(width)' stroke='#ddd'/>",
	   (pow(10; .) | tostring | text(-6; $y + 4; "end"))),
	(to_entries[]
	 | "<polyline fill='none' stroke-width='2' stroke='\(.key | colour)' points='\(
		.value | map("\(.[0] | log2 | x),\(.[1] | log10 | y)") | join(" "))'/>"),
	"</g>";

def legend($top):
	.contestants | to_entries[] | ($top + 18 * .key) as $y
	| "<path d='M60 \($y - 4)h24' stroke-width='2' stroke='\(.key | colour)'/>",
	  ("\(.value.name) (\(.value.library))" | text(92; $y; "start"));

if .format != 1 then error("not format 1 of fi_npu bench --json") else . end
| (curves("put"; .ns) + curves("get"; .ns) | all(length > 1)) as $has_rma
| (if $has_rma then 675 else 345 end) as $bottom
| [
	"<svg xmlns='http://www.w3.org/2000/svg' viewBox='0 0 930 \(
		$bottom + 18 * (.contestants | length))' font-family='sans-serif' font-size='12'>",
	"<rect width='100%' height='100%' fill='white'/>",
	(curves("tag-lat"; .ns / 1000) | panel(60; 40; "Tagged latency, one way (µs)")),
	(curves("tag-stream"; .bytes / .ns) | panel(520; 40; "Tagged bandwidth (GB/s)")),
	(select($has_rma)
	 | (curves("put"; .ns / 1000) | panel(60; 370; "Put (µs)")),
	   (curves("get"; .ns / 1000) | panel(520; 370; "Get (µs)"))),
	legend($bottom),
	("\(.cpu_model); cache line \(.rows | map(.line_ns | round) | "\(min) to \(max)") ns"
	 | text(900; $bottom; "end")),
	"</svg>"
][]

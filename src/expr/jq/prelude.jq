# What jq 1.8 has and jaq lacks or does otherwise. A definition here hides jaq's of the same name,
# so one such as `_limit` keeps jaq's within reach.

# For the terms that `conform.rs` writes.
def _paths(f): [path(f)];
def _truthy: select(.);
def _item: .[1];
def _step(update; extract): .[0] | update | {state: .}, (extract | [.]);

# Checks.
def _array: if isarray then . else error("cannot use \(tojson) as array") end;
def _count: if . < 0 then error("a count cannot be negative") end;

# Paths.
def _getpath($path): getpath($path);
def getpath($path): _getpath($path | _array);
def setpath(path; $value): path as $path | _replace([$path]; $value);
def del(paths): delpaths([path(paths)]);
def pick(paths): . as $whole | reduce path(paths) as $path (null; setpath($path; $whole | getpath($path)));
def paths(f): path(.. | select(f)) | select(. != []);
def leaf_paths: paths(scalars);
def walk(f): def visit: if isarray then map(visit) elif isobject then .[] |= visit end | f; visit;

# Streams.
def _limit($count; f): limit($count; f);
def _skip($count; f): skip($count; f);
def limit($count; f): _limit($count | _count; f);
def skip($count; f): _skip($count | _count | floor; f);
def nth($index; f): first(skip($index; f));
def IN(options): . as $value | any(options; . == $value);
def IN(source; options): any(source == options; .);
def INDEX(rows; key): [rows | {(key | tostring): .}] | add // {};
def INDEX(key): INDEX(.[]; key);

# Arrays and objects.
def from_entries: map({(.key // .Key // .name // .Name): .[if has("value") then "value" else "Value" end]}) | add // {};
def with_entries(f): to_entries | map(f) | from_entries;
def _flatten($depth): .[] | if isarray and $depth != 0 then _flatten($depth - 1) end;
def flatten($depth): [_flatten($depth | _count)];
def flatten: [_flatten(-1)];
# jaq would not run `f` on an only element, and so would miss its errors.
def _sort_by(f): sort_by(f);
def sort_by(f): if length == 1 then map(f) as $keys | . end | _sort_by(f);
def _reverse: reverse;
def reverse: if length == 0 then [] else _reverse end;
def transpose: . as $rows | [range(map(length) | max // 0) as $column | $rows | map(.[$column])];
def combinations: if length == 0 then [] else .[0][] as $head | .[1:] | combinations | [$head] + . end;
def combinations(count): . as $choices | [range(count) | $choices] | combinations;
def bsearch($target):
  _array as $sorted
  | def search($low; $high):
      (($low + $high) / 2 | floor) as $middle
      | if $low == $high then -1 - $low
        elif $sorted[$middle] == $target then $middle
        elif $sorted[$middle] < $target then search($middle + 1; $high)
        else search($low; $middle) end;
    search(0; length);

# Numbers.
def gamma: lgamma;
def scalb($number; $exponent): ldexp($number; $exponent);
def nearbyint: rint;
def isnormal: isfinite and fabs >= 2.2250738585072014e-308;

# Strings.
def trimstr($text): ltrimstr($text) | rtrimstr($text);
def toboolean: if . == "true" or . == "false" then . == "true" elif isboolean then . else error("cannot use \(tojson) as boolean") end;
def _implode: implode;
def implode: _array | map(trunc | if . < 0 or . > 1114111 or (. >= 55296 and . < 57344) then 65533 end) | _implode;

# Regular expressions. A single argument may be an array of a pattern and its flags.
def test(re; $flags): _test(re; $flags);
def test($re): if $re | isarray then _test($re[0]; $re[1]) else _test($re; null) end;
def match(re; $flags): _matches(re; $flags)[];
def match($re): if $re | isarray then match($re[0]; $re[1]) else match($re; null) end;
def _named_groups: [.captures[] | select(.name) | {(.name): .string}] | add // {};
def capture(re; flags): match(re; flags) | _named_groups;
def capture(re): match(re) | _named_groups;
def scan($re; $flags): match($re; "g" + $flags) | if .captures == [] then .string else [.captures[].string] end;
def scan($re): scan($re; null);
def split($re; $flags): _split($re; "g" + $flags);
def splits($re; $flags): split($re; $flags)[];
def splits($re): splits($re; null);
def sub($re; new; $flags): _substitute($re; new; $flags)[];
def sub($re; new): sub($re; new; null);
def gsub($re; new; $flags): sub($re; new; "g" + $flags);
def gsub($re; new): sub($re; new; "g");

# Dates. jaq's `fromdateiso8601` reads the fractions and offsets that jq refuses.
def todateiso8601: strftime("%Y-%m-%dT%H:%M:%SZ");
def todate: todateiso8601;
def _fromdate: fromdateiso8601;
def fromdateiso8601: (strptime("%Y-%m-%dT%H:%M:%SZ") | mktime)? // _fromdate;
def fromdate: fromdateiso8601;

# Formats.
def _cells: _array | map(if isnan then null end);
def @csv: _cells | map(if isstring then "\"\(gsub("\""; "\"\""))\"" end) | join(",");
def @tsv: _cells | map(if isstring then gsub("\\\\"; "\\\\") | gsub("\t"; "\\t") | gsub("\n"; "\\n") | gsub("\r"; "\\r") end) | join("\t");
def @sh: [if isarray then .[] end | if isstring then "'\(escape_sh)'" elif . == null then "null" end] | join(" ");
def @urid: tostring | if test("%(?![[:xdigit:]]{2})") then error("\(tojson) has a stray %") end | _decode_uri;

# Our own.
def json: if . != null then tojson end;
def ndjson: map(tojson + "\n") | join("");
def refang:
  if isstring then
    gsub("[\\[({] ?(\\.|dot) ?[\\])}]"; "."; "i") | gsub("[\\[({](@|at)[\\])}]"; "@"; "i")
    | gsub("\\[(?<mark>://|:|/)\\]"; .mark) | gsub("\\bhxxp(?<rest>s?://)"; "http" + .rest; "i")
  end;

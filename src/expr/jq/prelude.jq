# What jq has and jaq lacks or does otherwise.
def test($re): if $re | isarray then test($re[0]; $re[1]) else test($re; null) end;
def match($re; $flags): _matches($re; $flags)[];
def match($re): match($re; null);
def capture($re; $flags): match($re; $flags) | [.captures[] | select(.name) | {(.name): .string}] | add // {};
def capture($re): capture($re; null);
def scan($re; $flags): match($re; "g" + $flags) | if .captures == [] then .string else [.captures[].string] end;
def scan($re): scan($re; null);
def splits($re; $flags): split($re; $flags)[];
def splits($re): splits($re; null);
def sub($re; new): sub($re; new; null);
def gsub($re; new; $flags): sub($re; new; "g" + $flags);
def gsub($re; new): sub($re; new; "g");

# An update recurses over its path.
def _getpath($path): getpath($path);
def getpath($path): if ($path | length) > 384 then error("the path is too long") else _getpath($path) end;
def setpath($path; $value): getpath($path) = $value;
def del(paths): delpaths([path(paths)]);
def pick(paths): . as $whole | reduce path(paths) as $path (null; setpath($path; $whole | getpath($path)));
def from_entries:
  map({(first(.key, .k, .name, .Name, .K, .Key | values) // null | tostring):
       (if has("value") then .value elif has("v") then .v else .Value end)}) | add // {};
def with_entries(f): to_entries | map(f) | from_entries;
def IN(options): . as $value | any(options; . == $value);
def IN(source; options): any(source; IN(options));
def INDEX(rows; key): [rows | {(key | tostring): .}] | add // {};
def INDEX(key): INDEX(.[]; key);
def leaf_paths: paths(scalars);
def bsearch($target): (map(select(. < $target)) | length) as $at | if $at < length and .[$at] == $target then $at else -1 - $at end;
def todateiso8601: strftime("%Y-%m-%dT%H:%M:%SZ");
def todate: todateiso8601;

def _ltrimstr($prefix): ltrimstr($prefix);
def _rtrimstr($suffix): rtrimstr($suffix);
def _reverse: reverse;
def ltrimstr($prefix): if isstring and ($prefix | isstring) then _ltrimstr($prefix) end;
def rtrimstr($suffix): if isstring and ($suffix | isstring) then _rtrimstr($suffix) end;
def reverse: if isstring then explode | _reverse | implode else . // [] | _reverse end;

def @csv: map(if isstring then "\"\(gsub("\""; "\"\""))\"" end) | join(",");
def @tsv: map(if isstring then gsub("\\\\"; "\\\\") | gsub("\t"; "\\t") | gsub("\n"; "\\n") | gsub("\r"; "\\r") end) | join("\t");

# Our own.
def json: if . != null then tojson end;
def ndjson: map(tojson + "\n") | join("");
def refang:
  if isstring then
    gsub("[\\[({] ?(\\.|dot) ?[\\])}]"; "."; "i") | gsub("[\\[({](@|at)[\\])}]"; "@"; "i")
    | gsub("\\[(?<mark>://|:|/)\\]"; .mark) | gsub("\\bhxxp(?<rest>s?://)"; "http" + .rest; "i")
  end;

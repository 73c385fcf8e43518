"""Generated expressions give what jq 1.8 gives. JQ_CASES sets how many are tried, and JQ_SEED which."""

import json
import os
import random
import re
import subprocess
from pathlib import Path
from typing import Any

import real_jq
from harness import DEADLINE
from jq_generator import GRAMMAR, NUMBERS, TEXTS, expand, value

CASES = int(os.environ.get("JQ_CASES", "3000"))
SEED = int(os.environ.get("JQ_SEED", "1"))
INPUTS = 8
# So many characters stay below the limit on an expression's tokens.
LONGEST_QUERY = 2500

# The rule for comparing with a number that docs/reference/expressions.md lists, written in jq. It does without `==`,
# which in jq holds for any two slices of one array that have the same length.
COMPARE = r"""
def spelt: if type == "string" and test("^-?[0-9]+(\\.[0-9]+)?([eE][-+]?[0-9]+)?\\z") then tonumber end;
def plainly($l; $r; $op): {"<": ($l < $r), "<=": ($l <= $r), ">": ($l > $r), ">=": ($l >= $r),
  "==": ($l <= $r and $l >= $r), "!=": ($l < $r or $l > $r)}[$op];
def compare(l; r; $op): r as $r | l as $l
  | if ($l | type == "number") == ($r | type == "number") then plainly($l; $r; $op)
    elif all($l, $r; spelt | type == "number") then plainly($l | spelt; $r | spelt; $op)
    else $op == "!=" end;
"""


def with_operators(expression: str) -> str:
    """Writes each `compare(LEFT; RIGHT; "OP")` as `(LEFT OP RIGHT)`, the innermost first."""
    while (start := expression.rfind("compare(")) >= 0:
        call = re.compile(r'compare\((.*?); ([^;]*); "([=!<>]=?)"\)').match(expression, start)
        assert call, expression
        expression = f"{expression[:start]}(({call[1]}) {call[3]} ({call[2]})){expression[call.end() :]}"
    return expression


def as_lines(records: list[Any]) -> str:
    return "".join(f"{json.dumps(record, ensure_ascii=False)}\n" for record in records)


def parsed(lines: list[str]) -> list[Any]:
    """Fractions stay text, so that `2` and `2.0` differ. enrich has no negative zero."""
    return [json.loads(re.sub(r"-0(?![.\d])", "0", line), parse_float=str) for line in lines]


def in_jq(query: str, records: list[Any]) -> list[Any]:
    return parsed(real_jq.outputs(COMPARE + query, as_lines(records)))


def in_enrich(steps: list[Any], records: list[Any], directory: Path) -> list[Any]:
    """The output for each record. A record that fails is written as it was read."""
    config = directory / "steps.json"
    config.write_text(json.dumps(steps))
    command = [os.environ["ENRICH"], "--config", str(config), "--keep-going"]
    done = subprocess.run(command, input=as_lines(records), capture_output=True, encoding="utf-8", timeout=DEADLINE)
    assert done.returncode in (0, 1), done.stderr
    # pytest shows this if the test fails.
    print(re.sub("`.*`", "", done.stderr), end="")
    return parsed(done.stdout.split("\n")[:-1])


def jq_step(query: str) -> object:
    return {"type": "jq", "settings": {"options": {"query": with_operators(query)}}}


def assert_none(differences: list[str]) -> None:
    """Shows each expression once, and the shortest first."""
    by_expression = {text.split("  on ")[0]: text for text in sorted(differences, key=len, reverse=True)}
    shown = "\n".join(sorted(by_expression.values(), key=len)[:40])
    assert len(by_expression) == 0, shown


def test_expressions(tmp_path: Path) -> None:
    rng = random.Random(SEED)
    waiting = [expand(rng, "expression") for _ in range(CASES)]
    differences, results = [], 0
    while waiting:
        batch = [waiting.pop()]
        while waiting and sum(len(one) + 20 for one in [*batch, waiting[-1]]) < LONGEST_QUERY:
            batch.append(waiting.pop())
        query = ".v | 1 as $x | [" + ", ".join(f'(try [{one}] catch "fails")' for one in batch) + "]"
        records = [{"v": value(rng)} for _ in range(INPUTS)]
        outputs = in_enrich([jq_step(query)], records, tmp_path)
        for record, ours, theirs in zip(records, outputs, in_jq(query, records), strict=True):
            assert isinstance(ours, list), f"{record} fails in {query}"
            for expression, got, wanted in zip(batch, ours, theirs, strict=True):
                if wanted not in ("fails", []):
                    results += 1
                if json.dumps(got) != json.dumps(wanted):
                    differences.append(f"{expression}  on {json.dumps(record['v'])}  gives {got}, and jq {wanted}")
    assert_none(differences)
    assert results > CASES * INPUTS / 3, "too few expressions have a result for the comparison to mean much"


def test_expressions_on_fields(tmp_path: Path) -> None:
    """Records repeat their fields here, so that remembered results are used too."""
    rng = random.Random(SEED)
    differences = []
    for _ in range(CASES // 30):
        query = f"1 as $x | [{expand(rng, 'reading', 4)}]"
        pool = [value(rng, 2) for _ in range(3)]
        records = [{name: rng.choice(pool) for name in "abc"} | {"d": {"a": rng.choice(pool)}} for _ in range(30)]
        wanted = in_jq(f". as $record | try ({query}) catch $record", records)
        outputs = in_enrich([jq_step(query)], records, tmp_path)
        for record, got, theirs in zip(records, outputs, wanted, strict=True):
            if json.dumps(got) != json.dumps(theirs):
                differences.append(f"{query}  on {json.dumps(record)}  gives {got}, and jq {theirs}")
    assert_none(differences)


def condition(rng: random.Random, depth: int = 2) -> tuple[str, str | None]:
    """A condition in jq, and in JSONPath if that has one with the same meaning."""
    kind = rng.choice(["compare", "compare", "field", "and", "or", "not"] if depth else ["compare"])
    field = expand(rng, "field")
    if kind == "field":
        return field, f"@{field}"
    if kind == "compare":
        order, other = rng.choice(GRAMMAR["order"]), expand(rng, rng.choice(["number", "number", "text", "field"]))
        other = rng.choice([other, other, other, "null", "true", "false"])
        left, right = rng.sample([field, other], 2)
        jsonpath = " ".join(f"@{side}" if side.startswith(".") else side for side in (left, order, right))
        if other in NUMBERS:
            return f'compare({left}; {right}; "{order}")', jsonpath
        # JSONPath orders only numbers and strings, and reads a literal such as "12" as a number too.
        is_shared = order in ("==", "!=") and not re.fullmatch(r'"[-.\d]+"', other)
        jq = f'compare({left}; {right}; "{order}")' if other.startswith(".") else f"{left} {order} {right}"
        return jq, jsonpath if is_shared else None
    (jq, jsonpath), (second_jq, second_jsonpath) = condition(rng, depth - 1), condition(rng, depth - 1)
    if kind == "not":
        return f"({jq} | not)", jsonpath and f"!({jsonpath})"
    operator = {"and": "&&", "or": "||"}[kind]
    return f"({jq} {kind} {second_jq})", jsonpath and second_jsonpath and f"({jsonpath} {operator} {second_jsonpath})"


def test_conditions(tmp_path: Path) -> None:
    """These are decided on the record's bytes, in either language."""
    rng = random.Random(SEED)
    pool = [*map(json.loads, NUMBERS), *TEXTS, "007", "1e2", 1.0, 1e2, None, True, False, [], [1], [1.0], {"a": 1}]
    differences = []
    for _ in range(CASES // 300):
        conditions = [condition(rng) for _ in range(30)]
        written = [(text, jq) for jq, jsonpath in conditions for text in (with_operators(jq), jsonpath) if text]
        steps = [
            {"type": "insert", "settings": {"when": text, "set_key": f"holds{number}", "options": {"value": 1}}}
            for number, (text, _) in enumerate(written)
        ]
        records = [{name: rng.choice(pool) for name in "abc"} | {"d": {"a": rng.choice(pool)}} for _ in range(200)]
        wanted = in_jq("[" + ", ".join(f"({jq} | not | not)" for _, jq in written) + "]", records)
        outputs = in_enrich(steps, records, tmp_path)
        for record, ours, theirs in zip(records, outputs, wanted, strict=True):
            for number, (text, _) in enumerate(written):
                if (f"holds{number}" in ours) != theirs[number]:
                    differences.append(f"{text}  on {record}  is {theirs[number]} in jq")
    assert_none(differences)

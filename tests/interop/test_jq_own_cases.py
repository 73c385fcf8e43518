"""jq's own test cases give jq's result, or an error, or differ in a way that docs/reference/expressions.md lists."""

import json
import os
import re
import subprocess
from collections.abc import Iterator
from pathlib import Path

import real_jq

# A part of each case that meets a listed difference, and that difference.
LISTED = {
    "13911860366432393": "integers are exact",
    '[1, 1.0, "1", "banana"]': "text beside a number is read as a number",
    "try trim catch": "`trim` takes any value",
    '["NaN","-NaN"': "`fromjson` reads only JSON",
    "getpath([range(10001)": "the limits are other ones",
}


def cases(directory: Path) -> Iterator[tuple[str, str]]:
    """Each case is a paragraph: an expression, an input and the outputs."""
    for path in sorted(directory.glob("*.test")):
        for paragraph in path.read_text().split("\n\n"):
            lines = [line for line in paragraph.split("\n") if line.strip() and not line.lstrip().startswith("#")]
            if len(lines) >= 2 and not lines[0].startswith("%%FAIL"):
                yield lines[0], lines[1]


def test_no_case_is_silently_wrong(tmp_path: Path) -> None:
    config, wrong, right = tmp_path / "step.json", [], 0
    for expression, given in cases(Path(os.environ["JQ_TESTS"])):
        # Error messages have other words, so only the type of an error is compared.
        query = ".v | [" + re.sub(r'catch (\.(?![\w\[])|\["(KO|ko)", ?\.\])', "catch type", expression) + "]"
        record = f'{{"v":{given}}}\n'
        config.write_text(json.dumps({"type": "jq", "settings": {"options": {"query": query}}}))
        command = [os.environ["ENRICH"], "--config", str(config)]
        done = subprocess.run(command, input=record, capture_output=True, encoding="utf-8")
        assert done.returncode in (0, 1, 2), done.stderr
        if done.returncode:
            continue
        wanted = real_jq.outputs(query, record)[0]
        if json.loads(done.stdout) == json.loads(wanted):
            right += 1
        elif not any(part in expression + given for part in LISTED):
            wrong.append(f"{expression}  on {given}  gives {done.stdout.strip()}, and jq {wanted}")
    assert not wrong, "\n".join(wrong)
    assert right >= 760, "too many cases fail"

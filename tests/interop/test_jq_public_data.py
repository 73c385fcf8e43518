"""jq's own test cases give jq's result, or an error, or differ in a way that docs/expressions.md lists."""

import json
import os
import subprocess
from collections.abc import Iterator
from pathlib import Path

import pytest

DATA = Path(os.environ.get("ENRICH_TEST_DATA", "../shared/data"), "jq")


def cases() -> Iterator[tuple[str, str, list[str]]]:
    """Each case is a paragraph: an expression, an input and the outputs."""
    for path in sorted(DATA.glob("*.test")):
        for paragraph in path.read_text().split("\n\n"):
            lines = [line for line in paragraph.split("\n") if line.strip() and not line.lstrip().startswith("#")]
            if len(lines) >= 2 and not lines[0].startswith("%%FAIL"):
                yield lines[0], lines[1], lines[2:]


@pytest.mark.skipif(not DATA.is_dir(), reason="the public test data is not there")
def test_no_case_is_silently_wrong(tmp_path):
    config, wrong, right = tmp_path / "step.json", [], 0
    for expression, given, outputs in cases():
        config.write_text(json.dumps({"type": "jq", "settings": {"options": {"query": f".v | [{expression}]"}}}))
        command = [os.environ["ENRICH"], "--config", config]
        done = subprocess.run(command, input=f'{{"v":{given}}}\n', capture_output=True, encoding="utf-8", check=False)
        assert done.returncode in (0, 1, 2), done.stderr
        if done.returncode:
            print("ERROR", expression[:150], given[:50], done.stderr[-150:].replace("\n", " "))
            continue
        if json.loads(done.stdout) == json.loads(f"[{','.join(outputs)}]".replace("nan", "null") if "nan" in outputs else f"[{','.join(outputs)}]"):
            right += 1
        else:
            wrong.append(f"{expression}  on {given}  gives {done.stdout.strip()[:200]}, and jq {outputs}")
    assert not wrong, str(right) + "\n".join(wrong)

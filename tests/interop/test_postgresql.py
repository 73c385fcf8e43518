"""Takes tables out of PostgreSQL, through the binary, and back in."""

import json
import os
import random
import subprocess
import tempfile
from collections.abc import Callable, Iterator
from pathlib import Path

import pytest
from harness import enrich

Psql = Callable[..., str]

PIECES = ['"', "\\", "\\N", "\t", "\n", "\r", ",", "|", " ", "a", "é", "=", "\b", "\v", "\f", "\\x41"]
RANDOM = random.Random(1)
TEXTS = [None, "", *("".join(RANDOM.choices(PIECES, k=RANDOM.randint(1, 6))) for _ in range(500))]
ROWS = [{"id": number, "text": text} for number, text in enumerate(TEXTS)]


@pytest.fixture(scope="module")
def psql() -> Iterator[Psql]:
    """Runs SQL on a server that listens only on a socket file, and has the table `source`."""
    programs = max(Path("/usr/lib/postgresql").glob("*/bin"))
    user = "postgres" if os.geteuid() == 0 else None
    with tempfile.TemporaryDirectory() as name:
        Path(name).chmod(0o777)

        def run(program: str, *args: str, stdin: str = "") -> str:
            command = [programs / program, *args]
            done = subprocess.run(
                command, input=stdin.encode(), stdout=subprocess.PIPE, cwd=name, user=user, check=True
            )
            return done.stdout.decode()

        def sql(text: str, stdin: str = "") -> str:
            return run("psql", "-XAtq", "-h", name, "-d", "postgres", "-c", text, stdin=stdin)

        run("initdb", "-D", "data", "-E", "UTF8", "--no-locale", "--no-sync")
        run("pg_ctl", "-D", "data", "-l", "log", "-o", f"-h '' -k {name}", "start")
        try:
            rows = f"json_to_recordset($${json.dumps(ROWS)}$$) as rows(id int, text text)"
            sql(f"create table source as select * from {rows}; create table back (id int, text text, copy text)")
            yield sql
        finally:
            run("pg_ctl", "-D", "data", "-m", "immediate", "stop")


def loaded(psql: Psql, table: Path, options: str) -> list[dict[str, object]]:
    psql(f"truncate back; copy back from stdin {options}", stdin=table.read_bytes().decode())
    return list(json.loads(psql("select json_agg(back order by id) from back")))


@pytest.mark.parametrize(
    ("name", "options", "flags"),
    [
        ("t.tsv", "", ["--quoting", "backslash", "--names", "id,text"]),
        ("t.tsv", "(header)", ["--quoting", "backslash"]),
        ("t.csv", "(format csv, header)", []),
        ("t.tsv", "(format csv, header, delimiter E'\\t')", ["--from", "csv"]),
    ],
)
def test_a_dump_gains_a_column_and_loads_back(
    psql: Psql, httpbin: str, tmp_path: Path, name: str, options: str, flags: list[str]
) -> None:
    dump, output = tmp_path / name, tmp_path / "out"
    dump.write_bytes(psql(f"copy source to stdout {options}").encode())
    request = [f"{httpbin}/post", "--lookup", "--json", '{"v":${[.text]}}', "--set", "copy=.json.v[0]", "--raw"]
    enrich(*request, *flags, dump, "-o", output).answers()
    # In CSV an empty cell with no quotes is NULL to PostgreSQL, and that is how a new empty cell is written.
    empty = None if "csv" in options else ""
    expected = [row | {"copy": empty if row["text"] == "" else row["text"]} for row in ROWS]
    assert loaded(psql, output, options) == expected


@pytest.mark.parametrize(("name", "options"), [("t.tsv", "(header)"), ("t.csv", "(header, delimiter ',')")])
def test_an_export_loads(psql: Psql, httpbin: str, tmp_path: Path, name: str, options: str) -> None:
    body = tmp_path / "rows.json"
    body.write_text(json.dumps(ROWS))
    flags = ["--split", ".json", "--select", "{id, text, copy: .text}", "--raw", "--quoting", "backslash"]
    enrich("-n", f"{httpbin}/post", "--lookup", "--json", f"@{body}", *flags, "-o", tmp_path / name).answers()
    assert loaded(psql, tmp_path / name, options) == [row | {"copy": row["text"]} for row in ROWS]

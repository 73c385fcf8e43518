"""Exports a table from datasette, by each kind of paging that it offers."""

import contextlib
import csv
import json
import sqlite3
import sys
from pathlib import Path

import pytest
from harness import enrich, free_port, serving

ROWS = [{"id": number, "name": f'Zoë "{number}", a/b~c', "shop": number % 7} for number in range(1, 2346)]


@pytest.fixture(scope="module")
def datasette(tmp_path_factory):
    directory, port = tmp_path_factory.mktemp("datasette"), free_port()
    with contextlib.closing(sqlite3.connect(directory / "sales.db")) as database, database:
        database.execute("create table orders (id integer primary key, name text, shop integer)")
        database.executemany("insert into orders values (:id, :name, :shop)", ROWS)
    with serving([sys.executable, "-m", "datasette", "sales.db", "-h", "127.0.0.1", "-p", str(port)], port, directory):
        yield f"http://127.0.0.1:{port}/sales"


@pytest.mark.parametrize(
    "paging",
    [
        ["--query", "_shape=objects", "--split", ".rows", "--next", ".next_url"],
        ["--query", "_shape=objects", "--split", ".rows", "--next", ".next", "--query", "_next=${@cursor}"],
        ["--query", "_shape=array", "--split", ".", "--next", "@link"],
    ],
)
def test_a_table_is_exported_whole_and_in_order(datasette, paging):
    run = enrich("-n", f"{datasette}/orders.json?_size=200&_sort=name", *paging)
    assert run.answers() == sorted(ROWS, key=lambda row: str(row["name"]))


def test_a_query_is_paged_by_its_offset(datasette):
    query = "sql=select * from orders order by id limit 500 offset ${@offset}"
    named = ".columns as $names | .rows | map([$names, .] | transpose | map({(.[0]): .[1]}) | add)"
    assert enrich("-n", f"{datasette}.json", "--query", query, "--split", named).answers() == ROWS


def test_each_record_gets_its_own_pages(datasette):
    url = datasette + "/orders.json?_shape=array&_size=100&shop=${data}"
    run = enrich(url, "--next", "@link", "--split", ".", "--select", ".id", records=8)
    assert run.answers() == [row["id"] for shop in range(8) for row in ROWS if row["shop"] == shop]


def test_a_stopped_export_goes_on(datasette, tmp_path):
    output = tmp_path / "orders.jsonl"
    command = ["-n", f"{datasette}/orders.json?_shape=objects", "--split", ".rows", "--next", ".next_url"]
    enrich(*command, "-o", output, "--resume", "--max-pages", "5").assert_failed("500 item(s)")
    assert enrich(*command, "-o", output, "--resume").code == 0
    assert [json.loads(line) for line in output.read_text().splitlines()] == ROWS


def test_the_recipe_exports_a_table_to_csv(datasette, tmp_path):
    recipe, output = Path(__file__).parents[2] / "examples/jobs/datasette.yaml", tmp_path / "table.csv"
    assert enrich("--config", recipe, "--arg", "table", f"{datasette}/orders", "-o", output).code == 0
    with output.open(newline="", encoding="utf-8") as table:
        rows = list(csv.DictReader(table))
    assert rows == [{name: str(value) for name, value in row.items()} | {"_other": ""} for row in ROWS]

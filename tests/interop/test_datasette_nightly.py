"""Runs the recipe for a nightly export against datasette, whose database changes between the nights."""

import contextlib
import csv
import sqlite3
import sys
from pathlib import Path

from harness import enrich, free_port, serving

RECIPE = Path(__file__).parents[2] / "examples/jobs/nightly-export.yaml"
JOINED = "select id, updated_at, sku, quantity from orders join lines on order_id = id"


def test_each_night_adds_the_lines_of_new_and_changed_orders(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    port = free_port()
    expected = set()

    def change(orders, day):
        """Forty orders at a time have the same second, so that equal times cross the ends of pages."""
        with contextlib.closing(sqlite3.connect("sales.db")) as database, database:
            database.execute("create table if not exists orders (id integer primary key, updated_at text)")
            database.execute("create table if not exists lines (order_id integer, sku text, quantity integer)")
            for order in orders:
                database.execute("replace into orders values (?, ?)", (order, f"2020-03-{day}T09:00:{order // 40:02}Z"))
                database.execute("delete from lines where order_id = ?", (order,))
                lines = [(order, f"Zoë, no. {line}", int(day)) for line in range(130 if order == 7 else 1 + order % 3)]
                database.executemany("insert into lines values (?, ?, ?)", lines)
            expected.update(tuple(map(str, row)) for row in database.execute(JOINED))

    def night(*flags):
        return enrich("--config", RECIPE, "--arg", "site", f"http://127.0.0.1:{port}/sales", "-j", "2", *flags)

    def assert_complete():
        run = night()
        assert (run.code, run.stderr) == (0, "")
        with Path("lines.csv").open(newline="", encoding="utf-8") as table:
            header, *rows = csv.reader(table)
        assert header == ["id", "updated_at", "sku", "quantity", "_other"]
        assert sorted(tuple(row[:4]) for row in rows) == sorted(expected)

    change(range(1, 131), "01")
    with serving([sys.executable, "-m", "datasette", "sales.db", "-h", "127.0.0.1", "-p", str(port)], port, tmp_path):
        assert night("--max-requests", "60").code == 3
        assert_complete()
        assert_complete()
        # These orders have the same second as the mark.
        change(range(131, 135), "01")
        assert_complete()
        change([3, 7, 120, *range(135, 150)], "02")
        assert night("--max-requests", "5").code == 3
        assert_complete()
        assert_complete()

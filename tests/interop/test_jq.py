"""Expressions give what the real jq gives, on the record's side and on the answer's."""

import json
import os
import subprocess
import threading
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path

import pytest
import real_jq

BINARY = Path(os.environ["ENRICH"]).resolve()
EXPRESSIONS = Path(__file__).with_name("jq-expressions.txt").read_text().splitlines()
DOCUMENT = json.dumps(
    {
        "name": "Zoë Lee",
        "age": 42,
        "ratio": 0.255,
        "active": False,
        "content-type": "text/html; charset=utf-8",
        "tags": ["red", "green", "blue"],
        "empty": [],
        "address": {"city": "Oslo", "geo": {"lat": 1.5, "lon": -2}, "street": "High"},
        "items": [
            {"id": 1, "kind": "x", "price": 9.5, "count": 2, "tags": ["a", "b"]},
            {"id": 2, "kind": "y", "price": 3, "count": 0, "tags": []},
            {"id": 3, "kind": "x", "price": 6, "count": 2, "tags": ["b"]},
        ],
        "line": "from 10.0.0.1:443  GET user=ann role = admin",
        "json": '{"a": [1, 2]}',
        "text_number": "12.5",
        "time": 1700000000,
        "date": "2024-01-02T03:04:05Z",
    }
).encode()


class Handler(BaseHTTPRequestHandler):
    def do_GET(self):
        self.send_response_only(200)
        self.end_headers()
        self.wfile.write(DOCUMENT)


@pytest.fixture(scope="module")
def url():
    with ThreadingHTTPServer(("127.0.0.1", 0), Handler) as server:
        threading.Thread(target=server.serve_forever, daemon=True).start()
        yield f"http://127.0.0.1:{server.server_port}/"
        server.shutdown()


def outputs(command):
    """As text, so that the order of members and `2` against `2.0` count. `None` if the expression failed."""
    run = subprocess.run(command, input=DOCUMENT, capture_output=True, env={})
    assert run.returncode in (0, 1), run.stderr
    return None if run.returncode else json.dumps(json.loads(run.stdout))


@pytest.mark.parametrize("expression", EXPRESSIONS)
def test_it_gives_what_jq_gives(expression, url, tmp_path):
    query, config = f"[{expression}]", tmp_path / "step.json"
    config.write_text(json.dumps({"type": "jq", "settings": {"options": {"query": query}}}))
    try:
        expected = json.dumps(json.loads(real_jq.outputs(query, DOCUMENT.decode())[0]))
    except ValueError:
        expected = None
    assert outputs([BINARY, "--config", config]) == expected
    assert outputs([BINARY, url, "--select", f"({query})"]) == expected

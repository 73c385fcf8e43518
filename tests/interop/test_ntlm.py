"""NTLMv2 against pyspnego's server side."""

import base64
import collections
import contextlib
import json
import threading
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

import pytest
import spnego
from harness import DEADLINE, WRONG_PASSWORD, enrich

# pyspnego's file of users has no way to write a colon.
PASSWORD = "p@ss w/rd-é9"
LOGIN = ["--auth", "ntlm", "-u", f"CORP\\ann:{PASSWORD}"]


class Server(ThreadingHTTPServer):
    request_queue_size = 64

    def __init__(self):
        super().__init__(("127.0.0.1", 0), Handler)
        self.url = f"http://127.0.0.1:{self.server_port}/${{data}}"
        self.events = []
        self.bodies = []
        self.answers_per_connection = None
        self.before_answer = lambda path: None

    def count(self):
        return collections.Counter(self.events)


class Handler(BaseHTTPRequestHandler):
    """Logs in a connection, as IIS does."""

    protocol_version = "HTTP/1.1"
    disable_nagle_algorithm = True

    def setup(self):
        super().setup()
        self.server.events.append("connection")
        self.context = None
        self.answers = 0

    def do_GET(self):
        self.server.events.append("exchange")
        body = self.rfile.read(int(self.headers.get("Content-Length", 0)))
        challenge = "NTLM"
        if header := self.headers.get("Authorization"):
            challenge = self.step(base64.b64decode(header.removeprefix("NTLM ")))
        if not (self.context and self.context.complete):
            self.reply(401, b"<p>Log in</p>", [("WWW-Authenticate", "Negotiate"), ("WWW-Authenticate", challenge)])
            return
        self.server.before_answer(self.path)
        self.server.bodies.append(body)
        self.reply(200, json.dumps({"path": self.path, "user": self.context.client_principal}).encode(), [])
        self.answers += 1
        self.close_connection = self.answers == self.server.answers_per_connection

    do_POST = do_GET

    def step(self, message):
        if message[8] == 1:
            self.server.events.append("handshake")
            self.context = spnego.server(protocol="ntlm", options=spnego.NegotiateOptions.use_ntlm)
        try:
            return "NTLM " + base64.b64encode(self.context.step(message) or b"").decode()
        except spnego.exceptions.SpnegoError:
            self.server.events.append("refusal")
            self.context = None
            return "NTLM"

    def reply(self, status, body, headers):
        self.send_response(status)
        for name, value in [*headers, ("Content-Length", len(body))]:
            self.send_header(name, value)
        self.end_headers()
        self.wfile.write(body)

    def log_message(self, *_):
        pass


@pytest.fixture
def server(directory, monkeypatch):
    (directory / "users").write_text(f"CORP:ann:{PASSWORD}\nCORP:0:zero-pass\nCORP:1:zero-pass\n", encoding="utf-8")
    monkeypatch.setenv("NTLM_USER_FILE", str(directory / "users"))
    monkeypatch.setenv("LM_COMPAT_LEVEL", "5")
    with Server() as server:
        threading.Thread(target=server.serve_forever, args=[0.02]).start()
        yield server
        server.shutdown()


def expected(records):
    return [{"path": f"/{number}", "user": "CORP\\ann"} for number in range(records)]


def test_a_thousand_lookups_with_16_in_flight_take_at_most_1100_exchanges(server):
    together = threading.Barrier(16, timeout=DEADLINE / 2)

    def hold(path):
        if 100 <= int(path[1:]) < 116:
            with contextlib.suppress(threading.BrokenBarrierError):
                together.wait()

    server.before_answer = hold
    assert enrich(server.url, *LOGIN, records=1000).answers() == expected(1000)
    count = server.count()
    print(f"NTLM: {count['exchange']} exchanges")
    assert not together.broken
    assert count["handshake"] == count["connection"]
    assert count["exchange"] <= 1100


def test_a_new_connection_is_logged_in_again(server):
    server.answers_per_connection = 3
    assert enrich(server.url, *LOGIN, "--retries", "0", records=100).answers() == expected(100)
    assert server.count()["handshake"] >= 34


def test_a_post_is_acted_on_once_with_its_whole_body(server):
    padding = "x" * 100_000
    run = enrich(server.url, *LOGIN, "--body", f'{{"n":"${{data}}","padding":"{padding}"}}', records=5)
    assert run.code == 0, run.stderr
    assert [json.loads(body) for body in server.bodies] == [{"n": str(n), "padding": padding} for n in range(5)]


def test_a_connection_is_not_shared_between_users(server):
    run = enrich(server.url, "--auth", "ntlm", "-u", "CORP\\${data}:zero-pass", "-j", "1", records=2)
    assert [answer["user"] for answer in run.answers()] == ["CORP\\0", "CORP\\1"]


def test_a_wrong_password_is_tried_once(server):
    enrich(server.url, "--auth", "ntlm", "-u", f"CORP\\ann:{WRONG_PASSWORD}").assert_failed("401", "password", "-u")
    assert server.count()["refusal"] == 1

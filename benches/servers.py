"""The services that the workloads call, all on loopback: nginx, and small servers for what nginx cannot do."""

import asyncio
import json
import math
import resource
import socket
import subprocess
import threading
import time
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path
from urllib.request import urlopen

from inputs import STRAGGLER_PREFIX, WORK, answer

DELAY = 0.05
STRAGGLER_DELAY = 1.0
LIMIT_RATE = 200
LIMIT_BURST = 20
LIMIT_CONNECTIONS = 4
WORKERS = 100
QUOTA = 100
QUOTA_WINDOW = 4
STALL = 2
# Percent of requests. Every 429 pauses the whole host, so more of them would only make the soak wait.
FAULT_SHARES = {"reset": 1.5, "cut-off": 1.5, "503": 1.5, "stall": 0.49, "429": 0.01}

NGINX_HOME = WORK / "nginx"
CA = NGINX_HOME / "ca.pem"


@dataclass
class Traffic:
    connections: int = 0
    requests: int = 0


@dataclass(frozen=True)
class Nginx:
    origin: str
    second_origin: str
    tls_origin: str

    def counters(self) -> Traffic:
        with urlopen(f"{self.origin}/counters") as response:
            connections, _, requests = map(int, response.read().splitlines()[2].split())
        return Traffic(connections, requests)

    @contextmanager
    def traffic(self) -> Iterator[Traffic]:
        """Holds, once the block ends, what nginx received during it."""
        before, during = self.counters(), Traffic()
        yield during
        after = self.counters()
        # Reading the counters is itself one connection and one request.
        during.connections = after.connections - before.connections - 1
        during.requests = after.requests - before.requests - 1


def free_port() -> int:
    with socket.socket() as probe:
        probe.bind(("127.0.0.1", 0))
        return int(probe.getsockname()[1])


def make_certificates() -> None:
    request = "openssl req -x509 -newkey ec -pkeyopt ec_paramgen_curve:P-256 -nodes -days 2"
    authority = "-subj /CN=bench-ca -keyout ca.key -out ca.pem"
    server = (
        "-subj /CN=127.0.0.1 -keyout server.key -out server.pem -CA ca.pem -CAkey ca.key"
        " -addext subjectAltName=IP:127.0.0.1 -addext basicConstraints=CA:FALSE"
    )
    for options in (authority, server):
        subprocess.run(f"{request} {options}".split(), cwd=NGINX_HOME, check=True, capture_output=True)


@contextmanager
def nginx() -> Iterator[Nginx]:
    NGINX_HOME.mkdir(exist_ok=True)
    make_certificates()
    port, tls_port = free_port(), free_port()
    values = {
        "PORT": port,
        "TLS_PORT": tls_port,
        "ANSWER": answer("$1"),
        "DELAY": DELAY,
        "STALL": STALL,
        "STRAGGLER_PREFIX": STRAGGLER_PREFIX,
        "STRAGGLER_DELAY": STRAGGLER_DELAY,
        "LIMIT_RATE": LIMIT_RATE,
        "LIMIT_BURST": LIMIT_BURST,
        "LIMIT_CONNECTIONS": LIMIT_CONNECTIONS,
        "FAULT_SHARES": " ".join(f"{share}% {fault};" for fault, share in FAULT_SHARES.items()),
    }
    config = Path(__file__).with_name("nginx.conf").read_text()
    for name, value in values.items():
        config = config.replace(f"@{name}@", str(value))
    (NGINX_HOME / "nginx.conf").write_text(config)

    _, most_files = resource.getrlimit(resource.RLIMIT_NOFILE)
    resource.setrlimit(resource.RLIMIT_NOFILE, (most_files, most_files))
    server = Nginx(f"http://127.0.0.1:{port}", f"http://127.0.0.2:{port}", f"https://127.0.0.1:{tls_port}")
    command: list[str | Path] = ["nginx", "-p", NGINX_HOME, "-c", NGINX_HOME / "nginx.conf"]
    # As a daemon would be. In our session the scheduler would give it no more time than any one thread of a client.
    with subprocess.Popen(command, start_new_session=True) as process:
        try:
            while True:
                try:
                    server.counters()
                    break
                except OSError:
                    if process.poll() is not None:
                        raise
                    time.sleep(0.02)
            yield server
        finally:
            process.terminate()


class Metered(ThreadingHTTPServer):
    """`GET /KEY` and a bulk `POST` of keys, under a quota that it announces in headers."""

    request_queue_size = 128

    def __init__(self) -> None:
        super().__init__(("127.0.0.1", 0), MeteredHandler)
        self.origin = f"http://127.0.0.1:{self.server_port}"
        self.lock = threading.Lock()
        self.requests = self.refused = self.remaining = 0
        self.window_end = 0.0

    def spend(self) -> tuple[bool, int, int]:
        """Whether a request is allowed, the quota left after it, and the seconds until that is renewed."""
        with self.lock:
            now = time.monotonic()
            if not self.requests:
                self.window_end = now
            while now >= self.window_end:
                self.window_end += QUOTA_WINDOW
                self.remaining = QUOTA
            allowed = self.remaining > 0
            self.requests += 1
            self.refused += not allowed
            self.remaining -= allowed
            return allowed, self.remaining, min(QUOTA_WINDOW, math.ceil(self.window_end - now))


class MeteredHandler(BaseHTTPRequestHandler):
    protocol_version = "HTTP/1.1"
    disable_nagle_algorithm = True
    server: Metered

    def do_GET(self) -> None:
        self.reply(answer(self.path[1:]))

    def do_POST(self) -> None:
        keys = json.loads(self.rfile.read(int(self.headers["Content-Length"])))
        self.reply(f"[{','.join(map(answer, keys))}]")

    def reply(self, body: str) -> None:
        allowed, remaining, reset = self.server.spend()
        content = body.encode() if allowed else b"{}"
        self.send_response_only(200 if allowed else 429)
        self.send_header("Content-Type", "application/json")
        self.send_header("Content-Length", str(len(content)))
        self.send_header("X-RateLimit-Limit", str(QUOTA))
        self.send_header("X-RateLimit-Remaining", str(remaining))
        self.send_header("X-RateLimit-Reset", str(reset))
        self.end_headers()
        self.wfile.write(content)


@contextmanager
def metered() -> Iterator[Metered]:
    with Metered() as server:
        threading.Thread(target=server.serve_forever, daemon=True).start()
        try:
            yield server
        finally:
            server.shutdown()


@contextmanager
def worker_pool() -> Iterator[str]:
    """The origin of a server whose requests queue for `WORKERS` workers, which each take `DELAY`."""
    loop, workers = asyncio.new_event_loop(), asyncio.Semaphore(WORKERS)

    async def serve(reader: asyncio.StreamReader, writer: asyncio.StreamWriter) -> None:
        with suppress(asyncio.IncompleteReadError, ConnectionError):
            while request := await reader.readuntil(b"\r\n\r\n"):
                async with workers:
                    await asyncio.sleep(DELAY)
                body = answer(request.split()[1][1:].decode())
                head = f"HTTP/1.1 200 OK\r\nContent-Type: application/json\r\nContent-Length: {len(body)}\r\n\r\n"
                writer.write((head + body).encode())
        writer.close()

    server = loop.run_until_complete(asyncio.start_server(serve, "127.0.0.1", 0, backlog=4096))
    threading.Thread(target=loop.run_forever, daemon=True).start()
    try:
        yield f"http://127.0.0.1:{server.sockets[0].getsockname()[1]}"
    finally:
        loop.call_soon_threadsafe(server.close)

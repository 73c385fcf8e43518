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
TOKENS_A_MINUTE, TOKENS_A_REQUEST = 200_000, 500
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

    def spend(self) -> tuple[bool, dict[str, object]]:
        """Whether a request is allowed, and the headers that tell what is left."""
        now = time.monotonic()
        if not self.requests:
            self.window_end = now
        while now >= self.window_end:
            self.window_end += QUOTA_WINDOW
            self.remaining = QUOTA
        allowed = self.remaining > 0
        self.remaining -= allowed
        return allowed, {
            "X-RateLimit-Limit": QUOTA,
            "X-RateLimit-Remaining": self.remaining,
            "X-RateLimit-Reset": min(QUOTA_WINDOW, math.ceil(self.window_end - now)),
        }


class TokenMetered(Metered):
    """The same, under a limit on tokens that it announces as OpenAI does. Its limit on requests is far away."""

    def __init__(self) -> None:
        super().__init__()
        self.tokens = float(TOKENS_A_MINUTE)
        self.counted_at = time.monotonic()

    def spend(self) -> tuple[bool, dict[str, object]]:
        now, a_second = time.monotonic(), TOKENS_A_MINUTE / 60
        self.tokens = min(TOKENS_A_MINUTE, self.tokens + a_second * (now - self.counted_at))
        self.counted_at = now
        allowed = self.tokens >= TOKENS_A_REQUEST
        if allowed:
            self.tokens -= TOKENS_A_REQUEST
        headers: dict[str, object] = {
            "x-ratelimit-limit-requests": 10_000,
            "x-ratelimit-remaining-requests": 9_999,
            "x-ratelimit-reset-requests": "6ms",
            "x-ratelimit-limit-tokens": TOKENS_A_MINUTE,
            "x-ratelimit-remaining-tokens": int(self.tokens),
            "x-ratelimit-reset-tokens": f"{(TOKENS_A_MINUTE - self.tokens) / a_second:.3f}s",
        }
        if not allowed:
            headers["retry-after-ms"] = math.ceil(1000 * (TOKENS_A_REQUEST - self.tokens) / a_second)
        return allowed, headers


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
        with self.server.lock:
            allowed, headers = self.server.spend()
            self.server.requests += 1
            self.server.refused += not allowed
        content = body.encode() if allowed else b"{}"
        self.send_response_only(200 if allowed else 429)
        self.send_header("Content-Type", "application/json")
        self.send_header("Content-Length", str(len(content)))
        for name, value in headers.items():
            self.send_header(name, str(value))
        self.end_headers()
        self.wfile.write(content)


@contextmanager
def metered(kind: type[Metered] = Metered) -> Iterator[Metered]:
    with kind() as server:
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

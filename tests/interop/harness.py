"""Runs the binary, and keeps servers alive for the length of a test."""

import contextlib
import dataclasses
import json
import os
import signal
import socket
import subprocess
import time
from collections.abc import Callable, Iterator, Sequence
from pathlib import Path
from typing import Any

PASSWORD = "p@ss:w/rd-é9"
WRONG_PASSWORD = "not-the-password"
DEADLINE = 120
JOBS = Path(__file__).parents[2] / "examples/jobs"


@dataclasses.dataclass
class Run:
    code: int
    stdout: str
    stderr: str

    def answers(self) -> list[Any]:
        """The output of a run that must have succeeded."""
        assert self.code == 0, self.stderr
        return [json.loads(line) for line in self.stdout.splitlines()]

    def assert_failed(self, *words: str) -> None:
        assert self.code in (1, 3), self.stderr
        for word in words:
            assert word in self.stderr
        assert WRONG_PASSWORD not in self.stdout + self.stderr


def enrich(*args: str | Path, records: int = 1, env: dict[str, str] | None = None) -> Run:
    """Feeds the binary the lines 0, 1, 2..., with none of the caller's proxies or credentials."""
    done = subprocess.run(
        [os.environ["ENRICH"], *args],
        input="".join(f"{number}\n" for number in range(records)),
        env={"PATH": os.environ["PATH"], **(env or {})},
        capture_output=True,
        encoding="utf-8",
        timeout=DEADLINE,
        check=False,
    )
    return Run(done.returncode, done.stdout, done.stderr)


def free_port() -> int:
    with socket.create_server(("127.0.0.1", 0)) as listener:
        return int(listener.getsockname()[1])


def wait_until(what: str, happened: Callable[[], bool]) -> None:
    deadline = time.monotonic() + DEADLINE
    while not happened():
        assert time.monotonic() < deadline, f"gave up waiting for {what}"
        time.sleep(0.02)


@contextlib.contextmanager
def serving(command: Sequence[str | Path], port: int, directory: Path) -> Iterator[None]:
    """Runs a server in a process group of its own, since Apache signals its whole group when it stops."""
    log = directory / "server.log"
    with log.open("w") as output:
        server = subprocess.Popen(
            command, cwd=directory, stdin=subprocess.DEVNULL, stdout=output, stderr=output, start_new_session=True
        )

    def listening() -> bool:
        assert server.poll() is None, f"{command[0]} stopped:\n{log.read_text()}"
        with socket.socket() as probe:
            return probe.connect_ex(("127.0.0.1", port)) == 0

    try:
        wait_until(f"{command[0]} to listen", listening)
        yield
    finally:
        if server.poll() is None:
            server.terminate()
            with contextlib.suppress(subprocess.TimeoutExpired):
                server.wait(10)
        with contextlib.suppress(ProcessLookupError):
            os.killpg(server.pid, signal.SIGKILL)
        server.wait()


def logged(log: Path, mark: str, count: int) -> list[str]:
    """A log's lines, once `count` of them hold `mark`. Servers write a line after they have answered."""

    def lines() -> list[str]:
        return log.read_text().splitlines()

    wait_until(f"{count} lines with {mark!r} in {log.name}", lambda: sum(mark in line for line in lines()) >= count)
    return lines()

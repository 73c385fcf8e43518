"""A long run through a faulty service: is anything lost, and does anything grow?"""

import contextlib
import statistics
import subprocess
import sys
import threading
import time
from collections import Counter
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import IO

from inputs import WORK, address, answer
from measure import Bench, Wrong
from results import COUNT, MIB, PERCENT, SECONDS, TIMES, Figure, Result
from servers import FAULT_SHARES, NGINX_HOME, STALL

RECORDS = 10_000_000
BLOCK = 10_000
KEYS_A_BLOCK = 2_000
# A record fails after five attempts by default, which one key in three million would meet by chance.
OPTIONS = ["-j", "256", "--read-timeout", "500ms", "--retries", "12", "--cache-memory", "16MiB"]


@dataclass(frozen=True)
class Sample:
    mib: float
    open_files: int


def blocks() -> Iterator[list[tuple[int, str]]]:
    """Each record's number and key. A block has keys of its own, and goes through them five times."""
    for block in range(RECORDS // BLOCK):
        keys = [address(block * KEYS_A_BLOCK + offset) for offset in range(KEYS_A_BLOCK)]
        yield list(enumerate(keys * (BLOCK // KEYS_A_BLOCK), block * BLOCK))


def feed(stdin: IO[bytes]) -> None:
    # If enrich stops early, the reader of its output says so.
    with contextlib.suppress(BrokenPipeError), stdin:
        for block in blocks():
            stdin.write("".join(f'{{"seq":{seq},"ip":"{key}"}}\n' for seq, key in block).encode())


def sample(pid: int) -> Sample:
    resident = Path(f"/proc/{pid}/status").read_text().partition("VmRSS:")[2].split()
    # A process that has just ended has no such line.
    return Sample(int(resident[0]) / 1024 if resident else 0, len(list(Path(f"/proc/{pid}/fd").iterdir())))


def follow(stdout: IO[bytes], pid: int) -> list[Sample]:
    """Compares every byte of the output, and samples the process after each block."""
    samples = []
    for block in blocks():
        expected = "".join(f'{{"seq":{seq},"ip":"{key}","geo":{answer(key)}}}\n' for seq, key in block).encode()
        written = stdout.read(len(expected))
        if written != expected:
            pairs = zip([*written.splitlines(keepends=True), b""], expected.splitlines(keepends=True), strict=False)
            came, due = next(pair for pair in pairs if pair[0] != pair[1])
            raise Wrong(f"expected {due!r}, but came {came!r}")
        samples.append(sample(pid))
        if len(samples) % 50 == 0:
            print(f"  {len(samples) * BLOCK:,} records, {samples[-1]}", file=sys.stderr)
    if extra := stdout.read():
        raise Wrong(f"after the last record came {extra[:200]!r}")
    return samples


def growth(values: list[float]) -> float:
    """The last quarter's median against the second's. The first quarter is warm-up."""
    quarter = len(values) // 4
    return statistics.median(values[-quarter:]) / statistics.median(values[quarter : 2 * quarter])


def soak(bench: Bench) -> Result:
    """10,000,000 records, 2,000,000 keys, through a server that spoils 5% of its answers"""
    fault_log, messages = NGINX_HOME / "faults.log", WORK / "soak.stderr"
    fault_log.write_bytes(b"")
    command = [str(bench.binary), bench.nginx.origin + "/faulty/${.ip}", "--set-key", "geo", *OPTIONS]
    began = time.perf_counter()
    with (
        bench.nginx.traffic() as traffic,
        messages.open("wb") as stderr,
        subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE, stderr=stderr) as process,
    ):
        assert process.stdin and process.stdout
        threading.Thread(target=feed, args=[process.stdin], daemon=True).start()
        try:
            samples = follow(process.stdout, process.pid)
        except Wrong as error:
            process.kill()
            raise Wrong(f"{error}; enrich's messages are in {messages}") from None
    seconds = time.perf_counter() - began
    if process.returncode:
        raise Wrong(f"exit {process.returncode}; enrich's messages are in {messages}")

    time.sleep(STALL + 1)  # nginx logs a stall when it ends, and buffers its log
    faults = Counter(fault_log.read_text().split())
    memory, files = [each.mib for each in samples], [float(each.open_files) for each in samples]
    return Result(
        [
            Figure("records right and in order", len(samples) * BLOCK, COUNT, "exactly", RECORDS),
            Figure("time", seconds, SECONDS),
            Figure("requests", traffic.requests, COUNT),
            Figure("answers spoiled", faults.total() / traffic.requests, PERCENT),
            *(Figure(f"of those, {fault}", faults[fault], COUNT) for fault in FAULT_SHARES),
            Figure("most memory", max(memory), MIB),
            Figure("memory, last quarter against second", growth(memory), TIMES, "at most", 1.05),
            Figure("most open files", max(files), COUNT),
            Figure("open files, last quarter against second", growth(files), TIMES, "at most", 1.05),
        ]
    )

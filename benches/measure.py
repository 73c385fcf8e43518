"""Running a command: checking what it writes, and taking its time and memory."""

import hashlib
import os
import shlex
import statistics
import subprocess
import time
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path

from inputs import WORK, Input
from servers import Nginx

OUTPUT = WORK / "output"

Argument = str | Path | int


class Wrong(Exception):
    """A tool failed, or wrote something other than the right output. Its speed then means nothing."""


@dataclass(frozen=True)
class Cost:
    seconds: float
    mib: float


@dataclass(frozen=True)
class Command:
    arguments: Sequence[Argument]
    stdin: Path = Path(os.devnull)
    env: Mapping[str, str] = field(default_factory=dict)
    # Files that each run must start without.
    fresh: Sequence[Path] = ()

    def __str__(self) -> str:
        return f"{shlex.join(map(str, self.arguments))} < {self.stdin}"

    def seconds(self, stdout: Path = Path(os.devnull), under: Sequence[Argument] = ()) -> float:
        for path in self.fresh:
            path.unlink(missing_ok=True)
        arguments = [str(argument) for argument in (*under, *self.arguments)]
        env = {**os.environ, **self.env}
        with self.stdin.open("rb") as source, stdout.open("wb") as sink:
            began = time.perf_counter()
            done = subprocess.run(arguments, stdin=source, stdout=sink, stderr=subprocess.PIPE, env=env, check=False)
            seconds = time.perf_counter() - began
        if done.returncode:
            raise Wrong(f"exit {done.returncode} from {self}\n{done.stderr[-2000:].decode(errors='replace')}")
        return seconds

    def cost(self, stdout: Path = Path(os.devnull)) -> Cost:
        # A child's own peak would count the memory of this process, which it is forked from.
        peak = WORK / "peak"
        seconds = self.seconds(stdout, under=["time", "-f%M", "-o", peak])
        return Cost(seconds, int(peak.read_text()) / 1024)

    def check(self, expected: str, written: Path = OUTPUT) -> Cost:
        """Runs once, and compares the digest of stdout, or of the file that the command writes."""
        cost = self.cost(OUTPUT)
        with written.open("rb") as output:
            if hashlib.file_digest(output, "sha256").hexdigest() != expected:
                raise Wrong(f"wrong output, kept in {written}, from {self}")
        # Or the kernel would write it to disk during a later run.
        written.unlink()
        return cost


@dataclass(frozen=True)
class Bench:
    """What every workload is given."""

    binary: Path
    nginx: Nginx
    runs: int
    with_peers: bool

    def lookup(self, base: str, source: Input, *options: Argument, fresh: Sequence[Path] = ()) -> Command:
        """The main job: look up each record's `ip` under `base`, and set the answer at `geo`."""
        return Command([self.binary, base + "${.ip}", "--set-key", "geo", *options], source.path, fresh=fresh)

    def medians(self, *commands: Command) -> list[Cost]:
        """The commands take turns, so that a change in the machine's load falls on all alike."""
        rounds = [[command.cost() for command in commands] for _ in range(self.runs)]
        return [
            Cost(statistics.median(cost.seconds for cost in costs), statistics.median(cost.mib for cost in costs))
            for costs in zip(*rounds, strict=True)
        ]


def start_to_exit(*commands: Command) -> list[float]:
    """Median milliseconds of commands that are too short to time in a few runs."""
    rounds = [[command.seconds() for command in commands] for _ in range(200)]
    return [1000 * statistics.median(times) for times in zip(*rounds, strict=True)]

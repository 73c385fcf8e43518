"""What the cache file and the checkpoint cost, and what they save."""

from pathlib import Path

import inputs
from inputs import WORK, Input
from measure import Argument, Bench, Command, start_to_exit
from results import COUNT, MIB, TIMES, Figure, Result

BYTES_AN_ANSWER = "bytes in the file for each answer"
WARM_RATE = "records a second, warm"


class CacheFile:
    """A cache file that starts out absent."""

    def __init__(self, bench: Bench, name: str) -> None:
        self.bench = bench
        self.files = [WORK / f"{name}.db{suffix}" for suffix in ("", "-wal", "-shm")]
        self.remove()

    def lookup(self, source: Input, *options: Argument, fresh: bool = False) -> Command:
        base = f"{self.bench.nginx.origin}/ip/"
        cached: list[Argument] = ["-j", 64, "--cache", self.files[0], "--cache-ttl", "1d"]
        return self.bench.lookup(base, source, *cached, *options, fresh=self.files if fresh else ())

    def size(self) -> int:
        return sum(path.stat().st_size for path in self.files if path.exists())

    def remove(self) -> None:
        for path in self.files:
            path.unlink(missing_ok=True)


def cache(bench: Bench) -> Result:
    """`unique` with `--cache`, filling the file and then reading it"""
    source, file = inputs.unique(), CacheFile(bench, "cache")
    without = bench.lookup(f"{bench.nginx.origin}/ip/", source, "-j", 64)
    filling, warm = file.lookup(source, fresh=True), file.lookup(source)
    filling.check(source.expected)
    with bench.nginx.traffic() as traffic:
        warm.check(source.expected)
    plain, filled, reread = (cost.seconds for cost in bench.medians(without, filling, warm))
    return Result(
        [
            Figure("filling: time against no cache", filled / plain, TIMES, "at most", 1.35),
            Figure("warm: speed against no cache", plain / reread, TIMES, "at least", 3),
            Figure("warm: requests", traffic.requests, COUNT, "exactly", 0),
        ]
    )


def cache_of_a_million(bench: Bench) -> Result:
    """a cache file of 1,000,000 answers"""
    million, one = inputs.keys(1_000_000), inputs.keys(1)
    full, empty, bounded = (CacheFile(bench, name) for name in ("full", "empty", "bounded"))
    filling = full.lookup(million).check(million.expected)
    in_memory = bench.lookup(f"{bench.nginx.origin}/ip/", million, "-j", 64).cost()
    warm = full.lookup(million, "--offline").check(million.expected)
    # Both then answer the one record from the file, so only its size differs.
    empty.lookup(one).check(one.expected)
    full_ms, empty_ms = start_to_exit(full.lookup(one), empty.lookup(one))
    bounded.lookup(million, "--cache-size", "64MiB").check(million.expected)
    figures = [
        Figure("one record: time against a file of one answer", full_ms / empty_ms, TIMES, "at most", 1.05),
        Figure("size under `--cache-size 64MiB`", bounded.size() / 2**20, "{:.1f} MiB", "at most", 64),
        Figure(BYTES_AN_ANSWER, full.size() / million.records, COUNT),
        Figure("records a second, filling", million.records / filling.seconds, COUNT),
        Figure(WARM_RATE, million.records / warm.seconds, COUNT),
        Figure("peak memory, filling", filling.mib, MIB),
        Figure("peak memory with no cache file, against `--cache-memory`", in_memory.mib / 256, TIMES, "at most", 1.15),
    ]
    for file in (full, empty, bounded):
        file.remove()
    return Result(figures)


def resume(bench: Bench) -> Result:
    """`repeats` with `-o`, with and without `--resume`"""
    source, output = inputs.repeats(), WORK / "resumed.jsonl"

    def to_file(*options: str) -> Command:
        base, fresh = f"{bench.nginx.origin}/ip/", [output, Path(f"{output}.checkpoint")]
        return bench.lookup(base, source, "-j", 64, "-o", output, *options, source.path, fresh=fresh)

    plain, resumable = bench.medians(to_file(), to_file("--resume"))
    to_file("--resume").check(source.expected, output)
    return Result([Figure("time against no checkpoint", resumable.seconds / plain.seconds, TIMES, "at most", 1.10)])


def once_of_a_million(bench: Bench) -> Result:
    """`--once` with 1,000,000 keys in the cache file"""
    million = inputs.keys(1_000_000)
    full, empty = (CacheFile(bench, name) for name in ("full", "empty"))

    def send(file: CacheFile, source: Path, *options: Argument) -> Command:
        url = f"{bench.nginx.origin}/ip/${{.ip}}"
        return Command([bench.binary, url, "--cache", file.files[0], "--select", ".", *options], source)

    with bench.nginx.traffic() as first:
        filling = send(full, million.path, "--once", ".ip", "-j", 64).cost()
    with bench.nginx.traffic() as second:
        skipping = send(full, million.path, "--once", ".ip", "-j", 64).cost()
    size = full.size()
    # The time makes the key new in each run, so that each run sends its record and stores a key.
    full_ms, empty_ms = start_to_exit(
        *(send(file, inputs.keys(1).path, "--once", "[.ip, now]") for file in (full, empty))
    )
    for file in (full, empty):
        file.remove()
    return Result(
        [
            Figure("one record: time against a file with none of them", full_ms / empty_ms, TIMES, "at most", 2),
            Figure("requests in two runs", first.requests + second.requests, COUNT, "exactly", million.records),
            Figure("records a second, sending", million.records / filling.seconds, COUNT),
            Figure("records a second, skipping", million.records / skipping.seconds, COUNT),
            Figure("bytes in the file for each key", size / million.records, COUNT),
        ]
    )

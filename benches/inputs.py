"""The benchmark's input files, and the output that each must give."""

import csv
import gzip
import hashlib
import json
import os
import random
from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass
from functools import cached_property
from itertools import islice
from pathlib import Path

ROOT = Path(__file__).resolve().parent.parent
WORK = ROOT / "target" / "bench"
# Reserved, so that no address of the real log has it.
STRAGGLER_PREFIX = "240"

Record = dict[str, object]


class Unavailable(Exception):
    """A workload needs something that this machine lacks."""


def answer(key: str) -> str:
    """What the lookup service says about a key."""
    return (
        f'{{"ip":"{key}","city":"Mountain View","region":"California","country":"US","loc":"37.4056,-122.0775",'
        '"org":"AS64496 Example Networks","postal":"94043","timezone":"America/Los_Angeles"}'
    )


def address(key: int, prefix: str = "10") -> str:
    return f"{prefix}.{key >> 16}.{key >> 8 & 255}.{key & 255}"


def digest(chunks: Iterable[bytes]) -> str:
    state = hashlib.sha256()
    for chunk in chunks:
        state.update(chunk)
    return state.hexdigest()


def compact(record: Record) -> str:
    return json.dumps(record, separators=(",", ":"), ensure_ascii=False)


@dataclass(frozen=True)
class Input:
    """A JSON Lines file whose records have an `ip`."""

    path: Path
    records: int

    def enriched(self, targets: Iterable[str] = ("geo",)) -> Iterator[bytes]:
        """The lines that a right run writes, worked out without any of the tools that are measured."""
        with self.path.open() as lines:
            for line in lines:
                found = answer(line.partition('"ip":"')[2].partition('"')[0])
                members = "".join(f',"{target}":{found}' for target in targets)
                yield f"{line[:-2]}{members}}}\n".encode()

    @cached_property
    def expected(self) -> str:
        return digest(self.enriched())

    def head(self, records: int) -> "Input":
        path = WORK / "head.jsonl"
        with self.path.open("rb") as lines:
            path.write_bytes(b"".join(islice(lines, records)))
        return Input(path, min(records, self.records))


def written(name: str, count: int, records: Callable[[], Iterable[Record | str]]) -> Input:
    """Writes the file, unless it is newer than this module. A string is a text line."""
    path = WORK / f"{name}.jsonl"
    if not path.exists() or path.stat().st_mtime < Path(__file__).stat().st_mtime:
        partial = path.with_suffix(".partial")
        with partial.open("w") as out:
            out.writelines((record if isinstance(record, str) else compact(record)) + "\n" for record in records())
        partial.rename(path)
    return Input(path, count)


def events(count: int, distinct: int, stragglers: int = 0) -> Input:
    """Access-log events of about 290 bytes. Every key comes once before any comes again."""

    def records() -> Iterator[Record]:
        rng = random.Random(1)
        slow = set(rng.sample(range(distinct), stragglers))
        for seq in range(count):
            key = seq if seq < distinct else rng.randrange(distinct)
            yield {
                "seq": seq,
                "ts": f"2025-01-01T{seq // 3600 % 24:02}:{seq // 60 % 60:02}:{seq % 60:02}Z",
                "ip": address(key, STRAGGLER_PREFIX) if key in slow else address(key),
                "method": "GET",
                "path": f"/api/v1/items/{rng.randrange(10**6)}",
                "status": 200,
                "bytes": rng.randrange(10**5),
                "duration": rng.randrange(1, 1000) / 1000,
                "referer": "https://example.com/catalog",
                "user_agent": "Mozilla/5.0 (X11; Linux x86_64) AppleWebKit/537.36 Chrome/126.0 Safari/537.36",
            }

    return written(f"events-{count}-{distinct}-{stragglers}", count, records)


def unique() -> Input:
    return events(50_000, 50_000)


def repeats() -> Input:
    return events(1_000_000, 1_000)


def derived(name: str, source: Input, change: Callable[[Record], Record | str]) -> Input:
    def records() -> Iterator[Record | str]:
        with source.path.open() as lines:
            yield from (change(json.loads(line)) for line in lines)

    return written(name, source.records, records)


def pairs() -> Input:
    """`repeats`, with a list of two of its keys added to each record."""
    rng = random.Random(2)
    return derived("pairs", repeats(), lambda event: event | {"ips": [event["ip"], address(rng.randrange(1_000))]})


def text_log() -> Input:
    """`repeats` as lines in Apache's combined format."""
    layout = '{ip} - - [{ts}] "{method} {path} HTTP/1.1" {status} {bytes} "{referer}" "{user_agent}"'
    return derived("text-log", repeats(), layout.format_map)


def table() -> Input:
    """`repeats` as CSV."""
    source, path = repeats(), WORK / "repeats.csv"
    if not path.exists() or path.stat().st_mtime < source.path.stat().st_mtime:
        with source.path.open() as lines, path.open("w", newline="") as out:
            rows = csv.writer(out, lineterminator="\n")
            for number, record in enumerate(map(json.loads, lines)):
                rows.writerows([record, record.values()] if number == 0 else [record.values()])
    return Input(path, source.records)


def keys(count: int) -> Input:
    """Records that hold only a key, each a different one."""
    return written(f"keys-{count}", count, lambda: ({"ip": address(key)} for key in range(count)))


def public(name: str) -> Path:
    path = Path(os.environ.get("ENRICH_TEST_DATA", ROOT.parent / "shared" / "data")) / name
    if not path.exists():
        raise Unavailable(f"set ENRICH_TEST_DATA to a folder that holds {name}")
    return path.resolve()


def access_log() -> Path:
    return public("apache-access.log.gz")


def access_log_records() -> Input:
    """The access log as `--match '^(?<ip>\\S+)'` reads it."""
    with gzip.open(access_log(), "rt") as log:
        lines = log.read().splitlines()
    return written("access-log", len(lines), lambda: ({"data": line, "ip": line.split()[0]} for line in lines))

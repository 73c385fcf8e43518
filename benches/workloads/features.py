"""Each feature by flag and by config, on a small input and a large one that nothing was tuned to."""

import gzip
import hashlib
import json
from collections.abc import Iterator
from dataclasses import dataclass, field
from itertools import cycle, islice
from pathlib import Path

import inputs
from inputs import WORK, Input, Record
from measure import OUTPUT, Argument, Bench, Command, Wrong
from results import COUNT, MILLISECONDS, TIMES, Figure, Result

SMALL = 100
RATE, CONFIG, START = "records a second", "time by config against by flag", f"{SMALL} records"


@dataclass(frozen=True)
class Job:
    source: Input
    path: str
    # The step's options, by their names in a config.
    options: dict[str, str]
    flags: list[Argument] = field(default_factory=list)
    is_array: bool = False
    is_piped: bool = False


def requests(count: int) -> Input:
    """The real access log over and over, as JSON."""

    def records() -> Iterator[Record]:
        with gzip.open(inputs.access_log(), "rt") as log:
            lines = log.read().splitlines()
        for number, line in enumerate(islice(cycle(lines), count)):
            words = line.split()
            yield {
                "id": number,
                "ip": words[0],
                "time": words[3][1:],
                "path": words[6],
                "status": words[8],
                "line": line,
            }

    return inputs.written(f"requests-{count}", count, records)


def statuses() -> Input:
    with gzip.open(inputs.public("nginx-status.jsonl.gz"), "rt") as file:
        lines = file.read().splitlines()
    return inputs.written("statuses", 40_000, lambda: islice(cycle(lines), 40_000))


def jobs() -> dict[str, Job]:
    many, few, by_address = requests(300_000), requests(30_000), "/ip/${.ip}"
    whole: dict[str, str] = {"set": "geo=@body"}
    cache: list[Argument] = ["--cache", WORK / "features.db", "--cache-ttl", "1d"]
    batch: dict[str, str] = {"batch": "100", "batch_item": "${.id}", "batch_match": "position"}
    return {
        "plain": Job(many, by_address, whole),
        "5.5 KB records": Job(statuses(), "/ip/${.address}", whole),
        "one array": Job(many, by_address, whole, is_array=True),
        "a pipe at both ends": Job(many, by_address, whole, is_piped=True),
        "`--log`": Job(many, by_address, whole, ["--log", WORK / "features.log"]),
        "XPath": Job(many, "/xml/${.ip}", {"set": "city=xpath:place/city"}),
        "jq in the URL": Job(many, '/ip/${.ip | split(".")[0]}', whole),
        "`--split` of one item": Job(many, by_address, {"split": "[.]", "set": "city=.city"}),
        "`--batch 100`, all keys different": Job(many, "/bulk?ids=${batch}", whole | batch),
        "a warm cache, all keys different": Job(few, "/ip/${.id}", whole, cache),
        "POSTs": Job(few, by_address, whole | {"body_key": "."}),
    }


def commands(bench: Bench, job: Job, source: Input) -> list[Command]:
    """By flag, and by config."""
    url, path, config = bench.nginx.origin + job.path, source.path, WORK / "feature.json"
    config.write_text(json.dumps([{"type": "http", "settings": {"options": {"url": url, **job.options}}}]))
    flags = [f"--{name.replace('_', '-')}={value}" for name, value in job.options.items()]
    if job.is_array:
        path = Path(f"{path}.array")
        path.write_text(f"[{','.join(source.path.read_text().splitlines())}]")
    shell: list[Argument] = ["bash", "-o", "pipefail", "-c", 'cat | "$@" | cat', "-"] if job.is_piped else []
    forms: list[list[Argument]] = [[url, *flags], ["--config", config]]
    return [Command([*shell, bench.binary, *form, "-j", 64, *job.flags], path) for form in forms]


def features(bench: Bench) -> Result:
    """each feature on a real access log as JSON, with 1,753 keys; `-j 64`"""
    figures = []
    for name, job in jobs().items():
        by_flag, by_config = commands(bench, job, job.source)
        by_flag.seconds(OUTPUT)
        written = OUTPUT.read_bytes()
        if written.count(b"\n") != job.source.records:
            raise Wrong(f"records are missing in {OUTPUT}, from {by_flag}")
        by_config.check(hashlib.sha256(written).hexdigest())
        flag, config = bench.medians(by_flag, by_config)
        small = commands(bench, job, job.source.head(SMALL))[0]
        figures += [
            Figure(f"{name}: {RATE}", job.source.records / flag.seconds, COUNT),
            Figure(f"{name}: {CONFIG}", config.seconds / flag.seconds, TIMES),
            Figure(f"{name}: {START}", 1000 * sorted(small.seconds() for _ in range(9))[4], MILLISECONDS),
        ]
    for path in WORK.glob("features.*"):
        path.unlink()
    return Result(figures)

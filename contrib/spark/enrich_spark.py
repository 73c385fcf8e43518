"""Runs enrich on Apache Spark: records are partitioned by their lookup key, and each partition is piped through it.

Failed records land in DIR/failed and the rest in DIR/enriched, in no particular order.
Exits as enrich does: 0, 1 if some records failed, 2 for a wrong command, 3 if the job stopped.
"""

import argparse
import json
import os
import re
import subprocess
import sys
import tempfile
import threading
import zlib
from collections import Counter
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from pyspark import RDD, Accumulator, AccumulatorParam, SparkFiles
from pyspark.sql import SparkSession
from pyspark.sql.functions import col

ENRICHED, FAILED = "enriched", "failed"
COUNTS = ("records", "enriched", "skipped", "failed", "requests")

ON_AN_EXECUTOR = "it would leave its file on an executor"
REFUSED_OPTIONS = {
    ("--rate",): "give it before `--`, so that it is divided among the partitions",
    ("--output", "-o"): "the output goes to --output DIR, before `--`",
    ("--failed",): "failed records go to DIR/failed",
    ("--unmatched",): ON_AN_EXECUTOR,
    ("--save",): ON_AN_EXECUTOR,
    ("--stats",): ON_AN_EXECUTOR,
    ("--log",): ON_AN_EXECUTOR,
    ("--resume",): "Spark runs a failed task again",
    ("--changed-only",): "a task that runs twice would leave its changes out the second time",
    ("--dry-run", "--estimate"): "try that with enrich itself",
    ("--limit", "--max-requests", "--budget"): "each partition would get the whole amount",
    ("--split",): "the launcher checks that each record comes back once",
}
# In a header, a query parameter or a URL: a name that speaks of a secret, and a value that is no placeholder.
WRITTEN_OUT_SECRET = re.compile(
    r"(?:^|[?&])[\w-]*(?:key|token|secret|password|auth|authorization|cookie)[:=](?![^&]*\$\{)|//[^/@:]*:[^/@$]+@",
    re.IGNORECASE,
)


class Refusal(Exception):
    """The command is wrong, and nothing has been sent."""


class FirstStop(AccumulatorParam[str]):
    """Carries to the driver why enrich stopped. A task that raised would be run again, with the same wrong key."""

    def zero(self, value: str) -> str:
        return ""

    def addInPlace(self, value1: str, value2: str) -> str:
        return value1 or value2


@dataclass(frozen=True)
class Rate:
    count: int
    per: str


def rate(text: str) -> Rate:
    parts = re.fullmatch(r"([1-9]\d*)/([smhd]|[1-9]\d*[smhd])", text)
    if not parts:
        raise argparse.ArgumentTypeError(f"{text!r} is not a rate such as 100/s, 600/m, 50000/d or 100/10s")
    return Rate(int(parts[1]), parts[2])


def parse_arguments(argv: list[str]) -> tuple[argparse.Namespace, list[str]]:
    parser = argparse.ArgumentParser(
        usage="spark-submit %(prog)s --binary PATH --input IN --output DIR --partition-by FIELD"
        " [--partitions N] [--rate R] -- ENRICH_ARGS...",
        description=__doc__,
    )
    add = parser.add_argument
    add("--binary", required=True, type=Path, metavar="PATH", help="enrich, built for the driver and the executors")
    add("--input", required=True, metavar="IN", help="a file, folder or glob of JSON Lines, or of text with --match")
    add("--output", required=True, metavar="DIR", help="a folder that does not exist yet")
    add("--partition-by", required=True, metavar="FIELD", help="the lookup key: a dotted path, or a group of --match")
    add("--partitions", type=int, metavar="N", help="default: one for each core")
    add("--rate", type=rate, action="append", default=[], metavar="R", help="a ceiling for the whole cluster")
    split = argv.index("--") if "--" in argv else len(argv)
    options, enrich_arguments = parser.parse_args(argv[:split]), argv[split + 1 :]
    if not enrich_arguments:
        parser.error("enrich's own arguments go after `--`")
    if options.partitions is not None and options.partitions < 1:
        parser.error("--partitions must be at least 1")
    return options, enrich_arguments


def values_of(arguments: list[str], *names: str) -> list[str]:
    """What follows each use of an option of enrich, as `--name VALUE`, `--name=VALUE` or `-nVALUE`."""
    values = []
    for argument, following in zip(arguments, [*arguments[1:], ""], strict=True):
        for name in names:
            joined = f"{name}=" if name.startswith("--") else name
            if argument == name:
                values.append(following)
            elif argument.startswith(joined):
                values.append(argument.removeprefix(joined))
    return values


def check_arguments(arguments: list[str]) -> None:
    for names, reason in REFUSED_OPTIONS.items():
        if values_of(arguments, *names):
            raise Refusal(f"{names[0]} cannot be one of enrich's arguments here: {reason}")
    credentials = values_of(arguments, "-u", "--user", "--bearer", "--oauth2-client")
    urls = [argument for argument in arguments if "://" in argument]
    carriers = urls + values_of(arguments, "-H", "--header", "--query")
    if any("${" not in value for value in credentials) or any(map(WRITTEN_OUT_SECRET.search, carriers)):
        raise Refusal("a secret is written out, and would be on every executor's command line: use ${SECRETS_ENV:NAME}")


def secrets_named_in(texts: Iterable[str]) -> dict[str, str]:
    names = {name for text in texts for name in re.findall(r"\$\{SECRETS_ENV:([^}|]+)", text)}
    return {name: os.environ[name] for name in names if name in os.environ}


def divide(rates: list[Rate], asked: int | None, cores: int) -> tuple[int, list[str]]:
    """The number of partitions, and the options that give each its share. All may be running in one window."""
    counts = [each.count for each in rates]
    partitions = asked or min([cores, *counts])
    if counts and partitions > min(counts):
        raise Refusal(f"--rate cannot be divided among {partitions} partitions: use at most {min(counts)}")
    return partitions, [f"--rate={each.count // partitions}/{each.per}" for each in rates]


class Key:
    """Finds a record's lookup key. A key that is missed costs a repeated request, never a wrong answer."""

    def __init__(self, path: str, match: str | None) -> None:
        dotted = re.sub(r"\[(\d+)\]", r".\1", path).replace('"', "").replace("\\.", ".")
        self.steps = dotted.removeprefix("$").removeprefix(".").split(".")
        try:
            self.match = re.compile(re.sub(r"\(\?<(?=\w)", "(?P<", match)) if match else None
        except re.error as error:
            raise Refusal(f"Python must read --match too, to partition the lines, and cannot: {error}") from None

    def of(self, line: bytes) -> str | None:
        text = line.decode(errors="replace").removesuffix("\r")
        if self.match:
            groups = self.match.search(text)
            return self.within({"data": text, **(groups.groupdict() if groups else {})}, self.steps)
        try:
            # 42 and "42" make the same URL.
            return self.within(json.loads(text, parse_int=str, parse_float=str), self.steps)
        except (ValueError, RecursionError):
            return None

    def within(self, value: object, steps: list[str]) -> str | None:
        if not steps:
            return None if value is None else str(value)
        if isinstance(value, list):
            value = {str(index): element for index, element in enumerate(value)}
        if isinstance(value, dict):
            # Nested first, then members whose names hold dots.
            for length in range(1, len(steps) + 1):
                if (key := self.within(value.get(".".join(steps[:length])), steps[length:])) is not None:
                    return key
        return None

    def hash_of(self, line: bytes) -> int:
        """Lines with no key are spread by their own bytes, rather than gathered in one partition."""
        key = self.of(line)
        return zlib.crc32(line if key is None else key.encode(errors="replace"))

    def is_record(self, line: bytes) -> bool:
        """At the head of a partition, a stray `{` or `[` would make enrich read the lines after it as one value."""
        return bool(self.match or re.match(rb"\s*\{\s*\S", line))


@dataclass(frozen=True)
class Enrich:
    """The shipped binary. Secrets travel inside the task, which Spark does not log, unlike its settings."""

    name: str
    arguments: list[str]
    secrets: dict[str, str] = field(repr=False)

    def start(self, *options: str, **streams: Any) -> "subprocess.Popen[bytes]":
        """Runs among the shipped files, so that those of `spark-submit --files` are found by their names."""
        command = [SparkFiles.get(self.name), "--lookups-only", *options, *self.arguments]
        env = {**os.environ, **self.secrets}
        return subprocess.Popen(command, cwd=SparkFiles.getRootDirectory(), env=env, stdout=subprocess.PIPE, **streams)

    def check(self) -> None:
        process = self.start("--dry-run", stdin=subprocess.DEVNULL, stderr=subprocess.PIPE)
        requests, complaint = process.communicate()
        if process.returncode:
            raise Refusal(complaint.decode(errors="replace").strip())
        if requests:
            raise Refusal("enrich's arguments name an input of their own; the records come from --input")

    def pipe(
        self, lines: Iterable[bytes], key: Key, counts: dict[str, Accumulator[int]], stop: Accumulator[str]
    ) -> Iterator[tuple[str, bytes]]:
        """One partition's records, each with its outcome.

        `RDD.pipe` will not do: it breaks on bytes that are not UTF-8, and either ignores the exit code
        or takes 1, which only means that some records failed, for a crash.
        """
        with tempfile.TemporaryDirectory(dir=SparkFiles.getRootDirectory()) as scratch:
            records, failed, stats, messages = (Path(scratch, name) for name in ("in", "failed", "stats", "stderr"))
            given = strays = written = 0
            with records.open("wb") as spool:
                for line in lines:
                    if key.is_record(line):
                        given += 1
                        spool.write(line + b"\n")
                    else:
                        strays += 1
                        yield FAILED, line

            failed.touch()
            with (
                records.open("rb") as stdin,
                messages.open("wb") as stderr,
                self.start(f"--failed={failed}", f"--stats={stats}", stdin=stdin, stderr=stderr) as process,
            ):
                assert process.stdout
                try:
                    for line in process.stdout:
                        written += 1
                        yield ENRICHED, line.removesuffix(b"\n")
                except GeneratorExit:
                    process.kill()
                    raise
            said = messages.read_text(errors="replace")
            sys.stderr.write(said)
            if process.returncode in (2, 3):
                stop.add(f"enrich stopped with exit {process.returncode}: {said[-2000:]}")
                return
            if process.returncode not in (0, 1):
                raise RuntimeError(f"enrich stopped with exit {process.returncode}: {said[-2000:]}")

            with failed.open("rb") as failures:
                for line in failures:
                    written += 1
                    yield FAILED, line.removesuffix(b"\n")
            if written < given:
                raise RuntimeError(f"enrich wrote {written} of {given} records; a `route` step cannot be used here")
            totals = Counter({name: json.loads(stats.read_text())[name] for name in COUNTS})
            totals.update(records=strays, failed=strays)
            for name, total in totals.items():
                counts[name].add(total)


def refuse_hidden_files(spark: SparkSession, source: str) -> None:
    """Spark leaves out what starts with `_` or `.`. Only its own markers and checksums may be left out."""
    jvm: Any = spark.sparkContext._jvm
    pattern = jvm.org.apache.hadoop.fs.Path(source)
    files = pattern.getFileSystem(spark.sparkContext._jsc.hadoopConfiguration())
    entries = [(entry, entry.isDirectory()) for entry in files.globStatus(pattern) or []]
    while entries:
        entry, is_named = entries.pop()
        name = entry.getPath().getName()
        if name == "_SUCCESS" or (name.startswith(".") and name.endswith(".crc")):
            continue
        if name.startswith(("_", ".")) and not is_named:
            raise Refusal(f"Spark would leave out {entry.getPath().toString()}, because of its name: rename or move it")
        if entry.isDirectory():
            entries += [(inner, False) for inner in files.listStatus(entry.getPath())]


def read_lines(spark: SparkSession, source: str) -> "RDD[bytes]":
    """As bytes: `textFile` would replace those that are not UTF-8, and break lines at a lone CR."""
    refuse_hidden_files(spark, source)
    rows = spark.read.text(source, lineSep="\n", recursiveFileLookup=True).select(col("value").cast("binary"))
    return rows.rdd.map(lambda row: bytes(row[0])).filter(lambda line: bool(line.strip()))


@contextmanager
def cancelled_by(stop: Accumulator[str], spark: SparkSession) -> Iterator[None]:
    """Once a task reports a stop, ends the others, and raises its reason."""
    is_over = threading.Event()

    def watch() -> None:
        while not is_over.wait(0.1):
            if stop.value:
                spark.sparkContext.cancelAllJobs()

    watcher = threading.Thread(target=watch)
    watcher.start()
    try:
        yield
    finally:
        is_over.set()
        watcher.join()
        if stop.value:
            raise RuntimeError(stop.value)


class Output:
    """The output folder, on any file system that Hadoop knows."""

    def __init__(self, spark: SparkSession, folder: str) -> None:
        jvm: Any = spark.sparkContext._jvm
        self.spark, self.folder, self.path = spark, folder, jvm.org.apache.hadoop.fs.Path
        self.files = self.path(folder).getFileSystem(spark.sparkContext._jsc.hadoopConfiguration())
        if self.files.exists(self.path(folder)):
            raise Refusal(f"{folder} exists already")

    def write(self, outcomes: "RDD[tuple[str, bytes]]", stop: Accumulator[str]) -> None:
        """In one action: a second would ask again, and might come to another outcome for a record."""
        staging = f"{self.folder}/_staging"
        table = self.spark.createDataFrame(outcomes, "outcome string, line binary", verifySchema=False)
        with cancelled_by(stop, self.spark):
            table.select("outcome", col("line").cast("string")).write.partitionBy("outcome").text(staging)
        for outcome in (ENRICHED, FAILED):
            staged = self.path(staging, f"outcome={outcome}")
            self.files.mkdirs(staged)
            if not self.files.rename(staged, self.path(self.folder, outcome)):
                raise RuntimeError(f"cannot move {staged} into {self.folder}")
        self.files.delete(self.path(staging), True)
        self.files.createNewFile(self.path(self.folder, "_SUCCESS"))


def check_job_file(name: str, text: str) -> None:
    """Refuses at the top of a job file what is refused on the command line."""
    try:
        job = json.loads(text)
        top = list(job) if isinstance(job, dict) else []
    except ValueError:
        top = re.findall(r"""^["']?(\w+)["']?\s*:""", text, re.MULTILINE)
    for names, reason in {**REFUSED_OPTIONS, ("--input",): "the records come from Spark"}.items():
        for member in top:
            if "--" + member.replace("_", "-") in names:
                raise Refusal(f"`{member}` cannot be at the top of {name} here: {reason}")


def ship(spark: SparkSession, binary: Path, arguments: list[str], has_rate: bool) -> tuple[str, dict[str, str]]:
    """Sends the binary to the executors. Gives its name there, and the secrets that it will need."""
    if not (binary.is_file() and os.access(binary, os.X_OK)):
        raise Refusal(f"--binary {binary} is not a program")
    spark.sparkContext.addFile(str(binary.resolve()))
    configs = []
    for name in values_of(arguments, "--config"):
        config = Path(SparkFiles.getRootDirectory(), name)
        if not config.is_file():
            raise Refusal(f"ship {name} with `spark-submit --files`, and give --config its bare name")
        configs.append(config.read_text(errors="replace").removeprefix("\ufeff"))
        check_job_file(name, configs[-1])
        if not has_rate and re.search(r"\brate[\"']?\s*:(?!\s*null)", configs[-1]):
            raise Refusal(f"the rate in {name} would hold for each partition: give the cluster's as --rate")
    return binary.resolve().name, secrets_named_in(arguments + configs)


def run(spark: SparkSession, options: argparse.Namespace, arguments: list[str], key: Key) -> int:
    output = Output(spark, options.output)
    name, secrets = ship(spark, options.binary, arguments, bool(options.rate))
    Enrich(name, arguments, secrets).check()

    lines = read_lines(spark, options.input)
    if lines.filter(lambda line: key.of(line) is not None).isEmpty() and not lines.isEmpty():
        raise Refusal(
            f"no line of {options.input} has {options.partition_by}:"
            " the input must be UTF-8, and either JSON Lines or text that --match reads"
        )
    # Asked only now, when executors have had to come up.
    partitions, shares = divide(options.rate, options.partitions, spark.sparkContext.defaultParallelism)
    enrich = Enrich(name, shares + arguments, secrets)

    counts = {name: spark.sparkContext.accumulator(0) for name in COUNTS}
    by_key = lines.keyBy(key.hash_of).partitionBy(partitions, int).values()
    stop = spark.sparkContext.accumulator("", FirstStop())
    output.write(by_key.mapPartitions(lambda partition: enrich.pipe(partition, key, counts, stop)), stop)

    totals = {name: count.value for name, count in counts.items()}
    say(", ".join(f"{total} {name}" for name, total in totals.items()))
    if 0 < totals["records"] == totals["skipped"]:
        say("every record was skipped: do the records have the fields that the request names?")
        return 1
    return 1 if totals["failed"] else 0


def say(message: str) -> None:
    print(f"enrich_spark: {message}", file=sys.stderr)


def main() -> int:
    options, arguments = parse_arguments(sys.argv[1:])
    try:
        check_arguments(arguments)
        key = Key(options.partition_by, next(iter(values_of(arguments, "--match")), None))
        if options.partitions:
            divide(options.rate, options.partitions, cores=1)
        # A speculative copy of a task would ask for its keys again, and overrun the rate.
        with SparkSession.builder.appName("enrich").config("spark.speculation", "false").getOrCreate() as spark:
            return run(spark, options, arguments, key)
    except Refusal as reason:
        say(str(reason))
        return 2
    except Exception as error:
        say(f"the job stopped: {error}")
        return 3


if __name__ == "__main__":
    sys.exit(main())

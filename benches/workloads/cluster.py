"""What it costs to run the job through Spark."""

import shutil
import sys
from collections.abc import Iterable

import inputs
from inputs import ROOT, WORK, Input
from measure import Argument, Bench, Command, Wrong
from results import COUNT, SECONDS, Figure, Result

CORE_RATE = "records a second for each core, after that"


def checksum(lines: Iterable[bytes]) -> int:
    """The same for the same lines in any order."""
    return sum(map(hash, lines))


def spark(bench: Bench) -> Result:
    """`repeats` through `enrich_spark.py`, on two executors of one core each"""
    output = WORK / "spark"

    def seconds(source: Input) -> float:
        submit: list[Argument] = ["spark-submit", "--master", "local-cluster[2,1,1024]"]
        script: list[Argument] = [ROOT / "contrib/spark/enrich_spark.py", "--binary", bench.binary]
        job: list[Argument] = ["--input", source.path, "--output", output, "--partition-by", "ip", "--partitions", 2]
        lookup = [bench.nginx.origin + "/ip/${.ip}", "--set-key", "geo", "-j", "64"]
        env = {"SPARK_LOCAL_IP": "127.0.0.1", "SPARK_LOCAL_HOSTNAME": "localhost", "PYSPARK_PYTHON": sys.executable}
        shutil.rmtree(output, ignore_errors=True)
        taken = Command([*submit, *script, *job, "--", *lookup], env=env).seconds()
        parts = (part.read_bytes().splitlines(keepends=True) for part in output.glob("enriched/part-*"))
        if sum(map(checksum, parts)) != checksum(source.enriched()):
            raise Wrong(f"wrong output, kept in {output}, from Spark")
        shutil.rmtree(output)
        return taken

    source = inputs.repeats()
    start_up = seconds(source.head(10))
    with bench.nginx.traffic() as traffic:
        whole = seconds(source)
    return Result(
        [
            Figure("time for ten records", start_up, SECONDS),
            Figure(CORE_RATE, source.records / (whole - start_up) / 2, COUNT),
            Figure("requests", traffic.requests, COUNT, "exactly", 1_000),
        ]
    )

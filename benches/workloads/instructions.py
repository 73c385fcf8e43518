"""Instructions counted by callgrind, which do not depend on the machine's load."""

import re

import inputs
from inputs import WORK, Input
from measure import Bench
from results import COUNT, Figure, Result


def count(bench: Bench, source: Input) -> int:
    """All the instructions outside the kernel that the main job takes, over all threads."""
    report = WORK / "callgrind.out"
    command = bench.lookup(f"{bench.nginx.origin}/ip/", source, "-j", 64)
    command.seconds(under=["valgrind", "--tool=callgrind", "--fair-sched=yes", f"--callgrind-out-file={report}"])
    return int(re.findall(r"^summary: (\d+)", report.read_text(), re.MULTILINE)[0])


def instructions(bench: Bench) -> Result:
    """`unique` and `repeats` under callgrind"""
    unique, repeats = inputs.unique(), inputs.repeats()
    return Result(
        [
            Figure("instructions for each request of `unique`", count(bench, unique) / unique.records, COUNT),
            Figure("instructions for each record of `repeats`", count(bench, repeats) / repeats.records, COUNT),
        ]
    )

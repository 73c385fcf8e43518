"""Measures enrich beside other tools and against its targets, on loopback.

Results gather in target/bench/results.json. `benches/run publish` copies them to benches/results.json,
and draws the chart and the docs' tables from that file.
"""

import argparse
import hashlib
import os
import re
import shutil
import signal
import subprocess
import sys
import time
from pathlib import Path

import results
import servers
from inputs import ROOT, WORK, Unavailable
from measure import Bench, Wrong
from publish import publish
from results import Result
from workloads import ONLY_BY_NAME, WORKLOADS

LATEST = WORK / "results.json"
VERSION_COMMANDS = {
    "nginx": ["nginx", "-v"],
    "Node": ["node", "--version"],
    "Python": [sys.executable, "--version"],
    "qsv": ["qsv", "--version"],
    "curl": ["curl", "--version"],
    "jq": ["jq", "--version"],
}


def parse_arguments() -> argparse.Namespace:
    parser = argparse.ArgumentParser(
        prog="benches/run",
        description=__doc__,
        epilog="workloads:\n" + "\n".join(f"  {name:15}{workload.__doc__}" for name, workload in WORKLOADS.items()),
        formatter_class=argparse.RawDescriptionHelpFormatter,
    )
    parser.add_argument("--binary", type=Path, metavar="PATH", help="default: a release build of this checkout")
    parser.add_argument("--runs", type=int, default=3, metavar="N", help="runs that a median is taken of; default: 3")
    parser.add_argument("--no-peers", action="store_true", help="for tuning: time enrich alone, and keep no results")
    parser.add_argument("workloads", nargs="*", metavar="WORKLOAD", help="default: all but soak")
    arguments = parser.parse_intermixed_args()
    if arguments.workloads != ["publish"] and (unknown := set(arguments.workloads) - set(WORKLOADS)):
        parser.error(f"no workload is named {min(unknown)}; there are {', '.join(WORKLOADS)}")
    if arguments.binary and not arguments.binary.is_file():
        parser.error(f"--binary: no file {arguments.binary}")
    if arguments.runs < 1:
        parser.error("--runs: at least 1")
    return arguments


def release_build() -> Path:
    subprocess.run(["cargo", "build", "--release", "--locked", "--target-dir", "target"], cwd=ROOT, check=True)
    return ROOT / "target" / "release" / "enrich"


def describe_setting(binary: Path) -> dict[str, str]:
    def version(command: list[str]) -> str:
        return str(
            re.findall(r"\d+(?:\.\d+)+", subprocess.check_output(command, stderr=subprocess.STDOUT, text=True))[0]
        )

    processor = re.findall(r"model name\s*: (.*)", Path("/proc/cpuinfo").read_text()) or [os.uname().machine]
    memory = os.sysconf("SC_PHYS_PAGES") * os.sysconf("SC_PAGE_SIZE") / 2**30
    tools = (f"{name} {version(command)}" for name, command in VERSION_COMMANDS.items() if shutil.which(command[0]))
    return {
        "machine": f"{len(os.sched_getaffinity(0))} cores of {processor[0]}, {memory:.0f} GiB, Linux",
        "tools": ", ".join(tools),
        "binary": hashlib.sha256(binary.read_bytes()).hexdigest()[:12],
    }


def show(result: Result) -> None:
    for speed in result.speeds:
        print(f"  {speed.tool:48}{speed.records_per_s:12,.0f} records/s {speed.mib:5.0f} MiB")
    for figure in result.figures:
        label, value, target, met = figure.cells()
        print(f"  {label:48}{value:>12}  {target:20}{met and f'met: {met}'}".rstrip())


def run(bench: Bench, names: list[str]) -> bool:
    """Whether every output was right and every target met."""
    setting, short = describe_setting(bench.binary), []
    for name in names:
        workload, began = WORKLOADS[name], time.monotonic()
        print(f"{name}: {workload.__doc__}", flush=True)
        try:
            result = workload(bench)
        except Unavailable as reason:
            print(f"  left out: {reason}")
            continue
        except Wrong as error:
            print(f"  FAILED: {error}")
            short.append(f"{name} (failed)")
            continue
        result.about, result.setting = str(workload.__doc__), setting
        show(result)
        print(f"  ({time.monotonic() - began:.0f} s)", flush=True)
        if bench.with_peers:
            results.update(LATEST, {name: result})
        if any(figure.met is False for figure in result.figures):
            short.append(name)
    if short:
        print(f"Short of a target: {', '.join(short)}")
    return not short


def main() -> int:
    arguments = parse_arguments()
    if arguments.workloads == ["publish"]:
        publish(results.load(LATEST))
        return 0
    signal.signal(signal.SIGTERM, signal.default_int_handler)  # so that nginx is stopped too
    WORK.mkdir(parents=True, exist_ok=True)
    # A copy, so that a rebuild in mid-run does not mix two versions.
    binary = Path(shutil.copy(arguments.binary or release_build(), WORK / "enrich"))
    names = arguments.workloads or [name for name in WORKLOADS if name not in ONLY_BY_NAME]
    with servers.nginx() as nginx:
        return 0 if run(Bench(binary, nginx, arguments.runs, not arguments.no_peers), names) else 1


if __name__ == "__main__":
    sys.exit(main())

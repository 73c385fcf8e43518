"""The docs' tables, in Markdown."""

from collections.abc import Iterable, Sequence

from results import Result, Speed
from servers import DELAY
from workloads.cluster import CORE_RATE
from workloads.features import CONFIG, RATE, START
from workloads.long_jobs import BYTES_AN_ANSWER, WARM_RATE


def table(header: Sequence[str], rows: Iterable[Sequence[str]]) -> str:
    return "\n".join(f"| {' | '.join(row)} |" for row in (header, ["---"] * len(header), *rows))


def peers(results: dict[str, Result]) -> str:
    compared = {name: result.speeds for name, result in results.items() if len(result.speeds) > 1}
    tools = list(dict.fromkeys(speed.tool for speeds in compared.values() for speed in speeds))

    def cell(tool: str, speeds: list[Speed]) -> str:
        for speed in speeds:
            if speed.tool == tool:
                part = f", first {speed.records:,}" if speed.records < speeds[0].records else ""
                return f"{speed.records_per_s:,.0f} ({speed.mib:.0f} MiB{part})"
        return ""

    rows = ([f"`{name}`", *(cell(tool, speeds) for tool in tools)] for name, speeds in compared.items())
    return table(["Workload", *tools], rows)


def figures(results: dict[str, Result]) -> str:
    rows = (
        ["" if index else f"`{name}`: {result.about}", *figure.cells()[:2]]
        for name, result in results.items()
        for index, figure in enumerate(result.figures)
    )
    return table(["Workload", "Figure", "Measured"], rows)


def features(result: Result) -> str:
    rows: dict[str, list[str]] = {}
    for figure in result.figures:
        rows.setdefault(figure.label.rpartition(": ")[0], []).append(figure.cells()[1])
    header = ["Job", *(column[0].upper() + column[1:] for column in (RATE, CONFIG, START))]
    return table(header, ([name, *cells] for name, cells in rows.items()))


def soak(result: Result) -> str:
    return table(["Figure", "Measured"], (figure.cells()[:2] for figure in result.figures))


def duration(seconds: float) -> str:
    units = {"days": 86_400, "hours": 3_600, "minutes": 60}
    unit, size = next(((unit, size) for unit, size in units.items() if seconds >= 2 * size), ("seconds", 1))
    return f"{float(f'{seconds / size:.2g}'):g} {unit}"


def billion(results: dict[str, Result]) -> str:
    """A billion records with ten million keys, worked out from the measured rates."""
    records, keys, cores = 10**9, 10**7, 200
    read_rate = results["repeats"].speeds[0].records_per_s
    request_rate = results["https"].speeds[0].records_per_s
    share = results["latency"].value("share of the limit")
    cache = results["cache-million"]
    core_rate = results["spark"].value(CORE_RATE)
    costs = [
        ("Reading and writing the records", "`repeats`", records / read_rate),
        ("Asking over HTTPS, if answers took no time", "`https`", keys / request_rate),
        ("Asking at 50 ms an answer, `-j 256`", "`latency`", keys * DELAY / 256 / share),
        ("Asking at `--rate 100/s`", "`limit-rate`", keys / 100 / results["limit-rate"].figures[0].value),
        (
            f"Reading the answers from a `--cache` of {keys * cache.value(BYTES_AN_ANSWER) / 2**30:.1f} GiB",
            "`cache-million`",
            keys / cache.value(WARM_RATE),
        ),
        (
            "Asking, if every record had a key of its own, at 50 ms and `-j 256`",
            "`latency`",
            records * DELAY / 256 / share,
        ),
        (f"The same on {cores} Spark cores", "`latency`", records * DELAY / 256 / share / cores),
        (f"Spark's own reading, shuffling and writing, on {cores} cores", "`spark`", records / core_rate / cores),
    ]
    return table(["Work", "From the figures of", "Takes"], ([work, basis, duration(s)] for work, basis, s in costs))

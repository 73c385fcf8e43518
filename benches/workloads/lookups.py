"""The main job: its speed beside other tools and beside the limit that latency sets, and how it grows."""

import json
import re
import shutil
import subprocess

import inputs
import peers
from inputs import WORK, Input
from measure import OUTPUT, Bench, Command, Wrong, start_to_exit
from results import COUNT, MIB, MILLISECONDS, PERCENT, SECONDS, TIMES, Figure, Result, Speed
from servers import CA, DELAY, STRAGGLER_DELAY


def beside_scripts(bench: Bench, base: str, source: Input, jobs: int, *options: str) -> list[Speed]:
    """enrich first, then the tuned scripts."""
    commands = {"enrich": bench.lookup(base, source, "-j", jobs, *options)}
    if bench.with_peers:
        commands |= peers.scripts(base, source, jobs)
    for command in commands.values():
        command.check(source.expected)
    costs = zip(commands, bench.medians(*commands.values()), strict=True)
    return [Speed(tool, source.records, source.records / cost.seconds, cost.mib) for tool, cost in costs]


def everyday_tools(bench: Bench, base: str, source: Input, qsv_records: int, jobs: int = 64) -> list[Speed]:
    """The tools that people have at hand. The slow ones get only the first records."""
    curl_records = 10_000
    if not bench.with_peers:
        return []
    qsv = [peers.qsv_fetch(base, source.head(qsv_records))] if shutil.which("qsv") else []
    return [peers.curl_parallel(base, source.head(curl_records), jobs), *qsv, peers.curl_and_jq(base, source.head(25))]


def against_peers(speeds: list[Speed], bound: float) -> list[Figure]:
    rates = {speed.tool: speed.records_per_s for speed in speeds}
    ours = rates.pop("enrich")
    if not rates:
        return []
    lead = ours / rates.pop(peers.STRONGEST)
    return [
        Figure("speed against reqwest", lead, TIMES, "at least", bound),
        Figure("against the fastest other peer", ours / max(rates.values()), TIMES),
    ]


def share_of_limit(waiting: float, jobs: int, seconds: float, bound: float) -> Figure:
    """`waiting` is the sum of the server's delays, which no client can get through faster than `jobs` at a time."""
    return Figure("share of the limit", waiting / jobs / seconds, PERCENT, "at least", bound)


def wrk_rate(url: str, connections: int = 64) -> float:
    report = subprocess.check_output(["wrk", "-t1", f"-c{connections}", "-d3s", url], text=True)
    return float(re.findall(r"Requests/sec:\s*(\S+)", report)[0])


def unique(bench: Bench) -> Result:
    """50,000 records, all keys different, answered at once; `-j 64`"""
    base, source = f"{bench.nginx.origin}/ip/", inputs.unique()
    speeds = beside_scripts(bench, base, source, 64) + everyday_tools(bench, base, source, source.records)
    figures = against_peers(speeds, 1.25)
    if bench.with_peers:
        figures.append(Figure("share of wrk's rate", speeds[0].records_per_s / wrk_rate(base + "10.0.0.1"), PERCENT))
    return Result(figures, speeds)


def repeats(bench: Bench) -> Result:
    """1,000,000 records, 1,000 keys, answered at once; `-j 64`"""
    base, source = f"{bench.nginx.origin}/ip/", inputs.repeats()
    speeds = beside_scripts(bench, base, source, 64) + everyday_tools(bench, base, source, source.records)
    return Result([*against_peers(speeds, 2), Figure("peak memory", speeds[0].mib, MIB, "under", 64)], speeds)


def latency(bench: Bench) -> Result:
    """10,000 records, all keys different, answered after 50 ms; `-j 256`"""
    base, source = f"{bench.nginx.origin}/slow/", inputs.events(10_000, 10_000)
    speeds = beside_scripts(bench, base, source, 256) + everyday_tools(bench, base, source, 40, 256)
    return Result([share_of_limit(source.records * DELAY, 256, source.records / speeds[0].records_per_s, 0.93)], speeds)


def real_log(bench: Bench) -> Result:
    """a real access log, 10,000 lines from 1,753 addresses, answered after 50 ms; `-j 64`"""
    base, source, addresses = f"{bench.nginx.origin}/slow/", inputs.access_log_records(), 1_753
    speeds = beside_scripts(bench, base, source, 64) + everyday_tools(bench, base, source, 500)
    options = ["--match", r"^(?<ip>\S+)", "--set-key", "geo", "-j", "64"]
    from_gzip = Command([bench.binary, base + "${.ip}", *options, inputs.access_log()])
    with bench.nginx.traffic() as traffic:
        from_gzip.check(source.expected)
    [cost] = bench.medians(from_gzip)
    waiting = addresses * DELAY
    figures = [
        share_of_limit(waiting, 64, source.records / speeds[0].records_per_s, 0.90),
        Figure("the same, from the `.gz` with `--match`", waiting / 64 / cost.seconds, PERCENT, "at least", 0.90),
        Figure("requests", traffic.requests, COUNT, "exactly", addresses),
    ]
    return Result(figures, speeds)


def https(bench: Bench) -> Result:
    """`unique` over TLS"""
    base, source = f"{bench.nginx.tls_origin}/ip/", inputs.unique()
    speeds = beside_scripts(bench, base, source, 64, "--cacert", str(CA))
    with bench.nginx.traffic() as traffic:
        bench.lookup(base, source, "-j", 64, "--cacert", CA).seconds()
    return Result(
        [*against_peers(speeds, 1.1), Figure("connections", traffic.connections, COUNT, "at most", 64)], speeds
    )


def many_jobs(bench: Bench) -> Result:
    """100,000 keys answered after 50 ms; `-j 2048`"""
    base, source = f"{bench.nginx.origin}/slow/", inputs.events(100_000, 100_000)
    commands = {"enrich": bench.lookup(base, source, "-j", 2048), peers.STRONGEST: peers.reqwest(base, source, 2048)}
    commands["enrich"].check(source.expected)
    costs = bench.medians(*commands.values())
    speeds = [
        Speed(tool, source.records, source.records / c.seconds, c.mib) for tool, c in zip(commands, costs, strict=True)
    ]
    share = share_of_limit(source.records * DELAY, 2048, costs[0].seconds, 0.85)
    lead = Figure("speed against reqwest", costs[1].seconds / costs[0].seconds, TIMES, "at least", 1.15)
    wrk_lead = Figure("wrk's rate against reqwest", wrk_rate(base + "10.0.0.1", 2048) / speeds[1].records_per_s, TIMES)
    return Result([lead, wrk_lead, share, Figure("peak memory", costs[0].mib, MIB, "under", 160)], speeds)


def estimate(bench: Bench) -> Result:
    """`--estimate` on `repeats`, and on 10,000,000 different keys"""
    base, source, keys = f"{bench.nginx.origin}/ip/", inputs.repeats(), WORK / "ten-million.txt"
    with keys.open("w") as out:
        out.writelines(f"{key}\n" for key in range(10**7))
    many = Command([bench.binary, base + "${data}", "--estimate"], keys).cost(OUTPUT)
    keys.unlink()
    if json.loads(OUTPUT.read_text())["requests"] != 10**7:
        raise Wrong(f"wrong estimate, kept in {OUTPUT}")
    run, counted = bench.medians(*(bench.lookup(base, source, "-j", 64, *flags) for flags in ([], ["--estimate"])))
    return Result(
        [
            Figure("time against the run", counted.seconds / run.seconds, TIMES, "at most", 1),
            Figure("ten million keys: time", many.seconds, SECONDS),
            Figure("ten million keys: peak memory", many.mib, MIB, "under", 512),
        ]
    )


def stragglers(bench: Bench) -> Result:
    """50,000 keys answered after 50 ms, but 1% of them after 1 s; `-j 256`, in order"""
    count, slow = 50_000, 500
    source = inputs.events(count, count, slow)
    cost = bench.lookup(f"{bench.nginx.origin}/slow/", source, "-j", 256).check(source.expected)
    waiting = (count - slow) * DELAY + slow * STRAGGLER_DELAY
    return Result([share_of_limit(waiting, 256, cost.seconds, 0.80), Figure("peak memory", cost.mib, MIB)])


def one_record(bench: Bench) -> Result:
    """one record, from start to exit"""
    base, source = f"{bench.nginx.origin}/ip/", inputs.keys(1)
    command = bench.lookup(base, source)
    command.check(source.expected)
    ours, curl = start_to_exit(command, Command(["curl", "-fsS", base + inputs.address(0)]))
    return Result([Figure("time", ours, MILLISECONDS), Figure("time against curl", ours / curl, TIMES, "at most", 1)])


def tenfold(bench: Bench) -> Result:
    """ten times the input of `repeats`, and of `unique` with `--cache-memory 4MiB`, which both sizes fill"""
    base, repeated = f"{bench.nginx.origin}/ip/", inputs.repeats()
    pairs = {
        "repeats": [bench.lookup(base, repeated, "-j", 64, *[repeated.path] * times) for times in (1, 10)],
        "unique": [
            bench.lookup(base, inputs.events(count, count), "-j", 64, "--cache-memory", "4MiB")
            for count in (50_000, 500_000)
        ],
    }
    figures = []
    for name, commands in pairs.items():
        small, large = bench.medians(*commands)
        figures += [
            Figure(f"`{name}`: time", large.seconds / small.seconds, TIMES, "at most", 12),
            # No more memory, give or take what two runs of one command differ by.
            Figure(f"`{name}`: peak memory", large.mib / small.mib, TIMES, "at most", 1.05),
        ]
    return Result(figures)

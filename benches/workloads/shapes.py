"""`repeats` in the other shapes that a job can take."""

import json
import shutil
from collections.abc import Callable, Iterator
from dataclasses import replace

import inputs
import peers
from inputs import WORK, Input, Record, compact, digest
from measure import Bench, Command
from results import COUNT, MIB, TIMES, Figure, Result, Speed

JQ_CONDITION, JQ_IN_URL = "`--when` with two comparisons in jq", "jq in the URL"
JQ_ON_NEW_VALUES = "jq in the URL, on values that seldom repeat"
EACH, MATCH, TWO_STEPS = "`--each` over two values", "`--match` on text lines", "`http` into metadata, then `copy`"
EACH_OF_JSONPATH = "`--each` over a JSONPath of two values"
SPLIT, RESUMED_SPLIT = "`--split` of one item", "`--split` of one item, under `--resume`"
SLOWEST = "enrich, slowest shape"
BOUNDS = {JQ_CONDITION: 1.15, JQ_IN_URL: 1.15, JQ_ON_NEW_VALUES: 0.3, EACH: 1.2, MATCH: 1.2, TWO_STEPS: 1.2}
BOUNDS |= {EACH_OF_JSONPATH: 1.05, SPLIT: 0.85, RESUMED_SPLIT: 0.85}


def answer(key: object) -> Record:
    found: Record = json.loads(inputs.answer(str(key)))
    return found


def expected(source: Input, added: Callable[[Record], Record]) -> str:
    """The digest of the output in which each record has these members added."""
    with source.path.open() as lines:
        records = map(json.loads, lines)
        return digest(f"{compact(record | added(record))}\n".encode() for record in records)


def three_fields(record: Record) -> Record:
    found = answer(record["ip"])
    return {name: found[name] for name in ("city", "country", "org")}


def both_answers(record: Record) -> Record:
    addresses = record["ips"]
    assert isinstance(addresses, list)
    return {"geo": [answer(address) for address in addresses]}


def wrapped(line: str) -> Record:
    address = line.split()[0]
    return {"data": line[:-1], "ip": address, "geo": answer(address)}


def enriched_rows(table: Input) -> Iterator[bytes]:
    with table.path.open() as lines:
        yield f"{next(lines)[:-1]},geo\n".encode()
        for line in lines:
            cell = inputs.answer(line.split(",")[2]).replace('"', '""')
            yield f'{line[:-1]},"{cell}"\n'.encode()


def shapes(bench: Bench) -> Result:
    """`repeats` in other shapes, each against tokio and reqwest doing the plain one"""
    base, source, pairs, log = f"{bench.nginx.origin}/ip/", inputs.repeats(), inputs.pairs(), inputs.text_log()
    url, config, table = base + "${.ip}", WORK / "shapes.json", inputs.table()
    steps = [
        {"type": "http", "settings": {"set_key": "!metadata geo", "options": {"url": url}}},
        {"type": "copy", "settings": {"key": "!metadata geo", "set_key": "geo"}},
    ]
    config.write_text(json.dumps(steps))
    with log.path.open() as lines:
        matched = digest(f"{compact(wrapped(line))}\n".encode() for line in lines)

    def command(records: Input, *arguments: str) -> Command:
        return Command([bench.binary, *arguments, "-j", 64], records.path)

    split, resumed = (url, "--split", "[.country]", "-s", "c"), WORK / "resumed.jsonl"
    with_country = expected(source, lambda record: {"c": answer(record["ip"])["country"]})
    jobs = {
        "three `--set`": (
            command(source, url, "--set", "city=city", "--set", "country=country", "--set", "org=org"),
            expected(source, three_fields),
        ),
        "`--when`, which every record passes": (
            command(source, url, "-s", "geo", "--when", "@.status < 400"),
            source.expected,
        ),
        EACH: (
            command(pairs, base + "${data}", "-k", "ips", "--each", "-s", "geo"),
            expected(pairs, both_answers),
        ),
        EACH_OF_JSONPATH: (
            command(source, base + "${data}", "-k", '$["ip","ip"]', "--each", "--set", "c=country"),
            expected(source, lambda record: {"c": [answer(record["ip"])["country"]] * 2}),
        ),
        SPLIT: (command(source, *split), with_country),
        MATCH: (command(log, url, "--match", r"^(?<ip>\S+)", "-s", "geo"), matched),
        TWO_STEPS: (command(source, "--config", str(config)), source.expected),
        "`--merge '{country, city}'`": (
            command(source, url, "--merge", "{country, city}"),
            expected(source, lambda record: {name: answer(record["ip"])[name] for name in ("country", "city")}),
        ),
        "CSV": (command(table, url, "-s", "geo", "--from", "csv"), digest(enriched_rows(table))),
        JQ_CONDITION: (
            command(source, url, "-s", "geo", "--when", '.status < 400 and .method == "GET"'),
            source.expected,
        ),
        JQ_IN_URL: (
            command(source, base + '${.ip | split(".")[3]}', "-s", "geo"),
            expected(source, lambda record: {"geo": answer(str(record["ip"]).split(".")[3])}),
        ),
        JQ_ON_NEW_VALUES: (
            command(source, base + '${.path | split("/")[3]}', "-s", "geo"),
            expected(source, lambda record: {"geo": answer("items")}),
        ),
    }
    for ours, output in jobs.values():
        ours.check(output)
    to_file = command(source, *split, "-o", str(resumed), "--resume")
    to_file = replace(to_file, fresh=[resumed, resumed.with_name(f"{resumed.name}.checkpoint")])
    to_file.check(with_country, resumed)
    jobs[RESUMED_SPLIT] = (to_file, with_country)
    peer, *costs = bench.medians(peers.reqwest(base, source, 64), *(ours for ours, _ in jobs.values()))
    figures = [
        Figure(name, peer.seconds / cost.seconds, TIMES, "at least", BOUNDS.get(name, 1.5))
        for name, cost in zip(jobs, costs, strict=True)
    ]
    if bench.with_peers and shutil.which("qsv"):
        qsv = Command(["qsv", "fetch", "--url-template", base + "{ip}", "--new-column", "geo", table.path])
        ours_on_table, theirs = bench.medians(jobs["CSV"][0], qsv)
        figures.append(Figure("CSV against `qsv fetch`", theirs.seconds / ours_on_table.seconds, TIMES, "at least", 5))
    slowest = max(costs, key=lambda cost: cost.seconds)
    figures.append(Figure("highest peak of memory", max(cost.mib for cost in costs), MIB, "under", 64))
    return Result(figures, [Speed(SLOWEST, source.records, source.records / slowest.seconds, slowest.mib)])


def export(bench: Bench) -> Result:
    """`--split` over pages of 1,000 items"""

    def items(pages: int) -> Iterator[bytes]:
        for page in range(1, pages + 1):
            yield b'{"page":%d,"status":"paid","customer":"cus_1001","total":1250,"currency":"usd"}\n' % page * 999
            yield b'{"page":%d,"status":"open"}\n' % page

    def checked(pages: int) -> Command:
        url = bench.nginx.origin + "/page?page=${@page}"
        command = Command([bench.binary, "-n", url, "--split", ".data", "--while", f"$page < {pages}"])
        command.check(digest(items(pages)))
        return command

    def rows(pages: int) -> Iterator[bytes]:
        yield b"page,status,customer,total,currency,_other\n"
        for page in range(1, pages + 1):
            yield b"%d,paid,cus_1001,1250,usd,\n" % page * 999
            yield b"%d,open,,,,\n" % page

    def as_csv(pages: int) -> Command:
        command = Command([*checked(pages).arguments, "--to", "csv"])
        command.check(digest(rows(pages)))
        return command

    jobs = checked(1_000), checked(10_000), as_csv(1_000), as_csv(10_000)
    million, ten_million, csv_million, csv = bench.medians(*jobs)
    through_miller = Command(["sh", "-c", '"$@" | mlr --ijsonl --ocsv unsparsify', "sh", *jobs[0].arguments])
    return Result(
        [
            Figure("items a second", 10**7 / ten_million.seconds, COUNT),
            Figure("a million items: peak memory", million.mib, MIB, "under", 64),
            Figure("ten million: peak memory against that", ten_million.mib / million.mib, TIMES, "at most", 1.05),
            Figure("as CSV: speed against JSON Lines", ten_million.seconds / csv.seconds, TIMES, "at least", 0.5),
            Figure("as CSV, ten million: peak memory against one", csv.mib / csv_million.mib, TIMES, "at most", 1.05),
            Figure(
                "as CSV: speed against Miller", through_miller.seconds() / csv_million.seconds, TIMES, "at least", 1
            ),
        ]
    )

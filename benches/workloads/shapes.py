"""`repeats` in the other shapes that a job can take."""

import json
from collections.abc import Callable

import inputs
import peers
from inputs import WORK, Input, Record, compact, digest
from measure import Bench, Command
from results import MIB, TIMES, Figure, Result

JQ_CONDITION = "`--when` with two comparisons in jq"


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


def shapes(bench: Bench) -> Result:
    """`repeats` in other shapes, each against tokio and reqwest doing the plain one"""
    base, source, pairs, log = f"{bench.nginx.origin}/ip/", inputs.repeats(), inputs.pairs(), inputs.text_log()
    url, config = base + "${.ip}", WORK / "shapes.json"
    steps = [
        {"type": "http", "settings": {"set_key": "!metadata geo", "options": {"url": url}}},
        {"type": "copy", "settings": {"key": "!metadata geo", "set_key": "geo"}},
    ]
    config.write_text(json.dumps(steps))
    with log.path.open() as lines:
        matched = digest(f"{compact(wrapped(line))}\n".encode() for line in lines)

    def command(records: Input, *arguments: str) -> Command:
        return Command([bench.binary, *arguments, "-j", 64], records.path)

    jobs = {
        "three `--set`": (
            command(source, url, "--set", "city=city", "--set", "country=country", "--set", "org=org"),
            expected(source, three_fields),
        ),
        "`--when`, which every record passes": (
            command(source, url, "-s", "geo", "--when", "@.status < 400"),
            source.expected,
        ),
        "`--each` over two values": (
            command(pairs, base + "${data}", "-k", "ips", "--each", "-s", "geo"),
            expected(pairs, both_answers),
        ),
        "`--match` on text lines": (command(log, url, "--match", r"^(?<ip>\S+)", "-s", "geo"), matched),
        "`http` into metadata, then `copy`": (command(source, "--config", str(config)), source.expected),
        "`--merge '{country, city}'`": (
            command(source, url, "--merge", "{country, city}"),
            expected(source, lambda record: {name: answer(record["ip"])[name] for name in ("country", "city")}),
        ),
        JQ_CONDITION: (command(source, url, "-s", "geo", "--when", '.status < 400 and .ip != ""'), source.expected),
    }
    for ours, output in jobs.values():
        ours.check(output)
    peer, *costs = bench.medians(peers.reqwest(base, source, 64), *(ours for ours, _ in jobs.values()))
    figures = [
        Figure(name, peer.seconds / cost.seconds, TIMES, "at least", 0.5 if name == JQ_CONDITION else 1)
        for name, cost in zip(jobs, costs, strict=True)
    ]
    return Result([*figures, Figure("highest peak of memory", max(cost.mib for cost in costs), MIB, "under", 64)])

"""Downloads, and configs of several steps."""

import filecmp
import json
import random

import inputs
from inputs import WORK, digest
from measure import Bench, Command, Wrong
from results import MIB, TIMES, Figure, Result
from servers import NGINX_HOME


def save(bench: Bench) -> Result:
    """`--save` of a 2 GiB body"""
    body, saved, url = NGINX_HOME / "download", WORK / "saved", f"{bench.nginx.origin}/download"
    # Mostly holes, so that the server's disk plays no part, and marked, so that a misplaced block shows.
    with body.open("wb") as file:
        rng = random.Random(1)
        for offset in range(0, 2**31, 2**20):
            file.seek(offset)
            file.write(rng.randbytes(64))
        file.truncate(2**31)
    ours = Command([bench.binary, url, "-n", "--save", saved], fresh=[saved])
    curl = Command(["curl", "-fsS", url, "-o", saved], fresh=[saved])
    ours.seconds()
    if not filecmp.cmp(body, saved, shallow=False):
        raise Wrong(f"{saved} differs from {body}")
    cost, curl_cost = bench.medians(ours, curl)
    body.unlink()
    saved.unlink()
    return Result(
        [
            Figure("time against curl", cost.seconds / curl_cost.seconds, TIMES, "at most", 1.2),
            Figure("peak memory", cost.mib, MIB, "under", 64),
        ]
    )


def jq_memory(bench: Bench) -> Result:
    """jq on 32 answers of 9 MB at once"""
    body, items = NGINX_HOME / "download", 400_000
    body.write_text(inputs.compact({"d": [{"id": 100_000 + number, "k": number % 9 * 11} for number in range(items)]}))
    source = inputs.written("numbers", 32, lambda: ({"n": number} for number in range(32)))
    url = bench.nginx.origin + "/download?n=${.n}"
    ours = Command([bench.binary, url, "--response", "json", "--set", "count=.d | length", "-j", 32], source.path)
    ours.check(digest(b'{"n":%d,"count":%d}\n' % (number, items) for number in range(32)))
    (cost,) = bench.medians(ours)
    body.unlink()
    return Result([Figure("peak memory", cost.mib, MIB, "under", 1024)])


def two_steps(bench: Bench) -> Result:
    """`latency` as a config of two HTTP steps on two hosts"""
    source = inputs.events(10_000, 10_000)

    def checked(origins: dict[str, str]) -> Command:
        steps = [
            {"type": "http", "settings": {"set_key": target, "options": {"url": origin + "/slow/${.ip}", "jobs": 256}}}
            for target, origin in origins.items()
        ]
        config = WORK / f"steps-{len(steps)}.json"
        config.write_text(json.dumps(steps))
        command = Command([bench.binary, "--config", config], source.path)
        command.check(digest(source.enriched(origins)))
        return command

    first = {"geo": bench.nginx.origin}
    one, two = bench.medians(checked(first), checked(first | {"owner": bench.nginx.second_origin}))
    return Result([Figure("time against one step", two.seconds / one.seconds, TIMES, "at most", 1.2)])

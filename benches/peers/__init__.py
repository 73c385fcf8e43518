"""The other tools that do the main job, and how each is run."""

import csv
import json
import shutil
import sys
from pathlib import Path

from inputs import ROOT, WORK, Input, answer, digest
from measure import OUTPUT, Command, Wrong
from results import Speed
from servers import CA

STRONGEST = "Rust, reqwest"
HERE = Path(__file__).parent
NODE_HOME = ROOT / "target" / "tools" / "node"


def reqwest(base: str, source: Input, jobs: int) -> Command:
    """The strongest peer, which `benches/run` builds."""
    binary = ROOT / "target" / "tools" / "reqwest" / "release" / "examples" / "peer-reqwest"
    return Command([binary, base, jobs], source.path, {"CA": str(CA)})


def scripts(base: str, source: Input, jobs: int) -> dict[str, Command]:
    """The tuned scripts: concurrent, in order, and asking for each key once."""
    # Node finds a script's imports beside the script.
    node_script = shutil.copy(HERE / "undici_script.mjs", NODE_HOME)
    trust = {"NODE_EXTRA_CA_CERTS": str(CA), "SSL_CERT_FILE": str(CA)}
    return {
        STRONGEST: reqwest(base, source, jobs),
        "Node, undici": Command(["node", node_script, base, jobs], source.path, trust),
        "Python, aiohttp": Command([sys.executable, HERE / "aiohttp_script.py", base, jobs], source.path, trust),
    }


def curl_and_jq(base: str, source: Input) -> Speed:
    cost = Command(["bash", HERE / "curl_jq.sh", base], source.path).check(source.expected)
    return Speed("curl and jq loop", source.records, source.records / cost.seconds, cost.mib)


def curl_parallel(base: str, source: Input, jobs: int) -> Speed:
    """curl only fetches a list of URLs, in any order. Making the list and joining the answers are not timed."""
    with source.path.open() as lines:
        keys = [json.loads(line)["ip"] for line in lines]
    config = WORK / "curl.config"
    config.write_text("".join(f"url = {base}{key}\n" for key in keys))
    cost = Command(["curl", "-fsS", "--parallel", "--parallel-immediate", "--parallel-max", jobs, "-K", config]).cost(
        OUTPUT
    )
    if sorted(OUTPUT.read_text().split("}")) != sorted("".join(map(answer, keys)).split("}")):
        raise Wrong(f"wrong output, kept in {OUTPUT}, from curl")
    return Speed("curl --parallel", source.records, source.records / cost.seconds, cost.mib)


def qsv_fetch(base: str, source: Input) -> Speed:
    """qsv reads and writes CSV. The conversions are not timed."""
    table = WORK / "input.csv"
    with source.path.open() as lines, table.open("w", newline="") as out:
        rows = csv.writer(out)
        rows.writerow(["ip", "record"])
        rows.writerows((json.loads(line)["ip"], line.rstrip("\n")) for line in lines)
    cost = Command(["qsv", "fetch", "--url-template", base + "{ip}", "--new-column", "geo", table]).cost(OUTPUT)
    with OUTPUT.open(newline="") as fetched:
        joined = (f'{row["record"][:-1]},"geo":{row["geo"]}}}\n'.encode() for row in csv.DictReader(fetched))
        if digest(joined) != source.expected:
            raise Wrong(f"wrong output, kept in {OUTPUT}, from qsv")
    OUTPUT.unlink()
    return Speed("qsv fetch", source.records, source.records / cost.seconds, cost.mib)

"""Writes the results into the docs: the chart, and whatever stands between `<!-- NAME -->` and `<!-- /NAME -->`."""

import re
import sys
from pathlib import Path

import results
from inputs import ROOT
from results import Result
from workloads import WORKLOADS

from . import chart, tables

PUBLISHED = ROOT / "benches" / "results.json"


def fill(page: Path, blocks: dict[str, str]) -> None:
    text = page.read_text()
    for name, block in blocks.items():
        marked = re.search(f"<!-- {name} -->\n(.*)<!-- /{name} -->", text, re.DOTALL)
        if not marked:
            sys.exit(f"{page} has no block named {name}")
        text = f"{text[: marked.start(1)]}{block}\n{text[marked.end(1) :]}"
    page.write_text(text)


def publish(latest: dict[str, Result]) -> None:
    known = results.load(PUBLISHED) | latest
    if missing := [name for name in WORKLOADS if name not in known]:
        sys.exit(f"No results yet. First: benches/run {' '.join(missing)}")
    ordered = {name: known[name] for name in WORKLOADS}
    reference = ordered["unique"].setting
    if others := [name for name, result in ordered.items() if result.setting != reference]:
        print(f"Measured with another binary or machine than `unique` was: {' '.join(others)}", file=sys.stderr)
    results.update(PUBLISHED, ordered)

    docs = ROOT / "docs"
    (docs / "benchmark.svg").write_text(chart.draw(ordered))
    fill(
        docs / "performance.md",
        {
            "setting": f"Measured on {reference['machine']}, with {reference['tools']}.",
            "peers": tables.peers(ordered),
            "features": tables.features(ordered["features"]),
            "figures": tables.figures({name: ordered[name] for name in ordered if name not in ("features", "soak")}),
            "soak": tables.soak(ordered["soak"]),
        },
    )
    fill(docs / "scaling.md", {"billion": tables.billion(ordered)})

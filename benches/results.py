"""What a workload reports, and the JSON file that keeps it."""

import json
import operator
from dataclasses import asdict, dataclass, field
from pathlib import Path

RELATIONS = {"at least": operator.ge, "at most": operator.le, "under": operator.lt, "exactly": operator.eq}


@dataclass(frozen=True)
class Figure:
    label: str
    value: float
    # A `str.format` pattern, for the value and its bound alike.
    pattern: str
    relation: str | None = None
    bound: float = 0

    @property
    def met(self) -> bool | None:
        return RELATIONS[self.relation](self.value, self.bound) if self.relation else None

    def cells(self) -> list[str]:
        """Label, value, target and verdict, as text."""
        target = f"{self.relation} {self.pattern.format(self.bound)}" if self.relation else ""
        return [self.label, self.pattern.format(self.value), target, {True: "yes", False: "NO", None: ""}[self.met]]


COUNT = "{:,.0f}"
MIB = "{:,.0f} MiB"
MILLISECONDS = "{:.1f} ms"
PERCENT = "{:.1%}"
SECONDS = "{:.1f} s"
TIMES = "{:.2f}×"


@dataclass(frozen=True)
class Speed:
    """One tool on one workload, or on its first records."""

    tool: str
    records: int
    records_per_s: float
    mib: float


@dataclass
class Result:
    figures: list[Figure]
    speeds: list[Speed] = field(default_factory=list)
    about: str = ""
    # The machine, the tools' versions and the binary's digest.
    setting: dict[str, str] = field(default_factory=dict)

    def value(self, label: str) -> float:
        return next(figure.value for figure in self.figures if figure.label == label)


def load(path: Path) -> dict[str, Result]:
    if not path.exists():
        return {}
    return {
        name: Result(
            [Figure(**figure) for figure in result["figures"]],
            [Speed(**speed) for speed in result["speeds"]],
            result["about"],
            result["setting"],
        )
        for name, result in json.loads(path.read_text()).items()
    }


def update(path: Path, results: dict[str, Result]) -> None:
    """Replaces these workloads in the file, and keeps the others."""
    merged = {name: asdict(result) for name, result in (load(path) | results).items()}
    path.write_text(json.dumps(merged, indent=1, ensure_ascii=False) + "\n")

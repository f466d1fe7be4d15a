"""What a case found, its targets, and the table that docs/performance.md holds."""

import math
from dataclasses import dataclass, field

from stage import OURS


@dataclass(frozen=True)
class Target:
    """A bound on our figure, as a multiple of another's."""

    other: str
    times: float

    def ratio(self, figures):
        return figures[OURS] / figures[self.other]

    def is_met(self, figures):
        return self.ratio(figures) <= self.times

    def describe(self, figures):
        return f"{self.ratio(figures):.2f} of {self.other} (at most {self.times:.3g})"


@dataclass(frozen=True)
class Faster(Target):
    """The same, said as a speed-up."""

    def is_met(self, figures):
        return 1 / self.ratio(figures) >= self.times

    def describe(self, figures):
        speed = 1 / self.ratio(figures)
        return f"{speed:.1f} times as fast as {self.other} (at least {self.times:g})"


@dataclass(frozen=True)
class Under:
    """A bound in seconds on our figure, or on what it adds to another's."""

    seconds: float
    other: str = ""

    def excess(self, figures):
        return figures[OURS] - figures.get(self.other, 0)

    def is_met(self, figures):
        return self.excess(figures) < self.seconds

    def describe(self, figures):
        added = " added" if self.other else ""
        return f"{readable(self.excess(figures))}{added} (under {self.seconds * 1000:g} ms)"


@dataclass
class Row:
    case: str
    figures: dict  # by contender; less is better
    targets: list = field(default_factory=list)
    unit: str = "s"


def readable(value, unit="s"):
    scales = {"s": {"s": 1, "ms": 1e-3, "µs": 1e-6}, "B": {"MiB": 1 << 20, "KiB": 1 << 10}}[unit]
    name = next((name for name, scale in scales.items() if abs(value) >= scale), list(scales)[-1])
    scaled = value / scales[name]
    return f"{scaled:.{max(0, 2 - int(math.log10(max(abs(scaled), 1))))}f} {name}"


def table_line(row):
    ours = row.figures[OURS]
    others = [
        f"{'**' * (value < ours)}{name} {readable(value, row.unit)}{'**' * (value < ours)}"
        for name, value in row.figures.items()
        if name != OURS
    ]
    verdicts = [
        ("Met: " if target.is_met(row.figures) else "**Missed**: ") + target.describe(row.figures)
        for target in row.targets
    ]
    cells = [row.case, readable(ours, row.unit), ", ".join(others), "<br>".join(verdicts)]
    return f"| {' | '.join(cells)} |"


TABLE_HEAD = "| Case | oncecache | Peers and limits | Targets |\n|---|---|---|---|"

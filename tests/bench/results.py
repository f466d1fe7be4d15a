"""A case's figures, and how they are printed as the table of docs/performance.md."""

import math
from dataclasses import dataclass, field

from testbed import OURS


@dataclass
class Row:
    case: str
    figures: dict  # by contender; less is better
    targets: list = field(default_factory=list)  # from targets.py
    unit: str = "s"


def readable(value, unit="s"):
    scales = {"s": {"s": 1, "ms": 1e-3, "µs": 1e-6}, "B": {"MiB": 1 << 20, "KiB": 1 << 10}}[unit]
    name = next((name for name, scale in scales.items() if abs(value) >= scale), list(scales)[-1])
    scaled = value / scales[name]
    return f"{scaled:.{max(0, 2 - int(math.log10(max(abs(scaled), 1))))}f} {name}"


def verdicts(targets, figures):
    return "<br>".join(
        ("Met: " if target.is_met(figures) else "**Missed**: ") + target.describe(figures)
        for target in targets
    )


def table_line(row):
    ours = row.figures[OURS]
    others = [
        f"{'**' * (value < ours)}{name} {readable(value, row.unit)}{'**' * (value < ours)}"
        for name, value in row.figures.items()
        if name != OURS
    ]
    cells = [
        row.case,
        readable(ours, row.unit),
        ", ".join(others),
        verdicts(row.targets, row.figures),
    ]
    return f"| {' | '.join(cells)} |"


TABLE_HEAD = "| Case | oncecache | Peers and limits | Targets |\n|---|---|---|---|"

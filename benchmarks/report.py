"""Turns the rounds of each comparison into Markdown tables."""

import math
import operator
import os
import platform
import sqlite3
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from statistics import median

import psutil

from .meter import Cost

_COST_COLUMNS = {
    "count": "Count",
    "rate": "Per second",
    "cpu_ms": "CPU each, ms",
    "server_cpu_ms": "PostgreSQL + Redis CPU each, ms",
    "peak_mb": "Peak memory, MB",
    "connections": "Connections",
    "stored_kb": "Database growth each, KB",
}
_UNITS = {
    "rate": "a second",
    "per_cpu_second": "per CPU second",
    "cpu_ms": "ms of CPU each",
    "peak_mb": "MB",
    "seconds": "s",
}


@dataclass(frozen=True)
class Target:
    text: str
    holds: Callable[[float], bool]


def at_least(bound: float) -> Target:
    return Target(f"≥ {bound:g}", lambda ratio: ratio >= bound)


def at_most(bound: float) -> Target:
    return Target(f"≤ {bound:g}", lambda ratio: ratio <= bound)


FLAT = at_most(1.2)


@dataclass(frozen=True)
class Comparison:
    """One figure from each round for each side. The ratio is taken within a round, then its median is judged."""

    work: str
    unit: str
    measured: Sequence[float]
    against: str
    reference: Sequence[float]
    target: Target | None = None

    @property
    def ratios(self) -> list[float]:
        return [ours / theirs for ours, theirs in zip(self.measured, self.reference, strict=True)]

    @property
    def verdict(self) -> str:
        if self.target is None:
            return ""
        return "met" if self.target.holds(median(self.ratios)) else "**missed**"

    def judgement(self) -> list[str]:
        """Return the table cells for the ratio with its range, the target and the verdict."""
        spread = f" ({number(min(self.ratios))} to {number(max(self.ratios))})" if len(self.ratios) > 1 else ""
        return [number(median(self.ratios)) + spread, self.target.text if self.target else "", self.verdict]


@dataclass
class Findings:
    comparisons: list[Comparison] = field(default_factory=list)
    costs: dict[str, list[Cost]] = field(default_factory=dict)
    other_tables: list[str] = field(default_factory=list)  # in Markdown

    def add(self, other: "Findings", backend: str) -> None:
        note = " (SQLite)" if backend == "sqlite" else ""
        self.comparisons += [replace(row, work=row.work + note) for row in other.comparisons]
        self.costs |= {name + note: rounds for name, rounds in other.costs.items()}
        self.other_tables += other.other_tables

    def tables(self) -> str:
        comparisons = [comparisons_table(self.comparisons)] if self.comparisons else []
        costs = [costs_table(self.costs)] if self.costs else []
        return "\n\n".join([*self.other_tables, *comparisons, *costs])


def compare(
    work: str, figure: str, costs: Mapping[str, Sequence[Cost]], ours: str, against: str, target: Target | None = None
) -> Comparison:
    """One figure of `Cost`, for two of the runs in `costs`."""
    return Comparison(work, _UNITS[figure], each(costs[ours], figure), against, each(costs[against], figure), target)


def each(rounds: Iterable[object], figure: str) -> list[float]:
    return list(map(operator.attrgetter(figure), rounds))


def comparisons_table(comparisons: Iterable[Comparison]) -> str:
    def cells(row: Comparison) -> list[str]:
        measured, reference = number(median(row.measured)), number(median(row.reference))
        return [row.work, f"{measured} {row.unit}", f"{reference}, {row.against}", *row.judgement()]

    return table(["Work", "Measured", "Against", "Ratio (range)", "Target", "Result"], map(cells, comparisons))


def costs_table(costs: Mapping[str, Sequence[Cost]]) -> str:
    def cells(name: str, rounds: Sequence[Cost]) -> list[str]:
        figures = (median(each(rounds, figure)) for figure in _COST_COLUMNS)
        return [name, *(number(figure) if figure else "" for figure in figures)]

    return table(["Run", *_COST_COLUMNS.values()], (cells(name, rounds) for name, rounds in costs.items()))


def machine() -> str:
    return (
        f"{os.cpu_count()} cores ({platform.machine()}), {psutil.virtual_memory().total / 2**30:.0f} GB, "
        f"{platform.system()}, Python {platform.python_version()}, SQLite {sqlite3.sqlite_version}"
    )


def number(value: float) -> str:
    """Three significant digits, but never fewer than the whole part has."""
    decimals = 0 if isinstance(value, int) or not value else max(0, 2 - math.floor(math.log10(abs(value))))
    return f"{value:,.{decimals}f}"


def table(head: Sequence[str], rows: Iterable[Sequence[str]]) -> str:
    return "\n".join(f"| {' | '.join(row)} |" for row in [head, ["---"] * len(head), *rows])

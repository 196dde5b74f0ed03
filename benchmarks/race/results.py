"""Keeps the figures of each round, and turns them into the race's table."""

import json
from collections.abc import Iterator, Sequence
from pathlib import Path
from statistics import median
from typing import NamedTuple

from ..lab import say
from ..report import Comparison, Target, at_least, at_most, number, table
from .options import OURS
from .rows import BACKLOG, BACKLOG_TENANTS, FAN_OUT, HANGING_ENDPOINTS, STEADY_RATE, Figures


class Line(NamedTuple):
    """A line of the table, which shows one figure of one measurement."""

    work: str
    row: str
    figure: str
    target: Target | None = None
    higher_is_better: bool = False


_TWICE, _HALF, _NO_WORSE = at_least(2), at_most(0.5), at_most(1)
_ENDPOINTS = BACKLOG_TENANTS * FAN_OUT
LINES = (
    Line("Highest rate of single publishes with p99 under a second, a second", "single", "rate", _TWICE, True),
    Line("The same with each product's best way to publish", "best", "rate", _TWICE, True),
    Line("The best way, over TLS, with replies after 100 ms", "tls", "rate", _TWICE, True),
    Line("CPU of the whole system for a delivery, single publishes, ms", "single", "cpu_ms", _HALF),
    Line("The same with the best way to publish", "best", "cpu_ms", _HALF),
    Line("The same over TLS", "tls", "cpu_ms", _HALF),
    Line(f"Publish to arrival at {STEADY_RATE} a second, median, ms", "latency", "median_ms", _NO_WORSE),
    Line("The p99 meanwhile, ms", "latency", "p99_ms", _NO_WORSE),
    Line(f"A backlog of {BACKLOG:,} to {_ENDPOINTS:,} endpoints, publishing included, s", "backlog", "seconds", _HALF),
    Line("Disk for a delivery, KB", "single", "disk_kb", _HALF),
    Line(f"A healthy tenant's p99 while {HANGING_ENDPOINTS:,} endpoints hang, ms", "hanging", "p99_ms", _HALF),
    Line("Memory when idle, MB", "idle", "memory_mb"),
    Line("The same without PostgreSQL", "idle", "own_memory_mb"),
    Line("Memory at the highest rate, MB", "best", "memory_mb"),
    Line("The same without PostgreSQL", "best", "own_memory_mb"),
)


class Results:
    """With a `file`, it starts from the figures in that JSON Lines file, and appends each new measurement to it."""

    def __init__(self, file: Path | None) -> None:
        self._file = file
        self._figures: dict[tuple[str, str, int], Figures] = {}
        for line in file.read_text().splitlines() if file and file.exists() else ():
            figures = json.loads(line)
            self._figures[figures["product"], figures["row"], figures["round"]] = figures

    def get(self, product: str, row: str, round_: int) -> Figures | None:
        return self._figures.get((product, row, round_))

    def add(self, product: str, row: str, round_: int, figures: Figures) -> None:
        self._figures[product, row, round_] = figures = {**figures, "product": product, "row": row, "round": round_}
        if self._file:
            with self._file.open("a") as file:
                print(json.dumps(figures), file=file)
        shown = (f"{name} {number(value)}" for name, value in figures.items() if isinstance(value, float))
        say(f"  round {round_}, {product}, {row}: {', '.join(shown)}")

    def table(self, products: Sequence[str]) -> str:
        head = ["Work", *products, "Ratio to the better peer (range)", "Target", "Result"]
        return table(head, self._cells(products))

    def _cells(self, products: Sequence[str]) -> Iterator[list[str]]:
        for line in LINES:
            rounds = {product: self._by_round(product, line) for product in products}
            medians = {product: median(figures.values()) for product, figures in rounds.items() if figures}
            if not medians:
                continue
            judged = ["", "", ""]
            if peers := [product for product in medians if product != OURS]:
                better = (max if line.higher_is_better else min)(peers, key=medians.__getitem__)
                if shared := sorted(rounds[OURS].keys() & rounds[better].keys()):
                    ours, theirs = ([rounds[product][round_] for round_ in shared] for product in (OURS, better))
                    judged = Comparison(line.work, "", ours, better, theirs, line.target).judgement()
            yield [line.work, *(number(medians[name]) if name in medians else "" for name in products), *judged]

    def _by_round(self, product: str, line: Line) -> dict[int, float]:
        return {
            key[2]: figures[line.figure] for key, figures in self._figures.items() if key[:2] == (product, line.row)
        }

"""This product, Svix's open-source server and Hookdeck's Outpost do the same work, one after another."""

import itertools
import time
import traceback

from ..errors import InvalidRun
from ..lab import Lab, say
from ..race import rows
from ..race.options import ROWS, Concurrency
from ..race.ours import Ours
from ..race.outpost import Outpost
from ..race.product import Product
from ..race.results import Results
from ..race.running import Running, start
from ..race.svix import Svix
from ..report import Findings, number, table


def run(lab: Lab) -> Findings:
    peers = [peer for peer in (Svix, Outpost) if peer.NAME in lab.race.programs]
    products: list[type[Product]] = [Ours, *peers]
    if lab.race.tune:
        return Findings(other_tables=[_tune(lab, product) for product in products])

    results, failed = Results(lab.race.figures), []
    for round_ in range(1, lab.repeat + 1):
        # Backwards in every other round, so that a drift in the machine's speed favours no product.
        for product in products[:: 1 if round_ % 2 else -1]:
            try:
                _run_round(lab, product, round_, results)
            except Exception:
                say(traceback.format_exc())
                failed.append(f"{product.NAME} in round {round_}")
    finished = results.table([product.NAME for product in products])
    if failed:
        raise InvalidRun(f"These did not finish: {', '.join(failed)}. The other figures are:\n\n{finished}")
    return Findings(other_tables=[finished])


def _run_round(lab: Lab, product: type[Product], round_: int, results: Results) -> None:
    """Measure the chosen rows that `results` lacks for this product and round."""
    name = product.NAME

    def concurrency_for(row: str) -> Concurrency:
        return lab.race.concurrency.get((name, ROWS[row]), product.CONCURRENCY[ROWS[row]])

    missing = [row for row in ROWS if row in (lab.race.rows or ROWS) and not results.get(name, row, round_)]
    for concurrency, same_setting in itertools.groupby(missing, concurrency_for):
        with start(lab, product, concurrency) as running:
            idle = [] if results.get(name, "idle", round_) else ["idle"]
            for row in [*idle, *same_setting]:
                began = time.monotonic()
                figures = {**_measure(running, row, round_, results), "concurrency": concurrency}
                results.add(name, row, round_, {**figures, "took_s": round(time.monotonic() - began)})


def _measure(running: Running, row: str, round_: int, results: Results) -> rows.Figures:
    name, batch = running.product.NAME, running.product.BATCH
    if row == "best" and batch == 1 and (single := results.get(name, "single", round_)):
        return single
    rates = {"single": (rows.PLAIN, 1), "best": (rows.PLAIN, batch), "tls": (rows.TLS, batch)}
    if row in rates:
        return rows.highest_rate(running, *rates[row], earlier=results.get(name, row, round_ - 1))
    return {"idle": rows.idle, "latency": rows.latency, "backlog": rows.backlog, "hanging": rows.hanging}[row](running)


def _tune(lab: Lab, product: type[Product]) -> str:
    """Return a table of the product's saturation rate with each of its settings, and the options for the best."""
    audiences = {"instant": rows.PLAIN, "slow": rows.TLS}
    rates: dict[str, dict[Concurrency, float]] = {replies: {} for replies in audiences}
    lines = []
    for concurrency in product.CANDIDATES:
        with start(lab, product, concurrency) as running:
            for replies, audience in audiences.items():
                rows.warm_up_fully(running, audience, product.BATCH)
                rates[replies][concurrency] = rows.saturation(running, audience, product.BATCH, seconds=3)
        lines.append([str(concurrency), *(number(measured[concurrency]) for measured in rates.values())])
        say(f"  {product.NAME} {'; '.join(lines[-1])}")
    best = {replies: max(measured, key=measured.__getitem__) for replies, measured in rates.items()}
    options = (f"--concurrency {product.NAME} {replies} {first} {second}" for replies, (first, second) in best.items())
    head = [f"Concurrency of {product.NAME}", "Deliveries a second", "Over TLS, with replies after 100 ms"]
    return f"{table(head, lines)}\n\nThe best: `{' '.join(options)}`"

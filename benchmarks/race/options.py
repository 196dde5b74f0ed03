"""What the command line says about the race."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from pathlib import Path

OURS = "webhooks-admin"
PRODUCTS = (OURS, "svix", "outpost")
# The rows in the order of measuring, each with how its endpoints reply. A product has a concurrency for each way.
# The hanging endpoints come last, because their retries go on until the product stops.
ROWS = {
    "latency": "instant",
    "single": "instant",
    "best": "instant",
    "backlog": "instant",
    "tls": "slow",
    "hanging": "hanging",
}
REPLIES = tuple(dict.fromkeys(ROWS.values()))

# Two numbers, whose meaning each product's class gives.
Concurrency = tuple[int, int]


@dataclass(frozen=True)
class RaceOptions:
    programs: Mapping[str, Path] = field(default_factory=dict)  # by the peer's name
    rows: tuple[str, ...] = ()  # all rows if it is empty
    concurrency: Mapping[tuple[str, str], Concurrency] = field(default_factory=dict)  # by product and replies
    seconds: int = 60  # how long a rate must be sustained
    figures: Path | None = None
    tune: bool = False

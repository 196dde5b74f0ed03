"""One ordered endpoint drains a backlog: of many keys, of one, and beside a key that is stuck."""

from collections.abc import Callable, Iterable

from webhooks_admin.endpoints import editing
from webhooks_admin.engine.claimer import Claimer, poll
from webhooks_admin.protocol.outcomes import ErrorCode, Outcome
from webhooks_admin.publishing import publisher
from webhooks_admin.sending.results import Result

from ...lab import Lab
from ...meter import Cost
from ...product import Site, open_site
from ...report import Comparison, Findings, at_least, compare, each
from ...traffic.workload import EVENT_TYPE, dealt, payload, tenant

UNORDERED, IN_TURN, IN_RUNS = "one endpoint, unordered", "keys in turn", "keys in runs"
ONE_KEY, BESIDE_STUCK = "one key", "keys in turn, beside a stuck one"
ONE_KEY_RATE = 100


def run(lab: Lab) -> Findings:
    count, keys, stuck = lab.size(20_000, 400), lab.size(1000, 100), lab.size(100_000, 1000)
    costs = lab.interleave(
        {
            UNORDERED: lambda: _drain(lab, count, lambda number: number % keys, ordered=False),
            IN_TURN: lambda: _drain(lab, count, lambda number: number % keys),
            # The costlier way round: all but the first of each key are set back, and made due again one by one.
            IN_RUNS: lambda: _drain(lab, count, lambda number: number * keys // count),
            BESIDE_STUCK: lambda: _drain(lab, count, lambda number: number % keys, stuck=stuck),
            ONE_KEY: lambda: _drain(lab, count // 20, lambda _: 0),
        }
    )
    wanted = [ONE_KEY_RATE] * lab.repeat
    comparisons = [
        compare(f"Draining {keys:,} keys of an ordered endpoint", "rate", costs, IN_TURN, UNORDERED, at_least(0.5)),
        compare("The same, each key's messages published together", "rate", costs, IN_RUNS, UNORDERED, at_least(0.5)),
        compare(f"The same with {stuck:,} behind a stuck key", "rate", costs, BESIDE_STUCK, IN_TURN, at_least(0.9)),
        Comparison("Draining one key", "a second", each(costs[ONE_KEY], "rate"), "the aim", wanted, at_least(1)),
    ]
    return Findings(comparisons, costs)


def _drain(lab: Lab, count: int, key_of: Callable[[int], int], *, ordered: bool = True, stuck: int = 0) -> Cost:
    with open_site(lab, [lab.receiver.url(0)]) as site:
        with site.store.write() as tx:
            editing.update_endpoint(tx, None, site.endpoint_ids[0], ordered=ordered)
        if stuck:
            _get_stuck(site, stuck)
        _publish(site, ((payload(number), f"key-{key_of(number)}") for number in range(count)))
        site.start_workers()
        return site.drain(dealt(range(count), 1))


def _get_stuck(site: Site, behind: int) -> None:
    """The head of a line is refused for an hour. This process plays the worker that saw that, and the rest arrive."""
    _publish(site, [(b"{}", "stuck")] * (1 + behind))
    claimer = Claimer(site.store)
    claimer.accept_poll(poll(site.store))
    refused = Outcome(ErrorCode.HTTP_STATUS, "Refused.", 500, retry_after=3600)
    while claimer.has_work():
        claimer.record([Result(claim, refused, site.store.clock(), 1) for claim in claimer.claim()])
    site.settle()


def _publish(site: Site, payloads_and_keys: Iterable[tuple[bytes, str]]) -> None:
    site.publish_held(
        publisher.NewMessage(tenant(0), EVENT_TYPE, body, ordering_key=key) for body, key in payloads_and_keys
    )

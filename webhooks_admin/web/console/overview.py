"""The first page: is it us or them?"""

from datetime import timedelta

from pyramid.response import Response

from ...rules.outcomes import OUR_FAULT
from ...services import diagnosis, directory, figures
from ...storage.models import EVERY_ENDPOINT
from .routing import Pages
from .visit import Visit

pages = Pages()

_SHOWN = 8
_RECENT = timedelta(minutes=15)


@pages.show("overview", "/")
def overview(visit: Visit) -> Response:
    with visit.read() as tx:
        pulse = diagnosis.pulse(tx)
        activity = figures.activity(tx, EVERY_ENDPOINT, chosen_span(visit))
        troubled = directory.most_troubled(tx, _SHOWN)
        troubled_count = directory.count_endpoints(tx, directory.State.ATTENTION, diagnosis.CAP)
        has_endpoints = bool(directory.count_endpoints(tx, None, 1))
    return visit.render(
        "overview",
        pulse=pulse,
        activity=activity,
        troubled=troubled,
        troubled_count=troubled_count,
        late=[late for late in pulse.late if late.endpoint not in troubled][:_SHOWN],
        our_faults=[f for f in activity.failures if f.error_code in OUR_FAULT and tx.now - f.last_at < _RECENT],
        has_endpoints=has_endpoints,
    )


def chosen_span(visit: Visit) -> figures.Span:
    return figures.WEEK if visit.query("span").lower() == "7d" else figures.DAY

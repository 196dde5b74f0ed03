"""What a template costs its own endpoint, and what one tenant's runaway templates cost the others."""

from functools import partial

from webhooks_admin.endpoints import creating, editing
from webhooks_admin.publishing import publisher
from webhooks_admin.shaping.template_presets import STARTING_POINTS

from ...lab import Lab
from ...meter import Cost
from ...product import open_site
from ...report import Findings, at_least, compare
from ...traffic.workload import EVENT_TYPE, dealt

PLAIN, TEMPLATED = "no template", "CloudEvents template"
IN_HELPER, BESIDE = "Slack template", "Slack template beside runaway templates"
ONE_PLAIN, ONE_TEMPLATED = "one tenant, no template", "one tenant, CloudEvents template"
# Fuel does not end this comparison, so each attempt uses all of its CPU time and costs a helper process.
RUNAWAY = (
    "{% set n = namespace(a=[], b=[]) %}{% for _ in range(60) %}"
    "{% set n.a = [n.a, n.a] %}{% set n.b = [n.b, n.b] %}{% endfor %}{{ n.a < n.b }}"
)


def run(lab: Lab) -> Findings:
    drain = partial(_drain, lab, lab.size(5000, 200))
    # A worker renders the first template itself, and has the second one rendered by a helper process.
    template, in_helper = STARTING_POINTS["cloudevents"].template, STARTING_POINTS["slack"].template
    urls = lab.receiver.urls()
    costs = lab.interleave(
        {
            PLAIN: partial(drain, urls, None),
            TEMPLATED: partial(drain, urls, template),
            IN_HELPER: partial(drain, urls, in_helper),
            BESIDE: partial(drain, urls, in_helper, runaways=lab.size(20, 2)),
            ONE_PLAIN: partial(drain, urls[:1], None),
            ONE_TEMPLATED: partial(drain, urls[:1], template),
        }
    )
    comparisons = [
        compare("Draining through templates", "rate", costs, TEMPLATED, PLAIN, at_least(0.5)),
        compare("The same for one tenant", "rate", costs, ONE_TEMPLATED, ONE_PLAIN, at_least(0.5)),
        compare("A template that needs a helper process", "rate", costs, IN_HELPER, PLAIN),
        compare("The same beside a tenant's runaway templates", "rate", costs, BESIDE, IN_HELPER),
    ]
    return Findings(comparisons, costs)


def _drain(lab: Lab, count: int, urls: list[str], template: str | None, runaways: int = 0) -> Cost:
    """Measure until the last request has arrived, because the runaway templates go on failing after that."""
    with open_site(lab, urls, disable_after=0) as site:
        with site.store.write() as tx:
            for endpoint_id in site.endpoint_ids:
                editing.update_endpoint(tx, None, endpoint_id, template=template)
            creating.create_endpoint(tx, "runaway", url=urls[0], template=RUNAWAY)
        site.publish_held([publisher.NewMessage("runaway", EVENT_TYPE, b"{}")] * runaways)
        site.publish(range(count), len(urls))
        site.start_workers()
        meter = site.meter()
        site.release()
        lab.wait_for_arrivals(count, meter)
        cost = meter.read(count)
        lab.receiver.collect(dealt(range(count), len(urls)))
        return cost

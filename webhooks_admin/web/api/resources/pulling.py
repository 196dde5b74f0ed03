"""The routes with which the consumer of a pull endpoint gets its deliveries and reports their results."""

from datetime import timedelta
from typing import Annotated, Any

from msgspec import Meta, Struct

from ....access import pull_tokens
from ....pulling import leasing, reporting
from ....pulling.handover import Pulled
from ...security import bearer_token
from ..operations import Call, Resource
from ..problems import wrong_pull_token
from ..reading import Input

resource = Resource(
    "Pulling",
    "The consumer of a pull endpoint calls these two routes with the endpoint's `pull_token` in place of an API key. "
    "They are outside `/api`, so that a proxy can open them alone.",
)

MAX_AT_ONCE = 100
_FOR_CONSUMERS: dict[str, Any] = {"base": "", "permission": "pull", "slots": "pull"}

Receipt = Annotated[str, Meta(description="Names one lease of one delivery.", examples=["RECEIPT"])]


class Pull(Input):
    limit: Annotated[
        int,
        Meta(
            ge=1,
            le=MAX_AT_ONCE,
            description="The most deliveries to get. Their bodies have at most 4 MiB, unless the first is larger.",
        ),
    ] = 10
    wait: Annotated[float, Meta(ge=0, le=30, description="For how many seconds to wait if nothing is due.")] = 0
    lease: Annotated[
        float, Meta(ge=1, le=600, description="Within how many seconds the results will be reported.", examples=[60])
    ] = 60


class PulledMessage(Struct):
    receipt: Receipt
    message_id: str
    event_type: str
    headers: Annotated[
        dict[str, str], Meta(description="The signed headers that a request would have, with names in lower case.")
    ]
    body: Annotated[str, Meta(description="The body that a request would have. The signature covers it as UTF-8.")]


class PulledMessages(Struct):
    data: list[PulledMessage]


class PullResult(Input):
    receipt: Receipt
    status_code: Annotated[int, Meta(ge=100, le=599, description="It is judged like the status of a reply.")] = 200
    excerpt: Annotated[str | None, Meta(description="Text to keep with the attempt, up to `max_response_bytes`.")] = (
        None
    )


class PullResults(Input):
    results: Annotated[list[PullResult], Meta(max_length=MAX_AT_ONCE)]


class RecordedResults(Struct):
    recorded: int
    stale: Annotated[
        int, Meta(description="The results that changed nothing, since their receipts are used, expired or unknown.")
    ]


@resource.operation("POST", "/pull/messages", **_FOR_CONSUMERS)
def pull_messages(call: Call, body: Pull) -> PulledMessages:
    """Pull messages

    This leases the endpoint's due deliveries, oldest first. While a lease lasts, no other pull gets that delivery. A
    lease that runs out counts as an attempt that timed out.
    """
    request, store = call.request, call.request.store

    def pull() -> list[Pulled]:
        # The token is checked each time, because it may have been replaced while the pull was waiting.
        if (consumer := pull_tokens.authenticate(store, bearer_token(request))) is None:
            raise wrong_pull_token()
        return leasing.pull(store, consumer, body.limit, timedelta(seconds=body.lease))

    pull_tokens.note_pull(store, request.identity)
    pulled = request.registry.waiting_pulls.wait(request.identity, body.wait, pull, request.caller_gone)
    return PulledMessages([PulledMessage(*each) for each in pulled])


@resource.operation("POST", "/pull/results", body_limit=8 << 20, **_FOR_CONSUMERS)
def report_results(call: Call, body: PullResults) -> RecordedResults:
    """Report results

    Each result is recorded as an attempt. A delivery whose result is a failure can be pulled again when its retry is
    due. It is safe to repeat this call.
    """
    request = call.request
    recorded = reporting.report(request.store, request.identity, body.results, bearer_token(request))
    return RecordedResults(recorded, stale=len(body.results) - recorded)

"""Gives the templates `condition_of`, which returns the words for an endpoint's badge."""

from contextlib import suppress
from functools import cache

from pyramid.events import BeforeRender

from ....db.models import Endpoint
from ....endpoints import stuck
from ....endpoints.states import State, state_of
from ....errors import Unavailable
from ....presentation import wording
from ...request import Request


def add_conditions(event: BeforeRender) -> None:
    if not isinstance(request := event["request"], Request):
        return

    @cache
    def blocker_of(endpoint_id: str) -> stuck.Blocker | None:
        # The page has its own data already, so it still appears if the database has gone since.
        with suppress(Unavailable), request.store.read() as tx:
            return stuck.oldest_blocker(tx, endpoint_id)
        return None

    def condition_of(endpoint: Endpoint) -> wording.Condition:
        if endpoint.ordered and state_of(endpoint) is State.HEALTHY and (blocker := blocker_of(endpoint.id)):
            return wording.stuck_condition(blocker)
        return wording.condition(endpoint)

    event["condition_of"] = condition_of

"""Derives an endpoint's state, which is the single word that pages, list filters and metrics describe it with."""

from datetime import datetime
from enum import StrEnum
from typing import Any

from sqlalchemy import ColumnElement, and_, not_, or_, true

from ..db.models import MAYBE_TROUBLED, Endpoint
from ..signing.schemes import schemes, signing_problem


class State(StrEnum):
    """The states of an endpoint. If several apply, the endpoint has the state that is listed first."""

    DELETED = "deleted"
    DISABLED = "disabled"
    PAUSED = "paused"
    CANNOT_SIGN = "cannot_sign"
    FAILING = "failing"
    HEALTHY = "healthy"


NEEDING_ATTENTION = (State.DISABLED, State.PAUSED, State.CANNOT_SIGN, State.FAILING)

# Each of these states applies while its column is not null. The column holds the time at which the state began.
_SINCE = {
    State.DELETED: Endpoint.deleted_at,
    State.DISABLED: Endpoint.disabled_at,
    State.PAUSED: Endpoint.paused_at,
    State.FAILING: Endpoint.failing_since,
}


def state_of(endpoint: Endpoint) -> State:
    for state in State:
        if state is State.CANNOT_SIGN and signing_problem(endpoint.signing, endpoint.key_id):
            return state
        if state in _SINCE and since(endpoint, state):
            return state
    return State.HEALTHY


def since(endpoint: Endpoint, state: State) -> datetime | None:
    """Return when the endpoint entered `state`. For a state without a column of its own, return `failing_since`."""
    return getattr(endpoint, _SINCE.get(state, Endpoint.failing_since).key)


def in_state(*states: State) -> ColumnElement[bool]:
    """Return the SQL condition that selects the endpoints for which `state_of` gives one of `states`."""
    earlier: list[Any] = []
    conditions = []
    for state in State:
        applies = [] if state is State.HEALTHY else [_applies(state)]
        if state in states:
            conditions.append(and_(true(), *applies, *map(not_, earlier)))
        else:
            earlier += applies
    # `MAYBE_TROUBLED` repeats the condition of a partial index. The database can then find the few endpoints that need
    # attention without reading the healthy endpoints.
    return and_(MAYBE_TROUBLED, or_(*conditions)) if set(states) <= set(NEEDING_ATTENTION) else or_(*conditions)


def _applies(state: State) -> ColumnElement[bool]:
    if state in _SINCE:
        return _SINCE[state].is_not(None)
    needs_key_id = [name for name, scheme in schemes().items() if scheme.problem(None)]
    return Endpoint.signing.not_in(schemes()) | (Endpoint.signing.in_(needs_key_id) & Endpoint.key_id.is_(None))

from datetime import UTC, datetime, timedelta

from hypothesis import given
from hypothesis import strategies as st

from tests.support.engine import Engine
from tests.support.store import settings_with
from webhooks_admin.db.models import Endpoint
from webhooks_admin.endpoints import lifecycle
from webhooks_admin.queue.gate import Gate, Hold, HoldReason, is_paused
from webhooks_admin.settings.schema import MAX_RATE_LIMIT

NOW = datetime(2026, 11, 7, 12, tzinfo=UTC)
MINUTE = timedelta(minutes=1)
MICROSECOND = timedelta(microseconds=1)
SETTINGS = settings_with()


def gate_of(**columns):
    return Gate(Endpoint(**columns), SETTINGS)


@given(limit=st.integers(1, 130) | st.integers(1, MAX_RATE_LIMIT), held=st.integers(0, 100))
def test_it_opens_exactly_when_it_says(limit, held):
    gate = gate_of(rate_limit_per_minute=limit, held_until=NOW + timedelta(seconds=held))
    gate.throttle = gate.throttle.after(gate.throttle.burst, NOW)
    opens_at = gate.hold(NOW).until
    assert gate.allowance(opens_at - MICROSECOND, 1) == 0
    assert gate.allowance(opens_at, 1) == 1
    assert gate.opened_at() == opens_at


def test_without_a_limit_only_the_receivers_request_for_quiet_holds_anything_back():
    gate = gate_of(rate_limit_per_minute=0, rate_limit_due_at=NOW + MINUTE * 5, held_until=NOW + MINUTE)
    gate.throttle = gate.throttle.after(1000, NOW)
    assert (gate.allowance(NOW, 1000), gate.allowance(NOW + MINUTE, 1000)) == (0, 1000)
    assert (gate.hold(NOW), gate.throttle.time_to_send(1000)) == (Hold(HoldReason.RETRY_AFTER, NOW + MINUTE), None)


def test_of_several_holds_it_names_the_one_that_ends_last():
    limited = {"rate_limit_per_minute": 1, "rate_limit_due_at": NOW + MINUTE * 2}
    assert gate_of(**limited, held_until=NOW + MINUTE).hold(NOW) == (HoldReason.RATE_LIMIT, NOW + MINUTE * 2)
    assert gate_of(**limited, held_until=NOW + MINUTE * 3).hold(NOW) == (HoldReason.RETRY_AFTER, NOW + MINUTE * 3)
    assert gate_of(**limited, paused_at=NOW).hold(NOW) == (HoldReason.PAUSED, None)
    assert gate_of(**limited).hold(NOW + MINUTE * 2) is None


def test_an_endpoint_that_is_deleted_no_longer_counts_as_paused(store):
    engine = Engine(store)
    _, paused, deleted = (engine.add_endpoint() for _ in range(3))
    for change, endpoint_id in [(lifecycle.pause, paused), (lifecycle.pause, deleted), (lifecycle.delete, deleted)]:
        engine.do(change, endpoint_id)
    assert [endpoint.id for endpoint in engine.rows(Endpoint) if is_paused(endpoint)] == [paused]

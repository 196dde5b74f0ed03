from itertools import combinations, product

from tests.support.engine import Engine
from webhooks_admin.db.models import Endpoint
from webhooks_admin.endpoints.states import State, in_state, state_of


def test_a_filter_finds_exactly_the_endpoints_that_are_shown_in_its_states(store):
    engine = Engine(store)
    columns = ("deleted_at", "disabled_at", "paused_at", "failing_since")
    for signing, *instants in product(["standard", "rfc9421", "uninstalled"], *[(None, engine.clock.now)] * 4):
        endpoint_id = engine.add_endpoint()
        with store.write() as tx:
            endpoint = tx.session.get(Endpoint, endpoint_id)
            for name, value in [("signing", signing), *zip(columns, instants, strict=True)]:
                setattr(endpoint, name, value)
    shown = {endpoint.id: state_of(endpoint) for endpoint in engine.rows(Endpoint)}
    assert set(shown.values()) == set(State)
    for states in (*combinations(State, 1), *combinations(State, 2)):
        found = [endpoint.id for endpoint in engine.rows(Endpoint, in_state(*states))]
        assert found == [endpoint_id for endpoint_id, state in shown.items() if state in states]

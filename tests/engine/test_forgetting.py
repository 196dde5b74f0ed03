import gc
import time

import httpx
import pytest

from tests.engine.test_sender import attempts, sending
from tests.support.erasing import start_erasing, step
from tests.support.network.certificates import identity
from tests.support.network.receiver import respond
from tests.support.waiting import wait_for
from webhooks_admin.endpoints import creating
from webhooks_admin.protocol.certificates import Tls
from webhooks_admin.protocol.urls import Origin
from webhooks_admin.publishing import publisher
from webhooks_admin.sending.claim import Target


@pytest.mark.parametrize("backend", ["sqlite"])
def test_a_worker_drops_an_erased_tenants_secrets_and_connections_and_keeps_the_others(
    make_store, receiver, tls_receiver, authority, ca_bundle
):
    def publish(*tenants):
        count = len(attempts(store)) + len(tenants)
        with store.write() as tx:
            publisher.publish_batch(tx, [publisher.NewMessage(tenant, "a", b"1") for tenant in tenants])
        wait_for(lambda: len(attempts(store)) == count, "the attempts")

    def held():
        """What anything in this process refers to."""
        gc.collect()
        found = [each for each in gc.get_referents(*gc.get_objects()) if type(each) in (Tls, Target)]
        names = {each.tenant if type(each) is Target else each.certificate for each in found}
        names |= {each.port for each in gc.get_referents(*gc.get_objects()) if type(each) is Origin}
        return names & {"leaving", "staying", own["certificate"], httpx.URL(tls_receiver.url()).port}

    store, own = make_store(clock=None, ca_bundle=ca_bundle), identity(authority)
    oauth = {"token_url": receiver.script("/token", respond(200, '{"access_token": "t"}'))}
    with store.write() as tx:
        creating.create_endpoint(tx, "leaving", url=tls_receiver.url(), tls=own)
        creating.create_endpoint(
            tx, "staying", url=receiver.url(), oauth={**oauth, "client_id": "a", "client_secret": "b"}
        )

    with sending(store):
        publish("leaving", "staying")
        assert (len(held()), tls_receiver.open_connections) == (4, 1)
        wake, store.enqueue = store.enqueue, lambda jobs: None
        erasure_id = start_erasing(store, "leaving")
        wait_for(lambda: not step(store, erasure_id, time.sleep), "the erasure's end")
        # Well within the time for which an idle connection is kept.
        wait_for(lambda: not tls_receiver.open_connections, "the connection's end", 15)
        assert held() == {"staying"}

        store.enqueue = wake
        publish("staying")
    assert (len(receiver.received("/token")), receiver.connections) == (1, 1)

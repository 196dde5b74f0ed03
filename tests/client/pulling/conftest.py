import pytest

from tests.client.pulling.endpoint import PullEndpoint
from tests.support.installation import Installation


@pytest.fixture(scope="package")
def web_only(tmp_path_factory):
    """Run one web process for all tests of this package. A failed delivery is due again after a second."""
    with Installation(tmp_path_factory.mktemp("pulling"), retry_schedule=1, retry_jitter=0) as installation:
        yield installation.start(workers=0)


@pytest.fixture
def make_endpoint(web_only):
    made = []

    def make(installation=web_only, **fields):
        made.append(PullEndpoint(installation, **fields))
        return made[-1]

    yield make
    for endpoint in made:
        for forwarder in endpoint.forwarders:
            forwarder.kill()
            print(forwarder.log)
            assert endpoint.token not in forwarder.log
            assert "Traceback" not in forwarder.log


@pytest.fixture
def endpoint(make_endpoint):
    return make_endpoint()

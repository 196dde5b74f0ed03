import pytest
from playwright.sync_api import expect

expect.set_options(timeout=60_000)


@pytest.fixture
def page(page):
    """Fails the test if the browser logs anything: a script's error, a missing file, a breach of the policy."""
    logged = []
    page.on("console", lambda message: logged.append(f"{page.url}: {message.text}"))
    page.on("pageerror", lambda error: logged.append(f"{page.url}: {error}"))
    yield page
    assert logged == []

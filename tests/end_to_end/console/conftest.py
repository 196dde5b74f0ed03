import pytest
from playwright.sync_api import expect

expect.set_options(timeout=60_000)


@pytest.fixture
def page(page):
    """Provide a page, and fail the test if the browser logs a script error, a missing file or a CSP violation."""
    logged = []
    page.on("console", lambda message: logged.append(f"{page.url}: {message.text}"))
    page.on("pageerror", lambda error: logged.append(f"{page.url}: {error}"))
    yield page
    assert logged == []

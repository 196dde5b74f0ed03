"""Pyramid takes longer to configure an application than most tests take to run, so tests pass theirs on."""

import contextlib

import pytest

from webhooks_admin.publishing.group_commit import GroupCommit
from webhooks_admin.pulling.waiting import WaitingPulls
from webhooks_admin.runtime.web_presence import WebPresence
from webhooks_admin.tasks.probe import QueueProbe
from webhooks_admin.web import make_app

_idle = []


@pytest.fixture
def make_web_app(make_runtime):
    """`make_web_app(**settings)`, on a new runtime. Only one with the usual settings has been used before."""
    with contextlib.ExitStack() as cleanup:

        def make(**settings):
            runtime = make_runtime(**settings)
            WebPresence(runtime).sign_on()
            if settings:
                return make_app(runtime)
            app = _moved_to(runtime, _idle.pop()) if _idle else make_app(runtime)
            cleanup.callback(_idle.append, app)
            return app

        yield make


def _moved_to(runtime, app):
    app.registry.runtime = runtime
    app.registry.group_commit = GroupCommit(runtime.store)
    app.registry.waiting_pulls = WaitingPulls(runtime.store)
    app.registry.queue_probe = QueueProbe(runtime.queue)
    return app

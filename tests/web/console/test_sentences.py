"""No two sentences run together, as they do when the line break between them is lost."""

import re

from pyramid_jinja2 import IJinja2Environment

from tests.support.engine import fault, reply
from tests.support.web.console import words
from webhooks_admin.endpoints import editing, lifecycle, signing_keys

RUN_TOGETHER = re.compile(r"\S*[a-z0-9)][.!?:;][A-Z][a-z ]\S*")


def test_a_line_break_after_a_tag_separates_words_like_any_other(site):
    environment = site.app.registry.getUtility(IJinja2Environment, ".jinja2")
    template = environment.from_string("{% if true %}One.{% endif %}\n  {% if true %}Two.{% endif %}")

    assert template.render().split() == ["One.", "Two."]


def test_no_page_runs_its_sentences_together(site, engine, admin):
    things = site.furnish()
    engine.do(editing.update_endpoint, things.endpoints, rate_limit_per_minute=600)
    engine.do(signing_keys.rotate_secret, things.endpoints)
    paths, found = site.paths("console", things).values(), set()

    def fail(answer):
        engine.do(lifecycle.retry_now, things.endpoints)
        engine.publish_many(2)
        engine.run(answer)

    for change in (
        lambda: fail(reply(429, retry_after=300)),
        lambda: fail(fault("blocked")),
        lambda: engine.do(lifecycle.disable, things.endpoints),
    ):
        change()
        for path in paths:
            page = admin.get(path, status=(200, 303, 404, 405, 409))
            if page.content_type == "text/html":
                blocks = page.html.select("p, h1, h2, dd, label, .sub")
                found.update((path, text) for block in blocks for text in RUN_TOGETHER.findall(block.get_text()))

    assert found == set()


def test_a_page_sets_every_variable_that_its_commands_use(admin):
    for path in ("/", "/api/v1/docs"):
        commands = words(admin.get(path), "pre")
        exported = " ".join(re.findall(r"export((?: \w+=\S+)+)", commands))

        assert "$KEY" in commands
        assert set(re.findall(r"\$([A-Z_]+)", commands)) <= set(re.findall(r"(\w+)=", exported))

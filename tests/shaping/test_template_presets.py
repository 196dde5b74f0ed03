"""Slack's and CloudEvents' own libraries read the bodies. The rest is held to the limits that its vendor states."""

import json
from datetime import UTC, datetime
from urllib.parse import parse_qs

import pytest
from cloudevents.core.bindings.http import HTTPMessage, from_http_event
from slack_sdk.models.blocks import Block

from webhooks_admin.shaping.template_presets import STARTING_POINTS
from webhooks_admin.shaping.templates import Rendering, render

EVENT_TYPE = "a_b:" * 32
MARKUP = '"\\\n``` <!channel> <@U1> @everyone [a](https://example.com) &lt; &a=b+c %41 {{ tenant }} \x00'
PAYLOADS = {
    "object": {"name": MARKUP, MARKUP: [1.5, None]},
    "text": MARKUP,
    "empty": "",
    "null": None,
    "half an emoji": ["\ud83d"],
    **{f"many of {each}": {"text": each * 20_000} for each in ("😀", "`", "&", '"', "a b")},
}

pytestmark = pytest.mark.parametrize("payload", PAYLOADS.values(), ids=list(PAYLOADS))


def body(name, payload):
    point = STARTING_POINTS[name]
    seen = json.dumps(payload).encode(), EVENT_TYPE, "msg_1", "2026-11-07T12:00:00.5Z", "eu:acme"
    return render(Rendering(point.template, *seen, 1 << 20, must_be_json=not point.content_type))


def utf16_length(text):
    return len(text.encode("utf-16-le")) // 2


def test_slack_gets_valid_blocks_of_plain_text(payload):
    message = json.loads(body("slack", payload))
    assert [block.to_dict() for block in Block.parse_all(message["blocks"])] == message["blocks"]  # which validates
    header, section = (block["text"] for block in message["blocks"])
    assert message["text"] == header["text"] == EVENT_TYPE
    assert section["type"] == "plain_text"
    assert 1 <= utf16_length(section["text"]) <= 3000
    assert not {"<", ">"} & set(section["text"])


def test_discord_gets_one_code_block_that_mentions_nobody(payload):
    message = json.loads(body("discord", payload))
    assert message["allowed_mentions"] == {"parse": []}
    assert utf16_length(message["content"]) <= 2000
    title, details, rest = message["content"].split("```")
    assert (title, rest) == (f"`{EVENT_TYPE}`\n", "")
    assert details.endswith("...\n") or json.loads(details.removeprefix("json")) == payload


def test_teams_gets_an_adaptive_card_without_markdown(payload):
    message = json.loads(sent := body("teams", payload))
    [attachment] = message["attachments"]
    assert (message["type"], attachment["contentType"]) == ("message", "application/vnd.microsoft.card.adaptive")
    title, details = (run for block in attachment["content"]["body"] for run in block["inlines"])
    assert (title["type"], details["type"], title["text"]) == ("TextRun", "TextRun", EVENT_TYPE)
    assert details["text"].endswith("...") or json.loads(details["text"]) == payload
    assert len(sent) < 28_000


def test_a_cloudevent_carries_the_whole_payload(payload):
    headers = {"content-type": STARTING_POINTS["cloudevents"].content_type}
    event = from_http_event(HTTPMessage(headers, body("cloudevents", payload)))
    assert (event.get_id(), event.get_type(), event.get_source()) == ("msg_1", EVENT_TYPE, "/tenants/eu:acme")
    assert event.get_time() == datetime(2026, 11, 7, 12, 0, 0, 500_000, UTC)
    assert event.get_data() == payload


def test_a_form_carries_the_whole_payload_in_one_field(payload):
    fields = parse_qs(body("form", payload).decode("ascii"), strict_parsing=True)
    assert json.loads(*fields.pop("payload")) == payload
    assert fields == {"id": ["msg_1"], "type": [EVENT_TYPE], "timestamp": ["2026-11-07T12:00:00.5Z"]}

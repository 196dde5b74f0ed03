"""The ready-made templates. Each accepts any payload, and keeps its text from acting as markup or a mention."""

from typing import NamedTuple


class StartingPoint(NamedTuple):
    title: str
    template: str
    content_type: str | None = None  # if it is not `application/json`
    advice: str = ""  # what else the endpoint needs


# The templates truncate to under half of each service's limit, because a service may count an emoji as two characters.

# Slack reads & < > as markup, and takes 3,000 characters in a text object. So escaping comes before truncating.
_SLACK = """\
{% set details = payload | tojson(indent=2)
  | replace("&", "&amp;") | replace("<", "&lt;") | replace(">", "&gt;")
  | truncate(length=1400, killwords=true) -%}
{
  "text": {{ event_type | tojson }},
  "blocks": [
    {"type": "header", "text": {"type": "plain_text", "emoji": false,
      "text": {{ event_type | tojson }} }},
    {"type": "section", "text": {"type": "plain_text", "emoji": false,
      "text": {{ details | tojson }} }}
  ]
}"""

# Discord takes 2,000 characters. A backtick in the payload could end the code block, so it becomes its JSON escape.
_DISCORD = r"""{% set details = payload | tojson(indent=2) | replace("`", "\\u0060")
  | truncate(length=900, killwords=true) -%}
{% set text = "`" ~ event_type ~ "`\n```json\n" ~ details ~ "\n```" -%}
{
  "content": {{ text | tojson }},
  "allowed_mentions": {"parse": []}
}"""

# Teams takes 28 KB. A TextRun, unlike a TextBlock, is not read as Markdown.
_TEAMS = """\
{% set details = payload | tojson(indent=2)
  | truncate(length=3000, killwords=true) -%}
{
  "type": "message",
  "attachments": [{
    "contentType": "application/vnd.microsoft.card.adaptive",
    "contentUrl": null,
    "content": {
      "$schema": "http://adaptivecards.io/schemas/adaptive-card.json",
      "type": "AdaptiveCard",
      "version": "1.2",
      "body": [
        {"type": "RichTextBlock", "inlines": [{"type": "TextRun",
          "weight": "bolder", "text": {{ event_type | tojson }} }]},
        {"type": "RichTextBlock", "inlines": [{"type": "TextRun",
          "fontType": "monospace", "text": {{ details | tojson }} }]}
      ]
    }
  }]
}"""

_CLOUDEVENTS = """\
{
  "specversion": "1.0",
  "id": {{ message_id | tojson }},
  "source": {{ ("/tenants/" ~ tenant) | tojson }},
  "type": {{ event_type | tojson }},
  "time": {{ timestamp | tojson }},
  "datacontenttype": "application/json",
  "data": {{ payload | tojson }}
}"""

_FORM = """\
{{ {
  "id": message_id,
  "type": event_type,
  "timestamp": timestamp,
  "payload": payload | tojson,
} | urlencode }}"""

STARTING_POINTS = {
    "slack": StartingPoint("Slack", _SLACK),
    "discord": StartingPoint(
        "Discord",
        _DISCORD,
        advice="Add ?wait=true to the URL. Without it, Discord answers 204 even if it then loses the message.",
    ),
    "teams": StartingPoint("Microsoft Teams", _TEAMS),
    "cloudevents": StartingPoint("CloudEvents", _CLOUDEVENTS, "application/cloudevents+json"),
    "form": StartingPoint("Form-encoded", _FORM, "application/x-www-form-urlencoded"),
}

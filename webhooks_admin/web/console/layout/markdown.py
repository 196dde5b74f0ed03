"""Renders event types' Markdown descriptions. HTML in a description is escaped, and images are not loaded."""

from markdown_it import MarkdownIt
from markupsafe import Markup

_PARSER = MarkdownIt("js-default", {"html": False}).disable("image")


def markdown(text: str) -> Markup:
    tokens = _PARSER.parse(text)
    for token in tokens:
        if token.type in ("heading_open", "heading_close"):
            token.tag = f"h{min(int(token.tag[1]) + 1, 6)}"  # the page has its own h1
        # Inline styles align table columns, but the Content Security Policy forbids them.
        token.attrs.pop("style", None)
        for inner in token.children or ():
            if inner.type == "link_open":
                # Open links in a new tab, because the portal may be inside an iframe.
                inner.attrs.update(target="_blank", rel="noopener noreferrer")
    return Markup(_PARSER.renderer.render(tokens, _PARSER.options, {}))


def summary(text: str) -> str:
    """Return the first paragraph of the Markdown as plain text, for use in a list."""
    first = _PARSER.parse(text.partition("\n\n")[0][:400])
    pieces = (inner for token in first for inner in (*(token.children or [token]), None))
    return " ".join("".join(" " if not one or "break" in one.type else one.content for one in pieces).split())

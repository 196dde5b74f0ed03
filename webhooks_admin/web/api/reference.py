"""Serves the OpenAPI description, as JSON and as an HTML page. Neither needs an API key."""

import json
import re
from base64 import b64encode
from collections.abc import Sequence
from functools import cached_property
from hashlib import sha256

import msgspec
from jinja2 import Environment, FileSystemLoader
from markupsafe import Markup, escape
from pyramid.request import Request
from pyramid.response import Response

from ...resources import folder
from .openapi import REFUSALS, describe
from .operations import Resource
from .schemas import Json


class Reference:
    def __init__(self, resources: Sequence[Resource]) -> None:
        self._resources = resources

    @cached_property
    def _description(self) -> Json:
        return describe(self._resources)

    @cached_property
    def _templates(self) -> Environment:
        loader = FileSystemLoader(folder("templates") / "api")
        templates = Environment(loader=loader, autoescape=True, trim_blocks=True, lstrip_blocks=True)
        templates.filters.update(prose=_prose, example_body=_example_body)
        return templates

    def description(self, request: Request) -> Response:
        document = {**self._description, "servers": [{"url": request.application_url}]}
        return Response(msgspec.json.encode(document), content_type="application/json")

    def page(self, request: Request) -> Response:
        # The stylesheet is inlined and allowed by its hash, so that only the branding needs other files.
        style = (folder("static") / "api" / "reference.css").read_text(encoding="utf-8")
        digest = b64encode(sha256(style.encode()).digest()).decode()
        response = Response(
            self._templates.get_template("reference.html").render(
                api=self._description,
                refusals=REFUSALS,
                site=request.application_url,
                style=Markup(style),
                settings=request.registry.runtime.store.settings,
                url=request.route_path,
            )
        )
        response.headers["Content-Security-Policy"] = (
            f"default-src 'none'; style-src 'self' 'sha256-{digest}'; img-src 'self'; "
            "base-uri 'none'; frame-ancestors 'none'"
        )
        response.headers["X-Content-Type-Options"] = "nosniff"
        return response


def _prose(text: str) -> Markup:
    """Convert a description to HTML. Backticks are the only Markdown that descriptions use."""
    return Markup(re.sub("`([^`]+)`", r"<code>\1</code>", str(escape(text))))


def _example_body(schema: Json, named: Json) -> str:
    """Return a JSON body made of those fields of the schema that have an example."""

    def example(schema: Json) -> object:
        if "$ref" in schema:
            shape = named[schema["$ref"].rpartition("/")[2]]
            return {name: found for name, field in shape.get("properties", {}).items() if (found := example(field))}
        if "items" in schema:
            return [example(schema["items"])]
        return schema.get("examples", [None])[0]

    return json.dumps(example(schema))

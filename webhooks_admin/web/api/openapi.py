"""Builds the OpenAPI description from the operations and from the types that validate their requests."""

import inspect
import re
from collections.abc import Sequence
from importlib.metadata import version
from types import NoneType, UnionType
from typing import get_args

import msgspec

from ...protocol.status_phrases import PHRASES
from .operations import Operation, Resource
from .problems import MEDIA_TYPE, Problem
from .schemas import Json, Schemas
from .shapes import EventTypeName, TenantId

_ABOUT = """\
Publish your product's events, manage your customers' endpoints and see what became of each delivery.

Send an API key as `Authorization: Bearer whk_…`. A key that is tied to a tenant gets 404 for anything of another.

Times are RFC 3339 in UTC. Lists are newest first: pass `next_cursor` as `cursor` until it is null.

A refusal is an `application/problem+json` document, whose `code` is stable and whose `detail` names the cause."""

REFUSALS = {
    400: "`invalid_json`: the body is not JSON in UTF-8.",
    401: "`unauthorized`: the key is missing, unknown or revoked.",
    403: "`forbidden`: the call is outside the key's scope, or needs a key that is not tied to a tenant.",
    404: "`not_found`: there is no such thing, or it is another tenant's.",
    409: "The state of things forbids the call; each route names its codes.",
    413: "`payload_too_large`: the body, or a payload in it, is past its limit.",
    422: "`invalid`: the `field` is wrong, missing or unknown.",
    429: "`rate_limited`: a tenant is over its publish limit. Repeat the call after `Retry-After` seconds.",
    503: "`unavailable`: the database cannot be used. Repeat the call after `Retry-After` seconds.",
}
# A consumer cannot get the refusals that are None here.
_REFUSALS_OF_CONSUMERS = {
    401: "`unauthorized`: the pull token is missing, wrong or replaced, or its endpoint was deleted.",
    403: None,
    404: None,
    429: "`rate_limited`: too many pulls are waiting already. Pull again after `Retry-After` seconds.",
}
_BEARER = {"type": "http", "scheme": "bearer"}
_PATH_TYPES = {"tenant": TenantId, "name": EventTypeName, "id": str}


def describe(resources: Sequence[Resource]) -> Json:
    schemas = Schemas()
    paths: dict[str, Json] = {}
    for resource in resources:
        for operation in resource.operations:
            described = {"tags": [resource.name], **_operation(operation, schemas)}
            paths.setdefault(operation.base + operation.path, {})[operation.method.lower()] = described
    return {
        "openapi": "3.1.0",
        "info": {"title": "webhooks-admin", "version": version("webhooks-admin"), "description": _ABOUT},
        "tags": [{"name": resource.name, "description": resource.description} for resource in resources],
        "security": [{"apiKey": []}],
        "paths": paths,
        "components": {"securitySchemes": {"apiKey": _BEARER, "pullToken": _BEARER}, "schemas": schemas.named},
    }


def _operation(operation: Operation, schemas: Schemas) -> Json:
    summary, _, description = (inspect.getdoc(operation.handler) or "").partition("\n\n")
    described: Json = {
        "operationId": operation.handler.__name__,
        "summary": summary,
        "description": description,
        "parameters": _parameters(operation, schemas),
        "responses": _answers(operation, schemas) | _refusals(operation, schemas),
    }
    if operation.permission == "pull":
        described["security"] = [{"pullToken": []}]
    if operation.body:
        required = any(field.required for field in msgspec.structs.fields(operation.body))
        content = {"application/json": {"schema": schemas.of(operation.body)}}
        described["requestBody"] = {"required": required, "content": content}
    return described


def _parameters(operation: Operation, schemas: Schemas) -> list[Json]:
    places = {
        "path": {name: schemas.of(_PATH_TYPES[name]) for name in re.findall(r"\{(\w+)\}", operation.path)},
        "query": schemas.of_fields(operation.query) if operation.query else {},
        "header": {name: {"type": "string", "description": text} for name, text in operation.headers.items()},
    }
    return [_parameter(name, place, schema) for place, named in places.items() for name, schema in named.items()]


def _parameter(name: str, place: str, schema: Json) -> Json:
    # A parameter can be absent, but not null.
    schema = {key: value for key, value in (schema | schema.get("anyOf", [{}])[0]).items() if value is not None}
    schema.pop("anyOf", None)
    description = schema.pop("description", "")
    return {"name": name, "in": place, "required": place == "path", "description": description, "schema": schema}


def _answers(operation: Operation, schemas: Schemas) -> Json:
    answers: Json = {}
    for shape in get_args(operation.answer) if isinstance(operation.answer, UnionType) else [operation.answer]:
        status = operation.other_answers.get(shape, operation.status)
        answers[str(status)] = {"description": PHRASES[status]}
        if shape is not NoneType:
            answers[str(status)]["content"] = {"application/json": {"schema": schemas.of(shape)}}
    return answers


def _refusals(operation: Operation, schemas: Schemas) -> Json:
    has_body, is_limited = operation.method != "GET", operation.permission in ("api_publish", "pull")
    applies = {400: has_body, 409: bool(operation.conflicts), 413: has_body, 429: is_limited}
    texts = REFUSALS | {409: ", ".join(f"`{code}`" for code in operation.conflicts)}
    of_consumers = _REFUSALS_OF_CONSUMERS if operation.permission == "pull" else {}
    refusals: Json = {
        str(status): {"description": text, "content": {MEDIA_TYPE: {"schema": schemas.of(Problem)}}}
        for status, text in sorted((texts | of_consumers).items())
        if text and applies.get(status, True)
    }
    for status in refusals.keys() & {"429", "503"}:
        refusals[status]["headers"] = {"Retry-After": {"required": True, "schema": {"type": "integer"}}}
    return refusals

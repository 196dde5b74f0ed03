"""Renders a request's body from a message and a Jinja template, with the MiniJinja engine.

MiniJinja's limit on instructions (its "fuel") stops loops, recursion, repetition and padding. It does not limit the
comparing or printing of nested lists, or the evaluation of constants while compiling, and a namespace that contains
itself overflows the stack. So `check_syntax` and `render` must run in a helper process (see `rendering.py`), unless
`simple_templates.py` has shown that the work is small.
"""

from collections.abc import Callable, Mapping
from functools import partial
from hashlib import sha256
from typing import Any, NamedTuple

import minijinja

from ..errors import Invalid
from ..values.names import clean_text
from ..values.payloads import check_payload
from .exact_numbers import ExactNumbers
from .template_source import SPELL, TEXT_FILTERS, Rewriting, plan_rewriting
from .template_values import printed, spell, without_attributes

MAX_TEMPLATE_LENGTH = 16_384

_MIN_FUEL = 1_000_000
_NUDGE = 64  # units in the last place by which a rounded number is moved; a sum's own rounding cannot hide that many
_MAX_INSERTIONS_KEPT = 20_000  # in `_rewritings`, which counts toward the helper's memory limit
_CAUSES = {
    "OutOfFuel": "does more work than is allowed",
    "UndefinedError": "looks inside a value that this message does not have",
    "UnknownFilter": "uses a filter that does not exist",
    "UnknownFunction": "calls a function that does not exist",
    "UnknownMethod": "calls a method that does not exist",
    "UnknownTest": "uses a test that does not exist",
    "TemplateNotFound": "asks for another template, and there are none",
}

_rewritings: dict[bytes, Rewriting] = {}  # by the template's digest


class Rendering(NamedTuple):
    """A template, the values of its variables, and the limits on its output."""

    template: str
    payload: bytes
    event_type: str
    message_id: str
    timestamp: str
    tenant: str
    max_bytes: int
    must_be_json: bool


class TemplateFailed(Exception):
    """A template could not be compiled or rendered.

    `problem` completes a sentence that starts with "The template". It never quotes the payload, so it may be stored.
    `detail` may quote the payload, and `output` is the body that was refused, if there is one.
    """

    def __init__(self, problem: str, detail: str = "", output: bytes | None = None) -> None:
        super().__init__(problem, detail, output)
        self.problem, self.detail, self.output = problem, detail, output


def clean_template(given: str | None) -> str | None:
    return clean_text((given or "").removeprefix("\ufeff"), "template", MAX_TEMPLATE_LENGTH) or None


def sends_json(own_headers: Mapping[str, str]) -> bool:
    """Return whether an endpoint with these headers sends its bodies as `application/json`."""
    own = (value for name, value in own_headers.items() if name.strip().lower() == "content-type")
    return all(value.partition(";")[0].strip().lower() == "application/json" for value in own)


def check_syntax(template: str) -> None:
    try:
        minijinja.Environment(debug=False).add_template("template", template)
    except minijinja.TemplateError as error:
        raise TemplateFailed(f"has a syntax error in line {error.line}: {_detail(error)}") from None


def render(rendering: Rendering) -> bytes:
    numbers = ExactNumbers()
    body = _render(rendering, numbers)
    if len(body) > rendering.max_bytes:
        raise TemplateFailed(f"makes {len(body):,} bytes, and the limit is {rendering.max_bytes:,}.")
    if numbers.rounded and any(_render(rendering, ExactNumbers(nudge)) != body for nudge in (_NUDGE, -_NUDGE)):
        raise TemplateFailed(
            "would round a number of the payload that has too many digits to compute with. "
            "Print it alone or with tojson, or round it yourself."
        )
    if rendering.must_be_json:
        try:
            check_payload(body, rendering.max_bytes)
        except Invalid as refusal:
            problem = "makes a body that is not JSON. Put each value through tojson, or set a Content-Type header."
            raise TemplateFailed(problem, f"The body {refusal.problem}", body) from None
    return body


def _render(rendering: Rendering, numbers: ExactNumbers) -> bytes:
    rewriting = _rewriting_of(rendering.template)
    source = rewriting.applied_to(rendering.template)
    engine = minijinja.Environment(
        debug=False, fuel=max(_MIN_FUEL, rendering.max_bytes), finalizer=partial(printed, numbers)
    )
    for name, function in _FILTERS.items():
        if name in source:
            engine.add_filter(name, partial(function, numbers))
    engine.remove_global("debug")
    seen = {name: getattr(rendering, name) for name in ("event_type", "message_id", "timestamp", "tenant")}
    try:
        payload = numbers.parse(rendering.payload)
        if rewriting.may_look_up_a_method:
            payload = without_attributes(payload)
        return engine.render_str(source, payload=payload, **seen).encode()
    except minijinja.TemplateError as error:
        cause = _CAUSES.get(error.kind, "applies an operation to a value that does not allow it")
        raise TemplateFailed(f"{cause}{f', in line {error.line}' if error.line else ''}.", _detail(error)) from None
    except OverflowError:
        raise TemplateFailed("works out a number that is too large to write.") from None
    except (ArithmeticError, AttributeError, LookupError, RecursionError, TypeError, ValueError):
        # These come from `tojson`, or from a method of a list or an object in the payload.
        raise TemplateFailed("gives tojson or a method a value that it cannot take.") from None


def _rewriting_of(template: str) -> Rewriting:
    digest = sha256(template.encode()).digest()
    if (rewriting := _rewritings.get(digest)) is None:
        check_syntax(template)
        rewriting = plan_rewriting(template)
        if sum(1 + len(kept.insertions) for kept in _rewritings.values()) > _MAX_INSERTIONS_KEPT:
            _rewritings.clear()
        _rewritings[digest] = rewriting
    return rewriting


def _refuse_text_filter(_: ExactNumbers, name: Any) -> Any:
    """Refuse a text filter whose name `map` gets from an expression, because `plan_rewriting` cannot see that name."""
    if name in TEXT_FILTERS:
        raise TemplateFailed(f"must name the filter in quotes, as in map('{name}').")
    return name


_FILTERS: dict[str, Callable[..., Any]] = {
    "tojson": ExactNumbers.to_json,
    "pprint": partial(ExactNumbers.to_json, indent=2),
    SPELL: spell,
    f"{SPELL}_refuse_text_filter": _refuse_text_filter,
}


def _detail(error: minijinja.TemplateError) -> str:
    return f"{error.detail[:200]}." if error.detail else ""

"""Refusals: each has a stable `code`, a sentence that names the cause, and maybe a hint for operators."""

import logging
from collections.abc import Callable, Sequence
from typing import TypeVar

log = logging.getLogger(__name__)

T = TypeVar("T")
R = TypeVar("R")


class Refused(Exception):
    """Something that was asked for and not done.

    Anybody may read the `cause`. The `hint` names a setting or a command, so a customer in the portal is not shown
    it. `detail` is both, for the API, the command line and operators. `field` is where in the input the fault lies.
    """

    code = "refused"

    def __init__(self, cause: str, *, hint: str = "", field: str = "") -> None:
        self.cause, self.hint, self.field = cause, hint, field
        self.detail = f"{cause} {hint}" if hint else cause
        super().__init__(self.detail)


class Invalid(Refused):
    """A refused value. `problem` is worded to follow the field's name or its label in a form.

    `path` leads to the fault inside a document, as `.items[0]` does in `example.items[0]`, whose `root` is `example`.
    """

    code = "invalid"

    def __init__(self, field: str, problem: str, *, path: str = "", hint: str = "") -> None:
        super().__init__(f"{field}{path}: {problem}", hint=hint, field=field + path)
        self.root, self.problem = field, problem

    def within(self, parent: str) -> "Invalid":
        """The same refusal, for a field inside `parent`."""
        return type(self)(f"{parent}.{self.field}", self.problem, hint=self.hint)


class TooLarge(Invalid):
    code = "payload_too_large"


class Forbidden(Refused):
    code = "forbidden"


class NotFound(Refused):
    code = "not_found"


class Conflict(Refused):
    def __init__(self, code: str, cause: str, *, hint: str = "", field: str = "") -> None:
        super().__init__(cause, hint=hint, field=field)
        self.code = code


class Unavailable(Refused):
    """The database cannot be used just now; the same call may work later."""

    code = "unavailable"


class Misconfigured(Refused):
    """A setting, the schema or the secret key keeps the process from starting."""

    code = "misconfigured"


def quoted(text: str, limit: int = 60) -> str:
    """Somebody's text, made short and printable enough to stand in a message."""
    return repr(text if len(text) <= limit else text[:limit] + "…")


def isolating_failures(
    work: Callable[[Sequence[T]], R],
    items: Sequence[T],
    describe: Callable[[T], str],
    fatal: type[Exception] = Unavailable,
) -> list[R]:
    """Do `work` for all the items together. If that fails, do it for each alone, so that a bad one stops no other.

    Returns the result of each call that succeeded. An item that fails alone is logged, in the words of `describe`.
    A `fatal` error is no item's fault, and is raised.
    """
    try:
        return [work(items)]
    except fatal:
        raise
    except Exception:
        if len(items) > 1:
            return [done for item in items for done in isolating_failures(work, [item], describe, fatal)]
        log.exception("Could not %s.", describe(items[0]))
        return []

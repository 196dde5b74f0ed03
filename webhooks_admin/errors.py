"""The errors that this service reports to its users, and a helper that keeps one failing item from failing a batch."""

import logging
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from typing import TypeVar

log = logging.getLogger(__name__)

T = TypeVar("T")
R = TypeVar("R")


class Refused(Exception):
    """The base class of the errors that tell a caller why a request or a command was not carried out.

    `code` is a stable identifier for programs. `cause` is a sentence that anybody may read. `hint` is optional advice
    that names a setting or a command, so it is not shown to customers in the portal. `detail` is the cause followed by
    the hint, and is shown in the API, on the command line and to operators. `field` names the input field that is at
    fault, if there is one.
    """

    code = "refused"

    def __init__(self, cause: str, *, hint: str = "", field: str = "") -> None:
        self.cause, self.hint, self.field = cause, hint, field
        self.detail = f"{cause} {hint}" if hint else cause
        super().__init__(self.detail)


class Invalid(Refused):
    """An input value is not acceptable.

    `problem` is worded to follow the field's name or its label in a form, such as "is required.". If the field holds a
    document, `path` locates the error inside it. For the field `example` and the path `.items[0]`, the attribute `root`
    is `example` and the attribute `field` is `example.items[0]`.
    """

    code = "invalid"
    others: Sequence["Invalid"] = ()  # further errors that were found with this one; see `Faults`

    def __init__(self, field: str, problem: str, *, path: str = "", hint: str = "") -> None:
        super().__init__(f"{field}{path}: {problem}", hint=hint, field=field + path)
        self.root, self.problem = field, problem

    def within(self, parent: str) -> "Invalid":
        """Return a copy of this error whose field name is prefixed with `parent` and a dot."""
        return type(self)(f"{parent}.{self.field}", self.problem, hint=self.hint)


class Faults:
    """Collects the errors of checks that do not depend on each other, so that a form can show them all at once."""

    _MOST = 10

    def __init__(self) -> None:
        self.found: list[Invalid] = []

    def add(self, field: str, problem: str) -> None:
        self.found.append(Invalid(field, problem))

    @contextmanager
    def collecting(self) -> Iterator[None]:
        """Collect the `Invalid` that the block raises, and go on after the block."""
        try:
            yield
        except Invalid as refusal:
            self.found += [refusal, *refusal.others]

    def raise_any(self) -> None:
        """Raise the first error, if there is one, with the next few as its `others`."""
        if self.found:
            first, *others = self.found[: self._MOST]
            first.others = others
            raise first


class TooLarge(Invalid):
    code = "payload_too_large"


class Forbidden(Refused):
    code = "forbidden"


class NotFound(Refused):
    code = "not_found"


class Conflict(Refused):
    """The request is valid, but the current state of what it refers to does not allow it."""

    def __init__(self, code: str, cause: str, *, hint: str = "", field: str = "") -> None:
        super().__init__(cause, hint=hint, field=field)
        self.code = code


class RateLimited(Refused):
    """The caller has reached a limit. The same call may succeed after `retry_after` seconds."""

    code = "rate_limited"

    def __init__(self, cause: str, *, retry_after: int, hint: str = "", field: str = "") -> None:
        super().__init__(cause, hint=hint, field=field)
        self.retry_after = retry_after


class Unavailable(Refused):
    """The database cannot be used at the moment. The same call may succeed later."""

    code = "unavailable"


class Misconfigured(Refused):
    """A wrong setting, database schema or secret key prevents the process from starting."""

    code = "misconfigured"


def quoted(text: str, limit: int = 60) -> str:
    """Return a user's text quoted, escaped and cut to `limit` characters, for use in an error message."""
    return repr(text if len(text) <= limit else text[:limit] + "…")


def run_batch_isolating_failures(
    work: Callable[[Sequence[T]], R],
    items: Sequence[T],
    describe: Callable[[T], str],
    fatal: type[Exception] = Unavailable,
) -> list[R]:
    """Call `work` with all the items and, if that raises, call it again with each item by itself.

    One bad item therefore does not prevent the others from being processed. Returns the result of each call that
    succeeded. An item that also fails by itself is logged as "Could not <describe(item)>." and skipped. An exception of
    the type `fatal` is not caused by any item, so it is raised at once.
    """
    try:
        return [work(items)]
    except fatal:
        raise
    except Exception:
        if len(items) > 1:
            return [done for item in items for done in run_batch_isolating_failures(work, [item], describe, fatal)]
        log.exception("Could not %s.", describe(items[0]))
        return []

"""Refusals: each has a stable `code` and one sentence that names the cause."""


class Refused(Exception):
    code = "refused"

    def __init__(self, detail: str) -> None:
        super().__init__(detail)
        self.detail = detail


class Invalid(Refused):
    code = "invalid"

    def __init__(self, field: str, problem: str) -> None:
        super().__init__(f"{field}: {problem}")
        self.field = field
        self.problem = problem

    def within(self, parent: str) -> "Invalid":
        """The same refusal, for a field inside `parent`."""
        return type(self)(f"{parent}.{self.field}", self.problem)


class TooLarge(Invalid):
    code = "payload_too_large"


class NotFound(Refused):
    code = "not_found"


class Conflict(Refused):
    def __init__(self, code: str, detail: str) -> None:
        super().__init__(detail)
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

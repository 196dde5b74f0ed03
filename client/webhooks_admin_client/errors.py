"""The exceptions that the client raises."""


class WebhooksError(Exception):
    """The base class of the client's errors. It is raised only after any retries have failed too."""


class NoAnswer(WebhooksError):
    """The service was not reached, or its answer was lost. In the second case the call may have taken effect."""


class ApiError(WebhooksError):
    """The service answered with an error. Programs should test `code`; `detail` is an explanation for people.

    `field` names the invalid field, and `index` is the position of the refused message in a batch. A response that did
    not come from the API, such as a proxy's error page, has the code `unexpected_answer`.
    """

    def __init__(
        self,
        status: int,
        code: str,
        detail: str,
        field: str | None = None,
        index: int | None = None,
        retry_after: int | None = None,
    ) -> None:
        super().__init__(status, code, detail)  # Setting `args` lets a task queue pickle the exception.
        self.status, self.code, self.detail = status, code, detail
        self.field, self.index, self.retry_after = field, index, retry_after

    def __str__(self) -> str:
        return f"{self.status} {self.code}: {self.detail}"

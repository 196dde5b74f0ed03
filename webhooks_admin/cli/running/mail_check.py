"""The part of `doctor` that checks mail to customers. It is imported only with `smtp_url`."""

from collections.abc import Iterator
from typing import Any, Literal

from ...db.store import Store
from ...errors import Misconfigured
from ...mail import records, suspicion
from ...mail.composing import Composer, TemplateFailed
from ...mail.content import sample_content
from ...mail.smtp import INTERACTIVE_TIME_LIMIT, ServerProblem, Smtp
from ..common import in_utc

_MOST_PROBLEMS = 5


def check_mail(store: Store, registry: Any) -> Iterator[tuple[Literal["ok", "warning", "problem"], str]]:
    settings = store.settings
    try:
        Smtp(settings, INTERACTIVE_TIME_LIMIT).check()
        yield "ok", f"The mail server {settings.smtp_url} takes mail from {settings.mail_from}."
    except Misconfigured as refusal:
        yield "problem", refusal.detail
        return
    except ServerProblem as problem:
        yield "problem", str(problem)
    try:
        Composer(settings, registry).compose(sample_content(store.clock()), [], store.clock())
    except TemplateFailed as failure:
        yield "problem", str(failure)
    with store.read() as tx:
        are_held, failed = bool(suspicion.suspicions(tx)), records.latest_problems(tx, _MOST_PROBLEMS)
    if are_held:
        yield "warning", "Mails wait while the console's overview suspects a problem in this service."
    for each in failed:
        which = f"The mail to {each.address} of {each.tenant} failed at {in_utc(each.tried_at)}."
        yield "warning", f"{which} {each.problem}"

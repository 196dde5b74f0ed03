"""The `doctor` command, which reports what is wrong with an installation and how to fix it."""

import asyncio
import contextlib
import os
from collections.abc import Iterator
from datetime import timedelta
from typing import Literal, NamedTuple

import click

from ...access import api_keys, operators
from ...db.database import Sqlite, driver_of
from ...db.shared_settings import AWAITS_WEB_PROCESS
from ...db.store import Store, Transaction
from ...db.upkeep.schema import NEWER_SCHEMA, is_newer
from ...errors import Misconfigured, Refused, Unavailable, quoted
from ...incidents import freezes
from ...incidents.selector import Selector
from ...installation import workers
from ...presentation.quantities import duration
from ...protocol.outcomes import AttemptFailed
from ...reports import metrics
from ...reports.long_waits import LongWait, long_waits
from ...runtime import Runtime, open_runtime, subscribers
from ...settings import Settings, warnings_about
from ...settings.profiles import differences, in_words, profile_of, profile_of_texts
from ...tracing.starting import open_tracer
from ..common import Command, config_file, counted, current_settings, in_utc, printable
from ..obstacles import no_worker_message

_LATE = timedelta(minutes=5)
_LONG_WAIT = timedelta(minutes=15)  # used if `behind_after` is 0
_MOST_NAMED = 3
_LOW_DISK = 1 << 30


class Finding(NamedTuple):
    level: Literal["ok", "warning", "problem"]
    subject: str
    text: str


@click.command(cls=Command)
def doctor() -> None:
    """Check the settings, the proxy, the mail server, the database, the queue and the workers.

    The exit status is 1 if a problem is found. Warnings do not change the exit status.
    """
    problems = []
    for finding in _examine():
        click.echo(f"{finding.level:<9}{finding.subject:<11}{printable(finding.text)}")
        if finding.level == "problem":
            problems.append(finding.subject)
    if problems:
        raise Refused(f"Something is wrong with the {' and the '.join(dict.fromkeys(problems))}.")


def _examine() -> Iterator[Finding]:
    try:
        settings = current_settings(warn=False)
    except Misconfigured as refusal:
        yield Finding("problem", "settings", refusal.detail)
        return
    yield from _own_settings(settings)
    yield from _traces()
    try:
        with contextlib.closing(open_runtime(settings)) as runtime:
            yield from _shared_settings(runtime.store)
            yield from _proxy(runtime.store.settings)
            yield from _includes_and_mail(runtime)
            yield from _database(runtime)
            yield from _queue(runtime)
            with runtime.store.read() as tx:
                findings = [*_work(tx), *_freezes(tx), *_access(tx)]
            yield from findings
    except Unavailable as outage:
        advice = outage.hint or "Check that it is running, and database_url or data_dir."
        yield Finding("problem", "database", f"{outage.cause} {advice}")
    except Misconfigured as refusal:
        yield Finding("problem", "database", refusal.detail)


def _own_settings(settings: Settings) -> Iterator[Finding]:
    file = config_file() or os.environ.get("WEBHOOKS_CONFIG", "").strip()
    yield Finding("ok", "settings", f"From the environment and {file or 'no file'}.")
    for warning in warnings_about(settings):
        yield Finding("warning", "settings", warning)
    if any(network.prefixlen == 0 for network in settings.trusted_proxies):
        advice = "trusted_proxies holds every address, so any client can fake its address. List only the proxies."
        yield Finding("warning", "settings", advice)


def _traces() -> Iterator[Finding]:
    try:
        if open_tracer():
            yield Finding("ok", "traces", "The OTEL_* variables turn tracing on. The collector was not tried.")
    except Misconfigured as mistake:
        yield Finding("warning", "traces", mistake.detail)


def _shared_settings(store: Store) -> Iterator[Finding]:
    settings, shared = store.settings, store.shared_settings()
    if shared.awaits_web_process:
        yield Finding("problem", "settings", AWAITS_WEB_PROCESS)
    elif taken := [f"{name} is {in_words(settings, name)}" for name in settings.adopted]:
        yield Finding("ok", "settings", f"From the installation: {'; '.join(taken)}.")
    if own := differences(profile_of(settings), profile_of_texts(shared.texts)):
        yield Finding("warning", "settings", f"For this command only, {'; '.join(map(str, own))}.")
    if not settings.guard:
        advice = "guard is off, so endpoints can reach your own network. Turn it on and list allowed_networks."
        yield Finding("warning", "settings", advice)
    if settings.database.startswith("postgresql") and settings.queue.startswith("sqlite"):
        advice = "The queue is a file on this machine, which workers elsewhere cannot see. Set queue_url."
        yield Finding("warning", "settings", advice)


def _proxy(settings: Settings) -> Iterator[Finding]:
    if not settings.proxy_url:
        if settings.proxy_resolves:
            yield Finding("warning", "settings", "proxy_resolves has no effect without proxy_url.")
        return
    # These are imported here because they load httpx, which would slow the start of every command.
    from ...sending.transport.guard import Guard, system_resolver
    from ...sending.transport.proxy import Forbidden, Proxy

    proxy = Proxy(settings.proxy_url, Guard(settings.address_policy, system_resolver))
    try:
        warning = asyncio.run(proxy.check(settings.connect_timeout.total_seconds()))
    except Forbidden:
        advice = "answers, but its rules forbid a trial tunnel to itself. Send a test message to check the proxy."
        yield Finding("warning", "proxy", f"{proxy.name} {advice}")
    except AttemptFailed as failure:
        yield Finding("problem", "proxy", failure.message)
    else:
        yield (Finding("warning", "proxy", warning) if warning else Finding("ok", "proxy", f"{proxy.name} lets us in."))
    if settings.proxy_resolves:
        advice = (
            "With proxy_resolves, only the proxy keeps host names from leading into your own network. Check its rules."
        )
        yield Finding("warning", "proxy", advice)


def _includes_and_mail(runtime: Runtime) -> Iterator[Finding]:
    try:
        registry = subscribers.connect(runtime.store, ini_file=config_file())
    except Misconfigured as refusal:
        registry = None
        yield Finding("problem", "settings", refusal.detail)
    if runtime.store.settings.smtp_url:
        from .mail_check import check_mail

        yield from (Finding(level, "mail", text) for level, text in check_mail(runtime.store, registry))


def _database(runtime: Runtime) -> Iterator[Finding]:
    database = runtime.store.database
    with runtime.store.write() as tx:  # A read would succeed even on a locked file or a standby server.
        database.check_writable(tx.connection)
        pooled = not isinstance(database, Sqlite) and driver_of(tx.connection).pooled
    if is_newer(database):
        yield Finding("warning", "database", f"{database} {NEWER_SCHEMA}. Upgrade this machine too.")
    else:
        yield Finding("ok", "database", f"{database} is up to date, and secret_key opens it.")
    if pooled:
        yield Finding(
            "ok", "pooler", "database_url points at a pooler, such as PgBouncer, so no statement is prepared."
        )
    if isinstance(database, Sqlite):
        free = database.free_bytes()
        if free < max(_LOW_DISK, database.file.stat().st_size // 10):
            advice = "Free some space or shorten payload_retention now, since pruning fails too once the disk is full."
            yield Finding("warning", "database", f"Only {free >> 20:,} MiB are free on its disk. {advice}")


def _queue(runtime: Runtime) -> Iterator[Finding]:
    try:
        yield Finding("ok", "queue", f"Reachable, with {counted(runtime.queue.depth(), 'job')} waiting.")
    except Unavailable as outage:
        advice = f"{outage} Check that it is running, and queue_url. Nothing is lost meanwhile."
        yield Finding("problem", "queue", advice)


def _work(tx: Transaction) -> Iterator[Finding]:
    figures = metrics.read_metrics(tx)
    if figures.workers:
        alive = f"{figures.workers:,} alive, with {counted(figures.in_flight, 'request')} in flight."
        yield Finding("ok", "workers", alive)
    else:
        yield Finding("problem", "workers", no_worker_message(tx))
    yield from _differing_processes(tx)
    yield _backlog(tx, figures)
    for state in ("disabled", "paused"):
        if count := figures.endpoints_by_state[state]:
            yield Finding("warning", "endpoints", f"{count:,} {state}. The console lists them.")


def _backlog(tx: Transaction, figures: metrics.Metrics) -> Finding:
    troubles = []
    if figures.oldest_due_age >= _LATE:
        troubles.append(
            f"The oldest has been due for {duration(figures.oldest_due_age)}. "
            "The console's overview says whether it waits for a receiver, a rate limit or the workers; "
            "`webhooks-admin retry` replaces lost jobs."
        )
    waits = long_waits(tx, tx.settings.behind_after or _LONG_WAIT)
    troubles += map(_long_wait, waits[:_MOST_NAMED])
    if len(waits) > _MOST_NAMED:
        troubles.append(f"{counted(len(waits) - _MOST_NAMED, 'more endpoint has', 'more endpoints have')} a long wait.")
    waiting = f"{counted(figures.backlog, 'delivery', 'deliveries')} waiting."
    return Finding("warning" if troubles else "ok", "backlog", " ".join([waiting, *troubles]))


def _long_wait(wait: LongWait) -> str:
    subject = f"The endpoint {wait.endpoint.id} of {wait.endpoint.tenant} has {wait.deliveries:,}"
    if wait.time_to_send > wait.waited:
        return f"{subject}, which take {duration(wait.time_to_send)} at its rate limit of {wait.rate_limit:,} a minute."
    return f"{subject}, and the first has waited for {duration(wait.waited)}; its page says why."


def _freezes(tx: Transaction) -> Iterator[Finding]:
    for freeze in freezes.in_force(tx):
        held = freezes.count_waiting(tx, freeze.id)
        advice = (
            f"{freeze.created_by} froze {Selector.of(freeze)} at {in_utc(freeze.created_at)}"
            f"{f' ({freeze.reason})' if freeze.reason else ''}. {'At least ' if held.capped else ''}"
            f"{counted(held.deliveries, 'delivery waits', 'deliveries wait')} "
            f"for `webhooks-admin unfreeze {freeze.id}`."
        )
        yield Finding("warning", "freezes", advice)


def _differing_processes(tx: Transaction) -> Iterator[Finding]:
    for process, found in workers.read_fleet(tx).differing.items():
        advice = (
            f"The {process.kind} {process.pid} on {process.host} differs from the longest-running web process: "
            f"{'; '.join(map(str, found))}. Restart whichever is out of date."
        )
        yield Finding("warning", "processes", advice)


def _access(tx: Transaction) -> Iterator[Finding]:
    if not operators.list_operators(tx):
        yield Finding("warning", "access", "Nobody can log in. Run `webhooks-admin operator create NAME`.")
    if not any(key.is_live(tx.now) for key in api_keys.list_keys(tx)):
        yield Finding("warning", "access", "Nobody can publish. Run `webhooks-admin api-key create NAME`.")
    for key in api_keys.expiring_keys(tx):
        assert key.expires_at
        advice = f"Give its users a new key, then run `webhooks-admin api-key revoke {key.id}`."
        yield Finding(
            "warning", "access", f"The API key {quoted(key.name)} expires at {in_utc(key.expires_at)}. {advice}"
        )
    for key in api_keys.restricted_keys(tx):
        # Without oidc_issuer, this command cannot tell whether a creator who uses single sign-on is still an admin, so
        # it reports only keys that are stored as restricted.
        if key.restricted or tx.settings.oidc_issuer:
            advice = f"Its maker is no longer an admin. Run `webhooks-admin api-key keep {key.id}`, or revoke it."
            yield Finding("warning", "access", f"The API key {quoted(key.name)} can at most publish. {advice}")

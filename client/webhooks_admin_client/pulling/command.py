"""The `webhooks-forward` command."""

import asyncio
import contextlib
import logging
import os
import re
import signal
import sys
from argparse import ArgumentParser, ArgumentTypeError, Namespace
from collections.abc import Callable, Sequence
from typing import NoReturn

import httpx

from ..errors import ApiError
from .consumers import AsyncConsumer
from .deliveries import MAX_LEASE, MAX_LIMIT, log
from .forwarder import Forwarder
from .outages import is_foreign
from .receiver import Receiver

DESCRIPTION = (
    "Pulls the webhooks of a pull endpoint, sends each one to a URL with its signed headers, and reports the response. "
    "The service's URL is in $FORWARD_URL, and the endpoint's pull token is in $FORWARD_TOKEN."
)
SPARE_TIME = 30  # The seconds by which a lease is longer than the timeout, by default.


class _Parser(ArgumentParser):
    def error(self, message: str) -> NoReturn:
        # argparse repeats the arguments that it refuses, and somebody will try to pass the token as one.
        super().error(re.sub(r"whp_[^\s']+", "whp_*** (the token belongs in $FORWARD_TOKEN)", message))


def main(arguments: Sequence[str] | None = None) -> None:
    options = parse_options(arguments)
    url, token = _required_variable("FORWARD_URL"), _required_variable("FORWARD_TOKEN")
    try:
        _http_url(url)
    except ArgumentTypeError as error:
        _fail(f"FORWARD_URL {error}.")
    try:
        consumer = AsyncConsumer(url, token, lease=options.lease, retries=0)
    except ValueError as error:
        _fail(f"{error} Check FORWARD_TOKEN.")
    logging.basicConfig(format="%(asctime)s %(message)s", datefmt="%Y-%m-%d %H:%M:%S", stream=sys.stdout)
    log.setLevel(logging.INFO)
    try:
        abandoned = asyncio.run(_forward(consumer, options))
    except ApiError as error:
        _fail(_explain(error))
    if abandoned:
        _fail(f"Results that could not be reported: {abandoned}. The service will count them as timeouts.")


def parse_options(arguments: Sequence[str] | None) -> Namespace:
    parser = _Parser(prog="webhooks-forward", description=DESCRIPTION, allow_abbrev=False)
    parser.add_argument("--to", required=True, type=_http_url, metavar="URL", help="the receiver's URL")
    parser.add_argument(
        "--concurrency",
        type=_whole_number(MAX_LIMIT),
        default=10,
        metavar="N",
        help="the most webhooks to send at once (default: %(default)s)",
    )
    parser.add_argument(
        "--timeout",
        type=_whole_number(MAX_LEASE - SPARE_TIME),
        default=30,
        metavar="SECONDS",
        help="the time that the receiver has to respond (default: %(default)s)",
    )
    parser.add_argument(
        "--lease",
        type=_whole_number(MAX_LEASE),
        metavar="SECONDS",
        help=f"the time after which an unreported webhook counts as failed (default: the timeout plus {SPARE_TIME})",
    )
    options = parser.parse_args(arguments)
    options.lease = options.lease or options.timeout + SPARE_TIME
    if options.lease <= options.timeout:
        parser.error(f"--lease must be longer than --timeout ({options.timeout} s), to leave time for the report")
    return options


async def _forward(consumer: AsyncConsumer, options: Namespace) -> int:
    """Run the forwarder until a signal stops it, and return how many results it could not report."""
    # Half of a lease's spare time may go to waiting for a connection. The other half is kept for the report.
    connect_time = min(options.lease - options.timeout, SPARE_TIME) / 2
    async with consumer, contextlib.aclosing(Receiver(options.to, options.timeout)) as receiver:
        forwarder = Forwarder(
            consumer, receiver, concurrency=options.concurrency, lease=options.lease, connect_time=connect_time
        )
        loop = asyncio.get_running_loop()
        for number in (signal.SIGINT, signal.SIGTERM):
            signal.signal(number, lambda *_: loop.is_closed() or loop.call_soon_threadsafe(_stop, forwarder))
        await forwarder.run()
    return forwarder.abandoned


def _stop(forwarder: Forwarder) -> None:
    if forwarder.is_stopping:
        os._exit(1)  # This is safe, because the service hands out again whatever is not reported.
    log.info("Finishing the webhooks that were already pulled. Signal again to exit at once.")
    forwarder.stop()


def _explain(error: ApiError) -> str:
    if is_foreign(error) or error.status == 404:
        return f"FORWARD_URL does not lead to a service with pull endpoints. The answer was {error}"
    if error.status == 401:
        return (
            "The service refused FORWARD_TOKEN. It must be the pull token of an endpoint, which starts with whp_. "
            "A token stops working when it is rotated or its endpoint is deleted."
        )
    return f"The service answered {error}"


def _required_variable(name: str) -> str:
    return os.environ.get(name, "").strip() or _fail(f"Set {name} in the environment.")


def _fail(message: str) -> NoReturn:
    sys.exit(f"Error: {message}")


def _http_url(text: str) -> httpx.URL:
    with contextlib.suppress(httpx.InvalidURL, ValueError):
        url = httpx.URL(text.strip())
        url.raw_host.decode().encode("idna")  # This refuses a name that could not be looked up, such as `a..b`.
        if url.scheme in ("http", "https") and url.host and 0 < (80 if url.port is None else url.port) < 65536:
            return url
    raise ArgumentTypeError("must be a URL that starts with http:// or https://, such as http://localhost:8000")


def _whole_number(most: int) -> Callable[[str], int]:
    def parse(text: str) -> int:
        if text.strip().isdecimal() and 1 <= int(text) <= most:
            return int(text)
        raise ArgumentTypeError(f"{text!r} is not a whole number from 1 to {most}")

    return parse

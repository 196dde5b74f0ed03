"""The `webhooks-outbox` command, for applications that use the SQLAlchemy outbox."""

import asyncio
import re
import sys
from argparse import ArgumentParser
from collections.abc import Mapping, Sequence
from typing import Any

from .outbox import command
from .outbox.table import TABLE_NAME

# These arguments make asyncpg use only unnamed statements. Behind PgBouncer, the names of prepared ones would collide.
_ASYNCPG = {"statement_cache_size": 0, "prepared_statement_cache_size": 0, "prepared_statement_name_func": lambda: ""}


def main(arguments: Sequence[str] | None = None) -> None:
    parser = ArgumentParser(
        prog="webhooks-outbox", description=f"{command.DESCRIPTION} The outbox is in $OUTBOX_DATABASE_URL."
    )
    parser.add_argument("--table", default=TABLE_NAME, metavar="[SCHEMA.]NAME", help="default: %(default)s")
    command.add_arguments(parser)
    try:
        _run(vars(parser.parse_args(arguments)))
    except ModuleNotFoundError as error:
        sys.exit(f"Error: this needs the package {error.name}, which is not installed.")
    except command.Failed as error:
        sys.exit(f"Error: {error}")


def _run(options: Mapping[str, Any]) -> None:
    # SQLAlchemy is optional, so it is imported here, where `main` can report that it is missing.
    from sqlalchemy import Engine, MetaData, create_engine, exc, make_url

    from .sqlalchemy import Outbox

    schema, _, name = options["table"].rpartition(".")
    outbox = Outbox(MetaData(schema=schema or None), name)

    def run(engine: Engine) -> None:
        try:
            command.run(options, outbox.transactions(engine), exc.SQLAlchemyError, print)
        finally:
            engine.dispose()

    try:
        url = make_url(re.sub("^postgres:", "postgresql:", command.required_variable("OUTBOX_DATABASE_URL")))
        is_async = url.get_dialect().is_async
    except (exc.ArgumentError, ValueError):
        raise command.Failed("OUTBOX_DATABASE_URL is not a SQLAlchemy URL, such as postgresql://host/shop.") from None
    if is_async:
        from sqlalchemy.ext.asyncio import AsyncSession, create_async_engine

        engine = create_async_engine(url, connect_args=_ASYNCPG if url.get_driver_name() == "asyncpg" else {})
        # `run_sync` is SQLAlchemy's way for blocking code to use an async driver.
        asyncio.run(AsyncSession().run_sync(lambda _: run(engine.sync_engine)))
    else:
        run(create_engine(url))

"""An application with an outbox, written once with each ORM, so that both are held to the same tests."""

import contextlib
import io
from types import SimpleNamespace

import django
import sqlalchemy as sa
from django.conf import settings
from django.core.management import CommandError, call_command
from django.db import connections, transaction
from sqlalchemy.orm import Session

from tests.support.installation import PROGRAMS
from webhooks_admin_client import outbox_script
from webhooks_admin_client.sqlalchemy import Outbox


class Shop:
    """A sample application with an outbox.

    `transaction()` yields an object with `publish` and `execute`. `command()` runs the outbox command in this process,
    and `program()` returns the arguments that run it in another process.
    """

    def __init__(self, url):
        self.url, self.engine = url, sa.create_engine(url)

    def publish(self, *arguments, **options):
        with self.transaction() as tx:
            return tx.publish(*arguments, **options)

    def sql(self, statement, **parameters):
        with self.engine.begin() as connection:
            result = connection.execute(sa.text(statement), parameters)
            return result.all() if result.returns_rows else None

    def states(self):
        return [state for (state,) in self.sql("SELECT state FROM webhooks_outbox ORDER BY id")]

    def close(self):
        self.engine.dispose()


class SqlAlchemyShop(Shop):
    def __init__(self, url):
        super().__init__(url)
        self.outbox = Outbox(sa.MetaData())
        self.outbox.table.create(self.engine)

    @contextlib.contextmanager
    def transaction(self):
        with Session(self.engine) as session, session.begin():
            yield SimpleNamespace(
                publish=lambda *arguments, **options: self.outbox.publish(session, *arguments, **options),
                execute=lambda statement: session.execute(sa.text(statement)).one(),
                savepoint=session.begin_nested,
            )

    def relay(self, client):
        return self.outbox.relay(self.engine, client)

    def transactions(self):
        return self.outbox.transactions(self.engine)

    def command(self, *arguments):
        with contextlib.redirect_stdout(io.StringIO()) as output:
            outbox_script.main(arguments)
        return output.getvalue()

    def program(self, directory):
        return [PROGRAMS / "webhooks-outbox"]


class DjangoShop(Shop):
    def __init__(self, url):
        super().__init__(url)
        place = self.engine.url
        self.database = {
            "ENGINE": "django.db.backends." + place.get_backend_name().replace("sqlite", "sqlite3"),
            "NAME": place.database,
            "USER": place.username or "",
            "HOST": place.host or "",
            "PORT": place.port or "",
        }
        if not settings.configured:
            # Without the two Nones, Django would set the time zone and the logging of the whole process.
            settings.configure(INSTALLED_APPS=["webhooks_admin_client.django"], TIME_ZONE=None, LOGGING_CONFIG=None)
            django.setup()
        connections.settings["default"].update(self.database)
        connections["default"] = connections.create_connection("default")
        call_command("migrate", verbosity=0)
        from webhooks_admin_client.django import outbox

        self.outbox, self.relay = outbox, outbox.relay

    @contextlib.contextmanager
    def transaction(self):
        with transaction.atomic(), connections["default"].cursor() as cursor:
            yield SimpleNamespace(
                publish=self.outbox.publish,
                execute=lambda statement: (cursor.execute(statement), cursor.fetchone())[1],
                savepoint=transaction.atomic,
            )

    def transactions(self):
        return self.outbox.transactions("default")

    def command(self, *arguments):
        try:
            call_command("webhooks_outbox", *arguments, stdout=(output := io.StringIO()))
        except CommandError as error:
            raise SystemExit(f"Error: {error}") from None
        return output.getvalue()

    def program(self, directory):
        (directory / "shop_settings.py").write_text(
            f"INSTALLED_APPS = ['webhooks_admin_client.django']\nDATABASES = {{'default': {self.database!r}}}\n"
        )
        return [PROGRAMS / "django-admin", "webhooks_outbox", "--settings=shop_settings", f"--pythonpath={directory}"]

    def close(self):
        super().close()
        connections.close_all()


def in_a_thread(work):
    """Wrap `work` so that it closes its thread's Django connections, which no other thread may close."""

    def run(*arguments):
        try:
            return work(*arguments)
        finally:
            if settings.configured:
                connections.close_all()

    return run

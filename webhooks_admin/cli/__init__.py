"""The `webhooks-admin` command. Pyramid, gunicorn and rich are imported only by the commands that use them."""

import click

from . import access, demo, doctor, housekeeping, listen, maintenance, redeliver, run, serving, switches
from .common import Group

__all__ = ["main"]


@click.group(cls=Group, context_settings={"help_option_names": ["-h", "--help"], "max_content_width": 100})
@click.version_option(package_name="webhooks-admin")
def main() -> None:
    """Deliver your outgoing webhooks. Start with `run`, or look around with `demo`."""


for command in (
    run.run,
    demo.demo,
    doctor.doctor,
    listen.listen,
    redeliver.redeliver,
    serving.serve,
    access.api_key,
    access.operator,
    housekeeping.migrate,
    housekeeping.retry,
    housekeeping.prune,
    maintenance.backup,
    maintenance.move,
    maintenance.rekey,
    switches.enable,
    switches.disable,
    switches.pause,
    switches.resume,
    switches.retry_now,
):
    main.add_command(command)
